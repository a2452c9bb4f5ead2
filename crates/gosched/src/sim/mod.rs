//! Deterministic tests for ordinary concurrent code: virtual time, a simulated network, and schedules that a seed replays.
//!
//! Inside [`run`], one goroutine runs at a time, and the seed picks the next at every spawn, wake-up, channel
//! operation, read or write of a socket, [lock of ours](crate::sync) and contended `std` lock. [`Instant`](std::time::Instant),
//! [`SystemTime`](std::time::SystemTime), sleeps and timeouts follow a virtual clock, which jumps when every goroutine
//! waits. `getrandom`, and so `HashMap`'s order and `rand`, follow the seed. Sockets, pipes and `std`'s threads are
//! simulated too, on [hosts](Host) that a test can [`partition`] and [crash](Host::crash). The rest of the process is
//! untouched. [The guide](crate::guide::testing) has the details.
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
//! - it depends on something that no seed controls: a device, a child process, a descriptor from outside the run, a
//!   C library's thread or another runtime;
//! - it waits in `parking_lot`, and the executable has been stripped.
//!
//! Goroutines that are left then are abandoned: they never run again, and keep their memory and their locks.
//!
//! This module needs the Cargo feature `sim`, which belongs under `[dev-dependencies]`, and
//! [`Backend::Goroutines`](crate::Backend::Goroutines). It compiles for every target, but without that back end a run
//! panics.

// `runner` carries out one run, `report` says why it failed, and `history` compares two. `hosts` is the public face of
// `network`. `portable` stands in where no run can be made.

#![forbid(unsafe_code)]

#[cfg(goroutines)]
mod history;
mod hosts;
#[cfg(goroutines)]
mod network;
#[cfg(goroutines)]
mod report;
#[cfg_attr(not(goroutines), path = "portable.rs")]
mod runner;

use std::any::Any;
use std::fmt;
use std::ops::RangeInclusive;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

pub use self::hosts::{Host, heal, note, partition, reset};
#[cfg(not(goroutines))]
use self::runner as network;
use crate::goroutine::expect_started;
use crate::goroutine::settings::Kind;

const SEED: Kind<u64> = Kind {
    allowed: "a whole number from 0 to 18446744073709551615",
    parse: |text| match text.replace(['_', ','], "") {
        text if text.starts_with("0x") => u64::from_str_radix(&text[2..], 16).ok(),
        text => text.parse().ok(),
    },
};

const SWITCH: Kind<bool> = Kind {
    allowed: "1 or 0",
    parse: |text| match text {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    },
};

struct Failed {
    cause: Cause,
    /// The last that happened on the network, if anything did.
    events: Option<String>,
}

/// Why a run failed.
enum Cause {
    /// The closure panicked, with this payload.
    Panicked(Box<dyn Any + Send>),
    Other(String),
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Cause::Panicked(payload) => write!(f, "it panicked: {}", crate::contain::panic_text(&**payload))?,
            Cause::Other(text) => f.write_str(text.trim_end())?,
        }
        self.events.as_ref().map_or(Ok(()), |events| write!(f, "\n\n{events}"))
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

/// A simulation's settings: its limits, which turn a run that would never end into a failure, and its network.
///
/// Each seed chooses for itself whatever is not set of the network, from calm to rough.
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
    latency: Option<(Duration, Duration)>,
    loss: Option<f64>,
    duplication: Option<f64>,
    short_reads: Option<f64>,
    twice: bool,
}

impl Default for Builder {
    fn default() -> Builder {
        Builder {
            max_steps: 10_000_000,
            watchdog: Duration::from_secs(5),
            latency: None,
            loss: None,
            duplication: None,
            short_reads: None,
            twice: false,
        }
    }
}

impl Builder {
    /// The settings that [`run`] and [`explore`] use.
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

    /// How long a packet takes from one host to another. By default each seed has a longest time of 1, 5 or 20 ms, and a
    /// shortest of a tenth of that.
    ///
    /// # Panics
    /// If the range is empty, or goes beyond a day.
    #[track_caller]
    pub fn latency(self, range: RangeInclusive<Duration>) -> Builder {
        const LONGEST: Duration = Duration::from_secs(24 * 3600);
        assert!(
            !range.is_empty() && *range.end() <= LONGEST,
            "gosched: a latency must go upwards, to at most a day, and {range:?} does not"
        );
        Builder { latency: Some(range.into_inner()), ..self }
    }

    /// The chance that a datagram between two hosts is lost. By default each seed has 0, 0.02 or 0.1.
    ///
    /// # Panics
    /// Unless it is from 0 to 1.
    #[track_caller]
    pub fn loss(self, chance: f64) -> Builder {
        Builder { loss: Some(checked_chance(chance, "loss")), ..self }
    }

    /// The chance that a datagram between two hosts arrives twice. By default each seed has 0, 0.02 or 0.1.
    ///
    /// # Panics
    /// Unless it is from 0 to 1.
    #[track_caller]
    pub fn duplication(self, chance: f64) -> Builder {
        Builder { duplication: Some(checked_chance(chance, "duplication")), ..self }
    }

    /// The chance that a read of a stream socket gets fewer bytes than it could. By default each seed has 0, 0.05, 0.25
    /// or 0.5.
    ///
    /// # Panics
    /// Unless it is from 0 to 1.
    #[track_caller]
    pub fn short_reads(self, chance: f64) -> Builder {
        Builder { short_reads: Some(checked_chance(chance, "short_reads")), ..self }
    }

    /// Whether [`explore`](Self::explore) runs each seed twice, and fails at the first step or network event in which the two
    /// runs differ. `GOSCHED_TWICE=1` turns this on for every test.
    ///
    /// ```should_panic
    /// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    ///
    /// static NEXT_ID: AtomicU32 = AtomicU32::new(0);
    /// gosched::sim::Builder::new().twice(true).explore(0..10, || {
    ///     gosched::sim::note(format_args!("request {}", NEXT_ID.fetch_add(1, Relaxed)));
    /// });
    /// ```
    pub fn twice(self, twice: bool) -> Builder {
        Builder { twice, ..self }
    }

    /// Does what [`run`] does, with these settings.
    ///
    /// # Panics
    /// As [`run`] does. Also with [`twice`](Self::twice), since `f` can be called only once.
    #[track_caller]
    pub fn run<T: Send + 'static>(self, seed: u64, f: impl FnOnce() -> T + Send + 'static) -> T {
        assert!(!self.twice, "gosched: `run` can call its closure only once. For `twice`, use `explore([seed], ..)`");
        match runner::run_once(self, seed, f) {
            Ok(value) => value,
            Err(Failed { cause: Cause::Panicked(payload), events }) => {
                eprintln!("gosched: the simulation failed with seed {seed}");
                if let Some(events) = events {
                    eprintln!("\n{events}");
                }
                resume_unwind(payload)
            }
            Err(failed) => panic!("gosched: the simulation failed with seed {seed}: {failed}"),
        }
    }

    /// Does what [`explore`] does, with these settings.
    #[track_caller]
    pub fn explore(self, seeds: impl IntoIterator<Item = u64>, f: impl Fn() + Send + Sync + 'static) {
        let seeds: Box<dyn Iterator<Item = u64>> = match expect_started(SEED.read("GOSCHED_SEED")) {
            Some(replayed) => Box::new(std::iter::once(replayed)),
            None => Box::new(seeds.into_iter()),
        };
        let mut seeds = seeds.peekable();
        assert!(seeds.peek().is_some(), "gosched: `sim::explore` was given no seeds, and so would test nothing");
        let twice = self.twice || expect_started(SWITCH.read("GOSCHED_TWICE")) == Some(true);
        let f = Arc::new(f);
        for seed in seeds {
            let f = f.clone();
            let run = move || f();
            if let Err(failed) =
                if twice { runner::run_twice(self, seed, run) } else { runner::run_once(self, seed, run) }
            {
                panic!("gosched: the simulation failed with seed {seed} (GOSCHED_SEED={seed} replays it): {failed}");
            }
        }
    }
}

#[track_caller]
fn checked_chance(chance: f64, setting: &str) -> f64 {
    assert!(
        (0.0..=1.0).contains(&chance),
        "gosched: `{setting}` takes a chance from 0 to 1, such as 0.05, and not {chance}"
    );
    chance
}

/// What `#[gosched::test(sim)]` expands to.
#[doc(hidden)]
#[track_caller]
pub fn __test<T: std::process::Termination + 'static>(
    (seeds, twice): (u64, bool),
    body: fn() -> T,
) -> std::process::ExitCode {
    use std::process::ExitCode;
    Builder::new()
        .twice(twice)
        .explore(0..seeds, move || assert!(body().report() == ExitCode::SUCCESS, "the test returned a failure"));
    ExitCode::SUCCESS
}
