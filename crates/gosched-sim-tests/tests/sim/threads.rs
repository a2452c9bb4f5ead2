//! `std`'s threads, and the pools that are built on them.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, sleep};
use std::time::Instant;

use gosched::sim::{self, Host};

use crate::{HOUR, SECOND, assert_says, failure, listener_on};

#[gosched::test(sim, seeds = 100, twice)]
fn a_pool_of_threads_works_in_virtual_time() {
    let (start, (submit, jobs)) = (Instant::now(), mpsc::channel::<u32>());
    let jobs = Arc::new(Mutex::new(jobs));
    let start_worker = |number| {
        let jobs = jobs.clone();
        let work = move || {
            assert_eq!(thread::current().name(), Some(&*format!("worker {number}")));
            std::iter::from_fn(|| jobs.lock().unwrap().recv().ok()).inspect(|_| sleep(HOUR)).sum::<u32>()
        };
        thread::Builder::new().name(format!("worker {number}")).spawn(work).unwrap()
    };
    let workers: Vec<_> = (0..4).map(start_worker).collect();
    (1..=8).for_each(|job| submit.send(job).unwrap());
    drop(submit);
    assert_eq!(workers.into_iter().map(|worker| worker.join().unwrap()).sum::<u32>(), 36);
    assert_eq!(start.elapsed(), 2 * HOUR);
}

#[test]
fn the_seed_orders_threads() {
    let first = || {
        let order = Mutex::new(Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| order.lock().unwrap().push('a'));
            scope.spawn(|| order.lock().unwrap().push('b'));
        });
        order.into_inner().unwrap()[0]
    };
    let firsts: String = (0..50).map(|seed| sim::run(seed, first)).collect();
    assert!(firsts.contains('a') && firsts.contains('b'), "{firsts}");
}

#[test]
fn a_threads_randomness_follows_the_seed() {
    let draw = || [(); 2].map(|()| thread::spawn(|| (fastrand::u64(..), rand::random::<u64>())).join().unwrap());
    let [first, second] = sim::run(1, draw);
    assert!(first.0 != second.0 && first.1 != second.1);
    assert_eq!(sim::run(1, draw), [first, second]);
    assert_ne!(sim::run(2, draw)[0].0, first.0);
}

#[test]
fn a_thread_that_never_ends_is_a_leak() {
    let ticking = || drop(thread::spawn(|| gosched::chan::tick(SECOND).iter().count()));
    assert_says(&failure(|| sim::run(0, ticking)), "leak");
}

struct EchoService;

impl r2d2::ManageConnection for EchoService {
    type Connection = TcpStream;
    type Error = io::Error;

    fn connect(&self) -> io::Result<TcpStream> {
        TcpStream::connect("echo:7")
    }

    fn is_valid(&self, stream: &mut TcpStream) -> io::Result<()> {
        stream.write_all(b"?")?;
        stream.read_exact(&mut [0])
    }

    fn has_broken(&self, _: &mut TcpStream) -> bool {
        false
    }
}

#[gosched::test(sim, seeds = 50, twice)]
fn r2d2_replaces_connections_that_were_reset() {
    let (here, there) = (Host::current(), Host::new("echo"));
    let listener = listener_on(&there, 7);
    there.go(move || {
        for client in listener.incoming().map_while(Result::ok) {
            thread::spawn(move || io::copy(&mut &client, &mut &client));
        }
    });
    let pool = r2d2::Pool::builder().max_size(2).connection_timeout(10 * SECOND).build(EchoService).unwrap();
    let ports = || [pool.get(), pool.get()].map(|stream| stream.unwrap().local_addr().unwrap().port());
    let before = ports();

    sim::reset(&here, &there);
    sim::partition(&here, &there);
    let start = Instant::now();
    assert!(pool.get().is_err());
    assert_eq!(start.elapsed(), 10 * SECOND);

    sim::heal(&here, &there);
    assert!(ports().iter().all(|port| !before.contains(port)));
    there.crash();
}
