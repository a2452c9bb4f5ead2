//! Real clients and servers, unmodified, through partitions.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::Arc;
use std::thread::sleep;
use std::time::Instant;

use gosched::context::Context;
use gosched::sim::{self, Builder, Host};
use gosched_http::{Body, Request, RequestExt, Response, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::replay::amid;
use crate::support::{Child, ms};
use crate::{HOUR, Log, SECOND, assert_says, listener_on};

const SEEDS: u64 = 20;

/// Runs `client` while `serve` runs on a host called `web`.
fn with_server(serve: fn(Server, &Context) -> io::Result<()>, client: impl FnOnce(&Host)) {
    let (web, (ctx, stop)) = (Host::new("web"), Context::background().with_cancel());
    let server = web.go(move || serve(Server::bind("0.0.0.0:80")?, &ctx));
    sim::settle();
    client(&web);
    stop.cancel();
    server.join().unwrap().unwrap();
}

fn shout(server: Server, ctx: &Context) -> io::Result<()> {
    server.serve(ctx, |mut request: Request| {
        let mut text = String::new();
        request.body_mut().read_to_string(&mut text).unwrap();
        sleep(SECOND);
        Response::new(Body::from(format!("{} from {}", text.to_uppercase(), request.peer().unwrap().addr().ip())))
    })
}

fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).timeout_global(Some(5 * SECOND)).build().new_agent()
}

fn ureq_and_gosched_http() -> String {
    let (log, start) = (Log::default(), Instant::now());
    with_server(shout, |web| {
        let (here, agent) = (Host::current(), agent());
        let post = |text: &str| {
            let answer =
                agent.post("http://web/").send(text).and_then(|mut response| response.body_mut().read_to_string());
            log.note(format!("{answer:?}@{:?}", start.elapsed()));
            answer
        };
        assert_eq!(post("one").unwrap(), "ONE from 10.0.0.1");

        sim::partition(&here, web);
        // The first is on the connection that was kept, and the second has to make one.
        for text in ["two", "three"] {
            let began = Instant::now();
            assert!(matches!(post(text), Err(ureq::Error::Timeout(_))));
            assert!((5 * SECOND..5 * SECOND + ms(10)).contains(&began.elapsed()), "{:?}", began.elapsed());
        }
        gosched::scope(|scope| {
            scope.go(|| (sleep(2 * SECOND), sim::heal(&here, web)));
            assert_eq!(post("four").unwrap(), "FOUR from 10.0.0.1");
        });

        // The server closes the idle connection meanwhile.
        sleep(HOUR);
        assert_eq!(post(&"five".repeat(50_000)).unwrap().len(), 200_014);
    });
    start.elapsed().as_nanos().to_string() + &log.text().replace("FIVE", "")
}

async fn echo(listener: tokio::net::TcpListener, clients: usize) {
    let mut tasks = Vec::new();
    for _ in 0..clients {
        let (mut stream, _) = listener.accept().await.unwrap();
        tasks.push(tokio::spawn(async move {
            let (mut reader, mut writer) = stream.split();
            tokio::io::copy(&mut reader, &mut writer).await.unwrap();
        }));
    }
    for task in tasks {
        task.await.unwrap();
    }
}

fn tokio_client_and_server(runtime: fn() -> tokio::runtime::Builder) -> String {
    let (log, start) = (Log::default(), Instant::now());
    let hosts = Arc::new((Host::current(), Host::new("echo")));
    let listener = listener_on(&hosts.1, 7);
    listener.set_nonblocking(true).unwrap();
    let server = hosts.1.go(move || {
        let serve = async { echo(tokio::net::TcpListener::from_std(listener).unwrap(), 3).await };
        runtime().enable_all().build().unwrap().block_on(serve);
    });

    let client = |number: u8, log: Log| async move {
        let mut stream = tokio::net::TcpStream::connect("echo:7").await.unwrap();
        let mut answer = [0; 100];
        tokio::time::sleep_until((start + 2 * SECOND).into()).await;
        stream.write_all(&[number; 100]).await.unwrap();
        assert!(tokio::time::timeout(HOUR / 2, stream.read(&mut answer)).await.is_err());
        stream.read_exact(&mut answer).await.unwrap();
        assert_eq!(answer, [number; 100]);
        assert_eq!(start.elapsed().as_secs(), 3601);
        log.note(format!("{number}@{:?}", start.elapsed()));
    };
    runtime().enable_all().build().unwrap().block_on(async {
        let clients: Vec<_> = (0..3).map(|number| tokio::spawn(client(number, log.clone()))).collect();
        tokio::time::sleep(SECOND).await;
        sim::partition(&hosts.0, &hosts.1);
        tokio::time::sleep(HOUR).await;
        sim::heal(&hosts.0, &hosts.1);
        for client in clients {
            client.await.unwrap();
        }
    });
    server.join().unwrap();
    log.text()
}

/// Seeds must give different histories, and each the same one: twice running, beside other runs and in another process.
fn replays(scenario: fn() -> String) {
    let history = |seed| sim::run(seed, scenario);
    let child = Child::new().run(|| (0..SEEDS).rev().for_each(|seed| println!("{seed}: {}.", history(seed))));
    let child = child.assert_success();
    let ours: Vec<_> = amid(1, || drop(history(99)), || (0..SEEDS).map(history).collect());
    assert_eq!(ours.iter().collect::<BTreeSet<_>>().len(), ours.len());
    for (seed, history) in ours.iter().enumerate() {
        assert_says(&child.stdout, &format!("{seed}: {history}.\n"));
    }
    Builder::new().twice(true).explore(0..SEEDS, move || drop(scenario()));
}

#[test]
fn ureq_talks_to_gosched_http() {
    replays(ureq_and_gosched_http);
}

#[test]
fn the_first_tokio_runtime_of_a_process_is_like_the_rest() {
    let build = || drop(tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    Child::new().run(|| Builder::new().twice(true).explore(0..3, build)).assert_success();
}

#[test]
fn tokio_talks_to_tokio_on_one_thread() {
    replays(|| tokio_client_and_server(tokio::runtime::Builder::new_current_thread));
}

#[gosched::test(sim, seeds = 20)]
fn tokio_talks_to_tokio_on_several_threads() {
    tokio_client_and_server(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(2);
        builder
    });
}

#[gosched::test(sim, seeds = 20, twice)]
fn an_axum_handler_has_tokios_timers() {
    let serve = |server: Server, ctx: &Context| {
        let slowly = async || (tokio::time::sleep(2 * SECOND).await, "at last").1;
        server.serve_tower(ctx, axum::Router::new().route("/", axum::routing::get(slowly)))
    };
    with_server(serve, |_| {
        let start = Instant::now();
        assert_eq!(agent().get("http://web/").call().unwrap().body_mut().read_to_string().unwrap(), "at last");
        assert_eq!(start.elapsed().as_secs(), 2);
    });
}

#[gosched::test(sim, seeds = 20, twice)]
fn a_server_that_crashed_can_be_started_again() {
    let (web, agent) = (Host::new("web"), agent());
    for _ in 0..2 {
        web.go(|| shout(Server::bind("0.0.0.0:80")?, &Context::background()));
        sim::settle();
        assert!(agent.post("http://web/").send("hello").is_ok());
        web.crash();
        assert!(matches!(agent.post("http://web/").send("hello"), Err(ureq::Error::Timeout(_))));
    }
}
