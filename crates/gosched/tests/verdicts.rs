//! What makes a `#[gosched::test]` fail. The tests under trial are ignored here, and run together in a child process.

#[path = "support/mod.rs"]
mod support;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::{LazyLock, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use gosched::context::Context;
use gosched::sync::{Group, WaitGroup};
use gosched::{Builder, block_on, chan, go, scope, sleep};
use support::{eventually, ms, procs};

/// Longer than it takes to prove that a test is stuck.
const LATER: Duration = Duration::from_secs(3);

/// Longer than a stuck test waits for other tests.
const MUCH_LATER: Duration = Duration::from_secs(13);

/// Declares tests that do nothing unless they are on trial, even under `--ignored`.
macro_rules! on_trial {
    ($($(#[$attribute:meta])* fn $name:ident() $body:block)*) => {$(
        $(#[$attribute])*
        #[ignore = "another test runs it"]
        fn $name() {
            if support::is_child() $body
        }
    )*};
}

/// Runs the tests of `module` at once, on each back end. Those in `failures` must fail and mention the given words, and
/// the others must pass. Returns what went to standard error.
fn trial(module: &'static str, failures: &'static [(&str, &[&str])]) -> [String; 2] {
    let run = move |backend| {
        let mut command = support::this_program();
        command.args([&format!("{module}::"), "--ignored", "--test-threads=64"]);
        command.env(support::IN_CHILD, "1").env("GOSCHED_BACKEND", backend).env_remove("RUST_TEST_NOCAPTURE");
        let output = support::Child(command).output();
        let all = format!("on {backend}:\n{}\n{}", output.stdout, output.stderr);
        for (name, mentions) in failures {
            assert!(output.stdout.contains(&format!("\n    {module}::{name}\n")), "{name} did not fail {all}");
            let (_, rest) = output.stdout.split_once(&format!("---- {module}::{name} stdout ----")).unwrap_or_default();
            let report = rest.split("\n---- ").next().unwrap();
            assert!(mentions.iter().all(|words| report.contains(words)), "{name} lacks {mentions:?} {all}");
        }
        assert!(output.stdout.contains(&format!(" passed; {} failed;", failures.len())), "{all}");
        assert!(!output.stdout.contains(" 0 passed"), "{all}");
        output.stderr
    };
    thread::scope(|s| ["goroutines", "threads"].map(|backend| s.spawn(move || run(backend))).map(|t| t.join().unwrap()))
}

/// Waits until the sender that `arrange` is given has been dropped.
fn wait_after(arrange: impl FnOnce(chan::Sender<()>)) {
    let (tx, rx) = chan::bounded(0);
    arrange(tx);
    rx.recv().unwrap_err();
}

fn drop_after<T: Send>(delay: Duration, value: T) -> impl FnOnce() + Send {
    move || {
        thread::sleep(delay);
        drop(value);
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_panic_that_nobody_joined_fails_its_own_test() {
    const FAILURES: &[(&str, &[&str])] = &[
        ("dropped", &["nobody joined", "goroutine", "\"worker\"", "verdicts.rs", "left: 1"]),
        ("forgotten", &["the forgotten one"]),
        ("held", &["the held one"]),
        ("never_waited_for", &["the last one"]),
        ("woken_last", &["left: 5"]),
        ("in_a_wait_group", &["in the group"]),
        ("on_an_os_thread", &["on its own thread"]),
        ("slow_to_unwind", &["slowly"]),
        ("in_a_dropped_group", &["never collected"]),
        ("in_a_callback", &["called back"]),
        ("with_no_text", &["not text"]),
        ("beside_an_ok_result", &["beside `Ok`"]),
        ("an_err_result", &[]),
        ("another_panic_than_expected", &["did not contain expected string"]),
    ];
    trial("panics", FAILURES);
}

mod panics {
    use super::*;

    on_trial! {
        #[gosched::test]
        fn dropped() {
            let fail = |tx| {
                let _tx = tx;
                assert_eq!(1, 2);
            };
            wait_after(|tx| drop(Builder::new().name("worker").go(move || fail(tx))));
        }

        #[gosched::test]
        fn forgotten() {
            let handle = go(|| panic!("the forgotten one"));
            eventually(|| handle.is_finished());
            std::mem::forget(handle);
        }

        #[gosched::test]
        fn held() {
            static HELD: Mutex<Option<gosched::JoinHandle<()>>> = Mutex::new(None);
            let handle = go(|| panic!("the held one"));
            eventually(|| handle.is_finished());
            *HELD.lock().unwrap() = Some(handle);
        }

        #[gosched::test(procs = 1)]
        fn never_waited_for() {
            go(|| panic!("the last one"));
        }

        #[gosched::test]
        fn woken_last() {
            let (tx, rx) = chan::bounded(0);
            go(move || assert_eq!(rx.recv().unwrap(), 6));
            sleep(ms(20));
            tx.send(5).unwrap();
        }

        #[gosched::test]
        fn in_a_wait_group() {
            let group = WaitGroup::new();
            group.go(|| panic!("in the group"));
            group.wait();
        }

        #[gosched::test]
        fn on_an_os_thread() {
            let handle = Builder::new().os_thread().go(|| panic!("on its own thread")).unwrap();
            eventually(|| handle.is_finished());
        }

        #[gosched::test]
        fn slow_to_unwind() {
            struct Slow;
            impl Drop for Slow {
                fn drop(&mut self) {
                    sleep(ms(800));
                }
            }
            let fail = |tx| {
                let _slow = Slow;
                let _tx = tx;
                panic!("slowly");
            };
            wait_after(|tx| drop(go(move || fail(tx))));
        }

        #[gosched::test]
        fn in_a_dropped_group() {
            let group = Group::<()>::new(&Context::background());
            group.go(|| panic!("never collected"));
            group.context().done().recv().unwrap_err();
        }

        #[gosched::test]
        fn in_a_callback() {
            let (context, _cancel) = Context::background().with_cancel();
            context.after_func(|| panic!("called back"));
        }

        #[gosched::test]
        fn with_no_text() {
            go(|| std::panic::resume_unwind(Box::new(7)));
        }

        #[gosched::test]
        fn seen_panics_pass() {
            go(|| panic!("joined")).join().unwrap_err();
            block_on(go(|| panic!("awaited"))).unwrap_err();
            go(|| catch_unwind(|| panic!("caught")).is_err());
            let handle = go(|| panic!("joined by a thread"));
            thread::spawn(|| handle.join().unwrap_err()).join().unwrap();
            catch_unwind(|| scope(|s| drop(s.go(|| panic!("raised by its scope"))))).unwrap_err();
            let group = Group::<()>::new(&Context::background());
            group.go(|| panic!("raised by its group"));
            group.go(|| panic!("this one or that"));
            catch_unwind(AssertUnwindSafe(|| group.wait())).unwrap_err();
        }

        #[gosched::test]
        fn goroutines_may_outlive_a_test() {
            static NEVER: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
            go(|| support::spin_until(&NEVER));
            go(|| wait_after(std::mem::forget));
            go(|| TcpListener::bind("127.0.0.1:0").unwrap().accept().is_ok());
        }
    }

    #[gosched::test]
    #[ignore = "another test runs it"]
    fn beside_an_ok_result() -> Result<(), String> {
        go(|| assert!(!support::is_child(), "beside `Ok`"));
        Ok(())
    }

    #[gosched::test]
    #[ignore = "another test runs it"]
    fn an_err_result() -> Result<(), String> {
        if support::is_child() { Err("as returned".into()) } else { Ok(()) }
    }

    #[gosched::test]
    #[ignore = "another test runs it"]
    #[should_panic(expected = "from a goroutine")]
    fn a_goroutines_panic_may_be_expected() {
        go(|| panic!("from a goroutine"));
    }

    #[gosched::test]
    #[ignore = "another test runs it"]
    #[should_panic(expected = "from the body")]
    fn the_bodys_panic_comes_first() {
        go(|| panic!("from a goroutine"));
        panic!("from the body");
    }

    #[gosched::test]
    #[ignore = "another test runs it"]
    #[should_panic(expected = "expected")]
    fn another_panic_than_expected() {
        go(|| panic!("{}", if support::is_child() { "something else" } else { "expected" }));
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_stuck_test_fails_with_a_dump_and_one_that_waits_for_the_world_does_not() {
    const FAILURES: &[(&str, &[&str])] = &[
        ("on_channels", &["are all stuck", "2 goroutines in all", "\"consumer\"", "chan receive", "verdicts.rs"]),
        ("on_stds_locks", &["are all stuck", "\"locker\""]),
        ("beside_a_stuck_thread", &["are all stuck"]),
        ("after_a_panic", &["are all stuck", "before it was done"]),
    ];
    trial("stuck", FAILURES);
}

mod stuck {
    use super::*;

    on_trial! {
        #[gosched::test]
        fn on_channels() {
            go(|| sleep(ms(10))).join().unwrap();
            Builder::new().name("consumer").go(|| wait_after(std::mem::forget)).unwrap().join().unwrap();
        }

        #[gosched::test]
        fn on_stds_locks() {
            static LOCK: Mutex<()> = Mutex::new(());
            let (tx, rx) = mpsc::channel();
            let _guard = LOCK.lock();
            Builder::new().name("locker").go(move || tx.send(LOCK.lock().is_ok())).unwrap();
            rx.recv().unwrap();
        }

        #[gosched::test]
        fn beside_a_stuck_thread() {
            thread::spawn(|| wait_after(std::mem::forget));
            wait_after(std::mem::forget);
        }

        #[gosched::test]
        fn after_a_panic() {
            let group = WaitGroup::new();
            group.add(1);
            go(|| panic!("before it was done"));
            group.wait();
        }

        #[gosched::test]
        fn for_a_thread() {
            wait_after(|tx| drop(thread::spawn(drop_after(LATER, tx))));
        }

        #[gosched::test]
        fn for_a_timer() {
            chan::after(LATER).recv().unwrap();
        }

        #[gosched::test]
        fn for_another_runtime() {
            procs(1).build().unwrap().run(|| sleep(2 * LATER));
        }

        #[gosched::test]
        fn for_a_thread_locals_destructor() {
            thread_local!(static KEPT: std::cell::Cell<Option<chan::Sender<()>>> = const { std::cell::Cell::new(None) });
            wait_after(|tx| drop(go(|| KEPT.set(Some(tx)))));
        }
    }
}

/// Alone in their process, so that no thread or timer of another test's keeps them from being judged.
#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_test_that_waits_for_a_child_or_a_socket_is_not_stuck() {
    trial("outside", &[]);
}

mod outside {
    use super::*;

    on_trial! {
        #[gosched::test]
        fn for_a_child() {
            assert!(Command::new("sleep").arg(LATER.as_secs().to_string()).status().unwrap().success());
        }

        #[gosched::test]
        fn for_a_socket() {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let mut near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let far = std::os::fd::OwnedFd::from(listener.accept().unwrap().0);
            near.write_all(b"x").unwrap();
            let script = format!("sleep {}; printf y", LATER.as_secs());
            let mut child = Command::new("sh").args(["-c", &script]).stdout(far).spawn().unwrap();
            near.read_exact(&mut [0]).unwrap();
            child.wait().unwrap();
        }
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_stuck_test_fails_while_other_tests_run_and_one_that_waits_for_their_lock_does_not() {
    trial("crowded", &[("stuck", &["are all stuck", "Other tests"])]);
}

mod crowded {
    use super::*;

    static SHARED: Mutex<()> = Mutex::new(());
    static LOCKED: LazyLock<(chan::Sender<()>, chan::Receiver<()>)> = LazyLock::new(|| chan::bounded(1));
    static HAS_FAILED: LazyLock<(chan::Sender<()>, chan::Receiver<()>)> = LazyLock::new(|| chan::bounded(0));

    fn until_the_stuck_test_has_failed() {
        eventually(|| HAS_FAILED.1.is_closed());
    }

    on_trial! {
        #[gosched::test]
        fn stuck() {
            let previous = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |info| {
                previous(info);
                HAS_FAILED.1.close();
            }));
            wait_after(std::mem::forget);
        }

        #[gosched::test]
        fn leaves_a_ticker() {
            go(|| chan::tick(ms(20)).iter().count());
        }

        #[test]
        fn is_a_plain_test() {
            until_the_stuck_test_has_failed();
        }

        #[gosched::test]
        fn holds_a_lock() {
            let _guard = SHARED.lock();
            LOCKED.0.send(()).unwrap();
            sleep(MUCH_LATER);
            until_the_stuck_test_has_failed();
        }

        #[gosched::test]
        fn waits_for_that_lock() {
            LOCKED.1.recv().unwrap();
            drop(SHARED.lock());
        }
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_long_wait_for_a_plain_thread_is_shown_and_does_not_fail() {
    for stderr in trial("patient", &[]) {
        assert_eq!(stderr.matches("test patient::for_a_slow_thread has not moved").count(), 1, "{stderr}");
        assert!(stderr.contains("chan receive"), "{stderr}");
    }
}

mod patient {
    use super::*;

    on_trial! {
        #[gosched::test]
        fn for_a_slow_thread() {
            wait_after(|tx| drop(thread::spawn(drop_after(MUCH_LATER + LATER, tx))));
        }
    }
}
