//! Parking until the poller has news of a descriptor.
//!
//! Registration is edge-triggered, and lasts until the file is closed. Each event adds one to the descriptor's count. A
//! caller reads the count, tries its system call, and parks only if the count, read again under the lock, has not
//! moved: so no event falls between the try and the wait.
//!
//! An event wakes only one of the goroutines that want to take data or a connection. If that one gets some, it wakes
//! the next. All other waiters are woken together.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;

use super::Direction;
use super::cache::{Descriptor, Facts};
use super::class::Class;
use crate::context::Bell;
use crate::sched::keeping_errno;
use crate::sched::netpoll::batch::Reader;
use crate::sched::{G, Lock, Outcome, Section, Wait, WaitList, WaitNode, WaitReason, Waiter, Wakeups, registry};
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::pointer::Ref;
use crate::sys::uring::Transfer;

/// The events that concern every waiter.
const TROUBLE: EventFlags = EventFlags::ERR.union(EventFlags::HUP);

/// The events at which a read can stop short.
const MORE_THAN_DATA: EventFlags = TROUBLE.union(EventFlags::RDHUP).union(EventFlags::PRI);

/// A receive that the poller may make for a reader, as long as the number names the same file.
#[derive(Clone, Copy)]
pub(super) struct Order {
    transfer: Ref<Transfer>,
    generation: u32,
}

impl Order {
    /// # Safety
    /// The transfer and its buffer must stay valid until every wait that has this order has ended.
    #[inline]
    pub(super) unsafe fn new(transfer: &Transfer, generation: u32) -> Order {
        // SAFETY: as the caller promises.
        Order { transfer: unsafe { Ref::new(transfer.into()) }, generation }
    }
}

struct Sleeper {
    wants: EventFlags,
    order: Option<Order>,
    /// The count of closings when it began to wait.
    closings: u32,
}

struct State {
    takers: WaitList<Sleeper>,
    others: WaitList<Sleeper>,
}

/// Who waits for one descriptor. All zeros is nobody. All the atomics but `closings` change only under the lock.
pub(super) struct Watchers {
    state: Lock<State>,
    events: AtomicU32,
    /// The events that it is registered for. A reader does not want to hear each time that there is room to write.
    interest: AtomicU32,
    /// The runtime in whose poller it was last registered. It may be in others' too, and an event from any will do.
    runtime: AtomicU32,
    /// Counts the files that have had this number. One that lives on under another still sends events.
    generation: AtomicU32,
    /// Counts the times that a hook saw it closed, for those who were waiting or had been woken and had yet to run.
    closings: AtomicU32,
    any: AtomicBool,
    more_than_data: AtomicBool,
}

impl Watchers {
    #[inline]
    pub(super) fn events(&self) -> u32 {
        // Pairs with the release in `announce`.
        self.events.load(Acquire)
    }

    /// Whether a hang-up, an error or urgent data was among the events counted so far.
    #[inline]
    pub(super) fn has_seen_more_than_data(&self) -> bool {
        self.more_than_data.load(Relaxed)
    }

    #[inline]
    pub(super) fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    #[inline]
    fn note_who_waits(&self, state: &State) {
        self.any.store(!state.takers.is_empty() || !state.others.is_empty(), Relaxed);
    }

    /// Counts an event and wakes those that it concerns, unless it is for a generation that has gone. A reader with an
    /// order for that generation is returned instead.
    #[inline]
    fn announce(&self, section: &Section, generation: Option<u32>, flags: EventFlags) -> Option<Reader> {
        let (mut state, mut wakeups) = (self.state.lock(section), Wakeups::new());
        if generation.is_some_and(|generation| generation != self.generation.load(Relaxed)) {
            return None;
        }
        if flags.intersects(MORE_THAN_DATA) {
            self.more_than_data.store(true, Relaxed);
        }
        // Pairs with the acquire in `events`.
        self.events.store(self.events.load(Relaxed).wrapping_add(1), Release);
        let mut reader = None;
        if flags.intersects(EventFlags::IN | MORE_THAN_DATA)
            && let Some((wakeup, sleeper)) = state.takers.claim_first()
        {
            // SAFETY: a claimed waiter's data stays put until it is woken.
            match unsafe { sleeper.as_ref() }.order.filter(|order| Some(order.generation) == generation) {
                // SAFETY: as promised to `Order::new`.
                Some(order) => reader = Some(unsafe { Reader::new(wakeup, order.transfer) }),
                None => wakeups.push(wakeup),
            }
        }
        state.others.claim_many(usize::MAX, &mut wakeups, |_, sleeper| flags.intersects(sleeper.wants | TROUBLE));
        self.note_who_waits(&state);
        drop(state);
        wakeups.wake(section);
        reader
    }

    /// Has the next in line try its call.
    #[cold]
    pub(super) fn pass_on(&self, direction: Direction) {
        let flags = EventFlags::from_bits_retain(direction.event() as u32);
        keeping_errno(|| self.announce(&Section::enter(), None, flags));
    }

    /// Ends every wait, because the file is being closed. One at a time, so as not to allocate.
    pub(super) fn evict(&self, section: &Section) {
        // It guards no memory. A wake-up below carries it to a waiter, and one that is already running is in a race.
        self.closings.fetch_add(1, Relaxed);
        loop {
            let mut state = self.state.lock(section);
            let Some((wakeup, _)) = state.takers.claim_first().or_else(|| state.others.claim_first()) else {
                return self.note_who_waits(&state);
            };
            drop(state);
            wakeup.wake(section);
        }
    }
}

fn on_event(section: &Section, token: u64, flags: EventFlags) -> Option<Reader> {
    Descriptor::find(token as c_int)?.watchers.announce(section, Some((token >> 32) as u32), flags)
}

/// Takes a descriptor out of every poller, and has those that wait for it register it again.
pub(super) fn unregister(fd: c_int, descriptor: &Descriptor) {
    descriptor.forget(Facts::REGISTERED);
    for scheduler in registry::schedulers() {
        // SAFETY: it is not negative, and the kernel checks that it is open.
        scheduler.poller.remove(unsafe { BorrowedFd::borrow_raw(fd) });
    }
    descriptor.watchers.evict(&Section::enter());
}

/// A descriptor cannot be watched: it is of no class that parks, or is not open, or the process is at one of the
/// kernel's limits.
pub(super) struct Unwatchable;

/// How a wait ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum News {
    Event,
    Deadline,
    Closed,
}

/// One caller's interest in one descriptor.
pub(super) struct Watch {
    pub(super) descriptor: &'static Descriptor,
    pub(super) fd: c_int,
    wants: EventFlags,
    /// The count of events before the caller's last try.
    pub(super) seen: u32,
    /// Whether it will take what it waits for, and so pass the event on.
    pub(super) takes: bool,
    pub(super) order: Option<Order>,
}

impl Watch {
    /// `events` are poll(2)'s. None for a number that is out of range.
    #[inline]
    pub(super) fn new(fd: c_int, events: i16, takes: bool) -> Option<Watch> {
        let wants = EventFlags::from_bits_retain(events as u16 as u32);
        Some(Watch { descriptor: Descriptor::get(fd)?, fd, wants, seen: 0, takes, order: None })
    }

    pub(super) fn events(&self) -> i16 {
        self.wants.bits() as i16
    }

    /// Comes before each try.
    #[inline]
    pub(super) fn look(&mut self) {
        self.seen = self.descriptor.watchers.events();
    }

    /// Whether, as far as the cache knows, the caller's runtime will hear of its events.
    #[inline]
    pub(super) fn seems_registered(&self) -> bool {
        let watchers = &self.descriptor.watchers;
        self.descriptor.known().contains(Facts::REGISTERED)
            && Some(watchers.runtime.load(Relaxed)) == G::current().scheduler().map(|scheduler| scheduler.number())
            && self.wants.bits() & !watchers.interest.load(Relaxed) == 0
    }

    /// Makes sure that it will. If the descriptor is ready already, an event follows.
    #[inline(never)]
    pub(super) fn register(&self) -> Result<(), Unwatchable> {
        if !self.parks() {
            return Err(Unwatchable);
        }
        if !G::current().can_park() {
            // A thread does its own polling.
            return Ok(());
        }
        self.enter_in_poller().map_err(|_| Unwatchable)?;
        // The number may have turned out to name another file.
        if !self.parks() {
            keeping_errno(|| unregister(self.fd, self.descriptor));
            return Err(Unwatchable);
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

    fn enter_in_poller(&self) -> rustix::io::Result<()> {
        keeping_errno(|| {
            let (section, watchers) = (Section::enter(), &self.descriptor.watchers);
            let scheduler = G::current().scheduler().ok_or(Errno::INVAL)?;
            let poller = scheduler.poller.open(&section, on_event)?;
            let state = watchers.state.lock(&section);
            let replaced = self.enter_in(poller, &state, scheduler.number())?;
            drop(state);
            if replaced {
                // Those that are still here have yet to check their own beliefs, or wait for a file that has gone.
                watchers.announce(&section, None, EventFlags::all() - MORE_THAN_DATA);
            }
            self.descriptor.learn(Facts::REGISTERED);
            Ok(())
        })
    }

    /// Says whether the number turned out to name another file than last time.
    fn enter_in(&self, poller: BorrowedFd<'_>, _locked: &State, runtime: u32) -> rustix::io::Result<bool> {
        let watchers = &self.descriptor.watchers;
        // SAFETY: it is not negative, and the kernel checks that it is open.
        let fd = unsafe { BorrowedFd::borrow_raw(self.fd) };
        let token = |generation: u32| EventData::new_u64(u64::from(generation) << 32 | self.fd as u64);
        let own = self.wants | MORE_THAN_DATA | EventFlags::ET;
        let both = own | EventFlags::from_bits_retain(watchers.interest.load(Relaxed));
        let renew = || epoll::modify(poller, fd, token(self.generation()), both);
        let was_here = watchers.runtime.load(Relaxed) == runtime;
        let expected = was_here && self.descriptor.known().contains(Facts::REGISTERED);
        if expected && renew().is_ok() {
            watchers.interest.store(both.bits(), Relaxed);
            return Ok(false);
        }
        // Only a poller that had the old file can tell that this is a new one.
        let generation = self.generation().wrapping_add(was_here.into());
        let interest = if was_here && !watchers.any() { own } else { both };
        let is_new = match epoll::add(poller, fd, token(generation), interest) {
            Err(Errno::EXIST) => renew().map(|()| false)?,
            added => added.map(|()| true)?,
        };
        watchers.runtime.store(runtime, Relaxed);
        watchers.interest.store(if is_new { interest } else { both }.bits(), Relaxed);
        if is_new && was_here {
            watchers.generation.store(generation, Relaxed);
            watchers.more_than_data.store(false, Relaxed);
        }
        if is_new && expected {
            self.descriptor.forget_file();
        }
        Ok(is_new && was_here && watchers.any())
    }

    /// Which file the number names, of those that have been watched.
    #[inline]
    pub(super) fn generation(&self) -> u32 {
        self.descriptor.watchers.generation.load(Relaxed)
    }

    #[inline]
    fn node(&self, waiter: &Waiter, index: usize) -> WaitNode<Sleeper> {
        WaitNode::new(waiter, index as u32, Sleeper { wants: self.wants, order: self.order, closings: self.closings() })
    }

    #[inline]
    fn closings(&self) -> u32 {
        self.descriptor.watchers.closings.load(Relaxed)
    }

    #[inline]
    fn list<'a>(&self, state: &'a mut State) -> &'a mut WaitList<Sleeper> {
        if self.takes { &mut state.takers } else { &mut state.others }
    }

    /// Joins the waiters, unless there has been an event since the caller looked.
    ///
    /// # Safety
    /// The node must be new, and stay put until it has been woken through or given to `leave`.
    #[inline]
    unsafe fn join(&self, section: &Section, node: &WaitNode<Sleeper>) -> bool {
        let watchers = &self.descriptor.watchers;
        let mut state = watchers.state.lock(section);
        let is_quiet = watchers.events.load(Relaxed) == self.seen;
        if is_quiet {
            // SAFETY: as the caller promises.
            unsafe { self.list(&mut state).push_back(node) };
            watchers.any.store(true, Relaxed);
        }
        is_quiet
    }

    /// # Safety
    /// The node must have joined this watch or none.
    unsafe fn leave(&self, section: &Section, node: &WaitNode<Sleeper>) {
        let mut state = self.descriptor.watchers.state.lock(section);
        // SAFETY: as the caller promises.
        unsafe { self.list(&mut state).remove(node) };
        self.descriptor.watchers.note_who_waits(&state);
    }
}

/// Parks until any of the descriptors has had an event since it was looked at, or the bell rings.
#[inline]
pub(super) fn park(watches: &[Watch], reason: WaitReason, deadline: Time, bell: Option<&Bell>) -> News {
    keeping_errno(|| {
        let section = Section::enter();
        let waiter = Waiter::new(&section, Wait::new(reason, deadline));
        match watches {
            [only] => park_with(&section, &waiter, watches, &[only.node(&waiter, 0)], bell),
            _ => park_on_many(&section, &waiter, watches, bell),
        }
    })
}

#[inline(never)]
fn park_on_many(section: &Section, waiter: &Waiter, watches: &[Watch], bell: Option<&Bell>) -> News {
    let mut nodes = heap::vec();
    nodes.extend(watches.iter().enumerate().map(|(index, watch)| watch.node(waiter, index)));
    park_with(section, waiter, watches, &nodes, bell)
}

#[inline(always)]
fn park_with(
    section: &Section,
    waiter: &Waiter,
    watches: &[Watch],
    nodes: &[WaitNode<Sleeper>],
    bell: Option<&Bell>,
) -> News {
    // SAFETY: the nodes are new, and all but the one that wakes us leave below.
    let is_quiet = watches.iter().zip(nodes).all(|(watch, node)| unsafe { watch.join(section, node) });
    let outcome = (is_quiet || !waiter.withdraw()).then(|| match bell {
        None => waiter.park(section),
        Some(bell) => bell.park(section, waiter, u32::MAX),
    });
    for (index, (watch, node)) in watches.iter().zip(nodes).enumerate() {
        if outcome != Some(Outcome::Woken(index)) {
            // SAFETY: it is this watch's node.
            unsafe { watch.leave(section, node) };
        }
    }
    match outcome {
        _ if watches.iter().zip(nodes).any(|(watch, node)| watch.closings() != node.data.closings) => News::Closed,
        Some(Outcome::TimedOut) => News::Deadline,
        _ => News::Event,
    }
}
