//! Command line, round loop and measurements shared by the Rust programs. See WORKLOADS.md.

pub mod http;
mod rounds;
pub mod service;

pub use rounds::{Args, Round, Workload, skip};

use rustix::thread::{NanosleepRelativeResult, Timespec, nanosleep};
use rustix::time::{ClockId, clock_gettime};
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::{Duration, Instant};

/// `ms` milliseconds.
pub fn millis(ms: u64) -> Duration {
    Duration::from_millis(ms)
}

/// The nanoseconds since `t`, shared out over `ops` operations.
pub fn ns_per(t: Instant, ops: u64) -> f64 {
    t.elapsed().as_nanos() as f64 / ops as f64
}

/// The milliseconds since `t`.
pub fn ms(t: Instant) -> f64 {
    ns_per(t, 1_000_000)
}

/// Shares one small value per round between tasks without reference counting.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// The counting half of a wait group, with a sum of the tasks' results.
pub struct Tally {
    left: AtomicU64,
    sum: AtomicU64,
}

impl Tally {
    /// Expects `tasks` results.
    pub fn new(tasks: u64) -> Tally {
        Tally { left: tasks.into(), sum: 0.into() }
    }

    /// Records one task's result; true for the last task.
    pub fn finish(&self, result: u64) -> bool {
        self.sum.fetch_add(result, Relaxed);
        // Pairs with itself in the other tasks, so that the last one sees every addition.
        self.left.fetch_sub(1, AcqRel) == 1
    }

    /// The sum of the results so far.
    pub fn sum(&self) -> u64 {
        self.sum.load(Relaxed)
    }
}

/// The process's user and system CPU time.
pub fn cpu_ns() -> f64 {
    let t = clock_gettime(ClockId::ProcessCPUTime);
    t.tv_sec as f64 * 1e9 + t.tv_nsec as f64
}

/// The process's resident bytes, page tables included.
pub fn memory() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let lines = status.lines().filter(|l| l.starts_with("VmRSS:") || l.starts_with("VmPTE:"));
    lines.map(|l| 1024.0 * l.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()).sum()
}

/// The steps of [`churn`] that take about a microsecond.
pub const MICROSECOND: u64 = 600;

/// Xorshift: each step needs the last, so neither compiler can shorten it and both run it equally fast.
#[inline(never)]
pub fn churn(mut x: u64, steps: u64) -> u64 {
    for _ in 0..steps {
        x ^= x << 13;
        x ^= x >> 7;
        x ^= x << 17;
    }
    x
}

/// Blocks the OS thread. rustix makes the system call itself, so no runtime can turn it into a timer.
pub fn block_for(time: Duration) {
    let mut left = Timespec::try_from(time).unwrap();
    while let NanosleepRelativeResult::Interrupted(rest) = nanosleep(&left) {
        left = rest;
    }
}

/// The call that the `blocking` workloads make.
pub fn nanosleep_5ms() {
    block_for(millis(5));
}

/// The smallest sample that is no less than `percent` per cent of them, checked by their count.
pub fn percentile(percent: usize, mut samples: Vec<f64>) -> Round {
    samples.sort_by(f64::total_cmp);
    (samples[(percent * samples.len()).div_ceil(100) - 1], samples.len() as u64)
}

/// The `n`-th prime, counting from 1.
pub fn nth_prime(n: u64) -> u64 {
    let is_prime = |p: &u64| (2..).take_while(|d| d * d <= *p).all(|d| !p.is_multiple_of(d));
    (2..).filter(is_prime).nth(n as usize - 1).unwrap()
}

/// Fibonacci by plain recursion.
pub fn fib_serial(n: u64) -> u64 {
    if n < 2 { n } else { fib_serial(n - 1) + fib_serial(n - 2) }
}

/// How many simulations there are in a round of `sim_echo`, since seeds schedule in different ways.
pub const ECHO_SEEDS: u64 = 8;

/// Message `i` of `echo`.
pub fn message(i: u64) -> [u8; 64] {
    let mut buf = [0; 64];
    buf[..8].copy_from_slice(&i.to_le_bytes());
    buf
}

/// The inverse of [`message`].
pub fn message_number(buf: &[u8; 64]) -> u64 {
    u64::from_le_bytes(buf[..8].try_into().unwrap())
}
