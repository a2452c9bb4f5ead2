//! Calls that change the kernel's or the processor's state for the calling thread. Each pins a goroutine for as long
//! as its change lasts. A call that fails, only asks, or concerns another thread changes nothing.

use std::ffi::{c_int, c_long, c_void};
use std::sync::Once;

use libc::*;

use super::io::by_number;
use super::real::real;
use super::{sim, to_libc};
use crate::sched::os_thread::kernel_state::{self, Aspect};
use crate::sched::os_thread::{descriptor_table, pending_signals};
use crate::sys::signal::Mask;
use crate::sys::thread::Tid;
use crate::sys::{raw, seccomp};

/// Changes a thread's SELinux or AppArmor label, since Linux 6.8.
const SYS_LSM_SET_SELF_ATTR: c_long = 460;

/// The system calls for which `syscall` must come to [`kernel_call`], one bit each.
pub(super) static CONCERNED: [u64; 8] = {
    #[rustfmt::skip]
    let numbers = [
        SYS_rt_sigprocmask, SYS_sigaltstack, SYS_sched_setaffinity, SYS_setpriority, SYS_prctl, SYS_setns, SYS_unshare,
        SYS_seccomp, SYS_landlock_restrict_self, SYS_sched_setscheduler, SYS_sched_setparam, SYS_sched_setattr,
        SYS_ioprio_set, SYS_set_mempolicy, SYS_personality, SYS_capset, SYS_keyctl, SYS_setfsuid, SYS_setfsgid,
        SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setgroups,
        SYS_ptrace, SYS_LSM_SET_SELF_ATTR, SYS_close_range,
    ];
    with_bits(with_bits(with_bits([0; _], &numbers), &by_number::NUMBERS), sim::NUMBERS)
};

const fn with_bits(mut bits: [u64; 8], numbers: &[c_long]) -> [u64; 8] {
    let mut index = 0;
    while index < numbers.len() {
        bits[numbers[index] as usize / 64] |= 1 << (numbers[index] % 64);
        index += 1;
    }
    bits
}

/// What one of those calls may change, for its caller. Pointers are only compared with null.
#[expect(non_upper_case_globals)]
fn aspect_of(number: c_long, arguments: [usize; 6]) -> Option<Aspect> {
    const IOPRIO_WHO_PROCESS: c_int = 1;
    let [first, second, ..] = arguments;
    let first_int = first as c_int;
    let second_int = second as c_int;
    let (aspect, changes) = match number {
        SYS_rt_sigprocmask => (Aspect::SignalMask, second != 0),
        SYS_sigaltstack => (Aspect::AlternateStack, first != 0),
        SYS_sched_setaffinity => (Aspect::Affinity, true),
        SYS_setpriority => (Aspect::Nice, first_int == PRIO_PROCESS as c_int),
        SYS_prctl if first_int == PR_SET_NAME => (Aspect::Name, true),
        SYS_prctl if first_int == PR_SET_TIMERSLACK => (Aspect::TimerSlack, true),
        SYS_prctl if first_int == PR_SET_PDEATHSIG => (Aspect::NotInherited, true),
        SYS_prctl => (Aspect::Sandbox, prctl_changes_thread(first_int, second_int)),
        SYS_unshare => (Aspect::Sandbox, first_int != 0),
        SYS_close_range => (Aspect::Sandbox, leaves_shared_descriptors(number, arguments)),
        SYS_seccomp => (Aspect::Sandbox, first as c_uint <= SECCOMP_SET_MODE_FILTER),
        SYS_sched_setscheduler | SYS_sched_setparam | SYS_sched_setattr => (Aspect::Sandbox, is_caller(first_int)),
        SYS_ioprio_set => (Aspect::Sandbox, first_int == IOPRIO_WHO_PROCESS && is_caller(second_int)),
        SYS_personality | SYS_setfsuid | SYS_setfsgid => (Aspect::Sandbox, first_int != -1),
        SYS_keyctl => (Aspect::Sandbox, first as u32 == KEYCTL_JOIN_SESSION_KEYRING),
        _ => (Aspect::Sandbox, true),
    };
    changes.then_some(aspect)
}

#[expect(non_upper_case_globals)]
fn leaves_shared_descriptors(number: c_long, [first, _, third, ..]: [usize; 6]) -> bool {
    let unshares = match number {
        SYS_unshare => first as c_int & CLONE_FILES != 0,
        SYS_close_range => third as c_uint & CLOSE_RANGE_UNSHARE != 0,
        _ => false,
    };
    unshares && descriptor_table::would_leave()
}

fn is_caller(tid: pid_t) -> bool {
    tid == 0 || Tid(tid) == Tid::current()
}

fn prctl_changes_thread(option: c_int, command: c_int) -> bool {
    const SET_SPECULATION_CTRL: c_int = 53;
    const SET_IO_FLUSHER: c_int = 57;
    const SET_SYSCALL_USER_DISPATCH: c_int = 59;
    match option {
        PR_CAP_AMBIENT => command != PR_CAP_AMBIENT_IS_SET,
        PR_SCHED_CORE => command != PR_SCHED_CORE_GET,
        PR_SET_SECCOMP | PR_SET_NO_NEW_PRIVS | PR_SET_KEEPCAPS | PR_SET_SECUREBITS | PR_CAPBSET_DROP => true,
        PR_SET_TSC | PR_MCE_KILL => true,
        SET_SPECULATION_CTRL | SET_IO_FLUSHER | SET_SYSCALL_USER_DISPATCH => true,
        _ => false,
    }
}

/// Makes one of the [`CONCERNED`] system calls, and returns the kernel's result.
///
/// # Safety
/// The arguments must be valid for it.
unsafe fn raw_call(number: c_long, arguments: [usize; 6]) -> isize {
    // SAFETY: as the caller promises.
    if let Some(result) = unsafe { super::adopted::answer_for_kernel(number, arguments) } {
        return result;
    }
    let leaves_table = leaves_shared_descriptors(number, arguments);
    if leaves_table && descriptor_table::prepare_to_leave().is_err() {
        return -ENOMEM as isize;
    }
    let call = || {
        // SAFETY: as the caller promises.
        let result = unsafe { raw::syscall(number, arguments) };
        if leaves_table && result == 0 {
            descriptor_table::note_leaving();
        }
        result
    };
    let filters_all_threads = number == SYS_seccomp && arguments[1] as c_ulong & SECCOMP_FILTER_FLAG_TSYNC != 0;
    let call = || if filters_all_threads { seccomp::filter_all_threads(call) } else { call() };
    match aspect_of(number, arguments) {
        Some(aspect) => kernel_state::change(aspect, |result| result >= 0, call),
        None => call(),
    }
}

/// `syscall`, for the [`CONCERNED`] numbers.
pub(super) unsafe extern "C" fn kernel_call(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> isize {
    // SAFETY: the arguments are the caller's.
    if let Some(result) = unsafe { sim::call_by_number(number, [a, b, c, d, e, f]) } {
        return result;
    }
    if by_number::NUMBERS.contains(&number) {
        // SAFETY: the arguments are the caller's.
        return unsafe { by_number::transfer(number, [a, b, c, d, e, f]) };
    }
    // SAFETY: the arguments are the caller's.
    to_libc(unsafe {
        if number == SYS_ptrace {
            super::ptrace::kernel_call([a, b, c, d])
        } else {
            raw_call(number, [a, b, c, d, e, 0])
        }
    })
}

/// Functions that are a system call and nothing else.
macro_rules! thin_hooks {
    ($($name:ident($($argument:ident: $type:ty),*) = $number:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            let given = [$($argument as usize),*];
            let mut arguments = [0; 6];
            arguments[..given.len()].copy_from_slice(&given);
            // SAFETY: the arguments are the caller's, as libc takes them.
            to_libc(unsafe { raw_call($number, arguments) }) as c_int
        }
    )*};
}

thin_hooks! {
    capset(header: *mut c_void, data: *const c_void) = SYS_capset;
    close_range(first: c_uint, last: c_uint, flags: c_int) = SYS_close_range;
    personality(persona: c_ulong) = SYS_personality;
    prctl(option: c_int, a: c_ulong, b: c_ulong, c: c_ulong, d: c_ulong) = SYS_prctl;
    sched_setaffinity(tid: pid_t, bytes: size_t, cpus: *const cpu_set_t) = SYS_sched_setaffinity;
    sched_setparam(tid: pid_t, parameters: *const sched_param) = SYS_sched_setparam;
    sched_setscheduler(tid: pid_t, policy: c_int, parameters: *const sched_param) = SYS_sched_setscheduler;
    setfsgid(group: gid_t) = SYS_setfsgid;
    setfsuid(user: uid_t) = SYS_setfsuid;
    setns(namespace: c_int, kind: c_int) = SYS_setns;
    setpriority(kind: c_uint, who: id_t, nice: c_int) = SYS_setpriority;
    sigaltstack(new: *const stack_t, old: *mut stack_t) = SYS_sigaltstack;
    unshare(flags: c_int) = SYS_unshare;
}

/// Like glibc's, it never blocks glibc's own two signals.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the pointers are the caller's, as libc takes them.
    unsafe {
        let new = new.as_ref().map(|new| Mask::from(new).0 & Mask::ALL.0);
        let has_sigpipe = new.map(|new| new & Mask::of(SIGPIPE).0 != 0);
        let new = new.as_ref().map_or(0, |new| std::ptr::from_ref(new) as usize);
        let arguments = [how as usize, new, old as usize, 8, 0, 0];
        if !matches!((how, has_sigpipe), (SIG_UNBLOCK, Some(true)) | (SIG_SETMASK, Some(false))) {
            return -raw_call(SYS_rt_sigprocmask, arguments) as c_int;
        }
        let unblock = || {
            pending_signals::drop_sigpipe_of_others();
            raw::syscall(SYS_rt_sigprocmask, arguments)
        };
        -kernel_state::change(Aspect::SignalMask, |result| result >= 0, unblock) as c_int
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    to_libc(-unsafe { pthread_sigmask(how, new, old) } as isize) as c_int
}

/// Functions that change one aspect which we can read.
macro_rules! aspect_hooks {
    ($($name:ident($type:ty) changes $aspect:ident $(after $prepare:ident)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(argument: $type) -> c_int {
            $($prepare();)?
            // SAFETY: the argument is the caller's, as libc takes it.
            kernel_state::change(Aspect::$aspect, |_| true, || unsafe { real!($name($type) -> c_int)(argument) })
        }
    )*};
}

aspect_hooks! {
    nice(c_int) changes Nice;
    sigblock(c_int) changes SignalMask;
    sighold(c_int) changes SignalMask;
    sigrelse(c_int) changes SignalMask;
    sigsetmask(c_int) changes SignalMask;
    fedisableexcept(c_int) changes FloatSettings after load_libm;
    feenableexcept(c_int) changes FloatSettings after load_libm;
    feholdexcept(*mut c_void) changes FloatSettings after load_libm;
    fesetenv(*const c_void) changes FloatSettings after load_libm;
    fesetmode(*const c_void) changes FloatSettings after load_libm;
    fesetround(c_int) changes FloatSettings after load_libm;
    feupdateenv(*const c_void) changes FloatSettings after load_libm;
}

/// The linker drops libm from a program that needs only what we define.
fn load_libm() {
    static LOADED: Once = Once::new();
    // SAFETY: the name is terminated, and the library is part of glibc.
    LOADED.call_once(|| _ = unsafe { dlopen(c"libm.so.6".as_ptr(), RTLD_LAZY | RTLD_GLOBAL) });
}
