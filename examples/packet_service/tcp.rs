//! A goroutine for each connection, which answers its frames in order.

use crate::error::Error;
use crate::frame::{self, HEADER};
use crate::service::Service;
use gosched::Builder;
use gosched::context::Context;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

/// How long a client that we hang up on may go on sending.
const LINGER: Duration = Duration::from_millis(250);

/// Returns once `running` has ended and every connection has closed.
pub fn serve(running: &Context, listener: TcpListener, service: &Service) {
    gosched::scope(|scope| {
        while running.err().is_none() {
            let accepted = running.interrupt(|| listener.accept()).and_then(|(stream, peer)| {
                // An I/O error means that the client has gone or does not read, so there is nobody to tell.
                let connection = move || _ = converse(running, &stream, service);
                Builder::new().name(format!("tcp {peer}")).go_scoped(scope, connection)
            });
            if let (Err(error), None) = (accepted, running.err()) {
                // Most likely there are no descriptors left, until a connection closes.
                eprintln!("packet_service: cannot accept a connection: {error}");
                _ = running.done().recv_timeout(Duration::from_millis(250));
            }
        }
        drop(listener);
    });
}

fn converse(running: &Context, mut stream: &TcpStream, service: &Service) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // Waits on a child of its own touch nothing that other connections share.
    let (running, _cancel) = running.with_cancel();
    // Between frames a connection has no buffer and no time limit.
    let mut header = [0; HEADER];
    while running.err().is_none() {
        let Ok(arrived @ 1..) = running.interrupt(|| stream.read(&mut header)) else { break };
        if !serve_frame(stream, &header[..arrived], service)? {
            break;
        }
    }
    hang_up(stream)
}

/// Returns whether it is known where the next frame begins.
fn serve_frame(mut stream: &TcpStream, start: &[u8], service: &Service) -> io::Result<bool> {
    let (ctx, _cancel) = service.time_limit();
    let mut buffer = service.buffers.get();
    let frame = ctx.interrupt(|| read_frame(start.chain(stream), &mut buffer));
    let arrived = frame.is_ok();
    let frame = frame.and_then(frame::parse);
    // A wrong checksum may mean a wrong length.
    let in_step = arrived && !matches!(frame, Err(Error::BadChecksum { .. }));
    if let Some(answer) = service.answer(&ctx, "tcp", frame) {
        // The answer gets time of its own, since it may be that the request's ran out.
        let (ctx, _cancel) = service.time_limit();
        ctx.interrupt(|| stream.write_all(answer.as_bytes()))?;
    }
    Ok(in_step)
}

fn read_frame(mut from: impl Read, buffer: &mut [u8]) -> Result<&[u8], Error> {
    let cut_short = |error: io::Error| match error.kind() {
        ErrorKind::TimedOut => Error::Timeout,
        _ => Error::Truncated,
    };
    from.read_exact(&mut buffer[..HEADER]).map_err(cut_short)?;
    let size = frame::size(buffer)?;
    from.read_exact(&mut buffer[HEADER..size]).map_err(cut_short)?;
    Ok(&buffer[..size])
}

/// Closing a socket that has unread bytes resets the connection, which can destroy answers on their way. So we end
/// our side, and discard what the client sends until it ends its own.
fn hang_up(mut stream: &TcpStream) -> io::Result<()> {
    stream.shutdown(Shutdown::Write)?;
    let (ctx, _cancel) = Context::background().with_timeout(LINGER);
    let mut discarded = vec![0; 1024];
    while ctx.err().is_none() && ctx.interrupt(|| stream.read(&mut discarded))? > 0 {}
    Ok(())
}
