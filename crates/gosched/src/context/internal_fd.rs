//! Descriptors that a wait opens for itself, which the program does not know of.
//!
//! They count against the program's limit, so only a few may be open at once. A wait that gets none looks now and then.

#![forbid(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};

use crate::sched::os_thread::descriptor_table::{self, SharedDescriptor};

const MOST: u64 = 32;

/// Under a low limit, they take no more than one descriptor in this many.
const SHARE: u64 = 16;

/// How many are open. Whoever opens or closes one writes it. It guards no memory.
static OPEN: AtomicU64 = AtomicU64::new(0);

/// One of the count in [`OPEN`].
struct Counted;

impl Drop for Counted {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}

pub(crate) struct InternalFd {
    descriptor: SharedDescriptor,
    _counted: Counted,
}

impl InternalFd {
    /// None if there are too many already, the caller has a table of descriptors of its own, or `open` fails.
    pub(crate) fn open(open: impl FnOnce() -> Option<OwnedFd>) -> Option<InternalFd> {
        if descriptor_table::has_left() {
            return None;
        }
        let allowed = getrlimit(Resource::Nofile).current.map_or(MOST, |limit| MOST.min(limit / SHARE));
        OPEN.fetch_update(Relaxed, Relaxed, |count| if count < allowed { Some(count + 1) } else { None }).ok()?;
        let counted = Counted;
        Some(InternalFd { descriptor: SharedDescriptor::new(open()?), _counted: counted })
    }

    /// Adds one to an eventfd.
    pub(super) fn signal(&self) {
        self.descriptor.signal();
    }
}

impl AsFd for InternalFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
