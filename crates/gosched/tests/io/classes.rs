//! Which descriptors and calls park, and that the others are the real call.

use std::fs::File;
use std::io::{Read, Write, pipe};
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::ptr::null_mut;
use std::thread;

use gosched::context::Context;
use libc::POLLIN;
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::fs::inotify;
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime};

use crate::oracle::*;
use crate::pipes::{named_pipe, read};
use crate::readiness::{epoll_wait, poll};
use crate::sockets::recv;
use crate::support::{eventually, is_emulated, isolated, ms, os_thread, procs};

fn new_set() -> OwnedFd {
    epoll::create(epoll::CreateFlags::CLOEXEC).unwrap()
}

/// Adds through libc, as mio does.
fn add(set: &impl AsRawFd, member: &impl AsRawFd) -> (i64, i32) {
    let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 7 };
    outcome(|| unsafe { libc::epoll_ctl(set.as_raw_fd(), libc::EPOLL_CTL_ADD, member.as_raw_fd(), &mut event) })
}

/// A socket that is bound to a port of the kernel's choosing, in the netlink family that only programs use.
fn netlink_socket() -> (OwnedFd, libc::sockaddr_nl) {
    unsafe {
        let socket = OwnedFd::from_raw_fd(libc::socket(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_USERSOCK));
        let mut address = zeroed::<libc::sockaddr_nl>();
        address.nl_family = libc::AF_NETLINK as _;
        let mut len = size_of_val(&address) as libc::socklen_t;
        assert_eq!(libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len), 0);
        assert_eq!(libc::getsockname(socket.as_raw_fd(), (&raw mut address).cast(), &mut len), 0);
        (socket, address)
    }
}

/// A counter of a thread's CPU time with a ring buffer, which reports each sample to only one poll. The thread computes
/// until there is one, whenever it is told to.
struct Sampler {
    counter: OwnedFd,
    orders: std::sync::mpsc::Sender<()>,
}

impl Sampler {
    /// None where the kernel does not allow it.
    fn new() -> Option<Sampler> {
        const ENABLE: libc::c_ulong = 0x2400;
        const DISABLE: libc::c_ulong = 0x2401;
        let (orders, ordered) = std::sync::mpsc::channel();
        let (tell, told) = std::sync::mpsc::channel();
        thread::spawn(move || unsafe {
            // The words of `perf_event_attr`: the task clock, sampled each millisecond in user code, at first disabled.
            let mut attributes = [0u64; 16];
            attributes[..7].copy_from_slice(&[128 << 32 | 1, 1, 1_000_000, 1, 0, 0b110_0001, 1]);
            let fd = libc::syscall(libc::SYS_perf_event_open, attributes.as_ptr(), 0, -1, -1, 0) as i32;
            let len = 2 * libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let ring = libc::mmap(null_mut(), len, libc::PROT_READ, libc::MAP_SHARED, fd, 0);
            tell.send((ring != libc::MAP_FAILED).then(|| OwnedFd::from_raw_fd(fd))).unwrap();
            let head = || ring.byte_add(1024).cast::<u64>().read_volatile();
            for () in ordered {
                let before = head();
                libc::ioctl(fd, ENABLE, 0);
                while head() == before {}
                libc::ioctl(fd, DISABLE, 0);
            }
        });
        Some(Sampler { counter: told.recv().unwrap()?, orders })
    }

    fn sample_later(&self) {
        let orders = self.orders.clone();
        let _ = later(move || orders.send(()));
    }
}

scenarios! {
    #[needs = "other kinds of descriptor"]
    parks fn a_timerfd_a_pidfd_and_an_inotify_queue_park() {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC).unwrap();
        let soon = Itimerspec { it_interval: Default::default(), it_value: ms(30).try_into().unwrap() };
        timerfd_settime(&timer, TimerfdTimerFlags::empty(), &soon).unwrap();

        let itself = rustix::process::pidfd_open(rustix::process::getpid(), rustix::process::PidfdFlags::empty());
        let exited = itself.map(|pidfd| poll([(pidfd.as_raw_fd(), POLLIN)], 30));

        let directory = directory_in_memory();
        let queue = inotify::init(inotify::CreateFlags::CLOEXEC).unwrap();
        inotify::add_watch(&queue, directory.path(), inotify::WatchFlags::CREATE).unwrap();
        let path = directory.path().join("new");
        let _ = later(|| File::create(path));
        let seen = (read(&timer, 8), exited, read(&queue, 64));
        // Closing the queue waits for the kernel, and would hold a thread.
        std::mem::forget((queue, directory));
        seen
    }

    #[needs = "netlink"]
    parks fn a_netlink_socket_waits_for_a_message() {
        let (socket, address) = netlink_socket();
        let _ = later(move || unsafe {
            let sender = netlink_socket().0;
            let len = size_of_val(&address) as libc::socklen_t;
            libc::sendto(sender.as_raw_fd(), [9u8; 16].as_ptr().cast(), 16, 0, (&raw const address).cast(), len)
        });
        recv(&socket, 64, 0)
    }

    #[needs = "a performance counter"]
    agrees fn an_event_that_is_reported_once_reaches_poll_and_epoll_wait() {
        let sampler = Sampler::new()?;
        sampler.sample_later();
        let polled = poll([(sampler.counter.as_raw_fd(), POLLIN)], 20_000);
        // The first set has it from the start. The second gets it through a duplicate, once it is in the poller.
        let waited = [false, true].map(|waits_first| {
            let sampler = Sampler::new().unwrap();
            let set = new_set();
            if waits_first {
                epoll_wait(set.as_raw_fd(), 1, 1);
            }
            let duplicate = set.try_clone().unwrap();
            add(&duplicate, &sampler.counter);
            sampler.sample_later();
            epoll_wait(set.as_raw_fd(), 1, 20_000)
        });
        Some((polled, waited))
    }

    #[needs = "the limit on descriptors"]
    agrees fn sets_that_have_been_waited_for_can_all_share_one_member() {
        setrlimit(Resource::Nofile, Rlimit { current: Some(1024), maximum: Some(1024) }).unwrap();
        let shared = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
        let sets: Vec<_> = (0..550).map(|_| new_set()).collect();
        let wait_and_add = |set: &OwnedFd| (epoll_wait(set.as_raw_fd(), 1, 1), add(set, &shared));
        let results: Vec<_> = sets.iter().map(wait_and_add).collect();
        let mut counter = File::from(shared.try_clone().unwrap());
        let _ = later(move || counter.write_all(&1u64.to_ne_bytes()));
        (results, epoll_wait(sets[549].as_raw_fd(), 1, -1))
    }

    #[needs = "the error queue"]
    agrees fn a_send_without_copying_takes_one_number() {
        let (near, far) = narrow_tcp_pair();
        let on = 1;
        let len = size_of::<i32>() as libc::socklen_t;
        if unsafe { libc::setsockopt(near.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ZEROCOPY, (&raw const on).cast(), len) } != 0 {
            return None;
        }
        let bytes = pattern(1 << 20);
        let reader = later(move || (&far).read_exact(&mut vec![0; 1 << 20]).map(|()| far));
        let sent = outcome(|| unsafe { libc::send(near.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), libc::MSG_ZEROCOPY) });
        let _far = reader().unwrap();
        poll([(near.as_raw_fd(), 0)], -1);
        let mut last_number = 0;
        loop {
            let mut control = [0u64; 16];
            let mut message = libc::msghdr { msg_control: control.as_mut_ptr().cast(), msg_controllen: 128, ..unsafe { zeroed() } };
            if unsafe { libc::recvmsg(near.as_raw_fd(), &mut message, libc::MSG_ERRQUEUE) } < 0 {
                return Some((sent, last_number));
            }
            last_number = unsafe { *libc::CMSG_DATA(libc::CMSG_FIRSTHDR(&message)).cast::<libc::sock_extended_err>() }.ee_data;
        }
    }

    parks fn a_copy_that_fits_in_the_sockets_buffer_needs_no_reader() {
        let (mut from, mut feed) = pipe().unwrap();
        let (mut to, _peer) = UnixStream::pair().unwrap();
        let _ = beside(move || feed.write_all(&pattern(100 << 10)));
        code(std::io::copy(&mut from, &mut to))
    }

    #[needs = "a named pipe"]
    parks fn small_writes_that_fit_in_a_named_pipe_need_no_reader() {
        let (_reader, mut writer) = named_pipe();
        (0..1024).all(|_| writer.write(&[0; 64]).unwrap() == 64)
    }

    #[needs = "ancillary data"]
    parks fn waitall_keeps_a_descriptor_that_comes_with_a_later_piece() {
        use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
        let (mut near, far) = UnixStream::pair().unwrap();
        near.write_all(b"ab").unwrap();
        let _ = later(move || {
            let mut space = [std::mem::MaybeUninit::uninit(); 64];
            let passed = [std::os::fd::AsFd::as_fd(&near)];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&passed));
            rustix::net::sendmsg(&near, &[std::io::IoSlice::new(b"cd")], &mut control, SendFlags::empty())
        });
        let mut bytes = [0u8; 4];
        let mut control = [0u64; 8];
        let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: 4 };
        let mut message = libc::msghdr { msg_iov: &mut buffer, msg_iovlen: 1, ..unsafe { zeroed() } };
        message.msg_control = control.as_mut_ptr().cast();
        message.msg_controllen = size_of_val(&control);
        let received = outcome(|| unsafe { libc::recvmsg(far.as_raw_fd(), &mut message, libc::MSG_WAITALL) });
        (received, bytes, message.msg_controllen)
    }

    agrees fn a_duplicate_and_an_accepted_socket_keep_the_low_water_mark() {
        let listener = listener();
        set_option(&listener, libc::SO_RCVLOWAT, 4);
        let mut near = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let far = listener.accept().unwrap().0.try_clone().unwrap();
        near.set_nodelay(true).unwrap();
        near.write_all(b"ab").unwrap();
        let _ = later(move || near.write_all(b"cd"));
        recv(&far, 8, 0)
    }
}

#[test]
fn a_context_reaches_a_socket_of_a_kind_that_does_not_park() {
    isolated(procs(1), || {
        let socket = unsafe { libc::socket(libc::AF_INET, libc::SOCK_DGRAM, libc::IPPROTO_UDPLITE) };
        let socket = if socket >= 0 {
            socket
        } else {
            unsafe { libc::socket(libc::AF_INET, libc::SOCK_STREAM, libc::IPPROTO_MPTCP) }
        };
        let address = loopback(0);
        if unsafe { libc::bind(socket, (&raw const address).cast(), size_of_val(&address) as u32) } != 0 {
            return eprintln!("this kernel has neither UDP-Lite nor MPTCP");
        }
        let listens = unsafe { libc::listen(socket, 1) } == 0;
        let (context, cancel) = Context::background().with_cancel();
        let _ = later(|| drop(cancel));
        let result = context.interrupt(|| match listens {
            true => outcome(|| unsafe { libc::accept(socket, null_mut(), null_mut()) }),
            false => recv(&socket, 1, 0).0,
        });
        assert_eq!(result, (-1, libc::ECANCELED));
    });
}

#[test]
fn waits_for_children_threads_and_contexts_leave_the_program_its_descriptors() {
    isolated(procs(1), || {
        let open = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let (reader, writer) = pipe().unwrap();
        let socket = std::sync::Arc::new(std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        let (context, cancel) = Context::background().with_cancel();
        setrlimit(Resource::Nofile, Rlimit { current: Some(128), maximum: Some(128) }).unwrap();
        let before = open();
        let mut waits = Vec::new();
        for _ in 0..30 {
            let mut child =
                Command::new("cat").stdin(reader.try_clone().unwrap()).stdout(Stdio::null()).spawn().unwrap();
            waits.push(gosched::go(move || child.wait().unwrap().success()));
            let context = context.clone();
            let socket = socket.clone();
            let thread = thread::spawn(move || context.interrupt(|| socket.recv(&mut [0])).is_err());
            waits.push(gosched::go(|| thread.join().unwrap()));
        }
        pause();
        // A sixteenth of the limit, and the poller's three.
        assert!(open() <= before + 8 + 3, "{} descriptors, up from {before}", open());
        drop((writer, cancel));
        assert!(waits.into_iter().all(|wait| wait.join().unwrap()));
        eventually(|| open() <= before + 3);
    });
}

#[test]
fn a_pinned_tracer_waits_for_its_childs_stops_in_the_kernel() {
    isolated(procs(1), || unsafe {
        if is_emulated() {
            return;
        }
        let _pinned = gosched::pin_thread();
        let (gate, mut opener) = pipe().unwrap();
        let child = libc::fork();
        if child == 0 {
            drop(opener);
            libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0);
            libc::read(gate.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1);
            libc::kill(libc::getpid(), libc::SIGUSR1);
            libc::_exit(3);
        }
        let current_call = format!("/proc/self/task/{}/syscall", os_thread());
        let watcher = thread::spawn(move || {
            eventually(|| {
                std::fs::read_to_string(&current_call).unwrap().starts_with(&format!("{} ", libc::SYS_wait4))
            });
            opener.write_all(b"x").unwrap();
        });
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        assert!(libc::WIFSTOPPED(status));
        assert_eq!(libc::ptrace(libc::PTRACE_CONT, child, 0, 0), 0);
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        assert_eq!(libc::WEXITSTATUS(status), 3);
        watcher.join().unwrap();
    });
}
