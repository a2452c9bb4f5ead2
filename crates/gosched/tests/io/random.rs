//! Seeded random sequences of calls, whose every result, `errno`, flag and byte must be a thread's.

use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::ptr::null_mut;
use std::time::Duration;

use fastrand::Rng;
use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, MSG_PEEK, MSG_WAITALL, iovec};

use crate::fds::unread_bytes;
use crate::oracle::*;
use crate::readiness::{poll, select};
use crate::support::{isolated, limited, procs};

const SEEDS: u64 = 48;
const STEPS: usize = 250;

/// One direction of a connection, and enough about it to tell whether a read would wait for ever.
struct Line {
    reader: OwnedFd,
    writer: Option<OwnedFd>,
    is_socket: bool,
    has_edges: bool,
    /// Datagrams, or else bytes.
    pending: usize,
    gives_up: [bool; 2],
}

impl Line {
    fn open(random: &mut Rng) -> Line {
        fn owned((a, b): (impl Into<OwnedFd>, impl Into<OwnedFd>)) -> (OwnedFd, OwnedFd) {
            (a.into(), b.into())
        }
        let kind = random.u8(..5);
        let (reader, writer) = match kind {
            0 => owned(io::pipe().unwrap()),
            1 => owned(UnixDatagram::pair().unwrap()),
            2 => owned(UnixStream::pair().unwrap()),
            _ => owned(tcp_pair()),
        };
        Line {
            reader,
            writer: Some(writer),
            is_socket: kind != 0,
            has_edges: kind == 1,
            pending: 0,
            gives_up: [false; 2],
        }
    }

    fn step(&mut self, random: &mut Rng) -> String {
        match random.u8(..20) {
            0..6 if self.pending < 8 => self.write(random),
            0..14 => self.read(random),
            14 => format!("{:?}", poll([(self.reader.as_raw_fd(), libc::POLLIN)], random.i32(0..2))),
            15 => format!("{:?}", select([self.reader.as_raw_fd()], &mut libc::timeval { tv_sec: 0, tv_usec: 200 })),
            16 | 17 => self.change_mode(random),
            18 if !self.has_edges && random.bool() => format!("closed {}", self.writer.take().is_some()),
            _ => {
                let old = std::mem::replace(self, Line::open(random));
                if random.bool() && !gosched::is_simulated() {
                    unsafe { rustix::io::close(old.reader.into_raw_fd()) };
                }
                "reopened".into()
            }
        }
    }

    fn write(&mut self, random: &mut Rng) -> String {
        let Some(writer) = &self.writer else { return String::new() };
        let fd = writer.as_raw_fd();
        let mut bytes = vec![0; random.usize(1..40)];
        random.fill(&mut bytes);
        let start = bytes.as_mut_ptr().cast();
        let len = bytes.len();
        let mut halves = halves(start, len);
        let how = random.u8(..4);
        let result = outcome(|| unsafe {
            match how {
                0 => libc::write(fd, start, len),
                1 => libc::writev(fd, halves.as_ptr(), 2),
                2 => libc::send(fd, start, len, MSG_NOSIGNAL),
                _ => libc::sendmsg(fd, &message(&mut halves), 0),
            }
        });
        self.arrive(result.0.max(0) as usize);
        format!("write {how}: {result:?}")
    }

    /// Loopback may deliver after the send has returned.
    fn arrive(&mut self, bytes: usize) {
        self.pending += if self.has_edges { bytes.min(1) } else { bytes };
        while !self.has_edges && unread_bytes(&self.reader) < self.pending {
            std::thread::sleep(Duration::from_micros(10));
        }
    }

    fn read(&mut self, random: &mut Rng) -> String {
        let fd = self.reader.as_raw_fd();
        let len = random.usize(1..60);
        let how = random.u8(..4);
        let flags = if how < 2 { 0 } else { random.choice([0, 0, MSG_PEEK, MSG_WAITALL, MSG_DONTWAIT]).unwrap() };
        let needs = if flags == MSG_WAITALL && !self.has_edges { len } else { 1 };
        let waits =
            self.pending < needs && flags != MSG_DONTWAIT && self.gives_up == [false; 2] && (how < 2 || self.is_socket);
        let rescue = self.writer.as_ref().filter(|_| waits).map(|writer| {
            let writer = writer.as_raw_fd();
            let delay = Duration::from_micros(random.u64(..2000));
            beside(move || {
                std::thread::sleep(delay);
                unsafe { libc::write(writer, pattern(needs).as_ptr().cast(), needs) }
            })
        });
        let (result, bytes) = receiving(len, |start| unsafe {
            match how {
                0 => libc::read(fd, start, len),
                1 => libc::readv(fd, halves(start, len).as_ptr(), 2),
                2 => libc::recv(fd, start, len, flags),
                _ => libc::recvmsg(fd, &mut message(&mut halves(start, len)), flags),
            }
        });
        self.pending += rescue.map_or(0, |rescue| rescue() as usize);
        if flags != MSG_PEEK {
            self.pending -= if self.has_edges { bytes.len().min(1) } else { bytes.len() };
        }
        self.arrive(0);
        format!("read {how} of {len} with {flags}: {result:?} {bytes:?} {}", crate::oracle::flags(&self.reader))
    }

    /// Through the hooks, through another number, or behind the hooks' back, where a simulation cannot follow.
    fn change_mode(&mut self, random: &mut Rng) -> String {
        let twin = self.reader.try_clone().unwrap();
        let on = random.u8(..3) == 0;
        let how = random.u8(..6);
        let target = if how % 3 == 1 { &twin } else { &self.reader };
        let timeout = Duration::from_micros(500 * u64::from(on));
        match if gosched::is_simulated() && how % 3 == 2 { how - 2 } else { how } {
            0 | 1 => assert_eq!(unsafe { libc::ioctl(target.as_raw_fd(), libc::FIONBIO, &i32::from(on)) }, 0),
            2 => rustix::io::ioctl_fionbio(target, on).unwrap(),
            _ if !self.is_socket => return String::new(),
            3 | 4 => {
                set_option(target, libc::SO_RCVTIMEO, libc::timeval { tv_sec: 0, tv_usec: timeout.as_micros() as _ })
            }
            _ => {
                use rustix::net::sockopt::{Timeout, set_socket_timeout};
                set_socket_timeout(target, Timeout::Recv, on.then_some(timeout)).unwrap();
            }
        }
        self.gives_up[usize::from(how / 3)] = on;
        format!("mode {how}: {on}")
    }
}

fn halves(start: *mut libc::c_void, len: usize) -> [iovec; 2] {
    [
        iovec { iov_base: start, iov_len: len / 2 },
        iovec { iov_base: start.wrapping_add(len / 2), iov_len: len - len / 2 },
    ]
}

fn message(buffers: &mut [iovec; 2]) -> libc::msghdr {
    libc::msghdr { msg_iov: buffers.as_mut_ptr(), msg_iovlen: 2, msg_name: null_mut(), ..unsafe { std::mem::zeroed() } }
}

fn history(seed: u64) -> Vec<String> {
    let mut random = Rng::with_seed(seed);
    let mut line = Line::open(&mut random);
    (0..STEPS).map(|_| line.step(&mut random)).collect()
}

/// All at once, so that numbers pass from one sequence to another.
fn histories(first_seed: u64) -> Vec<Vec<String>> {
    let running: Vec<_> = (first_seed..first_seed + SEEDS).map(|seed| beside(move || history(seed))).collect();
    running.into_iter().map(|finish| finish()).collect()
}

#[test]
fn random_sequences_of_calls_go_as_on_a_thread() {
    isolated(procs(2), || {
        let first_seed = std::env::var("SEED").map_or(fastrand::u64(..1 << 32), |seed| seed.parse().unwrap());
        let on_threads = limited(move || histories(first_seed));
        let on_goroutines = histories(first_seed);
        let in_simulation = simulated(first_seed, move || histories(first_seed)).unwrap_or_default();
        for (expected, seen) in on_threads.iter().zip(&on_goroutines).chain(on_threads.iter().zip(&in_simulation)) {
            let step = expected.iter().zip(seen).position(|(expected, seen)| expected != seen).unwrap_or(0);
            assert_eq!(
                seen[step],
                expected[step],
                "SEED={first_seed}, after {:#?}",
                &seen[step.saturating_sub(6)..step]
            );
        }
    });
}
