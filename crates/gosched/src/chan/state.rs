//! What a channel's lock guards, and the steps that move a message under it.
//!
//! Messages are untyped bytes here. A sender waits only if no receiver does and the other way round, so both lists
//! hold an unclaimed waiter only when it is one select that is in both. That is why no step has more than one waiter
//! to wake.

use std::cell::Cell;
use std::ptr::NonNull;

use super::TryRecvError;
use super::permit::{Peer, Permit, Promise};
use super::queue::Queue;
use super::raw::Channel;
use super::timer::Timer;
use crate::sched::{WaitList, Waiter, Wakeup};

/// Which way a message goes. The values are the bits of a channel's status.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Recv = 1,
    Send = 2,
}

/// How a waiter is to be served.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Its storage holds the message to send, or takes the one received.
    Direct,
    /// A select's send arm, which has no message yet. Its storage takes a [`Permit`].
    SendArm,
    /// An async receiver. It may be cancelled at any time, so it is only woken, and its message stays in the queue
    /// until it is polled, beyond the capacity if need be.
    RecvTask,
    /// It only wants to hear that the channel is ready.
    Ready(Direction),
}

/// What has become of a waiter's request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Delivery {
    /// Nothing has moved. A waiter that is woken like this looks at the channel again.
    Pending,
    /// A peer has taken the message, or has left a message or a permit.
    Done,
}

/// Which of several shares has just been given up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Share {
    NotLast,
    Last,
}

/// What a waiter leaves in a channel's list.
pub(super) struct Request {
    pub(super) storage: *mut u8,
    pub(super) role: Role,
    /// Whoever has claimed the waiter writes this.
    pub(super) delivery: Cell<Delivery>,
}

impl Request {
    #[inline(always)]
    pub(super) fn new(storage: *mut u8, role: Role) -> Request {
        Request { storage, role, delivery: Cell::new(Delivery::Pending) }
    }
}

/// The result of trying to send.
pub(super) enum Put {
    Done(Option<Wakeup>),
    Full,
    Closed,
}

/// The result of trying to receive.
pub(super) enum Take {
    Done(Option<Wakeup>),
    /// A send arm has won, and has yet to produce its message.
    Promised(Promise),
    Empty,
    Closed,
}

/// A channel's state. What every operation reads comes first, next to the lock.
#[repr(C)]
pub(super) struct State {
    pub(super) closed: bool,
    /// The capacity, less the places that permits hold.
    pub(super) limit: usize,
    pub(super) receivers: WaitList<Request>,
    pub(super) senders: WaitList<Request>,
    pub(super) ready_waiters: WaitList<Request>,
    pub(super) queue: Queue,
    /// Who keeps the channel's memory: the senders together, the receivers together, and each permit.
    pub(super) owners: usize,
    pub(super) timer: Option<Timer>,
}

// SAFETY: the state only moves messages' bytes. The typed ends decide which threads may make or drop one.
unsafe impl Send for State {}

/// Copies one message.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(super) unsafe fn transfer(from: *const u8, to: *mut u8, size: usize) {
    // SAFETY: passed on to the caller. A select knows the size only at run time, and one word is not worth a call.
    unsafe {
        if size == size_of::<usize>() {
            to.cast::<[std::mem::MaybeUninit<usize>; 1]>().write_unaligned(from.cast::<[_; 1]>().read_unaligned());
        } else {
            from.copy_to_nonoverlapping(to, size);
        }
    }
}

impl State {
    #[inline(always)]
    fn has_room(&self) -> bool {
        self.queue.len() < self.limit
    }

    /// The [`Direction`]s that look ready. Waiters claimed elsewhere count, until a failed attempt clears them out.
    #[inline(always)]
    pub(super) fn readiness(&self) -> u64 {
        let recv = self.closed | (self.queue.len() > 0) | !self.senders.is_empty();
        let send = self.closed | self.has_room() | !self.receivers.is_empty();
        u64::from(recv) * Direction::Recv as u64 + u64::from(send) * Direction::Send as u64
    }

    /// Whether `waiter` could go ahead without pairing with itself.
    pub(super) fn is_ready_for(&self, waiter: &Waiter, direction: Direction) -> bool {
        let (buffered, peers) = match direction {
            Direction::Recv => (self.queue.len() > 0, &self.senders),
            Direction::Send => (self.has_room(), &self.receivers),
        };
        buffered || self.closed || peers.iter().any(|(peer, _)| !std::ptr::eq(peer, waiter) && peer.outcome().is_none())
    }

    #[inline(always)]
    pub(super) fn list(&mut self, direction: Direction) -> &mut WaitList<Request> {
        match direction {
            Direction::Recv => &mut self.receivers,
            Direction::Send => &mut self.senders,
        }
    }

    /// Gives up one share in the channel's memory. Whoever gives up the last must free the memory.
    #[inline]
    #[must_use]
    pub(super) fn release_share(&mut self) -> Share {
        self.owners -= 1;
        if self.owners == 0 { Share::Last } else { Share::NotLast }
    }

    /// # Safety
    /// `message` must point to a message, which is `size` long. It is moved if the result is `Done`.
    #[inline(always)]
    pub(super) unsafe fn put(&mut self, message: *const u8, size: usize) -> Put {
        if self.closed {
            Put::Closed
        } else if let Some((wakeup, request)) = self.receivers.claim_first() {
            // SAFETY: we claimed the receiver, and the caller vouches for the message.
            unsafe { self.hand_over(request.as_ref(), message, size) };
            Put::Done(Some(wakeup))
        } else if self.has_room() {
            // SAFETY: the caller vouches for the message.
            unsafe { transfer(message, self.queue.push_back(size), size) };
            Put::Done(None)
        } else {
            Put::Full
        }
    }

    /// # Safety
    /// `receiver` must be claimed, and `message` must point to a message, which is `size` long and is moved.
    #[inline(always)]
    pub(super) unsafe fn hand_over(&mut self, receiver: &Request, message: *const u8, size: usize) {
        // SAFETY: passed on to the caller.
        unsafe {
            if receiver.role == Role::Direct && self.queue.len() == 0 {
                transfer(message, receiver.storage, size);
                receiver.delivery.set(Delivery::Done);
            } else {
                self.hand_over_through_queue(receiver, message);
            }
        }
    }

    /// The queue may hold messages that tasks have yet to collect, and a newer one must not overtake them.
    ///
    /// # Safety
    /// As for [`State::hand_over`].
    #[inline(never)]
    unsafe fn hand_over_through_queue(&mut self, receiver: &Request, message: *const u8) {
        let size = self.queue.item_size();
        // SAFETY: passed on to the caller.
        unsafe {
            transfer(message, self.queue.push_back(size), size);
            self.serve_from_queue(receiver);
        }
    }

    /// # Safety
    /// `receiver` must be claimed.
    unsafe fn serve_from_queue(&mut self, receiver: &Request) {
        let size = self.queue.item_size();
        if receiver.role == Role::Direct
            && let Some(oldest) = self.queue.pop_front(size)
        {
            // SAFETY: a claimed receiver's storage is ours to fill.
            unsafe { transfer(oldest, receiver.storage, size) };
            receiver.delivery.set(Delivery::Done);
        }
    }

    /// Finds a waiting receiver for a queued message that nobody is coming for.
    pub(super) fn offer_queued(&mut self) -> Option<Wakeup> {
        if self.queue.len() == 0 {
            return None;
        }
        let (wakeup, request) = self.receivers.claim_first()?;
        // SAFETY: we claimed the receiver.
        unsafe { self.serve_from_queue(request.as_ref()) };
        Some(wakeup)
    }

    /// # Safety
    /// This must be `channel`'s state, and `storage` must have space for a message, which is `size` long. It is filled if
    /// the result is `Done`.
    #[inline(always)]
    pub(super) unsafe fn take(&mut self, channel: NonNull<Channel>, storage: *mut u8, size: usize) -> Take {
        // SAFETY: the caller vouches for the channel and the storage. A claimed sender's request is ours under the lock.
        unsafe {
            if let Some(oldest) = self.queue.pop_front(size) {
                transfer(oldest, storage, size);
                Take::Done(self.admit_sender(channel, size))
            } else if self.closed {
                Take::Closed
            } else if let Some((wakeup, request)) = self.senders.claim_first() {
                let sender = request.as_ref();
                sender.delivery.set(Delivery::Done);
                if sender.role == Role::Direct {
                    transfer(sender.storage, storage, size);
                    Take::Done(Some(wakeup))
                } else {
                    self.owners += 1;
                    Take::Promised(Promise::new(channel, wakeup, sender.storage.cast()))
                }
            } else if let Some(timer) = &mut self.timer {
                match timer.take(channel.as_ref(), storage) {
                    Ok(()) => Take::Done(None),
                    Err(TryRecvError::Empty) => Take::Empty,
                    Err(TryRecvError::Disconnected) => Take::Closed,
                }
            } else {
                Take::Empty
            }
        }
    }

    /// Lets the oldest waiting sender into a place that has just come free.
    ///
    /// # Safety
    /// This must be `channel`'s state, and `size` that of its messages.
    #[inline(always)]
    pub(super) unsafe fn admit_sender(&mut self, channel: NonNull<Channel>, size: usize) -> Option<Wakeup> {
        if self.senders.is_empty() || !self.has_room() || self.closed {
            return None;
        }
        let (wakeup, request) = self.senders.claim_first()?;
        // SAFETY: a claimed sender's request is ours under the lock, and its role says what its storage is.
        unsafe {
            let sender = request.as_ref();
            sender.delivery.set(Delivery::Done);
            if sender.role == Role::Direct {
                transfer(sender.storage, self.queue.push_back(size), size);
            } else {
                sender.storage.cast::<Permit>().write(self.reserve_place(channel));
            }
        }
        Some(wakeup)
    }

    /// Secures the right to send one message later: a place in the queue or, failing that, a receiver.
    ///
    /// # Safety
    /// This must be `channel`'s state.
    pub(super) unsafe fn reserve(&mut self, channel: NonNull<Channel>) -> Option<Permit> {
        if self.has_room() {
            // SAFETY: passed on to the caller.
            return Some(unsafe { self.reserve_place(channel) });
        }
        let (wakeup, request) = self.receivers.claim_first()?;
        self.owners += 1;
        // SAFETY: we claimed the receiver and took a share for the permit. Only a task may go away before it is woken.
        unsafe {
            let request = (request.as_ref().role == Role::Direct).then_some(request);
            Some(Permit::new(channel, Some(Peer { wakeup, request })))
        }
    }

    /// # Safety
    /// This must be `channel`'s state, and there must be room.
    unsafe fn reserve_place(&mut self, channel: NonNull<Channel>) -> Permit {
        self.limit -= 1;
        self.owners += 1;
        // SAFETY: we took a place and a share for the permit.
        unsafe { Permit::new(channel, None) }
    }
}
