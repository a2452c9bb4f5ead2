//! Giving back the memory that a crowd of connections has freed.
//!
//! hyper's buffers lie between the small allocations that idle connections keep. glibc's `malloc` returns such holes to
//! the system only when it is asked to. Asking walks the whole heap, so it is done once a crowd has mostly gone quiet.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

/// The buffers of fewer connections than this are not worth a walk.
const CROWD: usize = 256;

/// How long a lull must last.
const LULL: Duration = Duration::from_millis(500);

/// Counts one server's connections that have buffers. The atomics order nothing: a miss only puts off a walk.
#[derive(Default)]
pub(crate) struct Buffers {
    in_use: AtomicUsize,
    /// The most in use since the last walk.
    peak: AtomicUsize,
    is_waiting: AtomicBool,
}

impl Buffers {
    pub(crate) fn take(self: &Arc<Buffers>) -> InUse {
        let in_use = self.in_use.fetch_add(1, Relaxed) + 1;
        if in_use > self.peak.load(Relaxed) {
            self.peak.store(in_use, Relaxed);
        }
        InUse(self.clone())
    }

    fn is_lull(&self) -> bool {
        let peak = self.peak.load(Relaxed);
        peak >= CROWD && self.in_use.load(Relaxed) <= peak / 8
    }
}

pub(crate) struct InUse(Arc<Buffers>);

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.in_use.fetch_sub(1, Relaxed);
        // A simulation would take the goroutine that waits for a leak.
        if self.0.is_lull() && !gosched::is_simulated() && !self.0.is_waiting.swap(true, Relaxed) {
            let buffers = self.0.clone();
            let _ = gosched::Builder::new().go_async(async move {
                gosched::Sleep::new(LULL).await;
                if buffers.is_lull() {
                    buffers.peak.store(0, Relaxed);
                    gosched::blocking(trim);
                }
                buffers.is_waiting.store(false, Relaxed);
            });
        }
    }
}

#[allow(unsafe_code, reason = "std has no way to ask")]
fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: this is glibc's signature, and the call has no preconditions.
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
