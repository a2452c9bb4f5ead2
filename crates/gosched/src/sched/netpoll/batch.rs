//! Sharing one system call among the socket calls of many goroutines. `policy::io_batch` says when.
//!
//! A goroutine that is about to send or receive leaves its call with the P and parks. The calls are made together when
//! there are enough, when the P runs out of other work, or when the first has waited long enough. Should the P get stuck
//! the monitor makes them, and should it go idle, the first caller's own timer brings it back to do so.
//!
//! A reader that has had to wait needs no turn of its own for that. When one poll wakes several, their calls are made
//! before they run.

use crate::sched::os_thread::descriptor_table;
use crate::sched::policy::Policy;
use crate::sched::policy::io_batch::{self, Record};
use crate::sched::{
    G, Outcome, Priority, Section, Wait, WaitList, WaitNode, WaitReason, Waiter, Wakeup, Wakeups, Worker,
};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::pointer::Ref;
use crate::sys::spin::SpinLock;
use crate::sys::uring::{CAPACITY, Transfer, Uring};

pub(crate) struct Batch {
    /// When the first of the waiting calls came. Both times are written under the lock.
    begun: AtomicTime,
    /// No batch is begun before this, which is never if there can be no ring.
    rests_until: AtomicTime,
    state: SpinLock<State>,
}

#[derive(Default)]
struct State {
    calls: WaitList<Ref<Transfer>>,
    len: usize,
    /// It is made for the first batch.
    uring: Option<Uring>,
    record: Record,
}

impl Drop for State {
    fn drop(&mut self) {
        if descriptor_table::has_left() {
            // In this thread, the ring's number may name one of the application's files.
            std::mem::forget(self.uring.take());
        }
    }
}

impl Batch {
    pub(in crate::sched) fn new() -> Batch {
        Batch { begun: AtomicTime::new(Time::NEVER), rests_until: AtomicTime::default(), state: SpinLock::default() }
    }

    #[inline]
    pub(in crate::sched) fn is_begun(&self) -> bool {
        self.begun.get() != Time::NEVER
    }

    #[inline]
    pub(in crate::sched) fn is_due(&self, now: Time) -> bool {
        self.is_begun() && now - self.begun.get() >= io_batch::WAIT_FOR_MORE
    }

    /// Makes the calls that are waiting, and wakes their goroutines.
    #[inline(never)]
    pub(in crate::sched) fn finish(&self, section: &Section) {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        if state.len == 0 {
            return;
        }
        let now = Time::now();
        if let Some(rest) = state.record.judge(state.len, now - self.begun.get()) {
            self.rests_until.set(now + rest);
        }
        // SAFETY: each buffer's owner is waiting, and has vouched for it. A batch is finished as soon as it is full.
        unsafe { self.make_calls(&mut state.uring, state.calls.iter().map(|(_, &transfer)| transfer)) };
        let mut wakeups = Wakeups::new();
        state.calls.claim_many(usize::MAX, &mut wakeups, |_, _| true);
        state.len = 0;
        self.begun.set(Time::NEVER);
        drop(guard);
        wakeups.wake(section);
    }

    /// # Safety
    /// As for [`Uring::run`].
    unsafe fn make_calls(&self, uring: &mut Option<Uring>, transfers: impl Iterator<Item = Ref<Transfer>>) {
        // SAFETY: as the caller promises.
        let has_worked = uring.as_mut().is_some_and(|uring| unsafe { uring.run(transfers) });
        if !has_worked {
            *uring = None;
            self.rests_until.set(Time::NEVER);
        }
    }

    /// Whether there is a ring, which is made if need be.
    #[inline]
    fn has_ring(&self, state: &mut State) -> bool {
        if state.uring.is_none() {
            self.make_ring(state);
        }
        state.uring.is_some()
    }

    #[cold]
    #[inline(never)]
    fn make_ring(&self, state: &mut State) {
        state.uring = Uring::new();
        if state.uring.is_none() {
            self.rests_until.set(Time::NEVER);
        }
    }
}

/// A claimed reader, and the call that it will make if the poller does not.
pub(crate) struct Reader {
    wakeup: Wakeup,
    transfer: Ref<Transfer>,
}

impl Reader {
    /// # Safety
    /// The transfer and its buffer must stay valid until the wake-up.
    #[inline]
    pub(crate) unsafe fn new(wakeup: Wakeup, transfer: Ref<Transfer>) -> Reader {
        Reader { wakeup, transfer }
    }
}

/// Makes the readers' calls, where they are enough to share one, and wakes them.
pub(super) fn serve(section: &Section, mut readers: impl Iterator<Item = Reader>) {
    while let Some(first) = readers.next() {
        let mut group = [const { None }; CAPACITY];
        let mut len = 0;
        for reader in std::iter::once(first).chain(&mut readers).take(CAPACITY) {
            group[len] = Some(reader);
            len += 1;
        }
        if let Some(worker) = section.worker() {
            read_for(&worker, &group[..len]);
        }
        for reader in group[..len].iter_mut().filter_map(Option::take) {
            reader.wakeup.wake(section);
        }
    }
}

fn read_for(worker: &Worker, readers: &[Option<Reader>]) {
    let batch = &worker.p().batch;
    if readers.len() < io_batch::WORTHWHILE
        || batch.rests_until.get() == Time::NEVER
        || !worker.scheduler().priorities.allow(Policy::IoBatch)
    {
        return;
    }
    let mut state = batch.state.lock();
    if batch.has_ring(&mut state) {
        Policy::IoBatch.count();
        // SAFETY: as promised to `Reader::new`, and our one caller has room for no more than a ring does.
        unsafe { batch.make_calls(&mut state.uring, readers.iter().flatten().map(|reader| reader.transfer)) };
    }
}

#[inline]
fn is_worth_batching(worker: &Worker) -> bool {
    let p = worker.p();
    let is_worth_beginning = || {
        p.queues[Priority::Normal].ring.backlog() >= io_batch::WORTH_BEGINNING
            && p.batch.rests_until.get() <= p.now.get()
    };
    // A pinned goroutine's thread may be in a sandbox, and another thread may finish the batch.
    (p.batch.is_begun() || is_worth_beginning())
        && worker.scheduler().priorities.allow(Policy::IoBatch)
        && !G::current().is_pinned()
}

/// Has the call made along with others, if that is likely to pay. None if the caller is to make it.
///
/// # Safety
/// The buffer must be valid for the call.
#[inline]
pub(crate) unsafe fn transfer_in_batch(section: &Section, transfer: &Transfer) -> Option<isize> {
    let p = section.worker().filter(is_worth_batching)?.p_pointer();
    let mut state = p.batch.state.lock();
    let mut deadline = Time::NEVER;
    if state.len == 0 {
        // Without a ring, the caller would wait behind the queue only to make the call itself.
        if !p.batch.has_ring(&mut state) {
            return None;
        }
        p.batch.begun.set(Time::now());
        deadline = p.batch.begun.get() + io_batch::LATE;
    }
    let reason = if transfer.sends { WaitReason::IoWrite } else { WaitReason::IoRead };
    let waiter = Waiter::sole(section, Wait::new(reason, deadline));
    // SAFETY: it outlives the node.
    let node = WaitNode::new(&waiter, 0, unsafe { Ref::new(transfer.into()) });
    // SAFETY: the node is new, and we return only once `finish` has removed it.
    unsafe { state.calls.push_back(&node) };
    state.len += 1;
    let is_full = state.len == CAPACITY;
    drop(state);
    if is_full {
        p.batch.finish(section);
    }
    if waiter.park(section) == Outcome::TimedOut {
        p.batch.finish(section);
    }
    transfer.take_result()
}
