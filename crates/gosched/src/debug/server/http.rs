//! One request and one response on a connection, each bounded in size or time.

#![forbid(unsafe_code)]

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

const MAX_REQUEST_BYTES: usize = 16 << 10;
/// Room for the addresses of the largest profile.
const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_HEADERS: usize = 100;
const REQUEST_TIME: Duration = Duration::from_secs(5);
const RESPONSE_TIME: Duration = Duration::from_secs(120);

/// How long a client has to hang up after the response.
const HANG_UP_TIME: Duration = Duration::from_secs(1);

pub(super) type Status = &'static str;

pub(super) const BAD_REQUEST: Status = "400 Bad Request";
pub(super) const FORBIDDEN: Status = "403 Forbidden";
pub(super) const NOT_FOUND: Status = "404 Not Found";
const BAD_METHOD: Status = "405 Method Not Allowed";
const TOO_SLOW: Status = "408 Request Timeout";
const NO_LENGTH: Status = "411 Length Required";
const BODY_TOO_LARGE: Status = "413 Content Too Large";
const TOO_LARGE: Status = "431 Request Header Fields Too Large";
pub(super) const UNSUPPORTED: Status = "501 Not Implemented";
pub(super) const UNAVAILABLE: Status = "503 Service Unavailable";

/// The one path that takes POST, by which pprof sends a list of addresses.
pub(super) const SYMBOL_PATH: &str = "/debug/pprof/symbol";

pub(super) const TEXT: &str = "text/plain; charset=utf-8";

pub(super) struct Request<'a> {
    pub(super) path: String,
    pub(super) query: String,
    pub(super) hosts: Vec<String>,
    /// Empty unless the method is POST.
    pub(super) body: Vec<u8>,
    wants_body: bool,
    stream: &'a TcpStream,
}

impl Request<'_> {
    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.query
            .split('&')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
            .filter(|value| !value.is_empty())
    }

    /// Sleeps for `time`, or until the client hangs up.
    pub(super) fn wait(&self, time: Duration) {
        discard_input(self.stream, time);
    }
}

/// Why a request is not answered.
pub(super) struct Refusal(pub(super) Status, pub(super) String);

pub(super) struct Response {
    status: Status,
    content_type: &'static str,
    body: Vec<u8>,
}

impl From<Refusal> for Response {
    fn from(Refusal(status, reason): Refusal) -> Response {
        Response { status, ..Response::new(TEXT, reason + "\n") }
    }
}

impl Response {
    pub(super) fn new(content_type: &'static str, body: impl Into<Vec<u8>>) -> Response {
        Response { status: "200 OK", content_type, body: body.into() }
    }

    /// Sends the response within `time`, and closes the connection. If that fails there is nobody to tell.
    pub(super) fn send(&self, stream: &TcpStream, with_body: bool, time: Duration) {
        // With `X-Go-Pprof`, `go tool pprof` shows the text of a refusal.
        let head = format!(
            "HTTP/1.1 {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: close\r\nAllow: GET, HEAD\r\n\
             Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nX-Go-Pprof: 1\r\n\r\n",
            self.status,
            self.content_type,
            self.body.len(),
        );
        let mut timed = Timed::new(stream, time);
        let body = if with_body { &self.body[..] } else { &[] };
        if timed.write_all(head.as_bytes()).and_then(|()| timed.write_all(body)).is_ok() {
            // Closing with input unread would reset the connection, and the client might lose the response.
            let _ = stream.shutdown(Shutdown::Write);
            discard_input(stream, HANG_UP_TIME.min(time));
        }
    }
}

pub(super) fn serve_connection(stream: &TcpStream, answer: impl FnOnce(&Request<'_>) -> Result<Response, Refusal>) {
    let request = read_request(stream);
    let with_body = request.as_ref().map_or(true, |request| request.wants_body);
    let response = request.and_then(|request| answer(&request)).unwrap_or_else(Response::from);
    response.send(stream, with_body, RESPONSE_TIME);
}

fn read_request(stream: &TcpStream) -> Result<Request<'_>, Refusal> {
    let mut timed = Timed::new(stream, REQUEST_TIME);
    let mut bytes = vec![0; MAX_REQUEST_BYTES];
    let mut filled = 0;
    let too_large = || {
        Refusal(TOO_LARGE, format!("a request may have {MAX_REQUEST_BYTES} bytes and {MAX_HEADERS} headers at most"))
    };
    while filled < bytes.len() {
        filled += match timed.read(&mut bytes[filled..]) {
            Ok(0) => return Err(incomplete()),
            Ok(read) => read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
            Err(_) => return Err(too_slow()),
        };
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        match parsed.parse(&bytes[..filled]) {
            Ok(httparse::Status::Complete(head)) => {
                let mut request = interpret(&parsed, stream)?;
                if parsed.method == Some("POST") {
                    request.body = read_body(&parsed, &bytes[head..filled], timed)?;
                }
                return Ok(request);
            }
            Ok(httparse::Status::Partial) => {}
            Err(httparse::Error::TooManyHeaders) => break,
            Err(error) => return Err(Refusal(BAD_REQUEST, format!("this is not plain HTTP/1: {error}"))),
        }
    }
    Err(too_large())
}

fn too_slow() -> Refusal {
    Refusal(TOO_SLOW, format!("a request must arrive within {REQUEST_TIME:?}"))
}

fn incomplete() -> Refusal {
    Refusal(BAD_REQUEST, "the request is incomplete".to_owned())
}

/// Reads a request's body. `start` is the part of it that came with the head.
fn read_body(parsed: &httparse::Request<'_, '_>, start: &[u8], mut rest: Timed<'_>) -> Result<Vec<u8>, Refusal> {
    let header = |name: &str| parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    let length = match header("content-length") {
        _ if header("transfer-encoding").is_some() => None,
        Some(length) => String::from_utf8_lossy(length.value).trim().parse::<usize>().ok(),
        None => Some(0),
    };
    let length = length.ok_or_else(|| Refusal(NO_LENGTH, "a body needs a Content-Length".to_owned()))?;
    if length > MAX_BODY_BYTES {
        return Err(Refusal(BODY_TOO_LARGE, format!("a body may have {MAX_BODY_BYTES} bytes at most")));
    }
    if header("expect").is_some() {
        rest.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").map_err(|_| too_slow())?;
    }
    let mut body = vec![0; length];
    match start.chain(rest).read_exact(&mut body) {
        Ok(()) => Ok(body),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(incomplete()),
        Err(_) => Err(too_slow()),
    }
}

fn interpret<'a>(parsed: &httparse::Request<'_, '_>, stream: &'a TcpStream) -> Result<Request<'a>, Refusal> {
    let target = parsed.path.unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    match parsed.method {
        Some("GET" | "HEAD") => {}
        Some("POST") if path.trim_end_matches('/') == SYMBOL_PATH => {}
        _ => return Err(Refusal(BAD_METHOD, format!("only GET and HEAD are served, and POST at {SYMBOL_PATH}"))),
    }
    let hosts = parsed.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("host"));
    Ok(Request {
        path: path.to_owned(),
        query: query.to_owned(),
        hosts: hosts.map(|header| String::from_utf8_lossy(header.value).into_owned()).collect(),
        body: Vec::new(),
        wants_body: parsed.method != Some("HEAD"),
        stream,
    })
}

/// Reads until the client hangs up or `time` has passed, either of which ends the copy.
fn discard_input(stream: &TcpStream, time: Duration) {
    let _ = io::copy(&mut Timed::new(stream, time), &mut io::sink());
}

/// A connection with one deadline for all that is done with it.
struct Timed<'a> {
    stream: &'a TcpStream,
    deadline: Instant,
}

impl Timed<'_> {
    fn new(stream: &TcpStream, time: Duration) -> Timed<'_> {
        Timed { stream, deadline: Instant::now() + time }
    }

    fn left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            // The kernel lets a long timeout run late by as much as an eighth.
            self.stream.set_read_timeout(self.left()?.min(Some(Duration::from_millis(200))))?;
            match self.stream.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.left()?)?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
