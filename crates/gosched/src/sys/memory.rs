//! Mappings for stacks.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use super::raw::syscall;
use super::text::read_numbers;

const MADV_GUARD_INSTALL: usize = 102;

pub(crate) fn page_size() -> usize {
    // Asking libc takes longer than the rest of the arithmetic on a new slot.
    static BYTES: AtomicUsize = AtomicUsize::new(0);
    if BYTES.load(Relaxed) == 0 {
        BYTES.store(rustix::param::page_size(), Relaxed);
    }
    BYTES.load(Relaxed)
}

/// How many more bytes the process may map.
pub(crate) struct Room {
    pub(crate) in_all: usize,
    /// Stacks can wait, but a failed `malloc` aborts, so they leave it an eighth of the limit.
    pub(crate) for_stacks: usize,
}

/// The room that `ulimit -v` and `ulimit -d` leave, or None if neither is set. It asks the kernel, because trying a
/// mapping would take the room for a moment.
pub(crate) fn room() -> Option<Room> {
    const MOST_LEFT: usize = 512 << 20;
    let limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    if limits == [None, None] {
        return None;
    }
    let [mapped, _, _, _, _, data] = read_numbers(c"/proc/self/statm")?;
    let rooms = limits.into_iter().zip([mapped, data]).filter_map(|(limit, pages)| {
        let in_all = (limit? as usize).saturating_sub(pages as usize * page_size());
        Some(Room { in_all, for_stacks: in_all.saturating_sub((limit? as usize / 8).min(MOST_LEFT)) })
    });
    rooms.min_by_key(|room| room.for_stacks)
}

/// Address space that takes memory only where it is touched.
pub(crate) struct Mapping(Range<usize>);

impl Mapping {
    pub(crate) fn new(bytes: usize) -> io::Result<Mapping> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::STACK;
        // SAFETY: a new anonymous mapping overlaps nothing, and the advice changes no contents.
        let start = unsafe {
            let start = mm::mmap_anonymous(null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, flags)?;
            // It fails only where there are no huge pages to decline.
            let _ = mm::madvise(start, bytes, Advice::LinuxNoHugepage);
            start as usize
        };
        Ok(Mapping(start..start + bytes))
    }

    pub(crate) fn range(&self) -> Range<usize> {
        self.0.clone()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: we own the range. Unmapping fails only at the limit on mappings, and then the pages still go back.
        unsafe {
            if mm::munmap(self.0.start as *mut c_void, self.0.len()).is_err() {
                let _ = discard(self.range());
            }
        }
    }
}

/// Gives the pages back, so that they read as zeros. Fails if the program has locked them in memory.
///
/// # Safety
/// The range must be ours and out of use.
pub(crate) unsafe fn discard(range: Range<usize>) -> io::Result<()> {
    // SAFETY: as the caller promises.
    Ok(unsafe { mm::madvise(range.start as *mut c_void, range.len(), Advice::LinuxDontNeed) }?)
}

/// Makes the range fault, or stop faulting, at the price of splitting its mapping.
///
/// # Safety
/// The range must be ours and hold nothing.
pub(crate) unsafe fn protect(range: Range<usize>, faults: bool) -> io::Result<()> {
    let access = if faults { MprotectFlags::empty() } else { MprotectFlags::READ | MprotectFlags::WRITE };
    // SAFETY: as the caller promises.
    Ok(unsafe { mm::mprotect(range.start as *mut c_void, range.len(), access) }?)
}

/// Makes the range fault by marking its page-table entries, which splits no mapping. Needs Linux 6.13.
///
/// # Safety
/// The range must be ours and hold nothing.
pub(crate) unsafe fn mark_guard(range: Range<usize>) -> io::Result<()> {
    // SAFETY: as the caller promises.
    match unsafe { syscall(libc::SYS_madvise, [range.start, range.len(), MADV_GUARD_INSTALL]) } {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error as i32)),
    }
}

/// Whether a slot's guard has been put in place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Guards {
    Marked,
    Missing,
}

/// Does [`mark_guard`] for each of `guards`, and faults each of `pages` in, with two system calls in all. Needs
/// Linux 6.15, and no seccomp filter.
///
/// # Safety
/// All the ranges must be ours, and the guards must hold nothing.
pub(crate) unsafe fn guard_and_populate(guards: &[libc::iovec], pages: &[libc::iovec]) -> Guards {
    const PIDFD_SELF: isize = -10_000;
    let advise = |ranges: &[libc::iovec], advice: usize| {
        let arguments = [PIDFD_SELF as usize, ranges.as_ptr() as usize, ranges.len(), advice, 0];
        // SAFETY: as the caller promises. Faulting a page in does not change it.
        unsafe {
            syscall(libc::SYS_process_madvise, arguments) as usize == ranges.iter().map(|r| r.iov_len).sum::<usize>()
        }
    };
    let outcome = super::seccomp::unless_filtered(|| {
        if !advise(guards, MADV_GUARD_INSTALL) {
            return Guards::Missing;
        }
        advise(pages, libc::MADV_POPULATE_WRITE as usize);
        Guards::Marked
    });
    outcome.unwrap_or(Guards::Missing)
}

/// Whether [`mark_guard`] takes effect. An emulator may accept the advice and ignore it.
pub(crate) fn guard_marks_work() -> bool {
    let Ok(page) = Mapping::new(page_size()) else { return false };
    // SAFETY: the page is ours and empty. The kernel reads it as a path, and reports a fault instead of signalling.
    unsafe {
        mark_guard(page.range()).is_ok()
            && syscall(libc::SYS_faccessat, [libc::AT_FDCWD as usize, page.0.start, 0]) == -libc::EFAULT as isize
    }
}
