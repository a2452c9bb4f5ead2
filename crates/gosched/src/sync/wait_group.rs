//! Waiting for a number of things to finish.

use std::fmt;
use std::panic::resume_unwind;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::context::{self, Context, Patience, Waited};
use crate::sched::sim::scheduling_point;
use crate::sched::{Guard, Lock, Section, Wait, WaitList, WaitReason};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::waitgraph::queue::{Entry, Queue, Request};
use crate::waitgraph::{Local, Payload, Target};

/// Set under the queue's lock by every waiter. The count has not *reached* zero until this is cleared with it, so
/// an `add` that gets in first keeps the waiters waiting, and one that comes after cannot have its own waiters woken.
const WAITERS: u64 = 1;
/// One goroutine of `go`. They are counted apart, so that no `done` can stand in for one that is deadlocked.
const MEMBER: u64 = 2;
/// One of `add`. It is in the top bits, where too many `done`s show as a negative number.
const ADDED: u64 = 1 << 32;
const MOST_ADDED: usize = i32::MAX as usize;

/// Counts things that are in progress, and lets any number of callers wait until there are none. Clones share the count,
/// and it can be used again once that has reached zero.
///
/// ```
/// let group = gosched::sync::WaitGroup::new();
/// group.go(|| println!("counted until it ends"));
/// group.add(1);
/// let counted = group.clone();
/// std::thread::spawn(move || counted.done());
/// group.wait();
/// ```
#[derive(Clone)]
pub struct WaitGroup(Arc<Shared>);

struct Shared {
    /// The fields that the constants above describe. Every user of the group writes it.
    state: AtomicU64,
    queue: Lock<Queue>,
    /// The waiters that may give up, and so are on no cycle. Whoever locks both locks `queue` first.
    impatient: Lock<WaitList<()>>,
}

impl WaitGroup {
    /// A group whose count is zero.
    pub fn new() -> WaitGroup {
        WaitGroup(Arc::new(Shared {
            state: AtomicU64::new(0),
            queue: Lock::new(Queue::new()),
            impatient: Lock::default(),
        }))
    }

    /// Adds `count` things, each of which is to call [`done`](Self::done).
    ///
    /// # Panics
    /// If that makes more than `i32::MAX`.
    #[inline]
    #[track_caller]
    pub fn add(&self, count: usize) {
        scheduling_point();
        const TOO_MANY: &str = "a WaitGroup can count at most 2147483647 things";
        assert!(count <= MOST_ADDED, "{TOO_MANY}");
        let amount = count as u64 * ADDED;
        if (self.0.state.fetch_add(amount, Relaxed).wrapping_add(amount) as i64) < 0 {
            self.0.take_back(amount, TOO_MANY);
        }
    }

    /// Counts one of the things that were [`add`](Self::add)ed as finished.
    ///
    /// # Panics
    /// If there is none left.
    #[inline]
    #[track_caller]
    pub fn done(&self) {
        scheduling_point();
        if (self.0.subtract(ADDED) as i64) < 0 {
            self.0.take_back(ADDED.wrapping_neg(), "WaitGroup::done was called more often than `add` allows");
        }
    }

    /// Starts `f` as a goroutine, and counts it until it returns or panics. The deadlock detector knows that
    /// [`wait`](Self::wait) waits for it.
    ///
    /// # Panics
    /// Where [`go`](crate::go) does.
    #[inline]
    #[track_caller]
    pub fn go(&self, f: impl FnOnce() + Send + 'static) {
        self.0.state.fetch_add(MEMBER, Relaxed);
        let membership = Membership { group: self.0.clone(), has_started: false };
        crate::go(move || {
            let mut membership = membership;
            membership.start();
            f();
        });
    }

    /// Waits until the count is zero.
    ///
    /// # Panics
    /// With a [`Deadlock`](crate::Deadlock), if one of the goroutines of [`go`](Self::go) waits for the caller.
    #[inline]
    #[track_caller]
    pub fn wait(&self) {
        scheduling_point();
        // Acquire pairs with the release in `subtract`.
        if self.0.state.load(Acquire) != 0
            && let Err(payload) = self.0.wait(Wait::new(WaitReason::WaitGroup, Time::NEVER))
        {
            resume_unwind(payload);
        }
    }

    /// Waits until the count is zero, for at most `timeout`. Returns whether it got there.
    ///
    /// ```
    /// let requests = gosched::sync::WaitGroup::new();
    /// requests.add(1);
    /// assert!(!requests.wait_timeout(std::time::Duration::from_millis(1)));
    /// ```
    #[must_use]
    #[track_caller]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        scheduling_point();
        self.0.wait_with(&Patience::until(Time::after(timeout))) == Waited::Served
    }

    /// Waits until the count is zero, or `ctx` ends. If both are so already, it succeeds.
    #[track_caller]
    pub fn wait_context(&self, ctx: &Context) -> Result<(), context::Error> {
        scheduling_point();
        let waited = self.0.wait_with(&ctx.patience());
        ctx.result_of(waited)
    }
}

/// Counts a goroutine out when it ends, or if it never starts.
struct Membership {
    group: Arc<Shared>,
    has_started: bool,
}

impl Membership {
    #[inline]
    fn start(&mut self) {
        self.has_started = true;
        Local::get().set_group(Some(self.group.address()));
    }
}

impl Drop for Membership {
    #[inline]
    fn drop(&mut self) {
        // One that never starts is dropped by its spawner, which may be a member too.
        if self.has_started {
            Local::get().set_group(None);
        }
        self.group.subtract(MEMBER);
    }
}

impl Shared {
    #[inline]
    fn address(&self) -> usize {
        std::ptr::from_ref(&self.queue).addr()
    }

    /// Returns the new state.
    #[inline]
    fn subtract(&self, amount: u64) -> u64 {
        // Release pairs with the acquires in `wait` and `release`.
        let state = self.state.fetch_sub(amount, Release).wrapping_sub(amount);
        if state == WAITERS {
            self.lock_and_release();
        }
        state
    }

    #[cold]
    #[track_caller]
    fn take_back(&self, amount: u64, message: &str) -> ! {
        self.subtract(amount);
        panic!("{message}")
    }

    #[inline(never)]
    fn lock_and_release(&self) {
        let section = Section::enter();
        let queue = self.queue.lock(&section);
        self.release(&section, queue);
    }

    /// Wakes the waiters if the count is zero. Otherwise gives the guard back.
    fn release<'a>(&self, section: &Section, mut queue: Guard<'a, Queue>) -> Option<Guard<'a, Queue>> {
        // Acquire pairs with the release in `subtract`.
        if self.state.compare_exchange(WAITERS, 0, Acquire, Relaxed).is_err() {
            return Some(queue);
        }
        let mut waiters = queue.grant_all();
        self.impatient.lock(section).claim_many(usize::MAX, &mut waiters, |_, _| true);
        drop(queue);
        waiters.wake(section);
        None
    }

    /// Locks the queue for a new waiter, unless the count is zero.
    fn lock_to_wait<'a>(&'a self, section: &'a Section) -> Option<Guard<'a, Queue>> {
        let queue = self.queue.lock(section);
        self.state.fetch_or(WAITERS, Relaxed);
        self.release(section, queue)
    }

    #[track_caller]
    fn wait_with(&self, patience: &Patience) -> Waited {
        let section = Section::enter();
        let Some(queue) = self.lock_to_wait(&section) else { return Waited::Served };
        let locked = (&self.impatient, self.impatient.lock(&section));
        drop(queue);
        // SAFETY: it is this lock's guard, and its only list.
        unsafe { patience.wait_in_list(&section, locked, |list| list, WaitReason::WaitGroup, ()) }
    }

    #[inline(never)]
    fn wait(&self, wait: Wait) -> Result<(), Payload> {
        let token = Local::get().token();
        let section = Section::enter();
        let Some(queue) = self.lock_to_wait(&section) else { return Ok(()) };
        // SAFETY: it is this lock's guard, and the target is that lock.
        unsafe {
            let request =
                Request { wait, target: Target::Members(Ref::new(NonNull::from(&self.queue))), may_unwind: true };
            Queue::wait(&section, (&self.queue, queue), (request, Entry::new(token)), |_| (), |_| ()).map(drop)
        }
    }
}

impl Default for WaitGroup {
    fn default() -> WaitGroup {
        WaitGroup::new()
    }
}

impl fmt::Debug for WaitGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.0.state.load(Relaxed);
        f.debug_struct("WaitGroup").field("count", &(state / ADDED + state % ADDED / MEMBER)).finish()
    }
}

impl std::panic::UnwindSafe for WaitGroup {}
impl std::panic::RefUnwindSafe for WaitGroup {}
