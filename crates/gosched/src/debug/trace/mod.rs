//! Execution traces: the scheduler's events are noted in `lanes`, and a thread writes them out for `perfetto`.

#![forbid(unsafe_code)]

mod file;
mod lanes;
mod perfetto;

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use super::helper::{Helper, Stop};
pub(super) use file::open_file;
use lanes::Recording;
use perfetto::Encoder;

/// How often events are written.
const ROUND: Duration = Duration::from_millis(10);

/// Writes an execution trace that <https://ui.perfetto.dev> opens, from [`start`](Self::start) to
/// [`finish`](Self::finish).
///
/// Each P has a track, with a slice for each run of a goroutine, an arrow to that from whatever spawned or woke it,
/// and marks for steals, preemptions and hand-offs.
///
/// Events are written every 10 ms, so a killed process leaves a usable trace. Each P buffers 32,768. If they come
/// faster, the trace says how many were lost. It ends at 1 GiB.
///
/// ```
/// # if gosched::backend() == gosched::Backend::Threads { return Ok(()); }
/// let tracer = gosched::debug::Tracer::start(Vec::new())?;
/// gosched::run(|| gosched::go(|| ()).join().unwrap());
/// assert!(!tracer.finish()?.is_empty());
/// # std::io::Result::Ok(())
/// ```
#[doc(alias = "runtime/trace")]
#[must_use = "the trace ends when this is dropped"]
pub struct Tracer<W>(Helper<io::Result<W>>);

impl<W: Write + Send + 'static> Tracer<W> {
    /// Fails if a trace is being taken already, or on the thread back end, which has no Ps.
    pub fn start(output: W) -> io::Result<Tracer<W>> {
        Tracer::with_limit(output, 1 << 30)
    }

    pub(super) fn with_limit(output: W, max_bytes: usize) -> io::Result<Tracer<W>> {
        if crate::backend() == crate::Backend::Threads {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "the thread back end has no Ps to trace"));
        }
        let recording = Recording::start()?;
        Helper::start(c"gosched-trace", move |stop| write_trace(recording, output, max_bytes, &stop)).map(Tracer)
    }

    /// Ends the trace, and gives the output back flushed. Fails if a write did, at which point the trace ended.
    pub fn finish(self) -> io::Result<W> {
        self.0.finish()
    }
}

impl<W> fmt::Debug for Tracer<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracer").finish_non_exhaustive()
    }
}

fn write_trace<W: Write>(mut recording: Recording, mut output: W, max_bytes: usize, stop: &Stop) -> io::Result<W> {
    let mut encoder = Encoder::new();
    let mut written = 0;
    let mut pause = ROUND;
    let mut is_last_round = false;
    while !is_last_round {
        stop.sleep(pause);
        is_last_round = stop.is_requested();
        let mut events = 0;
        recording.drain(|batch| {
            events = events.max(batch.records.len());
            encoder.add(batch);
        });
        pause = if events > lanes::CAPACITY / 2 { Duration::ZERO } else { ROUND };
        if written + encoder.bytes.len() >= max_bytes {
            encoder.remark(format!("the trace ends here, at its limit of {} MiB", max_bytes >> 20));
            is_last_round = true;
        }
        if is_last_round {
            encoder.end_slices();
        }
        output.write_all(&encoder.bytes)?;
        written += encoder.bytes.len();
        encoder.bytes.clear();
    }
    output.flush()?;
    Ok(output)
}
