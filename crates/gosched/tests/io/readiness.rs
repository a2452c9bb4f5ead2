//! `poll`, `select` and `epoll_wait`, and waiting for children and threads.

use std::io::{Write, pipe};
use std::mem::zeroed;
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};
use std::time::Instant;

use libc::{POLLIN, POLLOUT, POLLPRI, pollfd};

use crate::fds::epoll_set;
use crate::oracle::*;
use crate::support::{isolated, ms, procs, threads};

pub fn poll<const N: usize>(wanted: [(i32, i16); N], timeout: i32) -> ((i64, i32), [i16; N]) {
    let mut entries = wanted.map(|(fd, events)| pollfd { fd, events, revents: -1 });
    (outcome(|| unsafe { libc::poll(entries.as_mut_ptr(), N as _, timeout) }), entries.map(|entry| entry.revents))
}

/// Which of `fds` are left in the set of readers.
pub fn select<const N: usize>(fds: [i32; N], timeout: *mut libc::timeval) -> ((i64, i32), [bool; N]) {
    unsafe {
        let mut set = zeroed();
        for &fd in fds.iter() {
            libc::FD_SET(fd, &mut set);
        }
        let result = outcome(|| libc::select(fds.iter().max().unwrap() + 1, &mut set, null_mut(), null_mut(), timeout));
        (result, fds.map(|fd| libc::FD_ISSET(fd, &set)))
    }
}

pub fn epoll_wait(fd: i32, most: i32, timeout: i32) -> ((i64, i32), u64) {
    let mut event = libc::epoll_event { events: 0, u64: 0 };
    (outcome(|| unsafe { libc::epoll_wait(fd, &mut event, most, timeout) }), event.u64)
}

scenarios! {
    parks fn poll_reports_only_the_descriptor_that_became_ready() {
        let (quiet, _writer) = pipe().unwrap();
        let (mut near, far) = tcp_pair();
        let file = std::fs::File::open("/proc/version").unwrap();
        let writer = later(move || {
            near.write_all(b"x").unwrap();
            near
        });
        let far = far.as_raw_fd();
        (poll([(quiet.as_raw_fd(), POLLIN), (-1, POLLIN), (far, POLLIN), (far, POLLPRI), (file.as_raw_fd(), 0)], -1), drop(writer()))
    }

    parks fn poll_waits_for_room_and_for_a_hang_up() {
        let (reader, mut writer) = pipe().unwrap();
        writer.write_all(&[0; 65_536]).unwrap();
        let emptier = later(move || {
            crate::pipes::read(&reader, 65_536);
            reader
        });
        let room = poll([(writer.as_raw_fd(), POLLOUT)], 60_000);
        let reader = emptier();
        let _ = later(|| drop(reader));
        (room, poll([(writer.as_raw_fd(), 0)], -1))
    }

    #[needs = "urgent data"]
    parks fn poll_waits_for_urgent_data() {
        let (near, far) = tcp_pair();
        let _ = later(move || unsafe { libc::send(near.as_raw_fd(), b"!".as_ptr().cast(), 1, libc::MSG_OOB) });
        poll([(far.as_raw_fd(), POLLPRI)], -1)
    }

    parks fn poll_and_ppoll_time_out_and_never_early() {
        let (reader, _writer) = pipe().unwrap();
        let started = Instant::now();
        let mut entry = pollfd { fd: reader.as_raw_fd(), events: POLLIN, revents: 0 };
        let time = libc::timespec { tv_sec: 0, tv_nsec: 20_000_000 };
        let results = (poll([(entry.fd, POLLIN)], 20), poll([], 20), outcome(|| unsafe { libc::ppoll(&mut entry, 1, &time, null()) }));
        (results, time.tv_nsec, started.elapsed() >= ms(60))
    }

    parks fn select_leaves_the_ready_descriptors_and_the_time_that_remains() {
        let (quiet, _writer) = pipe().unwrap();
        let (reader, mut writer) = pipe().unwrap();
        let fds = [quiet.as_raw_fd(), reader.as_raw_fd()];
        let mut short = libc::timeval { tv_sec: 0, tv_usec: 20_000 };
        let mut long = libc::timeval { tv_sec: 99, tv_usec: 1_000_000 };
        let timed_out = select(fds, &mut short);
        let _ = later(move || writer.write_all(b"x"));
        (timed_out, short.tv_usec, select(fds, &mut long), (40..=100).contains(&long.tv_sec), select(fds, null_mut()))
    }

    parks fn epoll_wait_hears_each_edge_and_times_out() {
        let (reader, mut writer) = pipe().unwrap();
        let set = epoll_set(&[reader.as_raw_fd()], libc::EPOLLIN | libc::EPOLLET);
        let results = [(); 3].map(|()| {
            let mut writer = writer.try_clone().unwrap();
            let written = later(move || writer.write_all(b"x").unwrap());
            (epoll_wait(set.as_raw_fd(), 1, -1), written())
        });
        (results, epoll_wait(set.as_raw_fd(), 1, 20), code(writer.flush()))
    }

    agrees fn bad_arguments_and_zero_timeouts_do_not_wait() {
        let (reader, _writer) = pipe().unwrap();
        let set = epoll_set(&[], 0);
        let fd = reader.as_raw_fd();
        let bad_time = libc::timespec { tv_sec: 0, tv_nsec: -1 };
        let polls = (poll([(fd, POLLIN)], 0), poll([(fd, POLLIN), (999, POLLIN)], -1), poll([(i32::MAX, 0)], -1));
        let raw = unsafe {
            [outcome(|| libc::poll(null_mut(), 1, -1)), outcome(|| libc::ppoll(null_mut(), 0, &bad_time, null())),
             outcome(|| libc::select(-1, null_mut(), null_mut(), null_mut(), null_mut()))]
        };
        let selects = (select([fd, 60], null_mut()), select([fd], &mut libc::timeval { tv_sec: -1, tv_usec: 0 }));
        (polls, raw, selects, [epoll_wait(set.as_raw_fd(), 0, -1), epoll_wait(fd, 1, -1), epoll_wait(-1, 1, -1)])
    }

    #[needs = "a child"]
    agrees fn a_child_gives_its_output_and_its_status() {
        let output = Command::new("sh").args(["-c", "sleep 0.03; echo out; echo err >&2; exit 3"]).output().unwrap();
        let killed = Command::new("sh").args(["-c", "sleep 0.03; kill -9 $$"]).status().unwrap();
        (output, killed.signal(), outcome(|| unsafe { libc::waitpid(1, null_mut(), 0) }))
    }

    #[needs = "a child"]
    agrees fn waits_for_a_stop_and_for_any_child_and_without_reaping() {
        let pid = Command::new("sh").args(["-c", "sleep 0.03; kill -STOP $$; sleep 0.03; exit 4"]).spawn().unwrap().id();
        unsafe {
            let mut stopped = 0;
            let mut ended = 0;
            let mut info = zeroed::<libc::siginfo_t>();
            assert_eq!(libc::waitpid(pid as i32, &mut stopped, libc::WUNTRACED), pid as i32);
            libc::kill(pid as i32, libc::SIGCONT);
            let seen = outcome(|| libc::waitid(libc::P_PID, pid, &mut info, libc::WEXITED | libc::WNOWAIT));
            (stopped, seen, info.si_status(), libc::wait(&mut ended) == pid as i32, ended, outcome(|| libc::wait(&mut 0)))
        }
    }
}

#[test]
fn waiting_for_children_holds_no_thread() {
    isolated(procs(1), || {
        let (reader, writer) = pipe().unwrap();
        let start = |_| Command::new("cat").stdin(reader.try_clone().unwrap()).stdout(Stdio::null()).spawn().unwrap();
        let children: Vec<_> = (0..40).map(start).collect();
        let before = threads();
        let waiters: Vec<_> =
            children.into_iter().map(|mut child| gosched::go(move || child.wait().unwrap())).collect();
        gosched::sleep(ms(100));
        assert!(threads() < before + 10 && !waiters.iter().any(|waiter| waiter.is_finished()));
        drop(writer);
        assert!(waiters.into_iter().all(|waiter| waiter.join().unwrap().success()));
    });
}

#[test]
fn joining_threads_holds_no_thread() {
    isolated(procs(1), || {
        let (open, gate) = gosched::chan::bounded::<()>(0);
        let start = |(n, gate): (usize, gosched::chan::Receiver<()>)| {
            std::thread::spawn(move || {
                let _ = gate.recv();
                n
            })
        };
        let plain: Vec<_> = std::iter::repeat_n(gate, 40).enumerate().map(start).collect();
        let before = threads();
        let joiners: Vec<_> = plain.into_iter().map(|thread| gosched::go(|| thread.join().unwrap())).collect();
        gosched::sleep(ms(100));
        assert!(threads() < before + 10 && !joiners.iter().any(|joiner| joiner.is_finished()));
        drop(open);
        assert!(joiners.into_iter().map(|joiner| joiner.join().unwrap()).eq(0..40));
    });
}
