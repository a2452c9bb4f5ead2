//! A program as it is deployed: replaced on disk, stripped, set-user-id, or not dumpable.

use std::ffi::CString;
use std::fs;
use std::hint::black_box;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use gosched::{chan, go};

use crate::dumpable::{NOBODY, stop_being_dumpable};
use crate::support::{IN_CHILD, block_thread, is_child, is_emulated, limited, ms, procs};
use crate::{alone_on_both_back_ends, seen_when};

/// Runs the calling test again, from a copy of this program that `prepare` has changed. The copy calls `body`.
fn in_a_copy(prepare: impl FnOnce(&Path, &mut Command), body: fn()) {
    if is_child() {
        return limited(body);
    }
    // An emulator stands between the kernel and the program's file.
    if is_emulated() {
        return;
    }
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let copy = directory.path().join("program");
    // If this process wrote the file, another test's child could hold it open, and then it could not be run.
    assert!(Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&copy).status().unwrap().success());
    let mut command = Command::new(&copy);
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(IN_CHILD, "1");
    command.env("GOSCHED_BACKEND", "goroutines");
    prepare(&copy, &mut command);
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

#[inline(never)]
fn wait_for_ever() {
    _ = black_box(chan::never::<()>().recv());
}

#[test]
fn a_dump_has_names_after_the_executable_is_replaced() {
    let body = || {
        let own = std::env::current_exe().unwrap();
        fs::remove_file(&own).unwrap();
        fs::write(&own, "the next release").unwrap();
        let seen = seen_when(go(wait_for_ever).id(), |goroutine| goroutine.wait_reason().is_some());
        let frame = seen.stack().iter().find(|frame| frame.to_string().contains("wait_for_ever"));
        assert!(frame.is_some(), "{seen}");
        assert!(!cfg!(debug_assertions) || frame.unwrap().file().unwrap().ends_with("deployed.rs"), "{seen}");
    };
    in_a_copy(|_, _| (), body);
}

#[cfg(feature = "inspect")]
#[test]
fn the_mutex_profile_of_a_stripped_program_has_its_waits() {
    use gosched::debug::{ProfileKind, Profiler};
    let body = || {
        static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let profiler = Profiler::start(ProfileKind::Mutex).unwrap();
        let held = LOCK.lock();
        let waiter = go(|| drop(LOCK.lock()));
        seen_when(waiter.id(), |goroutine| goroutine.wait_reason().is_some());
        drop(held);
        waiter.join().unwrap();
        let profile = profiler.finish().to_string();
        assert!(profile.contains("contentions=1 "), "{profile}");
    };
    in_a_copy(|copy, _| assert!(Command::new("strip").arg(copy).status().unwrap().success()), body);
}

#[test]
fn a_set_user_id_program_ignores_the_variables() {
    // Only root can give a file away.
    if !is_child() && !rustix::process::geteuid().is_root() {
        return;
    }
    let prepare = |copy: &Path, command: &mut Command| {
        chown(copy, Some(NOBODY), None).unwrap();
        fs::set_permissions(copy, fs::Permissions::from_mode(0o4700)).unwrap();
        for variable in ["PROCS", "STACK_SIZE", "BACKEND", "SCHEDTRACE", "DEBUG_ADDR", "TRACE"] {
            command.env(format!("GOSCHED_{variable}"), "/dev/null/refused");
        }
        command.env("GOMAXPROCS", "4095");
    };
    in_a_copy(prepare, || {
        assert_eq!(rustix::process::geteuid().as_raw(), NOBODY, "the file system ignores set-user-id");
        assert_ne!(gosched::Runtime::new().unwrap().run(gosched::procs), 4095);
    });
}

#[inline(never)]
fn sleep_without_parking() {
    // A function that is called through a pointer, and calls nothing itself, leaves no trace on the stack.
    #[inline(never)]
    fn sleep() -> rustix::thread::NanosleepRelativeResult {
        rustix::thread::nanosleep(&ms(1_000_000).try_into().unwrap())
    }
    let result = sleep();
    eprintln!("the sleep was disturbed: {result:?}");
}

#[inline(never)]
fn call_that_has_returned() {
    black_box([0u8; 512]);
    black_box(fs::read("/proc/self/stat").unwrap());
    block_thread(ms(1));
    black_box(());
}

#[test]
fn a_process_that_is_not_dumpable_shows_a_blocked_call_and_leaves_it_alone() {
    let printed = alone_on_both_back_ends(procs(2), || {
        stop_being_dumpable();
        let blocked = go(|| {
            call_that_has_returned();
            // Through a pointer, so that the call does not say where it went.
            black_box(sleep_without_parking as fn())();
            black_box(());
        });
        let seen = seen_when(blocked.id(), |goroutine| goroutine.to_string().contains("sleep_without_parking"));
        assert_eq!(seen.state(), gosched::debug::State::Blocking);
        assert!(!seen.to_string().contains("call_that_has_returned"), "{seen}");
    });
    assert_eq!(printed, ["", ""]);
}

#[test]
fn a_dump_names_the_functions_of_a_library_that_is_loaded_late_or_replaced() {
    extern "C" fn wait() {
        wait_for_ever();
    }
    fn build(directory: &Path, file: &str, function: &str) {
        let source = directory.join("source.c");
        fs::write(&source, format!("void {function}(void (*wait)(void)) {{ wait(); wait(); }}")).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-Wl,--build-id", "-o"]).arg(directory.join(file)).arg(source);
        assert!(compiler.status().unwrap().success());
    }
    // The compiler here makes code for the host.
    if is_emulated() {
        return;
    }
    crate::support::isolated(procs(1), || {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        gosched::debug::dump();
        for (name, is_replaced) in [("loaded_late", false), ("upgraded", true)] {
            build(directory.path(), name, name);
            let path = CString::new(directory.path().join(name).to_str().unwrap()).unwrap();
            // SAFETY: the library has no constructor, and its function has this signature.
            let function: extern "C" fn(extern "C" fn()) = unsafe {
                let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
                std::mem::transmute(libc::dlsym(library, CString::new(name).unwrap().as_ptr()))
            };
            if is_replaced {
                build(directory.path(), "next", "of_the_next_release");
                fs::rename(directory.path().join("next"), directory.path().join(name)).unwrap();
            }
            let seen = seen_when(go(move || function(wait)).id(), |goroutine| goroutine.wait_reason().is_some());
            assert!(seen.stack().iter().any(|frame| frame.function() == Some(name)), "{seen}");
        }
    });
}

#[cfg(feature = "inspect")]
#[test]
fn the_hand_off_profile_of_a_process_that_is_not_dumpable_has_its_calls() {
    crate::support::isolated(procs(1), || {
        stop_being_dumpable();
        go(sleep_without_parking);
        crate::support::eventually(|| {
            let profiler = gosched::debug::Profiler::start(gosched::debug::ProfileKind::HandOff).unwrap();
            gosched::sleep(ms(100));
            !profiler.finish().to_folded().is_empty()
        });
    });
}
