//! Questions for the kernel about a descriptor. None blocks, changes anything or touches `errno`.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::time::Duration;

use libc::{SOL_SOCKET, pollfd, timespec};

use super::{Direction, failure, sim};
use crate::sched::keeping_errno;
use crate::sys::heap;
use crate::sys::text::{Line, read_file};

/// Which of `events` hold now, along with any error or hang-up.
pub(super) fn ready(fd: c_int, events: i16) -> i16 {
    let mut entry = pollfd { fd, events, revents: 0 };
    let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it is one entry.
    unsafe { kernel!(SYS_ppoll, &raw mut entry, 1, &raw mut now) };
    entry.revents
}

/// The file's status flags and access mode.
pub(super) fn flags(fd: c_int) -> Option<c_int> {
    // SAFETY: the command touches no memory.
    Some(unsafe { kernel!(SYS_fcntl, fd, libc::F_GETFL) } as c_int).filter(|&flags| flags >= 0)
}

pub(crate) fn status(fd: c_int) -> Option<libc::stat> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: the kernel fills it in if it succeeds.
    unsafe { if kernel!(SYS_fstat, fd, status.as_mut_ptr()) == 0 { Some(status.assume_init()) } else { None } }
}

/// # Safety
/// Any bytes must be a valid `T`.
unsafe fn option<T>(fd: c_int, level: c_int, name: c_int) -> Option<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    let mut len = size_of::<T>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes.
    unsafe {
        if kernel!(SYS_getsockopt, fd, level, name, value.as_mut_ptr(), &raw mut len) == 0 {
            Some(value.assume_init())
        } else {
            None
        }
    }
}

/// A socket's numeric option. None for what is no socket.
pub(super) fn number(fd: c_int, name: c_int) -> Option<c_int> {
    // SAFETY: it is an integer.
    unsafe { option(fd, SOL_SOCKET, name) }
}

pub(super) fn is_stream(fd: c_int) -> bool {
    number(fd, libc::SO_TYPE) == Some(libc::SOCK_STREAM)
}

/// Whether a protocol such as the kernel's TLS sits on top of a TCP socket.
pub(super) fn has_upper_layer(fd: c_int) -> bool {
    // SAFETY: it is the first byte of a name.
    unsafe { option::<u8>(fd, libc::IPPROTO_TCP, libc::TCP_ULP) }.is_some_and(|initial| initial != 0)
}

/// How much of a socket's send buffer is free, counting the kernel's overhead. A send waits only when none is.
pub(super) fn room_to_send(fd: c_int) -> Option<usize> {
    // SAFETY: they are integers.
    let memory = unsafe { option::<[u32; 6]>(fd, SOL_SOCKET, libc::SO_MEMINFO) }?;
    let [size, in_flight, queued] =
        [libc::SK_MEMINFO_SNDBUF, libc::SK_MEMINFO_WMEM_ALLOC, libc::SK_MEMINFO_WMEM_QUEUED]
            .map(|at| memory[at as usize]);
    Some(size.saturating_sub(in_flight.max(queued)) as usize)
}

/// Whether a Unix stream has been shut down for sending, at either end. A full one does not poll so.
pub(super) fn refuses_to_send(fd: c_int) -> bool {
    // SAFETY: no bytes are read.
    unsafe { kernel!(SYS_sendto, fd, 0, 0, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) == failure(libc::EPIPE) }
}

/// A socket's timeout, or zero if it has none.
pub(super) fn timeout(fd: c_int, direction: Direction) -> Duration {
    // SAFETY: it is two integers.
    let time =
        unsafe { option::<libc::timeval>(fd, SOL_SOCKET, [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO][direction as usize]) };
    time.map_or(Duration::ZERO, |time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
}

/// How many bytes wait to be read.
pub(super) fn unread(fd: c_int) -> usize {
    let mut bytes: c_int = 0;
    // SAFETY: the request writes one integer.
    unsafe { kernel!(SYS_ioctl, fd, libc::FIONREAD, &raw mut bytes) };
    bytes as usize
}

fn terminal_settings(fd: c_int) -> Option<libc::termios> {
    // SAFETY: zero is valid for it, and the kernel's structure is a prefix of libc's.
    unsafe {
        let mut settings = std::mem::zeroed::<libc::termios>();
        if kernel!(SYS_ioctl, fd, libc::TCGETS, &raw mut settings) == 0 { Some(settings) } else { None }
    }
}

pub(super) fn is_terminal(fd: c_int) -> bool {
    terminal_settings(fd).is_some()
}

/// Whether it is a terminal whose reads end by a count or a timer of its own, of which `poll` knows nothing.
pub(super) fn is_timed_terminal(fd: c_int) -> bool {
    terminal_settings(fd).is_some_and(|settings| settings.c_lflag & libc::ICANON == 0 && settings.c_cc[libc::VMIN] != 1)
}

pub(super) fn file_type(fd: c_int) -> Option<libc::mode_t> {
    status(fd).map(|status| status.st_mode & libc::S_IFMT)
}

pub(super) fn is_blocking(fd: c_int) -> bool {
    flags(fd).is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
}

/// A device and an inode, which two descriptors share if they name one socket or pipe.
pub(super) type Identity = (libc::dev_t, libc::ino_t);

pub(super) fn identity(fd: c_int) -> Option<Identity> {
    status(fd).map(|status| (status.st_dev, status.st_ino))
}

pub(super) fn identity_at(path: &CStr) -> Option<Identity> {
    keeping_errno(|| rustix::fs::stat(path).ok()).map(|status| (status.st_dev, status.st_ino))
}

/// A number that only sockets in the same network namespace share. None before Linux 5.14.
pub(super) fn network_namespace(fd: c_int) -> Option<u64> {
    const SO_NETNS_COOKIE: c_int = 71;
    // SAFETY: it is an integer.
    unsafe { option(fd, SOL_SOCKET, SO_NETNS_COOKIE) }
}

/// None for what is no socket. The kernel numbers sockets from a counter of 32 bits.
pub(super) fn socket_inode(fd: c_int) -> Option<u32> {
    status(fd).filter(|status| status.st_mode & libc::S_IFMT == libc::S_IFSOCK).map(|status| status.st_ino as u32)
}

/// Whether it is a Unix socket with no name at either end, as `socketpair` makes.
pub(super) fn is_unnamed_pair(fd: c_int) -> bool {
    [libc::SYS_getsockname, libc::SYS_getpeername].into_iter().all(|call| {
        let mut family: libc::sa_family_t = 0;
        let mut len = size_of_val(&family) as libc::socklen_t;
        // SAFETY: the kernel writes at most `len` bytes, and then the address's whole length.
        let result = unsafe { sim::system_call(call, [fd as usize, &raw mut family as usize, &raw mut len as usize]) };
        result == 0 && c_int::from(family) == libc::AF_UNIX && len as usize == size_of_val(&family)
    })
}

/// The numbers under which descriptors were added to an epoll set. None if `/proc` cannot be read.
pub(super) fn members(set: c_int) -> Option<heap::Vec<c_int>> {
    if let Some(members) = sim::members(set) {
        return Some(members);
    }
    let text = read_file(Line::<48>::new(format_args!("/proc/thread-self/fdinfo/{set}")).as_c_str())?;
    let number = |line: &str| line.strip_prefix("tfd:")?.split_whitespace().next()?.parse::<c_int>().ok();
    let mut members = heap::vec();
    members.extend(str::from_utf8(&text).ok()?.lines().filter_map(number));
    Some(members)
}

/// Whether the next byte of a stream is where urgent data was sent.
pub(super) fn is_at_urgent_mark(fd: c_int) -> bool {
    const SIOCATMARK: c_int = 0x8905;
    let mut is_at_mark: c_int = 0;
    // SAFETY: the request writes one integer.
    unsafe { kernel!(SYS_ioctl, fd, SIOCATMARK, &raw mut is_at_mark) };
    is_at_mark != 0
}

/// Whether a socket puts notices that are no errors in its error queue. `poll` reports those as errors.
pub(super) fn fills_error_queue(fd: c_int) -> bool {
    [libc::SO_TIMESTAMPING, libc::SO_ZEROCOPY].into_iter().any(|name| number(fd, name).is_some_and(|value| value != 0))
}

/// Whether a blocking call that waits for `event` would return now.
pub(super) fn would_return(fd: c_int, event: i16) -> bool {
    match ready(fd, event) {
        0 => false,
        // An error that ends a stream comes with a hang-up.
        libc::POLLERR => !(is_stream(fd) && fills_error_queue(fd)),
        _ => true,
    }
}

/// Whether it is the program's end of a pseudo-terminal that has been hung up, as it is when the other end is closed.
pub(super) fn is_hung_up_pseudo_terminal(fd: c_int) -> bool {
    /// `/dev/tty`.
    const CONTROLLING_TERMINAL: u32 = 5;
    let is_program_end = |status: libc::stat| matches!(libc::major(status.st_rdev), CONTROLLING_TERMINAL | 136..=143);
    // A terminal that has been hung up no longer gives its settings.
    status(fd).is_some_and(is_program_end) && !is_terminal(fd)
}
