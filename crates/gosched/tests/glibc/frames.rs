//! The signal frame of a preempted goroutine, which one thread writes and another may restore.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gosched::Priority;

use crate::support::{beside, eventually, isolated, os_thread, procs};

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut libc::ucontext_t);

static PREEMPTION_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// Has the kernel call `handler` for the signal that preempts. That is to call [`preempt`].
fn intercept(handler: Handler) {
    unsafe extern "C" {
        fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
    }
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        assert_eq!(__sigaction(libc::SIGURG, std::ptr::null(), &mut action), 0);
        PREEMPTION_HANDLER.store(action.sa_sigaction, SeqCst);
        action.sa_sigaction = handler as usize;
        assert_eq!(__sigaction(libc::SIGURG, &action, std::ptr::null_mut()), 0);
    }
}

/// Runs gosched's handler, and says whether the goroutine was stopped.
unsafe fn preempt(signal: c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) -> bool {
    let turns = TURNS.load(SeqCst);
    unsafe { std::mem::transmute::<usize, Handler>(PREEMPTION_HANDLER.load(SeqCst))(signal, info, context) };
    TURNS.load(SeqCst) != turns
}

/// Grows whenever the one P runs the goroutine that [`spin_until_counted`] puts beside the spinning ones.
static TURNS: AtomicUsize = AtomicUsize::new(0);
static STOPS: AtomicUsize = AtomicUsize::new(0);
static FAULTS: AtomicUsize = AtomicUsize::new(0);

fn spin_until_counted(stops: usize, step: impl Fn() + Sync) {
    let take_turn = || {
        TURNS.fetch_add(1, SeqCst);
        gosched::yield_now();
    };
    let wait = || eventually(|| STOPS.load(SeqCst) >= stops);
    beside(1, Priority::Normal, take_turn, || beside(2, Priority::Normal, step, wait));
    assert_eq!(FAULTS.load(SeqCst), 0);
}

fn short_slices() -> gosched::RuntimeBuilder {
    procs(1).time_slice(Duration::from_micros(200))
}

#[test]
fn the_handler_returns_with_its_signal_blocked_and_names_the_threads_own_alternate_stack() {
    unsafe extern "C" fn check(signal: c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
        unsafe {
            let was_stopped = preempt(signal, info, context);
            let mut stack = std::mem::zeroed::<libc::stack_t>();
            let mut mask = std::mem::zeroed();
            libc::sigaltstack(std::ptr::null(), &mut stack);
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut mask);
            // Were it unblocked, another signal could stop the goroutine on top of this frame, again and again.
            let is_blocked = libc::sigismember(&mask, signal) == 1;
            let restored = (*context).uc_stack;
            let is_own = (restored.ss_sp, restored.ss_size) == (stack.ss_sp, stack.ss_size);
            FAULTS.fetch_add(usize::from(!is_blocked || !is_own), SeqCst);
            STOPS.fetch_add(was_stopped.into(), SeqCst);
        }
    }
    isolated(short_slices(), || {
        intercept(check);
        spin_until_counted(50, std::hint::spin_loop);
    });
}

#[test]
fn a_goroutine_is_not_stopped_again_inside_the_handler() {
    static SIGNALS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static DEPTH: AtomicUsize = const { AtomicUsize::new(0) });
    unsafe extern "C" fn repeat(signal: c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
        let depth = DEPTH.with(|depth| depth.fetch_add(1, SeqCst));
        FAULTS.fetch_add(usize::from(depth > 1), SeqCst);
        unsafe {
            // The same signal is then pending, and comes as soon as the handler unblocks it.
            if SIGNALS.fetch_add(1, SeqCst) % 8 < 4 {
                libc::syscall(libc::SYS_rt_tgsigqueueinfo, libc::getpid(), os_thread(), signal, info);
            }
            STOPS.fetch_add(preempt(signal, info, context).into(), SeqCst);
        }
        DEPTH.with(|depth| depth.fetch_sub(1, SeqCst));
    }
    isolated(short_slices(), || {
        intercept(repeat);
        spin_until_counted(200, std::hint::spin_loop);
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn avx_registers_survive_a_frame_from_a_thread_that_has_used_amx() {
    /// Gives the frame the sizes that it would have on such a thread, with the tiles released.
    unsafe extern "C" fn enlarge(signal: c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
        const SIZE_OFFSETS: [usize; 2] = [468, 480];
        const TILE_BYTES: u32 = 8192;
        unsafe {
            let sizes = SIZE_OFFSETS.map(|offset| (*context).uc_mcontext.fpregs.cast::<u8>().add(offset).cast::<u32>());
            let before = sizes.map(|size| *size);
            for size in sizes {
                *size += TILE_BYTES;
            }
            let was_stopped = preempt(signal, info, context);
            // A goroutine that is not stopped stays on its thread, which in truth has the smaller frames.
            if !was_stopped && *sizes[1] > before[1] {
                (*sizes[0], *sizes[1]) = (before[0], before[1]);
            }
            STOPS.fetch_add(was_stopped.into(), SeqCst);
        }
    }
    fn hold_a_register() {
        let mut after = [0u64; 4];
        unsafe {
            std::arch::asm!(
                "vcmptrueps ymm3, ymm3, ymm3",
                "2: dec {turns}",
                "jnz 2b",
                "vmovups [{after}], ymm3",
                turns = inout(reg) 1_000_000u64 => _,
                after = in(reg) &mut after,
                out("xmm3") _,
            );
        }
        FAULTS.fetch_add(usize::from(after != [u64::MAX; 4]), SeqCst);
    }
    isolated(short_slices(), || {
        if is_x86_feature_detected!("avx") {
            intercept(enlarge);
            spin_until_counted(50, hold_a_register);
        }
    });
}
