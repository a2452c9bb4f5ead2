//! The service that hyper calls. It chooses where a handler runs, and waits for it.
//!
//! While a handler blocks, an HTTP/2 connection has other streams to serve, and an HTTP/1 connection may have the request's
//! body to read. Those handlers get goroutines of their own. For any other request the connection has nothing to do, so
//! the handler runs on the goroutine that is polling it. That saves a spawn, a wake-up and a second pass through hyper.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use gosched::JoinHandle;
use http::header::{CONNECTION, EXPECT};
use http::{HeaderValue, Method, StatusCode};
use http_body::Body as _;
use hyper::body::Incoming;

use super::{Answer, Handler, Job, Refusal, Work};
use crate::Body;
use crate::body::incoming::{Arriving, Unread};
use crate::body::outgoing::{Content, Exchange, Outgoing};
use crate::link::{Count, Link};
use crate::roster::Phase;

pub(crate) struct Dispatch {
    pub(crate) link: Arc<Link>,
    pub(crate) handler: Box<dyn Handler>,
}

impl hyper::service::Service<http::Request<Incoming>> for Dispatch {
    type Response = http::Response<Outgoing>;
    /// Over HTTP/2 it resets the stream with its reason. Over HTTP/1 any error closes the connection.
    type Error = h2::Error;
    type Future = Reply;

    fn call(&self, request: http::Request<Incoming>) -> Reply {
        let link = &self.link;
        let is_http2 = link.is_http2.get();
        link.began_request.set();
        // h2 forgets a stream that its client resets, but the handler runs on.
        if is_http2 && link.count(Count::Running) >= link.settings().max_streams as usize {
            return Reply(None);
        }
        let (mut head, incoming) = request.into_parts();
        let has_body = !incoming.is_end_stream();
        let mut continued = None;
        let body = if !has_body {
            Body::empty()
        } else if head.headers.contains_key(EXPECT) && !is_http2 {
            // Discarding a body that the client is holding back would ask for it.
            let mut arriving = Arriving::new(incoming, link, Unread::Refuse);
            continued = Some(arriving.beginning());
            arriving.into_body()
        } else {
            Arriving::new(incoming, link, Unread::DiscardIfSmall).into_body()
        };
        let (context, cancel) = link.context.with_cancel();
        head.extensions.insert(context.clone());
        let exchange = Exchange { busy: link.hold(Count::Busy), cancel: Some(cancel) };
        let method = head.method.clone();
        let job = Job { running: link.hold(Count::Running), context, method: method.clone(), continued };
        let work = self.handler.prepare(http::Request::from_parts(head, body), job);
        let handling = if is_http2 || has_body { Handling::spawn(work) } else { Handling::Here(work) };
        Reply(Some(Awaited { exchange, handling, method }))
    }
}

/// The wait for a handler. It is empty if the request was refused.
pub(crate) struct Reply(Option<Awaited>);

struct Awaited {
    exchange: Exchange,
    handling: Handling,
    method: Method,
}

enum Handling {
    Here(Work),
    Apart(JoinHandle<Answer>),
    Refused(Refusal),
}

impl Handling {
    fn spawn(work: impl Future<Output = Answer> + Send + 'static) -> Handling {
        match gosched::Builder::new().go_async(work) {
            Ok(goroutine) => Handling::Apart(goroutine),
            Err(error) => {
                tracing::warn!(%error, "cannot start a goroutine for a request");
                Handling::Refused(Refusal::Overloaded)
            }
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>, link: &Link) -> Poll<Answer> {
        match self {
            Handling::Here(work) => {
                link.is_in_handler.set();
                let polled = catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(cx)));
                link.is_in_handler.take();
                polled.unwrap_or_else(|panic| {
                    // It ends a goroutine as any handler's panic does, so that the runtime counts it.
                    *self = Handling::spawn(async move { resume_unwind(panic) });
                    self.poll(cx, link)
                })
            }
            Handling::Apart(goroutine) => {
                Pin::new(goroutine).poll(cx).map(|joined| joined.unwrap_or_else(|_| Some(Refusal::Failed.response())))
            }
            Handling::Refused(refusal) => Poll::Ready(Some(refusal.response())),
        }
    }
}

impl Future for Reply {
    type Output = Result<http::Response<Outgoing>, h2::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(awaited) = &mut self.0 else { return Poll::Ready(Err(h2::Reason::REFUSED_STREAM.into())) };
        let answer = ready!(awaited.handling.poll(cx, &awaited.exchange.busy.link));
        let (Some(mut response), Some(Awaited { mut exchange, method, .. })) = (answer, self.0.take()) else {
            return Poll::Ready(Err(h2::Reason::CANCEL.into()));
        };
        let link = &exchange.busy.link;
        if link.is_http2.get() {
            if method == Method::HEAD {
                // A refusal has not been through `respond`.
                *response.body_mut() = Content::Whole(Bytes::new());
            }
        } else if is_upgrade(&method, response.status()) {
            link.keep_upgrader(exchange.cancel.take());
        } else if link.has_reached(Phase::Draining) || link.has_unread_body.get() {
            // hyper may not know yet that this response is the last. A client that is not told loses its next request.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Poll::Ready(Ok(response.map(|content| Outgoing::new(content, exchange))))
    }
}

fn is_upgrade(method: &Method, status: StatusCode) -> bool {
    status == StatusCode::SWITCHING_PROTOCOLS || (method == Method::CONNECT && status.is_success())
}
