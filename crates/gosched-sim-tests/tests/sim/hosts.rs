//! Hosts: their names, what each has to itself, and their crashes.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, NetworkDown, TimedOut, WouldBlock};
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::{self, sleep};

use gosched::go;
use gosched::sim::{self, Builder, Host};

use crate::support::{Child, ms};
use crate::{HOUR, SECOND, assert_says, connection_to, failure, listener_on};

fn resolve(name: &str) -> Option<IpAddr> {
    Some((name, 0).to_socket_addrs().ok()?.next()?.ip())
}

#[gosched::test(sim, seeds = 2)]
fn names_resolve_as_people_type_them() {
    let database = Host::new("DB-1.internal");
    assert_eq!(database.address(), IpAddr::from([10, 0, 0, 2]));
    for name in ["DB-1.internal", "db-1.internal", "db-1.internal.", "10.0.0.2"] {
        assert_eq!(resolve(name), Some(database.address()), "{name}");
    }
    assert_eq!(resolve(Host::current().name()), Some(Host::current().address()));
    assert!(resolve("localhost").unwrap().is_loopback());
    assert_eq!(resolve("db-2.invalid"), None);
}

#[gosched::test(sim, seeds = 20)]
fn what_a_host_spawns_stays_there() {
    let there = Host::new("there");
    let places = || [Host::current(), go(Host::current).join().unwrap(), thread::spawn(Host::current).join().unwrap()];
    assert_eq!(there.go(places).join().unwrap(), [there.clone(), there.clone(), there]);
    assert!(places().iter().all(|host| host.name() == "sim-main"));
}

#[gosched::test(sim, seeds = 20)]
fn each_has_its_own_ports_and_loopback() {
    let bind = || TcpListener::bind("127.0.0.1:80").unwrap();
    let _theirs = Host::new("there").go(bind).join().unwrap();
    for address in ["there:80", "127.0.0.1:80"] {
        assert_eq!(TcpStream::connect(address).unwrap_err().kind(), ConnectionRefused);
    }
    let _ours = bind();
    TcpStream::connect("localhost:80").unwrap();
}

#[test]
fn a_unix_socket_is_its_hosts_own_and_its_file_ends_with_the_run() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("service");
    sim::explore(0..5, move || {
        assert!(!path.exists());
        let _listener = UnixListener::bind(path.with_extension("new")).unwrap();
        std::fs::rename(path.with_extension("new"), &path).unwrap();
        UnixStream::connect(&path).unwrap();
        let path = path.clone();
        let from_elsewhere = Host::new("there").go(|| UnixStream::connect(path)).join().unwrap();
        assert_eq!(from_elsewhere.unwrap_err().kind(), ConnectionRefused);
    });
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_connect_survives_a_crash_at_any_moment() {
    for crash_after in (5..40).step_by(10) {
        Builder::new().latency(ms(10)..=ms(10)).twice(true).explore(0..5, move || {
            let there = Host::new("server");
            let _old = listener_on(&there, 7);
            let client = go(|| TcpStream::connect("server:7"));
            sleep(ms(crash_after));
            there.crash();
            sleep(10 * SECOND);
            let new = listener_on(&there, 7);
            let mut client = client.join().unwrap().unwrap();
            let _ = client.write_all(b"x");
            sleep(SECOND);
            new.set_nonblocking(true).unwrap();
            // From 20 ms on, the connection was the old life's.
            assert_eq!(new.accept().is_ok(), crash_after < 20);
            assert_eq!(client.write_all(b"x").is_ok(), crash_after < 20);
        });
    }
}

#[gosched::test(sim, seeds = 20)]
fn a_stalled_writer_learns_of_a_restart_even_a_brief_one() {
    let there = Host::new("server");
    let (mut client, _server) = connection_to(&there);
    let writer = go(move || client.write_all(&vec![0; 8 << 20]));
    for pause in [HOUR, ms(fastrand::u64(..30))] {
        sleep(pause);
        there.crash();
        there.go(|| ());
    }
    assert_eq!(writer.join().unwrap().unwrap_err().kind(), ConnectionReset);
}

#[gosched::test(sim, seeds = 20)]
fn a_crashed_life_cannot_restart_its_host() {
    let there = Host::new("server");
    let late = there.go(|| (sleep(SECOND), Host::current().go(|| TcpListener::bind("0.0.0.0:7")).join().unwrap()).1);
    there.crash();
    assert_eq!(late.join().unwrap().unwrap_err().kind(), NetworkDown);
}

#[test]
fn a_ticker_on_a_crashed_host_hides_no_deadlock() {
    let stuck = || {
        let there = Host::new("server");
        let (mut client, _server) = connection_to(&there);
        there.go(|| gosched::chan::tick(SECOND).iter().count());
        there.crash();
        client.read(&mut [0])
    };
    let message = failure(|| Builder::new().max_steps(100_000).run(0, stuck));
    assert_says(&message, "deadlock");
    assert_says(&message, "peer 10.0.0.2:7");
}

#[test]
fn a_socket_from_an_earlier_run_is_refused_and_harms_no_other() {
    let stale = sim::run(0, || {
        let there = Host::new("server");
        there.go(|| gosched::chan::never::<()>().recv());
        there.crash();
        UnixStream::pair().unwrap()
    });
    let reuse = move || {
        let _fresh = [(); 8].map(|()| UnixStream::pair().unwrap());
        (&stale.0).write(b"x")
    };
    assert_says(&failure(|| sim::run(1, reuse)), "tried real I/O");
}

#[gosched::test(sim, seeds = 50, twice)]
fn a_crash_is_silent_until_the_host_restarts() {
    let there = Host::new("server");
    let (mut client, mut server) = connection_to(&there);
    server.write_all(b"on its way").unwrap();
    there.crash();
    assert_eq!(server.write(b"x").unwrap_err().kind(), NetworkDown);
    drop(server);
    client.set_read_timeout(Some(HOUR)).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), WouldBlock);
    let address = SocketAddr::new(there.address(), 7);
    assert_eq!(TcpStream::connect_timeout(&address, SECOND).unwrap_err().kind(), TimedOut);

    let _listener = listener_on(&there, 7);
    client.write_all(b"still there?").unwrap();
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ConnectionReset);
    TcpStream::connect(address).unwrap();
}

#[gosched::test(sim, seeds = 20)]
fn what_is_left_on_a_crashed_host_fails_no_run_and_keeps_no_clock_still() {
    let there = Host::new("server");
    let bind = |port| TcpListener::bind(("0.0.0.0", port)).unwrap();
    there.go(move || bind(1).incoming().flatten().count());
    let surprised = there.go(move || bind(2).accept().unwrap());
    there.go(|| gosched::chan::tick(SECOND).iter().count());
    sim::settle();
    there.crash();
    sleep(10 * SECOND);
    assert!(surprised.is_finished());
}

#[test]
fn abandoned_sockets_do_not_use_up_the_processs_descriptors() {
    let check = || {
        let abandon = || {
            let there = Host::new("server");
            let pair = socket2::Socket::pair(socket2::Domain::UNIX, socket2::Type::STREAM.nonblocking(), None);
            let ends = (connection_to(&there), pair.unwrap());
            there.go(move || (gosched::chan::never::<()>().recv(), ends));
            there.crash();
        };
        let open = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        sim::explore(0..100, abandon);
        let before = open();
        sim::explore(0..200, abandon);
        assert_eq!(open(), before);
    };
    Child::new().run(check).assert_success();
}

#[test]
fn misuse_is_refused() {
    assert_says(&failure(|| Host::new("a")), "for the goroutines of a simulation");
    for (name, why) in [("", "one word"), ("a b", "one word"), ("a:80", "no port"), ("10.0.0.9", "not an address")] {
        assert_says(&failure(|| sim::run(0, move || Host::new(name))), why);
    }
    assert_says(&failure(|| sim::run(0, || [Host::new("a"), Host::new("A")])), "has one already");
    assert_says(&failure(|| sim::run(0, || sim::partition(&Host::current(), &Host::current()))), "needs two hosts");
    let stale = sim::run(0, || Host::new("a"));
    assert_says(&failure(|| sim::run(0, move || (Host::new("a"), stale.crash()))), "the run that made the host");
}
