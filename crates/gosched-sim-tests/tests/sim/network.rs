//! What happens between hosts. What a socket does on one host is held to Linux's by gosched's own `io` tests.

use std::collections::BTreeSet;
use std::io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, TimedOut, WouldBlock};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Instant;

use gosched::context::Context;
use gosched::sim::{self, Builder, Host};
use gosched::{go, select};
use socket2::SockRef;

use crate::support::ms;
use crate::{HOUR, SECOND, assert_says, connection_to, failure, listener_on};

fn read_all(mut stream: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

/// What arrives of 200 numbered datagrams.
fn datagrams_that_arrive() -> Vec<u8> {
    let receiver = Host::new("receiver").go(|| UdpSocket::bind("0.0.0.0:9")).join().unwrap().unwrap();
    let sender = UdpSocket::bind("0.0.0.0:0").unwrap();
    for number in 0..200 {
        sender.send_to(&[number], "receiver:9").unwrap();
        sleep(ms(1) / 10);
    }
    receiver.set_read_timeout(Some(SECOND)).unwrap();
    let mut number = [0];
    std::iter::from_fn(|| receiver.recv(&mut number).ok().map(|_| number[0])).collect()
}

#[test]
fn a_packet_takes_the_latency_that_was_set() {
    Builder::new().latency(ms(30)..=ms(30)).explore(0..10, || {
        let listener = listener_on(&Host::new("server"), 80);
        let start = Instant::now();
        let mut client = TcpStream::connect("server:80").unwrap();
        assert_eq!(start.elapsed(), ms(60));
        client.write_all(b"x").unwrap();
        listener.accept().unwrap().0.read_exact(&mut [0]).unwrap();
        assert_eq!(start.elapsed(), ms(90));
    });
}

#[test]
fn the_seed_orders_connections() {
    let order = || {
        let listener = listener_on(&Host::new("server"), 80);
        let clients = ["a", "b", "c"].map(|name| Host::new(name).go(|| TcpStream::connect("server:80").unwrap()));
        let order: Vec<_> = (0..3).map(|_| listener.accept().unwrap().1.ip()).collect();
        clients.into_iter().for_each(|client| drop(client.join().unwrap()));
        order
    };
    assert_eq!((0..100).map(|seed| sim::run(seed, order)).collect::<BTreeSet<_>>().len(), 6);
}

#[test]
fn the_seed_cuts_reads_at_every_place() {
    let first_read = || {
        let (mut client, mut server) = connection_to(&Host::new("server"));
        client.write_all(b"hello").unwrap();
        drop(client);
        let len = server.read(&mut [0; 16]).unwrap();
        assert_eq!(read_all(&server), b"hello"[len..]);
        len
    };
    let lens = |settings: Builder| (0..200).map(|seed| settings.run(seed, first_read)).collect::<BTreeSet<_>>();
    assert_eq!(lens(Builder::new()), (1..=5).collect());
    assert_eq!(lens(Builder::new().short_reads(0.0)), [5].into());
}

#[test]
fn the_seed_loses_repeats_and_reorders_datagrams() {
    let runs: Vec<_> = (0..20).map(|seed| sim::run(seed, datagrams_that_arrive)).collect();
    let distinct = |run: &Vec<u8>| run.iter().collect::<BTreeSet<_>>().len();
    assert!(runs.iter().any(|run| distinct(run) < 200));
    assert!(runs.iter().any(|run| distinct(run) < run.len()));
    assert!(runs.iter().any(|run| !run.is_sorted()));

    let perfect = Builder::new().loss(0.0).duplication(0.0).latency(ms(1)..=ms(1));
    perfect.explore(0..5, || assert!(datagrams_that_arrive().into_iter().eq(0..200)));
    Builder::new().loss(1.0).explore(0..5, || assert!(datagrams_that_arrive().is_empty()));
}

#[gosched::test(sim, seeds = 100, twice)]
fn a_stream_arrives_whole_through_any_partitions() {
    let (here, there) = (Host::current(), Host::new("server"));
    let (mut client, server) = connection_to(&there);
    let sent: Vec<u8> = (0..251).collect::<Vec<_>>().repeat(400);
    gosched::scope(|scope| {
        scope.go(|| {
            for _ in 0..10 {
                sleep(ms(fastrand::u64(..10)));
                sim::partition(&here, &there);
                sleep(ms(fastrand::u64(..10)));
                sim::heal(&here, &there);
            }
        });
        scope.go(|| {
            for piece in sent.chunks(1000) {
                client.write_all(piece).unwrap();
                sleep(ms(fastrand::u64(..3)));
            }
            client.shutdown(Shutdown::Write).unwrap();
        });
        assert!(read_all(&server) == sent);
    });
}

#[gosched::test(sim, seeds = 10)]
fn across_a_partition_a_writer_fills_its_buffer_and_stalls() {
    let (here, there) = (Host::current(), Host::new("server"));
    let (mut client, mut server) = connection_to(&there);
    sim::partition(&here, &there);
    client.set_write_timeout(Some(HOUR)).unwrap();
    let chunk = vec![7; 1 << 16];
    let sent: usize = std::iter::from_fn(|| client.write(&chunk).ok()).take(1000).sum();
    assert!(sent > 0 && sent < 16 << 20, "{sent}");
    server.set_read_timeout(Some(HOUR)).unwrap();
    assert_eq!(server.read(&mut [0]).unwrap_err().kind(), WouldBlock);

    sim::heal(&there, &here);
    let reader = go(move || read_all(&server).len());
    client.write_all(&chunk).unwrap();
    drop(client);
    assert_eq!(reader.join().unwrap(), sent + chunk.len());
}

#[gosched::test(sim, seeds = 20)]
fn a_partition_loses_datagrams_and_leaves_other_hosts_alone() {
    let (here, there) = (Host::current(), Host::new("receiver"));
    let receiver = there.go(|| UdpSocket::bind("0.0.0.0:9")).join().unwrap().unwrap();
    sim::partition(&here, &there);
    UdpSocket::bind("0.0.0.0:0").unwrap().send_to(b"lost", "receiver:9").unwrap();
    connection_to(&Host::new("bystander"));
    sim::heal(&here, &there);
    receiver.set_read_timeout(Some(HOUR)).unwrap();
    assert_eq!(receiver.recv(&mut [0; 8]).unwrap_err().kind(), WouldBlock);
}

#[gosched::test(sim, seeds = 50)]
fn a_connect_waits_for_a_heal_and_one_that_was_given_up_never_arrives() {
    let (here, there) = (Host::current(), Host::new("server"));
    let listener = listener_on(&there, 80);
    let address = SocketAddr::new(there.address(), 80);
    sim::partition(&here, &there);
    assert_eq!(TcpStream::connect_timeout(&address, SECOND).unwrap_err().kind(), TimedOut);
    let start = Instant::now();
    assert_eq!(TcpStream::connect(address).unwrap_err().kind(), TimedOut);
    assert_eq!(start.elapsed(), 127 * SECOND);

    let patient = go(move || TcpStream::connect(address).unwrap());
    sleep(10 * SECOND);
    sim::heal(&here, &there);
    let patient = patient.join().unwrap();
    sleep(HOUR);
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap().1, patient.local_addr().unwrap());
    assert_eq!(listener.accept().unwrap_err().kind(), WouldBlock);
}

#[gosched::test(sim, seeds = 50)]
fn a_reset_fails_both_ends_and_no_other_connection() {
    let there = Host::new("server");
    let (mut client, mut server) = connection_to(&there);
    let (mut other, other_server) = connection_to(&Host::new("bystander"));
    let reader = go(move || server.read(&mut [0]).unwrap_err().kind());
    client.write_all(b"on its way").unwrap();
    sim::reset(&Host::current(), &there);
    assert_eq!(reader.join().unwrap(), ConnectionReset);
    assert_eq!(client.write(b"x").unwrap_err().kind(), ConnectionReset);
    assert_eq!(client.write(b"x").unwrap_err().kind(), BrokenPipe);
    other.write_all(b"fine").unwrap();
    drop(other);
    assert_eq!(read_all(&other_server), b"fine");
}

#[gosched::test(sim, seeds = 20)]
fn a_writer_learns_that_its_peer_has_closed_whatever_their_buffers() {
    let (mut client, mut server) = connection_to(&Host::new("server"));
    SockRef::from(&client).set_send_buffer_size(8 << 10).unwrap();
    SockRef::from(&client).set_recv_buffer_size(8 << 10).unwrap();
    client.write_all(&[0; 60_000]).unwrap();
    server.read_exact(&mut [0; 60_000]).unwrap();
    drop(server);
    assert!(client.write_all(&vec![0; 1 << 20]).is_err());
}

#[test]
fn the_seed_interleaves_two_writers_of_one_stream() {
    let written = || {
        let (client, server) = connection_to(&Host::new("server"));
        gosched::scope(|scope| {
            for letter in [b"a", b"b"] {
                let mut client = &client;
                scope.go(move || (client.write_all(letter).unwrap(), client.write_all(letter).unwrap()));
            }
        });
        drop(client);
        read_all(&server)
    };
    assert_eq!((0..1000).map(|seed| sim::run(seed, written)).collect::<BTreeSet<_>>().len(), 6);
}

#[test]
fn the_seed_can_switch_just_before_a_write() {
    let written = || {
        let ((client, server), next) = (connection_to(&Host::new("server")), AtomicU8::new(0));
        let send_next = || (&client).write_all(&[next.fetch_add(1, Relaxed)]).unwrap();
        gosched::scope(|scope| drop([scope.go(send_next), scope.go(send_next)]));
        drop(client);
        read_all(&server)
    };
    assert!((0..100).any(|seed| sim::run(seed, written) == [1, 0]));
}

#[gosched::test(sim, seeds = 20)]
fn a_loop_that_polls_a_socket_lets_its_writer_run() {
    let (mut client, mut server) = connection_to(&Host::current());
    server.set_nonblocking(true).unwrap();
    go(move || client.write_all(b"x").unwrap());
    while server.read(&mut [0]).is_err() {}
}

#[gosched::test(sim, seeds = 50)]
fn a_half_closed_stream_still_carries_the_answer() {
    let (mut client, mut server) = connection_to(&Host::new("server"));
    client.write_all(b"question").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(read_all(&server), b"question");
    server.write_all(b"answer").unwrap();
    drop(server);
    assert_eq!(read_all(&client), b"answer");
}

#[gosched::test(sim, seeds = 50)]
fn a_context_interrupts_a_call_in_virtual_time() {
    let (mut client, _server) = connection_to(&Host::new("server"));
    let (start, (ctx, _cancel)) = (Instant::now(), Context::background().with_timeout(HOUR));
    assert!(ctx.interrupt(|| client.read(&mut [0])).is_err());
    assert_eq!(start.elapsed(), HOUR);
}

#[gosched::test(sim, seeds = 50, twice)]
fn a_select_waits_for_a_socket() {
    let (mut client, mut server) = connection_to(&Host::new("server"));
    let readable = gosched::io::readable(&server);
    let is_readable = || select! { recv(readable) -> _ => true, recv(gosched::chan::after(HOUR)) -> _ => false };
    assert!(!is_readable());
    client.write_all(b"x").unwrap();
    assert!(is_readable());
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.read(&mut [0]).unwrap(), 1);
}

#[test]
fn nothing_reaches_the_real_network() {
    let real = TcpListener::bind("127.0.0.1:0").unwrap();
    let mailbox = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (address, mail_address) = (real.local_addr().unwrap(), mailbox.local_addr().unwrap());
    sim::explore(0..5, move || {
        assert_eq!(TcpStream::connect(address).unwrap_err().kind(), ConnectionRefused);
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"x", mail_address).unwrap();
        TcpListener::bind(address).unwrap();
    });
    real.set_nonblocking(true).unwrap();
    mailbox.set_nonblocking(true).unwrap();
    assert_eq!(real.accept().unwrap_err().kind(), WouldBlock);
    assert_eq!(mailbox.recv(&mut [0]).unwrap_err().kind(), WouldBlock);
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    assert_says(&failure(|| Builder::new().loss(5.0)), "`loss` takes a chance from 0 to 1");
    assert_says(&failure(|| Builder::new().short_reads(f64::NAN)), "`short_reads` takes a chance");
    assert_says(&failure(|| Builder::new().latency(ms(2)..=ms(1))), "must go upwards");
}
