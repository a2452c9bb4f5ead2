//! Deterministic tests for ordinary concurrent code: virtual time, and schedules that a seed replays.
//!
//! Inside [`run`], one goroutine runs at a time, and the seed picks the next at every spawn, wake-up, channel
//! operation, [lock of ours](crate::sync) and contended `std` lock. [`Instant`](std::time::Instant),
//! [`SystemTime`](std::time::SystemTime), sleeps and timeouts follow a virtual clock, which jumps when every goroutine
//! waits. `getrandom`, and so `HashMap`'s order and `rand`, follow the seed. The rest of the process is untouched.
//!
//! ```
//! use std::time::{Duration, Instant};
//!
//! gosched::sim::explore(0..100, || {
//!     let start = Instant::now();
//!     let nap = |hours: u64| gosched::go(move || std::thread::sleep(Duration::from_secs(hours * 3600)));
//!     for napper in [nap(1), nap(2)] {
//!         napper.join().unwrap();
//!     }
//!     assert_eq!(start.elapsed(), Duration::from_secs(7200));
//! });
//! ```
//!
//! A run fails, by panicking in the caller, if:
//!
//! - the closure panics, or a goroutine does and nobody joins it;
//! - every goroutine waits and no timer is set, which is a deadlock;
//! - goroutines still wait after the closure has returned and the rest have run on with the clock stopped;
//! - it passes one of [`Builder`]'s limits, as a loop that never ends does;
//! - it depends on something that no seed controls: a socket, a pipe, an OS thread or another runtime;
//! - it waits in `parking_lot`, and the executable has been stripped.
//!
//! Goroutines that are left then are abandoned: they never run again, and keep their memory and their locks.
//!
//! This module needs the Cargo feature `sim`, which belongs under `[dev-dependencies]`, and
//! [`Backend::Goroutines`](crate::Backend::Goroutines). It compiles for every target, but without that back end a run
//! panics.

// `runner` carries out one run, and `report` says why it failed. `portable` stands in where no run can be made.

#![forbid(unsafe_code)]

#[cfg(goroutines)]
mod report;
#[cfg_attr(not(goroutines), path = "portable.rs")]
mod runner;

use std::any::Any;
use std::fmt;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use crate::goroutine::settings::Kind;

const SEED: Kind<u64> = Kind {
    allowed: "a whole number from 0 to 18446744073709551615",
    parse: |text| match text.replace(['_', ','], "") {
        text if text.starts_with("0x") => u64::from_str_radix(&text[2..], 16).ok(),
        text => text.parse().ok(),
    },
};

/// Why a run failed.
enum Failed {
    /// The closure panicked, with this payload.
    Panicked(Box<dyn Any + Send>),
    Other(String),
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failed::Panicked(payload) => write!(f, "it panicked: {}", crate::contain::panic_text(&**payload)),
            Failed::Other(text) => f.write_str(text),
        }
    }
}

/// Runs `f` and all that it spawns in virtual time, on a schedule that depends on `seed` alone.
///
/// ```
/// use std::time::{Duration, SystemTime};
///
/// let woke_at = gosched::sim::run(7, || {
///     std::thread::sleep(Duration::from_secs(60));
///     SystemTime::now()
/// });
/// // The clock starts at midnight UTC on 1 January 2000.
/// assert_eq!(woke_at, SystemTime::UNIX_EPOCH + Duration::from_secs(946_684_860));
/// ```
///
/// # Panics
/// If the run [fails](self), with `f`'s own panic if that is why. Also inside another simulation, and on the thread
/// back end.
#[track_caller]
#[doc(alias = "synctest", alias = "bubble")]
pub fn run<T: Send + 'static>(seed: u64, f: impl FnOnce() -> T + Send + 'static) -> T {
    Builder::new().run(seed, f)
}

/// Runs `f` under each of `seeds`, or only under `GOSCHED_SEED` if that is set.
///
/// ```should_panic
/// use std::sync::Arc;
/// use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
///
/// gosched::sim::explore(0..100, || {
///     let ready = Arc::new(AtomicBool::new(false));
///     let flag = ready.clone();
///     gosched::go(move || flag.store(true, SeqCst));
///     assert!(ready.load(SeqCst), "nothing made us wait for it");
/// });
/// ```
///
/// # Panics
/// At the first run that [fails](self), with a message that names its seed. Also if there are no seeds, and as [`run`]
/// does.
#[track_caller]
pub fn explore(seeds: impl IntoIterator<Item = u64>, f: impl Fn() + Send + Sync + 'static) {
    Builder::new().explore(seeds, f);
}

/// Waits until every other goroutine of the simulation has ended or is blocked. The clock does not move.
///
/// ```
/// gosched::sim::run(1, || {
///     let (tx, rx) = gosched::chan::bounded(0);
///     gosched::go(move || rx.recv());
///     gosched::sim::settle();
///     assert!(tx.try_send("the receiver is waiting by now").is_ok());
/// });
/// ```
///
/// # Panics
/// Outside a simulation.
#[track_caller]
#[doc(alias = "Wait")]
pub fn settle() {
    assert!(runner::settle(), "gosched: `sim::settle` is for the goroutines of a simulation");
}

/// A simulation's limits, which turn a run that would never end into a failure.
///
/// ```
/// let limits = gosched::sim::Builder::new().patience(std::time::Duration::from_secs(60));
/// assert_eq!(limits.run(0, || (1..=10).product::<u32>()), 3_628_800);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Builder {
    max_steps: u64,
    /// How long a goroutine may go without a scheduling point.
    watchdog: Duration,
}

impl Default for Builder {
    fn default() -> Builder {
        Builder { max_steps: 10_000_000, watchdog: Duration::from_secs(5) }
    }
}

impl Builder {
    /// The limits that [`run`] and [`explore`] use.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// How many times one run may choose the next goroutine: ten million by default.
    pub fn max_steps(self, max_steps: u64) -> Builder {
        Builder { max_steps, ..self }
    }

    /// For how much real time a goroutine may compute, or block its thread, between two scheduling points: 5 s by
    /// default. Time spent waiting for a CPU does not count.
    pub fn patience(self, limit: Duration) -> Builder {
        Builder { watchdog: limit, ..self }
    }

    /// Does what [`run`] does, within these limits.
    #[track_caller]
    pub fn run<T: Send + 'static>(self, seed: u64, f: impl FnOnce() -> T + Send + 'static) -> T {
        match runner::run_once(self, seed, f) {
            Ok(value) => value,
            Err(Failed::Panicked(payload)) => {
                eprintln!("gosched: the simulation failed with seed {seed}");
                resume_unwind(payload)
            }
            Err(failed) => panic!("gosched: the simulation failed with seed {seed}: {failed}"),
        }
    }

    /// Does what [`explore`] does, within these limits.
    #[track_caller]
    pub fn explore(self, seeds: impl IntoIterator<Item = u64>, f: impl Fn() + Send + Sync + 'static) {
        let seeds: Box<dyn Iterator<Item = u64>> = match crate::goroutine::expect_started(SEED.read("GOSCHED_SEED")) {
            Some(replayed) => Box::new(std::iter::once(replayed)),
            None => Box::new(seeds.into_iter()),
        };
        let mut seeds = seeds.peekable();
        assert!(seeds.peek().is_some(), "gosched: `sim::explore` was given no seeds, and so would test nothing");
        let f = Arc::new(f);
        for seed in seeds {
            let f = f.clone();
            if let Err(failed) = runner::run_once(self, seed, move || f()) {
                panic!("gosched: the simulation failed with seed {seed} (GOSCHED_SEED={seed} replays it): {failed}");
            }
        }
    }
}

/// What `#[gosched::test(sim)]` expands to.
#[doc(hidden)]
#[track_caller]
pub fn __test<T: std::process::Termination + 'static>(seeds: u64, body: fn() -> T) -> std::process::ExitCode {
    use std::process::ExitCode;
    explore(0..seeds, move || assert!(body().report() == ExitCode::SUCCESS, "the test returned a failure"));
    ExitCode::SUCCESS
}
