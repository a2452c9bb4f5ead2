//! The hooks' one seam for the feature `sim`, and the libc functions that are defined again only with it.
//!
//! `seam` has a function for each point at which a simulation steps into a hook, and `seam_off` has an empty twin of it
//! for a build without the feature. Only a simulation's goroutines see any difference.
//!
//! | File | Job |
//! |---|---|
//! | `clock` | `clock_gettime` and its kin, on the virtual clock |
//! | `random` | `getrandom` and `getentropy`, from the seed |
//! | `escape` | Refusing threads and real I/O |
//! | `static_locks` | Waiting in real time for a lock that another test may hold |
//! | `parking_lot` | All that we assume about that crate |

#[cfg(feature = "sim")]
mod clock;
#[cfg(feature = "sim")]
mod escape;
#[cfg(feature = "sim")]
mod parking_lot;
#[cfg(feature = "sim")]
mod random;
#[cfg_attr(not(feature = "sim"), path = "seam_off.rs")]
mod seam;
#[cfg(feature = "sim")]
mod static_locks;

pub(crate) use seam::*;

/// What a goroutine that is about to wait on a futex should do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BeforeWait {
    Park,
    /// Return at once, as after a spurious wake-up.
    Return,
}
