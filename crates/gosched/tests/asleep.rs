//! A process in which nothing can ever run again is reported, and no other is. Each case is a whole process, and they
//! all run at once, on both back ends.

#[path = "support/dumpable.rs"]
mod dumpable;
#[path = "support/mod.rs"]
mod support;

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use gosched::chan::{self, Sender};
use gosched::sync::Pool;
use gosched::{Builder, go, sleep};
use rustix::thread::futex;
use support::{TIME_LIMIT, ms, procs};

const CASE: &str = "GOSCHED_TEST_CASE";

/// Longer than a report takes.
const LATER: Duration = Duration::from_millis(3500);

/// A name, a main goroutine, and what its report must mention. One with nothing to mention must end normally.
type Case = (&'static str, fn(), &'static [&'static str]);

const CASES: &[Case] = &[
    ("channels_after_socket_use", channels_after_socket_use, &["\"stuck\"", "chan receive", "\"main\"", file!()]),
    ("locks_and_channels_of_std", locks_and_channels_of_std, &["\"locker\"", "\"main\""]),
    ("pinned_and_on_two_runtimes", pinned_and_on_two_runtimes, &["\"pinned\"", "chan send", "join"]),
    ("not_dumpable", || not_dumpable(|| wait_after(std::mem::forget)), &["\"main\"", "chan receive"]),
    ("not_dumpable_in_std", || not_dumpable(locks_and_channels_of_std), &["\"locker\"", "\"main\""]),
    ("not_dumpable_with_a_timeout", || not_dumpable(|| std::thread::park_timeout(LATER)), &[]),
    ("not_dumpable_and_blocked", || not_dumpable(|| support::block_thread(LATER)), &[]),
    ("a_thread_that_ends_without_waking", || wait_after(|tx| hand_to_thread(tx, std::mem::forget)), &["\"main\""]),
    ("a_thread_waits_for_a_stuck_runtime", a_thread_waits_for_a_stuck_runtime, &["\"stuck\"", "chan receive"]),
    ("a_thread_wakes_later", || wait_after(|tx| hand_to_thread(tx, drop)), &[]),
    ("a_timer_wakes_later", || wait_after(|tx| drop(go(move || (sleep(LATER), drop(tx))))), &[]),
    ("a_blocked_call_returns", || wait_after(|tx| drop(go(move || (support::block_thread(LATER), drop(tx))))), &[]),
    ("a_timer_function_wakes_later", || wait_after(|tx| drop(gosched::after_func(LATER, || drop(tx)))), &[]),
    ("a_future_waits_for_input", || gosched::io::readable(&std::io::stdin()).recv().unwrap(), &[]),
    ("a_pooled_sender_is_trimmed", a_pooled_sender_is_trimmed, &[]),
    ("input_arrives_later", || std::io::stdin().read_exact(&mut [0]).unwrap(), &[]),
    ("a_signal_handler_wakes_later", a_signal_handler_wakes_later, &[]),
    ("a_subscribed_signal_wakes_later", a_subscribed_signal_wakes_later, &[]),
    ("after_a_subscription", after_a_subscription, &["\"main\"", "chan receive"]),
    ("a_thread_local_holds_the_sender", a_thread_local_holds_the_sender, &[]),
];

/// Waits until the sender that `arrange` is given has been dropped.
fn wait_after(arrange: impl FnOnce(Sender<()>)) {
    let (tx, rx) = chan::bounded(0);
    arrange(tx);
    rx.recv().unwrap_err();
}

fn a_thread_waits_for_a_stuck_runtime() {
    let runtime = procs(1).build().unwrap();
    Builder::new().name("stuck").go_on(&runtime, || wait_after(std::mem::forget)).unwrap();
    wait_after(|tx| {
        std::thread::spawn(move || {
            runtime.wait();
            drop(tx);
        });
    });
}

fn not_dumpable(then: fn()) {
    dumpable::stop_being_dumpable();
    then();
}

fn hand_to_thread(tx: Sender<()>, dispose: fn(Sender<()>)) {
    std::thread::spawn(move || (std::thread::sleep(LATER), dispose(tx)));
}

fn channels_after_socket_use() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let client = go(move || (sleep(ms(10)), TcpStream::connect(address).unwrap().write_all(b"hi").unwrap()));
    let (mut open, _) = listener.accept().unwrap();
    open.read_exact(&mut [0; 2]).unwrap();
    client.join().unwrap();
    wait_after(|tx| drop(Builder::new().name("stuck").go(move || (wait_after(std::mem::forget), drop(tx)))));
}

fn locks_and_channels_of_std() {
    let (lock, (tx, rx)) = (Arc::new(std::sync::Mutex::new(())), std::sync::mpsc::channel());
    let (_guard, wanted) = (lock.lock(), lock.clone());
    Builder::new().name("locker").go(move || tx.send(wanted.lock().is_ok())).unwrap();
    rx.recv().unwrap();
}

fn pinned_and_on_two_runtimes() {
    let (tx, _rx) = chan::bounded(0);
    let send_pinned = move || (gosched::pin_thread(), tx.send(())).1;
    Builder::new().name("pinned").go_on(&procs(1).build().unwrap(), send_pinned).unwrap().join().unwrap().unwrap();
}

fn a_pooled_sender_is_trimmed() {
    let pool = Pool::default();
    wait_after(|tx| pool.put(Some(tx)));
}

fn a_signal_handler_wakes_later() {
    static RUNG: AtomicU32 = AtomicU32::new(0);
    extern "C" fn ring(_: libc::c_int) {
        RUNG.store(1, SeqCst);
        futex::wake(&RUNG, futex::Flags::PRIVATE, 1).unwrap();
    }
    // SAFETY: the handler only stores and makes a system call, and the futex call reads one live word.
    unsafe {
        libc::signal(libc::SIGALRM, ring as extern "C" fn(libc::c_int) as usize);
        libc::alarm(LATER.as_secs() as u32);
        while RUNG.load(SeqCst) == 0 {
            libc::syscall(libc::SYS_futex, RUNG.as_ptr(), libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, 0, 0usize);
        }
    }
}

fn a_subscribed_signal_wakes_later() {
    let alarms = gosched::signal::subscribe([gosched::signal::Signal::ALRM]).unwrap();
    // SAFETY: the call touches no memory.
    unsafe { libc::alarm(LATER.as_secs() as u32) };
    alarms.recv().unwrap();
}

fn after_a_subscription() {
    drop(gosched::context::Context::background().with_shutdown_signals());
    wait_after(std::mem::forget);
}

fn a_thread_local_holds_the_sender() {
    thread_local!(static KEPT: Cell<Option<Sender<()>>> = const { Cell::new(None) });
    wait_after(|tx| drop(go(|| KEPT.set(Some(tx)))));
}

fn main() {
    if let Ok(name) = std::env::var(CASE) {
        return gosched::run(CASES.iter().find(|case| case.0 == name).unwrap().1);
    }
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let takes_value = |flag: &String| ["--test-threads", "--skip", "--format", "--color"].contains(&flag.as_str());
    let is_filter = |&at: &usize| !arguments[at].starts_with('-') && !arguments[..at].last().is_some_and(takes_value);
    let filter = (0..arguments.len()).find(is_filter).map(|at| &arguments[at]);
    let cases = CASES.iter().filter(|case| filter.is_none_or(|filter| case.0.contains(filter)));
    if arguments.iter().any(|argument| argument == "--list") {
        return cases.for_each(|case| println!("{}: test", case.0));
    }
    std::thread::scope(|threads| {
        for (case, backend) in cases.flat_map(|case| [(case, "goroutines"), (case, "threads")]) {
            threads.spawn(move || check(case, backend));
        }
    });
}

fn check(&(name, _, mentions): &Case, backend: &str) {
    let mut command = support::this_program();
    command.env(CASE, name).env("GOSCHED_BACKEND", backend).stdin(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, start) = (command.spawn().unwrap(), Instant::now());
    let mut input = child.stdin.take();
    while child.try_wait().unwrap().is_none() {
        std::thread::sleep(ms(20));
        // A child that does not read its input may have gone.
        input.take_if(|_| start.elapsed() > LATER).map(|mut input| input.write_all(b"x"));
        if start.elapsed() > TIME_LIMIT / 2 {
            child.kill().unwrap();
        }
    }
    let output = child.wait_with_output().unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    let (status, heading) = if mentions.is_empty() { (0, "") } else { (2, "gosched: deadlock") };
    assert_eq!(output.status.code(), Some(status), "{name} on {backend}:\n{report}");
    assert!(report.starts_with(heading) && mentions.iter().all(|text| report.contains(text)), "{name}:\n{report}");
    println!("test {name} on {backend} ... ok, after {:.1?}", start.elapsed());
}
