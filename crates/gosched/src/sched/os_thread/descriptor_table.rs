//! Threads that have left the process's table of descriptors, by `unshare` or `close_range`.
//!
//! In such a thread a number may name another file than it does for everybody else. So it uses neither the descriptor
//! cache nor a poller, and opens no descriptor of ours. It may still have to wake a thread that sleeps on one of our
//! eventfds, or drop one of our descriptors. A helper thread that has stayed in the shared table does those for it.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};

use super::helpers;
use super::lineage::Lineage;
use crate::sched::{G, as_thread, is_forked};
use crate::sys::clock::Time;
use crate::sys::{futex, raw};

/// Whether any thread has left. A thread that leaves writes it, before it starts any other.
static HAS_ANY_LEFT: AtomicBool = AtomicBool::new(false);

/// The process in which the helper runs, or zero. The first thread to leave writes it.
static HELPERS_PROCESS: AtomicU32 = AtomicU32::new(0);

/// How far the one request has got. Its maker writes every state but [`DONE`], which the helper writes.
static STATE: AtomicU32 = AtomicU32::new(FREE);
const FREE: u32 = 0;
const CLAIMED: u32 = 1;
const SIGNAL: u32 = 2;
const CLOSE: u32 = 3;
const DONE: u32 = 4;

/// The descriptor that the request is about. Its maker writes it.
static SUBJECT: AtomicI32 = AtomicI32::new(-1);

/// Whether the caller's thread has left the shared table.
#[inline]
pub(crate) fn has_left() -> bool {
    HAS_ANY_LEFT.load(Relaxed) && Lineage::has_own_descriptors()
}

/// Whether a call that unshares the table would part the caller from other threads of ours. The kernel does nothing for
/// a thread that is alone, and a child process has a table and no runtime of its own.
pub(crate) fn would_leave() -> bool {
    if G::current().is_in_runtime() || is_forked() {
        return false;
    }
    // The directory has a link for each thread, and two of its own.
    let is_alone = rustix::fs::stat(c"/proc/self/task").is_ok_and(|tasks| tasks.st_nlink == 3);
    !is_alone
}

/// Starts the helper, unless it runs already. The first thread to leave must do this while it is in the shared table.
pub(crate) fn prepare_to_leave() -> io::Result<()> {
    static STARTING: Mutex<()> = Mutex::new(());
    as_thread(|| {
        let _starting = STARTING.lock();
        if HELPERS_PROCESS.load(Relaxed) == 0 {
            helpers::spawn(c"gosched-files", serve_requests)?;
            HELPERS_PROCESS.store(std::process::id(), Relaxed);
        }
        Ok(())
    })
}

/// Notes that the caller has just left. A goroutine must not have been able to switch since.
pub(crate) fn note_leaving() {
    HAS_ANY_LEFT.store(true, Relaxed);
    Lineage::note_own_descriptors();
}

/// A descriptor of ours in the shared table, which any thread may signal or drop.
pub(crate) struct SharedDescriptor(ManuallyDrop<OwnedFd>);

impl SharedDescriptor {
    pub(crate) fn new(descriptor: OwnedFd) -> SharedDescriptor {
        SharedDescriptor(ManuallyDrop::new(descriptor))
    }

    /// Adds one to an eventfd, whose counter cannot fill up in any process's lifetime.
    pub(crate) fn signal(&self) {
        if has_left() {
            as_thread(|| ask_helper(SIGNAL, self.0.as_raw_fd()));
        } else {
            signal(self.0.as_raw_fd());
        }
    }
}

/// The result is only for threads that have not left.
impl AsFd for SharedDescriptor {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for SharedDescriptor {
    fn drop(&mut self) {
        if has_left() {
            as_thread(|| ask_helper(CLOSE, self.0.as_raw_fd()));
        } else {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}

fn signal(fd: RawFd) {
    // SAFETY: a `SharedDescriptor` keeps it open until we have returned, and the caller is in the shared table.
    let event = unsafe { BorrowedFd::borrow_raw(fd) };
    let _ = rustix::io::write(event, &1u64.to_ne_bytes());
}

/// Returns once the helper has carried out `action`, since the descriptor may be closed straight afterwards.
#[cold]
fn ask_helper(action: u32, fd: RawFd) {
    // The helper has not come along to a child of `fork`, and nor has anybody who waits on our descriptors.
    if HELPERS_PROCESS.load(Relaxed) != std::process::id() {
        return;
    }
    // Acquire pairs with the release of `FREE` below.
    while STATE.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_err() {
        raw::yield_cpu();
    }
    SUBJECT.store(fd, Relaxed);
    // Pairs with the acquire in `serve_requests`.
    STATE.store(action, Release);
    futex::wake(&STATE);
    // Pairs with the release of `DONE`.
    while STATE.load(Acquire) != DONE {
        futex::wait(&STATE, action, Time::NEVER);
    }
    STATE.store(FREE, Release);
}

fn serve_requests() {
    loop {
        // Pairs with the release of the action in `ask_helper`.
        match STATE.load(Acquire) {
            SIGNAL => signal(SUBJECT.load(Relaxed)),
            // SAFETY: the `SharedDescriptor` that owned it is being dropped.
            CLOSE => drop(unsafe { OwnedFd::from_raw_fd(SUBJECT.load(Relaxed)) }),
            idle => {
                futex::wait(&STATE, idle, Time::NEVER);
                continue;
            }
        }
        // Pairs with the acquire in `ask_helper`.
        STATE.store(DONE, Release);
        futex::wake(&STATE);
    }
}
