//! A counter that is kept on a primary and a backup. It is plain `std` code, and knows nothing of gosched.
//!
//! A request is one line: `add <id> <amount>` or `get`. The answer to either is the total.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// A client waits for longer than a server, so as to hear what the primary made of a silent backup.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(3);
const SERVER_TIMEOUT: Duration = Duration::from_secs(1);

/// A mistake that can be planted. On a network that behaves, none of them shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    /// The primary answers its client even though the backup's acknowledgement never came.
    LostAcknowledgement,
    /// A server applies a request again when its client retries it.
    RetryIsNotIdempotent,
    /// A server takes whatever one `read` gives it for a whole request.
    ReadAssumesWholeMessage,
}

#[derive(Default)]
struct Counter {
    total: u64,
    applied: HashSet<u64>,
}

pub struct Server {
    counter: Mutex<Counter>,
    /// A primary has one.
    backup: Option<&'static str>,
    bug: Option<Bug>,
}

impl Server {
    pub fn new(backup: Option<&'static str>, bug: Option<Bug>) -> Arc<Server> {
        Arc::new(Server { counter: Mutex::default(), backup, bug })
    }

    /// Serves each connection on a thread of its own, until the listener fails.
    pub fn serve(self: Arc<Self>, address: &str) -> io::Result<()> {
        for client in TcpListener::bind(address)?.incoming() {
            let (server, client) = (self.clone(), client?);
            // A client that gets no answer tries again, so an error only closes the connection.
            thread::spawn(move || server.answer(client));
        }
        Ok(())
    }

    fn answer(&self, mut client: TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(SERVER_TIMEOUT))?;
        let request = if self.bug == Some(Bug::ReadAssumesWholeMessage) {
            let mut bytes = [0; 100];
            let len = client.read(&mut bytes)?;
            String::from_utf8_lossy(&bytes[..len]).into_owned()
        } else {
            read_line(&client)?
        };
        let total = match request.split_whitespace().collect::<Vec<_>>()[..] {
            ["add", id, amount] => self.add(number(id)?, number(amount)?)?,
            ["get"] => self.counter.lock().unwrap().total,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        client.write_all(format!("{total}\n").as_bytes())
    }

    fn add(&self, id: u64, amount: u64) -> io::Result<u64> {
        if let Some(backup) = self.backup {
            let acknowledgement = ask(backup, &format!("add {id} {amount}\n"), SERVER_TIMEOUT);
            if self.bug != Some(Bug::LostAcknowledgement) {
                acknowledgement?;
            }
        }
        let mut counter = self.counter.lock().unwrap();
        if counter.applied.insert(id) || self.bug == Some(Bug::RetryIsNotIdempotent) {
            counter.total += amount;
        }
        Ok(counter.total)
    }
}

/// Adds `amount` once, however many tries that takes. No two additions may have the same `id`.
pub fn add(server: &str, id: u64, amount: u64) -> u64 {
    insist(server, &format!("add {id} {amount}\n"))
}

pub fn get(server: &str) -> u64 {
    insist(server, "get\n")
}

fn insist(server: &str, request: &str) -> u64 {
    loop {
        match ask(server, request, CLIENT_TIMEOUT) {
            Ok(total) => return total,
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn ask(server: &str, request: &str, timeout: Duration) -> io::Result<u64> {
    let address = server.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
    let mut stream = TcpStream::connect_timeout(&address, timeout)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(request.as_bytes())?;
    number(read_line(&stream)?.trim_end())
}

/// A connection carries one line each way, so nothing is lost with the buffer.
fn read_line(stream: &TcpStream) -> io::Result<String> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    if line.ends_with('\n') { Ok(line) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn number(text: &str) -> io::Result<u64> {
    text.parse().map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
