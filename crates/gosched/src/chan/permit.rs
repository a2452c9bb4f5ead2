//! Sending in two steps, for a select's send arm: first it wins, then user code produces its message.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::task::Waker;

use super::raw::{Channel, Handle};
use super::state::{Delivery, Request, Role, Share, State, transfer};
use crate::contain::TaskWaker;
use crate::sched::{Section, Wait, Waiter, Wakeup};

/// A receiver that has been claimed, and waits for one particular sender.
pub(super) struct Peer {
    pub(super) wakeup: Wakeup,
    /// A task has none: it collects its message from the queue.
    pub(super) request: Option<NonNull<Request>>,
}

/// The right to send one message without blocking. Dropping it frees the place or the receiver that it holds.
///
/// It borrows no sender, so the code that produces the message may do anything with that.
pub struct Permit {
    channel: Handle,
    /// Without a peer, it holds a place in the queue.
    peer: Option<Peer>,
}

impl Permit {
    /// # Safety
    /// The caller must give it a share in the channel, and a place in the queue unless there is a peer.
    pub(super) unsafe fn new(channel: NonNull<Channel>, peer: Option<Peer>) -> Permit {
        Permit { channel: Handle(channel), peer }
    }

    /// Sends, unless the channel has closed.
    ///
    /// # Safety
    /// `message` must point to a message, which is moved if the result is `Done`.
    pub(super) unsafe fn send(self, message: *const u8) -> Delivery {
        // SAFETY: the permit is not used again, and the caller vouches for the message.
        unsafe { ManuallyDrop::new(self).finish(Some(message)) }
    }

    /// # Safety
    /// The permit must not be used again. `message` is as for [`Permit::send`].
    unsafe fn finish(&mut self, message: Option<*const u8>) -> Delivery {
        let channel = self.channel;
        let peer = self.peer.take();
        let section = Section::enter();
        let mut state = channel.state.lock(&section);
        let size = state.queue.item_size();
        state.limit += usize::from(peer.is_none());
        // SAFETY: the peer is claimed and keeps its request until it is woken, the state is the channel's, and the
        // caller vouches for the message.
        let (delivery, wakeup) = unsafe {
            match (message, peer.as_ref().and_then(|peer| peer.request)) {
                // The two met before any close.
                (Some(message), Some(request)) => {
                    state.hand_over(request.as_ref(), message, size);
                    (Delivery::Done, None)
                }
                (Some(message), None) if !state.closed => (Delivery::Done, deliver(&mut state, message, size)),
                _ => (Delivery::Pending, state.admit_sender(channel.0, size)),
            }
        };
        let share = state.release_share();
        channel.unlock_and_wake(state, wakeup, &section);
        if let Some(peer) = peer {
            peer.wakeup.wake(&section);
        }
        drop(section);
        if share == Share::Last {
            // SAFETY: ours was the last share.
            unsafe { channel.free() };
        }
        delivery
    }
}

/// Sends whether or not there is room.
///
/// # Safety
/// `message` must point to a message, which is `size` long and is moved.
unsafe fn deliver(state: &mut State, message: *const u8, size: usize) -> Option<Wakeup> {
    // SAFETY: passed on to the caller.
    unsafe { transfer(message, state.queue.push_back(size), size) };
    state.offer_queued()
}

impl Drop for Permit {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { self.finish(None) };
    }
}

/// A waiting send arm that a receiver has claimed. The receiver owes it a permit and a wake-up.
#[must_use]
pub(super) struct Promise {
    channel: NonNull<Channel>,
    sender: Wakeup,
    storage: *mut Permit,
}

impl Promise {
    /// # Safety
    /// `storage` must be the claimed sender's, and the caller must have taken a share in the channel for the permit.
    pub(super) unsafe fn new(channel: NonNull<Channel>, sender: Wakeup, storage: *mut Permit) -> Promise {
        Promise { channel, sender, storage }
    }

    /// Parks until the sender has sent its message, or has given up.
    ///
    /// # Safety
    /// `storage` must have space for a message. It is filled if the result is `Done`.
    #[inline(never)]
    pub(super) unsafe fn wait(self, section: &Section, storage: *mut u8, wait: Wait) -> Delivery {
        let waiter = Waiter::new(section, wait);
        let request = Request::new(storage, Role::Direct);
        self.grant(section, &waiter, Some(NonNull::from(&request)));
        waiter.park(section);
        request.delivery.get()
    }

    /// Has the sender queue its message and then call `waker`. If cloning the waker panics, the sender still goes on.
    pub(super) fn notify(self, waker: &Waker, wait: Wait) {
        let (waker, panic) = match catch_unwind(AssertUnwindSafe(|| TaskWaker::clone_of(waker))) {
            Ok(waker) => (waker, None),
            Err(panic) => (TaskWaker::clone_of(Waker::noop()), Some(panic)),
        };
        let waiter = Waiter::for_task(waker, wait);
        self.grant(&Section::enter(), &waiter, None);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    fn grant(self, section: &Section, receiver: &Waiter, request: Option<NonNull<Request>>) {
        // Nobody else has seen the waiter, so the claim cannot fail.
        let Some(wakeup) = receiver.claim(0) else { std::process::abort() };
        // SAFETY: the sender is claimed, so its storage is ours until we wake it, and the share is for this permit.
        unsafe { self.storage.write(Permit::new(self.channel, Some(Peer { wakeup, request }))) };
        self.sender.wake(section);
    }
}
