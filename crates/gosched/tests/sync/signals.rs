//! Signals as channels, and the context that they end. Every case is a process of its own.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use gosched::context::{Context, Error};
use gosched::signal::{Signal, subscribe};
use gosched::{chan, select};

use crate::support::{Child, Output, TIME_LIMIT, alone_on_both_back_ends, eventually, ms, procs, threads_named};

/// The signal has been handled when this returns.
fn raise(signal: Signal) {
    // SAFETY: the call touches no memory.
    assert_eq!(unsafe { libc::raise(signal.number()) }, 0);
}

/// Each case says that it has come to its last line, on which `signal` must end the process.
fn assert_ended_by(signal: Signal, cases: &[fn()]) -> Vec<Output> {
    let mut outputs = Vec::new();
    for index in 0..cases.len() {
        for backend in ["goroutines", "threads"] {
            let output = Child::new().env("CASE", index.to_string()).env("GOSCHED_BACKEND", backend).run(|| {
                let case = cases[std::env::var("CASE").unwrap().parse::<usize>().unwrap()];
                // SAFETY: the default action has no handler. A shell has its background jobs ignore some signals.
                unsafe { libc::signal(signal.number(), libc::SIG_DFL) };
                gosched::run(move || {
                    case();
                    eprintln!("last line");
                    raise(signal);
                    gosched::sleep(TIME_LIMIT / 2);
                });
            });
            assert!(output.stderr.contains("last line"), "case {index} on {backend}: {}", output.stderr);
            assert_eq!(output.status.signal(), Some(signal.number()), "case {index} on {backend}");
            outputs.push(output);
        }
    }
    outputs
}

#[test]
fn once_a_shutdown_context_has_ended_a_signal_ends_the_process() {
    fn fired_by(signal: Signal, name: &str) {
        let (ctx, cancel) = Context::background().with_shutdown_signals();
        let (child, _cancel) = ctx.with_cancel();
        raise(signal);
        assert_eq!(child.sleep(TIME_LIMIT), Err(Error::Canceled));
        let cause = child.cause().unwrap();
        assert_eq!((cause.downcast_ref(), cause.to_string().as_str()), (Some(&signal), name));
        std::mem::forget(cancel);
    }
    let parent_is_cancelled = || {
        let (parent, _cancel) = Context::background().with_cancel();
        std::mem::forget(parent.with_shutdown_signals());
    };
    let deadline_passes_unseen = || {
        let (parent, cancel) = Context::background().with_timeout(ms(50));
        std::mem::forget((parent.with_shutdown_signals(), cancel));
        gosched::sleep(ms(60));
    };
    let cases = [
        || fired_by(Signal::INT, "SIGINT"),
        || fired_by(Signal::TERM, "SIGTERM"),
        || drop(Context::background().with_shutdown_signals()),
        parent_is_cancelled,
        deadline_passes_unseen,
    ];
    assert_ended_by(Signal::TERM, &cases);
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
fn sigquit_prints_a_dump_again_after_its_last_subscriber() {
    let subscribe_once = || {
        let quits = subscribe([Signal::QUIT]).unwrap();
        raise(Signal::QUIT);
        assert_eq!(quits.recv(), Ok(Signal::QUIT));
        let no_core = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
        rustix::process::setrlimit(rustix::process::Resource::Core, no_core).unwrap();
    };
    for output in assert_ended_by(Signal::QUIT, &[subscribe_once]) {
        assert!(output.stderr.contains("SIGQUIT: quit"), "{}", output.stderr);
    }
}

#[test]
fn every_subscriber_and_an_earlier_handler_get_a_signal() {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: libc::c_int) {
        HANDLED.fetch_add(1, SeqCst);
    }
    alone_on_both_back_ends(procs(2), || {
        // SAFETY: the handler only counts.
        unsafe { libc::signal(libc::SIGUSR1, count as *const () as usize) };
        let first = subscribe([Signal::USR1, Signal::USR1]).unwrap();
        let second = subscribe([Signal::USR1, Signal::HUP]).unwrap();
        raise(Signal::USR1);
        assert_eq!((first.recv(), second.recv()), (Ok(Signal::USR1), Ok(Signal::USR1)));
        raise(Signal::HUP);
        select! {
            recv(first) -> signal => panic!("it did not ask for {signal:?}"),
            recv(second) -> signal => assert_eq!(signal, Ok(Signal::HUP)),
        }
        let clone: chan::Receiver<_> = first.clone();
        drop(first);
        assert!(clone.recv().is_err());
        raise(Signal::USR1);
        assert_eq!(std::thread::spawn(move || second.recv()).join().unwrap(), Ok(Signal::USR1));
        raise(Signal::USR1);
        assert_eq!(HANDLED.load(SeqCst), 3);
        eventually(|| threads_named("gosched-signals").is_empty());
    });
}

#[test]
fn an_unread_flood_is_bounded_and_hides_no_other_signal() {
    alone_on_both_back_ends(procs(2), || {
        let idle = subscribe([Signal::USR1, Signal::USR2]).unwrap();
        let busy = subscribe([Signal::USR1, Signal::USR2]).unwrap();
        for signal in std::iter::repeat_n(Signal::USR1, 200).chain([Signal::USR2]) {
            raise(signal);
            assert_eq!(busy.recv(), Ok(signal));
        }
        eventually(|| idle.len() == 129);
        assert_eq!(idle.try_iter().last(), Some(Signal::USR2));
    });
}

#[test]
fn a_signal_that_cannot_be_caught_is_refused_by_name() {
    alone_on_both_back_ends(procs(1), || {
        let refused = [
            (libc::SIGKILL, "SIGKILL: the system lets no"),
            (libc::SIGSEGV, "SIGSEGV: it reports a fault"),
            (libc::SIGURG, "SIGURG: gosched preempts"),
            (0, "signal 0: the system has no such"),
            (-1, "signal -1: the system has no such"),
            (33, "signal 33: the system has no such"),
            (100, "signal 100: the system has no such"),
        ];
        for (number, reason) in refused {
            let error = subscribe([Signal::HUP, Signal::from_number(number)]).unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(reason), "{error}");
        }
        assert_eq!(subscribe([]).unwrap_err().kind(), ErrorKind::InvalidInput);
        // SAFETY: the default action has no handler.
        assert_eq!(unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) }, libc::SIG_DFL);
    });
}

#[test]
fn children_take_signals_as_if_nobody_had_subscribed() {
    alone_on_both_back_ends(procs(2), || {
        let (ctx, _cancel) = Context::background().with_shutdown_signals();
        let status = Command::new("sh").args(["-c", "kill -TERM $$; exit 3"]).status().unwrap();
        assert_eq!(status.signal(), Some(libc::SIGTERM));
        let mut status = 0;
        // SAFETY: the child makes only calls that are safe after a fork.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::kill(libc::getpid(), libc::SIGTERM);
                libc::_exit(3);
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(std::process::ExitStatus::from_raw(status).signal(), Some(libc::SIGTERM));
        assert_eq!(ctx.err(), None);
    });
}
