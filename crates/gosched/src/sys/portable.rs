//! Stands for `mod.rs` in a build that has only the thread back end, and offers the part of it that that needs.

pub(crate) mod clock;
pub(crate) mod heap;
pub(crate) mod pointer;
pub(crate) mod spin;
pub(crate) mod tally;

pub(crate) mod arch {
    /// Stacks cannot be walked here, so there is nothing to keep.
    #[derive(Clone, Copy)]
    pub(crate) struct Registers;

    impl Registers {
        pub(crate) fn here() -> Registers {
            Registers
        }
    }

    /// The stack pointer, to within the caller's frame.
    #[inline(always)]
    pub(crate) fn stack_pointer() -> usize {
        let local = 0u8;
        std::hint::black_box(&raw const local).addr()
    }
}

pub(crate) mod cpus {
    pub(crate) fn available() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    pub(crate) fn are_several() -> bool {
        static SEVERAL: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| available() > 1);
        *SEVERAL
    }
}

/// Both sides are ordinary fences.
pub(crate) mod fence {
    use std::sync::atomic::{Ordering::SeqCst, fence};

    #[inline]
    pub(crate) fn light() {
        fence(SeqCst);
    }

    #[must_use]
    pub(crate) fn heavy() -> bool {
        fence(SeqCst);
        true
    }
}

pub(crate) mod futex {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use parking_lot_core::{DEFAULT_PARK_TOKEN, DEFAULT_UNPARK_TOKEN, ParkResult, park, unpark_one};

    use super::clock::Time;

    /// Sleeps while `word` holds `expected`. May return early; returns false only once `deadline` has passed.
    pub(crate) fn wait(word: &AtomicU32, expected: u32, deadline: Time) -> bool {
        let key = word.as_ptr().addr() | 1;
        let until = if deadline == Time::NEVER { None } else { Some(deadline.to_instant()) };
        // SAFETY: the key is ours, and no callback panics or parks. The queue's lock orders the load with `wake`.
        let result =
            unsafe { park(key, || word.load(Relaxed) == expected, || (), |_, _| (), DEFAULT_PARK_TOKEN, until) };
        result != ParkResult::TimedOut || !deadline.has_passed()
    }

    /// Wakes one thread that sleeps on `word`, which that thread may already have freed.
    pub(crate) fn wake(word: *const AtomicU32) {
        // SAFETY: the key is odd, so nobody but `wait` uses it, and its callers tolerate a stray wake-up.
        unsafe { unpark_one(word.addr() | 1, |_| DEFAULT_UNPARK_TOKEN) };
    }

    pub(crate) fn sleep_until(deadline: Time) {
        std::thread::sleep(deadline - Time::real());
    }
}

pub(crate) mod raw {
    pub(crate) use std::thread::yield_now as yield_cpu;
}

pub(crate) mod signal {
    /// The stack that is allowed for a signal. The handlers here are the program's, but they need it too.
    pub(crate) const SIGNAL_FRAME_BYTES: usize = 16 << 10;
}

pub(crate) mod text {
    use std::io::Write;

    /// Writes to standard error, but not through std's lock on it, which a deadlocked goroutine may hold.
    pub(crate) fn print(text: &[u8]) {
        #[cfg(unix)]
        let copy = std::os::fd::AsFd::as_fd(&std::io::stderr()).try_clone_to_owned();
        #[cfg(windows)]
        let copy = std::os::windows::io::AsHandle::as_handle(&std::io::stderr()).try_clone_to_owned();
        // If standard error is gone, there is nowhere to say so.
        let _ = match copy {
            Ok(copy) => std::fs::File::from(copy).write_all(text),
            Err(_) => std::io::stderr().write_all(text),
        };
    }

    pub(crate) fn report(message: std::fmt::Arguments<'_>) {
        print(format!("gosched: {message}\n").as_bytes());
    }
}

pub(crate) mod thread {
    use std::ffi::CStr;
    use std::io;
    use std::ops::Range;
    use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

    /// A thread's number. It is not the system's: threads are counted as they first ask.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Tid(pub(crate) i32);

    impl Tid {
        pub(crate) fn current() -> Tid {
            static NEXT: AtomicI32 = AtomicI32::new(1);
            thread_local!(static OWN: Tid = Tid(NEXT.fetch_add(1, Relaxed)));
            OWN.with(|own| *own)
        }

        /// Always None, because std does not tell.
        pub(crate) fn is_asleep(self) -> Option<bool> {
            None
        }
    }

    /// Always None, because std does not tell where a thread's stack is.
    pub(crate) fn stack_bounds() -> Option<Range<usize>> {
        None
    }

    pub(crate) fn spawn_background(name: &CStr, bytes: usize, f: impl FnOnce() + Send + 'static) -> io::Result<()> {
        std::thread::Builder::new().name(name.to_string_lossy().into()).stack_size(bytes).spawn(f).map(drop)
    }
}
