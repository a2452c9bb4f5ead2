//! The virtual clock that a simulated goroutine reads in place of the kernel's.

use crate::sys::clock::{AtomicTime, Time};
use crate::sys::pointer::{AtomicStable, Stable};

thread_local!(static VIRTUAL: AtomicStable<AtomicTime> = const { AtomicStable::none() });

/// Gives the calling slot a virtual clock, or the real one.
pub(crate) fn follow(clock: Option<Stable<AtomicTime>>) {
    VIRTUAL.with(|own| own.set(clock));
}

/// The caller's virtual time, if it has any.
#[inline]
pub(crate) fn simulated() -> Option<Time> {
    VIRTUAL.with(|own| own.get()).map(|clock| clock.get())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::sys::spin::Backoff;

    #[test]
    fn a_backoff_ignores_a_virtual_clock_that_is_far_ahead() {
        let (done, finished) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let ahead = Box::leak(Box::new(AtomicTime::new(Time::real() + Duration::from_secs(3600))));
            // SAFETY: it is never freed.
            follow(Some(unsafe { Stable::new(ahead.into()) }));
            let mut backoff = Backoff::default();
            // The last round sleeps.
            for _ in 0..=Backoff::YIELD_ROUNDS {
                backoff.wait();
            }
            done.send(())
        });
        assert_eq!(finished.recv_timeout(Duration::from_secs(20)), Ok(()));
    }
}
