//! The run queue, with two cells at first so that it wraps and grows.

use std::ptr::NonNull;
use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;

use crate::guarded::{Guarded, beside};
use crate::model;
use crate::ring::Ring;

/// Loom checks that whoever takes a job sees what was written before it was queued.
struct Job(UnsafeCell<usize>);

type Queue = Ring<Job, 2, 3>;

fn job(number: usize) -> NonNull<Job> {
    let job = Box::new(Job(UnsafeCell::new(0)));
    // SAFETY: nobody else has it yet.
    job.0.with_mut(|cell| unsafe { *cell = number });
    NonNull::from(Box::leak(job))
}

fn run(job: NonNull<Job>) -> usize {
    // SAFETY: jobs are never freed, so that taking one twice fails an assertion instead.
    unsafe { job.as_ref().0.with(|cell| *cell) }
}

fn push(queue: &Queue, number: usize) {
    // SAFETY: each model has one thread that adds to a given queue.
    unsafe { queue.producer() }.push(job(number));
}

/// Queues a woken job as a P does.
fn ready(queue: &Queue, number: usize) {
    let entry = job(number);
    // SAFETY: as in `push`.
    let producer = unsafe { queue.producer() };
    if !producer.put_next(entry) {
        producer.push(entry);
    }
}

fn drain(queue: &Queue) -> Vec<usize> {
    std::iter::from_fn(|| queue.take_next().or_else(|| queue.pop())).map(run).collect()
}

fn steal(victim: &Queue) -> Vec<usize> {
    let own = Queue::new();
    // SAFETY: the queue is this thread's own.
    let count = unsafe { own.producer() }.steal(victim, 2);
    let loot = drain(&own);
    assert_eq!(loot.len(), count);
    loot
}

fn in_background(queue: &Arc<Queue>, f: fn(&Queue) -> Vec<usize>) -> thread::JoinHandle<Vec<usize>> {
    let queue = queue.clone();
    thread::spawn(move || f(&queue))
}

#[track_caller]
fn assert_each_ran_once(count: usize, parts: impl IntoIterator<Item = Vec<usize>>) {
    let mut all: Vec<_> = parts.into_iter().flatten().collect();
    all.sort_unstable();
    assert_eq!(all, (1..=count).collect::<Vec<_>>());
}

#[test]
fn a_thief_races_an_owner_that_wraps_and_grows() {
    model(|| {
        let queue = Arc::new(Queue::new());
        let mut ran = Vec::new();
        for number in 1..=2 {
            push(&queue, number);
        }
        let thief = in_background(&queue, steal);
        ran.extend(queue.pop().map(run));
        for number in 3..=5 {
            push(&queue, number);
        }
        assert_each_ran_once(5, [ran, thief.join().unwrap(), drain(&queue)]);
    });
}

#[test]
fn two_thieves_race_the_owner() {
    model(|| {
        let queue = Arc::new(Queue::new());
        let mut ran = Vec::new();
        for number in 1..=3 {
            push(&queue, number);
        }
        let thieves = [(); 2].map(|()| in_background(&queue, steal));
        ran.extend(queue.pop().map(run));
        let loot = thieves.map(|thief| thief.join().unwrap());
        assert_each_ran_once(3, loot.into_iter().chain([ran, drain(&queue)]));
    });
}

#[test]
fn a_thief_races_the_owner_for_next() {
    model(|| {
        let queue = Arc::new(Queue::new());
        let mut ran = Vec::new();
        let thief = in_background(&queue, |queue| queue.take_next().map(run).into_iter().collect());
        for number in 1..=3 {
            ready(&queue, number);
        }
        ran.extend(queue.take_next().map(run));
        assert_each_ran_once(3, [ran, thief.join().unwrap(), drain(&queue)]);
    });
}

type Take = fn(&Queue) -> Option<NonNull<Job>>;

/// The ways in which an owner takes `next`, and the oldest entry. Nobody else takes in the models that use these.
const OWN_TAKES: [[Take; 2]; 2] = [
    [Queue::take_next, Queue::pop],
    // SAFETY: as above.
    [|queue| unsafe { queue.producer().take_next_alone() }, |queue| unsafe { queue.producer().pop_alone() }],
];

#[test]
fn it_never_looks_empty_while_one_joins_the_ring_and_next_leaves() {
    for [take_next, _] in OWN_TAKES {
        model(move || {
            let queue = Arc::new(Queue::new());
            ready(&queue, 1);
            let observer = in_background(&queue, |queue| {
                assert!(!queue.is_empty());
                Vec::new()
            });
            ready(&queue, 2);
            assert_eq!(take_next(&queue).map(run), Some(1));
            observer.join().unwrap();
        });
    }
}

#[test]
fn at_every_fill_level_a_thief_takes_the_oldest_and_order_is_kept() {
    model(|| {
        let queue = Queue::new();
        for len in [0, 1, 2, 3, 2, 5, 8] {
            for number in 0..len {
                push(&queue, number);
            }
            assert_eq!(queue.backlog(), len);
            assert_eq!(steal(&queue), (0..len.min(2)).collect::<Vec<_>>());
            assert_eq!(drain(&queue), (len.min(2)..len).collect::<Vec<_>>());
        }
    });
}

/// A queue that holds the jobs from 1 to `count`.
fn filled(count: usize) -> Arc<Queue> {
    let queue = Arc::new(Queue::new());
    for number in 1..=count {
        push(&queue, number);
    }
    queue
}

fn pop(queue: &Queue) -> Vec<usize> {
    queue.pop().map(run).into_iter().collect()
}

/// The two ways in which others take from a ring.
const TAKERS: [fn(&Queue) -> Vec<usize>; 2] = [pop, steal];

#[test]
fn a_taker_races_an_owner_that_keeps_emptying_the_ring() {
    for (take, jobs_at_start) in TAKERS.into_iter().flat_map(|take| [(take, 0), (take, 1)]) {
        model(move || {
            let queue = filled(jobs_at_start);
            let taker = in_background(&queue, take);
            let mut ran = Vec::new();
            for number in jobs_at_start + 1..=2 {
                push(&queue, number);
                ran.extend(drain(&queue));
            }
            assert_each_ran_once(2, [ran, taker.join().unwrap()]);
            assert!(queue.is_empty());
        });
    }
}

#[test]
fn a_job_is_stolen_from_its_thief() {
    model(|| {
        let victim = filled(1);
        let own = filled(0);
        let second_thief = in_background(&own, steal);
        // SAFETY: only this thread adds to the queue.
        unsafe { own.producer() }.steal(&victim, 1);
        assert_each_ran_once(1, [second_thief.join().unwrap(), drain(&own)]);
    });
}

/// Loom never lets a load see a later store, as a processor may. So this checks the order that rules that out.
#[test]
fn a_cell_is_reused_only_after_its_taker_has_read_it() {
    let refills: [fn(&Queue); 2] = [
        |queue| push(queue, 3),
        // SAFETY: only the owner adds to the queue.
        |queue| assert_eq!(unsafe { queue.producer() }.steal(&filled(1), 1), 1),
    ];
    for (take, refill) in TAKERS.into_iter().flat_map(|take| refills.map(|refill| (take, refill))) {
        model(move || {
            let queue = Guarded::new(filled(2));
            let owner = beside(&queue, move |queue| {
                refill(queue);
                if queue.capacity() == 2 {
                    queue.write();
                }
            });
            queue.read();
            take(&queue);
            owner.join().unwrap();
        });
    }
}

#[test]
fn only_an_empty_ring_shrinks() {
    model(|| {
        let queue = filled(5);
        // SAFETY: no other thread has the queue.
        let shrink = || unsafe { queue.shrink() };
        shrink();
        assert_eq!(drain(&queue), [1, 2, 3, 4, 5]);
        shrink();
        assert_eq!(queue.capacity(), 2);
        for number in 1..=3 {
            push(&queue, number);
        }
        assert_eq!(drain(&queue), [1, 2, 3]);
    });
}

#[test]
fn a_ring_that_always_holds_a_job_never_looks_empty() {
    for [_, pop] in OWN_TAKES {
        model(move || {
            let queue = Guarded::new(filled(1));
            let observer = beside(&queue, |queue| assert!(!queue.is_empty()));
            push(&queue, 2);
            assert_eq!(pop(&queue).map(run), Some(1));
            observer.join().unwrap();
        });
    }
}

#[test]
fn a_ring_that_grows_never_looks_empty() {
    model(|| {
        let queue = Guarded::new(filled(2));
        let observer = beside(&queue, |queue| assert!(queue.backlog() > 0));
        for number in 3..=5 {
            push(&queue, number);
        }
        observer.join().unwrap();
    });
}
