//! A select whose operations are listed at run time.

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use super::macros::Sending;
use super::{Case, Goal, Order, Won, run};
use crate::chan::permit::Permit;
use crate::chan::raw::{Handle, Timeout};
use crate::chan::state::Direction;
use crate::chan::{
    ReadyTimeoutError, Receiver, RecvError, SelectTimeoutError, SendError, Sender, TryReadyError, TrySelectError,
};

/// Blocking on more operations than this takes heap memory.
const STACK_NODES: usize = 4;

/// Chooses among a list of channel operations that is built at run time. See also [`select!`](crate::select).
///
/// The `select` methods commit to an operation, which the caller must then complete. The `ready` methods only say
/// which one is worth trying.
///
/// ```
/// use gosched::chan::{self, Select};
///
/// let (senders, receivers): (Vec<_>, Vec<_>) = (0..10).map(|_| chan::bounded(1)).unzip();
/// senders[7].send("seven").unwrap();
///
/// let mut select = Select::new();
/// for receiver in &receivers {
///     select.recv(receiver);
/// }
/// let operation = select.select();
/// let index = operation.index();
/// assert_eq!((index, operation.recv(&receivers[index])), (7, Ok("seven")));
/// ```
#[derive(Clone)]
pub struct Select<'a> {
    cases: Vec<Case<'a>>,
    next_index: usize,
    order: Order,
    /// Fits whatever any of the operations may win.
    inbox: Layout,
}

// SAFETY: without a typed end, it can only move a message's bytes out of a channel and back. It never drops one.
unsafe impl Send for Select<'_> {}
// SAFETY: a shared reference can only clone it.
unsafe impl Sync for Select<'_> {}

impl<'a> Select<'a> {
    /// Makes an empty list. Of several ready operations, each is as likely to be chosen as any other.
    pub fn new() -> Select<'a> {
        Select { cases: Vec::new(), next_index: 0, order: Order::Fair, inbox: Layout::new::<()>() }
    }

    /// Makes an empty list. Of several ready operations, the one with the lowest index is chosen.
    pub fn new_biased() -> Self {
        Select { order: Order::Biased, ..Select::new() }
    }

    /// Adds a send, and returns its index.
    pub fn send<T>(&mut self, s: &'a Sender<T>) -> usize {
        self.add::<Permit>(Case::send(s, self.next_index))
    }

    /// Adds a receive, and returns its index.
    pub fn recv<T>(&mut self, r: &'a Receiver<T>) -> usize {
        self.add::<T>(Case::recv(r, self.next_index))
    }

    fn add<Output>(&mut self, case: Case<'a>) -> usize {
        let size = self.inbox.size().max(size_of::<Output>());
        let align = self.inbox.align().max(align_of::<Output>());
        self.inbox = Layout::from_size_align(size, align).expect("the size and the alignment are those of real types");
        self.cases.push(case);
        self.next_index += 1;
        case.index
    }

    /// Removes an operation. The others keep their indices.
    ///
    /// # Panics
    /// If no operation has this index, or it has been removed already.
    #[track_caller]
    pub fn remove(&mut self, index: usize) {
        assert!(index < self.next_index, "index out of bounds; {index} >= {}", self.next_index);
        let position = self.cases.iter().position(|case| case.index == index);
        self.cases.remove(position.expect("no operation with this index"));
    }

    #[track_caller]
    fn run(&mut self, goal: Goal, timeout: Timeout) -> Option<Won> {
        // SAFETY: our callers make the inbox from `self.inbox`, which `add` has fitted to every case.
        unsafe { run::<STACK_NODES>(&mut self.cases, self.order, goal, timeout) }
    }

    #[track_caller]
    fn select_within(&mut self, timeout: Timeout) -> Option<SelectedOperation<'a>> {
        let mut inbox = Inbox::new(self.inbox);
        let won = self.run(Goal::Perform(inbox.address()), timeout)?;
        let case = *self.cases.iter().find(|case| case.index == won.index)?;
        Some(SelectedOperation { case, unfinished: Some(won), inbox })
    }

    #[track_caller]
    fn ready_within(&mut self, timeout: Timeout) -> Option<usize> {
        self.run(Goal::Report, timeout).map(|won| won.index)
    }

    #[track_caller]
    fn endless(&self) -> Timeout {
        assert!(!self.cases.is_empty(), "no operations have been added to `Select`");
        Timeout::NEVER
    }

    /// Waits until an operation is ready, and selects it. One on a disconnected channel is ready, and will fail.
    ///
    /// # Panics
    /// If the list is empty.
    #[track_caller]
    pub fn select(&mut self) -> SelectedOperation<'a> {
        self.select_within(self.endless()).expect("an endless wait has a winner")
    }

    /// Selects an operation if one is ready.
    #[track_caller]
    pub fn try_select(&mut self) -> Result<SelectedOperation<'a>, TrySelectError> {
        self.select_within(Timeout::ZERO).ok_or(TrySelectError)
    }

    /// As [`select`](Self::select), but waits no longer than `timeout`.
    #[track_caller]
    pub fn select_timeout(&mut self, timeout: Duration) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.select_within(Timeout::For(timeout)).ok_or(SelectTimeoutError)
    }

    /// As [`select`](Self::select), but waits only until `deadline`.
    #[track_caller]
    pub fn select_deadline(&mut self, deadline: Instant) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.select_within(Timeout::Until(deadline.into())).ok_or(SelectTimeoutError)
    }

    /// Waits until an operation looks ready, and returns its index.
    ///
    /// Nothing is reserved, so follow it with `try_recv` or `try_send`, and come back if that fails.
    ///
    /// # Panics
    /// If the list is empty.
    #[track_caller]
    pub fn ready(&mut self) -> usize {
        self.ready_within(self.endless()).expect("an endless wait has a winner")
    }

    /// The index of an operation that looks ready now.
    pub fn try_ready(&mut self) -> Result<usize, TryReadyError> {
        self.ready_within(Timeout::ZERO).ok_or(TryReadyError)
    }

    /// As [`ready`](Self::ready), but waits no longer than `timeout`.
    #[track_caller]
    pub fn ready_timeout(&mut self, timeout: Duration) -> Result<usize, ReadyTimeoutError> {
        self.ready_within(Timeout::For(timeout)).ok_or(ReadyTimeoutError)
    }

    /// As [`ready`](Self::ready), but waits only until `deadline`.
    #[track_caller]
    pub fn ready_deadline(&mut self, deadline: Instant) -> Result<usize, ReadyTimeoutError> {
        self.ready_within(Timeout::Until(deadline.into())).ok_or(ReadyTimeoutError)
    }
}

impl Default for Select<'_> {
    fn default() -> Self {
        Select::new()
    }
}

/// Space for a value whose layout is known only at run time.
enum Inbox {
    Small(MaybeUninit<SmallInbox>),
    Large { bytes: Vec<MaybeUninit<u8>>, align: usize },
}

type SmallInbox = [u128; 4];

impl Inbox {
    fn new(layout: Layout) -> Inbox {
        if layout.size() <= size_of::<SmallInbox>() && layout.align() <= align_of::<SmallInbox>() {
            Inbox::Small(MaybeUninit::uninit())
        } else {
            Inbox::Large { bytes: Vec::with_capacity(layout.size() + layout.align()), align: layout.align() }
        }
    }

    fn address(&mut self) -> *mut u8 {
        match self {
            Inbox::Small(space) => space.as_mut_ptr().cast(),
            Inbox::Large { bytes, align } => bytes.as_mut_ptr().map_addr(|start| start.next_multiple_of(*align)).cast(),
        }
    }
}

/// The operation that a [`Select`] has committed to. Complete it with [`send`](Self::send) or [`recv`](Self::recv).
///
/// # Panics
/// Dropping it uncompleted undoes the operation, and panics. Leaking it leaks the message that it has received, or
/// holds for ever the place or the receiver that it was to send to.
#[must_use = "a selected operation must be completed"]
pub struct SelectedOperation<'a> {
    case: Case<'a>,
    unfinished: Option<Won>,
    inbox: Inbox,
}

impl SelectedOperation<'_> {
    /// The index that [`Select::send`] or [`Select::recv`] returned for it.
    pub fn index(&self) -> usize {
        self.case.index
    }

    fn is(&self, channel: Option<Handle>, direction: Direction) -> bool {
        self.case.channel == channel && self.case.direction == direction
    }

    /// # Safety
    /// `Output` must be what the case wins.
    unsafe fn finish<Output>(&mut self) -> Option<Output> {
        // SAFETY: the inbox is the select's, `take` lets us in once, and the caller vouches for the type.
        unsafe { self.unfinished.take()?.collect(self.inbox.address()) }
    }

    /// Completes a send.
    ///
    /// # Panics
    /// If the selected operation is not a send on this sender's channel.
    #[track_caller]
    pub fn send<T>(mut self, s: &Sender<T>, msg: T) -> Result<(), SendError<T>> {
        assert!(self.is(Some(s.channel), Direction::Send), "passed a sender that wasn't selected");
        // SAFETY: a send wins a permit, and this one is for the sender's channel.
        unsafe { Sending::new(self.finish::<Permit>()) }.send(msg)
    }

    /// Completes a receive.
    ///
    /// # Panics
    /// If the selected operation is not a receive on this receiver's channel.
    #[track_caller]
    pub fn recv<T>(mut self, r: &Receiver<T>) -> Result<T, RecvError> {
        assert!(self.is(r.channel, Direction::Recv), "passed a receiver that wasn't selected");
        // SAFETY: a receive wins a message, and this one is from the receiver's channel.
        unsafe { self.finish::<T>() }.ok_or(RecvError)
    }
}

impl Drop for SelectedOperation<'_> {
    fn drop(&mut self) {
        let Some(won) = self.unfinished else { return };
        // SAFETY: a send wins a permit and a receive a message. The case still borrows its receiver.
        unsafe {
            match (self.case.direction, self.case.channel) {
                (Direction::Send, _) => drop(self.finish::<Permit>()),
                (Direction::Recv, Some(channel)) if won.filled => channel.put_back(self.inbox.address()),
                (Direction::Recv, _) => {}
            }
        }
        assert!(std::thread::panicking(), "dropped `SelectedOperation` without completing the operation");
    }
}
