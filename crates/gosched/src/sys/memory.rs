//! Mappings for stacks.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use super::clock::Time;
use super::heap;
use super::raw::syscall;
use super::spin::SpinLock;
use super::tally::Call;
use super::text::{read_numbers, read_pieces};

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

/// How many page faults the process has had.
pub(crate) fn page_faults() -> Option<u64> {
    // SAFETY: zero is a valid report, and the kernel writes one.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        let result = syscall(libc::SYS_getrusage, [libc::RUSAGE_SELF as usize, &raw mut usage as usize]);
        if result == 0 { Some(usage.ru_minflt as u64) } else { None }
    }
}

/// How many mappings the process may have.
pub(crate) fn most_mappings() -> usize {
    const DEFAULT: u64 = 65_530;
    let [limit] = read_numbers(c"/proc/sys/vm/max_map_count").unwrap_or([DEFAULT]);
    limit as usize
}

/// How many it has. The kernel formats a line for each.
pub(crate) fn count_mappings() -> Option<usize> {
    let mut lines = 0;
    read_pieces(c"/proc/self/maps", |piece| lines += piece.iter().filter(|&&byte| byte == b'\n').count())?;
    Some(lines)
}

/// Maps memory for stacks, and returns where.
///
/// # Safety
/// Whatever `placement` allows it to replace must be ours and out of use.
unsafe fn map(address: usize, bytes: usize, placement: MapFlags) -> io::Result<Range<usize>> {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::STACK | placement;
    // SAFETY: as the caller promises, and the advice changes no contents.
    unsafe {
        let start = mm::mmap_anonymous(address as *mut c_void, bytes, ProtFlags::READ | ProtFlags::WRITE, flags)?;
        // It fails only where there are no huge pages to decline.
        let _ = mm::madvise(start, bytes, Advice::LinuxNoHugepage);
        Ok(start as usize..start as usize + bytes)
    }
}

/// Addresses that the kernel gives only to those who ask for them by number: from 1 TiB to 8 TiB on x86-64.
///
/// It places other mappings downwards from near the top of the address space, or from a sixth of it if the stack's size
/// has no limit; in the legacy layout, upwards from a quarter or a third. It would come here only if no hole of the
/// right size were left in all the terabytes between.
fn secluded_addresses() -> Range<usize> {
    // SAFETY: it only reads the auxiliary vector. This entry points into the first stack, which is at the top.
    let top = (unsafe { libc::getauxval(libc::AT_RANDOM) } as usize).next_power_of_two();
    top / 128..top / 16
}

/// Where the next of those may go. Close together, mappings merge and share the upper page tables.
struct Secluded {
    vacated: heap::Vec<Range<usize>>,
    end_of_last: usize,
}

static SECLUDED: SpinLock<Secluded> = SpinLock::new(Secluded { vacated: heap::vec(), end_of_last: 0 });

/// Address space that takes memory only where it is touched.
pub(crate) struct Mapping(Range<usize>);

impl Mapping {
    pub(crate) fn new(bytes: usize) -> io::Result<Mapping> {
        // SAFETY: it replaces nothing.
        unsafe { map(0, bytes, MapFlags::empty()) }.map(Mapping)
    }

    /// A mapping in which a hole stays a hole.
    pub(crate) fn secluded(bytes: usize) -> Option<Mapping> {
        const RANDOM_ATTEMPTS: usize = 16;
        let addresses = secluded_addresses();
        let starts = addresses.start..addresses.end.checked_sub(bytes).filter(|&last| last > addresses.start)?;
        let mut secluded = SECLUDED.lock();
        if let Some(position) = secluded.vacated.iter().rposition(|range| range.len() == bytes)
            && let Some(mapping) = Mapping::exactly_at(secluded.vacated.swap_remove(position).start, bytes)
        {
            return Some(mapping);
        }
        let seed = (&raw const starts).addr() as u64 ^ Time::real().0;
        let mut random = fastrand::Rng::with_seed(seed);
        let next = Some(secluded.end_of_last).filter(|start| starts.contains(start));
        let elsewhere = (0..RANDOM_ATTEMPTS).map(|_| random.usize(starts.clone()) / page_size() * page_size());
        let mapping = next.into_iter().chain(elsewhere).find_map(|start| Mapping::exactly_at(start, bytes))?;
        secluded.end_of_last = mapping.0.end;
        Some(mapping)
    }

    fn exactly_at(start: usize, bytes: usize) -> Option<Mapping> {
        // SAFETY: it replaces nothing. The address is a hint, which the kernel follows if all of the range is free.
        let range = unsafe { map(start, bytes, MapFlags::empty()) }.ok()?;
        if range.start == start {
            return Some(Mapping(range));
        }
        // SAFETY: nobody knows of it.
        let _ = unsafe { unmap(range) };
        None
    }

    pub(crate) fn range(&self) -> Range<usize> {
        self.0.clone()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: we own the range. Unmapping fails only at the limit on mappings, and then the pages still go back.
        unsafe {
            if unmap(self.range()).is_err() {
                let _ = discard(self.range());
            } else if secluded_addresses().contains(&self.0.start) {
                SECLUDED.lock().vacated.push(self.range());
            }
        }
    }
}

/// # Safety
/// The range must be ours and out of use.
pub(crate) unsafe fn unmap(range: Range<usize>) -> io::Result<()> {
    Call::PageRelease.count();
    // SAFETY: as the caller promises.
    Ok(unsafe { mm::munmap(range.start as *mut c_void, range.len()) }?)
}

/// Puts fresh memory in the place of part of a [`Mapping`]. Unlike [`discard`], it frees page tables on every kernel.
///
/// # Safety
/// The range must be ours and out of use. After a failure it may be a hole.
pub(crate) unsafe fn remap(range: Range<usize>) -> io::Result<()> {
    Call::PageRelease.count();
    // SAFETY: as the caller promises.
    unsafe { map(range.start, range.len(), MapFlags::FIXED) }?;
    Ok(())
}

/// Turns part of a secluded [`Mapping`] into one mapping for each `stride`, with a hole of `gap` bytes below each. That
/// is quicker than cutting the holes, but the pieces can never merge again. If it cannot, it leaves the range whole.
///
/// # Safety
/// The range must be ours and out of use. After an error it may be one large hole.
pub(crate) unsafe fn map_apart(range: Range<usize>, stride: usize, gap: usize) -> io::Result<Guards> {
    // Meanwhile no chunk of ours can land in the hole.
    let _secluded = SECLUDED.lock();
    // SAFETY: as the caller promises.
    unsafe {
        if unmap(range.clone()).is_err() {
            return Ok(Guards::Missing);
        }
        if range.clone().step_by(stride).try_for_each(|start| remap(start + gap..start + stride)).is_ok() {
            return Ok(Guards::InPlace);
        }
        unmap(range.clone())?;
        remap(range)?;
    }
    Ok(Guards::Missing)
}

/// Gives the pages back, so that they read as zeros. Fails if the program has locked them in memory.
///
/// # Safety
/// The range must be ours and out of use.
pub(crate) unsafe fn discard(range: Range<usize>) -> io::Result<()> {
    Call::PageRelease.count();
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
    InPlace,
    Missing,
}

/// Does [`mark_guard`] for each of `guards`, with one system call. Needs Linux 6.15, and no seccomp filter.
///
/// # Safety
/// All the ranges must be ours and hold nothing.
pub(crate) unsafe fn mark_guards(guards: &[libc::iovec]) -> Guards {
    const PIDFD_SELF: isize = -10_000;
    let arguments = [PIDFD_SELF as usize, guards.as_ptr() as usize, guards.len(), MADV_GUARD_INSTALL, 0];
    // SAFETY: as the caller promises.
    let marked = super::seccomp::unless_filtered(|| unsafe { syscall(libc::SYS_process_madvise, arguments) });
    let bytes: usize = guards.iter().map(|guard| guard.iov_len).sum();
    if marked == Some(bytes as isize) { Guards::InPlace } else { Guards::Missing }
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
