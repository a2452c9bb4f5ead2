//! The guards that cost mappings, and the allowance that they share.
//!
//! New slots get gaps until little of the allowance is left. Only a running goroutine can overflow, so the other slots
//! take turns with the rest: a moving guard is given to one as it is resumed, and taken from those that are suspended.
//! Guards are taken a chunk at a time, since one call then serves for many.
//!
//! The first gaps are *cut* out of their chunk. Filling one of those merges two mappings, so we have some to give up if
//! the process runs out. For the rest, the stacks are mapped one by one, which is quicker.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::protocol::occupancy::Occupancy;
use super::runs::{members, runs, span};
use super::{Fiber, GUARD_BYTES};
use crate::sys::clock::Time;
use crate::sys::memory::Guards;
use crate::sys::pointer::Stable;
use crate::sys::spin::{SpinGuard, SpinLock};
use crate::sys::text::report;
use crate::sys::{heap, memory};

/// How many guards are taken back at once, to share the cost of the fence.
const EVICTION_BATCH: usize = 128;

/// The mappings that are always kept for moving guards.
const FEWEST_FOR_MOVING: usize = 4 * EVICTION_BATCH;

/// How long after the process has run out of mappings we look whether it has room again.
const SHORTAGE: Duration = Duration::from_secs(1);

static LEDGER: SpinLock<Ledger> = SpinLock::new(Ledger {
    accounts: heap::vec(),
    next_to_evict: 0,
    gaps: 0,
    cut: 0,
    moving: 0,
    limit: 0,
    allowance: 0,
    review_at: Time::ZERO,
});

/// Written under the ledger's lock.
static MOVES: AtomicU64 = AtomicU64::new(0);

/// Where a chunk's slots are.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) start: usize,
    pub(super) stride: usize,
    /// From a slot's start to its fiber.
    pub(super) fiber_offset: usize,
}

/// A slot, which is built for as long as anybody has this.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) grid: Grid,
    pub(super) index: u32,
}

impl Place {
    fn start(self) -> usize {
        self.grid.start + self.index as usize * self.grid.stride
    }

    pub(super) fn guard(self) -> Range<usize> {
        self.start()..self.start() + GUARD_BYTES
    }

    pub(super) fn fiber(self) -> Stable<Fiber> {
        // SAFETY: the address is that of a built slot's fiber.
        unsafe { Stable::new(NonNull::new_unchecked((self.start() + self.grid.fiber_offset) as *mut Fiber)) }
    }
}

/// Which of a chunk's slots have each kind of guard.
struct Account {
    grid: Grid,
    gaps: u64,
    /// Those of the gaps that were cut.
    cut: u64,
    moving: u64,
}

impl Account {
    fn place(&self, index: u32) -> Place {
        Place { grid: self.grid, index }
    }

    /// Lifts the moving guards of `losers`, and leaves the others. Those that it fails to lift harm nothing.
    fn lift(&self, losers: u64) {
        let lift_span = |set: u64| {
            let indices = span(set);
            let range = self.place(indices.start).guard().start..self.place(indices.end - 1).guard().end;
            // SAFETY: it is in our chunk, and all of it but those guards can be read and written already.
            unsafe { memory::protect(range, false) }
        };
        let keepers = self.gaps | self.moving & !losers;
        for set in runs(!keepers).map(|between| between & losers).filter(|&set| set != 0) {
            // The call stops at the gap of a slot that has ended, if that is still there.
            if lift_span(set).is_err() {
                for index in members(set) {
                    let _ = lift_span(1 << index);
                }
            }
        }
    }
}

struct Ledger {
    /// In the order of their addresses.
    accounts: heap::Vec<Account>,
    next_to_evict: usize,
    gaps: usize,
    cut: usize,
    moving: usize,
    /// `vm.max_map_count`, or zero until it is needed.
    limit: usize,
    /// How many mappings guards may take.
    allowance: usize,
    /// From when an allowance that is used up is worked out afresh.
    review_at: Time,
}

fn lock() -> SpinGuard<'static, Ledger> {
    let mut ledger = LEDGER.lock();
    if ledger.limit == 0 {
        ledger.limit = memory::most_mappings();
        ledger.allowance = ledger.limit / 2;
    }
    ledger
}

/// How many guards have been taken from suspended goroutines, for want of mappings.
pub(crate) fn guard_moves() -> u64 {
    MOVES.load(Relaxed)
}

/// Whether gaps take a quarter of the process's mappings.
pub(super) fn has_many_gaps() -> bool {
    let ledger = lock();
    ledger.gaps >= ledger.limit / 4
}

/// Gives `count` vacant slots in a row their gaps, if the allowance has room and enough gaps have been cut.
///
/// # Safety
/// As for [`try_cut_gap`], and the slots must hold nothing. After an error they must not be touched.
pub(super) unsafe fn try_map_apart(first: Place, count: usize) -> io::Result<Guards> {
    let mut ledger = lock();
    if ledger.cut < ledger.limit / 16 || !ledger.has_room_for_gaps(count) {
        return Ok(Guards::Missing);
    }
    let stride = first.grid.stride;
    // SAFETY: as the caller promises.
    let guards = unsafe { memory::map_apart(first.start()..first.start() + count * stride, stride, GUARD_BYTES) }?;
    if guards == Guards::InPlace {
        ledger.account(first.grid).gaps |= u64::MAX >> (u64::BITS - count as u32) << first.index;
        ledger.gaps += count;
    }
    Ok(guards)
}

/// Unmaps a slot's guard, if the allowance has room.
///
/// # Safety
/// The slot's chunk must be secluded, and the slot must go through [`forget`] before its memory goes.
pub(super) unsafe fn try_cut_gap(place: Place) -> bool {
    let mut ledger = lock();
    if !ledger.has_room_for_gaps(1) {
        return false;
    }
    // SAFETY: a guard holds nothing, and nobody else is given these addresses.
    if unsafe { memory::unmap(place.guard()) }.is_err() {
        ledger.make_way();
        return false;
    }
    ledger.record_cut(place);
    true
}

/// Gives a suspended slot a moving guard, unless it has a guard.
///
/// # Safety
/// The slot must go through [`forget`] before its memory goes.
pub(super) unsafe fn move_guard_to(place: Place) -> io::Result<()> {
    let mut ledger = lock();
    if !place.fiber().occupancy.is_unguarded() {
        return Ok(());
    }
    if !ledger.has_room(|ledger| ledger.used() + 2 <= ledger.allowance) {
        ledger.evict();
    }
    // SAFETY: a guard holds nothing.
    let protect = || unsafe { memory::protect(place.guard(), true) };
    if protect().is_err() {
        ledger.make_way();
        protect()?;
    }
    ledger.account(place.grid).moving |= 1 << place.index;
    ledger.moving += 1;
    place.fiber().occupancy.set_unguarded(false);
    Ok(())
}

/// What is left below a slot that the ledger has forgotten.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Left {
    Gap,
    /// A moving guard was there until now.
    Lifted,
    /// The ledger had nothing there.
    AsItWas,
}

/// Stops looking at a slot. A gap stays until the slot's memory is cleared.
pub(super) fn forget(place: Place) -> Left {
    let mut ledger = LEDGER.lock();
    let Ok(position) = ledger.find(place.grid) else { return Left::AsItWas };
    let account = &mut ledger.accounts[position];
    let gap = account.gaps & 1 << place.index;
    let cut = account.cut & gap;
    let moving = account.moving & 1 << place.index;
    account.lift(moving);
    account.gaps &= !gap;
    account.cut &= !gap;
    account.moving &= !moving;
    if account.gaps | account.moving == 0 {
        ledger.accounts.remove(position);
    }
    ledger.gaps -= gap.count_ones() as usize;
    ledger.cut -= cut.count_ones() as usize;
    ledger.moving -= moving.count_ones() as usize;
    if ledger.used() < ledger.limit / 4 && ledger.allowance > ledger.limit / 2 {
        // The program may have made more mappings by the time of the next crowd.
        ledger.allowance = ledger.limit / 2;
        ledger.review_at = Time::ZERO;
    }
    match (gap, moving) {
        (0, 0) => Left::AsItWas,
        (0, _) => Left::Lifted,
        _ => Left::Gap,
    }
}

/// Undoes [`forget`] for a slot that has been built again above its gap.
pub(super) fn remember_gap(place: Place) {
    lock().record_cut(place);
}

impl Ledger {
    fn used(&self) -> usize {
        self.gaps + 2 * self.moving
    }

    /// The rest of the allowance is kept for moving guards.
    fn most_gaps(&self) -> usize {
        self.allowance.saturating_sub((self.allowance / 16).max(FEWEST_FOR_MOVING))
    }

    fn find(&self, grid: Grid) -> Result<usize, usize> {
        self.accounts.binary_search_by_key(&grid.start, |account| account.grid.start)
    }

    fn account(&mut self, grid: Grid) -> &mut Account {
        let position = self.find(grid).unwrap_or_else(|position| {
            self.accounts.insert(position, Account { grid, gaps: 0, cut: 0, moving: 0 });
            position
        });
        &mut self.accounts[position]
    }

    fn record_cut(&mut self, place: Place) {
        let account = self.account(place.grid);
        account.gaps |= 1 << place.index;
        account.cut |= 1 << place.index;
        self.gaps += 1;
        self.cut += 1;
    }

    fn has_room_for_gaps(&mut self, count: usize) -> bool {
        self.has_room(|ledger| ledger.gaps + count <= ledger.most_gaps() && ledger.used() + count <= ledger.allowance)
    }

    /// Counting the program's own mappings takes milliseconds, so guards start with half of the limit. When that is not
    /// enough, they get three quarters of what the program does not use.
    fn has_room(&mut self, fits: impl Fn(&Ledger) -> bool) -> bool {
        if fits(self) {
            return true;
        }
        if !self.review_at.has_passed() {
            return false;
        }
        self.review_at = Time::NEVER;
        let share = match memory::count_mappings() {
            Some(all) => self.limit.saturating_sub(all.saturating_sub(self.used())) / 4 * 3,
            None => self.limit / 2,
        };
        self.allowance = share.max(self.gaps - self.cut + FEWEST_FOR_MOVING);
        fits(self)
    }

    /// Gives up a quarter of our mappings, because the process has none left.
    fn make_way(&mut self) {
        self.allowance = self.used() / 4 * 3;
        self.review_at = Time::after(SHORTAGE);
        while self.used() > self.allowance && self.evict() > 0 {}
    }

    /// Takes the guards of the next few chunks, sparing slots that are running. Returns how many.
    fn evict(&mut self) -> usize {
        let takes_gaps = self.gaps > self.most_gaps();
        let holders = |account: &Account| if takes_gaps { account.moving | account.cut } else { account.moving };
        let mut batch = heap::vec();
        let mut fibers = heap::vec();
        for _ in 0..self.accounts.len() {
            self.next_to_evict = (self.next_to_evict + 1) % self.accounts.len();
            let account = &self.accounts[self.next_to_evict];
            if holders(account) != 0 {
                batch.push((self.next_to_evict, holders(account)));
                fibers.extend(members(holders(account)).map(|index| account.place(index).fiber()));
            }
            if fibers.len() >= EVICTION_BATCH {
                break;
            }
        }
        let is_fenced = Occupancy::begin_taking_guards(fibers.iter().map(|fiber| &fiber.occupancy));
        let taken = batch.iter().map(|&(position, barred)| self.take_guards(position, barred, is_fenced)).sum();
        if taken > 0 && MOVES.fetch_add(taken as u64, Relaxed) == 0 {
            report(format_args!(
                "there are too many goroutines for each stack to keep a guard, so guards now move between them, which \
                 makes switches slow. `sysctl -w vm.max_map_count={}` ends that, and so does Linux 6.13",
                (self.limit * 2).max(1 << 20),
            ));
        }
        taken
    }

    /// Takes the guards of those `barred` slots that are suspended, and lets the rest run again. Returns how many.
    fn take_guards(&mut self, position: usize, barred: u64, is_fenced: bool) -> usize {
        let account = &mut self.accounts[position];
        let mut losers = 0;
        for index in members(barred) {
            let place = account.place(index);
            let is_suspended = is_fenced && !place.fiber().is_on_cpu();
            // SAFETY: a gap is ours, and holds nothing.
            if is_suspended && (account.gaps >> index & 1 == 0 || unsafe { memory::remap(place.guard()) }.is_ok()) {
                losers |= 1 << index;
            } else {
                place.fiber().occupancy.set_unguarded(false);
            }
        }
        account.lift(account.moving & losers);
        self.gaps -= (account.gaps & losers).count_ones() as usize;
        self.cut -= (account.cut & losers).count_ones() as usize;
        self.moving -= (account.moving & losers).count_ones() as usize;
        account.gaps &= !losers;
        account.cut &= !losers;
        account.moving &= !losers;
        losers.count_ones() as usize
    }
}
