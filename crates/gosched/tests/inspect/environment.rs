//! SIGQUIT, and the variables.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gosched::Runtime;

use crate::support::{Child, eventually, ms, procs, threads};
use crate::{named, threads_named};

fn quit() {
    let no_core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls concern this process alone.
    unsafe {
        assert_eq!((libc::setrlimit(libc::RLIMIT_CORE, &no_core), libc::kill(libc::getpid(), libc::SIGQUIT)), (0, 0))
    };
}

/// A shell has its background jobs ignore it.
fn stop_ignoring_sigquit() {
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGQUIT, libc::SIG_DFL) };
}

#[test]
fn sigquit_prints_a_dump_and_then_ends_the_process() {
    for backend in ["goroutines", "threads"] {
        let output = Child::new().env("GOSCHED_BACKEND", backend).run(|| {
            stop_ignoring_sigquit();
            gosched::run(|| {
                named("sleeper", || gosched::sleep(ms(1_000_000)));
                // As a stuck goroutine might.
                let _stderr = std::io::stderr().lock();
                quit();
                gosched::sleep(ms(1_000_000));
            });
        });
        assert_eq!(output.status.signal(), Some(libc::SIGQUIT), "{}", output.stderr);
        assert!(output.stderr.starts_with("SIGQUIT: quit\n\n2 goroutines in all\n"), "{}", output.stderr);
        assert!(output.stderr.contains("\"sleeper\" ["), "{}", output.stderr);
    }
}

#[test]
fn sigquit_works_when_it_finds_its_thread_in_libc() {
    let output = Child::new().run(|| {
        stop_ignoring_sigquit();
        gosched::run(|| ());
        let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: both calls concern this process alone. The signal arrives as `raise` returns from the kernel.
        unsafe { (libc::setrlimit(libc::RLIMIT_CORE, &none), libc::raise(libc::SIGQUIT)) };
        std::thread::sleep(ms(1_000_000));
    });
    assert_eq!(
        (output.status.signal(), &*output.stderr),
        (Some(libc::SIGQUIT), "SIGQUIT: quit\n\n0 goroutines in all\n")
    );
}

#[test]
fn sigquit_is_left_to_a_program_that_handles_or_ignores_it() {
    static HANDLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn handle(_: i32) {
        HANDLED.store(true, Relaxed);
    }
    for case in ["handle before", "handle after", "ignore before", "ignore after"] {
        let output = Child::new().env("CASE", case).run(|| {
            let case = std::env::var("CASE").unwrap();
            let action = if case.starts_with("handle") { handle as *const () as usize } else { libc::SIG_IGN };
            if case.ends_with("after") {
                gosched::run(|| ());
            }
            // SAFETY: the handler only stores to an atomic.
            assert!(unsafe { libc::signal(libc::SIGQUIT, action) } <= libc::SIG_IGN);
            gosched::run(quit);
            eventually(|| action == libc::SIG_IGN || HANDLED.load(Relaxed));
            std::thread::sleep(ms(50));
            assert_eq!(threads_named("gosched-quit").len(), 0);
        });
        assert_eq!(output.assert_success().stderr, "", "{case}");
    }
}

#[test]
fn nothing_starts_a_thread_or_a_runtime_unasked() {
    let body = || {
        let before = threads();
        assert!(gosched::debug::dump().goroutines().is_empty() && gosched::metrics::snapshot().runtimes.is_empty());
        assert_eq!(threads(), before);
        let _runtime = procs(1).build().unwrap();
        // The monitor, the steward and one M.
        eventually(|| threads() == before + 3);
    };
    let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_SCHEDTRACE", "0");
    let output = child.env("GOSCHED_DEBUG_ADDR", " ").env("GOSCHED_TRACE", "").run(body);
    assert_eq!(output.assert_success().stderr, "");
}

#[test]
fn schedtrace_prints_gos_line() {
    for period in ["10", " 10 MS\r", "0.01s"] {
        let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_SCHEDTRACE", period);
        let stderr = child.run(|| procs(2).build().unwrap().run(|| gosched::sleep(ms(500)))).assert_success().stderr;
        let shape = |line: &str| line.replace(|c: char| c.is_ascii_digit(), "");
        let expected = "SCHED ms: gomaxprocs= idleprocs= threads= spinningthreads= needspinning= idlethreads= runqueue= \
                        [   ] schedticks=[   ]";
        assert!(stderr.lines().count() >= 3 && stderr.lines().all(|line| shape(line) == expected), "{stderr}");
        assert!(stderr.contains("gomaxprocs=2 idleprocs=2 "), "{stderr}");
    }
}

#[test]
fn a_bad_value_is_an_error_that_names_the_variable() {
    let mut cases = vec![("GOSCHED_SCHEDTRACE", "often", "1000"), ("GOSCHED_SCHEDTRACE", "-5", "250ms")];
    if cfg!(feature = "inspect") {
        cases.extend([
            ("GOSCHED_DEBUG_ADDR", "99999", "a port"),
            ("GOSCHED_TRACE", "/dev/null/Trace", "Not a directory"),
        ]);
    }
    for (variable, value, hint) in cases {
        let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env(variable, value);
        let stderr = child.run(|| eprint!("{}", Runtime::new().unwrap_err())).assert_success().stderr;
        assert!(stderr.starts_with(&format!("{variable} is {value:?}")) && stderr.contains(hint), "{stderr}");
    }
}

#[test]
fn the_debug_address_is_served_or_the_missing_feature_is_named() {
    let stderr = Child::new().env("GOSCHED_DEBUG_ADDR", " 0 ").run(|| gosched::run(|| ())).assert_success().stderr;
    let expected = if cfg!(feature = "inspect") { "serving http://127.0.0.1:" } else { "Cargo feature `inspect`" };
    assert!(stderr.contains(expected), "{stderr}");
}

#[test]
fn a_word_for_off_starts_nothing() {
    for word in ["0", "off", " OFF\r", "false", "no", "none"] {
        let directory = (!crate::support::is_child()).then(|| tempfile::tempdir().unwrap());
        let path = directory.as_ref().map(|directory| directory.path().to_owned()).unwrap_or_default();
        let address = if word == "0" { "" } else { word };
        let child = Child::new().env("GOSCHED_TRACE", word).env("GOSCHED_SCHEDTRACE", word);
        let output = child.env("GOSCHED_DEBUG_ADDR", address).env("DIRECTORY", &path).run(|| {
            std::env::set_current_dir(std::env::var_os("DIRECTORY").unwrap()).unwrap();
            gosched::run(|| ());
        });
        assert_eq!(output.assert_success().stderr, "", "{word}");
        assert_eq!(std::fs::read_dir(&path).unwrap().count(), 0, "{word}");
    }
}

#[cfg(feature = "inspect")]
#[test]
fn a_taken_debug_port_is_only_a_warning() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/debug/pprof/", taken.local_addr().unwrap());
    let output = Child::new().env("GOSCHED_DEBUG_ADDR", url).run(|| gosched::run(|| ())).assert_success();
    assert!(output.stderr.contains("going on without the debug server"), "{}", output.stderr);
}

#[cfg(feature = "inspect")]
#[test]
fn a_child_that_inherits_the_variable_traces_to_a_file_of_its_own() {
    let directory = (!crate::support::is_child()).then(|| tempfile::tempdir().unwrap());
    let path = directory.as_ref().map(|directory| directory.path().join("run.pftrace")).unwrap_or_default();
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_TRACE", &path).run(|| {
        if std::env::var_os("IS_WORKER").is_some() {
            return gosched::run(|| named("in the worker", || ()).join().unwrap());
        }
        gosched::run(|| named("in the parent", || ()).join().unwrap());
        eventually(|| has(std::env::var_os("GOSCHED_TRACE").unwrap().as_ref(), "in the parent"));
        let mut worker = crate::support::this_program();
        worker.args(std::env::args().skip(1)).env("IS_WORKER", "1");
        assert!(worker.status().unwrap().success());
    });
    output.assert_success();
    assert!(has(&path, "in the parent") && !has(&path, "in the worker"));
    let mut files = std::fs::read_dir(directory.as_ref().unwrap()).unwrap();
    assert!(files.any(|file| has(&file.unwrap().path(), "in the worker")));
}

#[cfg(feature = "inspect")]
fn has(file: &std::path::Path, text: &str) -> bool {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(text)
}

#[cfg(feature = "inspect")]
#[test]
fn a_trace_replaces_an_earlier_runs_file_and_no_other_data() {
    use std::os::fd::AsRawFd;
    let directory = (!crate::support::is_child()).then(|| tempfile::tempdir().unwrap());
    let path = directory.as_ref().map(|directory| directory.path().join("file")).unwrap_or_default();
    for (case, is_kept) in [("an earlier run's", false), ("open as a log", true), ("an ended parent's", true)] {
        if directory.is_some() {
            std::fs::write(&path, "old contents").unwrap();
        }
        let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_TRACE", &path);
        let output = child.env("CASE", case).run(|| {
            let path = std::env::var_os("GOSCHED_TRACE").unwrap();
            match &*std::env::var("CASE").unwrap() {
                "open as a log" => {
                    let log = std::fs::File::options().append(true).open(path).unwrap();
                    // SAFETY: standard input is not in use.
                    assert_eq!(unsafe { libc::dup2(log.as_raw_fd(), 0) }, 0);
                }
                "an ended parent's" => {
                    std::thread::sleep(ms(50));
                    std::fs::write(path, "old contents").unwrap();
                }
                _ => {}
            }
            gosched::run(|| ());
        });
        output.assert_success();
        assert_eq!(has(&path, "old contents"), is_kept, "{case}");
    }
}
