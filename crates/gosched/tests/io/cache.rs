//! Descriptors that are changed, closed or replaced, with and without the hooks' knowledge.

use std::io::{ErrorKind, Read, Write, pipe};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};

use gosched::go;

use crate::oracle::*;
use crate::pipes::read;
use crate::readiness::poll;
use crate::sockets::recv;
use crate::support::{eventually, isolated, ms, procs};

/// A connection whose second end the cache knows all about, and has reason to trust.
fn well_known_pair() -> (TcpStream, TcpStream) {
    let (near, far) = tcp_pair();
    for _ in 0..3 {
        let mut near = near.try_clone().unwrap();
        go(move || {
            gosched::sleep(ms(6));
            near.write_all(b"x")
        });
        assert_eq!(recv(&far, 8, 0).1, b"x");
    }
    (near, far)
}

/// Makes `number` name `file`, in a way that no hook sees.
fn replace_unseen(number: i32, file: impl Into<OwnedFd>) {
    let mut target = std::mem::ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(number) });
    rustix::io::dup2(file.into(), &mut target).unwrap();
}

#[test]
fn a_socket_made_non_blocking_unseen_would_block() {
    isolated(procs(1), || {
        let ways: [fn(&TcpStream, bool); 3] = [
            |socket, on| socket.set_nonblocking(on).unwrap(),
            |socket, on| socket.try_clone().unwrap().set_nonblocking(on).unwrap(),
            |socket, on| rustix::io::ioctl_fionbio(socket, on).unwrap(),
        ];
        for set_non_blocking in ways {
            let (mut near, mut far) = well_known_pair();
            set_non_blocking(&far, true);
            assert_eq!(far.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
            set_non_blocking(&far, false);
            let _ = later(move || near.write_all(b"y"));
            assert_eq!(recv(&far, 8, 0).1, b"y");
        }
    });
}

#[test]
fn a_timeout_set_unseen_fires_and_one_cleared_unseen_does_not() {
    isolated(procs(1), || {
        let (mut near, mut far) = well_known_pair();
        let twin = far.try_clone().unwrap();
        twin.set_read_timeout(Some(ms(5))).unwrap();
        assert_eq!(far.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        twin.set_read_timeout(None).unwrap();
        let _ = later(move || near.write_all(b"y"));
        assert_eq!(recv(&far, 8, 0).1, b"y");
    });
}

#[test]
fn a_number_replaced_unseen_serves_its_new_file() {
    isolated(procs(1), || {
        let (mut old_peer, far) = well_known_pair();
        let _old_lives_on = far.try_clone().unwrap();
        let (mut near, socket) = tcp_pair();
        let (reader, mut writer) = pipe().unwrap();
        near.write_all(b"early").unwrap();
        replace_unseen(far.as_raw_fd(), socket);
        assert_eq!(read(&far, 8).1, b"early");

        replace_unseen(far.as_raw_fd(), reader);
        let _ = later(move || {
            let _ = old_peer.write_all(b"old");
            pause();
            writer.write_all(b"pipe")
        });
        assert_eq!(poll([(far.as_raw_fd(), libc::POLLIN)], -1).0.0, 1);
        assert_eq!(read(&far, 8).1, b"pipe");

        replace_unseen(far.as_raw_fd(), std::fs::File::open("/proc/version").unwrap());
        assert_eq!(read(&far, 5).1, b"Linux");
    });
}

#[test]
fn a_waiter_on_the_old_file_never_takes_the_new_files_data() {
    isolated(procs(1), || {
        for seen in [true, false] {
            let (_old_peer, old) = tcp_pair();
            let (mut near, new) = tcp_pair();
            let number = old.as_raw_fd();
            let stranded = go(move || recv(&number, 8, 0).0);
            pause();
            if seen {
                assert_eq!(unsafe { libc::dup2(new.as_raw_fd(), number) }, number);
            } else {
                replace_unseen(number, new);
            }
            let _ = later(move || near.write_all(b"new"));
            assert_eq!(recv(&number, 8, 0).1, b"new");
            assert_eq!(stranded.join().unwrap(), (-1, libc::EBADF));
        }
    });
}

/// Wakes a reader and a goroutine that replaces its descriptor, in one poll. False if the reader got in first, as it may.
fn replace_a_woken_readers_file() -> bool {
    let (mut old_peer, old) = well_known_pair();
    let (mut near, new) = tcp_pair();
    let number = old.as_raw_fd();
    near.write_all(b"new").unwrap();
    let (gate, mut open_gate) = pipe().unwrap();
    let replacer = go(move || {
        poll([(gate.as_raw_fd(), libc::POLLIN)], -1);
        assert_eq!(unsafe { libc::dup2(new.as_raw_fd(), number) }, number);
    });
    let reader = go(move || recv(&number, 8, 0));
    eventually(|| {
        gosched::debug::dump()
            .goroutines()
            .iter()
            .filter(|goroutine| goroutine.wait_reason().is_some_and(|why| why.starts_with("io ")))
            .count()
            == 2
    });
    open_gate.write_all(b"x").unwrap();
    old_peer.write_all(b"old").unwrap();
    replacer.join().unwrap();
    let (result, bytes) = reader.join().unwrap();
    assert!(result == (-1, libc::EBADF) || bytes == b"old", "{result:?} {bytes:?}");
    assert_eq!(recv(&number, 8, 0).1, b"new");
    bytes.is_empty()
}

#[test]
fn a_reader_that_has_been_woken_but_has_not_run_never_takes_the_new_files_data() {
    isolated(procs(1), || eventually(replace_a_woken_readers_file));
}

#[test]
fn closing_a_descriptor_ends_the_calls_that_are_parked_on_it() {
    isolated(procs(1), || {
        let (_near, far) = tcp_pair();
        let number = far.into_raw_fd();
        let readers = [(); 3].map(|()| go(move || recv(&number, 8, 0).0));
        pause();
        std::thread::spawn(move || unsafe { libc::close(number) });
        assert_eq!(readers.map(|reader| reader.join().unwrap()), [(-1, libc::EBADF); 3]);
    });
}

#[test]
fn a_short_read_does_not_hide_the_end_or_what_follows_urgent_data() {
    isolated(procs(1), || {
        let (mut near, far) = well_known_pair();
        let urgent = |near: &TcpStream| unsafe { libc::send(near.as_raw_fd(), b"!".as_ptr().cast(), 1, libc::MSG_OOB) };
        let _ = later(move || {
            let _ = near.write_all(b"before");
            let _ = urgent(&near);
            near.write_all(b"after")
        });
        assert_eq!(drain(far), b"beforeafter");
    });
}

#[test]
fn with_no_descriptor_to_spare_for_a_poller_a_read_still_waits() {
    isolated(procs(1), || {
        let (mut near, far) = std::os::unix::net::UnixStream::pair().unwrap();
        let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &none) }, 0);
        let _ = later(move || near.write_all(b"x"));
        assert_eq!(recv(&far, 8, 0).1, b"x");
    });
}
