//! The monitor's side of preemption: asking a goroutine to yield, and taking its P.
//!
//! The signal comes only at the kernel's tick, which may be 4 ms away. When a timer, a socket or a more urgent goroutine
//! cannot wait for that, the monitor gives the P to another M at once. The old M then *overruns*: it goes on using the
//! CPU until its signal comes, and meanwhile the P starts no other long computation.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use super::sender;
use crate::sched::observe::events;
use crate::sched::protocol::lease::Requests;
use crate::sched::{M, P, idle};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::pointer::{AtomicStable, Stable};

/// The most goroutines that may overrun one P at a time. Each costs a thread.
const MAX_OVERRUNS: u32 = 4;

/// What is known of a goroutine that keeps one P.
#[repr(C)]
pub(crate) struct Stall {
    /// When the monitor last saw that one goroutine was keeping the P.
    seen_at: AtomicTime,
    /// The P's count of switches while it runs a goroutine that has already used up a slice. The owner writes it.
    long_run: AtomicU64,
    /// How many goroutines overrun the P. The monitor adds each, and its M takes it away.
    overruns: AtomicU32,
    /// When the monitor expects them to have stopped.
    overrun_ends: AtomicTime,
}

impl Stall {
    pub(in crate::sched) fn new() -> Stall {
        Stall {
            seen_at: AtomicTime::default(),
            long_run: AtomicU64::new(u64::MAX),
            overruns: AtomicU32::new(0),
            overrun_ends: AtomicTime::default(),
        }
    }

    #[inline(always)]
    pub(in crate::sched) fn last_seen(&self) -> Time {
        self.seen_at.get()
    }

    pub(in crate::sched) fn note_seen(&self, now: Time) {
        self.seen_at.set(now);
    }

    pub(in crate::sched) fn expect_long_run(&self, switches: u64) {
        self.long_run.store(switches, Relaxed);
    }

    /// Whether the P, at this count of switches, runs a goroutine that has already used up a slice.
    pub(in crate::sched) fn is_long_run(&self, switches: u64) -> bool {
        self.long_run.load(Relaxed) == switches
    }

    /// If a goroutine that the P was taken from still has its CPU, when that should end. Starting another long
    /// computation beside it would gain nothing, and would cost one more thread at the next timer.
    pub(in crate::sched) fn overrun_ends(&self, now: Time) -> Option<Time> {
        let ends = self.overrun_ends.get();
        (self.overruns.load(Relaxed) > 0 && now < ends).then_some(ends)
    }

    pub(in crate::sched) fn is_overrun(&self, now: Time) -> bool {
        self.overrun_ends(now).is_some()
    }
}

/// What the monitor has done to one M. The monitor writes it, and the M ends an overrun.
pub(crate) struct PreemptionState {
    /// The P's count of switches when the monitor asked for a yield. If that has moved, the request is out of date.
    asked_at: AtomicU64,
    /// The P whose CPU the M's goroutine is still using.
    overrunning: AtomicStable<P>,
}

impl PreemptionState {
    pub(in crate::sched) fn new() -> PreemptionState {
        PreemptionState { asked_at: AtomicU64::new(0), overrunning: AtomicStable::none() }
    }

    pub(super) fn was_asked_at(&self, switches: u64) -> bool {
        self.asked_at.load(Relaxed) == switches
    }

    fn begin_overrun(&self, p: Stable<P>) {
        p.stall.overruns.fetch_add(1, Relaxed);
        self.overrunning.set(Some(p));
    }

    pub(super) fn end_overrun(&self) {
        if let Some(p) = self.overrunning.take() {
            p.stall.overruns.fetch_sub(1, Relaxed);
        }
    }
}

/// Why a P is being taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sched) enum Cause {
    /// Its thread is asleep in the kernel, or the world is being stopped.
    Blocked,
    /// Its goroutine is keeping another waiting, and will overrun.
    Computing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(in crate::sched) enum Retake {
    Taken,
    /// The M was inside the runtime, or no longer had the P.
    Refused,
}

/// Takes `p` from `m` if that is in user code, and hands it off. The caller holds the control lock.
#[doc(alias = "retake")]
pub(in crate::sched) fn take_p(p: Stable<P>, m: Stable<M>, cause: Cause) -> Retake {
    let requests = if cause == Cause::Computing { Requests::YIELD } else { Requests::MAINTENANCE };
    let mut has_begun_overrun = false;
    let is_taken = m.lease.revoke(requests, || {
        let holds_it = m.p.get() == Some(p) && p.m.get() == Some(m);
        // The overrun begins before the M can learn of its loss, so that the M finds it there to end.
        if holds_it && cause == Cause::Computing {
            m.slice_hint.set_computing(m.tid(), true);
            m.preemption.begin_overrun(p);
            has_begun_overrun = true;
        }
        holds_it
    });
    if !is_taken {
        if has_begun_overrun {
            m.preemption.end_overrun();
        }
        return Retake::Refused;
    }
    m.signal_timer.signal_at_tick();
    if !p.scheduler.idle.is_stopping() {
        match cause {
            Cause::Computing => events::preempted(&p),
            Cause::Blocked => events::handed_off(&p, &m),
        }
    }
    // SAFETY: the P is ours until we hand it off.
    let fairness = &unsafe { p.local() }.fairness;
    match cause {
        Cause::Computing => fairness.restart(&p, Time::real()),
        // The blocked goroutine may be waiting for a lock that a preempted one holds.
        Cause::Blocked => fairness.put_expired_first(),
    }
    idle::hand_off(p);
    Retake::Taken
}

/// One goroutine's turn on a P, as the monitor has seen it.
#[derive(Clone, Copy, Default)]
pub(in crate::sched) struct Turn {
    /// The P's count of switches.
    pub(in crate::sched) switches: u64,
    /// When the count was first seen to be this.
    pub(in crate::sched) since: Time,
    has_armed_signal: bool,
}

impl Turn {
    pub(in crate::sched) fn new(switches: u64, since: Time) -> Turn {
        Turn { switches, since, has_armed_signal: false }
    }

    #[doc(alias = "preemptone")]
    pub(in crate::sched) fn ask_to_yield(&mut self, m: &M, kernel_tick: Duration) {
        m.preemption.asked_at.store(self.switches, Relaxed);
        m.lease.request(Requests::YIELD);
        if m.scheduler.time_slice < kernel_tick {
            sender::signal_now(m);
        } else if !self.has_armed_signal {
            self.has_armed_signal = true;
            m.signal_timer.signal_at_tick();
        }
    }

    /// Gives the P to another M without waiting for the signal. Where that is refused, it asks for a yield instead.
    pub(in crate::sched) fn evict(&mut self, p: Stable<P>, m: Stable<M>, now: Time, kernel_tick: Duration) -> Retake {
        let has_room = !p.stall.is_overrun(now) || p.stall.overruns.load(Relaxed) < MAX_OVERRUNS;
        // With a slice shorter than the tick, the signal is sent at once.
        let signal_is_slow = p.scheduler.time_slice >= kernel_tick;
        let has_outlasted_signal = now - self.since > 3 * kernel_tick;
        if has_room && signal_is_slow || has_outlasted_signal {
            p.stall.overrun_ends.set(now + 2 * kernel_tick);
            if take_p(p, m, Cause::Computing) == Retake::Taken {
                return Retake::Taken;
            }
        }
        self.ask_to_yield(&m, kernel_tick);
        Retake::Refused
    }
}
