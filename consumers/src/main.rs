//! A program with known habits, for `check.py` to find. It runs until its standard input closes.

use std::hint::black_box;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use gosched::{Builder, chan, sleep};

const MILLISECOND: Duration = Duration::from_millis(1);

// The `black_box` that ends a function keeps its last call from becoming a jump.

#[inline(never)]
fn hot_function() {
    inlined_loop();
}

#[inline(always)]
fn inlined_loop() {
    let mut state = 1u64;
    for _ in 0..60_000_000 {
        state = black_box(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    }
}

#[inline(never)]
fn hot_caller() {
    hot_function();
    // Meanwhile a P is free to steal.
    sleep(50 * MILLISECOND);
    black_box(());
}

#[inline(never)]
fn contended_lock() {
    static LOCK: Mutex<()> = Mutex::new(());
    let _held = LOCK.lock();
    sleep(2 * MILLISECOND);
    black_box(());
}

#[inline(never)]
fn call_that_does_not_park() {
    let _ = rustix::thread::nanosleep(&rustix::thread::Timespec { tv_sec: 0, tv_nsec: 30_000_000 });
    // It takes a P again, to lose it at the next call.
    gosched::yield_now();
    black_box(());
}

#[inline(never)]
fn parked_function(never: &chan::Receiver<()>) {
    let _ = black_box(never.recv());
}

/// Spawns more than its own P can run at once.
fn fan_out() {
    let work = || {
        let start = Instant::now();
        while start.elapsed() < MILLISECOND {}
    };
    gosched::scope(|scope| (0..8).for_each(|_| _ = scope.go(work)));
    sleep(10 * MILLISECOND);
}

fn keep_calling(name: &str, f: impl Fn() + Send + 'static) {
    Builder::new().name(name).go(move || std::iter::repeat_with(&f).for_each(drop)).expect("a runtime is running");
}

#[gosched::main(procs = 2)]
fn main() {
    // So that a debugger which is not our parent may attach. The call fails where there is no such restriction.
    let _ = rustix::process::set_ptracer(rustix::process::PTracer::Any);
    keep_calling("hot", hot_caller);
    keep_calling("holder", call_that_does_not_park);
    keep_calling("fan-out", fan_out);
    for _ in 0..4 {
        keep_calling("locker", contended_lock);
        keep_calling("parked <\"é\">\n", || parked_function(&chan::never()));
    }
    let (ping, pong) = chan::bounded(0);
    keep_calling("ping", move || (sleep(MILLISECOND), ping.send(())).0);
    keep_calling("pong", move || _ = pong.recv());
    sleep(20 * MILLISECOND);
    println!("ready");
    std::io::stdin().lines().for_each(drop);
}
