//! A load generator for the `service` workloads, on loopback only.
//!
//! At a fixed rate, latency counts from when a request was due. So a server that stalls is charged for all the requests
//! that it held up, and not only for those that had been sent.

mod client;
mod connection;
mod plan;

use std::error::Error;
use std::num::NonZero;
use std::sync::Barrier;
use std::time::Duration;
use std::{io, process, thread};

use client::{Client, Record};
use plan::Long;

const USAGE: &str = "usage: load --port PORT... [OPTION]...
  --rate N          requests a second; without it, as many as the server will take
  --seconds S       how long to send for (default: 2)
  --connections N   (default: 100)
  --in-flight N     without --rate, the most requests that wait for an answer (default: 64)
  --threads N       (default: 1)
  --long PATH=N     N requests in each 1000 ask for PATH, and are left out of the latencies
  --reconnect N     replace a connection after every N requests";

/// A thread that is busy for more than this share of the time cannot be trusted to keep up.
const BUSIEST: f64 = 0.9;

/// Lag matters once it is above this many microseconds, and is also this share of the latency, both at p99.
const LAG_FLOOR: f64 = 1000.0;
const LAG_SHARE: f64 = 0.25;

struct Options {
    ports: Vec<u16>,
    rate: Option<NonZero<u64>>,
    length: Duration,
    connections: NonZero<usize>,
    in_flight: NonZero<usize>,
    threads: NonZero<usize>,
    long: Vec<Long>,
    reconnect: Option<NonZero<u64>>,
}

impl Options {
    fn parse() -> Result<Options, Box<dyn Error>> {
        let mut args = pico_args::Arguments::from_env();
        let mut count = |name, default| args.opt_value_from_str(name).map(|n| n.or(NonZero::new(default)).unwrap());
        let options = Options {
            connections: count("--connections", 100)?,
            in_flight: count("--in-flight", 64)?,
            threads: count("--threads", 1)?,
            ports: args.values_from_str("--port")?,
            rate: args.opt_value_from_str("--rate")?,
            length: Duration::try_from_secs_f64(args.opt_value_from_str("--seconds")?.unwrap_or(2.0))?,
            long: args.values_from_str("--long")?,
            reconnect: args.opt_value_from_str("--reconnect")?,
        };
        if let Some(unknown) = args.finish().first() {
            return Err(format!("there is no option {unknown:?}").into());
        }
        if options.ports.is_empty() {
            return Err("--port is needed".into());
        }
        if options.long.iter().map(|long| u64::from(long.per_block)).sum::<u64>() >= plan::BLOCK.into() {
            return Err("--long leaves no short requests".into());
        }
        Ok(options)
    }
}

fn main() {
    let options = &Options::parse().unwrap_or_else(|error| fail(&format!("{error}\n{USAGE}")));
    let connected = &Barrier::new(options.threads.get());
    let run = |number| -> io::Result<_> {
        let mut client = Client::connect(options, number)?;
        if connected.wait().is_leader() {
            // Whoever measures the server starts here.
            println!("connected");
        }
        Ok((client.run()?, client))
    };
    // The connections outlive the report, so that closing them is no part of what is measured.
    let (records, _clients): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let start = |number| scope.spawn(move || run(number).unwrap_or_else(|error| fail(&error.to_string())));
        let threads: Vec<_> = (0..options.threads.get()).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).unzip()
    });
    report(&records);
}

fn report(records: &[Record]) {
    let sorted = |times: fn(&Record) -> &Vec<f64>| {
        let mut all: Vec<f64> = records.iter().flat_map(times).copied().collect();
        all.sort_unstable_by(f64::total_cmp);
        all
    };
    let latencies = sorted(|record| &record.latencies);
    let [p50, p99, p999] = [500, 990, 999].map(|per_mille| quantile(&latencies, per_mille));
    let lag = quantile(&sorted(|record| &record.lags), 990);
    let requests: u64 = records.iter().map(|record| record.answered).sum();
    let rate = requests as f64 / records.iter().map(|record| record.elapsed).max().unwrap().as_secs_f64();
    let busy = records.iter().map(|record| record.cpu.div_duration_f64(record.elapsed)).fold(0.0, f64::max);
    let saturated = busy > BUSIEST || lag > LAG_FLOOR.max(LAG_SHARE * p99);
    print!(r#"{{"requests":{requests},"rate":{rate:.1},"p50":{p50:.1},"p99":{p99:.1},"p99.9":{p999:.1},"#);
    println!(r#""lag":{lag:.1},"busy":{busy:.3},"saturated":{saturated}}}"#);
}

fn quantile(sorted: &[f64], per_mille: usize) -> f64 {
    sorted[..(per_mille * sorted.len()).div_ceil(1000)].last().copied().unwrap_or(0.0)
}

fn fail(message: &str) -> ! {
    eprintln!("load: {message}");
    process::exit(2)
}
