//! Waiting for a future.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use crate::sched::{self, Lock, Section, Wait, WaitList, WaitReason, wait_in_list};
use crate::sys::clock::Time;

/// Parks the goroutine, or blocks the thread, until `future` is ready.
///
/// It drives only the future. One that needs Tokio's timers or sockets needs a Tokio runtime to be entered too.
///
/// ```
/// let sum = gosched::block_on(async { gosched::go(|| 40).await.unwrap() + 2 });
/// assert_eq!(sum, 42);
/// ```
#[track_caller]
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    drive(future.into_future(), Wait::new(WaitReason::Future, Time::NEVER))
}

/// Polls `future` until it is ready, and is in `wait` between two polls.
pub(super) fn drive<F: Future>(future: F, wait: Wait) -> F::Output {
    let signal = Arc::new(Signal::default());
    let mut future = pin!(future);
    let waker = Waker::from(signal.clone());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        signal.wait(wait);
    }
}

#[derive(Default)]
struct Signal(Lock<State>);

#[derive(Default)]
struct State {
    /// A wake-up came while nobody was waiting.
    pending: bool,
    waiting: WaitList<()>,
}

impl Signal {
    fn wait(&self, wait: Wait) {
        let section = Section::enter();
        let mut state = self.0.lock(&section);
        if std::mem::take(&mut state.pending) {
            drop(state);
            // A future that wakes itself is asking to let others run.
            sched::yield_now(&section);
        } else {
            // SAFETY: it is this lock's guard, and its only list.
            unsafe { wait_in_list(&section, &self.0, state, |state| &mut state.waiting, wait, ()) };
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let section = Section::enter();
        let mut state = self.0.lock(&section);
        let waiting = state.waiting.claim_first();
        state.pending |= waiting.is_none();
        drop(state);
        if let Some((waiting, _)) = waiting {
            waiting.wake(&section);
        }
    }
}
