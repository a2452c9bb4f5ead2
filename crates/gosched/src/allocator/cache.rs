//! The free blocks that one OS thread keeps, so that most calls need not change the thread pointer.

use std::alloc::GlobalAlloc;
use std::ptr::NonNull;

use super::class::Class;

/// The first word of a free block.
type Link = Option<NonNull<u8>>;

/// A stack of blocks for each class. Every block is one that the wrapped allocator gave out with its class's layout.
#[repr(align(128))]
pub(super) struct Cache {
    tops: [Link; Class::COUNT],
    counts: [u8; Class::COUNT],
    /// Where the wrapped allocator was when it gave them out.
    allocator_at: usize,
}

impl Cache {
    pub(super) const EMPTY: Cache = Cache { tops: [None; Class::COUNT], counts: [0; Class::COUNT], allocator_at: 0 };

    /// Notices if the allocator has moved.
    #[inline(always)]
    pub(super) fn follow<A>(&mut self, allocator: &A) {
        let allocator_at = std::ptr::from_ref(allocator).addr();
        if size_of::<A>() > 0 && self.allocator_at != allocator_at {
            self.note_move(allocator_at, size_of::<A>());
        }
    }

    /// Forgets the blocks that were inside the allocator itself, and those that only they lead to.
    #[cold]
    fn note_move(&mut self, allocator_at: usize, bytes: usize) {
        let mut old = std::mem::replace(self, Cache { allocator_at, ..Cache::EMPTY });
        let gone = old.allocator_at..old.allocator_at + bytes;
        for class in Class::all() {
            while old.tops[class.index()].is_some_and(|block| !gone.contains(&block.addr().get()))
                && let Some(block) = old.pop(class)
            {
                // SAFETY: it was in the cache under this class.
                unsafe { self.push(class, block) };
            }
        }
    }

    #[inline(always)]
    pub(super) fn pop(&mut self, class: Class) -> Option<NonNull<u8>> {
        let block = self.tops[class.index()]?;
        // SAFETY: `push` wrote the link.
        self.tops[class.index()] = unsafe { block.cast::<Link>().read() };
        self.counts[class.index()] -= 1;
        Some(block)
    }

    #[inline(always)]
    pub(super) fn is_full(&self, class: Class) -> bool {
        self.counts[class.index()] >= class.limit()
    }

    /// # Safety
    /// The block must be of that class, and nobody else may use it.
    #[inline(always)]
    pub(super) unsafe fn push(&mut self, class: Class, block: NonNull<u8>) {
        // SAFETY: every class has the room and the alignment for a link.
        unsafe { block.cast::<Link>().write(self.tops[class.index()].replace(block)) };
        self.counts[class.index()] += 1;
    }

    /// Half fills an empty stack, as far as the allocator has memory.
    pub(super) fn fill(&mut self, class: Class, allocator: &impl GlobalAlloc) {
        for _ in 0..class.limit() / 2 {
            // SAFETY: no class is of zero bytes.
            let Some(block) = NonNull::new(unsafe { allocator.alloc(class.layout()) }) else { return };
            // SAFETY: it is new, and of this class.
            unsafe { self.push(class, block) };
        }
    }

    /// Frees up to `count` blocks.
    ///
    /// # Safety
    /// `allocator` must be the one that they came from.
    pub(super) unsafe fn drain(&mut self, class: Class, count: u8, allocator: &impl GlobalAlloc) {
        for block in (0..count).map_while(|_| self.pop(class)) {
            // SAFETY: it was allocated there, with this layout.
            unsafe { allocator.dealloc(block.as_ptr(), class.layout()) };
        }
    }
}
