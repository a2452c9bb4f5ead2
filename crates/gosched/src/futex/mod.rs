//! Futexes on which goroutines park.

pub(crate) mod deferred;
mod protocol;
pub(crate) mod table;

pub(crate) use table::any_futex_has_changed;
