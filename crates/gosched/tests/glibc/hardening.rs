//! What a careful service does to its process: a seccomp filter that kills, and locked memory.

use std::ffi::{c_long, c_ulong};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use gosched::{Priority, go, scope};
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};

use crate::in_slots;
use crate::sandbox::own_stack;
use crate::support::{Child, beside, block_thread, eventually, is_emulated, ms, procs};

/// From systemd's groups `@resources`, `@memlock`, `@aio` and `@ipc`.
#[rustfmt::skip]
const FORBIDDEN: [c_long; 14] = [
    libc::SYS_sched_setattr, libc::SYS_sched_setaffinity, libc::SYS_sched_setparam, libc::SYS_sched_setscheduler,
    libc::SYS_setpriority, libc::SYS_ioprio_set, libc::SYS_mbind, libc::SYS_mlock, libc::SYS_munlock,
    libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register,
    libc::SYS_process_madvise, libc::SYS_process_vm_readv,
];

fn kill_for_forbidden_calls(flags: c_ulong) {
    let step = |code: u32, k, skip_unless| sock_filter { code: code as u16, jt: 0, jf: skip_unless, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for number in FORBIDDEN {
        steps.extend([step(BPF_JMP | BPF_JEQ, number as u32, 1), step(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0)]);
    }
    steps.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program), 0);
    }
}

/// Gives a reason for each optional call: a long computation, batches of slots and of socket calls, and a dump.
fn work(slots: usize) {
    beside(1, Priority::Normal, std::hint::spin_loop, || std::thread::sleep(ms(30)));
    in_slots(slots, |_| ());
    in_slots(50, |_| {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        for _ in 0..20 {
            far.write_all(b"!").unwrap();
            near.read_exact(&mut [0]).unwrap();
            gosched::yield_now();
        }
    });
    scope(|s| {
        s.go(|| block_thread(ms(50)));
        std::thread::sleep(ms(10));
        drop(gosched::debug::dump());
    });
}

#[test]
fn no_optional_call_is_made_under_a_filter_whenever_that_comes() {
    if is_emulated() {
        return;
    }
    for when in ["before", "later on all threads", "later on one goroutine"] {
        let output = Child::new().env("GOSCHED_BACKEND", "goroutines").env("WHEN", when).run(|| {
            let when = std::env::var("WHEN").unwrap();
            if when == "before" {
                kill_for_forbidden_calls(0);
            }
            procs(2).build().unwrap().run(|| {
                work(100);
                match when.as_str() {
                    "later on all threads" => kill_for_forbidden_calls(libc::SECCOMP_FILTER_FLAG_TSYNC),
                    "later on one goroutine" => kill_for_forbidden_calls(0),
                    _ => {}
                }
                work(500);
            });
        });
        assert!(output.status.success(), "{when}: the child ended with {}:\n{}", output.status, output.stderr);
    }
}

/// Whether the mapping that holds `address` is locked in memory. None if there is no such mapping.
fn is_locked(address: usize) -> Option<bool> {
    let holds_address = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some((usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?).contains(&address))
    };
    let mappings = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let mut lines = mappings.lines().skip_while(|line| holds_address(line) != Some(true));
    lines.find(|line| line.starts_with("VmFlags:")).map(|flags| flags.split(' ').any(|flag| flag == "lo"))
}

#[test]
fn stacks_stay_locked_when_their_slots_retire_and_are_built_again() {
    const SLOTS: usize = 12;
    if is_emulated() {
        return;
    }
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        let has_room = rustix::process::geteuid().is_root();
        if !has_room || unsafe { libc::mlockall(libc::MCL_FUTURE | libc::MCL_ONFAULT) } != 0 {
            return eprintln!("skipped: this user may not lock enough memory");
        }
        let runtime = procs(1).stack_size(64 << 10).build().unwrap();
        // These stay, among the others, so that the mappings do.
        let (_keep, kept) = gosched::chan::bounded::<()>(0);
        let stacks = Mutex::new(Vec::new());
        runtime.run(|| {
            in_slots(SLOTS, |index| {
                stacks.lock().unwrap().push(own_stack().end - 1);
                if index % 4 == 0 {
                    let kept = kept.clone();
                    go(move || kept.recv());
                    gosched::yield_now();
                }
            });
        });
        eventually(|| runtime.run(|| gosched::metrics::snapshot().stacks) < SLOTS);
        for stack in stacks.into_inner().unwrap() {
            assert_ne!(is_locked(stack), Some(false));
        }
        runtime.run(|| in_slots(SLOTS, |_| assert_eq!(is_locked(own_stack().end - 1), Some(true))));
    });
    output.assert_success();
}
