//! The retry loop: try a system call so that it cannot block, park until that is worth doing again, and give up
//! exactly where the blocking call would.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use super::batched::Batchable;
use super::cache::{Descriptor, Facts, Kind};
use super::class::Class;
use super::goal::{Address, Goal};
use super::line::Line;
use super::policy::{fd_cache, short_read};
use super::wait::{Interruptible, Intervals, wait_for_event, wait_in_kernel, wait_in_queue};
use super::waiters::queues::{self, Behind, Entry, Lead};
use super::waiters::{Interest, WaitEnd};
use super::{Direction, WOULD_BLOCK, failure, interrupt, query};
use crate::context::Interrupt;
use crate::sched::policy::Policy;
use crate::sched::{G, WaitReason, as_thread, handing_off, sim};
use crate::sys::clock::Time;

/// How a system call is to be made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// So that it fails with `EAGAIN` rather than block.
    Try,
    /// As the caller wrote it.
    AsWritten,
}

impl Mode {
    /// `flag` if this is a try.
    #[inline]
    pub(super) fn flag(self, flag: c_int) -> c_int {
        if self == Mode::Try { flag } else { 0 }
    }
}

/// What a pass of the loop begins with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Try,
    /// The try is skipped, by `short_read`.
    Wait,
}

/// Why a call does not wait, or waits no longer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    NonBlocking,
    /// The call as the caller wrote it returns at once, with an answer that a try does not give.
    NeverWaits,
    /// We cannot wait for it, so the kernel must.
    CannotPark,
    Failed(c_int),
}

/// What is to wake a call for its next try.
#[derive(Clone, Copy)]
enum Awaits {
    Event,
    /// Another call waits for the same thing, and will hand on the lead.
    Lead(Behind),
    /// It has the lead for something that sends no event. Its socket's events would only echo its own tries.
    Interval,
}

/// One blocking call on one descriptor. It may take several system calls, which share its timeout.
pub(super) struct Call {
    interest: Interest,
    direction: Direction,
    /// Whether it can become possible with no event to say so.
    may_lack_event: bool,
    /// Where the datagram that it sends is to go.
    address: Option<Address>,
    /// Its place at the head of a queue.
    lead: Option<Lead>,
    /// What the kernel has told this very call. As on a thread, later changes do not affect it.
    checked: Facts,
    /// Whether it has trusted the cache for as long as it may.
    cache_has_expired: bool,
    /// Whether it waits in the kernel's `poll`, since the poller cannot take the socket.
    holds_thread: bool,
    /// Whether it was its line's lookout in its last wait.
    was_lookout: bool,
    /// The descriptor's generation when this call registered it.
    generation: u32,
    /// When it first had to wait.
    started: Time,
    /// When the socket's timeout ends it.
    expires: Time,
}

impl Call {
    /// None for a number that is out of range.
    #[inline]
    pub(super) fn new(fd: c_int, direction: Direction) -> Option<Call> {
        Some(Call {
            interest: Interest::new(fd, direction.event(), Line::of_call(direction))?,
            direction,
            may_lack_event: false,
            address: None,
            lead: None,
            checked: Facts::NONE,
            cache_has_expired: false,
            holds_thread: false,
            was_lookout: false,
            generation: 0,
            started: Time::NEVER,
            expires: Time::NEVER,
        })
    }

    /// If `may_lack_event`, the call is also tried at intervals, since what it waits for may come with no event.
    pub(super) fn may_lack_event(self, may_lack_event: bool) -> Call {
        Call { may_lack_event, ..self }
    }

    #[inline]
    pub(super) fn set_address(&mut self, address: Option<Address>) {
        self.address = address;
    }

    #[inline]
    pub(super) fn fd(&self) -> c_int {
        self.interest.fd()
    }

    #[inline]
    pub(super) fn direction(&self) -> Direction {
        self.direction
    }

    #[inline]
    pub(super) fn descriptor(&self) -> &'static Descriptor {
        self.interest.descriptor()
    }

    pub(super) fn has_waited(&self) -> bool {
        self.started != Time::NEVER
    }

    /// Makes a system call that has a way not to block.
    #[inline]
    pub(super) fn run(&mut self, system_call: impl FnMut(Mode) -> isize) -> isize {
        self.retry(Step::Try, None, Stop::NonBlocking, system_call)
    }

    /// Makes a system call that has a way not to block, and that takes up to `len` bytes. A try that is known to find
    /// nothing is skipped, and a call that is `batchable` may be made by the poller.
    #[inline]
    pub(super) fn take(
        &mut self,
        len: usize,
        batchable: Option<&Batchable>,
        system_call: impl FnMut(Mode) -> isize,
    ) -> isize {
        self.interest.note_event_count();
        let is_empty = len > 0 && short_read::is_empty_at(self.descriptor(), self.interest.seen);
        let first_step = if is_empty { Step::Wait } else { Step::Try };
        let result = self.retry(first_step, batchable, Stop::NonBlocking, system_call);
        if (1..len as isize).contains(&result) || batchable.is_some_and(Batchable::left_nothing) {
            short_read::note(self.descriptor(), self.fd(), self.interest.seen);
        }
        result
    }

    /// Makes a system call that has no way not to block, once `poll` says that it will not, or once it `never_waits`.
    ///
    /// A lock covers the poll and the call, so that two goroutines do not act on one answer. If a thread or another process gets in first, the
    /// call holds its thread, and is still right.
    pub(super) fn polled(&mut self, never_waits: impl Fn() -> bool, mut system_call: impl FnMut() -> isize) -> isize {
        self.polled_by_mode(never_waits, |_| system_call())
    }

    /// As [`polled`](Self::polled), and the system call is told whether it follows such an answer or is left to block.
    pub(super) fn polled_by_mode(
        &mut self,
        never_waits: impl Fn() -> bool,
        mut system_call: impl FnMut(Mode) -> isize,
    ) -> isize {
        const FREE: u8 = 0;
        const TAKEN: u8 = 1;
        const WANTED: u8 = 2;
        let fd = self.fd();
        let direction = self.direction;
        let descriptor = self.descriptor();
        // The lock guards no memory. A caller that finds it taken is woken through the waiters' lock.
        let lock = &descriptor.poll_locks[direction as usize];
        let try_lock = || lock.fetch_update(Relaxed, Relaxed, |was| Some(if was == FREE { TAKEN } else { WANTED }));
        self.retry(Step::Try, None, Stop::NeverWaits, |mode| {
            if mode == Mode::AsWritten {
                return system_call(mode);
            }
            let (result, is_wanted) = as_thread(|| {
                if try_lock() != Ok(FREE) {
                    return (WOULD_BLOCK, false);
                }
                let is_ready = query::would_return(fd, direction.event()) || never_waits();
                let result = if is_ready { system_call(mode) } else { WOULD_BLOCK };
                let is_wanted = lock.swap(FREE, Relaxed) == WANTED;
                (result, is_wanted)
            });
            if is_wanted {
                descriptor.waiters.wake_next(direction.event(), Line::of_call(direction).bit() | Line::Others.bit());
            }
            result
        })
    }

    /// Tries and waits in turn, until there is a result.
    #[inline(always)]
    fn retry(
        &mut self,
        mut step: Step,
        batchable: Option<&Batchable>,
        if_non_blocking: Stop,
        mut system_call: impl FnMut(Mode) -> isize,
    ) -> isize {
        if step == Step::Try && !self.has_waited() {
            self.interest.give_way(self.direction);
        }
        let stop = loop {
            if step == Step::Try {
                let result = if let Some(result) = batchable.and_then(Batchable::take_pollers_result) {
                    // The poller read after the event that woke us, so at least one more event had been counted.
                    self.interest.seen = self.interest.seen.wrapping_add(1);
                    result
                } else {
                    self.interest.note_event_count();
                    system_call(Mode::Try)
                };
                if result != WOULD_BLOCK {
                    self.stop_waiting();
                    return result;
                }
            }
            match self.wait(step, batchable) {
                Ok(()) => {}
                // A call does not give up before it has tried.
                Err(stop) if step == Step::Wait && stop != Stop::Failed(libc::EBADF) => {}
                Err(Stop::NonBlocking) => break if_non_blocking,
                Err(stop) => break stop,
            }
            step = Step::Try;
        };
        self.stop_waiting();
        match stop {
            Stop::NonBlocking => WOULD_BLOCK,
            Stop::Failed(error) => failure(error),
            Stop::NeverWaits => system_call(Mode::AsWritten),
            Stop::CannotPark => block_in_kernel(system_call),
        }
    }

    /// Follows every way out of the loop.
    #[inline]
    fn stop_waiting(&mut self) {
        self.pass_turn();
        if let Some(lead) = self.lead.take() {
            lead.hand_on(&self.interest);
        }
    }

    /// Follows every way out of the line.
    #[inline]
    fn pass_turn(&mut self) {
        if std::mem::take(&mut self.was_lookout) {
            self.interest.wake_next_in_line();
        } else {
            self.interest.pass_turn();
        }
    }

    /// Where the call is to wait, now that the descriptor's class is known.
    #[inline]
    fn line(&self) -> Line {
        match (self.direction, self.descriptor().known_class()) {
            // Whether a write to an eventfd fits depends on its value, and an addressed one on where it goes.
            (Direction::Write, Some(Class::Notifier)) => Line::Others,
            (Direction::Write, Some(Class::Unix)) if self.may_lack_event => Line::Others,
            _ => Line::of_call(self.direction),
        }
    }

    /// No event says that a full Unix socket has been shut down for sending, so one parked writer tries at intervals on
    /// behalf of all. Returns whether the caller is that one. When it leaves it wakes the next, which takes its place.
    #[inline]
    fn become_lookout(&self) -> bool {
        // The flag guards no memory. A writer that finds it set is woken through the waiters' lock.
        self.writes_to_unix_socket() && self.stands_in_line() && !self.descriptor().has_lookout.swap(true, Relaxed)
    }

    #[inline]
    fn writes_to_unix_socket(&self) -> bool {
        self.interest.line == Line::Writers && self.descriptor().known_class() == Some(Class::Unix)
    }

    /// False if it waits in the kernel, or in a simulation's.
    #[inline]
    fn stands_in_line(&self) -> bool {
        G::current().can_park() && !self.holds_thread && !sim::is_active()
    }

    /// Whether it reads a socket that has been shut down. A try at a datagram socket does not report that.
    #[inline]
    fn reads_past_shutdown(&self) -> bool {
        let may_be = self.descriptor().waiters.has_seen_more_than_data() || !G::current().can_park();
        may_be && self.direction == Direction::Read && query::ready(self.fd(), libc::POLLRDHUP) & libc::POLLRDHUP != 0
    }

    /// Whether calls on other descriptors, or in no line, may be waiting for the same thing.
    #[inline]
    fn may_queue(&self) -> bool {
        self.lead.is_some() || self.address.is_some() || self.descriptor().history.shared_inode().is_some()
    }

    /// None if it is to wait by itself.
    fn goal(&self) -> Option<Goal> {
        let class = self.descriptor().class(self.fd());
        if !self.stands_in_line() || !class.parks(self.direction.event()) {
            return None;
        }
        if class == Class::Unix && self.may_lack_event {
            return self.address?.goal(self.fd());
        }
        Some(Goal::File { inode: self.descriptor().history.shared_inode()?, direction: self.direction })
    }

    /// Finds the call's place in the queue for its goal, which may have changed since its last wait.
    #[inline(never)]
    fn queue(&mut self, now: Time) -> Awaits {
        let fd = self.fd();
        let goal = self.goal();
        if let Some(lead) = self.lead.take_if(|lead| !goal.is_some_and(|goal| lead.is_for(goal, fd))) {
            lead.hand_on(&self.interest);
        }
        let Some(goal) = goal else { return Awaits::Event };
        if self.lead.is_none() {
            match queues::enter(goal, fd, now) {
                Entry::First(lead) => self.lead = Some(lead),
                Entry::Behind(behind) => return Awaits::Lead(behind),
                Entry::Refused => return Awaits::Event,
            }
        }
        if matches!(goal, Goal::Room(_)) { Awaits::Interval } else { Awaits::Event }
    }

    /// Waits until another try is worth making. `step` is how this pass of the loop began.
    #[inline(never)]
    fn wait(&mut self, step: Step, batchable: Option<&Batchable>) -> Result<(), Stop> {
        let now = Time::now();
        self.started = self.started.min(now);
        if !fd_cache::applies() {
            self.cache_has_expired = true;
        }
        let mut needed = Facts::blocks(self.direction) | Facts::timeout(self.direction);
        let mut awaits = Awaits::Event;
        if self.may_queue() {
            if self.must_check(needed) {
                self.check(needed)?;
            }
            awaits = self.queue(now);
        }
        if matches!(awaits, Awaits::Event) {
            needed = needed | Facts::REGISTERED;
            if self.must_check(needed) || !self.interest.seems_registered() {
                self.check(needed)?;
            }
        }
        let interruptible = if Interrupt::is_active() { self.check_context()? } else { Interruptible::No };
        if self.reads_past_shutdown() {
            return Err(Stop::NeverWaits);
        }
        if self.expires <= now {
            return Err(Stop::Failed(libc::EAGAIN));
        }

        let trusts_cache = !self.checked.contains(needed);
        self.interest.used.fd_cache = trusts_cache;
        self.interest.used.short_read = step == Step::Wait;
        let deadline = self.deadline(trusts_cache);
        let end = match awaits {
            Awaits::Event => self.wait_in_line(now, deadline, batchable, interruptible),
            Awaits::Lead(behind) => Ok(self.wait_out_of_line(Some(behind), deadline, interruptible)),
            Awaits::Interval => Ok(self.wait_out_of_line(None, deadline.min(self.next_try(now)), interruptible)),
        };
        match end.map_err(Stop::Failed)? {
            // Data that the poller has taken must reach the caller, whatever has happened since.
            _ if batchable.is_some_and(|batchable| batchable.transfer().is_settled()) => {}
            WaitEnd::Closed => return Err(Stop::Failed(libc::EBADF)),
            WaitEnd::Event if self.is_on_another_file() => return Err(Stop::Failed(libc::EBADF)),
            WaitEnd::Event => {}
            WaitEnd::Deadline => self.cache_has_expired = true,
        }
        Ok(())
    }

    #[inline]
    fn reason(&self) -> WaitReason {
        if self.direction == Direction::Read { WaitReason::IoRead } else { WaitReason::IoWrite }
    }

    #[inline(never)]
    fn wait_out_of_line(&mut self, behind: Option<Behind>, deadline: Time, interruptible: Interruptible) -> WaitEnd {
        self.pass_turn();
        let (end, handed) = wait_in_queue(&self.interest, behind, self.reason(), deadline, interruptible);
        if handed.is_some() {
            self.lead = handed;
        }
        end
    }

    #[inline(always)]
    fn wait_in_line(
        &mut self,
        now: Time,
        deadline: Time,
        batchable: Option<&Batchable>,
        interruptible: Interruptible,
    ) -> Result<WaitEnd, c_int> {
        self.interest.line = self.line();
        self.interest.waits_since = self.started;
        self.was_lookout = self.become_lookout();
        let deadline = deadline.min(self.next_try(now));
        let reason = self.reason();
        if let Some(batchable) = batchable
            && Policy::IoBatch.is_on()
            && !self.is_on_another_file()
            && !G::current().is_pinned()
        {
            // SAFETY: the caller's borrow outlasts the wait, and the offer is withdrawn below.
            unsafe { self.interest.offer_read(batchable.transfer()) };
        }
        let interests = std::slice::from_ref(&self.interest);
        let end = if self.holds_thread {
            wait_in_kernel(interests, reason, deadline, interruptible)
        } else {
            wait_for_event(interests, reason, deadline, interruptible)
        };
        self.interest.withdraw_read();
        if self.was_lookout {
            self.descriptor().has_lookout.store(false, Relaxed);
        }
        end
    }

    /// When the call must stop waiting, either to time out or to check what the cache told it.
    #[inline(always)]
    fn deadline(&self, trusts_cache: bool) -> Time {
        let descriptor = self.descriptor();
        let mut deadline = self.expires;
        if trusts_cache {
            let timeout = descriptor.timeout(self.direction);
            let ttl = descriptor.ttl.get();
            deadline = deadline.min(self.started + if timeout.is_zero() { ttl } else { ttl.min(timeout) });
        }
        deadline
    }

    /// When the call must look for something that sends no event.
    #[inline(always)]
    fn next_try(&self, now: Time) -> Time {
        if sim::is_active() {
            // Simulated sockets send an event for everything.
            Time::NEVER
        } else if self.may_lack_event {
            // One that has just been handed the lead follows a call that got through, and may soon do so too.
            Intervals::NO_EVENT.next_check(self.lead.as_ref().map_or(self.started, |lead| lead.since), now)
        } else if self.was_lookout || self.writes_to_unix_socket() && !self.stands_in_line() {
            Intervals::RARE_ENDING.next_check(self.started, now)
        } else {
            Time::NEVER
        }
    }

    /// Fails the call if a context has ended and this is a call that it fails.
    #[inline(never)]
    fn check_context(&self) -> Result<Interruptible, Stop> {
        Interrupt::with_current(|current| {
            let Some(current) = current else { return Ok(Interruptible::No) };
            if !interrupt::has_ended(current) {
                let is_socket = self.descriptor().kind(self.fd(), self.direction) == Some(Kind::Socket);
                return Ok(if is_socket { Interruptible::Yes } else { Interruptible::No });
            }
            match interrupt::fail_if_ended(current, self.fd(), self.direction) {
                Some(error) => Err(Stop::Failed(error)),
                None => Ok(Interruptible::No),
            }
        })
    }

    /// Whether the number has been closed without a hook seeing it, and reused, since this call registered it. A plain thread
    /// registers nothing, so the generation tells it nothing.
    #[inline]
    fn is_on_another_file(&self) -> bool {
        self.checked.contains(Facts::REGISTERED)
            && self.generation != self.interest.generation()
            && G::current().can_park()
    }

    #[inline]
    fn must_check(&self, needed: Facts) -> bool {
        self.cache_has_expired || !self.descriptor().known().contains(needed)
    }

    /// Asks the kernel what the cache does not know, or once the cache has expired, all that this call has not asked.
    #[inline(never)]
    fn check(&mut self, needed: Facts) -> Result<(), Stop> {
        let fd = self.fd();
        let direction = self.direction;
        let descriptor = self.descriptor();
        if self.interest.has_left_poller() && self.stands_in_line() {
            self.checked = self.checked.without(Facts::REGISTERED);
        }
        let trusted = if self.cache_has_expired || !G::current().can_park() {
            Facts::NONE
        } else if self.interest.seems_registered() {
            descriptor.known()
        } else {
            descriptor.known().without(Facts::REGISTERED)
        };
        let asked = needed.without(trusted | self.checked);
        if self.cache_has_expired && asked != Facts::NONE {
            // Any surprise below takes this back.
            descriptor.ttl.lengthen();
        }
        if asked.contains(Facts::blocks(direction))
            && let Err(stop) = self.check_mode()
        {
            descriptor.forget(Facts::BLOCKS);
            descriptor.ttl.reset();
            return Err(stop);
        }
        if asked.contains(Facts::REGISTERED) {
            if self.interest.register().is_err() {
                descriptor.forget_file();
                // The blocking call would not end with the caller's context.
                self.holds_thread = Interrupt::is_active() && query::file_type(fd) == Some(libc::S_IFSOCK);
                if !self.holds_thread {
                    return Err(Stop::CannotPark);
                }
            }
            self.generation = self.interest.generation();
        }
        if asked.contains(Facts::timeout(direction)) {
            let timeout = query::timeout(fd, direction);
            if timeout != descriptor.timeout(direction) {
                descriptor.ttl.reset();
            }
            descriptor.set_timeout(direction, timeout);
            self.expires = if timeout.is_zero() { Time::NEVER } else { self.started + timeout };
        }
        self.checked = self.checked | asked;
        Ok(())
    }

    /// Fails unless the descriptor is open for this direction, and in blocking mode.
    fn check_mode(&self) -> Result<(), Stop> {
        let flags = query::flags(self.fd()).ok_or(Stop::Failed(libc::EBADF))?;
        let other_way_only = if self.direction == Direction::Read { libc::O_WRONLY } else { libc::O_RDONLY };
        if flags & libc::O_ACCMODE == other_way_only {
            return Err(Stop::NeverWaits);
        }
        if flags & libc::O_NONBLOCK != 0 {
            return Err(Stop::NonBlocking);
        }
        self.descriptor().learn(Facts::blocks(self.direction));
        Ok(())
    }
}

#[cold]
#[inline(never)]
fn block_in_kernel(mut system_call: impl FnMut(Mode) -> isize) -> isize {
    handing_off(|| system_call(Mode::AsWritten))
}
