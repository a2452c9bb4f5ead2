//! Parking until the poller has an event for a descriptor.
//!
//! Registration is edge-triggered, and as a rule lasts until the file is closed. Each event adds one to the descriptor's
//! count. A caller reads the count, tries its system call, and parks only if the count, read again under the lock, has
//! not moved: so no event falls between the try and the wait.
//!
//! An event wakes only the first waiter in each [`Line`] that it concerns.

mod overtaking;
pub(super) mod queues;
pub(super) mod tasks;

use std::cell::Cell;
use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;

use super::cache::{Descriptor, Facts};
use super::class::Class;
use super::line::{Line, MORE_THAN_DATA, TROUBLE, Wakes};
use super::policy::Used;
use super::{query, sim};
use crate::context::CancelFlag;
use crate::sched::keeping_errno;
use crate::sched::netpoll::batch::Reader;
use crate::sched::netpoll::shared;
use crate::sched::turns::Ticket;
use crate::sched::{G, Lock, Outcome, Section, Wait, WaitList, WaitNode, WaitReason, Waiter, Wakeups, registry};
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::pointer::Ref;
use crate::sys::tally::Call;
use crate::sys::uring::Transfer;

/// A set that has every [`Line`].
const ALL_LINES: u8 = u8::MAX;

/// Stands for the runtime of a descriptor that [has left its poller](Interest::leave_poller).
const HAS_LEFT: u32 = u32::MAX;

/// A receive that the poller may make for a reader, as long as the number names the same file.
#[derive(Clone, Copy)]
struct PollerRead {
    transfer: Ref<Transfer>,
    generation: u32,
}

/// What a parked caller leaves in its list.
struct WaitData {
    wants: EventFlags,
    poller_read: Option<PollerRead>,
    /// The count of closings when it began to wait.
    closings: u32,
    /// None in [`Line::Others`].
    ticket: Option<Ticket>,
}

struct State {
    lines: [WaitList<WaitData>; Line::ALL.len()],
}

/// Who waits for one descriptor. All zeros is nobody.
///
/// Whoever closes the descriptor writes `closings`. The other atomics are written only by the holder of the lock.
pub(super) struct Waiters {
    state: Lock<State>,
    /// Counts the events.
    events: AtomicU32,
    /// The events that it is registered for. A reader does not want to hear each time that there is room to write.
    registered_for: AtomicU32,
    /// The runtime in whose poller it was last registered. It may be in others' too, and an event from any will do.
    runtime: AtomicU32,
    /// Counts the files that have had this number. One that lives on under another still sends events.
    generation: AtomicU32,
    /// Counts the times that a hook saw it closed, for those who were waiting or had been woken and had yet to run.
    closings: AtomicU32,
    /// The inode of the socket that was last registered, or zero if that was no socket.
    inode: AtomicU32,
    /// Counts the times that it has left a poller.
    departures: AtomicU16,
    /// The set of lines that have a waiter.
    occupied: AtomicU8,
    /// Whether there has been an event of [`MORE_THAN_DATA`].
    more_than_data: AtomicBool,
}

impl Waiters {
    #[inline]
    pub(super) fn events(&self) -> u32 {
        // Pairs with the release in `record_event`.
        self.events.load(Acquire)
    }

    /// Whether a hang-up, an error or urgent data was among the events counted so far.
    #[inline]
    pub(super) fn has_seen_more_than_data(&self) -> bool {
        self.more_than_data.load(Relaxed)
    }

    #[inline]
    pub(super) fn any(&self) -> bool {
        self.occupied.load(Relaxed) != 0
    }

    #[inline]
    fn closings(&self) -> u32 {
        self.closings.load(Relaxed)
    }

    /// # Safety
    /// The node must be in this line or in none.
    unsafe fn remove(&self, section: &Section, line: Line, node: &WaitNode<WaitData>) {
        let mut state = self.state.lock(section);
        // SAFETY: as the caller promises.
        unsafe { state.lines[line as usize].remove(node) };
        self.note_who_waits(&state);
    }

    #[inline]
    fn note_who_waits(&self, state: &State) {
        let occupied = Line::ALL.into_iter().filter(|&line| !state.lines[line as usize].is_empty());
        self.occupied.store(occupied.map(Line::bit).sum(), Relaxed);
    }

    /// Counts an event and wakes those in the set of `lines` that it concerns, unless it is for a generation that has
    /// gone. A reader that has offered its read for that generation is returned, for the poller to read for and wake.
    #[inline]
    fn record_event(&self, section: &Section, generation: Option<u32>, flags: EventFlags, lines: u8) -> Option<Reader> {
        let mut state = self.state.lock(section);
        let mut wakeups = Wakeups::new();
        if generation.is_some_and(|generation| generation != self.generation.load(Relaxed)) {
            return None;
        }
        if flags.intersects(MORE_THAN_DATA) {
            self.more_than_data.store(true, Relaxed);
        }
        // Pairs with the acquire in `events`.
        self.events.store(self.events.load(Relaxed).wrapping_add(1), Release);
        let mut reader = None;
        let lines = lines & self.occupied.load(Relaxed);
        for line in Line::ALL.into_iter().filter(|line| lines & line.bit() != 0) {
            let list = &mut state.lines[line as usize];
            match line.wakes(flags) {
                Wakes::Nobody => {}
                Wakes::AllConcerned => {
                    list.claim_many(usize::MAX, &mut wakeups, |_, data| flags.intersects(data.wants | TROUBLE));
                }
                Wakes::First => {
                    let Some((wakeup, data)) = list.claim_first() else { continue };
                    // SAFETY: a claimed waiter's data stays put until it is woken.
                    match unsafe { data.as_ref() }.poller_read.filter(|read| Some(read.generation) == generation) {
                        // SAFETY: as promised to `Interest::offer_read`. Only those in one line offer reads.
                        Some(read) => reader = Some(unsafe { Reader::new(wakeup, read.transfer) }),
                        None => wakeups.push(wakeup),
                    }
                }
            }
        }
        self.note_who_waits(&state);
        drop(state);
        wakeups.wake(section);
        reader
    }

    /// Acts as if `events`, which are poll(2)'s, had come for the set of `lines` alone.
    #[cold]
    pub(super) fn wake_next(&self, events: i16, lines: u8) {
        let flags = EventFlags::from_bits_retain(events as u32);
        keeping_errno(|| self.record_event(&Section::enter(), None, flags, lines));
    }

    /// Ends every wait, because the file is being closed. One at a time, so as not to allocate.
    pub(super) fn end_all_waits(&self, section: &Section) {
        // It guards no memory. A wake-up below carries it to a waiter, and one that is already running is in a race.
        self.closings.fetch_add(1, Relaxed);
        loop {
            let mut state = self.state.lock(section);
            let Some((wakeup, _)) = state.lines.iter_mut().find_map(WaitList::claim_first) else {
                self.note_who_waits(&state);
                return;
            };
            drop(state);
            wakeup.wake(section);
        }
    }
}

/// The poller calls this for each event. The token holds the generation above the number.
fn on_event(section: &Section, token: u64, flags: EventFlags) -> Option<Reader> {
    Descriptor::find(token as c_int)?.waiters.record_event(section, Some((token >> 32) as u32), flags, ALL_LINES)
}

/// The number of the poller that the caller's waits go through.
#[inline]
fn callers_poller() -> u32 {
    G::current().scheduler().map_or_else(shared::number, |scheduler| scheduler.number())
}

/// Takes a descriptor out of every poller, and has those that wait for it register it again.
pub(super) fn unregister(fd: c_int, descriptor: &Descriptor) {
    descriptor.forget(Facts::REGISTERED);
    // SAFETY: it is not negative, and the kernel checks that it is open.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    for scheduler in registry::schedulers() {
        scheduler.poller.remove(fd);
    }
    if let Some(poller) = shared::get() {
        poller.remove(fd);
    }
    descriptor.waiters.end_all_waits(&Section::enter());
}

/// A descriptor cannot be put in the poller: it is of no class that parks, or is not open, or the process is at one of
/// the kernel's limits.
pub(super) struct CannotPark;

/// How a wait ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitEnd {
    /// Another try is worth making.
    Event,
    Deadline,
    Closed,
}

impl WaitEnd {
    #[inline]
    fn of(outcome: Option<Outcome>, is_closed: bool) -> WaitEnd {
        if is_closed {
            WaitEnd::Closed
        } else if outcome == Some(Outcome::TimedOut) {
            WaitEnd::Deadline
        } else {
            WaitEnd::Event
        }
    }
}

/// What registering a descriptor found.
#[derive(PartialEq, Eq)]
enum Registered {
    Normally,
    /// The number names another file than last time, and some callers still wait under it.
    OverOldWaiters,
}

/// What came of asking to join a descriptor's waiters.
#[derive(PartialEq, Eq)]
enum Join {
    Joined,
    /// There has been an event since the caller's last try.
    MissedEvent,
}

/// One caller's interest in one descriptor.
pub(super) struct Interest {
    descriptor: &'static Descriptor,
    fd: c_int,
    wants: EventFlags,
    /// The count of events before the caller's last try.
    pub(super) seen: u32,
    pub(super) line: Line,
    /// Whether an event has woken the caller in place of the others in its line.
    has_turn: Cell<bool>,
    /// The count of departures when the caller began, or last registered it.
    departures: Cell<u16>,
    /// When the caller first had to wait.
    pub(super) waits_since: Time,
    pub(super) used: Used,
    poller_read: Option<PollerRead>,
}

impl Interest {
    /// `events` are poll(2)'s. None for a number that is out of range.
    #[inline]
    pub(super) fn new(fd: c_int, events: i16, line: Line) -> Option<Interest> {
        Some(Interest::of(Descriptor::get(fd)?, fd, events, line))
    }

    #[inline]
    fn of(descriptor: &'static Descriptor, fd: c_int, events: i16, line: Line) -> Interest {
        let wants = EventFlags::from_bits_retain(events as u16 as u32);
        Interest {
            descriptor,
            fd,
            wants,
            seen: 0,
            line,
            has_turn: Cell::new(false),
            departures: Cell::new(descriptor.waiters.departures.load(Relaxed)),
            waits_since: Time::NEVER,
            used: Used::default(),
            poller_read: None,
        }
    }

    #[inline]
    pub(super) fn fd(&self) -> c_int {
        self.fd
    }

    #[inline]
    pub(super) fn descriptor(&self) -> &'static Descriptor {
        self.descriptor
    }

    /// Wakes the next in line, if the caller has the turn. The caller must not stop waiting without this.
    #[inline]
    pub(super) fn pass_turn(&self) {
        if self.has_turn.take() && self.descriptor.waiters.occupied.load(Relaxed) & self.line.bit() != 0 {
            self.wake_next_in_line();
        }
    }

    /// It also reaches one that is between its try and joining the line.
    #[inline]
    pub(super) fn wake_next_in_line(&self) {
        self.has_turn.set(false);
        self.descriptor.waiters.wake_next(self.events() & (libc::POLLIN | libc::POLLOUT), self.line.bit());
    }

    /// Lets the poller make this receive when it wakes the caller.
    ///
    /// # Safety
    /// The transfer and its buffer must stay valid until [`withdraw_read`](Self::withdraw_read).
    #[inline]
    pub(super) unsafe fn offer_read(&mut self, transfer: &Transfer) {
        // SAFETY: as the caller promises.
        let transfer = unsafe { Ref::new(transfer.into()) };
        self.poller_read = Some(PollerRead { transfer, generation: self.generation() });
    }

    #[inline]
    pub(super) fn withdraw_read(&mut self) {
        self.poller_read = None;
    }

    pub(super) fn events(&self) -> i16 {
        self.wants.bits() as i16
    }

    /// Reads the count of events. It must be called before each try.
    #[inline]
    pub(super) fn note_event_count(&mut self) {
        self.seen = event_count(self.fd, self.descriptor);
    }

    /// Whether, as far as the cache knows, the caller's runtime will hear of its events.
    #[inline]
    pub(super) fn seems_registered(&self) -> bool {
        let waiters = &self.descriptor.waiters;
        self.descriptor.known().contains(Facts::REGISTERED)
            && waiters.runtime.load(Relaxed) == callers_poller()
            && self.wants.bits() & !waiters.registered_for.load(Relaxed) == 0
    }

    /// Whether it must be registered again, even by a caller that has done so. Ask after reading the count of events.
    #[inline]
    pub(super) fn has_left_poller(&self) -> bool {
        let waiters = &self.descriptor.waiters;
        waiters.departures.load(Relaxed) != self.departures.get() || waiters.runtime.load(Relaxed) == HAS_LEFT
    }

    /// Takes the descriptor out of the caller's poller, if it is still a copy of this inode and nobody waits for it. That
    /// counts as an event, so one that is about to wait looks again.
    fn leave_poller(&self, section: &Section, inode: u32) {
        let waiters = &self.descriptor.waiters;
        let Some(scheduler) = G::current().scheduler() else { return };
        let Ok(poller) = scheduler.poller.open(section, on_event) else { return };
        let _locked = waiters.state.lock(section);
        let is_same_file = self.descriptor.history.shared_inode() == Some(inode);
        if !is_same_file || waiters.any() || waiters.runtime.load(Relaxed) != scheduler.number() {
            return;
        }
        Call::PollerChange.count();
        // SAFETY: it is not negative, and the kernel checks that it is open.
        if epoll::delete(poller, unsafe { BorrowedFd::borrow_raw(self.fd) }).is_ok() {
            waiters.runtime.store(HAS_LEFT, Relaxed);
            // Pairs with the acquire in `register`.
            waiters.departures.fetch_add(1, Release);
            // Pairs with the acquire in `events`.
            waiters.events.store(waiters.events.load(Relaxed).wrapping_add(1), Release);
        }
    }

    /// Makes sure that the caller's runtime will hear of the events, and of any since the caller's last try.
    #[inline(never)]
    pub(super) fn register(&self) -> Result<(), CannotPark> {
        if crate::sched::sim::is_active() {
            return Ok(());
        }
        // Pairs with the release in `leave_poller`.
        self.departures.set(self.descriptor.waiters.departures.load(Acquire));
        if self.descriptor.waiters.runtime.load(Relaxed) == HAS_LEFT {
            // The poller can no longer tell whether the number names a new file.
            self.descriptor.look_up_class(self.fd);
        }
        if !self.parks() {
            return Err(CannotPark);
        }
        if !G::current().can_park() {
            // A thread does its own polling.
            return Ok(());
        }
        // Every use of the epoll set takes a mutex that all Ps share. A socket's inode shows without that whether the
        // number still names it. Other files share theirs, as a pipe's two ends do.
        let is_socket = self.descriptor.known_class().is_some_and(Class::is_socket);
        let inode = if is_socket { query::socket_inode(self.fd).unwrap_or(0) } else { 0 };
        if inode != 0 && self.seems_registered() && inode == self.descriptor.waiters.inode.load(Relaxed) {
            return Ok(());
        }
        self.add_to_poller(inode).map_err(|_| CannotPark)?;
        // The number may have turned out to name another file.
        if !self.parks() {
            keeping_errno(|| unregister(self.fd, self.descriptor));
            return Err(CannotPark);
        }
        Ok(())
    }

    fn parks(&self) -> bool {
        let class = match self.descriptor.known_class() {
            // Asking again costs little beside a thread, and the number may have been closed unseen.
            None | Some(Class::Other) => self.descriptor.look_up_class(self.fd),
            Some(class) => class,
        };
        class.parks(self.events())
    }

    fn add_to_poller(&self, inode: u32) -> std::io::Result<()> {
        keeping_errno(|| {
            let scheduler = G::current().scheduler();
            let poller = match &scheduler {
                Some(scheduler) => &*scheduler.poller,
                None => shared::get_or_start(on_event)?,
            };
            let section = Section::enter();
            let waiters = &self.descriptor.waiters;
            let poller = poller.open(&section, on_event)?;
            let state = waiters.state.lock(&section);
            let registered = self.add_to_set(poller, &state, callers_poller())?;
            waiters.inode.store(inode, Relaxed);
            drop(state);
            if registered == Registered::OverOldWaiters {
                // Those that are still here have yet to check what the cache told them, or wait for a file that has gone.
                waiters.record_event(&section, None, EventFlags::all() - MORE_THAN_DATA, ALL_LINES);
            }
            self.descriptor.learn(Facts::REGISTERED);
            Ok(())
        })
    }

    /// Adds the descriptor to an epoll set, or renews it there. The caller holds the lock.
    fn add_to_set(&self, poller: BorrowedFd<'_>, _locked: &State, runtime: u32) -> rustix::io::Result<Registered> {
        let waiters = &self.descriptor.waiters;
        // SAFETY: it is not negative, and the kernel checks that it is open.
        let fd = unsafe { BorrowedFd::borrow_raw(self.fd) };
        let token = |generation: u32| EventData::new_u64(u64::from(generation) << 32 | self.fd as u64);
        let own = self.wants | MORE_THAN_DATA | EventFlags::ET;
        let both = own | EventFlags::from_bits_retain(waiters.registered_for.load(Relaxed));
        let renew = || {
            Call::PollerChange.count();
            epoll::modify(poller, fd, token(self.generation()), both)
        };
        let was_here = waiters.runtime.load(Relaxed) == runtime;
        let expected = was_here && self.descriptor.known().contains(Facts::REGISTERED);
        if expected && renew().is_ok() {
            waiters.registered_for.store(both.bits(), Relaxed);
            return Ok(Registered::Normally);
        }
        // Only a poller that had the old file can tell that this is a new one.
        let generation = self.generation().wrapping_add(was_here.into());
        let events = if was_here && !waiters.any() { own } else { both };
        Call::PollerChange.count();
        let is_new = match epoll::add(poller, fd, token(generation), events) {
            Err(Errno::EXIST) => renew().map(|()| false)?,
            added => added.map(|()| true)?,
        };
        waiters.runtime.store(runtime, Relaxed);
        waiters.registered_for.store(if is_new { events } else { both }.bits(), Relaxed);
        if is_new && was_here {
            waiters.generation.store(generation, Relaxed);
            waiters.more_than_data.store(false, Relaxed);
        }
        if is_new && expected {
            self.descriptor.forget_file();
        }
        Ok(if is_new && was_here && waiters.any() { Registered::OverOldWaiters } else { Registered::Normally })
    }

    /// Which file the number names, of those that have been registered.
    #[inline]
    pub(super) fn generation(&self) -> u32 {
        self.descriptor.waiters.generation.load(Relaxed)
    }

    #[inline]
    fn node(&self, waiter: &Waiter, index: usize) -> WaitNode<WaitData> {
        let ticket = (self.line != Line::Others).then(|| Ticket::waiting_since(self.waits_since));
        WaitNode::new(
            waiter,
            index as u32,
            WaitData { wants: self.wants, poller_read: self.poller_read, closings: self.closings(), ticket },
        )
    }

    #[inline]
    fn closings(&self) -> u32 {
        self.descriptor.waiters.closings()
    }

    #[inline]
    fn list<'a>(&self, state: &'a mut State) -> &'a mut WaitList<WaitData> {
        &mut state.lines[self.line as usize]
    }

    /// Joins the waiters, unless there has been an event since the caller's last try.
    ///
    /// # Safety
    /// The node must be new, and stay put until it has been woken through or given to `leave`.
    #[inline]
    unsafe fn join(&self, section: &Section, node: &WaitNode<WaitData>) -> Join {
        let waiters = &self.descriptor.waiters;
        let mut state = waiters.state.lock(section);
        if waiters.events.load(Relaxed) != self.seen {
            return Join::MissedEvent;
        }
        // SAFETY: as the caller promises.
        unsafe {
            let list = self.list(&mut state);
            if self.has_turn.get() { list.push_front(node) } else { list.push_back(node) }
        }
        waiters.occupied.store(waiters.occupied.load(Relaxed) | self.line.bit(), Relaxed);
        drop(state);
        self.used.count(section);
        Join::Joined
    }

    /// # Safety
    /// The node must have joined this interest or none.
    unsafe fn leave(&self, section: &Section, node: &WaitNode<WaitData>) {
        // SAFETY: as the caller promises.
        unsafe { self.descriptor.waiters.remove(section, self.line, node) };
    }
}

/// Parks until any of the descriptors has had an event since the caller's last try, or the flag is set.
#[inline]
pub(super) fn park(
    interests: &[Interest],
    reason: WaitReason,
    deadline: Time,
    cancel_flag: Option<&CancelFlag>,
) -> WaitEnd {
    keeping_errno(|| {
        let wait = Wait::new(reason, deadline);
        let wait = if let [only] = interests { wait.on_descriptor(only.fd) } else { wait };
        if let Some(end) = sim::park(interests, wait, cancel_flag) {
            return end;
        }
        let section = Section::enter();
        let waiter = Waiter::new(&section, wait);
        match interests {
            [only] => park_with(&section, &waiter, interests, &[only.node(&waiter, 0)], cancel_flag),
            _ => park_on_many(&section, &waiter, interests, cancel_flag),
        }
    })
}

#[inline(never)]
fn park_on_many(
    section: &Section,
    waiter: &Waiter,
    interests: &[Interest],
    cancel_flag: Option<&CancelFlag>,
) -> WaitEnd {
    let mut nodes = heap::vec();
    nodes.extend(interests.iter().enumerate().map(|(index, interest)| interest.node(waiter, index)));
    park_with(section, waiter, interests, &nodes, cancel_flag)
}

#[inline(always)]
fn park_with(
    section: &Section,
    waiter: &Waiter,
    interests: &[Interest],
    nodes: &[WaitNode<WaitData>],
    cancel_flag: Option<&CancelFlag>,
) -> WaitEnd {
    // SAFETY: the nodes are new, and all but the one that wakes us leave below.
    let has_joined_all =
        interests.iter().zip(nodes).all(|(interest, node)| unsafe { interest.join(section, node) } == Join::Joined);
    let outcome = park_unless(!has_joined_all, section, waiter, cancel_flag);
    for (index, (interest, node)) in interests.iter().zip(nodes).enumerate() {
        let has_woken_us = outcome == Some(Outcome::Woken(index));
        interest.has_turn.set(has_woken_us && interest.line != Line::Others);
        if !has_woken_us {
            // SAFETY: it is this interest's node.
            unsafe { interest.leave(section, node) };
        } else if let Some(ticket) = &node.data.ticket {
            ticket.release_waker(section);
        }
    }
    WaitEnd::of(outcome, interests.iter().zip(nodes).any(|(interest, node)| interest.closings() != node.data.closings))
}

/// Parks, unless the wait `is_needless` and nobody has claimed the waiter yet.
#[inline(always)]
fn park_unless(
    is_needless: bool,
    section: &Section,
    waiter: &Waiter,
    cancel_flag: Option<&CancelFlag>,
) -> Option<Outcome> {
    if is_needless && waiter.withdraw() {
        None
    } else if let Some(cancel_flag) = cancel_flag {
        Some(cancel_flag.park(section, waiter, u32::MAX))
    } else {
        Some(waiter.park(section))
    }
}

#[inline]
fn event_count(fd: c_int, descriptor: &Descriptor) -> u32 {
    sim::events(fd).unwrap_or_else(|| descriptor.waiters.events())
}
