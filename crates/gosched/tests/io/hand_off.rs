//! Calls that hold their thread, and must not hold the P.

use std::ffi::{c_char, c_int, c_ulong};
use std::fs::File;
use std::net::{ToSocketAddrs, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::oracle::*;
use crate::support::{eventually, isolated, ms, procs};

/// The start of `struct __res_state`, as `<resolv.h>` gives it.
#[repr(C)]
struct Resolver {
    seconds_per_try: c_int,
    tries: c_int,
    options: c_ulong,
    count: c_int,
    server: libc::sockaddr_in,
}

unsafe extern "C" {
    fn __res_state() -> *mut Resolver;
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// Sends the caller's lookups to this port on loopback, and nowhere else.
fn resolve_through(port: u16) {
    const RES_NORELOAD: c_ulong = 0x0200_0000;
    unsafe {
        assert_eq!((__nss_configure_lookup(c"hosts".as_ptr(), c"dns".as_ptr()), libc::res_init()), (0, 0));
        let resolver = &mut *__res_state();
        (resolver.seconds_per_try, resolver.tries, resolver.count, resolver.server) = (30, 1, 1, loopback(port));
        resolver.options |= RES_NORELOAD;
    }
}

/// Answers one question: with 127.0.0.7 if it is for an IPv4 address, and otherwise with nothing.
fn answer(server: &UdpSocket, before_answering: impl Fn()) {
    let mut question = [0; 512];
    let (len, client) = server.recv_from(&mut question).unwrap();
    let name_ends = 12 + question[12..len].iter().position(|&byte| byte == 0).unwrap();
    let mut reply = question[..name_ends + 5].to_vec();
    let wants_ipv4 = reply[name_ends + 2] == 1;
    reply[2..12].copy_from_slice(&[0x81, 0x80, 0, 1, 0, wants_ipv4.into(), 0, 0, 0, 0]);
    if wants_ipv4 {
        reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 7]);
    }
    before_answering();
    server.send_to(&reply, client).unwrap();
}

#[test]
fn a_ticker_keeps_going_beside_a_slow_name_lookup() {
    isolated(procs(1), || {
        let server = UdpSocket::bind("127.0.0.1:0").unwrap();
        let ticks = Arc::new(AtomicUsize::new(0));
        let port = server.local_addr().unwrap().port();
        let counted = ticks.clone();
        gosched::go(move || {
            loop {
                gosched::sleep(ms(10));
                counted.fetch_add(1, Relaxed);
            }
        });
        // The answer waits for the ticker, on the one P that the lookup began with.
        gosched::go(move || {
            for _ in 0..2 {
                answer(&server, || eventually(|| ticks.load(Relaxed) >= 30));
            }
        });
        resolve_through(port);
        let found: Vec<_> = "slow.test.:80".to_socket_addrs().unwrap().collect();
        assert_eq!(found, ["127.0.0.7:80".parse().unwrap()]);
    });
}

scenarios! {
    #[needs = "file locks"]
    agrees fn file_locks_wait_for_their_holder() {
        let path = tempfile::NamedTempFile::new().unwrap();
        let open = || File::options().write(true).open(&path).unwrap();
        let whole = libc::flock { l_type: libc::F_WRLCK as _, ..unsafe { std::mem::zeroed() } };
        let flock = |file: &File, how| outcome(|| unsafe { libc::flock(file.as_raw_fd(), how) });
        let record = |file: &File, how| outcome(|| unsafe { libc::fcntl(file.as_raw_fd(), how, &whole) });
        let first = open();
        let second = open();
        let third = open();
        let held = (flock(&first, libc::LOCK_EX), record(&third, libc::F_OFD_SETLKW));
        let refused = (flock(&second, libc::LOCK_SH | libc::LOCK_NB), record(&second, libc::F_OFD_SETLK), flock(&second, 0));
        let _ = later(|| {
            drop(first);
            later(|| drop(third))
        });
        (held, refused, flock(&second, libc::LOCK_EX), record(&second, libc::F_OFD_SETLKW))
    }

    agrees fn syncing_reports_what_the_kernel_does() {
        let file = tempfile::tempfile().unwrap();
        let (pipe, _writer) = std::io::pipe().unwrap();
        [file.as_raw_fd(), pipe.as_raw_fd(), -1].map(|fd| unsafe { [outcome(|| libc::fsync(fd)), outcome(|| libc::fdatasync(fd))] })
    }
}
