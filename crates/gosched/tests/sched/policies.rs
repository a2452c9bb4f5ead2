//! Each heuristic has a switch that works, and a counter that shows it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use gosched::{Priority, Runtime, chan, go, metrics, scope, sleep};

use crate::all;
use crate::support::{Child, beside, eventually, is_emulated, ms, procs, status};

/// The policies that [`exercise`] is sure to use sooner or later, on any host.
const EXERCISED: [&str; 5] = ["alternate_spawns", "early_wake", "monitor_pace", "prefetch", "siblings_first"];

fn with_setting(setting: &str) -> Child {
    Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_DEBUG", setting)
}

fn uses(name: &str) -> u64 {
    metrics::snapshot().policies.iter().find(|policy| policy.name == name).unwrap().uses
}

fn leaves(depth: u32) -> u32 {
    if depth == 0 { 1 } else { all(3, |_| leaves(depth - 1)).into_iter().sum() }
}

fn exercise() {
    assert_eq!(leaves(4), 81);
    scope(|s| {
        let (tx, rx) = chan::bounded(0);
        for _ in 0..100 {
            let tx = tx.clone();
            s.go(move || {
                gosched::yield_now();
                tx.send(1).unwrap();
            });
        }
        assert_eq!(rx.iter().take(100).sum::<u32>(), 100);
        let newest_first: Vec<_> = (0..3).map(|_| go(|| ())).collect();
        for child in newest_first.into_iter().rev() {
            child.join().unwrap();
        }
    });
    beside(2, Priority::Normal, gosched::yield_now, || {
        gosched::yield_now();
        all(10, |_| ());
    });
    sleep(ms(2));
}

/// Has many connections each make a few round trips at once.
fn echo() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    all(32, |index| {
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut server = listener.accept().unwrap().0;
        go(move || {
            let mut byte = [0];
            while server.read(&mut byte).unwrap() == 1 {
                server.write_all(&byte).unwrap();
            }
        });
        for _ in 0..20 {
            let mut byte = [0];
            client.write_all(&[index as u8]).unwrap();
            client.read_exact(&mut byte).unwrap();
            assert_eq!(byte, [index as u8]);
        }
    });
}

#[test]
fn a_switch_turns_off_its_own_policy_and_no_other() {
    for off in EXERCISED {
        let output = with_setting(&format!("{off}=0")).env("OFF", off).run(|| {
            let off = std::env::var("OFF").unwrap();
            procs(1).build().unwrap().run(|| {
                for name in EXERCISED.into_iter().filter(|&name| name != off) {
                    eprintln!("waiting for {name} to act");
                    eventually(|| {
                        exercise();
                        uses(name) > 0
                    });
                }
            });
            assert_eq!(uses(&off), 0);
            for policy in metrics::snapshot().policies {
                assert_eq!(policy.is_on, policy.name != off, "{}", policy.name);
            }
        });
        output.assert_success();
    }
}

#[test]
fn no_policy_acts_when_all_are_off() {
    let output = with_setting("all=0").run(|| {
        for count in [1, 2] {
            procs(count).build().unwrap().run(|| {
                exercise();
                echo();
            });
        }
        let policies = metrics::snapshot().policies;
        assert!(policies.len() >= EXERCISED.len());
        for policy in policies {
            assert!(!policy.is_on && policy.uses == 0, "{policy:?}");
        }
    });
    output.assert_success();
}

#[test]
fn io_batch_shares_system_calls_where_there_is_io_uring() {
    let is_disabled = std::fs::read_to_string("/proc/sys/kernel/io_uring_disabled").map_or(true, |text| text != "0\n");
    if is_disabled || is_emulated() || status("Seccomp") != 0 {
        return;
    }
    let output = with_setting("io_batch=1").run(|| {
        procs(1).build().unwrap().run(|| {
            eventually(|| {
                echo();
                uses("io_batch") > 0
            });
        });
    });
    output.assert_success();
}

#[test]
fn no_message_is_lost_as_a_thread_keeps_ending_solos() {
    // An emulated P is never busy enough for a solo.
    if is_emulated() {
        return;
    }
    let output = with_setting("solo=1").run(|| {
        procs(1).build().unwrap().run(|| {
            let (tx, rx) = chan::unbounded();
            let thread = std::thread::spawn({
                let tx = tx.clone();
                move || {
                    for solos in 1..=5 {
                        eventually(|| uses("solo") >= solos);
                        (0..1000).for_each(|_| tx.send(1).unwrap());
                    }
                }
            });
            let mut from_thread = 0;
            while from_thread < 5000 {
                tx.send(0).unwrap();
                gosched::yield_now();
                from_thread += rx.try_iter().sum::<u64>();
            }
            thread.join().unwrap();
            assert_eq!((from_thread, rx.len()), (5000, 0));
        });
    });
    output.assert_success();
}

#[test]
fn a_misspelt_policy_is_refused_by_name() {
    let output = with_setting("io_bach=0").run(|| {
        let message = Runtime::new().unwrap_err().to_string();
        assert!(message.contains("GOSCHED_DEBUG is \"io_bach\"") && message.contains("io_batch"), "{message}");
    });
    output.assert_success();
}
