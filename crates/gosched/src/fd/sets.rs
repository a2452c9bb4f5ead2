//! A program's own epoll sets, which a new member can make unfit to be in the poller.
//!
//! A goroutine waits for such a set by nesting it in the poller's. That would take events from a member that reports
//! each only once. And the kernel limits the paths to a file through nested sets, so it may refuse an addition that it
//! would allow a thread. In both cases the set leaves the poller, and its waits become real calls.

use std::ffi::{c_int, c_void};

use super::cache::Descriptor;
use super::class::Class;
use super::{failure, waiters};
use crate::sched::{self, G, keeping_errno};

/// Adds `member` to a set that has been waited for, and gives the raw result. None if the call is libc's to make.
///
/// # Safety
/// The arguments must be valid for epoll_ctl(2).
pub(crate) unsafe fn add_member(set: c_int, member: c_int, event: *mut c_void) -> Option<isize> {
    let is_awaited = awaited_numbers(set).next().is_some();
    if !is_awaited {
        return None;
    }
    if !keeping_errno(|| Class::of(member)).parks(libc::POLLIN) {
        make_opaque(set);
    }
    // SAFETY: as the caller promises.
    let result = unsafe { kernel!(SYS_epoll_ctl, set, libc::EPOLL_CTL_ADD, member, event) };
    if result == failure(libc::EINVAL) || result == failure(libc::ELOOP) {
        make_opaque(set);
        return None;
    }
    Some(result)
}

/// The numbers under which hooks have waited for the set. Tokio, for one, waits on one and adds through a duplicate.
fn awaited_numbers(set: c_int) -> impl Iterator<Item = (c_int, &'static Descriptor)> {
    let duplicate = Descriptor::find(set).and_then(|descriptor| descriptor.history.duplicate());
    let numbers = std::iter::once(set).chain(duplicate).filter_map(|fd| Some((fd, Descriptor::find(fd)?)));
    numbers.filter(|(_, descriptor)| descriptor.known_class() == Some(Class::Set))
}

#[cold]
fn make_opaque(set: c_int) {
    // A child of `fork` shares the poller with its parent. A signal handler may have interrupted a lock's holder.
    if !sched::is_first_process() || G::current().is_in_runtime() {
        return;
    }
    for (fd, descriptor) in awaited_numbers(set) {
        descriptor.set_class(Class::OpaqueSet);
        keeping_errno(|| waiters::unregister(fd, descriptor));
    }
}
