//! Starting, joining and scoping.

use std::panic::catch_unwind;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use gosched::{Builder, Runtime, block_on, chan, go, grow_stack, num_goroutines, scope, sleep};

use crate::support::{eventually, limited, ms, on_both_back_ends, procs};

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn join_returns_the_value_or_the_panic() {
    on_both_back_ends(procs(2), || {
        assert_eq!(go(|| "value".to_owned()).join().unwrap(), "value");
        let panic = go(|| std::panic::panic_any(7u8)).join().unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&7u8));
    });
}

#[test]
fn ids_are_distinct_and_agree_with_the_handle() {
    assert_eq!(gosched::id(), None);
    on_both_back_ends(procs(2), || {
        let handles: Vec<_> = (0..600).map(|_| go(gosched::id)).collect();
        let mut ids: Vec<_> = handles.iter().map(|handle| Some(handle.id())).collect();
        assert!(handles.into_iter().map(|handle| handle.join().unwrap()).eq(ids.iter().copied()));
        ids.push(gosched::id());
        ids.sort();
        ids.dedup();
        assert_eq!(ids.len(), 601);
    });
}

#[test]
fn closures_and_results_are_dropped_once_whoever_lets_go_last() {
    on_both_back_ends(procs(2), || {
        let token = Arc::new(());
        for round in 0..500 {
            let (captured, returned) = (token.clone(), token.clone());
            let handle = go(move || (drop(captured), returned));
            match round % 3 {
                0 => drop(handle.join().unwrap()),
                1 => eventually(|| handle.is_finished()),
                _ => {}
            }
        }
        eventually(|| Arc::strong_count(&token) == 1);
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_panic_while_dropping_an_unwanted_result_harms_nobody() {
    struct Bomb(chan::Sender<()>);
    impl Drop for Bomb {
        fn drop(&mut self) {
            self.0.send(()).unwrap();
            panic!("in a destructor");
        }
    }
    on_both_back_ends(procs(1), || {
        let ((start, started), (dropped, drops)) = (chan::bounded::<()>(0), chan::unbounded());
        drop(go(move || (started.recv(), Bomb(dropped))));
        drop(start);
        drops.recv().unwrap();
        assert_eq!(go(|| 1).join().unwrap(), 1);
    });
}

#[test]
fn the_count_of_goroutines_is_exact_when_they_stand_still() {
    on_both_back_ends(procs(2), || {
        let barrier = Arc::new(Barrier::new(101));
        let waiting: Vec<_> = (0..100).map(|_| barrier.clone()).map(|barrier| go(move || barrier.wait())).collect();
        assert_eq!(num_goroutines(), 101);
        barrier.wait();
        waiting.into_iter().for_each(|handle| _ = handle.join().unwrap());
        assert_eq!(num_goroutines(), 1);
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_scope_waits_for_all_its_goroutines_however_they_are_left() {
    on_both_back_ends(procs(2), || {
        let count = AtomicUsize::new(0);
        let slow = || (sleep(ms(20)), count.fetch_add(1, SeqCst));
        scope(|s| {
            std::mem::forget(s.go(slow));
            s.go(move || _ = s.go(slow));
            Builder::new().name("named").go_scoped(s, slow).unwrap();
        });
        assert_eq!(count.load(SeqCst), 3);
        let panics = || {
            scope(|s| {
                s.go(slow);
                panic!("in the scope's own closure")
            })
        };
        assert!(catch_unwind(panics).is_err());
        assert_eq!(count.load(SeqCst), 4);
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_scope_panics_only_for_a_panic_that_nobody_joined() {
    on_both_back_ends(procs(2), || {
        assert!(scope(|s| s.go(|| panic!("joined")).join().is_err()));
        assert!(catch_unwind(|| scope(|s| _ = s.go(|| panic!("not joined")))).is_err());
    });
}

#[test]
fn a_scope_outlasts_the_destructors_of_its_results() {
    struct Late<'a>(&'a AtomicBool);
    impl Drop for Late<'_> {
        fn drop(&mut self) {
            sleep(ms(20));
            self.0.store(true, SeqCst);
        }
    }
    on_both_back_ends(procs(2), || {
        let dropped = AtomicBool::new(false);
        scope(|s| _ = s.go(|| (sleep(ms(5)), Late(&dropped))));
        assert!(dropped.load(SeqCst));
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn plain_threads_spawn_join_and_borrow() {
    limited(|| {
        let text = String::from("borrowed");
        assert_eq!(gosched::run(|| text.len()), 8);
        assert_eq!(scope(|s| s.go(|| text.len()).join().unwrap()), 8);
        assert_eq!(go(|| gosched::run(|| 3)).join().unwrap(), 3);
        assert!(catch_unwind(|| gosched::run(|| panic!("resumed in the caller"))).is_err());
    });
}

#[test]
fn goroutines_of_different_runtimes_wake_each_other() {
    limited(|| {
        let (one, two) = (procs(1).build().unwrap(), procs(3).build().unwrap());
        let ((ping, pinged), (pong, ponged)) = (chan::bounded(0), chan::bounded(0));
        two.go(move || pinged.iter().for_each(|n: usize| pong.send(n + go(gosched::procs).join().unwrap()).unwrap()));
        drop(two);
        let sum = one.run(|| (0..1000).map(|n| (ping.send(n), ponged.recv().unwrap()).1).sum::<usize>());
        assert_eq!(sum, 499_500 + 3000);
    });
}

#[test]
fn an_os_thread_goroutine_has_a_real_thread_and_its_spawners_runtime() {
    on_both_back_ends(procs(3), || {
        let own_thread = Builder::new().name("real\0").os_thread().go(|| {
            let before = crate::support::os_thread();
            sleep(ms(5));
            assert_eq!(crate::support::os_thread(), before);
            (thread::current().name().map(str::to_owned), gosched::id().is_some(), go(gosched::procs).join().unwrap())
        });
        assert_eq!(own_thread.unwrap().join().unwrap(), (Some("real\\0".into()), true, 3));
    });
}

fn use_stack(bytes: usize) -> usize {
    let frame = std::hint::black_box([1u8; 4096]);
    if bytes <= frame.len() { 1 } else { use_stack(bytes - frame.len()) + usize::from(std::hint::black_box(&frame)[7]) }
}

#[test]
fn stacks_are_as_large_as_asked_for() {
    on_both_back_ends(procs(1), || {
        assert_eq!(use_stack(3 << 20), 768);
        assert_eq!(Builder::new().stack_size(40 << 20).go(|| use_stack(16 << 20)).unwrap().join().unwrap(), 4096);
        assert_eq!(Builder::new().stack_size(0).go(|| 1).unwrap().join().unwrap(), 1);
        let refused = Builder::new().stack_size(usize::MAX).go(|| ()).unwrap_err();
        assert!(refused.to_string().contains("at most 4 GiB"), "{refused}");
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_grown_stack_parks_and_unwinds() {
    fn descend(depth: usize, at_bottom: fn()) -> usize {
        grow_stack(
            32 << 10,
            1 << 20,
            || if depth == 0 { (at_bottom(), 0).1 } else { descend(depth - 1, at_bottom) + 1 },
        )
    }
    on_both_back_ends(procs(2).stack_size(64 << 10), || {
        assert_eq!(go(|| descend(100_000, || sleep(ms(1)))).join().unwrap(), 100_000);
        assert!(go(|| descend(10_000, || panic!("from deep down"))).join().is_err());
        assert_eq!(thread::spawn(|| descend(100_000, || ())).join().unwrap(), 100_000);
    });
}

#[test]
fn handles_can_be_awaited_and_abandoned_mid_await() {
    on_both_back_ends(procs(2), || {
        assert_eq!(block_on(async { go(|| (sleep(ms(5)), 1).1).await.unwrap() + go(|| 2).await.unwrap() }), 3);
        let gate = Arc::new(Mutex::new(()));
        let (closed, inner) = (gate.lock().unwrap(), gate.clone());
        let mut handle = go(move || drop(inner.lock()));
        let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
        assert!(std::pin::Pin::new(&mut handle).poll(context).is_pending());
        drop(closed);
        handle.join().unwrap();
    });
}

#[test]
fn settings_out_of_bounds_are_refused_by_name() {
    let builder = Runtime::builder;
    for (settings, name) in [
        (builder().procs(0), "`procs` is 0"),
        (builder().procs(1 << 20), "from 1 to 4096"),
        (builder().stack_size(100), "`stack_size` is 100"),
        (builder().time_slice(ms(0)), "`time_slice`"),
        (builder().max_threads(0), "`max_threads`"),
    ] {
        let error = settings.build().unwrap_err();
        assert!(error.kind() == std::io::ErrorKind::InvalidInput && error.to_string().contains(name), "{error}");
    }
}
