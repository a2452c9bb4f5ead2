//! A runtime's answer to a deadlock.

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
