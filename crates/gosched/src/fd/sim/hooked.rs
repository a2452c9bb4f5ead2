//! A hook's whole call, for a simulated goroutine.

use std::cell::Cell;
use std::ffi::c_int;

use super::calls::{self, Patience, Real};
use super::{SystemCall, is_simulated, kernel, numbers};
use crate::fd::retry::Call;
use crate::fd::{Direction, WOULD_BLOCK, failure};
use crate::sched::sim;
use crate::sched::{self, G, Section, Wait, WaitReason, Waiter};
use crate::sys::clock::Time;

/// After this many failed calls on a host that has crashed, a goroutine is taken for a loop that ignores its errors.
const CALLS_AFTER_CRASH: u32 = 1000;

/// Answers a call that never waits. None if it is about no simulated descriptor.
///
/// It is a scheduling point only if it wakes somebody. So a run that is the first to set up some static's descriptors
/// has the same history as one that finds them there.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub(crate) unsafe fn answer_at_once(call: SystemCall) -> Option<isize> {
    if !sim::is_active() {
        return None;
    }
    // SAFETY: as the caller promises.
    let result = unsafe { calls::answer(call) }?;
    finish(result);
    Some(result)
}

/// Answers a call that may wait, after a scheduling point. `as_usual` is what its hook does outside a simulation,
/// which gives None where it would leave the call to libc. None if it is about no simulated descriptor.
///
/// # Safety
/// The arguments must be valid for the call.
pub(crate) unsafe fn answer_or_wait(call: SystemCall, as_usual: impl FnOnce() -> Option<isize>) -> Option<isize> {
    match call.descriptors() {
        None => {}
        Some(ends) => match ends.map(|fd| (!is_simulated(fd)).then_some(fd)) {
            [Some(_), Some(_)] => return None,
            // A caller falls back on reading and writing, which are allowed or refused as usual.
            [Some(real), None] | [None, Some(real)] if Real::of(real) == Real::Outside => {
                return Some(failure(libc::EINVAL));
            }
            _ => {}
        },
    }
    if G::current().can_park() {
        sim::scheduling_point_in_hook();
    }
    // SAFETY: as the caller promises.
    let result = as_usual().unwrap_or_else(|| unsafe { as_written(call) });
    finish(result);
    Some(result)
}

/// Stands in for libc's own function, which would wait in the real kernel.
unsafe fn as_written(call: SystemCall) -> isize {
    // SAFETY: as `answer_or_wait`'s caller promises.
    let answer = |patience| unsafe { calls::answer_with(call, patience) }.unwrap_or(failure(libc::EBADF));
    let Some(mut waiting) = call.waits_to().and_then(|(fd, direction)| Call::new(fd, direction)) else {
        return answer(Patience::AsWritten);
    };
    match waiting.run(|_| answer(Patience::AsWritten)) {
        // A read that has timed out gives what it has.
        WOULD_BLOCK if waiting.direction() == Direction::Read => answer(Patience::None),
        result => result,
    }
}

fn finish(result: isize) {
    if G::current().can_park() {
        sim::pay_scheduling_point();
        if result < 0 {
            stop_if_long_crashed();
        }
    }
}

/// Such a loop would keep the clock from moving.
pub(super) fn stop_if_long_crashed() {
    thread_local! {
        static CALLS: Cell<u32> = const { Cell::new(0) };
    }
    if kernel::look(|kernel| kernel.net.has_crashed(sim::place())) != Some(true) {
        return;
    }
    CALLS.set(CALLS.get() + 1);
    while CALLS.get() > CALLS_AFTER_CRASH {
        let section = Section::enter();
        Waiter::new(&section, Wait::new(WaitReason::IoPoll, Time::NEVER)).park(&section);
    }
}

/// Any thread calls this as it closes a descriptor. True if that has been done, or must not be.
#[inline]
pub(crate) fn close(fd: c_int) -> bool {
    // A `vfork` child shares its parent's memory, but not its descriptors.
    let is_in_run = sim::is_active() && (!G::current().is_in_runtime() || sched::is_first_process());
    let close_file = |kernel: &mut kernel::Kernel| kernel.numbers.close(fd).map(|file| kernel.net.close(file));
    if is_in_run && kernel::with(close_file).flatten().is_some() {
        if G::current().can_park() {
            sim::pay_scheduling_point();
        }
        return true;
    }
    numbers::note_closing_from_outside(fd)
}

#[expect(non_upper_case_globals)]
impl SystemCall {
    /// Those that it reads and writes, which may be the same. None for a call that waits for many.
    fn descriptors(self) -> Option<[c_int; 2]> {
        use libc::{SYS_ppoll, SYS_pselect6, SYS_sendfile, SYS_splice};
        let [first, second, third, ..] = self.arguments.map(|argument| argument as c_int);
        match self.number {
            SYS_ppoll | SYS_pselect6 => None,
            SYS_sendfile => Some([first, second]),
            SYS_splice => Some([first, third]),
            _ => Some([first, first]),
        }
    }

    /// What it waits for if its descriptor is in blocking mode, and its hook has not seen to that.
    fn waits_to(self) -> Option<(c_int, Direction)> {
        use libc::*;
        let [fd, _, third, fourth, _, sixth] = self.arguments.map(|argument| argument as c_int);
        let (direction, refuses) = match self.number {
            SYS_read | SYS_readv => (Direction::Read, 0),
            SYS_preadv2 => (Direction::Read, sixth & RWF_NOWAIT),
            SYS_recvfrom | SYS_recvmmsg => (Direction::Read, fourth & (MSG_DONTWAIT | MSG_ERRQUEUE)),
            SYS_recvmsg => (Direction::Read, third & (MSG_DONTWAIT | MSG_ERRQUEUE)),
            SYS_write | SYS_writev => (Direction::Write, 0),
            SYS_pwritev2 => (Direction::Write, sixth & RWF_NOWAIT),
            SYS_sendto | SYS_sendmmsg => (Direction::Write, fourth & MSG_DONTWAIT),
            SYS_sendmsg => (Direction::Write, third & MSG_DONTWAIT),
            _ => return None,
        };
        (refuses == 0).then_some((fd, direction))
    }
}
