#![forbid(unsafe_code)]

use std::panic::set_hook;

use gosched::debug::whoami;

use crate::named;
use crate::support::Child;

fn panic_in_a_goroutine() {
    assert!(named("par\nser", || panic!("bad input")).join().is_err());
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn the_metrics_count_each_goroutine_that_a_panic_ends() {
    crate::alone_on_both_back_ends(crate::support::procs(2), || {
        panic_in_a_goroutine();
        named("careful", || std::panic::catch_unwind(|| panic!("caught")).unwrap_err()).join().unwrap();
        let group = gosched::sync::Group::<()>::new(&Default::default());
        group.go(|| panic!("in a group"));
        group.context().done().recv().unwrap_err();
        let snapshot = gosched::metrics::snapshot();
        assert_eq!(snapshot.panics, 2);
        #[cfg(feature = "inspect")]
        assert!(snapshot.to_prometheus().contains("\ngosched_panics_total 2\n"));
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_panic_names_its_goroutine_and_where_it_was_spawned() {
    for backend in ["goroutines", "threads"] {
        let stderr = Child::new().env("GOSCHED_BACKEND", backend).run(|| {
            panic_in_a_goroutine();
            assert!(std::thread::spawn(|| panic!("on a thread")).join().is_err());
        });
        let stderr = stderr.assert_success().stderr;
        let start = format!("\ngoroutine 1 \"par\\nser\", spawned at {}:", file!());
        assert!(
            stderr.starts_with(&start) && stderr.contains("bad input") && stderr.contains("on a thread"),
            "{stderr}"
        );
        assert_eq!(stderr.matches(", has panicked:\nthread ").count(), 1, "{stderr}");
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_programs_own_hook_alone_prints_whenever_it_was_set() {
    for when in ["before", "after"] {
        let output = Child::new().env("HOOK", when).run(|| {
            if std::env::var("HOOK").unwrap() == "after" {
                gosched::run(|| ());
            }
            set_hook(Box::new(|_| eprintln!("own hook: {}", whoami().unwrap())));
            panic_in_a_goroutine();
        });
        let stderr = output.assert_success().stderr;
        assert!(stderr.starts_with("own hook: goroutine ") && stderr.lines().count() == 1, "{stderr}");
    }
}

#[gosched::test]
#[should_panic = "on purpose"]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn panics_under_the_harness() {
    panic!("on purpose");
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn the_test_harness_captures_the_name_with_the_message() {
    // Only a thread that std has started inherits the capture.
    let mut command = crate::support::this_program();
    command.args(["panics_under_the_harness", "--show-output"]).env("GOSCHED_BACKEND", "threads");
    let output = crate::support::limited(move || command.env_remove("RUST_TEST_NOCAPTURE").output().unwrap());
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(stdout.contains("goroutine 1 \"main\", spawned at ") && stdout.contains("on purpose"), "{stdout}");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}
