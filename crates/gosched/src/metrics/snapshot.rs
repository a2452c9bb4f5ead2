//! The scheduler's figures at one moment.

use std::time::Duration;

use super::SharedOperations;
use crate::sched::observe::counters::{BUCKETS, Count, Counters, Timed};
use crate::sched::observe::gauges::{Gauges, MState, PState, ProcGauges, ThreadGauges};
use crate::sched::policy::Policy;
use crate::sched::{Runtime, registry};

/// Reads the figures of every runtime in the process, without stopping or starting any.
///
/// Each figure is read at its own moment, so on a busy scheduler they need not add up exactly.
#[doc(alias = "runtime/metrics", alias = "ReadMetrics")]
pub fn snapshot() -> Snapshot {
    let _unscheduled = crate::sched::sim::Unscheduled::new();
    let runtimes: Vec<_> = registry::runtimes().into_iter().map(|runtime| RuntimeSnapshot::of(&runtime)).collect();
    let totals = registry::totals();
    let sum = |figure: fn(&RuntimeSnapshot) -> usize| runtimes.iter().map(figure).sum();
    Snapshot {
        goroutines: Goroutines {
            running: sum(|runtime| runtime.goroutines.running),
            runnable: sum(|runtime| runtime.goroutines.runnable),
            waiting: sum(|runtime| runtime.goroutines.waiting),
            blocking: sum(|runtime| runtime.goroutines.blocking),
        },
        threads: sum(|runtime| runtime.threads.len() + runtime.dedicated_threads),
        stacks: sum(|runtime| runtime.stacks),
        stack_bytes: sum(|runtime| runtime.stack_bytes),
        guard_moves: crate::slot::guard_moves(),
        spawned: totals.get(Count::Spawned),
        switches: totals.get(Count::Switches),
        steals: totals.get(Count::Steals),
        preemptions: totals.get(Count::Preemptions),
        hand_offs: totals.get(Count::HandOffs),
        deadlocks: totals.get(Count::Deadlocks),
        panics: totals.get(Count::Panics),
        world_stops: totals.get(Count::WorldStops),
        shared: SharedOperations::of(&totals),
        policies: Policy::ALL.iter().map(|&policy| PolicySnapshot::of(policy, &totals)).collect(),
        scheduling_latency: Histogram::of(Timed::Latency, &totals),
        monitor_rounds: Histogram::of(Timed::MonitorRound, &totals),
        time_limited: Duration::from_nanos(totals.get(Count::LimitedNanos)),
        runtimes,
    }
}

/// The figures of the whole process. The `u64`s count from its start, runtimes that have gone included.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The goroutines that have been spawned and have not ended.
    pub goroutines: Goroutines,
    /// The OS threads that run goroutines, or are kept to. The runtime's other threads are not counted.
    pub threads: usize,
    /// The stacks that hold memory, in use or pooled. Each holds at least a page.
    pub stacks: usize,
    /// The size of those stacks. Only what a goroutine has touched is resident.
    pub stack_bytes: usize,
    /// Times that a parked goroutine's stack lost its guard to another, for want of mappings. Each costs microseconds,
    /// and a higher `vm.max_map_count` ends them.
    pub guard_moves: u64,
    /// Goroutines spawned.
    pub spawned: u64,
    /// Times that a P began or resumed a goroutine, let one go on after a yield, or woke up.
    pub switches: u64,
    /// Times that a P took goroutines from another's queues.
    pub steals: u64,
    /// Times that a running goroutine was made to give up its P.
    pub preemptions: u64,
    /// Times that a P left a thread because that was blocked in a call, or in [`blocking`](crate::blocking).
    pub hand_offs: u64,
    /// Deadlocks found.
    pub deadlocks: u64,
    /// Goroutines that a panic has ended. One that the program catches inside the goroutine is not counted.
    pub panics: u64,
    /// Stops of the world, for dumps, deadlock checks and changes to the P count.
    pub world_stops: u64,
    /// The operations that limit scaling.
    pub shared: SharedOperations,
    /// The heuristics that `GOSCHED_DEBUG` can turn off, by name.
    pub policies: Vec<PolicySnapshot>,
    /// How long goroutines waited to run after being spawned, woken or preempted.
    ///
    /// A busy P times as few as one in 1,024 and weights them to match, so the counts are estimates.
    pub scheduling_latency: Histogram,
    /// How long each of a monitor's looks at its Ps took. While it is busy with one P, it preempts on no other.
    pub monitor_rounds: Histogram,
    /// How long the policy `proc_limit` has kept some Ps out of use.
    pub time_limited: Duration,
    /// Each runtime, oldest first.
    pub runtimes: Vec<RuntimeSnapshot>,
}

/// Goroutines by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Goroutines {
    /// On a P, or on a thread of their own and not in one of our waits.
    pub running: usize,
    /// In a run queue.
    pub runnable: usize,
    /// Parked.
    pub waiting: usize,
    /// Holding a thread without a P, nearly always in a call that does not park.
    pub blocking: usize,
}

impl Goroutines {
    /// In any state.
    pub fn total(&self) -> usize {
        self.running + self.runnable + self.waiting + self.blocking
    }

    /// Each count, with the name of its field.
    pub fn by_state(&self) -> [(&'static str, usize); 4] {
        [("running", self.running), ("runnable", self.runnable), ("waiting", self.waiting), ("blocking", self.blocking)]
    }
}

/// Durations, in buckets that double from 1 µs to 8 s.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    counts: [u64; BUCKETS],
    sum: Duration,
}

impl Histogram {
    fn of(timed: Timed, totals: &Counters) -> Histogram {
        Histogram { counts: totals.buckets(timed), sum: Duration::from_micros(totals.micros(timed)) }
    }

    /// Each bucket's upper bound, and its own count. The last bound is [`Duration::MAX`].
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> + '_ {
        let bounds = (0..BUCKETS - 1).map(|bucket| Duration::from_micros(1 << bucket));
        bounds.chain([Duration::MAX]).zip(self.counts)
    }

    /// How many durations there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of the durations.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// The bound that this fraction of them do not exceed, such as 0.99. None if there are none.
    pub fn quantile(&self, fraction: f64) -> Option<Duration> {
        let rank = ((fraction.min(1.0) * self.count() as f64).ceil() as u64).max(1);
        let mut seen = 0;
        for (bound, count) in self.buckets() {
            seen += count;
            if seen >= rank {
                return Some(bound);
            }
        }
        None
    }
}

/// The figures of one runtime.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RuntimeSnapshot {
    /// Runtimes are numbered from 1, as they start.
    pub id: u32,
    /// Its goroutines.
    pub goroutines: Goroutines,
    /// Its Ps, with a further set for each sandbox or signal mask that its goroutines have inherited. The thread back
    /// end has none.
    pub procs: Vec<ProcSnapshot>,
    /// Its Ms: the threads that goroutines share.
    pub threads: Vec<ThreadSnapshot>,
    /// Its goroutines that have threads of their own.
    pub dedicated_threads: usize,
    /// The runnable goroutines that belong to no P.
    pub global_queue: usize,
    /// Its share of [`Snapshot::stacks`].
    pub stacks: usize,
    /// Its share of [`Snapshot::stack_bytes`].
    pub stack_bytes: usize,
}

impl RuntimeSnapshot {
    fn of(runtime: &Runtime) -> RuntimeSnapshot {
        let gauges = Gauges::of(runtime);
        let with_goroutine =
            |has_proc: bool| gauges.threads.iter().filter(|m| m.has_goroutine && m.proc.is_some() == has_proc).count();
        // The total is exact, so each state gets no more than is left of it.
        let mut left = gauges.goroutines;
        let mut take = |count: usize| {
            let taken = count.min(left);
            left -= taken;
            taken
        };
        let running = take(with_goroutine(true) + gauges.dedicated - gauges.dedicated_waiting);
        let blocking = take(with_goroutine(false));
        let runnable = take(gauges.global_queue + gauges.procs.iter().map(|p| p.queued).sum::<usize>());
        RuntimeSnapshot {
            id: runtime.id(),
            goroutines: Goroutines { running, runnable, waiting: left, blocking },
            procs: gauges.procs.iter().map(ProcSnapshot::of).collect(),
            threads: gauges.threads.iter().map(ThreadSnapshot::of).collect(),
            dedicated_threads: gauges.dedicated,
            global_queue: gauges.global_queue,
            stacks: gauges.slots + gauges.dedicated,
            stack_bytes: gauges.stack_bytes + gauges.dedicated * runtime.config().stack_bytes,
        }
    }
}

/// One P.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ProcSnapshot {
    /// What it is doing.
    pub state: ProcState,
    /// The kernel's id for the thread that has it.
    pub thread: Option<i32>,
    /// The goroutines in its queues.
    pub queue: usize,
    /// Its share of [`Snapshot::switches`].
    pub switches: u64,
}

/// What a P is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProcState {
    /// A thread has it.
    Running,
    /// It has no work.
    Idle,
    /// It has work, and waits for a thread.
    Unstaffed,
}

impl ProcState {
    /// In lower case, as labels have it.
    pub fn name(self) -> &'static str {
        match self {
            ProcState::Running => "running",
            ProcState::Idle => "idle",
            ProcState::Unstaffed => "unstaffed",
        }
    }
}

impl ProcSnapshot {
    fn of(p: &ProcGauges) -> ProcSnapshot {
        let state = match p.state {
            PState::Running => ProcState::Running,
            PState::Idle | PState::Retired => ProcState::Idle,
            PState::NeedsThread => ProcState::Unstaffed,
        };
        ProcSnapshot { state, thread: p.thread.map(|tid| tid.0), queue: p.queued, switches: p.switches }
    }
}

/// One M.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ThreadSnapshot {
    /// The kernel's id for it.
    pub id: i32,
    /// What it is doing.
    pub state: ThreadState,
    /// The index of its P.
    pub proc: Option<usize>,
}

/// What an M is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThreadState {
    /// It has a P, and runs goroutines.
    Running,
    /// It has a P with no work, and looks at the others.
    Searching,
    /// It sleeps until there is work.
    Idle,
    /// A goroutine holds it without a P.
    Blocking,
    /// It sleeps until the goroutine that is pinned to it can run.
    Pinned,
}

impl ThreadState {
    /// In lower case, as labels have it.
    pub fn name(self) -> &'static str {
        match self {
            ThreadState::Running => "running",
            ThreadState::Searching => "searching",
            ThreadState::Idle => "idle",
            ThreadState::Blocking => "blocking",
            ThreadState::Pinned => "pinned",
        }
    }
}

impl ThreadSnapshot {
    fn of(m: &ThreadGauges) -> ThreadSnapshot {
        let state = match m.state {
            MState::Running => ThreadState::Running,
            MState::Searching => ThreadState::Searching,
            MState::Idle | MState::Unused => ThreadState::Idle,
            MState::Detached => ThreadState::Blocking,
            MState::Pinned => ThreadState::Pinned,
        };
        ThreadSnapshot { id: m.tid.0, state, proc: m.proc }
    }
}

/// One heuristic. It only makes programs faster, and `GOSCHED_DEBUG=name=0` turns it off. Any release may add or remove one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PolicySnapshot {
    /// What `GOSCHED_DEBUG` calls it.
    pub name: &'static str,
    /// False if `GOSCHED_DEBUG` has turned it off.
    pub is_on: bool,
    /// How often it has acted.
    pub uses: u64,
}

impl PolicySnapshot {
    fn of(policy: Policy, totals: &Counters) -> PolicySnapshot {
        PolicySnapshot { name: policy.name(), is_on: policy.is_on(), uses: totals.uses_of(policy) }
    }
}
