//! An M's hold on its P, which the monitor can end whenever the M is in user code.
//!
//! ```text
//! M, entering the runtime            monitor
//! 1. set `inside`                    1. set REVOKING
//! 2. light fence                     2. heavy fence
//! 3. read the requests               3. if `inside` is clear, turn REVOKING into REVOKED
//! ```
//!
//! Either the monitor sees that the M is inside and gives up, or the M sees the request. Then both race to change
//! the same word, and the P is the winner's. The M's side is two plain stores and a load. One heavy fence serves for all the
//! leases on which the monitor has taken its first step.
//!
//! An M may also *mark* a system call, in the word of the requests. It cannot enter the runtime again without changing
//! that word, and so seeing whatever is in it. So if the monitor's first step finds the mark, it needs no fence.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::env::{AtomicBool, AtomicU32, heavy_fence, light_fence};

/// What an M has been asked or told since it was last inside the runtime.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Requests(u32);

impl Requests {
    /// The goroutine should let others run.
    pub(crate) const YIELD: Requests = Requests(1);
    /// The P's maintenance is overdue.
    pub(crate) const MAINTENANCE: Requests = Requests(1 << 1);
    /// The P was taken.
    pub(crate) const REVOKED: Requests = Requests(1 << 2);
    /// The M gave the P away itself.
    pub(crate) const RELEASED: Requests = Requests(1 << 3);
    const REVOKING: Requests = Requests(1 << 4);
    const IN_CALL: Requests = Requests(1 << 5);

    pub(crate) const fn or(self, other: Requests) -> Requests {
        Requests(self.0 | other.0)
    }

    pub(crate) fn any(self, of: Requests) -> bool {
        self.0 & of.0 != 0
    }
}

/// What the first step of a revocation found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Found {
    InCall,
    /// The M may be inside the runtime, which only a fence can tell.
    Unknown,
}

/// The second step, for any number of revocations.
pub(crate) struct Fence {
    has_passed: bool,
}

impl Fence {
    pub(crate) fn after(mut found: impl Iterator<Item = Found>) -> Fence {
        // Pairs with the light fence in `enter`.
        Fence { has_passed: found.any(|found| found == Found::Unknown) && heavy_fence() }
    }
}

pub(crate) struct Lease {
    inside: AtomicBool,
    requests: AtomicU32,
}

impl Lease {
    /// An M starts inside the runtime.
    pub(crate) fn new() -> Lease {
        Lease { inside: AtomicBool::new(true), requests: AtomicU32::new(0) }
    }

    /// Returns true if there are requests, which the M must [`take`](Self::take_requests) before it touches its P.
    #[inline(always)]
    #[must_use]
    pub(crate) fn enter(&self) -> bool {
        self.inside.store(true, Relaxed);
        // Pairs with the heavy fence in `Fence::after`.
        light_fence();
        self.requests.load(Relaxed) != 0
    }

    #[inline(always)]
    pub(crate) fn leave(&self) {
        // Release pairs with the acquire in `finish_revoking`, and hands over all that the M did to the P.
        self.inside.store(false, Release);
    }

    pub(crate) fn take_requests(&self) -> Requests {
        // Acquire pairs with the release in `request` and `finish_revoking`.
        Requests(self.requests.swap(0, Acquire))
    }

    pub(crate) fn requests(&self) -> Requests {
        Requests(self.requests.load(Relaxed))
    }

    pub(crate) fn request(&self, requests: Requests) {
        // Release pairs with the acquire in `take_requests`.
        self.requests.fetch_or(requests.0, Release);
    }

    /// For the M's own thread, outside the runtime. Entering that ends the mark too.
    #[inline]
    pub(crate) fn begin_call(&self) {
        // Release pairs with the acquire in `begin_revoking`, and hands over all that the M did to the P.
        self.requests.fetch_or(Requests::IN_CALL.0, Release);
    }

    /// Returns the requests that are waiting. Any thread may call it.
    #[inline]
    pub(crate) fn end_call(&self) -> Requests {
        Requests(self.requests.fetch_and(!Requests::IN_CALL.0, Relaxed))
    }

    pub(crate) fn is_in_call(&self) -> bool {
        self.requests().any(Requests::IN_CALL)
    }

    /// Callers must take turns, from here until they have finished.
    pub(crate) fn begin_revoking(&self) -> Found {
        // Acquire pairs with the release in `begin_call`.
        let before = Requests(self.requests.fetch_or(Requests::REVOKING.0, Acquire));
        if before.any(Requests::IN_CALL) { Found::InCall } else { Found::Unknown }
    }

    /// Takes the P, if the M is outside the runtime and `holds_it` then agrees, and leaves `also` with the news.
    pub(crate) fn finish_revoking(
        &self,
        found: Found,
        fence: &Fence,
        also: Requests,
        holds_it: impl FnOnce() -> bool,
    ) -> bool {
        // Acquire pairs with the release in `leave`.
        let is_outside = found == Found::InCall || fence.has_passed && !self.inside.load(Acquire);
        let free = is_outside && holds_it();
        let verdict = if free { Requests::REVOKED.or(also).0 } else { 0 };
        let settle = |now| Requests(now).any(Requests::REVOKING).then_some(now & !Requests::REVOKING.0 | verdict);
        // Release pairs with the acquire in `take_requests`, and publishes what `holds_it` wrote.
        self.requests.fetch_update(Release, Relaxed, settle).is_ok() && free
    }
}
