//! The service is tested from outside, in a process of its own.

use super::*;
use error::Error;
use frame::{ECHO, MAX_PAYLOAD, PRIMES, QUIET, RECORD, SYNC, WAIT, encode};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream, UdpSocket};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStderr, Stdio};
use std::time::Duration;
use std::{env, fs, process, thread};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const PATIENT: [&str; 2] = ["--timeout-ms", "30000"];

struct Running {
    child: Child,
    log: BufReader<ChildStderr>,
    directory: tempfile::TempDir,
    address: SocketAddr,
}

impl Running {
    /// The child runs the calling test up to here, and then becomes the service.
    fn start(arguments: &[&str]) -> Running {
        const ARGUMENTS: &str = "PACKET_SERVICE_TEST_ARGUMENTS";
        if let Ok(arguments) = env::var(ARGUMENTS) {
            thread::spawn(|| {
                thread::sleep(TIME_LIMIT);
                process::abort()
            });
            process::exit(gosched::run(|| run(Arguments::parse_from(arguments.lines()))).into());
        }
        let directory = tempfile::tempdir().unwrap();
        let mut child = process::Command::new(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env(ARGUMENTS, [&["packet_service", "0"], arguments].concat().join("\n"))
            .env_remove("GOSCHED_DEBUG_ADDR")
            .current_dir(&directory)
            .stdout(fs::File::create(directory.path().join("output")).unwrap())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap());
        let address = wait_for(&mut log, "listening on ").split(' ').next().unwrap().parse().unwrap();
        Running { child, log, directory, address }
    }

    fn connect(&self) -> Connection {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_nodelay(true).unwrap();
        Connection(BufReader::new(stream))
    }

    fn udp(&self) -> UdpSocket {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        socket.connect(self.address).unwrap();
        socket.set_read_timeout(Some(TIME_LIMIT)).unwrap();
        socket
    }

    fn ask_by_udp(&self, frame: &[u8]) -> Value {
        let socket = self.udp();
        socket.send(frame).unwrap();
        receive(&socket)
    }

    fn signal(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    /// Returns what it printed.
    fn stop(mut self) -> String {
        self.signal();
        wait_for(&mut self.log, "stopped");
        assert!(self.child.wait().unwrap().success());
        fs::read_to_string(self.directory.path().join("output")).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}

/// The rest of the next line that has `text`.
fn wait_for(log: &mut impl BufRead, text: &str) -> String {
    let mut lines = log.lines().map(Result::unwrap).inspect(|line| println!("{line}"));
    lines.find_map(|line| Some(line.split_once(text)?.1.to_owned())).expect("the service ended")
}

fn receive(socket: &UdpSocket) -> Value {
    let mut answer = vec![0; 1 << 16];
    let size = socket.recv(&mut answer).unwrap();
    serde_json::from_slice(&answer[..size]).unwrap()
}

struct Connection(BufReader<TcpStream>);

impl Connection {
    fn send(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.get_mut().write_all(bytes).unwrap();
        self
    }

    fn answer(&mut self) -> Value {
        serde_json::from_str(&(&mut self.0).lines().next().expect("the connection was closed").unwrap()).unwrap()
    }

    fn assert_works(&mut self) {
        assert_eq!(self.send(&encode(ECHO, 0, b"still here")).answer()["result"], "still here");
    }

    fn assert_closed(&mut self) {
        assert_eq!(self.0.read(&mut [0]).unwrap(), 0);
    }
}

fn number(kind: u8, number: u32) -> Vec<u8> {
    encode(kind, 0, &number.to_be_bytes())
}

#[test]
fn the_checksum_gives_the_standard_check_value() {
    assert_eq!(frame::checksum(b"123456789"), 0x29b1);
}

#[test]
fn the_frame_in_the_readme_is_an_echo() {
    assert_eq!(encode(ECHO, 0, b"hi"), b"\x10\x00\x02hi\x04\x3a");
}

#[test]
fn a_frame_with_any_bit_changed_or_cut_anywhere_is_refused() {
    let good = encode(RECORD, SYNC, b"a record");
    assert_eq!(frame::parse(&good).unwrap().request, frame::Request::Record { text: "a record", sync: true });
    for bit in 0..good.len() * 8 {
        let mut bad = good.clone();
        bad[bit / 8] ^= 1 << (bit % 8);
        assert!(frame::parse(&bad).is_err(), "bit {bit}");
        assert!(matches!(frame::parse(&good[..bit / 8]), Err(Error::Truncated)));
    }
}

#[test]
fn both_transports_give_the_same_answers() {
    let service = Running::start(&PATIENT);
    let mut connection = service.connect();
    let (awkward, longest) = ("\"q\"\n\u{1b}é", "\0".repeat(MAX_PAYLOAD));
    for (frame, name, result) in [
        (encode(ECHO, 0, b""), "echo", json!("")),
        (encode(ECHO, 0, awkward.as_bytes()), "echo", json!(awkward)),
        (encode(ECHO, 0, longest.as_bytes()), "echo", json!(longest)),
        (number(PRIMES, 10_000), "primes", json!(1229)),
        (number(WAIT, 1), "wait", Value::Null),
    ] {
        let expected = json!({ "ok": true, "type": name, "result": result });
        assert_eq!(connection.send(&frame).answer(), expected);
        assert_eq!(service.ask_by_udp(&frame), expected);
    }
}

#[test]
fn frames_may_be_split_joined_or_quiet() {
    let service = Running::start(&PATIENT);
    let mut connection = service.connect();
    let frames = [encode(ECHO, 0, b"one"), encode(ECHO, QUIET, b"two"), encode(9, QUIET, b"")].concat();
    for size in [1, 2, frames.len()] {
        for piece in frames.chunks(size) {
            connection.send(piece);
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(connection.answer()["result"], "one");
        assert_eq!(connection.answer()["error"], "unknown_type");
    }
}

#[test]
fn a_bad_frame_gets_its_error_and_harms_no_other_connection() {
    let service = Running::start(&PATIENT);
    let mut bystander = service.connect();
    for (frame, error, closes) in [
        (encode(0, 0, b""), "unknown_type", false),
        (encode(ECHO, 0b1000, b""), "unknown_flags", false),
        (encode(ECHO, 0, b"\xff"), "bad_payload", false),
        (encode(PRIMES, 0, b"12"), "bad_payload", false),
        (encode(RECORD, 0, b""), "no_journal", false),
        (b"\x10\x00\x02hi\0\0".to_vec(), "bad_checksum", true),
        (encode(ECHO, 0, &[b'x'; MAX_PAYLOAD + 1]), "too_long", true),
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "too_long", true),
    ] {
        let mut connection = service.connect();
        assert_eq!(connection.send(&frame).answer()["error"], error);
        if closes {
            connection.assert_closed()
        } else {
            connection.assert_works()
        }
        assert_eq!(service.ask_by_udp(&frame)["error"], error);
        bystander.assert_works();
    }
    let (frame, mut connection) = (encode(ECHO, 0, &[b'x'; MAX_PAYLOAD]), service.connect());
    connection.send(&frame[..9]).0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(connection.answer()["error"], "truncated");
    assert_eq!(service.ask_by_udp(b"")["error"], "truncated");
    assert_eq!(service.ask_by_udp(&frame.repeat(2))["error"], "trailing_bytes");
}

#[test]
fn waits_computations_and_unfinished_frames_time_out() {
    let service = Running::start(&["--timeout-ms", "100"]);
    let mut connection = service.connect();
    for frame in [number(WAIT, u32::MAX), number(PRIMES, u32::MAX)] {
        assert_eq!(connection.send(&frame).answer()["error"], "timeout");
        assert_eq!(service.ask_by_udp(&frame)["error"], "timeout");
    }
    assert_eq!(connection.send(b"\x10\x00\x02h").answer()["error"], "timeout");
    connection.assert_closed();
}

#[test]
fn a_thousand_connections_share_a_few_threads() {
    let service = Running::start(&PATIENT);
    allow_many_connections();
    let mut connections: Vec<_> = (0..1000).map(|_| service.connect()).collect();
    connections.iter_mut().for_each(Connection::assert_works);
    let threads = fs::read_dir(format!("/proc/{}/task", service.child.id())).unwrap().count();
    let few = threads < 100 + thread::available_parallelism().unwrap().get();
    assert_eq!(few, gosched::backend() == gosched::Backend::Goroutines, "{threads} threads");
}

#[test]
fn sigterm_lets_requests_finish_and_closes_idle_connections() {
    let mut service = Running::start(&PATIENT);
    let (mut idle, mut busy, socket) = (service.connect(), service.connect(), service.udp());
    // Datagrams are taken in order, so the echo's answer shows that the wait has begun.
    socket.send(&number(WAIT, 1000)).unwrap();
    socket.send(&encode(ECHO, 0, b"")).unwrap();
    let first = receive(&socket);
    let frame = encode(ECHO, 0, b"late");
    idle.assert_works();
    busy.send(&frame[..4]);
    wait_until_read(busy.0.get_ref());

    service.signal();
    idle.assert_closed();
    assert_eq!(busy.send(&frame[4..]).answer()["result"], "late");
    busy.assert_closed();
    assert_eq!((&first["ok"], &receive(&socket)["ok"]), (&json!(true), &json!(true)));
    wait_for(&mut service.log, "stopped");
    assert!(service.child.wait().unwrap().success());
}

/// Waits until the kernel holds none of what `client` has sent.
fn wait_until_read(client: &TcpStream) {
    let [ours, theirs] = [client.local_addr(), client.peer_addr()].map(|end| format!(":{:04X}", end.unwrap().port()));
    let is_drained = |table: &str, from: &str, to: &str| {
        let mut rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
        rows.any(|row| row[1].ends_with(from) && row[2].ends_with(to) && row[4] == "00000000:00000000")
    };
    let start = std::time::Instant::now();
    for (from, to) in [(&ours, &theirs), (&theirs, &ours)] {
        while !is_drained(&fs::read_to_string("/proc/net/tcp").unwrap(), from, to) {
            assert!(start.elapsed() < TIME_LIMIT);
            thread::sleep(Duration::from_millis(5));
        }
    }
}

#[test]
fn a_second_signal_abandons_the_requests() {
    let mut service = Running::start(&PATIENT);
    let mut connection = service.connect();
    wait_until_read(connection.send(&number(WAIT, u32::MAX)).0.get_ref());
    service.signal();
    wait_for(&mut service.log, "a second signal");
    service.signal();
    assert_eq!(service.child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn records_reach_the_journal_and_spans_and_metrics_the_exporter() {
    let service = Running::start(&["--journal", "journal", "--telemetry", PATIENT[0], PATIENT[1]]);
    let mut connection = service.connect();
    assert_eq!(connection.send(&encode(RECORD, SYNC, b"two\nlines")).answer()["ok"], true);
    assert_eq!(fs::read_to_string(service.directory.path().join("journal")).unwrap(), "\"two\\nlines\"\n");
    assert_eq!(service.ask_by_udp(b"?")["error"], "truncated");

    let output = service.stop();
    let field = |span: &str, field: &str| {
        let value_in = |text: &str, field: &str| {
            text.lines().find_map(|line| Some(line.trim().strip_prefix(field)?.trim_matches([' ', ':']).to_owned()))
        };
        let mut spans = output.split("Span #").map(|text| text.split_once("\n\n").map_or(text, |(_, fields)| fields));
        spans
            .find(|text| value_in(text, "Name").is_some_and(|name| name == span))
            .and_then(|text| value_in(text, field))
    };
    let record = field("record", "SpanId").expect(&output);
    assert_eq!(field("journal.append", "ParentSpanId").as_ref(), Some(&record));
    assert_eq!(field("journal.sync", "ParentSpanId").as_ref(), Some(&record));
    assert!(field("invalid", "Status").unwrap().contains("the frame ends early"));
    for metric in ["packet.request.duration", "error.type: truncated", "gosched.goroutines"] {
        assert!(output.contains(metric), "{output}");
    }
}

#[test]
fn the_load_generator_counts_right_answers_and_errors() {
    let service = Running::start(&PATIENT);
    let generate = |arguments: &str| {
        let line = format!("packet_service load {} --clients 4 --seconds 1 {arguments}", service.address);
        let Some(Command::Load(options)) = Arguments::parse_from(line.split_whitespace()).command else { panic!() };
        gosched::go(move || load::generate(&options).unwrap())
    };
    let [tcp, udp, refused] = ["", "--udp", "--send record"].map(generate).map(|load| load.join().unwrap());
    for report in [tcp, udp] {
        assert!(!report.latencies.is_empty() && report.failures.is_empty(), "{report}");
    }
    assert!(refused.latencies.is_empty() && refused.failures.keys().eq(["no_journal"]), "{refused}");
}
