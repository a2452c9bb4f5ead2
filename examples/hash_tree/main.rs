//! Prints the SHA-256 of every file under some directories, as `sha256sum` would, with one goroutine a file.
//!
//! `cargo run --release --example hash_tree -- /usr/share`

#[cfg(test)]
mod tests;

use gosched::chan::{self, Sender};
use gosched::{JoinHandle, go};
use rustix::fs::{Mode, OFlags};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use walkdir::WalkDir;

const USAGE: &str = "usage: hash_tree [--] [PATH]...
Prints the SHA-256 of each regular file under each PATH (default: .), in the format of sha256sum.
Symbolic links are followed only where they are a PATH themselves.";

/// How many files may be open at once.
const OPEN_FILES: usize = 16;

/// How many files may be hashed ahead of the one that is to be printed next.
const LOOKAHEAD: usize = 4096;

/// A file, and the goroutine that finds its hash or the reason why it has none.
type Job = (PathBuf, JoinHandle<io::Result<String>>);

#[gosched::main]
fn main() -> ExitCode {
    let mut args: Vec<_> = std::env::args_os().skip(1).collect();
    match args.first().and_then(|arg| arg.to_str()) {
        Some("--") => drop(args.remove(0)),
        Some("-h" | "--help") => {
            println!("{USAGE}");
            return ExitCode::SUCCESS;
        }
        _ => {}
    }
    let roots = if args.is_empty() { vec![".".into()] } else { args.into_iter().map(PathBuf::from).collect() };
    // Someone at a terminal wants each line as soon as it is known.
    let buffer = if io::stdout().is_terminal() { 0 } else { 64 << 10 };
    hash_tree(roots, BufWriter::with_capacity(buffer, io::stdout().lock()), io::stderr())
}

/// Writes a line to `out` for each file, in the order of their names, and to `errors` for each failure.
fn hash_tree(roots: Vec<PathBuf>, mut out: impl Write, mut errors: impl Write) -> ExitCode {
    let (job, jobs) = chan::bounded(LOOKAHEAD);
    go(move || walk(&roots, &job));

    let mut status = ExitCode::SUCCESS;
    let mut report = |what: &[u8], error: io::Error| {
        status = ExitCode::FAILURE;
        // If this fails too, only the status is left to say it with.
        let _ = errors.write_all(&[b"hash_tree: ", what, format!(": {error}\n").as_bytes()].concat());
    };
    let written = jobs.iter().try_for_each(|(path, hashing): Job| match hashing.join().expect("hashing panicked") {
        Ok(hash) => out.write_all(&line(&hash, &path)),
        Err(error) => {
            report(&escape(&path), error);
            Ok(())
        }
    });
    match written.and_then(|()| out.flush()) {
        // A reader such as `head` closes the pipe when it has seen enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => report(b"write error", error),
        _ => {}
    }
    status
}

/// Starts a goroutine for each file, until there are no more or nobody takes the jobs.
fn walk(roots: &[PathBuf], jobs: &Sender<Job>) {
    // A channel as a semaphore: it holds one message for each open file.
    let (opened, closed) = chan::bounded(OPEN_FILES);
    for root in roots {
        for entry in WalkDir::new(root).sort_by_file_name() {
            let (path, flags) = match entry {
                Ok(entry) if entry.depth() == 0 && !root.is_dir() => (entry.into_path(), Ok(OFlags::empty())),
                Ok(entry) if entry.file_type().is_file() => (entry.into_path(), Ok(OFlags::NOFOLLOW)),
                Ok(_) => continue,
                Err(error) => {
                    let path = error.path().unwrap_or(root).to_owned();
                    (path, Err(error.into_io_error().expect("only following links can find a loop")))
                }
            };
            opened.send(()).expect("`closed` is still here");
            let (file, closed) = (path.clone(), closed.clone());
            let hashing = go(move || {
                let hash = flags.and_then(|flags| hash_file(&file, flags));
                closed.recv().expect("this file's message is still there");
                hash
            });
            if jobs.send((path, hashing)).is_err() {
                return;
            }
        }
    }
}

fn hash_file(path: &Path, flags: OFlags) -> io::Result<String> {
    // The name may stand for a FIFO by now, and a plain open would then wait for a writer.
    let flags = flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut hasher = Sha256::new();
    io::copy(&mut BufReader::with_capacity(64 << 10, file), &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}

/// `sha256sum`'s line, which starts with a backslash if the name had to be escaped.
fn line(hash: &str, path: &Path) -> Vec<u8> {
    let name = escape(path);
    let mark: &[u8] = if name.contains(&b'\\') { b"\\" } else { b"" };
    [mark, hash.as_bytes(), b"  ", &name, b"\n"].concat()
}

fn escape(path: &Path) -> Vec<u8> {
    let mut name = Vec::new();
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b'\\' => name.extend(br"\\"),
            b'\n' => name.extend(br"\n"),
            b'\r' => name.extend(br"\r"),
            _ => name.push(byte),
        }
    }
    name
}
