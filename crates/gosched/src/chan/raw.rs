//! An untyped channel: its memory, its lock, and the operations that block on it.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::panic::{catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use super::queue::Queue;
use super::state::{Delivery, Direction, Put, Request, Role, Share, State, Take, transfer};
use super::timer::Timer;
use crate::contain::contain;
use crate::sched::{
    G, Outcome, Section, SoloGuard, SoloLock, Wait, WaitList, WaitNode, WaitReason, Waiter, Wakeup, Wakeups,
};
use crate::sys::clock::Time;

/// A bounded channel's buffer is part of its allocation up to this size. A larger one grows as it is used.
const INLINE_BYTES: usize = 16 << 10;
/// What a buffer that grows starts with.
const STARTER_BYTES: usize = 128;
/// A message larger than this is passed by address. The typed call around that is then small enough to inline, which
/// lets the compiler build or use the message in place (row `big`). Smaller ones do better in registers. The choice is
/// made at compile time, so it has no switch.
pub(super) const LARGE_MESSAGE: usize = 64;
/// How many waiters a close wakes in one section.
const CLOSE_BATCH: usize = 64;
/// The bits of a status that are [`Direction`]s. The rest count how often those have changed.
const READINESS: u64 = Direction::Recv as u64 | Direction::Send as u64;

/// How long an operation may block.
#[derive(Clone, Copy)]
pub(super) enum Timeout {
    Until(Time),
    /// Counted from when it first has to wait, so that an operation that need not wait reads no clock.
    For(Duration),
}

impl Timeout {
    pub(super) const ZERO: Timeout = Timeout::Until(Time::ZERO);
    pub(super) const NEVER: Timeout = Timeout::Until(Time::NEVER);

    /// The deadline, unless it has passed.
    #[inline(always)]
    pub(super) fn deadline(&mut self) -> Option<Time> {
        match *self {
            Timeout::Until(deadline) => (!deadline.has_passed()).then_some(deadline),
            Timeout::For(Duration::ZERO) => None,
            Timeout::For(duration) => {
                let deadline = Time::after(duration);
                *self = Timeout::Until(deadline);
                Some(deadline)
            }
        }
    }
}

/// Why no message moved.
pub(super) enum Failure {
    TimedOut,
    Closed,
}

#[repr(C)]
pub(super) struct Channel {
    /// When the timer is next due. A receiver writes it under the lock, and it only ever grows.
    due: AtomicU64,
    /// [`State::readiness`] as of the last unlock, for readers that take no lock. Whoever unlocks writes it, and it
    /// only ever grows.
    status: AtomicU64,
    /// The goroutines that last received and sent, as in [`Wait::peer`]. Each writes its own id, which orders nothing.
    last_seen: [AtomicU32; 2],
    pub(super) state: SoloLock<State>,
    /// How many ends of each kind there are. Whoever clones or drops an end writes these.
    senders: AtomicUsize,
    receivers: AtomicUsize,
    pub(super) capacity: Option<usize>,
    layout: Layout,
    origin: crate::sched::sim::Origin,
}

/// A share in a channel. Unlike a reference, it may be used to reach the buffer behind the header, and to free both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Handle(pub(super) NonNull<Channel>);

impl std::ops::Deref for Handle {
    type Target = Channel;

    #[inline(always)]
    fn deref(&self) -> &Channel {
        // SAFETY: a handle is kept only by one of the channel's owners, or by something that borrows one.
        unsafe { self.0.as_ref() }
    }
}

impl Channel {
    #[inline(always)]
    pub(super) fn status(&self) -> u64 {
        // Acquire pairs with the release in `unlock`, and keeps a select's looks at several channels in order.
        self.status.load(Acquire)
    }

    #[inline(always)]
    pub(super) fn due(&self) -> Time {
        // Acquire pairs with the release in `set_due`.
        Time(self.due.load(Acquire))
    }

    pub(super) fn set_due(&self, due: Time) {
        // Release pairs with the acquire in `due`.
        self.due.store(due.0, Release);
    }

    #[inline(always)]
    pub(super) fn note_user(&self, direction: Direction) {
        self.last_seen[usize::from(direction == Direction::Send)].store(G::current().short_id(), Relaxed);
    }

    /// Who last used the other end.
    #[inline(always)]
    pub(super) fn peer(&self, direction: Direction) -> u32 {
        self.last_seen[usize::from(direction == Direction::Recv)].load(Relaxed)
    }

    /// Whether an attempt is worth the lock. If not, it would have failed.
    #[inline(always)]
    pub(super) fn looks_ready(&self, direction: Direction) -> bool {
        self.status() & direction as u64 != 0 || self.due().has_passed()
    }

    /// Publishes the state's readiness and unlocks. Whoever changes the state unlocks through here.
    #[inline(always)]
    pub(super) fn unlock(&self, state: SoloGuard<'_, State>, section: &Section) {
        self.origin.check_use(section);
        let status = self.status.load(Relaxed);
        let readiness = state.readiness();
        if status & READINESS != readiness {
            // Release pairs with the acquire in `status`.
            self.status.store((status | READINESS) + 1 + readiness, Release);
            if !state.ready_waiters.is_empty() {
                unlock_and_wake_ready_waiters(state, section);
            }
        }
    }

    #[inline(always)]
    pub(super) fn unlock_and_wake(&self, state: SoloGuard<'_, State>, wakeup: Option<Wakeup>, section: &Section) {
        self.unlock(state, section);
        if let Some(wakeup) = wakeup {
            wakeup.wake(section);
        }
    }

    /// Joins a list, unlocks and parks.
    ///
    /// `wait_in_list` would not do, because each unlock must publish the channel's status.
    ///
    /// # Safety
    /// `state` must be this channel's, and `storage` must hold a message to send, or have space for one to receive.
    #[inline(always)]
    unsafe fn wait(
        &self,
        section: &Section,
        mut state: SoloGuard<'_, State>,
        direction: Direction,
        storage: *mut u8,
        wait: Wait,
    ) -> Delivery {
        let waiter = Waiter::sole(section, Wait { peer: self.peer(direction), ..wait });
        let node = WaitNode::new(&waiter, 0, Request::new(storage, Role::Direct));
        // SAFETY: the node is new, and we return only after a waker or we ourselves have removed it.
        unsafe { state.list(direction).push_back(&node) };
        self.unlock(state, section);
        if !matches!(waiter.park(section), Outcome::Woken(_)) {
            // SAFETY: this is the list that the node went into.
            unsafe { self.leave_list(section, direction, &node) };
        }
        node.data.delivery.get()
    }

    /// # Safety
    /// The node must be in the list that its role and `direction` give, or in none.
    #[inline(never)]
    pub(super) unsafe fn leave_list(&self, section: &Section, direction: Direction, node: &WaitNode<Request>) {
        let mut state = self.state.lock(section);
        let list = if let Role::Ready(_) = node.data.role { &mut state.ready_waiters } else { state.list(direction) };
        // SAFETY: passed on to the caller.
        unsafe { list.remove(node) };
        self.unlock(state, section);
    }

    /// Unless `TIMED`, it ignores `timeout` and waits for ever.
    ///
    /// # Safety
    /// The channel must be made for `T`, and `message` must point to one. It is moved on success.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn send<T, const TIMED: bool>(
        &self,
        message: *mut T,
        mut timeout: Timeout,
    ) -> Result<(), Failure> {
        let message = message.cast::<u8>();
        let size = size_of::<T>();
        let section = Section::enter();
        loop {
            let mut state = self.state.lock(&section);
            self.note_user(Direction::Send);
            // SAFETY: the caller vouches for the message.
            match unsafe { state.put(message, size) } {
                Put::Done(wakeup) => {
                    self.unlock_and_wake(state, wakeup, &section);
                    return Ok(());
                }
                Put::Closed => return Err(Failure::Closed),
                Put::Full => {}
            }
            let Some(deadline) = (if TIMED { timeout.deadline() } else { Some(Time::NEVER) }) else {
                self.unlock(state, &section);
                return Err(Failure::TimedOut);
            };
            let wait = Wait::new(WaitReason::ChanSend, deadline);
            // SAFETY: the state is ours, and the caller vouches for the message.
            if unsafe { self.wait(&section, state, Direction::Send, message, wait) } == Delivery::Done {
                return Ok(());
            }
        }
    }

    /// # Safety
    /// As for [`Channel::send`].
    #[inline(never)]
    #[track_caller]
    pub(super) unsafe fn send_large<T>(&self, message: *mut T, timeout: Timeout) -> Result<(), Failure> {
        // SAFETY: passed on to the caller.
        unsafe { self.send::<T, true>(message, timeout) }
    }

    /// Puts a received message back, to be received next.
    ///
    /// # Safety
    /// `message` must point to a message, which is moved, and the channel must still have a receiver.
    pub(super) unsafe fn put_back(&self, message: *const u8) {
        let section = Section::enter();
        let mut state = self.state.lock(&section);
        let size = state.queue.item_size();
        // SAFETY: the caller vouches for the message.
        unsafe { transfer(message, state.queue.push_front(size), size) };
        let wakeup = state.offer_queued();
        self.unlock_and_wake(state, wakeup, &section);
    }

    pub(super) fn len(&self) -> usize {
        let section = Section::enter();
        let state = self.state.lock(&section);
        let is_due = !state.closed && self.due().has_passed();
        (state.queue.len() + usize::from(is_due)).min(self.capacity.unwrap_or(usize::MAX))
    }

    pub(super) fn is_closed(&self) -> bool {
        let section = Section::enter();
        let state = self.state.lock(&section);
        self.has_closed(&state)
    }

    pub(super) fn is_signal(&self) -> bool {
        let section = Section::enter();
        let state = self.state.lock(&section);
        matches!(state.timer, Some(Timer::Expiry))
    }

    fn has_closed(&self, state: &State) -> bool {
        state.closed || matches!(state.timer, Some(Timer::Expiry)) && self.due().has_passed()
    }

    /// Counts a new end.
    #[inline]
    pub(super) fn add_end(&self, direction: Direction) {
        // Orders nothing: the caller has an end already. Only leaked ends could overflow the count.
        if self.ends(direction).fetch_add(1, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
    }

    /// Stops counting an end. The last of a kind must give up the share that they have together.
    #[inline]
    pub(super) fn remove_end(&self, direction: Direction) -> Share {
        // Each end's release pairs with the last one's acquire, so that all their uses come before the channel is freed.
        if self.ends(direction).fetch_sub(1, AcqRel) == 1 { Share::Last } else { Share::NotLast }
    }

    #[inline]
    fn ends(&self, direction: Direction) -> &AtomicUsize {
        match direction {
            Direction::Recv => &self.receivers,
            Direction::Send => &self.senders,
        }
    }
}

#[cold]
fn unlock_and_wake_ready_waiters(mut state: SoloGuard<'_, State>, section: &Section) {
    let readiness = state.readiness();
    let mut wakeups = Wakeups::new();
    state.ready_waiters.claim_many(
        usize::MAX,
        &mut wakeups,
        |_, request| matches!(request.role, Role::Ready(direction) if readiness & direction as u64 != 0),
    );
    drop(state);
    wakeups.wake(section);
}

impl Handle {
    /// Makes a channel with one receiver, and one sender unless a timer takes its place.
    #[inline]
    pub(super) fn new(item: Layout, capacity: Option<usize>, timer: Option<(Timer, Time)>) -> Handle {
        let limit = capacity.unwrap_or(usize::MAX);
        let inline = match item.size() {
            // Half, so that a ring's head and length can be added.
            0 => usize::MAX / 2,
            _ if timer.is_some() => 0,
            size if limit <= INLINE_BYTES / size => limit,
            size => STARTER_BYTES / size,
        };
        let (layout, ring) = (Layout::new::<Channel>().extend(Queue::first_ring(item, inline)))
            .expect("the first ring is at most a few pages");
        // SAFETY: the layout is not empty.
        let memory = NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
        let senders = usize::from(timer.is_none());
        let (timer, due) = timer.unzip();
        let state = State {
            closed: false,
            limit,
            // SAFETY: that part of the allocation is laid out for the ring, and `free` drops the queue first.
            queue: unsafe { Queue::new(memory.add(ring).as_ptr(), item, inline) },
            receivers: WaitList::new(),
            senders: WaitList::new(),
            ready_waiters: WaitList::new(),
            owners: senders + 1,
            timer,
        };
        let channel = Channel {
            status: AtomicU64::new(state.readiness()),
            due: AtomicU64::new(due.unwrap_or(Time::NEVER).0),
            last_seen: Default::default(),
            state: SoloLock::new(state),
            senders: AtomicUsize::new(senders),
            receivers: AtomicUsize::new(1),
            capacity,
            layout,
            origin: crate::sched::sim::Origin::here(),
        };
        // SAFETY: the allocation begins with space for the channel.
        unsafe { memory.cast().write(channel) };
        Handle(memory.cast())
    }

    /// Unless `TIMED`, it ignores `timeout` and waits for ever.
    ///
    /// # Safety
    /// The channel must be made for `T`, and `storage` must have space for one. It is filled on success.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn recv<T, const TIMED: bool>(
        self,
        storage: *mut T,
        mut timeout: Timeout,
    ) -> Result<(), Failure> {
        let storage = storage.cast::<u8>();
        let size = size_of::<T>();
        let section = Section::enter();
        loop {
            let mut state = self.state.lock(&section);
            self.note_user(Direction::Recv);
            // SAFETY: the state is ours, and the caller vouches for the storage.
            let delivery = match unsafe { state.take(self.0, storage, size) } {
                Take::Done(wakeup) => {
                    self.unlock_and_wake(state, wakeup, &section);
                    Delivery::Done
                }
                Take::Promised(promise) => {
                    self.unlock(state, &section);
                    // SAFETY: the caller vouches for the storage.
                    unsafe { promise.wait(&section, storage, Wait::new(WaitReason::ChanReceive, Time::NEVER)) }
                }
                Take::Closed => return Err(Failure::Closed),
                Take::Empty => {
                    let Some(deadline) = (if TIMED { timeout.deadline() } else { Some(Time::NEVER) }) else {
                        self.unlock(state, &section);
                        return Err(Failure::TimedOut);
                    };
                    if let Some(timer) = &mut state.timer {
                        timer.note_waiter();
                    }
                    let wait = Wait::new(WaitReason::ChanReceive, deadline.min(self.due()));
                    // SAFETY: the state is ours, and the caller vouches for the storage.
                    unsafe { self.wait(&section, state, Direction::Recv, storage, wait) }
                }
            };
            if delivery == Delivery::Done {
                return Ok(());
            }
        }
    }

    /// # Safety
    /// As for [`Handle::recv`].
    #[inline(never)]
    #[track_caller]
    pub(super) unsafe fn recv_large<T>(self, storage: *mut T, timeout: Timeout) -> Result<(), Failure> {
        // SAFETY: passed on to the caller.
        unsafe { self.recv::<T, true>(storage, timeout) }
    }

    /// Closes the channel, and returns what the public `close` does: true if it was open.
    pub(super) fn close(self) -> bool {
        let (was_open, ()) = self.close_then(|_| ());
        was_open
    }

    /// Closes the channel and wakes its waiters. `finish` runs under the last lock that this takes.
    fn close_then<R>(self, mut finish: impl FnMut(&mut State) -> R) -> (bool, R) {
        let mut was_open = false;
        loop {
            let section = Section::enter();
            let mut state = self.state.lock(&section);
            was_open |= !self.has_closed(&state);
            state.closed = true;
            let mut wakeups = Wakeups::new();
            if let Some(feeder) = state.timer.as_mut().and_then(Timer::take_feeder) {
                wakeups.push(feeder);
            }
            state.receivers.claim_many(CLOSE_BATCH, &mut wakeups, |_, _| true);
            state.senders.claim_many(CLOSE_BATCH, &mut wakeups, |_, _| true);
            let finished = (state.receivers.is_empty() && state.senders.is_empty()).then(|| finish(&mut state));
            self.unlock(state, &section);
            wakeups.wake(&section);
            if let Some(result) = finished {
                return (was_open, result);
            }
        }
    }

    /// # Safety
    /// Call it once, when the last sender goes.
    pub(super) unsafe fn drop_senders(self) {
        let (_, share) = self.close_then(State::release_share);
        if share == Share::Last {
            // SAFETY: ours was the last share.
            unsafe { self.free() };
        }
    }

    /// Drops the messages that nobody can receive any more, as they may hold what others are waiting for. If
    /// destructors panic, the rest still run, and then the first panic goes on, unless the caller is unwinding.
    ///
    /// # Safety
    /// Call it once, when the last receiver goes. `drop_message` must drop one of the channel's messages in place.
    pub(super) unsafe fn drop_receivers(self, drop_message: unsafe fn(*mut u8)) {
        // Nothing can join the queue of a closed channel but what a receiver puts back.
        let (_, share) =
            self.close_then(|state| if state.queue.len() == 0 { Some(state.release_share()) } else { None });
        match share {
            // SAFETY: ours was the last share.
            Some(Share::Last) => unsafe { self.free() },
            Some(Share::NotLast) => {}
            // SAFETY: passed on to the caller.
            None => unsafe { self.drop_unread(drop_message) },
        }
    }

    /// Drops the queued messages. This is kept out of line, because most goroutines end by dropping a receiver, and its
    /// frame would cost them a page of stack.
    ///
    /// # Safety
    /// As for [`Handle::drop_receivers`], once the channel is closed.
    #[inline(never)]
    unsafe fn drop_unread(self, drop_message: unsafe fn(*mut u8)) {
        let mut queue = {
            let section = Section::enter();
            let mut state = self.state.lock(&section);
            // SAFETY: only receivers add to a closed channel, and we keep our share until the queue is gone.
            unsafe { state.queue.detach() }
        };
        let mut panic = None;
        while let Some(message) = queue.pop_front(queue.item_size()) {
            // SAFETY: the message has left the queue, and the function is its destructor.
            let drop_it = || unsafe { drop_message(message) };
            if panic.is_none() && !std::thread::panicking() {
                panic = catch_unwind(drop_it).err();
            } else {
                contain(drop_it);
            }
        }
        drop(queue);
        let share = {
            let section = Section::enter();
            let mut state = self.state.lock(&section);
            state.release_share()
        };
        if share == Share::Last {
            // SAFETY: ours was the last share.
            unsafe { self.free() };
        }
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
    }

    /// # Safety
    /// The caller must have given up the last share, and be outside a section.
    pub(super) unsafe fn free(self) {
        let layout = self.layout;
        // SAFETY: nobody else can reach the channel, and `new` allocated it with this layout.
        unsafe {
            self.0.drop_in_place();
            dealloc(self.0.as_ptr().cast(), layout);
        }
    }
}
