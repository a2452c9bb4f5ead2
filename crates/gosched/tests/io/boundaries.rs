//! Calls that go on until they have all that was asked for, and the places at which the kernel stops them early.

use std::fs::File;
use std::io::{IoSlice, Write};
use std::mem::MaybeUninit;
use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::ptr::{null, null_mut};

use libc::{MSG_OOB, MSG_WAITALL};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::oracle::*;
use crate::pipes::read;
use crate::sockets::{headers, pieces, recv};

fn send(socket: &impl AsRawFd, bytes: &[u8], flags: i32) -> isize {
    unsafe { libc::send(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), flags) }
}

/// Has each send leave a timestamp in the socket's error queue, so that it polls as if it had an error.
pub fn queue_timestamps(socket: &impl AsRawFd) {
    set_option(socket, libc::SO_TIMESTAMPING, libc::SOF_TIMESTAMPING_TX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE);
}

fn waitall_around_urgent_data(near: OwnedFd, far: OwnedFd) -> [Vec<u8>; 2] {
    send(&near, b"abc", 0);
    let _ = later(move || {
        send(&near, b"!", MSG_OOB);
        send(&near, b"def", 0);
    });
    [recv(&far, 6, MSG_WAITALL).1, recv(&far, 6, MSG_WAITALL).1]
}

scenarios! {
    #[needs = "urgent data"]
    parks fn waitall_stops_at_urgent_data() {
        let tcp = tcp_pair();
        let unix = UnixStream::pair().unwrap();
        [waitall_around_urgent_data(tcp.0.into(), tcp.1.into()), waitall_around_urgent_data(unix.0.into(), unix.1.into())]
    }

    #[needs = "ancillary data"]
    parks fn waitall_stops_at_descriptors_that_it_has_no_room_for() {
        let (near, far) = UnixStream::pair().unwrap();
        send(&near, b"a", 0);
        let _ = later(move || {
            let mut space = [MaybeUninit::uninit(); 64];
            let passed = [near.as_fd()];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&passed));
            rustix::net::sendmsg(&near, &[IoSlice::new(b"bc")], &mut control, SendFlags::empty()).unwrap();
            send(&near, b"def", 0);
        });
        [recv(&far, 6, MSG_WAITALL), recv(&far, 6, MSG_WAITALL)]
    }

    #[needs = "a child"]
    agrees fn waitall_keeps_the_bytes_of_two_processes_apart() {
        let (near, far) = UnixStream::pair().unwrap();
        set_option(&far, libc::SO_PASSCRED, 1);
        send(&near, b"abc", 0);
        assert!(Command::new("printf").arg("def").stdout(OwnedFd::from(near)).status().unwrap().success());
        let mut bytes = [0; 6];
        let mut control = [0u64; 8];
        let mut buffers = pieces(&mut bytes, 6);
        let mut message = headers(&mut buffers)[0].msg_hdr;
        message.msg_control = control.as_mut_ptr().cast();
        message.msg_controllen = size_of_val(&control);
        let received = outcome(|| unsafe { libc::recvmsg(far.as_raw_fd(), &mut message, MSG_WAITALL) });
        let sender = unsafe { *libc::CMSG_DATA(libc::CMSG_FIRSTHDR(&message)).cast::<libc::ucred>() };
        (received, bytes, sender.pid as u32 == std::process::id())
    }

    parks fn waitall_on_a_unix_socket_takes_the_reset_with_it() {
        let (near, far) = UnixStream::pair().unwrap();
        send(&far, b"never read", 0);
        send(&near, b"ab", 0);
        let _ = later(|| drop(near));
        [recv(&far, 6, MSG_WAITALL), read(&far, 6)]
    }

    parks fn waitall_on_tcp_goes_past_timestamps_that_it_has_no_room_for() {
        let (near, far) = tcp_pair();
        set_option(&far, libc::SO_TIMESTAMP, 1);
        pause();
        send(&near, b"abc", 0);
        let _ = later(move || send(&near, b"def", 0));
        let mut bytes = [0; 6];
        let mut buffers = pieces(&mut bytes, 6);
        let mut message = headers(&mut buffers)[0].msg_hdr;
        (outcome(|| unsafe { libc::recvmsg(far.as_raw_fd(), &mut message, MSG_WAITALL) }), bytes)
    }

    #[needs = "timestamps"]
    agrees fn recvmmsg_does_not_take_a_queued_timestamp_for_an_error() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(socket.local_addr().unwrap()).unwrap();
        queue_timestamps(&socket);
        socket.send(b"a").unwrap();
        let sender = socket.try_clone().unwrap();
        let _ = later(move || sender.send(b"b"));
        let mut bytes = [0; 2];
        let mut buffers = pieces(&mut bytes, 1);
        let mut messages = headers(&mut buffers);
        (outcome(|| unsafe { libc::recvmmsg(socket.as_raw_fd(), messages.as_mut_ptr(), 2, 0, null_mut()) }), bytes)
    }

    #[needs = "a terminal"]
    agrees fn a_read_that_waits_when_the_terminal_is_closed_fails() {
        let mut ends = [0; 2];
        assert_eq!(unsafe { libc::openpty(&mut ends[0], &mut ends[1], null_mut(), null(), null()) }, 0);
        let [mut emulator, program] = ends.map(|end| unsafe { File::from_raw_fd(end) });
        let typist = later(move || emulator.write_all(b"\x04").map(|()| emulator));
        let end_of_input = read(&program, 8);
        let emulator = typist().unwrap();
        let closer = beside(|| {
            // Long, since a read that begins after the close gives another result.
            std::thread::sleep(crate::support::ms(500));
            drop(emulator);
        });
        let cut_off = read(&program, 8);
        closer();
        [end_of_input, cut_off, read(&program, 8)]
    }
}
