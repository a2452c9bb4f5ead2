//! The signal with which glibc has every thread follow a `setuid` or one of its kin. We send it too, since no
//! application can block or handle it.

use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{locals, remote};
use crate::sched::G;
use crate::sched::preempt::{sender, signal as preemption};
use crate::sys::arch;
use crate::sys::signal::{self, Handler};

static GLIBCS_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// Puts our handler in front of glibc's. The process must have started a thread.
pub(in crate::sched) fn install() {
    static INSTALLED: Once = Once::new();
    // SAFETY: the handler calls glibc's.
    INSTALLED.call_once(|| unsafe { signal::wrap_setxid(on_signal, &GLIBCS_HANDLER) });
}

pub(in crate::sched) unsafe extern "C" fn on_signal(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let glibcs_handler = GLIBCS_HANDLER.load(Relaxed);
    // SAFETY: every signal is blocked, the control block is this thread's own, and the arguments are the kernel's.
    unsafe {
        if sender::has_sent(&*info) {
            preemption::preempt(&mut *context.cast());
        } else if remote::has_sent(&*info) {
            remote::serve(&mut *context.cast());
        } else if G::current().is_on_an_m() {
            // `setuid` signals each thread until the handler has ticked it off in that thread's own control block.
            let arguments = [number as usize, info as usize, context as usize];
            arch::call_with_thread_pointer(locals::os_thread_pointer(), glibcs_handler, arguments);
        } else {
            // On the thread back end the processor may be unable to change the thread pointer.
            std::mem::transmute::<usize, Handler>(glibcs_handler)(number, info, context);
        }
    }
}
