//! The `sim_echo` workloads on turmoil. See WORKLOADS.md.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bench_harness::{Args, ECHO_SEEDS, Round, Workload, message, message_number, millis, ns_per, skip};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use turmoil::net::{TcpListener, TcpStream};

const WORKLOADS: [Workload; 3] = [
    Workload::repeated("sim_echo_1", 5000, "roundtrips/s"),
    Workload::repeated("sim_echo_10", 500, "roundtrips/s"),
    Workload::repeated("sim_echo_100", 50, "roundtrips/s"),
];

async fn serve() -> turmoil::Result {
    let listener = TcpListener::bind("0.0.0.0:7").await?;
    loop {
        let (mut stream, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut buf = [0; 64];
            while stream.read_exact(&mut buf).await.is_ok() {
                stream.write_all(&buf).await.unwrap();
            }
        });
    }
}

async fn ask(n: u64, sum: Rc<Cell<u64>>) -> turmoil::Result {
    let (mut stream, mut buf) = (TcpStream::connect("server:7").await?, [0; 64]);
    for i in 0..n {
        stream.write_all(&message(i)).await?;
        stream.read_exact(&mut buf).await?;
        sum.set(sum.get() + message_number(&buf));
    }
    Ok(())
}

fn simulate(seed: u64, clients: u64, n: u64) -> u64 {
    let sum = Rc::default();
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .min_message_latency(millis(1))
        .max_message_latency(millis(1))
        .tcp_capacity(1024)
        .simulation_duration(Duration::from_secs(3600))
        .build();
    sim.host("server", serve);
    for i in 0..clients {
        sim.client(format!("client-{i}"), ask(n, Rc::clone(&sum)));
    }
    sim.run().unwrap();
    sum.get()
}

fn sim_echo(clients: u64, n: u64) -> Round {
    let start = Instant::now();
    let sum = (0..ECHO_SEEDS).map(|seed| simulate(seed, clients, n)).sum();
    (1e9 / ns_per(start, ECHO_SEEDS * clients * n), sum)
}

fn main() {
    let args = Args::parse(WORKLOADS);
    let Some(clients) = args.workload.name.strip_prefix("sim_echo_") else { skip("turmoil only simulates") };
    args.measure(|n| sim_echo(clients.parse().unwrap(), n));
}
