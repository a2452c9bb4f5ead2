//! The workloads of WORKLOADS.md on tokio's multi-thread runtime.

use bench_harness::*;
use std::future::Future;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc};
use tokio::{spawn, task, time};

fn main() {
    let args = Args::parse([
        Workload::once("service_timeouts", 10, "s"),
        Workload::repeated("async_spawn_join", 200_000, "ns/op"),
        Workload::repeated("async_yield", 1000, "ns/yield"),
    ]);
    let (name, procs) = (args.workload.name, args.procs);
    let rt = tokio::runtime::Builder::new_multi_thread().worker_threads(procs).enable_all().build().unwrap();
    args.measure(|n| rt.block_on(rt.spawn(round(name, procs as u64, n))).unwrap());
}

async fn round(name: &str, procs: u64, n: u64) -> Round {
    match name {
        "spawn" => spawn_many(n).await,
        "spawn_join" | "async_spawn_join" => spawn_join(n).await,
        "skynet" => skynet(n).await,
        "yield" | "async_yield" => yields(n).await,
        "pingpong" => pingpong(n).await,
        "mpmc" => mpmc(n).await,
        "select" => select(n).await,
        "mutex" => mutex(n).await,
        "sleep" => sleep(n).await,
        "parked" => parked(n).await,
        "hog" => hog(procs, n).await,
        "blocking" => blocking(n, false).await,
        "blocking_inline" => blocking(n, true).await,
        "echo" => echo(n).await,
        "sieve" => sieve(n).await,
        "fib" => fib(n).await,
        "http" => serve(n, answer_requests).await,
        "service" => serve(n, |stream| do_jobs(stream, None)).await,
        "service_timeouts" => serve(n, |stream| do_jobs(stream, Some(service::TIMEOUT))).await,
        _ => skip("not implemented"),
    }
}

struct Group(Tally, Notify);

impl Group {
    fn new(tasks: u64) -> &'static Group {
        leak(Group(Tally::new(tasks), Notify::new()))
    }
    fn finish(&self, result: u64) {
        if self.0.finish(result) {
            self.1.notify_one();
        }
    }
    async fn wait(&self) -> u64 {
        self.1.notified().await;
        self.0.sum()
    }
}

/// Runs `f(0)` … `f(n-1)` as tasks and returns the sum of their results.
async fn all<F, Fut>(n: u64, f: F) -> u64
where
    F: Fn(u64) -> Fut + Copy + Send + 'static,
    Fut: Future<Output = u64> + Send,
{
    let group = Group::new(n);
    for i in 0..n {
        spawn(async move {
            let task = f(i);
            group.finish(task.await)
        });
    }
    group.wait().await
}

async fn spawn_many(n: u64) -> Round {
    let t = Instant::now();
    let sum = all(n, |i| async move { i }).await;
    (ns_per(t, n), sum)
}

async fn spawn_join(n: u64) -> Round {
    let (t, mut sum) = (Instant::now(), 0);
    for i in 0..n {
        sum += spawn(async move { i }).await.unwrap();
    }
    (ns_per(t, n), sum)
}

fn skynet_node(parent: mpsc::Sender<u64>, first: u64, size: u64) {
    spawn(async move {
        let mut sum = first;
        if size > 1 {
            let (tx, mut rx) = mpsc::channel(10);
            for k in 0..10 {
                skynet_node(tx.clone(), first + k * size / 10, size / 10);
            }
            sum = 0;
            for _ in 0..10 {
                sum += rx.recv().await.unwrap();
            }
        }
        parent.send(sum).await.unwrap();
    });
}

async fn skynet(n: u64) -> Round {
    let t = Instant::now();
    let (tx, mut rx) = mpsc::channel(1);
    skynet_node(tx, 0, n);
    let sum = rx.recv().await.unwrap();
    (ms(t), sum)
}

async fn yields(n: u64) -> Round {
    let t = Instant::now();
    let sum = all(1000, move |_| async move {
        let mut count = 0;
        for _ in 0..n {
            task::yield_now().await;
            count += 1;
        }
        count
    })
    .await;
    (ns_per(t, 1000 * n), sum)
}

async fn pingpong(n: u64) -> Round {
    let (t, mut sum) = (Instant::now(), 0);
    let (ping, mut pinged) = mpsc::channel::<u64>(1);
    let (pong, mut ponged) = mpsc::channel(1);
    spawn(async move {
        while let Some(v) = pinged.recv().await {
            pong.send(v + 1).await.unwrap();
        }
    });
    for i in 0..n {
        ping.send(i).await.unwrap();
        sum += ponged.recv().await.unwrap();
    }
    (ns_per(t, n), sum)
}

async fn mpmc(n: u64) -> Round {
    let t = Instant::now();
    let (tx, rx) = leak(flume::bounded(128));
    for _ in 0..4 {
        spawn(async move {
            for i in 0..n {
                tx.send_async(i).await.unwrap();
            }
        });
    }
    let sum = all(4, move |_| async move {
        let mut sum = 0;
        for _ in 0..n {
            sum += rx.recv_async().await.unwrap();
        }
        sum
    })
    .await;
    (ns_per(t, 4 * n), sum)
}

async fn select(n: u64) -> Round {
    let (t, mut sum) = (Instant::now(), 0);
    let [mut a, mut b, mut c, mut d] = [(); 4].map(|()| {
        let (tx, rx) = mpsc::channel(128);
        let keep_open = tx.clone();
        spawn(async move {
            for i in 0..n {
                tx.send(i).await.unwrap();
            }
        });
        (keep_open, rx)
    });
    for _ in 0..4 * n {
        let v = tokio::select! {
            v = a.1.recv() => v,
            v = b.1.recv() => v,
            v = c.1.recv() => v,
            v = d.1.recv() => v,
        };
        sum += v.unwrap();
    }
    (ns_per(t, 4 * n), sum)
}

async fn mutex(n: u64) -> Round {
    let t = Instant::now();
    let counter = leak(std::sync::Mutex::new(0));
    all(1000, move |_| async move {
        for _ in 0..n {
            *counter.lock().unwrap() += 1;
        }
        0
    })
    .await;
    (ns_per(t, 1000 * n), *counter.lock().unwrap())
}

async fn sleep(n: u64) -> Round {
    let before = cpu_ns();
    let sum = all(n, |i| async move {
        let mut sum = 0;
        for j in 0..10 {
            let d = 1 + (i + j) % 10;
            time::sleep(millis(d)).await;
            sum += d;
        }
        sum
    })
    .await;
    ((cpu_ns() - before) / (10 * n) as f64, sum)
}

async fn parked(n: u64) -> Round {
    let (tx, rx) = leak(async_channel::bounded(1));
    let (group, started) = (Group::new(n), leak(AtomicU64::new(0)));
    let before = memory();
    for _ in 0..n {
        spawn(async move {
            started.fetch_add(1, Relaxed);
            group.finish(rx.recv().await.unwrap());
        });
    }
    while started.load(Relaxed) < n {
        time::sleep(millis(1)).await;
    }
    time::sleep(millis(100)).await;
    let grown = memory() - before;
    for i in 0..n {
        tx.send(i).await.unwrap();
    }
    (grown / n as f64, group.wait().await)
}

async fn hog(procs: u64, n: u64) -> Round {
    let (group, stop) = (Group::new(2 * procs), leak(AtomicBool::new(false)));
    for _ in 0..2 * procs {
        spawn(async move {
            while !stop.load(Relaxed) {}
            group.finish(0);
        });
    }
    let mut late = Vec::new();
    for _ in 0..n {
        let t = Instant::now();
        time::sleep(millis(1)).await;
        late.push(ns_per(t, 1000) - 1000.0);
    }
    stop.store(true, Relaxed);
    group.wait().await;
    percentile(99, late)
}

async fn blocking(n: u64, inline: bool) -> Round {
    let t = Instant::now();
    let sum = all(2 * n, move |i| async move {
        let steps = if i < n { 20 } else { 10 };
        for _ in 0..steps {
            if i >= n {
                time::sleep(millis(5)).await;
            } else if inline {
                nanosleep_5ms();
            } else {
                task::spawn_blocking(nanosleep_5ms).await.unwrap();
            }
        }
        steps
    })
    .await;
    (ms(t), sum)
}

async fn echo(n: u64) -> Round {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut pairs = Vec::new();
    for _ in 0..200 {
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let server = listener.accept().await.unwrap().0;
        client.set_nodelay(true).unwrap();
        server.set_nodelay(true).unwrap();
        pairs.push((client, server));
    }
    let (t, group) = (Instant::now(), Group::new(400));
    for (mut client, mut server) in pairs {
        // The read buffers are larger than a message: after a short read tokio knows the socket is
        // drained, and saves a read that would fail with EAGAIN.
        spawn(async move {
            let (mut sum, mut buf) = (0, [0; 128]);
            for i in 0..n {
                client.write_all(&message(i)).await.unwrap();
                sum += message_number(read_message(&mut client, &mut buf).await);
            }
            group.finish(sum);
        });
        spawn(async move {
            let mut buf = [0; 128];
            for _ in 0..n {
                let message = read_message(&mut server, &mut buf).await;
                server.write_all(message).await.unwrap();
            }
            group.finish(0);
        });
    }
    let sum = group.wait().await;
    (ns_per(t, 200 * n), sum)
}

async fn read_message<'a>(stream: &mut TcpStream, buf: &'a mut [u8; 128]) -> &'a [u8; 64] {
    let mut have = 0;
    while have < 64 {
        let got = stream.read(&mut buf[have..]).await.unwrap();
        assert!(got > 0, "connection closed");
        have += got;
    }
    buf.first_chunk().unwrap()
}

async fn serve<F: Future<Output = std::io::Result<()>> + Send + 'static>(
    seconds: u64,
    answer: fn(TcpStream) -> F,
) -> Round {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    http::announce(listener.local_addr().unwrap());
    spawn(async move {
        loop {
            spawn(answer(listener.accept().await.unwrap().0));
        }
    });
    time::sleep(millis(1000 * seconds)).await;
    (seconds as f64, 0)
}

async fn answer_requests(mut stream: TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut requests, mut buf) = (http::Requests::default(), [0; 4096]);
    while let got @ 1.. = stream.read(&mut buf).await? {
        for _ in 0..requests.completed_by(&buf[..got]) {
            stream.write_all(http::RESPONSE).await?;
        }
    }
    Ok(())
}

async fn do_jobs(mut stream: TcpStream, timeout: Option<Duration>) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut head = service::Head::default();
    loop {
        let got = match timeout {
            Some(timeout) => time::timeout(timeout, stream.read(head.room())).await??,
            None => stream.read(head.room()).await?,
        };
        if got == 0 {
            return Ok(());
        }
        match head.advance(got) {
            None => continue,
            Some(job @ service::Job::Marked(_)) => task::spawn_blocking(move || job.run()).await?,
            Some(job) => job.run(),
        }
        stream.write_all(http::RESPONSE).await?;
    }
}

async fn sieve(n: u64) -> Round {
    let limit = nth_prime(n);
    let (t, mut sum) = (Instant::now(), 0);
    let (tx, mut last) = mpsc::channel(1);
    spawn(async move {
        for v in 2..=limit {
            tx.send(v).await.unwrap();
        }
    });
    for _ in 0..n {
        let p = last.recv().await.unwrap();
        sum += p;
        let (tx, rx) = mpsc::channel(1);
        let mut input = std::mem::replace(&mut last, rx);
        spawn(async move {
            while let Some(v) = input.recv().await {
                if v % p != 0 {
                    tx.send(v).await.unwrap();
                }
            }
        });
    }
    assert!(last.recv().await.is_none());
    (ms(t), sum)
}

fn fib_task(n: u64) -> impl Future<Output = u64> + Send {
    async move {
        if n <= 10 {
            return fib_serial(n);
        }
        let (a, b) = (fib_spawn(n - 1), fib_spawn(n - 2));
        a.await.unwrap() + b.await.unwrap()
    }
}

fn fib_spawn(n: u64) -> task::JoinHandle<u64> {
    spawn(fib_task(n))
}

async fn fib(n: u64) -> Round {
    let t = Instant::now();
    let v = fib_task(n).await;
    (ms(t), v)
}
