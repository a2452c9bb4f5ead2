//! The wire format. Numbers are big-endian, and the checksum covers all that comes before it.
//!
//! ```text
//! | type: 4 bits | flags: 4 bits | length: 16 bits | payload: `length` bytes | checksum: 16 bits |
//! ```

use crate::error::Error;
use std::time::Duration;

pub const HEADER: usize = 3;
const CHECKSUM: usize = 2;
/// Small enough that any answer fits in a datagram, however much of it JSON must escape.
pub const MAX_PAYLOAD: usize = 8192;
pub const MAX_FRAME: usize = HEADER + MAX_PAYLOAD + CHECKSUM;

/// Type: answer with the payload, which is text.
pub const ECHO: u8 = 1;
/// Type: count the primes below a 32-bit number.
pub const PRIMES: u8 = 2;
/// Type: answer after a 32-bit number of milliseconds, as if another service were slow.
pub const WAIT: u8 = 3;
/// Type: add the payload, which is text, to the journal.
pub const RECORD: u8 = 4;

/// Flag: answer only with an error.
pub const QUIET: u8 = 0b0001;
/// Flag: a record is on the disk before it is answered.
pub const SYNC: u8 = 0b0010;

#[derive(Debug, PartialEq)]
pub struct Frame<'a> {
    pub request: Request<'a>,
    pub quiet: bool,
}

#[derive(Debug, PartialEq)]
pub enum Request<'a> {
    Echo(&'a str),
    Primes { below: u32 },
    Wait(Duration),
    Record { text: &'a str, sync: bool },
}

impl Request<'_> {
    pub fn name(&self) -> &'static str {
        match self {
            Request::Echo(_) => "echo",
            Request::Primes { .. } => "primes",
            Request::Wait(_) => "wait",
            Request::Record { .. } => "record",
        }
    }
}

/// The size of the whole frame that begins with `bytes`.
pub fn size(bytes: &[u8]) -> Result<usize, Error> {
    let &[_, high, low, ..] = bytes else { return Err(Error::Truncated) };
    match usize::from(u16::from_be_bytes([high, low])) {
        length @ ..=MAX_PAYLOAD => Ok(HEADER + length + CHECKSUM),
        length => Err(Error::TooLong(length)),
    }
}

/// Parses exactly one frame.
pub fn parse(bytes: &[u8]) -> Result<Frame<'_>, Error> {
    let (frame, rest) = bytes.split_at_checked(size(bytes)?).ok_or(Error::Truncated)?;
    if !rest.is_empty() {
        return Err(Error::TrailingBytes);
    }
    let (covered, &sent) = frame.split_last_chunk().ok_or(Error::Truncated)?;
    let (sent, computed) = (u16::from_be_bytes(sent), checksum(covered));
    if sent != computed {
        return Err(Error::BadChecksum { sent, computed });
    }
    let (kind, flags, payload) = (covered[0] >> 4, covered[0] & 0xf, &covered[HEADER..]);
    if flags & !(QUIET | SYNC) != 0 {
        return Err(Error::UnknownFlags(flags & !(QUIET | SYNC)));
    }
    let text = || str::from_utf8(payload).map_err(|_| Error::BadPayload("UTF-8 text"));
    let number = || payload.try_into().map(u32::from_be_bytes).map_err(|_| Error::BadPayload("a number of 4 bytes"));
    let request = match kind {
        ECHO => Request::Echo(text()?),
        PRIMES => Request::Primes { below: number()? },
        WAIT => Request::Wait(Duration::from_millis(number()?.into())),
        RECORD => Request::Record { text: text()?, sync: flags & SYNC != 0 },
        _ => return Err(Error::UnknownType(kind)),
    };
    Ok(Frame { request, quiet: flags & QUIET != 0 })
}

/// Panics if a field does not fit in its bits.
pub fn encode(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
    assert!(kind < 16 && flags < 16, "the type and the flags have 4 bits each");
    let length = u16::try_from(payload.len()).expect("the length has 16 bits");
    let mut frame = [&[kind << 4 | flags][..], &length.to_be_bytes(), payload].concat();
    frame.extend(checksum(&frame).to_be_bytes());
    frame
}

pub fn checksum(bytes: &[u8]) -> u16 {
    unsafe extern "C" {
        fn packet_checksum(bytes: *const u8, length: usize) -> u16;
    }
    // SAFETY: it reads `length` bytes, and keeps no pointer.
    unsafe { packet_checksum(bytes.as_ptr(), bytes.len()) }
}
