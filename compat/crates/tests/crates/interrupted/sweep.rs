//! Interrupting one client at many points of a request.
//!
//! The proxy stays stalled until the request has returned, so a request that returns at all has returned on time. Then
//! the proxy lets the abandoned answer through, and later requests must not take it for theirs.

use std::net::SocketAddr;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use gosched::context::Context;

use super::proxy::{Direction, Point, Proxy};
use crate::support::ms;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Has a server send a text back.
pub type Client = Box<dyn FnMut(&Request, &str) -> Result<String>>;

/// Less than any client's own timeout, and far more than a loaded machine needs.
const LATE: Duration = Duration::from_secs(15);

/// More than the buffers between a client and the proxy hold.
const LARGE_BYTES: usize = 5 << 20;

pub struct Subject {
    pub server: SocketAddr,
    /// Makes a client for an address.
    pub client: Box<dyn Fn(SocketAddr) -> Client + Sync>,
    pub ended_by: EndedBy,
    pub afterwards: Afterwards,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EndedBy {
    CancellationOrDeadline,
    /// It waits where `interrupt` cannot reach, and is told how long it has.
    DeadlineOnly,
}

/// What the requests after an interrupted one may do.
#[derive(Clone, Copy, PartialEq)]
pub enum Afterwards {
    /// The client is one connection.
    MayFail,
    /// The client has a pool, which replaces the connection.
    MustSucceed,
}

pub struct Request<'a> {
    pub context: Context,
    pub proxy: &'a Proxy,
    pub point: Option<Point>,
}

impl Request<'_> {
    fn undisturbed(proxy: &Proxy) -> Request<'_> {
        Request { context: Context::background(), proxy, point: None }
    }

    /// Runs the part of a request that the proxy stalls.
    pub fn interrupt<T>(&self, f: impl FnOnce() -> T) -> T {
        self.proxy.begin_count(self.point);
        self.context.interrupt(f)
    }

    pub fn time_left(&self) -> Duration {
        self.context.deadline().map_or(2 * LATE, |deadline| deadline.saturating_duration_since(Instant::now()))
    }
}

/// A kind of request.
#[derive(Clone, Copy, Debug)]
struct Case {
    /// If not, the request includes connecting, unless a pool has seen to that.
    is_connected: bool,
    text_bytes: usize,
    /// In each direction.
    points: usize,
}

const CASES: [Case; 3] = [
    Case { is_connected: true, text_bytes: 20, points: 24 },
    Case { is_connected: false, text_bytes: 20, points: 16 },
    Case { is_connected: true, text_bytes: LARGE_BYTES, points: 3 },
];

impl Subject {
    pub fn sweep(&self) {
        let mut trials = 0;
        let mut cut_short = 0;
        for case in CASES {
            for point in self.points(case) {
                // Every mixture of the two comes up.
                let has_deadline = trials % 3 == 0 || self.ended_by == EndedBy::DeadlineOnly;
                let trial = || self.interrupt_at(case, point, has_deadline);
                let is_on_a_thread = trials % 4 == 0;
                let failed = if is_on_a_thread { thread::scope(|s| s.spawn(trial).join().unwrap()) } else { trial() };
                trials += 1;
                cut_short += usize::from(failed);
            }
        }
        println!("{cut_short} of {trials} requests were cut short");
        // The last bytes of a request may be ones that its client does not wait for.
        assert!(cut_short > trials * 3 / 4, "only {cut_short} of {trials} requests were cut short");
    }

    fn start(&self, case: Case) -> (Proxy, Client) {
        let proxy = Proxy::start(self.server);
        let mut client = (self.client)(proxy.address);
        if case.is_connected {
            assert_eq!(client(&Request::undisturbed(&proxy), "first").unwrap(), "first");
        }
        (proxy, client)
    }

    /// Points from the first byte of a request to its last, in both directions.
    fn points(&self, case: Case) -> Vec<Point> {
        let (proxy, mut client) = self.start(case);
        let text = "m".repeat(case.text_bytes);
        assert!(client(&Request::undisturbed(&proxy), &text).unwrap() == text);
        let spread = |direction| {
            let last = proxy.bytes(direction) - 1;
            (0..case.points).map(move |index| Point { direction, after_bytes: last * index / (case.points - 1) })
        };
        spread(Direction::ToServer).chain(spread(Direction::ToClient)).collect()
    }

    /// Returns true if the request failed.
    fn interrupt_at(&self, case: Case, point: Point, has_deadline: bool) -> bool {
        let place = format!("{case:?}, {point:?}, deadline {has_deadline}");
        let (proxy, mut client) = self.start(case);
        let text = "a".repeat(case.text_bytes);
        let timeout = if case.text_bytes == LARGE_BYTES { ms(300) } else { ms(30) };
        let background = Context::background();
        let (context, cancel) = if has_deadline { background.with_timeout(timeout) } else { background.with_cancel() };
        let result = gosched::scope(|s| {
            let (returned, has_returned) = channel::<()>();
            s.go(|| {
                proxy.wait_for_stall();
                if !has_deadline {
                    cancel.cancel();
                }
                if { has_returned }.recv_timeout(LATE) == Err(RecvTimeoutError::Timeout) {
                    eprintln!("the request did not return: {place}");
                    std::process::exit(1);
                }
            });
            let result = client(&Request { context: context.clone(), proxy: &proxy, point: Some(point) }, &text);
            assert!(result.is_ok() || context.err().is_some(), "it failed too soon: {place}: {result:?}");
            drop(returned);
            proxy.release();
            result
        });
        if let Ok(answer) = &result {
            assert!(*answer == text, "a wrong answer of {} bytes: {place}", answer.len());
        }
        for later in ["bob", "carol", "dave"] {
            match client(&Request::undisturbed(&proxy), later) {
                Ok(answer) => assert!(answer == later, "{later} got {answer:.30}: {place}"),
                Err(error) => assert!(self.afterwards == Afterwards::MayFail, "{later} got {error}: {place}"),
            }
        }
        result.is_err()
    }
}
