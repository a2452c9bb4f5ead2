//! The readers of a reader-writer lock, and the one writer that is shutting them out.
//!
//! A reader writes the lock's name in a slot of its own, which is how the deadlock detector knows of it, and normally
//! also counts itself in the lock. After a long streak of reads with no write, the lock is *biased*: the slot alone
//! admits a reader, so readers share no cache line. The next writer ends that. It makes a heavy fence, looks through
//! every slot in the process, and counts in the readers that it finds. A reader fills its slot and then checks the
//! bias, so either the writer finds it or it finds the bias gone.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::env::{AtomicU64, heavy_fence, light_fence};

const COUNT: u64 = (1 << 31) - 1;
/// Leaves room for all that a writer may count in.
const MOST_READERS: u64 = COUNT / 2;
const WRITER: u64 = 1 << 31;
const BIASED: u64 = 1 << 32;
/// Readers wait for the writer. Set under the lock of their queue.
const QUEUED: u64 = 1 << 33;
/// One read of the streak, which takes the remaining bits and may wrap.
const READ: u64 = 1 << 34;

/// Where a reader names a lock that it holds. Only its owner fills it.
#[derive(Default)]
pub(crate) struct Slot(AtomicU64);

impl Slot {
    const COUNTED: u64 = 1;
    /// The goroutine that filled it has ended, and its guard lives on or was forgotten.
    const ORPHANED: u64 = 2;
    const NAME_SHIFT: u32 = 2;

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    /// The lock that its present owner holds through it.
    pub(crate) fn lock_name(&self) -> Option<u64> {
        let value = self.0.load(Relaxed);
        (value != 0 && value & Self::ORPHANED == 0).then_some(value >> Self::NAME_SHIFT)
    }

    #[inline]
    pub(crate) fn orphan(&self) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |value| (value != 0).then_some(value | Self::ORPHANED));
    }
}

#[derive(Default)]
pub(crate) struct Readers {
    pub(crate) state: AtomicU64,
}

impl Readers {
    /// Admits a reader through `slot` alone, if the lock is biased. `name` gives the lock's, which is not zero.
    #[inline(always)]
    pub(crate) fn try_enter_biased(&self, name: impl FnOnce() -> u64, slot: &Slot) -> bool {
        // Acquire pairs with the release in `try_enter`, so that the name has been given.
        if self.state.load(Acquire) & BIASED == 0 {
            return false;
        }
        let value = name() << Slot::NAME_SHIFT;
        // Release keeps the slot's previous use before whatever a writer concludes from this one.
        slot.0.store(value, Release);
        // Pairs with the heavy fence in `bar`.
        light_fence();
        // The acquires pair with the releases in `admit` and `count_in`. If the swap fails, a writer has counted us.
        self.state.load(Acquire) & BIASED != 0 || slot.0.compare_exchange(value, 0, Relaxed, Acquire).is_err()
    }

    /// Counts a reader in unless there is a writer. `is_long` judges a streak.
    ///
    /// # Panics
    /// If about a billion readers hold it.
    #[inline(always)]
    pub(crate) fn try_enter(&self, name: u64, slot: Option<&Slot>, is_long: impl Fn(u64) -> bool) -> bool {
        let mut state = self.state.load(Relaxed);
        while state & WRITER == 0 {
            assert!(state & COUNT < MOST_READERS, "too many readers hold the RwLock");
            let next = state.wrapping_add(READ + 1) | if is_long(state / READ) { BIASED } else { 0 };
            // Pairs with the release in `admit`, and with the acquires in `try_enter_biased` and `bar`.
            match self.state.compare_exchange_weak(state, next, AcqRel, Relaxed) {
                Ok(_) => {
                    Readers::note_counted(name, slot);
                    return true;
                }
                Err(changed) => state = changed,
            }
        }
        false
    }

    /// Fills the slot of a reader that is already counted.
    #[inline(always)]
    pub(crate) fn note_counted(name: u64, slot: Option<&Slot>) {
        // Release as in `try_enter_biased`.
        slot.inspect(|slot| slot.0.store(name << Slot::NAME_SHIFT | Slot::COUNTED, Release));
    }

    /// Lets a reader out. Says whether it was the last that a writer waits for.
    #[inline(always)]
    pub(crate) fn leave(&self, slot: Option<&Slot>) -> bool {
        // The releases pair with the acquires in `count_in` and `has_readers`.
        match slot {
            Some(slot) if slot.0.load(Acquire) & Slot::COUNTED != 0 => slot.0.store(0, Release),
            // Acquire pairs with the release in `count_in`, so that our count is there to take back.
            Some(slot) if slot.0.swap(0, AcqRel) & Slot::COUNTED == 0 => return false,
            _ => {}
        }
        self.state.fetch_sub(1, Release) & (WRITER | COUNT) == WRITER | 1
    }

    /// Notes that a reader is about to wait, unless the writer has gone.
    pub(crate) fn queue_reader(&self) -> bool {
        self.state.fetch_update(Relaxed, Relaxed, |state| (state & WRITER != 0).then_some(state | QUEUED)).is_ok()
    }

    /// Shuts new readers out, and says whether old ones remain. One writer at a time may call it. `name` gives the
    /// lock's, and `slots` must yield every slot that exists when it is called.
    #[inline]
    pub(crate) fn bar<'a, I: Iterator<Item = &'a Slot>>(&self, name: impl Fn() -> u64, slots: impl Fn() -> I) -> bool {
        // Acquire pairs with the releases in `leave` and `admit`.
        let (Ok(state) | Err(state)) = self.state.fetch_update(Acquire, Relaxed, |state| Some(state & COUNT | WRITER));
        if state & BIASED == 0 {
            return state & COUNT != 0;
        }
        while !heavy_fence() {}
        let name = name();
        slots().for_each(|slot| self.count_in(name, slot));
        self.has_readers()
    }

    fn count_in(&self, name: u64, slot: &Slot) {
        let is_uncounted = |value: u64| value & !Slot::ORPHANED == name << Slot::NAME_SHIFT;
        // The acquires pair with every release of the slot, and the release with the acquires of its reader.
        if is_uncounted(slot.0.load(Acquire)) {
            self.state.fetch_add(1, Relaxed);
            if slot
                .0
                .fetch_update(Release, Acquire, |value| is_uncounted(value).then_some(value | Slot::COUNTED))
                .is_err()
            {
                self.state.fetch_sub(1, Relaxed);
            }
        }
    }

    /// Whether any are counted.
    #[inline]
    pub(crate) fn has_readers(&self) -> bool {
        // Acquire pairs with the release in `leave`.
        self.state.load(Acquire) & COUNT != 0
    }

    /// Ends [`bar`](Self::bar), and counts `readers` in. Fails if readers are queued.
    #[inline]
    pub(crate) fn try_admit(&self, readers: u64) -> bool {
        // Release as in `admit`.
        self.state
            .fetch_update(Release, Relaxed, |state| (state & QUEUED == 0).then(|| (state & COUNT) + readers))
            .is_ok()
    }

    /// As [`try_admit`](Self::try_admit), for a writer that has emptied the queue and holds its lock.
    pub(crate) fn admit(&self, readers: u64) {
        // Release pairs with the acquires in `try_enter` and `bar`.
        let _ = self.state.fetch_update(Release, Relaxed, |state| Some((state & COUNT) + readers));
    }
}
