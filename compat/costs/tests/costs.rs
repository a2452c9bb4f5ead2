//! Allocators and `tracing` at scale, in programs built with fat LTO. Times are left to `measure`.

use std::collections::HashMap;
use std::process::Command;

const GLIBC: &str = env!("CARGO_BIN_EXE_glibc");
const MIMALLOC: &str = env!("CARGO_BIN_EXE_mimalloc");
const JEMALLOC: &str = env!("CARGO_BIN_EXE_jemalloc");
const MIMALLOC_PER_THREAD: &str = env!("CARGO_BIN_EXE_mimalloc_per_thread");
const JEMALLOC_PER_THREAD: &str = env!("CARGO_BIN_EXE_jemalloc_per_thread");
const LIBRARIES: &str = env!("CARGO_BIN_EXE_libraries");
const TLS: &str = env!("CARGO_BIN_EXE_tls");

const PAGE: f64 = 4096.0;

struct Run {
    figures: HashMap<String, f64>,
    log: String,
}

/// The programs limit their own time.
fn run(program: &str, measurement: &str, count: usize, log_filter: &str) -> Run {
    let mut command = Command::new(program);
    command.args([measurement, &count.to_string()]).env("RUST_LOG", log_filter).env("GOSCHED_BACKEND", "goroutines");
    let output = command.output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{program} ended with {}: {:?}", output.status, log.lines().last());
    let figure = |line: &str| line.split_once(' ').map(|(name, value)| (name.into(), value.parse().unwrap())).unwrap();
    Run { figures: String::from_utf8(output.stdout).unwrap().lines().map(figure).collect(), log }
}

fn bytes_each(program: &str) -> f64 {
    run(program, "memory", 20_000, "").figures["bytes_each"]
}

#[test]
fn goroutines_allocate_yield_and_free_in_flat_memory() {
    // Unwrapped, each goroutine's heap grows to megabytes, and many would hide a leak.
    let bare = [MIMALLOC, JEMALLOC].map(|program| (program, 16));
    for (program, count) in [GLIBC, MIMALLOC_PER_THREAD, JEMALLOC_PER_THREAD].map(|p| (p, 200)).into_iter().chain(bare)
    {
        let figures = run(program, "churn", count, "").figures;
        // The last ten waves allocate about a gigabyte, and caches are still filling.
        let (halfway, end) = (figures["bytes_after_10_waves"], figures["bytes_after_20_waves"]);
        // More stacks come into use until each of the four Ps keeps its 64 free ones. Unwrapped, each brings a heap.
        let stacks = [10, 20].map(|waves| figures[&format!("stacks_after_{waves}_waves")]);
        assert!(stacks[1] <= (count + 4 * 64 + 32) as f64, "{program} has {stacks:?} stacks");
        let heaps = if bare.contains(&(program, count)) { (stacks[1] / stacks[0]).max(1.0) } else { 1.0 };
        assert!(end / heaps < 1.5 * halfway + 32e6, "{program} grew from {halfway} to {end} bytes");
    }
}

#[test]
fn mimalloc_in_per_thread_adds_under_a_kilobyte_a_goroutine() {
    assert!(bytes_each(MIMALLOC_PER_THREAD) < bytes_each(GLIBC) + 1000.0);
}

/// The linker puts jemalloc's thread-local in every goroutine, used or not, and that can cost a page.
#[test]
fn jemalloc_in_per_thread_adds_only_its_thread_local() {
    assert!(bytes_each(JEMALLOC_PER_THREAD) < bytes_each(GLIBC) + PAGE + 1000.0);
}

#[test]
fn an_idle_rustls_connection_takes_23_kb() {
    let bytes = run(TLS, "idle", 400, "").figures["bytes_each"];
    assert!(bytes <= 23_000.0, "{bytes}");
}

/// Checks that the log has exactly these lines for each of `count` goroutines, in this order, with `N` for its number.
fn assert_logged(log: &str, count: usize, lines: &[&str]) {
    let mut seen = vec![0; count];
    for line in log.lines() {
        let digits = line.split_once("number=").unwrap().1.split(|c: char| !c.is_ascii_digit()).next().unwrap();
        let seen = &mut seen[digits.parse::<usize>().unwrap()];
        assert_eq!(line.trim_start(), lines[*seen].replace("=N", &format!("={digits}")));
        *seen += 1;
    }
    assert!(seen.iter().all(|&seen| seen == lines.len()));
}

const BEFORE: &str = "INFO connection{number=N}:request{number=N}: libraries: before number=N";
const AFTER: &str = "DEBUG connection{number=N}:request{number=N}: libraries: after number=N";

#[test]
fn tracing_logs_a_hundred_thousand_live_goroutines_each_in_its_own_spans() {
    let traced = run(LIBRARIES, "tracing", 100_000, "info,[request]=debug");
    assert_logged(&traced.log, 100_000, &[BEFORE, AFTER]);
    let untraced = run(LIBRARIES, "nothing", 100_000, "");
    assert!(traced.figures["bytes_each"] < untraced.figures["bytes_each"] + 3.0 * PAGE);
}

#[test]
fn a_filter_on_one_layer_applies_and_every_span_closes() {
    let closes = [
        "INFO connection{number=N}:request{number=N}: libraries: close",
        "INFO connection{number=N}: libraries: close",
    ];
    assert_logged(&run(LIBRARIES, "tracing-layers", 10_000, "info").log, 10_000, &[BEFORE, closes[0], closes[1]]);
}

#[test]
fn a_filter_on_a_spans_field_singles_out_one_goroutine() {
    let log = run(LIBRARIES, "tracing", 10_000, "info,[request{number=9000}]=debug").log;
    assert_eq!(Vec::from_iter(log.lines().filter(|line| line.contains("after"))), [AFTER.replace("=N", "=9000")]);
}
