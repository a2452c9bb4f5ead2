//! Sharing one system call among the socket calls of many goroutines.
//!
//! While a P has a queue of goroutines, one that is about to send or receive leaves its call with the P and parks.
//! The calls are made together when there are enough, when the P runs out of other work, or when the first has waited
//! [`AGE`]. Should the P get stuck the monitor makes them, and should it go idle, the first caller's own timer
//! brings it back to do so.
//!
//! A reader that has had to wait needs no turn of its own for that. When one poll wakes several, their calls are made
//! before they run.
//!
//! Any other batch that comes out small or late gained nothing, and each such makes the P go longer without. So a P that is
//! lightly loaded, or whose goroutines compute between calls, makes each call at once.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Outcome, Priority, Section, Wait, WaitList, WaitNode, WaitReason, Waiter, Wakeup, Wakeups, Worker};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::pointer::Ref;
use crate::sys::spin::SpinLock;
use crate::sys::uring::{CAPACITY, Transfer, Uring};

/// How many goroutines must be queued for a batch to be begun, and how many calls make it worth having been.
const WORTH_BEGINNING: usize = 8;
const WORTHWHILE: usize = 4;

/// How long a call waits for company, and how long at the worst.
const AGE: Duration = Duration::from_micros(50);
const LATE: Duration = Duration::from_micros(300);

/// Debt is counted in these, and a P rests for as long as its debt.
const UNIT_OF_DEBT: Duration = Duration::from_micros(50);
const MOST_DEBT: u32 = 4000;

pub(super) struct Batch {
    /// When the first of the waiting calls came. Both times change under the lock.
    begun: AtomicTime,
    rests_until: AtomicTime,
    state: SpinLock<State>,
}

#[derive(Default)]
struct State {
    calls: WaitList<Ref<Transfer>>,
    len: usize,
    /// Made for the first batch.
    uring: Option<Uring>,
    debt: u32,
}

impl Batch {
    pub(super) fn new() -> Batch {
        Batch { begun: AtomicTime::new(Time::NEVER), rests_until: AtomicTime::default(), state: SpinLock::default() }
    }

    #[inline]
    pub(super) fn is_begun(&self) -> bool {
        self.begun.get() != Time::NEVER
    }

    #[inline]
    pub(super) fn is_due(&self, now: Time) -> bool {
        self.is_begun() && now - self.begun.get() >= AGE
    }

    /// Makes the calls that are waiting, and wakes their goroutines.
    #[inline(never)]
    pub(super) fn finish(&self, section: &Section) {
        let (mut guard, mut wakeups, now) = (self.state.lock(), Wakeups::new(), Time::now());
        let state = &mut *guard;
        if state.len == 0 {
            return;
        }
        self.judge(state, now);
        // SAFETY: each buffer's owner is waiting, and has vouched for it. A batch is finished as soon as it is full.
        unsafe { self.run(&mut state.uring, state.calls.iter().map(|(_, &transfer)| transfer)) };
        state.calls.claim_many(usize::MAX, &mut wakeups, |_, _| true);
        state.len = 0;
        self.begun.set(Time::NEVER);
        drop(guard);
        wakeups.wake(section);
    }

    /// # Safety
    /// As for [`Uring::run`].
    unsafe fn run(&self, uring: &mut Option<Uring>, transfers: impl Iterator<Item = Ref<Transfer>>) {
        // SAFETY: as the caller promises.
        uring.take_if(|uring| !unsafe { uring.run(transfers) });
        if uring.is_none() {
            self.rests_until.set(Time::NEVER);
        }
    }

    /// Before anybody parks: without a ring, a caller would wait behind the queue only to make the call itself.
    #[cold]
    #[inline(never)]
    fn open(&self, state: &mut State) -> Option<()> {
        state.uring = Uring::new();
        if state.uring.is_none() {
            self.rests_until.set(Time::NEVER);
        }
        state.uring.is_some().then_some(())
    }

    fn judge(&self, state: &mut State, now: Time) {
        let debt = state.debt;
        state.debt = match (now - self.begun.get() >= LATE, state.len < WORTHWHILE) {
            (true, _) => 2 * debt + 16,
            (false, true) => debt + debt / 4 + 1,
            (false, false) => return state.debt = debt - debt.div_ceil(32),
        }
        .min(MOST_DEBT);
        self.rests_until.set(now + UNIT_OF_DEBT * state.debt);
    }
}

/// A claimed reader, and the call that it will make if we do not.
pub(crate) struct Reader(Wakeup, Ref<Transfer>);

impl Reader {
    /// # Safety
    /// The transfer and its buffer must stay valid until the wake-up.
    #[inline]
    pub(crate) unsafe fn new(wakeup: Wakeup, transfer: Ref<Transfer>) -> Reader {
        Reader(wakeup, transfer)
    }
}

impl Worker {
    fn read_for(self, readers: &[Option<Reader>]) {
        let batch = &self.p.batch;
        if readers.len() < WORTHWHILE || batch.rests_until.get() == Time::NEVER || self.runtime().ranking.is_in_use() {
            return;
        }
        let mut state = batch.state.lock();
        if state.uring.is_some() || batch.open(&mut state).is_some() {
            // SAFETY: as promised to `Reader::new`, and our one caller has room for no more than a ring does.
            unsafe { batch.run(&mut state.uring, readers.iter().flatten().map(|reader| reader.1)) };
        }
    }

    #[inline]
    fn should_batch(self) -> bool {
        let p = self.p;
        let has_company = || p.queues[Priority::Normal].ring.backlog() >= WORTH_BEGINNING;
        // A queued call could keep an urgent goroutine waiting behind the others.
        (p.batch.is_begun() || has_company() && p.batch.rests_until.get() <= p.now.get())
            && !self.runtime().ranking.is_in_use()
    }
}

impl Section {
    /// Makes the readers' calls, where they are enough to share one, and wakes them.
    pub(super) fn serve(&self, mut readers: impl Iterator<Item = Reader>) {
        while let Some(first) = readers.next() {
            let mut group = [const { None }; CAPACITY];
            let places = group.iter_mut().zip(std::iter::once(first).chain(&mut readers));
            let len = places.map(|(place, reader)| *place = Some(reader)).count();
            self.worker().inspect(|worker| worker.read_for(&group[..len]));
            group[..len].iter_mut().filter_map(Option::take).for_each(|reader| reader.0.wake(self));
        }
    }

    /// Has the call made along with others, if that is likely to pay. Otherwise the caller is to make it.
    ///
    /// # Safety
    /// The buffer must be valid for the call.
    #[inline]
    pub(crate) unsafe fn transfer_in_batch(&self, transfer: &Transfer) -> Option<isize> {
        let worker = self.worker().filter(|worker| worker.should_batch() && !self.g().pinned.load(Relaxed))?;
        let (p, reason) = (worker.p, if transfer.sends { WaitReason::IoWrite } else { WaitReason::IoRead });
        let mut state = p.batch.state.lock();
        let mut deadline = Time::NEVER;
        if state.len == 0 {
            if state.uring.is_none() {
                p.batch.open(&mut state)?;
            }
            p.batch.begun.set(Time::now());
            deadline = p.batch.begun.get() + LATE;
        }
        let waiter = Waiter::sole(self, Wait::new(reason, deadline));
        // SAFETY: it outlives the node.
        let node = WaitNode::new(&waiter, 0, unsafe { Ref::new(transfer.into()) });
        // SAFETY: the node is new, and we return only once `finish` has removed it.
        unsafe { state.calls.push_back(&node) };
        state.len += 1;
        let is_full = state.len == CAPACITY;
        drop(state);
        if is_full {
            p.batch.finish(self);
        }
        if waiter.park(self) == Outcome::TimedOut {
            p.batch.finish(self);
        }
        transfer.take_result()
    }
}
