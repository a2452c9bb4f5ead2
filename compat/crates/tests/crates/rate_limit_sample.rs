use gosched::context::{Context, Error};
use governor::{DefaultDirectRateLimiter, clock::Clock};

/// Waits until the limiter lets one more through, or `ctx` ends.
pub fn wait_turn(limiter: &DefaultDirectRateLimiter, ctx: &Context) -> Result<(), Error> {
    while let Err(refusal) = limiter.check() {
        ctx.sleep(refusal.wait_time_from(limiter.clock().now()))?;
    }
    Ok(())
}
