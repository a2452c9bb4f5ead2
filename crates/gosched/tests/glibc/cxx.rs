//! C++ in goroutines. It needs a C++ compiler, so `.ci/hosts` turns it on.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::fixture::Library;
use crate::in_slots;
use crate::support::{eventually, ms, procs, run};

type Callback = extern "C" fn();

fn library() -> Library {
    Library::load("exceptions.cpp", &["-std=c++17", "-lstdc++"])
}

#[test]
fn each_goroutine_has_its_own_exceptions_in_flight() {
    extern "C" fn pause() {
        gosched::yield_now();
    }
    let throw_and_catch: extern "C" fn(i64, Callback) -> i64 = library().function(c"throw_and_catch");
    run(procs(4), move || {
        in_slots(200, |index| {
            for _ in 0..20 {
                assert_eq!(throw_and_catch(index as i64, pause), index as i64);
            }
        });
    });
}

#[test]
fn thread_locals_are_private_and_destroyed_once() {
    static DESTROYED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn at_exit() {
        std::thread::sleep(ms(1));
        DESTROYED.fetch_add(1, SeqCst);
    }
    let use_local: extern "C" fn(Callback) -> i32 = library().function(c"use_local");
    run(procs(4), move || {
        in_slots(200, |_| {
            for uses in 1..10 {
                assert_eq!(use_local(at_exit), uses);
                gosched::yield_now();
            }
        });
    });
    eventually(|| DESTROYED.load(SeqCst) >= 200);
    std::thread::sleep(ms(50));
    assert_eq!(DESTROYED.load(SeqCst), 200);
}
