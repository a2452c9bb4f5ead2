//! Which kinds of guard a process uses. `guard` explains them.

#![forbid(unsafe_code)]

/// A slot for which the chosen kind cannot be had gets a later one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GuardChoice {
    /// Marks if the kernel has them, and otherwise as for `NoMarks`.
    Best,
    /// Gaps, and write protection once there are many.
    NoMarks,
    WriteProtection,
    Gaps,
    Moving,
}
