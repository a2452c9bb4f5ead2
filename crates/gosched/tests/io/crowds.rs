//! Many waiters on one descriptor: an event wakes few of them, and none is left behind.

use std::io::{Read, Write, pipe};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gosched::metrics::snapshot;
use gosched::{scope, sleep};
use rustix::event::{EventfdFlags, epoll, eventfd};

use crate::interrupt::cancelled;
use crate::oracle::*;
use crate::readiness::poll;
use crate::sockets::udp_pair;
use crate::support::{eventually, isolated, ms, procs, run};

const CROWD: usize = 300;
const EVENTS: usize = 10;

/// Waits until the crowd is parked for good, which is once it has checked what the cache told it.
fn settle() {
    eventually(|| {
        let before = snapshot().switches;
        sleep(ms(150));
        let after = snapshot();
        after.goroutines.waiting >= CROWD && after.switches - before < 30
    });
}

/// Has each of a crowd call `wait` once. Each `event` must let one of them return, and wake only a few.
fn assert_no_herd(wait: impl Fn() + Sync, mut event: impl FnMut(), release_all: impl FnOnce()) {
    let (done, finished) = gosched::chan::unbounded();
    let switches = scope(|s| {
        for _ in 0..CROWD {
            s.go(|| (wait(), done.send(())));
        }
        settle();
        let before = snapshot().switches;
        for _ in 0..EVENTS {
            event();
            finished.recv().unwrap();
        }
        let switches = snapshot().switches - before;
        release_all();
        switches
    });
    assert!(switches < CROWD as u64, "{switches} switches for {EVENTS} events");
}

fn fill(mut to: impl Write + AsRawFd) {
    let blocking = flags(&to);
    unsafe { libc::fcntl(to.as_raw_fd(), libc::F_SETFL, blocking | libc::O_NONBLOCK) };
    while to.write(&[0; 4096]).is_ok() {}
    unsafe { libc::fcntl(to.as_raw_fd(), libc::F_SETFL, blocking) };
}

#[test]
fn room_in_a_pipe_wakes_only_the_writers_that_fit() {
    isolated(procs(1), || {
        let (reader, writer) = pipe().unwrap();
        let page = vec![7; unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize];
        fill(writer.try_clone().unwrap());
        assert_no_herd(
            || (&writer).write_all(&page).unwrap(),
            || (&reader).read_exact(&mut page.clone()).unwrap(),
            || {
                let reader = reader.try_clone().unwrap();
                gosched::go(|| drain(reader));
            },
        );
    });
}

#[test]
fn an_event_wakes_few_of_those_in_poll_or_epoll_wait() {
    isolated(procs(1), || {
        let counter = eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE).unwrap();
        let set = epoll::create(epoll::CreateFlags::empty()).unwrap();
        epoll::add(&set, &counter, epoll::EventData::new_u64(0), epoll::EventFlags::IN).unwrap();
        let add = |count: usize| assert_eq!(rustix::io::write(&counter, &(count as u64).to_ne_bytes()), Ok(8));
        let take = || rustix::io::read(&counter, &mut [0; 8]).is_ok();
        let in_poll = || _ = poll([(counter.as_raw_fd(), libc::POLLIN)], -1);
        let in_mixed_poll = || _ = poll([(counter.as_raw_fd(), libc::POLLIN | libc::POLLPRI | libc::POLLERR)], -1);
        let in_epoll = || _ = unsafe { libc::epoll_wait(set.as_raw_fd(), &mut std::mem::zeroed(), 1, -1) };
        for wait in [&in_poll as &(dyn Fn() + Sync), &in_mixed_poll, &in_epoll] {
            let take_one = || {
                while !take() {
                    wait();
                }
            };
            assert_no_herd(take_one, || add(1), || add(CROWD));
            while take() {}
        }
    });
}

#[test]
fn one_event_reaches_every_poll_while_nobody_takes_the_data() {
    run(procs(2), || {
        let (reader, mut writer) = pipe().unwrap();
        let (other, _silent) = pipe().unwrap();
        let wanted = [(other.as_raw_fd(), libc::POLLIN), (reader.as_raw_fd(), libc::POLLIN)];
        scope(|s| {
            for index in 0..CROWD {
                // Those with a timeout keep leaving the line, and may do so just as their turn comes.
                s.go(move || while poll(wanted, if index % 2 == 0 { -1 } else { 1 }).0.0 == 0 {});
            }
            sleep(ms(20));
            writer.write_all(b"x").unwrap();
        });
    });
}

#[test]
fn urgent_data_reaches_a_poll_behind_those_that_do_not_ask_for_it() {
    isolated(procs(1), || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (far, _) = listener.accept().unwrap();
        scope(|s| {
            for _ in 0..CROWD {
                s.go(|| poll([(far.as_raw_fd(), libc::POLLIN)], -1));
            }
            settle();
            let last = s.go(|| poll([(far.as_raw_fd(), libc::POLLIN | libc::POLLPRI)], -1));
            settle();
            assert_eq!(unsafe { libc::send(near.as_raw_fd(), b"!".as_ptr().cast(), 1, libc::MSG_OOB) }, 1);
            last.join().unwrap();
            near.write_all(b"x").unwrap();
        });
    });
}

#[test]
fn the_writers_of_a_full_unix_socket_rest_and_all_learn_of_its_shutdown() {
    isolated(procs(1), || {
        let (near, _far) = UnixStream::pair().unwrap();
        fill(near.try_clone().unwrap());
        let failed = AtomicUsize::new(0);
        scope(|s| {
            for _ in 0..CROWD {
                s.go(|| failed.fetch_add((&near).write(b"x").is_err().into(), Relaxed));
            }
            settle();
            near.shutdown(Shutdown::Write).unwrap();
        });
        assert_eq!(failed.into_inner(), CROWD);
    });
}

#[test]
fn a_writer_that_times_out_leaves_another_to_look_for_a_shutdown() {
    isolated(procs(1), || {
        let (near, _far) = UnixStream::pair().unwrap();
        fill(near.try_clone().unwrap());
        near.set_write_timeout(Some(ms(400))).unwrap();
        scope(|s| {
            let impatient = s.go(|| code((&near).write(b"x")));
            eventually(|| impatient.is_finished() || snapshot().goroutines.waiting > 0);
            near.set_write_timeout(None).unwrap();
            let patient = [(); 3].map(|()| s.go(|| code((&near).write(b"x"))));
            assert_eq!(impatient.join().unwrap().unwrap_err().1, Some(libc::EAGAIN));
            near.shutdown(Shutdown::Write).unwrap();
            assert_eq!(patient.map(|writer| writer.join().unwrap().unwrap_err().1), [Some(libc::EPIPE); 3]);
        });
    });
}

/// Each of some goroutines keeps taking the one token, and parks only while it has it. Asserts that all get their share.
fn assert_token_goes_round(take: impl Fn() + Sync, give_back: impl Fn() + Sync) {
    const ROUNDS: usize = 120;
    for users in [2, 3, 6] {
        let rounds = AtomicUsize::new(0);
        let work = || {
            let mut own = 0;
            while rounds.fetch_add(1, Relaxed) < ROUNDS {
                take();
                sleep(ms(1));
                give_back();
                own += 1;
            }
            own
        };
        let shares: Vec<usize> = scope(|s| {
            let users: Vec<_> = (0..users).map(|_| s.go(work)).collect();
            users.into_iter().map(|user| user.join().unwrap()).collect()
        });
        assert!(shares.iter().all(|&share| share >= ROUNDS / users / 4), "{shares:?}");
    }
}

#[test]
fn a_token_in_a_pipe_or_a_socket_reaches_every_reader() {
    isolated(procs(1), || {
        let (reader, writer) = pipe().unwrap();
        let give_back = || (&writer).write_all(b"x").unwrap();
        give_back();
        assert_token_goes_round(|| (&reader).read_exact(&mut [0]).unwrap(), give_back);

        unsafe { libc::fcntl(reader.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) };
        let take_by_polling = || {
            while (&reader).read(&mut [0]).is_err() {
                poll([(reader.as_raw_fd(), libc::POLLIN)], -1);
            }
        };
        assert_token_goes_round(take_by_polling, give_back);

        let (near, far) = UnixStream::pair().unwrap();
        let give_back = || (&far).write_all(b"x").unwrap();
        give_back();
        assert_token_goes_round(|| (&near).read_exact(&mut [0]).unwrap(), give_back);
    });
}

#[test]
fn an_event_wakes_few_of_those_on_copies_of_a_pipe_or_a_listener() {
    isolated(procs(1), || {
        let (reader, writer) = pipe().unwrap();
        let write = |count: usize| (&writer).write_all(&vec![0; count]).unwrap();
        assert_no_herd(|| reader.try_clone().unwrap().read_exact(&mut [0]).unwrap(), || write(1), || write(CROWD));

        let name = abstract_name("copies");
        let listener = UnixListener::bind_addr(&name).unwrap();
        let connect = || drop(UnixStream::connect_addr(&name).unwrap());
        let connect_the_rest = || (EVENTS..CROWD).for_each(|_| connect());
        assert_no_herd(|| drop(listener.try_clone().unwrap().accept().unwrap()), connect, connect_the_rest);
    });
}

fn abstract_name(purpose: &str) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("gosched-{purpose}-{}", std::process::id())).unwrap()
}

#[test]
fn a_token_reaches_the_readers_on_every_copy() {
    isolated(procs(1), || {
        let (reader, writer) = pipe().unwrap();
        let give_back = || (&writer).write_all(b"x").unwrap();
        give_back();
        assert_token_goes_round(|| reader.try_clone().unwrap().read_exact(&mut [0]).unwrap(), give_back);
    });
}

#[test]
fn a_wait_on_a_copy_ends_by_itself_and_leaves_the_others_waiting() {
    isolated(procs(1), || {
        let (near, far) = udp_pair();
        let receive = |socket: &UdpSocket| socket.recv(&mut [0]).map_err(|error| error.raw_os_error());
        let copies = [(); 4].map(|()| far.try_clone().unwrap());
        let (idle, _) = udp_pair();
        let replace = |copy: &UdpSocket| unsafe { libc::dup2(idle.as_raw_fd(), copy.as_raw_fd()) };
        scope(|s| {
            let [first, second, third, fourth] = copies.each_ref().map(|copy| {
                let waiting = snapshot().goroutines.waiting;
                let reader = s.go(move || receive(copy));
                eventually(|| snapshot().goroutines.waiting > waiting);
                reader
            });
            assert_eq!(cancelled(|| receive(&far)), Err(Some(libc::ECANCELED)));
            replace(&copies[2]);
            assert_eq!(third.join().unwrap(), Err(Some(libc::EBADF)));
            replace(&copies[0]);
            assert_eq!(first.join().unwrap(), Err(Some(libc::EBADF)));
            far.set_read_timeout(Some(ms(5))).unwrap();
            assert_eq!(receive(&far), Err(Some(libc::EAGAIN)));
            far.set_read_timeout(None).unwrap();
            near.send(b"x").unwrap();
            near.send(b"y").unwrap();
            assert_eq!([second.join().unwrap(), fourth.join().unwrap()], [Ok(1); 2]);
        });
    });
}

#[test]
fn no_byte_is_left_behind_while_copies_enter_and_leave_the_poller() {
    run(procs(2), || {
        const BYTES: usize = 2000;
        let (reader, mut writer) = pipe().unwrap();
        let copies = [(); 4].map(|()| reader.try_clone().unwrap());
        let (taken, receipts) = gosched::chan::unbounded();
        scope(|s| {
            for index in 0..7 {
                let mut copy = &copies[index % copies.len()];
                let taken = &taken;
                s.go(move || {
                    loop {
                        if index % 3 == 0 {
                            poll([(copy.as_raw_fd(), libc::POLLIN)], -1);
                        }
                        if copy.read(&mut [0]).unwrap() == 0 {
                            return;
                        }
                        taken.send(()).unwrap();
                    }
                });
            }
            for _ in 0..BYTES {
                writer.write_all(b"x").unwrap();
                receipts.recv().unwrap();
            }
            drop(writer);
        });
    });
}

/// Sends until `sender` has to wait, and returns how many went.
fn send_until_full(sender: &UnixDatagram, to: &SocketAddr) -> usize {
    sender.set_nonblocking(true).unwrap();
    let sent = std::iter::from_fn(|| sender.send_to_addr(b"x", to).ok()).count();
    sender.set_nonblocking(false).unwrap();
    sent
}

fn full_receiver(address: &SocketAddr) -> UnixDatagram {
    let receiver = UnixDatagram::bind_addr(address).unwrap();
    // One sender's own buffer may fill first.
    while send_until_full(&UnixDatagram::unbound().unwrap(), address) > 0 {}
    receiver
}

#[test]
fn room_at_a_unix_socket_wakes_few_of_those_that_send_to_it() {
    isolated(procs(1), || {
        let directory = directory_in_memory();
        let shared = UnixDatagram::unbound().unwrap();
        let on_shared = |to: &SocketAddr| shared.send_to_addr(b"x", to);
        let on_own = |to: &SocketAddr| UnixDatagram::unbound()?.send_to_addr(b"x", to);
        let path = SocketAddr::from_pathname(directory.path().join("socket")).unwrap();
        for (send, to) in [(&on_shared as &(dyn Fn(&_) -> _ + Sync), abstract_name("room")), (&on_own, path)] {
            let receiver = full_receiver(&to);
            let take = || assert_eq!(receiver.recv(&mut [0]).unwrap(), 1);
            assert_no_herd(|| assert_eq!(send(&to).unwrap(), 1), take, || (0..CROWD).for_each(|_| take()));
        }
    });
}

#[test]
fn a_sender_holds_up_nobody_who_has_room() {
    isolated(procs(1), || {
        let [stuck, moving, sink] = ["stuck", "moving", "sink"].map(abstract_name);
        let [stuck_receiver, moving_receiver] = [&stuck, &moving].map(full_receiver);
        let sink_receiver = UnixDatagram::bind_addr(&sink).unwrap();
        let [roomy, cramped] = [(); 2].map(|()| UnixDatagram::unbound().unwrap());
        set_option(&cramped, libc::SO_SNDBUF, 1);
        let in_buffer = send_until_full(&cramped, &sink);
        scope(|s| {
            s.go(|| roomy.send_to_addr(b"x", &stuck).unwrap());
            s.go(|| cramped.send_to_addr(b"x", &moving).unwrap());
            pause();
            let last = s.go(|| roomy.send_to_addr(b"x", &moving).unwrap());
            pause();
            moving_receiver.recv(&mut [0]).unwrap();
            assert_eq!(last.join().unwrap(), 1);
            for receiver in std::iter::repeat_n(&sink_receiver, in_buffer).chain([&stuck_receiver, &moving_receiver]) {
                receiver.recv(&mut [0]).unwrap();
            }
        });
    });
}
