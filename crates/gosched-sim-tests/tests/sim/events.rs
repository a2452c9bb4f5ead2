//! What a failure shows of the network, and the comparison of two runs.

use std::io::{Read, Write};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;

use gosched::sim::{self, Builder, Host};

use crate::support::Child;
use crate::{SECOND, assert_says, connection_to, failure};

#[test]
fn a_failure_shows_the_last_network_events() {
    let stuck = || {
        let there = Host::new("server");
        let (mut client, mut server) = connection_to(&there);
        for _ in 0..100 {
            client.write_all(b"early").unwrap();
        }
        sleep(SECOND);
        sim::partition(&Host::current(), &there);
        sim::note("saying goodbye");
        client.write_all("adiós\n\x1b".as_bytes()).unwrap();
        server.read_to_end(&mut Vec::new()).unwrap();
    };
    let message = failure(|| Builder::new().short_reads(0.0).explore([5], stuck));
    assert_says(&message, "GOSCHED_SEED=5 replays it): deadlock");
    assert_says(&message, "The last 32 of 106 network events");
    assert_says(&message, "partition between sim-main and server");
    assert_says(&message, "saying goodbye");
    assert_says(&message, r#" -> server:7  8 bytes "adiós\n\u{1b}" (held up)"#);
    assert!(!failure(|| sim::explore([5], || panic!("no network"))).contains("network events"));
}

#[test]
fn twice_names_the_first_packet_that_differs() {
    static RUNS: AtomicU8 = AtomicU8::new(0);
    let send = |padding: usize| {
        let (mut client, mut server) = connection_to(&Host::new("server"));
        client.write_all(b"the same").unwrap();
        client.write_all(format!("{:padding$}run {}", "", RUNS.fetch_add(1, SeqCst)).as_bytes()).unwrap();
        drop(client);
        server.read_to_end(&mut Vec::new()).unwrap();
    };
    let message = failure(|| Builder::new().twice(true).explore([1], move || send(0)));
    for words in ["with seed 1 ", "not deterministic", "\"run 0\"", "\"run 1\""] {
        assert_says(&message, words);
    }
    assert_says(&failure(|| Builder::new().twice(true).explore([1], move || send(100))), "not shown differ");
}

#[test]
fn twice_names_the_first_step_that_differs() {
    static RUNS: AtomicU8 = AtomicU8::new(0);
    let nap = || sleep(SECOND * (1 + u32::from(RUNS.fetch_add(1, SeqCst))));
    let message = failure(|| Builder::new().twice(true).explore([1], nap));
    assert_says(&message, "first run:   at 1.000000s");
    assert_says(&message, "second run:  at 2.000000s");
}

#[test]
fn the_environment_turns_twice_on() {
    static RUNS: AtomicU8 = AtomicU8::new(0);
    let run = |value| {
        Child::new().env("GOSCHED_TWICE", value).run(|| sim::explore([1], || sim::note(RUNS.fetch_add(1, SeqCst))))
    };
    run("0").assert_success();
    assert_says(&run("1").stderr, "not deterministic");
    assert_says(&run("2").stderr, "GOSCHED_TWICE");
}
