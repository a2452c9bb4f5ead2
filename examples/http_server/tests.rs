use super::*;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::Instant;

const LIMIT: Duration = Duration::from_secs(60);

fn start(timeouts: Timeouts) -> SocketAddr {
    let listener = listen("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    gosched::go(move || serve(&listener, timeouts));
    address
}

fn send(address: SocketAddr, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(LIMIT)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn statuses(stream: TcpStream) -> Vec<String> {
    let text = io::read_to_string(stream).unwrap();
    text.split("HTTP/1.1 ").skip(1).map(|response| response[..3].into()).collect()
}

#[gosched::test]
fn pipelined_requests_are_answered_in_order_and_bad_ones_end_the_connection() {
    let address = start(TIMEOUTS);
    let long = format!("GET / HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(2 * LONGEST_HEAD));
    for (request, expected) in [
        (
            "GET / HTTP/1.1\r\n\r\nHEAD /page/1000 HTTP/1.1\r\n\r\nGET /page/9?a HTTP/1.1\r\nconnection: Close\r\n\r\n",
            "200 404 200",
        ),
        ("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\nGET / HTTP/1.0\r\n\r\n", "200 200"),
        ("GET / HTTP/1.1\r\nContent-Length: 18\r\n\r\nGET / HTTP/1.1\r\n\r\n", "200"),
        ("POST / HTTP/1.1\r\n\r\n", "405"),
        ("nonsense\r\n\r\n", "400"),
        (&long, "431"),
    ] {
        assert_eq!(statuses(send(address, request)).join(" "), expected, "{request:.80}");
    }
}

#[gosched::test]
fn silent_and_dribbling_clients_are_dropped() {
    let short = Duration::from_millis(50);
    assert!(statuses(send(start(Timeouts { idle: short, ..TIMEOUTS }), "")).is_empty());
    let (started, mut slow) = (Instant::now(), send(start(Timeouts { request: short, ..TIMEOUTS }), "GET /"));
    while slow.write_all(b"a").is_ok() {
        assert!(started.elapsed() < LIMIT);
        gosched::sleep(short / 5);
    }
    assert!(started.elapsed() >= short);
}

/// The server is a second run of this test, so that each process has only one end of each connection open.
#[gosched::test(procs = 2)]
fn fifteen_thousand_connections_stay_open_on_a_few_threads() {
    const IS_SERVER: &str = "HTTP_SERVER_TEST_CHILD";
    // In the client, this only lifts the limit on open files.
    let own_address = start(TIMEOUTS);
    if std::env::var_os(IS_SERVER).is_some() {
        println!("\n{own_address}");
        return io::stdin().read_to_end(&mut Vec::new()).map(drop).unwrap();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["fifteen_thousand", "--nocapture"]).env(IS_SERVER, "1").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = command.spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.as_mut().unwrap()).lines();
    let address = lines.find_map(|line| line.unwrap().parse().ok()).unwrap();

    let mut streams = Vec::new();
    while streams.len() < 15_000 {
        let wave: Vec<_> = (0..100).map(|_| send(address, "HEAD / HTTP/1.1\r\n\r\n")).collect();
        wave.iter().for_each(|stream| assert!(stream.peek(&mut [0]).unwrap() > 0));
        streams.extend(wave);
    }
    if gosched::backend() == gosched::Backend::Goroutines {
        assert!(std::fs::read_dir(format!("/proc/{}/task", server.id())).unwrap().count() < 100);
    }
    streams.iter_mut().for_each(|stream| stream.write_all(b"GET /page/7 HTTP/1.0\r\n\r\n").unwrap());
    streams.into_iter().for_each(|stream| assert_eq!(statuses(stream), ["200", "200"]));
    assert!(server.wait().unwrap().success());
}
