#![forbid(unsafe_code)]

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use gosched::debug::serve;
use serde_json::Value;

use crate::support::{Child, TIME_LIMIT, block_thread, eventually, limited, ms, procs};
use crate::{alone_on_both_back_ends, named, spin_until, threads_named};

struct Reply {
    status: u16,
    head: String,
    body: Vec<u8>,
}

impl Reply {
    fn read(mut stream: TcpStream) -> Reply {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        let body = bytes.split_off(bytes.windows(4).position(|window| window == b"\r\n\r\n").unwrap() + 4);
        let head = String::from_utf8(bytes).unwrap();
        Reply { status: head[9..12].parse().unwrap(), head, body }
    }

    #[track_caller]
    fn expect(&self, status: u16, part: &str) {
        let text = String::from_utf8_lossy(&self.body);
        assert!(self.status == status && text.contains(part), "expected {status} and {part:?}:\n{}{text}", self.head);
    }
}

fn open(address: SocketAddr, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIME_LIMIT)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn request(address: SocketAddr, path: &str) -> TcpStream {
    open(address, &format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n"))
}

fn get(address: SocketAddr, path: &str) -> Reply {
    Reply::read(request(address, path))
}

#[test]
fn every_path_answers() {
    alone_on_both_back_ends(procs(2), || {
        let server = serve("127.0.0.1:0").unwrap();
        let get = |path: &str| get(server.local_addr(), path);
        named("<b>idle</b>", || gosched::sleep(ms(1_000_000)));
        get("/debug/pprof/").expect(200, "href=\"/metrics\"");
        get("/metrics").expect(200, "gosched_spawned_total 2\n");
        get("/debug/gosched/suspects").expect(200, "long waits: ");
        get("/debug/pprof/cmdline").expect(200, "\0--exact\0");
        get(&format!("/debug/pprof/symbol?{:p}", spin_until as fn(_))).expect(200, "spin_until\n");
        get("/debug/pprof/goroutine?format=folded").expect(200, " 1\n");
        let dump = get("/debug/pprof/goroutine?debug=2");
        dump.expect(200, "goroutine 1 \"main\" [");
        dump.expect(200, "\"<b>idle</b>\"");
        assert!(dump.head.contains("Content-Type: text/plain") && dump.head.contains("nosniff"));
        for profile in ["goroutine", "profile", "block", "mutex", "handoff", "threadcreate"] {
            assert_eq!(get(&format!("/debug/pprof/{profile}?seconds=0.01")).body[..2], [0x1f, 0x8b], "{profile}");
        }
        get("/debug/pprof/block?seconds=0&debug=1").expect(200, " stacks in ");
        match gosched::backend() {
            gosched::Backend::Goroutines => get("/debug/pprof/trace?seconds=0.01").expect(200, "gosched"),
            gosched::Backend::Threads => get("/debug/pprof/trace").expect(501, "thread back end"),
        }
    });
}

#[test]
fn it_answers_while_every_p_is_busy_or_stuck_and_top_names_the_busiest() {
    let body = || {
        static STOP: AtomicBool = AtomicBool::new(false);
        let runtime = procs(2).max_threads(2).time_slice(ms(600_000)).build().unwrap();
        let server = serve(0).unwrap();
        // Not a channel: a send can park after its message is out, and that would free the thread.
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let start = |name: &str, work: fn()| {
            let begin = move || (STARTED.fetch_add(1, SeqCst), work());
            gosched::Builder::new().name(name).go_on(&runtime, begin).unwrap()
        };
        let hot = start("hot\x1b", || spin_until(&STOP));
        start("stuck", || block_thread(ms(1_000_000)));
        eventually(|| STARTED.load(SeqCst) == 2);
        runtime.go(|| ());
        let reply = get(server.local_addr(), "/debug/gosched/top?seconds=0.3");
        let top: Value = serde_json::from_slice(&reply.body).unwrap();
        assert_eq!(
            (&top["busiest"][0]["id"], &top["busiest"][0]["name"]),
            (&hot.id().as_u64().into(), &r"hot\u{1b}".into())
        );
        assert!((0.01..1.5).contains(&top["busiest"][0]["cpu"].as_f64().unwrap()), "{top}");
        assert_eq!((&top["goroutines"]["runnable"], &top["statuses"]["not started"]), (&1.into(), &1.into()), "{top}");
        let count = |list: &str| top["runtimes"][0][list].as_array().unwrap().len();
        assert_eq!((count("procs"), count("threads")), (2, 2));
        get(server.local_addr(), "/debug/pprof/goroutine?debug=1").expect(200, "\"stuck\" [blocking its thread]");
    };
    Child::new().env("GOSCHED_BACKEND", "goroutines").run(body).assert_success();
}

#[test]
fn a_port_alone_means_loopback_and_a_bad_address_is_refused_by_name() {
    limited(|| {
        for address in ["0", ":0", " 0\r\n", "LOCALHOST:0", "http://127.0.0.1:0/", "http://127.0.0.1:0/debug/pprof/"] {
            assert!(serve(address).unwrap().local_addr().ip().is_loopback(), "{address}");
        }
        for address in ["", "localhost", "65536", "127.0.0.1:port"] {
            let message = serve(address).unwrap_err().to_string();
            assert!(message.starts_with(&format!("the address is {address:?}, but it must be a port")), "{message}");
        }
        let server = serve(0).unwrap();
        let message = serve(server.local_addr()).unwrap_err().to_string();
        assert!(message.starts_with(&format!("cannot listen on {}", server.local_addr())), "{message}");
    });
}

#[test]
fn a_foreign_host_is_refused_on_loopback() {
    limited(|| {
        let server = serve(0).unwrap();
        let ask = |host: &str| {
            Reply::read(open(server.local_addr(), &format!("GET /metrics HTTP/1.1\r\nhost: {host}\r\n\r\n")))
        };
        for host in ["localhost", "LocalHost:8080", "127.0.0.1:1", "[::1]:6060", "[::1]"] {
            ask(host).expect(200, "gosched_");
        }
        for host in ["example.test", "localhost.example.test:6060", "127.0.0.1.example.test", "192.0.2.1", ""] {
            ask(host).expect(403, &format!("{host:?}"));
        }
    });
}

#[test]
fn bad_requests_are_refused_with_the_reason() {
    limited(|| {
        let server = serve(0).unwrap();
        let address = server.local_addr();
        let slow = open(server.local_addr(), "GET /metr");
        for seconds in ["301", "-1", "soon", "NaN", "inf"] {
            get(address, &format!("/debug/pprof/profile?seconds={seconds}")).expect(400, "from 0 to 300");
        }
        get(address, "/debug/pprof/goroutine?debug=9").expect(400, "0, 1 or 2");
        get(address, "/debug/pprof/goroutine?format=svg").expect(400, "`pprof`, `folded` or `folded-by-name`");
        get(address, "/nothing").expect(404, "/debug/pprof/");
        get(address, "/debug/pprof/heap").expect(404, "allocator");
        get(address, &"/long".repeat(4000)).expect(431, "16384 bytes");
        Reply::read(open(address, "DELETE /metrics HTTP/1.1\r\n\r\n")).expect(405, "GET");
        Reply::read(open(address, "\x16\x03\x01 not HTTP\r\n\r\n")).expect(400, "HTTP");
        let head = Reply::read(open(address, "HEAD /metrics HTTP/1.0\r\n\r\n"));
        assert_eq!((head.status, head.body.len()), (200, 0));
        Reply::read(slow).expect(408, "within 5s");
    });
}

#[test]
fn measurements_and_connections_are_bounded_and_a_hang_up_ends_them() {
    let body = || {
        let server = serve(0).unwrap();
        let address = server.local_addr();
        let start = Instant::now();
        let measuring: Vec<_> = (0..8).map(|_| request(address, "/debug/pprof/block?seconds=300")).collect();
        eventually(|| threads_named("gosched-profile").len() == 8);
        get(address, "/debug/pprof/block?seconds=0").expect(503, "8 requests are measuring");
        get(address, "/metrics").expect(200, "gosched_");
        let silent: Vec<_> = (0..32).map(|_| open(address, "")).collect();
        get(address, "/metrics").expect(503, "32 connections");
        drop((measuring, silent));
        eventually(|| threads_named("gosched-").len() == 1);
        assert!(start.elapsed() < ms(100_000));
        get(address, "/debug/pprof/block?seconds=0").expect(200, "");
        drop(server);
        eventually(|| threads_named("gosched-").is_empty());
        assert_eq!(serve(address).unwrap().local_addr(), address);
    };
    Child::new().run(body).assert_success();
}

#[test]
fn symbols_are_looked_up_by_post() {
    limited(|| {
        let server = serve(0).unwrap();
        let body = format!("{}{:p}\n", "0x1+".repeat(8000), spin_until as fn(_));
        let post = |path: &str, length: usize| {
            let request = format!("POST {path} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{body}");
            Reply::read(open(server.local_addr(), &request))
        };
        post("/debug/pprof/symbol", body.len()).expect(200, "spin_until\n");
        post("/debug/pprof/symbol", 1 << 30).expect(413, "at most");
        post("/metrics", body.len()).expect(405, "GET");
    });
}

#[test]
fn seconds_on_the_goroutine_profile_asks_for_a_difference() {
    limited(|| {
        let server = serve(0).unwrap();
        let start = Instant::now();
        assert_eq!(get(server.local_addr(), "/debug/pprof/goroutine?seconds=0.5").status, 200);
        assert!(start.elapsed() >= ms(500));
        get(server.local_addr(), "/debug/pprof/goroutine?seconds=1&debug=1").expect(400, "difference");
        get(server.local_addr(), "/debug/pprof/goroutine?seconds=soon").expect(400, "from 0 to 300");
    });
}
