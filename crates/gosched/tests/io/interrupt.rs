//! `Context::interrupt`, as the hooks carry it out, on goroutines, on the thread back end and on plain threads.

use std::io::{ErrorKind, Read, Write, pipe};
use std::net::{TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;
use std::thread;
use std::time::Instant;

use gosched::context::Context;
use libc::POLLIN;

use crate::fds::{epoll_set, eventfd};
use crate::oracle::*;
use crate::pipes::read;
use crate::readiness::{epoll_wait, poll, select};
use crate::sockets::recv;
use crate::support::{alone_on_both_back_ends, isolated, ms, on_both_back_ends, procs};

pub const CANCELED: (i64, i32) = (-1, libc::ECANCELED);
pub const DEAD: (i64, i32) = (-1, libc::ECONNABORTED);

/// Calls `f` under a context that is cancelled once it has had time to block.
pub fn cancelled<T>(f: impl FnOnce() -> T) -> T {
    let (context, cancel) = Context::background().with_cancel();
    let _ = later(|| drop(cancel));
    context.interrupt(f)
}

pub fn ended() -> Context {
    Context::background().with_cancel().0
}

pub fn send(socket: &impl AsRawFd, bytes: &[u8]) -> (i64, i32) {
    outcome(|| unsafe { libc::send(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) })
}

/// A client's end and its peer's, for TCP and for a Unix socket.
fn streams() -> [(OwnedFd, OwnedFd); 2] {
    let tcp = tcp_pair();
    let unix = UnixStream::pair().unwrap();
    [(tcp.0.into(), tcp.1.into()), (unix.0.into(), unix.1.into())]
}

/// Declares tests that run on a goroutine and on a plain thread, on both back ends, and in simulations unless
/// `#[needs = ".."]` says what those lack.
macro_rules! everywhere {
    ($($(#[needs = $lack:literal])? fn $name:ident() $body:block)*) => {$(
        #[test]
        fn $name() {
            fn test() $body
            on_both_back_ends(procs(1), || {
                test();
                thread::spawn(test).join().unwrap();
            });
            crate::oracle::agrees_in_simulations(test, &(), &[$($lack)?]);
        }
    )*};
}

everywhere! {
    fn a_late_answer_reaches_nobody_and_never_reads_as_the_end() {
        for (client, server) in streams() {
            let duplicate = client.try_clone().unwrap();
            let unseen_duplicate =
                if gosched::is_simulated() { client.try_clone().unwrap() } else { rustix::io::dup(&client).unwrap() };
            let started = Instant::now();
            let (context, _cancel) = Context::background().with_timeout(ms(30));
            assert_eq!(context.interrupt(|| read(&client, 4)).0, (-1, libc::ETIMEDOUT));
            assert!(started.elapsed() >= ms(30));
            send(&server, b"late");
            for socket in [client, duplicate, unseen_duplicate] {
                assert_eq!(read(&socket, 4).0, DEAD);
                assert_eq!(send(&socket, b"next").0, -1);
                assert_eq!(thread::spawn(move || recv(&socket, 4, 0).0).join().unwrap(), DEAD);
            }
        }
    }

    fn those_who_already_wait_on_the_stream_fail_too() {
        for (client, _server) in streams() {
            let [first, second] = [(); 2].map(|()| client.try_clone().unwrap());
            let thread = thread::spawn(move || read(&first, 1).0);
            let peer = beside(move || read(&second, 1).0);
            assert_eq!(cancelled(|| read(&client, 1)).0, CANCELED);
            assert_eq!([thread.join().unwrap(), peer()], [DEAD; 2]);
        }
    }

    fn an_ended_context_fails_a_call_that_need_not_wait_and_discards_what_was_queued() {
        for (client, server) in streams() {
            send(&server, b"ready");
            assert_eq!(poll([(client.as_raw_fd(), POLLIN)], -1).0.0, 1);
            assert_eq!(ended().interrupt(|| read(&client, 8)).0, CANCELED);
            assert_eq!(crate::fds::unread_bytes(&client), 0);
        }
        for (client, server) in streams() {
            assert_eq!(ended().interrupt(|| send(&client, b"charge")), CANCELED);
            assert_eq!(read(&server, 8).1, b"");
        }
    }

    fn a_peer_cannot_take_a_write_that_was_cut_short_for_a_whole_one() {
        let (mut client, mut server) = narrow_tcp_pair();
        let error = cancelled(|| client.write_all(&pattern(4 << 20))).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ECANCELED));
        assert_eq!(server.read_to_end(&mut Vec::new()).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }

    fn a_server_whose_read_failed_can_still_say_why() {
        let (client, server) = tcp_pair();
        let duplicate = server.try_clone().unwrap();
        assert_eq!(cancelled(|| read(&server, 1)).0, CANCELED);
        send(&client, b"the rest");
        assert_eq!([read(&server, 8).0, read(&duplicate, 8).0], [DEAD; 2]);
        assert_eq!(send(&duplicate, b"too slow").0, 8);
        assert_eq!(read(&client, 8).1, b"too slow");
    }

    fn a_new_socket_with_a_dead_ones_number_is_alive() {
        let (client, _server) = tcp_pair();
        assert_eq!(ended().interrupt(|| read(&client, 1)).0, CANCELED);
        let (fresh, peer) = UnixStream::pair().unwrap();
        assert_eq!(unsafe { libc::dup2(fresh.as_raw_fd(), client.as_raw_fd()) }, client.as_raw_fd());
        send(&peer, b"new");
        drop(peer);
        assert_eq!(drain(client), b"new");
    }

    fn listeners_and_datagram_sockets_stay_usable() {
        let listener = listener();
        assert_eq!(cancelled(|| listener.accept()).unwrap_err().raw_os_error(), Some(libc::ECANCELED));
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert!(ended().interrupt(|| listener.accept()).is_err());
        assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());

        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        assert_eq!(cancelled(|| read(&socket, 1)).0, CANCELED);
        socket.send_to(b"kept", socket.local_addr().unwrap()).unwrap();
        assert_eq!(ended().interrupt(|| read(&socket, 8)).0, CANCELED);
        assert_eq!(read(&socket, 8).1, b"kept");
    }

    fn both_ways_to_connect_are_interrupted() {
        let (full, _queued) = crate::sockets::full_listener();
        let address = full.local_addr().unwrap();
        assert_eq!(cancelled(|| TcpStream::connect(address)).unwrap_err().raw_os_error(), Some(libc::ECANCELED));
        let error = cancelled(|| TcpStream::connect_timeout(&address, ms(600_000))).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ECANCELED));
    }

    fn without_cancel_and_its_descendants_shield() {
        let (log, collector) = tcp_pair();
        let request = ended();
        let (limited, _cancel) = request.without_cancel().with_value(7).with_timeout(ms(600_000));
        request.interrupt(|| {
            assert_eq!(request.without_cancel().interrupt(|| send(&log, b"a")).0, 1);
            assert_eq!(limited.interrupt(|| send(&log, b"b")).0, 1);
            assert_eq!(recv(&collector, 2, libc::MSG_WAITALL).0, CANCELED);
            let (short, _cancel) = limited.with_timeout(ms(10));
            assert_eq!(short.interrupt(|| read(&log, 1)).0, (-1, libc::ETIMEDOUT));
            assert_eq!(Context::background().interrupt(|| send(&tcp_pair_outside(&request).0, b"c")), CANCELED);
        });
    }

    #[needs = "a child"]
    fn pipes_eventfds_and_children_are_left_alone() {
        let (reader, mut writer) = pipe().unwrap();
        let event = eventfd();
        let _ = later(move || writer.write_all(b"x"));
        ended().interrupt(|| {
            assert_eq!(read(&reader, 1).1, b"x");
            assert_eq!(unsafe { libc::write(event.as_raw_fd(), [1u64].as_ptr().cast(), 8) }, 8);
            assert_eq!(read(&event, 8).0.0, 8);
            assert_eq!(Command::new("sh").args(["-c", "sleep 0.02; echo done"]).output().unwrap().stdout, b"done\n");
            // With `pre_exec`, std forks, and hears of a failed `exec` through a pair of sockets.
            let missing = unsafe { Command::new("/nonexistent").pre_exec(|| Ok(())).spawn() };
            assert_eq!(missing.unwrap_err().kind(), ErrorKind::NotFound);
        });
    }

    fn the_pair_through_which_an_event_loop_hears_of_signals_is_left_alone() {
        let mut pair = [0; 2];
        let kind = libc::SOCK_STREAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        assert_eq!(unsafe { libc::socketpair(libc::AF_UNIX, kind, 0, pair.as_mut_ptr()) }, 0);
        send(&pair[1], b"!");
        assert_eq!(ended().interrupt(|| read(&pair[0], 1)).1, b"!");
    }

    fn each_kind_of_wait_ends_the_connection_that_the_caller_wrote_to_and_no_other() {
        let waits: [fn([i32; 2]) -> i64; 4] = [
            |sockets| poll(sockets.map(|socket| (socket, POLLIN)), -1).0.0,
            |sockets| select(sockets, null_mut()).0.0,
            |sockets| epoll_wait(set_of(sockets).as_raw_fd(), 1, -1).0.0,
            |sockets| poll([(set_of(sockets).as_raw_fd(), POLLIN)], -1).0.0,
        ];
        for wait in waits {
            let [(busy, _server), (pooled, pooled_server)] = streams();
            let (log, collector) = tcp_pair();
            let (context, cancel) = Context::background().with_cancel();
            context.interrupt(|| {
                send(&pooled, b"?");
                send(&pooled_server, b"!");
                assert_eq!(read(&pooled, 1).1, b"!");
                send(&busy, b"?");
                send(&log, b"a");
                let _ = later(|| drop(cancel));
                assert_eq!(wait([pooled.as_raw_fd(), busy.as_raw_fd()]), 1);
            });
            assert_eq!(read(&busy, 1).0, DEAD);
            assert_eq!([send(&pooled, b"?").0, send(&log, b"b").0], [1; 2]);
            assert_eq!(recv(&collector, 2, libc::MSG_WAITALL).1, b"ab");
        }
    }

    fn a_wait_ends_a_connection_whose_answer_has_stalled_half_way() {
        for (client, server) in streams() {
            let writing_half = client.try_clone().unwrap();
            send(&server, b"half");
            let (context, cancel) = Context::background().with_cancel();
            context.interrupt(|| {
                send(&writing_half, b"?");
                assert_eq!(read(&client, 8).1, b"half");
                drop(cancel);
                assert_eq!(poll([(client.as_raw_fd(), POLLIN)], -1).0.0, 1);
            });
            assert_eq!(read(&client, 1).0, DEAD);
        }
    }

    fn a_wait_spares_a_connection_that_somebody_else_has_written_to_since() {
        let (client, server) = tcp_pair();
        let (context, cancel) = Context::background().with_cancel();
        context.interrupt(|| {
            send(&client, b"a");
            thread::scope(|scope| scope.spawn(|| send(&client, b"b")).join().unwrap());
            drop(cancel);
            assert_eq!(poll([(client.as_raw_fd(), POLLIN)], 20).0.0, 0);
        });
        send(&server, b"!");
        assert_eq!(read(&client, 1).1, b"!");
    }
}

pub fn set_of(sockets: [i32; 2]) -> OwnedFd {
    epoll_set(&sockets, libc::EPOLLIN)
}

fn tcp_pair_outside(request: &Context) -> (TcpStream, TcpStream) {
    request.without_cancel().interrupt(tcp_pair)
}

#[test]
fn a_standard_stream_that_is_a_socket_is_left_alone() {
    alone_on_both_back_ends(procs(1), || {
        let (journal, collector) = UnixStream::pair().unwrap();
        let before = std::io::stdout().as_fd().try_clone_to_owned().unwrap();
        assert_eq!(unsafe { libc::dup2(journal.as_raw_fd(), 1) }, 1);
        ended().interrupt(|| {
            println!("a");
            assert_eq!(send(&journal, b"b").0, 1);
        });
        assert_eq!(unsafe { libc::dup2(before.as_raw_fd(), 1) }, 1);
        assert_eq!(recv(&collector, 3, libc::MSG_WAITALL).1, b"a\nb");
    });
}

#[test]
fn acceptors_on_duplicates_of_one_listener_all_hear_the_cancellation() {
    on_both_back_ends(procs(2), || {
        for _ in 0..200 {
            let listener = listener();
            let (context, cancel) = Context::background().with_cancel();
            gosched::scope(|scope| {
                for own in [(); 8].map(|()| listener.try_clone().unwrap()) {
                    let context = &context;
                    scope.go(move || context.interrupt(|| own.incoming().take_while(Result::is_ok).count()));
                }
                for _ in 0..5 {
                    assert_eq!(drain(TcpStream::connect(listener.local_addr().unwrap()).unwrap()), b"");
                }
                cancel.cancel();
            });
        }
    });
}

#[test]
fn a_plain_threads_read_is_not_failed_by_a_goroutine_that_waits_on_the_same_socket() {
    isolated(procs(1), || {
        for _ in 0..3 {
            let (socket, mut peer) = UnixStream::pair().unwrap();
            let number = socket.as_raw_fd();
            let (context, _cancel) = Context::background().with_cancel();
            let reader = thread::spawn(move || context.interrupt(|| read(&number, 1)));
            pause();
            let writer = gosched::go(move || send(&number, &pattern(1 << 20)));
            pause();
            peer.write_all(b"x").unwrap();
            peer.read_exact(&mut vec![0; 1 << 20]).unwrap();
            assert_eq!(writer.join().unwrap().0, 1 << 20);
            assert_eq!(reader.join().unwrap().1, b"x");
        }
    });
}

#[test]
fn the_callers_own_timeout_and_mode_still_hold() {
    on_both_back_ends(procs(1), || {
        let (_near, mut far) = tcp_pair();
        let (context, _cancel) = Context::background().with_timeout(ms(600_000));
        context.interrupt(|| {
            assert_eq!(poll([(far.as_raw_fd(), libc::POLLIN)], 10).0.0, 0);
            far.set_read_timeout(Some(ms(10))).unwrap();
            assert_eq!(far.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
            far.set_read_timeout(None).unwrap();
            far.set_nonblocking(true).unwrap();
            assert_eq!(far.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        });
    });
}

#[test]
fn epoll_wait_and_waits_for_children_and_threads_are_left_alone() {
    on_both_back_ends(procs(1), || {
        let set = epoll_set(&[], 0);
        cancelled(|| {
            let started = Instant::now();
            assert_eq!(epoll_wait(set.as_raw_fd(), 1, 80).0.0, 0);
            assert!(started.elapsed() >= ms(80));
            assert!(std::process::Command::new("sleep").arg("0.02").status().unwrap().success());
            assert_eq!(
                std::thread::spawn(|| {
                    pause();
                    7
                })
                .join()
                .unwrap(),
                7
            );
        });
    });
}

#[test]
fn a_cancellation_that_races_with_the_answer_leaves_the_stream_in_step_or_dead() {
    on_both_back_ends(procs(2), || {
        for _ in 0..300 {
            for (client, server) in streams() {
                let (context, cancel) = Context::background().with_cancel();
                let answerer = gosched::go(move || {
                    drop(cancel);
                    send(&server, b"12");
                    server
                });
                let first = context.interrupt(|| read(&client, 1));
                let _server = answerer.join().unwrap();
                let second = read(&client, 1);
                match first.0 {
                    CANCELED => assert_eq!(second.0, DEAD),
                    _ => assert_eq!([first.1, second.1], [b"1", b"2"]),
                }
            }
        }
    });
}
