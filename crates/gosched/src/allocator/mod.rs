//! [`PerThread`]: an allocator's caches for each OS thread, and not for each goroutine.
//!
//! The wrapped allocator is always called with the OS thread's own thread-locals. Getting there and back costs several
//! times what a good allocator does, so each M keeps a few free blocks of each small size, and goes for many at once.
//! `class` has the sizes, and `cache` has one thread's blocks.

mod cache;
mod class;

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::fmt;
use std::ptr::{NonNull, null_mut};

use self::cache::Cache;
use self::class::Class;
use crate::sched::{ThreadIndex, with_thread_index, with_thread_locals};

/// Wraps a global allocator so that its caches belong to OS threads.
///
/// To an allocator such as mimalloc or jemalloc each goroutine is a thread, and gets a heap of its own. That is
/// correct, but costs tens of kilobytes a goroutine. Inside this wrapper the allocator sees only the few OS threads.
/// The system allocator does not need it.
///
/// ```
/// # use std::alloc::System as MiMalloc;
/// #[global_allocator]
/// static ALLOCATOR: gosched::PerThread<MiMalloc> = gosched::PerThread::new(MiMalloc);
///
/// # fn main() {
/// assert_eq!(gosched::go(|| vec![1, 2, 3]).join().unwrap(), [1, 2, 3]);
/// # }
/// ```
///
/// The allocator runs as on a plain thread: it is not preempted, and a wait in it holds the thread. It sees sizes up to
/// 8 KiB rounded up, by at most a quarter or to 16 bytes, and each OS thread keeps up to 400 KiB of such blocks for
/// reuse. So put an allocator that counts or profiles outside the wrapper.
pub struct PerThread<A: GlobalAlloc> {
    allocator: A,
    caches: [UnsafeCell<Cache>; ThreadIndex::COUNT],
}

// SAFETY: a cache is used only by the thread that holds its index, and an allocator that is shared takes its blocks
// back on any thread.
unsafe impl<A: GlobalAlloc + Sync> Sync for PerThread<A> {}
// SAFETY: the blocks go with their allocator.
unsafe impl<A: GlobalAlloc + Send> Send for PerThread<A> {}

impl<A: GlobalAlloc> PerThread<A> {
    /// Wraps `allocator`.
    pub const fn new(allocator: A) -> PerThread<A> {
        PerThread { allocator, caches: [const { UnsafeCell::new(Cache::EMPTY) }; ThreadIndex::COUNT] }
    }

    /// The wrapped allocator, for its statistics and settings.
    pub const fn get_ref(&self) -> &A {
        &self.allocator
    }
}

impl<A: GlobalAlloc + Sync> PerThread<A> {
    /// Runs `f` on the calling OS thread's cache. None if the thread has none.
    #[inline(always)]
    fn with_cache<R>(&self, f: impl FnOnce(&mut Cache) -> Option<R>) -> Option<R> {
        with_thread_index(|index| {
            // SAFETY: the index is ours alone until we return.
            let cache = unsafe { &mut *self.caches[index.get()].get() };
            cache.follow(&self.allocator);
            f(cache)
        })
    }

    /// Calls the wrapped allocator with the OS thread's thread-locals. `f` must capture only
    /// addresses, sizes and a cache.
    #[inline(always)]
    fn call<R>(&self, f: impl FnOnce(&A) -> R) -> R {
        // SAFETY: those are tied to no thread, and the allocator is `Sync`.
        unsafe { with_thread_locals(|| f(&self.allocator)) }
    }

    #[inline(never)]
    fn alloc_uncached(&self, class: Class) -> *mut u8 {
        let block = self.with_cache(|cache| {
            // The goroutine may have moved to another M since it looked.
            let block = cache.pop(class).or_else(|| {
                self.call(|allocator| cache.fill(class, allocator));
                cache.pop(class)
            });
            Some(block.map_or(null_mut(), NonNull::as_ptr))
        });
        // SAFETY: no class is of zero bytes.
        block.unwrap_or_else(|| self.call(|allocator| unsafe { allocator.alloc(class.layout()) }))
    }

    /// # Safety
    /// The block must be ours, of that class, and finished with.
    #[inline(never)]
    unsafe fn dealloc_uncached(&self, block: NonNull<u8>, class: Class) {
        // SAFETY: as the caller promises. What is in the cache came from the same allocator.
        unsafe {
            let kept = self.with_cache(|cache| {
                self.call(|allocator| cache.drain(class, class.limit() / 2, allocator));
                cache.push(class, block);
                Some(())
            });
            if kept.is_none() {
                self.call(|allocator| allocator.dealloc(block.as_ptr(), class.layout()));
            }
        }
    }
}

// SAFETY: every block comes from the wrapped allocator with the caller's layout or its class's, which is no smaller and
// no less aligned, and goes back with the same. In between, it is either in one cache or with one caller.
unsafe impl<A: GlobalAlloc + Sync> GlobalAlloc for PerThread<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match Class::of(layout) {
            Some(class) => {
                self.with_cache(|cache| cache.pop(class)).map_or_else(|| self.alloc_uncached(class), NonNull::as_ptr)
            }
            // SAFETY: it is the caller's layout.
            None => self.call(|allocator| unsafe { allocator.alloc(layout) }),
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller had the block from us, with this layout.
        unsafe {
            let Some(class) = Class::of(layout) else { return self.call(|allocator| allocator.dealloc(block, layout)) };
            let block = NonNull::new_unchecked(block);
            let kept = self.with_cache(|cache| {
                if cache.is_full(class) {
                    return None;
                }
                cache.push(class, block);
                Some(())
            });
            if kept.is_none() {
                self.dealloc_uncached(block, class);
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: it is the caller's layout, and we write only to a block of that size.
        unsafe {
            if Class::of(layout).is_none() {
                return self.call(|allocator| allocator.alloc_zeroed(layout));
            }
            let block = self.alloc(layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the block is ours, with this layout, and that the new layout is valid.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            match (Class::of(layout), Class::of(new_layout)) {
                (None, None) => self.call(|allocator| allocator.realloc(block, layout, new_size)),
                (old, new) if old == new => block,
                _ => {
                    let moved = self.alloc(new_layout);
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

impl<A: GlobalAlloc> Drop for PerThread<A> {
    fn drop(&mut self) {
        for cache in self.caches.iter_mut().map(UnsafeCell::get_mut) {
            cache.follow(&self.allocator);
            for class in Class::all() {
                // SAFETY: the blocks came from this allocator.
                unsafe { cache.drain(class, class.limit(), &self.allocator) };
            }
        }
    }
}

impl<A: GlobalAlloc + fmt::Debug> fmt::Debug for PerThread<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PerThread").field(&self.allocator).finish()
    }
}
