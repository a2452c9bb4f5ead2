//! Older and stricter hosts, and ones that the self-check must not trust.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use gosched::{Backend, go, scope, sleep};
use libc::{ENOSYS, EPERM};

use crate::fixture::compile;
use crate::in_slots;
use crate::sandbox::{deny, deny_guard_marks, own_stack};
use crate::stacks::assert_guarded;
use crate::support::{Child, block_thread, eventually, is_emulated, ms, procs, spin_until, threads};

/// A little of everything, beside a goroutine that never yields.
fn work() {
    let stop = AtomicBool::new(false);
    scope(|s| {
        s.go(|| spin_until(&stop));
        in_slots(200, |_| {
            let (mut near, mut far) = UnixStream::pair().unwrap();
            go(move || (sleep(ms(1)), far.write_all(b"!")));
            near.read_exact(&mut [0]).unwrap();
            assert_guarded(own_stack().start);
        });
        assert!(threads() < 50);
        in_slots(4, |_| block_thread(ms(5)));
        gosched::set_procs(3);
        assert_eq!(std::thread::spawn(|| 1).join().unwrap(), 1);
        assert!(std::process::Command::new("true").status().unwrap().success());
        stop.store(true, SeqCst);
    });
}

#[test]
fn it_works_and_stays_guarded_without_the_newer_system_calls() {
    #[rustfmt::skip]
    let newer = [
        libc::SYS_membarrier, libc::SYS_epoll_pwait2, libc::SYS_pidfd_open, libc::SYS_io_uring_setup,
        libc::SYS_process_madvise, libc::SYS_preadv2, libc::SYS_pwritev2, libc::SYS_timer_create,
    ];
    // Kernels say one thing and container runtimes the other, and a program may lock itself down once it has started.
    for (error, when) in [(ENOSYS, "before"), (EPERM, "before"), (EPERM, "after")] {
        let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env("ERROR", error.to_string()).env("DENY", when);
        let output = child.run(|| {
            let deny_if = |now| {
                if std::env::var("DENY").unwrap() == now {
                    deny_guard_marks();
                    for number in newer {
                        deny(number, None, std::env::var("ERROR").unwrap().parse().unwrap());
                    }
                }
            };
            deny_if("before");
            let runtime = procs(1).build().unwrap();
            runtime.run(|| in_slots(10, |_| ()));
            deny_if("after");
            runtime.run(work);
        });
        output.assert_success();
    }
}

#[test]
fn a_goroutine_can_start_a_thread_where_the_kernel_has_no_rseq() {
    let output =
        Child::new().env("GOSCHED_BACKEND", "goroutines").env("GLIBC_TUNABLES", "glibc.pthread.rseq=0").run(|| {
            deny(libc::SYS_rseq, None, ENOSYS);
            procs(1).build().unwrap().run(work);
        });
    output.assert_success();
}

#[test]
fn the_self_check_falls_back_to_threads_and_says_why_once() {
    for (strangeness, reason) in [
        ("-DSANITIZER", "a sanitizer"),
        ("-DNO_DESTRUCTORS", "does not run a slot's destructors"),
        ("-DEARLY_MALLOC", "uses `malloc` in each thread"),
        ("-DOWN_STATE", "holds state that we do not know"),
    ] {
        let child = Child::new().env("GOSCHED_BACKEND", "").preload(&compile("strange_libc.c", &[strangeness]));
        let output = child.run(|| {
            for _ in 0..2 {
                procs(1).build().unwrap().run(|| in_slots(10, |_| assert_eq!(gosched::backend(), Backend::Threads)));
            }
        });
        let messages = output.assert_success().stderr;
        assert!(messages.lines().count() == 1 && messages.contains(reason), "{strangeness}: {messages}");
    }
}

#[test]
fn without_io_uring_a_send_does_not_wait_behind_the_run_queue() {
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        if !is_emulated() {
            deny(libc::SYS_io_uring_setup, None, ENOSYS);
        }
        procs(1).time_slice(std::time::Duration::from_secs(1000)).build().unwrap().run(|| {
            let (near, _far) = UnixStream::pair().unwrap();
            let (gate, opened) = gosched::chan::bounded::<()>(0);
            let sent = &AtomicBool::new(false);
            scope(|s| {
                for opened in std::iter::repeat_n(opened, 20) {
                    s.go(move || (opened.recv(), spin_until(sent)));
                }
                eventually(|| gosched::metrics::snapshot().goroutines.waiting == 20);
                drop(gate);
                (&near).write_all(b"!").unwrap();
                sent.store(true, SeqCst);
            });
        });
    });
    output.assert_success();
}
