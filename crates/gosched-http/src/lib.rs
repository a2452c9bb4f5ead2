//! An HTTP/1.1 and HTTP/2 server whose handlers may block.
//!
//! Each request is handled on a [goroutine](gosched), so a handler is plain code that calls any blocking crate. The protocols are
//! [hyper]'s and the types are those of [`http`]. It needs Linux with glibc, on x86-64 or
//! aarch64, and dynamic linking.
//!
//! ```no_run
//! use gosched::context::Context;
//! use gosched_http::{Body, Request, Response, Server};
//!
//! #[gosched::main]
//! fn main() -> std::io::Result<()> {
//!     Server::bind("127.0.0.1:8080")?.serve(&Context::background(), |request: Request| {
//!         std::thread::sleep(std::time::Duration::from_millis(20));
//!         Response::new(Body::from(format!("You asked for {}", request.uri().path())))
//!     })
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Route, and add middleware | [`Server::serve_tower`] with an axum `Router`, whose handlers may block too |
//! | Read a request's body | [`Body`], which is `Read` and `BufRead` |
//! | Stream a response | [`Body::from_reader`] or [`Body::from_writer`] |
//! | Notice that the client has left | [`RequestExt::context`] |
//! | Know who the client is | [`RequestExt::peer`] |
//! | Serve WebSockets | [`RequestExt::on_upgrade`] |
//! | Serve HTTPS | [`Server::tls`] |
//! | Shut down gracefully | End the context that you gave to [`Server::serve`] |
//! | Change a limit | The settings of [`Server`] |
//!
//! HTTP/2 needs no setting. A client chooses it by ALPN over TLS, or by prior knowledge in the clear.
//!
//! A handler that panics gives the client a 500 that says nothing of why. The runtime counts the panic, and aborts if
//! [`OnPanic`](gosched::OnPanic) says so. The server prints nothing itself: it reports failed
//! bodies, handshakes and accepts as [`tracing`] events.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![deny(unsafe_code)]

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(target_feature = "crt-static")
)))]
compile_error!(
    "gosched-http needs Linux on x86-64 or aarch64, with glibc linked dynamically: only that has `gosched::io`"
);

// `server` accepts sockets and starts a `connection` for each. That drives hyper, which calls `handler` for each
// request. `link` is what the two share, and `body` is what flows between them.
mod body;
mod connection;
mod handler;
mod link;
mod memory;
mod race;
mod request;
mod roster;
mod server;
mod settings;
#[cfg(feature = "tls")]
mod tls;
mod upgrade;

pub use body::{Body, BodyWriter};
pub use bytes::Bytes;
pub use http;
pub use http::{HeaderMap, Method, StatusCode, header};
pub use request::{Peer, RequestExt};
pub use server::Server;
#[cfg(feature = "tls")]
pub use tls::Tls;
#[cfg(feature = "tls")]
pub use tokio_rustls::rustls;
pub use upgrade::Upgraded;

/// What a handler is given. [`RequestExt`] adds methods to it.
pub type Request = http::Request<Body>;

/// What a handler returns.
pub type Response = http::Response<Body>;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// None of this crate's locks guards anything that a panic could leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
