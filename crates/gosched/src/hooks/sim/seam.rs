//! The clock, randomness and threads, as a simulation's goroutines get them from libc. Everyone else gets libc's own.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use libc::{clockid_t, time_t, timespec, timeval};

use super::parking_lot::{self, Step};
use crate::hooks::real::real;
use crate::hooks::{keeping_errno, to_libc};
use crate::sched::sim::{self, EPOCH, Escape, Failure};
use crate::sched::{G, Lock, Section, as_thread};
use crate::sys::clock::{self, Time};
use crate::sys::{futex, heap, loader, raw};

/// Midnight UTC on 1 January 2000, from the Unix epoch.
const START_OF_DAY_CLOCKS: Duration = Duration::from_secs(946_684_800);

/// How far `clock` is ahead of the monotonic one. None outside a simulation, and for a clock that it leaves real.
pub(in crate::hooks) fn lead_of(clock: clockid_t) -> Option<Duration> {
    sim::current()?;
    match clock {
        libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE | libc::CLOCK_TAI => {
            Some(START_OF_DAY_CLOCKS - (EPOCH - Time::ZERO))
        }
        libc::CLOCK_MONOTONIC | libc::CLOCK_MONOTONIC_COARSE | libc::CLOCK_MONOTONIC_RAW | libc::CLOCK_BOOTTIME => {
            Some(Duration::ZERO)
        }
        _ => None,
    }
}

fn read(clock: clockid_t) -> Option<timespec> {
    let now = clock::simulated()? - Time::ZERO + lead_of(clock)?;
    // That is before any bucket's timer, whichever clock set it.
    let now = if parking_lot::is_in(Step::Unlocking) { Duration::ZERO } else { now };
    Some(timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos().into() })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    #[inline(always)]
    unsafe fn libc_own(clock: clockid_t, time: *mut timespec) -> c_int {
        // SAFETY: that is its signature, and the arguments are the caller's.
        unsafe { real!(clock_gettime(clockid_t, *mut timespec) -> c_int)(clock, time) }
    }

    /// Apart, so that everyone else pays for no frame.
    #[cold]
    #[inline(never)]
    unsafe fn simulated(clock: clockid_t, time: *mut timespec) -> c_int {
        let now = read(clock).filter(|_| !time.is_null());
        // SAFETY: the arguments are the caller's, as libc takes them.
        unsafe { now.map_or_else(|| libc_own(clock, time), |now| (time.write(now), 0).1) }
    }

    // SAFETY: as above.
    unsafe { if clock::simulated().is_some() { simulated(clock, time) } else { libc_own(clock, time) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gettimeofday(time: *mut timeval, zone: *mut c_void) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        let result = real!(gettimeofday(*mut timeval, *mut c_void) -> c_int)(time, zone);
        if let Some(now) = read(libc::CLOCK_REALTIME).filter(|_| !time.is_null()) {
            time.write(timeval { tv_sec: now.tv_sec, tv_usec: now.tv_nsec / 1000 });
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn time(copy: *mut time_t) -> time_t {
    // SAFETY: the argument is the caller's, as libc takes it.
    unsafe {
        let Some(now) = read(libc::CLOCK_REALTIME) else { return real!(time(*mut time_t) -> time_t)(copy) };
        if !copy.is_null() {
            copy.write(now.tv_sec);
        }
        now.tv_sec
    }
}

/// Says whether the caller is simulated, and the buffer has been filled.
///
/// # Safety
/// `buffer` must be null, or have space for `len` bytes.
unsafe fn fill(buffer: *mut c_void, len: usize) -> bool {
    // SAFETY: as the caller promises. Zeroing it first makes it a valid slice.
    !buffer.is_null()
        && sim::draw_entropy(|random| unsafe {
            buffer.write_bytes(0, len);
            random.fill(std::slice::from_raw_parts_mut(buffer.cast(), len));
        })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn getrandom(buffer: *mut c_void, len: usize, flags: c_uint) -> isize {
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        match fill(buffer, len) {
            true => len as isize,
            false => real!(getrandom(*mut c_void, usize, c_uint) -> isize)(buffer, len, flags),
        }
    }
}

/// Where `syscall(SYS_getrandom, ..)` comes.
pub(in crate::hooks) unsafe extern "C" fn getrandom_by_number(buffer: *mut c_void, len: usize, flags: c_uint) -> isize {
    // SAFETY: the arguments are the caller's, as the kernel takes them.
    unsafe {
        match fill(buffer, len) {
            true => len as isize,
            false => to_libc(raw::syscall(libc::SYS_getrandom, [buffer as usize, len, flags as usize])),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getentropy(buffer: *mut c_void, len: usize) -> c_int {
    const LONGEST: usize = 256;
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        if len <= LONGEST && fill(buffer, len) {
            0
        } else {
            real!(getentropy(*mut c_void, usize) -> c_int)(buffer, len)
        }
    }
}

/// If the caller is a simulated goroutine in user code, fails its run and says so. The call should then return an
/// error, which lets the goroutine give up its locks on the way to its next scheduling point.
pub(in crate::hooks) fn refuses(escape: Escape) -> bool {
    let simulation = sim::current().filter(|_| G::current().can_park());
    simulation.inspect(|simulation| keeping_errno(|| simulation.fail(Failure::Escaped(escape)))).is_some()
}

/// For a simulated goroutine's call of an I/O function, whose first argument is given. Files and printing are let
/// through, to hold up the whole simulation for as long as they take. The rest wait for the world outside.
#[cold]
pub(in crate::hooks) fn refuses_io(function: &'static str, first_argument: usize) -> bool {
    let fd = first_argument as c_int;
    let allowed = match function {
        "write" | "writev" if matches!(fd, libc::STDOUT_FILENO | libc::STDERR_FILENO) => true,
        "read" | "readv" | "__read_chk" | "write" | "writev" | "sendfile" | "sendfile64" => is_storage(fd),
        "fsync" | "fdatasync" | "syncfs" | "flock" => true,
        _ => false,
    };
    !allowed && refuses(Escape::Io(function))
}

/// True too for a number that is not open, which the real call will report.
fn is_storage(fd: c_int) -> bool {
    const NULL_AND_ZERO: [libc::dev_t; 2] = [libc::makedev(1, 3), libc::makedev(1, 5)];
    crate::hooks::io::probe::status(fd).is_none_or(|status| match status.st_mode & libc::S_IFMT {
        libc::S_IFCHR => NULL_AND_ZERO.contains(&status.st_rdev),
        kind => matches!(kind, libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK),
    })
}

/// Static futex words on which a wait for outsiders has come to nothing.
static CONTENDED_WITHIN: Lock<heap::Vec<usize>> = Lock::new(heap::vec());

/// Forgets which static locks are the simulations' own, because one of them may not have been.
pub(crate) fn doubt_static_locks() {
    CONTENDED_WITHIN.lock(&Section::enter()).clear();
}

/// Precedes a goroutine's wait on a futex. Says whether it should return at once, as after a spurious wake-up.
///
/// A lock in a `static`, such as standard output's or a `LazyLock`'s, may be held by another test. Parking on it would
/// let other goroutines and the clock move, at a moment that no seed controls. A futex does not say who holds it, so
/// the whole simulation stands still for a while: if the word changes meanwhile, an outsider changed it.
pub(in crate::hooks) fn outwait_outsiders(word: &AtomicU32, expected: u32) -> bool {
    const SLICE: Duration = Duration::from_millis(10);
    const SLICES: u32 = 25;
    /// For the two of std's locks that are held for long: the one around backtraces, and that of a `Once`.
    const SLICES_IF_SLOW: u32 = 500;
    /// The state of a `Once` that is running and awaited, in one version of std or another.
    const ONCE_AWAITED: [u32; 2] = [5, 6];

    let Some(simulation) = sim::current() else { return false };
    let address = word.as_ptr() as usize;
    let is_static = || as_thread(|| loader::find_object(|object| object.contains(address).then_some(())).is_some());
    if !is_static() || CONTENDED_WITHIN.lock(&Section::enter()).contains(&address) {
        return false;
    }
    let slow = std::thread::panicking() || ONCE_AWAITED.contains(&expected);
    let changed = (0..if slow { SLICES_IF_SLOW } else { SLICES }).any(|_| {
        simulation.beat();
        futex::wait(word, expected, Time::real() + SLICE)
    });
    if !changed {
        CONTENDED_WITHIN.lock(&Section::enter()).push(address);
    }
    changed
}
