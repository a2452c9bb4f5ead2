//! What is done about deadlocks: cycles, which `sync::graph` finds, a process that is all asleep, and long waits.

mod asleep;
mod report;
mod suspects;

pub(crate) use asleep::Runner;
pub use report::Deadlock;
pub use suspects::{Suspect, Suspects, suspects};

use crate::OnDeadlock;
use crate::sync::graph;

/// What the detector's thread runs.
pub(crate) fn detect() {
    graph::watch(|| {
        let knots = graph::find_knots();
        // Every report comes before any unwinding, which may end goroutines that another report names.
        let reports: Vec<_> = knots.iter().map(Deadlock::of).collect();
        reports.iter().for_each(|report| print(&report.to_string()));
        let aborts = |policy| policy == OnDeadlock::Abort || policy == OnDeadlock::Unwind && cfg!(panic = "abort");
        if knots.iter().any(|knot| aborts(knot.policy)) {
            std::process::abort();
        }
        for (knot, report) in knots.into_iter().zip(reports) {
            knot.unwind(|| Box::new(report.clone()));
        }
    });
}

/// Not through std, whose lock on standard error a deadlocked goroutine may hold.
fn print(report: &str) {
    let text = format!("gosched: {report}\n");
    // SAFETY: it is only written to. If it has been closed, the write fails.
    let (stderr, mut rest) = (unsafe { std::os::fd::BorrowedFd::borrow_raw(libc::STDERR_FILENO) }, text.as_bytes());
    while let Ok(written @ 1..) = rustix::io::retry_on_intr(|| rustix::io::write(stderr, rest)) {
        rest = &rest[written..];
    }
}
