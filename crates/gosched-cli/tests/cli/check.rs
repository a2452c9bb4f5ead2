//! `gosched check`, in projects that the tests lay out.

use std::fs;

use tempfile::TempDir;

use super::*;

const REGISTRY: &str = "source = \"registry+https://github.com/rust-lang/crates.io-index\"";

fn package(name: &str, source: &str, dependencies: &[&str]) -> String {
    format!("[[package]]\nname = {name:?}\nversion = \"0.1.7\"\n{source}\ndependencies = {dependencies:?}\n")
}

/// A workspace with one member, `app`.
fn workspace(packages: &[String]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("app/src")).unwrap();
    fs::write(root.path().join("Cargo.toml"), "[workspace]\nmembers = [\"app\"]\n").unwrap();
    fs::write(root.path().join("app/Cargo.toml"), "[package]\nname = \"app\"\n").unwrap();
    fs::write(root.path().join("Cargo.lock"), format!("version = 4\n{}", packages.concat())).unwrap();
    root
}

/// Whether it passed, and all that it said, when run in a subfolder.
fn check(root: &TempDir) -> (bool, String) {
    let output = gosched(&root.path().join("app/src"), &["check"]);
    let said = only_text([output.stdout, output.stderr].concat());
    assert!(said.contains("This host:"), "{said}");
    (output.status.success(), said)
}

#[test]
fn the_slab_fails_the_check_until_the_stand_in_is_in_force() {
    let subscriber = package("tracing-subscriber", REGISTRY, &["sharded-slab 0.1.7"]);
    let with_slab =
        |source, dependency| workspace(&[subscriber.clone(), package("sharded-slab", source, &[dependency])]);
    let root = with_slab(REGISTRY, "lazy_static");
    let (passed, said) = check(&root);
    assert!(!passed && said.contains("error: sharded-slab (used by tracing-subscriber)"), "{said}");
    assert!(said.contains("[patch.crates-io]"), "{said}");

    fs::write(root.path().join("Cargo.toml"), "[workspace]\n[patch.crates-io]\nsharded-slab.path = \"x\"").unwrap();
    let (passed, said) = check(&root);
    assert!(!passed && said.contains("cargo update sharded-slab"), "{said}");

    assert!(!check(&with_slab("", "lazy_static")).0);
    for source in ["", "source = \"git+file:///gosched#0\""] {
        let (passed, said) = check(&with_slab(source, "boxcar"));
        assert!(passed && said.contains("Cargo.lock: nothing to mend"), "{said}");
    }
}

#[test]
fn crates_that_visit_every_thread_are_named_with_their_users_but_rayon_is_not() {
    let pair = |user, name| [package(user, REGISTRY, &[name]), package(name, REGISTRY, &[])].concat();
    let pairs = [("log4rs", "arc-swap"), ("moka", "crossbeam-epoch"), ("papaya", "seize")];
    let (passed, said) = check(&workspace(&pairs.map(|(user, name)| pair(user, name))));
    for (user, name) in pairs {
        assert!(passed && said.contains(&format!("warning: {name} (used by {user})")), "{said}");
    }
    assert!(!check(&workspace(&[pair("crossbeam-deque", "crossbeam-epoch")])).1.contains("crossbeam"));
}

#[test]
fn an_allocator_is_named_with_its_line_until_it_is_wrapped() {
    let root = workspace(&[package("mimalloc", REGISTRY, &[])]);
    assert!(check(&root).1.contains("If it is the global allocator"));
    let main = root.path().join("app/src/main.rs");
    fs::write(&main, "\n#[global_allocator]\n// Not PerThread;\nstatic A: MiMalloc = MiMalloc;").unwrap();
    assert!(check(&root).1.contains("app/src/main.rs:2"));
    fs::write(&main, "#[global_allocator]\nstatic A: PerThread<MiMalloc> =\n    PerThread::new(MiMalloc);").unwrap();
    assert!(!check(&root).1.contains("mimalloc"));
}

#[test]
fn a_missing_or_broken_lock_file_is_an_error_that_says_what_to_do() {
    let root = workspace(&[]);
    let lock = root.path().join("Cargo.lock");
    let broken = [("", "lists no packages"), ("version = 4\n<<<<<<< HEAD\n", "line 2"), ("[[package]]\n", "`name`")];
    for (text, reason) in broken {
        fs::write(&lock, text).unwrap();
        let (passed, said) = check(&root);
        assert!(!passed && said.contains(reason) && said.contains("cargo generate-lockfile"), "{said}");
    }
    fs::remove_file(lock).unwrap();
    let (passed, said) = check(&root);
    assert!(!passed && said.contains("has no Cargo.lock"), "{said}");
}

#[test]
fn the_shells_limit_on_descriptors_is_read() {
    let root = workspace(&[package("app", "", &[])]);
    let mut shell = Command::new("sh");
    shell.args(["-c", "ulimit -Sn 200; exec \"$0\" check", env!("CARGO_BIN_EXE_gosched")]).current_dir(root.path());
    assert!(printed(shell.output().unwrap()).contains("may open 200 descriptors"));
}
