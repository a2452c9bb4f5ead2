//! What channels ask of the global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use gosched::{chan, select};

use crate::*;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    /// Allocations made, and bytes not freed.
    static USED: Cell<(usize, isize)> = const { Cell::new((0, 0)) };
}

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        USED.set((USED.get().0 + 1, USED.get().1 + layout.size() as isize));
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        USED.set((USED.get().0, USED.get().1 - layout.size() as isize));
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(memory, layout) }
    }
}

fn used_by(action: impl FnOnce()) -> (usize, isize) {
    USED.set((0, 0));
    action();
    USED.get()
}

#[test]
fn a_channel_is_one_allocation_and_is_freed() {
    everywhere(|| {
        let use_one = || {
            let (tx, rx) = chan::bounded(10);
            select! { send(tx.clone(), 1_u64) -> sent => sent.unwrap() }
            drop(rx);
        };
        assert_eq!(used_by(use_one), (1, 0));
        assert_eq!(used_by(|| drop((chan::after(LONG), chan::tick(LONG), chan::never::<u8>()))), (2, 0));
        assert!(used_by(|| std::mem::forget(chan::bounded::<[u8; 4096]>(usize::MAX))).1 < 1024);
    });
}

#[test]
fn repeated_selects_allocate_nothing() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(0);
        let (idle_tx, idle) = chan::bounded::<u8>(0);
        go(move || (0..2_000).try_for_each(|n| tx.send(n)));
        let receive = || {
            for n in 0..2_000 {
                select! { recv(rx) -> got => assert_eq!(got, Ok(n)), recv(idle) -> _ => {} }
            }
        };
        assert_eq!(used_by(receive), (0, 0));
        assert!(idle_tx.try_send(0).is_err());
    });
}
