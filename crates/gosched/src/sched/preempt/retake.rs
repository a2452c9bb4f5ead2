//! The monitor's side of preemption: asking a goroutine to yield, and taking its P.
//!
//! The signal comes only at the kernel's tick, which may be 4 ms away. A goroutine that has been woken, or is more
//! urgent, cannot wait for that. So the monitor gives the P to another M at once. The old M then *overruns*: it goes on
//! using the CPU until its signal comes, and meanwhile the P starts no other long computation.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use super::sender;
use crate::sched::observe::events;
use crate::sched::protocol::lease::{Fence, Found, Requests};
use crate::sched::{M, P, Priority, idle};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::heap;
use crate::sys::pointer::{AtomicStable, Stable};

/// The most goroutines that may overrun one P at a time, if the signal can stop them. Each costs a thread.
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
    /// The priority of the latest of them. Only the monitor uses it.
    overrun_at: AtomicU8,
}

impl Stall {
    pub(in crate::sched) fn new() -> Stall {
        Stall {
            seen_at: AtomicTime::default(),
            long_run: AtomicU64::new(u64::MAX),
            overruns: AtomicU32::new(0),
            overrun_ends: AtomicTime::default(),
            overrun_at: AtomicU8::new(0),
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

    pub(in crate::sched) fn is_overrun_at(&self, priority: Priority, now: Time) -> bool {
        self.is_overrun(now) && self.overrun_at.load(Relaxed) == priority as u8
    }
}

/// What the monitor has done to one M. The monitor writes it, and the M ends an overrun.
pub(crate) struct PreemptionState {
    /// The P's count of switches when the monitor asked for a yield. If that has moved, the request is out of date.
    asked_at: AtomicU64,
    /// The thread's CPU time, in nanoseconds, when the monitor first read it in that turn.
    cpu_before: AtomicU64,
    /// The P whose CPU the M's goroutine is still using.
    overrunning: AtomicStable<P>,
}

impl PreemptionState {
    pub(in crate::sched) fn new() -> PreemptionState {
        PreemptionState {
            asked_at: AtomicU64::new(0),
            cpu_before: AtomicU64::new(0),
            overrunning: AtomicStable::none(),
        }
    }

    pub(super) fn asked_at(&self) -> u64 {
        self.asked_at.load(Relaxed)
    }

    pub(super) fn cpu_before(&self) -> Duration {
        Duration::from_nanos(self.cpu_before.load(Relaxed))
    }

    fn begin_overrun(&self, p: Stable<P>) {
        p.stall.overruns.fetch_add(1, Relaxed);
        p.stall.overrun_at.store(p.priority.running_at() as u8, Relaxed);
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

/// One P that is to be taken from its M.
#[derive(Clone, Copy)]
pub(in crate::sched) struct Target {
    pub(in crate::sched) p: Stable<P>,
    pub(in crate::sched) m: Stable<M>,
    pub(in crate::sched) cause: Cause,
}

/// Ps that are taken together, because the fence that this needs interrupts every CPU.
pub(in crate::sched) struct Retakes(heap::Vec<(Target, Found)>);

impl Retakes {
    pub(in crate::sched) fn new() -> Retakes {
        Retakes(heap::vec())
    }

    pub(in crate::sched) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The caller holds the control lock until it has called [`finish`](Self::finish).
    pub(in crate::sched) fn add(&mut self, target: Target) {
        // An M that has moved to another P since it was added cannot be revoked twice at once.
        if self.0.iter().all(|(other, _)| other.m != target.m) {
            self.0.push((target, target.m.lease.begin_revoking()));
        }
    }

    /// Takes each P whose M is in user code, and hands it off.
    #[doc(alias = "retake")]
    pub(in crate::sched) fn finish(&mut self, mut report: impl FnMut(Target, Retake)) {
        let fence = Fence::after(self.0.iter().map(|&(_, found)| found));
        for (target, found) in self.0.drain(..) {
            report(target, take_p(target, found, &fence));
        }
    }
}

fn take_p(Target { p, m, cause }: Target, found: Found, fence: &Fence) -> Retake {
    let requests = if cause == Cause::Computing { Requests::YIELD } else { Requests::MAINTENANCE };
    let mut has_begun_overrun = false;
    let is_taken = m.lease.finish_revoking(found, fence, requests, || {
        let holds_it = m.p.get() == Some(p) && p.m.get() == Some(m);
        if !holds_it || cause == Cause::Blocked {
            return holds_it;
        }
        // The goroutine that kept the others waiting may have stopped by itself.
        if m.preemption.asked_at() != p.switches() {
            return false;
        }
        // The overrun begins before the M can learn of its loss, so that the M finds it there to end.
        m.slice_hint.set_computing(m.tid(), true);
        m.preemption.begin_overrun(p);
        has_begun_overrun = true;
        true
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
    /// The first reading of its thread's CPU time.
    cpu_before: Option<Duration>,
    /// The latest reading, and when that was made.
    cpu: Option<(Duration, Time)>,
    has_been_asked: bool,
}

impl Turn {
    pub(in crate::sched) fn new(switches: u64, since: Time) -> Turn {
        Turn { switches, since, ..Turn::default() }
    }

    pub(in crate::sched) fn has_been_asked(&self) -> bool {
        self.has_been_asked
    }

    /// Whether the thread has been off its CPU for most of the time since the last call. None at the first.
    pub(in crate::sched) fn is_mostly_off_cpu(&mut self, m: &M, now: Time) -> Option<bool> {
        let cpu = m.tid().cpu_time();
        self.cpu_before.get_or_insert(cpu);
        let (earlier, then) = self.cpu.replace((cpu, now))?;
        Some(2 * cpu.saturating_sub(earlier) < now - then)
    }

    /// Tells the M which turn the next request is about.
    fn describe_to(&mut self, m: &M) {
        let cpu_before = self.cpu_before.get_or_insert_with(|| m.tid().cpu_time());
        m.preemption.cpu_before.store(cpu_before.as_nanos() as u64, Relaxed);
        m.preemption.asked_at.store(self.switches, Relaxed);
    }

    #[doc(alias = "preemptone")]
    pub(in crate::sched) fn ask_to_yield(&mut self, m: &M, kernel_tick: Duration) {
        self.describe_to(m);
        m.lease.request(Requests::YIELD);
        if m.scheduler.time_slice < kernel_tick {
            sender::signal_now(m);
        } else if !self.has_been_asked {
            m.signal_timer.signal_at_tick();
        }
        self.has_been_asked = true;
    }

    /// Has the P given to another M without waiting for the signal. Where that will not do, it asks for a yield instead.
    pub(in crate::sched) fn evict(
        &mut self,
        p: Stable<P>,
        m: Stable<M>,
        now: Time,
        kernel_tick: Duration,
        retakes: &mut Retakes,
    ) {
        let has_room = p.stall.overruns.load(Relaxed) < MAX_OVERRUNS;
        // With a slice shorter than the tick, the signal is sent at once.
        let signal_is_slow = p.scheduler.time_slice >= kernel_tick;
        // In CPU time, or a machine that is short of that would be given ever more threads.
        let has_outlasted_signal =
            self.cpu.zip(self.cpu_before).is_some_and(|((cpu, _), before)| cpu > before + 3 * kernel_tick);
        if has_room && signal_is_slow || has_outlasted_signal {
            self.describe_to(&m);
            p.stall.overrun_ends.set(now + 2 * kernel_tick);
            retakes.add(Target { p, m, cause: Cause::Computing });
        } else {
            self.ask_to_yield(&m, kernel_tick);
        }
    }
}
