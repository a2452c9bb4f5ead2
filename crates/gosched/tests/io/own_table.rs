//! Threads that have left the process's table of descriptors, so that one number names two files.

use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::channel;
use std::thread;

use gosched::context::Context;

use crate::oracle::*;
use crate::pipes::read;
use crate::support::{Child, isolated, procs};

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
