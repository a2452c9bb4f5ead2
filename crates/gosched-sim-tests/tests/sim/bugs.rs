//! Twenty bugs that show only under some schedules. Each program is its own twin, with the bug mended if `fixed`.

use std::collections::{HashMap, VecDeque};
use std::panic::catch_unwind;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{self as std_sync, Arc, mpsc};
use std::thread::sleep;

use gosched::context::Context;
use gosched::sync::{Condvar, Mutex, RwLock, Semaphore, WaitGroup};
use gosched::{chan, go, scope, select, sim};

use crate::{SECOND, assert_says, failure};

const SEEDS: u64 = 1000;

fn check(program: fn(bool), symptom: &str) {
    assert_says(&failure(|| sim::explore(0..SEEDS, move || program(false))), symptom);
    let hides = |seed| catch_unwind(|| sim::run(seed, move || program(false))).is_ok();
    assert!((0..SEEDS).any(hides), "any test would find a bug that shows under every schedule");
    sim::explore(0..SEEDS, move || program(true));
}

macro_rules! bugs {
    ($($program:ident: $symptom:literal,)*) => {
        mod finds {$(
            #[test]
            fn $program() {
                super::check(super::$program, $symptom);
            }
        )*}
    };
}

bugs! {
    two_locks_in_opposite_orders: "deadlock",
    five_philosophers: "deadlock",
    std_locks_in_opposite_orders: "deadlock",
    a_second_read_lock_behind_a_writer: "deadlock",
    permits_taken_one_at_a_time: "deadlock",
    a_send_under_a_lock: "deadlock",
    a_cycle_of_full_channels: "deadlock",
    workers_that_feed_their_own_queue: "deadlock",
    a_sender_abandoned_by_a_timeout: "leak",
    senders_abandoned_by_the_first_error: "leak",
    a_signal_sent_before_the_wait: "deadlock",
    a_condition_that_is_not_checked_again: "nothing to take",
    one_signal_for_two_kinds_of_waiter: "deadlock",
    a_done_forgotten_on_an_early_return: "deadlock",
    an_add_made_by_the_goroutine_itself: "returned early",
    a_balance_checked_and_then_spent: "overdrawn",
    a_cache_filled_twice: "loaded twice",
    a_result_published_after_its_announcement: "not there yet",
    a_shutdown_that_overtakes_the_last_jobs: "jobs were lost",
    a_lease_that_is_freed_long_after_it_was_checked: "freed the wrong lease",
}

/// Runs `f(0)` to `f(count - 1)` as goroutines, and waits for them.
fn together(count: usize, f: impl Fn(usize) + Sync) {
    let f = &f;
    scope(|scope| {
        let all: Vec<_> = (0..count).map(|index| scope.go(move || f(index))).collect();
        all.into_iter().for_each(|one| one.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
    });
}

/// Each diner takes the lock on either side, and the last one's wrap round.
fn dine(diners: usize, fixed: bool) {
    let forks: Vec<_> = (0..diners).map(|_| Mutex::new(())).collect();
    together(diners, |diner| {
        let mut order = [diner, (diner + 1) % diners];
        if fixed {
            order.sort();
        }
        drop(order.map(|fork| forks[fork].lock().unwrap()));
    });
}

fn two_locks_in_opposite_orders(fixed: bool) {
    dine(2, fixed);
}

fn five_philosophers(fixed: bool) {
    dine(5, fixed);
}

fn std_locks_in_opposite_orders(fixed: bool) {
    let (accounts, (audit, _trail)) = ([100, 100].map(std_sync::Mutex::new), chan::unbounded());
    together(2, |from| {
        let first = if fixed { 0 } else { from };
        let mut one = accounts[first].lock().unwrap();
        audit.send(from).unwrap();
        std::mem::swap(&mut *one, &mut *accounts[1 - first].lock().unwrap());
    });
}

fn a_second_read_lock_behind_a_writer(fixed: bool) {
    let config = RwLock::new(1);
    scope(|scope| {
        scope.go(|| *config.write().unwrap() += 1);
        let outer = config.read().unwrap();
        assert_eq!(*outer, if fixed { *outer } else { *config.read().unwrap() });
    });
}

fn permits_taken_one_at_a_time(fixed: bool) {
    let (connections, turn) = (Semaphore::new(3), Mutex::new(()));
    together(3, |_| {
        let _turn = fixed.then(|| turn.lock());
        drop([connections.acquire(), connections.acquire()]);
    });
}

fn a_send_under_a_lock(fixed: bool) {
    let (state, (tx, rx)) = (std_sync::Mutex::new(0), chan::bounded(1));
    scope(|scope| {
        scope.go(|| rx.iter().take(3).for_each(|event: u32| *state.lock().unwrap() += event));
        for event in 0..3 {
            let _held = Some(state.lock().unwrap()).filter(|_| !fixed);
            tx.send(event).unwrap();
        }
    });
}

fn a_cycle_of_full_channels(fixed: bool) {
    let inboxes = [(); 3].map(|()| chan::bounded(1));
    together(3, |peer| {
        let (inbox, outbox) = (&inboxes[peer].1, &inboxes[(peer + 1) % 3].0);
        let (mut sent, mut received) = (0, inbox.try_iter().count());
        while sent < 2 {
            if fixed {
                select! { send(outbox, ()) -> _ => sent += 1, recv(inbox) -> _ => received += 1 }
            } else {
                outbox.send(()).unwrap();
                sent += 1;
            }
        }
        inbox.iter().take(2 - received).for_each(drop);
    });
}

fn workers_that_feed_their_own_queue(fixed: bool) {
    let ((tx, rx), left) = (if fixed { chan::unbounded() } else { chan::bounded(2) }, AtomicU32::new(7));
    tx.send(2).unwrap();
    together(2, |_| {
        for depth in &rx {
            (0..2).filter(|_| depth > 0).for_each(|_| tx.send(depth - 1).unwrap());
            if left.fetch_sub(1, SeqCst) == 1 {
                tx.close();
            }
        }
    });
}

/// A client that outlives its calls, and so keeps their channel open.
struct Client<T>(chan::Sender<T>, chan::Receiver<T>);

impl<T: Send + 'static> Client<T> {
    fn new(capacity: usize) -> Arc<Client<T>> {
        let (tx, rx) = chan::bounded(capacity);
        Arc::new(Client(tx, rx))
    }

    fn start(self: &Arc<Self>, call: impl FnOnce() -> T + Send + 'static) {
        let client = self.clone();
        go(move || client.0.send(call()).is_ok());
    }
}

fn a_sender_abandoned_by_a_timeout(fixed: bool) {
    let client = Client::new(usize::from(fixed));
    client.start(|| sleep(SECOND));
    _ = client.1.recv_timeout(SECOND);
}

fn senders_abandoned_by_the_first_error(fixed: bool) {
    let client = Client::new(if fixed { 3 } else { 1 });
    (0..3).for_each(|shard| client.start(move || if shard == 1 { Err(()) } else { Ok(()) }));
    assert!(client.1.iter().take(3).collect::<Result<(), ()>>().is_err());
}

fn a_signal_sent_before_the_wait(fixed: bool) {
    let (ready, lock, changed) = (AtomicBool::new(false), Mutex::new(()), Condvar::new());
    scope(|scope| {
        scope.go(|| {
            let _held = fixed.then(|| lock.lock());
            ready.store(true, SeqCst);
            changed.notify_one();
        });
        let mut held = lock.lock().unwrap();
        while !ready.load(SeqCst) {
            held = changed.wait(held).unwrap();
        }
    });
}

fn a_condition_that_is_not_checked_again(fixed: bool) {
    let (queue, filled) = (std_sync::Mutex::new(VecDeque::new()), std_sync::Condvar::new());
    together(3, |role| {
        if role == 1 {
            return (0..2).for_each(|job| {
                queue.lock().unwrap().push_back(job);
                filled.notify_one();
                sleep(SECOND);
            });
        }
        let mut queue = queue.lock().unwrap();
        while queue.is_empty() {
            queue = filled.wait(queue).unwrap();
            if !fixed {
                break;
            }
        }
        let job = queue.pop_front();
        drop(queue);
        assert!(job.is_some(), "nothing to take");
    });
}

fn one_signal_for_two_kinds_of_waiter(fixed: bool) {
    let (full, changed) = (std_sync::Mutex::new(false), std_sync::Condvar::new());
    together(4, |role| {
        let produces = role < 2;
        *changed.wait_while(full.lock().unwrap(), |full| *full == produces).unwrap() = produces;
        if fixed { changed.notify_all() } else { changed.notify_one() }
    });
}

fn a_done_forgotten_on_an_early_return(fixed: bool) {
    let (group, (context, cancel)) = (WaitGroup::new(), Context::background().with_cancel());
    for _ in 0..3 {
        let (group, context) = (group.clone(), context.clone());
        group.add(1);
        go(move || {
            if context.err().is_some() && !fixed {
                return;
            }
            group.done();
        });
    }
    cancel.cancel();
    group.wait();
}

fn an_add_made_by_the_goroutine_itself(fixed: bool) {
    let (group, finished) = (WaitGroup::new(), AtomicU32::new(0));
    scope(|scope| {
        for _ in 0..3 {
            fixed.then(|| group.add(1));
            scope.go(|| {
                (!fixed).then(|| group.add(1));
                finished.fetch_add(1, SeqCst);
                group.done();
            });
        }
        group.wait();
        assert_eq!(finished.load(SeqCst), 3, "returned early");
    });
}

fn a_balance_checked_and_then_spent(fixed: bool) {
    let balance = Mutex::new(100);
    together(2, |_| {
        if *balance.lock().unwrap() >= 60 {
            let mut balance = balance.lock().unwrap();
            *balance -= if fixed && *balance < 60 { 0 } else { 60 };
        }
    });
    assert_eq!(*balance.lock().unwrap(), 40, "overdrawn");
}

fn a_cache_filled_twice(fixed: bool) {
    let (cache, loads) = (RwLock::new(HashMap::new()), AtomicU32::new(0));
    let load = || loads.fetch_add(1, SeqCst);
    together(3, |_| {
        if !cache.read().unwrap().contains_key("key") {
            let mut cache = cache.write().unwrap();
            if !(fixed && cache.contains_key("key")) {
                cache.insert("key", load());
            }
        }
    });
    assert_eq!(loads.into_inner(), 1, "loaded twice");
}

fn a_result_published_after_its_announcement(fixed: bool) {
    let (result, (tx, rx)) = (std_sync::OnceLock::new(), mpsc::channel());
    scope(|scope| {
        scope.go(|| {
            fixed.then(|| result.set(42));
            tx.send(()).unwrap();
            result.get_or_init(|| 42);
        });
        rx.recv().unwrap();
        assert!(result.get().is_some(), "not there yet");
    });
}

fn a_shutdown_that_overtakes_the_last_jobs(fixed: bool) {
    let ((jobs, queue), (quit, quitting)) = (chan::bounded(4), chan::bounded::<()>(0));
    let worker = go(move || {
        let mut done = 0;
        loop {
            select! {
                recv(queue) -> _ => done += 1,
                recv(quitting) -> _ => return done + if fixed { queue.try_iter().count() } else { 0 },
            }
        }
    });
    (0..3).for_each(|job| jobs.send(job).unwrap());
    drop(quit);
    assert_eq!(worker.join().unwrap(), 3, "jobs were lost");
}

/// The reaper must be held back for forty steps on end, which uniform choice would do once in 10^12 runs.
fn a_lease_that_is_freed_long_after_it_was_checked(fixed: bool) {
    let (holder, journal) = (Mutex::new(Some("old")), Mutex::new(Vec::new()));
    scope(|scope| {
        scope.go(|| {
            if *holder.lock().unwrap() == Some("old") {
                holder.lock().unwrap().take_if(|holder| !fixed || *holder == "old");
            }
        });
        (0..40).for_each(|entry| journal.lock().unwrap().push(entry));
        *holder.lock().unwrap() = Some("new");
    });
    assert_eq!(*holder.lock().unwrap(), Some("new"), "freed the wrong lease");
}
