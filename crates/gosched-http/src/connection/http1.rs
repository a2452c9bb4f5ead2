//! HTTP/1. hyper has the connection while requests come. Between bursts it is taken back, which frees hyper's buffers.

use std::future::poll_fn;
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http_body::Body as _;
use hyper::server::conn::http1::{Builder, UpgradeableConnection};

use super::transport::Transport;
use super::watchdog::Wait;
use super::{Connection, Ending, Socket};
use crate::body::incoming::{Arriving, MAX_LEFTOVER, Unread};
use crate::handler::dispatch::Dispatch;
use crate::link::{Count, Link};
use crate::lock;
use crate::memory::InUse;
use crate::race::unless;
use crate::roster::Phase;

/// hyper keeps a connection between requests only while they come this close together. Handing it over costs a few
/// allocations, which is less than a timer would for a client that pauses.
const CLOSE_TOGETHER: Duration = Duration::from_millis(100);

/// The most that hyper buffers in each direction, unless a head may be larger.
const MAX_BUFFER: usize = 256 << 10;

/// hyper's time with the connection.
struct Burst {
    hyper: UpgradeableConnection<Transport, Dispatch>,
    /// An unread body that is being discarded.
    leftover: Option<Arriving>,
    /// How much of that has gone. A chunked body does not say beforehand that it is too long.
    discarded: u64,
    /// How long hyper waits for another request.
    patience: Duration,
    is_draining: bool,
    _buffers: InUse,
}

enum Stop {
    Finished(hyper::Result<()>),
    TimedOut(Wait),
}

impl Connection {
    pub(super) async fn speak_http1(&mut self, mut transport: Transport, mut dispatch: Dispatch) -> Ending {
        if gosched::Builder::new().go_async(look_out(self.link.clone(), self.socket.clone())).is_err() {
            return Ending::Reset;
        }
        let mut patience = Duration::ZERO;
        loop {
            let mut burst = self.begin_burst(transport, dispatch, patience);
            let stop = poll_fn(|cx| self.poll_burst(cx, &mut burst)).await;
            let is_unfinished = self.link.count(Count::Busy) > 0;
            let Some(parts) = Burst::into_parts(burst) else { return self.watch_upgraded().await };
            (transport, dispatch) = parts;
            match stop {
                Stop::TimedOut(Wait::Request) => {}
                Stop::TimedOut(Wait::Head) => return Ending::Close,
                Stop::TimedOut(Wait::Reader | Wait::Handler) => return Ending::Reset,
                Stop::Finished(Err(error)) if error.is_parse() => return Ending::Linger,
                Stop::Finished(Err(error)) if error.is_user() || is_unfinished => return Ending::Reset,
                Stop::Finished(_) if self.link.has_unread_body.get() || !transport.unread().is_empty() => {
                    return Ending::Linger;
                }
                Stop::Finished(_) => {
                    // hyper reads nothing while it writes its last response, so a pipelined request may be waiting.
                    let has_more = poll_fn(|cx| Poll::Ready(transport.poll_read_ahead(cx) == Poll::Ready(true))).await;
                    return if has_more { Ending::Linger } else { Ending::Close };
                }
            }
            if transport.unread().is_empty()
                && self.before_request(|cx| transport.poll_read_ahead(cx)).await != Some(true)
            {
                transport.say_goodbye();
                return Ending::Close;
            }
            patience = if self.watchdog.elapsed() < CLOSE_TOGETHER { CLOSE_TOGETHER } else { Duration::ZERO };
        }
    }

    fn begin_burst(&self, transport: Transport, dispatch: Dispatch, patience: Duration) -> Box<Burst> {
        let max_head_size = self.link.settings().max_head_size;
        let hyper = Builder::new()
            .half_close(true)
            .header_read_timeout(None)
            .max_header_size(max_head_size)
            .max_buf_size(max_head_size.max(MAX_BUFFER))
            .serve_connection(transport, dispatch)
            .with_upgrades();
        let _buffers = self.link.place.roster.buffers.take();
        Box::new(Burst { hyper, leftover: None, discarded: 0, patience, is_draining: false, _buffers })
    }

    fn poll_burst(&mut self, cx: &mut Context<'_>, burst: &mut Burst) -> Poll<Stop> {
        self.discard_leftover(cx, burst);
        if let Poll::Ready(result) = Pin::new(&mut burst.hyper).poll(cx) {
            if burst.leftover.is_some() || self.link.has_leftover.get() {
                self.link.has_unread_body.set();
            }
            return Poll::Ready(Stop::Finished(result));
        }
        // After the poll, so that a request that has already arrived is served.
        if !burst.is_draining && self.link.has_reached(Phase::Draining) {
            burst.is_draining = true;
            Pin::new(&mut burst.hyper).graceful_shutdown();
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        // A body that another goroutine has only just dropped is still hyper's to deal with, in the poll that follows.
        let link = &self.link;
        let is_settled = link.count(Count::Busy) == 0 && !link.has_unread_body.get() && !link.has_leftover.get();
        let patience = if is_settled { burst.patience } else { CLOSE_TOGETHER };
        self.watchdog.poll(cx, link, patience).map(Stop::TimedOut)
    }

    fn discard_leftover(&self, cx: &mut Context<'_>, burst: &mut Burst) {
        if self.link.has_leftover.take()
            && let Some(body) = lock(&self.link.leftover).take()
        {
            burst.leftover = Some(Arriving::new(body, &self.link, Unread::Refuse));
            burst.discarded = 0;
        }
        while let Some(body) = &mut burst.leftover {
            match Pin::new(body).poll_frame(cx) {
                Poll::Ready(Some(Ok(frame))) if burst.discarded <= MAX_LEFTOVER => {
                    burst.discarded += frame.data_ref().map_or(0, |data| data.len() as u64);
                }
                Poll::Pending if !burst.is_draining => break,
                _ => burst.leftover = None,
            }
        }
    }

    /// The stream now belongs to the application. What is left to do is to keep the time limit on its writes.
    fn watch_upgraded(&mut self) -> impl Future<Output = Ending> {
        let busy = self.link.hold(Count::Busy);
        poll_fn(move |cx| {
            if busy.link.is_released.get() {
                return Poll::Ready(Ending::Linger);
            }
            ready!(self.watchdog.poll(cx, &self.link, Duration::ZERO));
            Poll::Ready(Ending::Reset)
        })
    }
}

/// Does what cannot wait for a handler that is blocking the connection's task. It ends with the connection's context.
///
/// hyper would drop the response of a client that closes only its sending side, so it is told not to look out for that.
async fn look_out(link: Arc<Link>, socket: Socket) {
    let done = link.context.done();
    if unless(pin!(poll_fn(|cx| socket.poll_hang_up(cx))), pin!(done.recv_async())).await.is_some() {
        link.has_hung_up.set();
        link.end_contexts("the client has left");
    } else if link.is_in_handler.get() {
        // The grace period is over.
        let _ = socket.get_ref().shutdown(Shutdown::Both);
    }
}

impl Burst {
    /// `None` after an upgrade.
    fn into_parts(self: Box<Burst>) -> Option<(Transport, Dispatch)> {
        let mut parts = self.hyper.into_parts()?;
        parts.io.put_back(&parts.read_buf);
        Some((parts.io, parts.service))
    }
}
