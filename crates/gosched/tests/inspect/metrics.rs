#![forbid(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use gosched::metrics::{ProcState, ThreadState, snapshot};
use gosched::{chan, go};

use crate::support::{block_thread, eventually, isolated, ms, procs};
use crate::{alone_on_both_back_ends, spin_until};

#[test]
fn goroutines_threads_queues_and_stacks_are_counted_by_state() {
    isolated(procs(1).time_slice(ms(600_000)).stack_size(64 << 10), || {
        for _ in 0..5 {
            go(|| gosched::sleep(ms(1_000_000)));
        }
        go(|| block_thread(ms(1_000_000)));
        eventually(|| (snapshot().goroutines.blocking, snapshot().goroutines.waiting) == (1, 5));
        for _ in 0..3 {
            go(|| ());
        }
        let now = snapshot();
        assert_eq!(now.goroutines.by_state(), [("running", 1), ("runnable", 3), ("waiting", 5), ("blocking", 1)]);
        assert_eq!((now.spawned, now.stacks, now.stack_bytes), (10, 7, (8 << 20) + 6 * (64 << 10)));
        assert!(now.hand_offs >= 1 && now.threads >= 2);
        let p = now.runtimes[0].procs[0];
        let threads = &now.runtimes[0].threads;
        assert_eq!((p.state, p.queue, p.thread), (ProcState::Running, 3, Some(crate::support::os_thread())));
        assert_eq!(threads.iter().filter(|thread| thread.state == ThreadState::Blocking).count(), 1);
    });
}

#[test]
fn counts_outlive_their_runtime() {
    alone_on_both_back_ends(procs(1), || {
        let runtime = procs(2).build().unwrap();
        runtime.run(|| {
            for _ in 0..10 {
                go(|| ()).join().unwrap();
            }
        });
        let before = snapshot();
        assert_eq!((before.runtimes.len(), before.spawned), (2, 12));
        drop(runtime);
        eventually(|| snapshot().runtimes.len() == 1);
        let after = snapshot();
        assert!(after.spawned == 12 && after.switches >= before.switches);
        assert!(after.scheduling_latency.count() >= before.scheduling_latency.count());
    });
}

#[test]
fn steals_and_preemptions_are_counted() {
    isolated(procs(2), || {
        static STOP: AtomicBool = AtomicBool::new(false);
        assert_eq!((snapshot().steals, snapshot().preemptions), (0, 0));
        for _ in 0..3 {
            go(|| spin_until(&STOP));
        }
        eventually(|| snapshot().preemptions >= 2 && snapshot().steals >= 1);
        let shared = snapshot().shared;
        assert!(
            shared.steal_passes >= 1
                && shared.searcher_updates >= 2
                && shared.idle_locks >= 2
                && shared.queue_locks + shared.pool_locks >= 2
        );
    });
}

#[test]
fn latency_shows_a_goroutine_that_was_kept_waiting() {
    isolated(procs(1).time_slice(ms(600_000)), || {
        let kept = go(|| ());
        let start = Instant::now();
        while start.elapsed() < ms(50) {}
        kept.join().unwrap();
        let latency = snapshot().scheduling_latency;
        assert!(latency.quantile(1.0).unwrap() >= ms(50) && latency.sum() >= ms(49), "{latency:?}");
        assert_eq!(latency.buckets().map(|(_, count)| count).sum::<u64>(), latency.count());
        assert_eq!(latency.buckets().last().unwrap().0, Duration::MAX);
    });
}

#[test]
fn sampled_latencies_are_weighted_and_switching_touches_nothing_shared() {
    isolated(procs(1), || {
        const MESSAGES: u64 = 200_000;
        let (tx, rx) = chan::bounded(0);
        let before = snapshot();
        let receiver = go(move || rx.iter().count());
        for n in 0..MESSAGES {
            tx.send(n).unwrap();
        }
        drop(tx);
        receiver.join().unwrap();
        let after = snapshot();
        // Each message wakes one goroutine.
        assert!((MESSAGES / 2..2 * MESSAGES).contains(&after.scheduling_latency.count()), "{after:?}");
        assert!(after.switches - before.switches >= MESSAGES);
        assert!(
            after.shared.idle_locks
                + after.shared.queue_locks
                + after.shared.pool_locks
                + after.shared.searcher_updates
                < MESSAGES / 10,
            "{after:?}"
        );
    });
}
