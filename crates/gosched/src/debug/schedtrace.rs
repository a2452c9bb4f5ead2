//! Go's `SCHED` line, printed periodically.

#![forbid(unsafe_code)]

use std::io;
use std::time::Duration;

use crate::metrics::{self, ProcSnapshot, ProcState, RuntimeSnapshot, ThreadState};
use crate::sched::os_thread::helpers;
use crate::sys::clock::Time;
use crate::sys::{futex, text};

pub(super) fn start(period: Duration) -> io::Result<()> {
    let start = Time::real();
    helpers::spawn(c"gosched-sched", move || {
        loop {
            let now = Time::real();
            let runtimes = metrics::snapshot().runtimes;
            for runtime in &runtimes {
                let which = if runtimes.len() > 1 { format!(" runtime={}", runtime.id) } else { String::new() };
                text::print(format!("SCHED {}ms: {}{which}\n", (now - start).as_millis(), figures(runtime)).as_bytes());
            }
            futex::sleep_until(now + period.max(Duration::from_millis(1)));
        }
    })
}

fn figures(runtime: &RuntimeSnapshot) -> String {
    let procs = |state| runtime.procs.iter().filter(|p| p.state == state).count();
    let threads = |state| runtime.threads.iter().filter(|thread| thread.state == state).count();
    let each =
        |figure: fn(&ProcSnapshot) -> u64| runtime.procs.iter().map(|p| format!("{} ", figure(p))).collect::<String>();
    format!(
        "gomaxprocs={} idleprocs={} threads={} spinningthreads={} needspinning={} idlethreads={} runqueue={} [ {}] \
         schedticks=[ {}]",
        runtime.procs.len(),
        procs(ProcState::Idle),
        runtime.threads.len() + runtime.dedicated_threads,
        threads(ThreadState::Searching),
        procs(ProcState::Unstaffed).min(1),
        threads(ThreadState::Idle),
        runtime.global_queue,
        each(|p| p.queue as u64),
        each(|p| p.switches),
    )
}
