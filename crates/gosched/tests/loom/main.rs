//! Model checks of the lock-free protocols. The modules below are the shipped files, compiled against loom.
//!
//! `.ci/mutants` checks that some model here fails when any one of their orderings is weakened.
//!
//! Loom runs a model's first thread first, and may never try the other order of a load in that thread and a later
//! thread's load and update of the same word. So the side that only looks belongs in a spawned thread.

// loom ends its threads by unwinding.
#![cfg(panic = "unwind")]
#![allow(dead_code, reason = "the models do not need every method")]

#[path = "../../src/sched/protocol/claim.rs"]
mod claim;
#[path = "../../src/sched/protocol/duty.rs"]
mod duty;
#[path = "../../src/sched/protocol/lease.rs"]
mod lease;
#[path = "../../src/futex/protocol/notices.rs"]
mod notices;
#[path = "../../src/slot/protocol/occupancy.rs"]
mod occupancy;
#[path = "../../src/waitgraph/protocol/ownership.rs"]
mod ownership;
#[path = "../../src/waitgraph/protocol/readers.rs"]
mod readers;
#[path = "../../src/sched/protocol/ring.rs"]
mod ring;
#[path = "../../src/sched/protocol/searchers.rs"]
mod searchers;
#[path = "../../src/sched/protocol/solo.rs"]
mod solo;

mod env;
mod futex_table;
mod guarded;
mod idling;
mod leasing;
mod locking;
mod parking;
mod queueing;
mod reading;
mod soloing;
mod waiting;

/// Explores every execution of `f` that has at most three preemptions.
fn model(f: impl Fn() + Send + Sync + 'static) {
    let start = std::time::Instant::now();
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        assert!(start.elapsed().as_secs() < 120, "the model ran out of time");
        env::prepare();
        f();
    });
}
