//! What is done about deadlocks: cycles, which `sync::graph` finds, a process that is all asleep, and long waits.

#[cfg(goroutines)]
mod asleep;
mod report;
#[cfg(goroutines)]
mod stuck;
mod suspects;

#[cfg(goroutines)]
pub(crate) use asleep::Runner;
pub use report::Deadlock;
#[cfg(goroutines)]
pub(super) use stuck::StuckWatch;
pub use suspects::{Suspect, Suspects, suspects};

use super::gather::Stacks;
use crate::OnDeadlock;
use crate::sched::observe::counters::{self, Count};
use crate::sched::{Wait, WaitReason};
use crate::sync::graph;
use crate::sys::clock::Time;
use crate::sys::thread::Tid;

/// Whether only other code in the process can end it.
pub(super) fn needs_a_waker(wait: &Wait) -> bool {
    use WaitReason::*;
    match wait.reason {
        ChanReceive | ChanSend | Select | Join | Scope | Futex | Future | Mutex | RwLockRead | RwLockWrite
        | Condvar | WaitGroup | Semaphore => wait.deadline == Time::NEVER,
        // A sleep that is too long to represent is still somebody's choice.
        Sleep | IoRead | IoWrite | IoPoll | Epoll | Child | Thread | Lookup => false,
    }
}

/// What the detector's thread runs.
pub(crate) fn detect() {
    graph::watch(|| {
        let deadlocked = graph::find_deadlocked();
        if deadlocked.is_empty() {
            return;
        }
        let mut stacks = Stacks::take();
        let mut unwindable = graph::UnwindableStacks::new();
        for caller in deadlocked {
            unwindable.insert(caller, stacks.can_unwind(caller.goroutine, caller.thread.map(Tid)));
        }
        let knots = graph::seize_knots(&unwindable);
        knots.iter().for_each(|_| counters::count(Count::Deadlocks));
        // Every report comes before any unwinding, which may end goroutines that another report names.
        let reports: Vec<_> = knots.iter().map(|knot| Deadlock::of(knot, &mut stacks)).collect();
        reports.iter().for_each(|report| print(&report.to_string()));
        if knots.iter().any(|knot| knot.policy == OnDeadlock::Abort) {
            std::process::abort();
        }
        for (knot, report) in knots.into_iter().zip(reports) {
            knot.unwind(|| Box::new(report.clone()));
        }
    });
}

fn print(report: &str) {
    crate::sys::text::print(format!("gosched: {report}\n").as_bytes());
}
