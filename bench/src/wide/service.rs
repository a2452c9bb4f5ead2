//! The `service` server, with the ways in which real ones use the runtime.

use super::Entry;
use crate::stackful::serve;
use bench_harness::service::{Head, Job, TIMEOUT};
use bench_harness::{Round, Workload, http};
use gosched::context::Context;
use std::io::{self, Read, Write};
use std::net::TcpStream;

pub const WORKLOADS: &[Entry] = &[
    (Workload::once("service_timeouts", 10, "s"), |seconds| serve_under(Context::background(), seconds)),
    (Workload::once("service_root", 10, "s"), |seconds| {
        let (root, _cancel) = Context::background().with_cancel();
        serve_under(root, seconds)
    }),
];

fn serve_under(parent: Context, seconds: u64) -> Round {
    serve(seconds, move |stream| answer(stream, &parent))
}

fn answer(mut stream: TcpStream, parent: &Context) -> io::Result<()> {
    let mut head = Head::default();
    loop {
        let (request, _cancel) = parent.with_timeout(TIMEOUT);
        let got @ 1.. = request.interrupt(|| stream.read(head.room()))? else { return Ok(()) };
        match head.advance(got) {
            None => continue,
            Some(job @ Job::Marked(_)) => gosched::blocking(|| job.run()),
            Some(job) => job.run(),
        }
        stream.write_all(http::RESPONSE)?;
    }
}
