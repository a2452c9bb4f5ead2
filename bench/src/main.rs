//! The workloads of WORKLOADS.md on goroutines, through the public API with default settings.

mod counts;
mod stackful;
mod std_threads;
mod wide;

use bench_harness::Args;

fn main() -> std::io::Result<()> {
    let args = Args::parse(wide::workloads().map(|&(workload, _)| workload).chain(std_threads::workloads()));
    let runtime = gosched::Runtime::builder().procs(args.procs).build()?;
    if std::env::var_os("BENCH_WITH_LOW").is_some() {
        let sleep_for_ever = || gosched::sleep(std::time::Duration::MAX);
        gosched::Builder::new().priority(gosched::Priority::Low).go_on(&runtime, sleep_for_ever)?;
    }
    if counts::are_wanted() {
        counts::print_when_asked();
    }
    runtime.run(|| match wide::workloads().find(|(workload, _)| workload.name == args.workload.name) {
        Some(&(_, round)) => args.measure(|n| gosched::go(move || round(n)).join().unwrap()),
        None => match std_threads::find(args.workload.name) {
            Some(round) => {
                gosched::adopt_threads();
                args.measure(round);
            }
            None => stackful::run(&args),
        },
    });
    if counts::are_wanted() {
        counts::print();
    }
    Ok(())
}

/// The primitives that `stackful` is written in.
mod rt {
    use gosched::chan::{Receiver, Sender};
    pub use gosched::chan::{bounded, bounded as bounded_shared, bounded as self_limiting};
    pub use gosched::sync::Mutex;
    pub use gosched::{go as spawn, sleep, yield_now};
    pub use std::net::{TcpListener, TcpStream};

    pub const SPAWN_BATCH: Option<u64> = None;

    pub struct Flag(Sender<()>, Receiver<()>);

    impl Flag {
        pub fn new() -> Flag {
            let (fire, fired) = bounded(1);
            Flag(fire, fired)
        }
        pub fn fire(&self) {
            self.0.send(()).unwrap();
        }
        pub fn wait(&self) {
            self.1.recv().unwrap();
        }
    }

    pub fn self_limiting_shared() -> (Sender<u64>, Receiver<u64>) {
        bounded(0)
    }

    pub fn select_sum([a, b, c, d]: [Receiver<u64>; 4], each: u64) -> u64 {
        let next = || {
            gosched::select! {
                recv(a) -> v => v,
                recv(b) -> v => v,
                recv(c) -> v => v,
                recv(d) -> v => v,
            }
        };
        (0..4 * each).map(|_| next().unwrap()).sum()
    }

    pub fn blocking_calls(times: u64, call: fn()) {
        (0..times).for_each(|_| gosched::blocking(call));
    }
}
