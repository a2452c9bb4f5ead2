//! What `gosched-gdb.py` needs in order to find goroutines, in a build with no debug information.

use std::mem::offset_of;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::sched::{G, M, Task, Wait, Waiter};
use crate::slot::{Fiber, Template};

/// The script names these words, in the same order.
#[used]
#[unsafe(no_mangle)]
static GOSCHED_LAYOUT: [AtomicUsize; 15] = [const { AtomicUsize::new(0) }; _];

/// Before there is any slot.
pub(in crate::sched) fn publish(template: &Template) {
    let (list, node_to_fiber) = template.empty_list();
    let here = std::panic::Location::caller();
    let words: [_; 15] = [
        list.start,
        list.end,
        node_to_fiber as usize,
        Fiber::ON_CPU_OFFSET,
        offset_of!(G, state),
        offset_of!(G, m),
        offset_of!(G, waiter),
        offset_of!(G, task),
        offset_of!(M, tid),
        offset_of!(Task, id),
        offset_of!(Task, name),
        offset_of!(Task, site),
        offset_of!(Waiter, wait) + offset_of!(Wait, site),
        // These two let it check its belief about the layout of a `Location`.
        std::ptr::from_ref(here) as usize,
        here.line() as usize,
    ];
    for (word, value) in GOSCHED_LAYOUT.iter().zip(words) {
        word.store(value, Relaxed);
    }
}
