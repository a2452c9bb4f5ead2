//! Parties: the goroutines and threads that hold locks or wait for them.
//!
//! A lock can outlive its holder, whose guard may be forgotten or left in a thread-local, so it names the holder by a
//! [`Token`] and not by a pointer. Records are never freed, only reused, and a token whose generation has passed leads
//! nowhere.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};

use super::Waiting;
use super::protocol::readers::Slot;
use crate::sched::priority::inherit;
use crate::sched::{self, G, Guard, Lock, Priority, Section};
use crate::sys::heap;
use crate::sys::pointer::Ref;
use crate::sys::pointer::Stable;
use crate::sys::thread::Tid;

const PARTIES_PER_CHUNK: usize = 256;
const MOST_CHUNKS: usize = 1 << 15;

/// A party is known as the reader of this many locks at once. It may hold more.
const READ_SLOTS: usize = 64;
const INLINE_SLOTS: usize = 2;

/// Grows under the lock of `UNUSED`.
static CHUNKS: [OnceLock<&[Party]>; MOST_CHUNKS] = [const { OnceLock::new() }; _];
static PARTIES: AtomicUsize = AtomicUsize::new(0);
static UNUSED: Lock<heap::Vec<u32>> = Lock::new(heap::vec());

/// Names one goroutine or thread. From the top: its record's number, the generation, its own priority, and a clear bit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Token(pub(crate) u64);

impl Token {
    const NONE: Token = Token(0);
    /// For a caller that cannot have a record. It is never found to wait, and never lent anything.
    pub(crate) const ANONYMOUS: Token = Token::new(0, 0, Priority::High);
    const GENERATIONS: u32 = 1 << 29;

    const fn new(number: u32, generation: u32, priority: Priority) -> Token {
        Token((number as u64) << 32 | (generation as u64) << 3 | (priority as u64) << 1)
    }

    #[inline]
    pub(crate) fn is_outranked_by(self, priority: Priority) -> bool {
        (self.0 >> 1 & 3) < priority as u64
    }

    /// Its record, locked, unless it has ended.
    fn find(self, section: &Section) -> Option<(&'static Party, Guard<'_, State>)> {
        let party = Party::numbered((self.0 >> 32) as u32)?;
        let state = party.state.lock(section);
        (party.generation.load(Relaxed) == self.0 as u32 >> 3).then_some((party, state))
    }

    /// Lends `priority` to the holder of the lock at `address`, until it releases that.
    #[inline]
    pub(crate) fn lend(self, section: &Section, priority: Priority, address: usize, holds: impl Fn() -> bool) {
        if self.is_outranked_by(priority)
            && !sched::is_forked()
            && let Some((party, state)) = self.find(section)
        {
            party.lend(section, state, Debt { address, priority }, &holds);
        }
    }

    /// Has it start its wait again, so that it queues at, and passes on, a priority that it has just been lent.
    pub(crate) fn rouse(self, section: &Section) {
        let wakeup = self.find(section).and_then(|(_, state)| state.waiting?.rouse());
        wakeup.into_iter().for_each(|wakeup| wakeup.wake(section));
    }
}

#[derive(Clone, Copy)]
struct Debt {
    address: usize,
    priority: Priority,
}

#[derive(Default)]
pub(super) struct State {
    /// Its goroutine's, which does not end while this is set.
    g: Option<Stable<G>>,
    /// Its listed wait, which it cannot return from without this lock.
    pub(super) waiting: Option<Ref<Waiting>>,
    debts: Option<heap::Box<heap::Vec<Debt>>>,
}

/// What others may learn of a goroutine or a thread.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Party {
    pub(super) state: Lock<State>,
    /// Changes under the lock.
    generation: AtomicU32,
    pub(super) is_waiting: AtomicBool,
    is_indebted: AtomicBool,
    slots: [Slot; INLINE_SLOTS],
    more_slots: AtomicPtr<[Slot; READ_SLOTS - INLINE_SLOTS]>,
}

impl Party {
    fn numbered(number: u32) -> Option<&'static Party> {
        let index = number.checked_sub(1)? as usize;
        Some(&CHUNKS[index / PARTIES_PER_CHUNK].get()?[index % PARTIES_PER_CHUNK])
    }

    /// The most that there have ever been at once.
    pub(crate) fn count() -> usize {
        // Acquire pairs with the release in `take_unused`.
        PARTIES.load(Acquire)
    }

    pub(crate) fn all() -> impl Iterator<Item = &'static Party> {
        (1..=Party::count() as u32).filter_map(Party::numbered)
    }

    fn take_unused(section: &Section) -> Option<u32> {
        let mut unused = UNUSED.lock(section);
        unused.pop().or_else(|| {
            let count = Party::count();
            CHUNKS.get(count / PARTIES_PER_CHUNK)?.get_or_init(|| {
                let mut chunk = heap::vec();
                chunk.resize_with(PARTIES_PER_CHUNK, Party::default);
                chunk.leak()
            });
            PARTIES.store(count + 1, Release);
            Some(count as u32 + 1)
        })
    }

    #[inline]
    pub(crate) fn slots(&self) -> impl Iterator<Item = &Slot> {
        // SAFETY: the block is never freed. Acquire pairs with the release in `spare_slot_beyond`.
        self.slots.iter().chain(unsafe { self.more_slots.load(Acquire).as_ref() }.into_iter().flatten())
    }

    /// Only for the party itself.
    #[inline(always)]
    pub(crate) fn spare_slot(&self) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.is_empty()).or_else(|| self.spare_slot_beyond())
    }

    #[cold]
    fn spare_slot_beyond(&self) -> Option<&Slot> {
        if self.more_slots.load(Relaxed).is_null() {
            self.more_slots.store(heap::Box::leak(heap::boxed(std::array::from_fn(|_| Slot::default()))), Release);
        }
        self.slots().find(|slot| slot.is_empty())
    }

    /// Lends `priority` to every reader of the lock at `address`. It looks at every party.
    pub(crate) fn lend_to_readers(priority: Priority, address: usize, name: u64) {
        for party in Party::all().filter(|_| !sched::is_forked()) {
            let holds = || party.slots().any(|slot| slot.lock_name() == Some(name));
            if holds() {
                let section = Section::enter();
                party.lend(&section, party.state.lock(&section), Debt { address, priority }, &holds);
            }
        }
    }

    #[cold]
    fn lend(&self, section: &Section, mut state: Guard<'_, State>, debt: Debt, holds: &dyn Fn() -> bool) {
        let Some((task, runtime)) = state.g.and_then(|g| g.task().zip(g.runtime())) else { return };
        self.is_indebted.store(true, Relaxed);
        // Pairs with `is_indebted`: either we see that it has let go, or it sees its debt.
        fence(SeqCst);
        if task.priority.own() >= debt.priority || !holds() {
            return;
        }
        let debts = state.debts.get_or_insert_with(|| heap::boxed(heap::vec()));
        match debts.iter_mut().find(|old| old.address == debt.address) {
            Some(old) => old.priority = old.priority.max(debt.priority),
            None => debts.push(debt),
        }
        let onwards = inherit::lend(section, &runtime, &task, debt.priority);
        drop(state);
        onwards.inspect(|&token| Token(token).rouse(section));
    }

    #[inline(always)]
    pub(crate) fn is_indebted(&self) -> bool {
        // Pairs with the fence in `lend`.
        self.is_indebted.load(SeqCst)
    }

    /// Gives back what the caller was lent for the lock at `address`.
    #[cold]
    pub(crate) fn repay(&self, section: &Section, address: usize) {
        let mut state = self.state.lock(section);
        state.debts.iter_mut().for_each(|debts| debts.retain(|debt| debt.address != address));
        let still_owed = state.debts.iter().flat_map(|debts| debts.iter()).map(|debt| debt.priority).max();
        self.is_indebted.store(still_owed.is_some(), Relaxed);
        inherit::repay_down_to(section, still_owed.unwrap_or(Priority::Low));
    }
}

/// The caller's own side of its party. Others read it only while the caller waits.
pub(crate) struct Me {
    token: Cell<Token>,
    /// A slot keeps its record from one goroutine to the next.
    party: Cell<Option<&'static Party>>,
    /// The address of the wait group that started the goroutine, or zero.
    pub(crate) group: Cell<usize>,
    next_name: Cell<u64>,
    number: Cell<u32>,
    /// For one that is not a goroutine.
    pub(super) thread: Cell<Option<Tid>>,
}

/// Gives the record back when its thread exits or its slot is retired.
struct Tenancy;

thread_local! {
    static ME: Me = const {
        Me {
            token: Cell::new(Token::NONE),
            party: Cell::new(None),
            group: Cell::new(0),
            next_name: Cell::new(0),
            number: Cell::new(0),
            thread: Cell::new(None),
        }
    };
    static TENANCY: Tenancy = const { Tenancy };
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        let (me, section) = (Me::get(), Section::enter());
        me.leave(&section);
        if me.party.take().is_some() && !sched::is_forked() {
            UNUSED.lock(&section).push(me.number.get());
        }
    }
}

impl Me {
    #[inline(always)]
    pub(crate) fn get() -> Ref<Me> {
        // SAFETY: it has no destructor, so it lasts as long as its thread or slot.
        ME.with(|me| unsafe { Ref::new(NonNull::from(me)) })
    }

    /// Call it outside a section.
    #[inline(always)]
    pub(crate) fn token(&self) -> Token {
        let token = self.token.get();
        if token == Token::NONE { self.enrol() } else { token }
    }

    /// Its token, if it has ever needed one.
    #[inline(always)]
    pub(super) fn known_token(&self) -> Option<Token> {
        Some(self.token.get()).filter(|&token| token != Token::NONE)
    }

    /// Its record, which it may use once it has a token.
    #[inline(always)]
    pub(crate) fn party(&self) -> Option<&'static Party> {
        self.party.get()
    }

    /// Its first slot, if it has a token and that slot is free.
    #[inline(always)]
    pub(crate) fn first_slot(&self) -> Option<&'static Slot> {
        self.known_token().and(self.party()).map(|party| &party.slots[0]).filter(|slot| slot.is_empty())
    }

    #[cold]
    fn enrol(&self) -> Token {
        // In a forked child, a thread that did not come along may hold any record's lock.
        if sched::is_forked() || TENANCY.try_with(|_| ()).is_err() {
            self.party.set(None);
            return Token::ANONYMOUS;
        }
        let (section, g) = (Section::enter(), G::current());
        if self.party().is_none() {
            self.number.set(Party::take_unused(&section).unwrap_or(0));
            self.party.set(Party::numbered(self.number.get()));
        }
        let Some(party) = self.party() else { return Token::ANONYMOUS };
        party.state.lock(&section).g = g.task().map(|_| g);
        match g.task() {
            Some(task) => task.is_participant.store(true, Relaxed),
            None => self.thread.set(Some(Tid::current())),
        }
        let priority = g.task().map_or(Priority::High, |task| task.priority.own());
        self.token.set(Token::new(self.number.get(), party.generation.load(Relaxed), priority));
        self.token.get()
    }

    /// Ends the caller's token. Whatever it still holds is from now on held by nobody that we know of.
    #[inline(never)]
    pub(crate) fn leave(&self, section: &Section) {
        let was_known = self.token.replace(Token::NONE) != Token::NONE;
        let Some(party) = self.party().filter(|_| was_known && !sched::is_forked()) else { return };
        party.slots().for_each(Slot::orphan);
        let mut state = party.state.lock(section);
        *state = State::default();
        party.is_indebted.store(false, Relaxed);
        party.generation.store((party.generation.load(Relaxed) + 1) % Token::GENERATIONS, Relaxed);
    }

    /// A number that is not zero, and that no other call returns.
    pub(crate) fn new_name(&self) -> u64 {
        const BATCH: u64 = 1024;
        static NEXT: AtomicU64 = AtomicU64::new(BATCH);
        let name = self.next_name.get();
        let name = if name.is_multiple_of(BATCH) { NEXT.fetch_add(BATCH, Relaxed) } else { name };
        self.next_name.set(name + 1);
        name
    }
}
