//! A channel's buffer: a chain of rings whose items have a size but no type.
//!
//! A small bounded channel has one ring, inside its own allocation. Others add rings as they fill and free them as
//! they drain, so no step copies more than one item, and a burst leaves at most one ring behind.

use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::ptr;

/// The most that a ring takes, unless a single item is larger.
const RING_BYTES: usize = 32 << 10;

struct Ring {
    items: *mut u8,
    capacity: usize,
    head: usize,
    len: usize,
    next: *mut Ring,
    /// Whether the ring is an allocation of its own.
    owned: bool,
}

impl Ring {
    /// The layout of a ring followed by its items, and their offset.
    #[inline]
    fn layout(item: Layout, capacity: usize) -> (Layout, usize) {
        // At most `RING_BYTES` or one item, and the compiler keeps types far below the limit of a layout.
        Layout::from_size_align(item.size() * capacity, item.align())
            .and_then(|items| Layout::new::<Ring>().extend(items))
            .unwrap_or_else(|_| handle_alloc_error(item))
    }

    /// # Safety
    /// `memory` must be unused, and have the layout that [`Ring::layout`] gives.
    #[inline]
    unsafe fn create(memory: *mut u8, item: Layout, capacity: usize, owned: bool) -> *mut Ring {
        let items = memory.wrapping_add(Ring::layout(item, capacity).1);
        let ring = memory.cast::<Ring>();
        // SAFETY: the layout begins with a ring.
        unsafe { ring.write(Ring { items, capacity, head: 0, len: 0, next: ptr::null_mut(), owned }) };
        ring
    }

    #[inline(always)]
    fn wrap(&self, position: usize) -> usize {
        if position >= self.capacity { position - self.capacity } else { position }
    }
}

/// Methods that add or remove an item return its address, which is good until the next call. They take the item's
/// size so that it can be a constant where the caller knows the type. Dropping the queue does not drop its items.
#[repr(C)]
pub(super) struct Queue {
    len: usize,
    front: *mut Ring,
    back: *mut Ring,
    item: Layout,
}

impl Queue {
    /// The memory that [`Queue::new`] needs.
    #[inline]
    pub(super) fn first_ring(item: Layout, capacity: usize) -> Layout {
        Ring::layout(item, capacity).0
    }

    /// # Safety
    /// `memory` must have the layout that [`Queue::first_ring`] gives, and be the queue's for as long as it lives.
    #[inline]
    pub(super) unsafe fn new(memory: *mut u8, item: Layout, capacity: usize) -> Queue {
        // SAFETY: passed on to the caller.
        let ring = unsafe { Ring::create(memory, item, capacity, false) };
        Queue { front: ring, back: ring, len: 0, item }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn item_size(&self) -> usize {
        self.item.size()
    }

    #[inline(always)]
    pub(super) fn push_back(&mut self, size: usize) -> *mut u8 {
        // SAFETY: the queue owns its rings, and has at least one.
        let ring = unsafe {
            if (*self.back).len == (*self.back).capacity {
                self.append_ring();
            }
            &mut *self.back
        };
        let position = ring.wrap(ring.head + ring.len);
        ring.len += 1;
        self.len += 1;
        ring.items.wrapping_add(position * size)
    }

    pub(super) fn push_front(&mut self, size: usize) -> *mut u8 {
        // SAFETY: the queue owns its rings, and has at least one.
        let ring = unsafe {
            if (*self.front).len == (*self.front).capacity {
                let ring = self.allocate_ring();
                (*ring).next = self.front;
                self.front = ring;
            }
            &mut *self.front
        };
        ring.head = ring.head.checked_sub(1).unwrap_or(ring.capacity - 1);
        ring.len += 1;
        self.len += 1;
        ring.items.wrapping_add(ring.head * size)
    }

    #[inline(always)]
    pub(super) fn pop_front(&mut self, size: usize) -> Option<*mut u8> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: the queue owns its rings, and one of them holds an item.
        let ring = unsafe {
            while (*self.front).len == 0 {
                self.free_front();
            }
            &mut *self.front
        };
        let position = ring.head;
        ring.head = ring.wrap(position + 1);
        ring.len -= 1;
        Some(ring.items.wrapping_add(position * size))
    }

    /// Moves all the rings to a new queue.
    ///
    /// # Safety
    /// Nothing may be pushed on this queue again, and the first ring's memory must outlive the new one.
    pub(super) unsafe fn detach(&mut self) -> Queue {
        std::mem::replace(self, Queue { front: ptr::null_mut(), back: ptr::null_mut(), len: 0, item: self.item })
    }

    #[cold]
    fn append_ring(&mut self) {
        let ring = self.allocate_ring();
        // SAFETY: the queue owns its rings, and has at least one.
        unsafe { (*self.back).next = ring };
        self.back = ring;
    }

    fn allocate_ring(&self) -> *mut Ring {
        let capacity = (2 * self.len).max(4).min(RING_BYTES / self.item.size().max(1)).max(1);
        let layout = Ring::layout(self.item, capacity).0;
        // SAFETY: the layout is not empty. The caller is in a section, which rules out the global allocator.
        let memory = unsafe { System.alloc(layout) };
        if memory.is_null() {
            handle_alloc_error(layout);
        }
        // SAFETY: the memory is new, and has that layout.
        unsafe { Ring::create(memory, self.item, capacity, true) }
    }

    /// # Safety
    /// There must be a ring, and if it is the last, the queue must not be used again.
    #[cold]
    unsafe fn free_front(&mut self) {
        let ring = self.front;
        // SAFETY: the queue owns the ring, and `allocate_ring` made it if it is `owned`.
        unsafe {
            self.front = (*ring).next;
            if (*ring).owned {
                System.dealloc(ring.cast(), Ring::layout(self.item, (*ring).capacity).0);
            }
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        while !self.front.is_null() {
            // SAFETY: there is a ring, and this is the queue's last use.
            unsafe { self.free_front() };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    fn with_queue(test: impl FnOnce(&mut Queue)) {
        let mut memory = [0_u64; 16];
        assert!(Queue::first_ring(Layout::new::<u64>(), 3).size() <= size_of_val(&memory));
        // SAFETY: the memory is large enough and outlives the queue.
        test(&mut unsafe { Queue::new(memory.as_mut_ptr().cast(), Layout::new::<u64>(), 3) });
    }

    #[test]
    fn matches_a_deque() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut model = VecDeque::new();
            with_queue(|queue| {
                for value in 0..5_000_u64 {
                    // SAFETY: the queue's items are `u64`s, and each is written as it is pushed.
                    unsafe {
                        match random.u64(..4 + seed % 3) {
                            0 => {
                                queue.push_front(8).cast::<u64>().write(value);
                                model.push_front(value);
                            }
                            1 | 2 => {
                                let ours = queue.pop_front(8).map(|item| item.cast::<u64>().read());
                                assert_eq!(ours, model.pop_front(), "seed {seed}");
                            }
                            _ => {
                                queue.push_back(8).cast::<u64>().write(value);
                                model.push_back(value);
                            }
                        }
                    }
                    assert_eq!(queue.len(), model.len(), "seed {seed}");
                }
            });
        }
    }

    #[test]
    fn a_drained_burst_leaves_one_ring() {
        with_queue(|queue| {
            for _ in 0..100_000 {
                queue.push_back(8);
            }
            assert_ne!(queue.front, queue.back);
            while queue.pop_front(8).is_some() {}
            assert_eq!(queue.front, queue.back);
            // SAFETY: the queue has a ring.
            assert!(unsafe { (*queue.front).capacity } * 8 <= RING_BYTES);
        });
    }
}
