//! Settings from the environment.

use std::process::ExitCode;

use gosched::{Backend, Runtime};

use crate::support::{Child, Output};

/// Runs a program that prints its settings.
fn with(variables: &[(&str, &str)]) -> Output {
    #[gosched::main]
    fn main() {
        println!("procs={} backend={:?}", gosched::procs(), gosched::backend());
    }
    let unset = ["GOSCHED_PROCS", "GOMAXPROCS", "GOSCHED_STACK_SIZE", "GOSCHED_BACKEND"].map(|name| (name, ""));
    let child = unset.iter().chain(variables).fold(Child::new(), |child, (name, value)| child.env(name, value));
    child.run(|| std::process::exit(if main() == ExitCode::SUCCESS { 0 } else { 2 }))
}

#[test]
fn values_are_read_as_people_type_them() {
    for (variables, expected) in [
        (&[("GOSCHED_PROCS", " 3 ")][..], "procs=3 backend=Goroutines"),
        (&[("GOMAXPROCS", "5"), ("GOSCHED_STACK_SIZE", "64 KiB")], "procs=5"),
        (&[("GOSCHED_PROCS", "7"), ("GOMAXPROCS", "nonsense")], "procs=7"),
        (&[("GOSCHED_PROCS", "6"), ("GOSCHED_BACKEND", " Threads")], "procs=6 backend=Threads"),
    ] {
        let output = with(variables).assert_success();
        assert!(output.stdout.contains(expected) && output.stderr.is_empty(), "{}{}", output.stdout, output.stderr);
    }
}

#[test]
fn a_bad_value_names_the_variable_the_value_and_what_is_allowed() {
    for (name, value, allowed) in [
        ("GOSCHED_PROCS", "0", "a whole number from 1 to 4096"),
        ("GOSCHED_STACK_SIZE", "64", "a size from 16 KiB to 4 GiB"),
        ("GOSCHED_BACKEND", "fibers\x1b[2J", "`goroutines` or `threads`"),
    ] {
        let output = with(&[(name, value)]);
        let message = format!("gosched: {name} is {value:?}, but it must be {allowed}");
        assert!(output.status.code() == Some(2) && output.stderr.starts_with(&message), "{}", output.stderr);
    }
}

#[test]
fn a_gomaxprocs_that_go_would_ignore_is_ignored() {
    let unset = with(&[]).assert_success().stdout;
    for value in ["0", "-1", "many", "2.5", "99999999999"] {
        let output = with(&[("GOMAXPROCS", value)]).assert_success();
        assert_eq!((&*output.stdout, &*output.stderr), (&*unset, ""), "{value}");
    }
    let output = with(&[("GOMAXPROCS", "5000"), ("GOSCHED_BACKEND", "threads")]).assert_success();
    assert!(output.stdout.contains("procs=4096"), "{}", output.stdout);
}

#[test]
fn the_builder_wins_over_the_environment() {
    let child = Child::new().env("GOSCHED_PROCS", "bad").env("GOSCHED_STACK_SIZE", "bad");
    let settings = Runtime::builder().procs(3).stack_size(1 << 16);
    child.run(|| assert_eq!(settings.build().unwrap().run(gosched::procs), 3)).assert_success();
}

#[test]
fn the_p_count_follows_the_affinity_mask_unless_it_is_set() {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let child = Child::new().env("GOSCHED_PROCS", "").env("GOMAXPROCS", "").env("GOSCHED_BACKEND", "goroutines");
    let output = child.run(|| {
        let mut one = CpuSet::new();
        let (following, set) = (Runtime::new().unwrap(), Runtime::builder().procs(3).build().unwrap());
        let (allowed, at_first) = (sched_getaffinity(None).unwrap(), following.run(gosched::procs));
        one.set((0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu)).unwrap());
        sched_setaffinity(Some(rustix::process::getpid()), &one).unwrap();
        assert_eq!(Runtime::new().unwrap().run(gosched::procs), at_first, "only the main thread is pinned");
        for (mask, procs) in [(one, 1), (allowed, at_first)] {
            // As `taskset --all-tasks` does. A thread may have ended since it was listed.
            for thread in crate::support::threads_named("") {
                _ = sched_setaffinity(rustix::process::Pid::from_raw(thread), &mask);
            }
            crate::support::eventually(|| following.run(gosched::procs) == procs);
        }
        assert_eq!((set.run(gosched::procs), gosched::backend()), (3, Backend::Goroutines));
    });
    output.assert_success();
}
