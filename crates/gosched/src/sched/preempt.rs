//! Taking the CPU or the P from a goroutine, as the goroutine experiences it.
//!
//! The monitor leaves a request with the M, which every entry to the runtime sees. For a goroutine that never enters,
//! it then has the kernel send a signal, whose handler enters on the goroutine's behalf. The kernel has saved every
//! register on the goroutine's stack by then, so the handler can simply switch away.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use super::protocol::lease::Requests;
use super::protocol::searchers::Queued;
use super::queue::Runnable;
use super::{G, GState, M, MState, P, Section, probe, signaller};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::sys::signal::{self, Chain, Mask};
use crate::sys::thread::KernelSlice;
use crate::sys::{arch, loader};

pub(super) static SIGURG: Chain = Chain::new();

/// The code in which a goroutine may be stopped. Libraries such as libc hold locks and caches that belong to the OS
/// thread, so it is the executable's. Unset if that holds `malloc`, which the scheduler itself calls.
static PREEMPTIBLE: OnceLock<Range<usize>> = OnceLock::new();

thread_local! {
    /// Whether the goroutine is in our handler with the signal unblocked, where it must not be stopped a second time.
    static IS_IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn install() {
    arch::study_signal_frames();
    let code = loader::executable_code();
    if loader::symbol(c"malloc").is_some_and(|malloc| !code.contains(&(malloc.as_ptr() as usize))) {
        PREEMPTIBLE.get_or_init(|| code);
    }
    // Deferred, or a second signal could take the handler for the goroutine's own code, whatever lies beneath it.
    // SAFETY: the handler does nothing unless it has interrupted a goroutine's own code.
    unsafe { SIGURG.install(libc::SIGURG, on_sigurg, libc::SA_RESTART) };
}

pub(super) fn can_signal() -> bool {
    PREEMPTIBLE.get().is_some()
}

impl M {
    /// Notes that the M's goroutine will go on using `p`'s CPU.
    pub(super) fn start_trespassing(&self, p: Ref<P>) {
        self.set_computing(true);
        p.trespassers.fetch_add(1, Relaxed);
        self.trespassing_on.set(Some(p));
    }

    pub(super) fn stop_trespassing(&self) {
        if let Some(p) = self.trespassing_on.take() {
            p.trespassers.fetch_sub(1, Relaxed);
        }
    }

    /// Tells the kernel whether to let any thread that wakes, such as an M with a timer, preempt this one.
    pub(super) fn set_computing(&self, computing: bool) {
        // The call writes back the thread's nice value and policy, and so must not overlap a change to those.
        if self.computing.load(Relaxed) != computing
            && let Some(_unchanging) = self.is_changing.try_lock().filter(|is_changing| !**is_changing)
        {
            self.computing.store(computing, Relaxed);
            self.tid().set_kernel_slice(if computing { KernelSlice::Long } else { KernelSlice::Usual });
        }
    }
}

/// Whether a thread at `pc` has been given our signal, and has yet to run any of the handler.
pub(crate) fn is_entering_handler(pc: usize) -> bool {
    [on_sigurg as *const (), super::host::on_setxid as *const ()].contains(&(pc as *const ()))
}

unsafe extern "C" fn on_sigurg(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes these to a handler.
    unsafe {
        if signaller::has_sent(&*info) {
            on_signal(&mut *context.cast())
        } else {
            _ = SIGURG.forward(number, info, context)
        }
    }
}

/// For a handler that has been given our signal, with that blocked.
#[doc(alias = "asyncPreempt")]
pub(super) fn on_signal(context: &mut libc::ucontext_t) {
    let g = G::current();
    let Some(m) = g.m.get() else { return };
    if !m.lease.requests().any(Requests::YIELD.or(Requests::REVOKED)) {
        return;
    }
    let at = arch::interrupted_at(context);
    let may_stop = g.can_park()
        && !IS_IN_HANDLER.get()
        && PREEMPTIBLE.get().is_some_and(|code| code.contains(&at.pc))
        && g.stack().contains(&at.sp)
        // Any other mask means that we have interrupted another handler, which may have interrupted `malloc`.
        && Mask::from(&context.uc_sigmask) == m.runtime.signal_mask;
    // SAFETY: it is our own signal's frame.
    if !may_stop || !unsafe { arch::make_frame_movable(context) } {
        return m.signal_at_tick();
    }
    #[cfg(feature = "sim")]
    let _unscheduled = super::simulated::Unscheduled::new();
    IS_IN_HANDLER.set(true);
    // This and the next pair with our own signal handler.
    compiler_fence(SeqCst);
    // The goroutines that we switch to must be preemptible too.
    m.runtime.signal_mask.apply();
    arch::set_float_settings(m.runtime.heritage.float_settings);
    // SAFETY: it is the goroutine's own `errno`, which the scheduler's calls to libc may change.
    unsafe {
        let errno = *libc::__errno_location();
        drop(Section::enter());
        *libc::__errno_location() = errno;
    }
    // Until the return from the handler puts the mask back. `Mask::ALL` would let glibc's signal in, which we also use.
    Mask(u64::MAX).apply();
    compiler_fence(SeqCst);
    IS_IN_HANDLER.set(false);
    signal::keep_alternate_stack(context);
}

impl Section {
    /// The slow part of entering the runtime. The caller has a P afterwards, though perhaps on another M.
    pub(super) fn attend_to_requests(&self) {
        let Some(m) = self.machine() else { return };
        let (runtime, requests) = (m.runtime, m.lease.take_requests());
        let mut expired = requests.any(Requests::YIELD);
        if requests.any(Requests::REVOKED.or(Requests::RELEASED)) {
            expired &= requests.any(Requests::REVOKED);
            self.find_another_p(m);
        } else {
            expired &= self.worker().is_some_and(|worker| worker.p.switches.get() == m.yield_at.load(Relaxed));
        }
        let Some(worker) = self.worker() else { return self.wait_in_global_queue(m, expired) };
        worker.private().schedule.hasten();
        if runtime.is_stopping() {
            worker.hand_off();
            self.wait_in_global_queue(m, expired);
        } else if expired {
            if !requests.any(Requests::REVOKED) {
                probe::preempted(&worker.p);
            }
            worker.private().schedule.restart(&worker.p, Time::now());
            self.wait_in_global_queue(m, true);
        }
    }

    fn find_another_p(&self, m: Ref<M>) {
        m.p.set(None);
        self.g().set_state(GState::Running);
        m.stop_trespassing();
        if let Some(p) = m.runtime.reacquire() {
            m.bind(p);
            m.set_state(MState::Running);
            p.now.set(Time::real());
            p.switches.add(1);
            p.running_at.store(self.g().priority() as u8, Relaxed);
            probe::running(p, self.g());
        }
    }

    #[doc(alias = "gopreempt_m")]
    fn wait_in_global_queue(&self, m: Ref<M>, expired: bool) {
        let (runtime, g) = (m.runtime, self.g());
        g.set_state(GState::Runnable);
        if expired {
            probe::readied_globally(Runnable::Resume(g));
            runtime.global[runtime.ranking.count_in(Runnable::Resume(g))].expired.push(g);
            runtime.announce(Queued::Globally);
        } else {
            runtime.inject(Runnable::Resume(g));
        }
        self.switch_to_scheduler(m, None);
    }

    /// [`release_p`](Self::release_p), counted as a hand-off, because the caller is about to block its thread.
    #[doc(alias = "entersyscallblock")]
    pub(crate) fn release_p_to_block(self) {
        self.worker().filter(|_| self.is_goroutine()).inspect(|worker| probe::handed_off(&worker.p, &worker.m));
        self.release_p();
    }

    /// Gives the P away. The caller's next entry to the runtime finds it another.
    pub(crate) fn release_p(self) {
        if let Some(worker) = self.worker().filter(|_| self.is_goroutine()) {
            self.g().set_state(GState::Blocking);
            worker.m.lease.request(Requests::RELEASED);
            worker.hand_off();
        }
    }
}
