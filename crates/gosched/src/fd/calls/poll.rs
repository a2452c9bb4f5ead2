//! `poll`, `select` and `epoll_wait`: ask without waiting, and park until any descriptor has an event.

use std::ffi::{c_int, c_void};
use std::time::Duration;

use libc::{POLLIN, POLLOUT, POLLPRI, fd_set, nfds_t, pollfd, timespec, timeval};

use crate::context::Interrupt;
use crate::fd::class::Class;
use crate::fd::line::Line;
use crate::fd::policy::fd_cache;
use crate::fd::wait::{Interruptible, Intervals, wait_for_event};
use crate::fd::waiters::{CannotPark, Interest, WaitEnd};
use crate::fd::{failure, interrupt, query};
use crate::sched::handing_off;
use crate::sched::{G, WaitReason};
use crate::sys::clock::Time;
use crate::sys::heap;

/// Repeats `ask` until it gives something other than zero, or `deadline` has passed. `ask` is the real call, and takes
/// the time until which it may block. `wanted` lists the descriptors and their events, and is called only once `ask` has
/// vouched for them. None if the call is libc's to make.
fn ask_until<I: Iterator<Item = (c_int, i16)>>(
    deadline: Time,
    reason: WaitReason,
    wanted: impl FnOnce() -> I,
    mut ask: impl FnMut(Time) -> isize,
) -> Option<isize> {
    // A context reaches these waits only through connections that its caller has written to.
    let has_written =
        Interrupt::with_current(|current| current.is_some_and(|current| current.activity().has_written()));
    if !has_written && !G::current().can_park() {
        return None;
    }
    let first = ask(Time::ZERO);
    if first != 0 {
        return Some(first);
    }
    let mut interests = heap::vec();
    let now = Time::now();
    for (fd, events) in wanted().filter(|&(fd, _)| fd >= 0) {
        let mut interest = Interest::new(fd, events, Line::of_poll(events))?;
        interest.waits_since = now;
        interests.push(interest);
    }
    let interruptible = if has_written { Interruptible::Yes } else { Interruptible::No };
    let mut waiting = Waiting { interests, reason, deadline, interruptible };
    let answer = waiting.park(&mut ask);
    for interest in waiting.interests.iter() {
        interest.end_poll();
    }
    Some(answer.unwrap_or_else(|CannotPark| waiting.block(&mut ask)))
}

/// A call that has found nothing ready.
struct Waiting {
    interests: heap::Vec<Interest>,
    reason: WaitReason,
    deadline: Time,
    /// It becomes `No` once the end of a context has been acted on.
    interruptible: Interruptible,
}

/// Whether the cache is believed when it says that a descriptor is registered.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cache {
    Trusted,
    Expired,
}

impl Waiting {
    fn park(&mut self, ask: &mut impl FnMut(Time) -> isize) -> Result<isize, CannotPark> {
        let mut trusted_until = self.register(if fd_cache::applies() { Cache::Trusted } else { Cache::Expired })?;
        loop {
            self.check_context();
            for interest in self.interests.iter_mut() {
                interest.note_event_count();
            }
            let answer = ask(Time::ZERO);
            if answer != 0 || self.deadline.has_passed() {
                return Ok(answer);
            }
            for interest in self.interests.iter().filter(|interest| interest.has_left_poller()) {
                interest.register()?;
            }
            match wait_for_event(&self.interests, self.reason, self.deadline.min(trusted_until), self.interruptible) {
                Err(error) => return Ok(failure(error)),
                Ok(WaitEnd::Event) => {}
                Ok(WaitEnd::Deadline) if self.deadline.has_passed() => {}
                Ok(WaitEnd::Deadline | WaitEnd::Closed) => trusted_until = self.register(Cache::Expired)?,
            }
        }
    }

    /// Makes the real call without a P, in pieces for as long as there is a context to look at.
    fn block(&mut self, ask: &mut impl FnMut(Time) -> isize) -> isize {
        let started = Time::now();
        loop {
            self.check_context();
            let mut until = self.deadline;
            if self.interruptible == Interruptible::Yes {
                let context_deadline =
                    Interrupt::with_current(|current| current.map_or(Time::NEVER, Interrupt::deadline));
                until = until.min(context_deadline).min(Intervals::CONTEXT.next_check(started, Time::now()));
            }
            let answer = handing_off(|| ask(until));
            if answer != 0 || self.deadline.has_passed() {
                return answer;
            }
        }
    }

    /// If a context has ended, ends the connections that it reaches, which the next `ask` then reports.
    fn check_context(&mut self) {
        if self.interruptible == Interruptible::No {
            return;
        }
        Interrupt::with_current(|current| match current {
            Some(current) if !interrupt::has_ended(current) => {}
            Some(ended) => {
                self.interruptible = Interruptible::No;
                interrupt::end_connections_among(self.interests.iter().map(Interest::fd), ended.activity());
            }
            None => self.interruptible = Interruptible::No,
        });
    }

    /// Registers the descriptors, and returns the time at which that must be done again.
    fn register(&mut self, cache: Cache) -> Result<Time, CannotPark> {
        let mut ttl = Duration::MAX;
        for interest in self.interests.iter_mut() {
            interest.used.fd_cache = cache == Cache::Trusted && interest.seems_registered();
            if interest.used.fd_cache {
                ttl = ttl.min(interest.descriptor().ttl.get());
                continue;
            }
            if cache == Cache::Expired {
                interest.descriptor().ttl.lengthen();
            }
            if self.reason == WaitReason::Epoll {
                // The call has vouched that it is a set, whatever the number named before.
                if !matches!(interest.descriptor().known_class(), Some(Class::Set | Class::OpaqueSet)) {
                    interest.descriptor().set_class(Class::of_set(interest.fd()));
                }
            }
            if interest.register().is_err() {
                if interest.events() != 0 || query::file_type(interest.fd()) != Some(libc::S_IFREG) {
                    return Err(CannotPark);
                }
                // Nothing is asked of this file, so it is enough to look now and then for an error.
                ttl = ttl.min(Intervals::RARE_ENDING.least);
            }
        }
        Ok(Time::after(ttl))
    }
}

/// The time from now `until` then, as `ppoll` and `pselect` take it.
fn time_left(until: Time) -> timespec {
    let left = if until == Time::ZERO { Duration::ZERO } else { until - Time::now() };
    (Time::ZERO + left).to_timespec()
}

pub(crate) unsafe fn poll_until(entries: *mut pollfd, count: nfds_t, deadline: Time) -> Option<isize> {
    // SAFETY: they are the caller's entries, which can be read once the kernel has accepted them.
    unsafe {
        let wanted = || (0..count as usize).map(|index| *entries.add(index)).map(|entry| (entry.fd, entry.events));
        let ask = |until| kernel!(SYS_ppoll, entries, count, std::ptr::from_mut(&mut time_left(until)));
        ask_until(deadline, WaitReason::IoPoll, wanted, ask)
    }
}

pub(crate) unsafe fn epoll_until(fd: c_int, events: *mut c_void, most: c_int, deadline: Time) -> Option<isize> {
    let ask = |until: Time| {
        let timeout = match until {
            Time::ZERO => 0,
            Time::NEVER => -1,
            _ => (until - Time::now()).as_nanos().div_ceil(1_000_000).try_into().unwrap_or(c_int::MAX),
        };
        // SAFETY: they are the caller's arguments.
        unsafe { kernel!(SYS_epoll_pwait, fd, events, most, timeout, 0) }
    };
    ask_until(deadline, WaitReason::Epoll, || [(fd, POLLIN)].into_iter(), ask)
}

/// Linux's `select` leaves the time that remains in its argument.
pub(crate) unsafe fn select_counting_down(
    count: c_int,
    sets: [*mut fd_set; 3],
    timeout: *mut timeval,
) -> Option<isize> {
    // SAFETY: they are the caller's arguments.
    unsafe {
        let Some(timeout) = timeout.as_mut() else { return select_until(count, sets, Time::NEVER) };
        let seconds = Duration::from_secs(timeout.tv_sec.try_into().ok()?);
        let time = seconds.saturating_add(Duration::from_micros(timeout.tv_usec.try_into().ok()?));
        if time.is_zero() {
            return None;
        }
        let started = Time::now();
        let result = select_until(count, sets, started + time)?;
        let left = time.saturating_sub(Time::now() - started);
        *timeout = timeval { tv_sec: left.as_secs() as _, tv_usec: left.subsec_micros().into() };
        Some(result)
    }
}

pub(crate) unsafe fn select_until(count: c_int, sets: [*mut fd_set; 3], deadline: Time) -> Option<isize> {
    // Past `FD_SETSIZE`, only the kernel knows how much of each set it will read.
    let count = usize::try_from(count).ok().filter(|&count| count <= libc::FD_SETSIZE)?;
    let words = count.div_ceil(64);
    let sets = sets.map(|set| set.cast::<u64>());
    // Each answer overwrites the question.
    let questions = sets.map(|set| {
        let mut copy = heap::vec();
        // SAFETY: a set that is not null has this many words.
        copy.extend((0..if set.is_null() { 0 } else { words }).map(|word| unsafe { *set.add(word) }));
        copy
    });
    let restore = || {
        for (set, question) in sets.iter().zip(&questions) {
            // SAFETY: each copy is as long as its set.
            unsafe { set.copy_from(question.as_ptr(), question.len()) };
        }
    };
    let events_for = |fd: usize| {
        let asked = |set: &heap::Vec<u64>| set.get(fd / 64).is_some_and(|word| word >> (fd % 64) & 1 == 1);
        questions.iter().zip([POLLIN, POLLOUT, POLLPRI]).filter(|(set, _)| asked(set)).map(|(_, event)| event).sum()
    };
    let wanted = || (0..count).map(|fd| (fd as c_int, events_for(fd))).filter(|&(_, events)| events != 0);
    let ask = |until| {
        restore();
        let mut left = time_left(until);
        // SAFETY: they are the caller's sets.
        unsafe { kernel!(SYS_pselect6, count, sets[0], sets[1], sets[2], &raw mut left) }
    };
    let answer = ask_until(deadline, WaitReason::IoPoll, wanted, ask);
    if answer.is_none_or(|answer| answer < 0) {
        restore();
    }
    answer
}
