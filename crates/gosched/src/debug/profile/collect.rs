//! The thread that empties a sampler and adds its samples up.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use super::events::Subscription;
use super::{CPU_PERIOD, Labels, ProfileKind, Weight, printable};
use crate::debug::helper::Stop;
use crate::debug::stack::{HiddenSleep, Sample, Sampler, Sleep, Timer, Walker};
use crate::sched::observe::gauges::{Gauges, MState};
use crate::sched::registry;
use crate::sys::clock::Time;
use crate::sys::cpus;
use crate::sys::thread::Tid;

/// How often the sampler is emptied.
const ROUND: Duration = Duration::from_millis(20);

/// Past this many entries new ones go without names, of which there may be any number.
const MAX_NAMED: usize = 100_000;

#[derive(Default)]
pub(in crate::debug) struct Collection {
    pub(super) stacks: HashMap<(Box<[usize]>, Labels), Weight>,
    /// CPU time by goroutine id.
    pub(in crate::debug) goroutines: HashMap<u64, (Labels, Duration)>,
    pub(super) lost: u64,
}

impl Collection {
    fn add(&mut self, kind: ProfileKind, mut sample: Sample, addresses: &[usize]) {
        let name = sample.name.filter(|_| self.stacks.len() < MAX_NAMED);
        let name = name.map(|name| printable(&String::from_utf8_lossy(name.as_bytes())));
        let site = sample.goroutine.map(|(_, site)| crate::adoption::spawn_site(site));
        let labels = Labels { name, site, reason: sample.reason };
        if kind == ProfileKind::Cpu {
            sample.duration = CPU_PERIOD * sample.count as u32;
            if let Some((id, _)) = sample.goroutine
                && (self.goroutines.len() < MAX_NAMED || self.goroutines.contains_key(&id))
            {
                let (_, time) = self.goroutines.entry(id).or_insert_with(|| (labels.clone(), Duration::ZERO));
                *time += sample.duration;
            }
        }
        let weight = self.stacks.entry((addresses.into(), labels)).or_default();
        weight.count += sample.count as i64;
        weight.time += sample.duration;
    }
}

pub(super) struct Collector {
    kind: ProfileKind,
    // These two send samples to the sampler, and so go before it.
    timers: HashMap<i32, Option<Timer>>,
    subscription: Option<Subscription>,
    sampler: Sampler,
    walker: Walker,
    collection: Collection,
}

impl Collector {
    /// Sampling has begun when this returns.
    pub(super) fn new(kind: ProfileKind) -> io::Result<Collector> {
        let sampler = Sampler::new(cpus::available().min(16) + 2)?;
        let subscription = if kind == ProfileKind::Cpu { None } else { Some(Subscription::new(&sampler, kind)) };
        let timers = HashMap::new();
        let collection = Collection::default();
        let mut collector = Collector { kind, timers, subscription, sampler, walker: Walker::new(), collection };
        if kind == ProfileKind::Cpu {
            let explain =
                |error: io::Error| io::Error::new(error.kind(), format!("cannot list threads in /proc: {error}"));
            collector.follow_threads().map_err(explain)?;
        }
        Ok(collector)
    }

    pub(super) fn run(mut self, stop: &Stop) -> Collection {
        let mut last = Time::real();
        let mut is_last_round = false;
        while !is_last_round {
            stop.sleep(ROUND);
            is_last_round = stop.is_requested();
            let now = Time::real();
            let mut taken = 0;
            let lost = self.sampler.drain(|sample, addresses| {
                self.collection.add(self.kind, sample, addresses);
                taken += 1;
            });
            self.collection.lost += lost;
            if let Some(subscription) = &self.subscription {
                subscription.adapt_rate(taken + lost);
            }
            match self.kind {
                // If descriptors have run out, the threads that we know of will do until the next round.
                ProfileKind::Cpu => drop(self.follow_threads()),
                ProfileKind::HandOff => self.charge_held_threads(now - last, stop),
                ProfileKind::Block | ProfileKind::Mutex => {}
            }
            last = now;
        }
        self.collection
    }

    /// Gives each thread a timer, and frees those of threads that have gone.
    fn follow_threads(&mut self) -> io::Result<()> {
        let mut timers = HashMap::new();
        for entry in std::fs::read_dir("/proc/self/task")?.flatten() {
            if let Some(tid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) {
                let timer =
                    self.timers.remove(&tid).unwrap_or_else(|| self.sampler.sample_thread(Tid(tid), CPU_PERIOD));
                timers.insert(tid, timer);
            }
        }
        self.timers = timers;
        Ok(())
    }

    /// Charges `time` to every call that now holds a thread without a P.
    fn charge_held_threads(&mut self, time: Duration, stop: &Stop) {
        for m in registry::runtimes().into_iter().flat_map(|runtime| Gauges::of(&runtime).threads) {
            if m.state != MState::Detached || !m.has_goroutine {
                continue;
            }
            let sleep = Sleep::of(m.tid);
            // Since the gauges were read, the call may have returned and the M gone to sleep for want of work.
            let sleep = sleep.filter(|sleep| sleep.stack_pointer().is_some_and(|sp| !m.own_stack.contains(&sp)));
            let addresses = sleep.and_then(|sleep| sleep.stack(&mut self.walker));
            let addresses = addresses.or_else(|| HiddenSleep::of(m.tid).map(|_| &[][..]));
            // Whoever finishes the profile holds a thread while it waits for us.
            if stop.is_requested() {
                return;
            }
            if let Some(addresses) = addresses {
                self.collection.add(self.kind, Sample::new(None, 0, time), addresses);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_of_goroutines_goes_on_counting_those_in_it() {
        let mut collection = Collection::default();
        for id in (0..=MAX_NAMED as u64).chain([0]) {
            let goroutine = Some((id, std::panic::Location::caller()));
            collection.add(ProfileKind::Cpu, Sample { goroutine, ..Sample::new(None, 1, Duration::ZERO) }, &[]);
        }
        assert_eq!((collection.goroutines.len(), collection.goroutines[&0].1), (MAX_NAMED, CPU_PERIOD * 2));
    }
}
