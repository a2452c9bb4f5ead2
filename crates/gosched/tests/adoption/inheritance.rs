//! What a thread gets from its spawner.

use std::sync::Barrier;
use std::thread::{self, Builder};

use crate::{FEW_THREADS, adopted, as_on_real_threads, support};

/// Whether the caller blocks SIGPIPE, has given up new privileges, and how nice it is.
fn state() -> (bool, bool, i32) {
    unsafe {
        let mut mask = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut mask);
        let is_confined = libc::prctl(libc::PR_GET_NO_NEW_PRIVS, 0usize, 0usize, 0usize, 0usize) == 1;
        (libc::sigismember(&mask, libc::SIGPIPE) == 1, is_confined, libc::getpriority(libc::PRIO_PROCESS, 0))
    }
}

fn block_sigpipe() {
    unsafe {
        let mut mask = std::mem::zeroed();
        libc::sigaddset(&mut mask, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &mask, std::ptr::null_mut());
    }
}

#[test]
fn descendants_inherit_a_sandbox_a_mask_and_a_nice_value_and_others_do_not() {
    as_on_real_threads(|| {
        let before = state();
        let confine = move || {
            block_sigpipe();
            unsafe {
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize);
                libc::setpriority(libc::PRIO_PROCESS, 0, 19);
            }
            assert_eq!(thread::spawn(|| thread::spawn(state).join().unwrap()).join().unwrap(), (true, true, 19));
        };
        thread::spawn(confine).join().unwrap();
        gosched::with_os_threads(|| thread::spawn(confine)).join().unwrap();
        gosched::go(confine).join().unwrap();
        for _ in 0..20 {
            assert_eq!(thread::spawn(state).join().unwrap(), before);
        }
    });
}

#[test]
fn five_hundred_named_workers_under_one_mask_share_a_few_threads() {
    adopted(|| {
        assert!(!thread::spawn(state).join().unwrap().0);
        block_sigpipe();
        let everyone = Barrier::new(501);
        thread::scope(|scope| {
            for number in 0..500 {
                let work = || {
                    everyone.wait();
                    everyone.wait();
                    assert!(state().0);
                };
                Builder::new().name(format!("worker {number}")).spawn_scoped(scope, work).unwrap();
            }
            everyone.wait();
            let threads = support::threads();
            everyone.wait();
            assert!(threads <= FEW_THREADS, "there were {threads} threads");
        });
    });
}
