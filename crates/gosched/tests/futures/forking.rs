//! Futures and timers in the child of a `fork`.

use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::Duration;

use gosched::{Sleep, after_func, chan, go_async};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

/// The wait status of a child that sleeps in a future, and then calls `f`.
fn status_of_child(f: impl FnOnce() -> bool) -> i32 {
    let mut status = -1;
    // SAFETY: the child never returns.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(30);
            let is_well = go_async(Sleep::new(ms(1))).join().is_ok() && f();
            libc::_exit((!is_well).into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    status
}

#[test]
fn a_child_may_stop_its_parents_timer_and_wake_its_parents_future() {
    alone_on_both_back_ends(procs(2), || {
        let timer = after_func(HOUR, || ());
        let (sender, receiver) = chan::bounded(1);
        let future = go_async(async move { receiver.recv_async().await });
        gosched::sleep(ms(200));
        assert_eq!(status_of_child(|| timer.stop() && sender.send("child").is_ok()), 0);
        assert!(timer.stop());
        sender.send("parent").unwrap();
        assert_eq!(future.join().unwrap(), Ok("parent"));
    });
}

#[test]
fn a_child_has_futures_and_timers_however_busy_its_parents_were() {
    isolated(procs(3), || {
        let pending = after_func(HOUR, || ());
        let stop = AtomicBool::new(false);
        let failure = gosched::scope(|scope| {
            scope.go(|| {
                while !stop.load(Relaxed) {
                    assert!(pin!(Sleep::new(HOUR)).poll(&mut Context::from_waker(Waker::noop())).is_pending());
                    go_async(async {}).join().unwrap();
                }
            });
            let failure = (0..30).map(|_| status_of_child(|| true)).find(|&status| status != 0);
            stop.store(true, Relaxed);
            failure
        });
        assert_eq!(failure, None);
        assert!(pending.stop());
    });
}
