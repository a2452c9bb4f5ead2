//! What the runtime's own threads do when there is little or nothing to do.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::support::{Child, eventually, is_emulated, ms, procs, threads_named};

/// How often the threads whose names begin with `prefix` have gone to sleep.
fn sleeps_of(prefix: &str) -> usize {
    let of_thread = |thread| {
        let status = std::fs::read_to_string(format!("/proc/self/task/{thread}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))?.trim().parse::<usize>().ok()
    };
    threads_named(prefix).into_iter().filter_map(of_thread).sum()
}

/// Gives `client`, on a plain thread, a function that makes one request of a goroutine that waits in `run`.
fn with_server(client: fn(&mut dyn FnMut())) {
    let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_DEBUG", "monitor_pace=1");
    let output = child.run(move || {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        let client = std::thread::spawn(move || {
            client(&mut || {
                near.write_all(b"?").unwrap();
                near.read_exact(&mut [0]).unwrap();
            });
        });
        procs(2).build().unwrap().run(move || {
            while far.read(&mut [0]).unwrap() == 1 {
                far.write_all(b"!").unwrap();
            }
        });
        client.join().unwrap();
    });
    output.assert_success();
}

#[test]
fn the_monitor_sleeps_through_occasional_requests() {
    // There, no request is short.
    if is_emulated() {
        return;
    }
    with_server(|request| {
        // A request that the machine holds up rightly wakes the monitor.
        eventually(|| {
            request();
            let before = sleeps_of("gosched-monitor");
            for _ in 0..8 {
                std::thread::sleep(ms(1));
                request();
            }
            sleeps_of("gosched-monitor") - before < 4
        });
    });
}

#[test]
fn an_idle_server_stops_waking() {
    with_server(|request| {
        request();
        // Free slots are retired first.
        eventually(|| {
            let before = sleeps_of("gosched-");
            std::thread::sleep(ms(2200));
            sleeps_of("gosched-") == before
        });
        request();
    });
}
