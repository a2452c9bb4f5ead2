//! The debug server: plain threads, so that it answers whatever the goroutines are doing.
//!
//! | File | Job |
//! |---|---|
//! | `address` | Where to listen |
//! | `http` | One request and its response |
//! | `routes` | What each path gives |
//! | `top` | The JSON for `gosched top` |

mod address;
mod http;
mod routes;
mod top;

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use address::ListenAddr;
use http::{Refusal, Response};

use crate::sched::os_thread::helpers;
use crate::sys::raw::syscall;

const MAX_CONNECTIONS: usize = 32;

/// Serves dumps, profiles, traces and metrics over HTTP, until the [`Server`] is dropped.
///
/// | Path | Gives | Parameters |
/// |---|---|---|
/// | `/metrics` | [Metrics](crate::metrics), as Prometheus text | |
/// | `/debug/pprof/` | An index | |
/// | `/debug/pprof/goroutine` | A profile of the goroutines, or a [dump](super::dump) | `debug=1` grouped, `debug=2` one by one, `seconds` for the change in that time |
/// | `/debug/pprof/profile` | A [CPU profile](super::ProfileKind::Cpu) | `seconds=30` |
/// | `/debug/pprof/block` | A [profile of waits](super::ProfileKind::Block) | `seconds=5` |
/// | `/debug/pprof/mutex` | A [profile of waits for locks](super::ProfileKind::Mutex) | `seconds=5` |
/// | `/debug/pprof/handoff`, `/debug/pprof/threadcreate` | A [profile of calls that hold threads](super::ProfileKind::HandOff) | `seconds=5` |
/// | `/debug/pprof/trace` | A [trace](super::Tracer), of at most 256 MiB | `seconds=1` |
/// | `/debug/pprof/cmdline` | The arguments, with a zero byte between them | |
/// | `/debug/pprof/symbol` | The functions at some addresses | `0x1234+0x5678`, as the query or by POST |
/// | `/debug/gosched/stuck` | Waits that have lasted `seconds`, [by cause](super::stuck), as text | 1 |
/// | `/debug/gosched/suspects` | [Long waits](super::suspects), as text | |
/// | `/debug/gosched/top` | JSON: Ps, Ms, goroutines by state, and the busiest | `seconds=1` |
///
/// A profile is in pprof's format, or text with `debug=1`, or [folded](super::Profile::to_folded) with
/// `format=folded`. `seconds` may have a fraction, and is at most 300. Measuring ends early if the client hangs up.
///
/// A port alone means loopback, and there a request that names another host is refused, so that no web page can read
/// the answers. There is no other authentication: think before giving it a public address. A request must arrive
/// within 5 seconds and its head must fit in 16 KiB. It serves 32 at once, of which 8 may be measuring.
///
/// ```
/// let server = gosched::debug::serve(0)?; // any free port on loopback
/// println!("go tool pprof http://{}/debug/pprof/profile", server.local_addr());
/// # std::io::Result::Ok(())
/// ```
#[doc(alias = "net/http/pprof")]
pub fn serve(address: impl ListenAddr) -> io::Result<Server> {
    let addresses = address.resolve()?;
    let explain =
        |error: io::Error| io::Error::new(error.kind(), format!("cannot listen on {}: {error}", addresses[0]));
    let listener = Arc::new(TcpListener::bind(&addresses[..]).map_err(explain)?);
    let server = Server { address: listener.local_addr()?, listener: listener.clone(), process: std::process::id() };
    let is_private = server.address.ip().to_canonical().is_loopback();
    helpers::spawn(c"gosched-serve", move || accept_all(&listener, is_private))?;
    Ok(server)
}

/// A running [`serve`]. Dropping it frees the port, and lets requests in progress finish.
#[derive(Debug)]
#[must_use = "the server stops when this is dropped; see `Server::detach`"]
pub struct Server {
    address: SocketAddr,
    listener: Arc<TcpListener>,
    process: u32,
}

impl Server {
    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Lets it serve for as long as the process lives.
    pub fn detach(self) {
        std::mem::forget(self);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A forked child shares the socket, and must leave it working.
        if self.process == std::process::id() {
            // SAFETY: the call touches no memory. It ends the listening, and so the wait in `accept`.
            unsafe { syscall(libc::SYS_shutdown, [self.listener.as_raw_fd() as usize, libc::SHUT_RDWR as usize]) };
        }
    }
}

/// A limit on how many of something there are at once.
struct Quota(Arc<AtomicUsize>);

/// One unit of a [`Quota`], which is given back when this is dropped.
struct Permit(Arc<AtomicUsize>);

impl Quota {
    fn new(limit: usize) -> Quota {
        Quota(Arc::new(AtomicUsize::new(limit)))
    }

    fn take(&self) -> Option<Permit> {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok().map(|_| Permit(self.0.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn accept_all(listener: &TcpListener, is_private: bool) {
    let connections = Quota::new(MAX_CONNECTIONS);
    let routes = Arc::new(routes::Routes::new(is_private));
    loop {
        let stream = match listener.accept() {
            Ok((stream, _)) => Arc::new(stream),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => {
                // Descriptors have probably run out.
                std::thread::sleep(Duration::from_millis(50));
                continue;
            }
        };
        let Some(permit) = connections.take() else {
            refuse(&stream, format!("{MAX_CONNECTIONS} connections are open, which is the limit"));
            continue;
        };
        let own = stream.clone();
        let routes = routes.clone();
        let started = helpers::spawn(c"gosched-http", move || {
            http::serve_connection(&own, |request| routes.answer(request));
            drop(permit);
        });
        if let Err(error) = started {
            refuse(&stream, format!("cannot start a thread: {error}"));
        }
    }
}

fn refuse(stream: &TcpStream, reason: String) {
    Response::from(Refusal(http::UNAVAILABLE, reason)).send(stream, true, Duration::from_millis(20));
}
