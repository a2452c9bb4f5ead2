//! A flag that a cancellation sets, and for which a goroutine or a plain thread can wait along with other things.

#[cfg(goroutines)]
use std::os::fd::{AsFd, BorrowedFd};

#[cfg(goroutines)]
use rustix::event::{EventfdFlags, eventfd};

#[cfg(goroutines)]
use super::InternalFd;
use crate::sched::{Lock, Outcome, Section, WaitList, WaitNode, Waiter};

/// Wakes the one caller that an `Interrupt` or a `Patience` belongs to. Once set it stays so, and the context has ended.
#[derive(Default)]
pub(crate) struct CancelFlag {
    state: Lock<State>,
    /// An eventfd, which the caller makes if it waits as a plain thread.
    #[cfg(goroutines)]
    descriptor: std::sync::OnceLock<InternalFd>,
}

#[derive(Default)]
struct State {
    is_set: bool,
    waiter_list: WaitList<()>,
}

impl CancelFlag {
    pub(super) fn set(&self) {
        let section = Section::enter();
        let mut state = self.state.lock(&section);
        state.is_set = true;
        let claimed = state.waiter_list.claim_first();
        drop(state);
        if let Some((wakeup, _)) = claimed {
            wakeup.wake(&section);
        }
        #[cfg(goroutines)]
        self.write_eventfd();
    }

    #[cfg(goroutines)]
    fn is_set(&self) -> bool {
        let section = Section::enter();
        let state = self.state.lock(&section);
        state.is_set
    }

    #[cfg(goroutines)]
    fn write_eventfd(&self) {
        if let Some(descriptor) = self.descriptor.get() {
            descriptor.signal();
        }
    }

    /// As [`Waiter::park`], but the flag also ends the wait, with `Outcome::Woken(token)`. The waiter must come from
    /// [`Waiter::new`], and the caller must afterwards take it out of wherever else it has published it.
    pub(crate) fn park(&self, section: &Section, waiter: &Waiter, token: u32) -> Outcome {
        let node = WaitNode::new(waiter, token, ());
        let mut state = self.state.lock(section);
        if state.is_set && waiter.withdraw() {
            return Outcome::Woken(token as usize);
        }
        // SAFETY: the node is new, and is removed below.
        unsafe { state.waiter_list.push_back(&node) };
        drop(state);
        let outcome = waiter.park(section);
        let mut state = self.state.lock(section);
        // SAFETY: this is the list that it went into.
        unsafe { state.waiter_list.remove(&node) };
        outcome
    }

    /// A descriptor that is readable once the flag is set. It is made on first use, which fails if the process has
    /// no descriptor to spare.
    #[cfg(goroutines)]
    pub(crate) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        if let Some(descriptor) = self.descriptor.get() {
            return Some(descriptor.as_fd());
        }
        let descriptor = InternalFd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok())?;
        let descriptor = self.descriptor.get_or_init(|| descriptor);
        // The lock orders us with `set`: either it sees the descriptor, or we see that it is set.
        if self.is_set() {
            self.write_eventfd();
        }
        Some(descriptor.as_fd())
    }
}

#[cfg(all(test, goroutines))]
mod tests {
    use std::time::Duration;

    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    use super::*;
    use crate::context::{Context, Error, Interrupt};
    use crate::sched::{Wait, WaitReason};
    use crate::sys::clock::Time;

    const LIMIT: Duration = Duration::from_secs(60);

    /// Calls `wait` inside two contexts, the outer of which is cancelled before it or meanwhile.
    fn cancelling_the_outer_context(wait: impl Fn(&CancelFlag)) {
        for delay in [0, 0, 0, 5] {
            let (outer, cancel) = Context::background().with_cancel();
            let (inner, _cancel) = Context::background().with_timeout(10 * LIMIT);
            let interrupted = |interrupt: Option<&Interrupt>| {
                let interrupt = interrupt.unwrap();
                assert_eq!((interrupt.error(), Some(interrupt.deadline().to_instant())), (None, inner.deadline()));
                std::thread::spawn(move || {
                    std::thread::sleep(Duration::from_millis(delay));
                    drop(cancel);
                });
                for _ in 0..2 {
                    wait(interrupt.cancel_flag());
                }
                assert_eq!(interrupt.error(), Some(Error::Canceled));
            };
            outer.interrupt(|| inner.interrupt(|| Interrupt::with_current(interrupted)));
            assert!(!Interrupt::is_active());
        }
    }

    #[test]
    fn the_flag_wakes_a_parked_caller() {
        let park = |flag: &CancelFlag| {
            let section = Section::enter();
            let waiter = Waiter::new(&section, Wait::new(WaitReason::Sleep, Time::after(LIMIT)));
            let outcome = flag.park(&section, &waiter, 7);
            drop(section);
            assert_eq!(outcome, Outcome::Woken(7));
        };
        cancelling_the_outer_context(park);
        crate::run(|| cancelling_the_outer_context(park));
    }

    #[test]
    fn the_flag_makes_its_descriptor_readable() {
        cancelling_the_outer_context(|flag| {
            let mut watched = [PollFd::from_borrowed_fd(flag.descriptor().unwrap(), PollFlags::IN)];
            assert_eq!(poll(&mut watched, Some(&Timespec::try_from(LIMIT).unwrap())), Ok(1));
        });
    }
}
