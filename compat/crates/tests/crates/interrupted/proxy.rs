//! A proxy on loopback that can stall after a number of bytes, as a slow network or a busy server would.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

use gosched::context::{Cancel, Context};
use gosched::go;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    ToServer,
    ToClient,
}

/// Where a proxy is to stall.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub direction: Direction,
    pub after_bytes: usize,
}

pub struct Proxy {
    pub address: SocketAddr,
    gate: Arc<Gate>,
    _stop_accepting: Cancel,
}

/// What all of a proxy's connections pass through.
#[derive(Default)]
struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// In each direction, since the count began.
    bytes: [usize; 2],
    point: Option<Point>,
    is_stalled: bool,
    is_released: bool,
}

impl Proxy {
    pub fn start(server: SocketAddr) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // Small, so that a client that sends much has to wait.
        rustix::net::sockopt::set_socket_recv_buffer_size(&listener, 1 << 16).unwrap();
        let (context, cancel) = Context::background().with_cancel();
        let proxy = Proxy { address: listener.local_addr().unwrap(), gate: Arc::default(), _stop_accepting: cancel };
        let gate = proxy.gate.clone();
        go(move || {
            while let Ok((client, _)) = context.interrupt(|| listener.accept()) {
                let client = Arc::new(client);
                let server = Arc::new(TcpStream::connect(server).unwrap());
                gate.connect(client.clone(), server.clone(), Direction::ToServer);
                gate.connect(server, client, Direction::ToClient);
            }
        });
        proxy
    }

    /// Counts bytes from zero, and stalls at `point` until it is released.
    pub fn begin_count(&self, point: Option<Point>) {
        let mut state = self.gate.state.lock().unwrap();
        state.bytes = [0; 2];
        state.point = point;
    }

    pub fn bytes(&self, direction: Direction) -> usize {
        self.gate.state.lock().unwrap().bytes[direction as usize]
    }

    /// Returns once it has stalled, or has been released.
    pub fn wait_for_stall(&self) {
        let state = self.gate.state.lock().unwrap();
        drop(self.gate.changed.wait_while(state, |state| !state.is_stalled && !state.is_released));
    }

    /// Lets through what it has held back, and all that follows.
    pub fn release(&self) {
        self.gate.state.lock().unwrap().is_released = true;
        self.gate.changed.notify_all();
    }
}

impl Gate {
    fn connect(self: &Arc<Gate>, from: Arc<TcpStream>, to: Arc<TcpStream>, direction: Direction) {
        let gate = self.clone();
        go(move || {
            // Clients hang up in every way, and the other end learns of it below.
            let _ = gate.copy(&from, &to, direction);
            let _ = to.shutdown(Shutdown::Both);
        });
    }

    fn copy(&self, mut from: &TcpStream, mut to: &TcpStream, direction: Direction) -> io::Result<()> {
        to.set_nodelay(true)?;
        let mut buffer = vec![0; 1 << 16];
        loop {
            let len = from.read(&mut buffer)?;
            if len == 0 {
                return Ok(());
            }
            let mut rest = &buffer[..len];
            while !rest.is_empty() {
                let (admitted, later) = rest.split_at(self.admit(rest.len(), direction));
                to.write_all(admitted)?;
                rest = later;
            }
        }
    }

    /// Waits until some of `wanted` bytes may pass, and returns how many.
    fn admit(&self, wanted: usize, direction: Direction) -> usize {
        let mut state = self.state.lock().unwrap();
        loop {
            let room = match state.point {
                Some(point) if point.direction == direction && !state.is_released => {
                    point.after_bytes - state.bytes[direction as usize]
                }
                _ => wanted,
            };
            if room > 0 {
                state.bytes[direction as usize] += wanted.min(room);
                return wanted.min(room);
            }
            state.is_stalled = true;
            self.changed.notify_all();
            state = self.changed.wait(state).unwrap();
        }
    }
}
