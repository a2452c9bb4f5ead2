//! When a P's next maintenance is due, and each queue's next turn. `pick` has the table of bounds that these keep.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::time::Duration;

use super::laps::{FEWEST_JUMPS, Lap};
use super::spawns::Drain;
use crate::sched::priority::PerPriority;
use crate::sched::{P, Priority};
use crate::sys::clock::Time;

/// The most switches between two maintenances. It is a prime, so as not to fall in step with a program.
pub(super) const LONGEST_STRIDE: u64 = 61;

/// The most new goroutines that one yield lets go ahead of it.
const MOST_SPAWN_CREDIT: usize = 256;

/// Only the P's owner uses it.
#[repr(C)]
pub(crate) struct FairnessClock {
    /// The P's count of switches at which maintenance is due.
    pub(super) maintenance_at: Cell<u64>,
    /// How many new goroutines may go ahead of the ring.
    spawn_credit: Cell<u16>,
    /// How many woken goroutines may go ahead of the ring in this lap.
    jumps: PerPriority<Cell<u16>>,
    /// How many switches there are from one maintenance to the next.
    pub(super) stride: Cell<u64>,
    /// The count of switches, and the time, at which new goroutines last had a turn.
    pub(super) last_turn: Cell<(u64, Time)>,
    /// Whether they and the expired were passed over at the last maintenance.
    pub(super) passed_over: Cell<bool>,
    /// No overdue spawn goes ahead of the ring before this.
    pub(super) ring_first_until: Cell<Time>,
    pub(super) expired: Due,
    pub(super) poll: Due,
    pub(super) flush: Due,
    pub(super) count_stacks: Due,
    pub(super) laps: PerPriority<Lap>,
    pub(super) drains: PerPriority<Drain>,
}

/// When something that recurs is next due.
#[derive(Default)]
pub(super) struct Due(Cell<Time>);

impl Due {
    /// True if the time has come, and then it is next due one `interval` on.
    pub(super) fn take(&self, now: Time, interval: Duration) -> bool {
        let has_come = self.0.get() <= now;
        if has_come {
            self.0.set(now + interval);
        }
        has_come
    }
}

impl FairnessClock {
    pub(crate) fn new() -> FairnessClock {
        FairnessClock {
            maintenance_at: Cell::new(0),
            spawn_credit: Cell::new(0),
            jumps: PerPriority::new(|| Cell::new(FEWEST_JUMPS)),
            stride: Cell::new(LONGEST_STRIDE),
            last_turn: Cell::default(),
            passed_over: Cell::new(false),
            ring_first_until: Cell::default(),
            expired: Due::default(),
            poll: Due::default(),
            flush: Due::default(),
            count_stacks: Due::default(),
            laps: PerPriority::new(Lap::default),
            drains: PerPriority::new(Drain::default),
        }
    }

    /// Has maintenance done before the next goroutine is chosen.
    pub(crate) fn maintain_soon(&self) {
        self.maintenance_at.set(0);
    }

    /// Has sockets polled before the next goroutine is chosen.
    fn poll_soon(&self) {
        self.poll.0.set(Time::ZERO);
        self.maintain_soon();
    }

    /// Has the next choice go to a goroutine that used up its slice.
    pub(crate) fn put_expired_first(&self) {
        self.expired.0.set(Time::ZERO);
        self.maintain_soon();
    }

    /// Starts a slice for those that were kept waiting by a goroutine that is now being preempted.
    pub(crate) fn restart(&self, p: &P, now: Time) {
        let slice_ends = now + p.scheduler.time_slice;
        self.last_turn.set((p.switches(), now));
        // One whose first slice this was is itself other work, and a stream of such must not starve the expired.
        if p.stall.is_long_run(p.switches()) || p.scheduler.global[p.priority.running_at()].expired.len() == 0 {
            self.expired.0.set(slice_ends);
        }
        self.ring_first_until.set(slice_ends);
        self.credit_spawns(0);
        self.poll_soon();
    }

    /// Lets this many goroutines start before the ring has its next turn.
    pub(super) fn credit_spawns(&self, spawns: usize) {
        self.spawn_credit.set(spawns.min(MOST_SPAWN_CREDIT) as u16);
    }

    /// True if there is credit left, and then there is one less.
    #[inline]
    pub(super) fn take_spawn_credit(&self) -> bool {
        take_one(&self.spawn_credit)
    }

    pub(super) fn allow_jumps(&self, priority: Priority, jumps: u16) {
        self.jumps[priority].set(jumps);
    }

    /// True if this lap allows another jump, and then it allows one less.
    #[inline]
    pub(super) fn take_jump(&self, priority: Priority) -> bool {
        take_one(&self.jumps[priority])
    }
}

#[inline]
fn take_one(count: &Cell<u16>) -> bool {
    let Some(left) = count.get().checked_sub(1) else { return false };
    count.set(left);
    true
}
