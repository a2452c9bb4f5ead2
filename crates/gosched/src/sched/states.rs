//! Priorities, and the states of Gs, Ms and Ps.

/// Declares an enum that can be kept in an atomic byte.
macro_rules! named_states {
    ($(#[$doc:meta])* $vis:vis enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            #[inline]
            pub(super) fn from_index(index: u8) -> $name {
                [$($name::$variant),*][index as usize]
            }
        }
    };
}

named_states! {
    /// How urgent a goroutine is. A goroutine inherits its spawner's unless [`Builder::priority`] says otherwise.
    ///
    /// The most urgent runnable goroutine runs next, and preempts a less urgent one at once. So that nothing starves,
    /// a priority that has been kept waiting gets one time slice in every 100 ms.
    ///
    /// [`Builder::priority`]: crate::Builder::priority
    #[derive(Default)]
    pub enum Priority {
        /// Background work, which runs when nothing else can.
        Low,
        /// The default.
        #[default]
        Normal,
        /// Work that must not wait, such as a heartbeat.
        High,
    }
}

named_states! {
    /// What a G is doing.
    pub(crate) enum GState {
        /// It has no goroutine: a slot between two, or an OS thread.
        Free,
        /// In a run queue.
        Runnable,
        Running,
        /// Parked, or about to be.
        Waiting,
        /// In a call that holds its thread, having given up its P.
        Blocking,
    }
}

named_states! {
    /// What an M is doing.
    pub(crate) enum MState {
        /// It has no thread, or one that has yet to start.
        Unborn,
        /// It has a P, and runs goroutines.
        Running,
        /// It has a P with no work, and looks at the others.
        Searching,
        /// Asleep, with no P.
        Idle,
        /// Its goroutine runs or blocks without a P.
        Detached,
        /// Asleep until the goroutine that is pinned to it can run.
        Pinned,
    }
}

named_states! {
    /// Who has a P.
    pub(crate) enum PState {
        /// Nobody: it is on the idle list. While the world is stopped, every P is.
        Idle,
        /// It has work, and waits for a thread.
        Unstaffed,
        /// An M has it, or is being woken to take it.
        Running,
        /// Beyond the P count. It has no work, but keeps its timers until they fire.
        Retired,
    }
}
