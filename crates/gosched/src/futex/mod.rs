//! Futexes on which goroutines park, for the whole process. `hooks::futex` decodes the system call and comes here.
//!
//! A word is loaded only where the kernel would load it, as at the start of a wait. It may be unmapped at any other
//! time, even while somebody waits on it. So then the kernel is asked to compare it, which cannot fault.
//!
//! | File | Job |
//! |---|---|
//! | `word` | A word's address and hash, and comparing it in the kernel |
//! | `shard` | The table's data: a queue of goroutines for each word, in locked shards |
//! | `table` | Waiting, waking and requeueing |
//! | `threads` | Sharing wake-ups with the plain threads that wait in the kernel |
//! | `deferred` | Wake-ups by a signal handler, which the monitor finishes |
//! | `recheck` | Noticing wake-ups that went straight to the kernel |
//! | `sleepers` | Which word each parked goroutine waits on, for dumps |
//! | `wake_op` | The change and the test that `FUTEX_WAKE_OP` encodes |
//! | `protocol` | What waiters and wakers tell each other with no lock |
//! | `std_hints` | All that we assume about the values in std's futex words |
//! | `mutex_yield`, `reader_nap` | The two halves of the policy `mutex_yield` |
//! | `pthread_queue` | Goroutines that wait for a pthread mutex, whose wake-ups no hook sees |

mod deferred;
mod mutex_yield;
mod protocol;
pub(crate) mod pthread_queue;
mod reader_nap;
mod recheck;
mod shard;
mod sleepers;
pub(crate) mod std_hints;
mod table;
pub(crate) mod threads;
pub(crate) mod wake_op;
mod word;

pub(crate) use recheck::any_futex_has_changed;
pub(crate) use sleepers::sleepers;
pub(crate) use table::{ANY, Requeued, WaitEnd, requeue, seems_to_have_waiters, wait, wake};
pub(crate) use word::Word;
