//! Choosing, once for the process, what goroutines run on.

#![forbid(unsafe_code)]

use std::io;
use std::sync::OnceLock;

use super::runtime::expect_started;
use super::settings::{BACKEND, GUARDS, policies_turned_off};
use crate::sched;
use crate::sched::policy::Policy;
use crate::slot::{self, GuardChoice, Template};
use crate::sys::text::report;

/// What a process's goroutines run on. The API is the same on both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Backend {
    /// Many goroutines share a few OS threads.
    Goroutines,
    /// Each has an OS thread of its own, which the kernel schedules. P counts and priorities have no effect.
    Threads,
}

/// Which back end this process got.
///
/// It is [`Backend::Goroutines`] unless `GOSCHED_BACKEND=threads` is set, or the self-check at start-up finds that
/// they cannot be safe here, in which case it says why on standard error, once.
///
/// # Panics
/// If `GOSCHED_BACKEND` has a bad value, or demands goroutines where there can be none.
pub fn backend() -> Backend {
    if expect_started(template()).is_some() { Backend::Goroutines } else { Backend::Threads }
}

/// What to make slots from, or None on the thread back end.
pub(super) fn template() -> io::Result<Option<&'static Template>> {
    static CHOICE: OnceLock<io::Result<Option<&'static Template>>> = OnceLock::new();
    match CHOICE.get_or_init(choose) {
        Ok(template) => Ok(template.filter(|_| !sched::is_forked())),
        Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
    }
}

fn choose() -> io::Result<Option<&'static Template>> {
    Policy::turn_off_only(&policies_turned_off()?);
    let demanded = BACKEND.read("GOSCHED_BACKEND")?;
    let guards = GUARDS.read("GOSCHED_GUARDS")?;
    if demanded == Some(Backend::Threads) {
        return Ok(None);
    }
    slot::choose_guards(guards.unwrap_or(GuardChoice::Best));
    match sched::without_lineage(sched::initialize) {
        Ok(template) => Ok(Some(template)),
        Err(obstacle) if demanded.is_some() => {
            let message = format!("GOSCHED_BACKEND asks for goroutines, but {obstacle}");
            Err(io::Error::new(io::ErrorKind::Unsupported, message))
        }
        Err(obstacle) => {
            report(format_args!("running each goroutine on an OS thread of its own, because {obstacle}"));
            Ok(None)
        }
    }
}
