//! Hooks that are called where nothing may park: in signal handlers, in children before `exec`, and on threads that
//! are being cancelled.

use std::io::{Read, Write, pipe};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use libc::{c_int, c_void};

use crate::oracle::*;
use crate::pipes::read;
use crate::support::{Child, isolated, os_thread, procs};

#[test]
fn a_signal_handler_blocks_its_thread_instead_of_parking() {
    static READER: AtomicI32 = AtomicI32::new(0);
    static SEEN: AtomicI32 = AtomicI32::new(0);
    extern "C" fn handler(_: c_int) {
        let mut byte = 0u8;
        unsafe { libc::read(READER.load(Relaxed), (&raw mut byte).cast(), 1) };
        SEEN.store(byte.into(), Relaxed);
    }
    isolated(procs(1), || {
        let (reader, mut writer) = pipe().unwrap();
        let own_thread = os_thread();
        READER.store(reader.as_raw_fd(), Relaxed);
        let writer = later(move || {
            let thread = os_thread();
            writer.write_all(&[9]).unwrap();
            thread
        });
        unsafe {
            libc::signal(libc::SIGUSR1, handler as *const () as usize);
            libc::syscall(libc::SYS_tgkill, libc::getpid(), own_thread, libc::SIGUSR1);
        }
        assert_eq!(SEEN.load(Relaxed), 9);
        assert_ne!(writer(), own_thread);
    });
}

/// Has a child read a byte that comes late, close a descriptor on which its parent has a goroutine parked, and exit.
fn child_leaves_its_parent_alone(start_child: fn(c_int, c_int) -> Option<c_int>) {
    let (for_child, mut to_child) = pipe().unwrap();
    let (mut for_parent, mut to_parent) = pipe().unwrap();
    let shared = for_parent.as_raw_fd();
    let parked = gosched::go(move || for_parent.read(&mut [0]).unwrap());
    pause();
    let _ = later(move || to_child.write_all(&[5]));
    assert_eq!(start_child(for_child.as_raw_fd(), shared), Some(5));
    to_parent.write_all(b"x").unwrap();
    assert_eq!(parked.join().unwrap(), 1);
}

fn read_close_and_exit(from: c_int, to_close: c_int) -> ! {
    let mut byte = 0u8;
    unsafe {
        libc::read(from, (&raw mut byte).cast(), 1);
        libc::close(to_close);
        libc::_exit(byte.into())
    }
}

#[test]
fn a_forked_child_makes_plain_calls() {
    isolated(procs(1), || {
        child_leaves_its_parent_alone(|from, to_close| {
            let mut command = Command::new("true");
            unsafe { command.pre_exec(move || read_close_and_exit(from, to_close)) }.status().unwrap().code()
        });
    });
}

#[test]
fn a_child_of_vfork_makes_plain_calls() {
    /// The child only calls a function that never returns, so the parent's frame is as it left it.
    #[inline(never)]
    #[allow(deprecated)]
    fn start(from: c_int, to_close: c_int) -> c_int {
        match unsafe { libc::vfork() } {
            0 => read_close_and_exit(from, to_close),
            child => child,
        }
    }
    isolated(procs(1), || {
        child_leaves_its_parent_alone(|from, to_close| {
            let mut status = 0;
            (unsafe { libc::waitpid(start(from, to_close), &mut status, 0) } > 0).then(|| libc::WEXITSTATUS(status))
        });
    });
}

#[test]
fn a_plain_thread_can_be_cancelled_in_a_read() {
    #[cfg(panic = "unwind")]
    type Read = unsafe extern "C-unwind" fn(c_int, *mut c_void, usize) -> isize;
    #[cfg(panic = "abort")]
    type Read = unsafe extern "C" fn(c_int, *mut c_void, usize) -> isize;
    extern "C-unwind" fn reader(fd: *mut c_void) -> *mut c_void {
        let read = unsafe { std::mem::transmute::<*const (), Read>(std::hint::black_box(libc::read as *const ())) };
        unsafe { read(fd as c_int, [0u8].as_mut_ptr().cast(), 1) };
        null_mut()
    }
    isolated(procs(1), || unsafe {
        let (silent, _writer) = pipe().unwrap();
        let mut thread = 0;
        let mut value = null_mut();
        let entry =
            std::mem::transmute::<extern "C-unwind" fn(_) -> _, extern "C" fn(*mut c_void) -> *mut c_void>(reader);
        assert_eq!(libc::pthread_create(&mut thread, null(), entry, silent.as_raw_fd() as usize as *mut _), 0);
        pause();
        assert_eq!((libc::pthread_cancel(thread), libc::pthread_join(thread, &mut value), value as isize), (0, 0, -1));
    });
}

#[test]
fn printing_to_a_full_pipe_tears_and_loses_no_line() {
    let print = || {
        let lines = |n: usize| {
            gosched::go(move || {
                for _ in 0..100 {
                    println!("{}", format!("<{n:03}>").repeat(40));
                }
            })
        };
        for printer in (0..100).map(lines).collect::<Vec<_>>() {
            printer.join().unwrap();
        }
    };
    let output = Child::new().run(|| procs(2).build().unwrap().run(print)).assert_success().stdout;
    let lines: Vec<_> = output.lines().filter(|line| line.starts_with('<')).collect();
    assert_eq!(lines.len(), 10_000);
    assert!(lines.iter().all(|line| *line == line[..5].repeat(40)));
}

scenarios! {
    #[needs = "signals"]
    agrees fn a_write_with_no_reader_raises_sigpipe() {
        static RAISED: AtomicI32 = AtomicI32::new(0);
        extern "C" fn count(_: c_int) {
            RAISED.fetch_add(1, Relaxed);
        }
        unsafe { libc::signal(libc::SIGPIPE, count as *const () as usize) };
        let (reader, writer) = pipe().unwrap();
        let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
        let _ = later(|| drop((reader, far)));
        let end = read(&near, 1);
        // A queue of goroutines, so that the writes look for company.
        let _crowd = [(); 20].map(|()| beside(|| {
            for _ in 0..50 {
                std::thread::yield_now();
            }
        }));
        std::thread::yield_now();
        let write = |fd| outcome(|| unsafe { libc::write(fd, b"x".as_ptr().cast(), 1) });
        (end, [near.as_raw_fd(), writer.as_raw_fd()].map(write), RAISED.swap(0, Relaxed))
    }
}
