//! When a P's next maintenance is due, and each queue's next turn. `pick` has the table of bounds that these keep.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::time::Duration;

use crate::sched::protocol::ring::Mark;
use crate::sched::queue::RING_CELLS;
use crate::sched::{P, Priority};
use crate::sys::clock::Time;

/// The most switches between two turns of the global queue. It is a prime, so as not to fall in step with a program.
pub(super) const GLOBAL_INTERVAL: u64 = 61;

/// Only the P's owner uses it.
#[repr(C)]
pub(crate) struct FairnessClock {
    /// The P's count of switches at which maintenance is due.
    pub(super) maintenance_at: Cell<u64>,
    /// How many new goroutines may go ahead of the ring.
    spawn_credit: Cell<u32>,
    /// How many switches there are from one maintenance to the next.
    pub(super) stride: Cell<u64>,
    /// The count of switches, and the time, at which the global queue last had its turn.
    pub(super) last_turn: Cell<(u64, Time)>,
    /// The shard that had that turn.
    pub(super) shard: Cell<usize>,
    /// Whether new goroutines were passed over in that turn.
    pub(super) spawns_passed_over: Cell<bool>,
    pub(super) ring_seen: Cell<Option<RingSeen>>,
    /// The id of the oldest spawn, as it was a slice before `oldest_spawn`.
    pub(super) oldest_id: Cell<u64>,
    pub(super) oldest_spawn: Due,
    pub(super) expired: Due,
    pub(super) poll: Due,
    pub(super) flush: Due,
}

/// A ring's newest entry at some time. While that entry is there, the ring has not gone round.
#[derive(Clone, Copy)]
pub(super) struct RingSeen {
    pub(super) newest: Mark,
    pub(super) priority: Priority,
    pub(super) since: Time,
}

/// When something that recurs is next due.
#[derive(Default)]
pub(super) struct Due(Cell<Time>);

impl Due {
    /// True if the time has come, and then it is next due one `interval` on.
    pub(super) fn take(&self, now: Time, interval: Duration) -> bool {
        let has_come = self.0.get() <= now;
        if has_come {
            self.0.set(now + interval);
        }
        has_come
    }
}

impl FairnessClock {
    pub(crate) fn new() -> FairnessClock {
        FairnessClock {
            maintenance_at: Cell::new(0),
            spawn_credit: Cell::new(0),
            stride: Cell::new(GLOBAL_INTERVAL),
            last_turn: Cell::default(),
            shard: Cell::new(0),
            spawns_passed_over: Cell::new(false),
            ring_seen: Cell::new(None),
            oldest_id: Cell::new(0),
            oldest_spawn: Due::default(),
            expired: Due::default(),
            poll: Due::default(),
            flush: Due::default(),
        }
    }

    /// Has maintenance done before the next goroutine is chosen.
    pub(crate) fn maintain_soon(&self) {
        self.maintenance_at.set(0);
    }

    /// Has sockets polled before the next goroutine is chosen.
    fn poll_soon(&self) {
        self.poll.0.set(Time::ZERO);
        self.maintain_soon();
    }

    /// Has the next choice go to a goroutine that used up its slice.
    pub(crate) fn put_expired_first(&self) {
        self.expired.0.set(Time::ZERO);
        self.maintain_soon();
    }

    /// Starts a slice for those that were kept waiting by a goroutine that is now being preempted.
    pub(crate) fn restart(&self, p: &P, now: Time) {
        let slice_ends = now + p.scheduler.time_slice;
        self.last_turn.set((p.switches(), now));
        self.expired.0.set(slice_ends);
        self.oldest_spawn.0.set(slice_ends);
        self.poll_soon();
    }

    /// Lets this many goroutines start before the ring has its next turn.
    pub(super) fn credit_spawns(&self, spawns: usize) {
        self.spawn_credit.set(spawns.min(RING_CELLS) as u32);
    }

    /// True if there is credit left, and then there is one less.
    #[inline]
    pub(super) fn take_spawn_credit(&self) -> bool {
        let Some(left) = self.spawn_credit.get().checked_sub(1) else { return false };
        self.spawn_credit.set(left);
        true
    }
}
