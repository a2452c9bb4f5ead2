use std::fs::File;
use std::io::{Write, read_to_string};
use std::time::Duration;

use gosched_http::Request;
use rlimit::Resource;

use crate::common::*;
use crate::support::{self, alone_on_both_back_ends, eventually, isolated, ms, procs};

#[test]
fn a_head_has_a_time_limit_however_it_trickles() {
    test(|| {
        let running = start(server().head_timeout(ms(200)), say_path);
        running.connect().assert_closed();
        let mut trickler = running.connect();
        trickler.send("GET / HTTP/1.1\r\nSlow: ");
        eventually(|| trickler.0.get_mut().write(b"x").is_err());
    });
}

#[test]
fn a_later_head_has_the_same_limit_and_a_handler_has_none() {
    test(|| {
        let (handler, contexts, release) = waiting();
        let running = start(server().head_timeout(ms(1500)).idle_timeout(Duration::MAX), handler);
        let mut slow = running.connect();
        slow.ask("/wait");
        let ctx = contexts.recv().unwrap();
        let mut later = running.connect();
        let mut pipelined = running.connect();
        later.get("/");
        later.send("GET");
        pipelined.send("GET / HTTP/1.1\r\n\r\nGET").reply();
        later.assert_closed();
        pipelined.assert_closed();
        assert_eq!(ctx.err(), None);
        release.send(()).unwrap();
        assert_eq!(slow.reply().body, "/wait");
    });
}

#[test]
fn an_idle_connection_is_closed() {
    test(|| {
        let servers = [20, 300].map(|limit| start(server().idle_timeout(ms(limit)), say_path));
        let mut clients = servers.each_ref().map(Running::connect);
        clients.iter_mut().for_each(|client| assert_eq!(client.get("/").status, 200));
        clients.iter_mut().for_each(Client::assert_closed);
    });
}

#[test]
fn a_stalled_body_fails_its_read() {
    test(|| {
        let running = start(server().stall_timeout(ms(100)), |request: Request| {
            text(format!("{:?}", read_to_string(request.into_body()).unwrap_err().kind()))
        });
        let mut client = running.connect();
        assert_eq!(client.send("PUT / HTTP/1.1\r\nContent-Length: 9\r\n\r\nabc").reply().body, "TimedOut");
        client.assert_closed();
    });
}

#[test]
fn a_head_that_is_too_large_is_a_431() {
    test(|| {
        let running = start(server().max_head_size(1000), say_path);
        for (size, status) in [(900, 200), (1100, 431), (4 << 20, 431)] {
            let request = format!("GET / HTTP/1.1\r\nLarge: {}\r\n\r\n", "x".repeat(size));
            assert_eq!(running.connect().send(request).reply().status, status);
        }
    });
}

#[test]
fn a_connection_past_the_limit_is_a_503_until_a_handler_makes_room() {
    test(|| {
        let (handler, contexts, release) = waiting();
        let running = start(server().max_connections(2), handler);
        let mut idle = running.connect();
        assert_eq!(idle.get("/").status, 200);
        running.connect().ask("/wait");
        wait_for_end(&contexts.recv().unwrap());

        let mut refused = running.connect();
        let reply = refused.get("/");
        assert_eq!((reply.status, &*reply.body), (503, "The server has too many connections.\n"));
        refused.assert_closed();
        assert_eq!(idle.get("/").status, 200);

        release.send(()).unwrap();
        eventually(|| running.connect().get("/").status == 200);
    });
}

#[test]
fn it_survives_running_out_of_descriptors() {
    alone_on_both_back_ends(procs(2), || {
        Resource::NOFILE.set(200, 200).unwrap();
        let running = start(server(), say_path);
        let mut early = running.connect();
        assert_eq!(early.get("/early").body, "/early");
        let late = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        let files = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
        late.connect(&running.addr.into()).unwrap();
        let mut late = Client(std::io::BufReader::new(std::net::TcpStream::from(late)));
        late.ask("/late");
        gosched::sleep(ms(100));
        assert_eq!(early.get("/during").body, "/during");
        drop(files);
        assert_eq!(late.reply().body, "/late");
    });
}

fn sockets() -> usize {
    let targets =
        std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.unwrap().path().read_link().ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

#[test]
fn a_crowd_needs_few_threads_and_leaves_nothing_behind() {
    isolated(procs(2), || {
        let hard = Resource::NOFILE.get_hard().unwrap();
        Resource::NOFILE.set(256, hard).unwrap();
        let (handler, contexts, release) = waiting();
        let goroutines = gosched::num_goroutines();
        let running = start(server(), handler);
        let mut first = running.connect();
        first.get("/");
        let before = sockets();

        let count = (hard as usize / 3).min(2000);
        let mut clients = Vec::from_iter((0..count).map(|_| running.connect()));
        clients.iter_mut().for_each(|client| _ = client.ask("/wait"));
        assert_eq!(contexts.iter().take(count).count(), count);
        assert!(support::threads() < 40, "{} threads", support::threads());
        clients.truncate(count / 2);
        drop(release);
        clients.iter_mut().for_each(|client| assert_eq!(client.reply().body, "/wait"));

        drop(clients);
        eventually(|| sockets() == before);
        running.stop();
        eventually(|| gosched::num_goroutines() == goroutines);
    });
}
