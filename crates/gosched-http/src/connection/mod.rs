//! One connection, from `accept` to `close`. It is a future, so it holds no stack while it waits.
//!
//! This file opens it, chooses its protocol and closes it. `http1` and `http2` drive hyper, `transport` is the stream
//! that they give it, and `watchdog` keeps the time limits.

mod http1;
mod http2;
mod transport;
mod watchdog;

use std::future::poll_fn;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use gosched::Sleep;
use gosched::io::Polled;

use self::transport::Transport;
use self::watchdog::Watchdog;
use crate::Peer;
use crate::handler::dispatch::Dispatch;
use crate::handler::{Application, Handler, Refusal};
use crate::link::Link;
use crate::race::unless;
use crate::roster::{Admission, Phase, Place};

/// What an HTTP/2 client sends first. No HTTP/1 request begins with it.
const HTTP2_OPENING: &[u8] = b"PRI * HTTP/2.0";

/// How long a connection past the limit has to ask, and to hear that it is refused.
const TIME_TO_REFUSE: Duration = Duration::from_secs(2);

/// How long a lingering connection waits for more of what it discards.
const LINGER_SILENCE: Duration = Duration::from_millis(500);

type Socket = Arc<Polled<TcpStream>>;

/// How a connection is to be closed.
enum Ending {
    Close,
    /// The client may still be sending. Closing a socket with unread data resets it, and that could destroy a response
    /// on its way. So it waits for the client to finish.
    Linger,
    /// A response is unfinished, and no client may take it for a whole one.
    Reset,
}

struct Connection {
    link: Arc<Link>,
    socket: Socket,
    watchdog: Watchdog,
}

pub(crate) async fn serve(stream: TcpStream, peer: SocketAddr, place: Place, application: Arc<dyn Application>) {
    let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let link = Link::new(place, task, Peer::new(peer));
    let Ok(socket) = Polled::new(stream).map(Arc::new) else { return };
    let mut connection = Connection { link: link.clone(), socket, watchdog: Watchdog::new(&link) };
    let ending = unless(pin!(connection.converse(peer, &*application)), pin!(cut_off(&link))).await;
    connection.end_contexts();
    match ending.unwrap_or(Ending::Reset) {
        Ending::Close => {}
        Ending::Linger => drop(unless(pin!(Box::pin(connection.linger())), pin!(cut_off(&link))).await),
        Ending::Reset if link.is_released.get() => reset(connection.socket.get_ref()),
        // An upgrade's owner still has the socket, and this makes its calls return.
        Ending::Reset => drop(connection.socket.get_ref().shutdown(Shutdown::Both)),
    }
}

/// Makes the closing of `stream` reset it.
pub(crate) fn reset(stream: &TcpStream) {
    let _ = socket2::SockRef::from(stream).set_linger(Some(Duration::ZERO));
}

/// Ends when the connection has had all the time that it gets, whatever it is doing.
async fn cut_off(link: &Link) {
    match link.place.admission {
        Admission::Served => reaches(link, Phase::Closed).await,
        Admission::TurnedAway => Sleep::new(TIME_TO_REFUSE).await,
    }
}

/// Only for the connection's task, which the roster wakes.
fn reaches(link: &Link, phase: Phase) -> impl Future<Output = ()> {
    poll_fn(move |_| if link.has_reached(phase) { Poll::Ready(()) } else { Poll::Pending })
}

/// Also after a panic, since an HTTP/1 connection's lookout keeps the socket until then.
impl Drop for Connection {
    fn drop(&mut self) {
        self.end_contexts();
    }
}

impl Connection {
    fn end_contexts(&self) {
        self.link.end_contexts("the connection has closed");
    }

    async fn converse(&mut self, peer: SocketAddr, application: &dyn Application) -> Ending {
        let Some((mut transport, refusal)) = Box::pin(self.open()).await else { return Ending::Close };
        let is_undecided = |seen: &[u8]| seen.len() < HTTP2_OPENING.len() && HTTP2_OPENING.starts_with(seen);
        while is_undecided(transport.unread()) {
            if self.before_request(|cx| transport.poll_read_ahead(cx)).await != Some(true) {
                return Ending::Close;
            }
        }
        let handler: Box<dyn Handler> = match refusal {
            Some(refusal) => Box::new(refusal),
            None => application.connect(peer, &self.link).await.unwrap_or_else(|error| {
                tracing::warn!(%error, %peer, "cannot make a service for a connection");
                Box::new(Refusal::Failed)
            }),
        };
        let dispatch = Dispatch { link: self.link.clone(), handler };
        if transport.unread().starts_with(HTTP2_OPENING) {
            Box::pin(self.speak_http2(transport, dispatch)).await
        } else {
            self.speak_http1(transport, dispatch).await
        }
    }

    /// Shakes hands if the server has TLS. With the stream comes the answer to its requests, if they are not to be served.
    async fn open(&mut self) -> Option<(Transport, Option<Refusal>)> {
        let link = self.link.clone();
        let refusal = (link.place.admission == Admission::TurnedAway).then_some(Refusal::Overloaded);
        #[cfg(feature = "tls")]
        if let Some(tls) = &link.settings().tls {
            let mut handshake = Box::pin(Transport::secure(self.socket.clone(), &link, tls));
            let transport = self.before_request(|cx| handshake.as_mut().poll(cx)).await?;
            let transport = transport.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok()?;
            let refusal = if transport.is_secure() { refusal } else { Some(Refusal::NotTls) };
            return Some((transport, refusal));
        }
        Some((Transport::plain(self.socket.clone(), link), refusal))
    }

    /// Waits for a step that comes between requests, until a time limit or a shutdown.
    fn before_request<T>(
        &mut self,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> impl Future<Output = Option<T>> {
        poll_fn(move |cx| {
            if let Poll::Ready(result) = step(cx) {
                Poll::Ready(Some(result))
            } else if self.link.has_reached(Phase::Draining) {
                Poll::Ready(None)
            } else {
                self.watchdog.poll(cx, &self.link, self.link.settings().idle_timeout).map(|_| None)
            }
        })
    }

    async fn linger(&self) {
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
        let deadline = Instant::now() + self.link.settings().head_timeout;
        let mut discarded = vec![0; 16 << 10];
        while Instant::now() < deadline {
            let read = pin!(poll_fn(|cx| self.socket.poll_read(cx, &mut discarded)));
            if !matches!(unless(read, pin!(Sleep::new(LINGER_SILENCE))).await, Some(Ok(1..))) {
                break;
            }
        }
    }
}
