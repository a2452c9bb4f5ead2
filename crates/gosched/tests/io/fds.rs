//! Calls that std lacks. They go through libc, as rustix does not, so that they work in a simulation too.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

fn owned(fd: i32) -> OwnedFd {
    assert!(fd >= 0, "{}", io::Error::last_os_error());
    unsafe { OwnedFd::from_raw_fd(fd) }
}

pub fn socket(family: i32, kind: i32) -> OwnedFd {
    owned(unsafe { libc::socket(family, kind | libc::SOCK_CLOEXEC, 0) })
}

pub fn unix_pair(kind: i32) -> (OwnedFd, OwnedFd) {
    let mut pair = [-1; 2];
    unsafe { libc::socketpair(libc::AF_UNIX, kind | libc::SOCK_CLOEXEC, 0, pair.as_mut_ptr()) };
    (owned(pair[0]), owned(pair[1]))
}

pub fn set_backlog(listener: &impl AsRawFd, backlog: i32) {
    assert_eq!(unsafe { libc::listen(listener.as_raw_fd(), backlog) }, 0);
}

/// Whether it succeeded.
pub fn shut_down(socket: &impl AsRawFd, half: i32) -> bool {
    unsafe { libc::shutdown(socket.as_raw_fd(), half) == 0 }
}

pub fn unread_bytes(file: &impl AsRawFd) -> usize {
    let mut bytes = 0i32;
    assert_eq!(unsafe { libc::ioctl(file.as_raw_fd(), libc::FIONREAD, &mut bytes) }, 0);
    bytes as usize
}

pub fn eventfd() -> OwnedFd {
    owned(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) })
}

/// An epoll set that watches each of `members` for `events`, and reports 42.
pub fn epoll_set(members: &[i32], events: i32) -> OwnedFd {
    let set = owned(unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) });
    for &member in members {
        let mut event = libc::epoll_event { events: events as u32, u64: 42 };
        assert_eq!(unsafe { libc::epoll_ctl(set.as_raw_fd(), libc::EPOLL_CTL_ADD, member, &mut event) }, 0);
    }
    set
}
