//! The runtime's own counts, for `run.py cores`. With `BENCH_COUNTS` set they are printed as a line of JSON for each
//! line of standard input, and at the end.

use gosched::metrics;

pub fn are_wanted() -> bool {
    std::env::var_os("BENCH_COUNTS").is_some()
}

pub fn print_when_asked() {
    std::thread::spawn(|| std::io::stdin().lines().map_while(Result::ok).for_each(|_| print()));
}

pub fn print() {
    let now = metrics::snapshot();
    let others = [
        ("switches", now.switches),
        ("hand_offs", now.hand_offs),
        ("guard_moves", now.guard_moves),
        ("limited_ns", now.time_limited.as_nanos() as u64),
    ];
    let counts = now.shared.by_kind().chain(others).map(|(name, count)| format!(r#""{name}":{count}"#));
    let rounds =
        now.monitor_rounds.buckets().map(|(bound, count)| format!(r#""rounds:{}":{count}"#, bound.as_micros()));
    println!("{{{}}}", counts.chain(rounds).collect::<Vec<_>>().join(","));
}
