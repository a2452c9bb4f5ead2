//! The poller within the scheduler: many waiters, several runtimes, busy Ps, and deadlines that race with events.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use gosched::{JoinHandle, Priority, go};

use crate::oracle::*;
use crate::support::{self, block_thread, eventually, isolated, limited, ms, procs, run, sleeps, threads};

fn echo(mut socket: TcpStream) {
    let mut bytes = [0; 256];
    while let Ok(len @ 1..) = socket.read(&mut bytes) {
        socket.write_all(&bytes[..len]).unwrap();
    }
}

/// Sends messages that no other connection does, and checks each echo.
fn converse(mut socket: &TcpStream, rounds: usize) {
    let mut random = fastrand::Rng::with_seed(socket.local_addr().unwrap().port().into());
    for _ in 0..rounds {
        let mut sent = vec![0; random.usize(1..400)];
        random.fill(&mut sent);
        let mut received = vec![0; sent.len()];
        socket.write_all(&sent).unwrap();
        socket.read_exact(&mut received).unwrap();
        assert_eq!(received, sent);
    }
}

fn conversations(count: usize, rounds: usize) -> Vec<JoinHandle<()>> {
    let pairs: Vec<_> = (0..count).map(|_| tcp_pair()).collect();
    pairs.into_iter().flat_map(|(near, far)| [go(move || converse(&near, rounds)), go(|| echo(far))]).collect()
}

fn join_all<T>(goroutines: Vec<JoinHandle<T>>) -> Vec<T> {
    goroutines.into_iter().map(|goroutine| goroutine.join().unwrap()).collect()
}

#[test]
fn hundreds_of_conversations_keep_their_bytes_at_any_number_of_ps() {
    for count in [1, 2, 8] {
        run(procs(count), || join_all(conversations(100, 40)));
    }
}

#[test]
fn conversations_survive_preemption_resizing_pinning_and_priorities() {
    run(procs(2).time_slice(Duration::from_micros(200)), || {
        let resize = || {
            gosched::set_procs(fastrand::usize(1..5));
            gosched::sleep(ms(1));
        };
        support::beside(1, Priority::Normal, resize, || {
            let crowd = conversations(60, 60);
            let (near, far) = tcp_pair();
            go(|| {
                let _pin = gosched::pin_thread();
                echo(far)
            });
            converse(&near, 30);
            gosched::Builder::new().priority(Priority::High).go(move || converse(&near, 30)).unwrap().join().unwrap();
            join_all(crowd);
        });
    });
}

#[test]
fn sockets_are_served_beside_goroutines_that_spin_yield_or_block() {
    let nuisances: [fn(); 4] =
        [std::hint::spin_loop, gosched::yield_now, || block_thread(ms(30)), || gosched::blocking(|| ())];
    for nuisance in nuisances {
        run(procs(1), move || support::beside(2, Priority::Normal, nuisance, || _ = join_all(conversations(30, 4))));
    }
}

#[test]
fn a_send_that_waits_for_company_goes_out_though_the_next_goroutine_never_yields() {
    run(procs(1).time_slice(Duration::from_secs(1000)), || {
        let (near, far) = tcp_pair();
        let (gate, opened) = gosched::chan::bounded::<()>(0);
        let answered = Arc::new(AtomicBool::new(false));
        let heard = Arc::new(AtomicBool::new(false));
        let peer_heard = heard.clone();
        let sender_answered = answered.clone();
        thread::spawn(move || {
            (pause(), (&far).write_all(b"?"), (&far).read_exact(&mut [0]), peer_heard.store(true, Relaxed))
        });
        let spin = move || {
            let _ = opened.recv();
            while answered.load(Relaxed) && !heard.load(Relaxed) {}
        };
        let spinners = std::iter::repeat_n(spin, 20).map(go).collect();
        (&near).read_exact(&mut [0]).unwrap();
        sender_answered.store(true, Relaxed);
        drop(gate);
        (&near).write_all(b"!").unwrap();
        join_all(spinners);
    });
}

#[test]
fn each_datagram_reaches_exactly_one_of_many_readers() {
    isolated(procs(2), || {
        let (near, far) = UnixDatagram::pair().unwrap();
        let far = Arc::new(far);
        let before = threads();
        let take_all = move || {
            let mut bytes = [0; 2];
            std::iter::from_fn(|| (far.recv(&mut bytes).unwrap() > 0).then(|| u16::from_le_bytes(bytes))).collect()
        };
        let readers: Vec<JoinHandle<Vec<u16>>> = std::iter::repeat_n(take_all, 200).map(go).collect();
        for n in 0..5000u16 {
            assert_eq!(near.send(&n.to_le_bytes()).unwrap(), 2);
        }
        assert!(threads() < before + 20);
        for _ in readers.iter() {
            assert_eq!(near.send(&[]).unwrap(), 0);
        }
        let mut received = join_all(readers).concat();
        received.sort_unstable();
        assert!(received.into_iter().eq(0..5000));
    });
}

#[test]
fn each_connection_reaches_exactly_one_of_many_acceptors() {
    isolated(procs(4), || {
        let listener = Arc::new(listener());
        let before = threads();
        let address = listener.local_addr().unwrap();
        let acceptors = std::iter::repeat_n(move || listener.accept().unwrap().1, 120).map(go).collect();
        pause();
        assert!(threads() < before + 20);
        let clients = join_all((0..120).map(|_| go(move || TcpStream::connect(address).unwrap())).collect());
        let mut accepted = join_all(acceptors);
        let mut connected = Vec::from_iter(clients.iter().map(|client| client.local_addr().unwrap()));
        accepted.sort();
        connected.sort();
        assert_eq!(accepted, connected);
    });
}

#[test]
fn many_writers_and_readers_share_one_socket_in_both_directions() {
    run(procs(2), || {
        let (near, far) = narrow_tcp_pair();
        let total = Arc::new(AtomicUsize::new(0));
        let near = Arc::new(near);
        let counted = total.clone();
        let out = near.clone();
        let back = near.clone();
        let writers = std::iter::repeat_n(move || (&*out).write_all(&[1; 100_000]).unwrap(), 10).map(go).collect();
        let readers =
            std::iter::repeat_n(move || counted.fetch_add(drain(&*back).len(), Relaxed), 10).map(go).collect();
        go(move || std::io::copy(&mut &far, &mut &far).unwrap());
        join_all(writers);
        near.shutdown(Shutdown::Write).unwrap();
        join_all(readers);
        assert_eq!(total.load(Relaxed), 1_000_000);
    });
}

#[test]
fn runtimes_share_a_descriptor_and_outlive_each_other() {
    limited(|| {
        let (near, far) = UnixDatagram::pair().unwrap();
        let far = Arc::new(far);
        let lasting = procs(1).build().unwrap();
        let take = move || far.recv(&mut [0]).unwrap();
        for _ in 0..20 {
            let passing = procs(1).build().unwrap();
            let readers = vec![lasting.go(take.clone()), passing.go(take.clone()), lasting.go(take.clone())];
            drop(passing);
            for _ in 0..3 {
                thread::sleep(ms(2));
                let _ = near.send(b"x");
            }
            assert_eq!(join_all(readers), [1; 3]);
        }
    });
}

#[test]
fn a_dropped_runtime_gives_back_its_threads_and_descriptors() {
    isolated(procs(1), || {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        thread::spawn(pause).join().unwrap();
        let before = (threads(), descriptors());
        for _ in 0..4 {
            procs(2).build().unwrap().run(|| join_all(conversations(30, 20)));
        }
        eventually(|| threads() <= before.0 && descriptors() <= before.1);
    });
}

#[test]
fn new_work_and_new_timers_break_a_long_sleep_in_the_poller() {
    limited(|| {
        let runtime = procs(1).build().unwrap();
        let (near, mut far) = tcp_pair();
        far.set_read_timeout(Some(Duration::from_secs(1000))).unwrap();
        let reader = runtime.go(move || far.read(&mut [0]).unwrap());
        // Had each waited for the monitor's round of a second, this would outlast the time limit.
        for round in 0..300 {
            thread::sleep(Duration::from_micros(round));
            runtime.go(move || gosched::sleep(Duration::from_micros(round % 3 * 50))).join().unwrap();
        }
        drop(near);
        assert_eq!(reader.join().unwrap(), 0);
    });
}

#[test]
fn sockets_stay_watched_when_a_spare_thread_leaves_the_poller() {
    isolated(procs(1), || {
        let test = || {
            let runtime = procs(1).build().unwrap();
            let (near, far) = tcp_pair();
            runtime.go(|| echo(far));
            // A timeout that is cancelled leaves the poller's timer set, to wake whoever sleeps there next.
            let (cancel, cancelled) = gosched::chan::bounded::<()>(0);
            runtime.go(move || cancelled.recv_timeout(ms(150)));
            thread::sleep(ms(10));
            // This one takes the P back from the thread in the poller, and leaves that thread spare.
            runtime.go(|| {
                gosched::blocking(|| block_thread(ms(30)));
                drop(cancel);
            });
            thread::sleep(ms(250));
            let asked = Instant::now();
            converse(&near, 1);
            asked.elapsed()
        };
        // Left to itself, the monitor would look only a second later.
        let took = thread::spawn(test).join().unwrap();
        assert!(took < ms(400), "{took:?}");
    });
}

#[test]
fn a_timer_fires_despite_endless_traffic_on_sockets() {
    run(procs(1), || {
        support::beside(
            4,
            Priority::Normal,
            || _ = join_all(conversations(1, 500)),
            || {
                for _ in 0..5 {
                    gosched::sleep(ms(20));
                }
            },
        )
    });
}

#[test]
fn a_runtime_that_only_waits_for_sockets_sleeps() {
    isolated(procs(2), || {
        let (near, far) = tcp_pair();
        go(|| echo(far));
        converse(&near, 100);
        gosched::sleep(ms(200));
        let before = sleeps();
        // Past the second at which spare threads leave, one of which may be the one in the poller.
        gosched::sleep(ms(1300));
        assert!(sleeps().saturating_sub(before) < 60, "with {} threads", threads());
        converse(&near, 10);
    });
}

#[test]
fn timeouts_from_a_nanosecond_up_all_fire_and_lose_nothing() {
    for count in [1, 4] {
        run(procs(count), || {
            let race = |timeout: Duration| {
                let (mut near, mut far) = tcp_pair();
                far.set_read_timeout(Some(timeout)).unwrap();
                go(move || {
                    for byte in pattern(30) {
                        gosched::sleep(ms(1));
                        near.write_all(&[byte])?;
                    }
                    std::io::Result::Ok(())
                });
                let mut received = Vec::new();
                loop {
                    let started = Instant::now();
                    match far.read_to_end(&mut received) {
                        Ok(_) => return assert_eq!(received, pattern(30)),
                        Err(error) => assert!(error.kind() == ErrorKind::WouldBlock && started.elapsed() >= timeout),
                    }
                }
            };
            join_all((0..8).map(|power| go(move || race(Duration::from_nanos(10u64.pow(power))))).collect());
        });
    }
}

#[test]
fn timeouts_can_change_while_others_read_and_write() {
    run(procs(2), || {
        let (near, far) = tcp_pair();
        go(|| echo(far));
        gosched::scope(|scope| {
            let talker = scope.go(|| converse(&near, 500));
            while !talker.is_finished() {
                let timeout = fastrand::bool().then(|| Duration::from_secs(fastrand::u64(100..200)));
                near.set_read_timeout(timeout).unwrap();
                near.set_write_timeout(timeout).unwrap();
                gosched::yield_now();
            }
        });
    });
}

scenarios! {
    parks fn a_cleared_timeout_never_fires() {
        let (near, far) = narrow_tcp_pair();
        let listener = listener();
        for tv_usec in [1000, 0] {
            set_option(&far, libc::SO_RCVTIMEO, libc::timeval { tv_sec: 0, tv_usec });
            set_option(&listener, libc::SO_RCVTIMEO, libc::timeval { tv_sec: 0, tv_usec });
            set_option(&near, libc::SO_SNDTIMEO, libc::timeval { tv_sec: 0, tv_usec });
            if tv_usec > 0 {
                assert!(listener.accept().is_err() && (&far).read(&mut [0]).is_err());
            }
        }
        let address = listener.local_addr().unwrap();
        let writer = later(move || (code((&near).write(&pattern(1 << 20))), drop(near), later(move || TcpStream::connect(address))));
        (code((&far).read(&mut [0])), later(|| drain(far).len())(), listener.accept().is_ok(), writer().0)
    }
}
