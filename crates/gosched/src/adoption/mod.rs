//! Running the threads that `std::thread` starts as goroutines.
//!
//! std starts a thread as it always does, and our `pthread_create` gives its routine a slot in place of a thread. So
//! the `ThreadId`, `park`, `scope`, panics and output capture are all std's own.
//!
//! | File | Job |
//! |---|---|
//! | `std_threads` | Telling std's threads from others |
//! | `thread` | One adopted thread, from its spawn to its join |
//! | `origin`, `location` | Where in the program it was spawned |

#[cfg(goroutines)]
mod location;
#[cfg(goroutines)]
mod origin;
#[cfg(goroutines)]
pub(crate) mod std_threads;
#[cfg(goroutines)]
pub(crate) mod thread;

#[cfg(goroutines)]
pub(crate) use origin::spawn_site;

use crate::goroutine::{Backend, backend};
use crate::sched::os_thread::exemption;

/// Makes every thread that [`std::thread`] starts from now on a goroutine, in every crate of the program.
///
/// Nothing else has to change. An *adopted* thread has fresh thread-locals, a `ThreadId` of its own, its name and the
/// stack size that it asked for, and its destructors have run when `join` returns. But when it waits it holds no OS
/// thread, so a program can have 100,000 of them.
///
/// ```
/// gosched::adopt_threads();
/// let threads: Vec<_> = (0..1000).map(|_| std::thread::spawn(gosched::id)).collect();
/// for thread in threads {
///     let is_goroutine = thread.join().unwrap().is_some();
///     assert_eq!(is_goroutine, gosched::backend() == gosched::Backend::Goroutines);
/// }
/// ```
///
/// `#[gosched::main(adopt_threads)]` makes the call for you. A thread runs where [`go`](crate::go) would put it: on its
/// spawner's runtime, or else on the default one.
///
/// Threads that are already running stay real. So do those that C libraries start, and those under
/// [`with_os_threads`]. A second call does nothing, and neither does a call on the thread back end.
/// [Limits](crate::guide::limits#adopted-threads) lists what still tells an adopted thread from a real one.
///
/// # Panics
/// Where [`backend`] would.
#[doc(alias = "virtual_threads")]
pub fn adopt_threads() {
    if backend() == Backend::Goroutines {
        #[cfg(goroutines)]
        std_threads::turn_on();
    }
}

/// Calls `f`, and the threads that `f` itself starts are real ones, even after [`adopt_threads`].
///
/// This is for a crate that needs an OS thread, as one does that signals its threads or sets their affinity from
/// outside. It does not pass on to those threads, or to goroutines that `f` starts: their own threads are adopted.
///
/// ```
/// gosched::adopt_threads();
/// let real = gosched::with_os_threads(|| std::thread::spawn(gosched::id));
/// assert_eq!(real.join().unwrap(), None);
/// ```
pub fn with_os_threads<T>(f: impl FnOnce() -> T) -> T {
    exemption::with_real_threads(f)
}

/// Such a build adopts nothing, so every site is already the program's own.
#[cfg(not(goroutines))]
pub(crate) fn spawn_site(site: &'static std::panic::Location<'static>) -> &'static std::panic::Location<'static> {
    site
}
