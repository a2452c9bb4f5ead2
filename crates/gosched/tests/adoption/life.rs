//! From a thread's spawn to its end.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ffi::c_void;
use std::hint::black_box;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, mpsc};
use std::thread::{self, Builder};

use crate::support::{self, eventually, ms, procs};
use crate::{FEW_THREADS, adopted, as_on_real_threads, child, run_adopted};

fn stacks() -> usize {
    gosched::metrics::snapshot().runtimes.iter().map(|runtime| runtime.stacks).sum()
}

#[test]
fn each_of_many_threads_starts_fresh() {
    thread_local! {
        static CONSTANT: Cell<u32> = const { Cell::new(7) };
        static LAZY: RefCell<Vec<u32>> = RefCell::new(vec![1]);
    }
    static KEYS_DESTROYED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn destroy(_: *mut c_void) {
        KEYS_DESTROYED.fetch_add(1, SeqCst);
    }
    as_on_real_threads(|| {
        // glibc keeps the values of keys past the 32nd on the heap.
        let keys = [(); 40].map(|()| {
            let mut key = 0;
            assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(destroy)) }, 0);
            key
        });
        let use_locals = move || unsafe {
            assert_eq!(libc::__errno_location().replace(libc::EDOM), 0);
            assert_eq!((CONSTANT.replace(8), LAZY.replace(vec![2, 3])), (7, vec![1]));
            for key in keys {
                assert!(libc::pthread_getspecific(key).is_null());
                libc::pthread_setspecific(key, std::ptr::dangling());
            }
            thread::current().id()
        };
        let mut ids = HashSet::new();
        for _ in 0..2000 {
            assert!(ids.insert(thread::spawn(use_locals).join().unwrap()));
            assert_eq!(KEYS_DESTROYED.swap(0, SeqCst), keys.len());
        }
        assert!(stacks() < 100);
    });
}

#[test]
fn a_destructor_that_blocks_is_done_before_join_returns() {
    struct Slow(Arc<AtomicBool>);
    impl Drop for Slow {
        fn drop(&mut self) {
            thread::sleep(ms(5));
            thread::spawn(|| ()).join().unwrap();
            self.0.store(true, SeqCst);
        }
    }
    thread_local!(static SLOW: Cell<Option<Slow>> = const { Cell::new(None) });
    as_on_real_threads(|| {
        let is_done = Arc::new(AtomicBool::new(false));
        let slow = Slow(is_done.clone());
        thread::spawn(|| SLOW.set(Some(slow))).join().unwrap();
        assert!(is_done.load(SeqCst));
    });
}

#[cfg(panic = "unwind")]
#[test]
fn parking_panics_and_is_finished() {
    as_on_real_threads(|| {
        let is_released = Arc::new(AtomicBool::new(false));
        let seen = is_released.clone();
        let parked: thread::JoinHandle<()> = thread::spawn(move || {
            thread::park_timeout(ms(1));
            while !seen.load(SeqCst) {
                thread::park();
            }
            std::panic::resume_unwind(Box::new(42))
        });
        assert!(!parked.is_finished());
        is_released.store(true, SeqCst);
        parked.thread().unpark();
        eventually(|| parked.is_finished());
        assert_eq!(parked.join().unwrap_err().downcast_ref(), Some(&42));
    });
}

#[test]
fn twenty_thousand_scoped_threads_share_a_few_real_ones() {
    adopted(|| {
        let numbers = Vec::from_iter(0..if support::is_emulated() { 2000 } else { 20_000 });
        let everyone = &Barrier::new(numbers.len() + 1);
        let sum = AtomicUsize::new(0);
        thread::scope(|scope| {
            for number in &numbers {
                scope.spawn(|| {
                    everyone.wait();
                    sum.fetch_add(*number, SeqCst);
                });
            }
            assert!(support::threads() <= FEW_THREADS);
            everyone.wait();
        });
        assert_eq!(sum.into_inner(), numbers.iter().sum::<usize>());
    });
}

#[test]
fn stacks_go_back_whether_threads_are_detached_or_joined_late() {
    adopted(|| {
        let everyone = Arc::new(Barrier::new(600));
        let spawn = |_| {
            let everyone = everyone.clone();
            thread::spawn(move || _ = everyone.wait())
        };
        let kept = Vec::from_iter((0..300).map(spawn));
        (0..300).map(spawn).for_each(drop);
        eventually(|| stacks() == kept.len());
        // Long enough for the runtime to come to rest.
        thread::sleep(ms(2500));
        kept.into_iter().for_each(|thread| thread.join().unwrap());
        eventually(|| stacks() == 0);
    });
}

#[test]
fn stacks_are_as_large_as_was_asked() {
    fn descend(frames: usize) -> usize {
        let frame = black_box([0u8; 64 << 10]);
        if frames == 0 { 0 } else { descend(frames - 1) + 1 + usize::from(black_box(&frame)[0]) }
    }
    as_on_real_threads(|| {
        assert_eq!(Builder::new().stack_size(64 << 20).spawn(|| descend(300)).unwrap().join().unwrap(), 300);
        Builder::new().stack_size(1).spawn(|| thread::sleep(ms(1))).unwrap().join().unwrap();
        assert!(Builder::new().stack_size(1 << 60).spawn(|| ()).is_err());
    });
}

#[test]
fn a_spawn_fails_when_there_is_no_room_and_works_again_later() {
    if support::is_emulated() {
        return;
    }
    adopted(|| {
        thread::spawn(|| ()).join().unwrap();
        let bytes = (support::status("VmSize") << 10) as u64 + (1 << 30);
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }) }, 0);
        let gate = std::sync::RwLock::new(());
        for _ in 0..2 {
            thread::scope(|scope| {
                let closed = gate.write().unwrap();
                let mut threads = Vec::new();
                let error = loop {
                    match Builder::new().stack_size(16 << 20).spawn_scoped(scope, || drop(gate.read())) {
                        Ok(thread) => threads.push(thread),
                        Err(error) => break error,
                    }
                };
                drop(closed);
                assert_eq!(error.raw_os_error(), Some(libc::EAGAIN));
                assert!((8..64).contains(&threads.len()), "{} threads fitted", threads.len());
                threads.into_iter().for_each(|thread| thread.join().unwrap());
            });
        }
    });
}

#[test]
fn threads_that_spin_or_yield_let_others_run_on_one_p() {
    adopted(|| {
        procs(1).build().unwrap().run(|| {
            for wait in [std::hint::spin_loop, thread::yield_now] {
                let turn = &AtomicUsize::new(0);
                thread::scope(|scope| {
                    for own in (0..4).rev() {
                        scope.spawn(move || {
                            while turn.load(SeqCst) != own {
                                wait();
                            }
                            turn.store(own + 1, SeqCst);
                        });
                    }
                });
            }
        });
    });
}

#[test]
fn a_thread_and_its_handle_outlive_their_runtime() {
    adopted(|| {
        let before = support::threads();
        let runtime = procs(1).build().unwrap();
        let id = runtime.id();
        let (release, released) = mpsc::channel();
        let thread = runtime.run(|| thread::spawn(move || (released.recv(), gosched::Runtime::current().id())));
        drop(runtime);
        release.send(5).unwrap();
        eventually(|| thread.is_finished());
        thread::sleep(ms(50));
        assert_eq!(thread.join().unwrap(), (Ok(5), id));
        eventually(|| support::threads() <= before);
    });
}

#[test]
fn a_thread_runs_a_command_and_ends_the_process() {
    let output = run_adopted(|| {
        thread::spawn(thread::park);
        let exit = || {
            let output = Command::new("sh").args(["-c", "printf 12345"]).output().unwrap();
            std::process::exit(output.stdout.len() as i32)
        };
        let _: thread::Result<()> = thread::spawn(exit).join();
    });
    assert_eq!(output.status.code(), Some(5), "{}", output.stderr);
}

#[test]
fn a_forked_child_starts_real_threads() {
    adopted(|| {
        let fork = || unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::_exit(if crate::is_next_adopted() { 1 } else { 7 });
            }
            let mut status = 0;
            libc::waitpid(pid, &mut status, 0);
            libc::WEXITSTATUS(status)
        };
        assert_eq!(thread::spawn(fork).join().unwrap(), 7);
    });
}

/// Slots are built again in place, while dumps and the trimmer look at them.
#[test]
fn spawners_race_with_dumps_under_each_kind_of_guard() {
    for guards in ["auto", "gaps", "moving"] {
        let output = child().env("GOSCHED_GUARDS", guards).run(|| {
            gosched::adopt_threads();
            procs(2).time_slice(ms(1) / 10).build_default().unwrap();
            let churn = || {
                for number in 0..1500 {
                    thread::spawn(thread::yield_now);
                    let named = Builder::new().name(number.to_string());
                    assert_eq!(named.spawn(move || black_box([number; 1000])[999]).unwrap().join().unwrap(), number);
                }
            };
            let spawners =
                [thread::spawn(churn), thread::spawn(churn), gosched::with_os_threads(|| thread::spawn(churn))];
            while !spawners.iter().all(thread::JoinHandle::is_finished) {
                gosched::debug::dump();
            }
            spawners.into_iter().for_each(|spawner| spawner.join().unwrap());
        });
        output.assert_success();
    }
}
