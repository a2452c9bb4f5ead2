//! Turning the scheduler's waits and hand-offs into samples, inside the runtime.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use super::ProfileKind;
use crate::debug::stack::{HiddenSleep, MAX_SAMPLERS, Sample, Sampler, Sleep};
use crate::sched::observe::events::{Event, Listener, Topic};
use crate::sched::{G, Lock, Section, Wait, WaitReason};
use crate::sys::arch::Registers;
use crate::sys::clock::Time;
use crate::sys::thread::Tid;

/// A profile that gets more samples than this in a round takes fewer from then on.
const SAMPLES_PER_ROUND: u64 = 500;

/// The kind of profile that each sampler is taking. No event is for `Cpu`, so that also stands for none. `subscribe`
/// writes it.
static KINDS: [AtomicU8; MAX_SAMPLERS] = [const { AtomicU8::new(ProfileKind::Cpu as u8) }; _];

/// For each sampler, the wait in nanoseconds below which the chance of being sampled falls in proportion. The
/// sampler's [`Subscription`] writes it.
static THRESHOLDS: [AtomicU64; MAX_SAMPLERS] = [const { AtomicU64::new(0) }; _];

/// Has events brought to a sampler until it is dropped.
pub(super) struct Subscription(usize);

impl Subscription {
    pub(super) fn new(sampler: &Sampler, kind: ProfileKind) -> Subscription {
        THRESHOLDS[sampler.index()].store(1000, Relaxed);
        subscribe(sampler.index(), kind);
        Subscription(sampler.index())
    }

    /// Adapts to the number of samples that the last round brought.
    pub(super) fn adapt_rate(&self, samples: u64) {
        let threshold = THRESHOLDS[self.0].load(Relaxed);
        let adapted = threshold.saturating_mul(samples.max(SAMPLES_PER_ROUND / 2)) / SAMPLES_PER_ROUND;
        THRESHOLDS[self.0].store(adapted.max(1000), Relaxed);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        subscribe(self.0, ProfileKind::Cpu);
    }
}

fn subscribe(sampler: usize, kind: ProfileKind) {
    static CHANGING: Lock<()> = Lock::new(());
    let section = Section::enter();
    let _changing = CHANGING.lock(&section);
    KINDS[sampler].store(kind as u8, Relaxed);
    let listener = |kinds: &[ProfileKind]| {
        let is_wanted = kinds.iter().any(|&kind| samplers_of(kind).next().is_some());
        if is_wanted { Some(on_event as Listener) } else { None }
    };
    Topic::Waits.listen(listener(&[ProfileKind::Block, ProfileKind::Mutex]));
    Topic::HandOffs.listen(listener(&[ProfileKind::HandOff]));
}

/// The samplers that are taking a kind of profile.
fn samplers_of(kind: ProfileKind) -> impl Iterator<Item = usize> {
    (0..MAX_SAMPLERS).filter(move |&sampler| KINDS[sampler].load(Relaxed) == kind as u8)
}

fn on_event(event: Event<'_>) {
    match event {
        Event::Waited(wait, time) => {
            for &kind in kinds_of(wait.reason) {
                for sampler in samplers_of(kind) {
                    on_wait(sampler, wait, time);
                }
            }
        }
        Event::HandOff(_, m) => {
            for sampler in samplers_of(ProfileKind::HandOff) {
                on_hand_off(sampler, m.tid());
            }
        }
        _ => {}
    }
}

/// The profiles that a wait may belong in.
pub(super) fn kinds_of(reason: WaitReason) -> &'static [ProfileKind] {
    use WaitReason::*;
    match reason {
        Sleep | IoRead | IoWrite | IoPoll | Epoll | Child => &[],
        Futex | Mutex | RwLockRead | RwLockWrite => &[ProfileKind::Block, ProfileKind::Mutex],
        _ => &[ProfileKind::Block],
    }
}

fn on_wait(sampler: usize, wait: &Wait, time: Duration) {
    let threshold = THRESHOLDS[sampler].load(Relaxed);
    let nanos = (time.as_nanos() as u64).max(1);
    if nanos < threshold && fastrand::Rng::with_seed(Time::real().0).u64(..threshold) >= nanos {
        return;
    }
    let stands_for = nanos.max(threshold);
    record_caller(
        sampler,
        (stands_for + nanos / 2) / nanos,
        Duration::from_nanos(stands_for),
        Some(wait.reason.name()),
    );
}

fn on_hand_off(sampler: usize, tid: Tid) {
    if tid == Tid::current() {
        return record_caller(sampler, 1, Duration::ZERO, None);
    }
    // The monitor has taken the P. The goroutine could end at any moment, so its name is out of reach.
    let Some(sleep) = Sleep::of(tid) else {
        if HiddenSleep::of(tid).is_some() {
            Sampler::record(sampler, |_| Some((Sample::new(None, 1, Duration::ZERO), &[])));
        }
        return;
    };
    Sampler::record(sampler, |walker| Some((Sample::new(None, 1, Duration::ZERO), sleep.stack(walker)?)));
}

fn record_caller(sampler: usize, count: u64, time: Duration, reason: Option<&'static str>) {
    let g = G::current();
    let registers = Registers::here();
    Sampler::record(sampler, |walker| {
        // SAFETY: it is our own stack, and stands still while the walker runs on another.
        let walk = unsafe { walker.walk(registers, g.stack()) };
        Some((Sample { reason, ..Sample::of_caller(count, time) }, walk.addresses))
    });
}
