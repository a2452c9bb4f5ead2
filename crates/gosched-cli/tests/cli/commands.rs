use std::fs;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use gosched::Builder;

use super::*;

/// Calls `f` while a goroutine with an awkward name keeps a CPU busy.
fn while_spinning<T>(f: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    gosched::scope(|scope| {
        Builder::new().name(AWKWARD_NAME).go_scoped(scope, || known_hot_function(&done)).unwrap();
        let result = f();
        done.store(true, Relaxed);
        result
    })
}

#[inline(never)]
fn known_hot_function(done: &AtomicBool) {
    let start = Instant::now();
    while !done.load(Relaxed) && start.elapsed() < TIME_LIMIT {
        for step in 0..100_000 {
            black_box(step);
        }
    }
}

#[test]
fn every_form_of_address_reaches_the_server() {
    let address = program();
    let port = address.rsplit(':').next().unwrap();
    let url = format!("http://{address}/debug/pprof/");
    let dumps = while_spinning(|| {
        let forms = [port, &format!(":{port}"), &address, &url];
        let from_variable = command().arg("dump").env("GOSCHED_DEBUG_ADDR", format!(" 0.0.0.0:{port} ")).output();
        // The argument wins.
        let given = forms.map(|form| command().args(["dump", form]).env("GOSCHED_DEBUG_ADDR", "99999").output());
        given.into_iter().chain([from_variable])
    });
    for dump in dumps.map(Result::unwrap).map(printed) {
        assert!(dump.contains(&format!("{AWKWARD_NAME:?}")), "{dump}");
    }
}

#[test]
fn a_profile_shows_the_hot_function_under_its_goroutines_name() {
    let (address, directory) = (program(), tempfile::tempdir().unwrap());
    let table = printed(while_spinning(|| gosched(directory.path(), &["profile", &address, "-s", "1s", "--by-name"])));
    assert!(table.lines().nth(1).unwrap().contains("known_hot_function"), "{table}");
    let svg = only_text(fs::read(directory.path().join("cpu.svg")).unwrap());
    assert!(svg.contains("known_hot_function ("));
    assert!(svg.contains("<title>“&lt;/title&gt;&lt;script&gt;\\u{1b}]0,x\\u{7}\\u{9b},\\n 7” ("));
    assert!(!svg.contains("<script>"));
}

#[test]
fn a_goroutine_profile_counts_and_can_be_kept_in_pprofs_format() {
    let (address, directory) = (program(), tempfile::tempdir().unwrap());
    let profile = |file| gosched(directory.path(), &["profile", &address, "--kind", "goroutine", "-o", file]);
    let [table, _] = while_spinning(|| ["all.svg", "all.pprof"].map(profile)).map(printed);
    assert!(table.starts_with("Goroutines: 1\n"), "{table}");
    assert!(fs::read_to_string(directory.path().join("all.svg")).unwrap().contains("all (1 goroutines, 100%)"));
    assert!(fs::read(directory.path().join("all.pprof")).unwrap().starts_with(b"\x1f\x8b"));
}

#[test]
fn an_empty_profile_says_so_and_writes_nothing() {
    let (address, directory) = (program(), tempfile::tempdir().unwrap());
    let complaint = complaint(gosched(directory.path(), &["profile", &address, "-k", "mutex", "-s", "0.2"]));
    assert!(complaint.contains("no goroutine waited for a lock in 200ms"), "{complaint}");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn a_trace_holds_the_goroutines_that_ran() {
    let (address, directory) = (program(), tempfile::tempdir().unwrap());
    let output = thread::scope(|scope| {
        let tracing = scope.spawn(|| gosched(directory.path(), &["trace", &address]));
        while !tracing.is_finished() {
            Builder::new().name("traced").go(|| gosched::sleep(Duration::from_millis(1))).unwrap().join().unwrap();
        }
        tracing.join().unwrap()
    });
    assert!(printed(output).starts_with("Wrote trace.pftrace"));
    let trace = fs::read(directory.path().join("trace.pftrace")).unwrap();
    assert!(trace.windows(6).any(|bytes| bytes == b"traced"));
}

#[test]
fn top_prints_once_into_a_pipe_and_names_the_busiest_goroutine() {
    let address = program();
    let view = printed(while_spinning(|| command().args(["top", &address]).output().unwrap()));
    assert!(view.lines().nth(1).unwrap().split_whitespace().take(2).eq(["Goroutines", "1"]), "{view}");
    let busiest = view.lines().skip_while(|line| !line.contains("CPU  Goroutine")).nth(1).unwrap();
    assert!(busiest.contains("</title><script>"), "{view}");
}

#[test]
fn stuck_groups_the_waits_that_have_lasted_long_enough() {
    let address = program();
    let (open, jobs) = gosched::chan::bounded::<()>(0);
    let workers = [jobs.clone(), jobs].map(|jobs| Builder::new().name("idle").go(move || jobs.recv()).unwrap());
    let stuck = |seconds| printed(gosched(Path::new("."), &["stuck", &address, "--seconds", seconds]));
    let start = Instant::now();
    while !stuck("50ms").contains("2 goroutines [chan receive") {
        assert!(start.elapsed() < TIME_LIMIT);
    }
    assert!(stuck("5m").starts_with("0 of "));
    drop(open);
    assert!(workers.into_iter().all(|worker| worker.join().is_ok()));
}

#[test]
fn top_shows_that_a_goroutine_has_panicked() {
    let address = program();
    gosched::go(|| std::panic::resume_unwind(Box::new(()))).join().unwrap_err();
    let view = printed(gosched(Path::new("."), &["top", &address, "--once", "--interval", "50ms"]));
    assert!(view.lines().any(|line| line.starts_with("Panics")), "{view}");
}
