//! Where a result goes. A file is replaced only by a whole result.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::text;

pub enum Output {
    Standard,
    /// A pipe or a device, which has nothing to lose and must not be replaced.
    Stream(File),
    File(PathBuf),
}

impl Output {
    /// Fails now, and not after a long recording, if `path` cannot be written. `-` is standard output.
    pub fn check(path: &Path) -> Result<Output> {
        Output::probe(path).with_context(|| format!("cannot write {}; choose another file with -o", path.display()))
    }

    /// As [`check`](Self::check), for bytes that a terminal must not be shown.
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

    fn probe(path: &Path) -> io::Result<Output> {
        if path == Path::new("-") {
            return Ok(Output::Standard);
        }
        let path = match File::options().append(true).open(path) {
            Ok(file) if !file.metadata()?.is_file() => return Ok(Output::Stream(file)),
            // A symbolic link stays one.
            Ok(_) => path.canonicalize()?,
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.to_string_lossy().ends_with('/') => {
                std::path::absolute(path)?
            }
            Err(error) => return Err(error),
        };
        draft_beside(&path).map_err(|error| error.kind())?;
        Ok(Output::File(path))
    }

    pub fn write(self, bytes: &[u8]) -> Result<()> {
        match self {
            Output::Standard => print(bytes),
            Output::Stream(mut stream) => stream.write_all(bytes).context("cannot write the output"),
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

/// A reader such as `head` may leave when it has seen enough.
pub fn print(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let permissions = fs::metadata(path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
    tempfile::Builder::new().permissions(permissions).tempfile_in(path.parent().unwrap_or(path))
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = draft_beside(path)?;
    // The umask narrowed them when the draft was made.
    if let Ok(old) = fs::metadata(path) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(bytes)?;
    draft.persist(path)?;
    Ok(())
}
