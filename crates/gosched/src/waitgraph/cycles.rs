//! Proving deadlocks, and ending the waits in them.
//!
//! A first pass looks at one participant at a time, holds nobody up, and may see a cycle that never was. A second holds
//! the locks of all the participants on such cycles at once. None of them can then return from its wait, nor can anybody
//! that joins one, so none can let go of anything: a cycle among them is proof. Every wait needs *all* that it points
//! to, so any cycle will do.
//!
//! Both passes run inside a section, and keep off the global allocator.

use super::components::{Graph, hash_map};
use super::edge::INTERRUPTED;
use super::member::Caller;
use super::participant::LockedParticipant;
use super::{Fate, Member, Need, Participant, Payload, Target, Token, Waiting, Who, join};
use crate::sched::{OnDeadlock, Section, Wakeup};
use crate::sys::heap;
use crate::sys::pointer::Ref;

/// A report names this many of those that one member waits for.
const MOST_HOLDERS: usize = 4;

/// A wait points to what it needs, and that to the waits of those that hold it. So a thousand waiters for a thousand
/// holders make two thousand edges.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Wait(usize),
    Owner(Token),
    Readers(u64),
    Members(usize),
    /// The goroutines that the wait at this address joins.
    Ends(usize),
}

/// What is known of a [`Key::Wait`]. Other vertices keep the default.
#[derive(Default)]
struct Vertex {
    /// Valid only while the participant that it was reached from is locked.
    waiting: Option<Ref<Waiting>>,
    listed_in: Option<&'static Participant>,
    is_unreported: bool,
}

/// The part of the wait-for graph that one pass has seen.
struct Pass(Graph<Key, Vertex>);

impl Pass {
    /// Adds the wait that is listed in a participant, and the joins and scopes that it holds up.
    fn add(&mut self, section: &Section, locked: &LockedParticipant<'_>) {
        let Some(listed) = locked.listed_wait() else { return };
        self.0.entry(Key::Wait(listed.address())).listed_in = Some(locked.participant());
        let mut pending = heap::vec();
        pending.push(listed);
        while let Some(pointer) = pending.pop() {
            // SAFETY: the listed wait cannot return while its participant is locked. Each of the others waits for the
            // end of a goroutine that is in one of the earlier waits.
            let waiting = unsafe { pointer.get() };
            let this = Key::Wait(pointer.address());
            let vertex = self.0.entry(this);
            if vertex.waiting.replace(pointer).is_some() {
                continue;
            }
            vertex.is_unreported = !waiting.is_reported.get();
            if let Some(need) = need_of(section, waiting) {
                self.0.connect(this, need);
            }
            for held in holdings_of(waiting) {
                self.0.connect(held, this);
            }
            for awaiting in join::waits_for_end_of(section, waiting) {
                self.0.connect(Key::Ends(awaiting.address()), this);
                pending.push(awaiting);
            }
        }
    }

    /// The cycles that have a wait that is yet to be reported.
    fn new_cycles(&self) -> impl Iterator<Item = heap::Vec<usize>> {
        self.0.cycles().into_iter().filter(|cycle| cycle.iter().any(|&vertex| self.0.value(vertex).is_unreported))
    }
}

/// The second pass, with the locks that keep its waits from returning.
struct Proof<'s> {
    pass: Pass,
    _locked: heap::Vec<LockedParticipant<'s>>,
}

impl<'s> Proof<'s> {
    /// Makes both passes.
    fn new(section: &'s Section) -> Proof<'s> {
        let mut first = Pass(Graph::new());
        for participant in Participant::all().filter(|participant| participant.is_waiting()) {
            let locked = participant.lock(section);
            first.add(section, &locked);
        }

        // Nobody else holds two of these locks, and each participant was visited once.
        let mut locked = heap::vec();
        for vertex in first.new_cycles().flatten() {
            if let Some(participant) = first.0.value(vertex).listed_in {
                locked.push(participant.lock(section));
            }
        }
        let mut pass = Pass(Graph::new());
        for participant in &locked {
            pass.add(section, participant);
        }
        Proof { pass, _locked: locked }
    }

    fn waiting(&self, vertex: usize) -> Option<&Waiting> {
        // SAFETY: the proof holds the lock of every participant that its waits were reached from.
        self.pass.0.value(vertex).waiting.map(|waiting| unsafe { waiting.get() })
    }

    fn waits(&self, cycle: &[usize]) -> impl Iterator<Item = &Waiting> {
        cycle.iter().filter_map(|&vertex| self.waiting(vertex))
    }

    /// Some of the waits on a cycle whose callers hold `need`.
    fn holders(&self, need: usize, in_cycle: &[bool]) -> heap::Vec<&Waiting> {
        let on_cycle = self.pass.0.successors(need).filter(|&holder| in_cycle[holder]);
        let mut holders = heap::vec();
        holders.extend(on_cycle.filter_map(|holder| self.waiting(holder)).take(MOST_HOLDERS));
        holders
    }

    /// Describes a cycle, and claims the waits that are to unwind. `in_cycle` marks the cycle's vertices.
    fn claim(&self, section: &Section, cycle: &[usize], in_cycle: &[bool], stacks: &UnwindableStacks) -> Cycle {
        let policies = self.waits(cycle).filter_map(policy_of);
        let policy = policies.max_by_key(|policy| policy.precedence()).unwrap_or_default().in_effect();
        let mut found = Cycle { members: heap::vec(), claimed: heap::vec(), policy };
        let mut holders_by_need = hash_map();
        for &vertex in cycle {
            let Some(waiting) = self.waiting(vertex) else { continue };
            let Some(need) = self.pass.0.successors(vertex).next() else { continue };
            let holders = &*holders_by_need.entry(need).or_insert_with(|| self.holders(need, in_cycle));
            waiting.is_reported.set(true);

            let stack_can_unwind = stacks.get(&Caller::of(waiting)) == Some(&true);
            let wakeup = if policy == OnDeadlock::Unwind && stack_can_unwind && waiting.may_unwind() {
                match waiting.target() {
                    Target::End => join::claim_joiner_of(section, holders[0]),
                    _ => waiting.waiter.claim(INTERRUPTED),
                }
            } else {
                None
            };
            let fate = match wakeup {
                Some(_) => Fate::Unwinds,
                None if stack_can_unwind => Fate::Waits,
                None => Fate::CannotUnwind,
            };
            let mut member = Member {
                who: Who::of(waiting),
                need: Need::of(waiting),
                site: waiting.site,
                holders: heap::vec(),
                fate,
            };
            member.holders.extend(holders.iter().map(|holder| Who::of(holder)));
            found.members.push(member);
            if let Some(wakeup) = wakeup {
                // SAFETY: a claimed wait cannot return before it is woken, and `unwind` uses the pointer before that.
                found.claimed.push((unsafe { waiting.share() }, wakeup));
            }
        }
        found
    }
}

fn policy_of(waiting: &Waiting) -> Option<OnDeadlock> {
    waiting.g.runtime().map(|runtime| runtime.config().on_deadlock)
}

/// What a wait needs, unless it is about to end.
fn need_of(section: &Section, waiting: &Waiting) -> Option<Key> {
    // A lock claims its next owner before it names it, and a wait group claims its waiters under its queue's lock.
    let need = match waiting.target() {
        Target::Unknown => return None,
        Target::End => Key::Ends(std::ptr::from_ref(waiting).addr()),
        Target::Owner(_) => Key::Owner(waiting.lock()?.owner()),
        Target::Readers(name) => Key::Readers(name),
        Target::Members(queue) => {
            // SAFETY: a wait's target outlives it.
            drop(unsafe { queue.get() }.lock(section));
            Key::Members(queue.address())
        }
    };
    waiting.waiter.outcome().is_none().then_some(need)
}

/// What the caller of a wait holds, and others may need.
fn holdings_of(waiting: &Waiting) -> impl Iterator<Item = Key> {
    let local = &waiting.local;
    let records = local.participant().into_iter().flat_map(Participant::read_records);
    let reads = records.filter_map(|record| record.lock_name()).map(Key::Readers);
    reads.chain(local.known_token().map(Key::Owner)).chain(local.group().map(Key::Members))
}

/// Whoever is in a deadlock that has yet to be claimed. Only the detector's thread may call it.
pub(crate) fn find_deadlocked() -> heap::Vec<Caller> {
    let section = Section::enter();
    let proof = Proof::new(&section);
    let mut callers = heap::vec();
    for cycle in proof.pass.new_cycles() {
        callers.extend(proof.waits(&cycle).map(Caller::of));
    }
    callers
}

/// Whether each caller's stack can unwind.
pub(crate) type UnwindableStacks = std::collections::HashMap<Caller, bool>;

/// Claims the deadlocks that have formed since the last call. Only the detector's thread may call it.
///
/// It leaves one with a caller that is not in `stacks`. The wait that closed that one has armed the trigger again.
pub(crate) fn claim_cycles(stacks: &UnwindableStacks) -> heap::Vec<Cycle> {
    let section = Section::enter();
    let proof = Proof::new(&section);
    let mut cycles = heap::vec();
    let mut in_cycle = heap::vec();
    in_cycle.resize(proof.pass.0.vertex_count(), false);
    for cycle in proof.pass.new_cycles() {
        if !proof.waits(&cycle).all(|waiting| stacks.contains_key(&Caller::of(waiting))) {
            continue;
        }
        for &vertex in &cycle {
            in_cycle[vertex] = true;
        }
        cycles.push(proof.claim(&section, &cycle, &in_cycle, stacks));
        for &vertex in &cycle {
            in_cycle[vertex] = false;
        }
    }
    cycles
}

/// Waits that all wait for each other. None can end, and so neither can their goroutines, before
/// [`unwind`](Self::unwind) is called on this or another cycle.
pub(crate) struct Cycle {
    pub(crate) members: heap::Vec<Member>,
    pub(crate) policy: OnDeadlock,
    /// The waits that are to unwind.
    claimed: heap::Vec<(Ref<Waiting>, Wakeup)>,
}

impl Cycle {
    pub(crate) fn unwind(self, payload: impl Fn() -> Payload) {
        // Every payload comes before any wake-up: a join may be gone as soon as the goroutine that it joins can run.
        for (waiting, _) in &self.claimed {
            // SAFETY: the wait is claimed, and has not been woken.
            unsafe { waiting.get() }.deadlock.set(Some(payload()));
        }
        for (_, wakeup) in self.claimed {
            wakeup.wake(&Section::enter());
        }
    }
}
