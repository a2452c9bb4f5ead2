//! How hard an M with nothing to do looks for work. All three are for a machine with several Ps.
//!
//! `steal_delay`: a thief takes only work that is still there a microsecond later. Moving a goroutine costs both sides a
//! run of cache misses, and an owner that empties its queue sooner than that is faster alone.
//!
//! `search_spin`: a searcher keeps looking for 20 µs while other Ps are busy. Sleeping and being woken costs as much.
//!
//! `search_nap`: a searcher that found only such short-lived work sleeps for 100 µs. It still counts as searching, so a
//! busy P is not made to wake it again and again.
//!
//! Gains, at two Ps: `steal_delay` has 1.19 on `fan_8` and 1.16 on `spawn`. `search_spin` has 16 on `thread_pingpong`
//! and 1.41 on `fan_2us_8`. `search_nap` has 1.12 on `requests_1` and on `bursts_4`.

use std::time::Duration;

use super::Policy;

/// The time between two looks by a searcher. Each costs the owners of the queues a cache miss.
pub(in crate::sched) const LOOK_INTERVAL: Duration = Duration::from_micros(1);

const STEAL_DELAY: Duration = Duration::from_micros(1);
const SPIN: Duration = Duration::from_micros(20);
const NAP: Duration = Duration::from_micros(100);

pub(in crate::sched) fn steal_delay() -> Duration {
    if Policy::StealDelay.is_on() { STEAL_DELAY } else { Duration::ZERO }
}

pub(in crate::sched) fn spin() -> Duration {
    if Policy::SearchSpin.is_on() { SPIN } else { Duration::ZERO }
}

pub(in crate::sched) fn note_spin_paid() {
    if Policy::SearchSpin.is_on() {
        Policy::SearchSpin.count();
    }
}

/// How long a searcher that is about to sleep is to nap, or None if it is to sleep until it is woken.
pub(in crate::sched) fn nap() -> Option<Duration> {
    if !Policy::SearchNap.is_on() {
        return None;
    }
    Policy::SearchNap.count();
    Some(NAP)
}
