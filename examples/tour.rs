//! Shows what the scheduler does, and prints what it measured.
//!
//! `cargo run --release --example tour`

use gosched::{Backend, Runtime, chan, go, select};
use rustix::thread::{NanosleepRelativeResult, Timespec, nanosleep};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[gosched::main]
fn main() -> io::Result<()> {
    println!("Back end: {:?}. Processors (Ps): {}.", gosched::backend(), gosched::procs());
    a_crowd()?;
    a_pipeline_with_a_timeout();
    real_sockets()?;
    // With a single P, nothing else could run unless the scheduler took that P back.
    let one_p = Runtime::builder().procs(1).build()?;
    one_p.run(a_loop_that_never_yields);
    one_p.run(a_blocking_call);
    Ok(())
}

fn a_crowd() -> io::Result<()> {
    println!("\nGoroutines are cheap");
    // The thread back end gives each goroutine an OS thread, and those are not.
    let size: u64 = if matches!(gosched::backend(), Backend::Goroutines) { 100_000 } else { 1000 };
    let ((arrive, arrivals), (open_gate, gate)) = (chan::unbounded(), chan::bounded::<()>(0));
    let (start, kib_before) = (Instant::now(), memory_kib()?);
    let join_crowd = |i| {
        let (arrive, gate) = (arrive.clone(), gate.clone());
        go(move || {
            arrive.send(()).unwrap();
            gate.recv().unwrap_err();
            i
        })
    };
    let crowd: Vec<_> = (1..=size).map(join_crowd).collect();
    let arrived = arrivals.iter().take(crowd.len()).count();
    println!("  {arrived} goroutines started in {:.0?} and now wait on one channel.", start.elapsed());
    let kib_each = memory_kib()?.saturating_sub(kib_before) as f64 / size as f64;
    println!("  Each takes {kib_each:.1} KiB, and the process has {} OS threads.", status("Threads")?);

    let start = Instant::now();
    drop(open_gate);
    let sum: u64 = crowd.into_iter().map(|goroutine| goroutine.join().unwrap()).sum();
    println!("  Closing the channel ended them in {:.0?}. Their results add up to {sum}.", start.elapsed());
    Ok(())
}

fn a_pipeline_with_a_timeout() {
    println!("\nChannels and select!");
    let ((number, numbers), (square, squares)) = (chan::bounded(0), chan::bounded(0));
    // Each stage ends when its send fails, which is when the next stage has gone.
    let counter = go(move || (1u128..).try_for_each(|n| number.send(n)));
    let squarer = go(move || numbers.iter().try_for_each(|n| square.send(n * n)));

    let (start, timeout) = (Instant::now(), chan::after(Duration::from_millis(200)));
    let (mut count, mut last) = (0, 0);
    loop {
        select! {
            recv(squares) -> square => (count, last) = (count + 1, square.unwrap()),
            recv(timeout) -> _ => break,
        }
    }
    println!("  {count} numbers passed through two unbuffered channels. The last square was {last}.");
    println!("  A timeout of 200ms stopped the pipeline after {:.1?}.", start.elapsed());
    drop(squares);
    for stage in [squarer, counter] {
        stage.join().unwrap().unwrap_err();
    }
}

fn real_sockets() -> io::Result<()> {
    println!("\nBlocking sockets, from std::net");
    // Both ends of each connection must fit in the usual limit of 1,024 open files.
    let (connections, rounds) = (400, 100);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut clients = Vec::new();
    for _ in 0..connections {
        clients.push(TcpStream::connect(listener.local_addr()?)?);
        let mut server = listener.accept()?.0;
        go(move || -> io::Result<()> {
            let mut message = [0; 64];
            loop {
                match server.read(&mut message)? {
                    0 => return Ok(()),
                    len => server.write_all(&message[..len])?,
                }
            }
        });
    }
    gosched::sleep(Duration::from_millis(10));
    println!("  {connections} goroutines wait in `read`, and the process has {} OS threads.", status("Threads")?);

    let start = Instant::now();
    let talk = |mut client: TcpStream| {
        go(move || {
            (0..rounds).try_for_each(|_| client.write_all(b"ping").and_then(|()| client.read_exact(&mut [0; 4])))
        })
    };
    let talkers: Vec<_> = clients.into_iter().map(talk).collect();
    talkers.into_iter().try_for_each(|talker| talker.join().unwrap())?;
    println!("  As many clients made {} round trips with them in {:.0?}.", connections * rounds, start.elapsed());
    Ok(())
}

fn a_loop_that_never_yields() {
    println!("\nPreemption, on one P");
    let spin = |stop: &AtomicBool| while !stop.load(Relaxed) {};
    let (ticks, longest) = ticks_beside(spin);
    println!("  A goroutine spun in a loop with no call and no yield in it.");
    println!("  Another woke from {ticks} sleeps of 1ms meanwhile. The longest took {longest:.1?}.");
}

fn a_blocking_call() {
    println!("\nHand-off, on one P");
    // rustix enters the kernel by itself, so no hook can turn this call into a timer.
    let block = |_: &AtomicBool| {
        let mut left = Timespec { tv_sec: 0, tv_nsec: 300_000_000 };
        while let NanosleepRelativeResult::Interrupted(rest) = nanosleep(&left) {
            left = rest;
        }
    };
    let (ticks, longest) = ticks_beside(block);
    println!("  A goroutine blocked its OS thread in a raw system call for 300ms, without warning.");
    println!("  Another woke from {ticks} sleeps of 1ms meanwhile. The longest took {longest:.1?}.");
}

/// Runs `nuisance` in a goroutine and tells it to stop after 300 ms. Returns how many short sleeps
/// the caller finished in that time, and the longest of them.
fn ticks_beside(nuisance: fn(&AtomicBool)) -> (u32, Duration) {
    let (stop, start) = (AtomicBool::new(false), Instant::now());
    let (mut ticks, mut longest) = (0, Duration::ZERO);
    gosched::scope(|scope| {
        scope.go(|| nuisance(&stop));
        while start.elapsed() < Duration::from_millis(300) {
            let tick = Instant::now();
            gosched::sleep(Duration::from_millis(1));
            (ticks, longest) = (ticks + 1, longest.max(tick.elapsed()));
        }
        stop.store(true, Relaxed);
    });
    (ticks, longest)
}

/// Resident memory, page tables included.
fn memory_kib() -> io::Result<u64> {
    Ok(status("VmRSS")? + status("VmPTE")?)
}

/// A number from the kernel's account of this process.
fn status(field: &str) -> io::Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let number = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok());
    number.ok_or_else(|| io::Error::other(format!("/proc/self/status has no {field}")))
}
