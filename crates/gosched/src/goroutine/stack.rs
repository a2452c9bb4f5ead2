//! More stack, for deep recursion.

#![forbid(unsafe_code)]

use std::panic::resume_unwind;

use crate::sched::{G, MIN_STACK_BYTES};
use crate::slot::Segment;
use crate::sys::signal::SIGNAL_FRAME_BYTES;
use crate::sys::{arch, thread};

/// Runs `f`, on a new stack segment of `size` bytes if fewer than `red_zone` are left on the present one.
///
/// Rust stacks cannot move, so they do not grow by themselves as Go's do. Call this where a recursion may go deep.
/// It works on plain threads too.
///
/// ```
/// fn depth(n: u64) -> u64 {
///     if n == 0 { 0 } else { gosched::grow_stack(64 << 10, 4 << 20, || 1 + depth(n - 1)) }
/// }
/// assert_eq!(gosched::go(|| depth(200_000)).join().unwrap(), 200_000);
/// ```
///
/// # Panics
/// If the segment cannot be mapped.
#[inline]
#[track_caller]
#[doc(alias = "morestack", alias = "maybe_grow")]
pub fn grow_stack<T>(red_zone: usize, size: usize, f: impl FnOnce() -> T) -> T {
    let g = G::current();
    if g.stack().is_empty() {
        // A thread learns its bounds when it first needs them. If it cannot, it always gets a segment.
        g.set_stack(thread::stack_bounds().unwrap_or(0..1));
    }
    let stack = g.stack();
    let sp = arch::stack_pointer();
    // A preemption signal may arrive below the red zone.
    let has_room = stack.contains(&sp) && sp - stack.start >= red_zone.saturating_add(SIGNAL_FRAME_BYTES);
    if has_room { f() } else { on_new_segment(size, f) }
}

#[cold]
#[inline(never)]
#[track_caller]
fn on_new_segment<T>(size: usize, f: impl FnOnce() -> T) -> T {
    let mut segment = match Segment::new(size.max(MIN_STACK_BYTES).saturating_add(SIGNAL_FRAME_BYTES)) {
        Ok(segment) => segment,
        Err(error) => panic!("gosched: cannot map a stack segment of {size} bytes: {error}"),
    };
    let g = G::current();
    let outer = g.stack();
    let result = segment.run(|stack| {
        g.set_stack(stack);
        f()
    });
    g.set_stack(outer);
    result.unwrap_or_else(|panic| resume_unwind(panic))
}
