//! libc's blocking functions, defined again so that they park a goroutine. The linker binds std and every other crate
//! in the executable to these.
//!
//! Each behaves as the real one does on a plain thread, and is the real one wherever the caller cannot park. None
//! ever unwinds.

mod clone;
mod futex;
mod io;
mod lookup;
mod pause;
// A sanitizer calls `dl_iterate_phdr` before the code that it has instrumented can run.
#[cfg(not(sanitized))]
mod phdr;
mod pthread;
mod pthread_mutex;
mod ptrace;
mod signal;
pub(crate) mod sim;
mod sleep;
mod syscall;
#[cfg(not(sanitized))]
mod thread_start;
mod thread_state;

pub(crate) use crate::futex::any_futex_has_changed;

use crate::sched::{G, handing_off, keeping_errno};
use crate::sys::errno::{fail, to_libc};
use crate::sys::real;

/// Whether the caller can park in a call with which locks wait.
#[inline]
fn can_park_to_lock() -> bool {
    #[cfg(feature = "sim")]
    if sim::parking_lot::is_in(sim::parking_lot::Step::LockingBucket) {
        return false;
    }
    G::current().can_park()
}
