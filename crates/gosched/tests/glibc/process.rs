//! Forking, the CPUs that a process may use, and many runtimes in one.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use gosched::{Backend, Runtime, chan, go, scope, sleep};

use crate::in_slots;
use crate::support::{Child, eventually, isolated, ms, procs, run, status, threads};

fn exit_status(child: libc::pid_t) -> Option<i32> {
    let mut status = 0;
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status))
}

/// The child cannot outlive its test.
fn fork() -> libc::pid_t {
    let child = unsafe { libc::fork() };
    if child == 0 {
        unsafe { libc::alarm(60) };
    }
    child
}

#[test]
fn a_child_forked_from_a_busy_runtime_runs_goroutines_on_threads() {
    fn fork_and_work() {
        let child = fork();
        if child == 0 {
            let (tx, rx) = chan::bounded(0);
            go(move || (sleep(ms(1)), tx.send(std::thread::spawn(|| 7).join().unwrap())));
            let on_threads = gosched::backend() == Backend::Threads && gosched::run(gosched::id).is_some();
            unsafe { libc::_exit(rx.recv().unwrap() * i32::from(on_threads)) };
        }
        assert_eq!(exit_status(child), Some(7));
    }
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        let stop = AtomicBool::new(false);
        let lock = Mutex::new(());
        gosched::run(|| {
            scope(|s| {
                for _ in 0..4 {
                    s.go(|| {
                        while !stop.load(SeqCst) {
                            let _held = lock.lock();
                            go(|| sleep(Duration::from_micros(20))).join().unwrap();
                        }
                    });
                }
                for _ in 0..10 {
                    fork_and_work();
                }
                std::thread::spawn(fork_and_work).join().unwrap();
                stop.store(true, SeqCst);
            });
        });
    });
    output.assert_success();
}

#[test]
fn a_forked_goroutine_that_returns_ends_the_child() {
    isolated(procs(1), || assert_eq!(exit_status(go(fork).join().unwrap()), Some(0)));
}

#[test]
fn the_p_count_follows_the_cpus_unless_it_was_set() {
    let output =
        Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_PROCS", "").env("GOMAXPROCS", "").run(|| {
            let following = Runtime::new().unwrap();
            let fixed = procs(3).build().unwrap();
            let mut one = rustix::thread::CpuSet::new();
            one.set(rustix::thread::sched_getcpu());
            // As `taskset -a` does, and as a change to the cpuset would. A thread may exit meanwhile.
            for task in std::fs::read_dir("/proc/self/task").unwrap() {
                let tid = task.unwrap().file_name().to_str().unwrap().parse().unwrap();
                let result = rustix::thread::sched_setaffinity(rustix::process::Pid::from_raw(tid), &one);
                assert!(matches!(result, Ok(()) | Err(rustix::io::Errno::SRCH)), "{result:?}");
            }
            eventually(|| following.run(gosched::procs) == 1);
            assert_eq!(fixed.run(gosched::procs), 3);
        });
    output.assert_success();
}

#[test]
fn hundreds_of_runtimes_leave_nothing_behind() {
    const RUNTIMES: usize = crate::sized(300, 100);
    fn count(directory: &str) -> usize {
        std::fs::read_dir(directory).unwrap().count()
    }
    fn use_runtime(runtime: &Runtime) {
        runtime.run(|| {
            let (mut near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
            go(move || (sleep(ms(1)), std::io::Write::write_all(&mut far, b"!")));
            std::io::Read::read_exact(&mut near, &mut [0]).unwrap();
            in_slots(10, |_| ());
        });
    }
    // Each shard of the process's table of futexes allocates when it is first used, and keeps that.
    fn use_every_futex_shard() {
        let mutex = std::sync::Mutex::new(());
        let condvars: Vec<_> = (0..2048).map(|_| std::sync::Condvar::new()).collect();
        scope(|s| {
            for condvar in &condvars {
                s.go(|| drop(condvar.wait_timeout(mutex.lock().unwrap(), ms(1))));
            }
        });
    }
    // `mallinfo` counts what is in a thread's cache as in use.
    let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    let output = child.run(|| {
        let usage = || (threads(), count("/proc/self/fd"), std::fs::read_to_string("/proc/self/timers").ok());
        let before = usage();
        procs(1).build().unwrap().run(use_every_futex_shard);
        let round = || {
            let runtimes: Vec<_> = (0..RUNTIMES).map(|_| procs(2).build().unwrap()).collect();
            for runtime in &runtimes {
                use_runtime(runtime);
            }
            drop(runtimes);
            eventually(|| usage() == before);
            (unsafe { libc::mallinfo() }.uordblks as usize, status("VmData") << 10)
        };
        let first = round();
        let second = round();
        assert!(second.0 < first.0 + RUNTIMES * 200 && second.1 < first.1 + (32 << 20), "{first:?}, then {second:?}");
    });
    output.assert_success();
}

#[test]
fn short_timed_waits_that_race_their_wake_ups_each_return_once() {
    const MESSAGES: usize = crate::sized(20_000, 500);
    let timeouts = run(procs(4), || {
        let timeouts = AtomicUsize::new(0);
        in_slots(50, |pair| {
            let brief = move |n: usize| Duration::from_nanos(((n * 7919 + pair) % 20_000) as u64);
            // One goes through the futex hook, and the other is our own.
            let (ask, asked) = mpsc::sync_channel(0);
            let (answer, answered) = chan::bounded(0);
            let timeouts = &timeouts;
            let retry = move |attempt: &dyn Fn() -> Option<usize>| loop {
                match attempt() {
                    Some(message) => break message,
                    None => timeouts.fetch_add(1, SeqCst),
                };
            };
            scope(|s| {
                s.go(move || {
                    for n in 0..MESSAGES {
                        answer.send(retry(&|| asked.recv_timeout(brief(n)).ok())).unwrap();
                    }
                });
                for n in 0..MESSAGES {
                    if n % 4 == 0 {
                        // As long as the other side is about to wait.
                        sleep(brief(n));
                    }
                    ask.send(n).unwrap();
                    assert_eq!(retry(&|| answered.recv_timeout(brief(n)).ok()), n);
                }
            });
        });
        timeouts.into_inner()
    });
    assert!(timeouts > 0);
}
