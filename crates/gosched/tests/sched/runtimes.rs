//! Configuring the default runtime, handles, waiting for a runtime, and the policy for panics.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gosched::{Builder, OnPanic, Runtime, chan, go, metrics, sleep};

use crate::support::{Child, Output, eventually, ms, procs, sleeps, threads};

/// Runs `f` on a plain thread, in a child on each back end. It must be the whole of its test.
fn in_children(f: fn()) -> [Output; 2] {
    ["goroutines", "threads"].map(|backend| Child::new().env("GOSCHED_BACKEND", backend).run(f))
}

fn succeeds_in_children(f: fn()) {
    for output in in_children(f) {
        output.assert_success();
    }
}

/// Blocks or unblocks SIGUSR1, so that the calling thread's spawns go to another scheduler than before.
fn change_own_thread() {
    // SAFETY: the sets are valid when zeroed, and outlive the calls.
    unsafe {
        let mut signal = std::mem::zeroed();
        let mut before = std::mem::zeroed();
        libc::sigaddset(&mut signal, libc::SIGUSR1);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signal, &mut before);
        if libc::sigismember(&before, libc::SIGUSR1) == 1 {
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signal, std::ptr::null_mut());
        }
    }
}

#[test]
fn the_default_runtime_is_configured_once_and_getters_do_not_start_it() {
    succeeds_in_children(|| {
        assert_eq!((gosched::procs() > 0, gosched::num_goroutines()), (true, 0));
        assert!(Runtime::try_current().is_none() && metrics::snapshot().runtimes.is_empty());
        assert_eq!(procs(0).build_default().unwrap_err().kind(), ErrorKind::InvalidInput);
        let default = procs(7).build_default().unwrap();
        assert_eq!(go(|| (gosched::procs(), Runtime::current().id())).join().unwrap(), (7, default.id()));
        assert_eq!(procs(7).build_default().unwrap().id(), default.id());
        assert_eq!(procs(8).build_default().unwrap_err().kind(), ErrorKind::AlreadyExists);
    });
}

#[test]
fn configuring_too_late_names_the_call_that_started_the_default_runtime() {
    #[gosched::main(procs = 7)]
    fn main() {
        unreachable!("its settings were ignored");
    }
    for output in in_children(|| {
        println!("started at {}:{}:", file!(), go(|| line!()).join().unwrap());
        assert_eq!(main(), ExitCode::from(2));
    }) {
        let Output { stdout, stderr, .. } = output.assert_success();
        let site = stdout.lines().find_map(|line| line.strip_prefix("started ")).unwrap();
        assert!(stderr.contains("too late to configure the default runtime") && stderr.contains(site), "{stderr}");
    }
}

#[gosched::test(
    procs = 3,
    stack_size = 256 << 10,
    time_slice = Duration::from_millis(2),
    max_threads = 50,
    on_deadlock = "unwind",
    on_panic = OnPanic::Ignore,
)]
fn a_test_takes_every_setting() {
    assert_eq!(gosched::procs(), 3);
    let own = Runtime::current().id();
    let stack_bytes = || metrics::snapshot().runtimes.iter().find(|runtime| runtime.id == own).unwrap().stack_bytes;
    let before = stack_bytes();
    let (_release, released) = chan::bounded::<()>(0);
    Builder::new().os_thread().go(move || released.recv()).unwrap();
    assert_eq!(stack_bytes() - before, 256 << 10);
}

#[test]
fn a_handle_that_a_goroutine_takes_keeps_a_dropped_runtime_until_it_is_dropped_too() {
    succeeds_in_children(|| {
        let before = threads();
        let (release, released) = chan::bounded::<()>(0);
        let taker = procs(3).build().unwrap().go(move || {
            _ = released.recv();
            Runtime::current()
        });
        drop(release);
        let handle = taker.join().unwrap();
        sleep(ms(50));
        assert_eq!(handle.clone().run(gosched::procs), 3);
        drop(handle);
        eventually(|| threads() == before && metrics::snapshot().runtimes.is_empty());
    });
}

/// Starts a chain in which each goroutine starts the next and ends: in a slot, on a thread, or on another scheduler.
fn start_chain(left: usize, ended: Arc<AtomicUsize>) {
    let step = move || {
        if left > 1 {
            start_chain(left - 1, ended.clone());
        }
        ended.fetch_add(1, SeqCst);
    };
    match left % 3 {
        0 => drop(go(step)),
        1 => drop(Builder::new().os_thread().go(step).unwrap()),
        _ => {
            let spawn_elsewhere = || {
                change_own_thread();
                go(step);
            };
            Builder::new().os_thread().go(spawn_elsewhere).unwrap();
        }
    }
}

#[test]
fn a_wait_covers_every_kind_of_descendant_from_a_thread_or_a_goroutine() {
    succeeds_in_children(|| {
        let runtime = procs(2).build().unwrap();
        runtime.wait();
        for length in 1..=12 {
            let ended = Arc::new(AtomicUsize::new(0));
            let counter = ended.clone();
            let first = runtime.go(move || start_chain(length, counter));
            if length % 2 == 0 {
                runtime.wait();
            } else {
                gosched::run(|| runtime.wait());
            }
            assert_eq!((ended.load(SeqCst), first.is_finished()), (length, true));
        }
    });
}

#[test]
fn a_wait_times_out_while_a_secondary_scheduler_has_a_goroutine_and_then_wakes_every_waiter() {
    succeeds_in_children(|| {
        let runtime = procs(1).build().unwrap();
        let (release, released) = chan::bounded::<()>(0);
        change_own_thread();
        runtime.go(move || released.recv());
        if gosched::backend() == gosched::Backend::Goroutines {
            assert_eq!(metrics::snapshot().runtimes[0].procs.len(), 2, "each scheduler has one P");
        }
        assert!(!runtime.wait_timeout(Duration::ZERO) && !runtime.wait_timeout(ms(20)));
        gosched::scope(|s| {
            for _ in 0..3 {
                s.go(|| runtime.wait());
            }
            sleep(ms(20));
            drop(release);
        });
        assert!(runtime.wait_timeout(Duration::ZERO));
    });
}

#[test]
fn a_wait_does_not_poll() {
    succeeds_in_children(|| {
        let runtime = procs(2).build().unwrap();
        runtime.go(|| sleep(Duration::MAX));
        assert!(!runtime.wait_timeout(ms(300)));
        let before = sleeps();
        assert!(!runtime.wait_timeout(ms(500)));
        let wakes = sleeps().saturating_sub(before);
        assert!(wakes < 25, "{wakes} wake-ups");
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_goroutine_is_refused_a_wait_for_its_own_runtime() {
    succeeds_in_children(|| {
        let runtime = procs(1).build().unwrap();
        for builder in [Builder::new(), Builder::new().os_thread()] {
            let panic = builder.go_on(&runtime, || Runtime::current().wait()).unwrap().join().unwrap_err();
            assert!(panic.downcast_ref::<&str>().unwrap().contains("would wait for itself"));
        }
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_panic_that_ends_a_goroutine_aborts_only_where_the_policy_says() {
    for output in in_children(|| {
        let strict = procs(1).on_panic(OnPanic::Abort).build().unwrap();
        assert!(go(|| panic!("ignored")).join().is_err());
        assert!(strict.go(|| std::panic::catch_unwind(|| panic!("caught")).is_err()).join().unwrap());
        _ = Builder::new().name("worker").go_on(&strict, || panic!("fatal")).unwrap().join();
    }) {
        assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{}", output.stderr);
        assert!(output.stderr.contains("\"worker\" panicked: fatal"), "{}", output.stderr);
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn main_does_not_succeed_while_the_goroutine_that_released_it_unwinds() {
    struct Slow;
    impl Drop for Slow {
        fn drop(&mut self) {
            sleep(ms(20));
        }
    }
    #[gosched::main(on_panic = Abort)]
    fn main() {
        let (sender, receiver) = chan::bounded::<()>(0);
        go(move || {
            let _dropped_last = Slow;
            let _sender = sender;
            panic!("fatal")
        });
        _ = receiver.recv();
    }
    for output in in_children(|| _ = main()) {
        assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{}", output.stderr);
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_program_with_its_own_hook_and_a_plain_main_does_not_succeed_during_an_unwinding() {
    struct Slow;
    impl Drop for Slow {
        fn drop(&mut self) {
            sleep(ms(20));
        }
    }
    for output in in_children(|| {
        std::panic::set_hook(Box::new(|_| ()));
        procs(1).on_panic(OnPanic::Abort).build_default().unwrap();
        let (sender, receiver) = chan::bounded::<()>(0);
        go(move || {
            let _dropped_last = Slow;
            let _sender = sender;
            panic!("fatal")
        });
        _ = receiver.recv();
    }) {
        assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{}", output.stderr);
    }
}

#[test]
fn a_panic_in_a_group_aborts_where_the_policy_says() {
    for output in in_children(|| {
        procs(1).on_panic(OnPanic::Abort).build().unwrap().run(|| {
            let group = gosched::sync::Group::<()>::new(&gosched::context::Context::background());
            group.go(|| panic!("fatal"));
            assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| group.wait())).is_err());
        });
    }) {
        assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{}", output.stderr);
    }
}

#[test]
fn a_wait_outlasts_the_destructor_of_an_unjoined_result_and_its_spawns() {
    static STEPS: AtomicUsize = AtomicUsize::new(0);
    struct Flush;
    impl Drop for Flush {
        fn drop(&mut self) {
            sleep(ms(30));
            STEPS.fetch_add(1, SeqCst);
            go(|| {
                sleep(ms(30));
                STEPS.fetch_add(1, SeqCst);
            });
        }
    }
    succeeds_in_children(|| {
        let runtime = procs(2).build().unwrap();
        let (release, released) = chan::bounded::<()>(0);
        drop(runtime.go(move || {
            _ = released.recv();
            Flush
        }));
        drop(release);
        runtime.wait();
        assert_eq!(STEPS.load(SeqCst), 2);
    });
}
