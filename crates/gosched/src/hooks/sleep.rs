//! Sleeping and yielding.

use std::ffi::{c_int, c_uint};
use std::time::Duration;

use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_TAI, TIMER_ABSTIME, clockid_t, timespec};

use super::real::real;
use super::{can_park_to_lock, keeping_errno, sim};
use crate::sched::{self, G, Section, Wait, WaitReason};
use crate::sys::clock::Time;
use crate::sys::raw;

/// How often a wait for a time of day checks whether the clock has been set.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

/// None for a null pointer or a time that the kernel would refuse, so that the real call reports it.
///
/// # Safety
/// `time` must be null or valid.
pub(super) unsafe fn duration(time: *const timespec) -> Option<Duration> {
    // SAFETY: as the caller promises.
    let time = unsafe { time.as_ref() }?;
    let nanos = u32::try_from(time.tv_nsec).ok().filter(|&nanos| nanos < 1_000_000_000)?;
    Some(Duration::new(time.tv_sec.try_into().ok()?, nanos))
}

/// A moment on any clock that runs in real time.
#[derive(Clone, Copy)]
pub(super) enum Deadline {
    Monotonic(Time),
    /// On a clock that can jump.
    Other(clockid_t, Duration),
}

impl Deadline {
    pub(super) fn new(clock: clockid_t, time: Duration, absolute: bool) -> Deadline {
        if absolute && let Some(deadline) = sim::deadline_on(clock, time) {
            return Deadline::Monotonic(deadline);
        }
        match (absolute, clock) {
            (false, _) => Deadline::Monotonic(Time::after(time)),
            (true, CLOCK_MONOTONIC) => Deadline::Monotonic(Time::ZERO + time),
            (true, _) => Deadline::Other(clock, time),
        }
    }

    /// Calls `wait_until` with monotonic deadlines, until it gives an answer or the moment has come.
    #[inline(always)]
    pub(super) fn wait<T>(self, mut wait_until: impl FnMut(Time) -> Option<T>) -> Option<T> {
        loop {
            let (deadline, is_last) = match self {
                Deadline::Monotonic(deadline) => (deadline, true),
                Deadline::Other(clock, time) => {
                    let left = time.saturating_sub(read_clock(clock));
                    (Time::after(left.min(CLOCK_CHECK)), left.is_zero())
                }
            };
            match wait_until(deadline) {
                None if !is_last => {}
                answer => return answer,
            }
        }
    }
}

fn read_clock(clock: clockid_t) -> Duration {
    let mut now = Time::ZERO.to_timespec();
    // SAFETY: it writes one timespec.
    unsafe {
        libc::clock_gettime(clock, &mut now);
        duration(&now).unwrap_or_default()
    }
}

/// Signals go to threads, and so never cut a parked goroutine's sleep short.
fn park_until(deadline: Deadline) -> c_int {
    keeping_errno(|| {
        deadline.wait(|deadline| {
            sched::sleep(Wait::new(WaitReason::Sleep, deadline));
            None::<()>
        })
    });
    0
}

fn park_for(time: Duration) -> c_int {
    park_until(Deadline::Monotonic(Time::after(time)))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn clock_nanosleep(
    clock: clockid_t,
    flags: c_int,
    time: *const timespec,
    left: *mut timespec,
) -> c_int {
    let parks =
        G::current().can_park() && matches!(clock, CLOCK_MONOTONIC | CLOCK_REALTIME | CLOCK_BOOTTIME | CLOCK_TAI);
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        if parks && let Some(time) = duration(time) {
            return park_until(Deadline::new(clock, time, flags & TIMER_ABSTIME != 0));
        }
        real!(clock_nanosleep(clockid_t, c_int, *const timespec, *mut timespec) -> c_int)(clock, flags, time, left)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        if G::current().can_park()
            && let Some(time) = duration(time)
        {
            return park_for(time);
        }
        real!(nanosleep(*const timespec, *mut timespec) -> c_int)(time, left)
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn usleep(micros: c_uint) -> c_int {
    if G::current().can_park() {
        return park_for(Duration::from_micros(micros.into()));
    }
    // SAFETY: that is its signature.
    unsafe { real!(usleep(c_uint) -> c_int)(micros) }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn sleep(seconds: c_uint) -> c_uint {
    if G::current().can_park() {
        return park_for(Duration::from_secs(seconds.into())) as c_uint;
    }
    // SAFETY: that is its signature.
    unsafe { real!(sleep(c_uint) -> c_uint)(seconds) }
}

#[unsafe(no_mangle)]
extern "C" fn sched_yield() -> c_int {
    // With no other goroutine to run, the caller may be waiting for a thread that needs this CPU.
    if !can_park_to_lock() || !keeping_errno(|| sched::yield_now(&Section::enter())) {
        raw::yield_cpu();
    }
    0
}

/// glibc reads the CPU number from a field that the kernel keeps up only for real threads.
#[unsafe(no_mangle)]
extern "C" fn sched_getcpu() -> c_int {
    rustix::thread::sched_getcpu() as c_int
}
