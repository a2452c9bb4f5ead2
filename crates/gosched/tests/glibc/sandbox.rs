//! Making a test's own child process poorer than its host.

use std::ffi::{c_int, c_long};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

use crate::support::{is_child, is_emulated};

const MADV_GUARD_INSTALL: u32 = 102;

/// Makes a system call fail in every thread: always, or only with a given third argument.
pub fn deny(number: c_long, third_argument: Option<u32>, error: c_int) {
    install_filter(number, third_argument, libc::SECCOMP_RET_ERRNO | error as u32, libc::SECCOMP_FILTER_FLAG_TSYNC);
}

/// Makes a system call by any thread end the process.
pub fn kill_for(number: c_long) {
    install_filter(number, None, libc::SECCOMP_RET_KILL_PROCESS, libc::SECCOMP_FILTER_FLAG_TSYNC);
}

/// Makes a system call fail with `EPERM` in the calling thread and its descendants.
pub fn deny_to_caller(number: c_long) {
    install_filter(number, None, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0);
}

fn install_filter(number: c_long, third_argument: Option<u32>, action: u32, flags: libc::c_ulong) {
    assert!(is_child());
    let step = |code: u32, k, skip_unless| sock_filter { code: code as u16, jt: 0, jf: skip_unless, k };
    let (offset, value) = third_argument.map_or((0, number as u32), |value| (32, value));
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, number as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, offset, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, value, 1),
        step(BPF_RET | BPF_K, action, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program), 0);
    }
}

/// As on Linux before 6.13. The emulator has no seccomp, and ignores the marks anyway.
pub fn deny_guard_marks() {
    if !is_emulated() {
        deny(libc::SYS_madvise, Some(MADV_GUARD_INSTALL), libc::EINVAL);
    }
}

/// Sets a soft limit.
pub fn limit(resource: libc::__rlimit_resource_t, value: usize) {
    assert!(is_child());
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    unsafe {
        libc::getrlimit(resource, &mut limits);
        limits.rlim_cur = value as u64;
        assert_eq!(libc::setrlimit(resource, &limits), 0);
    }
}

/// Whether the kernel can write the byte at `address`, which it then has.
pub fn is_writable(address: usize) -> bool {
    unsafe { libc::syscall(libc::SYS_rt_sigpending, address, 1) == 0 }
}

/// `vm.max_map_count`.
pub fn most_mappings() -> usize {
    std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap()
}

/// Whether this host lets guards be made with `userfaultfd`. It says so if not, since the caller then tests nothing.
pub fn has_userfaultfd() -> bool {
    const USER_MODE_ONLY: c_int = 1;
    const UFFDIO_API: c_long = 0xc018_aa3f;
    const WRITE_PROTECTION: u64 = 1;
    let mut api = [0xaa_u64, 0, 0];
    let has_it = unsafe {
        libc::prctl(libc::PR_GET_SECCOMP) == 0 && {
            let descriptor = libc::syscall(libc::SYS_userfaultfd, USER_MODE_ONLY);
            libc::syscall(libc::SYS_ioctl, descriptor, UFFDIO_API, &mut api);
            libc::close(descriptor as c_int);
            api[1] & WRITE_PROTECTION != 0
        }
    };
    if !has_it {
        eprintln!("skipped: this host has no userfaultfd");
    }
    has_it
}

/// The caller's stack, as C code would ask for it.
pub fn own_stack() -> std::ops::Range<usize> {
    unsafe {
        let mut attributes = std::mem::zeroed();
        let mut start = std::ptr::null_mut();
        let mut bytes = 0;
        assert_eq!(libc::pthread_getattr_np(libc::pthread_self(), &mut attributes), 0);
        libc::pthread_attr_getstack(&attributes, &mut start, &mut bytes);
        libc::pthread_attr_destroy(&mut attributes);
        start as usize..start as usize + bytes
    }
}
