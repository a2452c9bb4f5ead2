//! The protocol of the `http` workload: every request is a head with no body, and gets the same answer.

use std::net::SocketAddr;

/// The answer to every request.
pub const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 13\r\n\r\nHello, world\n";

/// Tells the load generator where to connect.
pub fn announce(address: SocketAddr) {
    println!(r#"{{"port":{}}}"#, address.port());
}

/// Finds the blank line that ends each request, however reads split the stream.
#[derive(Default)]
pub struct Requests {
    last_four_bytes: u32,
}

impl Requests {
    /// The number of requests that `bytes` completes.
    pub fn completed_by(&mut self, bytes: &[u8]) -> usize {
        let mut count = 0;
        for &byte in bytes {
            self.last_four_bytes = self.last_four_bytes << 8 | u32::from(byte);
            count += usize::from(self.last_four_bytes == u32::from_be_bytes(*b"\r\n\r\n"));
        }
        count
    }
}

#[test]
fn requests_are_counted_wherever_the_stream_is_split() {
    let stream = b"GET / HTTP/1.1\r\nHost: a\r\n\r\nGET /b HTTP/1.1\r\n\r\nGET /unfinished HTTP/1.1\r\n";
    for size in 1..=stream.len() {
        let mut requests = Requests::default();
        assert_eq!(stream.chunks(size).map(|chunk| requests.completed_by(chunk)).sum::<usize>(), 2);
    }
}
