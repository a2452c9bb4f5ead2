//! To other code, a goroutine is a thread.

use std::cell::Cell;
use std::io::Write;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Barrier, Mutex};
use std::thread;

use gosched::{go, scope, sleep, yield_now};

use crate::all;
use crate::support::{block_thread, isolated, ms, on_both_back_ends, os_thread, procs};

fn errno() -> *mut i32 {
    // SAFETY: it only computes an address.
    unsafe { libc::__errno_location() }
}

/// Goes on until the caller has changed OS threads.
fn migrate() {
    let before = os_thread();
    while os_thread() == before {
        go(|| gosched::blocking(|| block_thread(ms(1))));
        yield_now();
    }
}

#[test]
fn thread_locals_follow_a_goroutine_from_thread_to_thread() {
    thread_local!(static COUNT: Rc<Cell<usize>> = Rc::default());
    isolated(procs(4), || {
        let (migrations, all_alive) = (AtomicUsize::new(0), Barrier::new(1000));
        let mut ids = all(1000, |_| {
            let (count, id, errno_address) = (COUNT.with(Rc::clone), thread::current().id(), errno() as usize);
            let mut rounds = 0;
            count.set(0);
            while rounds < 100 || migrations.load(SeqCst) < 100 {
                let before = os_thread();
                COUNT.with(|count| count.set(count.get() + 1));
                yield_now();
                migrations.fetch_add(usize::from(os_thread() != before), SeqCst);
                rounds += 1;
            }
            assert_eq!((count.get(), Rc::strong_count(&count)), (rounds, 2));
            assert_eq!((thread::current().id(), errno() as usize), (id, errno_address));
            all_alive.wait();
            format!("{id:?}")
        });
        ids.sort();
        ids.dedup();
        assert_eq!(ids.len(), 1000);
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn one_goroutines_panic_is_not_anothers() {
    struct SleepsWhileUnwinding<'a>(&'a Barrier);
    impl Drop for SleepsWhileUnwinding<'_> {
        fn drop(&mut self) {
            self.0.wait();
            sleep(ms(1));
            self.0.wait();
            assert!(thread::panicking());
        }
    }
    on_both_back_ends(procs(1), || {
        let (meet, mutex) = (Barrier::new(2), Mutex::new(0));
        let guard = mutex.lock().unwrap();
        scope(|s| {
            let panicker = s.go(|| {
                let _sleeper = SleepsWhileUnwinding(&meet);
                panic!("only here");
            });
            meet.wait();
            assert!(!thread::panicking());
            drop(guard);
            meet.wait();
            assert!(panicker.join().is_err());
        });
        assert!(!mutex.is_poisoned());
    });
}

#[test]
fn the_stdout_lock_is_reentrant_for_its_holder_alone() {
    isolated(procs(2), || {
        let (rival_has_it, held) = (AtomicBool::new(false), std::io::stdout().lock());
        scope(|s| {
            s.go(|| (std::io::stdout().lock(), rival_has_it.store(true, SeqCst)).1);
            sleep(ms(5));
            migrate();
            std::io::stdout().lock().flush().unwrap();
            assert!(!rival_has_it.load(SeqCst));
            drop(held);
        });
        assert!(rival_has_it.load(SeqCst));
    });
}

#[test]
fn a_backtrace_reaches_the_goroutines_closure_and_stops_there() {
    #[inline(never)]
    fn capture_here() -> String {
        std::hint::black_box(std::backtrace::Backtrace::force_capture()).to_string()
    }
    #[inline(never)]
    fn on_a_grown_stack() -> String {
        std::hint::black_box(gosched::grow_stack(usize::MAX, 1 << 20, capture_here))
    }
    isolated(procs(1), || {
        let trace = go(on_a_grown_stack).join().unwrap();
        let names: Vec<_> = trace.lines().filter_map(|line| Some(line.split_once(": ")?.1)).collect();
        let position = |name| names.iter().position(|frame| frame.contains(name)).unwrap_or_else(|| panic!("{trace}"));
        assert!(position("capture_here") < position("on_a_grown_stack"), "{trace}");
        assert_eq!(position("stack_root"), names.len() - 1, "{trace}");
    });
}
