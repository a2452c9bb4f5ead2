//! C libraries: their thread-locals, and glibc's own locks.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Barrier, OnceLock};
use std::time::Duration;

use gosched::{Builder, chan, go, scope, sleep, yield_now};

use crate::fixture::{Library, compile};
use crate::in_slots;
use crate::support::{Child, isolated, ms, procs, run, threads};

type Bump = extern "C" fn() -> i64;

const TLS_MODELS: &[&[&str]] = &[
    &["-ftls-model=initial-exec"],
    &["-ftls-model=global-dynamic"],
    &["-ftls-model=local-dynamic"],
    #[cfg(target_arch = "x86_64")]
    &["-mtls-dialect=gnu2"],
];

fn count_from_the_start(bump: Bump) {
    for expected in 42..47 {
        assert_eq!(bump(), expected);
        yield_now();
    }
}

#[test]
fn a_library_loaded_later_has_fresh_thread_locals_in_parked_free_and_new_slots() {
    isolated(procs(4), || {
        // Each a second time, in the place that its first self has left dirty.
        for flags in TLS_MODELS.iter().flat_map(|flags| [flags, flags]) {
            in_slots(200, |_| ());
            let bump = OnceLock::new();
            let parked = Barrier::new(101);
            let done = Barrier::new(101);
            let library = scope(|s| {
                for _ in 0..100 {
                    s.go(|| (parked.wait(), count_from_the_start(*bump.wait()), done.wait()));
                }
                parked.wait();
                let library = Library::load("tls.c", flags);
                let bump = *bump.get_or_init(|| library.function::<Bump>(c"bump"));
                in_slots(400, |_| count_from_the_start(bump));
                done.wait();
                library
            });
            library.close();
        }
    });
}

#[test]
fn libraries_come_and_go_while_slots_are_built_and_freed() {
    isolated(procs(2), || {
        let path = compile("tls.c", TLS_MODELS[0]);
        let stop = AtomicBool::new(false);
        scope(|s| {
            s.go(|| {
                for _ in 0..crate::sized(60, 15) {
                    procs(1).build().unwrap().run(|| in_slots(100, |_| ()));
                }
                stop.store(true, SeqCst);
            });
            while !stop.load(SeqCst) {
                let library = Library::open(&path);
                count_from_the_start(library.function(c"bump"));
                library.close();
            }
        });
    });
}

#[test]
fn a_librarys_constructor_can_start_the_first_runtime() {
    static STARTED: OnceLock<gosched::JoinHandle<i32>> = OnceLock::new();
    extern "C" fn construct() {
        STARTED.get_or_init(|| go(|| 1));
    }
    let path = compile("constructor.c", &[]);
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        unsafe { std::env::set_var("CALLBACK", (construct as *const () as usize).to_string()) };
        Library::open(&path);
        crate::support::eventually(|| STARTED.wait().is_finished());
    });
    output.assert_success();
}

#[test]
fn dlerror_and_the_locale_belong_to_the_goroutine() {
    run(procs(2), || {
        in_slots(50, |index| unsafe {
            let missing = std::ffi::CString::new(format!("/no/library/{index}.so")).unwrap();
            let locale = libc::duplocale(libc::uselocale(std::ptr::null_mut()));
            let before = libc::uselocale(locale);
            assert!(libc::dlopen(missing.as_ptr(), libc::RTLD_NOW).is_null());
            yield_now();
            assert!(std::ffi::CStr::from_ptr(libc::dlerror()).to_bytes().starts_with(missing.as_bytes()));
            assert_eq!(libc::uselocale(before), locale);
            libc::freelocale(locale);
        });
    });
}

#[test]
fn a_library_with_per_cpu_data_is_told_that_a_goroutine_has_no_rseq() {
    let path = compile("rseq.c", &[]);
    let child = Child::new().env("GOSCHED_BACKEND", "goroutines").preload(&path);
    child
        .run(|| assert!(gosched::run(|| Library::open(&path).function::<extern "C" fn() -> i32>(c"rseq_cpu")()) < 0))
        .assert_success();
}

struct CMutex(std::cell::UnsafeCell<libc::pthread_mutex_t>);

unsafe impl Sync for CMutex {}

impl CMutex {
    fn with(configure: impl Fn(*mut libc::pthread_mutexattr_t) -> i32) -> Box<CMutex> {
        unsafe {
            let mutex = Box::new(CMutex(std::mem::zeroed()));
            let mut attributes = std::mem::zeroed();
            libc::pthread_mutexattr_init(&mut attributes);
            assert_eq!((configure(&mut attributes), libc::pthread_mutex_init(mutex.0.get(), &attributes)), (0, 0));
            mutex
        }
    }

    fn lock(&self) -> i32 {
        unsafe { libc::pthread_mutex_lock(self.0.get()) }
    }

    fn unlock(&self) -> i32 {
        unsafe { libc::pthread_mutex_unlock(self.0.get()) }
    }
}

#[test]
fn goroutines_that_wait_for_c_mutexes_hold_one_thread_for_each_mutex() {
    isolated(procs(2), || {
        let outer = [(); 3].map(|()| CMutex::with(|_| 0));
        let inner = CMutex::with(|_| 0);
        let turns = AtomicUsize::new(0);
        let most_threads = AtomicUsize::new(0);
        let take_turn = |index: usize| {
            assert_eq!((outer[index % 3].lock(), inner.lock()), (0, 0));
            let turn = turns.load(SeqCst);
            sleep(ms(1));
            most_threads.fetch_max(threads(), SeqCst);
            turns.store(turn + 1, SeqCst);
            assert_eq!((inner.unlock(), outer[index % 3].unlock()), (0, 0));
        };
        std::thread::scope(|s| {
            s.spawn(|| {
                for n in 0..100 {
                    take_turn(n);
                }
            });
            in_slots(500, take_turn);
        });
        assert_eq!(turns.load(SeqCst), 600);
        assert!(most_threads.load(SeqCst) < 30, "{most_threads:?} threads");
    });
}

#[test]
fn goroutines_on_one_p_sleep_holding_a_c_mutex_of_each_type() {
    run(procs(1), || {
        let kinds = [libc::PTHREAD_MUTEX_NORMAL, libc::PTHREAD_MUTEX_RECURSIVE, libc::PTHREAD_MUTEX_ERRORCHECK];
        for (kind, relocking) in kinds.into_iter().zip([None, Some(0), Some(libc::EDEADLK)]) {
            let mutex = CMutex::with(|attributes| unsafe { libc::pthread_mutexattr_settype(attributes, kind) });
            let turns = AtomicUsize::new(0);
            in_slots(100, |_| {
                assert_eq!(mutex.lock(), 0);
                let turn = turns.load(SeqCst);
                sleep(Duration::from_micros(200));
                if let Some(result) = relocking {
                    assert_eq!(mutex.lock(), result);
                    assert!(result != 0 || mutex.unlock() == 0);
                }
                turns.store(turn + 1, SeqCst);
                assert_eq!(mutex.unlock(), 0);
            });
            assert_eq!(turns.into_inner(), 100);
        }
    });
}

#[test]
fn pthread_once_runs_once_while_its_initialiser_waits_for_another_goroutine() {
    static mut ONCE: libc::pthread_once_t = libc::PTHREAD_ONCE_INIT;
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn initialise() {
        go(|| sleep(ms(30))).join().unwrap();
        RUNS.fetch_add(1, SeqCst);
    }
    run(procs(2), || {
        in_slots(1000, |_| {
            assert_eq!(unsafe { libc::pthread_once(&raw mut ONCE, initialise) }, 0);
            assert_eq!(RUNS.load(SeqCst), 1);
        });
    });
}

#[test]
fn mutexes_that_need_the_kernels_thread_id_work_on_an_os_thread() {
    run(procs(2), || {
        let robust = CMutex::with(|a| unsafe { libc::pthread_mutexattr_setrobust(a, libc::PTHREAD_MUTEX_ROBUST) });
        let robust = &*Box::leak(robust);
        assert_eq!(Builder::new().os_thread().go(|| robust.lock()).unwrap().join().unwrap(), 0);
        assert_eq!(Builder::new().os_thread().go(|| robust.lock()).unwrap().join().unwrap(), libc::EOWNERDEAD);

        let inheriting =
            CMutex::with(|a| unsafe { libc::pthread_mutexattr_setprotocol(a, libc::PTHREAD_PRIO_INHERIT) });
        let inheriting = &*Box::leak(inheriting);
        let (results, collected) = chan::unbounded();
        for results in [results.clone(), results.clone(), results] {
            let contend = move || results.send((inheriting.lock(), sleep(ms(5)), inheriting.unlock())).unwrap();
            Builder::new().os_thread().go(contend).unwrap();
        }
        assert_eq!(collected.iter().collect::<Vec<_>>(), [(0, (), 0); 3]);
    });
}
