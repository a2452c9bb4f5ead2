//! Waiting for a simulated descriptor's next event.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::task::{Poll, Waker};

use rustix::event::PollFlags;

use super::calls::Real;
use super::hooked;
use super::kernel::{self, Kernel};
use super::net::{FileId, Sleeper, WatchId};
use crate::contain::TaskWaker;
use crate::context::CancelFlag;
use crate::fd::waiters::{Interest, WaitEnd};
use crate::sched::sim::{self, Escape, Unscheduled};
use crate::sched::{Outcome, Section, Wait, Waiter};

struct Watched {
    fd: c_int,
    file: FileId,
    watch: WatchId,
}

/// What `waiters::park` does, in a simulation. None outside one.
#[inline]
pub(in crate::fd) fn park(interests: &[Interest], wait: Wait, cancel_flag: Option<&CancelFlag>) -> Option<WaitEnd> {
    if sim::is_active() { Some(park_in_run(interests, wait, cancel_flag)) } else { None }
}

#[inline(never)]
fn park_in_run(interests: &[Interest], wait: Wait, cancel_flag: Option<&CancelFlag>) -> WaitEnd {
    // An event rouses only a goroutine that has parked, so no other may run before that.
    let _unscheduled = Unscheduled::new();
    let watched = match kernel::with(|kernel| watch_all(kernel, interests)).unwrap_or(Err(WaitEnd::Closed)) {
        Ok(watched) => watched,
        Err(end) => return end,
    };
    let section = Section::enter();
    let waiter = Waiter::new(&section, wait);
    let outcome = match cancel_flag {
        Some(cancel_flag) => cancel_flag.park(&section, &waiter, u32::MAX),
        None => waiter.park(&section),
    };
    drop(section);
    let unless_roused = if outcome == Outcome::TimedOut { WaitEnd::Deadline } else { WaitEnd::Event };
    kernel::with(|kernel| unwatch_all(kernel, &watched).unwrap_or(unless_roused)).unwrap_or(WaitEnd::Closed)
}

/// The error says why there is no need to wait. A real file in a `poll` never changes, and is passed over.
fn watch_all(kernel: &mut Kernel, interests: &[Interest]) -> Result<Vec<Watched>, WaitEnd> {
    for interest in interests {
        match kernel.numbers.file(interest.fd()) {
            Some(file) if kernel.net.event_count(file) != interest.seen => return Err(WaitEnd::Event),
            None if Real::of(interest.fd()) != Real::Storage => return Err(WaitEnd::Closed),
            _ => {}
        }
    }
    let watch = |interest: &Interest| {
        let file = kernel.numbers.file(interest.fd())?;
        let watch = kernel.net.watch(file, flags(interest.events()), Sleeper::Goroutine(sim::who()));
        Some(Watched { fd: interest.fd(), file, watch })
    };
    Ok(interests.iter().filter_map(watch).collect())
}

/// None if nothing has happened to any of them.
fn unwatch_all(kernel: &mut Kernel, watched: &[Watched]) -> Option<WaitEnd> {
    let unheard = watched.iter().filter_map(|watched| kernel.net.unwatch(watched.file, watched.watch)).count();
    if watched.iter().any(|watched| kernel.numbers.file(watched.fd) != Some(watched.file)) {
        Some(WaitEnd::Closed)
    } else {
        (unheard < watched.len()).then_some(WaitEnd::Event)
    }
}

pub(super) fn flags(events: i16) -> PollFlags {
    PollFlags::from_bits_truncate(events as _)
}

/// A future's wait, with the id of its run.
#[derive(Default)]
pub(in crate::fd) struct TaskWait(Option<(u32, FileId, WatchId)>);

impl TaskWait {
    /// What `Place::wait` does, in a simulation. None outside one.
    #[inline]
    pub(in crate::fd) fn begin(&mut self, fd: c_int, events: i16, seen: u32, waker: &Waker) -> Option<Poll<()>> {
        if !sim::is_active() {
            return None;
        }
        self.cancel();
        hooked::stop_if_long_crashed();
        // Cloned and dropped out here, since that is users' code.
        let mut waker = Some(TaskWaker::clone_of(waker));
        let watch = |kernel: &mut Kernel| {
            let Some(file) = kernel.numbers.file(fd) else {
                kernel.refuse(Escape::Io("io::readable"));
                return None;
            };
            let sleeper = Sleeper::Task(waker.take_if(|_| kernel.net.event_count(file) == seen)?);
            Some((kernel.id(), file, kernel.net.watch(file, flags(events), sleeper)))
        };
        self.0 = kernel::with(watch).flatten();
        Some(if self.0.is_some() { Poll::Pending } else { Poll::Ready(()) })
    }

    #[inline]
    pub(in crate::fd) fn cancel(&mut self) {
        if let Some((run, file, watch)) = self.0.take() {
            drop(kernel::with(|kernel| if kernel.id() == run { kernel.net.unwatch(file, watch) } else { None }));
        }
    }
}
