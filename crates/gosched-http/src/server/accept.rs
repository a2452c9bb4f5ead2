//! A server's life: it accepts connections until its context ends, and then drains them.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use gosched::context::Context;
use gosched::io::Polled;
use socket2::{SockRef, TcpKeepalive};

use crate::connection;
use crate::handler::Application;
use crate::race::unless;
use crate::roster::Roster;
use crate::settings::Settings;

/// How far the limit on descriptors is raised, if the hard limit allows. It is the most that Linux allows by default.
const MAX_DESCRIPTORS: u64 = 1 << 20;

/// The most descriptors that the default limit on connections leaves for the rest of the program.
const MAX_RESERVE: u64 = 512;

/// How long to wait after `accept` has failed for want of descriptors or memory. Clients wait in the backlog meanwhile.
const PAUSE: Duration = Duration::from_millis(20);

/// A client that vanishes without a word is found by TCP's probes, which begin after this long and repeat at it.
const PROBE_INTERVAL: Duration = Duration::from_secs(15);

/// The most that the kernel holds back for a client that is behind. Without a limit it holds megabytes, and takes more only
/// when a third of them have gone, so that a slow client looks like a stalled one.
const MAX_UNSENT: u32 = 128 << 10;

/// Sets the options that accepted sockets inherit, and the backlog.
pub(super) fn prepare(listener: &TcpListener, backlog: u32) -> io::Result<()> {
    let socket = SockRef::from(listener);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(MAX_UNSENT)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_INTERVAL).with_interval(PROBE_INTERVAL))?;
    socket.listen(i32::try_from(backlog).unwrap_or(i32::MAX))
}

pub(super) async fn run(
    listener: TcpListener,
    settings: Settings,
    ctx: Context,
    application: Arc<dyn Application>,
) -> io::Result<()> {
    prepare(&listener, settings.backlog)?;
    let limit = connection_limit(&settings)?;
    let roster = Roster::new(settings, &ctx, limit);
    let result = accept(Polled::new(listener)?, &ctx, &roster, &application).await;
    roster.shut_down();
    result
}

fn connection_limit(settings: &Settings) -> io::Result<usize> {
    let wanted = if settings.raise_descriptor_limit { MAX_DESCRIPTORS } else { 0 };
    // A sandbox may forbid raising it. Asking for none only reads it.
    let descriptors = rlimit::increase_nofile_limit(wanted).or_else(|_| rlimit::increase_nofile_limit(0))?;
    let allowed = descriptors - (descriptors / 4).min(MAX_RESERVE);
    Ok(settings.max_connections.unwrap_or(usize::try_from(allowed).unwrap_or(usize::MAX)))
}

async fn accept(
    listener: Polled<TcpListener>,
    ctx: &Context,
    roster: &Arc<Roster>,
    application: &Arc<dyn Application>,
) -> io::Result<()> {
    let done = ctx.done();
    let mut is_failing = false;
    while ctx.err().is_none() {
        let next = pin!(poll_fn(|cx| listener.poll_read_with(cx, TcpListener::accept)));
        let Some(accepted) = unless(next, pin!(done.recv_async())).await else { break };
        match accepted {
            Ok((stream, peer)) => {
                is_failing = false;
                let Some(place) = roster.admit() else {
                    connection::reset(&stream);
                    continue;
                };
                let connection = connection::serve(stream, peer, place, application.clone());
                if let Err(error) = gosched::Builder::new().go_async(connection) {
                    tracing::warn!(%error, %peer, "cannot start a goroutine for a connection");
                }
            }
            Err(error) => match error.kind() {
                // That client has given up already.
                ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset | ErrorKind::Interrupted => {}
                // The socket has stopped listening.
                ErrorKind::InvalidInput => return Err(error),
                _ => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!(%error, "cannot accept connections for now");
                    }
                    gosched::sleep(PAUSE);
                }
            },
        }
    }
    Ok(())
}
