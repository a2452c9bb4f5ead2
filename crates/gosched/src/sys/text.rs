//! Reading small files and writing to standard error, without the global allocator or std's locks.

use std::ffi::CStr;
use std::fmt::{self, Write};

use rustix::fs::{Mode, OFlags};

use super::heap;
use super::raw::syscall;
use super::tally::Call;

/// Text formatted on the stack, cut short if it does not fit.
pub(crate) struct Line<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Line<N> {
    pub(crate) fn new(text: fmt::Arguments<'_>) -> Self {
        let mut line = Line { bytes: [0; N], len: 0 };
        // An error only says that the text was cut.
        let _ = line.write_fmt(text);
        line
    }

    #[cfg(feature = "inspect")]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub(crate) fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

impl<const N: usize> Write for Line<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = text.len().min(N - 1 - self.len);
        self.bytes[self.len..][..fits].copy_from_slice(&text.as_bytes()[..fits]);
        self.len += fits;
        if fits == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

/// Writes one line to standard error in one call. Safe in a signal handler.
#[cold]
pub(crate) fn report(message: fmt::Arguments<'_>) {
    let mut line = Line::<1024>::new(format_args!("gosched: {message}"));
    line.bytes[line.len] = b'\n';
    // SAFETY: the buffer holds that many bytes. If standard error is gone, there is nowhere to say so.
    unsafe { syscall(libc::SYS_write, [2, line.bytes.as_ptr() as usize, line.len + 1]) };
}

/// Writes any amount to standard error, without std's lock, which a stuck goroutine may hold.
pub(crate) fn print(mut bytes: &[u8]) {
    while !bytes.is_empty() {
        // SAFETY: the buffer holds that many bytes.
        match unsafe { syscall(libc::SYS_write, [2, bytes.as_ptr() as usize, bytes.len()]) } {
            written @ 1.. => bytes = &bytes[written as usize..],
            error if error == -libc::EINTR as isize => {}
            _ => return,
        }
    }
}

/// Shows `visit` a file such as those under `/proc`, a piece at a time. None if it cannot be read to its end.
pub(super) fn read_pieces(path: &CStr, mut visit: impl FnMut(&[u8])) -> Option<()> {
    Call::ProcRead.count();
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut piece = [0; 2048];
    loop {
        match rustix::io::read(&file, &mut piece).ok()? {
            0 => return Some(()),
            read => visit(&piece[..read]),
        }
    }
}

/// The contents of such a file.
pub(crate) fn read_file(path: &CStr) -> Option<heap::Vec<u8>> {
    let mut contents = heap::vec();
    read_pieces(path, |piece| contents.extend_from_slice(piece))?;
    Some(contents)
}

/// The number after `name` on its line of a `status` file in `/proc`.
pub(crate) fn field(status: &[u8], name: &str) -> Option<u64> {
    let value = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name.as_bytes()))?;
    str::from_utf8(value).ok()?.trim().parse().ok()
}

/// The first `N` words of a file, as numbers.
pub(crate) fn read_numbers<const N: usize>(path: &CStr) -> Option<[u64; N]> {
    let contents = read_file(path)?;
    let mut words = str::from_utf8(&contents).ok()?.split_ascii_whitespace();
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = words.next()?.parse().ok()?;
    }
    Some(numbers)
}
