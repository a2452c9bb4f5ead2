//! What a thread gets from its spawner.

use std::io::{ErrorKind, Write};
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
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

fn only_sigpipe() -> libc::sigset_t {
    unsafe {
        let mut mask = std::mem::zeroed();
        libc::sigaddset(&mut mask, libc::SIGPIPE);
        mask
    }
}

fn block_sigpipe() {
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &only_sigpipe(), std::ptr::null_mut()) };
}

fn unblock_sigpipe() {
    unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &only_sigpipe(), std::ptr::null_mut()) };
}

fn write_to_broken_pipe() {
    let (_, mut writer) = std::io::pipe().unwrap();
    assert_eq!(writer.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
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

#[test]
fn a_blocked_sigpipe_reaches_only_the_thread_that_wrote() {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: libc::c_int) {
        HANDLED.fetch_add(1, SeqCst);
    }
    as_on_real_threads(|| {
        unsafe { libc::signal(libc::SIGPIPE, count as *const () as usize) };
        block_sigpipe();
        for _ in 0..10 {
            thread::spawn(write_to_broken_pipe).join().unwrap();
            thread::spawn(unblock_sigpipe).join().unwrap();
        }
        assert_eq!(HANDLED.load(SeqCst), 0);
        let write_and_unblock = || {
            let _pinned = gosched::pin_thread();
            write_to_broken_pipe();
            unblock_sigpipe();
        };
        thread::spawn(write_and_unblock).join().unwrap();
        assert_eq!(HANDLED.swap(0, SeqCst), 1);
    });
}

#[test]
fn each_thread_gets_back_the_blocked_signal_that_it_raised() {
    as_on_real_threads(|| {
        block_sigpipe();
        let everyone = Barrier::new(20);
        let raise_and_take = || unsafe {
            libc::raise(libc::SIGPIPE);
            everyone.wait();
            let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            libc::sigtimedwait(&only_sigpipe(), std::ptr::null_mut(), &no_wait)
        };
        let taken = thread::scope(|scope| [(); 20].map(|()| scope.spawn(raise_and_take)).map(|t| t.join().unwrap()));
        assert_eq!(taken, [libc::SIGPIPE; 20]);
    });
}
