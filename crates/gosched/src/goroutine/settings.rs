//! Settings from the environment, and the limits that all settings are held to.

use std::ffi::OsString;
use std::io;

use super::Backend;
use crate::sched::{MAX_PROCS, MAX_STACK_BYTES, MIN_STACK_BYTES};

/// One kind of setting.
pub(crate) struct Kind<T> {
    /// Completes "it must be".
    pub(crate) allowed: &'static str,
    /// Is given the value in lower case, without spaces.
    pub(crate) parse: fn(&str) -> Option<T>,
}

pub(super) const PROCS: Kind<usize> =
    Kind { allowed: "a whole number from 1 to 4096", parse: |text| text.parse().ok().and_then(valid_procs) };

pub(super) const STACK_SIZE: Kind<usize> = Kind {
    allowed: "a size from 16 KiB to 4 GiB, such as 64k, 256KiB or 8M",
    parse: |text| parse_bytes(text).and_then(valid_stack_size),
};

pub(super) const BACKEND: Kind<Backend> = Kind {
    allowed: "`goroutines` or `threads`",
    parse: |text| match text {
        "goroutines" | "goroutine" => Some(Backend::Goroutines),
        "threads" | "thread" => Some(Backend::Threads),
        _ => None,
    },
};

pub(super) fn valid_procs(procs: usize) -> Option<usize> {
    (1..=MAX_PROCS).contains(&procs).then_some(procs)
}

pub(super) fn valid_stack_size(bytes: usize) -> Option<usize> {
    (MIN_STACK_BYTES..=MAX_STACK_BYTES).contains(&bytes).then_some(bytes)
}

/// The error for any setting that is out of bounds.
pub(crate) fn refusal(name: &str, value: impl std::fmt::Debug, allowed: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("{name} is {value:?}, but it must be {allowed}"))
}

/// One of our variables. All are unset in a program that has more privilege than whoever started it, since they choose
/// files to write and ports to open.
pub(crate) fn environment_variable(name: &str) -> Option<OsString> {
    if is_secure_execution() { None } else { std::env::var_os(name) }
}

/// Whether the program gained privilege as it started: by set-user-id, set-group-id or file capabilities.
fn is_secure_execution() -> bool {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    {
        const AT_SECURE: std::ffi::c_ulong = 23;
        // SAFETY: this is libc's signature, and the function accepts any key.
        unsafe extern "C" {
            safe fn getauxval(key: std::ffi::c_ulong) -> std::ffi::c_ulong;
        }
        getauxval(AT_SECURE) != 0
    }
    #[cfg(all(unix, not(any(target_os = "linux", target_os = "android"))))]
    {
        // SAFETY: this is libc's signature on macOS, the BSDs and illumos.
        unsafe extern "C" {
            safe fn issetugid() -> std::ffi::c_int;
        }
        issetugid() != 0
    }
    #[cfg(not(unix))]
    false
}

impl<T> Kind<T> {
    /// The value of an environment variable, or None if it is unset or empty.
    pub(crate) fn read(&self, variable: &str) -> io::Result<Option<T>> {
        self.interpret(variable, environment_variable(variable).unwrap_or_default())
    }

    fn interpret(&self, variable: &str, value: OsString) -> io::Result<Option<T>> {
        let text: String = value.to_string_lossy().to_lowercase().split_whitespace().collect();
        if text.is_empty() {
            return Ok(None);
        }
        (self.parse)(&text).map(Some).ok_or_else(|| refusal(variable, value, self.allowed))
    }
}

/// Stacks come in pages, so `kb` means 1,024 bytes as `k` and `kib` do.
fn parse_bytes(text: &str) -> Option<usize> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let shift = match unit {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        _ => return None,
    };
    Some((number.replace('_', "").parse::<f64>().ok()? * f64::from(1 << shift)).ceil() as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [("64k", 64 << 10), (" 64 KiB ", 64 << 10), ("8M", 8 << 20), ("1.5mib", 3 << 19)] {
            assert_eq!(STACK_SIZE.interpret("V", text.into()).unwrap(), Some(bytes), "{text}");
        }
        assert_eq!(STACK_SIZE.interpret("V", "1_048_576\r".into()).unwrap(), Some(1 << 20));
        assert_eq!(STACK_SIZE.interpret("V", "  ".into()).unwrap(), None);
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        for text in ["64", "-1M", "5G", "lots", "nan", "1e9", "k", "64kk"] {
            let message = STACK_SIZE.interpret("SIZE", text.into()).unwrap_err().to_string();
            assert!(message.starts_with(&format!("SIZE is {text:?}, but it must be a size from 16 KiB")), "{message}");
        }
        for text in ["0", "4097", "2.5", "two", "99999999999999999999999"] {
            assert!(PROCS.interpret("PROCS", text.into()).is_err(), "{text}");
        }
    }
}
