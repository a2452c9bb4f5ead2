//! The workloads of WORKLOADS.md on OS threads and crossbeam-channel. PROCS takes effect only through
//! the CPU affinity the process is started with.

#[path = "../../../../src/stackful.rs"]
mod stackful;
#[path = "../../../../src/std_threads.rs"]
mod std_threads;

use bench_harness::{Args, fib_serial, skip};

fn main() {
    let args = Args::parse(std_threads::workloads());
    let live_threads = match args.workload.name {
        "skynet" | "sleep" | "parked" | "std_thread_parked" | "sieve" => args.n,
        "fib" => 2 * fib_serial(args.n.clamp(8, 40) - 8),
        _ => 0,
    };
    if live_threads > 10_000 {
        skip("could need more than 10,000 live threads");
    }
    if matches!(args.workload.name, "spawn" | "spawn_join") && args.n > 100_000 {
        skip("more than 100,000 thread creations take too long");
    }
    match std_threads::find(args.workload.name) {
        Some(round) => args.measure(round),
        None => stackful::run(&args),
    }
}

mod rt {
    use crossbeam_channel::{Receiver, Sender, select};
    pub use crossbeam_channel::{bounded, bounded as bounded_shared};
    pub use std::net::{TcpListener, TcpStream};
    pub use std::sync::Mutex;
    use std::sync::OnceLock;
    use std::thread::{Builder, JoinHandle};
    pub use std::thread::{sleep, yield_now};

    /// Every live task holds kernel mappings, so `spawn` starts and awaits them in batches.
    pub const SPAWN_BATCH: Option<u64> = Some(900);

    pub fn spawn<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        Builder::new().stack_size(64 << 10).spawn(f).unwrap()
    }

    pub struct Flag(OnceLock<()>);

    impl Flag {
        pub fn new() -> Flag {
            Flag(OnceLock::new())
        }
        pub fn fire(&self) {
            self.0.set(()).unwrap();
        }
        pub fn wait(&self) {
            self.0.wait();
        }
    }

    pub fn self_limiting(capacity: usize) -> (Sender<u64>, Receiver<u64>) {
        bounded(capacity)
    }

    pub fn self_limiting_shared() -> (Sender<u64>, Receiver<u64>) {
        bounded(0)
    }

    pub fn select_sum([a, b, c, d]: [Receiver<u64>; 4], each: u64) -> u64 {
        let next = || {
            select! {
                recv(a) -> v => v,
                recv(b) -> v => v,
                recv(c) -> v => v,
                recv(d) -> v => v,
            }
        };
        (0..4 * each).map(|_| next().unwrap()).sum()
    }

    pub fn blocking_calls(times: u64, call: fn()) {
        (0..times).for_each(|_| call());
    }
}
