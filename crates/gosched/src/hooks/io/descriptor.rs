//! What the process remembers about each descriptor number.
//!
//! Asking the kernel at every wait would cost three system calls, so the answers are kept here. A descriptor can be
//! closed or changed without a hook seeing it, so every one is a hint: a call may park on it for a while, and must then
//! ask after all. The hints are atomics that order nothing, and so may be changed from anywhere, even by a signal
//! handler or by a `vfork` child that is closing descriptors of its own.

use std::ffi::c_int;
use std::ops::BitOr;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU16, AtomicU64};
use std::time::Duration;

use super::dead::Suspicion;
use super::history::History;
use super::watch::Watchers;
use super::{Direction, probe};
use crate::sys::memory::Mapping;

const BLOCK_LEN: usize = 1 << 13;

/// Blocks are mapped as they are needed and never freed. Past the last, a call holds its thread.
static BLOCKS: [AtomicPtr<Descriptor>; 1 << 11] = [const { AtomicPtr::new(null_mut()) }; _];

/// How long a call first parks on the cache's word. Each time that the kernel bears the cache out, this grows
/// fourfold, or a busy server, on which every wait outlasts it, would be checking all the time.
const LEAST_PATIENCE: Duration = Duration::from_millis(1);
const MOST_DOUBLINGS: u8 = 7;

/// A set of things that can be known about a descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Facts(u16);

impl Facts {
    pub(super) const NONE: Facts = Facts(0);
    /// It is in the poller.
    pub(super) const REGISTERED: Facts = Facts(1);
    /// Which signs of an empty descriptor hold has been looked up.
    const SIGNS: Facts = Facts(2);
    /// A short read always empties it.
    const DRAINS: Facts = Facts(4);
    /// These two signs hold as a rule, and are believed until a read finds data that no event had announced.
    const DRAINS_AS_A_RULE: Facts = Facts(256);
    const REPORTS_REST: Facts = Facts(512);
    /// A read waits for more than one byte.
    pub(super) const LOW_WATER_MARK: Facts = Facts(8);
    pub(super) const BLOCKS: Facts = Facts(Facts::blocks(Direction::Read).0 | Facts::blocks(Direction::Write).0);

    /// It is open for this direction, and in blocking mode.
    pub(super) const fn blocks(direction: Direction) -> Facts {
        Facts(16 << direction as u8)
    }

    pub(super) const fn timeout(direction: Direction) -> Facts {
        Facts(64 << direction as u8)
    }

    pub(super) fn contains(self, other: Facts) -> bool {
        other.without(self) == Facts::NONE
    }

    pub(super) fn without(self, other: Facts) -> Facts {
        Facts(self.0 & !other.0)
    }
}

impl BitOr for Facts {
    type Output = Facts;

    fn bitor(self, other: Facts) -> Facts {
        Facts(self.0 | other.0)
    }
}

/// What suggests that a read took all there was.
#[derive(Clone, Copy)]
pub(super) enum Sign {
    /// On TCP it stops short otherwise only at urgent data or at the end, and the poller tells us of those.
    ShortRead,
    /// io_uring did not say that there is more.
    NothingReported,
}

/// How to read or write a descriptor without blocking.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// There is no way, and no need: it waits only for a disk.
    File = 1,
    /// With `MSG_DONTWAIT`.
    Socket,
    /// With `RWF_NOWAIT`, until that is refused.
    Stream,
    /// By polling it first.
    Polled,
}

impl Kind {
    pub(super) fn of(mode: libc::mode_t, major_device: u32) -> Kind {
        /// `/dev/null`, `/dev/zero` and `/dev/urandom`.
        const MEMORY_DEVICES: u32 = 1;
        match mode & libc::S_IFMT {
            libc::S_IFREG | libc::S_IFBLK | libc::S_IFDIR => Kind::File,
            libc::S_IFCHR if major_device == MEMORY_DEVICES => Kind::File,
            libc::S_IFSOCK => Kind::Socket,
            _ => Kind::Stream,
        }
    }
}

/// All zeros is one about which nothing is known.
#[repr(align(128))]
pub(super) struct Descriptor {
    pub(super) watchers: Watchers,
    pub(super) history: History,
    pub(super) suspicion: Suspicion,
    known: AtomicU16,
    doublings: AtomicU8,
    kinds: [AtomicU8; 2],
    /// In nanoseconds, and zero for none.
    timeouts: [AtomicU64; 2],
    /// Who is between polling it and using it: see `Call::polled`.
    pub(super) turns: [AtomicU8; 2],
    /// One more than the count of events at which a read last emptied it.
    emptied_at: AtomicU64,
}

const _: () = assert!(size_of::<Descriptor>() == 128);

impl Descriptor {
    /// Every number about which something may have been recorded.
    pub(super) fn numbers() -> impl Iterator<Item = c_int> {
        let starts = (0..BLOCKS.len()).map(|block| (block * BLOCK_LEN) as c_int);
        starts.filter(|&start| Descriptor::find(start).is_some()).flat_map(|start| start..start + BLOCK_LEN as c_int)
    }

    /// None if nothing has ever been recorded near this number.
    #[inline]
    pub(super) fn find(fd: c_int) -> Option<&'static Descriptor> {
        // Acquire pairs with the release in `add_block`.
        let block = BLOCKS.get(fd as usize / BLOCK_LEN)?.load(Acquire);
        // SAFETY: a block has this many, for ever, and zero is valid for every field.
        (!block.is_null()).then(|| unsafe { &*block.add(fd as usize % BLOCK_LEN) })
    }

    /// None for a number that is out of range.
    #[inline]
    pub(super) fn get(fd: c_int) -> Option<&'static Descriptor> {
        Descriptor::find(fd).or_else(|| Descriptor::add_block(fd))
    }

    #[cold]
    fn add_block(fd: c_int) -> Option<&'static Descriptor> {
        let place = BLOCKS.get(fd as usize / BLOCK_LEN)?;
        let block = Mapping::new(BLOCK_LEN * size_of::<Descriptor>()).ok()?;
        // Release pairs with the acquire in `find`.
        if place.compare_exchange(null_mut(), block.range().start as *mut _, AcqRel, Acquire).is_ok() {
            std::mem::forget(block);
        }
        Descriptor::find(fd)
    }

    #[inline]
    pub(super) fn known(&self) -> Facts {
        Facts(self.known.load(Relaxed))
    }

    pub(super) fn learn(&self, facts: Facts) {
        if !self.known().contains(facts) {
            self.known.fetch_or(facts.0, Relaxed);
        }
    }

    pub(super) fn forget(&self, facts: Facts) {
        if self.known().0 & facts.0 != 0 {
            self.known.fetch_and(!facts.0, Relaxed);
        }
    }

    /// The number names another file now, or none.
    pub(super) fn forget_file(&self) {
        self.known.store(0, Relaxed);
        self.kinds.iter().for_each(|kind| kind.store(0, Relaxed));
        self.emptied_at.store(0, Relaxed);
        self.lose_patience();
    }

    /// How long a call may park before it checks what it was told here.
    #[inline]
    pub(super) fn patience(&self) -> Duration {
        Duration::from_nanos((LEAST_PATIENCE.as_nanos() as u64) << self.doublings.load(Relaxed))
    }

    pub(super) fn gain_patience(&self) {
        self.doublings.store((self.doublings.load(Relaxed) + 2).min(MOST_DOUBLINGS), Relaxed);
    }

    pub(super) fn lose_patience(&self) {
        self.doublings.store(0, Relaxed);
    }

    /// None if the number is not open.
    #[inline]
    pub(super) fn kind(&self, fd: c_int, direction: Direction) -> Option<Kind> {
        let kinds = [None, Some(Kind::File), Some(Kind::Socket), Some(Kind::Stream), Some(Kind::Polled)];
        kinds[self.kinds[direction as usize].load(Relaxed) as usize].or_else(|| self.look_up_kind(fd))
    }

    #[inline(never)]
    pub(super) fn look_up_kind(&self, fd: c_int) -> Option<Kind> {
        let status = probe::status(fd)?;
        let kind = Kind::of(status.st_mode, libc::major(status.st_rdev));
        self.set_kinds(kind);
        Some(kind)
    }

    pub(super) fn set_kinds(&self, kind: Kind) {
        self.set_kind(Direction::Read, kind);
        self.set_kind(Direction::Write, kind);
    }

    pub(super) fn set_kind(&self, direction: Direction, kind: Kind) {
        self.kinds[direction as usize].store(kind as u8, Relaxed);
    }

    #[inline]
    pub(super) fn timeout(&self, direction: Direction) -> Duration {
        Duration::from_nanos(self.timeouts[direction as usize].load(Relaxed))
    }

    pub(super) fn set_timeout(&self, direction: Direction, timeout: Duration) {
        self.timeouts[direction as usize].store(timeout.as_nanos().try_into().unwrap_or(0), Relaxed);
        self.learn(Facts::timeout(direction));
    }

    /// Notes that a read which began at this count of events seems to have emptied it.
    #[inline]
    pub(super) fn note_emptied(&self, fd: c_int, events: u32, sign: Sign) {
        let known = self.known();
        let holds = match sign {
            Sign::ShortRead => known.contains(Facts::DRAINS) || known.contains(Facts::DRAINS_AS_A_RULE),
            Sign::NothingReported => known.contains(Facts::REPORTS_REST),
        };
        if holds {
            self.emptied_at.store(u64::from(events) + 1, Relaxed);
        } else if known.contains(Facts::REGISTERED) && !known.contains(Facts::SIGNS) && events > 1 {
            // Not at the first event, since many connections see only one.
            self.learn(Facts::SIGNS | signs_that_hold(fd));
        }
    }

    /// Whether to try a read that seems to be in vain. Under steady traffic, each new event would hide a wrong belief.
    #[inline]
    pub(super) fn wants_spot_check(&self, events: u32) -> bool {
        /// A prime, since a message may bring several events.
        const INTERVAL: u32 = 61;
        events.is_multiple_of(INTERVAL)
            && self.known().without(Facts::DRAINS_AS_A_RULE | Facts::REPORTS_REST) != self.known()
    }

    /// A read found data where there seemed to be none, with no event to say so. The event may only have been on its way.
    #[cold]
    pub(super) fn note_unannounced_data(&self) {
        self.forget(Facts::DRAINS_AS_A_RULE | Facts::REPORTS_REST);
        self.emptied_at.store(0, Relaxed);
    }

    /// Whether anything that there is to read has an event still on its way, so that a reader can park without trying.
    #[inline]
    pub(super) fn is_empty_at(&self, events: u32) -> bool {
        self.emptied_at.load(Relaxed) == u64::from(events) + 1 && !self.watchers.has_seen_more_than_data()
    }
}

/// A read also stops short at the end of a packet in a pipe, and on a Unix socket where descriptors were sent along or
/// the sender changed. The kernel's TLS does not report what is left. Each is rare, and is soon found out.
#[inline(never)]
fn signs_that_hold(fd: c_int) -> Facts {
    match probe::number(fd, libc::SO_PROTOCOL) {
        None if probe::file_type(fd) == Some(libc::S_IFIFO) => Facts::DRAINS_AS_A_RULE,
        Some(_) if !probe::is_stream(fd) => Facts::NONE,
        Some(libc::IPPROTO_TCP) => Facts::DRAINS | Facts::REPORTS_REST,
        Some(_) if probe::number(fd, libc::SO_DOMAIN) == Some(libc::AF_UNIX) => Facts::DRAINS_AS_A_RULE,
        _ => Facts::NONE,
    }
}
