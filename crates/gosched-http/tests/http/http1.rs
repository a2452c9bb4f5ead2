use std::io::{Read, read_to_string};
use std::net::{Shutdown, TcpListener, TcpStream};

use gosched::chan;
use gosched::context::Context;
use gosched_http::{Body, Request, RequestExt, StatusCode};

use crate::common::*;
use crate::support::{alone_on_both_back_ends, ms, procs};

#[test]
fn a_real_client_gets_its_answer() {
    test(|| {
        let running = start(server(), |request: Request| {
            let (head, body) = request.into_parts();
            let answer = format!("{} {} {}", head.method, head.uri, read_to_string(body).unwrap());
            Body::from(answer).with_status(StatusCode::CREATED)
        });
        let mut response = ureq::post(running.url("/a?b=c")).send("héllo").unwrap();
        assert_eq!(response.status(), 201);
        assert_eq!(response.body_mut().read_to_string().unwrap(), "POST /a?b=c héllo");
        running.stop();
    });
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    test(|| {
        let running = start(server(), say_path);
        let mut client = running.connect();
        client.send(String::from_iter((0..200).map(|n| format!("GET /{n} HTTP/1.1\r\n\r\n"))));
        for n in 0..200 {
            assert_eq!(client.reply().body, format!("/{n}"));
        }
    });
}

#[test]
fn a_request_may_come_a_byte_at_a_time() {
    test(|| {
        let running = start(server(), say_path);
        let mut client = running.connect();
        client.0.get_ref().set_nodelay(true).unwrap();
        for byte in b"PRINT /slow HTTP/1.1\r\n\r\n" {
            client.send([*byte]);
            gosched::sleep(ms(1));
        }
        assert_eq!(client.reply().body, "/slow");
    });
}

#[test]
fn a_connection_that_has_dozed_goes_on_where_it_was() {
    test(|| {
        let identity = Identity::new();
        let plain = start(server(), say_path);
        let secure = start(server().tls(identity.tls()), say_path);
        let mut idle = plain.connect();
        let mut halfway = plain.connect();
        let mut encrypted = identity.connect(&secure);
        assert_eq!(idle.get("/1").body, "/1");
        assert_eq!(halfway.send("GET /1 HTTP/1.1\r\n\r\nGET /2 HT").reply().body, "/1");
        assert_eq!(encrypted.get("/1").body, "/1");
        gosched::sleep(ms(300));
        let long = format!("/{}", "x".repeat(9000));
        assert_eq!(idle.get(&long).body, long);
        assert_eq!(halfway.send("TP/1.1\r\n\r\n").reply().body, "/2");
        assert_eq!(encrypted.get(&long).body, long);
    });
}

#[test]
fn head_gives_the_length_and_no_body() {
    test(|| {
        let running = start(server(), |request: Request| match request.uri().path() {
            "/stream" => text(Body::from_writer(|_| std::process::abort())),
            _ => say_path(request),
        });
        let mut client = running.connect();
        assert!(client.send("HEAD /four HTTP/1.1\r\n\r\n").head().head.contains("content-length: 5\r\n"));
        assert!(!client.send("HEAD /stream HTTP/1.1\r\n\r\n").head().head.contains("content-length"));
        assert_eq!(client.get("/next").body, "/next");
    });
}

#[test]
fn continue_is_sent_only_if_the_body_is_read() {
    test(|| {
        let running = start(server(), |request: Request| match request.uri().path() {
            "/read" => text(read_to_string(request.into_body()).unwrap()),
            "/echo" => text(request.into_body()),
            _ => Body::empty().with_status(StatusCode::FORBIDDEN),
        });
        let mut client = running.connect();
        let expecting = |path| format!("PUT {path} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n");
        for path in ["/read", "/echo"] {
            assert_eq!(client.send(expecting(path)).head().status, 100, "{path}");
            assert_eq!(client.send("body").reply().body, "body");
        }
        assert_eq!(client.send(expecting("/refuse")).reply().status, 403);
        client.assert_closed();
    });
}

#[test]
fn a_client_that_closes_its_sending_side_gets_its_answers() {
    test(|| {
        let running = start(server(), |request: Request| {
            wait_for_end(&request.context());
            text(read_to_string(request.into_body()).unwrap())
        });
        let mut client = running.connect();
        client.send("PUT / HTTP/1.1\r\nContent-Length: 3\r\n\r\nonePUT / HTTP/1.1\r\nContent-Length: 3\r\n\r\ntwo");
        client.0.get_ref().shutdown(Shutdown::Write).unwrap();
        assert_eq!([client.reply().body, client.reply().body], ["one", "two"]);
        client.assert_closed();
    });
}

#[test]
fn the_context_ends_when_the_client_leaves() {
    test(|| {
        let (handler, contexts, _release) = waiting();
        let running = start(server(), handler);
        let unread = format!("PUT /wait HTTP/1.1\r\nContent-Length: 30000\r\n\r\n{}", "x".repeat(30_000));
        for request in ["GET /wait HTTP/1.1\r\n\r\n", "GET /wait HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n", &unread] {
            let mut client = running.connect();
            client.send(request);
            let ctx = contexts.recv().unwrap();
            assert_eq!(ctx.err(), None);
            drop(client);
            wait_for_end(&ctx);
        }
    });
}

#[test]
fn each_request_has_a_context_of_its_own_with_the_peer_and_the_servers_values() {
    test(|| {
        let (announce, contexts) = chan::unbounded();
        let running = start_with(server(), |server, ctx| {
            server.serve(&ctx.with_value("value"), move |request: Request| {
                let ctx = request.extensions().get::<Context>().unwrap();
                announce.send(ctx.clone()).unwrap();
                text(format!("{:?} {:?} {}", ctx.err(), ctx.value::<&str>(), request.peer().unwrap().addr()))
            })
        });
        let mut client = running.connect();
        let expected = format!("None Some(\"value\") {}", client.0.get_ref().local_addr().unwrap());
        for _ in 0..2 {
            assert_eq!(client.get("/").body, expected);
            wait_for_end(&contexts.recv().unwrap());
        }
    });
}

#[test]
fn a_client_that_leaves_interrupts_the_handlers_own_calls() {
    test(|| {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let upstream = silent.local_addr().unwrap();
        let (report, results) = chan::unbounded();
        let running = start(server(), move |request: Request| {
            report.send(request.context().interrupt(|| TcpStream::connect(upstream)?.read(&mut [0]))).unwrap();
            text("")
        });
        let mut client = running.connect();
        client.ask("/");
        let _call = silent.accept().unwrap();
        drop(client);
        assert!(results.recv().unwrap().is_err());
    });
}

#[test]
fn a_panic_is_counted_and_is_a_500_that_reveals_nothing() {
    alone_on_both_back_ends(procs(2), || {
        let running = start(server(), |request: Request| match request.uri().path() {
            "/panic" => panic!("a secret"),
            _ => say_path(request),
        });
        let mut client = running.connect();
        let reply = client.get("/panic");
        assert_eq!((reply.status, &*reply.body), (500, "Internal Server Error\n"));
        assert_eq!(client.send("PUT /panic HTTP/1.1\r\nContent-Length: 1\r\n\r\nx").reply().status, 500);
        assert_eq!(client.get("/next").body, "/next");
        assert_eq!(gosched::metrics::snapshot().panics, 2);
    });
}

#[test]
fn nonsense_is_a_400() {
    test(|| {
        let running = start(server(), say_path);
        for nonsense in ["\0\0\0\0\r\n\r\n", "PUT / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab"] {
            let mut client = running.connect();
            assert_eq!(client.send(nonsense).reply().status, 400);
            client.assert_closed();
        }
    });
}
