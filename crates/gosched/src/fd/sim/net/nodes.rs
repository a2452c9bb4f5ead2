//! The real files that stand for Unix sockets' paths, so that `stat`, `chmod`, `rename` and `unlink` work on those.
//!
//! Nothing listens behind one in the real kernel. A run removes those that it has left, so that no seed trips on another's.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::Result;

/// A device and an inode.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeId(u64, u64);

#[derive(Default)]
pub(super) struct Nodes {
    /// Each is held open, so that no file of anybody else's can get its inode.
    made: Vec<(PathBuf, NodeId, OwnedFd)>,
}

/// Fails as `connect` would.
pub(super) fn find(path: &[u8]) -> Result<NodeId> {
    let status = fs::stat(path)?;
    let is_socket = FileType::from_raw_mode(status.st_mode) == FileType::Socket;
    if is_socket { Ok(NodeId(status.st_dev, status.st_ino)) } else { Err(Errno::CONNREFUSED) }
}

impl Nodes {
    /// Fails as `bind` would.
    pub(super) fn make(&mut self, path: &[u8]) -> Result<NodeId> {
        let made = fs::mknodat(fs::CWD, path, FileType::Socket, Mode::from_raw_mode(0o777), 0);
        made.map_err(|error| if error == Errno::EXIST { Errno::ADDRINUSE } else { error })?;
        let node = find(path)?;
        let held = fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let path = Path::new(OsStr::from_bytes(path));
        self.made.push((std::path::absolute(path).unwrap_or_else(|_| path.to_owned()), node, held));
        Ok(node)
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        // It may have been renamed within its directory.
        let directories: BTreeSet<_> = self.made.iter().filter_map(|(path, ..)| path.parent()).collect();
        for entry in directories.into_iter().filter_map(|directory| directory.read_dir().ok()).flatten().flatten() {
            let is_ours = |node| self.made.iter().any(|(_, made, _)| *made == node);
            if entry.file_type().is_ok_and(|kind| kind.is_socket())
                && find(entry.path().as_os_str().as_bytes()).is_ok_and(is_ours)
            {
                let _ = fs::unlink(entry.path());
            }
        }
    }
}
