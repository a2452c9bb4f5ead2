//! The lock or the descriptor that a goroutine waits on.

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use super::Dump;
use crate::GoroutineId;

/// What a wait is on, where its reason and its place leave that open.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Lock { address: usize, holder: Option<GoroutineId> },
    Descriptor { fd: i32, end: End },
}

/// What is known of where a descriptor leads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum End {
    Peer(SocketAddr),
    /// A listener, or a socket that is not connected.
    Bound(SocketAddr),
    /// A Unix socket, with the name of either end.
    Unix(Option<PathBuf>),
    NoSocket,
}

impl Subject {
    pub(super) fn peer(&self) -> Option<SocketAddr> {
        if let Subject::Descriptor { end: End::Peer(peer), .. } = *self { Some(peer) } else { None }
    }
}

#[cfg(goroutines)]
pub(super) fn find(dump: &Dump) -> HashMap<GoroutineId, Subject> {
    let awaited = super::holders::awaited_locks(dump);
    // Reading stacks takes more stack than a small goroutine has.
    let holders = crate::grow_stack(256 << 10, 1 << 20, || super::holders::guess(dump, &awaited));
    let locks =
        awaited.iter().map(|(&id, &address)| (id, Subject::Lock { address, holder: holders.get(&address).copied() }));
    let descriptors = dump.goroutines().iter().filter_map(|goroutine| {
        let fd = goroutine.descriptor()?;
        Some((goroutine.id(), Subject::Descriptor { fd, end: end_of(fd) }))
    });
    locks.chain(descriptors).collect()
}

/// Without goroutines, waits on locks and descriptors are the system's, and we do not see them.
#[cfg(not(goroutines))]
pub(super) fn find(_: &Dump) -> HashMap<GoroutineId, Subject> {
    HashMap::new()
}

#[cfg(goroutines)]
fn end_of(fd: i32) -> End {
    use std::mem::ManuallyDrop;
    use std::os::fd::FromRawFd;

    // SAFETY: neither is dropped, and they are only asked for addresses, which is harmless even if the number has been
    // closed or reused. Each fails for a socket of the other family.
    let (internet, unix) = unsafe {
        (
            ManuallyDrop::new(std::net::TcpStream::from_raw_fd(fd)),
            ManuallyDrop::new(std::os::unix::net::UnixStream::from_raw_fd(fd)),
        )
    };
    if let Ok(end) = internet.peer_addr().map(End::Peer).or_else(|_| internet.local_addr().map(End::Bound)) {
        return end;
    }
    let Ok(own) = unix.local_addr() else { return End::NoSocket };
    let mut ends = unix.peer_addr().into_iter().chain([own]);
    End::Unix(ends.find_map(|end| end.as_pathname().map(PathBuf::from)))
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::Lock { address, holder: None } => write!(f, "the lock at {address:#x}"),
            Subject::Lock { address, holder: Some(holder) } => {
                write!(f, "the lock at {address:#x}, probably held by goroutine {holder}")
            }
            Subject::Descriptor { fd, end } => match end {
                End::Peer(peer) => write!(f, "descriptor {fd}, peer {peer}"),
                End::Bound(address) => write!(f, "descriptor {fd}, bound to {address}"),
                End::Unix(Some(path)) => write!(f, "descriptor {fd}, Unix socket {path:?}"),
                End::Unix(None) => write!(f, "descriptor {fd}, a Unix socket"),
                End::NoSocket => write!(f, "descriptor {fd}"),
            },
        }
    }
}
