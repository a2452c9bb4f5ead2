//! `pin_thread`.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use gosched::{Priority, blocking, go, pin_thread, sleep, yield_now};

use crate::support::{block_thread, eventually, isolated, ms, on_both_back_ends, os_thread, procs};
use crate::{all, beside};

#[test]
fn a_pinned_goroutine_has_its_thread_to_itself_through_every_kind_of_wait() {
    on_both_back_ends(procs(2), || {
        let (outer, thread, others) = (pin_thread(), os_thread(), Mutex::new(HashSet::new()));
        drop(pin_thread());
        let note_thread = || (others.lock().unwrap().insert(os_thread()), yield_now()).1;
        let spin = || {
            let start = Instant::now();
            while start.elapsed() < ms(30) {}
        };
        beside(4, Priority::Normal, note_thread, || {
            let waits: [&dyn Fn(); 6] = [
                &yield_now,
                &|| sleep(ms(1)),
                &|| go(|| ()).join().unwrap(),
                &|| blocking(|| ()),
                &|| block_thread(ms(5)),
                &spin,
            ];
            for wait in waits.iter().cycle().take(18) {
                wait();
                assert_eq!(os_thread(), thread);
            }
        });
        assert!(!others.lock().unwrap().contains(&thread));
        drop(outer);
    });
}

#[test]
fn a_pinned_yield_loop_lets_others_run() {
    static RAN: AtomicBool = AtomicBool::new(false);
    on_both_back_ends(procs(1), || {
        let _pin = pin_thread();
        go(|| (sleep(ms(5)), RAN.store(true, SeqCst)));
        while !RAN.load(SeqCst) {
            yield_now();
        }
    });
}

#[test]
fn a_thread_is_shared_again_once_unpinned() {
    isolated(procs(1).time_slice(std::time::Duration::MAX), || {
        drop(pin_thread());
        eventually(|| go(os_thread).join().unwrap() == os_thread());
    });
}

#[test]
fn ending_while_pinned_ends_the_thread_and_what_was_done_to_it() {
    isolated(procs(1), || {
        let nice = || rustix::process::getpriority_process(None).unwrap();
        let usual = nice();
        let changed = go(move || {
            std::mem::forget(pin_thread());
            rustix::process::setpriority_process(None, usual + 1).unwrap();
            // Each of these needs a new thread.
            assert_eq!(all(5, |_| blocking(|| (block_thread(ms(20)), nice()).1)), [usual; 5]);
            assert_eq!(nice(), usual + 1);
            os_thread()
        });
        let thread = changed.join().unwrap();
        eventually(|| !Path::new(&format!("/proc/self/task/{thread}")).exists());
        assert_eq!(all(5, |_| nice()), [usual; 5]);
    });
}
