use std::io::{ErrorKind, read_to_string};
use std::sync::Arc;
use std::time::Duration;

use gosched::block_on;
use gosched_http::{Bytes, HeaderMap, Request, http};
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

use crate::bodies::{break_off, echo_trailers, endless};
use crate::common::*;
use crate::support::{eventually, ms};

/// What a client says first: the preface, and no settings.
const OPENING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// h2's client, behind blocking calls.
pub struct Client2 {
    requests: SendRequest<Bytes>,
    _tokio: Runtime,
}

impl Client2 {
    pub fn connect(running: &Running) -> Client2 {
        Client2::over(async { TcpStream::connect(running.addr).await.unwrap() })
    }

    fn over(connect: impl Future<Output: AsyncRead + AsyncWrite + Unpin + Send + 'static>) -> Client2 {
        let tokio = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (requests, connection) = tokio.block_on(async { h2::client::handshake(connect.await).await.unwrap() });
        tokio.spawn(connection);
        Client2 { requests, _tokio: tokio }
    }

    fn open(&self, method: &str, path: &str, has_body: bool) -> (ResponseFuture, SendStream<Bytes>) {
        let request = http::Request::builder().method(method).uri(format!("http://localhost{path}")).body(()).unwrap();
        block_on(self.requests.clone().ready()).unwrap().send_request(request, !has_body).unwrap()
    }

    pub fn ask(&self, path: &str) -> ResponseFuture {
        self.open("GET", path, false).0
    }

    pub fn get(&self, path: &str) -> String {
        finish(self.ask(path)).unwrap().0
    }
}

/// The body and its trailers, or why the stream was reset.
pub fn finish(
    response: impl Future<Output = Result<http::Response<RecvStream>, h2::Error>>,
) -> Result<(String, Option<HeaderMap>), Option<Reason>> {
    let read = async {
        let mut body = response.await?.into_body();
        let mut bytes = Vec::new();
        while let Some(data) = body.data().await.transpose()? {
            body.flow_control().release_capacity(data.len())?;
            bytes.extend_from_slice(&data);
        }
        Ok((String::from_utf8(bytes).unwrap(), body.trailers().await?))
    };
    block_on(read).map_err(|error: h2::Error| error.reason())
}

#[test]
fn alpn_chooses_it() {
    test(|| {
        let identity = Identity::new();
        let running = start(server().tls(identity.tls()), |request| text(format!("{:?}", request.version())));
        let mut config = identity.client_config();
        config.alpn_protocols = vec![b"http/1.1".into(), b"h2".into()];
        let client = Client2::over(async {
            let socket = TcpStream::connect(running.addr).await.unwrap();
            let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
            let stream = connector.connect("localhost".try_into().unwrap(), socket).await.unwrap();
            assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
            stream
        });
        assert_eq!(client.get("/"), "HTTP/2.0");
    });
}

#[test]
fn handlers_that_block_on_unread_uploads_delay_no_other_stream() {
    test(|| {
        let (wait, contexts, release) = waiting();
        let running = start(server(), move |request: Request| match request.uri().path() {
            "/count" => text(read_to_string(request.into_body()).unwrap().len().to_string()),
            _ => wait(request),
        });
        let client = Client2::connect(&running);
        let upload = |path| {
            let (response, mut body) = client.open("PUT", path, true);
            body.send_data(vec![b'x'; 2 << 20].into(), true).unwrap();
            response
        };
        let blocked = Vec::from_iter((0..8).map(|_| upload("/wait")));
        assert_eq!(contexts.iter().take(8).count(), 8);
        assert_eq!(finish(upload("/count")).unwrap().0, (2 << 20).to_string());
        drop(release);
        blocked.into_iter().for_each(|response| assert_eq!(block_on(response).unwrap().status(), 200));
    });
}

#[test]
fn a_reset_ends_one_context_and_its_handler_still_counts() {
    test(|| {
        let (handler, contexts, release) = waiting();
        let running = start(server().max_streams(3), handler);
        let client = Client2::connect(&running);
        let kept = client.ask("/wait");
        let kept_ctx = contexts.recv().unwrap();
        for _ in 0..2 {
            let response = client.ask("/wait");
            let ctx = contexts.recv().unwrap();
            drop(response);
            wait_for_end(&ctx);
        }
        assert_eq!(kept_ctx.err(), None);
        assert_eq!(finish(client.ask("/")), Err(Some(Reason::REFUSED_STREAM)));
        drop(release);
        assert_eq!(finish(kept).unwrap().0, "/wait");
        assert_eq!(client.get("/again"), "/again");
    });
}

#[test]
fn a_client_that_keeps_to_the_limit_is_never_refused() {
    test(|| {
        let running = start(server().max_streams(1), |_| text(gosched_http::Body::from_reader(&b"streamed"[..])));
        let client = Client2::connect(&running);
        (0..200).for_each(|_| assert_eq!(client.get("/"), "streamed"));
    });
}

#[test]
fn trailers_go_both_ways() {
    test(|| {
        let running = start(server(), echo_trailers);
        let client = Client2::connect(&running);
        let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), 7.into())]);
        let (response, mut body) = client.open("PUT", "/", true);
        body.send_data("hi".into(), false).unwrap();
        body.send_trailers(trailers.clone()).unwrap();
        assert_eq!(finish(response), Ok(("hi".to_owned(), Some(trailers))));
    });
}

#[test]
fn head_gives_the_length_and_no_body() {
    test(|| {
        let running = start(server(), say_path);
        let client = Client2::connect(&running);
        let response = block_on(client.open("HEAD", "/four", false).0).unwrap();
        assert_eq!(response.headers()["content-length"], "5");
        assert!(response.body().is_end_stream());
    });
}

#[test]
fn a_reader_that_fails_or_panics_resets_its_stream() {
    test(|| {
        let running = start(server(), break_off);
        let client = Client2::connect(&running);
        for path in ["/fail", "/panic"] {
            assert_eq!(finish(client.ask(path)), Err(Some(Reason::INTERNAL_ERROR)));
        }
    });
}

#[test]
fn a_client_that_gives_no_window_is_dropped() {
    test(|| {
        let (handler, _, endings) = endless();
        let running = start(server().stall_timeout(ms(200)), handler);
        let client = Client2::connect(&running);
        let _unread = client.ask("/");
        assert_eq!(endings.recv(), Ok(ErrorKind::BrokenPipe));
    });
}

#[test]
fn an_idle_connection_is_closed_even_if_it_acknowledges_nothing() {
    test(|| {
        let running = start(server().idle_timeout(ms(50)), say_path);
        let goodbye = "\0\0\x08\x07\0";
        assert!(running.connect().send(OPENING).rest().unwrap().contains(goodbye));
    });
}

#[test]
fn a_shutdown_lets_streams_finish_however_slowly_they_are_read() {
    test(|| {
        let (wait, contexts, release) = waiting();
        let running = start(server().grace_period(Duration::MAX), move |request: Request| match request.uri().path() {
            "/large" => text("x".repeat(1 << 20)),
            _ => wait(request),
        });
        let idle = Client2::connect(&running);
        let client = Client2::connect(&running);
        idle.get("/");
        let slow = Client2::connect(&running);
        let large = block_on(slow.ask("/large")).unwrap();
        let blocked = client.ask("/wait");
        contexts.recv().unwrap();

        running.cancel.cancel();
        eventually(|| block_on(idle.requests.clone().ready()).is_err());
        drop(release);
        assert_eq!(finish(blocked).unwrap().0, "/wait");
        // Longer than an idle connection is given.
        gosched::sleep(ms(700));
        assert_eq!(finish(std::future::ready(Ok(large))).unwrap().0.len(), 1 << 20);
        running.stop();
    });
}
