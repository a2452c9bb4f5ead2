//! Telling when calls on different descriptors wait for the same thing.

use std::ffi::{CStr, c_int};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::{Direction, query};

/// What a call waits for. While one call cannot reach its goal, no other with that goal can.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Goal {
    /// A pipe or a socket that has several numbers. The inode is from the cache, and has only its low bits.
    File { inode: u32, direction: Direction },
    /// Room in the queue of a Unix datagram socket. No event tells its senders of that.
    Room(Receiver),
    /// That, and first room in the sender's own buffer, which an event does announce.
    BufferAndRoom { sender: libc::ino_t, receiver: Receiver },
}

/// A Unix socket to which a datagram is addressed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Receiver {
    Path(query::Identity),
    /// A digest of the name, and of where it is looked up.
    Abstract(u64),
}

/// The address that a caller gave for a datagram.
#[derive(Clone, Copy)]
pub(super) struct Address {
    start: *const u8,
    len: usize,
}

impl Address {
    /// None if there is no address.
    ///
    /// # Safety
    /// The bytes must stay valid to read for as long as this is used.
    #[inline]
    pub(super) unsafe fn new(start: *const libc::sockaddr, len: libc::socklen_t) -> Option<Address> {
        (!start.is_null()).then_some(Address { start: start.cast(), len: len as usize })
    }

    /// The goal of a send from this Unix socket that has just had to wait. None if the address plays no part in it.
    pub(super) fn goal(self, fd: c_int) -> Option<Goal> {
        if query::number(fd, libc::SO_TYPE) != Some(libc::SOCK_DGRAM) {
            return None;
        }
        let (_, sender) = query::identity(fd)?;
        // SAFETY: as promised to `new`.
        let address = unsafe { std::slice::from_raw_parts(self.start, self.len.min(size_of::<libc::sockaddr_un>())) };
        let name = address.get(size_of::<libc::sa_family_t>()..)?;
        let receiver = if *name.first()? == 0 {
            // Where the kernel does not say which namespace a socket is in, only that socket is known to be in it.
            let scope = query::network_namespace(fd).ok_or(sender);
            Receiver::Abstract(BuildHasherDefault::<DefaultHasher>::new().hash_one((scope, name)))
        } else {
            let mut path = [0; size_of::<libc::sockaddr_un>()];
            path[..name.len()].copy_from_slice(name);
            Receiver::Path(query::identity_at(CStr::from_bytes_until_nul(&path).ok()?)?)
        };
        Some(if query::room_to_send(fd)? > 0 { Goal::Room(receiver) } else { Goal::BufferAndRoom { sender, receiver } })
    }
}
