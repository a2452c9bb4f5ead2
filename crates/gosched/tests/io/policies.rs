//! The policies that skip a read, make it in the poller, or trust the cache. None may change what a call gives.

use std::io::{ErrorKind, Read, Write, pipe};
use std::os::fd::AsRawFd;
use std::time::Duration;

use gosched::go;

use crate::oracle::*;
use crate::support::{Child, isolated, procs, run};

/// Has one goroutine answer another's requests over TCP, and returns how often the policy was used.
fn uses_in_a_conversation(policy: &'static str) -> u64 {
    run(procs(1).time_slice(Duration::from_secs(1000)), || {
        let (mut client, mut server) = tcp_pair();
        let answerer = go(move || {
            let mut request = [0; 64];
            while let len @ 1.. = server.read(&mut request).unwrap() {
                server.write_all(&request[..len]).unwrap();
            }
        });
        for number in 0..100 {
            let mut reply = [0; 64];
            client.write_all(&[number]).unwrap();
            let len = client.read(&mut reply).unwrap();
            assert_eq!(reply[..len], [number]);
        }
        drop(client);
        answerer.join().unwrap();
    });
    gosched::metrics::snapshot().policies.iter().find(|each| each.name == policy).unwrap().uses
}

fn with_setting(setting: &str, test: fn()) {
    Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_DEBUG", setting).run(test).assert_success();
}

#[test]
fn short_read_skips_the_try_after_each_reply() {
    with_setting("short_read=1", || assert!(uses_in_a_conversation("short_read") >= 50));
}

#[test]
fn short_read_can_be_switched_off() {
    with_setting("short_read=0", || assert_eq!(uses_in_a_conversation("short_read"), 0));
}

#[test]
fn fd_cache_spares_most_waits_their_questions() {
    with_setting("fd_cache=1", || assert!(uses_in_a_conversation("fd_cache") >= 50));
}

#[test]
fn fd_cache_can_be_switched_off() {
    with_setting("fd_cache=0", || assert_eq!(uses_in_a_conversation("fd_cache"), 0));
}

#[test]
fn readers_that_one_poll_wakes_each_get_their_own_data_end_or_error() {
    run(procs(1).time_slice(Duration::from_secs(1000)), || {
        let read_once = |mut far: std::net::TcpStream| {
            let mut bytes = [0; 8];
            far.read(&mut bytes).map(|len| bytes[..len].to_vec()).map_err(|error| error.kind())
        };
        let (peers, readers): (Vec<_>, Vec<_>) =
            (0..100).map(|_| tcp_pair()).map(|(near, far)| (near, go(move || read_once(far)))).unzip();
        pause();
        let act = |(number, mut near): (u8, std::net::TcpStream)| match number % 3 {
            0 => near.write_all(&[number; 3]).map(|()| Ok(vec![number; 3])).unwrap(),
            1 => Ok(vec![]),
            _ => {
                set_option(&near, libc::SO_LINGER, libc::linger { l_onoff: 1, l_linger: 0 });
                Err(ErrorKind::ConnectionReset)
            }
        };
        let expected: Vec<_> = (0..).zip(peers).map(act).collect();
        assert_eq!(Vec::from_iter(readers.into_iter().map(|reader| reader.join().unwrap())), expected);
    });
}

/// Each read is short, and yet leaves more. A millisecond's wait each time would outlast the time limit.
#[test]
fn packets_in_a_pipe_are_not_left_waiting_behind_a_short_read() {
    run(procs(1), || {
        let (mut reader, mut writer) = pipe().unwrap();
        let (answer, answers) = gosched::chan::bounded(0);
        assert_eq!(unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETFL, libc::O_DIRECT) }, 0);
        go(move || while answer.send(reader.read(&mut [0; 64]).unwrap()).is_ok() {});
        for _ in 0..30_000 {
            gosched::yield_now();
            for len in 1..7 {
                writer.write_all(&[0; 8][..len]).unwrap();
            }
            assert!(answers.iter().take(6).eq(1..7));
        }
    });
}

#[test]
fn the_rest_of_a_large_write_never_goes_to_a_file_that_has_taken_over_its_number() {
    isolated(procs(1).time_slice(Duration::from_secs(1000)), || {
        let (near, _far) = tcp_pair();
        let (other, mut other_end) = tcp_pair();
        let number = near.as_raw_fd();
        let other_number = other.as_raw_fd();
        set_option(&near, libc::SO_SNDBUF, 1 << 20);
        near.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
        let (begin, begun) = gosched::chan::bounded(1);
        let replacer = go(move || begun.recv().map(|()| unsafe { libc::dup2(other_number, number) }));
        let bytes = vec![1u8; 32 << 20];
        pause();
        begin.send(()).unwrap();
        let written = (&near).write(&bytes).unwrap();
        assert!(written < bytes.len() && replacer.join().unwrap() == Ok(number));
        drop((near, other));
        assert_eq!(other_end.read(&mut [0; 8]).unwrap(), 0);
    });
}

#[test]
fn a_packet_that_follows_a_short_read_is_read_without_waiting() {
    run(procs(1).time_slice(Duration::from_secs(1000)), || {
        let (mut reader, mut writer) = pipe().unwrap();
        let (answer, answers) = gosched::chan::unbounded();
        assert_eq!(unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETFL, libc::O_DIRECT) }, 0);
        go(move || while reader.read(&mut [0; 64]).unwrap() > 0 && answer.send(()).is_ok() {});
        for packets in [1; 10].into_iter().chain([3]) {
            pause();
            for _ in 0..packets {
                writer.write_all(b"x").unwrap();
            }
            // With one P, we run again only when the reader has parked.
            answers.recv().unwrap();
            assert_eq!(answers.len(), packets - 1);
        }
    });
}
