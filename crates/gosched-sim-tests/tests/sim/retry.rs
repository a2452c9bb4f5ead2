use std::sync::mpsc::{Sender, channel};
use std::thread::sleep;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(5);

/// The code under test, which knows nothing of gosched. A request is the channel for its reply.
fn fetch(server: &Sender<Sender<String>>, attempts: u32) -> Option<String> {
    for attempt in 0..attempts {
        if attempt > 0 {
            sleep(Duration::from_secs(1 << attempt).min(Duration::from_secs(10)));
        }
        let (reply_to, reply) = channel();
        server.send(reply_to).ok()?;
        if let Ok(answer) = reply.recv_timeout(TIMEOUT) {
            return Some(answer);
        }
    }
    None
}

#[gosched::test(sim)]
fn it_backs_off_until_the_server_answers() {
    let (start, (server, requests)) = (Instant::now(), channel::<Sender<String>>());
    let arrivals = gosched::go(move || {
        let (mut arrivals, mut ignored) = (Vec::new(), Vec::new());
        for reply_to in requests {
            arrivals.push(start.elapsed().as_secs());
            match arrivals.len() {
                1 | 2 => drop(reply_to),         // refused at once
                3 | 4 => ignored.push(reply_to), // left to time out
                _ => reply_to.send("hello".into()).unwrap(),
            }
        }
        arrivals
    });

    assert_eq!(fetch(&server, 10).as_deref(), Some("hello"));
    drop(server);
    assert_eq!(arrivals.join().unwrap(), [0, 2, 6, 19, 34]);
}
