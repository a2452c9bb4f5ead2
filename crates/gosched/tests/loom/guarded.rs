//! What most models share between their threads.

use std::ops::Deref;
use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};

/// A protocol, and plain data that only the protocol keeps in order. Loom fails on a race for the data.
pub struct Guarded<P> {
    protocol: P,
    writes: UnsafeCell<usize>,
}

// SAFETY: it is what the models check.
unsafe impl<P> Sync for Guarded<P> {}

impl<P> Guarded<P> {
    pub fn new(protocol: P) -> Arc<Guarded<P>> {
        Arc::new(Guarded { protocol, writes: UnsafeCell::new(0) })
    }

    /// Returns how often the data has been written.
    pub fn read(&self) -> usize {
        // SAFETY: as above.
        self.writes.with(|writes| unsafe { *writes })
    }

    /// Returns how often the data has been written, this time included.
    pub fn write(&self) -> usize {
        // SAFETY: as above.
        self.writes.with_mut(|writes| unsafe { *writes += 1 });
        self.read()
    }
}

impl<P> Deref for Guarded<P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.protocol
    }
}

/// Runs `f` on another of the model's threads.
pub fn beside<S: 'static, T: 'static>(shared: &Arc<S>, f: impl FnOnce(&S) -> T + 'static) -> JoinHandle<T> {
    let shared = shared.clone();
    thread::spawn(move || f(&shared))
}
