//! Making thread control blocks that glibc takes for its own.
//!
//! Nothing here is compiled in from one version of glibc. Each offset is learned from two [donors](super::donor) and
//! [checked](super::check), and a process in which a check fails gets the thread back end.

use std::ffi::{CStr, c_void};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;

use super::destructors::Destructors;
use super::donor::{Donor, Study, find_tid, word};
use super::layout::{Layout, StaticTls, own_offset};
use super::{ChainProver, Fiber, check, fiber};
use crate::sys::arch;
use crate::sys::spin::SpinLock;
use crate::sys::thread::{self, Stack};
use crate::sys::{heap, loader};

/// Why this process cannot have slots.
pub(crate) type Obstacle = &'static str;

/// All that we know about this process's threads. Offsets are from the thread pointer.
pub(crate) struct Template {
    pub(super) donor: Donor,
    layout: Layout,
    links_offset: isize,
    tid_offset: isize,
    /// The field that must say that a slot has no restartable sequences.
    cpu_offset: Option<isize>,
    /// Where glibc 2.41 and later keep `getrandom`'s state.
    random_offset: Option<isize>,
    /// The states that ended slots had. Only a real thread's exit gives one back to glibc, so new slots take them.
    random_states: SpinLock<heap::Vec<usize>>,
    fiber_offset: isize,
    allocate_tls: unsafe extern "C" fn(tp: usize) -> usize,
    deallocate_tls: unsafe extern "C" fn(tp: usize, free_block: bool),
    destructors: Destructors,
    objects: loader::ObjectFinder,
    /// Guards the stretch of glibc's thread list between the two donors, to which glibc itself never writes.
    list: SpinLock<()>,
}

const NEXT: isize = 0;
const PREVIOUS: isize = 8;

/// # Safety
/// `F` must be the symbol's function pointer type.
pub(super) unsafe fn function<F: Copy>(name: &CStr) -> Result<F, Obstacle> {
    // SAFETY: as the caller promises.
    unsafe { function_at(loader::symbol(name)) }
}

unsafe fn function_at<F: Copy>(address: Option<NonNull<c_void>>) -> Result<F, Obstacle> {
    let address = address.ok_or("the C library is not a dynamically linked glibc that we know")?;
    // SAFETY: as the caller promises.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

impl Template {
    /// Studies glibc. `fiber` is the calling thread's copy of the thread-local that every slot is to be run through.
    pub(crate) fn learn(fiber: &Fiber) -> Result<Template, Obstacle> {
        if let Some(obstacle) = process_obstacle() {
            return Err(obstacle);
        }
        let mut tls = StaticTls::default();
        // SAFETY: these have had the same signatures in every glibc that exports them.
        let (allocate_tls, deallocate_tls) = unsafe {
            let static_info = function::<unsafe extern "C" fn(&mut usize, &mut usize)>(c"_dl_get_tls_static_info")?;
            static_info(&mut tls.bytes, &mut tls.alignment);
            (function(c"_dl_allocate_tls")?, function(c"_dl_deallocate_tls")?)
        };
        let Model { donor, layout, links_offset, tid_offset } = adjacent_donors(&study(tls)?)?;
        let fiber_offset = own_offset(std::ptr::from_ref(fiber) as usize);
        if ![fiber_offset, donor.study.libc_block.start].iter().all(|offset| layout.locals.contains(offset)) {
            return Err("thread-locals are not where the ABI puts them");
        }
        // SAFETY: glibc exports it as a `ptrdiff_t`.
        let rseq = loader::symbol(c"__rseq_offset").map(|offset| unsafe { offset.cast::<isize>().read() });
        // The kernel may have written there meanwhile.
        let is_rseq = |offset: &isize| rseq.is_some_and(|rseq| (rseq..rseq + 32).contains(offset));
        fiber::configure(fiber_offset, malloc_words(&donor))?;
        let template = Template {
            // The CPU number is the area's second 32-bit field.
            cpu_offset: rseq.map(|rseq| rseq + 4).filter(|&offset| layout.is_hot(offset) || rseq_matters()),
            random_offset: donor.set_by_getrandom.iter().copied().find(|offset| !is_rseq(offset)),
            random_states: SpinLock::new(heap::vec()),
            destructors: Destructors::learn(&donor, &layout)?,
            objects: loader::ObjectFinder::new(),
            list: SpinLock::new(()),
            donor,
            layout,
            links_offset,
            tid_offset,
            fiber_offset,
            allocate_tls,
            deallocate_tls,
        };
        check::run(&template, fiber)?;
        Ok(template)
    }

    pub(crate) fn chain_prover(&'static self) -> ChainProver {
        ChainProver::new(&self.objects)
    }

    /// What a thread or a slot needs above its stack.
    pub(crate) fn overhead(&self) -> usize {
        self.layout.overhead()
    }

    /// The thread pointer of the slot that ends at `end`.
    pub(super) fn thread_pointer_below(&self, end: usize) -> usize {
        self.layout.thread_pointer_below(end)
    }

    pub(super) fn stack_top(&self, tp: usize) -> usize {
        self.layout.stack_top(tp)
    }

    pub(super) fn tid(&self, tp: usize) -> *mut u32 {
        word(tp, self.tid_offset).cast()
    }

    pub(super) fn fiber(&self, tp: usize) -> *mut Fiber {
        word(tp, self.fiber_offset).cast()
    }

    /// Makes a new thread's control block and thread-locals at `tp`.
    ///
    /// # Safety
    /// `tp` must come from [`Self::thread_pointer_below`], in zeroed memory that stays mapped until it has been
    /// through [`Self::unlink`], [`Self::wait_for_list_walks`] and [`Self::free`]. That holds even if this fails.
    pub(super) unsafe fn build(&self, tp: usize) -> io::Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.fill(tp, || self.link(tp)) }
    }

    /// Makes a block as new. It stays on glibc's list, as a stack that glibc itself reuses does.
    ///
    /// # Safety
    /// The block must be built, have run its destructors, and be the caller's alone.
    pub(super) unsafe fn rebuild(&self, tp: usize) -> io::Result<()> {
        // SAFETY: as the caller promises. The block is as large as the donor's.
        unsafe {
            self.free(tp);
            for offset in self.layout.tail.clone().step_by(8) {
                *word(tp, offset) = 0;
            }
            self.fill(tp, || ())
        }
    }

    /// # Safety
    /// As for [`Self::build`], but only the block's tail need be zeroed. After `link` it must be on glibc's list.
    unsafe fn fill(&self, tp: usize, link: impl FnOnce()) -> io::Result<()> {
        let donor = &self.donor;
        let relocate = |value| donor.relocate(value, tp);
        // SAFETY: all of it lies in the caller's memory or in the donor's, which nothing changes but the links.
        unsafe {
            let links = self.links_offset..self.links_offset + 16;
            for offset in self.layout.head.clone().step_by(8).filter(|offset| !links.contains(offset)) {
                *word(tp, offset) = relocate(*word(donor.tp, offset));
            }
            *self.tid(tp) = fake_tid(tp);
            // Linked first, so that a library loaded at this moment is set up by `dlopen` if not by the next call.
            link();
            if (self.allocate_tls)(tp) == 0 {
                *word(tp, DTV) = 0;
                return Err(io::Error::from_raw_os_error(libc::ENOMEM));
            }
            for (offset, &value) in donor.study.libc_block.clone().step_by(8).zip(&donor.pristine) {
                *word(tp, offset) = relocate(value);
            }
            if let Some(offset) = self.cpu_offset {
                const RSEQ_CPU_ID_REGISTRATION_FAILED: i32 = -2;
                *word(tp, offset).cast() = RSEQ_CPU_ID_REGISTRATION_FAILED;
            }
            if let Some(offset) = self.random_offset {
                let mut random_states = self.random_states.lock();
                if let Some(state) = random_states.pop() {
                    *word(tp, offset) = state;
                }
            }
        }
        Ok(())
    }

    /// Does for the calling slot what a thread does as it starts: takes up the process's present locale.
    pub(crate) fn begin_slot() {
        const LC_GLOBAL_LOCALE: libc::locale_t = usize::MAX as _;
        // SAFETY: it only sets libc's thread-locals.
        unsafe { libc::uselocale(LC_GLOBAL_LOCALE) };
    }

    /// A block's place in glibc's list.
    fn node(&self, tp: usize) -> usize {
        tp.wrapping_add_signed(self.links_offset)
    }

    /// Puts the block on glibc's list, through which `dlopen` finds every thread's static TLS.
    unsafe fn link(&self, tp: usize) {
        let node = self.node(tp);
        let previous = self.node(self.donor.tp);
        let _list = self.list.lock();
        // SAFETY: the lock covers these nodes. glibc only reads them, forwards, and the release completes ours first.
        unsafe {
            let next = *word(previous, NEXT);
            *word(node, NEXT) = next;
            *word(node, PREVIOUS) = previous;
            *word(next, PREVIOUS) = node;
            AtomicUsize::from_ptr(word(previous, NEXT)).store(node, Release);
        }
    }

    /// For debuggers, while there is no slot: the two nodes of glibc's list that every slot's will lie between, and the
    /// distance from a node to its fiber.
    pub(crate) fn empty_list(&self) -> (std::ops::Range<usize>, isize) {
        let first = self.node(self.donor.tp);
        // SAFETY: the donor's block is mapped for ever.
        (first..unsafe { *word(first, NEXT) }, self.fiber_offset - self.links_offset)
    }

    /// Takes the block off glibc's list. A walk that has already reached it can still go on from it.
    ///
    /// # Safety
    /// The block must be built, and finished with.
    pub(super) unsafe fn unlink(&self, tp: usize) {
        let node = self.node(tp);
        let _list = self.list.lock();
        // SAFETY: as in `link`.
        unsafe {
            let next = *word(node, NEXT);
            let previous = *word(node, PREVIOUS);
            *word(next, PREVIOUS) = previous;
            AtomicUsize::from_ptr(word(previous, NEXT)).store(next, Release);
        }
    }

    /// Waits until glibc has finished every walk of its list that began before the call. Each walk holds a lock that
    /// glibc does not export, but takes when it looks for a new thread's stack, even if the thread then cannot be made.
    pub(super) fn wait_for_list_walks(&self) {
        extern "C" fn nothing(_: *mut c_void) -> *mut c_void {
            std::ptr::null_mut()
        }
        // SAFETY: the thread does nothing, and nobody else knows of it.
        unsafe {
            if let Ok(thread) = thread::spawn(Stack::Sized(self.overhead() + (64 << 10)), nothing, std::ptr::null_mut())
            {
                libc::pthread_detach(thread);
            }
        }
    }

    /// Frees what glibc allocated for the block.
    ///
    /// # Safety
    /// It must have been through [`Self::unlink`] and [`Self::wait_for_list_walks`], unless it is to be filled again at
    /// once.
    pub(super) unsafe fn free(&self, tp: usize) {
        // SAFETY: as the caller promises. A build that failed left no table to free.
        unsafe {
            if *word(tp, DTV) != 0 {
                (self.deallocate_tls)(tp, false);
                self.destructors.free_value_blocks(tp);
            }
            let state = self.random_offset.map(|offset| *word(tp, offset)).filter(|&state| state != 0);
            let mut random_states = self.random_states.lock();
            random_states.extend(state);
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

    /// Runs the destructors that have come due since [`Self::run_destructors`]. With none due, it calls no allocator.
    ///
    /// # Safety
    /// As for [`Self::run_destructors`].
    pub(crate) unsafe fn run_late_destructors(&self) {
        // SAFETY: as the caller promises.
        unsafe { self.destructors.run_rounds() }
    }
}

/// Where the ELF TLS ABI keeps the pointer to a thread's table of TLS blocks.
const DTV: isize = arch::THREAD_ABI.dtv;

/// An id for glibc's recursive and error-checking locks: above every real one, within the 30 bits that a lock word
/// holds, random with the address space, and distinct for slots that are less than 32 TiB apart.
pub(super) fn fake_tid(tp: usize) -> u32 {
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

/// Whether anyone would be misled by an rseq area that is left at zero, which claims to be registered, on CPU 0. Before
/// glibc 2.41 the area is on a page that a parked goroutine need not touch, so it is written only if this is true.
/// Those misled are code that uses the area, as some allocators do, and `pthread_create`, which aborts if it cannot
/// register a thread whose parent seems to be registered.
fn rseq_matters() -> bool {
    // SAFETY: glibc exports it as an `unsigned int`.
    let is_off = loader::symbol(c"__rseq_size").is_none_or(|size| unsafe { size.cast::<u32>().read() } == 0);
    let in_libc = loader::symbol_in(loader::LIBC, c"malloc");
    let in_loader = loader::symbol(c"__rseq_offset");
    let is_user = |object: loader::Object<'_>| {
        let is_glibc = [in_libc, in_loader].into_iter().flatten().any(|own| object.contains(own.as_ptr() as usize));
        !is_glibc && object.mentions(c"__rseq_offset")
    };
    is_off || loader::symbol(c"malloc") != in_libc || loader::any_object(is_user)
}

fn study(tls: StaticTls) -> Result<Study, Obstacle> {
    let block = loader::find_object(|object| object.thread_locals().filter(|block| block.contains(&errno_address())));
    let block = block.ok_or("errno is not a thread-local")?;
    let own = |name| loader::symbol_in(loader::LIBC, name);
    // SAFETY: those are their types.
    let (malloc, free, getrandom) =
        unsafe { (function_at(own(c"malloc"))?, function_at(own(c"free"))?, function_at(own(c"getrandom"))?) };
    Ok(Study {
        tls,
        libc_block: own_offset(block.start & !7)..own_offset(block.end.next_multiple_of(8)),
        malloc,
        free,
        getrandom,
    })
}

/// The donor that slots are copied from, and what comparing it with another has shown.
struct Model {
    donor: Donor,
    layout: Layout,
    links_offset: isize,
    tid_offset: isize,
}

/// Makes two donors that are neighbours on glibc's list. The earlier on the list is the model.
fn adjacent_donors(study: &Study) -> Result<Model, Obstacle> {
    // Where glibc's `malloc` has been replaced it is still unused, and two threads must not make its first call at
    // once.
    study.use_malloc();
    let start = || Donor::start(study).map_err(|_| "no thread could be started");
    // Only another thread with a stack of its own making can come between them, and hardly three times.
    for _ in 0..3 {
        let first = start()?;
        let second = start()?;
        let first = first.wait_for_exit();
        let second = second.wait_for_exit();
        let layout = second.layout.clone().ok_or("glibc's thread control block has a size that we do not know")?;
        // SAFETY: both blocks are mapped for ever, and larger than the head.
        let are_links = |&at: &isize| unsafe {
            *word(second.tp, at + NEXT) == word(first.tp, at) as usize
                && *word(first.tp, at + PREVIOUS) == word(second.tp, at) as usize
        };
        if let Some(links) = layout.fields().step_by(8).find(are_links) {
            let tid = find_tid(&first.like_tid, &second.like_tid);
            let tid = tid.ok_or("glibc keeps the thread id where we cannot find it")?;
            check::compare_donors(&first, &second, &layout, [DTV, links + NEXT, links + PREVIOUS, tid & !7])?;
            return Ok(Model { donor: second, layout, links_offset: links, tid_offset: tid });
        }
    }
    Err("glibc's list of threads is not where we can find it")
}

pub(super) fn errno_address() -> usize {
    // SAFETY: it only computes an address.
    unsafe { libc::__errno_location() as usize }
}

/// The words of libc's TLS that its `malloc` keeps its caches in.
pub(super) fn malloc_words(donor: &Donor) -> impl Iterator<Item = isize> {
    let errno = own_offset(errno_address()) & !7;
    let words = donor.study.libc_block.clone().step_by(8).zip(donor.pristine.iter().zip(&donor.after_malloc));
    words.filter(move |(offset, (before, after))| before != after && *offset != errno).map(|(offset, _)| offset)
}
