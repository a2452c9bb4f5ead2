//! The load generator: a goroutine for each client, which sends a frame, checks the answer, and sends the next.

use crate::frame::{self, ECHO, MAX_PAYLOAD, PRIMES, RECORD, SYNC, WAIT};
use crate::{DEFAULT_ADDRESS, Failure, parse_address};
use gosched::context::Context;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

/// A datagram that has no answer after this long counts as lost.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// Where the service listens: a port or HOST:PORT
    #[arg(default_value = DEFAULT_ADDRESS, value_parser = parse_address)]
    address: SocketAddr,
    /// What to send
    #[arg(long, value_enum, value_delimiter = ',', default_value = "echo,primes,wait")]
    send: Vec<Work>,
    /// How many clients send at once
    #[arg(long, short, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
    clients: u32,
    /// How long to go on for
    #[arg(long, short, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Use UDP instead of TCP
    #[arg(long)]
    udp: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Work {
    /// Text of up to 8 KiB
    Echo,
    /// A short computation
    Primes,
    /// A wait of up to 10 ms
    Wait,
    /// A line for the journal
    Record,
    /// A line for the journal, flushed to the disk
    Sync,
    /// Nothing: the client connects and stays silent
    Idle,
}

impl Work {
    /// A frame, and the result that it must get.
    fn request(self, random: &mut fastrand::Rng) -> Option<(Vec<u8>, Value)> {
        let mut text = |longest| random.alphanumeric().to_string().repeat(random.usize(..=longest));
        Some(match self {
            Work::Echo => {
                let text = text(MAX_PAYLOAD);
                (frame::encode(ECHO, 0, text.as_bytes()), text.into())
            }
            Work::Primes => (frame::encode(PRIMES, 0, &5000u32.to_be_bytes()), 669.into()),
            Work::Wait => (frame::encode(WAIT, 0, &random.u32(..=10).to_be_bytes()), Value::Null),
            Work::Record => (frame::encode(RECORD, 0, text(100).as_bytes()), Value::Null),
            Work::Sync => (frame::encode(RECORD, SYNC, text(100).as_bytes()), Value::Null),
            Work::Idle => return None,
        })
    }
}

pub fn run(options: Options) -> Result<(), Failure> {
    let report = generate(&options)?;
    write!(io::stdout(), "{report}")?;
    if report.failures.is_empty() { Ok(()) } else { Err("some requests failed".into()) }
}

pub fn generate(options: &Options) -> Result<Report, Failure> {
    let failure = |error: io::Error| match error.kind() {
        ErrorKind::ConnectionRefused => format!("nothing listens on {}: start the service first", options.address),
        _ => format!("a client of {} failed: {error}", options.address),
    };
    let clients: io::Result<Vec<_>> = (0..options.clients).map(|_| Client::connect(options)).collect();
    let clients = clients.map_err(failure)?;
    let duration = Duration::from_secs(options.seconds.into());
    let (ctx, cancel) = Context::background().with_timeout(duration);
    let mut total = Report { duration, ..Report::default() };
    gosched::scope(|scope| {
        let drive = |client: Client| client.drive(&ctx, options).inspect_err(|_| cancel.cancel());
        let clients: Vec<_> = clients.into_iter().map(|client| scope.go(move || drive(client))).collect();
        clients.into_iter().try_for_each(|client| client.join().expect("a client panicked").map(|part| total.add(part)))
    })
    .map_err(failure)?;
    total.latencies.sort_unstable();
    Ok(total)
}

enum Client {
    Tcp(BufReader<TcpStream>),
    Udp(UdpSocket),
}

impl Client {
    fn connect(options: &Options) -> io::Result<Client> {
        if !options.udp {
            return Ok(Client::Tcp(BufReader::new(TcpStream::connect(options.address)?)));
        }
        let any: IpAddr =
            if options.address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0))?;
        socket.connect(options.address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Client::Udp(socket))
    }

    fn drive(mut self, ctx: &Context, options: &Options) -> io::Result<Report> {
        let (mut random, mut report, mut answer) = (fastrand::Rng::new(), Report::default(), Vec::new());
        while ctx.err().is_none() {
            let Some((frame, expected)) = options.send[random.usize(..options.send.len())].request(&mut random) else {
                _ = ctx.done().recv();
                break;
            };
            let start = Instant::now();
            match ctx.interrupt(|| self.exchange(&frame, &mut answer)) {
                Ok(()) => report.check(&serde_json::from_slice(&answer)?, &expected, start.elapsed()),
                Err(_) if ctx.err().is_some() => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    report.fail("lost", 1);
                    // A late answer must not be taken for the next one.
                    self = Client::connect(options)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(report)
    }

    fn exchange(&mut self, frame: &[u8], answer: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Client::Tcp(stream) => {
                stream.get_mut().write_all(frame)?;
                answer.clear();
                if stream.read_until(b'\n', answer)? == 0 {
                    return Err(io::Error::other("the service closed the connection"));
                }
            }
            Client::Udp(socket) => {
                socket.send(frame)?;
                answer.resize(2 * MAX_PAYLOAD, 0);
                let size = socket.recv(answer)?;
                answer.truncate(size);
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Report {
    duration: Duration,
    /// One for each right answer.
    pub latencies: Vec<Duration>,
    pub failures: BTreeMap<String, usize>,
}

impl Report {
    fn check(&mut self, answer: &Value, expected: &Value, latency: Duration) {
        match answer["error"].as_str() {
            None if answer.get("result") == Some(expected) => self.latencies.push(latency),
            error => self.fail(error.unwrap_or("wrong_answer"), 1),
        }
    }

    fn fail(&mut self, why: &str, count: usize) {
        *self.failures.entry(why.to_owned()).or_default() += count;
    }

    fn add(&mut self, part: Report) {
        self.latencies.extend(part.latencies);
        part.failures.iter().for_each(|(why, &count)| self.fail(why, count));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.latencies.len();
        writeln!(f, "{count} right answers, {:.0} a second", count as f64 / self.duration.as_secs_f64())?;
        if let Some(longest) = self.latencies.last() {
            let (median, p99) = (self.latencies[count / 2], self.latencies[count * 99 / 100]);
            writeln!(f, "latency: median {median:.1?}, 99th percentile {p99:.1?}, longest {longest:.1?}")?;
        }
        self.failures.iter().try_for_each(|(why, count)| writeln!(f, "{count} failed: {}", why.escape_debug()))
    }
}
