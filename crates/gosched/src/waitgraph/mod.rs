//! The wait-for graph: who waits for whom. Loans of priority and the deadlock detector both follow it.
//!
//! Nothing keeps the graph in one place, and an uncontended path only writes down its caller's [`Token`]. The detector
//! pieces it together from the waits that are in progress:
//!
//! - A wait for a lock or a wait group, or a join of a goroutine that is not the caller's child, is *listed* in its
//!   caller's [`Party`].
//! - A join of one's own child and a scope's last wait are not, because they are hot. They wait for somebody younger,
//!   so they alone cannot close a cycle, and the detector reaches them backwards from the goroutine that they wait for.

mod cycles;
mod edge;
mod participant;
pub(crate) mod protocol;
pub(crate) mod queue;
mod trigger;

pub(crate) use cycles::{Cycle, Fate, Member, Need, UnwindableStacks, Who, claim_cycles, find_deadlocked};
pub(crate) use edge::{Payload, Target, Waiting};
pub(crate) use participant::{Me, Party, Token};
pub(crate) use trigger::{is_watching, watch};
