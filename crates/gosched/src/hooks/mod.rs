//! libc's blocking functions, defined again so that they park a goroutine. The linker binds std and every other crate
//! in the executable to these.
//!
//! Each behaves as the real one does on a plain thread, and is the real one wherever the caller cannot park. None
//! ever unwinds. The files here decode arguments and report results. The state behind them is in the layers below.
//!
//! | File | Functions |
//! |---|---|
//! | `syscall` | `syscall`, which sends some numbers on to other files, and `vfork` |
//! | `futex`, `pthread_mutex` | The futex call, and `pthread_mutex_lock` |
//! | `sleep` | Sleeping and yielding |
//! | `io` | Descriptors, and waiting for a child |
//! | `lookup` | Name lookups |
//! | `signal`, `pause` | Installing a handler, raising a signal, jumping out of a handler, and waiting for one |
//! | `thread_state`, `pthread`, `ptrace` | Calls that change or name the caller's OS thread |
//! | `thread_start`, `clone` | Making a thread or a process |
//! | `adopted` | Joining a thread, and the calls that name an adopted one |
//! | `phdr` | `dl_iterate_phdr` |
//! | `sim` | Where a simulation steps in, and its clock and randomness |

mod adopted;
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

use crate::sched::{G, keeping_errno};
use crate::sys::errno::{fail, to_libc};
use crate::sys::real;

/// Whether the caller can park in a call with which locks wait.
#[inline]
fn can_park_to_lock() -> bool {
    !sim::must_block_thread() && G::current().can_park()
}
