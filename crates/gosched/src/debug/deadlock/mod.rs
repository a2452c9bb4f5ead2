//! What is done about deadlocks: cycles, which `waitgraph` finds, a process that is all asleep, and long waits.
//!
//! | File | Job |
//! |---|---|
//! | `asleep` | Proving that nothing in the process can run again |
//! | `stuck` | Finding that one test's goroutines cannot |
//! | `suspects` | Listing long waits |
//! | `causes` | Grouping long waits by cause |
//! | `report` | The wording of every report |

#[cfg(goroutines)]
mod asleep;
mod causes;
mod report;
#[cfg(goroutines)]
mod stuck;
mod suspects;

#[cfg(goroutines)]
pub(crate) use asleep::Runner;
pub use causes::{Cause, Stuck, StuckGroup, stuck};
pub use report::Deadlock;
#[cfg(goroutines)]
pub(super) use stuck::StuckDetector;
pub use suspects::{Suspect, Suspects, suspects};

use super::gather::Stacks;
use crate::OnDeadlock;
use crate::sched::observe::counters::{self, Count};
use crate::sched::{Wait, WaitReason};
use crate::sys::clock::Time;
use crate::sys::thread::Tid;
use crate::waitgraph;

/// Whether only other code in the process can end this wait.
pub(super) fn needs_a_waker(wait: &Wait) -> bool {
    use WaitReason::*;
    match wait.reason {
        ChanReceive | ChanSend | Select | Join | Scope | Futex | Future | Mutex | RwLockRead | RwLockWrite
        | Condvar | WaitGroup | Semaphore => wait.deadline == Time::NEVER,
        // A sleep that is too long to represent is still somebody's choice.
        Sleep | IoRead | IoWrite | IoPoll | Epoll | Child | Thread | Lookup => false,
        // A monitor ends it, perhaps a moment after the last goroutine has gone.
        Runtime => false,
    }
}

/// What the detector's thread runs.
pub(crate) fn detect() {
    waitgraph::run_detector(|| {
        let deadlocked = waitgraph::find_deadlocked();
        if deadlocked.is_empty() {
            return;
        }
        let mut stacks = Stacks::take();
        let mut unwindable = waitgraph::UnwindableStacks::new();
        for caller in deadlocked {
            unwindable.insert(caller, stacks.can_unwind(caller.goroutine, caller.thread.map(Tid)));
        }
        let cycles = waitgraph::claim_cycles(&unwindable);
        for _ in &cycles {
            counters::count(Count::Deadlocks);
        }
        // SAFETY: every report is made before any cycle is unwound.
        let reports: Vec<_> = cycles.iter().map(|cycle| unsafe { Deadlock::of(cycle, &mut stacks) }).collect();
        for report in &reports {
            print(&report.to_string());
        }
        if cycles.iter().any(|cycle| cycle.policy == OnDeadlock::Abort) {
            std::process::abort();
        }
        for (cycle, report) in cycles.into_iter().zip(reports) {
            cycle.unwind(|| Box::new(report.clone()));
        }
    });
}

fn print(report: &str) {
    crate::sys::text::print(format!("gosched: {report}\n").as_bytes());
}
