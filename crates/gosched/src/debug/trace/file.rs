//! Opening the file that `GOSCHED_TRACE` names. Children inherit the variable, so several processes may want it.

#![forbid(unsafe_code)]

use std::fs::{File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::sys::text::report;

/// Opens a file for this process's trace. It replaces the trace of an earlier run, but never that of a process which
/// has run at the same time: then it takes a name with the process id in it. None for a stream that is taken.
pub(in crate::debug) fn open_file(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().append(true).create(true).open(path)?;
    // The lock lasts until this process ends. On a file system without locks, the file's age must do.
    let is_locked = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    let metadata = file.metadata()?;
    if !metadata.is_file() || is_already_open(&metadata) {
        if is_locked {
            report(format_args!("another process is tracing to {path:?}, so this one is not traced"));
            return Ok(None);
        }
        return Ok(Some(file));
    }
    if !is_locked && !was_written_since_we_started(&metadata) {
        file.set_len(0)?;
        return Ok(Some(file));
    }
    let mut extension = std::ffi::OsString::from(std::process::id().to_string());
    if let Some(old) = path.extension() {
        extension.push(".");
        extension.push(old);
    }
    let own_path = path.with_extension(extension);
    report(format_args!("{path:?} holds another process's trace, so this one's goes to {own_path:?}"));
    open_file(&own_path)
}

/// Whether the process has the file open beside our own descriptor, as with `/dev/stdout` and `>> log`. Then whoever
/// opened it has chosen whether to keep its contents.
fn is_already_open(file: &Metadata) -> bool {
    let descriptors = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let is_for_writing = |entry: &std::fs::DirEntry| entry.metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
    let opened = descriptors.filter(is_for_writing).filter_map(|entry| entry.path().metadata().ok());
    opened.filter(|other| (other.dev(), other.ino()) == (file.dev(), file.ino())).count() > 1
}

/// Whether the file is newer than this process. That is true of the trace
/// of a parent that has since ended, or that has become this program by `exec`.
fn was_written_since_we_started(file: &Metadata) -> bool {
    let file_age = file.modified().ok().and_then(|time| time.elapsed().ok());
    file.len() > 0 && file_age.zip(process_age()).is_some_and(|(file_age, process_age)| file_age < process_age)
}

/// Rounded down to the kernel's clock tick.
fn process_age() -> Option<Duration> {
    let stat = std::fs::read("/proc/self/stat").ok()?;
    // The start is the twentieth field after the name, which is in brackets and may itself hold one.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let ticks: u64 = fields.split_ascii_whitespace().nth(19)?.parse().ok()?;
    let started = Duration::from_millis((ticks + 1) * 1000 / rustix::param::clock_ticks_per_second());
    Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?.checked_sub(started)
}
