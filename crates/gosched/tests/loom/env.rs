//! The machine, as loom models it.

pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};
use std::sync::atomic::Ordering::SeqCst;

#[derive(Clone, Copy, PartialEq)]
pub struct Time(bool);

impl Time {
    pub const NEVER: Time = Time(false);
    /// A deadline that may come at any point of the execution.
    pub const SOMETIME: Time = Time(true);
}

/// The pair is specified to act as two full fences.
pub fn light_fence() {
    fence(SeqCst);
}

pub fn heavy_fence() -> bool {
    fence(SeqCst);
    true
}

pub use {heavy_fence as rationed_heavy_fence, light_fence as rationed_light_fence};

pub mod futex {
    use std::sync::atomic::Ordering::Relaxed;

    use loom::sync::{Condvar, Mutex};

    use super::{AtomicU32, Time};

    loom::lazy_static! {
        static ref KERNEL: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    }

    /// Call it before spawning: loom's first use of a static would otherwise order the threads.
    pub fn prepare() {
        drop(KERNEL.0.lock());
    }

    pub fn wait(word: &AtomicU32, expected: u32, deadline: Time) -> bool {
        if deadline == Time::SOMETIME {
            return false;
        }
        let bucket = KERNEL.0.lock().unwrap();
        if word.load(Relaxed) == expected {
            drop(KERNEL.1.wait(bucket));
        }
        true
    }

    pub fn wake(_: *const AtomicU32) {
        let _bucket = KERNEL.0.lock().unwrap();
        KERNEL.1.notify_all();
    }
}

pub fn count_searcher_update() {}
