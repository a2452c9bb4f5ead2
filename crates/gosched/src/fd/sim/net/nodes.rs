//! The real files that stand for Unix sockets' paths, so that `stat`, `chmod`, `rename` and `unlink` work on those.
//!
//! Nothing listens behind one in the real kernel. A run removes those that it has left, so that no seed trips on another's.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode};
use rustix::io::Errno;

use super::Result;

/// A device and an inode.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeId(u64, u64);

#[derive(Default)]
pub(super) struct Nodes {
    made: Vec<(PathBuf, NodeId)>,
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
        let path = Path::new(OsStr::from_bytes(path));
        self.made.push((std::path::absolute(path).unwrap_or_else(|_| path.to_owned()), node));
        Ok(node)
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for (path, node) in &self.made {
            if find(path.as_os_str().as_bytes()) == Ok(*node) {
                let _ = fs::unlink(path);
            }
        }
    }
}
