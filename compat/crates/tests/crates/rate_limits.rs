//! `governor`, as docs/from-go.md shows it.

use std::num::NonZeroU32;
use std::time::Instant;

use gosched::context::{Context, Error};
use governor::{Quota, RateLimiter};

use crate::support::{ms, procs};
use crate::{FEW_THREADS, at_once, within_threads};

mod sample {
    include!("rate_limit_sample.rs");
}

#[test]
fn the_guide_shows_the_sample_as_it_is() {
    assert!(include_str!("../../../../docs/from-go.md").contains(include_str!("rate_limit_sample.rs")));
}

#[test]
fn a_rate_limit_paces_goroutines_without_threads_and_gives_up_with_the_context() {
    within_threads(FEW_THREADS, procs(2), || {
        let start = Instant::now();
        let limiter = RateLimiter::direct(Quota::with_period(ms(1)).unwrap());
        assert_eq!(at_once(200, |_| sample::wait_turn(&limiter, &Context::background())), [Ok(()); 200]);
        assert!(start.elapsed() >= ms(199));

        let hourly = RateLimiter::direct(Quota::per_hour(NonZeroU32::MIN));
        let (ctx, _cancel) = Context::background().with_timeout(ms(10));
        assert_eq!([0, 1].map(|_| sample::wait_turn(&hourly, &ctx)), [Ok(()), Err(Error::DeadlineExceeded)]);
    });
}
