//! `poll`, `select` and epoll. A timeout is only checked, since the waiting is done above.

use std::ffi::c_int;

use libc::{epoll_event, pollfd, timespec};
use rustix::event::PollFlags;
use rustix::io::{Errno, Result};

use super::{Real, memory};
use crate::fd::sim::kernel::Kernel;
use crate::fd::sim::net::{Change, FileId, Subscription};
use crate::fd::sim::waiting::flags;
use crate::sched::sim::Escape;

fn readiness(kernel: &mut Kernel, fd: c_int, wanted: PollFlags, function: &'static str) -> Result<PollFlags> {
    if let Some(file) = kernel.numbers.file(fd) {
        return Ok(kernel.net.readiness(file, wanted));
    }
    match Real::of(fd) {
        Real::NotOpen => Ok(PollFlags::NVAL),
        Real::Storage => Ok(wanted & (PollFlags::IN | PollFlags::RDNORM | PollFlags::OUT | PollFlags::WRNORM)),
        Real::Outside => Err(kernel.refuse(Escape::Io(function))),
    }
}

unsafe fn check_timeout(timeout: *const timespec) -> Result<()> {
    // SAFETY: as the caller promises.
    match unsafe { timeout.as_ref() } {
        None | Some(timespec { tv_sec: 0.., tv_nsec: 0..1_000_000_000 }) => Ok(()),
        Some(_) => Err(Errno::INVAL),
    }
}

pub(super) unsafe fn poll(
    kernel: &mut Kernel,
    first: *mut pollfd,
    count: usize,
    timeout: *const timespec,
) -> Result<usize> {
    let mut ready = 0;
    // SAFETY: as the caller promises.
    unsafe {
        check_timeout(timeout)?;
        for index in 0..count {
            let entry = first.wrapping_add(index).as_mut().ok_or(Errno::FAULT)?;
            let found = if entry.fd < 0 {
                PollFlags::empty()
            } else {
                readiness(kernel, entry.fd, flags(entry.events), "poll")?
            };
            entry.revents = found.bits() as _;
            ready += usize::from(!found.is_empty());
        }
    }
    Ok(ready)
}

pub(super) unsafe fn select(
    kernel: &mut Kernel,
    count: c_int,
    sets: [*mut u64; 3],
    timeout: *const timespec,
) -> Result<usize> {
    /// What puts a descriptor in each set.
    const REPORTED: [PollFlags; 3] = [
        PollFlags::IN.union(PollFlags::HUP).union(PollFlags::ERR),
        PollFlags::OUT.union(PollFlags::ERR),
        PollFlags::PRI,
    ];
    let count = usize::try_from(count).map_err(|_| Errno::INVAL)?;
    if count > libc::FD_SETSIZE {
        return Err(kernel.refuse(Escape::NotSimulated("`select` with more than `FD_SETSIZE` descriptors")));
    }
    let mut not_ready = Vec::new();
    let mut ready = 0;
    // SAFETY: as the caller promises, a set that is not null has a bit for each descriptor.
    unsafe {
        check_timeout(timeout)?;
        for (set, reported) in sets.into_iter().zip(REPORTED).filter(|(set, _)| !set.is_null()) {
            for fd in (0..count).filter(|fd| *set.add(fd / 64) >> (fd % 64) & 1 == 1) {
                match readiness(kernel, fd as c_int, reported, "select")? {
                    PollFlags::NVAL => return Err(Errno::BADF),
                    found if found.intersects(reported) => ready += 1,
                    _ => not_ready.push((set, fd)),
                }
            }
        }
        // Only now, since a call that fails leaves the sets alone.
        for (set, fd) in not_ready {
            *set.add(fd / 64) &= !(1 << (fd % 64));
        }
    }
    Ok(ready)
}

/// `epoll_ctl`. None if neither descriptor is simulated.
pub(super) unsafe fn change_set(
    kernel: &mut Kernel,
    set: c_int,
    operation: c_int,
    member: c_int,
    event: *const epoll_event,
) -> Option<Result<usize>> {
    let (set, file) = match (kernel.numbers.file(set), kernel.numbers.file(member)) {
        (None, None) => return None,
        (Some(set), Some(file)) => (set, file),
        (simulated_set, _) => {
            return Some(Err(match Real::of(if simulated_set.is_some() { member } else { set }) {
                Real::NotOpen => Errno::BADF,
                Real::Storage if simulated_set.is_some() => Errno::PERM,
                _ => kernel.refuse(Escape::Io("epoll_ctl")),
            }));
        }
    };
    // SAFETY: as the caller promises.
    let subscription =
        || unsafe { memory::get(event) }.map(|event| Subscription { events: event.events, data: event.u64 });
    let change = match operation {
        libc::EPOLL_CTL_ADD => subscription().map(Change::Add),
        libc::EPOLL_CTL_MOD => subscription().map(Change::Modify),
        libc::EPOLL_CTL_DEL => Ok(Change::Remove),
        _ => Err(Errno::INVAL),
    };
    Some(change.and_then(|change| kernel.net.change_set(set, file, member, change)).map(|()| 0))
}

/// `epoll_wait`.
pub(super) unsafe fn take_events(
    kernel: &mut Kernel,
    set: FileId,
    first: *mut epoll_event,
    most: c_int,
) -> Result<usize> {
    if most <= 0 {
        return Err(Errno::INVAL);
    }
    let events = kernel.net.take_events(set, most as usize)?;
    for (index, Subscription { events, data }) in events.iter().enumerate() {
        // SAFETY: as the caller promises.
        unsafe { memory::put(first.wrapping_add(index), epoll_event { events: *events, u64: *data }) }?;
    }
    Ok(events.len())
}
