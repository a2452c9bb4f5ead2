//! Every way in which a run can go wrong ends in a message, and harms nothing else.

use std::fs::File;
use std::io::Read;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread::{self, sleep};
use std::time::Duration;

use gosched::{chan, go, select, sim};

use crate::support::{self, Child, ms};
use crate::{HOUR, SECOND, assert_says, failure};

#[inline(never)]
fn wait_for_ever() {
    _ = chan::never::<()>().recv();
}

#[test]
fn a_stuck_simulation_is_a_deadlock_whatever_it_waits_on() {
    let waits: [fn(); 7] = [
        wait_for_ever,
        || go(wait_for_ever).join().unwrap(),
        || drop(Condvar::new().wait(Mutex::new(()).lock().unwrap())),
        || _ = mpsc::channel::<()>().1.recv(),
        || parking_lot::Condvar::new().wait(&mut parking_lot::Mutex::new(()).lock()),
        || gosched::block_on(std::future::pending()),
        thread::park,
    ];
    for wait in waits {
        assert_says(&failure(|| sim::run(3, move || (sleep(HOUR), wait()))), "with seed 3: deadlock");
    }
}

#[test]
fn a_failure_shows_its_own_goroutines_and_then_nothing_does() {
    #[inline(never)]
    fn take_the_lock(lock: &Mutex<()>) {
        drop(lock.lock());
    }
    let (_open, closed) = chan::bounded::<()>(0);
    gosched::Builder::new().name("bystander").go(move || closed.recv()).unwrap();
    let message = failure(|| {
        sim::run(0, || {
            let lock = Arc::new(Mutex::new(()));
            let (_held, theirs) = (lock.lock(), lock.clone());
            gosched::Builder::new().name("left behind").go(move || take_the_lock(&theirs)).unwrap();
            sleep(HOUR);
            wait_for_ever();
        })
    });
    for words in ["2 goroutines", "\"left behind\" [futex, 60 minutes]", "take_the_lock", "wait_for_ever", file!()] {
        assert_says(&message, words);
    }
    assert!(!message.contains("bystander"), "{message}");
    assert!(!gosched::debug::dump().to_string().contains("left behind"));
}

#[test]
fn goroutines_that_outlast_the_closure_run_on_and_must_end() {
    let ended = Arc::new(AtomicU32::new(0));
    let count = ended.clone();
    sim::explore(0..20, move || {
        let ((_tx, rx), count) = (chan::bounded::<()>(0), count.clone());
        go(move || (rx.recv(), gosched::yield_now(), count.fetch_add(1, SeqCst)));
    });
    assert_eq!(ended.load(SeqCst), 20);
    assert_says(&failure(|| sim::run(0, || drop(go(wait_for_ever)))), "leak");
    let ticking = || (go(|| chan::tick(SECOND).iter().count()), sleep(HOUR)).1;
    assert_says(&failure(|| sim::run(0, ticking)), "leak");
}

#[test]
fn the_closures_panic_reaches_the_caller_as_it_was() {
    let payload = std::panic::catch_unwind(|| {
        sim::run(0, || {
            go(wait_for_ever);
            std::panic::panic_any(42u8)
        })
    });
    assert_eq!(payload.err().unwrap().downcast_ref(), Some(&42u8));
}

#[test]
fn a_panic_fails_the_run_unless_somebody_joins_it() {
    for seed in 0..8 {
        let message = failure(|| sim::run(seed, || drop(go(|| panic!("unheard")))));
        assert_says(&message, "nobody joined it: unheard");
    }
    sim::explore(0..4, || assert!(go(|| panic!("heard")).join().is_err()));
    sim::explore(0..4, || drop(failure(|| gosched::scope(|scope| drop(scope.go(|| panic!("raised")))))));
}

#[gosched::test(sim)]
#[should_panic(expected = "with seed 0 ")]
fn the_attribute_names_the_seed() {
    wait_for_ever();
}

#[test]
fn an_error_that_a_test_returns_fails_it() {
    assert_says(&failure(|| sim::__test((5, false), || "x".parse::<u8>().map(drop))), "returned a failure");
}

#[test]
fn a_run_that_never_ends_is_stopped() {
    let endless: [fn(); 2] = [
        || {
            let sleeper = go(|| sleep(SECOND));
            while !sleeper.is_finished() {
                thread::yield_now();
            }
        },
        || (go(|| chan::tick(SECOND).iter().count()), wait_for_ever()).1,
    ];
    for f in endless {
        assert_says(&failure(|| sim::Builder::new().max_steps(10_000).run(0, f)), "it does not end");
    }
}

#[test]
fn a_loop_that_never_yields_is_named_and_stops_at_its_next_scheduling_point() {
    static STAGE: AtomicU32 = AtomicU32::new(0);
    #[inline(never)]
    fn spin() {
        while STAGE.compare_exchange(1, 2, SeqCst, SeqCst).is_err() {}
        gosched::yield_now();
        STAGE.store(3, SeqCst);
    }
    let message = failure(|| sim::Builder::new().patience(ms(100)).run(0, spin));
    assert_says(&message, "never yields");
    assert_says(&message, "a_loop_that_never_yields");
    STAGE.store(1, SeqCst);
    support::eventually(|| STAGE.load(SeqCst) > 1);
    sim::explore(0..100, || sleep(HOUR));
    assert_eq!(STAGE.load(SeqCst), 2);
}

#[test]
fn a_call_that_blocks_the_thread_is_named() {
    let message = failure(|| sim::Builder::new().patience(ms(100)).run(0, || support::block_thread(HOUR)));
    assert_says(&message, "has blocked its thread");
}

#[test]
fn real_threads_and_other_runtimes_are_refused() {
    let real = || gosched::with_os_threads(|| drop(thread::spawn(|| ())));
    assert_says(&failure(|| sim::run(0, real)), "start an OS thread");
    assert_says(&failure(|| sim::run(0, || gosched::Builder::new().os_thread().go(|| ()).is_ok())), "an OS thread");
    let other = support::procs(1).build().unwrap();
    assert_says(&failure(|| sim::run(0, move || other.run(|| ()))), "on another runtime");
}

#[test]
fn a_wake_up_from_outside_fails_the_run() {
    static WAITING: AtomicBool = AtomicBool::new(false);
    let shared = Arc::new((Mutex::new(()), Condvar::new()));
    let theirs = shared.clone();
    let outsider = thread::spawn(move || {
        support::eventually(|| WAITING.load(SeqCst));
        theirs.1.notify_one();
        WAITING.store(false, SeqCst);
    });
    let wait = move || {
        go(move || drop(shared.1.wait(shared.0.lock().unwrap())));
        sim::settle();
        WAITING.store(true, SeqCst);
        while WAITING.load(SeqCst) {
            support::block_thread(ms(1));
        }
    };
    assert_says(&failure(|| sim::run(0, wait)), "woken from outside");
    outsider.join().unwrap();
}

#[test]
fn its_channels_are_its_own_until_it_ends() {
    let (hand_over, handed) = chan::unbounded::<chan::Sender<()>>();
    let outsider = thread::spawn(move || handed.recv().unwrap().send(()));
    let share = move || {
        let (tx, rx) = chan::unbounded();
        hand_over.send(tx).unwrap();
        while rx.try_recv().is_err() {
            support::block_thread(ms(1));
        }
    };
    assert_says(&failure(|| sim::run(0, share)), "used outside it");
    outsider.join().unwrap().unwrap();

    let (tx, rx) = sim::run(0, chan::unbounded);
    tx.send(1).unwrap();
    sim::run(0, move || tx.send(2).unwrap());
    assert!(rx.iter().eq([1, 2]));
}

#[test]
fn real_io_is_refused_even_if_it_would_not_block() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let _waiting = TcpStream::connect(address).unwrap();
    let (unbound, (socket, _peer)) = (UdpSocket::bind("127.0.0.1:0").unwrap(), UnixDatagram::pair().unwrap());
    let mut pipe = std::io::pipe().unwrap().0;
    type Attempt = Box<dyn FnOnce() + Send>;
    let attempts: [(&str, Attempt); 6] = [
        ("accept4", Box::new(move || drop(listener.accept()))),
        ("connect", Box::new(move || drop(unbound.connect(address)))),
        ("write", Box::new(move || drop(socket.send(b"x")))),
        ("read", Box::new(move || drop(pipe.read(&mut [0])))),
        ("read", Box::new(|| drop(File::open("/dev/urandom").unwrap().read(&mut [0])))),
        ("wait", Box::new(|| drop(std::process::Command::new("true").status()))),
    ];
    for (function, attempt) in attempts {
        assert_says(&failure(|| sim::run(0, attempt)), &format!("tried real I/O (`{function}"));
    }
}

#[gosched::test(sim, seeds = 2)]
fn files_can_be_used() -> std::io::Result<()> {
    std::fs::write("/dev/null", "nothing")?;
    assert_says(&std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"))?, "[package]");
    Ok(())
}

#[test]
fn abandoned_goroutines_take_nothing_from_the_living() {
    let (tx, rx) = chan::bounded(0);
    let (plain, selected) = (rx.clone(), rx.clone());
    let stuck = move || {
        go(move || plain.recv());
        select! { recv(selected) -> _ => {}, recv(chan::never::<()>()) -> _ => {} }
    };
    assert_says(&failure(|| sim::run(0, stuck)), "deadlock");
    assert!(tx.try_send(1).is_err());
    let live = move || (go(move || tx.send(2).unwrap()), rx.recv(), sleep(SECOND), gosched::num_goroutines());
    assert!(matches!(sim::run(0, live), (_, Ok(2), (), 1)));
}

#[test]
fn the_deadlock_detector_leaves_a_simulations_cycle_alone() {
    static GO_ON: AtomicBool = AtomicBool::new(false);
    let relock = || {
        let lock = gosched::sync::Mutex::new(());
        let _held = lock.lock();
        drop(lock.lock());
    };
    let check = move || {
        // The detector's verdict on a real cycle shows that it has looked while the simulated one was there.
        let real = thread::spawn(move || {
            support::eventually(|| GO_ON.load(SeqCst));
            assert!(go(relock).join().unwrap_err().is::<gosched::Deadlock>());
        });
        let stuck = move || {
            gosched::Builder::new().name("simulated").go(relock).unwrap();
            sim::settle();
            GO_ON.store(true, SeqCst);
            while !real.is_finished() {
                support::block_thread(ms(1));
                gosched::preempt_point();
            }
        };
        assert_says(&failure(|| sim::run(0, stuck)), "leak");
    };
    let output = Child::new().run(check).assert_success();
    assert_eq!(output.stderr.matches("\"simulated\"").count(), 1, "{}", output.stderr);
}

#[test]
fn failures_leave_no_threads_behind() {
    let check = || {
        let fail = || drop(failure(|| sim::run(0, wait_for_ever)));
        fail();
        let threads = support::threads();
        (0..20).for_each(|_| fail());
        assert_eq!(support::threads(), threads);
    };
    Child::new().env("RUST_BACKTRACE", "0").run(check).assert_success();
}

#[test]
fn misuse_is_refused() {
    assert_says(&failure(sim::settle), "for the goroutines of a simulation");
    assert_says(&failure(|| sim::run(0, || sim::run(0, || ()))), "cannot start another");
    assert_says(&failure(|| sim::explore(0..0, || ())), "no seeds");
}

#[test]
fn the_thread_back_end_says_that_it_cannot_simulate() {
    let child = Child::new().env("GOSCHED_BACKEND", "threads").run(|| sim::run(0, || sleep(Duration::ZERO)));
    assert!(!child.status.success());
    assert_says(&child.stderr, "needs the goroutine back end");
}

#[test]
fn a_simulations_runtime_takes_no_goroutine_from_outside() {
    let runtime = sim::run(1, || gosched::Runtime::current().go(gosched::Runtime::current).join().unwrap());
    let error = gosched::Builder::new().go_on(&runtime, || ()).unwrap_err();
    assert!(error.to_string().contains("only inside that simulation"), "{error}");
}
