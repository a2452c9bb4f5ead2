//! The hooks' one seam for the feature `sim`, and the libc functions that are defined again only with it.
//!
//! `seam` has a function for each point at which a simulation steps into a hook, and `seam_off` has an empty twin of it
//! for a build without the feature. Only a simulation's goroutines see any difference.
//!
//! | File | Job |
//! |---|---|
//! | `clock` | `clock_gettime` and its kin, on the virtual clock |
//! | `random` | `getrandom` and `getentropy`, from the seed |
//! | `escape` | Refusing real threads and real I/O |
//! | `network` | The calls that make and set up descriptors, which need no hook outside a simulation |
//! | `names` | Name lookups, among the simulation's hosts |
//! | `by_number` | The network's calls through `syscall` |
//! | `static_locks` | Waiting in real time for a lock that another test may hold |
//! | `parking_lot` | All that we assume about that crate |

#[cfg(feature = "sim")]
mod by_number;
#[cfg(feature = "sim")]
mod clock;
#[cfg(feature = "sim")]
mod escape;
#[cfg(feature = "sim")]
mod names;
#[cfg(feature = "sim")]
mod network;
#[cfg(feature = "sim")]
mod parking_lot;
#[cfg(feature = "sim")]
mod random;
#[cfg_attr(not(feature = "sim"), path = "seam_off.rs")]
mod seam;
#[cfg(feature = "sim")]
mod static_locks;

pub(crate) use seam::*;

/// A system call whose arguments may be any mixture of integers and pointers. Those that are left out are zero.
macro_rules! system_call {
    ($number:ident $(, $argument:expr)*) => {
        $crate::fd::sim::SystemCall::new(libc::$number, [$($argument as usize),*])
    };
}
pub(super) use system_call;

/// A simulation's answer to a system call that never waits, as libc would give it. None if it has none.
macro_rules! simulated {
    ($($call:tt)*) => {
        $crate::fd::sim::answer_at_once($crate::hooks::sim::system_call!($($call)*))
            .map(|result| $crate::sys::errno::to_libc(result) as std::ffi::c_int)
    };
}
pub(super) use simulated;

/// What a goroutine that is about to wait on a futex should do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BeforeWait {
    Park,
    /// Return at once, as after a spurious wake-up.
    Return,
}
