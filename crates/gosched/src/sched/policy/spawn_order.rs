//! When a new goroutine goes ahead of one that has started.
//!
//! `siblings_first`: when a goroutine's end has woken its parent, the parent's other children start first. The parent
//! would most likely run only to wait for them, and they can run in the same slot, with no switch at all.
//! `run::pick::pick_after_end` carries it out.
//!
//! `alternate_spawns`: new and started goroutines take turns while the P has a slot that a goroutine has left. Starting
//! one then costs no memory, and keeps a backlog of spawns from building up.
//!
//! Gains: `siblings_first` has 1.33 on `skynet`. `alternate_spawns` has 1.14 on `handlers_10k` at two Ps, and none at
//! one.

use super::Policy;
use crate::sched::observe::counters::Counters;

/// Whether a P that has both kinds of goroutine queued, and has made this many `switches`, is to start a new one.
#[inline]
pub(in crate::sched) fn alternates(switches: u64, has_vacated_slot: bool, own: &Counters) -> bool {
    let is_turn = switches.is_multiple_of(2) && has_vacated_slot && Policy::AlternateSpawns.is_on();
    if is_turn {
        Policy::AlternateSpawns.count_on(own);
    }
    is_turn
}
