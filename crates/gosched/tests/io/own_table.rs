//! Threads that have left the process's table of descriptors, so that one number names two files.

use std::fs::File;
use std::io::{Write, pipe};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::channel;
use std::thread;

use gosched::context::Context;

use crate::oracle::*;
use crate::pipes::read;
use crate::readiness::poll;
use crate::support::{Child, isolated, ms, procs};

fn unshare() {
    assert_eq!(unsafe { libc::unshare(libc::CLONE_FILES) }, 0);
}

/// Leaves the shared table, and keeps only the standard streams.
fn unshare_and_close() {
    assert_eq!(unsafe { libc::close_range(3, u32::MAX, libc::CLOSE_RANGE_UNSHARE as i32) }, 0);
}

/// Empty files under the lowest free numbers.
fn empty_files() -> Vec<File> {
    (0..16).map(|_| tempfile::tempfile().unwrap()).collect()
}

fn bytes_in(files: &[File]) -> u64 {
    files.iter().map(|file| file.metadata().unwrap().len()).sum()
}

fn wait_for_a_byte() -> Vec<u8> {
    let (mut near, far) = UnixStream::pair().unwrap();
    let writer = later(move || near.write_all(b"x").unwrap());
    let (_, bytes) = read(&far, 1);
    writer();
    bytes
}

#[test]
fn a_first_wait_in_an_own_table_leaves_the_programs_files_alone() {
    isolated(procs(2), || {
        beside(|| {
            unshare();
            let (reader, _writer) = pipe().unwrap();
            assert_eq!(poll([(reader.as_raw_fd(), libc::POLLIN)], 20).0.0, 0);
        })();
        let files = empty_files();
        let (reader, mut writer) = pipe().unwrap();
        let typist = thread::spawn(move || {
            pause();
            writer.write_all(b"x").unwrap();
        });
        assert_eq!(read(&reader, 1).1, b"x");
        typist.join().unwrap();
        for _ in 0..50 {
            beside(|| thread::sleep(ms(2)))();
        }
        assert_eq!(bytes_in(&files), 0);
    });
}

#[test]
fn a_close_in_an_own_table_fails_nobody_elses_read() {
    isolated(procs(2), || {
        let (mut near, far) = UnixStream::pair().unwrap();
        let number = far.as_raw_fd();
        let reader = beside(move || read(&far, 1).1);
        pause();
        beside(move || {
            unshare();
            beside(move || assert_eq!(unsafe { libc::close(number) }, 0))();
        })();
        pause();
        near.write_all(b"x").unwrap();
        assert_eq!(reader(), b"x");
    });
}

#[test]
fn goroutines_in_two_tables_wait_on_the_same_numbers() {
    isolated(procs(2), || {
        assert_eq!(wait_for_a_byte(), b"x");
        let wait_often = || (0..5).flat_map(|_| beside(wait_for_a_byte)()).collect::<Vec<u8>>();
        let (tell, told) = channel();
        let apart = beside(move || {
            unshare();
            tell.send(()).unwrap();
            wait_often()
        });
        told.recv().unwrap();
        assert_eq!([wait_often(), apart()], [b"xxxxx"; 2]);
    });
}

#[test]
fn a_thread_with_its_own_table_wakes_a_runtime_that_sleeps_in_its_poller() {
    isolated(procs(1), || {
        assert_eq!(wait_for_a_byte(), b"x");
        let (tell, told) = channel();
        let (answer, answered) = channel();
        let apart = thread::spawn(move || {
            unshare_and_close();
            let files = empty_files();
            for _ in 0..3 {
                pause();
                tell.send(()).unwrap();
                answered.recv().unwrap();
            }
            bytes_in(&files)
        });
        for () in told {
            answer.send(()).unwrap();
        }
        assert_eq!(apart.join().unwrap(), 0);
    });
}

#[test]
fn a_thread_with_its_own_table_cancels_a_plain_threads_read() {
    let in_child = || {
        let (context, cancel) = Context::background().with_cancel();
        let (_near, far) = UnixStream::pair().unwrap();
        let apart = thread::spawn(move || {
            unshare_and_close();
            let files = empty_files();
            pause();
            cancel.cancel();
            bytes_in(&files)
        });
        assert_eq!(context.interrupt(|| read(&far, 1)).0, (-1, libc::ECANCELED));
        assert_eq!(apart.join().unwrap(), 0);
    };
    Child::new().run(in_child).assert_success();
}
