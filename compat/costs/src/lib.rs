//! Programs that measure what a crate with per-thread state costs on goroutines. Each takes the name of a measurement
//! and prints its figures, one `name value` a line.

pub mod allocation;
#[path = "../../../crates/gosched/tests/support/mod.rs"]
pub mod support;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use gosched::{chan, scope};

/// A name for the command line, and what to run with the count that follows it.
pub type Measurement = (&'static str, fn(usize));

/// Runs the measurement that the command line names, as a main goroutine on two Ps.
pub fn main(measurements: &[Measurement]) -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [name, count] = &arguments[..]
        && let Some(&(_, measure)) = measurements.iter().find(|(known, _)| known == name)
        && let Ok(count @ 1..) = count.parse()
    {
        support::run(support::procs(2), move || measure(count));
        return ExitCode::SUCCESS;
    }
    let names: Vec<_> = measurements.iter().map(|&(name, _)| name).collect();
    eprintln!("arguments: {} COUNT, with a COUNT above zero", names.join("|"));
    ExitCode::FAILURE
}

/// Starts `count` goroutines that each run `body` with their number and a function that parks them. When all are
/// parked it prints their memory and how long they took to start, runs `meanwhile`, and lets them go on.
pub fn crowd(count: usize, body: impl Fn(usize, &dyn Fn()) + Sync, meanwhile: impl FnOnce()) {
    let ((arrive, arrivals), (release, released)) = (chan::bounded(0), chan::bounded::<()>(0));
    let park = || {
        arrive.send(()).unwrap();
        released.recv().unwrap_err();
    };
    let (memory, start, body) = (support::memory(), Instant::now(), &body);
    scope(|s| {
        (0..count).for_each(|number| drop(s.go(move || body(number, &park))));
        arrivals.iter().take(count).for_each(drop);
        println!("ms_to_start {}", start.elapsed().as_millis());
        println!("bytes_each {}", (support::memory() - memory) / count);
        meanwhile();
        drop(release);
    });
}

/// Prints the best of five timings of `work`, which does `operations` of something, in nanoseconds for each.
pub fn time(name: &str, operations: usize, mut work: impl FnMut()) {
    let mut once = || {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    let best: Duration = (0..5).map(|_| once()).min().unwrap();
    println!("ns_{name} {:.1}", best.as_nanos() as f64 / operations as f64);
}
