//! The lease: an M and the monitor never both have the P, and they agree on who does.

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;

use crate::guarded::{Guarded, beside};
use crate::lease::{Fence, Lease, Requests};
use crate::model;

struct Shared {
    lease: Lease,
    /// Stands for all that only the P's owner may touch. Loom fails on a race for it.
    uses: UnsafeCell<usize>,
}

// SAFETY: it is what the model checks.
unsafe impl Sync for Shared {}

impl Shared {
    fn use_p(&self) {
        // SAFETY: as above.
        self.uses.with_mut(|uses| unsafe { *uses += 1 });
    }

    /// One entry to the runtime. Returns true if the M still had its P.
    fn visit(&self) -> bool {
        let has_p = !(self.lease.enter() && self.lease.take_requests().any(Requests::REVOKED));
        if has_p {
            self.use_p();
        }
        self.lease.leave();
        has_p
    }
}

fn revoke(lease: &Lease, holds_it: impl FnOnce() -> bool) -> bool {
    let found = lease.begin_revoking();
    lease.finish_revoking(found, &Fence::after([found].into_iter()), Requests::YIELD, holds_it)
}

#[test]
fn the_monitor_races_an_m_that_marks_a_call() {
    // A signal handler may enter the runtime while the mark is still there.
    for ends_the_call in [true, false] {
        model(move || {
            let shared = Arc::new(Shared { lease: Lease::new(), uses: UnsafeCell::new(0) });
            let monitor = thread::spawn({
                let shared = shared.clone();
                move || revoke(&shared.lease, || true).then(|| shared.use_p()).is_some()
            });
            shared.use_p();
            shared.lease.leave();
            shared.lease.begin_call();
            if ends_the_call {
                shared.lease.end_call();
            }
            let kept_so_far = shared.visit();
            let taken = monitor.join().unwrap();
            assert_eq!(kept_so_far && shared.visit(), !taken);
        });
    }
}

#[test]
fn the_monitor_races_an_m_that_enters_twice() {
    model(|| {
        let shared = Arc::new(Shared { lease: Lease::new(), uses: UnsafeCell::new(0) });
        shared.lease.leave();
        let monitor = thread::spawn({
            let shared = shared.clone();
            move || (0..2).any(|_| revoke(&shared.lease, || true)).then(|| shared.use_p()).is_some()
        });
        let kept_so_far = shared.visit() && shared.visit();
        let taken = monitor.join().unwrap();
        assert_eq!(kept_so_far && shared.visit(), !taken);
    });
}

#[test]
fn an_m_sees_what_was_written_for_it_with_a_request() {
    model(|| {
        let lease = Guarded::new(Lease::new());
        let monitor = beside(&lease, |lease| {
            lease.write();
            lease.request(Requests::YIELD);
        });
        if lease.take_requests().any(Requests::YIELD) {
            lease.read();
        }
        monitor.join().unwrap();
    });
}

#[test]
fn an_m_that_lost_its_p_sees_what_the_monitor_noted_first() {
    model(|| {
        let lease = Guarded::new(Lease::new());
        lease.leave();
        let monitor = beside(&lease, |lease| revoke(lease, || lease.write() > 0));
        if lease.enter() && lease.take_requests().any(Requests::REVOKED) {
            lease.read();
        }
        monitor.join().unwrap();
    });
}
