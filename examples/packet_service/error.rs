//! What a client is told when its frame is not served.

use crate::frame::MAX_PAYLOAD;
use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the frame ends early")]
    Truncated,
    #[error("the datagram goes on after its frame")]
    TrailingBytes,
    #[error("a payload of {0} bytes is over the limit of {MAX_PAYLOAD}")]
    TooLong(usize),
    #[error("the frame's checksum is {sent:#06x}, but its bytes give {computed:#06x}")]
    BadChecksum { sent: u16, computed: u16 },
    #[error("there is no type {0}: use 1 (echo), 2 (primes), 3 (wait) or 4 (record)")]
    UnknownType(u8),
    #[error("the flags {0:#06b} are reserved")]
    UnknownFlags(u8),
    #[error("this type's payload is {0}")]
    BadPayload(&'static str),
    #[error("the request ran out of time")]
    Timeout,
    #[error("the service was started without --journal")]
    NoJournal,
    #[error("cannot write the journal: {0}")]
    Journal(io::Error),
}

impl Error {
    /// The name that programs match on.
    pub fn code(&self) -> &'static str {
        match self {
            Error::Truncated => "truncated",
            Error::TrailingBytes => "trailing_bytes",
            Error::TooLong(_) => "too_long",
            Error::BadChecksum { .. } => "bad_checksum",
            Error::UnknownType(_) => "unknown_type",
            Error::UnknownFlags(_) => "unknown_flags",
            Error::BadPayload(_) => "bad_payload",
            Error::Timeout => "timeout",
            Error::NoJournal => "no_journal",
            Error::Journal(_) => "journal",
        }
    }
}
