//! `Context::interrupt`, as the hooks carry it out, on goroutines, on the thread back end and on plain threads.

use std::io::{ErrorKind, Read, Write, pipe};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::time::Instant;

use gosched::context::Context;
use rustix::event::epoll;

use crate::oracle::*;
use crate::readiness::{epoll_wait, poll, select};
use crate::support::{limited, ms, on_both_back_ends, procs};

const CANCELED: (i64, i32) = (-1, libc::ECANCELED);

/// Calls `f` under a context that is cancelled once it has had time to block.
fn cancelled<T>(f: impl FnOnce() -> T) -> T {
    let (context, cancel) = Context::background().with_cancel();
    let _ = later(|| drop(cancel));
    context.interrupt(f)
}

fn read_fails_and_loses_nothing() {
    let ((mut near, mut far), mut bytes) = (tcp_pair(), [0; 4]);
    let (started, (context, _cancel)) = (Instant::now(), Context::background().with_timeout(ms(30)));
    assert_eq!(context.interrupt(|| far.read_exact(&mut bytes)).unwrap_err().kind(), ErrorKind::TimedOut);
    assert!(started.elapsed() >= ms(30));
    assert_eq!(cancelled(|| far.read_exact(&mut bytes)).unwrap_err().raw_os_error(), Some(libc::ECANCELED));
    let _ = later(move || near.write_all(b"late and later"));
    far.read_exact(&mut bytes).unwrap();
    assert_eq!(&bytes, b"late");
    assert_eq!(context.interrupt(|| drain(far.take(10))), b" and later", "what need not wait is not interrupted");
}

#[test]
fn a_read_on_a_silent_socket_fails_and_later_data_reaches_the_next_reader() {
    on_both_back_ends(procs(1), read_fails_and_loses_nothing);
}

#[test]
fn a_plain_thread_is_interrupted_too() {
    limited(read_fails_and_loses_nothing);
}

#[test]
fn a_transfer_that_is_cut_short_reports_exactly_what_it_moved() {
    on_both_back_ends(procs(1), || {
        let ((mut near, far), bytes) = (narrow_tcp_pair(), pattern(4 << 20));
        let sent = cancelled(|| near.write(&bytes)).unwrap();
        assert!(sent < bytes.len());
        let (result, received) = cancelled(|| crate::sockets::recv(&far, bytes.len(), libc::MSG_WAITALL));
        drop(near);
        assert!(result.0 > 0 && [received, drain(far)].concat() == bytes[..sent]);
    });
}

#[test]
fn pipes_accept_connect_poll_and_select_are_interrupted() {
    on_both_back_ends(procs(1), || {
        let ((reader, mut writer), idle, (full, _queued)) =
            (pipe().unwrap(), listener(), crate::sockets::full_listener());
        assert_eq!(cancelled(|| crate::pipes::read(&reader, 1)).0, CANCELED);
        assert_eq!(cancelled(|| poll([(reader.as_raw_fd(), libc::POLLIN)], -1)).0, CANCELED);
        assert_eq!(cancelled(|| select([reader.as_raw_fd()], null_mut())), (CANCELED, [true]));
        let errors = [
            cancelled(|| writer.write_all(&pattern(1 << 20))).err(),
            cancelled(|| idle.accept()).err(),
            cancelled(|| TcpStream::connect(full.local_addr().unwrap())).err(),
            cancelled(|| TcpStream::connect_timeout(&full.local_addr().unwrap(), ms(60_000))).err(),
        ];
        assert_eq!(errors.map(|error| error?.raw_os_error()), [Some(libc::ECANCELED); 4]);
    });
}

#[test]
fn the_callers_own_timeout_and_mode_still_hold() {
    on_both_back_ends(procs(1), || {
        let ((_near, mut far), (context, _cancel)) = (tcp_pair(), Context::background().with_timeout(ms(600_000)));
        context.interrupt(|| {
            assert_eq!(poll([(far.as_raw_fd(), libc::POLLIN)], 10).0.0, 0);
            far.set_read_timeout(Some(ms(10))).unwrap();
            assert_eq!(far.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
            far.set_read_timeout(None).unwrap();
            far.set_nonblocking(true).unwrap();
            assert_eq!(far.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        });
    });
}

#[test]
fn epoll_wait_and_waits_for_children_and_threads_are_left_alone() {
    on_both_back_ends(procs(1), || {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        cancelled(|| {
            let started = Instant::now();
            assert_eq!(epoll_wait(set.as_raw_fd(), 1, 80).0.0, 0);
            assert!(started.elapsed() >= ms(80));
            assert!(std::process::Command::new("sleep").arg("0.02").status().unwrap().success());
            assert_eq!(std::thread::spawn(|| (pause(), 7).1).join().unwrap(), 7);
        });
    });
}

#[test]
fn cancellations_that_race_with_data_lose_no_byte() {
    on_both_back_ends(procs(2), || {
        let ((mut near, mut far), mut received) = (tcp_pair(), Vec::new());
        let (cancels, to_cancel) = gosched::chan::bounded(0);
        gosched::go(move || {
            to_cancel
                .iter()
                .zip(pattern(1000))
                .for_each(|(cancel, byte)| (drop(cancel), near.write_all(&[byte]).unwrap()).1)
        });
        for _ in 0..1000 {
            let (context, cancel) = Context::background().with_cancel();
            cancels.send(cancel).unwrap();
            let mut byte = [0];
            match context.interrupt(|| far.read(&mut byte)) {
                Ok(_) => received.push(byte[0]),
                Err(error) => assert_eq!(error.raw_os_error(), Some(libc::ECANCELED)),
            }
        }
        drop(cancels);
        assert_eq!([received, drain(far)].concat(), pattern(1000));
    });
}
