use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use gosched::debug::{self, Goroutine, State};
use gosched::{Builder, chan, go, metrics};

use crate::support::{eventually, isolated, ms, procs};
use crate::{alone_on_both_back_ends, named, seen_when, spin_until};

#[inline(never)]
fn outer_call(f: &mut dyn FnMut()) {
    inner_call(black_box(f));
    black_box(1);
}

#[inline(never)]
fn inner_call(f: &mut dyn FnMut()) {
    black_box(f)();
    black_box(2);
}

/// Whether the stack has these functions, innermost first.
fn has_calls(goroutine: &Goroutine, functions: &[&str]) -> bool {
    let mut names = goroutine.stack().iter().filter_map(|frame| frame.function());
    functions.iter().all(|function| names.any(|name| name.ends_with(function)))
}

#[track_caller]
fn assert_calls(goroutine: &Goroutine, functions: &[&str]) {
    assert!(has_calls(goroutine, functions), "expected {functions:?} in\n{goroutine}");
}

fn is_waiting(goroutine: &Goroutine) -> bool {
    goroutine.state() == State::Waiting
}

#[test]
fn a_parked_goroutine_shows_its_name_reason_time_sites_and_stack() {
    alone_on_both_back_ends(procs(2), || {
        let (_open, jobs) = chan::bounded::<()>(0);
        let start = Instant::now();
        let worker = named("worker", move || outer_call(&mut || _ = jobs.recv()));
        let line = line!() - 1;
        seen_when(worker.id(), is_waiting);
        gosched::sleep(ms(30));
        let seen = seen_when(worker.id(), is_waiting);
        assert_eq!(
            (seen.name(), seen.wait_reason(), seen.parent()),
            (Some("worker"), Some("chan receive"), gosched::id())
        );
        assert!(seen.wait_time().unwrap() >= ms(30), "{seen}");
        assert!(seen.wait_time().unwrap() <= start.elapsed() + ms(1000), "{seen}");
        assert_eq!((seen.spawn_site().file(), seen.spawn_site().line()), (file!(), line));
        assert_eq!(seen.wait_site().unwrap().line(), line);
        assert_calls(&seen, &["inner_call", "outer_call"]);
        assert!(seen.to_string().starts_with(&format!("goroutine {} \"worker\" [chan receive, ", worker.id())));
        assert!(!seen.to_string().contains("slot_loop"), "{seen}");
    });
}

#[test]
fn a_wait_in_a_hook_shows_the_call_and_not_the_hooks_insides() {
    isolated(procs(2), || {
        let (mut reader, _writer) = std::io::pipe().unwrap();
        let worker = go(move || outer_call(&mut || _ = std::io::Read::read(&mut reader, &mut [0])));
        let seen = seen_when(worker.id(), is_waiting);
        assert_calls(&seen, &["inner_call", "outer_call"]);
        // In an optimised build the hook ends in a jump, and the one frame left is a function inside it.
        assert!(seen.stack()[0].function().unwrap().split("::").any(|name| name == "read"), "{seen}");
        assert!(!seen.stack()[1].function().unwrap().starts_with("gosched::"), "{seen}");
        assert!(!seen.to_string().contains("park"), "{seen}");
    });
}

#[test]
fn the_time_of_a_wait_leaves_out_the_computing_before_it() {
    isolated(procs(2).time_slice(ms(60_000)), || {
        let (began, beginning) = chan::bounded(1);
        let worker = go(move || {
            let start = Instant::now();
            while start.elapsed() < ms(600) {}
            began.send(Instant::now()).unwrap();
            gosched::sleep(ms(1_000_000));
        });
        let began = beginning.recv().unwrap();
        assert!(seen_when(worker.id(), is_waiting).wait_time().unwrap() < began.elapsed() + ms(400));
    });
}

#[test]
fn the_caller_sees_itself_running() {
    alone_on_both_back_ends(procs(1).stack_size(16 << 10), || {
        let check = || {
            let dump = debug::dump();
            let own = dump.get(gosched::id().unwrap()).unwrap();
            assert_eq!(own.state(), State::Running);
            assert_calls(own, &["inner_call", "outer_call"]);
        };
        go(move || outer_call(&mut { check })).join().unwrap();
    });
}

#[test]
fn a_spinning_goroutine_shows_its_stack() {
    alone_on_both_back_ends(procs(2), || {
        static STOP: AtomicBool = AtomicBool::new(false);
        static SPINNING: AtomicBool = AtomicBool::new(false);
        let spinner = go(|| outer_call(&mut || black_box((SPINNING.store(true, SeqCst), spin_until(&STOP))).0));
        eventually(|| SPINNING.load(SeqCst));
        for _ in 0..10 {
            assert_calls(debug::dump().get(spinner.id()).unwrap(), &["inner_call", "outer_call"]);
        }
        seen_when(spinner.id(), |seen| has_calls(seen, &["spin_until"]));
    });
}

#[test]
fn a_goroutine_that_loops_in_libc_shows_its_stack() {
    alone_on_both_back_ends(procs(2), || {
        static FILLING: AtomicBool = AtomicBool::new(false);
        let filler = go(|| {
            let mut bytes = vec![0u8; 4 << 20];
            outer_call(&mut || loop {
                FILLING.store(true, SeqCst);
                // SAFETY: it is the vector's own length.
                unsafe { libc::memset(black_box(bytes.as_mut_ptr().cast()), 1, bytes.len()) };
            });
        });
        eventually(|| FILLING.load(SeqCst));
        for _ in 0..10 {
            assert_calls(debug::dump().get(filler.id()).unwrap(), &["inner_call", "outer_call"]);
        }
    });
}

#[test]
fn a_goroutine_asleep_in_the_kernel_shows_its_stack_and_is_not_interrupted() {
    alone_on_both_back_ends(procs(1), || {
        let (reader, writer) = std::io::pipe().unwrap();
        let blocked = go(move || {
            let mut polled = None;
            // Any signal with a handler makes `poll` fail, whatever its flags.
            let mut fds = [rustix::event::PollFd::new(&reader, rustix::event::PollFlags::IN)];
            outer_call(&mut || polled = Some(rustix::event::poll(&mut fds, None)));
            polled
        });
        seen_when(blocked.id(), |seen| seen.state() == State::Blocking && has_calls(seen, &["inner_call"]));
        for _ in 0..10 {
            assert_calls(debug::dump().get(blocked.id()).unwrap(), &["inner_call", "outer_call"]);
        }
        drop(writer);
        assert_eq!(blocked.join().unwrap(), Some(Ok(1)));
    });
}

#[test]
fn a_wait_inside_std_shows_its_callers() {
    alone_on_both_back_ends(procs(1), || {
        let lock = Arc::new(Mutex::new(()));
        let _held = lock.lock().unwrap();
        let other = lock.clone();
        let locker = go(move || outer_call(&mut || drop(other.lock())));
        // std is compiled with frame pointers, which the kernel does not tell for a sleeping thread.
        let sleeper = go(|| outer_call(&mut || std::thread::sleep(ms(1_000_000))));
        for id in [locker.id(), sleeper.id()] {
            seen_when(id, |seen| {
                matches!(seen.state(), State::Waiting | State::Blocking)
                    && has_calls(seen, &["inner_call", "outer_call"])
            });
        }
    });
}

#[test]
fn a_stack_is_followed_across_segments_and_cut_when_it_is_very_deep() {
    #[inline(never)]
    fn descend(depth: usize) {
        if depth == 0 {
            gosched::sleep(ms(1_000_000))
        } else {
            descend(black_box(depth - 1))
        }
        black_box(depth);
    }
    alone_on_both_back_ends(procs(1), || {
        let grown = go(|| outer_call(&mut || gosched::grow_stack(usize::MAX, 64 << 10, || descend(2))));
        assert_calls(&seen_when(grown.id(), is_waiting), &["descend", "descend", "inner_call", "outer_call"]);
        let deep = seen_when(go(|| descend(2000)).id(), is_waiting);
        assert!((200..300).contains(&deep.stack().len()) && deep.to_string().contains("outer frames left out"));
    });
}

#[test]
fn the_count_matches_the_dump_and_equal_stacks_are_grouped() {
    alone_on_both_back_ends(procs(2), || {
        let (open, jobs) = chan::bounded::<()>(0);
        let workers: Vec<_> = (0..100).map(|_| jobs.clone()).map(|jobs| go(move || jobs.recv())).collect();
        eventually(|| debug::dump().goroutines().iter().filter(|g| is_waiting(g)).count() == 100);
        let dump = debug::dump();
        assert_eq!((gosched::num_goroutines(), dump.goroutines().len()), (101, 101));
        assert_eq!(metrics::snapshot().goroutines.total(), 101);
        let grouped = dump.to_string();
        let single = format!("{dump:#}");
        assert!(grouped.starts_with("101 goroutines in all\n\n100 goroutines [chan receive, "), "{grouped}");
        assert!(grouped.contains(" and 90 more\n"), "{grouped}");
        assert_eq!((grouped.matches("spawned at").count(), single.matches("\ngoroutine ").count()), (2, 101));
        drop(open);
        for worker in workers {
            let _ = worker.join();
        }
        assert_eq!((gosched::num_goroutines(), debug::dump().goroutines().len()), (1, 1));
    });
}

#[test]
fn unstarted_goroutines_other_runtimes_and_dedicated_threads_are_listed() {
    isolated(procs(1), || {
        let other = procs(1).max_threads(1).build().unwrap();
        let (started, start) = chan::bounded(1);
        let holder = other.go(move || {
            started.send(go(|| ()).id()).unwrap();
            crate::support::block_thread(ms(1_000_000));
        });
        let local = start.recv().unwrap();
        let injected = other.go(|| ()).id();
        let dedicated = Builder::new().os_thread().go(|| gosched::sleep(ms(1_000_000))).unwrap();
        assert!(seen_when(dedicated.id(), is_waiting).thread().is_some());
        let dump = debug::dump();
        assert_eq!(dump.goroutines().len(), 5, "{dump}");
        assert_ne!(dump.get(holder.id()).unwrap().runtime(), dump.get(dedicated.id()).unwrap().runtime());
        for id in [local, injected] {
            assert!(dump.get(id).unwrap().to_string().contains("[not started]"), "{dump}");
        }
    });
}

#[test]
fn a_name_cannot_control_the_terminal_or_forge_an_entry() {
    alone_on_both_back_ends(procs(1), || {
        named("a\x1b[2J\ngoroutine 99 [running]:\u{202e}é", || gosched::sleep(ms(1_000_000)));
        let text = debug::dump().to_string();
        assert!(text.contains(r#""a\u{1b}[2J\ngoroutine 99 [running]:\u{202e}é""#), "{text}");
    });
}

#[test]
fn dumps_during_spawn_churn_always_list_the_spinner() {
    alone_on_both_back_ends(procs(3), || {
        static STOP: AtomicBool = AtomicBool::new(false);
        let spinner = named("spinner", || spin_until(&STOP));
        let churn = || {
            while !STOP.load(Relaxed) {
                let children: Vec<_> = (0..8).map(|n| named("child", move || (gosched::yield_now(), n).1)).collect();
                assert!(children.into_iter().map(|child| child.join().unwrap()).eq(0..8));
            }
        };
        let churners = [go(churn), go(churn)];
        for _ in 0..100 {
            let next = Instant::now() + ms(10);
            let dump = debug::dump();
            assert_eq!(dump.get(spinner.id()).and_then(Goroutine::name), Some("spinner"));
            assert!(churners.iter().all(|churner| dump.get(churner.id()).is_some()));
            gosched::sleep(next.saturating_duration_since(Instant::now()));
        }
        STOP.store(true, Relaxed);
        for churner in churners {
            churner.join().unwrap();
        }
    });
}

#[test]
fn a_large_dump_misses_nobody_and_stops_the_world_in_pieces() {
    isolated(procs(2).stack_size(64 << 10), || {
        const COUNT: usize = 20_000;
        let (_open, jobs) = chan::bounded::<()>(0);
        for _ in 0..COUNT {
            let jobs = jobs.clone();
            go(move || outer_call(&mut || _ = jobs.recv()));
        }
        eventually(|| metrics::snapshot().goroutines.waiting == COUNT);
        let before = metrics::snapshot();
        let dump = debug::dump();
        assert!(metrics::snapshot().world_stops - before.world_stops > 1);
        assert_eq!(dump.goroutines().len(), COUNT + 1);
        assert!(dump.groups()[0].len() >= COUNT - 2);
        assert_calls(dump.groups()[0][0], &["inner_call", "outer_call"]);
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_deadlock_report_has_the_stacks_and_is_counted() {
    alone_on_both_back_ends(procs(2), || {
        let relock = || {
            let lock = gosched::sync::Mutex::new(());
            let _held = lock.lock();
            outer_call(&mut || drop(lock.lock()));
        };
        for payload in [go(relock).join(), std::thread::spawn(relock).join()] {
            let report = payload.unwrap_err().downcast::<gosched::Deadlock>().unwrap().to_string();
            assert!(
                report.split_once("inner_call\n").is_some_and(|(_, rest)| rest.contains("outer_call\n")),
                "{report}"
            );
        }
        assert_eq!(metrics::snapshot().deadlocks, 2);
    });
}
