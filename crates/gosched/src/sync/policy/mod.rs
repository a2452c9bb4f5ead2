//! The heuristics of the locks. `sched::policy` says what a policy is, and holds the switches.

#![forbid(unsafe_code)]

pub(super) mod mutex_spin;
pub(super) mod read_bias;
