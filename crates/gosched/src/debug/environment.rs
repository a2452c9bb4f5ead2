//! What is set up when the first runtime starts, some of it at the environment's request.

use std::ffi::{OsStr, OsString};
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use super::{panics, schedtrace};
use crate::goroutine::settings::{Kind, environment_variable};

const PERIOD: Kind<Duration> = Kind {
    allowed: "a time such as 1000 (milliseconds), 250ms or 2s, or 0 for none",
    parse: |text| {
        if is_one_of(text.as_ref(), &OFF) {
            return Some(Duration::ZERO);
        }
        let (number, unit) = match text.strip_suffix('s') {
            Some(number) if !text.ends_with("ms") => (number, 1.0),
            _ => (text.trim_end_matches("ms"), 1e-3),
        };
        Duration::try_from_secs_f64(number.replace('_', "").parse::<f64>().ok()? * unit).ok()
    },
};

/// Installs the SIGQUIT handler and the panic hook, and starts what the environment asks for. Only the first call does
/// the work, and later calls return its result.
pub(crate) fn start() -> io::Result<()> {
    static STARTED: OnceLock<io::Result<()>> = OnceLock::new();
    match STARTED.get_or_init(start_once) {
        Ok(()) => Ok(()),
        Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
    }
}

fn start_once() -> io::Result<()> {
    #[cfg(goroutines)]
    super::quit::install();
    panics::install();
    let period = PERIOD.read("GOSCHED_SCHEDTRACE")?;
    inspect::start()?;
    if let Some(period) = period
        && !period.is_zero()
    {
        schedtrace::start(period)?;
    }
    Ok(())
}

const ADDRESS: &str = "GOSCHED_DEBUG_ADDR";
const TRACE: &str = "GOSCHED_TRACE";

/// The words with which people switch something off.
const OFF: [&str; 7] = ["off", "false", "no", "n", "none", "disable", "disabled"];

fn is_one_of(value: &OsStr, words: &[&str]) -> bool {
    words.iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// The value of `ADDRESS` or `TRACE` without the spaces round it. None if it is empty or says "off".
fn requested(variable: &str) -> Option<OsString> {
    let mut value = environment_variable(variable)?;
    if let Some(text) = value.to_str() {
        value = text.trim_ascii().into();
    }
    // As an address, 0 asks for any free port.
    let is_off = value.is_empty() || is_one_of(&value, &OFF) || (variable == TRACE && value == "0");
    if is_off { None } else { Some(value) }
}

#[cfg(not(all(feature = "inspect", goroutines)))]
mod inspect {
    pub(super) fn start() -> std::io::Result<()> {
        for variable in [super::ADDRESS, super::TRACE].into_iter().filter(|name| super::requested(name).is_some()) {
            let lack = if cfg!(goroutines) { "gosched's Cargo feature `inspect`" } else { "the goroutine back end" };
            crate::sys::text::report(format_args!("{variable} has no effect without {lack}"));
        }
        Ok(())
    }
}

#[cfg(all(feature = "inspect", goroutines))]
mod inspect {
    use std::ffi::OsStr;
    use std::fs::File;
    use std::io;
    use std::sync::Mutex;

    use super::{ADDRESS, TRACE, is_one_of, requested};
    use crate::debug::{Tracer, serve, trace};
    use crate::sys::text::report;

    /// The words with which people switch tracing on, without meaning to name a file.
    const ON: [&str; 7] = ["1", "on", "true", "yes", "y", "enable", "enabled"];

    /// The running tracer, with the id of the process that started it, since a forked child runs the same exit
    /// handlers. `trace_until_exit` sets it, and the exit handler takes it.
    static TRACER: Mutex<Option<(u32, Tracer<File>)>> = Mutex::new(None);

    pub(super) fn start() -> io::Result<()> {
        let explain = |variable: &str, value: &OsStr, error: io::Error| {
            io::Error::new(error.kind(), format!("{variable} is {value:?}: {error}"))
        };
        if let Some(address) = requested(ADDRESS) {
            match serve(&*address.to_string_lossy()) {
                Ok(server) => {
                    report(format_args!("serving http://{}/debug/pprof/", server.local_addr()));
                    server.detach();
                }
                // A child inherits the variable from the very process that has the port.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    report(format_args!("{}; going on without the debug server", explain(ADDRESS, &address, error)));
                }
                Err(error) => return Err(explain(ADDRESS, &address, error)),
            }
        }
        if let Some(value) = requested(TRACE) {
            let path = if is_one_of(&value, &ON) { OsStr::new("trace.pftrace") } else { &value };
            trace_until_exit(path).map_err(|error| explain(TRACE, &value, error))?;
        }
        Ok(())
    }

    fn trace_until_exit(path: &OsStr) -> io::Result<()> {
        extern "C" fn finish() {
            let Ok(mut running) = TRACER.try_lock() else { return };
            let Some((process, tracer)) = running.take() else { return };
            drop(running);
            if process != std::process::id() {
                std::mem::forget(tracer);
            } else if let Err(error) = tracer.finish() {
                report(format_args!("{TRACE}: the trace is incomplete: {error}"));
            }
        }
        if crate::backend() == crate::Backend::Threads {
            report(format_args!("{TRACE} has no effect on the thread back end, which has no Ps to trace"));
            return Ok(());
        }
        let Some(file) = trace::open_file(path.as_ref())? else { return Ok(()) };
        let tracer = Tracer::start(file)?;
        if let Ok(mut running) = TRACER.lock() {
            *running = Some((std::process::id(), tracer));
        }
        // SAFETY: the handler may run on any thread, at any time.
        unsafe { libc::atexit(finish) };
        Ok(())
    }
}
