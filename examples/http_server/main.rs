//! An HTTP/1.1 server in plain `std::net`, with one goroutine for each connection. It serves a small site of linked
//! pages, keeps connections alive, and drops clients that are silent or slow.
//!
//! `cargo run --release --example http_server [ADDRESS]`

mod site;
#[cfg(test)]
mod tests;

use gosched::context::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::ExitCode;
use std::time::Duration;

const LONGEST_HEAD: usize = 16 << 10;

#[derive(Clone, Copy)]
struct Timeouts {
    /// For the next request to begin.
    idle: Duration,
    /// For the rest of it to arrive and its answer to be taken, however the client spaces the bytes.
    request: Duration,
}

const TIMEOUTS: Timeouts = Timeouts { idle: Duration::from_secs(120), request: Duration::from_secs(10) };

#[gosched::main]
fn main() -> ExitCode {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    match listen(&address).and_then(|listener| Ok((listener.local_addr()?, listener))) {
        Ok((address, listener)) => {
            println!("Serving http://{address}/");
            serve(&listener, TIMEOUTS)
        }
        Err(error) => {
            eprintln!("http_server: cannot listen on {address:?}, which should be like 127.0.0.1:8080: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Lifts the two limits that a crowd meets first: 1,024 open files, and a short queue of new connections.
fn listen(address: &str) -> io::Result<TcpListener> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let listener = TcpListener::bind(address.trim())?;
    rustix::net::listen(&listener, i32::MAX)?;
    Ok(listener)
}

fn serve(listener: &TcpListener, timeouts: Timeouts) -> ! {
    loop {
        match listener.accept() {
            // An error is one client's leaving or timing out, and concerns nobody else.
            Ok((stream, _)) => drop(gosched::go(move || converse(stream, timeouts))),
            Err(error) => {
                eprintln!("http_server: cannot accept a connection: {error}");
                gosched::sleep(Duration::from_millis(100));
            }
        }
    }
}

fn converse(mut stream: TcpStream, timeouts: Timeouts) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeouts.idle))?;
    let mut received = Vec::new();
    loop {
        if received.is_empty() {
            receive(&mut stream, &mut received)?;
        }
        let (deadline, _cancel) = Context::background().with_timeout(timeouts.request);
        if !deadline.interrupt(|| answer(&mut stream, &mut received))? {
            // Closing with bytes unread would reset the connection, and could take the answer with it.
            stream.shutdown(Shutdown::Write)?;
            return deadline.interrupt(|| io::copy(&mut stream.take(1 << 20), &mut io::sink())).map(drop);
        }
    }
}

fn receive(stream: &mut TcpStream, received: &mut Vec<u8>) -> io::Result<()> {
    let mut chunk = [0; 1024];
    match stream.read(&mut chunk)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        len => received.write_all(&chunk[..len]),
    }
}

/// Answers one request, and says whether the connection stays open.
fn answer(stream: &mut TcpStream, received: &mut Vec<u8>) -> io::Result<bool> {
    let response = loop {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(received) {
            Ok(httparse::Status::Complete(len)) => {
                let response = respond_to(&request);
                received.drain(..len);
                break response;
            }
            Ok(httparse::Status::Partial) if received.len() < LONGEST_HEAD => receive(stream, received)?,
            Ok(_) | Err(httparse::Error::TooManyHeaders) => {
                break Response::refusal("431 Request Header Fields Too Large");
            }
            Err(_) => break Response::refusal("400 Bad Request"),
        }
    };
    stream.write_all(response.to_text().as_bytes())?;
    Ok(response.keeps_alive)
}

fn respond_to(request: &httparse::Request) -> Response {
    let values = |name: &'static str| {
        let named = request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.flat_map(|header| header.value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
    };
    let asks_to = |wish: &[u8]| values("connection").any(|value| value.eq_ignore_ascii_case(wish));
    let has_body = values("transfer-encoding").next().is_some() || values("content-length").any(|len| len != b"0");
    let Some(method @ ("GET" | "HEAD")) = request.method else { return Response::refusal("405 Method Not Allowed") };
    let (status, body) = match request.path.and_then(site::page) {
        Some(page) => ("200 OK", page),
        None => ("404 Not Found", "There is no such page.\n".into()),
    };
    let keeps_alive = !has_body && !asks_to(b"close") && (request.version == Some(1) || asks_to(b"keep-alive"));
    Response { status, body, sends_body: method == "GET", keeps_alive }
}

struct Response {
    status: &'static str,
    body: String,
    sends_body: bool,
    keeps_alive: bool,
}

impl Response {
    fn refusal(status: &'static str) -> Response {
        Response { status, body: format!("{status}\n"), sends_body: true, keeps_alive: false }
    }

    fn to_text(&self) -> String {
        let Response { status, body, .. } = self;
        format!(
            "HTTP/1.1 {status}\r\nAllow: GET, HEAD\r\nConnection: {}\r\nContent-Type: text/html\r\n\
             Content-Length: {}\r\n\r\n{}",
            if self.keeps_alive { "keep-alive" } else { "close" },
            body.len(),
            if self.sends_body { body } else { "" },
        )
    }
}
