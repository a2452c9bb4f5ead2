//! When the detector looks. A cycle can only form as somebody starts to wait, so that arms the alarm, and the
//! detector's thread exists only while it is armed. A program in which no wait starts is never looked at.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::Duration;

use super::Party;
use crate::sched::os_thread::helpers;
use crate::sched::{self};
use crate::sys::clock::Time;
use crate::sys::futex;

/// The pause before each look. It grows with the time that a look takes, up to the second figure.
const PAUSE: (Duration, Duration) = (Duration::from_millis(200), Duration::from_millis(600));

/// No wait was listed at the last look, so unlisted ones cannot close a cycle.
const QUIET: u8 = 0;
const WATCHFUL: u8 = 1;
const ARMED: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(QUIET);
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
    if STATE.load(SeqCst) == WATCHFUL {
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
        STATE.store(WATCHFUL, SeqCst);
    }
}

pub(crate) fn is_watching() -> bool {
    HAS_THREAD.load(SeqCst)
}

/// The detector's loop: calls `look` shortly after any wait has started, and returns once none has for a while.
pub(crate) fn watch(mut look: impl FnMut()) {
    let mut pause = PAUSE.0;
    loop {
        futex::sleep_until(Time::after(pause));
        if STATE.load(SeqCst) != ARMED {
            HAS_THREAD.store(false, SeqCst);
            if STATE.load(SeqCst) != ARMED || HAS_THREAD.swap(true, SeqCst) {
                return;
            }
        }
        STATE.store(WATCHFUL, SeqCst);
        if Party::all().any(|party| party.is_waiting.load(SeqCst)) {
            let start = Time::now();
            look();
            pause = (10 * (Time::now() - start)).clamp(PAUSE.0, PAUSE.1);
        } else {
            let _ = STATE.compare_exchange(WATCHFUL, QUIET, SeqCst, SeqCst);
        }
    }
}
