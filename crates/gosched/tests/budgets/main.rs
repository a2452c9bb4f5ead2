//! Budgets for what Ps share, which bound how far a load can scale on a larger machine than this.
//!
//! The loads run slowly, so that Ps keep going to sleep and being woken, which is when they share the most. Each has one
//! budget for every number of Ps. `--nocapture` prints the counts that docs/scaling.md gives.

#[path = "../support/mod.rs"]
mod support;

mod loads;

use std::collections::BTreeMap;
use std::time::Instant;

use gosched::Runtime;
use gosched::metrics::snapshot;
use loads::{CONNECTIONS, NEW_CONNECTIONS, REQUESTS, Service};
use support::{Child, block_thread, ms, procs};

const WIDTHS: [usize; 4] = [2, 16, 64, 192];

/// A count, how many it may be for each request or goroutine, and how many more for each round of the monitor. The second
/// allowance is for what comes with time, of which a busy machine takes more.
///
/// The monitor has one fence a round. The few more are for sweeps of the stacks.
type Budget = (&'static str, f64, f64);

/// At worst, each request wakes an M that then recruits another, and both go back to sleep.
const SERVER: &[Budget] = &[
    ("idle_locks", 5.0, 2.0),
    ("searcher_updates", 7.0, 1.0),
    ("last_looks", 2.0, 0.5),
    ("queue_locks", 2.0, 0.5),
    ("polls", 4.0, 1.0),
    ("fences", 0.01, 1.0),
    ("proc_reads", 0.1, 2.0),
    ("guard_moves", 0.0, 0.0),
    ("limited_ns", 0.0, 0.0),
];

/// Nearly every goroutine starts and ends on its parent's P, and shares nothing.
const FORK_JOIN: &[Budget] = &[
    ("idle_locks", 0.1, 2.0),
    ("searcher_updates", 0.25, 2.0),
    ("last_looks", 0.05, 1.0),
    ("queue_locks", 0.05, 2.0),
    ("polls", 0.0, 0.0),
    ("fences", 0.002, 1.0),
    ("guard_moves", 0.0, 0.0),
];

fn counts() -> BTreeMap<&'static str, u64> {
    let now = snapshot();
    let others = [
        ("guard_moves", now.guard_moves),
        ("hand_offs", now.hand_offs),
        ("limited_ns", now.time_limited.as_nanos() as u64),
        ("rounds", now.monitor_rounds.count()),
    ];
    now.shared.by_kind().chain(others).collect()
}

/// Runs a load of so many requests or goroutines, and returns what it added to each count.
fn hold_to(budgets: &[Budget], units: usize, load: impl FnOnce()) -> BTreeMap<&'static str, u64> {
    let start = Instant::now();
    let stacks = snapshot().stacks;
    let before = counts();
    load();
    let spent: BTreeMap<_, _> = counts().into_iter().map(|(name, count)| (name, count - before[name])).collect();
    let shares: Vec<_> = spent.iter().map(|(name, &n)| format!("{name} {:.3}", n as f64 / units as f64)).collect();
    println!("{}", shares.join(", "));
    // One more round may be under way.
    let rounds = spent["rounds"] + 1;
    for &(name, for_each_unit, for_each_round) in budgets {
        let allowed = for_each_unit * units as f64 + for_each_round * rounds as f64;
        assert!(spent[name] as f64 <= allowed, "{name} is over its budget of {allowed}: {spent:?}");
    }
    // Stacks are swept as time passes, and not as requests come: a few steps for each stack in each second.
    let allowed = 3 * stacks.max(snapshot().stacks) as u64 * (start.elapsed().as_secs() + 1);
    for name in ["page_releases", "pool_locks"] {
        assert!(spent[name] <= allowed, "{name} is over its budget of {allowed}: {spent:?}");
    }
    spent
}

/// Runs `check` on a runtime of each width, alone in a process. It must be the whole of its test.
fn at_every_width(check: fn(&Runtime)) {
    for width in WIDTHS {
        let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env("WIDTH", width.to_string());
        let output = child.run(|| check(&procs(std::env::var("WIDTH").unwrap().parse().unwrap()).build().unwrap()));
        println!("{width} Ps: {}", output.stdout.lines().last().unwrap_or_default());
        output.assert_success();
    }
}

/// A connection uses the epoll set twice: we add it, and the kernel takes it out when it is closed.
fn assert_each_was_added_once(connections: usize) {
    let changes = snapshot().shared.poller_changes as usize;
    // The listener is one more. Without the policy, every wait asks the kernel.
    let is_cached = snapshot().policies.iter().any(|policy| policy.name == "fd_cache" && policy.is_on);
    assert!(
        changes > 0 && (changes <= connections + 1 || !is_cached),
        "{changes} changes for {connections} connections"
    );
}

#[test]
fn requests_with_timeouts() {
    at_every_width(|runtime| {
        let mut service = Service::start(runtime);
        let spent = hold_to(SERVER, REQUESTS, || service.answer_requests());
        assert!(spent["polls"] > 0 && spent["idle_locks"] > 0, "{spent:?}");
        assert_each_was_added_once(CONNECTIONS);
    });
}

#[test]
fn new_connections() {
    at_every_width(|runtime| {
        let mut service = Service::start(runtime);
        hold_to(SERVER, REQUESTS, || service.answer_new_connections());
        assert_each_was_added_once(CONNECTIONS + NEW_CONNECTIONS);
    });
}

#[test]
fn fork_and_join() {
    at_every_width(|runtime| {
        // The first tree makes the threads and the stacks.
        loads::fork_and_join(runtime);
        hold_to(FORK_JOIN, loads::TREE, || loads::fork_and_join(runtime));
    });
}

#[test]
fn requests_that_block_and_compute() {
    at_every_width(|runtime| {
        let mut service = Service::start(runtime);
        let spent = hold_to(SERVER, REQUESTS, || service.answer_slow_requests());
        assert!(spent["hand_offs"] > 0, "{spent:?}");
        assert_each_was_added_once(CONNECTIONS);
    });
}

#[test]
fn one_fence_takes_every_p_that_is_blocked() {
    const GOROUTINES: usize = 400;
    at_every_width(|runtime| {
        let all_block = || {
            gosched::scope(|scope| {
                for _ in 0..GOROUTINES {
                    scope.go(|| block_thread(ms(20)));
                }
            })
        };
        // The first time, each hand-off waits for a new thread.
        runtime.run(all_block);
        hold_to(&[("fences", 0.05, 1.0)], GOROUTINES, || runtime.run(all_block));
    });
}
