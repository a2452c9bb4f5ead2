//! A goroutine for each datagram, which holds one frame.

use crate::frame;
use crate::service::Service;
use gosched::Builder;
use gosched::context::Context;
use gosched::sync::Semaphore;
use std::net::UdpSocket;

/// With this many requests in progress, datagrams wait in the kernel, which drops what it has no room for.
const MAX_REQUESTS: usize = 4096;

/// Returns once `running` has ended and every request has been answered.
pub fn serve(running: &Context, socket: &UdpSocket, service: &Service) {
    let room = Semaphore::new(MAX_REQUESTS);
    gosched::scope(|scope| {
        while running.err().is_none() {
            let (permit, mut buffer) = (room.acquire(), service.buffers.get());
            let received = running.interrupt(|| socket.recv_from(&mut buffer)).and_then(|(size, peer)| {
                Builder::new().name("udp request").go_scoped(scope, move || {
                    let (_permit, (ctx, _cancel)) = (permit, service.time_limit());
                    if let Some(answer) = service.answer(&ctx, "udp", frame::parse(&buffer[..size])) {
                        // Any datagram may be lost.
                        _ = socket.send_to(answer.as_bytes(), peer);
                    }
                })
            });
            if let (Err(error), None) = (received, running.err()) {
                eprintln!("packet_service: cannot receive a datagram: {error}");
            }
        }
    });
}
