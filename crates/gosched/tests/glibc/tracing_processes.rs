//! `ptrace`, which the kernel takes only from the thread that traces.

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{PTRACE_CONT, PTRACE_PEEKDATA, PTRACE_SINGLESTEP, PTRACE_TRACEME};

use crate::support::{eventually, is_emulated, isolated, os_thread, procs};

/// Has the caller go on on another thread, by blocking its own with a goroutine that is pinned there.
fn leave_thread(thread: i32) -> impl Sized {
    let (keep_pinned, released) = gosched::chan::bounded::<()>(0);
    eventually(|| {
        let released = released.clone();
        gosched::go(move || {
            let _pin = gosched::pin_thread();
            if os_thread() == thread {
                _ = released.recv();
            }
        });
        gosched::yield_now();
        os_thread() != thread
    });
    keep_pinned
}

fn wait_for(child: libc::pid_t) -> libc::c_int {
    let mut status = 0;
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    status
}

#[test]
fn a_goroutine_traces_its_child_from_whichever_thread_it_is_on() {
    if is_emulated() {
        return;
    }
    isolated(procs(1), || unsafe {
        let pin = gosched::pin_thread();
        let ask_to_be_traced = || {
            libc::ptrace(PTRACE_TRACEME, 0, 0, 0);
            Ok(())
        };
        let child = Command::new("true").pre_exec(ask_to_be_traced).spawn().unwrap().id() as libc::pid_t;
        let forked_on = os_thread();
        drop(pin);
        let _elsewhere = leave_thread(forked_on);
        for _ in 0..20 {
            assert!(libc::WIFSTOPPED(wait_for(child)));
            assert_eq!(libc::ptrace(PTRACE_SINGLESTEP, child, 0, 0), 0);
        }
        assert!(libc::WIFSTOPPED(wait_for(child)));
        let maps = std::fs::read_to_string(format!("/proc/{child}/maps")).unwrap();
        let executable = usize::from_str_radix(maps.split('-').next().unwrap(), 16).unwrap();
        assert_eq!(libc::ptrace(PTRACE_PEEKDATA, child, executable, 0).to_ne_bytes()[..4], *b"\x7fELF");
        assert_eq!(libc::ptrace(PTRACE_PEEKDATA, child, 0, 0), -1);
        assert_eq!(libc::syscall(libc::SYS_ptrace, PTRACE_CONT, child, 0, 0), 0);
        assert_eq!(wait_for(child), 0);
        assert_eq!(libc::ptrace(PTRACE_CONT, child, 0, 0), -1);
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ESRCH));
    });
}
