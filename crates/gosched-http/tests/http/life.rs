use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::Duration;

use gosched::context::Context;

use crate::common::*;
use crate::support::{eventually, limited, ms};

#[test]
fn a_shutdown_closes_idle_connections_and_lets_requests_finish() {
    test(|| {
        let (handler, contexts, release) = waiting();
        let patient = server().grace_period(Duration::MAX).head_timeout(Duration::MAX).idle_timeout(Duration::MAX);
        let running = start(patient, handler);
        let mut silent = running.connect();
        let mut idle = running.connect();
        let mut busy = running.connect();
        idle.get("/");
        busy.ask("/wait");
        let ctx = contexts.recv().unwrap();

        running.cancel.cancel();
        silent.assert_closed();
        idle.assert_closed();
        assert!(!running.serving.is_finished());
        assert_eq!(ctx.err(), None);

        release.send(()).unwrap();
        let reply = busy.reply();
        assert_eq!(reply.body, "/wait");
        assert!(reply.head.contains("connection: close"));
        busy.assert_closed();
        running.stop();
    });
}

#[test]
fn the_end_of_the_grace_period_ends_contexts_and_waits_for_no_handler() {
    test(|| {
        let (handler, contexts, _never) = waiting();
        let running = start(server().grace_period(ms(50)), handler);
        let mut client = running.connect();
        client.ask("/wait");
        let ctx = contexts.recv().unwrap();
        running.stop();
        assert_eq!(ctx.cause().unwrap().to_string(), "the server has shut down");
        client.assert_closed();
    });
}

#[test]
fn a_context_that_has_ended_serves_nobody() {
    test(|| {
        let server = server();
        let mut early = Client(std::io::BufReader::new(TcpStream::connect(server.local_addr().unwrap()).unwrap()));
        early.ask("/");
        let (ctx, _) = Context::background().with_cancel();
        server.serve(&ctx, say_path).unwrap();
        assert_eq!(early.rest(), Err(ErrorKind::ConnectionReset));
    });
}

#[test]
fn the_handler_is_dropped_afterwards() {
    test(|| {
        let (handler, contexts, _release) = waiting();
        let running = start(server(), handler);
        let mut client = running.connect();
        client.get("/");
        running.stop();
        eventually(|| contexts.is_closed());
    });
}

#[test]
fn a_plain_thread_can_serve() {
    limited(|| {
        let server = server();
        let url = format!("http://{}/thread", server.local_addr().unwrap());
        let (ctx, cancel) = Context::background().with_cancel();
        let serving = std::thread::spawn(move || server.serve(&ctx, say_path));
        assert_eq!(ureq::get(url).call().unwrap().body_mut().read_to_string().unwrap(), "/thread");
        cancel.cancel();
        serving.join().unwrap().unwrap();
    });
}

#[test]
fn a_shutdown_does_not_wait_for_the_rest_of_a_head() {
    test(|| {
        let running = start(server().head_timeout(Duration::MAX).grace_period(Duration::MAX), say_path);
        let mut client = running.connect();
        assert_eq!(client.send("GET /whole HTTP/1.1\r\n\r\nGET /half HT").reply().body, "/whole");
        running.stop();
        client.assert_closed();
    });
}
