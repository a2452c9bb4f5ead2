//! What the server adds to a request.

use std::net::SocketAddr;

use gosched::context::Context;

use crate::Upgraded;

/// The other end of a connection. It is a value of each request's context: `ctx.value::<Peer>()`.
#[derive(Debug)]
pub struct Peer {
    addr: SocketAddr,
    #[cfg(feature = "tls")]
    pub(crate) certificates: std::sync::OnceLock<Vec<crate::rustls::pki_types::CertificateDer<'static>>>,
}

impl Peer {
    pub(crate) fn new(addr: SocketAddr) -> Peer {
        Peer {
            addr,
            #[cfg(feature = "tls")]
            certificates: std::sync::OnceLock::new(),
        }
    }

    /// Its address.
    #[doc(alias = "RemoteAddr")]
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The chain that it proved itself with, its own certificate first. It is empty unless the server's
    /// [`Tls`](crate::Tls) asks clients for one.
    #[cfg(feature = "tls")]
    pub fn certificates(&self) -> &[crate::rustls::pki_types::CertificateDer<'static>] {
        self.certificates.get().map_or(&[], Vec::as_slice)
    }
}

/// Methods for the requests that a [`Server`](crate::Server) hands out, whatever their bodies have become.
pub trait RequestExt {
    /// The request's context. It is also among the extensions, so axum extracts it as `Extension<Context>`.
    ///
    /// It ends when the client leaves, when the grace period of a shutdown runs out, or when the whole response has been
    /// handed over. After an upgrade it lasts as long as the connection. It has the values of the server's context.
    ///
    /// A client that closes only its sending side looks like one that has left. So the context ends, but the response is
    /// still sent.
    ///
    /// ```
    /// use gosched_http::{Body, Request, RequestExt, Response};
    /// use std::{io::Read, net::TcpStream, time::Duration};
    ///
    /// fn quote(request: Request) -> std::io::Result<Response> {
    ///     let (ctx, _cancel) = request.context().with_timeout(Duration::from_secs(2));
    ///     let mut quote = String::new();
    ///     ctx.interrupt(|| TcpStream::connect("127.0.0.1:1717")?.read_to_string(&mut quote))?;
    ///     Ok(Response::new(Body::from(quote)))
    /// }
    /// ```
    ///
    /// A request that no server made, as in a test, has a context that never ends.
    fn context(&self) -> Context;

    /// Who sent the request. `None` if no server made it.
    fn peer(&self) -> Option<&Peer>;

    /// Runs `f` on a new goroutine with the connection itself, once the handler has answered with `101 Switching
    /// Protocols`, or with success to a `CONNECT`. After any other answer `f` is dropped.
    ///
    /// ```
    /// use gosched_http::{Body, Request, RequestExt, Response, StatusCode};
    /// use tungstenite::{WebSocket, handshake::server::create_response_with_body, protocol::Role};
    ///
    /// fn echo(mut request: Request) -> Response {
    ///     let Ok(response) = create_response_with_body(&request, Body::empty) else {
    ///         return Body::from("This is a WebSocket").with_status(StatusCode::BAD_REQUEST);
    ///     };
    ///     request.on_upgrade(|stream| {
    ///         let mut socket = WebSocket::from_raw_socket(stream, Role::Server, None);
    ///         while let Ok(message) = socket.read() {
    ///             if message.is_text() && socket.send(message).is_err() {
    ///                 break;
    ///             }
    ///         }
    ///     });
    ///     response
    /// }
    /// ```
    #[doc(alias = "Hijack")]
    fn on_upgrade(&mut self, f: impl FnOnce(Upgraded) + Send + 'static);
}

impl<B> RequestExt for http::Request<B> {
    fn context(&self) -> Context {
        self.extensions().get().cloned().unwrap_or_else(Context::background)
    }

    fn peer(&self) -> Option<&Peer> {
        self.extensions().get::<Context>()?.value()
    }

    fn on_upgrade(&mut self, f: impl FnOnce(Upgraded) + Send + 'static) {
        let upgrade = hyper::upgrade::on(self);
        gosched::go_async(async move {
            if let Ok(stream) = upgrade.await {
                f(Upgraded::new(stream));
            }
        });
    }
}
