//! `fd_cache`: a call parks on what the cache says of its descriptor, and asks the kernel only if the wait lasts.
//!
//! Asking costs three system calls: for the mode, for the timeout, and for which file the number names. But a descriptor can
//! change without a hook seeing it, so the cache is trusted only for a time, which is the most that such a change can
//! delay a call. With the policy off, every call that must wait asks first.
//!
//! Under a light load every call asks first too. Waits are long then, and waking a thread to ask later costs far more.
//!
//! Gain: 1.40 on `pipes_1`, 1.25 on `echo` and 1.17 on `tcp_1`.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::sched::policy::Policy;
use crate::sched::{monitor, sim};

/// The time for a new descriptor, and for one about which the cache has just been wrong.
const SHORTEST: Duration = Duration::from_millis(1);

/// The longest time is 128 ms.
const MOST_DOUBLINGS: u8 = 7;

/// Whether a call may park before it has asked the kernel. In a simulation, the later check would move the clock.
#[inline]
pub(in crate::fd) fn applies() -> bool {
    Policy::FdCache.is_on() && !monitor::is_load_light() && !sim::is_active()
}

/// How long a call may stay parked on one descriptor before it checks the cache. All zeros is the shortest time.
pub(in crate::fd) struct Ttl {
    /// Any caller that uses the descriptor writes it. It orders nothing.
    doublings: AtomicU8,
}

impl Ttl {
    #[inline]
    pub(in crate::fd) fn get(&self) -> Duration {
        Duration::from_nanos((SHORTEST.as_nanos() as u64) << self.doublings.load(Relaxed))
    }

    /// Makes the time four times as long, because the kernel has agreed with the cache. Without this a busy server,
    /// on which every wait outlasts the shortest time, would be checking all the time.
    pub(in crate::fd) fn lengthen(&self) {
        self.doublings.store((self.doublings.load(Relaxed) + 2).min(MOST_DOUBLINGS), Relaxed);
    }

    pub(in crate::fd) fn reset(&self) {
        self.doublings.store(0, Relaxed);
    }
}
