//! Where a simulated goroutine is, as far as its run needs to know.

#![forbid(unsafe_code)]

/// One life of one host, from its start to its crash. The network numbers them, and a goroutine has its spawner's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place(pub(crate) u32);

impl Place {
    /// Where the main goroutine is.
    pub(crate) const FIRST: Place = Place(0);

    /// That of the *courier*, the one goroutine that delivers packets. It runs when its alarm is due, ahead of all others
    /// and without counting as a step. It also runs when nothing else can happen, to deliver what is left or else to end.
    pub(crate) const COURIER: Place = Place(u32::MAX);
}

/// A goroutine's number in its run, by which it can be roused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Who(pub(super) u32);
