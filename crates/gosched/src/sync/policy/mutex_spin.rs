//! `mutex_spin`: a caller that finds a mutex or a reader-writer lock taken tries a few more times before it parks.
//!
//! A holder on another CPU often lets go sooner than a goroutine can park and be woken.
//!
//! Gain, at two Ps: 1.16 on `sync_mutex_4` and 1.13 on `mutex`. On `sync_mutex_1k` it is a loss, 0.82.

use crate::sched::policy::Policy;
use crate::sched::{Section, own_proc_load};

/// How many tries there are when the caller's CPU has nothing else to do, and when other goroutines wait for it.
const ROUNDS_IF_IDLE: u32 = 4;
const ROUNDS_IF_BUSY: u32 = 1;

/// The pause before the first try, in spin-loop hints. Each later pause is twice the one before.
const FIRST_PAUSE: u32 = 8;

/// Calls `attempt` a few times, further and further apart. Returns true as soon as that does.
#[inline]
pub(in crate::sync) fn spin(mut attempt: impl FnMut() -> bool) -> bool {
    for round in 0..rounds() {
        for _ in 0..FIRST_PAUSE << round {
            std::hint::spin_loop();
        }
        if attempt() {
            return true;
        }
    }
    false
}

#[inline]
fn rounds() -> u32 {
    let section = Section::enter();
    let rounds = match own_proc_load(&section) {
        _ if !Policy::MutexSpin.is_on() => return 0,
        // The holder cannot run while the caller has the only P.
        Some(load) if load.procs == 1 => return 0,
        Some(load) if load.queued > 0 => ROUNDS_IF_BUSY,
        _ => ROUNDS_IF_IDLE,
    };
    Policy::MutexSpin.count();
    rounds
}
