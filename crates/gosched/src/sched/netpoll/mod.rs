//! The network poller, as the scheduler sees it. One idle M sleeps in it, busy Ps poll it between goroutines, and the
//! monitor polls it when neither happens.
//!
//! The kernel gathers events under one mutex, so a second caller could only queue behind the first. Whoever finds
//! somebody polling goes on to steal or to sleep instead.

pub(crate) mod batch;
pub(crate) mod shared;

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime};

use self::batch::Reader;
use crate::sched::Section;
use crate::sched::os_thread::descriptor_table::SharedDescriptor;
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::tally::Call;

const EVENTS_PER_POLL: usize = 128;

/// The token of the poller's own two descriptors.
const OWN: u64 = u64::MAX;

/// Called inside the runtime for each event, with the token that its descriptor was registered under. It may leave
/// one reader for the poller to serve.
pub(crate) type Handler = fn(&Section, u64, EventFlags) -> Option<Reader>;

struct Epoll {
    epoll: SharedDescriptor,
    /// Both are edge-triggered, so neither ever has to be read.
    interrupt: SharedDescriptor,
    /// Gives the sleep a deadline finer than `epoll_wait`'s milliseconds.
    timer: SharedDescriptor,
    handler: Handler,
}

pub(crate) struct Poller {
    /// Made when a goroutine first waits for a descriptor.
    epoll: OnceLock<Epoll>,
    /// Whether an M sleeps in it. Changes under the idle lock.
    is_attended: AtomicBool,
    /// Every P reads the fields above whenever it looks for work, so what polls write has a line of its own.
    activity: CachePadded<Activity>,
}

struct Activity {
    /// Whether somebody is making a poll that does not sleep. It guards no memory.
    is_taken: AtomicBool,
    /// When the timer will fire. The M that sleeps here writes it.
    armed_for: AtomicTime,
    /// Whoever polls writes it.
    last_poll: AtomicTime,
    /// Whoever gets an event sets it, and the monitor clears it.
    has_had_events: AtomicBool,
}

pub(super) struct Events {
    buffer: [MaybeUninit<epoll::Event>; EVENTS_PER_POLL],
    len: usize,
}

impl Events {
    pub(super) fn new() -> Events {
        Events { buffer: [MaybeUninit::uninit(); _], len: 0 }
    }

    fn iter(&self) -> impl Iterator<Item = epoll::Event> {
        // SAFETY: the kernel filled in this many.
        self.buffer[..self.len].iter().map(|event| unsafe { event.assume_init() }).filter(|e| { e.data }.u64() != OWN)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }
}

impl Poller {
    pub(super) fn new() -> Poller {
        Poller {
            epoll: OnceLock::new(),
            is_attended: AtomicBool::new(false),
            activity: CachePadded::new(Activity {
                is_taken: AtomicBool::new(false),
                armed_for: AtomicTime::new(Time::NEVER),
                last_poll: AtomicTime::default(),
                has_had_events: AtomicBool::new(false),
            }),
        }
    }

    pub(super) fn last_poll(&self) -> Time {
        self.activity.last_poll.get()
    }

    /// Whether there has been an event since the last call.
    pub(super) fn take_news_of_events(&self) -> bool {
        self.activity.has_had_events.load(Relaxed) && self.activity.has_had_events.swap(false, Relaxed)
    }

    /// The epoll set, in which to register descriptors whose events are to go to `handler`.
    pub(crate) fn open(&self, _: &Section, handler: Handler) -> rustix::io::Result<BorrowedFd<'_>> {
        if let Some(open) = self.epoll.get() {
            return Ok(open.epoll.as_fd());
        }
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let interrupt = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        for own in [&interrupt, &timer] {
            epoll::add(&epoll, own, EventData::new_u64(OWN), EventFlags::IN | EventFlags::ET)?;
        }
        let [epoll, interrupt, timer] = [epoll, interrupt, timer].map(SharedDescriptor::new);
        Ok(self.epoll.get_or_init(|| Epoll { epoll, interrupt, timer, handler }).epoll.as_fd())
    }

    /// Takes a descriptor out of the set, if it is there.
    pub(crate) fn remove(&self, descriptor: BorrowedFd<'_>) {
        if let Some(open) = self.epoll.get() {
            Call::PollerChange.count();
            let _ = epoll::delete(&open.epoll, descriptor);
        }
    }

    /// Whether events could be waiting with nobody to see them.
    #[inline]
    pub(super) fn wants_polling(&self) -> bool {
        self.epoll.get().is_some() && !self.is_attended()
    }

    pub(super) fn is_attended(&self) -> bool {
        self.is_attended.load(Relaxed)
    }

    /// Signs the caller up to sleep here, if anybody needs to.
    pub(super) fn attend(&self) -> bool {
        let wanted = self.wants_polling();
        self.is_attended.fetch_or(wanted, Relaxed);
        wanted
    }

    pub(super) fn leave(&self) {
        self.activity.last_poll.set(Time::now());
        self.is_attended.store(false, Relaxed);
    }

    /// Handles the events that are ready now, and returns how many there were. It leaves them to anybody who is
    /// polling already.
    #[doc(alias = "netpoll")]
    pub(super) fn poll(&self, section: &Section, now: Time) -> usize {
        let is_taken = &self.activity.is_taken;
        if is_taken.load(Relaxed) || is_taken.swap(true, Relaxed) {
            return 0;
        }
        let mut events = Events::new();
        self.activity.last_poll.set(now);
        self.wait(Time::ZERO, &mut events);
        is_taken.store(false, Relaxed);
        // An M may have gone to sleep here since we looked, and we may have taken the event that was to wake it.
        if events.iter().count() < events.len && self.is_attended() {
            self.interrupt();
        }
        self.dispatch(&mut events, section)
    }

    /// Sleeps until there are events, an interruption, or `deadline`. May return early.
    pub(super) fn wait(&self, deadline: Time, events: &mut Events) {
        let Some(open) = self.epoll.get() else { return };
        let blocks = !deadline.has_passed();
        // A timer left set for earlier costs one needless wake-up, which is cheaper than setting it at every sleep.
        let armed_for = &self.activity.armed_for;
        if blocks && deadline != Time::NEVER && (deadline < armed_for.get() || armed_for.get().has_passed()) {
            let libc::timespec { tv_sec, tv_nsec } = deadline.to_timespec();
            let once = Itimerspec { it_interval: Timespec::default(), it_value: Timespec { tv_sec, tv_nsec } };
            let _ = timerfd_settime(&open.timer, TimerfdTimerFlags::ABSTIME, &once);
            armed_for.set(deadline);
        }
        let timeout = (!blocks).then(Timespec::default);
        Call::Poll.count();
        events.len = epoll::wait(&open.epoll, &mut events.buffer, timeout.as_ref()).map_or(0, |(ready, _)| ready.len());
    }

    /// Hands each event to the handler, and returns how many there were.
    pub(super) fn dispatch(&self, events: &mut Events, section: &Section) -> usize {
        let Some(open) = self.epoll.get() else { return 0 };
        let count = events.iter().count();
        if count > 0 && !self.activity.has_had_events.load(Relaxed) {
            self.activity.has_had_events.store(true, Relaxed);
        }
        let readers = events.iter().filter_map(|event| (open.handler)(section, { event.data }.u64(), event.flags));
        batch::serve(section, readers);
        events.len = 0;
        count
    }

    /// Wakes the M that sleeps here, or the next that does.
    #[doc(alias = "netpollBreak")]
    pub(super) fn interrupt(&self) {
        if let Some(open) = self.epoll.get() {
            open.interrupt.signal();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poll_leaves_the_events_to_one_that_is_under_way() {
        let section = Section::enter();
        let poller = Poller::new();
        let set = poller.open(&section, |_, _, _| None).unwrap();
        let ready = eventfd(1, EventfdFlags::CLOEXEC).unwrap();
        epoll::add(set, &ready, EventData::new_u64(0), EventFlags::IN).unwrap();
        assert_eq!([(); 2].map(|()| poller.poll(&section, Time::now())), [1, 1]);
        poller.activity.is_taken.store(true, Relaxed);
        assert_eq!(poller.poll(&section, Time::now()), 0);
    }
}
