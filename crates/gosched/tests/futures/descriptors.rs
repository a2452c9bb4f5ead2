//! `io::readable`, `io::writable` and `io::Polled`.

use std::future::poll_fn;
use std::io::{IoSlice, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::{Context, Waker};

use gosched::chan::{self, RecvTimeoutError, TryRecvError};
use gosched::io::{Polled, readable, writable};
use gosched::{block_on, go, go_async, select};

use crate::eventually_alone;
use crate::support::*;

fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.set_nodelay(true).unwrap();
    (listener.accept().unwrap().0, client)
}

fn check_readable() {
    let (mut socket, mut peer) = tcp_pair();
    let (_quit, quitting) = chan::bounded::<()>(0);
    for round in 0..3 {
        let ready = readable(&socket);
        assert_eq!(ready.recv_timeout(ms(5)), Err(RecvTimeoutError::Timeout));
        peer.write_all(&[round]).unwrap();
        match round {
            0 => ready.recv().unwrap(),
            1 => block_on(ready.recv_async()).unwrap(),
            _ => select! { recv(ready) -> message => message.unwrap(), recv(quitting) -> _ => unreachable!() },
        }
        assert_eq!(ready.recv_timeout(ms(2)), Err(RecvTimeoutError::Timeout));
        assert_eq!(readable(&socket).try_recv(), Ok(()));
        let mut byte = [0];
        socket.read_exact(&mut byte).unwrap();
        assert_eq!(byte, [round]);
    }
    let ready = readable(&socket);
    drop(peer);
    ready.recv().unwrap();
    assert_eq!(readable(&tempfile::tempfile().unwrap()).try_recv(), Ok(()));
}

#[test]
fn readable_gives_one_message_to_a_goroutine_or_a_thread() {
    on_both_back_ends(procs(2), || {
        check_readable();
        std::thread::spawn(check_readable).join().unwrap();
        eventually_alone();
    });
}

#[test]
fn writable_waits_for_room() {
    on_both_back_ends(procs(1), || {
        let (mut socket, mut peer) = UnixStream::pair().unwrap();
        assert_eq!(writable(&socket).try_recv(), Ok(()));
        socket.set_nonblocking(true).unwrap();
        let written = std::iter::from_fn(|| socket.write(&[0; 4096]).ok()).sum();
        let room = writable(&socket);
        peer.write_all(b"an event of the other kind").unwrap();
        assert_eq!(room.recv_timeout(ms(10)), Err(RecvTimeoutError::Timeout));
        peer.read_exact(&mut vec![0; written]).unwrap();
        room.recv().unwrap();
    });
}

#[test]
fn closing_a_descriptor_delivers_even_if_its_number_is_used_again() {
    on_both_back_ends(procs(2), || {
        for round in 0..300 {
            let (socket, _peer) = UnixStream::pair().unwrap();
            let ready = readable(&socket);
            if round % 30 == 0 {
                gosched::sleep(ms(2));
            }
            assert_eq!(ready.try_recv(), Err(TryRecvError::Empty));
            drop(socket);
            let _successors = UnixStream::pair().unwrap();
            ready.recv().unwrap();
        }
    });
}

#[test]
fn dropped_receivers_leave_nothing_behind() {
    alone_on_both_back_ends(procs(1), || {
        let (socket, _peer) = UnixStream::pair().unwrap();
        let abandon_some = || {
            let receivers: Vec<_> = (0..2000).map(|_| readable(&socket)).collect();
            gosched::sleep(ms(5));
            drop(receivers);
            eventually_alone();
        };
        // Resident memory would include what has been freed, in the arena of each thread that has run a poll.
        // SAFETY: it only reads `malloc`'s counts.
        let allocated = || unsafe { libc::mallinfo() }.uordblks;
        abandon_some();
        let before = allocated();
        (0..25).for_each(|_| abandon_some());
        let growth = allocated() - before;
        assert!(growth < 1 << 20, "it grew by {growth} bytes");
    });
}

async fn echo(socket: &Polled<TcpStream>) {
    let mut buffer = vec![0; 1 << 16];
    loop {
        poll_fn(|context| socket.poll_read_ready(context)).await.unwrap();
        let len = poll_fn(|context| socket.poll_read(context, &mut buffer)).await.unwrap();
        if len == 0 {
            return;
        }
        let mut rest = &buffer[..len];
        while !rest.is_empty() {
            let halves = <[_; 2]>::from(rest.split_at(rest.len() / 2)).map(IoSlice::new);
            rest = &rest[poll_fn(|context| socket.poll_write_vectored(context, &halves)).await.unwrap()..];
        }
    }
}

#[test]
fn a_polled_socket_echoes_under_any_executor() {
    on_both_back_ends(procs(2), || {
        for executor in 0..3 {
            let listener = Polled::new(TcpListener::bind("127.0.0.1:0").unwrap()).unwrap();
            let address = listener.get_ref().local_addr().unwrap();
            let serve = async move {
                let (socket, _) =
                    poll_fn(|context| listener.poll_read_with(context, TcpListener::accept)).await.unwrap();
                socket.set_nodelay(true).unwrap();
                echo(&Polled::new(socket).unwrap()).await;
            };
            let server = match executor {
                0 => go_async(serve),
                1 => go(|| block_on(serve)),
                _ => go(|| std::thread::spawn(|| block_on(serve)).join().unwrap()),
            };
            let client = TcpStream::connect(address).unwrap();
            for byte in 0..=255 {
                let mut reply = [0];
                (&client).write_all(&[byte]).unwrap();
                (&client).read_exact(&mut reply).unwrap();
                assert_eq!(reply, [byte]);
            }
            let sent: Vec<u8> = (0..=250).cycle().take(8 << 20).collect();
            let mut received = Vec::new();
            gosched::scope(|s| {
                s.go(|| (&client).write_all(&sent).and_then(|()| client.shutdown(Shutdown::Write)).unwrap());
                gosched::sleep(ms(20));
                (&client).read_to_end(&mut received).unwrap();
            });
            assert!(received == sent);
            server.join().unwrap();
        }
        eventually_alone();
    });
}

#[test]
fn a_hang_up_is_noticed_behind_unread_data() {
    on_both_back_ends(procs(1), || {
        let (socket, mut peer) = tcp_pair();
        let socket = Arc::new(Polled::new(socket).unwrap());
        let watched = socket.clone();
        let watcher = go_async(poll_fn(move |context| watched.poll_hang_up(context)));
        peer.write_all(b"unread").unwrap();
        rustix::net::send(&peer, b"!", rustix::net::SendFlags::OOB).unwrap();
        gosched::sleep(ms(20));
        assert!(!watcher.is_finished());
        drop(peer);
        watcher.join().unwrap();
        assert_eq!(block_on(poll_fn(|context| socket.poll_read(context, &mut [0; 16]))).unwrap(), 6);
    });
}

#[test]
fn a_socket_that_is_given_back_ends_its_waits_and_can_block_again() {
    on_both_back_ends(procs(1), || {
        let (socket, mut peer) = tcp_pair();
        let socket = Polled::new(socket).unwrap();
        assert!(socket.poll_read(&mut Context::from_waker(Waker::noop()), &mut [0]).is_pending());
        gosched::sleep(ms(5));
        let mut socket = socket.into_inner();
        eventually_alone();
        socket.set_nonblocking(false).unwrap();
        let reader = go(move || socket.read(&mut [0; 8]).unwrap());
        gosched::sleep(ms(5));
        peer.write_all(b"abc").unwrap();
        assert_eq!(reader.join().unwrap(), 3);
    });
}
