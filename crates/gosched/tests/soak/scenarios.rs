//! What a round runs side by side. Each checks its own result.

use std::cell::Cell;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use gosched::context::{Context, Error};
use gosched::sync::{Condvar, Group, Mutex, Pool, RwLock, Semaphore, WaitGroup};
use gosched::{Builder, block_on, blocking, chan, go, scope, select, sleep, yield_now};

use crate::Token;
use crate::support::{block_thread, os_thread, procs};

type Scenario = fn(&mut Rng);

pub const ALL: &[(&str, Scenario)] = &[
    ("messages", messages),
    ("locks", locks),
    ("turns", turns),
    #[cfg(panic = "unwind")]
    ("panics", panics),
    ("cancellation", cancellation),
    ("sockets", sockets),
    ("threads", threads),
    ("computation", computation),
    ("resizing", resizing),
    ("another runtime", another_runtime),
];

fn moment(random: &mut Rng) -> Duration {
    Duration::from_micros(random.u64(1..200))
}

/// Runs `count` copies of `f`, each with its own random numbers, and adds up their results.
fn crowd(count: u64, random: &mut Rng, f: impl Fn(u64, &mut Rng) -> u64 + Sync) -> u64 {
    scope(|s| {
        let start = |(index, mut random)| {
            let f = &f;
            s.go(move || f(index, &mut random))
        };
        let handles: Vec<_> = (0..count).map(|index| (index, random.fork())).map(start).collect();
        handles.into_iter().map(|handle| handle.join().unwrap()).sum()
    })
}

/// Every way of sending races every way of receiving, and timeouts race both.
fn messages(random: &mut Rng) {
    let [(left_tx, left_rx), (right_tx, right_rx)] = [0, random.usize(..4)].map(chan::bounded::<Token>);
    let send = |value, random: &mut Rng| match random.u8(..3) {
        0 => left_tx.send_timeout(Token::new(value), moment(random)).is_ok(),
        1 => block_on(right_tx.send_async(Token::new(value))).is_ok(),
        _ => select! {
            send(left_tx, (yield_now(), Token::new(value)).1) -> sent => sent.is_ok(),
            send(right_tx, Token::new(value)) -> sent => sent.is_ok(),
            default(moment(random)) => false,
        },
    };
    let receive = |random: &mut Rng| match random.u8(..3) {
        0 => right_rx.recv_timeout(moment(random)).ok(),
        _ => select! {
            recv(left_rx) -> token => token.ok(),
            recv(right_rx) -> token => token.ok(),
            recv(chan::after(moment(random))) -> _ => None,
        },
    };
    let received = crowd(8, random, |index, random| {
        let mut one = |value| loop {
            let done = if index % 2 == 0 { send(value, random).then_some(0) } else { receive(random).map(|t| t.0) };
            if let Some(received) = done {
                return received;
            }
        };
        (1..=40).map(&mut one).sum()
    });
    assert_eq!(received, 4 * 820);
}

fn locks(random: &mut Rng) {
    let (ours, shared, std, parking_lot) =
        (Mutex::new(0), RwLock::new(0), std::sync::Mutex::new(0), parking_lot::Mutex::new(0));
    let (permits, inside, pool) = (Semaphore::new(2), AtomicU64::new(0), Pool::new(Vec::<u64>::new));
    crowd(6, random, |index, random| {
        for _ in 0..20 {
            let mut bump =
                |count: &mut u64| *count = (*count, (random.u8(..8) == 0).then(|| sleep(moment(random)))).0 + 1;
            bump(&mut ours.lock().unwrap());
            bump(&mut shared.write().unwrap());
            bump(&mut std.lock().unwrap());
            bump(&mut parking_lot.lock());
            let (_permit, mut buffer, seen) = (permits.acquire(), pool.get(), shared.read().unwrap());
            assert!(inside.fetch_add(1, SeqCst) < 2);
            *buffer = vec![index, *seen];
            yield_now();
            assert_eq!(*buffer, [index, *seen]);
            inside.fetch_sub(1, SeqCst);
        }
        0
    });
    assert_eq!([*ours.lock().unwrap(), *shared.read().unwrap(), *std.lock().unwrap(), *parking_lot.lock()], [120; 4]);
}

/// Each wake-up is needed, so a lost one stops them all.
fn turns(random: &mut Rng) {
    let (ours, std) = ((Mutex::new(0), Condvar::new()), (std::sync::Mutex::new(0), std::sync::Condvar::new()));
    crowd(4, random, |index, _| {
        for mine in (index..60).step_by(4) {
            *ours.1.wait_while(ours.0.lock().unwrap(), |turn| *turn != mine).unwrap() += 1;
            ours.1.notify_all();
            *std.1.wait_while(std.0.lock().unwrap(), |turn| *turn != mine).unwrap() += 1;
            std.1.notify_all();
        }
        0
    });
    assert_eq!((*ours.0.lock().unwrap(), *std.0.lock().unwrap()), (60, 60));
}

#[cfg_attr(panic = "abort", allow(dead_code))]
fn panics(random: &mut Rng) {
    let (group, pause) = (WaitGroup::new(), moment(random));
    let doomed = |token: Token| {
        move || {
            sleep(pause);
            resume_unwind(Box::new(Token::new(token.0)))
        }
    };
    (0..5).for_each(|value| group.go(doomed(Token::new(value))));
    let caught = crowd(10, random, |value, _| {
        drop(go(doomed(Token::new(value))));
        go(doomed(Token::new(value))).join().unwrap_err().downcast::<Token>().unwrap().0
    });
    group.wait();
    assert_eq!(caught, 45);
}

fn cancellation(random: &mut Rng) {
    let (group, pause) = (Group::new(&Context::background()), moment(random));
    for value in 0..6 {
        let (context, token) = (group.context().clone(), Token::new(value));
        group.go(move || {
            let (child, _cancel) = context.with_timeout(Duration::from_secs(3600));
            if token.0 == 3 {
                sleep(pause);
                return Err(token);
            }
            child.done().recv().unwrap_err();
            assert_eq!(child.err(), Some(Error::Canceled));
            Ok(())
        });
    }
    assert_eq!(group.wait().unwrap_err().0, 3);
    let ((mut near, mut far), mut byte) = (UnixStream::pair().unwrap(), [0]);
    let (context, _cancel) = Context::background().with_timeout(moment(random));
    assert_ne!(context.interrupt(|| near.read_exact(&mut byte)).unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(far.write_all(&[7]).unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert_eq!(near.read(&mut byte).unwrap_err().kind(), ErrorKind::ConnectionAborted);
}

fn sockets(random: &mut Rng) {
    crowd(3, random, |_, random| {
        let (near, far) = UnixStream::pair().unwrap();
        let sent: Vec<u8> = (0..=255).cycle().skip(random.usize(..256)).take(random.usize(1..400_000)).collect();
        let mut echoed = vec![0; sent.len()];
        let echo = go(move || std::io::copy(&mut &far, &mut &far).unwrap());
        scope(|s| {
            s.go(|| sent.chunks(1 + sent.len() / 20).for_each(|chunk| (&near).write_all(chunk).unwrap()));
            (&near).read_exact(&mut echoed).unwrap();
        });
        drop(near);
        assert!(echoed == sent && echo.join().unwrap() == sent.len() as u64);
        0
    });
}

/// Goroutines that hold, keep and end OS threads.
fn threads(random: &mut Rng) {
    let (tx, rx) = chan::bounded(0);
    let sum = crowd(7, random, |index, random| {
        let (pause, tx) = (moment(random), tx.clone());
        let send = move || (0..5).for_each(|_| tx.send(Token::new(index)).unwrap());
        match index {
            0 => return rx.iter().take(30).map(|token| token.0).sum(),
            1 => blocking(|| (block_thread(pause), send()).1),
            2 => (block_thread(10 * pause), send()).1,
            3 => std::thread::spawn(send).join().unwrap(),
            4 => Builder::new().os_thread().go(send).unwrap().join().unwrap(),
            5 => (std::mem::forget(gosched::pin_thread()), send()).1,
            _ => {
                let (_pin, thread) = (gosched::pin_thread(), os_thread());
                send();
                assert_eq!(os_thread(), thread);
            }
        }
        0
    });
    assert_eq!(sum, 5 * 21);
}

/// Loops that must be preempted, on thread-locals that must stay theirs and on stacks that grow.
fn computation(random: &mut Rng) {
    thread_local!(static COUNT: Rc<Cell<u64>> = Rc::default());
    fn descend(depth: u64) -> u64 {
        let count = || COUNT.with(|count| std::hint::black_box(count.clone()).set(count.get() + 1));
        (0..20).for_each(|_| count());
        if depth == 0 { 0 } else { gosched::grow_stack(1000 << 10, 2 << 20, || descend(depth - 1)) + 1 }
    }
    crowd(4, random, |_, _| {
        let before = COUNT.with(|count| count.get());
        assert_eq!(descend(999), 999);
        assert_eq!(COUNT.with(|count| (count.get() - before, Rc::strong_count(count))), (20_000, 1));
        0
    });
}

fn resizing(random: &mut Rng) {
    for _ in 0..2 {
        sleep(5 * moment(random));
        // Past 32 Ps, several share a shard of the global queue.
        let procs = [1, 2, 3, 4, 5, 6, 33, 64][random.usize(..8)];
        gosched::set_procs(procs);
        assert_eq!(gosched::procs(), procs);
    }
    assert!(gosched::metrics::snapshot().goroutines.total() > 0);
    if random.u8(..4) == 0 {
        assert!(gosched::debug::dump().to_string().contains("resizing"));
    }
}

/// Its tokens are left in thread-locals, and so are dropped only when it shuts down.
fn another_runtime(random: &mut Rng) {
    thread_local!(static LEFT_BEHIND: Token = Token::new(1));
    let (runtime, mut random) = (procs(random.usize(1..3)).build().unwrap(), random.fork());
    let sum =
        runtime.go(move || crowd(4, &mut random, |_, random| (sleep(moment(random)), LEFT_BEHIND.with(|t| t.0)).1));
    drop(runtime);
    assert_eq!(sum.join().unwrap(), 4);
}
