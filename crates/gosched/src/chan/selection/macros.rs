//! [`select!`](crate::select), [`select_biased!`](crate::select_biased), and what they expand to.

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::time::Duration;

pub use gosched_macros::select as expand;

pub use super::{Case, Order};
use super::{Goal, Won};
use crate::chan::permit::Permit;
use crate::chan::raw::Timeout;
use crate::chan::state::Delivery;
use crate::chan::{Receiver, RecvError, SendError, Sender};

/// Waits until one of several channel operations can go ahead, and runs that one and its arm.
///
/// | Arm | Runs |
/// |---|---|
/// | `recv(rx) -> result => ..` | with a message, or with an error once `rx` is empty and disconnected |
/// | `send(tx, message) -> result => ..` | when the message is sent, or with an error once `tx` is disconnected |
/// | `default => ..` | if at one instant no other arm was ready |
/// | `default(timeout) => ..` | if none became ready within that [`Duration`] |
///
/// When several arms are ready, each is as likely to win as any other. The channels are evaluated first, in order.
/// A `message` is evaluated only after its arm has won, so a losing arm keeps its value. At capacity zero the receiver
/// waits for that, whatever its own time limit; if no message comes of it, the receiver goes on as before.
///
/// For a list of operations that is known only at run time, see [`Select`](crate::chan::Select).
///
/// ```
/// use gosched::{chan, select};
/// use std::time::Duration;
///
/// let (_jobs_tx, jobs) = chan::unbounded::<u32>();
/// let (log, lines) = chan::bounded(1);
/// select! {
///     recv(jobs) -> job => println!("got {job:?}"),
///     send(log, "idle") -> sent => sent.unwrap(),
///     default(Duration::from_secs(1)) => println!("nothing happened"),
/// }
/// assert_eq!(lines.try_recv(), Ok("idle"));
/// ```
#[macro_export]
macro_rules! select {
    ($($arms:tt)*) => {
        $crate::chan::__select::expand!($crate, Fair, $($arms)*)
    };
}

/// As [`select!`], except that of several ready arms the first wins.
///
/// ```
/// use gosched::{chan, select_biased};
///
/// let ((urgent_tx, urgent), (routine_tx, routine)) = (chan::unbounded(), chan::unbounded());
/// routine_tx.send("sweep").unwrap();
/// urgent_tx.send("fire").unwrap();
/// let first = select_biased! {
///     recv(urgent) -> job => job,
///     recv(routine) -> job => job,
/// };
/// assert_eq!(first, Ok("fire"));
/// ```
#[macro_export]
macro_rules! select_biased {
    ($($arms:tt)*) => {
        $crate::chan::__select::expand!($crate, Biased, $($arms)*)
    };
}

/// Space for whatever one of a select's arms may win.
pub struct Inbox<T>(MaybeUninit<T>);

// SAFETY: its content is moved out before any user code runs.
unsafe impl<T> Send for Inbox<T> {}

/// Lays two types over each other.
#[repr(C)]
pub union Either<A, B> {
    a: ManuallyDrop<A>,
    b: ManuallyDrop<B>,
}

impl Inbox<()> {
    /// Space for nothing.
    pub const EMPTY: Inbox<()> = Inbox(MaybeUninit::uninit());
    /// Space for what a send arm wins.
    pub const SEND: Inbox<Permit> = Inbox(MaybeUninit::uninit());

    /// Space for what a receive arm wins.
    #[inline(always)]
    pub fn recv<T>(_: &Receiver<T>) -> Inbox<T> {
        Inbox(MaybeUninit::uninit())
    }

    /// Space for what either has space for.
    #[inline(always)]
    pub fn either<A, B>(_: Inbox<A>, _: Inbox<B>) -> Inbox<Either<A, B>> {
        Inbox(MaybeUninit::uninit())
    }
}

/// The result of [`run`].
#[derive(Clone, Copy)]
pub struct Selected(Option<Won>);

/// Runs a select that waits for `timeout`, or for ever.
///
/// # Safety
/// The inbox must have space for what each case may win.
#[inline(always)]
#[track_caller]
pub unsafe fn run<I, const N: usize>(
    cases: &mut [Case; N],
    inbox: &mut Inbox<I>,
    order: Order,
    timeout: Option<Duration>,
) -> Selected {
    let goal = Goal::Perform(inbox.0.as_mut_ptr().cast());
    // SAFETY: passed on to the caller.
    Selected(unsafe { super::run::<N>(cases, order, goal, timeout.map_or(Timeout::NEVER, Timeout::For)) })
}

impl Selected {
    /// The index of the case that won, or a number that is no case's.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.map_or(usize::MAX, |won| won.index)
    }

    /// # Safety
    /// The winner must be a receive on this receiver, and the inbox must be the select's. Call it once.
    #[inline(always)]
    pub unsafe fn received<T, I>(self, _: &Receiver<T>, inbox: &Inbox<I>) -> Result<T, RecvError> {
        // SAFETY: passed on to the caller.
        unsafe { self.0.and_then(|won| won.collect(inbox.0.as_ptr().cast())) }.ok_or(RecvError)
    }

    /// # Safety
    /// The winner must be a send on this sender, and the inbox must be the select's. Call it once.
    #[inline(always)]
    pub unsafe fn sending<T, I>(self, _: &Sender<T>, inbox: &Inbox<I>) -> Sending<T> {
        // SAFETY: passed on to the caller.
        unsafe { Sending::new(self.0.and_then(|won| won.collect(inbox.0.as_ptr().cast()))) }
    }
}

/// A send that has won, and awaits its message.
pub struct Sending<T> {
    /// A disconnected channel gives none.
    permit: Option<Permit>,
    message: PhantomData<*mut T>,
}

impl<T> Sending<T> {
    /// # Safety
    /// The permit must be for a channel of `T`.
    #[inline]
    pub(super) unsafe fn new(permit: Option<Permit>) -> Self {
        Sending { permit, message: PhantomData }
    }

    /// Completes the send.
    #[inline]
    pub fn send(self, message: T) -> Result<(), SendError<T>> {
        let message = ManuallyDrop::new(message);
        // SAFETY: the channel is made for `T`, and we take the message back only if it was not moved.
        if self.permit.is_some_and(|permit| unsafe { permit.send((&raw const message).cast()) } == Delivery::Done) {
            Ok(())
        } else {
            Err(SendError(ManuallyDrop::into_inner(message)))
        }
    }
}
