//! The part of a mutex that the graph reads.

use std::panic::Location;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use super::protocol::ownership::Ownership;
use super::{Target, Token};
use crate::sys::pointer::Ref;

pub(crate) struct LockState {
    pub(crate) ownership: Ownership,
    /// Each new owner writes this, and reports read it.
    locked_at: AtomicPtr<Location<'static>>,
}

impl LockState {
    pub(crate) const fn new() -> LockState {
        let ownership = Ownership {
            owner: AtomicU64::new(0),
            contended: AtomicBool::new(false),
            prepared: AtomicBool::new(false),
            wake_needed: AtomicBool::new(false),
        };
        LockState { ownership, locked_at: AtomicPtr::new(std::ptr::null_mut()) }
    }

    #[inline]
    pub(crate) fn owner(&self) -> Token {
        Token(self.ownership.owner())
    }

    /// Records the caller's line as the place where the mutex was locked.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn note_site(&self) {
        self.locked_at.store(std::ptr::from_ref(Location::caller()).cast_mut(), Relaxed);
    }

    pub(super) fn locked_at(&self) -> &'static Location<'static> {
        // SAFETY: it only ever holds static locations.
        unsafe { self.locked_at.load(Relaxed).as_ref() }.unwrap_or(Location::caller())
    }

    /// The target of a wait for the mutex's owner.
    #[inline]
    pub(crate) fn as_target(&self) -> Target {
        // SAFETY: a target is followed only through a `Waiting`, whose maker promises that the mutex outlives it.
        Target::Owner(unsafe { Ref::new(NonNull::from(self)) })
    }
}
