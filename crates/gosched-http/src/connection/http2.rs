//! HTTP/2. hyper has the connection throughout, and each stream is a future of its own.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use hyper::server::conn::http2::Builder;

use super::transport::Transport;
use super::watchdog::Wait;
use super::{Connection, Ending};
use crate::handler::dispatch::Dispatch;
use crate::link::{Count, Link};
use crate::roster::Phase;

/// How much of a request's body may arrive before its handler reads any.
const STREAM_WINDOW: u32 = 256 << 10;

/// The largest window that the protocol allows.
const MAX_WINDOW: u32 = i32::MAX as u32;

/// How long an idle client has to acknowledge that the server is going away.
const TIME_TO_ACKNOWLEDGE: Duration = Duration::from_millis(500);

impl Connection {
    pub(super) async fn speak_http2(&mut self, transport: Transport, dispatch: Dispatch) -> Ending {
        let link = &self.link;
        let watchdog = &mut self.watchdog;
        let settings = link.settings();
        let _buffers = link.place.roster.buffers.take();
        link.is_http2.set();
        watchdog.begin(Wait::Request);
        let mut hyper = pin!(
            Builder::new(Streams(link.clone()))
                .max_concurrent_streams(settings.max_streams)
                .max_header_list_size(u32::try_from(settings.max_head_size).unwrap_or(u32::MAX))
                .initial_stream_window_size(STREAM_WINDOW)
                // With less, handlers that do not read their bodies would stop the other streams' uploads.
                .initial_connection_window_size(STREAM_WINDOW.saturating_mul(settings.max_streams).min(MAX_WINDOW))
                .serve_connection(transport, dispatch)
        );
        let mut is_going_away = false;
        poll_fn(|cx| {
            loop {
                if hyper.as_mut().poll(cx).is_ready() {
                    return Poll::Ready(Ending::Linger);
                }
                if is_going_away || !link.has_reached(Phase::Draining) {
                    let idle_limit = if is_going_away { TIME_TO_ACKNOWLEDGE } else { settings.idle_timeout };
                    match ready!(watchdog.poll(cx, link, idle_limit)) {
                        Wait::Request if is_going_away => return Poll::Ready(Ending::Close),
                        Wait::Request => {}
                        Wait::Head | Wait::Reader | Wait::Handler => return Poll::Ready(Ending::Reset),
                    }
                }
                is_going_away = true;
                watchdog.begin(Wait::Request);
                hyper.as_mut().graceful_shutdown();
            }
        })
        .await
    }
}

/// Starts the futures that hyper makes for streams and tunnels. The connection is busy while there are any.
#[derive(Clone)]
struct Streams(Arc<Link>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let busy = self.0.hold(Count::Busy);
        // If it cannot start, dropping it resets the stream.
        let _ = gosched::Builder::new().go_async(async move {
            stream.await;
            let link = busy.link.clone();
            drop(busy);
            link.wake();
        });
    }
}
