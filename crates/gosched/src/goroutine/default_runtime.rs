//! The default runtime, which [`go`](crate::go) uses on a plain thread. It starts when first needed, and never ends.

#![forbid(unsafe_code)]

use std::io;
use std::panic::Location;
use std::sync::{Mutex, OnceLock};

use super::runtime::expect_started;
use super::{Runtime, RuntimeBuilder};

/// Written once, under [`STARTING`].
static DEFAULT: OnceLock<Started> = OnceLock::new();

/// Held while the runtime is built. That may fail and be tried again, which a `OnceLock` cannot express.
static STARTING: Mutex<()> = Mutex::new(());

struct Started {
    runtime: Runtime,
    settings: RuntimeBuilder,
    /// The call that started it.
    site: &'static Location<'static>,
}

/// Runs `f` as a main goroutine of the default runtime, on an 8 MiB stack, and returns its value or resumes its
/// panic. Other goroutines go on afterwards, as detached threads do.
///
/// ```
/// let words = ["plain", "blocking", "code"];
/// assert_eq!(gosched::run(|| words.join(" ")), "plain blocking code");
/// ```
///
/// # Panics
/// Also if the default runtime cannot start, as when an environment variable has a bad value.
#[track_caller]
pub fn run<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    expect_started(get_or_start()).run(f)
}

/// The default runtime, or None if nothing has started it.
pub(super) fn get() -> Option<&'static Runtime> {
    DEFAULT.get().map(|started| &started.runtime)
}

/// The default runtime, which gets the environment's settings if this is its first use.
#[cold]
#[track_caller]
pub(crate) fn get_or_start() -> io::Result<&'static Runtime> {
    match get() {
        Some(runtime) => Ok(runtime),
        None => Ok(&start_once(&Runtime::builder())?.runtime),
    }
}

/// Starts the default runtime with `settings`. Fails if it has already started with others.
#[track_caller]
pub(crate) fn configure(settings: &RuntimeBuilder) -> io::Result<&'static Runtime> {
    let started = start_once(settings)?;
    if started.settings == *settings {
        return Ok(&started.runtime);
    }
    let site = started.site;
    let message = format!("it is too late to configure the default runtime: the call at {site} has already started it");
    Err(io::Error::new(io::ErrorKind::AlreadyExists, message))
}

#[track_caller]
fn start_once(settings: &RuntimeBuilder) -> io::Result<&'static Started> {
    let _starting = STARTING.lock();
    if let Some(started) = DEFAULT.get() {
        return Ok(started);
    }
    let runtime = settings.start(super::runtime_builder::Role::Default)?;
    let site = Location::caller();
    Ok(DEFAULT.get_or_init(|| Started { runtime, settings: settings.clone(), site }))
}
