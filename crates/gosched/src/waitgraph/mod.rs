//! The wait-for graph: who waits for whom. Loans of priority and the deadlock detector both follow it.
//!
//! Nothing keeps the graph in one place, and an uncontended path only writes down its caller's [`Token`]. The detector
//! pieces it together from the waits that are in progress:
//!
//! - A wait for a lock or a wait group, or a join of a goroutine that is not the caller's child, is *listed* in its
//!   caller's [`Participant`].
//! - A join of one's own child and a scope's last wait are not, because they are hot. They wait for somebody younger,
//!   so they alone cannot close a cycle, and the detector reaches them backwards from the goroutine that they wait for.
//!
//! `sync/` and `goroutine/` are built on this folder, which knows neither. Its one call upwards is in `trigger`, which
//! starts the detector's thread in `debug/`.
//!
//! | File | What it holds |
//! |---|---|
//! | `participant` | The record of a goroutine or thread that uses locks, and the priority that it has been lent |
//! | `edge` | One wait, and what it is for |
//! | `lock_state` | Who holds a mutex, and where it was locked |
//! | `queue` | The waiters of a lock or a wait group |
//! | `join` | The join and the scope that wait for a goroutine |
//! | `protocol/` | The lock-free parts of a mutex and of a reader-writer lock |
//! | `trigger` | When the detector looks |
//! | `cycles` | Proving a deadlock, and ending the waits in it |
//! | `components` | Finding the cycles of a directed graph |
//! | `member` | What a report may say about each wait in a deadlock |

mod components;
mod cycles;
mod edge;
pub(crate) mod join;
mod lock_state;
mod member;
mod participant;
pub(crate) mod protocol;
pub(crate) mod queue;
mod trigger;

pub(crate) use cycles::{Cycle, UnwindableStacks, claim_cycles, find_deadlocked};
use edge::Waiting;
pub(crate) use edge::{Payload, Target};
pub(crate) use lock_state::LockState;
pub(crate) use member::{Fate, Member, Need, Who};
pub(crate) use participant::{Local, Participant, Token};
pub(crate) use trigger::{is_detector_running, run_detector};
