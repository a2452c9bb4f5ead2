//! Making thread control blocks that glibc takes for its own.
//!
//! Nothing here is compiled in from one version of glibc. Each offset is learned from two [donors](super::donor) and
//! checked, and a process in which a check fails gets the thread back end.

use std::ffi::{CStr, c_void};
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;

use super::destructors::Destructors;
use super::donor::{ABI_BYTES, Donor, HEAD_BYTES, word};
use super::{Fiber, fiber, guard};
use crate::sys::arch::{self, thread_pointer};
use crate::sys::loader;
use crate::sys::memory::page_size;
use crate::sys::spin::SpinLock;
use crate::sys::thread::{self, Stack};

/// Why this process cannot have slots.
pub(crate) type Obstacle = &'static str;

/// All that we know about this process's threads. Offsets are from the thread pointer.
pub(crate) struct Template {
    donor: Donor,
    /// Static TLS, with the surplus that `dlopen` hands out later.
    tls_bytes: usize,
    tls_alignment: usize,
    links_offset: isize,
    tid_offset: usize,
    /// Where the kernel would write the CPU number, if glibc has such a field on a page that we touch anyway.
    cpu_offset: Option<isize>,
    fiber_offset: isize,
    allocate_tls: unsafe extern "C" fn(tp: usize) -> usize,
    deallocate_tls: unsafe extern "C" fn(tp: usize, free_block: bool),
    destructors: Destructors,
    /// Guards the stretch of glibc's thread list between the two donors, to which glibc itself never writes.
    list: SpinLock<()>,
}

const NEXT: isize = 0;
const PREVIOUS: isize = 8;

/// # Safety
/// `F` must be the symbol's function pointer type.
pub(super) unsafe fn function<F: Copy>(name: &CStr) -> Result<F, Obstacle> {
    let address = loader::symbol(name).ok_or("the C library is not a dynamically linked glibc that we know")?;
    // SAFETY: as the caller promises.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

impl Template {
    /// Studies glibc. `fiber` is the calling thread's copy of the thread-local that every slot is to be run through.
    pub(crate) fn learn(fiber: &Fiber) -> Result<Template, Obstacle> {
        if let Some(obstacle) = process_obstacle() {
            return Err(obstacle);
        }
        let (mut static_bytes, mut tls_alignment) = (0, 0);
        // SAFETY: these have had the same signatures in every glibc that exports them.
        let (allocate_tls, deallocate_tls) = unsafe {
            let static_info = function::<unsafe extern "C" fn(&mut usize, &mut usize)>(c"_dl_get_tls_static_info")?;
            static_info(&mut static_bytes, &mut tls_alignment);
            (function(c"_dl_allocate_tls")?, function(c"_dl_deallocate_tls")?)
        };
        let (donor, links_offset) = adjacent_donors(static_bytes)?;
        let block_bytes = donor.memory.end - donor.tp;
        if !(HEAD_BYTES..=HEAD_BYTES + page_size() + tls_alignment - 64).contains(&block_bytes) {
            return Err("glibc's thread control block has a size that we do not know");
        }
        // Alignment may have made the donor's block look larger than it is.
        let tls_bytes = static_bytes + tls_alignment.saturating_sub(64) - block_bytes;
        let fiber_offset = (std::ptr::from_ref(fiber) as usize).wrapping_sub(thread_pointer()) as isize;
        if ![fiber_offset, donor.libc_block.start].iter().all(|offset| (-(tls_bytes as isize)..0).contains(offset)) {
            return Err("thread-locals are not where the ABI puts them");
        }
        // SAFETY: glibc exports it as a `ptrdiff_t`. The CPU number is the second 32-bit field of the area.
        let cpu_offset = loader::symbol(c"__rseq_offset").map(|offset| unsafe { offset.cast::<isize>().read() } + 4);
        fiber::configure(fiber_offset, malloc_words(&donor))?;
        guard::configure();
        Ok(Template {
            tid_offset: donor.tid_offset.ok_or("glibc keeps the thread id where we cannot find it")?,
            cpu_offset: cpu_offset.filter(|&offset| offset < HEAD_BYTES as isize),
            destructors: Destructors::learn(&donor)?,
            list: SpinLock::new(()),
            donor,
            tls_bytes,
            tls_alignment,
            links_offset,
            fiber_offset,
            allocate_tls,
            deallocate_tls,
        })
    }

    /// What a thread or a slot needs above its stack.
    pub(crate) fn overhead(&self) -> usize {
        page_size() + HEAD_BYTES + self.tls_alignment + self.tls_bytes
    }

    /// The thread pointer of the slot that ends at `end`.
    pub(super) fn thread_pointer_below(&self, end: usize) -> usize {
        (end - page_size() - HEAD_BYTES) & !(self.tls_alignment - 1)
    }

    pub(super) fn stack_top(&self, tp: usize) -> usize {
        tp - self.tls_bytes
    }

    pub(super) fn fiber(&self, tp: usize) -> *mut Fiber {
        word(tp, self.fiber_offset).cast()
    }

    /// Makes a new thread's control block and thread-locals at `tp`.
    ///
    /// # Safety
    /// `tp` must come from [`Self::thread_pointer_below`], in zeroed memory that stays mapped until it has been
    /// through [`Self::unlink`], [`Self::outwait_glibc`] and [`Self::free`]. That holds even if this fails.
    pub(super) unsafe fn build(&self, tp: usize) -> io::Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.fill(tp, || self.link(tp)) }
    }

    /// Makes a block as new. It stays on glibc's list, as a stack that glibc itself reuses does.
    ///
    /// # Safety
    /// The block must be built, have run its destructors, and be the caller's alone.
    #[cfg(feature = "sim")]
    pub(super) unsafe fn rebuild(&self, tp: usize) -> io::Result<()> {
        // SAFETY: as the caller promises. The block is as large as the donor's.
        unsafe {
            (self.deallocate_tls)(tp, false);
            word(tp, HEAD_BYTES as isize)
                .cast::<u8>()
                .write_bytes(0, self.donor.memory.end - self.donor.tp - HEAD_BYTES);
            self.fill(tp, || ())
        }
    }

    /// # Safety
    /// As for [`Self::build`], but only the block's tail need be zeroed. After `link` it must be on glibc's list.
    unsafe fn fill(&self, tp: usize, link: impl FnOnce()) -> io::Result<()> {
        let donor = &self.donor;
        let relocate = |value: usize| match donor.memory.contains(&value) {
            true => value.wrapping_sub(donor.tp).wrapping_add(tp),
            false => value,
        };
        // SAFETY: all of it lies in the caller's memory or in the donor's, which nothing changes but the links.
        unsafe {
            let links = self.links_offset..self.links_offset + 16;
            for offset in (0..HEAD_BYTES as isize).step_by(8).filter(|offset| !links.contains(offset)) {
                *word(tp, offset) = relocate(*word(donor.tp, offset));
            }
            *word(tp, self.tid_offset as isize).cast::<u32>() = fake_tid(tp);
            // Linked first, so that a library loaded at this moment is set up by `dlopen` if not by the next call.
            link();
            if (self.allocate_tls)(tp) == 0 {
                *word(tp, DTV) = 0;
                return Err(io::Error::from_raw_os_error(libc::ENOMEM));
            }
            for (offset, &value) in donor.libc_block.clone().step_by(8).zip(&donor.pristine) {
                *word(tp, offset) = relocate(value);
            }
            if let Some(offset) = self.cpu_offset {
                const RSEQ_CPU_ID_REGISTRATION_FAILED: i32 = -2;
                *word(tp, offset).cast() = RSEQ_CPU_ID_REGISTRATION_FAILED;
            }
        }
        Ok(())
    }

    /// Puts the block on glibc's list, through which `dlopen` finds every thread's static TLS.
    unsafe fn link(&self, tp: usize) {
        let (node, previous) = (tp + self.links_offset as usize, self.donor.tp + self.links_offset as usize);
        let _list = self.list.lock();
        // SAFETY: the lock covers these nodes. glibc only reads them, forwards, and the release completes ours first.
        unsafe {
            let next = *word(previous, NEXT);
            (*word(node, NEXT), *word(node, PREVIOUS), *word(next, PREVIOUS)) = (next, previous, node);
            AtomicUsize::from_ptr(word(previous, NEXT)).store(node, Release);
        }
    }

    /// Takes the block off glibc's list. A walk that has already reached it can still go on from it.
    ///
    /// # Safety
    /// The block must be built, and finished with.
    pub(super) unsafe fn unlink(&self, tp: usize) {
        let node = tp + self.links_offset as usize;
        let _list = self.list.lock();
        // SAFETY: as in `link`.
        unsafe {
            let (next, previous) = (*word(node, NEXT), *word(node, PREVIOUS));
            *word(next, PREVIOUS) = previous;
            AtomicUsize::from_ptr(word(previous, NEXT)).store(next, Release);
        }
    }

    /// Waits until glibc has finished every walk of its list that began before the call. Each walk holds a lock that
    /// glibc does not export, but takes when it makes a thread.
    pub(super) fn outwait_glibc(&self) -> io::Result<()> {
        extern "C" fn nothing(_: *mut c_void) -> *mut c_void {
            std::ptr::null_mut()
        }
        // SAFETY: the thread does nothing, and nobody else knows of it.
        unsafe {
            let thread = thread::spawn(Stack::Sized(self.overhead() + (64 << 10)), nothing, std::ptr::null_mut())?;
            libc::pthread_detach(thread);
        }
        Ok(())
    }

    /// Frees what the loader allocated for the block.
    ///
    /// # Safety
    /// It must be unlinked, and glibc outwaited.
    pub(super) unsafe fn free(&self, tp: usize) {
        // SAFETY: as the caller promises. A build that failed left no table to free.
        unsafe {
            if *word(tp, DTV) != 0 {
                (self.deallocate_tls)(tp, false);
            }
        }
    }

    /// Does for the calling slot what a thread does as it exits. The destructors are user code, and may block.
    ///
    /// # Safety
    /// The slot must never run user code again.
    pub(crate) unsafe fn run_destructors(&self) {
        // SAFETY: as the caller promises.
        unsafe { self.destructors.run() }
    }
}

/// Where the ELF TLS ABI keeps the pointer to a thread's table of TLS blocks.
const DTV: isize = 8;

/// An id for glibc's recursive and error-checking locks: above every real one, within the 30 bits that a lock word
/// holds, random with the address space, and distinct for slots that are less than 32 TiB apart.
fn fake_tid(tp: usize) -> u32 {
    (1 << 23) + (tp >> 16) as u32 % (1 << 29)
}

fn process_obstacle() -> Option<Obstacle> {
    if !loader::executable_code().contains(&(process_obstacle as *const () as usize)) {
        return Some("gosched is in a shared library, not in the executable");
    }
    if [c"__asan_init", c"__tsan_init", c"__msan_init", c"__lsan_init"].iter().any(|s| loader::symbol(s).is_some()) {
        return Some("a sanitizer is watching the stacks");
    }
    arch::obstacle()
}

/// Makes two donors that are neighbours on glibc's list. Returns the earlier on the list, and the links' offset.
fn adjacent_donors(static_bytes: usize) -> Result<(Donor, isize), Obstacle> {
    let block = loader::find_object(|object| object.thread_locals().filter(|block| block.contains(&errno_address())));
    let block = block.ok_or("errno is not a thread-local")?;
    let offset = |address: usize| address.wrapping_sub(thread_pointer()) as isize;
    let start = || {
        Donor::start(offset(block.start & !7)..offset(block.end.next_multiple_of(8)), static_bytes)
            .map_err(|_| "no thread could be started")
    };
    // Only another thread with a stack of its own making can come between them, and hardly three times.
    for _ in 0..3 {
        let (first, second) = (start()?, start()?);
        let (first, second) = (first.wait_for_exit(), second.wait_for_exit());
        // SAFETY: both blocks are mapped for ever, and larger than the head.
        let are_links = |&at: &isize| unsafe {
            *word(second.tp, at + NEXT) == first.tp + at as usize
                && *word(first.tp, at + PREVIOUS) == second.tp + at as usize
        };
        if let Some(links) = (ABI_BYTES as isize..HEAD_BYTES as isize - 8).step_by(8).find(are_links) {
            return Ok((second, links));
        }
    }
    Err("glibc's list of threads is not where we can find it")
}

fn errno_address() -> usize {
    // SAFETY: it only computes an address.
    unsafe { libc::__errno_location() as usize }
}

/// The words of libc's TLS that its `malloc` keeps its caches in.
fn malloc_words(donor: &Donor) -> impl Iterator<Item = isize> {
    let errno = errno_address().wrapping_sub(thread_pointer()) as isize & !7;
    let offsets: Range<isize> = donor.libc_block.clone();
    let words = offsets.step_by(8).zip(donor.pristine.iter().zip(&donor.after_malloc));
    words.filter(move |(offset, (before, after))| before != after && *offset != errno).map(|(offset, _)| offset)
}
