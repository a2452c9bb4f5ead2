//! Each socket call beside the same call on a thread.

use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::zeroed;
use std::net::{Shutdown, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::ptr::null_mut;
use std::time::Instant;

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL};

use crate::fds::{set_backlog, socket};
use crate::oracle::*;
use crate::support::ms;

pub fn recv(socket: &impl AsRawFd, len: usize, flags: i32) -> ((i64, i32), Vec<u8>) {
    receiving(len, |to| unsafe { libc::recv(socket.as_raw_fd(), to, len, flags) })
}

pub fn connect(socket: &OwnedFd, port: u16) -> (i64, i32) {
    let peer = loopback(port);
    outcome(|| unsafe { libc::connect(socket.as_raw_fd(), (&raw const peer).cast(), size_of_val(&peer) as u32) })
}

pub fn tcp_socket() -> OwnedFd {
    socket(libc::AF_INET, libc::SOCK_STREAM)
}

/// A port that is ours, and on which nothing listens.
fn closed_port() -> (TcpStream, std::net::SocketAddr) {
    let socket = TcpStream::from(tcp_socket());
    let any = loopback(0);
    assert_eq!(unsafe { libc::bind(socket.as_raw_fd(), (&raw const any).cast(), size_of_val(&any) as u32) }, 0);
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// A listener whose queue is full, so that it ignores further handshakes.
pub fn full_listener() -> (std::net::TcpListener, TcpStream) {
    let listener = listener();
    set_backlog(&listener, 0);
    let queued = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut entry = libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    assert_eq!(unsafe { libc::poll(&mut entry, 1, -1) }, 1);
    (listener, queued)
}

fn reset(socket: TcpStream) {
    set_option(&socket, libc::SO_LINGER, libc::linger { l_onoff: 1, l_linger: 0 });
}

pub fn udp_pair() -> (UdpSocket, UdpSocket) {
    let [a, b] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    a.connect(b.local_addr().unwrap()).unwrap();
    (a, b)
}

pub fn headers(buffers: &mut [libc::iovec]) -> Vec<libc::mmsghdr> {
    let header = |buffer| libc::msghdr { msg_iov: buffer, msg_iovlen: 1, ..unsafe { zeroed() } };
    buffers.iter_mut().map(|buffer| libc::mmsghdr { msg_hdr: header(buffer), msg_len: 0 }).collect()
}

pub fn pieces(bytes: &mut [u8], each: usize) -> Vec<libc::iovec> {
    bytes
        .chunks_mut(each)
        .map(|piece| libc::iovec { iov_base: piece.as_mut_ptr().cast(), iov_len: piece.len() })
        .collect()
}

scenarios! {
    parks fn a_read_waits_for_data_and_then_for_the_end() {
        let (mut near, far) = tcp_pair();
        let _ = later(move || {
            near.write_all(b"hello").unwrap();
            std::thread::sleep(ms(20));
        });
        (recv(&far, 3, MSG_PEEK), recv(&far, 64, 0), recv(&far, 64, 0), flags(&far))
    }

    parks fn accept_waits_and_gives_a_blocking_socket() {
        let listener = listener();
        let address = listener.local_addr().unwrap();
        let client = later(move || TcpStream::connect(address).unwrap());
        let (server, peer) = listener.accept().unwrap();
        (peer == client().local_addr().unwrap(), flags(&server), flags(&listener))
    }

    parks fn a_large_write_goes_out_whole() {
        let (mut near, far) = narrow_tcp_pair();
        let reader = later(|| yields(far, big()));
        (code(near.write(big())), drop(near), reader())
    }

    parks fn a_large_vectored_write_goes_out_whole() {
        let (mut near, far) = UnixStream::pair().unwrap();
        let reader = later(|| yields(far, big()));
        let bytes = big();
        let parts = [&bytes[..7], &[], &bytes[7..300_001], &bytes[300_001..]].map(IoSlice::new);
        (code(near.write_vectored(&parts)), drop(near), reader())
    }

    parks fn a_vectored_read_scatters() {
        let (mut near, mut far) = tcp_pair();
        let _ = later(move || near.write_all(b"abcdefg"));
        let mut first = [0; 2];
        let mut second = [0; 9];
        let read = code(far.read_vectored(&mut [IoSliceMut::new(&mut first), IoSliceMut::new(&mut second)]));
        (read, first, second)
    }

    parks fn waitall_fills_the_buffer_or_stops_at_the_end() {
        let (mut near, far) = tcp_pair();
        let _ = beside(move || {
            for piece in b"abcdefg".chunks(2) {
                std::thread::sleep(ms(15));
                near.write_all(piece).unwrap();
            }
        });
        (recv(&far, 5, MSG_WAITALL), recv(&far, 5, MSG_WAITALL), recv(&far, 5, MSG_WAITALL))
    }

    parks fn waitall_leaves_a_reset_for_the_next_call() {
        let (mut near, far) = tcp_pair();
        near.write_all(b"ab").unwrap();
        let _ = later(|| reset(near));
        (recv(&far, 5, MSG_WAITALL), recv(&far, 5, MSG_WAITALL))
    }

    parks fn waitall_gives_what_it_has_at_the_timeout() {
        let (mut near, far) = tcp_pair();
        near.write_all(b"ab").unwrap();
        far.set_read_timeout(Some(ms(30))).unwrap();
        (recv(&far, 5, MSG_WAITALL), recv(&far, 5, MSG_WAITALL))
    }

    parks fn a_reset_cuts_a_write_short_and_fails_the_next() {
        let (mut near, far) = narrow_tcp_pair();
        let _ = later(|| {
            let _ = far.peek(&mut [0]);
            reset(far);
        });
        (code(near.write(big())).map(|sent| sent < BIG), code(near.write(b"x")), code(near.write(b"x")))
    }

    parks fn datagrams_keep_their_edges() {
        let (near, far) = udp_pair();
        let sender = near.local_addr().unwrap();
        let _ = later(move || [&b"first"[..], b"", b"too long"].map(|datagram| near.send(datagram).unwrap()));
        let from = code(far.recv_from(&mut [0; 16])).map(|(len, from)| (len, from == sender));
        (from, recv(&far, 16, MSG_WAITALL), recv(&far, 3, MSG_WAITALL))
    }

    parks fn a_datagram_waits_for_room_at_an_unconnected_peer() {
        let directory = directory_in_memory();
        let path = directory.path().join("socket");
        let far = UnixDatagram::bind(&path).unwrap();
        let near = UnixDatagram::unbound().unwrap();
        let reader = later(move || (0..40).map(|_| recv(&far, 4, 0).1).collect::<Vec<_>>());
        ((0..40).map(|n| code(near.send_to(&[n], &path))).collect::<Vec<_>>(), reader())
    }

    parks fn recvmmsg_waits_for_all_or_for_one() {
        let (near, far) = udp_pair();
        let _ = beside(move || {
            for n in 1..=4 {
                std::thread::sleep(ms(15));
                let _ = near.send(&vec![n; n.into()]);
            }
        });
        let mut bytes = [0; 24];
        let mut buffers = pieces(&mut bytes, 4);
        let mut messages = headers(&mut buffers);
        let mut receive = |first: usize, flags| {
            outcome(|| unsafe { libc::recvmmsg(far.as_raw_fd(), &mut messages[first], 3, flags, null_mut()) })
        };
        (receive(0, 0), receive(3, libc::MSG_WAITFORONE), bytes)
    }

    parks fn sendmmsg_sends_every_message_whole() {
        let (near, far) = UnixStream::pair().unwrap();
        let reader = later(|| yields(far, big()));
        let mut bytes = pattern(BIG);
        let mut buffers = pieces(&mut bytes, 300_000);
        let mut messages = headers(&mut buffers);
        let sent = outcome(|| unsafe { libc::sendmmsg(near.as_raw_fd(), messages.as_mut_ptr(), 4, 0) });
        (sent, messages.iter().map(|message| message.msg_len).collect::<Vec<_>>(), drop(near), reader())
    }

    #[needs = "ancillary data"]
    parks fn a_descriptor_sent_with_a_large_message_arrives_once() {
        let (near, far) = UnixStream::pair().unwrap();
        let sender = later(move || unsafe {
            let mut bytes = pattern(BIG);
            let mut control = [0u64; 3];
            let mut buffers = pieces(&mut bytes, BIG);
            let mut message = headers(&mut buffers)[0].msg_hdr;
            (message.msg_control, message.msg_controllen) = (control.as_mut_ptr().cast(), size_of_val(&control));
            let header = libc::CMSG_FIRSTHDR(&message);
            *header = libc::cmsghdr { cmsg_len: libc::CMSG_LEN(4) as _, cmsg_level: libc::SOL_SOCKET, cmsg_type: libc::SCM_RIGHTS };
            *libc::CMSG_DATA(header).cast() = libc::STDERR_FILENO;
            outcome(|| libc::sendmsg(near.as_raw_fd(), &message, 0))
        });
        let mut bytes = vec![0; BIG];
        let mut received = 0;
        let mut descriptors = 0;
        while received < BIG {
            let mut buffers = pieces(&mut bytes[received..], 100_000);
            let mut control = [0u64; 8];
            let mut message = headers(&mut buffers)[0].msg_hdr;
            (message.msg_iov, message.msg_iovlen) = (buffers.as_mut_ptr(), buffers.len());
            (message.msg_control, message.msg_controllen) = (control.as_mut_ptr().cast(), size_of_val(&control));
            received += usize::try_from(unsafe { libc::recvmsg(far.as_raw_fd(), &mut message, MSG_WAITALL) }).unwrap();
            if message.msg_controllen > 0 {
                drop(unsafe { OwnedFd::from_raw_fd(*libc::CMSG_DATA(libc::CMSG_FIRSTHDR(&message)).cast()) });
                descriptors += 1;
            }
        }
        (sender(), descriptors, bytes == big())
    }

    parks fn shutdown_ends_a_read_and_an_accept() {
        let (_near, far) = tcp_pair();
        let listener = listener();
        let socket = far.try_clone().unwrap();
        let listening = listener.try_clone().unwrap();
        let _ = later(move || socket.shutdown(Shutdown::Read));
        let read = recv(&far, 1, 0);
        let _ = later(move || unsafe { libc::shutdown(listening.as_raw_fd(), libc::SHUT_RD) });
        (read, code(listener.accept()).err())
    }

    parks fn timeouts_end_reads_writes_and_accepts_and_are_never_early() {
        let (mut near, far) = narrow_tcp_pair();
        let listener = listener();
        let (_, datagrams) = udp_pair();
        let timeout = libc::timeval { tv_sec: 0, tv_usec: 20_000 };
        for fd in [far.as_raw_fd(), listener.as_raw_fd(), datagrams.as_raw_fd()] {
            set_option(&fd, libc::SO_RCVTIMEO, timeout);
        }
        set_option(&near, libc::SO_SNDTIMEO, timeout);
        let started = Instant::now();
        let results = (recv(&far, 1, 0), recv(&far, 1, 0), code(listener.accept()).err(), code(datagrams.recv_from(&mut [0])));
        let written = code(near.write_all(big()));
        // The kernel counts in ticks, and may be one short.
        (results, written, started.elapsed() >= if gosched::id().is_some() { ms(100) } else { ms(50) })
    }

    agrees fn connect_reaches_a_listener_and_is_refused_by_a_closed_port() {
        let listener = listener();
        let (_held, closed) = closed_port();
        [listener.local_addr().unwrap(), closed].map(|address| {
            let socket = tcp_socket();
            let twice = (connect(&socket, address.port()), connect(&socket, address.port()));
            (twice, flags(&socket), code(TcpStream::connect_timeout(&address, ms(5000))).map(|socket| flags(&socket)))
        })
    }

    parks fn connect_times_out_at_a_full_listener() {
        let (listener, _queued) = full_listener();
        let socket = tcp_socket();
        let address = listener.local_addr().unwrap();
        set_option(&socket, libc::SO_SNDTIMEO, libc::timeval { tv_sec: 0, tv_usec: 20_000 });
        let twice = (connect(&socket, address.port()), connect(&socket, address.port()));
        (twice, flags(&socket), code(TcpStream::connect_timeout(&address, ms(20))).err())
    }

    parks fn connect_waits_for_a_unix_listener_to_have_room() {
        let directory = directory_in_memory();
        let path = directory.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        set_backlog(&listener, 0);
        let server = later(move || listener.incoming().take(3).count());
        ([(); 3].map(|()| code(UnixStream::connect(&path)).map(|socket| flags(&socket))), server())
    }

    agrees fn what_cannot_block_fails_at_once() {
        let (near, far) = tcp_pair();
        let listener = listener();
        let (datagrams, _) = udp_pair();
        let (pipe, _writer) = std::io::pipe().unwrap();
        let accept = |fd, flags| outcome(|| unsafe { libc::accept4(fd, null_mut(), null_mut(), flags) });
        let accepts = [near.as_raw_fd(), datagrams.as_raw_fd(), pipe.as_raw_fd(), -1, 9999, i32::MAX].map(|fd| accept(fd, 0));
        let receives = [listener.as_raw_fd(), pipe.as_raw_fd(), -1, 9999, i32::MAX].map(|fd| recv(&fd, 1, 0));
        let flagged = [MSG_DONTWAIT, libc::MSG_OOB, libc::MSG_ERRQUEUE].map(|flags| recv(&far, 1, flags));
        let null = unsafe {
            [outcome(|| libc::recvmsg(far.as_raw_fd(), null_mut(), 0)), outcome(|| libc::sendmsg(far.as_raw_fd(), null_mut(), 0)),
             outcome(|| libc::send(far.as_raw_fd(), null_mut(), 5, 0)), outcome(|| libc::connect(far.as_raw_fd(), null_mut(), 16))]
        };
        let bad_flags = accept(listener.as_raw_fd(), 1);
        listener.set_nonblocking(true).unwrap();
        far.set_nonblocking(true).unwrap();
        (accepts, receives, flagged, null, bad_flags, accept(listener.as_raw_fd(), 0), recv(&far, 1, 0))
    }

    agrees fn a_unix_sockets_path_is_a_file() {
        let directory = directory_in_memory();
        let path = |name| directory.path().join(name);
        let connect = |name| code(UnixStream::connect(path(name)).map(drop));
        let bind = |name| code(UnixListener::bind(path(name)).map(drop));
        let listener = UnixListener::bind(path("socket")).unwrap();
        std::fs::rename(path("socket"), path("moved")).unwrap();
        std::fs::write(path("plain"), "").unwrap();
        let while_listening = ["socket", "moved", "./moved", "plain"].map(connect);
        drop(listener);
        let when_stale = (connect("moved"), bind("moved"), bind("missing/socket"));
        std::fs::remove_file(path("moved")).unwrap();
        (while_listening, when_stale, bind("moved"))
    }

    agrees fn a_megabyte_can_be_written_before_any_is_read() {
        let (mut near, far) = tcp_pair();
        near.write_all(big()).unwrap();
        drop(near);
        yields(far, big())
    }

    agrees fn an_empty_read_is_not_the_end() {
        let (mut near, mut far) = tcp_pair();
        let empty = outcome(|| unsafe { libc::read(far.as_raw_fd(), [0u8].as_mut_ptr().cast(), 0) });
        near.write_all(b"x").unwrap();
        (empty, code(far.read(&mut [])), code(far.read_vectored(&mut [])), code(near.write(&[])), recv(&far, 4, 0))
    }

    agrees fn a_low_water_mark_and_a_full_peek_are_honoured() {
        let (mut near, far) = tcp_pair();
        near.write_all(b"ab").unwrap();
        let writer = later(move || {
            near.write_all(b"cd").unwrap();
            near
        });
        let peeked = recv(&far, 4, MSG_PEEK | MSG_WAITALL);
        set_option(&far, libc::SO_RCVLOWAT, 6);
        let mut near = writer();
        let _ = later(move || near.write_all(b"ef"));
        (peeked, recv(&far, 16, 0))
    }
}
