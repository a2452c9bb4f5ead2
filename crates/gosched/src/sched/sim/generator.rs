//! Seeding fastrand's thread-local generator, which would otherwise start from its thread's id.
//!
//! `fastrand::seed` asks std for the current thread, and std aborts if that happens on a thread that it has yet to start. So
//! for an adopted thread we write the bytes that `fastrand::seed` would, having watched it once.

use std::sync::OnceLock;

use crate::sched::G;
use crate::sched::os_thread::exemption::with_real_threads;
use crate::sys::loader;

/// No byte of it is zero, so each shows as a change.
const MARK: u64 = 0x9d3a_61c7_5be8_24f1;

/// What the first `fastrand::seed` writes. Places are distances from the thread's [`G`].
struct Writes {
    seed_at: usize,
    /// The bytes beside the seed that say that it has been set.
    flags: Vec<(usize, u8)>,
}

/// None if fastrand does not keep its seed as it was given.
static WRITES: OnceLock<Option<Writes>> = OnceLock::new();

/// The caller must be outside any simulation.
pub(crate) fn study_fastrand() {
    WRITES.get_or_init(|| with_real_threads(|| std::thread::Builder::new().spawn(watch_seeding)).ok()?.join().ok()?);
}

fn watch_seeding() -> Option<Writes> {
    let origin = G::current().address();
    let block = loader::find_object(|object| object.thread_locals().filter(|block| block.contains(&origin)))?;
    let copy_to = |bytes: &mut Vec<u8>| {
        // SAFETY: they are this thread's own thread-locals, and no goroutine's, so no other thread writes to them.
        bytes.extend(block.clone().map(|address| unsafe { (address as *const u8).read_volatile() }));
    };
    // These come first, so that neither std's thread-locals nor an allocator's change along with fastrand's.
    let [mut before, mut after] = [(); 2].map(|()| Vec::with_capacity(block.len()));
    drop(std::thread::current());
    copy_to(&mut before);
    fastrand::seed(MARK);
    copy_to(&mut after);

    let seed = after.windows(8).position(|bytes| bytes == MARK.to_ne_bytes())?;
    let beside = (seed.saturating_sub(8)..seed).chain(seed + 8..after.len().min(seed + 16));
    let place = |index: usize| (block.start + index).wrapping_sub(origin);
    let flags = beside.filter(|&index| before[index] != after[index]).map(|index| (place(index), after[index]));
    Some(Writes { seed_at: place(seed), flags: flags.collect() })
}

/// For the slot of an adopted thread that has yet to start.
pub(super) fn seed_before_start(seed: u64) {
    let Some(Some(Writes { seed_at, flags })) = WRITES.get() else { return };
    let address = |place: usize| G::current().address().wrapping_add(place);
    // SAFETY: these are the caller's own copy of the bytes that `fastrand::seed` wrote, and any seed is valid.
    unsafe {
        (address(*seed_at) as *mut u64).write_unaligned(seed);
        for &(place, byte) in flags {
            (address(place) as *mut u8).write(byte);
        }
    }
}
