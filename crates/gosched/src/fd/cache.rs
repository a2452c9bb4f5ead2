//! What the process remembers about each descriptor number.
//!
//! Asking the kernel at every wait would cost three system calls, so the answers are kept here. A descriptor can be
//! closed or changed without a hook seeing it, so every one is a hint: a call may park on it for a while, and must then
//! ask after all. The hints are atomics that order nothing, and so may be changed from anywhere, even by a signal
//! handler or by a `vfork` child that is closing descriptors of its own.
//!
//! The numbers are those of the process's shared table. A thread that has left that table finds nothing here, and so
//! makes the real calls.

use std::ffi::c_int;
use std::ops::BitOr;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU16, AtomicU64};
use std::time::Duration;

use super::class::Class;
use super::interrupt::dead::MarkCache;
use super::interrupt::history::History;
use super::policy::fd_cache::Ttl;
use super::policy::short_read::EmptiedAt;
use super::waiters::Waiters;
use super::{Direction, query};
use crate::sched::keeping_errno;
use crate::sched::os_thread::descriptor_table;
use crate::sys::memory::Mapping;

const BLOCK_LEN: usize = 1 << 13;

/// Blocks are mapped as they are needed and never freed. Past the last, a call holds its thread.
static BLOCKS: [AtomicPtr<Descriptor>; 1 << 11] = [const { AtomicPtr::new(null_mut()) }; _];

/// A set of things that can be known about a descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Facts(u16);

impl Facts {
    pub(super) const NONE: Facts = Facts(0);
    /// It is in the poller.
    pub(super) const REGISTERED: Facts = Facts(1);
    /// Whether it [`DRAINS`](Self::DRAINS) has been looked up.
    pub(super) const ASKED_IF_DRAINS: Facts = Facts(2);
    /// A read that stops short, or after which io_uring reports nothing more, has emptied it.
    pub(super) const DRAINS: Facts = Facts(4);
    /// A read waits for more than one byte.
    pub(super) const LOW_WATER_MARK: Facts = Facts(8);
    /// A future may be about to wait for it, and must hear if it is closed.
    pub(super) const WATCHED: Facts = Facts(256);
    /// A call on it may be waiting in one of the [`queues`](super::waiters::queues), and must hear if it is closed.
    pub(super) const QUEUED: Facts = Facts(512);
    /// It [`blocks`](Self::blocks) in both directions.
    pub(super) const BLOCKS: Facts = Facts(Facts::blocks(Direction::Read).0 | Facts::blocks(Direction::Write).0);

    /// It is open for this direction, and in blocking mode.
    pub(super) const fn blocks(direction: Direction) -> Facts {
        Facts(16 << direction as u8)
    }

    /// Its timeout for this direction is in the cache.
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
    fn of(mode: libc::mode_t, major_device: u32) -> Kind {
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

/// What is remembered about one number. All zeros is one about which nothing is known.
///
/// Any caller that uses, changes or closes the descriptor may write any of its atomics.
#[repr(align(64))]
pub(super) struct Descriptor {
    pub(super) waiters: Waiters,
    pub(super) history: History,
    pub(super) mark_cache: MarkCache,
    /// A [`Facts`].
    known: AtomicU16,
    pub(super) ttl: Ttl,
    /// A [`Kind`] for each direction, or zero.
    kinds: [AtomicU8; 2],
    /// A [`Class`], or zero.
    class: AtomicU8,
    /// For each direction, in nanoseconds, and zero for none.
    timeouts: [AtomicU64; 2],
    /// For each direction, a lock that is held between polling the descriptor and using it: see `Call::polled`.
    pub(super) poll_locks: [AtomicU8; 2],
    /// Whether one of its writers is looking out for an ending that sends no event: see `Call::become_lookout`.
    pub(super) has_lookout: AtomicBool,
    pub(super) emptied_at: EmptiedAt,
}

const _: () = assert!(size_of::<Descriptor>() == 192);

impl Descriptor {
    /// Every number about which something may have been recorded.
    pub(super) fn numbers() -> impl Iterator<Item = c_int> {
        let starts = (0..BLOCKS.len()).map(|block| (block * BLOCK_LEN) as c_int);
        starts.filter(|&start| Descriptor::find(start).is_some()).flat_map(|start| start..start + BLOCK_LEN as c_int)
    }

    /// None if nothing has ever been recorded near this number.
    #[inline]
    pub(super) fn find(fd: c_int) -> Option<&'static Descriptor> {
        if descriptor_table::has_left() {
            return None;
        }
        // Acquire pairs with the release in `add_block`.
        let block = BLOCKS.get(fd as usize / BLOCK_LEN)?.load(Acquire);
        if block.is_null() {
            return None;
        }
        // SAFETY: a block has this many, for ever, and zero is valid for every field.
        Some(unsafe { &*block.add(fd as usize % BLOCK_LEN) })
    }

    /// None for a number that is out of range.
    #[inline]
    pub(super) fn get(fd: c_int) -> Option<&'static Descriptor> {
        Descriptor::find(fd).or_else(|| Descriptor::add_block(fd))
    }

    #[cold]
    fn add_block(fd: c_int) -> Option<&'static Descriptor> {
        if descriptor_table::has_left() {
            return None;
        }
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
        for kind in &self.kinds {
            kind.store(0, Relaxed);
        }
        self.class.store(0, Relaxed);
        self.emptied_at.clear();
        self.ttl.reset();
    }

    #[inline]
    pub(super) fn known_class(&self) -> Option<Class> {
        Class::ALL.get(usize::from(self.class.load(Relaxed)).checked_sub(1)?).copied()
    }

    #[inline]
    pub(super) fn class(&self, fd: c_int) -> Class {
        self.known_class().unwrap_or_else(|| self.look_up_class(fd))
    }

    #[inline(never)]
    pub(super) fn look_up_class(&self, fd: c_int) -> Class {
        let class = keeping_errno(|| Class::of(fd));
        self.set_class(class);
        class
    }

    pub(super) fn set_class(&self, class: Class) {
        self.class.store(class as u8, Relaxed);
    }

    /// None if the number is not open.
    #[inline]
    pub(super) fn kind(&self, fd: c_int, direction: Direction) -> Option<Kind> {
        let kinds = [None, Some(Kind::File), Some(Kind::Socket), Some(Kind::Stream), Some(Kind::Polled)];
        kinds[self.kinds[direction as usize].load(Relaxed) as usize].or_else(|| self.look_up_kind(fd))
    }

    #[inline(never)]
    fn look_up_kind(&self, fd: c_int) -> Option<Kind> {
        let status = query::status(fd)?;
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
}
