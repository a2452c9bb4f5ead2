//! The program's own code, called by glibc while that holds a lock.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::{Duration, Instant};

use gosched::{Priority, chan, go, yield_now};

use crate::fixture::{Library, compile};
use crate::support::{Child, beside, isolated, ms, os_thread, procs};
use crate::{assert_shares_its_thread, in_slots};

/// Gives a goroutine every reason to stop.
fn wait_and_compute() {
    std::thread::sleep(ms(2));
    yield_now();
    assert!(chan::bounded::<()>(0).1.recv_timeout(ms(2)).is_err());
    let started = Instant::now();
    while started.elapsed() < ms(20) {
        for turn in 0..10_000 {
            std::hint::black_box(turn);
        }
    }
}

#[test]
fn nothing_else_runs_on_the_thread_of_a_dl_iterate_phdr_callback() {
    static INSIDE: AtomicI32 = AtomicI32::new(0);
    unsafe extern "C" fn visit(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        INSIDE.store(os_thread(), SeqCst);
        wait_and_compute();
        if INSIDE.swap(0, SeqCst) == os_thread() { 7 } else { 1 }
    }
    isolated(procs(1).time_slice(Duration::from_micros(200)), || {
        let intruded = AtomicBool::new(false);
        let look = || {
            let thread = os_thread();
            if INSIDE.load(SeqCst) == thread && os_thread() == thread {
                intruded.store(true, SeqCst);
            }
            yield_now();
        };
        let result =
            beside(2, Priority::Normal, look, || unsafe { libc::dl_iterate_phdr(Some(visit), std::ptr::null_mut()) });
        assert_eq!((result, intruded.into_inner()), (7, false));
        assert_shares_its_thread();
    });
}

/// Runs `call` on several goroutines at once, while the scheduler has slots to build and threads to start.
fn contend(call: impl Fn() + Sync) {
    procs(1).time_slice(Duration::from_micros(200)).build().unwrap().run(|| {
        gosched::scope(|s| {
            for _ in 0..4 {
                s.go(&call);
            }
            for slots in 1..20 {
                in_slots(10 * slots, |_| std::thread::sleep(ms(1)));
            }
        });
    });
}

#[test]
fn a_goroutine_may_stop_under_the_locks_that_the_scheduler_never_takes() {
    extern "C" fn callback() {
        wait_and_compute();
    }
    extern "C" fn write(_: *mut c_void, _: *const c_char, bytes: usize) -> isize {
        wait_and_compute();
        bytes as isize
    }
    #[repr(C)]
    struct CookieFunctions([*const (); 4]);
    unsafe extern "C" {
        fn fopencookie(cookie: *mut c_void, mode: *const c_char, functions: CookieFunctions) -> *mut libc::FILE;
        fn pthread_once(once: *mut c_int, callback: extern "C" fn()) -> c_int;
    }
    let path = compile("constructor.c", &[]);
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| unsafe {
        std::env::set_var("CALLBACK", (callback as *const () as usize).to_string());
        contend(|| Library::open(&path).close());

        let once = AtomicI32::new(0);
        contend(|| assert_eq!(pthread_once(once.as_ptr(), callback), 0));

        let none = std::ptr::null();
        let functions = CookieFunctions([none, write as *const (), none, none]);
        let file = fopencookie(std::ptr::null_mut(), c"w".as_ptr(), functions) as usize;
        contend(|| {
            assert!(libc::fputs(c"text".as_ptr(), file as *mut _) >= 0);
            assert_eq!(libc::fflush(std::ptr::null_mut()), 0);
        });
        assert_eq!(go(|| 1).join().unwrap(), 1);
    });
    output.assert_success();
}
