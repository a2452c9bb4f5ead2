//! How far `Context::interrupt` reaches: through duplicates, nested sets and the less usual ways to read.

use std::io::{Write, pipe};
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::thread;

use gosched::context::Context;
use libc::POLLIN;

use crate::boundaries::queue_timestamps;
use crate::interrupt::{CANCELED, DEAD, cancelled, ended, send, set_of};
use crate::oracle::*;
use crate::pipes::read;
use crate::readiness::{epoll_wait, poll};
use crate::support::{on_both_back_ends, procs};

/// How long a wait goes on if the context does not reach it, in milliseconds.
const UNREACHED: i32 = 5000;

fn polls_as_ready(socket: &impl AsRawFd, timeout: i32) -> bool {
    poll([(socket.as_raw_fd(), POLLIN)], timeout).0.0 == 1
}

fn splice(from: &impl AsRawFd, to: &impl AsRawFd, flags: u32) -> (i64, i32) {
    outcome(|| unsafe { libc::splice(from.as_raw_fd(), null_mut(), to.as_raw_fd(), null_mut(), 1 << 16, flags) })
}

/// Sends a request and reads an answer, or the first part of one.
fn ask(client: &impl AsRawFd, server: &impl AsRawFd) {
    send(client, b"?");
    send(server, b"!");
    assert_eq!(read(client, 1).1, b"!");
}

everywhere! {
    fn a_duplicate_that_is_made_after_the_end_is_dead_too() {
        let (client, server) = tcp_pair();
        assert_eq!(ended().interrupt(|| read(&server, 1)).0, CANCELED);
        let duplicate = server.try_clone().unwrap();
        send(&client, b"late");
        pause();
        assert_eq!(read(&duplicate, 8).0, DEAD);
    }

    fn no_way_to_read_through_libc_reports_a_dead_stream_as_finished() {
        let (_client, server) = tcp_pair();
        assert_eq!(ended().interrupt(|| read(&server, 1)).0, CANCELED);
        let fd = server.as_raw_fd();
        let mut byte = 0u8;
        let buffer = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
        unsafe {
            assert_eq!(outcome(|| libc::preadv2(fd, &buffer, 1, -1, 0)), DEAD);
            assert_eq!(outcome(|| libc::syscall(libc::SYS_read, fd, buffer.iov_base, 1usize)), DEAD);
            assert_eq!(outcome(|| libc::syscall(libc::SYS_readv, fd, &buffer, 1usize)), DEAD);
        }
    }

    fn a_system_call_by_number_keeps_its_sixth_argument_and_heeds_the_context() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let peer = loopback(socket.local_addr().unwrap().port());
        let send_to = || unsafe {
            libc::syscall(libc::SYS_sendto, socket.as_raw_fd(), b"x".as_ptr(), 1usize, 0usize, &peer, size_of_val(&peer))
        };
        assert_eq!(ended().interrupt(|| outcome(send_to)), CANCELED);
        assert_eq!(send_to(), 1);
        assert_eq!(read(&socket, 8).1, b"x");
    }

    fn a_pair_that_has_been_set_to_block_is_interrupted() {
        let mut pair = [0; 2];
        let kind = libc::SOCK_STREAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        assert_eq!(unsafe { libc::socketpair(libc::AF_UNIX, kind, 0, pair.as_mut_ptr()) }, 0);
        let [near, _far] = pair.map(|end| unsafe { OwnedFd::from_raw_fd(end) });
        assert_eq!(unsafe { libc::fcntl(near.as_raw_fd(), libc::F_SETFL, 0) }, 0);
        set_option(&near, libc::SO_RCVTIMEO, libc::timeval { tv_sec: 5, tv_usec: 0 });
        assert_eq!(cancelled(|| read(&near, 1)).0, CANCELED);
    }

    fn a_splice_that_waits_only_for_its_socket_is_interrupted() {
        let limit = libc::timeval { tv_sec: 5, tv_usec: 0 };
        let (reader, writer) = pipe().unwrap();
        let (source, _peer) = tcp_pair();
        set_option(&source, libc::SO_RCVTIMEO, limit);
        assert_eq!(cancelled(|| splice(&source, &writer, libc::SPLICE_F_NONBLOCK)), CANCELED);

        let (sink, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
        set_option(&sink, libc::SO_SNDTIMEO, limit);
        assert_eq!(splice(&reader, &sink, libc::SPLICE_F_NONBLOCK), (-1, libc::EAGAIN));
        while unsafe { libc::send(sink.as_raw_fd(), [0u8; 4096].as_ptr().cast(), 4096, libc::MSG_DONTWAIT) } > 0 {}
        (&writer).write_all(b"x").unwrap();
        assert_eq!(cancelled(|| splice(&reader, &sink, libc::SPLICE_F_NONBLOCK)), CANCELED);
    }

    #[needs = "timestamps"]
    fn a_splice_from_a_socket_with_a_queued_timestamp_is_interrupted() {
        let (_reader, writer) = pipe().unwrap();
        let (source, _peer) = tcp_pair();
        queue_timestamps(&source);
        send(&source, b"?");
        assert_eq!(cancelled(|| splice(&source, &writer, 0)), CANCELED);
    }

    fn a_wait_on_any_duplicate_ends_the_connection() {
        let (client, _server) = tcp_pair();
        let [writing, reading, spare] = [(); 3].map(|()| client.try_clone().unwrap());
        drop(spare);
        cancelled(|| {
            send(&writing, b"?");
            assert!(polls_as_ready(&reading, UNREACHED));
        });
        assert_eq!(read(&client, 1).0, DEAD);
    }

    fn a_wait_on_a_duplicate_that_was_made_after_the_write_ends_the_connection() {
        let (client, _server) = tcp_pair();
        cancelled(|| {
            send(&client, b"?");
            assert!(polls_as_ready(&client.try_clone().unwrap(), UNREACHED));
        });
        assert_eq!(read(&client, 1).0, DEAD);
    }

    fn a_wait_spares_a_connection_that_somebody_else_has_written_to_through_any_duplicate() {
        let (client, _server) = tcp_pair();
        let [theirs, _second, _third] = [(); 3].map(|()| client.try_clone().unwrap());
        let later_duplicate = theirs.try_clone().unwrap();
        let (context, cancel) = Context::background().with_cancel();
        context.interrupt(|| {
            send(&client, b"a");
            thread::spawn(move || send(&later_duplicate, b"b")).join().unwrap();
            cancel.cancel();
            assert!(!polls_as_ready(&client, 20));
        });
    }

    fn a_wait_reaches_into_nested_sets() {
        let (client, _server) = tcp_pair();
        let (idle, _writer) = pipe().unwrap();
        let inner = set_of([client.as_raw_fd(), idle.as_raw_fd()]);
        let outer = set_of([inner.as_raw_fd(), idle.as_raw_fd()]);
        cancelled(|| {
            send(&client, b"?");
            assert_eq!(epoll_wait(outer.as_raw_fd(), 1, UNREACHED).0.0, 1);
        });
        assert_eq!(read(&client, 1).0, DEAD);
    }

    fn a_failed_write_elsewhere_does_not_spare_the_connection_that_is_awaited() {
        for is_in_a_set in [false, true] {
            let (client, server) = tcp_pair();
            let (downstream, _peer) = tcp_pair();
            let (idle, _writer) = pipe().unwrap();
            let set = set_of([client.as_raw_fd(), idle.as_raw_fd()]);
            let awaited = if is_in_a_set { set.as_raw_fd() } else { client.as_raw_fd() };
            let (context, cancel) = Context::background().with_cancel();
            context.interrupt(|| {
                ask(&client, &server);
                cancel.cancel();
                assert_eq!(send(&downstream, b"!"), CANCELED);
                assert!(polls_as_ready(&awaited, UNREACHED));
            });
            assert_eq!(read(&client, 1).0, DEAD);
        }
    }

    fn a_wait_for_a_datagram_spares_a_connection_that_was_answered_before() {
        let (pooled, server) = tcp_pair();
        let [asking, silent] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let set = set_of([pooled.as_raw_fd(), asking.as_raw_fd()]);
        let (context, cancel) = Context::background().with_cancel();
        context.interrupt(|| {
            ask(&pooled, &server);
            asking.send_to(b"?", silent.local_addr().unwrap()).unwrap();
            cancel.cancel();
            assert_eq!(epoll_wait(set.as_raw_fd(), 1, 20).0.0, 0);
        });
        ask(&pooled, &server);
    }
}
