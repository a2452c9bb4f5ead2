//! The one seam for the feature `sim`: every point at which a simulation steps in.
//!
//! `seam` has a function for each point, and `seam_off` has an empty twin of it for a build without the feature. A
//! simulated runtime is an ordinary one with one P. Goroutines block, wake and switch as they always do, but the monitor
//! leaves them alone, and a *run* holds the runnable ones and the timers in place of the P. The P never does its
//! maintenance, so that is always due, and every switch goes through the scheduler loop, where the run chooses.
//!
//! | File | Job |
//! |---|---|
//! | `simulation` | One simulated runtime, and its virtual clock |
//! | `local` | What a simulated goroutine knows of itself |
//! | `generator` | Seeding fastrand for an adopted thread |
//! | `place` | Which host a goroutine is on |
//! | `run` | One run's goroutines, timers and verdict |
//! | `strategy`, `agenda` | Which goroutine is next, and the heap behind that |

#[cfg(all(feature = "sim", goroutines))]
mod agenda;
#[cfg(all(feature = "sim", goroutines))]
mod generator;
#[cfg(all(feature = "sim", goroutines))]
mod local;
#[cfg(all(feature = "sim", goroutines))]
mod place;
#[cfg(all(feature = "sim", goroutines))]
mod run;
#[cfg_attr(not(all(feature = "sim", goroutines)), path = "seam_off.rs")]
mod seam;
#[cfg(all(feature = "sim", goroutines))]
mod simulation;
#[cfg(all(feature = "sim", goroutines))]
mod strategy;

pub(crate) use seam::*;

/// Who has dealt with a call.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(super) enum Handled {
    #[cfg_attr(not(feature = "sim"), allow(dead_code))]
    BySimulation,
    /// No simulation is concerned, so the caller goes on as usual.
    No,
}
