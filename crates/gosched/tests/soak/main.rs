//! Every feature at once, under a 50 µs slice, round after round.
//!
//! It runs for three seconds, or for `GOSCHED_SOAK_SECONDS`. A lost message fails a sum, a lost destructor fails the
//! count of tokens, and a lost wake-up makes a round run out of time.

#[path = "../support/mod.rs"]
mod support;

mod scenarios;

use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gosched::{Builder, Priority, chan};
use support::{TIME_LIMIT, eventually, memory, procs, threads};

/// A value that counts its living instances.
struct Token(u64);

static TOKENS: AtomicIsize = AtomicIsize::new(0);

impl Token {
    fn new(value: u64) -> Token {
        TOKENS.fetch_add(1, SeqCst);
        Token(value)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        TOKENS.fetch_sub(1, SeqCst);
    }
}

fn any_priority(random: &mut Rng) -> Priority {
    [Priority::Low, Priority::Normal, Priority::Normal, Priority::High][random.usize(..4)]
}

fn round(seed: u64) {
    let mut random = Rng::with_seed(seed);
    gosched::scope(|s| {
        for &(name, scenario) in scenarios::ALL {
            // Priorities cost nothing until one is used, so leave the first rounds without.
            let priority = if seed < 10 { Priority::Normal } else { any_priority(&mut random) };
            let mut random = random.fork();
            Builder::new().name(name).priority(priority).go_scoped(s, move || scenario(&mut random)).unwrap();
        }
    });
}

#[test]
fn nothing_is_lost_and_memory_stays_flat() {
    let seconds = std::env::var("GOSCHED_SOAK_SECONDS").map_or(3, |seconds| seconds.trim().parse().unwrap());
    // The first dump to catch a frame in libc loads its debug information, if installed: 30 MB, at any round.
    backtrace::resolve(libc::getpid as *mut _, |_| ());
    let (start, length) = (Instant::now(), Duration::from_secs(seconds));
    let runtime = procs(3).time_slice(Duration::from_micros(50)).build().unwrap();
    // The least memory in use during each quarter of the run. A leak raises it, and a passing spike does not.
    let (mut floors, mut seed) = ([usize::MAX; 4], 0);
    while start.elapsed() < length {
        let (done, finished) = chan::bounded::<()>(0);
        let this_round = runtime.go(move || (round(seed), drop(done)));
        let ended = finished.recv_timeout(TIME_LIMIT).is_err_and(|error| error.is_disconnected());
        assert!(ended, "round {seed} is stuck:\n{}", gosched::debug::dump());
        assert!(this_round.join().is_ok(), "round {seed} failed");
        eventually(|| TOKENS.load(SeqCst) == 0);
        let floor = &mut floors[((4 * start.elapsed().as_millis() / length.as_millis()) as usize).min(3)];
        *floor = memory().min(*floor);
        seed += 1;
    }
    eventually(|| runtime.run(gosched::num_goroutines) == 1);
    println!("{seed} rounds, {} threads, memory by quarter {floors:?}", threads());
    assert!(floors[3] <= floors[1].saturating_add(32 << 20), "memory grew: {floors:?}");
}
