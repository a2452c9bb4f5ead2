//! Runs the real program on loopback, and uses it as its clients do.

#[path = "../../../../crates/gosched/tests/support/mod.rs"]
mod support;

mod chat;
mod crowd;
mod deadlines;
mod life;
mod postgresql;
mod routes;
mod service;
