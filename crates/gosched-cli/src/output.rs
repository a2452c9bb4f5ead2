//! Where a result goes. A file is replaced only by a whole result.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::text;

pub enum Output {
    Standard,
    /// A pipe, a device, or a file that the shell has opened for us. It is added to, and never replaced.
    Stream(File),
    File(PathBuf),
}

impl Output {
    /// Fails now, and not after a long recording, if `path` cannot be written. `-` is standard output.
    pub fn check(path: &Path) -> Result<Output> {
        Output::open(path).with_context(|| format!("cannot write {}; choose another file with -o", path.display()))
    }

    /// Checks `path` as [`check`](Self::check) does, and also refuses a terminal.
    pub fn check_binary(path: &Path) -> Result<Output> {
        let output = Output::check(path)?;
        let is_terminal = match &output {
            Output::Standard => io::stdout().is_terminal(),
            Output::Stream(stream) => stream.is_terminal(),
            Output::File(_) => false,
        };
        ensure!(!is_terminal, "this output is not for a terminal: redirect it, or name a file with -o");
        Ok(output)
    }

    fn open(path: &Path) -> io::Result<Output> {
        if path == Path::new("-") {
            return Ok(Output::Standard);
        }
        if let Ok(named) = fs::metadata(path) {
            if copy_if_same(io::stdout(), &named).is_some() {
                return Ok(Output::Standard);
            }
            if let Some(stream) = copy_if_same(io::stderr(), &named) {
                return Ok(Output::Stream(stream));
            }
        }
        let path = match File::options().append(true).open(path) {
            Ok(file) => {
                let target = follow_links(path)?;
                if !file.metadata()?.is_file() || is_descriptor(&target) {
                    return Ok(Output::Stream(file));
                }
                target
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.to_string_lossy().ends_with('/') => {
                follow_links(path)?
            }
            Err(error) => return Err(error),
        };
        temporary_beside(&path).map_err(|error| error.kind())?;
        Ok(Output::File(path))
    }

    pub fn write(self, bytes: &[u8]) -> Result<()> {
        match self {
            Output::Standard => print(bytes),
            Output::Stream(stream) => send(stream, bytes).context("cannot write the output"),
            Output::File(path) => replace(&path, bytes).with_context(|| format!("cannot write {}", path.display())),
        }
    }

    /// Writes the bytes and, if that was to a file, prints `summary` and how to open it.
    pub fn deliver(self, bytes: &[u8], summary: &str, how: &str) -> Result<()> {
        let Output::File(path) = &self else { return self.write(bytes) };
        let shown = path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path);
        let message = format!("{summary}Wrote {}: open it {how}.\n", text::line(&shown.to_string_lossy()));
        self.write(bytes)?;
        print(message.as_bytes())
    }
}

pub fn print(bytes: &[u8]) -> Result<()> {
    send(io::stdout(), bytes).context("cannot write to standard output")
}

/// Writes all the bytes. A broken pipe is no error: a reader such as `head` may leave when it has seen enough.
fn send(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// A second descriptor for `stream`, if that is open on the file `named`.
fn copy_if_same(stream: impl AsFd, named: &fs::Metadata) -> Option<File> {
    let copy = File::from(stream.as_fd().try_clone_to_owned().ok()?);
    let opened = copy.metadata().ok()?;
    if opened.dev() == named.dev() && opened.ino() == named.ino() { Some(copy) } else { None }
}

/// The file or descriptor that `path` leads to, which need not exist. Writing there leaves a symbolic link a link.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { return Ok(path) };
    let directory = directory.canonicalize()?;
    let path = directory.join(name);
    match fs::read_link(&path) {
        // The caller's attempt to open it has ruled out a loop.
        Ok(target) if !is_descriptor(&path) => follow_links(&directory.join(target)),
        _ => Ok(path),
    }
}

/// Whether a path is `/dev/fd/N`, or what that leads to on Linux.
fn is_descriptor(path: &Path) -> bool {
    path.starts_with("/dev/fd") || (path.starts_with("/proc") && path.parent().is_some_and(|it| it.ends_with("fd")))
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let permissions = fs::metadata(path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
    tempfile::Builder::new().permissions(permissions).tempfile_in(path.parent().unwrap_or(path))
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut temporary = temporary_beside(path)?;
    if let Ok(old) = fs::metadata(path) {
        // Only root may give a file away. For anybody else the new one is theirs, as with an editor.
        _ = fchown(&temporary, Some(old.uid()), Some(old.gid()));
        // The umask narrowed them when the temporary was made.
        temporary.as_file().set_permissions(old.permissions())?;
    }
    temporary.write_all(bytes)?;
    // Some file systems report a full disk only now.
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    Ok(())
}
