//! The metrics as monitoring systems see them: names, help and labels.

use super::{ProcState, RuntimeSnapshot, Snapshot, ThreadState};

pub(super) enum Kind {
    Gauge,
    Counter,
}

pub(super) enum Reading {
    One(fn(&Snapshot) -> u64),
    /// A label's name, and a figure for each of its values.
    By(&'static str, fn(&Snapshot) -> Vec<(&'static str, u64)>),
}

pub(super) struct Family {
    pub(super) kind: Kind,
    pub(super) name: &'static str,
    /// As OpenTelemetry writes it: a symbol, or in braces the thing that is counted.
    #[cfg_attr(not(feature = "otel"), expect(dead_code, reason = "Prometheus has units in names"))]
    pub(super) unit: &'static str,
    pub(super) help: &'static str,
    reading: Reading,
}

impl Family {
    /// Each figure, with its label if the family has one.
    pub(super) fn read(&self, snapshot: &Snapshot) -> Vec<(Option<(&'static str, &'static str)>, u64)> {
        match self.reading {
            One(read) => vec![(None, read(snapshot))],
            By(label, read) => {
                read(snapshot).into_iter().map(|(value, figure)| (Some((label, value)), figure)).collect()
            }
        }
    }
}

use Kind::{Counter, Gauge};
use Reading::{By, One};

const fn family(kind: Kind, name: &'static str, unit: &'static str, help: &'static str, reading: Reading) -> Family {
    Family { kind, name, unit, help, reading }
}

#[rustfmt::skip]
pub(super) static FAMILIES: [Family; 17] = [
    family(Gauge, "goroutines", "{goroutine}", "Goroutines that have not ended.", By("state", goroutines)),
    family(Gauge, "procs", "{proc}", "Ps, each the right to run one goroutine at a time.", By("state", procs)),
    family(Gauge, "threads", "{thread}", "OS threads that run goroutines.", By("state", threads)),
    family(Gauge, "queued_goroutines", "{goroutine}", "Goroutines in run queues.", By("queue", queues)),
    family(Gauge, "stacks", "{stack}", "Goroutine stacks that hold memory, in use or pooled.",
        One(|s| s.stacks as u64)),
    family(Gauge, "stack_bytes", "By", "The size of those stacks, touched or not.",
        One(|s| s.stack_bytes as u64)),
    family(Counter, "guard_moves", "{move}", "Times that a stack lost its guard to another, for want of mappings.",
        One(|s| s.guard_moves)),
    family(Counter, "spawned", "{goroutine}", "Goroutines spawned.", One(|s| s.spawned)),
    family(Counter, "switches", "{switch}", "Times that a P began or resumed a goroutine.", One(|s| s.switches)),
    family(Counter, "steals", "{steal}", "Times that a P took goroutines from another.", One(|s| s.steals)),
    family(Counter, "preemptions", "{preemption}", "Times that a running goroutine had to give up its P.",
        One(|s| s.preemptions)),
    family(Counter, "hand_offs", "{hand_off}", "Times that a P left a thread that a call was holding.",
        One(|s| s.hand_offs)),
    family(Counter, "deadlocks", "{deadlock}", "Deadlocks found.", One(|s| s.deadlocks)),
    family(Counter, "panics", "{panic}", "Goroutines that a panic has ended.", One(|s| s.panics)),
    family(Counter, "world_stops", "{stop}", "Stops of the world.", One(|s| s.world_stops)),
    family(Counter, "shared_operations", "{operation}", "Scheduler operations on what all Ps share.",
        By("kind", |s| s.shared.by_kind().collect())),
    family(Counter, "policy_uses", "{use}", "Times that each heuristic has acted.", By("policy", policy_uses)),
];

pub(super) const LATENCY_HELP: &str = "How long runnable goroutines waited to run, estimated from samples.";

fn sum(snapshot: &Snapshot, figure: impl Fn(&RuntimeSnapshot) -> usize) -> u64 {
    snapshot.runtimes.iter().map(figure).sum::<usize>() as u64
}

fn goroutines(snapshot: &Snapshot) -> Vec<(&'static str, u64)> {
    snapshot.goroutines.by_state().map(|(state, count)| (state, count as u64)).into()
}

fn procs(snapshot: &Snapshot) -> Vec<(&'static str, u64)> {
    let count = |state| sum(snapshot, |runtime| runtime.procs.iter().filter(|p| p.state == state).count());
    [ProcState::Running, ProcState::Idle, ProcState::Unstaffed].map(|state| (state.name(), count(state))).into()
}

fn threads(snapshot: &Snapshot) -> Vec<(&'static str, u64)> {
    use ThreadState::{Blocking, Idle, Pinned, Running, Searching};
    let count = |state| sum(snapshot, |runtime| runtime.threads.iter().filter(|m| m.state == state).count());
    let shared = [Running, Searching, Idle, Blocking, Pinned].map(|state| (state.name(), count(state)));
    shared.into_iter().chain([("dedicated", sum(snapshot, |runtime| runtime.dedicated_threads))]).collect()
}

fn queues(snapshot: &Snapshot) -> Vec<(&'static str, u64)> {
    let local = sum(snapshot, |runtime| runtime.procs.iter().map(|p| p.queue).sum());
    vec![("local", local), ("global", sum(snapshot, |runtime| runtime.global_queue))]
}

fn policy_uses(snapshot: &Snapshot) -> Vec<(&'static str, u64)> {
    snapshot.policies.iter().map(|policy| (policy.name, policy.uses)).collect()
}
