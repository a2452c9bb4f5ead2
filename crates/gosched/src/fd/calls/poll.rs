//! `poll`, `select` and `epoll_wait`: ask without waiting, and park until any descriptor has news.

use std::ffi::{c_int, c_void};
use std::time::Duration;

use libc::{POLLIN, POLLOUT, POLLPRI, fd_set, nfds_t, pollfd, timespec, timeval};

use crate::context::Interrupt;
use crate::fd::class::Class;
use crate::fd::retry::Gaps;
use crate::fd::wait::{DEAF, pause};
use crate::fd::waiters::{News, Unwatchable, Watch};
use crate::fd::{failure, interrupt, query};
use crate::sched::handing_off;
use crate::sched::{G, WaitReason};
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::pointer::Ref;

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
    let interrupt = Interrupt::current().filter(|interrupt| interrupt.activity().has_written());
    if interrupt.is_none() && !G::current().can_park() {
        return None;
    }
    let first = ask(Time::ZERO);
    if first != 0 {
        return Some(first);
    }
    let mut watches = heap::vec();
    for (fd, events) in wanted().filter(|&(fd, _)| fd >= 0) {
        watches.push(Watch::new(fd, events, false)?);
    }
    let mut waiting = Waiting { watches, reason, deadline, interrupt };
    Some(waiting.park(&mut ask).unwrap_or_else(|Unwatchable| waiting.block(&mut ask)))
}

/// A call that has found nothing ready.
struct Waiting {
    watches: heap::Vec<Watch>,
    reason: WaitReason,
    deadline: Time,
    /// None once its end has been acted on.
    interrupt: Option<Ref<Interrupt>>,
}

impl Waiting {
    fn park(&mut self, ask: &mut impl FnMut(Time) -> isize) -> Result<isize, Unwatchable> {
        let mut trusted_until = self.register(true)?;
        loop {
            self.heed_context();
            self.watches.iter_mut().for_each(Watch::look);
            let answer = ask(Time::ZERO);
            if answer != 0 || self.deadline.has_passed() {
                return Ok(answer);
            }
            match pause(&self.watches, self.reason, self.deadline.min(trusted_until), self.interrupt.as_deref()) {
                Err(error) => return Ok(failure(error)),
                Ok(News::Event) => {}
                Ok(News::Deadline) if self.deadline.has_passed() => {}
                Ok(News::Deadline | News::Closed) => trusted_until = self.register(false)?,
            }
        }
    }

    /// Makes the real call without a P, in pieces for as long as there is a context to look at.
    fn block(&mut self, ask: &mut impl FnMut(Time) -> isize) -> isize {
        let started = Time::now();
        loop {
            self.heed_context();
            let until = match self.interrupt {
                Some(interrupt) => self.deadline.min(interrupt.deadline()).min(DEAF.next_look(started, Time::now())),
                None => self.deadline,
            };
            let answer = handing_off(|| ask(until));
            if answer != 0 || self.deadline.has_passed() {
                return answer;
            }
        }
    }

    fn heed_context(&mut self) {
        if let Some(ended) = self.interrupt.take_if(|interrupt| interrupt::has_ended(interrupt)) {
            interrupt::end_connections_among(self.watches.iter().map(|watch| watch.fd), ended.activity());
        }
    }

    /// Registers the descriptors, less those for which the caller `trusts` the cache, and says for how long it may.
    fn register(&self, trusts: bool) -> Result<Time, Unwatchable> {
        let mut patience = Duration::MAX;
        for watch in self.watches.iter() {
            if trusts && watch.seems_registered() {
                patience = patience.min(watch.descriptor.patience());
                continue;
            }
            if !trusts {
                watch.descriptor.gain_patience();
            }
            if self.reason == WaitReason::Epoll {
                // The call has vouched that it is a set, whatever the number named before.
                if !matches!(watch.descriptor.known_class(), Some(Class::Set | Class::OpaqueSet)) {
                    watch.descriptor.set_class(Class::of_set(watch.fd));
                }
            }
            if watch.register().is_err() {
                if watch.events() != 0 || query::file_type(watch.fd) != Some(libc::S_IFREG) {
                    return Err(Unwatchable);
                }
                // Nothing is asked of this file, so it is enough to look now and then for an error.
                patience = patience.min(Gaps::RARE_ENDING.least);
            }
        }
        Ok(Time::after(patience))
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
        let started = Some(Time::now()).filter(|_| !time.is_zero())?;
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
    // SAFETY: each copy is as long as its set.
    let restore =
        || (0..3).for_each(|set| unsafe { sets[set].copy_from(questions[set].as_ptr(), questions[set].len()) });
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
