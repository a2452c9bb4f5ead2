//! The kinds of descriptor on which a call may park.
//!
//! Parking stands in for a blocking call only where a try that cannot block and an event from `epoll` add up to that
//! call. Often they do not: a perf buffer or `/proc/self/mountinfo` reports each event to only one poll, and every driver
//! and protocol has rules of its own. So a kind is listed here only once `tests/io` has shown it equal to a thread. A
//! call on any other is the real one.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, IPPROTO_TCP, IPPROTO_UDP, SOCK_DGRAM, SOCK_STREAM};

use super::query;
use crate::sys::text::Line;

/// How deep the kernel lets epoll sets nest.
pub(super) const MOST_NESTING: u32 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Tcp = 1,
    Udp,
    Unix,
    /// Only its reads park, since nothing announces room at its peer.
    Netlink,
    Pipe,
    Terminal,
    /// An eventfd, a timerfd, a pidfd or an inotify queue.
    Notifier,
    /// An epoll set whose members all park.
    Set,
    /// Any other epoll set. It stays so until it is closed.
    OpaqueSet,
    Other,
}

impl Class {
    /// In the order of their numbers.
    pub(super) const ALL: [Class; 10] = {
        use Class::{Netlink, Notifier, OpaqueSet, Other, Pipe, Set, Tcp, Terminal, Udp, Unix};
        [Tcp, Udp, Unix, Netlink, Pipe, Terminal, Notifier, Set, OpaqueSet, Other]
    };

    /// Asks the kernel for the class, in ways that take no event from the descriptor.
    pub(super) fn of(fd: c_int) -> Class {
        Class::at_depth(fd, 0)
    }

    /// As [`of`](Self::of), for what is known to be an epoll set.
    pub(super) fn of_set(fd: c_int) -> Class {
        Class::of_set_at_depth(fd, 0)
    }

    /// Whether a wait for these events of poll(2) may park.
    pub(super) fn parks(self, events: i16) -> bool {
        match self {
            Class::OpaqueSet | Class::Other => false,
            Class::Netlink => events & libc::POLLOUT == 0,
            _ => true,
        }
    }

    pub(super) fn is_socket(self) -> bool {
        matches!(self, Class::Tcp | Class::Udp | Class::Unix | Class::Netlink)
    }

    fn at_depth(fd: c_int, depth: u32) -> Class {
        if let Some(domain) = query::number(fd, libc::SO_DOMAIN) {
            return Class::of_socket(fd, domain);
        }
        match query::file_type(fd) {
            Some(libc::S_IFIFO) => Class::Pipe,
            Some(libc::S_IFCHR) if query::is_terminal(fd) => Class::Terminal,
            Some(0 | libc::S_IFREG) => Class::of_anonymous_file(fd, depth),
            _ => Class::Other,
        }
    }

    fn of_socket(fd: c_int, domain: c_int) -> Class {
        match domain {
            AF_UNIX => Class::Unix,
            AF_NETLINK => Class::Netlink,
            AF_INET | AF_INET6 => match (query::number(fd, libc::SO_TYPE), query::number(fd, libc::SO_PROTOCOL)) {
                (Some(SOCK_STREAM), Some(IPPROTO_TCP)) => Class::Tcp,
                (Some(SOCK_DGRAM), Some(IPPROTO_UDP)) => Class::Udp,
                _ => Class::Other,
            },
            _ => Class::Other,
        }
    }

    /// Only their names in `/proc` tell these apart.
    fn of_anonymous_file(fd: c_int, depth: u32) -> Class {
        let path = Line::<48>::new(format_args!("/proc/thread-self/fd/{fd}"));
        let mut name = [MaybeUninit::uninit(); 32];
        let Ok((name, _)) = rustix::fs::readlinkat_raw(rustix::fs::CWD, path.as_c_str(), &mut name) else {
            return Class::Other;
        };
        match name.strip_prefix(b"anon_inode:") {
            Some(b"[eventfd]" | b"[timerfd]" | b"[pidfd]" | b"inotify") => Class::Notifier,
            Some(b"[eventpoll]") if depth < MOST_NESTING => Class::of_set_at_depth(fd, depth),
            _ => Class::Other,
        }
    }

    /// Where `/proc` cannot list the members, only those that `epoll_ctl` adds from now on are judged.
    fn of_set_at_depth(fd: c_int, depth: u32) -> Class {
        let parks = |&member: &c_int| Class::at_depth(member, depth + 1).parks(libc::POLLIN);
        if query::members(fd).is_none_or(|members| members.iter().all(parks)) { Class::Set } else { Class::OpaqueSet }
    }
}
