//! A small, complete service: binary frames in over TCP and UDP, JSON out. README.md has the protocol.
//!
//! ```text
//! cargo run --release --example packet_service
//! cargo run --release --example packet_service -- load
//! ```

mod error;
mod frame;
mod journal;
mod load;
mod server;
mod service;
mod tcp;
mod telemetry;
#[cfg(test)]
mod tests;
mod udp;

use clap::Parser;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::process::ExitCode;

const DEFAULT_ADDRESS: &str = "127.0.0.1:7070";

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Answers binary frames from TCP and UDP in JSON, until SIGTERM or Ctrl-C
#[derive(Parser)]
#[command(name = "packet_service", args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    server: server::Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Send requests to a running service, and check its answers
    Load(load::Options),
}

#[gosched::main]
fn main() -> ExitCode {
    ExitCode::from(run(Arguments::parse()))
}

fn run(arguments: Arguments) -> u8 {
    allow_many_connections();
    let outcome = match arguments.command {
        Some(Command::Load(options)) => load::run(options),
        None => server::run(arguments.server),
    };
    u8::from(outcome.inspect_err(|failure| eprintln!("packet_service: {failure}")).is_err())
}

/// The usual soft limit is 1,024 descriptors. If it cannot be raised, we serve that many.
fn allow_many_connections() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// A bare port means loopback.
fn parse_address(text: &str) -> io::Result<SocketAddr> {
    match text.trim().trim_start_matches(':').parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.trim().to_socket_addrs()?.next().ok_or_else(|| io::Error::other("the host has no address")),
    }
}
