//! The workloads that read the same for gosched, may and threads. Each of the three programs includes this
//! module and supplies its own primitives as `crate::rt`.

use crate::rt::{self, Mutex, TcpListener, TcpStream, spawn};
use bench_harness::*;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

pub fn run(args: &Args) {
    let (name, procs) = (args.workload.name, args.procs as u64);
    args.measure(|n| spawn(move || round(name, procs, n)).join().unwrap());
}

pub fn round(name: &str, procs: u64, n: u64) -> Round {
    match name {
        "spawn" => spawn_many(n),
        "spawn_join" => spawn_join(n),
        "skynet" => skynet(n),
        "yield" => yields(n),
        "pingpong" => pingpong(n),
        "mpmc" => mpmc(n),
        "select" => select(n),
        "mutex" => mutex(n),
        "sleep" => sleep(n),
        "parked" => parked(n),
        "hog" => hog(procs, n),
        "blocking" => blocking(n, false),
        "blocking_inline" => blocking(n, true),
        "echo" => echo(n),
        "sieve" => sieve(n),
        "fib" => fib(n),
        "http" => serve(n, answer_requests),
        "service" => serve(n, do_jobs),
        "plain_read_write" => on_plain_thread(move || read_write(n)),
        "plain_futex" => on_plain_thread(move || futex_wakes(n)),
        _ => skip("not implemented"),
    }
}

/// A wait group that adds up its tasks' results.
pub struct Group(Tally, rt::Flag);

impl Group {
    pub fn new(tasks: u64) -> &'static Group {
        leak(Group(Tally::new(tasks), rt::Flag::new()))
    }
    pub fn finish(&self, result: u64) {
        if self.0.finish(result) {
            self.1.fire();
        }
    }
    pub fn wait(&self) -> u64 {
        self.1.wait();
        self.0.sum()
    }
}

/// Runs `f(0)` … `f(n-1)` as tasks and returns the sum of their results.
fn all(n: u64, f: impl Fn(u64) -> u64 + Copy + Send + 'static) -> u64 {
    let group = Group::new(n);
    for i in 0..n {
        spawn(move || group.finish(f(i)));
    }
    group.wait()
}

pub fn spawn_many(n: u64) -> Round {
    let t = Instant::now();
    let sum = match rt::SPAWN_BATCH {
        None => all(n, |i| i),
        Some(batch) => {
            (0..n).step_by(batch as usize).map(|first| all((n - first).min(batch), move |i| first + i)).sum()
        }
    };
    (ns_per(t, n), sum)
}

fn spawn_join(n: u64) -> Round {
    let t = Instant::now();
    let sum = (0..n).map(|i| spawn(move || i).join().unwrap()).sum();
    (ns_per(t, n), sum)
}

fn skynet_node(first: u64, size: u64) -> u64 {
    if size == 1 {
        return first;
    }
    let (tx, rx) = rt::self_limiting(10);
    for k in 0..10 {
        let tx = tx.clone();
        spawn(move || tx.send(skynet_node(first + k * size / 10, size / 10)).unwrap());
    }
    (0..10).map(|_| rx.recv().unwrap()).sum()
}

fn skynet(n: u64) -> Round {
    let t = Instant::now();
    let sum = spawn(move || skynet_node(0, n)).join().unwrap();
    (ms(t), sum)
}

fn yields(n: u64) -> Round {
    let t = Instant::now();
    let sum = all(1000, move |_| {
        (0..n).fold(0, |count, _| {
            rt::yield_now();
            count + 1
        })
    });
    (ns_per(t, 1000 * n), sum)
}

fn pingpong(n: u64) -> Round {
    let (t, mut sum) = (Instant::now(), 0);
    let (ping, pinged) = rt::self_limiting(0);
    let (pong, ponged) = rt::self_limiting(0);
    spawn(move || (0..n).for_each(|_| pong.send(pinged.recv().unwrap() + 1).unwrap()));
    for i in 0..n {
        ping.send(i).unwrap();
        sum += ponged.recv().unwrap();
    }
    (ns_per(t, n), sum)
}

fn mpmc(n: u64) -> Round {
    let (t, group) = (Instant::now(), Group::new(4));
    let (tx, rx) = rt::bounded_shared(128);
    for _ in 0..4 {
        let tx = tx.clone();
        spawn(move || (0..n).for_each(|i| tx.send(i).unwrap()));
    }
    for _ in 0..4 {
        let rx = rx.clone();
        spawn(move || group.finish((0..n).map(|_| rx.recv().unwrap()).sum()));
    }
    let sum = group.wait();
    (ns_per(t, 4 * n), sum)
}

fn select(n: u64) -> Round {
    let t = Instant::now();
    let mut keep_open = Vec::new();
    let inputs = [(); 4].map(|()| {
        let (tx, rx) = rt::bounded(128);
        keep_open.push(tx.clone());
        spawn(move || (0..n).for_each(|i| tx.send(i).unwrap()));
        rx
    });
    let sum = rt::select_sum(inputs, n);
    (ns_per(t, 4 * n), sum)
}

fn mutex(n: u64) -> Round {
    let (t, counter) = (Instant::now(), leak(Mutex::new(0)));
    all(1000, move |_| {
        (0..n).for_each(|_| *counter.lock().unwrap() += 1);
        0
    });
    (ns_per(t, 1000 * n), *counter.lock().unwrap())
}

fn sleep(n: u64) -> Round {
    let before = cpu_ns();
    let sum = all(n, |i| (0..10).map(|j| 1 + (i + j) % 10).inspect(|&d| rt::sleep(millis(d))).sum());
    ((cpu_ns() - before) / (10 * n) as f64, sum)
}

fn parked(n: u64) -> Round {
    let (tx, rx) = rt::self_limiting_shared();
    let (group, started) = (Group::new(n), leak(AtomicU64::new(0)));
    let before = memory();
    for _ in 0..n {
        let rx = rx.clone();
        spawn(move || {
            started.fetch_add(1, Relaxed);
            group.finish(rx.recv().unwrap());
        });
    }
    while started.load(Relaxed) < n {
        rt::sleep(millis(1));
    }
    rt::sleep(millis(100));
    let grown = memory() - before;
    (0..n).for_each(|i| tx.send(i).unwrap());
    (grown / n as f64, group.wait())
}

fn hog(procs: u64, n: u64) -> Round {
    let (group, stop) = (Group::new(2 * procs), leak(AtomicBool::new(false)));
    for _ in 0..2 * procs {
        spawn(move || {
            while !stop.load(Relaxed) {}
            group.finish(0);
        });
    }
    let mut late = Vec::new();
    for _ in 0..n {
        let t = Instant::now();
        rt::sleep(millis(1));
        late.push(ns_per(t, 1000) - 1000.0);
    }
    stop.store(true, Relaxed);
    group.wait();
    percentile(99, late)
}

fn blocking(n: u64, inline: bool) -> Round {
    let t = Instant::now();
    let sum = all(2 * n, move |i| {
        if i >= n {
            (0..10).for_each(|_| rt::sleep(millis(5)));
            return 10;
        }
        if inline {
            (0..20).for_each(|_| nanosleep_5ms());
        } else {
            rt::blocking_calls(20, nanosleep_5ms);
        }
        20
    });
    (ms(t), sum)
}

fn echo(n: u64) -> Round {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut pairs = Vec::new();
    for _ in 0..200 {
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let server = listener.accept().unwrap().0;
        client.set_nodelay(true).unwrap();
        server.set_nodelay(true).unwrap();
        pairs.push((client, server));
    }
    let (t, group) = (Instant::now(), Group::new(400));
    for (mut client, mut server) in pairs {
        spawn(move || {
            let (mut sum, mut buf) = (0, [0; 64]);
            for i in 0..n {
                client.write_all(&message(i)).unwrap();
                client.read_exact(&mut buf).unwrap();
                sum += message_number(&buf);
            }
            group.finish(sum);
        });
        spawn(move || {
            let mut buf = [0; 64];
            for _ in 0..n {
                server.read_exact(&mut buf).unwrap();
                server.write_all(&buf).unwrap();
            }
            group.finish(0);
        });
    }
    let sum = group.wait();
    (ns_per(t, 200 * n), sum)
}

/// Gives each connection a task that calls `answer`.
pub fn serve(seconds: u64, answer: impl Fn(TcpStream) -> std::io::Result<()> + Send + Sync + 'static) -> Round {
    let answer = leak(answer);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    http::announce(listener.local_addr().unwrap());
    spawn(move || {
        loop {
            let stream = listener.accept().unwrap().0;
            spawn(move || stream.set_nodelay(true).and_then(|()| answer(stream)));
        }
    });
    rt::sleep(millis(1000 * seconds));
    (seconds as f64, 0)
}

fn answer_requests(mut stream: TcpStream) -> std::io::Result<()> {
    let (mut requests, mut buf) = (http::Requests::default(), [0; 4096]);
    while let got @ 1.. = stream.read(&mut buf)? {
        for _ in 0..requests.completed_by(&buf[..got]) {
            stream.write_all(http::RESPONSE)?;
        }
    }
    Ok(())
}

fn do_jobs(mut stream: TcpStream) -> std::io::Result<()> {
    let mut head = service::Head::default();
    while let got @ 1.. = stream.read(head.room())? {
        if let Some(job) = head.advance(got) {
            job.run();
            stream.write_all(http::RESPONSE)?;
        }
    }
    Ok(())
}

fn sieve(n: u64) -> Round {
    let limit = nth_prime(n);
    let (t, mut sum) = (Instant::now(), 0);
    let (tx, mut last) = rt::bounded(0);
    spawn(move || (2..=limit).for_each(|v| tx.send(v).unwrap()));
    for _ in 0..n {
        let p = last.recv().unwrap();
        sum += p;
        let (tx, rx) = rt::bounded(0);
        let input = std::mem::replace(&mut last, rx);
        spawn(move || {
            while let Ok(v) = input.recv() {
                if v % p != 0 {
                    tx.send(v).unwrap();
                }
            }
        });
    }
    assert!(last.recv().is_err());
    (ms(t), sum)
}

fn fib_task(n: u64) -> u64 {
    if n <= 10 {
        return fib_serial(n);
    }
    let (a, b) = (spawn(move || fib_task(n - 1)), spawn(move || fib_task(n - 2)));
    a.join().unwrap() + b.join().unwrap()
}

fn fib(n: u64) -> Round {
    let t = Instant::now();
    let v = fib_task(n);
    (ms(t), v)
}

/// It is not joined, because a goroutine that joins a thread wakes now and then, on the CPU that is being timed.
fn on_plain_thread(round: impl FnOnce() -> Round + Send + 'static) -> Round {
    let (tx, rx) = std::sync::mpsc::channel();
    std::thread::spawn(move || tx.send(round()));
    rx.recv().unwrap()
}

fn read_write(n: u64) -> Round {
    let ((mut reader, mut writer), mut word) = (std::io::pipe().unwrap(), [0; 8]);
    let t = Instant::now();
    let pass = |i: u64| {
        writer.write_all(&i.to_le_bytes()).unwrap();
        reader.read_exact(&mut word).unwrap();
        u64::from_le_bytes(word)
    };
    let sum = (0..n).map(pass).sum();
    (ns_per(t, 2 * n), sum)
}

/// std's `notify_one` makes the system call whether or not anybody waits.
fn futex_wakes(n: u64) -> Round {
    let (condvar, t) = (std::sync::Condvar::new(), Instant::now());
    let sum = (0..n).inspect(|_| condvar.notify_one()).sum();
    (ns_per(t, n), sum)
}
