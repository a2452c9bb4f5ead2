//! `gosched profile`: a flame graph, and a table of where the most went.

mod stacks;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::client::{BINARY, CHECK_PORT, Client, TEXT};
use crate::format::Format;
use crate::output::Output;
use crate::parse_duration;
use stacks::{Stacks, Unit};

#[derive(clap::Args)]
pub struct Options {
    /// What to measure
    #[arg(long, short, value_enum, ignore_case = true, default_value = "cpu")]
    kind: Kind,
    /// How long to record, such as 30 or 2m. A goroutine profile is of one moment
    #[arg(long, short, default_value = "10", value_parser = parse_duration)]
    seconds: Duration,
    /// The flame graph's file [default: KIND.svg]. One that ends in .pprof, .pb or .gz gets pprof's format instead, and
    /// one that ends in .folded gets folded stacks
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Divide the graph by goroutine name
    #[arg(long)]
    by_name: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    /// Time on a CPU
    Cpu,
    /// Time spent waiting for channels, locks and other goroutines
    Block,
    /// Time spent waiting for locks
    Mutex,
    /// Calls that held an OS thread instead of parking
    #[value(alias = "hand-off")]
    Handoff,
    /// Where every goroutine is now
    #[value(alias = "goroutines")]
    Goroutine,
}

impl Kind {
    /// Its name in files and paths, its title, and what it means to have no samples.
    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Kind::Cpu => ("cpu", "CPU time", "no goroutine used the CPU"),
            Kind::Block => ("block", "Time blocked", "no goroutine finished a wait"),
            Kind::Mutex => ("mutex", "Time waiting for locks", "no goroutine waited for a lock"),
            Kind::Handoff => ("handoff", "Calls that held a thread", "no call held a thread"),
            Kind::Goroutine => ("goroutine", "Goroutines", "there are no goroutines"),
        }
    }
}

pub fn run(client: &Client, options: Options) -> Result<()> {
    let (name, title, nothing) = options.kind.words();
    let path = options.output.unwrap_or_else(|| format!("{name}.svg").into());
    let format = Format::choose(&path, &[Format::FlameGraph, Format::Pprof, Format::Folded])?;
    let output = Output::check_binary(&path)?;
    let fetch = |format: &str, content_type| {
        let path = format!("/debug/pprof/{}", if options.kind == Kind::Cpu { "profile" } else { name });
        let query = [("format", format)];
        match options.kind {
            Kind::Goroutine => client.get(&path, &query, Duration::ZERO, content_type),
            _ => client.record(&path, &query, options.seconds, content_type),
        }
    };
    if format == Format::Pprof {
        return output.deliver(&fetch("pprof", BINARY)?, "", "with `go tool pprof`");
    }

    let (unit, when) = match options.kind {
        Kind::Goroutine => (Unit::Goroutines, String::new()),
        _ => (Unit::Microseconds, format!(" in {:?}", options.seconds)),
    };
    let folded = fetch(if options.by_name { "folded-by-name" } else { "folded" }, TEXT)?;
    let stacks = Stacks::parse(&String::from_utf8_lossy(&folded), unit)
        .with_context(|| format!("{} did not send a profile: {CHECK_PORT}", client.address))?;
    ensure!(stacks.total() > 0, "{nothing}{when}, so {} was not written", path.display());
    let summary = format!("{title}{when}: {}", stacks.table());
    if format == Format::Folded {
        let folded = crate::text::lines(&String::from_utf8_lossy(&folded));
        return output.deliver(folded.as_bytes(), &summary, "with a flame graph tool");
    }
    let svg = stacks.flame_graph(format!("{title}{when} at {}", client.address))?;
    output.deliver(&svg, &summary, "in a browser")
}
