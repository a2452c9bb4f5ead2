//! `shutdown` of each half, by either end, before and during each call that can wait, beside the same on a thread.

use std::fs::File;
use std::io::Write;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::ptr::null_mut;
use std::sync::{Arc, mpsc};
use std::thread;

use libc::{SHUT_RD, SHUT_RDWR, SHUT_WR, SOCK_DGRAM, SOCK_SEQPACKET, SOCK_STREAM};

use crate::fds::{shut_down, unix_pair};
use crate::oracle::*;
use crate::readiness::poll;
use crate::sockets::{connect, full_listener, headers, pieces, recv, tcp_socket};
use crate::support::{eventually, isolated, ms, os_thread, procs};

type Pair = fn() -> (OwnedFd, OwnedFd);
type Call = fn(&OwnedFd) -> (i64, i32);

#[derive(Clone, Copy, Debug)]
struct Point {
    half: i32,
    by_peer: bool,
    before_call: bool,
}

impl Point {
    fn all() -> Vec<Point> {
        let mut points = Vec::new();
        for half in [SHUT_RD, SHUT_WR, SHUT_RDWR] {
            for (by_peer, before_call) in [(false, false), (false, true), (true, false), (true, true)] {
                points.push(Point { half, by_peer, before_call });
            }
        }
        points
    }

    /// Some sockets report an error, and are shut down all the same.
    fn shut_down(self, (own, peer): &(OwnedFd, OwnedFd)) {
        shut_down(if self.by_peer { peer } else { own }, self.half);
    }
}

fn is_asleep(thread: i32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/self/task/{thread}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('S'))
}

/// What the call gives on a thread, or None if it goes on waiting.
fn on_thread(pair: Pair, call: Call, point: Point) -> Option<(i64, i32)> {
    let sockets = Arc::new(pair());
    if point.before_call {
        point.shut_down(&sockets);
    }
    let (tell, told) = mpsc::channel();
    let own = sockets.clone();
    let caller = thread::spawn(move || {
        tell.send(os_thread()).unwrap();
        call(&own.0)
    });
    let id = told.recv().unwrap();
    let stays_asleep = || {
        (0..5).all(|_| {
            thread::sleep(ms(10));
            is_asleep(id)
        })
    };
    eventually(|| caller.is_finished() || stays_asleep());
    if !point.before_call {
        point.shut_down(&sockets);
        eventually(|| caller.is_finished() || stays_asleep());
    }
    caller.is_finished().then(|| caller.join().unwrap())
}

fn on_goroutine(pair: Pair, call: Call, point: Point, should_end: bool) -> Option<(i64, i32)> {
    let sockets = Arc::new(pair());
    if point.before_call {
        point.shut_down(&sockets);
    }
    let (tell, told) = gosched::chan::bounded(1);
    let own = sockets.clone();
    gosched::go(move || tell.send(call(&own.0)));
    if !point.before_call {
        pause();
        point.shut_down(&sockets);
    }
    told.recv_timeout(ms(if should_end { 20_000 } else { 100 })).ok()
}

#[cfg(feature = "sim")]
fn in_simulation(pair: Pair, call: Call, point: Point) -> Option<(i64, i32)> {
    gosched::sim::run(0, move || {
        // A run fails if it leaves a goroutine waiting, unless that is on a host that has crashed.
        let host = gosched::sim::Host::new("host");
        let seen = host.go(move || on_goroutine(pair, call, point, false)).join().unwrap();
        host.crash();
        seen
    })
}

fn agrees_at(points: Vec<Point>, pair: Pair, calls: &[(&str, Call)]) {
    gosched::scope(|scope| {
        for &(name, call) in calls {
            for &point in &points {
                scope.go(move || {
                    let expected = on_thread(pair, call, point);
                    assert_eq!(on_goroutine(pair, call, point, expected.is_some()), expected, "{name} at {point:?}");
                    #[cfg(feature = "sim")]
                    assert_eq!(in_simulation(pair, call, point), expected, "{name} at {point:?}, in a simulation");
                });
            }
        }
    });
}

/// Repeats a call for as long as it moves anything.
fn until_it_fails(mut call: impl FnMut() -> isize) -> (i64, i32) {
    loop {
        let result = outcome(&mut call);
        if result.0 <= 0 {
            return result;
        }
    }
}

const READS: &[(&str, Call)] = &[
    ("read", |socket| crate::pipes::read(socket, 8).0),
    ("peek", |socket| recv(socket, 8, libc::MSG_PEEK).0),
    ("waitall", |socket| recv(socket, 8, libc::MSG_WAITALL).0),
    ("recvmmsg", |socket| unsafe {
        let mut bytes = [0; 16];
        let mut buffers = pieces(&mut bytes, 8);
        let mut messages = headers(&mut buffers);
        outcome(|| libc::recvmmsg(socket.as_raw_fd(), messages.as_mut_ptr(), 2, 0, null_mut()))
    }),
    ("poll", |socket| {
        let (result, [events]) = poll([(socket.as_raw_fd(), libc::POLLIN | libc::POLLRDHUP)], -1);
        (result.0, events.into())
    }),
];

const SEND: (&str, Call) = ("send", |socket| {
    until_it_fails(|| unsafe { libc::send(socket.as_raw_fd(), [0u8; 9000].as_ptr().cast(), 9000, libc::MSG_NOSIGNAL) })
});

const COPIES: &[(&str, Call)] = &[
    ("sendfile", |socket| {
        let mut file = File::from(rustix::fs::memfd_create("zeros", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        file.write_all(&[0; 50_000]).unwrap();
        until_it_fails(|| unsafe { libc::sendfile(socket.as_raw_fd(), file.as_raw_fd(), &mut 0, 50_000) })
    }),
    ("splice", |socket| {
        let (_reader, writer) = std::io::pipe().unwrap();
        crate::pipes::splice(socket, &writer, 8)
    }),
];

fn own_points() -> Vec<Point> {
    Point::all().into_iter().filter(|point| !point.by_peer).collect()
}

#[test]
fn on_tcp() {
    isolated(procs(1), || {
        let pair = || {
            let (own, peer) = narrow_tcp_pair();
            (own.into(), peer.into())
        };
        agrees_at(Point::all(), pair, READS);
        agrees_at(Point::all(), pair, COPIES);
        agrees_at(Point::all(), pair, &[SEND]);
    });
}

#[test]
fn on_a_unix_stream() {
    isolated(procs(1), || {
        let pair = || unix_pair(SOCK_STREAM);
        agrees_at(Point::all(), pair, READS);
        agrees_at(Point::all(), pair, COPIES);
        agrees_at(Point::all(), pair, &[SEND]);
    });
}

#[test]
fn on_unix_packets() {
    isolated(procs(1), || {
        agrees_at(Point::all(), || unix_pair(SOCK_SEQPACKET), READS);
        agrees_at(Point::all(), || unix_pair(SOCK_SEQPACKET), &[SEND]);
    });
}

#[test]
fn on_unix_datagrams() {
    isolated(procs(1), || {
        agrees_at(Point::all(), || unix_pair(SOCK_DGRAM), READS);
        agrees_at(Point::all(), || unix_pair(SOCK_DGRAM), &[SEND]);
    });
}

#[test]
fn on_udp() {
    isolated(procs(1), || {
        let pair = || {
            let [own, peer] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap().into());
            (own, peer)
        };
        agrees_at(own_points(), pair, READS);
    });
}

#[test]
fn on_listeners() {
    isolated(procs(1), || {
        let accept: Call = |listener| outcome(|| unsafe { libc::accept(listener.as_raw_fd(), null_mut(), null_mut()) });
        let tcp: Pair = || (TcpListener::bind("127.0.0.1:0").unwrap().into(), tcp_socket());
        let unix: Pair = || {
            let listener = UnixListener::bind(directory_in_memory().path().join("socket")).unwrap();
            (listener.into(), UnixStream::pair().unwrap().0.into())
        };
        agrees_at(own_points(), tcp, &[("accept", accept)]);
        agrees_at(own_points(), unix, &[("accept", accept)]);
    });
}

scenarios! {
    parks fn a_handshake_that_is_shut_down_fails() {
        let (listener, _queued) = full_listener();
        let socket = tcp_socket();
        let duplicate = socket.try_clone().unwrap();
        let _ = later(move || eventually(|| shut_down(&duplicate, SHUT_RDWR)));
        // Kernels differ in the error that a blocking call gives.
        let (result, error) = connect(&socket, listener.local_addr().unwrap().port());
        (result, [libc::ECONNRESET, libc::EPIPE].contains(&error))
    }

    parks fn every_reader_of_a_datagram_socket_hears_of_its_shutdown() {
        let socket = Arc::new(unix_pair(SOCK_DGRAM));
        let readers = [(); 3].map(|()| {
            let socket = socket.clone();
            beside(move || recv(&socket.0, 1, 0))
        });
        pause();
        assert!(shut_down(&socket.0, SHUT_RD));
        readers.map(|reader| reader())
    }
}
