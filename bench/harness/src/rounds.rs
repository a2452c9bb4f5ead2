//! The command line and the loop of rounds.

use std::num::NonZero;
use std::str::FromStr;
use std::time::{Duration, Instant};

/// A round's value and checksum.
pub type Round = (f64, u64);

/// A workload's name, default size and unit.
#[derive(Clone, Copy)]
pub struct Workload {
    /// Its name on the command line.
    pub name: &'static str,
    n: u64,
    unit: &'static str,
    once: bool,
}

impl Workload {
    /// One that is warmed up and then repeated.
    pub const fn repeated(name: &'static str, n: u64, unit: &'static str) -> Workload {
        Workload { name, n, unit, once: false }
    }

    /// One that runs a single round, with no warm-up.
    pub const fn once(name: &'static str, n: u64, unit: &'static str) -> Workload {
        Workload { name, n, unit, once: true }
    }
}

/// The workloads that every program knows.
const COMMON: &[Workload] = &[
    Workload::repeated("spawn", 1_000_000, "ns/task"),
    Workload::repeated("spawn_join", 200_000, "ns/op"),
    Workload::repeated("skynet", 1_000_000, "ms"),
    Workload::repeated("yield", 1000, "ns/yield"),
    Workload::repeated("pingpong", 200_000, "ns/roundtrip"),
    Workload::repeated("mpmc", 250_000, "ns/msg"),
    Workload::repeated("select", 250_000, "ns/msg"),
    Workload::repeated("mutex", 1000, "ns/op"),
    Workload::repeated("sleep", 100_000, "cpu-ns/sleep"),
    Workload::once("parked", 100_000, "bytes/task"),
    Workload::once("hog", 200, "us-p99"),
    Workload::repeated("blocking", 64, "ms"),
    Workload::repeated("blocking_inline", 64, "ms"),
    Workload::repeated("echo", 500, "ns/roundtrip"),
    Workload::repeated("sieve", 3000, "ms"),
    Workload::repeated("fib", 30, "ms"),
    Workload::once("http", 10, "s"),
    Workload::once("service", 10, "s"),
    Workload::repeated("plain_read_write", 20_000, "ns/call"),
    Workload::repeated("plain_futex", 50_000, "ns/call"),
];

/// `WORKLOAD PROCS [N]`.
pub struct Args {
    /// What to run.
    pub workload: Workload,
    /// The number of worker threads.
    pub procs: usize,
    /// The size of a round.
    pub n: u64,
}

impl Args {
    /// Reads the command line of a program that has the common workloads and `extra`.
    pub fn parse(extra: impl IntoIterator<Item = Workload>) -> Args {
        let known: Vec<Workload> = COMMON.iter().copied().chain(extra).collect();
        let args: Vec<String> = std::env::args().collect();
        if !matches!(args.len(), 3 | 4) {
            let names: Vec<&str> = known.iter().map(|w| w.name).collect();
            refuse(&format!("usage: PROG WORKLOAD PROCS [N]\nworkloads: {}", names.join(" ")));
        }
        // A task's panic must fail the run, not leave the driver waiting for ever.
        std::panic::set_hook(Box::new(|info| {
            eprintln!("{}", info.to_string().replace('\n', " "));
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(101) }
        }));
        let Some(&workload) = known.iter().find(|w| w.name == args[1]) else { skip("unknown workload") };
        let procs = positive::<NonZero<usize>>("PROCS", &args[2]).get();
        let n = args.get(3).map_or(workload.n, |n| positive::<NonZero<u64>>("N", n).get());
        Args { workload, procs, n }
    }

    /// Warms up, runs the measured rounds and prints the result.
    pub fn measure(&self, round: impl Fn(u64) -> Round) {
        let Args { workload: Workload { name, unit, once, .. }, procs, n } = *self;
        if !once {
            round(if name == "fib" { n.saturating_sub(5) } else { n / 10 }.max(1));
        }
        let start = Instant::now();
        let (mut total, check) = round(n);
        let mut rounds = 1.0;
        while !once && start.elapsed() < Duration::from_millis(300) {
            let (v, c) = round(n);
            assert_eq!(c, check, "rounds disagree");
            total += v;
            rounds += 1.0;
        }
        let value = total / rounds;
        println!(
            r#"{{"workload":"{name}","procs":{procs},"n":{n},"value":{value:.3},"unit":"{unit}","check":{check}}}"#
        );
    }
}

/// Ends the program, saying that it cannot run the workload.
pub fn skip(reason: &str) -> ! {
    println!(r#"{{"skipped":"{reason}"}}"#);
    std::process::exit(0)
}

fn positive<T: FromStr>(name: &str, text: &str) -> T {
    let number = text.replace(['_', ','], "").parse();
    number.unwrap_or_else(|_| refuse(&format!("{name} must be a positive whole number, not {text:?}")))
}

fn refuse(message: &str) -> ! {
    eprintln!("{message}");
    std::process::exit(2)
}
