//! Starting, and stopping on a signal.

use crate::journal::Journal;
use crate::service::Service;
use crate::telemetry::Exporters;
use crate::{DEFAULT_ADDRESS, Failure, parse_address, tcp, udp};
use gosched::Builder;
use gosched::context::Context;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Options {
    /// Where to listen, on both TCP and UDP: a port or HOST:PORT
    #[arg(default_value = DEFAULT_ADDRESS, value_parser = parse_address)]
    address: SocketAddr,
    /// How long a request may take, from its first byte
    #[arg(long, value_name = "MS", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    timeout_ms: u32,
    /// The file that records are added to
    #[arg(long, value_name = "FILE")]
    journal: Option<PathBuf>,
    /// Print OpenTelemetry spans and metrics on standard output
    #[arg(long)]
    telemetry: bool,
}

pub fn run(options: Options) -> Result<(), Failure> {
    let (listener, socket) =
        bind(options.address).map_err(|error| format!("cannot listen on {}: {error}", options.address))?;
    let open = |path: PathBuf| Journal::open(&path).map_err(|error| format!("cannot open {}: {error}", path.display()));
    let journal = options.journal.map(open).transpose()?;
    let exporters = options.telemetry.then(Exporters::install);
    let service = Service::new(Duration::from_millis(options.timeout_ms.into()), journal);

    let (running, _cancel) = Context::background().with_shutdown_signals();
    eprintln!("packet_service: listening on {} (TCP and UDP)", listener.local_addr()?);
    gosched::scope(|scope| {
        Builder::new().name("udp listener").go_scoped(scope, || udp::serve(&running, &socket, &service))?;
        scope.go(|| announce_shutdown(&running));
        tcp::serve(&running, listener, &service);
        io::Result::Ok(())
    })?;

    if let Some(journal) = service.journal {
        journal.close();
    }
    exporters.map(Exporters::shut_down).transpose()?;
    eprintln!("packet_service: stopped");
    Ok(())
}

fn bind(address: SocketAddr) -> io::Result<(TcpListener, UdpSocket)> {
    loop {
        let listener = TcpListener::bind(address)?;
        match UdpSocket::bind(listener.local_addr()?) {
            // Any port will do, but the kernel chose one that is free for TCP only.
            Err(error) if error.kind() == ErrorKind::AddrInUse && address.port() == 0 => {}
            socket => return Ok((listener, socket?)),
        }
    }
}

fn announce_shutdown(running: &Context) {
    _ = running.done().recv();
    eprintln!("packet_service: finishing the requests in progress; a second signal abandons them");
}
