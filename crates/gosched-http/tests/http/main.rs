//! The server against clients on loopback: well-behaved, slow, broken and vanishing. `.ci/clients` adds other programs.

#![allow(deprecated, reason = "rustls would rather that a provider were named, but only ring is built")]

#[path = "../../../gosched/tests/support/mod.rs"]
mod support;

mod bodies;
mod clients;
mod common;
mod http1;
mod http2;
mod life;
mod limits;
mod tls;
mod tower;
mod upgrades;
