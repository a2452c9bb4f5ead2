//! Finding every goroutine and the addresses on its stack.
//!
//! Suspended ones are walked while the world is stopped. Those on a thread are followed up after it has started again.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::facts::{Facts, Found};
use super::stack::{Frame, HiddenSleep, Sampler, Sleep, Symbols, Timer, Walker};
use crate::sched::observe::view::{GoroutineView, OnThread, Place};
use crate::sched::observe::walk::GoroutineWalk;
use crate::sched::os_thread::dedicated;
use crate::sched::{G, GState, Scheduler, registry};
use crate::sys::arch::Registers;
use crate::sys::clock::Time;
use crate::sys::thread::Tid;
use crate::sys::{futex, heap};

/// How long a thread that neither sleeps nor gets a CPU is waited for.
const FOLLOW_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// How often a goroutine is looked for again, if it has left its thread by the time that it is followed up.
const MAX_PASSES: usize = 8;

/// Every goroutine in the process, or `only` those of one runtime, by id.
pub(super) fn gather(with_stacks: bool, only: Option<u32>) -> impl Iterator<Item = Found> {
    let is_wanted = move |runtime| only.is_none_or(|only| only == runtime);
    // Walking takes more stack than a small goroutine has.
    crate::grow_stack(256 << 10, 1 << 20, || {
        let notes = Notes { entries: heap::vec(), names: heap::vec(), addresses: heap::vec() };
        let walker = if with_stacks { Some(Walker::new()) } else { None };
        let findings = Findings::default();
        let mut gatherer = Gatherer { walker, notes, findings };
        for scheduler in registry::schedulers().filter(|scheduler| is_wanted(scheduler.runtime().id())) {
            gatherer.walk(&scheduler);
        }
        dedicated::for_each(|seen| gatherer.notes.take(seen, gatherer.walker.as_mut()));
        gatherer.merge_notes();
        for (id, _) in gatherer.follow_up(|on_thread| on_thread.tid.exists()) {
            gatherer.findings.goroutines.remove(&id);
        }
        gatherer.add_own_stack();
        gatherer.findings.goroutines.into_values().filter(move |found| is_wanted(found.facts.runtime))
    })
}

/// The stacks of a few goroutines or plain threads that cannot move, with no others named.
pub(super) struct Stacks {
    by_id: BTreeMap<u64, Arc<[usize]>>,
    walker: Walker,
    symbols: Symbols,
    /// The answers of `can_unwind`, which is slow. Most of a large deadlock's stacks are the same.
    unwindable: BTreeMap<Vec<usize>, bool>,
}

impl Stacks {
    pub(super) fn take() -> Stacks {
        let by_id = gather(true, None).filter_map(|found| Some((found.facts.id, found.stack?))).collect();
        Stacks { by_id, walker: Walker::new(), symbols: Symbols::default(), unwindable: BTreeMap::new() }
    }

    pub(super) fn of(&mut self, goroutine: Option<u64>, thread: Option<Tid>) -> Vec<Frame> {
        let addresses = self.addresses(goroutine, thread);
        self.symbols.frames_at_rest(&addresses)
    }

    /// False if a panic from where it is now would abort the process.
    pub(super) fn can_unwind(&mut self, goroutine: Option<u64>, thread: Option<Tid>) -> bool {
        let addresses = self.addresses(goroutine, thread);
        *self.unwindable.entry(addresses).or_insert_with_key(|addresses| super::stack::can_unwind(addresses))
    }

    fn addresses(&mut self, goroutine: Option<u64>, thread: Option<Tid>) -> Vec<usize> {
        let addresses = match goroutine {
            Some(id) => self.by_id.get(&id).map(|addresses| &**addresses),
            None => thread.and_then(Sleep::of).and_then(|sleep| sleep.stack(&mut self.walker)),
        };
        addresses.unwrap_or_default().to_vec()
    }
}

/// What has been seen of goroutines while the world is stopped, when the global allocator may not be used.
struct Notes {
    entries: heap::Vec<Note>,
    names: heap::Vec<u8>,
    addresses: heap::Vec<usize>,
}

struct Note {
    facts: Facts,
    name: Option<Range<usize>>,
    stack: Option<Range<usize>>,
}

impl Notes {
    fn take(&mut self, seen: GoroutineView<'_>, walker: Option<&mut Walker>) {
        let facts = Facts::of(&seen);
        let GoroutineView { task, place, .. } = seen;
        let stack = match place {
            Place::Unstarted | Place::InFuture | Place::OnThread(_) => None,
            // SAFETY: the stack stays as it is during the visit. If a signal stopped it, the handler was ours.
            Place::Suspended { registers, stack } => walker.map(|walker| unsafe { walker.walk(registers, stack) }),
        };
        let name = task.name().map(|name| append(&mut self.names, name.as_bytes()));
        let stack = stack.map(|walk| append(&mut self.addresses, walk.interrupted));
        self.entries.push(Note { facts, name, stack });
    }
}

fn append<T: Copy>(to: &mut heap::Vec<T>, items: &[T]) -> Range<usize> {
    to.extend_from_slice(items);
    to.len() - items.len()..to.len()
}

#[derive(Default)]
struct Findings {
    goroutines: BTreeMap<u64, Found>,
    stacks: HashSet<Arc<[usize]>>,
    /// The stack that was shared last. Most goroutines have the same stack as their neighbour.
    latest: Arc<[usize]>,
    /// The goroutines that were on a thread, and whose stacks are still wanted.
    pending: Vec<(u64, OnThread)>,
}

impl Findings {
    /// The one allocation that holds these addresses.
    fn share(&mut self, addresses: &[usize]) -> Arc<[usize]> {
        if *self.latest != *addresses {
            self.latest = self.stacks.get(addresses).cloned().unwrap_or_else(|| addresses.into());
            self.stacks.insert(self.latest.clone());
        }
        self.latest.clone()
    }

    fn set_stack(&mut self, id: u64, addresses: &[usize]) {
        let stack = self.share(addresses);
        if let Some(found) = self.goroutines.get_mut(&id) {
            found.stack = Some(stack);
        }
    }

    /// Records that a goroutine's thread is asleep in the kernel, at these addresses.
    fn set_asleep(&mut self, id: u64, addresses: &[usize]) {
        self.set_stack(id, addresses);
        if let Some(found) = self.goroutines.get_mut(&id)
            && found.facts.state == GState::Running
        {
            found.facts.state = GState::Blocking;
        }
    }
}

/// Samples the threads of goroutines that are running.
struct Sampling {
    // The timers send samples to the sampler, and so are dropped before it.
    _timers: Vec<Timer>,
    sampler: Sampler,
}

impl Sampling {
    fn start(goroutines: &[(u64, OnThread)]) -> Option<Sampling> {
        const PERIOD: Duration = Duration::from_micros(100);
        let sampler = Sampler::new(2).ok()?;
        let timers =
            goroutines.iter().filter_map(|(_, on_thread)| sampler.sample_thread(on_thread.tid, PERIOD)).collect();
        Some(Sampling { _timers: timers, sampler })
    }
}

struct Gatherer {
    /// None if stacks are not wanted.
    walker: Option<Walker>,
    notes: Notes,
    findings: Findings,
}

impl Gatherer {
    fn walk(&mut self, scheduler: &Scheduler) {
        let mut walk = GoroutineWalk::new(scheduler);
        for _ in 0..MAX_PASSES {
            while walk.advance(|seen| self.notes.take(seen, self.walker.as_mut())) {
                self.merge_notes();
            }
            let gone = self.follow_up(|on_thread| walk.is_still_there(on_thread));
            for (_, on_thread) in gone {
                walk.revisit(on_thread);
            }
        }
    }

    /// Moves the notes to the findings, where a later note on a goroutine replaces an earlier one.
    fn merge_notes(&mut self) {
        let Notes { entries, names, addresses } = &mut self.notes;
        let findings = &mut self.findings;
        let caller = crate::id().map(crate::GoroutineId::as_u64);
        for Note { mut facts, name, stack } in entries.drain(..) {
            if Some(facts.id) == caller {
                facts.state = GState::Running;
            } else if let Some(on_thread) = facts.thread {
                findings.pending.push((facts.id, on_thread));
            }
            let name = name.map(|name| String::from_utf8_lossy(&names[name]).into_owned());
            let stack = stack.map(|stack| findings.share(&addresses[stack]));
            findings.goroutines.insert(facts.id, Found { facts, name, stack });
        }
        names.clear();
        addresses.clear();
    }

    /// Gets the stacks of the pending goroutines from their threads. Returns those that have left them.
    fn follow_up(&mut self, is_there: impl Fn(OnThread) -> bool) -> Vec<(u64, OnThread)> {
        let mut pending = std::mem::take(&mut self.findings.pending);
        let mut gone = Vec::new();
        let deadline = Time::real() + FOLLOW_UP_TIMEOUT;
        let mut sampling = None::<Sampling>;
        loop {
            if let Some(sampling) = &mut sampling {
                sampling.sampler.drain(|sample, addresses| {
                    let Some((sampled, _)) = sample.goroutine else { return };
                    for (id, _) in pending.extract_if(.., |(id, _)| *id == sampled) {
                        self.findings.set_stack(id, addresses);
                    }
                });
            }
            pending.retain(|&(id, on_thread)| {
                let Some(stack) = self.sleeping_stack(on_thread) else { return true };
                if !is_there(on_thread) {
                    return true;
                }
                self.findings.set_asleep(id, &stack);
                false
            });
            gone.extend(pending.extract_if(.., |(_, on_thread)| !is_there(*on_thread)));
            if pending.is_empty() || self.walker.is_none() || Time::real() > deadline {
                return gone;
            }
            if sampling.is_none() {
                sampling = Sampling::start(&pending);
            }
            futex::sleep_until(Time::real() + Duration::from_micros(250));
        }
    }

    /// The stack of a thread that is asleep in the kernel, which is empty if stacks are not wanted. None if it is
    /// awake.
    fn sleeping_stack(&mut self, on_thread: OnThread) -> Option<Vec<usize>> {
        if let Some(sleep) = Sleep::of(on_thread.tid) {
            let Some(walker) = &mut self.walker else { return Some(Vec::new()) };
            return sleep.stack(walker).map(<[usize]>::to_vec);
        }
        let sleep = HiddenSleep::of(on_thread.tid)?;
        let Some(walker) = &mut self.walker else { return Some(Vec::new()) };
        sleep.stack(walker, on_thread.stack_top)
    }

    fn add_own_stack(&mut self) {
        if let (Some(id), Some(walker)) = (crate::id(), &mut self.walker) {
            // SAFETY: the words that an unwinder reads in our callers' frames do not change until we return.
            let walk = unsafe { walker.walk(Registers::here(), G::current().stack()) };
            self.findings.set_stack(id.as_u64(), walk.addresses);
        }
    }
}
