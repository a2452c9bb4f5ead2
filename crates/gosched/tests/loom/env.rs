//! The machine, as loom models it.

pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence};
use std::sync::atomic::Ordering::{AcqRel, SeqCst};

use loom::thread::{self, ThreadId};

#[derive(Clone, Copy, PartialEq)]
pub struct Time(bool);

impl Time {
    pub const NEVER: Time = Time(false);
    /// A deadline that may come at any point of the execution.
    pub const SOMETIME: Time = Time(true);
}

/// No model has more.
const THREADS: usize = 3;

/// A light fence orders its thread with heavy fences and with nothing else. So each thread has a word that its light
/// fences update, and a heavy fence updates them all.
#[derive(Default)]
struct Fences {
    threads: std::sync::Mutex<Vec<ThreadId>>,
    words: [AtomicU32; THREADS],
}

loom::lazy_static! {
    static ref FENCES: Fences = Fences::default();
}

/// Comes before any spawn: loom's first use of a static would otherwise order the threads.
pub fn prepare() {
    drop(FENCES.threads.lock());
    futex::prepare();
}

pub fn light_fence() {
    let me = thread::current().id();
    let mut threads = FENCES.threads.lock().unwrap();
    if !threads.contains(&me) {
        threads.push(me);
    }
    let index = threads.iter().position(|&thread| thread == me).unwrap();
    drop(threads);
    FENCES.words[index].swap(0, AcqRel);
}

pub fn heavy_fence() -> bool {
    fence(SeqCst);
    for word in &FENCES.words {
        word.swap(0, AcqRel);
    }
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

    pub(super) fn prepare() {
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
