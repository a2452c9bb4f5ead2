//! Keeping the threads that the caller starts from being adopted as goroutines.

#![forbid(unsafe_code)]

use std::cell::Cell;

thread_local!(static IS_EXEMPT: Cell<bool> = const { Cell::new(false) });

/// Calls `f`, and the threads that it starts itself are real.
pub(crate) fn with_real_threads<T>(f: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_EXEMPT.set(self.0);
        }
    }
    let _restore = Restore(IS_EXEMPT.replace(true));
    f()
}

pub(crate) fn wants_real_threads() -> bool {
    IS_EXEMPT.get()
}
