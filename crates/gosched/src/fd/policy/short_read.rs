//! `short_read`: after a TCP read that did not fill its buffer, the next read parks without trying first.
//!
//! Such a read has emptied the socket, so until the next event a try could only give `EAGAIN`. Skipping it saves one
//! system call in each request and reply.
//!
//! This holds only for plain TCP, which otherwise stops short only at urgent data or at the end, and the poller reports
//! both of those. A pipe also stops at the end of a packet, a Unix socket at passed descriptors, and the kernel's TLS
//! at a record.
//!
//! Gain: 1.10 on `echo` and 1.07 on `tcp_1`.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::fd::cache::{Descriptor, Facts};
use crate::fd::class::Class;
use crate::fd::query;
use crate::sched::policy::Policy;

/// One more than the count of events at which a read last emptied a socket, or zero. Its readers write it, and so does
/// whoever closes it. It orders nothing.
pub(in crate::fd) struct EmptiedAt(AtomicU64);

impl EmptiedAt {
    pub(in crate::fd) fn clear(&self) {
        self.0.store(0, Relaxed);
    }
}

/// Notes that a read which began at this count of events stopped short, or left nothing according to io_uring.
#[inline]
pub(in crate::fd) fn note(descriptor: &Descriptor, fd: c_int, events: u32) {
    let known = descriptor.known();
    if known.contains(Facts::DRAINS) {
        descriptor.emptied_at.0.store(u64::from(events) + 1, Relaxed);
    } else if known.contains(Facts::REGISTERED) && !known.contains(Facts::ASKED_IF_DRAINS) && events > 1 {
        // Not at the first event, since many connections see only one.
        ask_if_drains(descriptor, fd);
    }
}

/// With the policy off no socket is ever found to drain, so a read does not have to test the switch.
#[inline(never)]
fn ask_if_drains(descriptor: &Descriptor, fd: c_int) {
    descriptor.learn(Facts::ASKED_IF_DRAINS);
    if Policy::ShortRead.is_on() && descriptor.known_class() == Some(Class::Tcp) && !query::has_upper_layer(fd) {
        descriptor.learn(Facts::DRAINS);
    }
}

/// Notes that a protocol such as the kernel's TLS has been put on top of the socket.
pub(in crate::fd) fn note_upper_layer(descriptor: &Descriptor) {
    descriptor.forget(Facts::ASKED_IF_DRAINS | Facts::DRAINS);
    descriptor.emptied_at.clear();
}

/// Whether anything that there is to read has an event still on its way, so that a reader can park without trying.
#[inline]
pub(in crate::fd) fn is_empty_at(descriptor: &Descriptor, events: u32) -> bool {
    descriptor.emptied_at.0.load(Relaxed) == u64::from(events) + 1 && !descriptor.waiters.has_seen_more_than_data()
}
