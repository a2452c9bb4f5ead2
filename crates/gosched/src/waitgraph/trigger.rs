//! When the detector looks. A cycle can only form as somebody starts to wait, so that arms the trigger, and the
//! detector's thread exists only while it is armed. A program in which no wait starts is never looked at.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::Duration;

use super::Participant;
use crate::sched;
use crate::sched::os_thread::helpers;
use crate::sys::clock::Time;
use crate::sys::futex;

/// The pause before each look is ten times what the last look took, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(600);

/// No wait was listed at the last look, so unlisted ones cannot close a cycle.
const IDLE: u8 = 0;
/// Some waits are listed, and none has started since the last look.
const DISARMED: u8 = 1;
/// A wait has started since the last look.
const ARMED: u8 = 2;

/// Waiters arm this, and the detector disarms it.
static STATE: AtomicU8 = AtomicU8::new(IDLE);
/// The waiter that starts the detector's thread sets this, and the thread clears it as it ends.
static HAS_THREAD: AtomicBool = AtomicBool::new(false);

#[inline]
pub(super) fn note_listed_wait() {
    if STATE.load(SeqCst) != ARMED {
        arm();
    }
}

/// The lock that the wait was published under orders this with the detector's look at it.
#[inline(always)]
pub(super) fn note_unlisted_wait() {
    if STATE.load(SeqCst) == DISARMED {
        arm();
    }
}

#[cold]
#[inline(never)]
fn arm() {
    STATE.store(ARMED, SeqCst);
    if !sched::is_forked()
        && !HAS_THREAD.swap(true, SeqCst)
        && helpers::spawn(c"gosched-cycles", crate::debug::deadlock::detect).is_err()
    {
        // The next wait tries again.
        HAS_THREAD.store(false, SeqCst);
        STATE.store(DISARMED, SeqCst);
    }
}

pub(crate) fn is_detector_running() -> bool {
    HAS_THREAD.load(SeqCst)
}

/// The detector's loop: calls `look` shortly after any wait has started, and returns once none has for a while.
pub(crate) fn run_detector(mut look: impl FnMut()) {
    let mut pause = SHORTEST_PAUSE;
    loop {
        futex::sleep_until(Time::after(pause));
        if STATE.load(SeqCst) != ARMED {
            HAS_THREAD.store(false, SeqCst);
            if STATE.load(SeqCst) != ARMED || HAS_THREAD.swap(true, SeqCst) {
                return;
            }
        }
        STATE.store(DISARMED, SeqCst);
        if Participant::all().any(|participant| participant.is_waiting()) {
            let start = Time::now();
            look();
            pause = (10 * (Time::now() - start)).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        } else {
            let _ = STATE.compare_exchange(DISARMED, IDLE, SeqCst, SeqCst);
        }
    }
}
