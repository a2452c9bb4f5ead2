//! Participants: the goroutines and threads that hold locks or wait for them.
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
use super::protocol::readers::ReadRecord;
use crate::sched::priority::inherit;
use crate::sched::{self, G, Guard, Lock, Priority, Section};
use crate::sys::heap;
use crate::sys::pointer::{Ref, Stable};
use crate::sys::thread::Tid;

const PARTICIPANTS_PER_CHUNK: usize = 256;
const MOST_CHUNKS: usize = 1 << 15;

/// A participant is known as the reader of this many locks at once. It may hold more.
const READ_RECORDS: usize = 64;
const INLINE_RECORDS: usize = 2;

/// Whoever needs a new record writes these two, under the lock of `UNUSED`.
static CHUNKS: [OnceLock<&[Participant]>; MOST_CHUNKS] = [const { OnceLock::new() }; _];
static PARTICIPANTS: AtomicUsize = AtomicUsize::new(0);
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

    /// The record that the token names, locked, unless its goroutine or thread has ended.
    fn find(self, section: &Section) -> Option<LockedParticipant<'_>> {
        let participant = Participant::numbered((self.0 >> 32) as u32)?;
        let locked = participant.lock(section);
        (participant.generation.load(Relaxed) == self.0 as u32 >> 3).then_some(locked)
    }

    /// Lends `priority` to the holder of the lock at `address`, until it releases that.
    #[inline]
    pub(crate) fn lend(self, section: &Section, priority: Priority, address: usize, holds: impl Fn() -> bool) {
        if self.is_outranked_by(priority)
            && !sched::is_forked()
            && let Some(locked) = self.find(section)
        {
            locked.lend(section, Loan { address, priority }, &holds);
        }
    }

    /// Has the token's holder start its wait again, so that it queues at, and passes on, a priority that it has just
    /// been lent.
    pub(super) fn restart_wait(self, section: &Section) {
        let Some(locked) = self.find(section) else { return };
        // SAFETY: a listed wait cannot return while its participant is locked.
        let wakeup = locked.listed_wait().and_then(|waiting| unsafe { waiting.get() }.claim_to_restart());
        drop(locked);
        if let Some(wakeup) = wakeup {
            wakeup.wake(section);
        }
    }
}

/// A priority that a participant has until it releases the lock at `address`.
#[derive(Clone, Copy)]
struct Loan {
    address: usize,
    priority: Priority,
}

#[derive(Default)]
struct State {
    /// The participant's goroutine, which does not end while this is set.
    g: Option<Stable<G>>,
    /// The participant's listed wait, which cannot return without this lock.
    waiting: Option<Ref<Waiting>>,
    loans: Option<heap::Box<heap::Vec<Loan>>>,
}

/// What others may learn of a goroutine or a thread, which is called the record's user here.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Participant {
    state: Lock<State>,
    /// The user advances this as it ends, under the lock.
    generation: AtomicU32,
    /// The user writes this, and the detector reads it.
    is_waiting: AtomicBool,
    /// Lenders set this and the user clears it, both under the lock.
    has_loans: AtomicBool,
    records: [ReadRecord; INLINE_RECORDS],
    /// A user that needs more records writes this, once.
    extra_records: AtomicPtr<[ReadRecord; READ_RECORDS - INLINE_RECORDS]>,
}

/// A participant that can neither end nor return from its listed wait.
pub(super) struct LockedParticipant<'s> {
    participant: &'static Participant,
    state: Guard<'s, State>,
}

impl LockedParticipant<'_> {
    pub(super) fn participant(&self) -> &'static Participant {
        self.participant
    }

    /// The participant's listed wait, which is valid for as long as this lock is held.
    pub(super) fn listed_wait(&self) -> Option<Ref<Waiting>> {
        self.state.waiting
    }

    /// Makes a loan, if the participant still `holds` the lock that it is for.
    #[cold]
    fn lend(mut self, section: &Section, loan: Loan, holds: &dyn Fn() -> bool) {
        let Some((task, runtime)) = self.state.g.and_then(|g| g.task().zip(g.runtime())) else { return };
        // SAFETY: the goroutine clears `g` under this lock before it ends.
        let task = unsafe { task.get() };
        self.participant.has_loans.store(true, Relaxed);
        // Pairs with `has_loans`: either we see that the participant has let go, or it sees its loan.
        fence(SeqCst);
        if task.priority.own() >= loan.priority || !holds() {
            return;
        }
        let loans = self.state.loans.get_or_insert_with(|| heap::boxed(heap::vec()));
        match loans.iter_mut().find(|old| old.address == loan.address) {
            Some(old) => old.priority = old.priority.max(loan.priority),
            None => loans.push(loan),
        }
        let next_borrower = inherit::lend(section, &runtime, task, loan.priority);
        drop(self);
        if let Some(token) = next_borrower {
            Token(token).restart_wait(section);
        }
    }
}

impl Participant {
    fn numbered(number: u32) -> Option<&'static Participant> {
        let index = number.checked_sub(1)? as usize;
        Some(&CHUNKS[index / PARTICIPANTS_PER_CHUNK].get()?[index % PARTICIPANTS_PER_CHUNK])
    }

    /// The most participants that there have ever been at once.
    pub(crate) fn count() -> usize {
        // Acquire pairs with the release in `take_unused`.
        PARTICIPANTS.load(Acquire)
    }

    pub(crate) fn all() -> impl Iterator<Item = &'static Participant> {
        (1..=Participant::count() as u32).filter_map(Participant::numbered)
    }

    fn take_unused(section: &Section) -> Option<u32> {
        let mut unused = UNUSED.lock(section);
        if let Some(number) = unused.pop() {
            return Some(number);
        }
        let count = Participant::count();
        CHUNKS.get(count / PARTICIPANTS_PER_CHUNK)?.get_or_init(|| {
            let mut chunk = heap::vec();
            chunk.resize_with(PARTICIPANTS_PER_CHUNK, Participant::default);
            chunk.leak()
        });
        // Release pairs with the acquire in `count`.
        PARTICIPANTS.store(count + 1, Release);
        Some(count as u32 + 1)
    }

    pub(super) fn lock<'s>(&'static self, section: &'s Section) -> LockedParticipant<'s> {
        LockedParticipant { participant: self, state: self.state.lock(section) }
    }

    /// # Safety
    /// The caller must call [`unlist_wait`](Self::unlist_wait) before the wait returns.
    #[inline(always)]
    pub(super) unsafe fn list_wait(&self, section: &Section, waiting: &Waiting) {
        let mut state = self.state.lock(section);
        // SAFETY: the pointer is withdrawn in time, under the lock that its readers hold.
        state.waiting = Some(unsafe { waiting.share() });
    }

    /// Has the detector's next look include the listed wait.
    #[inline(always)]
    pub(super) fn show_waiting(&self) {
        // Pairs with the detector, which disarms the trigger and then calls `is_waiting`.
        self.is_waiting.store(true, SeqCst);
    }

    #[inline(always)]
    pub(super) fn unlist_wait(&self, section: &Section) {
        self.is_waiting.store(false, Relaxed);
        let mut state = self.state.lock(section);
        state.waiting = None;
    }

    pub(super) fn is_waiting(&self) -> bool {
        // Pairs with `show_waiting`.
        self.is_waiting.load(SeqCst)
    }

    #[inline]
    pub(crate) fn read_records(&self) -> impl Iterator<Item = &ReadRecord> {
        // SAFETY: the block is never freed. Acquire pairs with the release in `spare_extra_record`.
        self.records.iter().chain(unsafe { self.extra_records.load(Acquire).as_ref() }.into_iter().flatten())
    }

    /// An empty read record. Only the participant's user may call it.
    #[inline(always)]
    pub(crate) fn spare_record(&self) -> Option<&ReadRecord> {
        self.records.iter().find(|record| record.is_empty()).or_else(|| self.spare_extra_record())
    }

    #[cold]
    fn spare_extra_record(&self) -> Option<&ReadRecord> {
        if self.extra_records.load(Relaxed).is_null() {
            self.extra_records
                .store(heap::Box::leak(heap::boxed(std::array::from_fn(|_| ReadRecord::default()))), Release);
        }
        self.read_records().find(|record| record.is_empty())
    }

    /// Lends `priority` to every reader of the lock at `address`. It looks at every participant.
    pub(crate) fn lend_to_readers(priority: Priority, address: usize, name: u64) {
        if sched::is_forked() {
            return;
        }
        for participant in Participant::all() {
            let holds = || participant.read_records().any(|record| record.lock_name() == Some(name));
            if holds() {
                let section = Section::enter();
                let locked = participant.lock(&section);
                locked.lend(&section, Loan { address, priority }, &holds);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn has_loans(&self) -> bool {
        // Pairs with the fence in `lend`.
        self.has_loans.load(SeqCst)
    }

    /// Gives back what the caller was lent for the lock at `address`.
    #[cold]
    pub(crate) fn repay(&self, section: &Section, address: usize) {
        let mut state = self.state.lock(section);
        if let Some(loans) = &mut state.loans {
            loans.retain(|loan| loan.address != address);
        }
        let still_lent = state.loans.iter().flat_map(|loans| loans.iter()).map(|loan| loan.priority).max();
        self.has_loans.store(still_lent.is_some(), Relaxed);
        inherit::repay_down_to(section, still_lent.unwrap_or(Priority::Low));
    }
}

/// The caller's own side of its participant. Only the caller writes it, and others read it only while the caller waits.
pub(crate) struct Local {
    token: Cell<Token>,
    /// A slot keeps its record from one goroutine to the next.
    participant: Cell<Option<&'static Participant>>,
    /// The address of the wait group that started the goroutine, or zero.
    group: Cell<usize>,
    next_name: Cell<u64>,
    number: Cell<u32>,
    /// The caller's thread, if the caller is not a goroutine.
    thread: Cell<Option<Tid>>,
}

/// Gives the record back when its thread exits or its slot is retired.
struct ReleaseAtExit;

thread_local! {
    static LOCAL: Local = const {
        Local {
            token: Cell::new(Token::NONE),
            participant: Cell::new(None),
            group: Cell::new(0),
            next_name: Cell::new(0),
            number: Cell::new(0),
            thread: Cell::new(None),
        }
    };
    static RELEASE_AT_EXIT: ReleaseAtExit = const { ReleaseAtExit };
}

impl Drop for ReleaseAtExit {
    fn drop(&mut self) {
        let local = Local::get();
        let section = Section::enter();
        local.leave(&section);
        if local.participant.take().is_some() && !sched::is_forked() {
            let mut unused = UNUSED.lock(&section);
            unused.push(local.number.get());
        }
    }
}

impl Local {
    #[inline(always)]
    pub(crate) fn get() -> Stable<Local> {
        // SAFETY: it has no destructor, so it lasts as long as its thread or slot. It is not `Sync`, so the pointer
        // leaves those only inside a `Waiting`.
        LOCAL.with(|local| unsafe { Stable::new(NonNull::from(local)) })
    }

    pub(super) fn thread(&self) -> Option<Tid> {
        self.thread.get()
    }

    /// The address of the queue of the wait group that started the goroutine.
    pub(super) fn group(&self) -> Option<usize> {
        Some(self.group.get()).filter(|&group| group != 0)
    }

    #[inline(always)]
    pub(crate) fn set_group(&self, group: Option<usize>) {
        self.group.set(group.unwrap_or(0));
    }

    /// The caller's token, which is made at the first call. Call it outside a section.
    #[inline(always)]
    pub(crate) fn token(&self) -> Token {
        let token = self.token.get();
        if token == Token::NONE { self.register() } else { token }
    }

    /// The caller's token, if it has ever needed one.
    #[inline(always)]
    pub(super) fn known_token(&self) -> Option<Token> {
        Some(self.token.get()).filter(|&token| token != Token::NONE)
    }

    /// The caller's record, which it may use once it has a token.
    #[inline(always)]
    pub(crate) fn participant(&self) -> Option<&'static Participant> {
        self.participant.get()
    }

    /// The caller's first read record, if the caller has a token and that record is empty.
    #[inline(always)]
    pub(crate) fn first_record(&self) -> Option<&'static ReadRecord> {
        self.known_token()
            .and(self.participant())
            .map(|participant| &participant.records[0])
            .filter(|record| record.is_empty())
    }

    #[cold]
    fn register(&self) -> Token {
        // In a forked child, a thread that did not come along may hold any record's lock.
        if sched::is_forked() || RELEASE_AT_EXIT.try_with(|_| ()).is_err() {
            self.participant.set(None);
            return Token::ANONYMOUS;
        }
        let section = Section::enter();
        let g = G::current();
        if self.participant().is_none() {
            self.number.set(Participant::take_unused(&section).unwrap_or(0));
            self.participant.set(Participant::numbered(self.number.get()));
        }
        let Some(participant) = self.participant() else { return Token::ANONYMOUS };
        let mut state = participant.state.lock(&section);
        state.g = g.task().map(|_| g);
        drop(state);
        let own_priority = G::with_own_task(|task| {
            task.is_participant.store(true, Relaxed);
            task.priority.own()
        });
        if own_priority.is_none() {
            self.thread.set(Some(Tid::current()));
        }
        let priority = own_priority.unwrap_or(Priority::High);
        self.token.set(Token::new(self.number.get(), participant.generation.load(Relaxed), priority));
        self.token.get()
    }

    /// Ends the caller's token. Whatever it still holds is from now on held by nobody that we know of.
    #[inline(never)]
    pub(crate) fn leave(&self, section: &Section) {
        let was_known = self.token.replace(Token::NONE) != Token::NONE;
        let Some(participant) = self.participant().filter(|_| was_known && !sched::is_forked()) else { return };
        for record in participant.read_records() {
            record.orphan();
        }
        let mut state = participant.state.lock(section);
        *state = State::default();
        participant.has_loans.store(false, Relaxed);
        participant.generation.store((participant.generation.load(Relaxed) + 1) % Token::GENERATIONS, Relaxed);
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
