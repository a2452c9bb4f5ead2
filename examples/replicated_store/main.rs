//! A small replicated store with three bugs that can be planted, and a simulation that finds each.
//!
//! ```sh
//! cargo run -p gosched-replicated-store            # the mended store passes 1,000 seeds
//! cargo run -p gosched-replicated-store -- retry   # fails, and shows the seed and the last network events
//! ```

mod scenario;
mod store;

use std::process::ExitCode;

use store::Bug;

const SEEDS: u64 = 1000;

fn explore(bug: Option<Bug>) {
    gosched::sim::explore(0..SEEDS, move || scenario::nothing_acknowledged_is_lost_or_counted_twice(bug));
}

fn main() -> ExitCode {
    let bug = match std::env::args().nth(1).as_deref() {
        None => None,
        Some("ack") => Some(Bug::LostAcknowledgement),
        Some("retry") => Some(Bug::RetryIsNotIdempotent),
        Some("read") => Some(Bug::ReadAssumesWholeMessage),
        Some(other) => {
            eprintln!("There is no bug called {other:?}. Name `ack`, `retry` or `read`, or none for the mended store.");
            return ExitCode::from(2);
        }
    };
    explore(bug);
    println!("No seed found a fault.");
    ExitCode::SUCCESS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mended_store_passes() {
        explore(None);
    }

    #[test]
    #[should_panic(expected = "the backup's total")]
    fn a_lost_acknowledgement_is_found() {
        explore(Some(Bug::LostAcknowledgement));
    }

    #[test]
    #[should_panic(expected = "the backup's total")]
    fn a_retry_that_is_not_idempotent_is_found() {
        explore(Some(Bug::RetryIsNotIdempotent));
    }

    #[test]
    #[should_panic(expected = "the backup's total")]
    fn a_read_that_assumes_a_whole_message_is_found() {
        explore(Some(Bug::ReadAssumesWholeMessage));
    }
}
