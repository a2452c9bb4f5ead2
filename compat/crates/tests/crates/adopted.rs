//! Crates that start threads of their own, with those adopted.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use rayon::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{ms, procs};
use crate::{FEW_THREADS, at_once, preempted, within_threads};

const CLIENTS: usize = 300;

/// Opens [`CLIENTS`] connections and keeps them all, and then asks each for a path that the server is to echo.
fn ask_on_many_connections(address: SocketAddr) {
    let connect = |_| {
        let mut stream = TcpStream::connect(address).unwrap();
        // An answer shows that the server has a thread for this connection, and keeps its short queue from filling.
        stream.write_all(b"GET /first HTTP/1.1\r\nHost: here\r\n\r\n").unwrap();
        let mut answer = Vec::new();
        while !answer.ends_with(b"/first") {
            let mut byte = [0];
            stream.read_exact(&mut byte).unwrap();
            answer.extend(byte);
        }
        stream
    };
    let streams = Vec::from_iter((0..CLIENTS).map(connect));
    at_once(CLIENTS, |number| {
        let mut stream = &streams[number];
        stream
            .write_all(format!("GET /{number} HTTP/1.1\r\nHost: here\r\nConnection: close\r\n\r\n").as_bytes())
            .unwrap();
        assert!(std::io::read_to_string(stream).unwrap().ends_with(&format!("\r\n\r\n/{number}")));
    });
}

#[test]
fn tiny_http_has_a_thread_for_each_connection() {
    within_threads(FEW_THREADS, procs(2), || {
        gosched::adopt_threads();
        let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
        let address = server.server_addr().to_ip().unwrap();
        thread::spawn(move || {
            for request in server.incoming_requests() {
                let response = tiny_http::Response::from_string(request.url());
                request.respond(response).unwrap();
            }
        });
        ask_on_many_connections(address);
    });
}

#[test]
fn rouille_has_a_thread_for_each_request() {
    within_threads(FEW_THREADS, procs(2), || {
        gosched::adopt_threads();
        let everyone = Barrier::new(CLIENTS);
        let echo = move |request: &rouille::Request| {
            if request.url() != "/first" {
                everyone.wait();
            }
            rouille::Response::text(request.url())
        };
        let server = rouille::Server::new("127.0.0.1:0", echo).unwrap();
        let address = server.server_addr();
        thread::spawn(move || server.run());
        ask_on_many_connections(address);
    });
}

#[test]
fn threadpool_has_ten_thousand_workers_and_replaces_one_that_panics() {
    within_threads(FEW_THREADS, procs(2), || {
        gosched::adopt_threads();
        let pool = threadpool::ThreadPool::with_name("worker".into(), 10_000);
        pool.execute(|| std::panic::resume_unwind(Box::new(())));
        let everyone = Arc::new(Barrier::new(10_000));
        let (done, results) = mpsc::channel();
        for number in 0..10_000 {
            let everyone = everyone.clone();
            let done = done.clone();
            pool.execute(move || {
                everyone.wait();
                done.send(number).unwrap();
            });
        }
        pool.join();
        assert_eq!((results.try_iter().sum::<u64>(), pool.panic_count()), ((0..10_000).sum::<u64>(), 1));
    });
}

#[test]
fn rayon_has_a_hundred_workers() {
    within_threads(FEW_THREADS, preempted(), || {
        gosched::adopt_threads();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(100).build().unwrap();
        assert!(pool.broadcast(|_| gosched::id()).iter().all(Option::is_some));
        let mut numbers = Vec::from_iter((0..200_000u64).map(|number| number * 7919 % 200_000));
        pool.install(|| numbers.par_sort());
        assert!(numbers.into_iter().eq(0..200_000));
    });
}

#[test]
fn each_of_a_hundred_reqwest_clients_has_a_thread() {
    within_threads(FEW_THREADS, procs(2), || {
        gosched::adopt_threads();
        let address = crate::web::serve(100, crate::web::echo_path);
        at_once(100, |number| {
            let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
            let answer = client.get(format!("http://{address}/{number}")).send().unwrap().text().unwrap();
            assert_eq!(answer, format!("/{number}"));
        });
    });
}

/// With a timeout, ureq resolves each address on a new thread.
#[test]
fn ureq_times_out() {
    within_threads(FEW_THREADS, procs(2), || {
        gosched::adopt_threads();
        // Nobody accepts, so the only goroutines to count are the clients' own.
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        rustix::net::listen(&listener, CLIENTS as i32).unwrap();
        let address = listener.local_addr().unwrap();
        let agent = ureq::Agent::config_builder().proxy(None).timeout_global(Some(ms(500))).build().new_agent();
        let spawned = || gosched::metrics::snapshot().spawned;
        let before = spawned();
        at_once(CLIENTS, |_| {
            assert!(matches!(agent.get(format!("http://{address}")).call(), Err(ureq::Error::Timeout(_))));
        });
        assert_eq!(spawned() - before, 2 * CLIENTS as u64, "each client and its thread");
    });
}

#[test]
fn tokio_has_fifty_workers_and_a_blocking_pool() {
    within_threads(FEW_THREADS, preempted(), || {
        gosched::adopt_threads();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(50).enable_all().build().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        rustix::net::listen(&listener, CLIENTS as i32).unwrap();
        let address = listener.local_addr().unwrap();
        let everyone = Arc::new(Barrier::new(CLIENTS));
        let ask = move |number: u32| async move {
            let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
            tokio::time::sleep(ms(5)).await;
            stream.write_u32(number).await.unwrap();
            assert!(gosched::id().is_some());
            stream.read_u32().await.unwrap()
        };
        let answers = Vec::from_iter((0..CLIENTS as u32).map(|number| runtime.spawn(ask(number))));
        for mut stream in listener.incoming().take(CLIENTS).map(Result::unwrap) {
            let everyone = everyone.clone();
            runtime.spawn_blocking(move || {
                let mut number = [0; 4];
                stream.read_exact(&mut number).unwrap();
                everyone.wait();
                stream.write_all(&number).unwrap();
            });
        }
        assert!(answers.into_iter().map(|answer| runtime.block_on(answer).unwrap()).eq(0..CLIENTS as u32));
    });
}
