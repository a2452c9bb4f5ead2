//! Finding cycles, in time linear in the number of waits.
//!
//! A first survey looks at one party at a time, holds nobody up, and may see a cycle that never was. A second holds the
//! locks of all the suspects at once. None of them can then return from its wait, nor can anybody that joins one, so
//! none can let go of anything: a cycle among them is proof. Every wait needs *all* that it points to, so any cycle
//! will do.
//!
//! It runs inside a section, and keeps off the global allocator.

use std::alloc::System;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::panic::Location;
use std::sync::atomic::Ordering::SeqCst;

use super::edge::DISTURBED;
use super::{Party, Payload, Target, Token, Waiting};
use crate::goroutine::{evict_joiner, for_each_awaiting};
use crate::sched::{G, OnDeadlock, Section, Task, WaitReason, Wakeup};
use crate::sys::heap;
use crate::sys::pointer::Ref;
use crate::sys::thread::Tid;

/// A wait points to what it needs, and that to the waits of those that hold it. So a thousand waiters for a thousand
/// holders make two thousand edges.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Wait(usize),
    Owner(Token),
    Readers(u64),
    Members(usize),
    /// What the wait at this address joins.
    Ends(usize),
}

#[derive(Default)]
struct Vertex {
    /// Valid only while the party that it was reached from is locked.
    waiting: Option<Ref<Waiting>>,
    listed_in: Option<&'static Party>,
    is_news: bool,
    /// The newest edge out of it, and into it.
    edges: [Option<usize>; 2],
}

/// Indexed by direction, like [`Vertex::edges`].
struct Edge {
    leads_to: [usize; 2],
    next: [Option<usize>; 2],
}

const FORWARDS: usize = 0;
const BACKWARDS: usize = 1;

struct Survey {
    index: hashbrown::HashMap<Key, usize, BuildHasherDefault<DefaultHasher>, System>,
    vertices: heap::Vec<Vertex>,
    edges: heap::Vec<Edge>,
}

impl Survey {
    fn new() -> Survey {
        let index = hashbrown::HashMap::with_hasher_in(BuildHasherDefault::new(), System);
        Survey { index, vertices: heap::vec(), edges: heap::vec() }
    }

    fn vertex(&mut self, key: Key) -> usize {
        *self.index.entry(key).or_insert_with(|| {
            self.vertices.push(Vertex::default());
            self.vertices.len() - 1
        })
    }

    fn connect(&mut self, from: Key, to: Key) {
        let (from, to, edge) = (self.vertex(from), self.vertex(to), self.edges.len());
        let next =
            [self.vertices[from].edges[FORWARDS].replace(edge), self.vertices[to].edges[BACKWARDS].replace(edge)];
        self.edges.push(Edge { leads_to: [to, from], next });
    }

    fn neighbours(&self, vertex: usize, direction: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.vertices[vertex].edges[direction], move |&edge| self.edges[edge].next[direction])
            .map(move |edge| self.edges[edge].leads_to[direction])
    }

    /// Adds the wait that is listed in a locked party, and the joins and scopes that it holds up.
    fn add(&mut self, section: &Section, party: &'static Party, listed: Ref<Waiting>) {
        let vertex = self.vertex(Key::Wait(listed.address()));
        self.vertices[vertex].listed_in = Some(party);
        let mut pending = heap::vec();
        pending.push(listed);
        while let Some(waiting) = pending.pop() {
            let this = Key::Wait(waiting.address());
            let vertex = self.vertex(this);
            if self.vertices[vertex].waiting.replace(waiting).is_some() {
                continue;
            }
            self.vertices[vertex].is_news = !waiting.reported.get();
            need_of(section, waiting).inspect(|&need| self.connect(this, need));
            holdings_of(&waiting).for_each(|held| self.connect(held, this));
            let Some(task) = waiting.g.task() else { continue };
            for_each_awaiting(section, task, |awaiting| {
                self.connect(Key::Ends(awaiting.address()), this);
                pending.push(awaiting);
            });
        }
    }

    /// The vertices that can be reached from `start` and are not yet `seen`, each after all that it leads to.
    fn reach(&self, start: usize, direction: usize, seen: &mut [bool], into: &mut heap::Vec<usize>) {
        let (mut path, mut next) = (heap::vec(), Some(start));
        loop {
            if let Some(vertex) = next.filter(|&vertex| !std::mem::replace(&mut seen[vertex], true)) {
                path.push((vertex, self.neighbours(vertex, direction)));
            }
            let Some((vertex, neighbours)) = path.last_mut() else { return };
            next = neighbours.next();
            if next.is_none() {
                into.push(*vertex);
                path.pop();
            }
        }
    }

    /// Visits each largest set of vertices that all reach each other, if it has yet to be reported. Where it is a
    /// plain cycle, each waits for the next. This is Kosaraju's algorithm.
    fn for_each_cycle(&self, mut visit: impl FnMut(&[usize])) {
        let (mut seen, mut order, mut cycle) = (heap::vec(), heap::vec(), heap::vec());
        seen.resize(self.vertices.len(), false);
        (0..self.vertices.len()).for_each(|vertex| self.reach(vertex, FORWARDS, &mut seen, &mut order));
        seen.fill(false);
        for &vertex in order.iter().rev() {
            cycle.clear();
            self.reach(vertex, BACKWARDS, &mut seen, &mut cycle);
            if cycle.len() > 1 && cycle.iter().any(|&vertex| self.vertices[vertex].is_news) {
                visit(&cycle);
            }
        }
    }

    fn callers(&self, cycle: &[usize]) -> impl Iterator<Item = Caller> {
        cycle.iter().filter_map(|&vertex| self.vertices[vertex].waiting).map(|waiting| Caller::of(&waiting))
    }

    /// Describes a proven cycle, and claims the waits that are to unwind. `in_cycle` is all false, before and after.
    fn seize(&self, section: &Section, cycle: &[usize], in_cycle: &mut [bool], stacks: &UnwindableStacks) -> Cycle {
        /// A report names this many of those that one member waits for.
        const MOST_HOLDERS: usize = 4;
        cycle.iter().for_each(|&vertex| in_cycle[vertex] = true);
        let waits = || cycle.iter().filter_map(|&vertex| Some((vertex, self.vertices[vertex].waiting?)));
        let policies = waits().filter_map(|(_, waiting)| policy_of(&waiting));
        let policy = policies.max_by_key(|policy| policy.precedence()).unwrap_or_default().in_effect();
        let mut found = Cycle { members: heap::vec(), victims: heap::vec(), policy };
        let mut holders = hashbrown::HashMap::with_hasher_in(BuildHasherDefault::<DefaultHasher>::new(), System);
        for (vertex, waiting) in waits() {
            let Some(need) = self.neighbours(vertex, FORWARDS).next() else { continue };
            let holders: &heap::Vec<Who> = holders.entry(need).or_insert_with(|| {
                let on_cycle = self.neighbours(need, FORWARDS).filter(|&holder| in_cycle[holder]);
                let mut holders = heap::vec();
                holders.extend(
                    on_cycle.filter_map(|holder| self.vertices[holder].waiting).map(|w| Who::of(&w)).take(MOST_HOLDERS),
                );
                holders
            });
            waiting.reported.set(true);
            let stack_can_unwind = stacks.get(&Caller::of(&waiting)) == Some(&true);
            // A slot with no goroutine is running destructors, which must not unwind.
            let unwinds = found.policy == OnDeadlock::Unwind
                && waiting.may_unwind
                && stack_can_unwind
                && (waiting.g.task().is_some() || waiting.g.runtime().is_none());
            let wakeup = match (unwinds, waiting.target) {
                (false, _) => None,
                (true, Target::End) => holders[0].task.and_then(|task| evict_joiner(section, task, DISTURBED)),
                (true, _) => waiting.waiter.claim(DISTURBED),
            };
            let (who, need, site) = (Who::of(&waiting), Need::of(&waiting), waiting.site);
            let fate = match wakeup {
                Some(_) => Fate::Unwinds,
                None if stack_can_unwind => Fate::Waits,
                None => Fate::CannotUnwind,
            };
            found.members.push(Member { who, need, site, holders: holders.clone(), fate });
            found.victims.extend(wakeup.map(|wakeup| (waiting, wakeup)));
        }
        cycle.iter().for_each(|&vertex| in_cycle[vertex] = false);
        found
    }
}

fn policy_of(waiting: &Waiting) -> Option<OnDeadlock> {
    waiting.g.runtime().map(|runtime| runtime.config().on_deadlock)
}

/// What a wait needs, unless it is about to end.
fn need_of(section: &Section, waiting: Ref<Waiting>) -> Option<Key> {
    // A lock claims its next owner before it names it, and a wait group claims its waiters under its queue's lock.
    let need = match waiting.target {
        Target::Unknown => return None,
        Target::End => Key::Ends(waiting.address()),
        Target::Owner(mutex) => Key::Owner(mutex.owner()),
        Target::Readers(name) => Key::Readers(name),
        Target::Members(queue) => {
            drop(queue.lock(section));
            Key::Members(queue.address())
        }
    };
    waiting.waiter.outcome().is_none().then_some(need)
}

fn holdings_of(waiting: &Waiting) -> impl Iterator<Item = Key> {
    let me = &waiting.me;
    let reads = me.party().into_iter().flat_map(Party::slots).filter_map(|slot| slot.lock_name());
    let group = Some(me.group.get()).filter(|&group| group != 0);
    reads.map(Key::Readers).chain(me.known_token().map(Key::Owner)).chain(group.map(Key::Members))
}

/// Whoever is in a deadlock that has yet to be seized. Only the detector's thread may call it.
pub(crate) fn find_deadlocked() -> heap::Vec<Caller> {
    let mut callers = heap::vec();
    prove(&Section::enter(), |proof| proof.for_each_cycle(|cycle| callers.extend(proof.callers(cycle))));
    callers
}

/// Whether each caller's stack can unwind.
pub(crate) type UnwindableStacks = std::collections::HashMap<Caller, bool>;

/// Seizes the deadlocks that have formed since the last call. Only the detector's thread may call it.
///
/// It leaves one with a caller that is not in `stacks`. The wait that closed that one has armed the alarm again.
pub(crate) fn claim_cycles(stacks: &UnwindableStacks) -> heap::Vec<Cycle> {
    let section = Section::enter();
    let mut cycles = heap::vec();
    prove(&section, |proof| {
        let mut in_cycle = heap::vec();
        in_cycle.resize(proof.vertices.len(), false);
        proof.for_each_cycle(|cycle| {
            if proof.callers(cycle).all(|caller| stacks.contains_key(&caller)) {
                cycles.push(proof.seize(&section, cycle, &mut in_cycle, stacks));
            }
        });
    });
    cycles
}

/// Makes both surveys, and shows the second to `visit` while none of its waits can return.
fn prove(section: &Section, visit: impl FnOnce(&Survey)) {
    let (mut glance, mut suspects) = (Survey::new(), heap::vec());
    for party in Party::all().filter(|party| party.is_waiting.load(SeqCst)) {
        let state = party.state.lock(section);
        state.waiting.inspect(|&waiting| glance.add(section, party, waiting));
    }
    glance
        .for_each_cycle(|cycle| suspects.extend(cycle.iter().filter_map(|&vertex| glance.vertices[vertex].listed_in)));

    // Nobody else holds two of these locks, and each party was visited once.
    let (mut frozen, mut proof) = (heap::vec(), Survey::new());
    frozen.extend(suspects.iter().map(|&party| (party, party.state.lock(section))));
    for (party, state) in &frozen {
        state.waiting.inspect(|&waiting| proof.add(section, party, waiting));
    }
    visit(&proof);
    drop(frozen);
}

/// Waits that all wait for each other. None can end, and so neither can their goroutines, before
/// [`unwind`](Self::unwind) is called on this or another cycle.
pub(crate) struct Cycle {
    pub(crate) members: heap::Vec<Member>,
    pub(crate) policy: OnDeadlock,
    victims: heap::Vec<(Ref<Waiting>, Wakeup)>,
}

impl Cycle {
    pub(crate) fn unwind(self, payload: impl Fn() -> Payload) {
        // All of them first: a join may be gone as soon as the goroutine that it joins can run.
        self.victims.iter().for_each(|(waiting, _)| waiting.verdict.set(Some(payload())));
        self.victims.into_iter().for_each(|(_, wakeup)| wakeup.wake(&Section::enter()));
    }
}

pub(crate) struct Member {
    pub(crate) who: Who,
    pub(crate) need: Need,
    pub(crate) site: &'static Location<'static>,
    /// Some of the members that hold what it needs. There is at least one.
    pub(crate) holders: heap::Vec<Who>,
    pub(crate) fate: Fate,
}

#[derive(Clone, Copy)]
pub(crate) enum Fate {
    Unwinds,
    /// The policy, or its kind of wait, keeps it waiting.
    Waits,
    /// It keeps waiting, because a frame on its stack would turn the panic into an abort.
    CannotUnwind,
}

/// Names the goroutine or thread of a wait. Unlike a [`Who`], it may outlive the wait.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Caller {
    pub(crate) goroutine: Option<u64>,
    pub(crate) thread: Option<i32>,
}

impl Caller {
    fn of(waiting: &Waiting) -> Caller {
        let who = Who::of(waiting);
        Caller { goroutine: who.task.map(|task| task.id()), thread: who.thread.map(|thread| thread.0) }
    }
}

/// A goroutine, or else a thread.
#[derive(Clone, Copy)]
pub(crate) struct Who {
    pub(crate) task: Option<Ref<Task>>,
    pub(crate) thread: Option<Tid>,
}

impl Who {
    fn of(waiting: &Waiting) -> Who {
        Who { task: G::task(&waiting.g), thread: waiting.me.thread.get() }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Need {
    /// With where its owner locked it.
    Mutex(&'static Location<'static>),
    /// An `RwLock`, which a writer holds or is first in line for.
    Writer {
        locked_at: &'static Location<'static>,
        to_read: bool,
    },
    Readers,
    WaitGroup,
    Join,
    Scope,
}

impl Need {
    fn of(waiting: &Waiting) -> Need {
        match (waiting.target, waiting.reason) {
            (Target::Owner(mutex), WaitReason::Mutex) => Need::Mutex(mutex.locked_at()),
            (Target::Owner(gate), reason) => {
                Need::Writer { locked_at: gate.locked_at(), to_read: reason == WaitReason::RwLockRead }
            }
            (Target::Readers(_), _) => Need::Readers,
            (Target::Members(_), _) => Need::WaitGroup,
            (_, WaitReason::Scope) => Need::Scope,
            _ => Need::Join,
        }
    }
}
