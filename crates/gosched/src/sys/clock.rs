//! The monotonic clock, as one integer that fits in an atomic.

#[cfg_attr(feature = "sim", path = "sim/clock.rs")]
#[cfg_attr(not(feature = "sim"), path = "sim/clock_off.rs")]
mod sim;

use std::ops::{Add, Sub};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(crate) use sim::*;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// A point on the clock that [`Instant`] reads, in nanoseconds. Arithmetic saturates, so a duration too long to
/// represent gives [`Time::NEVER`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub(crate) u64);

impl Time {
    /// A deadline that has always passed.
    pub(crate) const ZERO: Time = Time(0);
    /// A deadline that never comes.
    pub(crate) const NEVER: Time = Time(u64::MAX);

    /// The caller's time, which is virtual in a simulation.
    #[inline]
    pub(crate) fn now() -> Time {
        if let Some(now) = simulated() {
            return now;
        }
        Time::real()
    }

    /// The kernel's time, even in a simulation.
    #[inline]
    pub(crate) fn real() -> Time {
        read()
    }

    /// The deadline that is `timeout` away.
    #[inline]
    pub(crate) fn after(timeout: Duration) -> Time {
        Time::now() + timeout
    }

    /// Whether this deadline has come. Reads the clock only if it must.
    #[inline]
    pub(crate) fn has_passed(self) -> bool {
        self != Time::NEVER && (self == Time::ZERO || self <= Time::now())
    }

    pub(crate) fn to_instant(self) -> Instant {
        origin() + Duration::from_nanos(self.0)
    }

    #[cfg(goroutines)]
    pub(crate) fn to_timespec(self) -> libc::timespec {
        libc::timespec { tv_sec: (self.0 / NANOS_PER_SECOND) as _, tv_nsec: (self.0 % NANOS_PER_SECOND) as _ }
    }
}

/// A time that other threads may read. It orders nothing.
#[derive(Default)]
pub(crate) struct AtomicTime(AtomicU64);

impl AtomicTime {
    pub(crate) const fn new(time: Time) -> AtomicTime {
        AtomicTime(AtomicU64::new(time.0))
    }

    #[inline]
    pub(crate) fn get(&self) -> Time {
        Time(self.0.load(Relaxed))
    }

    #[inline]
    pub(crate) fn set(&self, time: Time) {
        self.0.store(time.0, Relaxed);
    }
}

#[cfg(goroutines)]
#[inline]
fn read() -> Time {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Time(now.tv_sec as u64 * NANOS_PER_SECOND + now.tv_nsec as u64)
}

#[cfg(not(goroutines))]
fn read() -> Time {
    origin();
    Instant::now().into()
}

/// An `Instant` that stands for zero: well before any that the program has, where the system can represent that.
#[cfg(not(goroutines))]
fn origin() -> Instant {
    static ORIGIN: std::sync::LazyLock<Instant> =
        std::sync::LazyLock::new(|| Instant::now().checked_sub(Duration::from_secs(1 << 30)).unwrap_or(Instant::now()));
    *ORIGIN
}

/// The `Instant` at which the monotonic clock read zero. Converting through it is exact and reads no clock.
#[cfg(goroutines)]
#[inline]
fn origin() -> Instant {
    // SAFETY: on Unix an `Instant` is a reading of that clock in seconds and nanoseconds, and zero is valid for both.
    unsafe { std::mem::zeroed() }
}

impl From<Instant> for Time {
    #[inline]
    fn from(instant: Instant) -> Time {
        Time::ZERO + instant.saturating_duration_since(origin())
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    #[inline]
    fn add(self, duration: Duration) -> Time {
        let nanos = duration.as_secs().saturating_mul(NANOS_PER_SECOND).saturating_add(duration.subsec_nanos().into());
        Time(self.0.saturating_add(nanos))
    }
}

impl Sub for Time {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instants_convert_exactly() {
        let before = Time::now();
        let instant = Instant::now();
        let after = Time::now();
        assert!((before..=after).contains(&Time::from(instant)));
        assert_eq!(Time::from(instant).to_instant(), instant);
    }

    #[test]
    fn huge_timeouts_never_come() {
        assert_eq!(Time::after(Duration::MAX), Time::NEVER);
        assert!(!Time::NEVER.has_passed());
    }
}
