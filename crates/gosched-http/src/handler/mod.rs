//! Running the application's code for a request. `blocking` and `tower` are the two kinds of handler, `respond` turns
//! what either returns into something that a connection can send, and `dispatch` is what hyper calls.

pub(crate) mod blocking;
pub(crate) mod dispatch;
mod respond;
pub(crate) mod tower;

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Method, StatusCode};

use crate::body::outgoing::Content;
use crate::link::{Hold, Link};
use crate::{BoxError, Request};

/// What a server was given to serve.
pub(crate) trait Application: Send + Sync {
    /// Makes the handler for one connection.
    fn connect(&self, peer: SocketAddr, link: &Arc<Link>) -> Connecting;
}

pub(crate) type Connecting = Pin<Box<dyn Future<Output = Result<Box<dyn Handler>, BoxError>> + Send>>;

/// Answers one connection's requests.
pub(crate) trait Handler: Send {
    /// Does not block. The work may, whenever it is polled.
    fn prepare(&self, request: Request, job: Job) -> Work;
}

pub(crate) type Work = Pin<Box<dyn Future<Output = Answer> + Send>>;

/// A response that is ready to send. `None` if the client left while the handler was pending.
pub(crate) type Answer = Option<http::Response<Content>>;

/// What is kept of a request while the application's code runs for it, which may be until its response has been streamed.
pub(crate) struct Job {
    running: Hold,
    context: gosched::context::Context,
    method: Method,
    /// If the client waits for `100 Continue`: it disconnects once the client has gone on, or need not.
    continued: Option<gosched::chan::Receiver<()>>,
}

/// An answer of the server's own. As a handler, it gives that answer to every request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refusal {
    /// The handler panicked or failed.
    Failed,
    Overloaded,
    #[cfg(feature = "tls")]
    NotTls,
}

impl Refusal {
    fn response(self) -> http::Response<Content> {
        let (status, text) = match self {
            Refusal::Failed => (StatusCode::INTERNAL_SERVER_ERROR, "Internal Server Error\n"),
            Refusal::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "The server has too many connections.\n"),
            #[cfg(feature = "tls")]
            Refusal::NotTls => (StatusCode::BAD_REQUEST, "This port serves HTTPS, and the request was plain HTTP.\n"),
        };
        let mut response = http::Response::new(Content::Whole(Bytes::from(text)));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        if self == Refusal::Overloaded {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if self != Refusal::Failed {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

impl Handler for Refusal {
    fn prepare(&self, _: Request, _: Job) -> Work {
        Box::pin(std::future::ready(Some(self.response())))
    }
}
