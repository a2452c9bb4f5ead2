//! The clock, as a simulation's goroutines get it from libc. Everyone else gets libc's own.

use std::ffi::{c_int, c_void};
use std::time::Duration;

use libc::{clockid_t, time_t, timespec, timeval};

use super::parking_lot::{self, Step};
use crate::sched::sim::{self, EPOCH};
use crate::sys::clock::{self, Time};
use crate::sys::real::real;

/// Midnight UTC on 1 January 2000, from the Unix epoch.
const START_OF_DAY_CLOCKS: Duration = Duration::from_secs(946_684_800);

/// How far `clock` is ahead of the monotonic one. None outside a simulation, and for a clock that it leaves real.
pub(super) fn lead_of(clock: clockid_t) -> Option<Duration> {
    if !sim::is_active() {
        return None;
    }
    match clock {
        libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE | libc::CLOCK_TAI => {
            Some(START_OF_DAY_CLOCKS - (EPOCH - Time::ZERO))
        }
        libc::CLOCK_MONOTONIC | libc::CLOCK_MONOTONIC_COARSE | libc::CLOCK_MONOTONIC_RAW | libc::CLOCK_BOOTTIME => {
            Some(Duration::ZERO)
        }
        _ => None,
    }
}

/// The virtual time on `clock`. None wherever [`lead_of`] is.
fn read(clock: clockid_t) -> Option<timespec> {
    let now = clock::simulated()? - Time::ZERO + lead_of(clock)?;
    // Zero is before any bucket's timer, whichever clock set it.
    let now = if parking_lot::is_in(Step::Unlocking) { Duration::ZERO } else { now };
    Some(timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos().into() })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    #[inline(always)]
    unsafe fn libc_own(clock: clockid_t, time: *mut timespec) -> c_int {
        // SAFETY: that is its signature, and the arguments are the caller's.
        unsafe { real!(clock_gettime(clockid_t, *mut timespec) -> c_int)(clock, time) }
    }

    /// Apart, so that everyone else pays for no frame.
    #[cold]
    #[inline(never)]
    unsafe fn simulated(clock: clockid_t, time: *mut timespec) -> c_int {
        match read(clock) {
            Some(now) if !time.is_null() => {
                // SAFETY: the caller gives space for one timespec.
                unsafe { time.write(now) };
                0
            }
            // SAFETY: the arguments are the caller's, as libc takes them.
            _ => unsafe { libc_own(clock, time) },
        }
    }

    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe { if clock::simulated().is_some() { simulated(clock, time) } else { libc_own(clock, time) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gettimeofday(time: *mut timeval, zone: *mut c_void) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        let result = real!(gettimeofday(*mut timeval, *mut c_void) -> c_int)(time, zone);
        if !time.is_null()
            && let Some(now) = read(libc::CLOCK_REALTIME)
        {
            time.write(timeval { tv_sec: now.tv_sec, tv_usec: now.tv_nsec / 1000 });
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn time(copy: *mut time_t) -> time_t {
    // SAFETY: the argument is the caller's, as libc takes it.
    unsafe {
        let Some(now) = read(libc::CLOCK_REALTIME) else { return real!(time(*mut time_t) -> time_t)(copy) };
        if !copy.is_null() {
            copy.write(now.tv_sec);
        }
        now.tv_sec
    }
}
