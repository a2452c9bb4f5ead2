//! A connection's time limits. One timer serves them all, since it waits for only one thing of the client at a time.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use gosched::Sleep;

use crate::link::{Count, Link};
use crate::roster::Phase;

/// How long a head may take during a shutdown. One that is on its way needs less, and a silent client holds nobody up.
const LAST_HEAD_TIMEOUT: Duration = Duration::from_secs(1);

/// What a connection is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wait {
    /// For the rest of a request's head. On a new connection that includes the TLS handshake.
    Head,
    /// For another request to begin.
    Request,
    /// For the client to read.
    Reader,
    /// For the application, which may take as long as it likes.
    Handler,
}

pub(super) struct Watchdog {
    wait: Wait,
    since: Instant,
    alarm: Sleep,
}

impl Watchdog {
    pub(super) fn new(link: &Link) -> Watchdog {
        let since = Instant::now();
        Watchdog { wait: Wait::Head, since, alarm: Sleep::until(since + link.settings().head_timeout) }
    }

    pub(super) fn begin(&mut self, wait: Wait) {
        self.wait = wait;
        if wait != Wait::Handler {
            self.since = Instant::now();
        }
    }

    /// How long the present wait has lasted.
    pub(super) fn elapsed(&self) -> Duration {
        self.since.elapsed()
    }

    /// For the end of each poll of the connection. It is ready with the wait that has lasted too long.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, link: &Link, idle_limit: Duration) -> Poll<Wait> {
        self.observe(link);
        let limit = match self.wait {
            Wait::Head if link.has_reached(Phase::Draining) => link.settings().head_timeout.min(LAST_HEAD_TIMEOUT),
            Wait::Head => link.settings().head_timeout,
            Wait::Request => idle_limit,
            Wait::Reader => link.settings().stall_timeout,
            Wait::Handler => return Poll::Pending,
        };
        if limit.is_zero() {
            return Poll::Ready(self.wait);
        }
        self.alarm.reset(self.since + limit);
        Pin::new(&mut self.alarm).poll(cx).map(|()| self.wait)
    }

    fn observe(&mut self, link: &Link) {
        let received = link.received.take();
        let began_request = link.began_request.take();
        let sent = link.sent.take();
        if link.is_write_blocked.get() || link.count(Count::Unsent) > 0 {
            if sent || self.wait != Wait::Reader {
                self.begin(Wait::Reader);
            }
        } else if link.count(Count::Busy) > 0 {
            self.begin(Wait::Handler);
        } else if began_request || matches!(self.wait, Wait::Handler | Wait::Reader) {
            self.begin(Wait::Request);
        } else if received && self.wait == Wait::Request && !link.is_http2.get() {
            // HTTP/2's pings are not the start of anything.
            self.begin(Wait::Head);
        }
    }
}
