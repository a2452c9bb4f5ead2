//! The empty twin of `clock.rs`, for a build without the feature `sim`.

#![forbid(unsafe_code)]

use crate::sys::clock::Time;

#[inline(always)]
pub(crate) fn simulated() -> Option<Time> {
    None
}
