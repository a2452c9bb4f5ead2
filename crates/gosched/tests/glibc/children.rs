//! A child process has one plain thread, however it was made.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};

use gosched::{Priority, go, yield_now};
use libc::{CLONE_VFORK, CLONE_VM, SIGCHLD, pid_t};

use crate::assert_shares_its_thread;
use crate::support::{Child, beside, is_emulated, isolated, ms, procs};

static PARENT: AtomicI32 = AtomicI32::new(0);

/// What a child does: it waits, as a goroutine would park.
extern "C" fn wait_and_exit(_: *mut c_void) -> c_int {
    unsafe {
        libc::alarm(60);
        libc::usleep(20_000);
        libc::sched_yield();
        libc::_exit(7)
    }
}

/// Checks the child that `make` returns, while the parent has goroutines that end any other process that runs them.
fn check(what: &str, make: impl FnOnce() -> pid_t) {
    PARENT.store(std::process::id() as i32, SeqCst);
    let has_run = AtomicBool::new(false);
    let refuse_child = || {
        if unsafe { libc::getpid() } != PARENT.load(SeqCst) {
            unsafe { libc::_exit(1) };
        }
        has_run.store(true, SeqCst);
        yield_now();
    };
    beside(2, Priority::Normal, refuse_child, || {
        while !has_run.load(SeqCst) {
            yield_now();
        }
        let child = make();
        if child == 0 {
            wait_and_exit(std::ptr::null_mut());
        }
        let mut status = 0;
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child, "{what}");
        assert!(libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == 7, "{what}: {status:#x}");
    });
}

fn clone_with(flags: c_int) -> pid_t {
    let stack = Vec::leak(vec![0u128; 1 << 14]);
    unsafe { libc::clone(wait_and_exit, stack.as_mut_ptr_range().end.cast(), SIGCHLD | flags, std::ptr::null_mut()) }
}

#[test]
fn no_child_runs_its_parents_goroutines() {
    isolated(procs(1), || unsafe {
        check("clone", || clone_with(0));
        check("clone by number", || libc::syscall(libc::SYS_clone, SIGCHLD, 0, 0, 0, 0) as pid_t);
        #[cfg(target_arch = "x86_64")]
        check("fork by number", || libc::syscall(libc::SYS_fork) as pid_t);
        // Asking whether `clone3` exists must not be taken for a call of it.
        assert_eq!(libc::syscall(libc::SYS_clone3, 0, 0), -1);
        if *libc::__errno_location() != libc::ENOSYS {
            let arguments: [u64; 8] = [0, 0, 0, 0, SIGCHLD as u64, 0, 0, 0];
            check("clone3", || libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) as pid_t);
        }
        // It came with glibc 2.34.
        if !libc::dlsym(libc::RTLD_NEXT, c"_Fork".as_ptr()).is_null() {
            unsafe extern "C" {
                fn _Fork() -> pid_t;
            }
            check("_Fork", || _Fork());
        }
        // The emulator shares memory only among threads.
        if !is_emulated() {
            check("clone as vfork", || clone_with(CLONE_VM | CLONE_VFORK));
            go(|| check("clone beside its parent", || clone_with(CLONE_VM))).join().unwrap();
        }
        assert_shares_its_thread();
    });
}

#[test]
fn a_fork_handler_from_before_the_runtime_runs_no_goroutine_in_the_child() {
    extern "C" fn wait() {
        std::thread::sleep(ms(5));
    }
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        unsafe { libc::pthread_atfork(Some(wait), Some(wait), Some(wait)) };
        procs(1).build().unwrap().run(|| {
            check("fork", || unsafe { libc::fork() });
            assert_shares_its_thread();
        });
    });
    output.assert_success();
}
