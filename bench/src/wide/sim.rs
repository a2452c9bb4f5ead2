//! What simulations cost: to those who run them, and to everyone else in a build that has the feature.

use bench_harness::{Round, Workload, ns_per};
use std::time::Instant;

use super::Entry;

pub const WORKLOADS: &[Entry] = &[
    (Workload::repeated("clock", 1_000_000, "ns/op"), clock),
    #[cfg(feature = "sim")]
    (Workload::repeated("sim_runs", 1000, "runs/s"), sim_runs),
    #[cfg(feature = "sim")]
    (Workload::repeated("sim_echo_1", 5000, "roundtrips/s"), |n| sim_echo(1, n)),
    #[cfg(feature = "sim")]
    (Workload::repeated("sim_echo_10", 500, "roundtrips/s"), |n| sim_echo(10, n)),
    #[cfg(feature = "sim")]
    (Workload::repeated("sim_echo_100", 50, "roundtrips/s"), |n| sim_echo(100, n)),
];

fn clock(n: u64) -> Round {
    let start = Instant::now();
    let in_order = (0..n).filter(|_| Instant::now() >= start).count();
    (ns_per(start, n), in_order as u64)
}

#[cfg(feature = "sim")]
fn sim_runs(n: u64) -> Round {
    use std::collections::HashMap;
    use std::sync::Mutex;

    let test = || {
        let ((tx, rx), table) = (gosched::chan::bounded(0), Mutex::new(HashMap::new()));
        gosched::scope(|scope| {
            for worker in 0..10 {
                let (tx, table) = (&tx, &table);
                scope.go(move || {
                    std::thread::sleep(std::time::Duration::from_secs(worker % 3));
                    let mut table = table.lock().unwrap();
                    table.insert(worker, std::thread::current().id());
                    tx.send(worker).unwrap();
                });
            }
            rx.iter().take(10).sum::<u64>()
        })
    };
    let start = Instant::now();
    let sum = (0..n).map(|seed| gosched::sim::run(seed, test)).sum();
    (1e9 / ns_per(start, n), sum)
}

#[cfg(feature = "sim")]
fn sim_echo(clients: u64, n: u64) -> Round {
    use bench_harness::{ECHO_SEEDS, message, message_number, millis};
    use gosched::sim::{self, Host};
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    let serve = move || {
        for stream in TcpListener::bind("0.0.0.0:7").unwrap().incoming().take(clients as usize) {
            let (mut stream, mut buf) = (stream.unwrap(), [0; 64]);
            gosched::go(move || {
                while stream.read_exact(&mut buf).is_ok() {
                    stream.write_all(&buf).unwrap();
                }
            });
        }
    };
    let ask = move || {
        let (mut stream, mut buf) = (TcpStream::connect("server:7").unwrap(), [0; 64]);
        let round_trip = |i| {
            stream.write_all(&message(i)).unwrap();
            stream.read_exact(&mut buf).unwrap();
            message_number(&buf)
        };
        (0..n).map(round_trip).sum::<u64>()
    };
    let scenario = move || {
        Host::new("server").go(serve);
        let clients: Vec<_> = (0..clients).map(|i| Host::new(&format!("client-{i}")).go(ask)).collect();
        clients.into_iter().map(|client| client.join().unwrap()).sum::<u64>()
    };
    let start = Instant::now();
    let settings = sim::Builder::new().latency(millis(1)..=millis(1)).short_reads(0.0);
    let sum = (0..ECHO_SEEDS).map(|seed| settings.run(seed, scenario)).sum();
    (1e9 / ns_per(start, ECHO_SEEDS * clients * n), sum)
}
