//! One lookup that is queued or running, and the callers that wait for it.

use std::sync::Arc;

use super::{Answer, Request, Unanswered};
use crate::context::Interrupt;
use crate::sched::{Lock, Section, Wait, WaitList, WaitNode, WaitReason, Waiter, Wakeups};
use crate::sys::clock::Time;

pub(super) struct Lookup {
    pub(super) request: Arc<Request>,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// The answer, and when the call began. The lookup's thread writes it once.
    result: Option<(Arc<Answer>, Time)>,
    waiters: WaitList<()>,
}

impl Lookup {
    pub(super) fn new(request: Arc<Request>) -> Lookup {
        Lookup { request, state: Lock::default() }
    }

    /// Gives every caller the answer of a call that `began` then.
    pub(super) fn finish(&self, answer: Answer, began: Time) {
        let answer = Arc::new(answer);
        let mut wakeups = Wakeups::new();
        let section = Section::enter();
        let mut state = self.state.lock(&section);
        state.result = Some((answer, began));
        state.waiters.claim_many(usize::MAX, &mut wakeups, |_, _| true);
        drop(state);
        wakeups.wake(&section);
    }

    /// Waits for the answer and for when its call began, or for the caller's context to end.
    pub(super) fn wait(&self) -> Result<(Arc<Answer>, Time), Unanswered> {
        loop {
            if let Some(result) = self.result() {
                return Ok(result);
            }
            check_context()?;
            Interrupt::with_current(|interrupt| self.park(interrupt));
        }
    }

    fn result(&self) -> Option<(Arc<Answer>, Time)> {
        let section = Section::enter();
        let state = self.state.lock(&section);
        state.result.clone()
    }

    fn park(&self, interrupt: Option<&Interrupt>) {
        let deadline = interrupt.map_or(Time::NEVER, Interrupt::deadline);
        let cancel_flag = interrupt.map(Interrupt::cancel_flag);
        let section = Section::enter();
        let mut state = self.state.lock(&section);
        if state.result.is_some() {
            return;
        }
        let waiter = Waiter::new(&section, Wait::new(WaitReason::Lookup, deadline));
        let node = WaitNode::new(&waiter, 0, ());
        // SAFETY: the node is new, and is removed below.
        unsafe { state.waiters.push_back(&node) };
        drop(state);
        match cancel_flag {
            Some(cancel_flag) => cancel_flag.park(&section, &waiter, 0),
            None => waiter.park(&section),
        };
        let mut state = self.state.lock(&section);
        // SAFETY: this is the list that the node went into.
        unsafe { state.waiters.remove(&node) };
    }
}

/// Fails if the caller is under a context that has ended.
pub(super) fn check_context() -> Result<(), Unanswered> {
    match Interrupt::with_current(|interrupt| interrupt?.error()) {
        Some(error) => Err(Unanswered::Interrupted(error.errno())),
        None => Ok(()),
    }
}
