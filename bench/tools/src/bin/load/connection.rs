//! One connection, which carries one request at a time.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::time::Duration;

use bench_harness::http::RESPONSE;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, connect, socket_with, sockopt};

use crate::plan::Kind;

#[derive(Clone, Copy)]
pub struct Request {
    pub kind: Kind,
    pub due: Duration,
}

enum State {
    Free,
    /// The socket is still connecting.
    Unsent(Request),
    Sent {
        request: Request,
        received: usize,
    },
}

/// The bytes of each kind of request.
pub struct Texts {
    pub short: String,
    pub long: Vec<String>,
}

pub struct Connection {
    pub stream: TcpStream,
    state: State,
}

impl Connection {
    /// Never waits, so that a server that is slow to accept cannot hold up other requests.
    pub fn open(port: u16) -> io::Result<Connection> {
        let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::NONBLOCK, None)?;
        sockopt::set_tcp_nodelay(&socket, true)?;
        // Closing then resets the connection, and its port is free again at once.
        sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        match connect(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(Connection { stream: socket.into(), state: State::Free }),
            Err(error) => Err(error.into()),
        }
    }

    pub fn send(&mut self, request: Request, texts: &Texts) -> io::Result<()> {
        let text = match request.kind {
            Kind::Short => &texts.short,
            Kind::Long(index) => &texts.long[index],
        };
        // The socket's buffer is empty, so it takes all or nothing.
        self.state = match self.stream.write_all(text.as_bytes()) {
            Ok(()) => State::Sent { request, received: 0 },
            Err(error) if error.kind() == ErrorKind::WouldBlock => State::Unsent(request),
            Err(error) => return Err(error),
        };
        Ok(())
    }

    /// Acts on an event. Returns the request, if that has now been answered.
    pub fn advance(&mut self, texts: &Texts) -> io::Result<Option<Request>> {
        if let State::Unsent(request) = self.state {
            return self.send(request, texts).map(|()| None);
        }
        let mut buffer = [0; RESPONSE.len() + 1];
        let bytes = match self.stream.read(&mut buffer) {
            Ok(0) => return Err(io::Error::other("the server closed a connection")),
            Ok(length) => &buffer[..length],
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            Err(error) => return Err(error),
        };
        match self.state {
            State::Sent { request, received } if &RESPONSE[received..] == bytes => {
                self.state = State::Free;
                Ok(Some(request))
            }
            State::Sent { request, received } if RESPONSE[received..].starts_with(bytes) => {
                self.state = State::Sent { request, received: received + bytes.len() };
                Ok(None)
            }
            _ => Err(io::Error::other(format!("the server sent \"{}\"", bytes.escape_ascii()))),
        }
    }
}
