//! The protocol of the `service` workloads: a connection carries one request at a time, whose path names a job.

use std::hint::black_box;
use std::time::Duration;

use crate::{MICROSECOND, churn};

/// The timeout on each request, where there is one. It never passes.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// What a server does before it answers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    /// Any other path.
    Nothing,
    /// `/compute/MICROS`.
    Compute(u64),
    /// `/block/MICROS`: a system call that the runtime is not told of.
    Block(u64),
    /// `/marked/MICROS`: the same call, made as the runtime recommends.
    Marked(u64),
}

impl Job {
    /// Does it on the calling thread.
    pub fn run(self) {
        match self {
            Job::Nothing => {}
            Job::Compute(micros) => _ = black_box(churn(black_box(1), micros * MICROSECOND)),
            Job::Block(micros) | Job::Marked(micros) => crate::block_for(Duration::from_micros(micros)),
        }
    }

    fn named_by(head: &[u8]) -> Option<Job> {
        let path = str::from_utf8(head).ok()?.strip_prefix("GET /")?.split_once(' ')?.0;
        let (name, micros) = path.split_once('/')?;
        let micros = micros.parse().ok()?;
        match name {
            "compute" => Some(Job::Compute(micros)),
            "block" => Some(Job::Block(micros)),
            "marked" => Some(Job::Marked(micros)),
            _ => None,
        }
    }
}

/// A request, as far as it has been read.
pub struct Head {
    bytes: [u8; 256],
    length: usize,
}

impl Default for Head {
    fn default() -> Head {
        Head { bytes: [0; _], length: 0 }
    }
}

impl Head {
    /// Where to read into. A request that is too long leaves no room, which reads as the end of the stream.
    pub fn room(&mut self) -> &mut [u8] {
        &mut self.bytes[self.length..]
    }

    /// Takes in `count` more bytes. If they complete the request, returns its job and starts on the next.
    pub fn advance(&mut self, count: usize) -> Option<Job> {
        self.length += count;
        let head = self.bytes[..self.length].strip_suffix(b"\r\n\r\n")?;
        self.length = 0;
        Some(Job::named_by(head).unwrap_or(Job::Nothing))
    }
}

#[test]
fn a_job_is_found_wherever_its_request_is_split() {
    let mut head = Head::default();
    for (path, job) in [("/compute/20", Job::Compute(20)), ("/", Job::Nothing), ("/marked/1", Job::Marked(1))] {
        let request = format!("GET {path} HTTP/1.1\r\n\r\n");
        for size in 1..=request.len() {
            let take = |chunk: &[u8]| {
                head.room()[..chunk.len()].copy_from_slice(chunk);
                head.advance(chunk.len())
            };
            assert_eq!(request.as_bytes().chunks(size).filter_map(take).collect::<Vec<_>>(), [job]);
        }
    }
}
