//! Running goroutines: from being made runnable, through being chosen, to the switch.
//!
//! | File | Job |
//! |---|---|
//! | `submit` | Putting a woken or new goroutine in a queue |
//! | `pick` | What runs next: the whole order of choice |
//! | `laps`, `spawns` | Keeping the rings going round, and starting new goroutines in time |
//! | `backlog` | Slowing a spawner that runs ahead of its children |
//! | `steal` | Taking work from another P |
//! | `fairness`, `maintenance` | When each queue is due a turn, and what a P does between goroutines |
//! | `park`, `switch` | Stopping one goroutine, and switching to another |
//! | `lookahead` | Loading the stacks that later switches will touch |
//! | `loops` | The two loops that everything runs in: each slot's and each M's |

mod backlog;
pub(super) mod fairness;
mod laps;
mod lookahead;
pub(super) mod loops;
mod maintenance;
pub(super) mod park;
mod pick;
mod spawns;
mod steal;
pub(super) mod submit;
pub(super) mod switch;
