//! Waits that a context or a timeout ends.

use std::time::{Duration, Instant};

use gosched::context::{Context, Error};
use gosched::go;

use crate::support::{TIME_LIMIT, limited, ms, on_both_back_ends, procs};
use crate::until_parked;

/// Runs `f` on a plain thread, and as a goroutine on both back ends. It must be the whole of its test.
pub fn everywhere(f: fn()) {
    limited(f);
    on_both_back_ends(procs(2), f);
}

#[test]
fn a_sleep_lasts_its_time_or_ends_with_its_context() {
    everywhere(|| {
        let (parent, cancel) = Context::background().with_timeout(10 * TIME_LIMIT);
        for ctx in [Context::background(), parent.clone()] {
            let start = Instant::now();
            assert_eq!(ctx.sleep(ms(5)), Ok(()));
            assert!(start.elapsed() >= ms(5));
        }
        let (short, _cancel) = parent.with_timeout(ms(5));
        assert_eq!(short.sleep(Duration::MAX), Err(Error::DeadlineExceeded));
        assert_eq!(short.remaining(), Some(Duration::ZERO));

        let (child, _cancel) = parent.with_cancel();
        assert!((TIME_LIMIT..=10 * TIME_LIMIT).contains(&child.remaining().unwrap()));
        let sleeper = go(move || child.sleep(Duration::MAX));
        until_parked(sleeper.id());
        cancel.cancel();
        assert_eq!(sleeper.join().unwrap(), Err(Error::Canceled));
        assert_eq!(parent.sleep(Duration::ZERO), Err(Error::Canceled));
        assert_eq!(parent.without_cancel().remaining(), None);
    });
}
