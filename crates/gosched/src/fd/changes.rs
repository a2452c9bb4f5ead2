//! Keeping the cache up to date. The hooks report here each change that they see, on any thread.

#![forbid(unsafe_code)]

use std::ffi::c_int;

use super::cache::{Descriptor, Facts};
use super::interrupt::dead;
use super::interrupt::history::{History, Origin};
use super::line::Line;
use super::policy::short_read;
use super::waiters::{queues, tasks};
use super::{Direction, query};
use crate::sched::{self, G, Section, as_thread, keeping_errno};

fn forget(fd: c_int, facts: Facts) {
    if let Some(descriptor) = Descriptor::find(fd) {
        descriptor.forget(facts);
    }
}

/// The number is about to stop naming its file, or just has.
#[inline]
pub(crate) fn closing(fd: c_int) {
    if let Some(descriptor) = Descriptor::find(fd) {
        let known = descriptor.known();
        let is_queued = known.contains(Facts::QUEUED);
        let may_have_waiters = known.contains(Facts::REGISTERED)
            || known.contains(Facts::WATCHED)
            || is_queued
            || descriptor.waiters.any();
        descriptor.forget_file();
        descriptor.history.clear(fd);
        descriptor.mark_cache.clear();
        if may_have_waiters {
            wake_if_safe(|section| {
                descriptor.waiters.end_all_waits(section);
                if is_queued {
                    queues::end_waits_on(section, fd);
                }
            });
        }
    }
}

/// A hook has seen this socket made, or fail to be.
pub(super) fn opened(fd: c_int, origin: Origin) {
    if let Some(descriptor) = Descriptor::get(fd) {
        descriptor.history.clear(fd);
        descriptor.mark_cache.clear();
        descriptor.history.set_origin(origin);
    }
}

#[inline(never)]
fn wake_if_safe(wake: impl FnOnce(&Section)) {
    // A `vfork` child shares our memory but not our descriptors. A signal handler may have interrupted the lock's holder.
    if (sched::is_first_process() || tasks::has_watched_here()) && !G::current().is_in_runtime() {
        keeping_errno(|| as_thread(|| wake(&Section::enter())));
    }
}

/// `dup2` or `dup3` has returned `result`, which is passed on.
pub(crate) fn replaced(from: c_int, result: c_int) -> c_int {
    if result != from {
        closing(result);
        duplicated(from, result);
    }
    result
}

/// A duplicate shares the low-water mark, and an accepted socket starts with its listener's.
pub(super) fn inherit_low_water_mark(from: c_int, to: c_int) {
    if Descriptor::find(from).is_some_and(|original| original.known().contains(Facts::LOW_WATER_MARK))
        && let Some(descriptor) = Descriptor::get(to)
    {
        descriptor.learn(Facts::LOW_WATER_MARK);
    }
}

/// A call that duplicates `from` to a new number has returned `result`, which is passed on.
pub(crate) fn duplicated(from: c_int, result: c_int) -> c_int {
    if result >= 0 {
        let original = Descriptor::find(from).filter(|original| !original.history.is_duplicated());
        History::note_duplicate(from, result);
        if let Some(original) = original.filter(|original| original.waiters.any()) {
            // Those that wait already must move to the queue in which calls on the copy will look for them.
            let lines = Line::Readers.bit() | Line::Writers.bit();
            wake_if_safe(|_| original.waiters.wake_next(libc::POLLIN | libc::POLLOUT, lines));
        }
        dead::note_duplicate(from, result);
        inherit_low_water_mark(from, result);
    }
    result
}

/// `socketpair` has made this socket, with `SOCK_NONBLOCK`.
pub(crate) fn opened_as_non_blocking_pair(fd: c_int) {
    opened(fd, Origin::NonBlockingPair);
}

/// The descriptor may have been switched between blocking and non-blocking.
pub(crate) fn mode_set(fd: c_int) {
    forget(fd, Facts::BLOCKS);
}

/// `setsockopt` has succeeded.
pub(crate) fn option_set(fd: c_int, level: c_int, name: c_int) {
    match (level, name) {
        (libc::IPPROTO_TCP, libc::TCP_ULP) => {
            if let Some(descriptor) = Descriptor::find(fd) {
                short_read::note_upper_layer(descriptor);
            }
        }
        (libc::SOL_SOCKET, libc::SO_RCVTIMEO) => forget(fd, Facts::timeout(Direction::Read)),
        (libc::SOL_SOCKET, libc::SO_SNDTIMEO) => forget(fd, Facts::timeout(Direction::Write)),
        (libc::SOL_SOCKET, libc::SO_RCVLOWAT) if query::number(fd, name) == Some(1) => {
            forget(fd, Facts::LOW_WATER_MARK);
        }
        (libc::SOL_SOCKET, libc::SO_RCVLOWAT) => {
            if let Some(descriptor) = Descriptor::get(fd) {
                descriptor.learn(Facts::LOW_WATER_MARK);
            }
        }
        _ => {}
    }
}
