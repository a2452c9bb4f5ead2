//! Having another thread do what only that thread can, whatever it is in the middle of.
//!
//! The request goes by glibc's signal for `setuid`, which no application can block or handle.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr};
use std::time::Duration;

use super::setxid;
use crate::sched::as_thread;
use crate::sys::clock::Time;
use crate::sys::signal::SIGSETXID;
use crate::sys::spin::{Backoff, SpinLock};
use crate::sys::thread::Tid;

/// How long a thread has to take a request. The kernel drops the signal if too many are queued.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

struct Request<'a> {
    call: &'a mut (dyn FnMut(&mut libc::ucontext_t) + Send),
    is_done: &'a AtomicBool,
}

/// Callers take turns to post a request for one thread. Whoever swaps it out owns it.
static TURN: SpinLock<()> = SpinLock::new(());
static POSTED_FOR: AtomicI32 = AtomicI32::new(0);
static POSTED: AtomicPtr<Request<'static>> = AtomicPtr::new(null_mut());

/// The value that tells our signals from the preempting ones, and from glibc's.
fn tag() -> usize {
    &raw const POSTED as usize
}

/// Runs a handler on `thread` that does nothing, which ends its `pause`. Safe in a signal handler.
pub(crate) fn interrupt(thread: Tid) {
    thread.signal(SIGSETXID, tag());
}

/// Runs `call` in a signal handler on `thread`, with the context that it interrupts, and waits for it. It is not run
/// if the thread exits first.
pub(crate) fn call_on(thread: Tid, mut call: impl FnMut(&mut libc::ucontext_t) + Send) {
    as_thread(|| {
        setxid::install();
        let is_done = AtomicBool::new(false);
        let mut request = Request { call: &mut call, is_done: &is_done };
        let _turn = TURN.lock();
        POSTED_FOR.store(thread.0, Relaxed);
        // Release pairs with the acquires in `serve`.
        POSTED.store((&raw mut request).cast(), Release);
        interrupt(thread);
        let give_up = Time::real() + LONGEST_WAIT;
        let mut backoff = Backoff::default();
        // Acquire pairs with the release in `serve`.
        while !is_done.load(Acquire) {
            let is_hopeless = !thread.exists() || Time::real() > give_up;
            if is_hopeless && !POSTED.swap(null_mut(), Relaxed).is_null() {
                return;
            }
            backoff.wait();
        }
    });
}

pub(super) fn has_sent(info: &libc::siginfo_t) -> bool {
    // SAFETY: a signal with this code has a value.
    info.si_code == libc::SI_QUEUE && unsafe { info.si_value() }.sival_ptr as usize == tag()
}

/// For a handler that has been given our signal: carries out the request for its thread, if there is one.
pub(super) fn serve(context: &mut libc::ucontext_t) {
    // Acquire pairs with the release in `call_on`, here and in the exchange.
    let posted = POSTED.load(Acquire);
    let is_ours = !posted.is_null() && POSTED_FOR.load(Relaxed) == Tid::current().0;
    if is_ours && POSTED.compare_exchange(posted, null_mut(), Acquire, Relaxed).is_ok() {
        // SAFETY: the request is ours now, and its caller waits until we say that it is done.
        unsafe {
            ((*posted).call)(context);
            // Release pairs with the acquire in `call_on`.
            (*posted).is_done.store(true, Release);
        }
    }
}
