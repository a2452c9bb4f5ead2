use std::io::{self, BufRead, ErrorKind, Read, Write, read_to_string};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use gosched::chan;
use gosched_http::{Body, Request, Response, StatusCode};

use crate::common::*;
use crate::support::ms;

/// Gives an error, or panics.
pub struct Broken(pub bool);

impl Read for Broken {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        assert!(!self.0, "the reader panics");
        Err(io::Error::other("the reader fails"))
    }
}

pub fn break_off(request: Request) -> Response {
    text(Body::from_reader(b"begun".chain(Broken(request.uri().path() == "/panic"))))
}

#[test]
fn a_large_body_streams_both_ways_at_once() {
    test(|| {
        const LENGTH: usize = 12 << 20;
        let running = start(server(), |request: Request| {
            let echo = gosched_http::http::Response::builder().header("content-length", LENGTH);
            echo.body(Body::from_reader(request.into_body())).unwrap()
        });
        let mut client = running.connect();
        client.send(format!("PUT / HTTP/1.1\r\nContent-Length: {LENGTH}\r\n\r\n"));
        let mut socket = client.0.get_ref().try_clone().unwrap();
        let upload = gosched::go(move || socket.write_all(&pattern(LENGTH)).unwrap());
        client.head();
        let mut echoed = vec![0; LENGTH];
        client.0.read_exact(&mut echoed).unwrap();
        assert!(echoed == pattern(LENGTH));
        upload.join().unwrap();
    });
}

#[test]
fn each_piece_is_sent_as_it_is_written_and_the_head_before_any() {
    test(|| {
        let running = start(server(), |request: Request| {
            text(Body::from_writer(|client| {
                request.into_body().lines().try_for_each(|line| write!(client, "<{}>", line?))
            }))
        });
        let mut client = running.connect();
        assert_eq!(client.send("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n").head().status, 200);
        assert_eq!(client.send("2\r\na\n\r\n").read_through("\r\n<a>\r\n"), "3\r\n<a>\r\n");
        assert_eq!(client.send("2\r\nb\n\r\n0\r\n\r\n").read_through("\r\n\r\n"), "3\r\n<b>\r\n0\r\n\r\n");
    });
}

pub fn echo_trailers(request: Request) -> Response {
    let mut body = request.into_body();
    let content = read_to_string(&mut body).unwrap();
    let trailers = body.trailers().unwrap().clone();
    let echo = Body::from_writer(move |client| {
        *client.trailers_mut() = trailers;
        client.write_all(content.as_bytes())
    });
    gosched_http::http::Response::builder().header("trailer", "sum").body(echo).unwrap()
}

#[test]
fn trailers_go_both_ways() {
    test(|| {
        let running = start(server(), echo_trailers);
        let mut client = running.connect();
        client
            .send("PUT / HTTP/1.1\r\nTE: trailers\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nSum: 7\r\n\r\n");
        client.head();
        assert_eq!(client.read_through("\r\n\r\n"), "2\r\nhi\r\n0\r\nsum: 7\r\n\r\n");
    });
}

#[test]
fn a_reader_that_fails_or_panics_never_looks_finished() {
    test(|| {
        let running = start(server(), break_off);
        for path in ["/fail", "/panic"] {
            assert!(ureq::get(running.url(path)).call().unwrap().body_mut().read_to_string().is_err());
            // HTTP/1.0 ends a body by closing.
            let mut client = running.connect();
            client.send(format!("GET {path} HTTP/1.0\r\n\r\n")).read_through("begun");
            assert_eq!(client.rest(), Err(ErrorKind::ConnectionReset));
        }
    });
}

#[test]
fn a_request_that_is_cut_short_fails_every_read() {
    test(|| {
        let running = start(server(), |request: Request| {
            let mut body = request.into_body();
            let first = read_to_string(&mut body).map_err(|error| error.kind());
            text(format!("{first:?} {:?}", body.read(&mut [0]).map_err(|error| error.kind())))
        });
        for framing in ["Content-Length: 9\r\n\r\nabc", "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"] {
            let mut client = running.connect();
            client.send(format!("PUT / HTTP/1.1\r\n{framing}")).0.get_ref().shutdown(Shutdown::Write).unwrap();
            assert_eq!(client.reply().body, "Err(UnexpectedEof) Err(UnexpectedEof)");
        }
    });
}

#[test]
fn a_small_body_that_is_ignored_does_not_cost_the_connection() {
    test(|| {
        let running = start(server(), say_path);
        let mut client = running.connect();
        let body = "GET /smuggled HTTP/1.1\r\n\r\n".repeat(4000);
        let head = format!("PUT /ignored HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
        assert_eq!(client.send(head).reply().body, "/ignored");
        assert_eq!(client.send(body).get("/next").body, "/next");
    });
}

#[test]
fn a_client_that_sends_a_large_ignored_body_still_gets_the_answer() {
    test(|| {
        let running = start(server(), |_| Body::from("too much").with_status(StatusCode::PAYLOAD_TOO_LARGE));
        let mut client = running.connect();
        let mut request = format!("PUT / HTTP/1.1\r\nContent-Length: {}\r\n\r\n", 16 << 20).into_bytes();
        request.resize(request.len() + (16 << 20), 0);
        let reply = client.send(request).reply();
        assert_eq!((reply.status, &*reply.body), (413, "too much"));
        assert!(reply.head.contains("connection: close"));
        client.assert_closed();
    });
}

#[test]
fn a_body_can_be_read_elsewhere_after_the_response() {
    test(|| {
        let (hand_over, bodies) = chan::unbounded();
        let running = start(server(), move |request: Request| {
            hand_over.send(request.into_body()).unwrap();
            text("accepted")
        });
        let mut client = running.connect();
        assert_eq!(client.send("PUT / HTTP/1.1\r\nContent-Length: 5\r\n\r\nla").reply().body, "accepted");
        // Long enough to doze, which it must not.
        gosched::sleep(ms(300));
        client.send("ter");
        let body = bodies.recv().unwrap();
        assert_eq!(std::thread::spawn(|| read_to_string(body).unwrap()).join().unwrap(), "later");
        assert_eq!(client.get("/").body, "accepted");
    });
}

/// A handler whose body has no end. It counts what it has written, and reports how it was stopped.
pub fn endless() -> (impl Fn(Request) -> Response + Send + Sync, Arc<AtomicUsize>, chan::Receiver<ErrorKind>) {
    let written = Arc::new(AtomicUsize::new(0));
    let counter = written.clone();
    let (report, endings) = chan::unbounded();
    let handler = move |_| {
        let counter = counter.clone();
        let report = report.clone();
        text(Body::from_writer(move |client| {
            loop {
                let count = client.write(&[0; 1 << 16]).inspect_err(|error| report.send(error.kind()).unwrap())?;
                counter.fetch_add(count, SeqCst);
            }
        }))
    };
    (handler, written, endings)
}

#[test]
fn a_client_that_never_reads_holds_the_writer_back_and_is_then_dropped() {
    test(|| {
        let (handler, written, endings) = endless();
        let running = start(server().stall_timeout(ms(300)), handler);
        let mut client = running.connect();
        client.ask("/");
        assert_eq!(endings.recv(), Ok(ErrorKind::BrokenPipe));
        // If the kernel took megabytes, a slow reader would look stalled while it worked through them.
        assert!(written.load(SeqCst) < 2 << 20, "{written:?}");
        assert_eq!(client.rest().err(), Some(ErrorKind::ConnectionReset));
    });
}

#[test]
fn a_writer_hears_that_its_client_has_gone() {
    test(|| {
        let (handler, _, endings) = endless();
        let running = start(server(), handler);
        running.connect().ask("/").head();
        assert_eq!(endings.recv(), Ok(ErrorKind::BrokenPipe));
    });
}

#[test]
fn an_ignored_chunked_body_costs_the_connection_only_if_it_is_large() {
    test(|| {
        const HEAD: &str = "PUT /ignored HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
        let running = start(server(), say_path);
        let mut client = running.connect();
        assert_eq!(client.send(HEAD).reply().body, "/ignored");
        assert_eq!(client.send("3\r\nabc\r\n0\r\n\r\n").get("/next").body, "/next");
        assert_eq!(client.send(HEAD).reply().body, "/ignored");
        client.send("200000\r\n").send(vec![0; 1 << 20]).assert_closed();
    });
}

#[test]
fn an_ignored_body_that_costs_the_connection_says_so() {
    test(|| {
        let running = start(server(), say_path);
        for framing in ["Content-Length: 400000\r\n\r\nabc", "Content-Length: 3\r\nExpect: 100-continue\r\n\r\n"] {
            let mut client = running.connect();
            let reply = client.send(format!("PUT / HTTP/1.1\r\n{framing}")).reply();
            assert!(reply.head.contains("connection: close"), "{}", reply.head);
            client.assert_closed();
        }
    });
}

#[test]
fn bytes_that_come_during_the_last_response_do_not_cut_it_short() {
    test(|| {
        const LENGTH: usize = 8 << 20;
        let running = start(server(), |_| text(vec![b'x'; LENGTH]));
        let mut client = running.connect();
        client.ask("/").head();
        running.cancel.cancel();
        client.ask("/unanswered").ask("/unanswered");
        let mut piece = vec![0; LENGTH / 64];
        for _ in 0..64 {
            client.0.read_exact(&mut piece).unwrap();
            gosched::sleep(ms(1));
        }
        drop(client);
        running.stop();
    });
}
