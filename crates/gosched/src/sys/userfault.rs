//! Write protection by `userfaultfd`, which splits no mapping and needs no privilege. A write to a protected page raises
//! SIGBUS, so no thread has to serve faults. It needs Linux 5.14, and on aarch64 6.10.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use super::raw::syscall;
use super::seccomp::unless_filtered;
use super::spin::SpinLock;

const UFFD_USER_MODE_ONLY: i32 = 1;
const UFFD_API: usize = 0xaa;
const UFFD_FEATURE_SIGBUS: usize = 1 << 7;
const UFFDIO_API: usize = 0xc018_aa3f;
const UFFDIO_REGISTER: usize = 0xc020_aa00;
const UFFDIO_REGISTER_MODE_WP: usize = 2;
const UFFDIO_WRITEPROTECT: usize = 0xc018_aa06;
const UFFDIO_WRITEPROTECT_MODE_WP: usize = 1;
const IOCB_CMD_POLL: u16 = 5;

/// The process's one descriptor.
#[derive(Clone, Copy)]
pub(crate) struct Descriptor {
    number: RawFd,
    /// The device and inode, by which we notice that the program has closed it and reused the number.
    identity: (u64, u64),
}

enum State {
    Untried,
    Open(Descriptor),
    Refused,
}

static STATE: SpinLock<State> = SpinLock::new(State::Untried);

/// Runs `calls` with the descriptor. Fails if the kernel refuses one, the program has closed it, or the calling thread
/// has a seccomp filter. The caller must be unable to leave its thread.
pub(crate) fn with(calls: impl FnOnce(Descriptor) -> io::Result<()>) -> io::Result<()> {
    let attempt = || {
        let descriptor = descriptor().filter(|descriptor| identity(descriptor.number) == Some(descriptor.identity))?;
        Some(calls(descriptor))
    };
    unless_filtered(attempt).flatten().unwrap_or_else(|| Err(io::ErrorKind::Unsupported.into()))
}

fn descriptor() -> Option<Descriptor> {
    let mut state = STATE.lock();
    if let State::Untried = *state {
        *state = match open() {
            Ok(descriptor) => State::Open(descriptor),
            // The program may have descriptors to spare later.
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => State::Untried,
            Err(_) => State::Refused,
        };
    }
    if let State::Open(descriptor) = *state { Some(descriptor) } else { None }
}

fn checked(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result as i32))
}

fn identity(number: RawFd) -> Option<(u64, u64)> {
    // SAFETY: the call only reports, whatever the number has come to name.
    let status = rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(number) }).ok()?;
    Some((status.st_dev, status.st_ino))
}

fn open() -> io::Result<Descriptor> {
    let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | UFFD_USER_MODE_ONLY;
    // SAFETY: the call makes a new descriptor, which is ours.
    let file = unsafe { OwnedFd::from_raw_fd(checked(syscall(libc::SYS_userfaultfd, [flags as usize]))? as RawFd) };
    let number = file.as_raw_fd();
    let descriptor = Descriptor { number, identity: identity(number).ok_or(io::ErrorKind::Unsupported)? };
    descriptor.control(UFFDIO_API, [UFFD_API, UFFD_FEATURE_SIGBUS, 0, 0])?;
    keep_file_open(number)?;
    Ok(Descriptor { number: file.into_raw_fd(), ..descriptor })
}

/// All protection ends when the file is closed, and some programs close every descriptor. An asynchronous poll that
/// never completes holds on to the file until the process ends or calls `exec`.
fn keep_file_open(number: RawFd) -> io::Result<()> {
    let mut context = 0_usize;
    // SAFETY: zero is a valid request. The kernel writes one word to `context`, and copies the request.
    unsafe {
        let mut poll: libc::iocb = std::mem::zeroed();
        poll.aio_lio_opcode = IOCB_CMD_POLL;
        poll.aio_fildes = number as u32;
        poll.aio_buf = libc::POLLIN as u64;
        let requests = [&raw mut poll];
        checked(syscall(libc::SYS_io_setup, [1, &raw mut context as usize]))?;
        checked(syscall(libc::SYS_io_submit, [context, requests.len(), requests.as_ptr() as usize]))?;
    }
    Ok(())
}

impl Descriptor {
    fn control(self, request: usize, mut fields: [usize; 4]) -> io::Result<()> {
        // SAFETY: none of our requests has more than four fields, or changes what memory holds.
        checked(unsafe { syscall(libc::SYS_ioctl, [self.number as usize, request, fields.as_mut_ptr() as usize]) })?;
        Ok(())
    }

    /// Allows pages of the range to be protected.
    pub(crate) fn register(self, range: Range<usize>) -> io::Result<()> {
        self.control(UFFDIO_REGISTER, [range.start, range.len(), UFFDIO_REGISTER_MODE_WP, 0])
    }

    /// # Safety
    /// The range must be ours and hold nothing.
    pub(crate) unsafe fn protect(self, range: Range<usize>) -> io::Result<()> {
        // SAFETY: it only maps the shared page of zeros there, since a page that is absent cannot be protected.
        checked(unsafe { syscall(libc::SYS_madvise, [range.start, range.len(), libc::MADV_POPULATE_READ as usize]) })?;
        self.control(UFFDIO_WRITEPROTECT, [range.start, range.len(), UFFDIO_WRITEPROTECT_MODE_WP, 0])
    }
}
