//! `epoll_ctl`, which can make a program's own epoll set unfit to be in the poller.
//!
//! A goroutine waits for such a set by nesting it in the poller's. That would take events from a member that reports
//! each only once. And the kernel limits the paths to a file through nested sets, so it may refuse an addition that it
//! would allow a thread. In both cases the set leaves the poller, and its waits become real calls.

use std::ffi::{c_int, c_void};

use super::class::Class;
use super::descriptor::Descriptor;
use super::{failure, watch};
use crate::hooks::{keeping_errno, to_libc};
use crate::sched::{self, G};
use crate::sys::real::real;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn epoll_ctl(set: c_int, operation: c_int, member: c_int, event: *mut c_void) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    let control =
        || unsafe { real!(epoll_ctl(c_int, c_int, c_int, *mut c_void) -> c_int)(set, operation, member, event) };
    if operation != libc::EPOLL_CTL_ADD || awaited_numbers(set).next().is_none() {
        return control();
    }
    if !keeping_errno(|| Class::of(member)).parks(libc::POLLIN) {
        make_opaque(set);
    }
    // SAFETY: the arguments are the caller's.
    let result = unsafe { kernel!(SYS_epoll_ctl, set, operation, member, event) };
    if result != failure(libc::EINVAL) && result != failure(libc::ELOOP) {
        return to_libc(result) as c_int;
    }
    make_opaque(set);
    control()
}

/// The numbers under which hooks have waited for the set. Tokio, for one, waits on one and adds through a duplicate.
fn awaited_numbers(set: c_int) -> impl Iterator<Item = (c_int, &'static Descriptor)> {
    let twin = Descriptor::find(set).and_then(|descriptor| descriptor.history.twin());
    let numbers = std::iter::once(set).chain(twin).filter_map(|fd| Some((fd, Descriptor::find(fd)?)));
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
        keeping_errno(|| watch::unregister(fd, descriptor));
    }
}
