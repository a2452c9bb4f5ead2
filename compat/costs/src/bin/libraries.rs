//! Libraries that keep something for every thread that uses them, and the ways round that.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::{Arc, RwLock};

use arc_swap::ArcSwap;
use compat_costs::{crowd, time};
use tracing::{debug, info, info_span};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

fn main() -> ExitCode {
    compat_costs::main(&[
        ("nothing", |count| crowd(count, |_, park| park(), || ())),
        ("tracing", tracing),
        ("tracing-layers", tracing_layers),
        ("arc-swap", arc_swap),
        ("rwlock", rwlock),
        ("crossbeam-epoch", crossbeam_epoch),
    ])
}

/// Every goroutine logs from two spans of its own, before and after all are alive. The log is standard error.
fn log_from_a_crowd(count: usize) {
    let serve = |number: usize, park: &dyn Fn()| {
        let _connection = info_span!("connection", number).entered();
        let _request = info_span!("request", number).entered();
        info!(number, "before");
        park();
        debug!(number, "after");
    };
    crowd(count, serve, || ());
}

fn tracing(count: usize) {
    fmt().with_env_filter(EnvFilter::from_default_env()).with_writer(std::io::stderr).without_time().init();
    log_from_a_crowd(count);
}

/// With the filter on the layer, and a line for each span that closes.
fn tracing_layers(count: usize) {
    let layer = fmt::layer().with_writer(std::io::stderr).without_time().with_span_events(FmtSpan::CLOSE);
    tracing_subscriber::registry().with(layer.with_filter(EnvFilter::from_default_env())).init();
    log_from_a_crowd(count);
}

/// Every goroutine reads once and parks. Then one more reads and writes.
fn share(count: usize, read: impl Fn() + Sync, write: impl Fn()) {
    let measure = || {
        time("read", 100_000, || (0..100_000).for_each(|_| read()));
        time("write", 200, || (0..200).for_each(|_| write()));
    };
    crowd(count, |_, park| (read(), park()).1, measure);
}

fn arc_swap(count: usize) {
    let shared = ArcSwap::from_pointee(0);
    share(count, || _ = black_box(**shared.load()), || shared.store(Arc::new(1)));
}

fn rwlock(count: usize) {
    let shared = RwLock::new(Arc::new(0));
    share(count, || _ = black_box(shared.read().unwrap().clone()), || *shared.write().unwrap() = Arc::new(1));
}

fn crossbeam_epoch(count: usize) {
    share(count, || drop(crossbeam_epoch::pin()), || crossbeam_epoch::pin().defer(|| ()));
}
