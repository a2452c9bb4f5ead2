//! The public face of a server: its settings, and the ways to start it.

mod accept;

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gosched::context::Context;
use http_body::Body as HttpBody;
use tower_service::Service;

use crate::handler::Application;
use crate::handler::blocking::Function;
use crate::handler::tower::{Cloner, Maker, helper_runtime, new_helper_runtime};
use crate::settings::{Settings, addable};
use crate::{BoxError, Request, Response};

/// A listening socket, and the settings to serve it with. The defaults are fit for the open internet.
///
/// | Setting | Default | Past it |
/// |---|---|---|
/// | [`head_timeout`](Self::head_timeout) | 10 s | The connection closes |
/// | [`stall_timeout`](Self::stall_timeout) | 2 minutes | The body's read fails, or the connection is reset |
/// | [`idle_timeout`](Self::idle_timeout) | 2 minutes | The connection closes |
/// | [`grace_period`](Self::grace_period) | 25 s | Requests' contexts end, and their connections close |
/// | [`max_head_size`](Self::max_head_size) | 64 KiB | 431 |
/// | [`max_streams`](Self::max_streams) | 200 | `REFUSED_STREAM` |
/// | [`max_connections`](Self::max_connections) | What the limit on descriptors allows | 503 |
///
/// `Duration::MAX` turns a time limit off. A handler itself has none: derive one from its request's context.
///
/// ```
/// use gosched::context::Context;
/// use gosched_http::{Body, Response, Server};
/// use std::time::Duration;
///
/// let server = Server::bind("127.0.0.1:0")?.idle_timeout(Duration::from_secs(30));
/// let url = format!("http://{}", server.local_addr()?);
/// let (ctx, stop) = Context::background().with_cancel();
/// let serving = gosched::go(move || server.serve(&ctx, |_| Response::new(Body::from("Hello"))));
///
/// assert_eq!(ureq::get(url).call()?.body_mut().read_to_string()?, "Hello");
/// stop.cancel();
/// serving.join().unwrap()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "it answers nobody until it is served"]
pub struct Server {
    listener: TcpListener,
    settings: Settings,
}

impl Server {
    /// Listens on an address, as [`TcpListener::bind`] does. Clients can connect from now on, and wait to be served.
    pub fn bind(addr: impl ToSocketAddrs) -> io::Result<Server> {
        Server::from_listener(TcpListener::bind(addr)?)
    }

    /// Takes over a listener, such as one from a service manager or one with socket options of its own.
    pub fn from_listener(listener: TcpListener) -> io::Result<Server> {
        let settings = Settings::default();
        accept::prepare(&listener, settings.backlog)?;
        Ok(Server { listener, settings })
    }

    /// The address that it listens on, with the real port if that was given as 0.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Calls `handler` for each request, on a goroutine, until `ctx` ends.
    ///
    /// Then it stops listening, closes idle connections, lets requests finish within the
    /// [grace period](Self::grace_period), and returns `Ok`. It survives a shortage of descriptors.
    ///
    /// It blocks its caller, which may be a goroutine or a plain thread. In an async program, await a goroutine that calls
    /// it: `gosched::go(move || server.serve(&ctx, handler)).await`.
    #[doc(alias = "ListenAndServe")]
    pub fn serve(self, ctx: &Context, handler: impl Fn(Request) -> Response + Send + Sync + 'static) -> io::Result<()> {
        self.run(ctx, Arc::new(Function(Arc::new(handler))))
    }

    /// As [`serve`](Self::serve), for a tower service such as an axum `Router`. Its futures and bodies are polled on
    /// goroutines, so they may block as well as await.
    ///
    /// ```no_run
    /// use axum::{Router, extract::Path, routing::get};
    /// use gosched::context::Context;
    ///
    /// async fn user(Path(id): Path<u32>) -> String {
    ///     std::fs::read_to_string(format!("users/{id}")).unwrap_or_default()
    /// }
    ///
    /// let routes = Router::new().route("/users/{id}", get(user));
    /// gosched_http::Server::bind("127.0.0.1:8080")?.serve_tower(&Context::background(), routes)?;
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// - Tokio's timers, files, sockets and `spawn` work. A [helper runtime](Self::tokio_runtime) serves them.
    /// - What is given to `tokio::spawn` runs on that runtime, and must not block. The callback of axum's
    ///   `WebSocketUpgrade::on_upgrade` is such a task. To block there, await a [`gosched::go_async`], or use
    ///   [`RequestExt::on_upgrade`](crate::RequestExt::on_upgrade).
    /// - A timeout layer cannot fire while its handler blocks, since the two are one future. For that, use a deadline on the
    ///   request's [context](crate::RequestExt::context).
    /// - A future whose client has left is dropped at an `.await`, within half a second.
    /// - An error from the service is a 500.
    /// - axum's `ConnectInfo` needs [`serve_make_service`](Self::serve_make_service).
    pub fn serve_tower<S, B>(self, ctx: &Context, service: S) -> io::Result<()>
    where
        S: Service<Request, Response = http::Response<B>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
        B: HttpBody<Error: Into<BoxError>> + Send + 'static,
    {
        self.run_with_tokio(ctx, Arc::new(Cloner(Mutex::new(service))))
    }

    /// As [`serve_tower`](Self::serve_tower), with a service for each connection, which `maker` makes from the client's
    /// address.
    ///
    /// ```no_run
    /// use axum::{Router, extract::ConnectInfo, routing::get};
    /// use gosched::context::Context;
    /// use std::net::SocketAddr;
    ///
    /// let routes = Router::new().route("/", get(async |ConnectInfo(you): ConnectInfo<SocketAddr>| you.to_string()));
    /// let maker = routes.into_make_service_with_connect_info::<SocketAddr>();
    /// gosched_http::Server::bind("127.0.0.1:8080")?.serve_make_service(&Context::background(), maker)?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn serve_make_service<M, S, B>(self, ctx: &Context, maker: M) -> io::Result<()>
    where
        M: Service<SocketAddr, Response = S, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
        S: Service<Request, Response = http::Response<B>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
        B: HttpBody<Error: Into<BoxError>> + Send + 'static,
    {
        self.run_with_tokio(ctx, Arc::new(Maker(Mutex::new(maker))))
    }

    fn run_with_tokio(self, ctx: &Context, application: Arc<dyn Application>) -> io::Result<()> {
        if self.settings.tokio.is_some() {
            return self.run(ctx, application);
        }
        if gosched::is_simulated() {
            // Its threads must be on the server's host, and end with the run.
            let runtime = new_helper_runtime()?;
            return self.tokio_runtime(runtime.handle().clone()).run(ctx, application);
        }
        self.tokio_runtime(helper_runtime()?).run(ctx, application)
    }

    /// On a goroutine, so that connections are spawned from inside the runtime whoever the caller is.
    fn run(self, ctx: &Context, application: Arc<dyn Application>) -> io::Result<()> {
        let life = accept::run(self.listener, self.settings, ctx.clone(), application);
        let serving = gosched::Builder::new().name("http server").go_async(life)?;
        serving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Settings.
impl Server {
    /// Serves HTTPS. A client that sends plain HTTP gets a 400 that says so.
    ///
    /// ```no_run
    /// use gosched_http::{Server, Tls};
    ///
    /// let server = Server::bind("0.0.0.0:443")?.tls(Tls::from_pem_files("chain.pem", "key.pem")?);
    /// # std::io::Result::Ok(())
    /// ```
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: impl Into<crate::Tls>) -> Server {
        self.settings.tls = Some(tls.into());
        self
    }

    /// How long a client may take over an HTTP/1 request's head, from its first byte. On a new connection it runs from
    /// `accept`, and so covers the TLS handshake and the opening of HTTP/2.
    #[doc(alias = "ReadHeaderTimeout")]
    pub fn head_timeout(mut self, limit: Duration) -> Server {
        self.settings.head_timeout = addable(limit);
        self
    }

    /// How long a client may send none of a body that is being read, or take none of what is written to it. A body that
    /// keeps moving may take any time.
    pub fn stall_timeout(mut self, limit: Duration) -> Server {
        self.settings.stall_timeout = addable(limit);
        self
    }

    /// How long a connection may stay open with no request.
    #[doc(alias = "IdleTimeout")]
    pub fn idle_timeout(mut self, limit: Duration) -> Server {
        self.settings.idle_timeout = addable(limit);
        self
    }

    /// How long a shutdown lets requests and upgraded connections go on. The default ends within the 30 s that Kubernetes
    /// gives. Handlers then have one more second to notice their contexts, and any that run on are left behind.
    pub fn grace_period(mut self, limit: Duration) -> Server {
        self.settings.grace_period = addable(limit);
        self
    }

    /// The most bytes in a request's first line and header fields. An HTTP/1 request may have 100 fields.
    #[doc(alias = "MaxHeaderBytes")]
    pub fn max_head_size(mut self, bytes: usize) -> Server {
        self.settings.max_head_size = bytes;
        self
    }

    /// The most requests at once on one HTTP/2 connection. One that its client has reset counts until its handler returns.
    /// Each may buffer 256 KiB of its body.
    ///
    /// # Panics
    /// If `count` is zero.
    #[track_caller]
    #[doc(alias = "MaxConcurrentStreams")]
    pub fn max_streams(mut self, count: u32) -> Server {
        assert!(count > 0, "max_streams must be at least 1");
        self.settings.max_streams = count;
        self
    }

    /// The most connections at once. One that has closed counts until its handlers return. The default leaves a quarter
    /// of the process's descriptors, and at most 512, for other uses: set it lower if each handler opens some.
    ///
    /// A client past the limit gets a 503. While 64 are waiting for theirs, more are reset at once.
    pub fn max_connections(mut self, count: usize) -> Server {
        self.settings.max_connections = Some(count);
        self
    }

    /// How many clients may wait to be accepted. The default is as many as the kernel allows (`net.core.somaxconn`).
    pub fn backlog(mut self, count: u32) -> Server {
        self.settings.backlog = count;
        self
    }

    /// Whether serving raises the process's soft limit on descriptors to its hard limit, as it does by default. Child
    /// processes inherit the limit.
    pub fn raise_descriptor_limit(mut self, raise: bool) -> Server {
        self.settings.raise_descriptor_limit = raise;
        self
    }

    /// The runtime that tower services find when they use Tokio. By default it is a helper with at most four threads, which
    /// the first such server starts. Connections and handlers never run on it.
    pub fn tokio_runtime(mut self, runtime: tokio::runtime::Handle) -> Server {
        self.settings.tokio = Some(runtime);
        self
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("listener", &self.listener).finish_non_exhaustive()
    }
}
