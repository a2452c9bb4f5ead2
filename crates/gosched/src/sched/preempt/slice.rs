//! Whether a goroutine that is being preempted has used up its slice.
//!
//! One that keeps a woken goroutine waiting is stopped long before its slice is over. If it then queued behind every busy
//! loop, a millisecond of work could take a second. So it queues as if it had yielded, until the CPU time of its turns
//! adds up. Waiting or yielding starts the sum afresh, at no cost to either: the sum belongs to one turn, and only the
//! end of a preemption carries it on to the next.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::sched::{M, MAX_PROCS, P, Worker};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sched) enum Slice {
    Left,
    UsedUp,
}

/// How many of a scheduler's goroutines were preempted with some of their slice left, and have yet to resume.
#[derive(Default)]
pub(in crate::sched) struct Interrupted(AtomicUsize);

impl Interrupted {
    pub(super) fn count_during(&self, wait: impl FnOnce()) {
        self.0.fetch_add(1, Relaxed);
        wait();
        self.0.fetch_sub(1, Relaxed);
    }

    pub(in crate::sched) fn count(&self) -> usize {
        self.0.load(Relaxed)
    }
}

/// How a preempted goroutine finds things when it enters the runtime.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Crowding {
    /// It has a P, and that P's CPU, to itself.
    Alone,
    /// No P is idle, or another goroutine overruns the one that is.
    Crowded,
}

/// What a goroutine has used since it last waited or yielded.
#[derive(Clone, Copy)]
pub(super) struct Account {
    /// The turn that it is valid for.
    turn: u64,
    /// How much of its present slice.
    micros: u32,
    has_used_a_slice: bool,
}

const UNUSED: Account = Account { turn: 0, micros: 0, has_used_a_slice: false };

thread_local!(static ACCOUNT: Cell<Account> = const { Cell::new(UNUSED) });

fn turn_number(p: &P, switches: u64) -> u64 {
    switches.wrapping_mul(MAX_PROCS as u64).wrapping_add(p.index as u64)
}

impl Account {
    /// Adds the caller's turn on `p`, which the monitor has ended.
    pub(super) fn charge(m: &M, p: &P, crowding: Crowding) -> (Account, Slice) {
        let is_valid = ACCOUNT.get().turn == turn_number(p, m.preemption.asked_at());
        let account = if is_valid { ACCOUNT.get() } else { UNUSED };
        let this_turn = m.tid().cpu_time().saturating_sub(m.preemption.cpu_before());
        let used = Duration::from_micros(account.micros.into()) + this_turn;
        // The monitor misses the start of each turn, so half counts as all. A busy loop that went on in a
        // crowd would soon overrun again, and take CPU time from those that it was stopped for.
        if used >= m.scheduler.time_slice / 2 || account.has_used_a_slice && crowding == Crowding::Crowded {
            (Account { has_used_a_slice: true, ..UNUSED }, Slice::UsedUp)
        } else {
            (Account { micros: used.as_micros().try_into().unwrap_or(u32::MAX), ..account }, Slice::Left)
        }
    }

    /// None unless it was carried on to the turn that the caller is in.
    pub(super) fn of_turn(worker: &Worker) -> Option<Account> {
        Some(ACCOUNT.get()).filter(|account| account.turn == turn_number(worker.p(), worker.p().switches()))
    }

    /// Makes it valid for the turn that the caller is in.
    pub(super) fn carry_on(self, worker: &Worker) {
        let p = worker.p();
        ACCOUNT.set(Account { turn: turn_number(p, p.switches()), ..self });
    }

    /// For a caller that goes back to its computation.
    pub(super) fn resume(self, worker: &Worker) {
        let p = worker.p();
        self.carry_on(worker);
        p.eager_wakes.note_long_turn();
        if self.has_used_a_slice {
            p.stall.expect_long_run(p.switches());
        }
    }
}
