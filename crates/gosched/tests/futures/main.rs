//! Stackless goroutines, and the timers and descriptors that they wait for.

#[path = "../support/mod.rs"]
mod support;

mod descriptors;
mod forking;
mod polling;
mod timers;

use std::future::poll_fn;
use std::task::{Poll, Waker};

/// Is pending once, after giving its waker to `keep`.
async fn pend_once(keep: impl FnOnce(Waker)) {
    let mut keep = Some(keep);
    poll_fn(|context| keep.take().map_or(Poll::Ready(()), |keep| (keep(context.waker().clone()), Poll::Pending).1))
        .await;
}

/// Waits until the caller is its runtime's only goroutine.
#[track_caller]
fn eventually_alone() {
    support::eventually(|| gosched::num_goroutines() == 1);
}
