use super::*;
use rustix::fs::{CWD, mkdirat, mkfifoat, openat};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

/// Runs the program in a goroutine, and returns its status, its `out` and its complaints.
fn run_into<W: Write + Send + 'static>(roots: &[&Path], mut out: W) -> (ExitCode, W, String) {
    let (roots, (finish, finished)) = (roots.iter().map(PathBuf::from).collect(), mpsc::channel());
    go(move || {
        let mut errors = Vec::new();
        let status = hash_tree(roots, &mut out, &mut errors);
        finish.send((status, out, String::from_utf8(errors).unwrap())).unwrap();
    });
    finished.recv_timeout(Duration::from_secs(60)).expect("hash_tree hung or panicked")
}

fn run(roots: &[&Path]) -> (ExitCode, Vec<u8>, String) {
    run_into(roots, Vec::new())
}

fn sha256sum(files: &[PathBuf]) -> Vec<u8> {
    let output = Command::new("sha256sum").args(files).output().unwrap();
    assert!(output.status.success());
    output.stdout
}

fn write(path: PathBuf, contents: impl AsRef<[u8]>) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    path
}

#[test]
fn odd_names_and_sizes_give_the_lines_of_sha256sum() {
    let dir = tempfile::tempdir().unwrap();
    let names: [&[u8]; 10] = [
        b" space ",
        b"*star",
        b"-",
        b".hidden",
        br"back\slash",
        "caf\u{e9}".as_bytes(),
        b"new\nline/inside",
        b"return\r",
        b"tab\t'\"",
        b"\xff\xfe not UTF-8",
    ];
    let create = |(k, name)| write(dir.path().join(OsStr::from_bytes(name)), vec![k as u8; k * 30_001]);
    let files: Vec<_> = names.into_iter().enumerate().map(create).collect();
    assert_eq!(run(&[dir.path()]), (ExitCode::SUCCESS, sha256sum(&files), String::new()));
}

#[test]
fn more_files_than_the_lookahead_come_out_in_order() {
    let dir = tempfile::tempdir().unwrap();
    let files: Vec<_> =
        (0..LOOKAHEAD + 100).map(|k| write(dir.path().join(format!("{k:05}")), k.to_string())).collect();
    assert_eq!(run(&[dir.path()]), (ExitCode::SUCCESS, sha256sum(&files), String::new()));
}

#[test]
fn links_and_fifos_count_only_where_they_are_named() {
    let dir = tempfile::tempdir().unwrap();
    let [cycle, link, fifo] = ["cycle", "link", "fifo"].map(|name| dir.path().join(name));
    let file = write(dir.path().join("file"), "text");
    symlink(".", &cycle).unwrap();
    symlink("file", &link).unwrap();
    symlink("nothing", dir.path().join("dangling")).unwrap();
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    assert_eq!(run(&[dir.path()]), (ExitCode::SUCCESS, sha256sum(&[file]), String::new()));

    let complaint = format!("hash_tree: {}: not a regular file\n", fifo.display());
    let lines = sha256sum(&[cycle.join("file"), link.clone()]);
    assert_eq!(run(&[&fifo, &cycle, &link]), (ExitCode::FAILURE, lines, complaint));
}

#[test]
fn unreadable_files_and_directories_are_reported_and_the_rest_go_on() {
    // Permissions do not stop root, but a path longer than PATH_MAX stops everyone.
    let dir = tempfile::tempdir().unwrap();
    let mut deep = dir.path().join("m");
    while deep.as_os_str().len() < 3900 {
        deep.push("m".repeat(100));
    }
    let files = [dir.path().join("a"), deep.join("z"), dir.path().join("z")].map(|path| write(path, "text"));
    let (parent, subdirectory, file) = (File::open(&deep).unwrap(), "d".repeat(250), "f".repeat(250));
    mkdirat(&parent, &subdirectory, Mode::RWXU).unwrap();
    openat(&parent, &file, OFlags::CREATE | OFlags::CLOEXEC, Mode::RWXU).unwrap();

    let missing = dir.path().join("missing");
    let (status, out, errors) = run(&[&missing, dir.path()]);
    assert_eq!((status, out), (ExitCode::FAILURE, sha256sum(&files)));
    let reported: Vec<_> = errors.lines().map(|line| Path::new(line.split(": ").nth(1).unwrap())).collect();
    assert_eq!(reported, [missing, deep.join(subdirectory), deep.join(file)]);
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_a_full_disk_loudly() {
    let dir = tempfile::tempdir().unwrap();
    write(dir.path().join("file"), "text");
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let (status, _, errors) = run_into(&[dir.path()], writer);
    assert_eq!((status, errors.as_str()), (ExitCode::SUCCESS, ""));

    let full = BufWriter::new(File::options().write(true).open("/dev/full").unwrap());
    let (status, _, errors) = run_into(&[dir.path()], full);
    assert_eq!(status, ExitCode::FAILURE);
    assert!(errors.starts_with("hash_tree: write error: No space left"), "{errors}");
}
