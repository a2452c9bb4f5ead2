//! Running polls on plain threads, for the thread back end and for a forked child.
//!
//! A poll may block, so a pool always keeps a thread to spare. Only its own threads make more: one that a waker made
//! would inherit that waker's sandbox. Spawners whose threads are alike share a pool.

use std::cell::Cell;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use crate::sched::os_thread::dedicated;
use crate::sched::os_thread::exemption::with_real_threads;
use crate::sched::{Baseline, Lock, Runtime, RuntimeHandle, Section, StackClass, Task};
use crate::sched::{Outcome, Wait, WaitList, WaitReason, Wakeups, process_id, wait_in_list};
use crate::sys::clock::Time;
use crate::sys::futex;
use crate::sys::heap::{self, Deque};
use crate::sys::pointer::{Ref, Stable};
use crate::sys::thread::Tid;

/// How long a thread that is not needed is kept.
const KEEP_IDLE: Duration = Duration::from_millis(100);

/// With a poll under way for each P, another starts only if none has for a while. The while is short if the latest is
/// asleep. Otherwise that only wants a CPU, and more threads would make things worse.
const PATIENCE_WHILE_ASLEEP: Duration = Duration::from_micros(100);
const PATIENCE_WHILE_BUSY: Duration = Duration::from_millis(10);

/// The pools that have threads.
static POOLS: Lock<heap::Vec<Arc<Pool>>> = Lock::new(heap::vec());

thread_local! {
    static OWN_POOL: Cell<Option<Stable<Pool>>> = const { Cell::new(None) };
    /// Whether the thread's latest poll left its goroutine alive.
    static HAS_SUSPENDED: Cell<bool> = const { Cell::new(false) };
}

/// Its threads keep it, and some stay for as long as it has a goroutine.
pub(super) struct Pool {
    runtime: RuntimeHandle,
    baseline: Baseline,
    process: u32,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    queue: Deque<Ref<Task>>,
    /// How many polls have begun.
    taken: u64,
    latest_taker: Option<Tid>,
    goroutines: usize,
    polling: usize,
    /// The threads that are not in a poll, and those of them that sleep.
    spare: usize,
    idle: WaitList<()>,
    is_closed: bool,
}

impl Pool {
    /// Counts a new goroutine into a pool whose threads are like the caller's. It must then be pushed.
    pub(super) fn admit(runtime: &Runtime, task: &Task) -> io::Result<Stable<Pool>> {
        let pool = match Pool::join_open(runtime) {
            Some(pool) => pool,
            None => Pool::start(runtime)?,
        };
        dedicated::admit(runtime, task);
        // SAFETY: it lasts until that goroutine has ended.
        Ok(unsafe { Stable::new(NonNull::from(&*pool)) })
    }

    fn join_open(runtime: &Runtime) -> Option<Arc<Pool>> {
        let process = process_id();
        let section = Section::enter();
        let pools = POOLS.lock(&section);
        let suits = |pool: &&Arc<Pool>| {
            pool.runtime_id() == runtime.id() && pool.process == process && pool.baseline.fits_caller()
        };
        let pool = pools.iter().find(suits)?;
        pool.state.lock(&section).goroutines += 1;
        Some(pool.clone())
    }

    fn start(runtime: &Runtime) -> io::Result<Arc<Pool>> {
        let state = Lock::new(State { goroutines: 1, spare: 1, ..State::default() });
        let pool =
            Arc::new(Pool { runtime: runtime.handle(), baseline: Baseline::current(), process: process_id(), state });
        pool.add_thread()?;
        POOLS.lock(&Section::enter()).push(pool.clone());
        Ok(pool)
    }

    pub(super) fn runtime_id(&self) -> u32 {
        self.runtime.id()
    }

    /// # Safety
    /// The task must be this pool's, in no queue and on no thread.
    pub(super) unsafe fn push(&self, section: &Section, task: Ref<Task>) {
        // In a forked child its threads have gone, and new ones may have the stacks on which they were waiting.
        if self.process != process_id() {
            return;
        }
        let mut state = self.state.lock(section);
        state.queue.push_back(task);
        let idle = state.idle.claim_first();
        drop(state);
        if let Some((wakeup, _)) = idle {
            wakeup.wake(section);
        }
    }

    /// Starts a thread that has been counted as spare.
    fn add_thread(self: &Arc<Pool>) -> io::Result<()> {
        let pool = self.clone();
        let thread = dedicated::thread_builder(&self.runtime, StackClass::DEFAULT).name("gosched-futures".into());
        with_real_threads(|| thread.spawn(move || pool.serve())).map(drop)
    }

    fn serve(self: Arc<Pool>) {
        // SAFETY: it is withdrawn below.
        OWN_POOL.set(Some(unsafe { Stable::new(NonNull::from(&*self)) }));
        let mut has_polled = false;
        while let Some(task) = self.take(has_polled) {
            has_polled = true;
            HAS_SUSPENDED.set(false);
            // SAFETY: it has been admitted, and was queued once.
            unsafe { dedicated::run_poll(&self.runtime, task, || HAS_SUSPENDED.get()) };
            let has_changed = has_caller_changed();
            let section = Section::enter();
            let mut state = self.state.lock(&section);
            state.polling -= 1;
            state.goroutines -= usize::from(!HAS_SUSPENDED.get());
            if has_changed {
                // A thread that sleeps may now be free to leave.
                let idle = state.idle.claim_first();
                drop(state);
                if let Some((wakeup, _)) = idle {
                    wakeup.wake(&section);
                }
                break;
            }
            state.spare += 1;
        }
        OWN_POOL.set(None);
    }

    /// Waits for a task to poll, as a spare thread. None if the thread is to exit.
    ///
    /// One that has just polled needs no patience for a task that is waiting, since it adds nothing to the polls under way.
    fn take(self: &Arc<Pool>, mut has_just_polled: bool) -> Option<Ref<Task>> {
        let section = Section::enter();
        let mut last_seen = None;
        let mut outcome = Outcome::Woken(0);
        loop {
            let mut state = self.state.lock(&section);
            let is_crowded = !std::mem::take(&mut has_just_polled) && state.polling >= self.runtime.procs();
            if !state.queue.is_empty() && is_crowded && last_seen != Some(state.taken) {
                last_seen = Some(state.taken);
                let latest_taker = state.latest_taker.filter(|&taker| taker != Tid::current());
                drop(state);
                futex::sleep_until(Time::real() + PATIENCE_WHILE_ASLEEP);
                if latest_taker.and_then(Tid::is_asleep) == Some(false) {
                    futex::sleep_until(Time::real() + PATIENCE_WHILE_BUSY);
                }
            } else if let Some(task) = state.queue.pop_front() {
                state.taken += 1;
                state.latest_taker = Some(Tid::current());
                state.polling += 1;
                let was_last_spare = state.spare == 1;
                state.spare -= usize::from(!was_last_spare);
                drop(state);
                if was_last_spare && section.outside(|| self.add_thread()).is_err() {
                    // The next poll to begin tries again.
                    self.state.lock(&section).spare -= 1;
                }
                return Some(task);
            } else if state.is_closed || outcome == Outcome::TimedOut && state.spare > 1 {
                state.spare -= 1;
                return None;
            } else {
                state.queue.trim();
                let may_leave = state.spare > 1 || state.goroutines == 0;
                let wait = Wait::new(WaitReason::Future, if may_leave { Time::after(KEEP_IDLE) } else { Time::NEVER });
                // SAFETY: it is this lock's guard, and its only list.
                (outcome, ()) =
                    unsafe { wait_in_list(&section, &self.state, state, |state| &mut state.idle, wait, ()) };
                if outcome == Outcome::TimedOut {
                    self.close_if_unused(&section);
                }
            }
        }
    }

    /// Takes the pool off the list, and has its threads exit, if it has no goroutines.
    fn close_if_unused(self: &Arc<Pool>, section: &Section) {
        let mut pools = POOLS.lock(section);
        let mut state = self.state.lock(section);
        if state.goroutines > 0 {
            return;
        }
        state.is_closed = true;
        pools.retain(|pool| !Arc::ptr_eq(pool, self));
        let mut wakeups = Wakeups::new();
        state.idle.claim_many(usize::MAX, &mut wakeups, |_, ()| true);
        drop((state, pools));
        wakeups.wake(section);
    }
}

/// Whether the caller's thread is no longer like the others of its pool.
pub(super) fn has_caller_changed() -> bool {
    OWN_POOL.get().is_some_and(|pool| pool.process != process_id() || !pool.baseline.fits_caller())
}

/// Takes the calling goroutine off its thread, and returns the time.
#[cold]
pub(super) fn leave(section: &Section) -> Time {
    dedicated::leave(section);
    HAS_SUSPENDED.set(true);
    Time::real()
}
