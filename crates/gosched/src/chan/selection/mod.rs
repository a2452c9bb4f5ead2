//! Choosing one of several operations: the engine under [`select!`](crate::select) and [`Select`].
//!
//! A select never holds two locks. It reads each channel's status, picks one of those that look ready, and locks only
//! that. Statuses only grow, so two rounds that find nothing ready and add up the same prove that nothing was ready
//! at the instant between them. To block, it puts one waiter in each channel's list in turn, and starts again if it
//! finds a channel ready on the way.

mod dynamic;
pub(crate) mod macros;

use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

pub use dynamic::{Select, SelectedOperation};

use super::permit::Permit;
use super::raw::{Handle, Timeout};
use super::state::{Delivery, Direction, Request, Role, Take};
use super::{Receiver, Sender};
use crate::sched::{Outcome, Section, Wait, WaitNode, WaitReason, Waiter};
use crate::sys::clock::Time;
use crate::sys::heap;

/// One operation of a select.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    channel: Option<Handle>,
    direction: Direction,
    index: usize,
    end: PhantomData<&'a ()>,
}

impl<'a> Case<'a> {
    /// A receive, known to the caller as `index`.
    #[inline(always)]
    pub fn recv<T>(receiver: &'a Receiver<T>, index: usize) -> Self {
        Case { channel: receiver.channel, direction: Direction::Recv, index, end: PhantomData }
    }

    /// A send, known to the caller as `index`.
    #[inline(always)]
    pub fn send<T>(sender: &'a Sender<T>, index: usize) -> Self {
        Case { channel: Some(sender.channel), direction: Direction::Send, index, end: PhantomData }
    }

    /// Whether the case looks ready. Adds to `stamp` a number that grows whenever that changes other than by the clock.
    #[inline(always)]
    fn look(&self, stamp: &mut u64) -> bool {
        let Some(channel) = self.channel else { return false };
        let status = channel.status();
        let due = channel.due();
        *stamp = stamp.wrapping_add(status).wrapping_add(due.0);
        (status & self.direction as u64 != 0) | due.has_passed()
    }

    /// Receives a message into `inbox`, or puts a [`Permit`] there.
    ///
    /// # Safety
    /// `inbox` must have space for that.
    #[track_caller]
    unsafe fn attempt(&self, section: &Section, inbox: *mut u8) -> Option<Won> {
        let channel = self.channel?;
        let won = |filled| Some(Won { index: self.index, filled });
        let mut state = channel.state.lock(section);
        channel.note_user(self.direction);
        if self.direction == Direction::Send {
            if state.closed {
                return won(false);
            }
            // SAFETY: the state is the channel's.
            let Some(permit) = (unsafe { state.reserve(channel.0) }) else {
                channel.unlock(state, section);
                return None;
            };
            // SAFETY: the caller vouches for the inbox.
            unsafe { inbox.cast::<Permit>().write(permit) };
            channel.unlock(state, section);
            return won(true);
        }
        let size = state.queue.item_size();
        // SAFETY: the state is the channel's, and the caller vouches for the inbox.
        match unsafe { state.take(channel.0, inbox, size) } {
            Take::Done(wakeup) => {
                channel.unlock_and_wake(state, wakeup, section);
                won(true)
            }
            Take::Promised(promise) => {
                channel.unlock(state, section);
                let wait = Wait::new(WaitReason::Select, Time::NEVER);
                // SAFETY: the caller vouches for the inbox.
                match unsafe { promise.wait(section, inbox, wait) } {
                    Delivery::Done => won(true),
                    Delivery::Pending => None,
                }
            }
            Take::Closed => won(false),
            Take::Empty => {
                channel.unlock(state, section);
                None
            }
        }
    }

    /// Joins the channel's list. Fails if the channel is ready, so that there is no need to wait.
    ///
    /// # Safety
    /// As for [`WaitList::push_back`](crate::sched::WaitList::push_back).
    unsafe fn try_join_list(&self, section: &Section, waiter: &Waiter, node: &WaitNode<Request>) -> bool {
        let Some(channel) = self.channel else { return true };
        let mut state = channel.state.lock(section);
        channel.note_user(self.direction);
        if let Some(timer) = &mut state.timer {
            timer.note_waiter();
        }
        let (ready, list) = match node.data.role {
            Role::Ready(direction) => (state.readiness() & direction as u64 != 0, &mut state.ready_waiters),
            _ => (state.is_ready_for(waiter, self.direction), state.list(self.direction)),
        };
        if !ready {
            // SAFETY: passed on to the caller.
            unsafe { list.push_back(node) };
        }
        channel.unlock(state, section);
        !ready
    }
}

/// The case that a select chose.
#[derive(Clone, Copy)]
struct Won {
    index: usize,
    /// Whether the inbox holds its message or its permit. If not, the channel is disconnected.
    filled: bool,
}

impl Won {
    /// Moves the message or the permit out of the inbox.
    ///
    /// # Safety
    /// The inbox must be the select's, and `T` what this case wins. Call it once.
    #[inline(always)]
    unsafe fn collect<T>(self, inbox: *const u8) -> Option<T> {
        // SAFETY: passed on to the caller.
        self.filled.then(|| unsafe { inbox.cast::<T>().read() })
    }
}

/// Which of several ready cases wins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Each is as likely as any other.
    Fair,
    /// The first.
    Biased,
}

/// What a select is to do with the case that it chooses.
#[derive(Clone, Copy)]
enum Goal {
    /// Carry it out, leaving the message or the permit in this inbox.
    Perform(*mut u8),
    /// Only name it.
    Report,
}

/// Picks a case that looks ready, or returns the stamp of a round that found none.
#[inline(always)]
fn pick<'a, 'b>(section: &Section, cases: &'b [Case<'a>], order: Order) -> Result<&'b Case<'a>, u64> {
    let mut stamp = 0;
    if order == Order::Biased {
        return cases.iter().find(|case| case.look(&mut stamp)).ok_or(stamp);
    }
    let mut choice = None;
    let mut seen = 0;
    for group in cases.chunks(16) {
        // The positions of the ready cases, four bits each, gathered without a branch on which they are.
        let mut positions = 0_u64;
        let mut ready = 0;
        for (position, case) in group.iter().enumerate() {
            let is_ready = case.look(&mut stamp);
            positions = select_unpredictable(is_ready, positions << 4 | position as u64, positions);
            ready += u32::from(is_ready);
        }
        // Every ready case so far has the same chance of being the choice.
        seen += ready;
        let draw = if ready > 0 && seen > 1 { section.random(seen) } else { 0 };
        if draw < ready {
            choice = group.get((positions >> (4 * draw) & 15) as usize);
        }
    }
    choice.ok_or(stamp)
}

/// Runs a select. Blocking on up to `NODES` cases takes no heap memory.
///
/// # Safety
/// The goal's inbox must have space for the message of each receive, and for a [`Permit`] if there is a send.
#[inline(always)]
#[track_caller]
unsafe fn run<const NODES: usize>(cases: &mut [Case], order: Order, goal: Goal, mut timeout: Timeout) -> Option<Won> {
    let mut last_stamp = None;
    loop {
        let section = Section::enter();
        let won = match (pick(&section, cases, order), goal) {
            (Ok(case), Goal::Report) => Some(Won { index: case.index, filled: false }),
            // SAFETY: passed on to the caller.
            (Ok(case), Goal::Perform(inbox)) => unsafe { case.attempt(&section, inbox) },
            (Err(stamp), _) => match timeout.deadline() {
                // SAFETY: passed on to the caller.
                Some(deadline) if cases.len() <= NODES => unsafe {
                    block_on_stack::<NODES>(&section, cases, order, goal, deadline)
                },
                // SAFETY: passed on to the caller.
                Some(deadline) => unsafe { block_on_heap(&section, cases, order, goal, deadline) },
                None if last_stamp.replace(stamp) == Some(stamp) => return None,
                None => None,
            },
        };
        if won.is_some() {
            return won;
        }
    }
}

type Node = MaybeUninit<WaitNode<Request>>;

/// # Safety
/// As for [`run`], and there must be at most `NODES` cases.
#[inline(never)]
#[track_caller]
unsafe fn block_on_stack<const NODES: usize>(
    section: &Section,
    cases: &mut [Case],
    order: Order,
    goal: Goal,
    deadline: Time,
) -> Option<Won> {
    // SAFETY: passed on to the caller.
    unsafe { block(section, cases, &mut [const { Node::uninit() }; NODES], order, goal, deadline) }
}

/// # Safety
/// As for [`run`].
#[inline(never)]
#[track_caller]
unsafe fn block_on_heap(
    section: &Section,
    cases: &mut [Case],
    order: Order,
    goal: Goal,
    deadline: Time,
) -> Option<Won> {
    let mut nodes = heap::vec();
    nodes.resize_with(cases.len(), Node::uninit);
    // SAFETY: there is a node for each case, and the caller vouches for the inbox.
    unsafe { block(section, cases, &mut nodes, order, goal, deadline) }
}

/// Parks until a peer serves one of the cases, or it is time to look at them again.
///
/// # Safety
/// As for [`run`], and there must be a node for each case.
#[inline(always)]
#[track_caller]
unsafe fn block(
    section: &Section,
    cases: &mut [Case],
    nodes: &mut [Node],
    order: Order,
    goal: Goal,
    deadline: Time,
) -> Option<Won> {
    if order == Order::Fair {
        // Of two cases on one channel, the first in its list wins.
        for last in 1..cases.len() {
            cases.swap(last, section.random(last as u32 + 1) as usize);
        }
    }
    let deadline =
        cases.iter().filter_map(|case| case.channel).fold(deadline, |soonest, channel| soonest.min(channel.due()));
    let peer = cases.iter().filter_map(|case| Some(case.channel?.peer(case.direction))).find(|&peer| peer != 0);
    let waiter = Waiter::new(section, Wait { peer: peer.unwrap_or(0), ..Wait::new(WaitReason::Select, deadline) });
    for (position, (case, node)) in cases.iter().zip(&mut *nodes).enumerate() {
        let request = match (goal, case.direction) {
            (Goal::Perform(inbox), Direction::Recv) => Request::new(inbox, Role::Direct),
            (Goal::Perform(inbox), Direction::Send) => Request::new(inbox, Role::SendArm),
            (Goal::Report, direction) => Request::new(std::ptr::null_mut(), Role::Ready(direction)),
        };
        node.write(WaitNode::new(&waiter, position as u32, request));
    }
    // SAFETY: the loop above wrote each node.
    let entries = || cases.iter().zip(nodes.iter().map(|node| unsafe { node.assume_init_ref() }));

    // SAFETY: the nodes are new, and each has left its list by the end of the next loop.
    let joined = entries().take_while(|(case, node)| unsafe { case.try_join_list(section, &waiter, node) }).count();
    let outcome = if joined < cases.len() && waiter.withdraw() { Outcome::TimedOut } else { waiter.park(section) };

    let mut won = None;
    for (position, (case, node)) in entries().take(joined).enumerate() {
        if outcome == Outcome::Woken(position) {
            won = (node.data.delivery.get() == Delivery::Done).then_some(Won { index: case.index, filled: true });
        } else if let Some(channel) = case.channel {
            // SAFETY: `try_join_list` chose the node's list in the same way.
            unsafe { channel.leave_list(section, case.direction, node) };
        }
    }
    won
}
