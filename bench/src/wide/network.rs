//! Other uses of sockets and pipes, all on loopback.

use super::{Entry, all};
use bench_harness::{Round, Workload, millis, ns_per};
use gosched::go;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::time::Instant;

pub const WORKLOADS: &[Entry] = &[
    (Workload::repeated("tcp", 1, "ns/roundtrip"), |n| round_trips(n, tcp_pair, |_| ())),
    (Workload::repeated("tcp_deadlines", 100, "ns/roundtrip"), |n| round_trips(n, tcp_pair, set_deadline)),
    (Workload::repeated("unix", 100, "ns/roundtrip"), |n| round_trips(n, || UnixStream::pair().unwrap(), |_| ())),
    (Workload::repeated("pipes", 1, "ns/roundtrip"), |n| round_trips(n, Pipes::pair, |_| ())),
    (Workload::repeated("udp", 1, "ns/roundtrip"), |n| round_trips(n, Datagrams::pair, |_| ())),
    (Workload::repeated("connects", 10, "ns/connection"), connects),
    (Workload::repeated("bulk", 1, "ns/64KiB"), bulk),
];

const TRIPS: u64 = 10_000;

fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let pair = (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0);
    [&pair.0, &pair.1].into_iter().for_each(|stream| stream.set_nodelay(true).unwrap());
    pair
}

fn set_deadline(stream: &TcpStream) {
    stream.set_read_timeout(Some(millis(10_000))).unwrap();
}

/// One end of a connection.
trait End: Send + 'static {
    fn get(&self, buffer: &mut [u8]) -> io::Result<usize>;
    fn put(&self, bytes: &[u8]) -> io::Result<()>;
}

macro_rules! streams {
    ($($stream:ty),*) => {$(
        impl End for $stream {
            fn get(&self, buffer: &mut [u8]) -> io::Result<usize> {
                { self }.read(buffer)
            }
            fn put(&self, bytes: &[u8]) -> io::Result<()> {
                { self }.write_all(bytes)
            }
        }
    )*};
}
streams!(TcpStream, UnixStream);

struct Pipes(io::PipeReader, io::PipeWriter);

impl Pipes {
    fn pair() -> (Pipes, Pipes) {
        let (there, back) = (io::pipe().unwrap(), io::pipe().unwrap());
        (Pipes(back.0, there.1), Pipes(there.0, back.1))
    }
}

impl End for Pipes {
    fn get(&self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0).read(buffer)
    }
    fn put(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.1).write_all(bytes)
    }
}

struct Datagrams(UdpSocket);

impl Datagrams {
    fn pair() -> (Datagrams, Datagrams) {
        let [a, b] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        a.connect(b.local_addr().unwrap()).unwrap();
        b.connect(a.local_addr().unwrap()).unwrap();
        (Datagrams(a), Datagrams(b))
    }
}

impl End for Datagrams {
    fn get(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.recv(buffer)
    }
    fn put(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.send(bytes).map(drop)
    }
}

fn round_trips<E: End + Sync>(n: u64, pair: impl Fn() -> (E, E), before_read: fn(&E)) -> Round {
    let (pairs, each) = ((0..n).map(|_| pair()).collect::<Vec<_>>(), TRIPS / n);
    let t = Instant::now();
    let bytes = all(2 * n, |task| {
        let ((client, server), is_client, mut buffer) = (&pairs[task as usize / 2], task % 2 == 0, [0; 1024]);
        let end = if is_client { client } else { server };
        let trip = |_| {
            if is_client {
                end.put(&buffer[..100]).unwrap();
            }
            before_read(end);
            let got = end.get(&mut buffer).unwrap();
            if !is_client {
                end.put(&buffer[..got]).unwrap();
            }
            got as u64
        };
        (0..each).map(trip).sum()
    });
    (ns_per(t, n * each), bytes)
}

fn connects(n: u64) -> Round {
    let (listener, each) = (TcpListener::bind("127.0.0.1:0").unwrap(), 1000 / n);
    let (address, t) = (listener.local_addr().unwrap(), Instant::now());
    let answer = |stream: TcpStream| {
        stream.set_nodelay(true).unwrap();
        stream.get(&mut [0; 1024]).and_then(|got| stream.put(&[0; 1024][..got])).unwrap();
    };
    go(move || {
        listener.incoming().take((n * each) as usize).for_each(|stream| _ = go(move || answer(stream.unwrap())))
    });
    let call = |_| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.put(&[0; 100]).unwrap();
        stream.read_to_end(&mut Vec::with_capacity(512)).unwrap() as u64
    };
    let bytes = all(n, |_| (0..each).map(call).sum());
    (ns_per(t, n * each), bytes)
}

fn bulk(n: u64) -> Round {
    const BLOCK: usize = 64 << 10;
    let (pairs, each) = ((0..n).map(|_| tcp_pair()).collect::<Vec<_>>(), 2000 / n);
    let t = Instant::now();
    let bytes = all(2 * n, |task| {
        let ((writer, reader), mut block) = (&pairs[task as usize / 2], vec![0; BLOCK]);
        let pass = |_| match task % 2 {
            0 => writer.put(&block).map(|()| 0).unwrap(),
            _ => { reader }.read_exact(&mut block).map(|()| BLOCK as u64).unwrap(),
        };
        (0..each).map(pass).sum()
    });
    (ns_per(t, n * each), bytes)
}
