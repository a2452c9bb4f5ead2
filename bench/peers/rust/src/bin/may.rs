//! The workloads of WORKLOADS.md on may's stackful coroutines.

#[path = "../../../../src/stackful.rs"]
mod stackful;

fn main() {
    let args = bench_harness::Args::parse([]);
    // The pool is filled at start-up and reused in FIFO order, so it is large only where that helps.
    let pool = match args.workload.name {
        "skynet" | "sleep" | "fib" => 30_000,
        "parked" => 1,
        _ => 1000,
    };
    may::config().set_workers(args.procs).set_pool_capacity(pool);
    stackful::run(&args);
}

mod rt {
    use may::coroutine::JoinHandle;
    pub use may::coroutine::{sleep, yield_now};
    pub use may::net::{TcpListener, TcpStream};
    pub use may::sync::{Mutex, SyncFlag as Flag};
    use may::sync::{Semphore, mpmc, mpsc};
    use std::sync::Arc;
    use std::sync::mpsc::{RecvError, SendError};

    /// Every live task holds kernel mappings, so `spawn` starts and awaits them in batches.
    pub const SPAWN_BATCH: Option<u64> = Some(900);

    pub fn spawn<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        may::go!(f)
    }

    /// A channel whose length the workload already bounds.
    pub fn self_limiting(_capacity: usize) -> (mpsc::Sender<u64>, mpsc::Receiver<u64>) {
        mpsc::channel()
    }

    pub fn self_limiting_shared() -> (mpmc::Sender<u64>, mpmc::Receiver<u64>) {
        mpmc::channel()
    }

    /// One end of an unbounded channel, with a semaphore that counts the free slots.
    #[derive(Clone)]
    pub struct Bounded<End>(End, Arc<Semphore>);

    macro_rules! bounded {
        ($name:ident, $kind:ident) => {
            pub fn $name(capacity: usize) -> (Bounded<$kind::Sender<u64>>, Bounded<$kind::Receiver<u64>>) {
                let (tx, rx) = $kind::channel();
                let free = Arc::new(Semphore::new(capacity.max(1)));
                (Bounded(tx, free.clone()), Bounded(rx, free))
            }
            impl Bounded<$kind::Sender<u64>> {
                pub fn send(&self, v: u64) -> Result<(), SendError<u64>> {
                    self.1.wait();
                    self.0.send(v)
                }
            }
            impl Bounded<$kind::Receiver<u64>> {
                pub fn recv(&self) -> Result<u64, RecvError> {
                    self.0.recv().inspect(|_| self.1.post())
                }
            }
        };
    }
    bounded!(bounded, mpsc);
    bounded!(bounded_shared, mpmc);

    /// A long-lived completion queue: `may::select!` would spawn four coroutines per message.
    pub fn select_sum(inputs: [Bounded<mpsc::Receiver<u64>>; 4], each: u64) -> u64 {
        may::cqueue::scope(|queue| {
            for (token, rx) in inputs.into_iter().enumerate() {
                may::go!(queue, token, move |events| {
                    (0..each).for_each(|_| events.send(rx.recv().unwrap() as usize))
                });
            }
            (0..4 * each).map(|_| queue.poll(None).unwrap().extra as u64).sum()
        })
    }

    /// may has no pool for blocking calls, so each is handed to a helper thread.
    pub fn blocking_calls(times: u64, call: fn()) {
        let (request, requests) = std::sync::mpsc::channel();
        let (reply, replies) = mpsc::channel();
        std::thread::spawn(move || requests.iter().for_each(|()| reply.send(call()).unwrap()));
        for _ in 0..times {
            request.send(()).unwrap();
            replies.recv().unwrap();
        }
    }
}
