//! OS threads: starting them without std, watching them, and signalling them.

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::ops::Range;
use std::time::Duration;

use rustix::time::{ClockId, clock_getres};

use super::clock::Time;
use super::raw::syscall;
use super::signal::Mask;
use super::text::{Line, read_file};

pub(crate) type Entry = extern "C" fn(*mut c_void) -> *mut c_void;

/// The ABI that lets `pthread_exit` through. Under `panic=abort`, that is the one for which the compiler adds no check.
#[cfg(panic = "unwind")]
pub(crate) type Routine<T> = unsafe extern "C-unwind" fn(*mut c_void) -> T;
#[cfg(panic = "abort")]
pub(crate) type Routine<T> = unsafe extern "C" fn(*mut c_void) -> T;

pub(crate) enum Stack {
    Sized(usize),
    Given(Range<usize>),
}

/// Starts a joinable thread.
///
/// # Safety
/// `entry(argument)` must be sound on a new thread, and a given stack must stay mapped and otherwise unused.
pub(crate) unsafe fn spawn(stack: Stack, entry: Entry, argument: *mut c_void) -> io::Result<libc::pthread_t> {
    // SAFETY: the attributes are initialised before use, and the caller vouches for the rest.
    unsafe {
        let mut attributes = std::mem::zeroed();
        let mut thread = 0;
        libc::pthread_attr_init(&mut attributes);
        match stack {
            Stack::Sized(bytes) => libc::pthread_attr_setstacksize(&mut attributes, bytes),
            Stack::Given(range) => libc::pthread_attr_setstack(&mut attributes, range.start as _, range.len()),
        };
        let error = libc::pthread_create(&mut thread, &attributes, entry, argument);
        libc::pthread_attr_destroy(&mut attributes);
        if error == 0 { Ok(thread) } else { Err(io::Error::from_raw_os_error(error)) }
    }
}

/// Runs `f` on a new, detached thread.
pub(crate) fn spawn_detached<F: FnOnce() + Send + 'static>(stack_bytes: usize, f: F) -> io::Result<()> {
    extern "C" fn entry<F: FnOnce()>(f: *mut c_void) -> *mut c_void {
        // SAFETY: it is the box that `spawn_detached` gave up.
        let mut f = unsafe { super::heap::Box::from_raw_in(f.cast::<Option<F>>(), std::alloc::System) };
        // The box is freed last, since a thread's first `free` has glibc map an arena that it may never need.
        if let Some(f) = f.take() {
            f();
        }
        std::ptr::null_mut()
    }
    let (f, _) = super::heap::Box::into_raw_with_allocator(super::heap::boxed(Some(f)));
    // SAFETY: the new thread takes the box over; if there is none, we take it back.
    unsafe {
        match spawn(Stack::Sized(stack_bytes), entry::<F>, f.cast()) {
            Ok(thread) => {
                libc::pthread_detach(thread);
                Ok(())
            }
            Err(error) => {
                drop(super::heap::Box::from_raw_in(f, std::alloc::System));
                Err(error)
            }
        }
    }
}

/// Runs `f` on a new, detached and named thread, which gets none of the application's signals.
pub(crate) fn spawn_background(name: &'static CStr, bytes: usize, f: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // A thread starts with its maker's mask.
    let mask = Mask::current();
    Mask::ALL.apply();
    let started = spawn_detached(bytes, move || {
        let _ = rustix::thread::set_name(name);
        f();
    });
    mask.apply();
    started
}

/// The bounds of a plain thread's own stack.
pub(crate) fn stack_bounds() -> Option<Range<usize>> {
    // SAFETY: the attributes are read only if glibc filled them in.
    unsafe {
        let mut attributes = std::mem::zeroed();
        let mut start = std::ptr::null_mut();
        let mut bytes = 0;
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(&attributes, &mut start, &mut bytes);
        libc::pthread_attr_destroy(&mut attributes);
        Some(start as usize..start as usize + bytes)
    }
}

/// Lets the kernel delay the calling thread's timeouts by at most `slack`, to batch them.
pub(crate) fn set_timer_slack(slack: Duration) {
    // A refusal leaves the default, which is only less punctual.
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(slack.as_nanos() as u64));
}

/// A thread's name in the kernel, padded with zeros.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Name([u8; 16]);

impl Name {
    /// As much of `text` as the kernel would keep.
    pub(crate) fn new(text: &CStr) -> Name {
        let mut name = [0; 16];
        let len = text.count_bytes().min(name.len() - 1);
        name[..len].copy_from_slice(&text.to_bytes()[..len]);
        Name(name)
    }

    pub(crate) fn apply(self) {
        // SAFETY: the kernel reads at most sixteen bytes.
        unsafe { syscall(libc::SYS_prctl, [libc::PR_SET_NAME as usize, &raw const self.0 as usize]) };
    }

    pub(crate) fn current() -> Name {
        let mut name = [0; 16];
        // SAFETY: the kernel writes sixteen bytes.
        unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_NAME as usize, &raw mut name as usize]) };
        Name(name)
    }
}

/// Goroutines start threads and processes, which inherit from the M. So an M takes these from the runtime's maker, and
/// not from the steward.
#[derive(Clone, Copy)]
pub(crate) struct InheritedAttrs {
    name: Name,
    pub(crate) timer_slack: Duration,
    /// A new thread inherits these by itself, but a signal handler that switches to another goroutine does not.
    pub(crate) float_settings: u64,
}

impl InheritedAttrs {
    pub(crate) fn current() -> InheritedAttrs {
        let timer_slack = Duration::from_nanos(rustix::thread::current_timer_slack().unwrap_or(0));
        InheritedAttrs { name: Name::current(), timer_slack, float_settings: super::arch::float_settings() }
    }

    pub(crate) fn apply(self) {
        self.name.apply();
        set_timer_slack(self.timer_slack);
    }
}

/// Whether the calling thread is the parent of a child process that has not been reaped.
pub(crate) fn has_children() -> bool {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD | libc::__WALL;
    // SAFETY: with no buffers to fill and `WNOWAIT`, the call changes nothing.
    unsafe { syscall(libc::SYS_waitid, [libc::P_ALL as usize, 0, 0, options as usize, 0]) == 0 }
}

/// The period of the kernel's tick, at which CPU-time timers are checked.
pub(crate) fn kernel_tick() -> Duration {
    Duration::from_nanos(clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64)
}

/// How long the kernel lets a thread run before another has a turn. Since Linux 6.12 a thread that wakes preempts one
/// whose slice is longer than its own; otherwise it may wait for a tick. Shares of the CPU stay the same.
#[derive(Clone, Copy)]
pub(crate) enum KernelSlice {
    Usual = 0,
    Short = 100_000,
    /// Just above the usual, because threads and processes inherit it.
    Long = 4_000_000,
}

/// The kernel's id for a thread of this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tid(pub(crate) c_int);

impl Tid {
    pub(crate) fn current() -> Tid {
        Tid(rustix::thread::gettid().as_raw_nonzero().get())
    }

    pub(crate) fn exists(self) -> bool {
        // SAFETY: signal zero only checks.
        unsafe { syscall(libc::SYS_tgkill, [std::process::id() as usize, self.0 as usize, 0]) == 0 }
    }

    /// The kernel's encoding of "this thread's scheduler clock".
    pub(crate) fn cpu_clock(self) -> c_int {
        !self.0 << 3 | 6
    }

    /// The CPU time that the thread has used.
    pub(crate) fn cpu_time(self) -> Duration {
        let clock = self.cpu_clock();
        let mut time = Time::ZERO.to_timespec();
        // SAFETY: the kernel writes one timespec.
        unsafe { syscall(libc::SYS_clock_gettime, [clock as usize, &raw mut time as usize]) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// Whether the thread is asleep in the kernel, rather than on a CPU or waiting for one. Needs `/proc`.
    pub(crate) fn is_asleep(self) -> Option<bool> {
        let stat = read_file(Line::<48>::new(format_args!("/proc/self/task/{}/stat", self.0)).as_c_str())?;
        // The state follows the name, which is in brackets and may itself hold one.
        Some(!stat.rsplit(|&byte| byte == b')').next()?.starts_with(b" R"))
    }

    /// Asks the kernel for another slice length. Nothing is asked under a seccomp filter, or for a thread that has a
    /// real-time policy.
    pub(crate) fn set_kernel_slice(self, slice: KernelSlice) {
        // SAFETY: zeros are valid attributes, and the kernel writes and reads one set of them.
        super::seccomp::unless_filtered(|| unsafe {
            let mut attributes: libc::sched_attr = std::mem::zeroed();
            let tid = self.0 as usize;
            let address = &raw mut attributes as usize;
            let known = syscall(libc::SYS_sched_getattr, [tid, address, size_of::<libc::sched_attr>(), 0]) == 0;
            if known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
                attributes.sched_runtime = slice as u64;
                syscall(libc::SYS_sched_setattr, [tid, &raw const attributes as usize, 0]);
            }
        });
    }

    /// Sends `signal` now, with `tag` as its value. It may interrupt a system call.
    pub(crate) fn signal(self, signal: c_int, tag: usize) {
        // `siginfo_t`: number, errno, code, padding, sender's pid and uid, value.
        let mut info = [0usize; 16];
        info[0] = signal as usize;
        info[1] = libc::SI_QUEUE as u32 as usize;
        info[3] = tag;
        let arguments = [std::process::id() as usize, self.0 as usize, signal as usize, info.as_ptr() as usize];
        // SAFETY: the kernel reads one `siginfo_t`.
        unsafe { syscall(libc::SYS_rt_tgsigqueueinfo, arguments) };
    }
}

/// Has `signal` sent to the process after `delay`. The timer is never freed. Safe in a signal handler.
pub(crate) fn signal_later(signal: c_int, delay: Duration) -> io::Result<()> {
    // SAFETY: zero is a valid event.
    let mut event: libc::sigevent = unsafe { std::mem::zeroed() };
    event.sigev_notify = libc::SIGEV_SIGNAL;
    event.sigev_signo = signal;
    ThreadTimer(create_timer(libc::CLOCK_MONOTONIC, &event)?).set(Time::ZERO + delay, Time::ZERO);
    Ok(())
}

/// Makes a POSIX timer, and returns its id.
fn create_timer(clock: c_int, event: &libc::sigevent) -> io::Result<c_int> {
    let mut id: c_int = 0;
    let arguments = [clock as usize, std::ptr::from_ref(event) as usize, &raw mut id as usize];
    // SAFETY: the kernel reads one event, and writes one id.
    match unsafe { syscall(libc::SYS_timer_create, arguments) } {
        0 => Ok(id),
        error => Err(io::Error::from_raw_os_error(-error as i32)),
    }
}

/// A timer that signals one thread. Each signal has the timer's tag as its value.
#[derive(Clone, Copy)]
pub(crate) struct ThreadTimer(pub(crate) c_int);

impl ThreadTimer {
    /// It runs on the thread's CPU time. So it fires at a kernel tick that finds the thread running, and never while that
    /// sleeps in a system call.
    pub(crate) fn in_cpu_time(tid: Tid, signal: c_int, tag: usize) -> Option<ThreadTimer> {
        ThreadTimer::on_clock(tid.cpu_clock(), tid, signal, tag)
    }

    pub(crate) fn in_real_time(tid: Tid, signal: c_int, tag: usize) -> Option<ThreadTimer> {
        ThreadTimer::on_clock(libc::CLOCK_MONOTONIC, tid, signal, tag)
    }

    fn on_clock(clock: c_int, tid: Tid, signal: c_int, tag: usize) -> Option<ThreadTimer> {
        // SAFETY: zero is a valid event.
        let mut event: libc::sigevent = unsafe { std::mem::zeroed() };
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_notify_thread_id = tid.0;
        event.sigev_signo = signal;
        event.sigev_value.sival_ptr = tag as *mut c_void;
        create_timer(clock, &event).ok().map(ThreadTimer)
    }

    /// Asks for one signal. Safe in a signal handler.
    pub(crate) fn arm(self) {
        self.set(Time(1), Time::ZERO);
    }

    pub(crate) fn arm_after(self, delay: Duration) {
        self.set(Time::ZERO + delay, Time::ZERO);
    }

    pub(crate) fn disarm(self) {
        self.set(Time::ZERO, Time::ZERO);
    }

    /// Asks for a signal after every `period` of CPU time.
    pub(crate) fn repeat(self, period: Duration) {
        self.set(Time::ZERO + period, Time::ZERO + period);
    }

    /// The tag of the timer that sent a signal, and how many periods have ended since its last. None if no timer did.
    pub(crate) fn expiry(info: &libc::siginfo_t) -> Option<(usize, u64)> {
        if info.si_code != libc::SI_TIMER {
            return None;
        }
        // SAFETY: a timer's signal has a value, and has its count of overruns where others have the sender's uid.
        Some(unsafe { (info.si_value().sival_ptr as usize, 1 + u64::from(info.si_uid())) })
    }

    fn set(self, first: Time, interval: Time) {
        let times = libc::itimerspec { it_interval: interval.to_timespec(), it_value: first.to_timespec() };
        // SAFETY: the kernel reads one `itimerspec`.
        unsafe { syscall(libc::SYS_timer_settime, [self.0 as usize, 0, &raw const times as usize, 0]) };
    }

    pub(crate) fn delete(self) {
        // SAFETY: the call touches no memory.
        unsafe { syscall(libc::SYS_timer_delete, [self.0 as usize]) };
    }
}
