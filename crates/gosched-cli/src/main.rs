//! `gosched`: a client of a program's debug server, and a check of its project. docs/debugging.md is its guide.

#![forbid(unsafe_code)]

mod address;
mod check;
mod client;
mod format;
mod output;
mod profile;
mod text;
mod top;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use address::Address;
use client::{BINARY, Client, TEXT};
use format::Format;
use output::Output;

const ADDRESS_VARIABLE: &str = "GOSCHED_DEBUG_ADDR";

/// Looks inside a running gosched program.
///
/// Build the program with gosched's feature `inspect`, and start it with GOSCHED_DEBUG_ADDR=6060.
#[derive(Parser)]
#[command(name = "gosched", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The program's debug server: a port, HOST:PORT or a URL [default: $GOSCHED_DEBUG_ADDR, or else 6060]
    #[arg(global = true)]
    address: Option<Address>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Watch the Ps, the threads and the busiest goroutines
    Top(top::Options),
    /// Print every goroutine's stack, and what it waits for
    Dump(DumpOptions),
    /// Group long waits, leaks and deadlocks by their probable causes
    Stuck(StuckOptions),
    /// Record a profile, and draw it as a flame graph
    Profile(profile::Options),
    /// Record what the scheduler does, for Perfetto
    Trace(TraceOptions),
    /// Name what will hurt at scale, in this folder's project and on this host. It needs no running program
    Check,
}

#[derive(clap::Args)]
struct DumpOptions {
    /// List each goroutine, instead of grouping those with equal stacks
    #[arg(long, short)]
    all: bool,
    /// Where to write it
    #[arg(long, short, value_name = "FILE", default_value = "-")]
    output: PathBuf,
}

#[derive(clap::Args)]
struct StuckOptions {
    /// How long a wait must have lasted, such as 10 or 200ms
    #[arg(long, short, default_value = "1", value_parser = parse_duration)]
    seconds: Duration,
    /// Where to write it
    #[arg(long, short, value_name = "FILE", default_value = "-")]
    output: PathBuf,
}

#[derive(clap::Args)]
struct TraceOptions {
    /// How long to record, such as 5 or 200ms
    #[arg(long, short, default_value = "1", value_parser = parse_duration)]
    seconds: Duration,
    /// Where to write it
    #[arg(long, short, value_name = "FILE", default_value = "trace.pftrace")]
    output: PathBuf,
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    // Unlike `eprintln!`, this survives a terminal that has gone.
    _ = console::Term::stderr().write_line(&format!("gosched: {}", text::line(&format!("{error:#}"))));
    ExitCode::FAILURE
}

fn run(arguments: Arguments) -> Result<()> {
    let has_address = arguments.address.is_some();
    let client = || arguments.address.map_or_else(address_from_environment, Ok).map(Client::new);
    match arguments.command {
        Command::Top(options) => top::run(client()?, options),
        Command::Dump(options) => dump(&client()?, options),
        Command::Stuck(options) => stuck(&client()?, options),
        Command::Profile(options) => profile::run(&client()?, options),
        Command::Trace(options) => trace(&client()?, options),
        Command::Check => {
            ensure!(!has_address, "`check` takes no argument: run it in the project's folder");
            check::run()
        }
    }
}

fn address_from_environment() -> Result<Address> {
    let value = std::env::var_os(ADDRESS_VARIABLE).unwrap_or_default();
    // The word that switches a program's server off must not be looked up as a host.
    let is_off = ["off", "false", "no", "n", "none", "disable", "disabled"]
        .contains(&value.to_string_lossy().to_lowercase().trim());
    ensure!(!is_off, "{ADDRESS_VARIABLE} is {value:?}: give the program's address as an argument");
    value.to_string_lossy().parse().with_context(|| format!("{ADDRESS_VARIABLE} is {value:?}"))
}

fn dump(client: &Client, options: DumpOptions) -> Result<()> {
    Format::choose(&options.output, &[Format::Text])?;
    let output = Output::check(&options.output)?;
    let query = [("debug", if options.all { "2" } else { "1" })];
    let dump = client.get("/debug/pprof/goroutine", &query, Duration::ZERO, TEXT)?;
    output.write(text::lines(&String::from_utf8_lossy(&dump)).as_bytes())
}

fn stuck(client: &Client, options: StuckOptions) -> Result<()> {
    Format::choose(&options.output, &[Format::Text])?;
    let output = Output::check(&options.output)?;
    let report = client.get("/debug/gosched/stuck", &[], options.seconds, TEXT)?;
    output.write(text::lines(&String::from_utf8_lossy(&report)).as_bytes())
}

fn trace(client: &Client, options: TraceOptions) -> Result<()> {
    Format::choose(&options.output, &[Format::Perfetto])?;
    let output = Output::check_binary(&options.output)?;
    let trace = client.record("/debug/pprof/trace", &[], options.seconds, BINARY)?;
    output.deliver(&trace, "", "at https://ui.perfetto.dev")
}

/// Reads a time such as `5s` or `2m`. A bare number is seconds.
fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    let allowed = Duration::from_millis(50)..=Duration::from_secs(300);
    duration.filter(|duration| allowed.contains(duration)).context("give a time from 50ms to 5m, such as 5, 5s or 2m")
}
