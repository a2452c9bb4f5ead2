//! The macros of `gosched`. Use them through that crate.
