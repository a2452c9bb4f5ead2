//! The JSON for a live view. `docs/observability.md` gives its fields.

#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::debug::{Dump, ProfileKind, Profiler};
use crate::metrics::{self, Goroutines, RuntimeSnapshot, Snapshot};

/// How many of the busiest are given.
const BUSIEST: usize = 50;

/// Measures CPU time while `wait` runs, and then reads everything else.
pub(super) fn measure(wait: impl FnOnce()) -> io::Result<Value> {
    let profiler = Profiler::start(ProfileKind::Cpu)?;
    let start = Instant::now();
    wait();
    let window = start.elapsed();
    let mut busy = Vec::from_iter(profiler.collect().goroutines);
    // The snapshot comes first, because the dump disturbs the Ps.
    let snapshot = metrics::snapshot();
    let dump = Dump::take(false, None);
    let fraction = |time: Duration| time.as_secs_f64() / window.as_secs_f64().max(1e-3);
    let mut statuses = BTreeMap::<_, usize>::new();
    let mut sites = BTreeMap::<_, Duration>::new();
    for goroutine in dump.goroutines().iter() {
        *statuses.entry(goroutine.status()).or_default() += 1;
    }
    for (_, (labels, time)) in busy.iter() {
        *sites.entry(labels.site).or_default() += *time;
    }
    let mut sites = Vec::from_iter(sites);
    sites.sort_by_key(|&(_, time)| Reverse(time));
    busy.sort_by_key(|&(id, (_, time))| (Reverse(time), id));
    let busiest = busy.iter().take(BUSIEST).map(|(id, (labels, time))| {
        let status = dump.get(crate::GoroutineId::from_u64(*id)).map_or("ended", |goroutine| goroutine.status());
        let site = labels.site.map(ToString::to_string);
        json!({ "id": id, "name": labels.name, "spawned_at": site, "status": status, "cpu": fraction(*time) })
    });
    let busiest_sites = sites.iter().take(BUSIEST);
    let busiest_sites = busiest_sites
        .map(|(site, time)| json!({ "spawned_at": site.map(ToString::to_string), "cpu": fraction(*time) }));
    Ok(json!({
        "pid": std::process::id(),
        "program": std::env::args_os().next().unwrap_or_default().to_string_lossy(),
        "seconds": window.as_secs_f64(),
        "goroutines": goroutines(snapshot.goroutines),
        "statuses": statuses,
        "threads": snapshot.threads,
        "stacks": snapshot.stacks,
        "stack_bytes": snapshot.stack_bytes,
        "counters": counters(&snapshot),
        "latency_buckets": Vec::from_iter(snapshot.scheduling_latency.buckets().map(|(_, count)| count)),
        "runtimes": Vec::from_iter(snapshot.runtimes.iter().map(runtime)),
        "busiest": Vec::from_iter(busiest),
        "busiest_sites": Vec::from_iter(busiest_sites),
    }))
}

fn goroutines(goroutines: Goroutines) -> Value {
    Value::from_iter(goroutines.by_state())
}

fn counters(snapshot: &Snapshot) -> Value {
    json!({
        "spawned": snapshot.spawned,
        "switches": snapshot.switches,
        "steals": snapshot.steals,
        "preemptions": snapshot.preemptions,
        "hand_offs": snapshot.hand_offs,
        "deadlocks": snapshot.deadlocks,
        "panics": snapshot.panics,
    })
}

fn runtime(runtime: &RuntimeSnapshot) -> Value {
    let procs = runtime
        .procs
        .iter()
        .map(|p| json!({ "state": p.state.name(), "thread": p.thread, "queue": p.queue, "switches": p.switches }));
    let threads = runtime.threads.iter().map(|m| json!({ "id": m.id, "state": m.state.name(), "proc": m.proc }));
    json!({
        "id": runtime.id,
        "goroutines": goroutines(runtime.goroutines),
        "global_queue": runtime.global_queue,
        "dedicated_threads": runtime.dedicated_threads,
        "procs": Vec::from_iter(procs),
        "threads": Vec::from_iter(threads),
    })
}
