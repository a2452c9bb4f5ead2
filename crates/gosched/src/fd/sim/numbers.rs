//! Which descriptors are simulated.
//!
//! Each has the number of a real *placeholder* that leads nowhere. So no real file can get that number, and the real
//! kernel answers what does not concern the network, such as `fstat`.
//!
//! A goroutine that is abandoned never closes its descriptors, and a thousand seeds would use up the process's. We may
//! not close them either, since whoever shares one with it still could. So those numbers are *kept*: they stay open for
//! ever, never name a real file, and are used again by much later runs.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use rustix::io::{Errno, Result};

use super::net::FileId;
use crate::fd::cache::Descriptor;
use crate::fd::changes;
use crate::sched;
use crate::sys::raw;

/// For each number, the id of the table that has it or zero, plus [`KEPT`]. They order nothing: the real kernel orders
/// one use of a number before the next.
static OWNERS: [AtomicU32; 1 << 20] = [const { AtomicU32::new(0) }; _];

const KEPT: u32 = 1;

/// The kept numbers that no run has, oldest first.
static SPARE: Mutex<VecDeque<c_int>> = Mutex::new(VecDeque::new());

/// How many of those are left alone. So a socket that a static has carried into the next run is refused there, where it
/// would otherwise be taken for one of that run's own.
const RESTING: usize = 256;

/// One run's descriptors.
pub(super) struct Numbers {
    /// Even, and not zero.
    id: u32,
    entries: FxHashMap<c_int, Entry>,
}

struct Entry {
    file: FileId,
    lifetime: Lifetime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    Run,
    /// One of a non-blocking pair, with the other's number. It lives for the run unless it is duplicated.
    Paired(c_int),
    /// A static may go on using it, as Tokio does the pair through which it hears of signals. It is never kept.
    Process,
}

fn owner(fd: c_int) -> Option<&'static AtomicU32> {
    OWNERS.get(usize::try_from(fd).ok()?)
}

/// Whether the table with this id has the number.
pub(super) fn belongs_to(id: u32, fd: c_int) -> bool {
    owner(fd).is_some_and(|owner| owner.load(Relaxed) & !KEPT == id)
}

fn spare() -> MutexGuard<'static, VecDeque<c_int>> {
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The caller must own the descriptor.
pub(super) fn close_placeholder(fd: c_int) {
    // SAFETY: the call touches no memory.
    unsafe { raw::syscall(libc::SYS_close, [fd as usize]) };
}

/// Somebody who is not in the descriptor's run, if it has one, is about to close it. True if it must stay open.
#[inline]
pub(super) fn note_closing_from_outside(fd: c_int) -> bool {
    let Some(owner) = owner(fd).filter(|owner| owner.load(Relaxed) != 0) else { return false };
    // A `vfork` child shares our memory but not our descriptors.
    sched::is_first_process() && owner.fetch_update(Relaxed, Relaxed, |was| (was & KEPT == 0).then_some(0)).is_err()
}

/// Moves a new placeholder to a spare number that is at least `lowest`, if there is one. Gives its number.
pub(super) fn reuse_spare(placeholder: c_int, lowest: c_int) -> c_int {
    let mut spare = spare();
    let oldest = if spare.len() > RESTING && spare[0] >= lowest { spare.pop_front() } else { None };
    drop(spare);
    let Some(kept) = oldest else { return placeholder };
    // SAFETY: neither call touches memory, and both numbers are ours.
    unsafe {
        let closes_on_exec = raw::syscall(libc::SYS_fcntl, [placeholder as usize, libc::F_GETFD as usize]) != 0;
        let flags = if closes_on_exec { libc::O_CLOEXEC } else { 0 };
        if raw::syscall(libc::SYS_dup3, [placeholder as usize, kept as usize, flags as usize]) < 0 {
            return placeholder;
        }
    }
    close_placeholder(placeholder);
    kept
}

impl Numbers {
    pub(super) fn new() -> Numbers {
        static MADE: AtomicU32 = AtomicU32::new(0);
        Numbers { id: 2 + 2 * (MADE.fetch_add(1, Relaxed) % (1 << 30)), entries: FxHashMap::default() }
    }

    pub(super) fn id(&self) -> u32 {
        self.id
    }

    pub(super) fn file(&self, fd: c_int) -> Option<FileId> {
        if belongs_to(self.id, fd) { Some(self.entries.get(&fd)?.file) } else { None }
    }

    /// Has a placeholder name `file`. Gives the file that the number named before, if any.
    pub(super) fn insert(&mut self, fd: c_int, file: FileId) -> Result<Option<FileId>> {
        let owner = owner(fd).ok_or(Errno::MFILE)?;
        owner.store(self.id | owner.load(Relaxed) & KEPT, Relaxed);
        Ok(self.entries.insert(fd, Entry { file, lifetime: Lifetime::Run }).map(|earlier| earlier.file))
    }

    /// Each Tokio runtime duplicates the pair that the first one made.
    pub(super) fn note_duplicated(&mut self, fd: c_int) {
        let Some(&Entry { lifetime: Lifetime::Paired(other), .. }) = self.entries.get(&fd) else { return };
        self.set_lifetime(fd, Lifetime::Process);
        if self.entries.get(&other).is_some_and(|entry| entry.lifetime == Lifetime::Paired(fd)) {
            self.set_lifetime(other, Lifetime::Process);
        }
    }

    pub(super) fn set_lifetime(&mut self, fd: c_int, lifetime: Lifetime) {
        self.entries.entry(fd).and_modify(|entry| entry.lifetime = lifetime);
    }

    /// The number has come to name a real file.
    pub(super) fn forget(&mut self, fd: c_int) -> Option<FileId> {
        let file = self.file(fd)?;
        self.entries.remove(&fd);
        owner(fd)?.store(0, Relaxed);
        Some(file)
    }

    /// Gives the number up, and says which file it named.
    pub(super) fn close(&mut self, fd: c_int) -> Option<FileId> {
        let file = self.file(fd)?;
        self.entries.remove(&fd);
        if owner(fd)?.fetch_and(KEPT, Relaxed) & KEPT == 0 {
            close_placeholder(fd);
        } else {
            // Its holder has closed it, so it need not rest.
            spare().push_front(fd);
        }
        Some(file)
    }

    /// Has those that are still open be kept when this is dropped.
    pub(super) fn keep_for_later_runs(&mut self) {
        let abandoned = self.entries.iter().filter(|(_, entry)| entry.lifetime != Lifetime::Process);
        for owner in abandoned.filter_map(|(&fd, _)| owner(fd)) {
            let _ = owner.compare_exchange(self.id, self.id | KEPT, Relaxed, Relaxed);
        }
    }
}

impl Drop for Numbers {
    /// Those that are not kept become their holders' own real descriptors.
    fn drop(&mut self) {
        for (&fd, entry) in &self.entries {
            let release = |was| (was & !KEPT == self.id).then_some(was & KEPT);
            match owner(fd).and_then(|owner| owner.fetch_update(Relaxed, Relaxed, release).ok()) {
                Some(was) if was & KEPT != 0 && entry.lifetime != Lifetime::Process => {
                    changes::closing(fd);
                    spare().push_back(fd);
                }
                Some(_) => Descriptor::find(fd).map_or((), Descriptor::forget_file),
                None => {}
            }
        }
    }
}
