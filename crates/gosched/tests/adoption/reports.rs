//! How messages and tools show a thread.

use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::sync::{Barrier, mpsc};
use std::thread::{self, Builder};

use crate::support::{self, Child};
use crate::{adopted, run_adopted};

const NAME: &str = "a name far longer than the kernel keeps";

fn named() -> Builder {
    Builder::new().name(NAME.into())
}

/// Checks that `text` has the name, and a spawn site in this file. A build without debug information gives the
/// function, so the closure that spawns must not be inlined into another module's.
#[track_caller]
fn assert_shown(text: &str) {
    assert!(text.contains(&format!("{NAME:?}")), "{text}");
    let is_here = |site: &str| site.contains(file!()) || site.contains(module_path!());
    assert!(text.split("spawned at ").skip(1).any(|rest| is_here(rest.lines().next().unwrap())), "{text}");
}

#[test]
fn a_dump_has_the_name_and_the_line_of_each_spawn() {
    adopted(
        #[inline(never)]
        || {
            let everyone = Barrier::new(3);
            let wait = || {
                everyone.wait();
                everyone.wait();
            };
            let (dump, line) = thread::scope(|scope| {
                let line = line!();
                named().spawn_scoped(scope, wait).unwrap();
                scope.spawn(wait);
                everyone.wait();
                let dump = gosched::debug::dump();
                everyone.wait();
                (dump, line)
            });
            let [first, second] = dump.goroutines() else { panic!("{dump}") };
            assert_eq!((first.name(), second.name()), (Some(NAME), None));
            assert_shown(&format!("{dump:#}"));
            if first.spawn_site().line() != 0 {
                assert_eq!([first, second].map(|thread| thread.spawn_site().line()), [line + 1, line + 2]);
            }
        },
    );
}

#[cfg(panic = "unwind")]
#[test]
fn a_panic_has_them() {
    let output = run_adopted(
        #[inline(never)]
        || assert!(named().spawn(|| panic!("on purpose")).unwrap().join().is_err()),
    );
    assert!(output.stderr.contains(&format!("thread '{NAME}'")), "{}", output.stderr);
    assert_shown(&output.assert_success().stderr);
}

#[cfg(panic = "unwind")]
#[test]
fn a_panic_in_a_sandbox_does_not_look_its_site_up() {
    let output = run_adopted(|| {
        unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) };
        assert!(named().spawn(|| panic!("on purpose")).unwrap().join().is_err());
    });
    assert!(output.stderr.contains(&format!("{NAME:?}, spawned at (unknown)")), "{}", output.stderr);
}

#[test]
fn an_overflow_has_them_in_a_slot_that_has_been_used_before() {
    fn descend(depth: usize) -> usize {
        if black_box(depth) == usize::MAX { 0 } else { black_box(descend(depth + 1)) + 1 }
    }
    let output = run_adopted(
        #[inline(never)]
        || {
            for _ in 0..100 {
                thread::spawn(|| ()).join().unwrap();
            }
            named().spawn(|| descend(0)).unwrap().join().unwrap();
        },
    );
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
    assert!(output.stderr.contains("has overflowed its stack of 2048 KiB"), "{}", output.stderr);
    assert_shown(&output.stderr);
}

#[cfg(panic = "unwind")]
#[test]
fn a_deadlock_report_has_them() {
    let output = run_adopted(
        #[inline(never)]
        || {
            let locks = [(); 2].map(gosched::sync::Mutex::new);
            let both = Barrier::new(2);
            let lock = |first: usize| {
                let _first = locks[first].lock();
                both.wait();
                drop(locks[1 - first].lock());
            };
            thread::scope(|scope| {
                let threads = [named().spawn_scoped(scope, || lock(0)).unwrap(), scope.spawn(|| lock(1))];
                assert!(threads.map(|thread| thread.join().is_err()).contains(&true));
            });
        },
    );
    assert_shown(&output.assert_success().stderr);
}

#[test]
fn the_test_harness_captures_a_threads_output() {
    if support::is_child() {
        gosched::adopt_threads();
        let (tell, told) = mpsc::channel();
        thread::spawn(move || tell.send(gosched::id().map(|_| println!("from a goroutine"))));
        return told.recv().unwrap().unwrap();
    }
    for (option, is_shown) in [("--quiet", false), ("--show-output", true)] {
        let mut command = support::this_program();
        command.args([thread::current().name().unwrap(), "--exact", option]).env(support::IN_CHILD, "1");
        command.env("GOSCHED_BACKEND", "goroutines").env_remove("RUST_TEST_NOCAPTURE");
        if cfg!(panic = "abort") {
            command.args(["-Zunstable-options", "--force-run-in-process"]);
        }
        let output = Child(command).output().assert_success();
        assert_eq!(output.stdout.contains("from a goroutine"), is_shown, "{}", output.stdout);
    }
}

#[cfg(feature = "inspect")]
#[test]
fn a_profile_has_them() {
    use std::io::Read;
    adopted(|| {
        let profiler = gosched::debug::Profiler::start(gosched::debug::ProfileKind::Cpu).unwrap();
        let compute = || {
            let clock = || rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
            let until = clock() + support::ms(200).try_into().unwrap();
            while clock() < until {}
        };
        named().spawn(compute).unwrap().join().unwrap();
        let mut profile = Vec::new();
        flate2::read::GzDecoder::new(&profiler.finish().to_pprof()[..]).read_to_end(&mut profile).unwrap();
        let profile = String::from_utf8_lossy(&profile);
        assert!(profile.contains(NAME) && !profile.contains("adoption/origin.rs:"));
    });
}

#[cfg(panic = "unwind")]
#[test]
fn a_join_on_a_cycle_is_not_put_down_to_our_source() {
    let output = run_adopted(|| {
        static LOCK: gosched::sync::Mutex<()> = gosched::sync::Mutex::new(());
        let hold_and_join = || {
            let _held = LOCK.lock();
            assert!(thread::spawn(|| drop(LOCK.lock())).join().is_err());
        };
        thread::spawn(hold_and_join).join().unwrap();
    });
    assert!(output.stderr.contains("waits in a join\n"), "{}", output.stderr);
    output.assert_success();
}
