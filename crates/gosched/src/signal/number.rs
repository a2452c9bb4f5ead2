//! Signals' numbers and names, and which ones may be caught.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::{fmt, io};

/// One more than the highest number that any platform uses.
pub(super) const SIGNALS: usize = 129;

/// A signal. It prints as its name, such as `SIGTERM`. It is an error too, so that it can be a context's
/// [`cause`](crate::context::Context::cause).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Signal(c_int);

/// Defines a constant for each signal, and `name`.
macro_rules! named_signals {
    ($($(#[cfg($platform:meta)])? $constant:ident = $number:ident, $meaning:literal;)*) => {
        impl Signal {
            $(
                $(#[cfg($platform)])?
                #[doc = concat!(stringify!($number), ": ", $meaning)]
                pub const $constant: Signal = Signal(libc::$number);
            )*

            fn name(self) -> Option<&'static str> {
                match self {
                    $($(#[cfg($platform)])? Signal::$constant => Some(stringify!($number)),)*
                    _ => None,
                }
            }
        }
    };
}

named_signals! {
    INT = SIGINT, "Ctrl-C.";
    TERM = SIGTERM, "a request to stop, as from a service manager.";
    #[cfg(unix)] HUP = SIGHUP, "the terminal has gone. By custom, a server reloads its settings.";
    #[cfg(unix)] QUIT = SIGQUIT, "`Ctrl-\\`. While it has a subscriber, it prints no [dump](crate::debug#sigquit).";
    #[cfg(unix)] USR1 = SIGUSR1, "whatever the program wants it to mean.";
    #[cfg(unix)] USR2 = SIGUSR2, "whatever the program wants it to mean.";
    #[cfg(unix)] ALRM = SIGALRM, "an `alarm` is due.";
    #[cfg(unix)] CHLD = SIGCHLD, "a child process has ended or stopped.";
    #[cfg(unix)] PIPE = SIGPIPE, "a write had no reader.";
    #[cfg(unix)] TSTP = SIGTSTP, "Ctrl-Z.";
    #[cfg(unix)] CONT = SIGCONT, "the process has been continued.";
    #[cfg(unix)] WINCH = SIGWINCH, "the terminal's size has changed.";
}

#[cfg(unix)]
const UNCATCHABLE: &str = "the system lets no program catch it";
const FAULT: &str = "it reports a fault, after which the thread cannot go on";

/// The signals that cannot be subscribed to, with their names and the reasons.
const REFUSED: &[(c_int, &str, &str)] = &[
    #[cfg(unix)]
    (libc::SIGKILL, "SIGKILL", UNCATCHABLE),
    #[cfg(unix)]
    (libc::SIGSTOP, "SIGSTOP", UNCATCHABLE),
    (libc::SIGSEGV, "SIGSEGV", FAULT),
    (libc::SIGILL, "SIGILL", FAULT),
    (libc::SIGFPE, "SIGFPE", FAULT),
    #[cfg(unix)]
    (libc::SIGBUS, "SIGBUS", FAULT),
    #[cfg(unix)]
    (libc::SIGTRAP, "SIGTRAP", FAULT),
    #[cfg(unix)]
    (libc::SIGSYS, "SIGSYS", FAULT),
    #[cfg(unix)]
    (libc::SIGURG, "SIGURG", "gosched preempts goroutines with it"),
    #[cfg(unix)]
    (libc::SIGPROF, "SIGPROF", "gosched samples stacks with it"),
];

impl Signal {
    /// The signal with this number, such as `libc::SIGRTMIN() + 1`. [`subscribe`](super::subscribe) checks it.
    pub const fn from_number(number: i32) -> Signal {
        Signal(number)
    }

    /// The signal's number on this system.
    pub const fn number(self) -> i32 {
        self.0
    }

    fn refusal(self) -> Option<&'static (c_int, &'static str, &'static str)> {
        REFUSED.iter().find(|(number, ..)| *number == self.0)
    }

    /// Fails if the signal is known not to be one that may be caught. The system may still refuse it.
    pub(super) fn check(self) -> io::Result<()> {
        match self.refusal() {
            Some((.., reason)) => Err(self.cannot_be_caught(reason)),
            None if (1..SIGNALS as c_int).contains(&self.0) => Ok(()),
            None => Err(self.unknown()),
        }
    }

    pub(super) fn unknown(self) -> io::Error {
        self.cannot_be_caught("the system has no such signal for programs to use")
    }

    fn cannot_be_caught(self, reason: &str) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidInput, format!("cannot subscribe to {self}: {reason}"))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name().or(self.refusal().map(|&(_, name, _)| name)) {
            Some(name) => f.pad(name),
            None => f.pad(&format!("signal {}", self.0)),
        }
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Signal {}
