//! Settings from the environment, and the limits that all settings are held to.

use std::ffi::OsString;
use std::io;

use super::Backend;
use crate::sched::policy::Policy;
use crate::sched::{MAX_PROCS, MAX_STACK_BYTES, MIN_STACK_BYTES};
use crate::slot::GuardChoice;

/// One kind of setting.
pub(crate) struct Kind<T> {
    /// Completes "it must be".
    pub(crate) allowed: &'static str,
    /// Is given the value in lower case, without spaces.
    pub(crate) parse: fn(&str) -> Option<T>,
}

pub(super) const PROCS: Kind<usize> =
    Kind { allowed: "a whole number from 1 to 4096", parse: |text| text.parse().ok().and_then(valid_procs) };

const GO_PROCS: Kind<usize> = Kind {
    allowed: "a positive number that fits in 32 bits",
    parse: |text| text.parse::<i32>().ok().filter(|&procs| procs > 0).map(|procs| (procs as usize).min(MAX_PROCS)),
};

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

pub(super) const GUARDS: Kind<GuardChoice> = Kind {
    allowed: "`auto`, `no-marks`, `userfaultfd`, `gaps` or `moving`",
    parse: |text| match text {
        "auto" => Some(GuardChoice::Best),
        "no-marks" => Some(GuardChoice::NoMarks),
        "userfaultfd" => Some(GuardChoice::WriteProtection),
        "gaps" => Some(GuardChoice::Gaps),
        "moving" => Some(GuardChoice::Moving),
        _ => None,
    },
};

/// The number of Ps that the environment asks for.
pub(super) fn procs_from_environment() -> io::Result<Option<usize>> {
    if let Some(procs) = PROCS.read("GOSCHED_PROCS")? {
        return Ok(Some(procs));
    }
    // `GOMAXPROCS` may be meant for a Go program in or around this process. As in Go, a bad value is ignored.
    Ok(GO_PROCS.read("GOMAXPROCS").unwrap_or(None))
}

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

/// The policies that `GOSCHED_DEBUG` turns off.
pub(super) fn policies_turned_off() -> io::Result<Vec<Policy>> {
    parse_policies(&environment_variable("GOSCHED_DEBUG").unwrap_or_default().to_string_lossy())
}

/// Reads a list such as `all=0,io_batch=1`, in which a later entry wins.
fn parse_policies(list: &str) -> io::Result<Vec<Policy>> {
    let mut off = Vec::new();
    let plain = list.to_lowercase().replace('-', "_").split('=').map(str::trim).collect::<Vec<_>>().join("=");
    for entry in plain.split([',', ';', ' ', '\t', '\r', '\n']).filter(|entry| !entry.is_empty()) {
        let (name, is_on) = match entry.split_once('=') {
            Some((name, "0" | "off" | "false" | "no")) => (name, false),
            Some((name, "1" | "on" | "true" | "yes")) => (name, true),
            None if matches!(entry, "0" | "off" | "false" | "no") => continue,
            _ => return Err(refusal("an entry of GOSCHED_DEBUG", entry, "`name=0` or `name=1`, such as `all=0`")),
        };
        let is_named = |policy: &Policy| name == "all" || name == policy.name();
        if !Policy::ALL.iter().any(is_named) {
            let names: Vec<_> = Policy::ALL.iter().map(|policy| policy.name()).collect();
            return Err(refusal("a name in GOSCHED_DEBUG", name, &format!("`all` or one of {}", names.join(", "))));
        }
        off.retain(|policy| !is_named(policy));
        if !is_on {
            off.extend(Policy::ALL.iter().copied().filter(is_named));
        }
    }
    Ok(off)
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
    fn policies_are_read_as_people_type_them() {
        assert_eq!(parse_policies("").unwrap(), []);
        assert_eq!(parse_policies("off").unwrap(), []);
        for text in ["yield_cpu=0,thread_spin=0", " Yield-CPU = off; thread_spin=false,\r", "yield_cpu=0 thread_spin=0"]
        {
            assert_eq!(parse_policies(text).unwrap(), [Policy::YieldCpu, Policy::ThreadSpin], "{text}");
        }
        let off = parse_policies("all=0,yield_cpu=1").unwrap();
        assert_eq!(off.len(), Policy::ALL.len() - 1);
        assert!(!off.contains(&Policy::YieldCpu));
    }

    #[test]
    fn a_bad_policy_is_refused_by_name() {
        let message = parse_policies("yield_cpu=0,yeild=0").unwrap_err().to_string();
        assert!(
            message.starts_with("a name in GOSCHED_DEBUG is \"yeild\"") && message.contains("yield_cpu"),
            "{message}"
        );
        for text in ["yield_cpu", "yield_cpu=2", "1"] {
            assert!(parse_policies(text).unwrap_err().to_string().contains("`name=0` or `name=1`"), "{text}");
        }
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
