//! The heuristics of the descriptor reactor. `sched::policy` says what a policy is, and has the switches and counters.

#![forbid(unsafe_code)]

pub(super) mod fd_cache;
pub(super) mod short_read;

use crate::sched::Section;
use crate::sched::policy::Policy;

/// The policies on which a wait relies. They are counted as it parks, since counting needs a section.
#[derive(Clone, Copy, Default)]
pub(super) struct Used {
    pub(super) fd_cache: bool,
    pub(super) short_read: bool,
}

impl Used {
    #[inline]
    pub(super) fn count(self, _: &Section) {
        if self.fd_cache {
            Policy::FdCache.count();
        }
        if self.short_read {
            Policy::ShortRead.count();
        }
    }
}
