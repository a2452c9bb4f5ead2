//! Four loads that a large machine is bought for. Each is driven from the calling thread, which is a plain one.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use gosched::context::Context;
use gosched::{Runtime, blocking, go};

use crate::support::{TIME_LIMIT, block_thread, ms};

pub const REQUESTS: usize = 2000;
pub const CONNECTIONS: usize = 200;
pub const NEW_CONNECTIONS: usize = REQUESTS / BURST;

/// The goroutines of [`fork_and_join`].
pub const TREE: usize = (2 << DEPTH) - 1;
const DEPTH: u32 = 13;

/// How many requests are sent before their answers are read. The Ps go to sleep after each such burst.
const BURST: usize = 8;

/// The first byte of a request, which the answer repeats.
const NOTHING: u8 = 0;
const BLOCK: u8 = 1;
const BLOCK_MARKED: u8 = 2;
const COMPUTE: u8 = 3;

/// A server that gives each request a timeout, and its clients.
pub struct Service {
    address: SocketAddr,
    clients: Vec<TcpStream>,
}

impl Service {
    /// Returns once every connection has been served.
    pub fn start(runtime: &Runtime) -> Service {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        runtime.go(move || {
            for stream in listener.incoming() {
                go(move || serve(stream?));
            }
        });
        let mut service = Service { address, clients: Vec::new() };
        for index in 0..CONNECTIONS {
            service.clients.push(TcpStream::connect(address).unwrap());
            service.exchange(&[(index, NOTHING)]);
        }
        service
    }

    pub fn answer_requests(&mut self) {
        self.drive(|_| NOTHING, None);
    }

    /// Replaces one connection in each burst.
    pub fn answer_new_connections(&mut self) {
        self.drive(|_| NOTHING, Some(self.address));
    }

    /// One request in twenty blocks its thread for a millisecond, and two compute for 50.
    pub fn answer_slow_requests(&mut self) {
        let job = |number: usize| match (number % 40, number % 1000) {
            (_, 500) => COMPUTE,
            (1 | 2, _) if number % 80 < 40 => BLOCK,
            (1 | 2, _) => BLOCK_MARKED,
            _ => NOTHING,
        };
        self.drive(job, None);
    }

    fn drive(&mut self, job: impl Fn(usize) -> u8, reconnect_to: Option<SocketAddr>) {
        for first in (0..REQUESTS).step_by(BURST) {
            if let Some(address) = reconnect_to {
                self.clients[first % CONNECTIONS] = TcpStream::connect(address).unwrap();
            }
            let burst: Vec<_> = (first..first + BURST).map(|number| (number % CONNECTIONS, job(number))).collect();
            self.exchange(&burst);
            // Each connection then waits some 25 ms for its next request.
            std::thread::sleep(ms(1));
        }
    }

    fn exchange(&mut self, requests: &[(usize, u8)]) {
        for &(client, job) in requests {
            self.clients[client].write_all(&[job]).unwrap();
        }
        for &(client, job) in requests {
            let mut answer = [u8::MAX];
            self.clients[client].read_exact(&mut answer).unwrap();
            assert_eq!(answer, [job]);
        }
    }
}

fn serve(mut stream: TcpStream) -> io::Result<()> {
    let mut buffer = [0; 64];
    loop {
        let (request, _cancel) = Context::background().with_timeout(TIME_LIMIT);
        if request.interrupt(|| stream.read(&mut buffer))? == 0 {
            return Ok(());
        }
        match buffer[0] {
            BLOCK => block_thread(ms(1)),
            BLOCK_MARKED => blocking(|| block_thread(ms(1))),
            COMPUTE => compute(ms(50)),
            _ => {}
        }
        stream.write_all(&buffer[..1])?;
    }
}

fn compute(time: Duration) {
    let start = std::time::Instant::now();
    while start.elapsed() < time {}
}

pub fn fork_and_join(runtime: &Runtime) {
    fn tree(depth: u32) -> usize {
        if depth == 0 {
            compute(Duration::from_micros(10));
            return 1;
        }
        let halves = [(); 2].map(|()| go(move || tree(depth - 1)));
        1 + halves.into_iter().map(|half| half.join().unwrap()).sum::<usize>()
    }
    assert_eq!(runtime.run(|| tree(DEPTH)), TREE);
}
