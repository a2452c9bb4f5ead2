//! The patterns that Go programs are made of.

use super::{Entry, MICROSECOND, OPS, all, churn, share};
use bench_harness::{Round, Workload, cpu_ns, millis, ms, ns_per};
use gosched::chan::{self, Receiver, Sender, bounded};
use gosched::context::Context;
use gosched::sync::WaitGroup;
use gosched::{go, scope, select};
use std::hint::black_box;
use std::mem::swap;
use std::time::Instant;

pub const WORKLOADS: &[Entry] = &[
    (Workload::repeated("daisy", 1000, "ns/link"), |n| daisy(n, false)),
    (Workload::repeated("daisy_backwards", 1000, "ns/link"), |n| daisy(n, true)),
    (Workload::repeated("broadcast", 100, "ns/msg"), broadcast),
    (Workload::repeated("funnel", 100, "ns/msg"), |n| funnel(n, 0)),
    (Workload::repeated("funnel_buffered", 100, "ns/msg"), |n| funnel(n, 64)),
    (Workload::repeated("actors", 100, "ns/msg"), actors),
    (Workload::repeated("stencil", 100, "ns/step"), stencil),
    (Workload::repeated("limited", 8, "ns/task"), limited),
    (Workload::repeated("merge_sort", 200_000, "ms"), merge_sort),
    (Workload::repeated("strings", 4, "ns/msg"), strings),
    (Workload::repeated("tickers", 1000, "cpu-ns/tick"), tickers),
    (Workload::repeated("cancel_tree", 1000, "ns/task"), cancel_tree),
    (Workload::repeated("shared_done", 100, "ns/msg"), shared_done),
    (Workload::repeated("requests", 100, "ns/request"), requests),
    (Workload::repeated("deep_stacks", 1000, "ns/task"), deep_stacks),
];

fn daisy(n: u64, backwards: bool) -> Round {
    let (t, (mut first, mut last)) = (Instant::now(), bounded::<u64>(0));
    for _ in 0..n {
        let (mut output, mut input) = bounded(0);
        if backwards {
            swap(&mut first, &mut output)
        } else {
            swap(&mut last, &mut input)
        }
        go(move || output.send(input.recv().unwrap() + 1).unwrap());
    }
    first.send(0).unwrap();
    let total = last.recv().unwrap();
    (ns_per(t, n), total)
}

fn broadcast(n: u64) -> Round {
    let t = Instant::now();
    let (outputs, inputs): (Vec<Sender<u64>>, Vec<_>) = (0..n).map(|_| bounded(4)).unzip();
    go(move || (1..=share(n)).for_each(|i| outputs.iter().for_each(|output| output.send(i).unwrap())));
    let sum = all(n, |task| inputs[task as usize].iter().sum());
    (ns_per(t, n * share(n)), sum)
}

fn funnel(n: u64, capacity: usize) -> Round {
    let (t, (tx, rx)) = (Instant::now(), bounded(capacity));
    for _ in 0..n {
        let tx = tx.clone();
        go(move || (1..=share(n)).for_each(|i| tx.send(i).unwrap()));
    }
    drop(tx);
    let sum = rx.iter().sum();
    (ns_per(t, n * share(n)), sum)
}

fn actors(n: u64) -> Round {
    const TOKENS: u64 = 16;
    const HOPS: u64 = 3 * OPS / TOKENS;
    let (t, (arrive, arrivals)) = (Instant::now(), bounded(TOKENS as usize));
    let (mailboxes, inputs): (Vec<Sender<(u64, u64)>>, Vec<_>) = (0..n).map(|_| bounded(TOKENS as usize)).unzip();
    let post = |seed, hops| mailboxes[(seed % n) as usize].send((seed, hops)).unwrap();
    let act = |input: &Receiver<(u64, u64)>| {
        while let Ok((seed @ 1.., hops)) = input.recv() {
            if hops == HOPS { arrive.send(hops).unwrap() } else { post(churn(seed, 1), hops + 1) }
        }
    };
    let sum = scope(|scope| {
        inputs.iter().for_each(|input| _ = scope.go(move || act(input)));
        (1..=TOKENS).for_each(|seed| post(seed, 0));
        let sum = arrivals.iter().take(TOKENS as usize).sum();
        mailboxes.iter().for_each(|mailbox| mailbox.send((0, 0)).unwrap());
        sum
    });
    (ns_per(t, TOKENS * HOPS), sum)
}

fn stencil(n: u64) -> Round {
    let edges = || -> Vec<_> { (0..n).map(|_| bounded::<u64>(1)).collect() };
    let (t, rightward, leftward, steps) = (Instant::now(), edges(), edges(), share(n) / 4);
    let sum = all(n, |task| {
        let (own, next) = (task as usize, ((task + 1) % n) as usize);
        (0..steps).fold(0, |value, _| {
            rightward[next].0.send(value).unwrap();
            leftward[own].0.send(value).unwrap();
            let around = rightward[own].1.recv().unwrap() + leftward[next].1.recv().unwrap();
            black_box(churn(around, MICROSECOND));
            around / 2 + 1
        })
    });
    (ns_per(t, n * steps), sum)
}

fn limited(n: u64) -> Round {
    let (t, (take, give_back), total) = (Instant::now(), bounded(n as usize), gosched::sync::Mutex::new(0));
    scope(|scope| {
        let (give_back, total) = (&give_back, &total);
        for i in 0..OPS / 4 {
            take.send(()).unwrap();
            scope.go(move || {
                black_box(churn(i, MICROSECOND));
                *total.lock().unwrap() += 1;
                give_back.recv().unwrap();
            });
        }
    });
    (ns_per(t, OPS / 4), total.into_inner().unwrap())
}

fn merge_sort(n: u64) -> Round {
    fn sort(values: &mut [u64], spare: &mut [u64]) {
        if values.len() < 2 {
            return;
        }
        let (middle, is_large) = (values.len() / 2, values.len() > 64);
        let ((left, right), (left_spare, right_spare)) = (values.split_at_mut(middle), spare.split_at_mut(middle));
        if is_large {
            scope(|scope| {
                scope.go(|| sort(left, left_spare));
                sort(right, right_spare);
            });
        } else {
            sort(left, left_spare);
            sort(right, right_spare);
        }
        let (mut i, mut j) = (0, 0);
        for merged in spare.iter_mut() {
            let is_left = j == right.len() || i < left.len() && left[i] <= right[j];
            *merged = if is_left { left[i] } else { right[j] };
            (i, j) = (i + usize::from(is_left), j + usize::from(!is_left));
        }
        values.copy_from_slice(spare);
    }
    let mut values: Vec<_> = (1..=n).map(|i| churn(i, 4) >> 1).collect();
    let (mut spare, t) = (values.clone(), Instant::now());
    sort(&mut values, &mut spare);
    (ms(t), 1 + values.windows(2).filter(|pair| pair[0] < pair[1]).count() as u64)
}

fn strings(n: u64) -> Round {
    let (t, (tx, rx)) = (Instant::now(), bounded(64));
    for _ in 0..n {
        let tx = tx.clone();
        go(move || (0..share(n)).for_each(|i| tx.send(format!("request {i:06} was answered")).unwrap()));
    }
    drop(tx);
    let sum = all(n, |_| rx.iter().map(|line| line.len() as u64).sum());
    (ns_per(t, n * share(n)), sum)
}

fn tickers(n: u64) -> Round {
    const TICKS: usize = 10;
    let before = cpu_ns();
    let sum = all(n, |task| chan::tick(millis(5 + task % 7)).iter().take(TICKS).count() as u64);
    ((cpu_ns() - before) / sum as f64, sum)
}

fn cancel_tree(n: u64) -> Round {
    let (t, (root, cancel), waiting) = (Instant::now(), Context::background().with_cancel(), WaitGroup::new());
    waiting.add(n as usize);
    let sum = all(n + 1, |task| {
        if task == n {
            waiting.wait();
            cancel.cancel();
            return 0;
        }
        let (context, _cancel) = root.with_timeout(millis(60_000));
        waiting.done();
        context.done().recv().unwrap_err();
        context.err().is_some().into()
    });
    (ns_per(t, n), sum)
}

fn shared_done(n: u64) -> Round {
    let (t, (context, cancel), (tx, rx)) = (Instant::now(), Context::background().with_cancel(), bounded(0));
    go(move || {
        (1..=OPS).for_each(|i| tx.send(i).unwrap());
        cancel.cancel();
    });
    let sum = all(n, |_| {
        let (done, mut sum) = (context.done(), 0);
        loop {
            select! {
                recv(rx) -> job => sum += job.unwrap_or(0),
                recv(done) -> _ => return sum,
            }
        }
    });
    (ns_per(t, OPS), sum)
}

fn requests(n: u64) -> Round {
    const BACK_ENDS: u64 = 3;
    let (t, (root, _cancel), each) = (Instant::now(), Context::background().with_cancel(), share(4 * n));
    let serve = |_| {
        let ((context, _cancel), (tx, rx)) = (root.with_timeout(millis(10_000)), bounded(BACK_ENDS as usize));
        for _ in 0..BACK_ENDS {
            let tx = tx.clone();
            go(move || tx.send(1).unwrap());
        }
        let answer = |_| {
            select! {
                recv(rx) -> answer => answer.unwrap(),
                recv(context.done()) -> _ => 0,
            }
        };
        (0..BACK_ENDS).map(answer).sum::<u64>()
    };
    let sum = all(n, |_| (0..each).map(serve).sum());
    (ns_per(t, n * each), sum)
}

fn deep_stacks(n: u64) -> Round {
    #[inline(never)]
    fn descend(depth: u64, bottom: &WaitGroup) -> u64 {
        let frame = black_box([1; 32]);
        if depth == 0 {
            bottom.done();
            bottom.wait();
            return 0;
        }
        descend(depth - 1, bottom) + black_box(&frame)[depth as usize % 32]
    }
    let (t, bottom) = (Instant::now(), WaitGroup::new());
    bottom.add(n as usize);
    let sum = all(n, |_| descend(100, &bottom));
    (ns_per(t, n), sum)
}
