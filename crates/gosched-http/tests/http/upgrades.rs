use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use gosched::chan::{self, Receiver};
use gosched::context::Context;
use gosched_http::{Body, Request, RequestExt, Response, Server, StatusCode, Upgraded};
use tungstenite::handshake::server::create_response_with_body;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

use crate::common::*;
use crate::support::ms;

/// Echoes, with one goroutine that reads and another that writes.
fn echo(mut request: Request) -> Response {
    request.on_upgrade(|stream| {
        let (outbox, messages) = chan::unbounded();
        let mut writer = WebSocket::from_raw_socket(stream.clone(), Role::Server, None);
        gosched::go(move || messages.into_iter().for_each(|message| writer.send(message).unwrap()));
        let mut reader = WebSocket::from_raw_socket(stream, Role::Server, None);
        while let Ok(message @ Message::Binary(_)) = reader.read() {
            outbox.send(message).unwrap();
        }
    });
    create_response_with_body(&request, Body::empty).unwrap()
}

/// It sends more than the sockets hold before it reads any, so the server must read while its write is stuck.
fn check_echo(stream: impl Read + Write) {
    let Ok((mut socket, _)) = tungstenite::client("ws://localhost/", stream) else { panic!("no handshake") };
    let message = Message::binary(pattern(1 << 19));
    (0..24).for_each(|_| socket.send(message.clone()).unwrap());
    (0..24).for_each(|_| assert!(socket.read().unwrap() == message));
}

#[test]
fn tungstenite_reads_and_writes_at_once() {
    test(|| {
        let running = start(server(), echo);
        check_echo(running.connect().0.into_inner());
        running.stop();
    });
}

#[test]
fn tungstenite_reads_and_writes_at_once_over_tls() {
    test(|| {
        let identity = Identity::new();
        let running = start(server().tls(identity.tls()), echo);
        check_echo(identity.connect(&running).0.into_inner());
        running.stop();
    });
}

/// A server, its client and the server's end of their connection. The client has sent "early" behind its request.
fn upgraded(server: Server) -> (Running, Client, Upgraded, Context) {
    let (hand_over, streams): (_, Receiver<(Upgraded, Context)>) = chan::unbounded();
    let running = start(server, move |mut request: Request| {
        let hand_over = hand_over.clone();
        let ctx = request.context();
        request.on_upgrade(move |stream| hand_over.send((stream, ctx)).unwrap());
        Body::empty().with_status(StatusCode::SWITCHING_PROTOCOLS)
    });
    let mut client = running.connect();
    assert_eq!(client.send("GET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: raw\r\n\r\nearly").head().status, 101);
    let (mut stream, ctx) = streams.recv().unwrap();
    let mut early = [0; 5];
    stream.read_exact(&mut early).unwrap();
    assert_eq!(&early, b"early");
    (running, client, stream, ctx)
}

#[test]
fn it_outlasts_the_idle_limit_and_its_context_lasts_until_the_client_leaves() {
    test(|| {
        let (_running, mut client, mut stream, ctx) = upgraded(server().idle_timeout(ms(20)));
        stream.set_read_timeout(Some(ms(100)));
        assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        stream.set_read_timeout(None);
        stream.write_all(b"last").unwrap();
        stream.shutdown_write().unwrap();
        assert_eq!(client.rest().unwrap(), "last");
        assert_eq!(ctx.err(), None);
        drop(client);
        wait_for_end(&ctx);
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    });
}

#[test]
fn a_shutdown_waits_for_it() {
    test(|| {
        let (running, mut client, mut stream, _) = upgraded(server().grace_period(Duration::MAX));
        running.cancel.cancel();
        gosched::sleep(ms(50));
        assert!(!running.serving.is_finished());
        stream.write_all(b"bye").unwrap();
        drop(stream);
        assert_eq!(client.rest().unwrap(), "bye");
        drop(client);
        running.stop();
    });
}

#[test]
fn the_end_of_the_grace_period_frees_its_reader() {
    test(|| {
        let (running, mut client, mut stream, ctx) = upgraded(server().grace_period(ms(50)));
        let reader = gosched::go(move || stream.read(&mut [0]).unwrap());
        running.stop();
        assert_eq!(reader.join().unwrap(), 0);
        wait_for_end(&ctx);
        client.assert_closed();
    });
}

#[test]
fn a_write_to_a_client_that_never_reads_fails() {
    test(|| {
        let (_running, _client, mut stream, _) = upgraded(server().stall_timeout(ms(200)));
        assert_eq!(std::io::copy(&mut std::io::repeat(0), &mut stream).unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}
