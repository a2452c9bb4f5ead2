//! Waiting for a descriptor's events as a stackless goroutine, with no stack to keep a waiter on.
//!
//! Every system call that [`crate::io`] makes is in this file.

use std::ffi::c_int;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use super::{Interest, Join, WaitData};
use crate::fd::cache::{Descriptor, Facts};
use crate::fd::line::Line;
use crate::fd::policy::short_read;
use crate::fd::{changes, query, sim};
use crate::sched::stackless::Rouser;
use crate::sched::{self, Section, Wait, WaitNode, WaitReason, Waiter, process_id};
use crate::sys::clock::Time;

/// The process that last made a [`Watch`], which may have no scheduler or be a forked child. It orders nothing.
static WATCHER: AtomicU32 = AtomicU32::new(0);

/// Whether this very process has made a [`Watch`]. It costs a system call.
pub(in crate::fd) fn has_watched_here() -> bool {
    WATCHER.load(Relaxed) == std::process::id()
}

/// What a task can wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Want {
    Read,
    Write,
    HangUp,
}

impl Want {
    /// What to ask `poll` for.
    fn events(self) -> i16 {
        match self {
            Want::Read => libc::POLLIN | libc::POLLRDHUP,
            Want::Write => libc::POLLOUT,
            Want::HangUp => libc::POLLRDHUP,
        }
    }
}

/// One file, by the number that it had when this was made.
#[derive(Clone, Copy)]
pub(crate) struct Watch {
    descriptor: &'static Descriptor,
    fd: c_int,
    closings: u32,
}

impl Watch {
    pub(crate) fn new(fd: BorrowedFd<'_>) -> io::Result<Watch> {
        let fd = fd.as_raw_fd();
        if sim::cannot_wait_for(fd) {
            return Err(io::Error::other("a simulation cannot wait for a descriptor that was made outside it"));
        }
        let descriptor = Descriptor::get(fd).ok_or_else(|| {
            io::Error::other(format!("descriptor {fd} is too high to wait for, or not in the process's shared table"))
        })?;
        let process = process_id();
        if WATCHER.load(Relaxed) != process {
            WATCHER.store(process, Relaxed);
        }
        // What is known may be of another file, which was closed where no hook saw it.
        descriptor.forget(Facts::REGISTERED | Facts::ASKED_IF_DRAINS | Facts::DRAINS);
        descriptor.emptied_at.clear();
        descriptor.learn(Facts::WATCHED);
        Ok(Watch { descriptor, fd, closings: descriptor.waiters.closings() })
    }

    pub(crate) fn set_non_blocking(&self) -> io::Result<()> {
        let on: c_int = 1;
        // SAFETY: the request reads one integer.
        let result = unsafe { kernel!(SYS_ioctl, self.fd, libc::FIONBIO, &raw const on) };
        changes::mode_set(self.fd);
        to_result(result).map(drop)
    }

    /// The count of events. Read it before each try, and wait with it if the try finds nothing.
    #[inline]
    pub(crate) fn events(&self) -> u32 {
        super::event_count(self.fd, self.descriptor)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.descriptor.waiters.closings() != self.closings
    }

    /// Asks the kernel whether a call would return at once, if only with an error.
    pub(crate) fn is_ready(&self, want: Want) -> bool {
        query::ready(self.fd, want.events()) != 0
    }

    /// False if none of the events so far has been a hang-up.
    #[inline]
    pub(crate) fn may_have_hung_up(&self) -> bool {
        self.descriptor.waiters.has_seen_more_than_data() || sched::sim::is_active()
    }

    /// Whether a read at this count of events is known to find nothing.
    #[inline]
    pub(crate) fn is_empty_at(&self, events: u32) -> bool {
        short_read::is_empty_at(self.descriptor, events)
    }

    #[inline]
    pub(crate) fn receive(&self, buffer: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
        sched::sim::scheduling_point();
        let events = self.events();
        // SAFETY: the buffer is ours.
        let len = to_result(unsafe { kernel!(SYS_recvfrom, self.fd, buffer.as_mut_ptr(), buffer.len(), 0, 0, 0) })?;
        if 0 < len && len < buffer.len() {
            short_read::note(self.descriptor, self.fd, events);
        }
        Ok(len)
    }

    #[inline]
    pub(crate) fn send(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        sched::sim::scheduling_point();
        // SAFETY: the kernel only reads the buffers, and an `IoSlice` is an `iovec`. Zero is valid for the rest of a header.
        to_result(unsafe {
            if let [only] = buffers {
                kernel!(SYS_sendto, self.fd, only.as_ptr(), only.len(), libc::MSG_NOSIGNAL, 0, 0)
            } else {
                let msg_iov = buffers.as_ptr().cast_mut().cast();
                let msg_iovlen = buffers.len().min(libc::UIO_MAXIOV as usize);
                let header = libc::msghdr { msg_iov, msg_iovlen, ..std::mem::zeroed() };
                kernel!(SYS_sendmsg, self.fd, &raw const header, libc::MSG_NOSIGNAL)
            }
        })
    }

    #[inline]
    fn interest(&self, want: Want, seen: u32) -> Interest {
        Interest { seen, ..Interest::of(self.descriptor, self.fd, want.events(), Line::Others) }
    }
}

fn to_result(raw: isize) -> io::Result<usize> {
    usize::try_from(raw).map_err(|_| io::Error::from_raw_os_error(-raw as i32))
}

struct Entry {
    waiter: Waiter,
    node: WaitNode<WaitData>,
}

/// A place among a descriptor's waiters, which serves for one wait after another.
#[derive(Default)]
pub(crate) struct Place {
    /// Owned, as a box. It is on the heap so that leaking the place leaves nothing dangling.
    entry: Option<NonNull<Entry>>,
    /// Set while the entry holds a wait, which may have ended.
    joined: Option<&'static Descriptor>,
    in_simulation: sim::TaskWait,
}

// SAFETY: the entry is shared only under the descriptor's lock.
unsafe impl Send for Place {}

impl Place {
    /// Whether [`wait`](Self::wait) takes this waker. The poller may run no user's code, though a simulation's may.
    #[inline]
    pub(crate) fn accepts(waker: &Waker) -> bool {
        Rouser::is_behind(waker) || sched::sim::is_active()
    }

    /// Has `waker`, which it must [accept](Self::accepts), called at the first event after `seen` that concerns `want`,
    /// or when the descriptor is closed. It is ready if there has been any event already.
    pub(crate) fn wait(&mut self, watch: &Watch, want: Want, seen: u32, waker: &Waker) -> Poll<io::Result<()>> {
        if let Some(poll) = self.in_simulation.begin(watch.fd, want.events(), seen, waker) {
            return poll.map(Ok);
        }
        let interest = watch.interest(want, seen);
        if !interest.seems_registered() {
            register(&interest)?;
        }
        let waker = Rouser::for_poller(waker, watch.fd).expect("only a stackless goroutine waits in a place");
        let entry = *self.entry.get_or_insert_with(|| NonNull::from(Box::leak(Box::<Entry>::new_uninit())).cast());
        let section = Section::enter();
        self.leave_in(&section);
        let waiter = Waiter::for_task(waker, Wait::new(WaitReason::IoPoll, Time::NEVER));
        // SAFETY: the entry is in no list and holds nothing. It then stays put until `leave_in`.
        let join = unsafe {
            let entry = entry.as_ptr();
            (&raw mut (*entry).waiter).write(waiter);
            (&raw mut (*entry).node).write(interest.node(&(*entry).waiter, 0));
            interest.join(&section, &(*entry).node)
        };
        self.joined = Some(watch.descriptor);
        // A closer counts itself before it takes the lock that we have just had.
        if join == Join::MissedEvent || watch.is_closed() {
            self.leave_in(&section);
            return Poll::Ready(Ok(()));
        }
        Poll::Pending
    }

    /// Calls the wait off, if there is one.
    pub(crate) fn leave(&mut self) {
        self.in_simulation.cancel();
        if self.joined.is_some() {
            self.leave_in(&Section::enter());
        }
    }

    fn leave_in(&mut self, section: &Section) {
        let Some((descriptor, entry)) = self.joined.take().zip(self.entry) else { return };
        // SAFETY: the node is in this list or in none, and once we have held the lock nobody else uses the entry. Dropping
        // a stackless goroutine's waker runs no user's code.
        unsafe {
            descriptor.waiters.remove(section, Line::Others, &entry.as_ref().node);
            entry.drop_in_place();
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.leave();
        if let Some(entry) = self.entry {
            // SAFETY: it is the box that `wait` leaked, and holds nothing.
            drop(unsafe { Box::from_raw(entry.cast::<MaybeUninit<Entry>>().as_ptr()) });
        }
    }
}

#[cold]
fn register(interest: &Interest) -> io::Result<()> {
    interest.descriptor.look_up_class(interest.fd);
    interest.add_to_poller(0)?;
    if !interest.parks() {
        // Its events will do for us, but a blocking call on it must still not park.
        interest.descriptor.forget(Facts::REGISTERED);
    }
    // Finding that the number names a new file clears every fact.
    interest.descriptor.learn(Facts::WATCHED);
    Ok(())
}
