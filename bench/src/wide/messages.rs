//! Other uses of channels.

use super::{Entry, all, count, share};
use crate::stackful::Group;
use bench_harness::{Round, Workload, cpu_ns, millis, ns_per};
use gosched::chan::{self, Receiver, Select, Sender, bounded};
use gosched::{Runtime, go, select};
use std::hint::black_box;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

pub const WORKLOADS: &[Entry] = &[
    (Workload::repeated("big_256", 200_000, "ns/msg"), big::<32>),
    (Workload::repeated("big_4k", 100_000, "ns/msg"), big::<512>),
    (Workload::repeated("replies", 1, "ns/call"), replies),
    (Workload::repeated("timeouts", 10, "cpu-ns/wait"), timeouts),
    (Workload::repeated("select_16", 5000, "ns/msg"), |n| select_16(n, 16)),
    (Workload::repeated("select_16_unbuffered", 5000, "ns/msg"), |n| select_16(n, 0)),
    (Workload::repeated("select_list", 64, "ns/msg"), select_list),
    (Workload::repeated("thread_pingpong", 5000, "ns/roundtrip"), thread_pingpong),
    (Workload::repeated("thread_feed", 100_000, "ns/msg"), thread_feed),
    (Workload::repeated("thread_drain", 100_000, "ns/msg"), thread_drain),
    (Workload::repeated("thread_calls", 4, "ns/call"), thread_calls),
    (Workload::repeated("thread_spawns", 100_000, "ns/task"), thread_spawns),
];

/// A timeout that is never reached.
const PATIENCE: Duration = Duration::from_secs(10);

fn big<const WORDS: usize>(n: u64) -> Round {
    let (t, (tx, rx)) = (Instant::now(), bounded(16));
    go(move || {
        let mut message = [0; WORDS];
        for i in 0..n {
            (message[0], message[WORDS - 1]) = (i, i);
            tx.send(message).unwrap();
        }
    });
    // Without `black_box` the compiler could copy out only the two words that are read.
    let sum = rx.iter().map(|message| black_box(&message)[0] + message[WORDS - 1]).sum();
    (ns_per(t, n), sum)
}

fn replies(n: u64) -> Round {
    let (t, (request, requests)) = (Instant::now(), bounded::<(u64, Sender<u64>)>(64));
    go(move || requests.iter().for_each(|(value, reply)| reply.send(value + 1).unwrap()));
    let call = |i| {
        let (reply, replied) = bounded(1);
        request.send((i, reply)).unwrap();
        replied.recv_timeout(PATIENCE).unwrap()
    };
    let sum = all(n, |_| (0..share(n)).map(call).sum());
    (ns_per(t, n * share(n)), sum)
}

fn timeouts(n: u64) -> Round {
    let (before, waits) = (cpu_ns(), n * share(n));
    let (work, (_never_used, silent)) = (count(waits - waits / 100, 0), bounded(0));
    let wait = |number| {
        let (source, limit) = if number % 100 == 99 { (&silent, millis(1)) } else { (&work, PATIENCE) };
        select! {
            recv(source) -> v => v.unwrap(),
            recv(chan::after(limit)) -> _ => 1,
        }
    };
    let sum = all(n, |task| (0..share(n)).map(|i| wait(task * share(n) + i)).sum());
    ((cpu_ns() - before) / waits as f64, sum)
}

/// Channels that each carry `0..each`, with senders that keep them open afterwards.
fn producers(channels: u64, capacity: usize, each: u64) -> (Vec<Sender<u64>>, Vec<Receiver<u64>>) {
    let start = |_| {
        let (tx, rx) = bounded(capacity);
        let keep_open = tx.clone();
        go(move || (0..each).for_each(|i| tx.send(i).unwrap()));
        (keep_open, rx)
    };
    (0..channels).map(start).unzip()
}

fn select_16(n: u64, capacity: usize) -> Round {
    let (t, (_keep_open, c)) = (Instant::now(), producers(16, capacity, n));
    let next = || {
        select! {
            recv(c[0]) -> v => v,
            recv(c[1]) -> v => v,
            recv(c[2]) -> v => v,
            recv(c[3]) -> v => v,
            recv(c[4]) -> v => v,
            recv(c[5]) -> v => v,
            recv(c[6]) -> v => v,
            recv(c[7]) -> v => v,
            recv(c[8]) -> v => v,
            recv(c[9]) -> v => v,
            recv(c[10]) -> v => v,
            recv(c[11]) -> v => v,
            recv(c[12]) -> v => v,
            recv(c[13]) -> v => v,
            recv(c[14]) -> v => v,
            recv(c[15]) -> v => v,
        }
    };
    let sum = (0..16 * n).map(|_| next().unwrap()).sum();
    (ns_per(t, 16 * n), sum)
}

fn select_list(n: u64) -> Round {
    let (t, each, mut sum) = (Instant::now(), (2048 / n).max(1), 0);
    let (_keep_open, inputs) = producers(n, 1, each);
    let mut select = Select::new();
    for input in &inputs {
        select.recv(input);
    }
    for _ in 0..n * each {
        let chosen = select.select();
        let input = &inputs[chosen.index()];
        sum += chosen.recv(input).unwrap() + 1;
    }
    (ns_per(t, n * each), sum)
}

fn thread_pingpong(n: u64) -> Round {
    let (t, mut sum) = (Instant::now(), 0);
    let ((ping, pinged), (pong, ponged)) = (bounded::<u64>(0), bounded(0));
    thread::spawn(move || pinged.iter().for_each(|v| pong.send(v + 1).unwrap()));
    for i in 0..n {
        ping.send(i).unwrap();
        sum += ponged.recv().unwrap();
    }
    (ns_per(t, n), sum)
}

fn thread_feed(n: u64) -> Round {
    let (t, (tx, rx)) = (Instant::now(), bounded(128));
    thread::spawn(move || (0..n).for_each(|i| tx.send(i).unwrap()));
    let sum = all(8, |_| rx.iter().sum());
    (ns_per(t, n), sum)
}

fn thread_drain(n: u64) -> Round {
    let (t, (tx, rx)) = (Instant::now(), bounded(128));
    let drain = thread::spawn(move || rx.iter().sum());
    all(8, |task| (task..n).step_by(8).map(|i| tx.send(i).map(|()| 0).unwrap()).sum());
    drop(tx);
    let sum = drain.join().unwrap();
    (ns_per(t, n), sum)
}

fn thread_calls(n: u64) -> Round {
    let (t, (request, requests), each) = (Instant::now(), bounded::<(u64, Sender<u64>)>(64), share(20 * n));
    for request in vec![request; n as usize] {
        thread::spawn(move || {
            let (reply, replies) = bounded(1);
            (0..each)
                .fold(0, |value, _| request.send((value, reply.clone())).map(|()| replies.recv().unwrap()).unwrap())
        });
    }
    let calls = requests.iter().map(|(value, reply)| reply.send(value + 1).unwrap()).count();
    (ns_per(t, n * each), calls as u64)
}

fn thread_spawns(n: u64) -> Round {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    let runtime = RUNTIME.get_or_init(|| Runtime::builder().procs(gosched::procs()).build().unwrap());
    let (t, group) = (Instant::now(), Group::new(n));
    thread::spawn(move || (0..n).for_each(|i| _ = runtime.go(move || group.finish(i))));
    let sum = group.wait();
    (ns_per(t, n), sum)
}
