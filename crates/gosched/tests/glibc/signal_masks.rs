//! Programs that block signals and wait for them. No thread of the runtime's may take one in their place.

use std::ffi::c_int;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use gosched::{Builder, Runtime, chan, go, sleep};
use libc::{SIG_BLOCK, SIG_UNBLOCK, SIGTERM};

use crate::in_slots;
use crate::support::{Child, eventually, ms, procs};

static HANDLED: AtomicUsize = AtomicUsize::new(0);

fn only_sigterm() -> libc::sigset_t {
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, SIGTERM);
        set
    }
}

fn change_mask(how: c_int) {
    assert_eq!(unsafe { libc::pthread_sigmask(how, &only_sigterm(), null_mut()) }, 0);
}

fn is_blocked() -> bool {
    unsafe {
        let mut mask = std::mem::zeroed();
        libc::pthread_sigmask(SIG_BLOCK, std::ptr::null(), &mut mask);
        libc::sigismember(&mask, SIGTERM) == 1
    }
}

fn send() {
    assert_eq!(unsafe { libc::kill(libc::getpid(), SIGTERM) }, 0);
}

fn take() {
    let mut signal = 0;
    assert_eq!((unsafe { libc::sigwait(&only_sigterm(), &mut signal) }, signal), (0, SIGTERM));
}

fn handle() {
    extern "C" fn count(_: c_int) {
        HANDLED.fetch_add(1, SeqCst);
    }
    unsafe { libc::signal(SIGTERM, count as *const () as usize) };
}

/// Leaves the runtime with several idle threads.
fn make_threads() {
    in_slots(6, |_| gosched::blocking(|| crate::support::block_thread(ms(5))));
}

/// Runs `program` on each back end, on the only thread of its process that does not block SIGTERM.
fn as_whole_program(program: fn(&Runtime)) {
    change_mask(SIG_BLOCK);
    for backend in ["goroutines", "threads"] {
        let output = Child::new().env("GOSCHED_BACKEND", backend).run(|| {
            change_mask(SIG_UNBLOCK);
            program(&procs(2).build().unwrap());
        });
        output.assert_success();
    }
    change_mask(SIG_UNBLOCK);
}

fn application_threads() -> usize {
    let names = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path().join("comm"));
    names.filter(|name| std::fs::read_to_string(name).is_ok_and(|name| !name.starts_with("gosched-"))).count()
}

/// A thread-backed goroutine's thread outlives its join by a moment, and the kernel may give it a signal.
fn wait_for_threads_to_exit(remaining: usize) {
    if gosched::backend() == gosched::Backend::Threads {
        eventually(|| application_threads() <= remaining);
    }
}

#[test]
fn a_signal_blocked_in_main_waits_for_sigwait_while_workers_run() {
    as_whole_program(|runtime| {
        let threads = application_threads();
        runtime.run(|| {
            make_threads();
            wait_for_threads_to_exit(threads + 1);
            change_mask(SIG_BLOCK);
            for _ in 0..20 {
                in_slots(10, |index| {
                    assert!(is_blocked());
                    sleep(ms(1));
                    if index == 0 {
                        send();
                    }
                });
                take();
            }
        });
        assert!(!is_blocked());
    });
}

#[test]
fn a_signal_is_safe_as_soon_as_main_has_blocked_it() {
    as_whole_program(|runtime| {
        let threads = application_threads();
        for _ in 0..200 {
            runtime.run(|| {
                change_mask(SIG_BLOCK);
                send();
                take();
                change_mask(SIG_UNBLOCK);
            });
            wait_for_threads_to_exit(threads);
        }
    });
}

#[test]
fn a_goroutine_or_a_thread_of_its_own_may_wait_for_what_main_has_blocked() {
    as_whole_program(|runtime| {
        runtime.run(|| {
            change_mask(SIG_BLOCK);
            let by_descriptor = || {
                let mut signals = unsafe { std::fs::File::from_raw_fd(libc::signalfd(-1, &only_sigterm(), 0)) };
                let mut description = [0; size_of::<libc::signalfd_siginfo>()];
                signals.read_exact(&mut description).unwrap();
                assert_eq!(description[..4], SIGTERM.to_ne_bytes());
            };
            for wait in [take, by_descriptor] {
                for builder in [Builder::new(), Builder::new().os_thread()] {
                    let waiter = builder.go(wait).unwrap();
                    sleep(ms(50));
                    send();
                    waiter.join().unwrap();
                }
            }
        });
    });
}

#[test]
fn a_runtime_with_no_goroutines_takes_no_signal_that_a_plain_thread_has_blocked() {
    as_whole_program(|runtime| {
        let threads = application_threads();
        runtime.go(make_threads).join().unwrap();
        wait_for_threads_to_exit(threads);
        change_mask(SIG_BLOCK);
        send();
        take();
        runtime.run(|| (assert!(is_blocked()), send(), take()));
    });
}

#[test]
fn a_goroutine_from_before_the_block_still_takes_the_signal() {
    as_whole_program(|runtime| {
        runtime.run(|| {
            handle();
            let (_keep_waiting, never) = chan::bounded::<()>(0);
            let (started, has_started) = chan::bounded(0);
            go(move || (started.send(is_blocked()), never.recv()));
            assert_eq!(has_started.recv(), Ok(false));
            change_mask(SIG_BLOCK);
            send();
            eventually(|| HANDLED.load(SeqCst) == 1);
        });
    });
}

#[test]
fn a_main_goroutines_pause_ends_wherever_the_handler_runs() {
    fn pause() -> c_int {
        unsafe { libc::pause() }
    }
    fn suspend() -> c_int {
        unsafe { libc::sigsuspend(&std::mem::zeroed()) }
    }
    /// `pause` can miss a signal that comes just before it, so they keep coming.
    fn assert_ends(wait: fn() -> c_int) {
        let (_keep_sending, stopped) = std::sync::mpsc::channel::<()>();
        change_mask(SIG_BLOCK);
        std::thread::spawn(move || {
            while stopped.recv_timeout(ms(20)) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                send();
            }
        });
        change_mask(SIG_UNBLOCK);
        let handled = HANDLED.load(SeqCst);
        assert_eq!((wait(), std::io::Error::last_os_error().raw_os_error()), (-1, Some(libc::EINTR)));
        assert!(HANDLED.load(SeqCst) > handled);
    }
    as_whole_program(|runtime| {
        handle();
        for wait in [pause, suspend] {
            runtime.run(|| (make_threads(), assert_ends(wait)));
        }
    });
}
