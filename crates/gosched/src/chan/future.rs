//! Sending and receiving from async code.
//!
//! A pending future's place in the channel's list is on the heap, so leaking the future leaves nothing dangling.

use std::cell::UnsafeCell;
use std::future::Future;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, Waker};

use super::raw::Handle;
use super::state::{Delivery, Direction, Put, Request, Role, Take};
use super::{Receiver, RecvError, RecvTimeoutError, SendError, Sender, TrySendError};
use crate::contain::TaskWaker;
use crate::sched::{Section, Wait, WaitNode, WaitReason, Waiter};
use crate::sys::clock::Time;

struct Entry<M> {
    waiter: Waiter,
    node: MaybeUninit<WaitNode<Request>>,
    message: UnsafeCell<ManuallyDrop<M>>,
}

/// A task's place in one of a channel's lists, with the message if it is a sender.
struct Registration<M> {
    channel: Handle,
    direction: Direction,
    /// Not a `Box`, because the channel points into it.
    entry: NonNull<Entry<M>>,
    waker: TaskWaker,
}

// SAFETY: the entry is shared only under the channel's lock, and only the message belongs to the caller.
unsafe impl<M: Send> Send for Registration<M> {}
// SAFETY: a shared reference gives no access to the message.
unsafe impl<M: Send> Sync for Registration<M> {}

impl<M> Registration<M> {
    /// Prepares a place that is not yet in the list. It must end in [`Registration::leave`] or be leaked.
    ///
    /// It calls `message` only once the waker has been cloned, so that a panic in that loses no message.
    fn new(channel: Handle, direction: Direction, message: impl FnOnce() -> M, waker: &Waker, wait: Wait) -> Self {
        let waiter = Waiter::for_task(TaskWaker::clone_of(waker), wait);
        let waker = TaskWaker::clone_of(waker);
        let message = UnsafeCell::new(ManuallyDrop::new(message()));
        let entry = Box::into_raw(Box::new(Entry { waiter, node: MaybeUninit::uninit(), message }));
        let role = if direction == Direction::Send { Role::Direct } else { Role::RecvTask };
        // SAFETY: the entry is new, and stays where it is.
        unsafe {
            let request = Request::new((*entry).message.get().cast(), role);
            (*entry).node.write(WaitNode::new(&(*entry).waiter, 0, request));
            Registration { channel, direction, entry: NonNull::new_unchecked(entry), waker }
        }
    }

    fn node(&self) -> &WaitNode<Request> {
        // SAFETY: `new` wrote the node, and the entry lives until `leave`.
        unsafe { self.entry.as_ref().node.assume_init_ref() }
    }

    fn is_claimed(&self) -> bool {
        // SAFETY: the entry lives until `leave`. A claim that we miss here will call the waker.
        unsafe { self.entry.as_ref() }.waiter.outcome().is_some()
    }

    /// Whether polling with `waker` has nothing to do.
    fn is_waiting_with(&self, waker: &Waker) -> bool {
        !self.is_claimed() && self.waker.will_wake(waker)
    }

    /// Leaves the list, and gives the message back unless a receiver has taken it.
    fn leave(self) -> Option<M> {
        // SAFETY: the node is in that list or in none. Once we have held the lock, nobody else uses the entry.
        unsafe {
            self.channel.leave_list(&Section::enter(), self.direction, self.node());
            let delivery = self.node().data.delivery.get();
            let entry = Box::from_raw(self.entry.as_ptr());
            match delivery {
                Delivery::Pending => Some(ManuallyDrop::into_inner(entry.message.into_inner())),
                Delivery::Done => None,
            }
        }
    }
}

/// The future of [`Sender::send_async`].
///
/// From its first poll it waits in line with other senders, and a receiver may take its message at any time. If it is
/// dropped before that, the message is dropped unsent: [`cancel`](Self::cancel) gives it back instead.
#[must_use = "a future does nothing until it is polled"]
pub struct SendFuture<'a, T> {
    sender: &'a Sender<T>,
    /// The message is here or in the registration.
    message: Option<T>,
    registration: Option<Registration<T>>,
    wait: Wait,
}

impl<T> Unpin for SendFuture<'_, T> {}

impl<'a, T> SendFuture<'a, T> {
    #[track_caller]
    pub(super) fn new(sender: &'a Sender<T>, message: T) -> Self {
        let wait = Wait::new(WaitReason::ChanSend, Time::NEVER);
        SendFuture { sender, message: Some(message), registration: None, wait }
    }

    /// Stops sending. Returns the message, unless it has been sent already.
    pub fn cancel(mut self) -> Option<T> {
        self.withdraw()
    }

    fn withdraw(&mut self) -> Option<T> {
        self.message.take().or_else(|| self.registration.take()?.leave())
    }

    /// Joins the list of senders, and returns `Pending`, if the channel is still full.
    fn register(&mut self, message: T, waker: &Waker) -> Poll<()> {
        let channel = self.sender.channel;
        self.message = Some(message);
        let message = || self.message.take().expect("it has just been put there");
        let registration = Registration::new(channel, Direction::Send, message, waker, self.wait);
        let node = self.registration.insert(registration).node();
        let section = Section::enter();
        let mut state = channel.state.lock(&section);
        // SAFETY: the storage holds a `T`. The node is new, and stays put until `leave` has removed it.
        let (poll, wakeup) = unsafe {
            match state.put(node.data.storage, size_of::<T>()) {
                Put::Done(wakeup) => {
                    node.data.delivery.set(Delivery::Done);
                    (Poll::Ready(()), wakeup)
                }
                Put::Closed => (Poll::Ready(()), None),
                Put::Full => {
                    state.senders.push_back(node);
                    (Poll::Pending, None)
                }
            }
        };
        channel.unlock_and_wake(state, wakeup, &section);
        poll
    }
}

impl<T> Future for SendFuture<'_, T> {
    type Output = Result<(), SendError<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match &self.registration {
            Some(registration) if registration.is_waiting_with(context.waker()) => return Poll::Pending,
            None => assert!(self.message.is_some(), "`SendFuture` polled after it completed"),
            Some(_) => {}
        }
        while let Some(message) = self.withdraw() {
            match self.sender.try_send(message) {
                Ok(()) => break,
                Err(TrySendError::Disconnected(message)) => return Poll::Ready(Err(SendError(message))),
                Err(TrySendError::Full(message)) => {
                    if self.register(message, context.waker()).is_pending() {
                        return Poll::Pending;
                    }
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T> Drop for SendFuture<'_, T> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// The future of [`Receiver::recv_async`].
///
/// It takes a message only in the poll that returns it. If it is dropped after a sender has counted on it, the message
/// stays in the channel for the next receiver, even at capacity zero.
#[must_use = "a future does nothing until it is polled"]
pub struct RecvFuture<'a, T> {
    receiver: &'a Receiver<T>,
    registration: Option<Registration<()>>,
    /// For a timer's channel: when the task will be woken, and the sender whose drop calls that off.
    timer_wake: Option<(Time, Sender<()>)>,
    wait: Wait,
}

impl<'a, T> RecvFuture<'a, T> {
    #[track_caller]
    pub(super) fn new(receiver: &'a Receiver<T>) -> Self {
        RecvFuture {
            receiver,
            registration: None,
            timer_wake: None,
            wait: Wait::new(WaitReason::ChanReceive, Time::NEVER),
        }
    }

    /// Tries to receive, and failing that joins the list if it has a registration. `None` asks for one.
    fn attempt(&mut self, channel: Handle, waker: &Waker) -> Option<Poll<Result<T, RecvError>>> {
        let mut storage = MaybeUninit::<T>::uninit();
        let section = Section::enter();
        let mut state = channel.state.lock(&section);
        // SAFETY: the state is the channel's, which is made for `T`.
        match unsafe { state.take(channel.0, storage.as_mut_ptr().cast(), size_of::<T>()) } {
            Take::Done(wakeup) => {
                channel.unlock_and_wake(state, wakeup, &section);
                // SAFETY: the storage has been filled.
                Some(Poll::Ready(Ok(unsafe { storage.assume_init() })))
            }
            Take::Closed => Some(Poll::Ready(Err(RecvError))),
            Take::Promised(promise) => {
                channel.unlock(state, &section);
                drop(section);
                self.unregister();
                promise.notify(waker, self.wait);
                Some(Poll::Pending)
            }
            Take::Empty => {
                if let Some(registration) = &self.registration {
                    // SAFETY: the node is new, and stays put until `leave` has removed it.
                    unsafe { state.receivers.push_back(registration.node()) };
                }
                if let Some(timer) = &mut state.timer {
                    timer.note_waiter();
                }
                channel.unlock(state, &section);
                self.registration.is_some().then_some(Poll::Pending)
            }
        }
    }

    fn unregister(&mut self) {
        self.timer_wake = None;
        if let Some(registration) = self.registration.take() {
            registration.leave();
        }
    }

    /// A task has no deadline to park with, so a goroutine waits in its place.
    fn wake_at(&mut self, due: Time, waker: TaskWaker) {
        let (keep, cancelled) = super::bounded::<()>(0);
        crate::go(move || {
            if cancelled.recv_deadline(due.to_instant()) == Err(RecvTimeoutError::Timeout) {
                waker.wake();
            }
        });
        self.timer_wake = Some((due, keep));
    }
}

impl<T> Future for RecvFuture<'_, T> {
    type Output = Result<T, RecvError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(channel) = self.receiver.channel else { return Poll::Pending };
        let waker = context.waker();
        let needs_timer_wake = match &self.timer_wake {
            Some((due, _)) => due.has_passed(),
            // The last poll may have panicked before it could set one.
            None => channel.due() != Time::NEVER,
        };
        if !needs_timer_wake && self.registration.as_ref().is_some_and(|place| place.is_waiting_with(waker)) {
            return Poll::Pending;
        }
        self.unregister();
        loop {
            match self.attempt(channel, waker) {
                None => self.registration = Some(Registration::new(channel, Direction::Recv, || (), waker, self.wait)),
                Some(Poll::Pending) => {
                    let due = channel.due();
                    if due != Time::NEVER {
                        self.wake_at(due, TaskWaker::clone_of(waker));
                    }
                    return Poll::Pending;
                }
                Some(ready) => {
                    self.unregister();
                    return ready;
                }
            }
        }
    }
}

impl<T> Drop for RecvFuture<'_, T> {
    fn drop(&mut self) {
        let Some(registration) = self.registration.take() else { return };
        let channel = registration.channel;
        registration.leave();
        // If we were woken for a message, someone else must be.
        let section = Section::enter();
        let mut state = channel.state.lock(&section);
        let wakeup = state.offer_queued();
        channel.unlock_and_wake(state, wakeup, &section);
    }
}
