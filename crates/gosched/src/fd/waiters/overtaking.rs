//! Letting a waiter go first, when a new call is about to take what it waits for.
//!
//! A goroutine that writes a token to a pipe and soon reads it back leaves the poller nothing to report. A thread that
//! waited for the token would have been woken by the write. So the new call hands a turn to one that is owed it.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use super::{Interest, Waiters, queues};
use crate::fd::cache::Descriptor;
use crate::fd::goal::Goal;
use crate::fd::line::Line;
use crate::fd::{Direction, query};
use crate::sched::{G, Section, WaitReason, Wakeups, keeping_errno, turns};
use crate::sys::clock::Time;

// The descriptor for which the caller has stood in line in a poll, and on which it has yet to make its call.
thread_local!(static POLLED: Cell<Option<c_int>> = const { Cell::new(None) });

impl Interest {
    /// Ends a poll. If this descriptor woke it, the caller's next call there overtakes nobody.
    pub(in crate::fd) fn end_poll(&self) {
        if self.has_turn.get() {
            POLLED.set(Some(self.fd));
        }
        self.pass_turn();
    }

    /// Comes before the first try of a call.
    #[inline]
    pub(in crate::fd) fn give_way(&self, direction: Direction) {
        let [calls, polls] = Line::rivals_of_call(direction);
        let has_rivals = self.descriptor.waiters.occupied.load(Relaxed) & (calls.bit() | polls.bit()) != 0;
        if has_rivals || self.descriptor.history.shared_inode().is_some() {
            self.give_way_to_longest_waiter(direction);
        }
    }

    #[inline(never)]
    fn give_way_to_longest_waiter(&self, direction: Direction) {
        if !G::current().can_park() || POLLED.take() == Some(self.fd) {
            return;
        }
        keeping_errno(|| {
            let goal = self.descriptor.history.shared_inode().map(|inode| Goal::File { inode, direction });
            let copy = goal.and_then(queues::first).filter(|&first| first != self.fd).and_then(Descriptor::find);
            let rivals = copy.into_iter().chain([self.descriptor]).map(|descriptor| &descriptor.waiters);
            for waiters in rivals.filter(|waiters| waiters.any()) {
                let now = Time::now();
                if let Some(line) = waiters.line_owed_a_turn(direction, now)
                    && query::ready(self.fd, direction.event()) & direction.event() != 0
                {
                    waiters.hand_turn(line, now);
                }
            }
        });
    }
}

impl Waiters {
    fn line_owed_a_turn(&self, direction: Direction, now: Time) -> Option<Line> {
        let section = Section::enter();
        let state = self.state.lock(&section);
        let owed_at = |line: Line| {
            let ticket = state.lines[line as usize].front().and_then(|first| first.ticket.as_ref());
            ticket.map_or(Time::NEVER, |ticket| ticket.owed_at)
        };
        Line::rivals_of_call(direction)
            .into_iter()
            .filter(|&line| owed_at(line) <= now)
            .min_by_key(|&line| owed_at(line))
    }

    /// To the first in line this is like any event: it tries, and wakes the next unless it finds nothing.
    fn hand_turn(&self, line: Line, now: Time) {
        let section = Section::enter();
        let mut state = self.state.lock(&section);
        let first = state.lines[line as usize].claim_first();
        self.note_who_waits(&state);
        drop(state);
        let Some((wakeup, data)) = first else { return };
        let mut wakeups = Wakeups::new();
        wakeups.push(wakeup);
        // SAFETY: no task stands in these lines, so the claimed waiter's data stays put until it is woken. We can park.
        unsafe {
            match &data.as_ref().ticket {
                Some(ticket) => turns::hand_over(&section, ticket.into(), wakeups, now, WaitReason::IoPoll),
                None => wakeups.wake(&section),
            }
        }
    }
}
