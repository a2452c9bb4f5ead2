//! What the server says of the scheduler. docs/observability.md gives the fields.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::client::Client;

#[derive(Deserialize)]
pub struct Reading {
    #[serde(skip, default = "Instant::now")]
    pub taken: Instant,
    pub pid: u32,
    pub program: String,
    /// The number of goroutines in each state.
    pub goroutines: BTreeMap<String, u64>,
    /// The number of goroutines by what they wait for, or else by state.
    pub statuses: BTreeMap<String, u64>,
    pub threads: u64,
    pub stacks: u64,
    pub counters: Counters,
    /// Bucket `n` counts waits of up to 2ⁿ µs.
    pub latency_buckets: Vec<u64>,
    pub runtimes: Vec<Runtime>,
    pub busiest: Vec<Goroutine>,
    pub busiest_sites: Vec<Site>,
}

#[derive(Deserialize)]
pub struct Counters {
    pub spawned: u64,
    pub switches: u64,
    pub steals: u64,
    pub preemptions: u64,
    pub hand_offs: u64,
    pub deadlocks: u64,
    /// An older program does not count them.
    #[serde(default)]
    pub panics: u64,
}

#[derive(Deserialize)]
pub struct Runtime {
    pub id: u32,
    pub global_queue: u64,
    pub dedicated_threads: u64,
    pub procs: Vec<Proc>,
    pub threads: Vec<Thread>,
}

#[derive(Deserialize)]
pub struct Proc {
    pub state: String,
    pub queue: u64,
    pub switches: u64,
}

#[derive(Deserialize)]
pub struct Thread {
    pub id: i32,
    pub state: String,
    pub proc: Option<usize>,
}

#[derive(Deserialize)]
pub struct Goroutine {
    pub id: u64,
    pub name: Option<String>,
    pub spawned_at: Option<String>,
    pub status: String,
    /// How many CPUs' worth of time it used.
    pub cpu: f64,
}

#[derive(Deserialize)]
pub struct Site {
    pub spawned_at: Option<String>,
    pub cpu: f64,
}

impl Reading {
    /// The server measures CPU time for `window`, and then reads the rest.
    pub fn take(client: &Client, window: Duration) -> Result<Reading> {
        let json = client.get("/debug/gosched/top", &[], window, "application/json")?;
        serde_json::from_slice(&json).with_context(|| {
            format!("cannot understand {}: install the gosched-cli that matches the program's gosched", client.address)
        })
    }
}
