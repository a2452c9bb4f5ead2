use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use gosched::chan::{self, Receiver, TryRecvError};
use gosched::context::Error::{Canceled, DeadlineExceeded};
use gosched::context::{Cancel, Context};
use gosched::{go, scope, sleep};

use crate::support::{self, TIME_LIMIT, isolated, limited, ms, on_both_back_ends, procs};

fn is_closed(done: &Receiver<()>) -> bool {
    done.try_recv() == Err(TryRecvError::Disconnected)
}

fn cause(ctx: &Context) -> String {
    ctx.cause().unwrap().to_string()
}

#[test]
fn the_background_never_ends() {
    let ctx = Context::background();
    assert_eq!((ctx.err(), ctx.deadline(), ctx.value::<u8>()), (None, None, None));
    assert!(!is_closed(&ctx.done()) && ctx.cause().is_none());
}

#[test]
fn cancelling_wakes_all_descendants_and_no_ancestor() {
    on_both_back_ends(procs(2), || {
        let (root, _cancel) = Context::background().with_cancel();
        let (parent, cancel) = root.with_cancel();
        let (child, _cancel) = parent.with_value(1).with_timeout(TIME_LIMIT);
        let (grandchild, _cancel) = child.with_cancel();
        let waiters = [parent, child, grandchild].map(|ctx| go(move || (ctx.done().recv().is_err(), ctx.err())));
        sleep(ms(5));
        drop(cancel);
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [(true, Some(Canceled)); 3]);
        assert!(root.err().is_none() && !is_closed(&root.done()));
    });
}

#[test]
fn a_deadline_ends_the_context_and_its_children_and_is_never_early() {
    on_both_back_ends(procs(2), || {
        let deadline = Instant::now() + ms(10);
        let (ctx, cancel) = Context::background().with_deadline(deadline);
        let (child, _cancel) = ctx.with_timeout(TIME_LIMIT);
        assert_eq!(child.deadline(), Some(deadline));
        assert!(child.done().recv().is_err() && Instant::now() >= deadline);
        cancel.cancel_with_cause("too late");
        assert_eq!([ctx.err(), child.err()], [Some(DeadlineExceeded); 2]);
        assert_eq!(cause(&ctx), "context deadline exceeded");
        assert_eq!(Context::background().with_timeout(Duration::ZERO).0.err(), Some(DeadlineExceeded));
        assert_eq!(Context::background().with_timeout(Duration::MAX).0.deadline(), None);
    });
}

#[test]
fn a_late_look_finds_whichever_came_first() {
    let (parent, cancel) = Context::background().with_cancel();
    let (early, _cancel) = parent.with_timeout(ms(1));
    let (late, _cancel) = parent.with_timeout(ms(500));
    sleep(ms(2));
    cancel.cancel();
    sleep(ms(500));
    assert_eq!([early.err(), late.err()], [Some(DeadlineExceeded), Some(Canceled)]);
}

#[test]
fn the_first_cause_stays_and_is_inherited() {
    let (parent, cancel_parent) = Context::background().with_cancel();
    let (first, cancel_first) = parent.with_cancel();
    let (second, cancel_second) = parent.with_cancel();
    cancel_first.cancel_with_cause("own");
    cancel_parent.cancel_with_cause("inherited");
    cancel_parent.cancel_with_cause("again");
    cancel_second.cancel_with_cause("late");
    let (born_late, _cancel) = parent.with_cancel();
    assert!(is_closed(&born_late.done()));
    assert_eq!([&first, &parent, &second, &born_late].map(cause), ["own", "inherited", "inherited", "inherited"]);
}

#[test]
fn the_nearest_value_wins_and_outlasts_cancellation() {
    let (ctx, cancel) = Context::background().with_value(1u8).with_value("name").with_timeout(TIME_LIMIT);
    let shadowed = ctx.with_value(2u8);
    let detached = ctx.without_cancel();
    drop(cancel);
    assert_eq!([&ctx, &shadowed, &detached].map(|ctx| ctx.value::<u8>().copied()), [Some(1), Some(2), Some(1)]);
    assert_eq!((shadowed.value::<&str>(), shadowed.value::<u16>()), (Some(&"name"), None));
    assert_eq!((shadowed.err(), detached.err(), detached.deadline()), (Some(Canceled), None, None));
}

#[test]
fn a_receiver_cannot_close_the_done_channel() {
    let (ctx, _cancel) = Context::background().with_cancel();
    assert!(!ctx.done().close() && !is_closed(&ctx.done()));
}

#[test]
fn the_error_and_the_channel_agree_while_cancels_race() {
    support::run(procs(4), || {
        for round in 0..2000 {
            let (parent, cancel) = Context::background().with_cancel();
            let (child, cancel_child) = parent.with_cancel();
            let (leaf, _cancel) = child.with_cancel();
            let done = leaf.done();
            let start = Barrier::new(4);
            scope(|s| {
                for cancel in [&cancel, if round % 2 == 0 { &cancel } else { &cancel_child }] {
                    s.go(|| (start.wait(), cancel.cancel(), assert_eq!(leaf.err(), Some(Canceled))));
                }
                s.go(|| (start.wait(), done.recv().unwrap_err(), assert_eq!(leaf.err(), Some(Canceled))));
                start.wait();
                while leaf.err().is_none() {
                    gosched::yield_now();
                }
                assert!(is_closed(&done));
            });
        }
    });
}

#[test]
fn random_trees_agree_with_a_model() {
    struct Member {
        ctx: Context,
        cancel: Cancel,
        parent: Option<usize>,
        done: Option<Receiver<()>>,
        cause: Option<String>,
    }
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut tree = Vec::<Member>::new();
        for step in 0..150 {
            let chosen = (!tree.is_empty()).then(|| tree.len() - 1 - rng.usize(..tree.len().min(1 + step % 7)));
            match (rng.u8(..40), chosen) {
                (0, Some(at)) => {
                    tree[at].cancel.cancel_with_cause(step.to_string());
                    tree[at].cause.get_or_insert(step.to_string());
                }
                (1..4, Some(at)) => tree[at].done = Some(tree[at].ctx.done()),
                (_, parent) => {
                    let above = parent.map_or_else(Context::background, |parent| tree[parent].ctx.with_value(step));
                    let (ctx, cancel) = if rng.bool() { above.with_cancel() } else { above.with_timeout(TIME_LIMIT) };
                    tree.push(Member { ctx, cancel, parent, done: None, cause: None });
                }
            }
            for at in 0..tree.len() {
                tree[at].cause = tree[at].cause.clone().or_else(|| tree[tree[at].parent?].cause.clone());
            }
        }
        rng.shuffle(&mut tree);
        for member in &tree {
            assert!(member.done.as_ref().is_none_or(|done| is_closed(done) == member.cause.is_some()), "seed {seed}");
            assert_eq!(member.ctx.cause().map(|cause| cause.to_string()), member.cause, "seed {seed}");
        }
    }
}

#[test]
fn deep_chains_cancel_and_drop_on_a_small_stack() {
    support::run(procs(1).stack_size(64 << 10), || {
        for leaf_first in [false, true] {
            let chain = move || {
                let mut ctx = Context::background();
                let mut cancels = Vec::new();
                for depth in 0..100_000 {
                    let (child, cancel) = ctx.with_value(depth).with_cancel();
                    assert_eq!(child.err(), None);
                    cancels.push(cancel);
                    ctx = child;
                }
                let done = ctx.done();
                if leaf_first {
                    cancels.reverse();
                }
                cancels[0].cancel();
                assert!(is_closed(&done));
                drop(cancels);
            };
            go(chain).join().unwrap();
        }
    });
}

#[test]
fn cancelled_children_leave_their_parent() {
    isolated(procs(1), || {
        let (parent, _cancel) = Context::background().with_cancel();
        let waited_on = |children| {
            for _ in 0..children {
                let (child, _cancel) = parent.with_timeout(TIME_LIMIT);
                assert!(!is_closed(&child.done()));
            }
        };
        waited_on(100);
        let before = support::memory();
        waited_on(50_000);
        assert!(support::memory() < before + (2 << 20));
    });
}

#[test]
fn after_func_runs_elsewhere_unless_stopped() {
    limited(|| {
        let (ctx, cancel) = Context::background().with_cancel();
        let (tx, rx) = chan::bounded(0);
        let report = |ctx: &Context, name| {
            let tx = tx.clone();
            ctx.after_func(move || tx.send(name).unwrap())
        };
        let stopped = report(&ctx, "stopped");
        let kept = report(&ctx, "kept");
        assert!(stopped.stop() && !stopped.stop());
        assert!(report(&Context::background(), "never").stop());
        cancel.cancel();
        assert!(!kept.stop());
        report(&ctx, "late");
        let (timed, _cancel) = Context::background().with_timeout(ms(2));
        report(&timed, "timed");
        drop(tx);
        let mut ran: Vec<_> = rx.iter().collect();
        ran.sort();
        assert_eq!(ran, ["kept", "late", "timed"]);
    });
}

#[test]
fn stop_says_truly_whether_it_beat_the_cancel() {
    support::run(procs(2), || {
        let ran = Arc::new(AtomicUsize::new(0));
        let mut stopped = 0;
        for _ in 0..2000 {
            let (ctx, cancel) = Context::background().with_cancel();
            let ran = ran.clone();
            let after = ctx.after_func(move || _ = ran.fetch_add(1, Relaxed));
            go(move || drop(cancel));
            for _ in 0..stopped % 2 {
                gosched::yield_now();
            }
            stopped += usize::from(after.stop());
        }
        support::eventually(|| Arc::strong_count(&ran) == 1);
        assert_eq!(ran.load(Relaxed) + stopped, 2000);
    });
}
