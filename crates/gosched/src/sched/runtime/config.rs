//! A runtime's settings, and their limits.

#![forbid(unsafe_code)]

use std::time::Duration;

use crate::sys::cpus;

pub(crate) const MAX_PROCS: usize = 4096;
pub(crate) const MIN_STACK_BYTES: usize = 16 << 10;
pub(crate) const MAX_STACK_BYTES: usize = 4 << 30;

pub(crate) struct Config {
    /// None follows the CPUs that the process may use.
    pub(crate) procs: Option<usize>,
    pub(crate) time_slice: Duration,
    pub(crate) stack_bytes: usize,
    pub(crate) max_threads: usize,
    /// Whether it is the process's default runtime.
    pub(crate) is_default: bool,
    pub(crate) on_deadlock: OnDeadlock,
    pub(crate) on_panic: OnPanic,
}

/// The number of Ps that suits the CPUs which the calling thread may use.
pub(crate) fn procs_for_cpus() -> usize {
    cpus::available().min(MAX_PROCS)
}

/// A size of stack: the runtime's default, or a power of two.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct StackClass(u8);

impl StackClass {
    pub(crate) const DEFAULT: StackClass = StackClass(0);
    pub(in crate::sched) const COUNT: usize = (MAX_STACK_BYTES.ilog2() - MIN_STACK_BYTES.ilog2()) as usize + 2;

    /// The class for `bytes`, which is at most [`MAX_STACK_BYTES`].
    pub(crate) fn holding(bytes: usize, config: &Config) -> StackClass {
        if bytes == config.stack_bytes {
            return StackClass::DEFAULT;
        }
        let doublings = bytes.max(MIN_STACK_BYTES).next_power_of_two().ilog2() - MIN_STACK_BYTES.ilog2();
        StackClass(doublings as u8 + 1)
    }

    pub(crate) fn bytes(self, config: &Config) -> usize {
        match self.0.checked_sub(1) {
            Some(doublings) => MIN_STACK_BYTES << doublings,
            None => config.stack_bytes,
        }
    }

    /// Its place among the [`COUNT`](Self::COUNT) classes.
    #[inline]
    pub(in crate::sched) fn index(self) -> usize {
        self.0.into()
    }

    pub(in crate::sched) fn from_index(index: usize) -> StackClass {
        StackClass(index as u8)
    }
}

/// What happens to goroutines that wait for each other in a cycle, once the report has gone to standard error.
///
/// If a cycle spans runtimes, `Abort` wins over `Report`, and `Report` over `Unwind`. One of plain threads alone
/// unwinds. A process in which [nothing can ever run again](crate::Deadlock#all-asleep) exits whatever this says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OnDeadlock {
    /// They unwind with a [`Deadlock`](crate::Deadlock) as the panic's payload, and the rest of the program goes on.
    /// Under `panic = "abort"` this is `Abort`.
    #[default]
    Unwind,
    /// The process aborts, which leaves a core dump where those are enabled.
    Abort,
    /// They stay as they are, for a debugger or a dump to look at.
    Report,
}

/// What happens when a panic ends a goroutine, once its message has been printed and its stack has unwound.
///
/// A panic that the goroutine catches, with [`catch_unwind`](std::panic::catch_unwind), does not count.
///
/// ```no_run
/// #[gosched::main(on_panic = gosched::OnPanic::Abort)]
/// fn main() {
///     gosched::go(|| panic!("the whole process ends"));
///     gosched::sleep(std::time::Duration::MAX);
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "UnhandledPanic")]
pub enum OnPanic {
    /// The program goes on, as it does when a thread panics. Whoever joins the goroutine gets the panic.
    #[default]
    Ignore,
    /// The process aborts, even if somebody would have joined the goroutine. This is what a panic does in Go.
    ///
    /// A goroutine may release the main one while it unwinds. So for a second after any panic on such a runtime, caught or
    /// not, the process puts off its exit while goroutines are left. It learns of the panic from a panic hook that wraps
    /// yours, so set yours before the runtime starts, or have it call the previous one.
    Abort,
}

impl OnDeadlock {
    /// What it comes to in this build.
    pub(crate) fn in_effect(self) -> OnDeadlock {
        if self == OnDeadlock::Unwind && cfg!(panic = "abort") { OnDeadlock::Abort } else { self }
    }

    pub(crate) fn precedence(self) -> u8 {
        match self {
            OnDeadlock::Unwind => 0,
            OnDeadlock::Report => 1,
            OnDeadlock::Abort => 2,
        }
    }
}
