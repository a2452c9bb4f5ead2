//! A whole program with no test harness, so that `.ci/hosts` can build it with `panic=abort` and at a fixed address.

#[path = "support/mod.rs"]
mod support;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Barrier, Mutex};

use gosched::{go, scope};
use support::{eventually, ms, procs, run, spin_until, threads};

const GOROUTINES: usize = 200;

static DROPPED: AtomicUsize = AtomicUsize::new(0);

struct Local;

impl Drop for Local {
    fn drop(&mut self) {
        DROPPED.fetch_add(1, SeqCst);
    }
}

thread_local!(static LOCAL: Local = const { Local });

/// Parks in each kind of hook, beside a goroutine that never yields. Returns the most threads that it saw.
fn park_everywhere() -> usize {
    let (listener, all) = (TcpListener::bind("127.0.0.1:0").unwrap(), Barrier::new(GOROUTINES));
    let (most, stop) = (Mutex::new(0), AtomicBool::new(false));
    let one = || {
        LOCAL.with(|_| all.wait());
        let mut near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut far = listener.accept().unwrap().0;
        go(move || (std::thread::sleep(ms(50)), far.write_all(b"!").unwrap()));
        near.read_exact(&mut [0]).unwrap();
        let mut most = most.lock().unwrap();
        *most = threads().max(*most);
    };
    scope(|s| {
        s.go(|| spin_until(&stop));
        scope(|s| (0..GOROUTINES).for_each(|_| drop(s.go(one))));
        stop.store(true, SeqCst);
    });
    most.into_inner().unwrap()
}

fn main() {
    if support::is_child() {
        return drop(go(|| panic!("on purpose")).join());
    }
    let most = run(procs(2), park_everywhere);
    assert!(gosched::backend() == gosched::Backend::Threads || most < GOROUTINES / 4, "{most} threads");
    eventually(|| DROPPED.load(SeqCst) == GOROUTINES);

    let panicked = support::this_program().env(support::IN_CHILD, "1").output().unwrap();
    assert!(String::from_utf8_lossy(&panicked.stderr).contains("on purpose"));
    assert_eq!(panicked.status.success(), cfg!(panic = "unwind"));
    println!("ok, where a panic {}", if cfg!(panic = "unwind") { "unwinds" } else { "aborts" });
}
