//! From a frame to its answer, whichever way it came.

use crate::error::Error;
use crate::frame::{Frame, MAX_FRAME, Request};
use crate::journal::Journal;
use crate::telemetry::Telemetry;
use gosched::context::{Cancel, Context};
use gosched::sync::Pool;
use gosched::{chan, select};
use serde_json::{Value, json};
use std::time::Duration;

pub struct Service {
    /// Each has room for one byte more than a frame, so that a longer datagram shows.
    pub buffers: Pool<Vec<u8>>,
    pub journal: Option<Journal>,
    telemetry: Telemetry,
    timeout: Duration,
}

impl Service {
    pub fn new(timeout: Duration, journal: Option<Journal>) -> Service {
        Service { buffers: Pool::new(|| vec![0; MAX_FRAME + 1]), journal, telemetry: Telemetry::new(), timeout }
    }

    /// It does not derive from the context that stops the listeners: a request that has begun may finish.
    pub fn time_limit(&self) -> (Context, Cancel) {
        Context::background().with_timeout(self.timeout)
    }

    /// The line of JSON to send back, if any.
    pub fn answer(&self, ctx: &Context, transport: &'static str, frame: Result<Frame<'_>, Error>) -> Option<String> {
        let name = frame.as_ref().map_or("invalid", |frame| frame.request.name());
        let quiet = frame.as_ref().is_ok_and(|frame| frame.quiet);
        let answer = match self.telemetry.request(name, transport, || self.handle(ctx, frame?.request)) {
            Ok(_) if quiet => return None,
            Ok(result) => json!({ "ok": true, "type": name, "result": result }),
            Err(error) => json!({ "ok": false, "error": error.code(), "message": error.to_string() }),
        };
        Some(format!("{answer}\n"))
    }

    fn handle(&self, ctx: &Context, request: Request<'_>) -> Result<Value, Error> {
        match request {
            Request::Echo(text) => Ok(text.into()),
            Request::Primes { below } => count_primes(ctx, below).map(Value::from),
            Request::Wait(duration) => select! {
                recv(chan::after(duration)) -> _ => Ok(Value::Null),
                recv(ctx.done()) -> _ => Err(Error::Timeout),
            },
            Request::Record { text, sync } => {
                let journal = self.journal.as_ref().ok_or(Error::NoJournal)?;
                self.telemetry.step("journal.append", || journal.append(ctx, text))?;
                if sync {
                    self.telemetry.step("journal.sync", || journal.sync())?;
                }
                Ok(Value::Null)
            }
        }
    }
}

/// It never yields: the scheduler preempts it when others are waiting.
fn count_primes(ctx: &Context, below: u32) -> Result<u32, Error> {
    let mut count = 0;
    for number in 2..below {
        if number % 1024 == 0 && ctx.err().is_some() {
            return Err(Error::Timeout);
        }
        count += u32::from((2..=number.isqrt()).all(|divisor| number % divisor != 0));
    }
    Ok(count)
}
