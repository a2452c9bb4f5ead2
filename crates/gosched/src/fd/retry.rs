//! The retry loop: try a system call so that it cannot block, park until that is worth doing again, and give up
//! exactly where the blocking call would.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::batched::Batchable;
use super::cache::{Descriptor, Facts, Kind};
use super::class::Class;
use super::wait::{pause, pause_on_thread};
use super::waiters::{News, Order, Watch};
use super::{Direction, WOULD_BLOCK, failure, interrupt, query};
use crate::context::Interrupt;
use crate::sched::handing_off;
use crate::sched::{G, WaitReason, as_thread};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;

/// How a system call is to be made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// So that it fails with `EAGAIN` rather than block.
    Try,
    /// As the caller wrote it.
    Plain,
}

impl Mode {
    /// `flag` if this is a try.
    #[inline]
    pub(super) fn flag(self, flag: c_int) -> c_int {
        if self == Mode::Try { flag } else { 0 }
    }
}

/// Why a call does not wait, or waits no longer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    NonBlocking,
    /// The call as the caller wrote it returns at once, with an answer that a try does not give.
    NeverWaits,
    /// We cannot wait for it, so the kernel must.
    Unwatchable,
    Failed(c_int),
}

/// The gaps between looks at something that sends no event. They grow with the time that has been spent.
#[derive(Clone, Copy)]
pub(super) struct Gaps {
    pub(super) least: Duration,
    pub(super) most: Duration,
}

impl Gaps {
    /// For what never sends an event.
    const NO_EVENT: Gaps = Gaps { least: Duration::from_micros(50), most: Duration::from_secs(1) };
    /// For what sends one for all but a rare ending.
    pub(super) const RARE_ENDING: Gaps = Gaps { least: Duration::from_millis(10), most: Duration::from_secs(1) };

    pub(super) fn next_look(self, started: Time, now: Time) -> Time {
        now + ((now - started) / 8).clamp(self.least, self.most)
    }
}

/// One blocking call on one descriptor. It may take several system calls, which share its timeout.
pub(super) struct Call {
    watch: Watch,
    direction: Direction,
    /// Whether it can become possible with no event to say so.
    unannounced: bool,
    /// What the kernel has told this very call. As on a thread, later changes do not affect it.
    checked: Facts,
    /// Whether it has parked on the cache's word for as long as it may.
    impatient: bool,
    /// Whether it waits in the kernel's `poll`, since the poller cannot watch the socket.
    holds_thread: bool,
    generation: u32,
    /// When it first had to wait.
    started: Time,
    expires: Time,
}

impl Call {
    /// None for a number that is out of range.
    #[inline]
    pub(super) fn new(fd: c_int, direction: Direction) -> Option<Call> {
        Some(Call {
            watch: Watch::new(fd, direction.event(), direction == Direction::Read)?,
            direction,
            unannounced: false,
            checked: Facts::NONE,
            impatient: false,
            holds_thread: false,
            generation: 0,
            started: Time::NEVER,
            expires: Time::NEVER,
        })
    }

    /// Has it try now and then even without an event.
    pub(super) fn unannounced(self, unannounced: bool) -> Call {
        Call { unannounced, ..self }
    }

    #[inline]
    pub(super) fn fd(&self) -> c_int {
        self.watch.fd
    }

    #[inline]
    pub(super) fn direction(&self) -> Direction {
        self.direction
    }

    #[inline]
    pub(super) fn descriptor(&self) -> &'static Descriptor {
        self.watch.descriptor
    }

    /// Makes a system call that has a way not to block.
    #[inline]
    pub(super) fn run(&mut self, system_call: impl FnMut(Mode) -> isize) -> isize {
        self.retry(false, None, Stop::NonBlocking, system_call)
    }

    /// The same, for one that takes up to `len` bytes. It skips a try that is known to be in vain, and if it is `plain`
    /// the poller may make it for us.
    #[inline]
    pub(super) fn take(
        &mut self,
        len: usize,
        plain: Option<&Batchable>,
        system_call: impl FnMut(Mode) -> isize,
    ) -> isize {
        self.watch.look();
        let is_empty = len > 0 && self.descriptor().is_empty_at(self.watch.seen);
        let result = self.retry(is_empty, plain, Stop::NonBlocking, system_call);
        if (1..len as isize).contains(&result) || plain.is_some_and(|plain| plain.transfer.left_nothing.get()) {
            self.descriptor().note_emptied(self.fd(), self.watch.seen);
        }
        result
    }

    /// Makes a system call that has no way not to block, once `poll` says that it will not, or once it `never_waits`.
    ///
    /// Goroutines take turns, so that two do not act on one answer. If a thread or another process gets in first, the
    /// call holds its thread, and is still right.
    pub(super) fn polled(&mut self, never_waits: impl Fn() -> bool, mut system_call: impl FnMut() -> isize) -> isize {
        self.polled_by_mode(never_waits, |_| system_call())
    }

    /// The same, for a system call that is told whether it follows such an answer or is left to block.
    pub(super) fn polled_by_mode(
        &mut self,
        never_waits: impl Fn() -> bool,
        mut system_call: impl FnMut(Mode) -> isize,
    ) -> isize {
        const FREE: u8 = 0;
        const TAKEN: u8 = 1;
        const WANTED: u8 = 2;
        let (fd, direction, descriptor) = (self.fd(), self.direction, self.descriptor());
        // It guards no memory. One that finds it taken is woken through the watchers' lock.
        let turn = &descriptor.turns[direction as usize];
        let take_turn = || turn.fetch_update(Relaxed, Relaxed, |was| Some(if was == FREE { TAKEN } else { WANTED }));
        self.retry(false, None, Stop::NeverWaits, |mode| {
            if mode == Mode::Plain {
                return system_call(mode);
            }
            let (result, wanted) = as_thread(|| {
                if take_turn() != Ok(FREE) {
                    return (WOULD_BLOCK, false);
                }
                let goes = query::ready(fd, direction.event()) != 0 || never_waits();
                (if goes { system_call(mode) } else { WOULD_BLOCK }, turn.swap(FREE, Relaxed) == WANTED)
            });
            if wanted {
                descriptor.watchers.pass_on(direction);
            }
            result
        })
    }

    #[inline(always)]
    fn retry(
        &mut self,
        mut skip: bool,
        plain: Option<&Batchable>,
        if_non_blocking: Stop,
        mut system_call: impl FnMut(Mode) -> isize,
    ) -> isize {
        let mut was_woken = false;
        loop {
            if !skip {
                let result =
                    match plain.and_then(|plain| plain.transfer.take_result()).filter(|&made| made != WOULD_BLOCK) {
                        // It was made after the event that woke us, which came no sooner than the next after our last look.
                        Some(result) => (self.watch.seen = self.watch.seen.wrapping_add(1), result).1,
                        None => (self.watch.look(), system_call(Mode::Try)).1,
                    };
                if result != WOULD_BLOCK {
                    if was_woken {
                        self.wake_next_taker();
                    }
                    return result;
                }
            }
            match self.wait(plain).map_err(|stop| if stop == Stop::NonBlocking { if_non_blocking } else { stop }) {
                Ok(()) => was_woken = true,
                Err(Stop::Failed(libc::EBADF)) => return failure(libc::EBADF),
                Err(_) if skip => {}
                Err(Stop::NonBlocking) => return WOULD_BLOCK,
                Err(Stop::Failed(error)) => return failure(error),
                Err(Stop::NeverWaits) => {
                    self.wake_next_taker();
                    return system_call(Mode::Plain);
                }
                Err(Stop::Unwatchable) => return block_in_kernel(system_call),
            }
            skip = false;
        }
    }

    #[inline]
    fn wake_next_taker(&self) {
        if self.watch.takes && self.descriptor().watchers.any() {
            self.descriptor().watchers.pass_on(self.direction);
        }
    }

    /// Whether it reads a socket that has been shut down. A try at a datagram socket does not report that.
    #[inline]
    fn reads_past_shutdown(&self) -> bool {
        let may_be = self.descriptor().watchers.has_seen_more_than_data() || !G::current().can_park();
        may_be && self.direction == Direction::Read && query::ready(self.fd(), libc::POLLRDHUP) & libc::POLLRDHUP != 0
    }

    /// Waits until another try is worth making.
    #[inline(never)]
    fn wait(&mut self, plain: Option<&Batchable>) -> Result<(), Stop> {
        let (descriptor, now) = (self.descriptor(), Time::now());
        self.started = self.started.min(now);
        let needed = Facts::REGISTERED | Facts::blocks(self.direction) | Facts::timeout(self.direction);
        if self.impatient || !descriptor.known().contains(needed) || !self.watch.seems_registered() {
            self.check(needed)?;
        }
        let interrupt = match Interrupt::current() {
            Some(interrupt) => self.heed(interrupt)?,
            None => None,
        };
        if self.reads_past_shutdown() {
            return Err(Stop::NeverWaits);
        }
        if self.expires <= now {
            return Err(Stop::Failed(libc::EAGAIN));
        }
        let mut deadline = self.expires;
        if !self.checked.contains(needed) {
            let timeout = Some(descriptor.timeout(self.direction)).filter(|timeout| !timeout.is_zero());
            deadline = deadline.min(self.started + descriptor.patience().min(timeout.unwrap_or(Duration::MAX)));
        }
        if self.unannounced {
            deadline = deadline.min(Gaps::NO_EVENT.next_look(self.started, now));
        } else if self.direction == Direction::Write && descriptor.known_class() == Some(Class::Unix) {
            // No event says that a full Unix socket has been shut down for sending.
            deadline = deadline.min(Gaps::RARE_ENDING.next_look(self.started, now));
        }
        let reason = [WaitReason::IoRead, WaitReason::IoWrite][self.direction as usize];
        // SAFETY: the caller's borrow outlasts the pause, and the order is taken back below.
        let order = plain.map(|plain| unsafe { Order::new(&plain.transfer, self.watch.generation()) });
        self.watch.order = order.filter(|_| !self.is_on_another_file() && !G::current().is_pinned());
        let watches = std::slice::from_ref(&self.watch);
        let news = if self.holds_thread {
            pause_on_thread(watches, reason, deadline, interrupt.as_deref())
        } else {
            pause(watches, reason, deadline, interrupt.as_deref())
        };
        self.watch.order = None;
        match news.map_err(Stop::Failed)? {
            _ if plain.is_some_and(|plain| plain.transfer.is_settled()) => {}
            News::Closed => return Err(Stop::Failed(libc::EBADF)),
            News::Event if self.is_on_another_file() => return Err(Stop::Failed(libc::EBADF)),
            News::Event => {}
            News::Deadline => self.impatient = true,
        }
        Ok(())
    }

    /// Fails the call if a context has ended and this is a call that it fails. Gives what the wait is to listen to.
    #[inline(never)]
    fn heed(&self, interrupt: Ref<Interrupt>) -> Result<Option<Ref<Interrupt>>, Stop> {
        if !interrupt::has_ended(&interrupt) {
            let is_socket = self.descriptor().kind(self.fd(), self.direction) == Some(Kind::Socket);
            return Ok(is_socket.then_some(interrupt));
        }
        match interrupt::fail_if_ended(&interrupt, self.fd(), self.direction) {
            Some(error) => Err(Stop::Failed(error)),
            None => Ok(None),
        }
    }

    /// Whether the number has been closed behind our back, and reused, since this call registered it. A plain thread
    /// registers nothing, so the generation tells it nothing.
    #[inline]
    fn is_on_another_file(&self) -> bool {
        self.checked.contains(Facts::REGISTERED)
            && self.generation != self.watch.generation()
            && G::current().can_park()
    }

    /// Asks the kernel what the cache does not know, or once patience has run out, all that this call has not asked.
    #[inline(never)]
    fn check(&mut self, needed: Facts) -> Result<(), Stop> {
        let (fd, direction, descriptor) = (self.fd(), self.direction, self.descriptor());
        let trusted = match (self.impatient || !G::current().can_park(), self.watch.seems_registered()) {
            (true, _) => Facts::NONE,
            (false, true) => descriptor.known(),
            (false, false) => descriptor.known().without(Facts::REGISTERED),
        };
        let asked = needed.without(trusted | self.checked);
        if self.impatient && asked != Facts::NONE {
            // Any surprise below takes this back.
            descriptor.gain_patience();
        }
        if asked.contains(Facts::blocks(direction)) {
            self.check_mode().inspect_err(|_| {
                descriptor.forget(Facts::BLOCKS);
                descriptor.lose_patience();
            })?;
        }
        if asked.contains(Facts::REGISTERED) {
            if self.watch.register().is_err() {
                descriptor.forget_file();
                // The blocking call would be deaf to the caller's context.
                self.holds_thread = Interrupt::current().is_some() && query::file_type(fd) == Some(libc::S_IFSOCK);
                if !self.holds_thread {
                    return Err(Stop::Unwatchable);
                }
            }
            self.generation = self.watch.generation();
        }
        if asked.contains(Facts::timeout(direction)) {
            let timeout = query::timeout(fd, direction);
            if timeout != descriptor.timeout(direction) {
                descriptor.lose_patience();
            }
            descriptor.set_timeout(direction, timeout);
            self.expires = if timeout.is_zero() { Time::NEVER } else { self.started + timeout };
        }
        self.checked = self.checked | asked;
        Ok(())
    }

    fn check_mode(&self) -> Result<(), Stop> {
        let flags = query::flags(self.fd()).ok_or(Stop::Failed(libc::EBADF))?;
        if flags & libc::O_ACCMODE == [libc::O_WRONLY, libc::O_RDONLY][self.direction as usize] {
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
    handing_off(|| system_call(Mode::Plain))
}
