//! Goroutines that give their stack back whenever they wait, because all that they need is in a future.
//!
//! Such a goroutine's body runs once for each poll. Between two it is only a [`Task`], as it was before it started, and a
//! wake-up queues that task again.
//!
//! | File | Job |
//! |---|---|
//! | `waker` | Counted references to one, and the `Waker` that is made of them |
//! | `list` | Finding them all, for dumps |
//! | `slots` | Running their polls in slots |
//! | `pool` | Running their polls on plain threads, where there are no slots |

pub(super) mod list;
mod pool;
#[cfg(goroutines)]
mod slots;
mod waker;

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use self::pool::Pool;
pub(crate) use self::waker::{AlarmWaker, Rouser};
#[cfg(not(goroutines))]
use super::fallback::slots;
use super::{G, Lock, Placement, Runtime, Scheduler, Section, Task, Wait, WaitReason, Waiter, is_forked};
use crate::sys::clock::Time;
use crate::sys::pointer::{Ref, Stable};

#[derive(Clone, Copy)]
enum Phase {
    Queued,
    Polling(Stable<G>),
    /// It has been woken during a poll, and so needs another.
    WokenInPoll(Stable<G>),
    /// With roughly when it was left so.
    Pending(Time),
    /// It is pending, but has had to keep its stack and its thread. Whoever changes the phase must wake the waiter.
    Staying(Stable<G>, NonNull<Waiter>),
    Ended,
}

// SAFETY: a waiter may be claimed from any thread.
unsafe impl Send for Phase {}

/// Where its polls run. Either lasts until the goroutine has ended.
#[derive(Clone, Copy)]
enum Home {
    Slots(Stable<Scheduler>),
    Pool(Stable<Pool>),
}

struct State {
    phase: Phase,
    /// Set while it is listed, which is from its first poll at the latest until it ends.
    goroutine: Option<(Ref<Task>, Home)>,
}

/// What a goroutine's wakers share with it. They may outlive it, and its runtime too.
pub(crate) struct Stackless {
    /// Counts the [`Rouser`]s. Whoever makes or drops one writes it.
    references: AtomicU64,
    state: Lock<State>,
    place: list::Place,
    /// For reports, and they order nothing: the descriptor that it last waited for, and how many alarms have its waker.
    descriptor: AtomicI32,
    alarms: AtomicU32,
}

impl Stackless {
    fn new() -> Stackless {
        let state = State { phase: Phase::Queued, goroutine: None };
        Stackless {
            references: AtomicU64::new(0),
            state: Lock::new(state),
            place: list::Place::default(),
            descriptor: AtomicI32::new(0),
            alarms: AtomicU32::new(0),
        }
    }

    /// Queues the first poll.
    ///
    /// # Safety
    /// As for [`Runtime::spawn`]. The task must own a reference to `this`, and its body must call
    /// [`begin_poll`](Self::begin_poll) and then [`suspend`](Self::suspend) or [`end`](Self::end).
    pub(crate) unsafe fn spawn(this: Ref<Stackless>, runtime: &Runtime, task: Ref<Task>) -> io::Result<()> {
        // SAFETY: as the caller promises. Nothing can end the task before it is queued.
        unsafe {
            if runtime.has_slots() && !is_forked() {
                return runtime.spawn(task, Placement::Shared);
            }
            let pool = Pool::admit(runtime, task.get())?;
            let section = Section::enter();
            this.get().state.lock(&section).goroutine = Some((task, Home::Pool(pool)));
            list::add(this, &section);
            pool.push(&section, task);
        }
        Ok(())
    }

    /// # Safety
    /// `task` must be the caller's, and own a reference to `this`.
    #[inline]
    pub(crate) unsafe fn begin_poll(this: Ref<Stackless>, section: &Section, task: Ref<Task>) {
        let g = G::current();
        // SAFETY: as the caller promises.
        let mut state = unsafe { this.get() }.state.lock(section);
        state.phase = Phase::Polling(g);
        if state.goroutine.is_none() {
            state.goroutine = g.scheduler().map(|scheduler| (task, Home::Slots(scheduler)));
            drop(state);
            // SAFETY: the task keeps it until after `end`.
            unsafe { list::add(this, section) };
        }
    }

    /// Whether the calling goroutine is tied to its thread, as by having changed it, and so must not be suspended.
    #[inline]
    pub(crate) fn must_stay() -> bool {
        let g = G::current();
        if g.is_slot() { g.is_pinned() || is_forked() } else { pool::has_caller_changed() }
    }

    /// Blocks the calling goroutine, whose poll has returned `Pending`, until it is to be polled again.
    #[cold]
    pub(crate) fn stay(&self, section: &Section, task: &Task) {
        let mut state = self.state.lock(section);
        let g = G::current();
        if let Phase::WokenInPoll(_) = state.phase {
            drop(state);
            super::yield_now(section);
        } else {
            let waiter = Waiter::sole(section, Wait { deadline: Time::NEVER, ..self.wait(task) });
            state.phase = Phase::Staying(g, NonNull::from(&waiter));
            drop(state);
            waiter.park(section);
        }
        self.state.lock(section).phase = Phase::Polling(g);
    }

    /// What the goroutine is waiting for while it is pending.
    fn wait(&self, task: &Task) -> Wait {
        // Only the clock knows when an alarm is due. Reports ask only whether there is one.
        let deadline = if self.alarms.load(Relaxed) > 0 { Time::ZERO } else { Time::NEVER };
        let wait = Wait { site: task.site, ..Wait::new(WaitReason::Future, deadline) };
        if self.is_known_to_poller() {
            Wait { reason: WaitReason::IoPoll, ..wait }.on_descriptor(self.descriptor.load(Relaxed))
        } else {
            wait
        }
    }

    /// Parts the calling goroutine, whose poll has returned `Pending`, from its G. Its body must then return without
    /// touching its task, which may be running elsewhere already.
    ///
    /// # Safety
    /// It must be the caller's own.
    #[inline]
    pub(crate) unsafe fn suspend(this: Ref<Stackless>, section: &Section) {
        let now = if G::current().is_slot() { slots::leave(section) } else { pool::leave(section) };
        // SAFETY: its task keeps it at least until we unlock.
        let mut state = unsafe { this.get() }.state.lock(section);
        if let Phase::WokenInPoll(_) = state.phase {
            state.phase = Phase::Queued;
            let goroutine = state.goroutine;
            drop(state);
            queue(section, goroutine, Turn::Last);
        } else {
            state.phase = Phase::Pending(now);
        }
    }

    /// For the goroutine, once its future has gone. Later wake-ups do nothing.
    pub(crate) fn end(&self, section: &Section) {
        list::remove(self, section);
        let mut state = self.state.lock(section);
        state.phase = Phase::Ended;
        state.goroutine = None;
    }

    /// Has the future polled again, and publishes to that poll all that the caller wrote. It runs no user's code.
    #[inline]
    fn wake(&self, section: &Section) {
        let mut state = self.state.lock(section);
        match state.phase {
            Phase::Queued | Phase::WokenInPoll(_) | Phase::Ended => {}
            Phase::Polling(g) => state.phase = Phase::WokenInPoll(g),
            Phase::Pending(_) => {
                state.phase = Phase::Queued;
                let goroutine = state.goroutine;
                drop(state);
                queue(section, goroutine, Turn::Next);
            }
            Phase::Staying(g, waiter) => {
                state.phase = Phase::WokenInPoll(g);
                drop(state);
                // SAFETY: `stay` keeps it until it is woken, which only we can do.
                if let Some(wakeup) = unsafe { waiter.as_ref() }.claim(0) {
                    wakeup.wake(section);
                }
            }
        }
    }
}

/// Where a poll is queued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    /// As a woken goroutine is.
    Next,
    /// As a yielding one is, since a future that wakes itself is asking to let others run.
    Last,
}

/// Only for whoever has just made the phase `Queued`.
#[inline]
fn queue(section: &Section, goroutine: Option<(Ref<Task>, Home)>, turn: Turn) {
    match goroutine {
        // SAFETY: the task is in no queue and on no G, and cannot end until it is polled.
        Some((task, Home::Slots(scheduler))) => unsafe { slots::push(section, scheduler, task, turn) },
        // SAFETY: as above.
        Some((task, Home::Pool(pool))) => unsafe { pool.push(section, task) },
        None => {}
    }
}
