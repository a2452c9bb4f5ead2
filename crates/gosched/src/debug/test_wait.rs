//! Waiting for a `#[gosched::test]`: for its body, and then for the goroutines that it has left running.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use super::{Dump, Goroutine, State};
use crate::chan::{Receiver, RecvTimeoutError};
use crate::goroutine::under_test::RunningTest;
use crate::sched::{WaitReason, registry};

/// How often a test is looked at, to see whether it is stuck.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// How long a test's end waits for a goroutine that is running or in the kernel, which may be one that never stops.
/// Any goroutine can be asleep in the kernel for a moment, as in a page fault.
const RUNNING_TIMEOUT: Duration = Duration::from_millis(500);

/// How long a test's end waits for a goroutine that has begun to panic.
/// Printing the first backtrace can take seconds.
const UNWINDING_TIMEOUT: Duration = Duration::from_secs(5);

/// Waits until `body_ended` disconnects. Fails, with a report, if the test gets stuck first.
pub(crate) fn wait_for_body(test: &RunningTest, body_ended: &Receiver<()>) -> Result<(), String> {
    #[cfg(goroutines)]
    let mut detector = super::deadlock::StuckDetector::new(test.runtime);
    while body_ended.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        #[cfg(goroutines)]
        detector.check()?;
    }
    #[cfg(not(goroutines))]
    let _ = test;
    Ok(())
}

/// Lets a test's goroutines run until each has ended or waits, so that their panics are on record. A goroutine often
/// releases the test's body while it unwinds, by dropping a sender or leaving a wait group.
pub(crate) fn wait_until_settled(test: &RunningTest) {
    let start = Instant::now();
    let has_goroutines =
        || registry::runtimes().iter().any(|other| other.id() == test.runtime && other.goroutines() > 0);
    let mut quiet_looks = 0;
    // One look is not of one instant: it can miss a goroutine that is woken by another that then waits.
    while quiet_looks < 2 && has_goroutines() {
        let dump = Dump::take(false, Some(test.runtime));
        let waited = start.elapsed();
        let is_busy = dump.goroutines().iter().any(|goroutine| waited < timeout_for(test, goroutine));
        quiet_looks = if is_busy { 0 } else { quiet_looks + 1 };
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// How long a test's end waits for this goroutine.
fn timeout_for(test: &RunningTest, goroutine: &Goroutine) -> Duration {
    // Printing a panic takes std's locks. Any other wait with no timeout suggests that the panic was caught.
    let is_idle = goroutine
        .wait
        .is_some_and(|(wait, _)| wait.reason != WaitReason::Futex && super::deadlock::needs_a_waker(&wait));
    if !is_idle && test.may_be_unwinding(goroutine.id().as_u64()) {
        UNWINDING_TIMEOUT
    } else if matches!(goroutine.state(), State::Running | State::Runnable | State::Blocking)
        || is_just_woken(goroutine)
    {
        RUNNING_TIMEOUT
    } else {
        Duration::ZERO
    }
}

/// A goroutine with a thread of its own shows as waiting until the kernel has run that thread.
#[cfg(goroutines)]
fn is_just_woken(goroutine: &Goroutine) -> bool {
    goroutine.thread().is_some_and(|thread| crate::sys::thread::Tid(thread).is_asleep() == Some(false))
}

#[cfg(not(goroutines))]
fn is_just_woken(_: &Goroutine) -> bool {
    false
}
