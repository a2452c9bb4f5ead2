//! What each path gives.

#![forbid(unsafe_code)]

use std::io;
use std::net::IpAddr;
use std::os::unix::ffi::OsStringExt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::http::{
    BAD_REQUEST, FORBIDDEN, NOT_FOUND, Refusal, Request, Response, SYMBOL_PATH, TEXT, UNAVAILABLE, UNSUPPORTED,
};
use super::{Permit, Quota, top};
use crate::debug::stack::Symbols;
use crate::debug::{Profile, ProfileKind, Profiler, Tracer, dump, stuck, suspects};
use crate::metrics;

const MAX_MEASURING: usize = 8;
const MAX_SECONDS: f64 = 300.0;
const MAX_TRACE_BYTES: usize = 256 << 20;

const BINARY: &str = "application/octet-stream";

pub(super) struct Routes {
    is_private: bool,
    measuring: Quota,
    /// Dumps take turns, since each stops the world and may take much memory.
    dumping: Mutex<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Pprof,
    Folded,
    FoldedByName,
    Text,
    FullText,
}

impl Routes {
    pub(super) fn new(is_private: bool) -> Routes {
        Routes { is_private, measuring: Quota::new(MAX_MEASURING), dumping: Mutex::new(()) }
    }

    pub(super) fn answer(&self, request: &Request<'_>) -> Result<Response, Refusal> {
        if let Some(host) = request.hosts.iter().find(|host| self.is_private && !is_loopback(host)) {
            return Err(Refusal(
                FORBIDDEN,
                format!("this server is on loopback, and does not answer for the host {host:?}"),
            ));
        }
        match request.path.trim_end_matches('/') {
            "" | "/debug" | "/debug/pprof" => Ok(Response::new("text/html; charset=utf-8", include_str!("index.html"))),
            "/metrics" => {
                Ok(Response::new("text/plain; version=0.0.4; charset=utf-8", metrics::snapshot().to_prometheus()))
            }
            "/debug/gosched/top" => self.top(request),
            "/debug/gosched/stuck" => {
                let long = seconds(request)?.unwrap_or(Duration::from_secs(1));
                Ok(self.dumping(|| Response::new(TEXT, stuck(long).to_string())))
            }
            "/debug/gosched/suspects" => Ok(self.dumping(|| Response::new(TEXT, suspects().to_string()))),
            "/debug/pprof/goroutine" => self.goroutines(request),
            "/debug/pprof/profile" => self.profile(request, ProfileKind::Cpu, 30),
            "/debug/pprof/block" => self.profile(request, ProfileKind::Block, 5),
            "/debug/pprof/mutex" => self.profile(request, ProfileKind::Mutex, 5),
            "/debug/pprof/handoff" | "/debug/pprof/threadcreate" => self.profile(request, ProfileKind::HandOff, 5),
            "/debug/pprof/trace" => self.trace(request),
            "/debug/pprof/cmdline" => {
                Ok(Response::new(TEXT, std::env::args_os().map(OsStringExt::into_vec).collect::<Vec<_>>().join(&0)))
            }
            SYMBOL_PATH if request.body.is_empty() => Ok(Response::new(TEXT, symbols(&request.query))),
            SYMBOL_PATH => Ok(Response::new(TEXT, symbols(&String::from_utf8_lossy(&request.body)))),
            "/debug/pprof/heap" | "/debug/pprof/allocs" => {
                Err(Refusal(NOT_FOUND, "gosched does not manage the heap: use your allocator's profiler".to_owned()))
            }
            path => Err(Refusal(NOT_FOUND, format!("there is no {path:?}; /debug/pprof/ lists what there is"))),
        }
    }

    /// How long a request is to measure, and a permit to do so.
    fn admit(&self, request: &Request<'_>, default_seconds: u64) -> Result<(Duration, Permit), Refusal> {
        let time = seconds(request)?.unwrap_or(Duration::from_secs(default_seconds));
        let busy =
            || Refusal(UNAVAILABLE, format!("{MAX_MEASURING} requests are measuring already, which is the limit"));
        Ok((time, self.measuring.take().ok_or_else(busy)?))
    }

    fn goroutines(&self, request: &Request<'_>) -> Result<Response, Refusal> {
        let format = Format::of(request)?;
        if seconds(request)?.is_some_and(|time| !time.is_zero()) {
            return self.change_in_goroutines(request, format);
        }
        Ok(self.dumping(|| match format {
            Format::Text => Response::new(TEXT, dump().to_string()),
            Format::FullText => Response::new(TEXT, format!("{:#}", dump())),
            Format::Pprof | Format::Folded | Format::FoldedByName => format.render(&Profile::goroutines()),
        }))
    }

    /// As in Go, `seconds` asks for the difference between two profiles that far apart.
    fn change_in_goroutines(&self, request: &Request<'_>, format: Format) -> Result<Response, Refusal> {
        if format != Format::Pprof {
            let reason = "`seconds` asks for a difference, which only pprof's format can hold";
            return Err(Refusal(BAD_REQUEST, reason.to_owned()));
        }
        let (time, _permit) = self.admit(request, 0)?;
        let before = self.dumping(Profile::goroutines);
        request.wait(time);
        Ok(format.render(&self.dumping(Profile::goroutines).since(before)))
    }

    fn dumping<T>(&self, respond: impl FnOnce() -> T) -> T {
        let _turn = self.dumping.lock().unwrap_or_else(PoisonError::into_inner);
        respond()
    }

    fn profile(&self, request: &Request<'_>, kind: ProfileKind, default_seconds: u64) -> Result<Response, Refusal> {
        let format = Format::of(request)?;
        let (time, _permit) = self.admit(request, default_seconds)?;
        let profiler = Profiler::start(kind)?;
        request.wait(time);
        Ok(format.render(&profiler.finish()))
    }

    fn trace(&self, request: &Request<'_>) -> Result<Response, Refusal> {
        let (time, _permit) = self.admit(request, 1)?;
        let tracer = Tracer::with_limit(Vec::new(), MAX_TRACE_BYTES)?;
        request.wait(time);
        Ok(Response::new(BINARY, tracer.finish()?))
    }

    fn top(&self, request: &Request<'_>) -> Result<Response, Refusal> {
        let (time, _permit) = self.admit(request, 1)?;
        Ok(Response::new("application/json", top::measure(|| request.wait(time))?.to_string()))
    }
}

impl Format {
    fn of(request: &Request<'_>) -> Result<Format, Refusal> {
        match (request.parameter("format"), request.parameter("debug")) {
            (Some("folded"), _) => Ok(Format::Folded),
            (Some("folded-by-name"), _) => Ok(Format::FoldedByName),
            (Some(other), _) if other != "pprof" => {
                Err(bad_parameter("format", other, "`pprof`, `folded` or `folded-by-name`"))
            }
            (_, None | Some("0")) => Ok(Format::Pprof),
            (_, Some("1")) => Ok(Format::Text),
            (_, Some("2")) => Ok(Format::FullText),
            (_, Some(other)) => Err(bad_parameter("debug", other, "0, 1 or 2")),
        }
    }

    fn render(self, profile: &Profile) -> Response {
        match self {
            Format::Pprof => Response::new(BINARY, profile.to_pprof()),
            Format::Folded => Response::new(TEXT, profile.to_folded()),
            Format::FoldedByName => Response::new(TEXT, profile.fold(true)),
            Format::Text | Format::FullText => Response::new(TEXT, profile.to_string()),
        }
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Refusal {
        Refusal(if error.kind() == io::ErrorKind::Unsupported { UNSUPPORTED } else { UNAVAILABLE }, error.to_string())
    }
}

fn seconds(request: &Request<'_>) -> Result<Option<Duration>, Refusal> {
    let Some(text) = request.parameter("seconds") else { return Ok(None) };
    match text.trim_end_matches('s').parse() {
        Ok(seconds) if (0.0..=MAX_SECONDS).contains(&seconds) => Ok(Some(Duration::from_secs_f64(seconds))),
        _ => Err(bad_parameter("seconds", text, "a number from 0 to 300")),
    }
}

fn bad_parameter(name: &str, value: &str, allowed: &str) -> Refusal {
    Refusal(BAD_REQUEST, crate::goroutine::settings::refusal(name, value, allowed).to_string())
}

/// Whether a `Host` header names this machine. Any port will do, since it may have been forwarded.
fn is_loopback(host: &str) -> bool {
    let without_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = without_port.map_or(host, |(name, _)| name).trim_matches(['[', ']']);
    name.trim_end_matches('.').eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

fn symbols(addresses: &str) -> String {
    // pprof takes any number but zero to mean that symbols are available.
    let mut text = "num_symbols: 1\n".to_owned();
    let mut symbols = Symbols::default();
    for word in addresses.split(|c: char| !c.is_ascii_alphanumeric()) {
        let address = word.strip_prefix("0x").and_then(|digits| usize::from_str_radix(digits, 16).ok());
        if let Some(address) = address
            && let Some(function) = symbols.function_at(address)
        {
            text += &format!("{address:#x} {function}\n");
        }
    }
    text
}
