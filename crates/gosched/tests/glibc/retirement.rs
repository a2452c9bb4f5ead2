//! The end of a slot, which is like the exit of a thread.

use std::ffi::c_void;
use std::net::ToSocketAddrs;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use gosched::{go, scope};

use crate::fixture::{Library, compile};
use crate::support::{Child, eventually, memory, ms, procs, status, threads};
use crate::{in_slots, sized};

/// Runs `f` in `slots` slots of a new runtime, and waits until that has gone.
fn use_and_retire(slots: usize, f: impl Fn(usize) + Sync) {
    let before = threads();
    procs(2).build().unwrap().run(|| in_slots(slots, &f));
    eventually(|| threads() <= before);
}

#[test]
fn destructors_run_once_for_each_slot_and_may_block_spawn_and_set_keys_again() {
    static LOCALS: AtomicUsize = AtomicUsize::new(0);
    static VALUES: AtomicUsize = AtomicUsize::new(0);
    static KEYS: OnceLock<Vec<libc::pthread_key_t>> = OnceLock::new();
    struct Local;
    impl Drop for Local {
        fn drop(&mut self) {
            std::thread::sleep(ms(20));
            LOCALS.fetch_add(go(|| 1).join().unwrap(), SeqCst);
            assert!(threads() < 100, "a destructor's wait held a thread");
        }
    }
    thread_local!(static LOCAL: Local = const { Local });
    unsafe extern "C" fn destroy(rounds_left: *mut c_void) {
        std::thread::sleep(ms(1));
        VALUES.fetch_add(1, SeqCst);
        unsafe { libc::pthread_setspecific(KEYS.wait()[0], rounds_left.wrapping_byte_sub(1)) };
    }
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        let create = |mut key| {
            unsafe { libc::pthread_key_create(&mut key, Some(destroy)) };
            key
        };
        // glibc keeps the values of all but the first 32 keys on the heap.
        let keys = KEYS.get_or_init(|| (0..40).map(create).collect());
        use_and_retire(300, |_| {
            LOCAL.with(|_| ());
            unsafe { libc::pthread_setspecific(keys[39], 3 as *const c_void) };
        });
        assert_eq!((LOCALS.load(SeqCst), VALUES.load(SeqCst)), (300, 900));
    });
    output.assert_success();
}

#[test]
fn a_retired_slot_leaks_nothing_whatever_it_used() {
    const SLOTS: usize = 500;
    // With no caches, `mallinfo` is exact.
    let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    let output = child.run(|| {
        let touch: extern "C" fn() = Library::load("tls.c", &["-DBYTES=4096"]).function(c"touch");
        let create = |mut key| {
            unsafe { libc::pthread_key_create(&mut key, None) };
            key
        };
        let late_key = (0..40).map(create).max().unwrap();
        let one_at_a_time = std::sync::Mutex::new(());
        let round = || {
            use_and_retire(SLOTS, |_| unsafe {
                let _turn = one_at_a_time.lock();
                assert!(("localhost", 80).to_socket_addrs().unwrap().next().is_some());
                assert!(libc::dlsym(libc::RTLD_DEFAULT, c"no such symbol".as_ptr()).is_null());
                assert!(!libc::strerror(-1).is_null() && !libc::strsignal(libc::SIGRTMIN()).is_null());
                libc::pthread_setspecific(late_key, c"".as_ptr().cast());
                assert_eq!(libc::getrandom([0u8; 8].as_mut_ptr().cast(), 8, 0), 8);
                drop((std::thread::current(), touch()));
            });
            // `getrandom` keeps its state in pages that a fork wipes.
            let mappings = std::fs::read_to_string("/proc/self/smaps").unwrap();
            let wiped = mappings.split("\nSize:").filter(|mapping| mapping.contains(" wf "));
            let wiped: usize =
                wiped.map(|mapping| mapping.split_whitespace().next().unwrap().parse::<usize>().unwrap()).sum();
            drop(mappings);
            [unsafe { libc::mallinfo() }.uordblks as usize, wiped << 10, status("VmData") << 10]
        };
        let [_, early, _, _, _, late] = std::array::from_fn(|_| round());
        // The least that a slot could leak is 32 bytes of heap, 128 of that state, or its stack.
        let growth: Vec<_> =
            late.iter().zip(early).map(|(late, early)| late.saturating_sub(early) / (4 * SLOTS)).collect();
        assert!(growth[0] < 16 && growth[1] < 16 && growth[2] < 16 << 10, "bytes for each slot: {growth:?}");
    });
    output.assert_success();
}

#[test]
fn churn_keeps_memory_flat_and_a_spikes_memory_goes_back() {
    const SPIKE: usize = sized(100_000, 20_000);
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        let touch: extern "C" fn() = Library::load("tls.c", &["-DBYTES=65536"]).function(c"touch");
        procs(2).build().unwrap().run(|| {
            let churn = |thousands| {
                for _ in 0..thousands {
                    scope(|s| {
                        for _ in 0..1000 {
                            drop(s.go(|| touch()));
                        }
                    });
                }
            };
            churn(10);
            let settled = memory();
            churn(sized(1000, 100));
            assert!(memory() < settled + (32 << 20), "from {settled} to {}", memory());
            in_slots(SPIKE, |_| ());
            assert!(memory() > settled + SPIKE * 3000);
            // `malloc` keeps what it likes of each slot's small table.
            eventually(|| {
                (unsafe { libc::malloc_trim(0) }, std::thread::sleep(ms(100)), memory()).2 < settled + (32 << 20)
            });
        });
    });
    output.assert_success();
}

#[test]
fn large_static_thread_locals_leave_the_whole_stack_and_go_back_too() {
    let path = compile("tls.c", &["-DBYTES=65536", "-ftls-model=initial-exec"]);
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").preload(&path).run(|| {
        let touch = Library::open(&path).function::<extern "C" fn() -> usize>(c"touch");
        let round = || {
            use_and_retire(600, |_| {
                let stack = crate::sandbox::own_stack();
                assert!(stack.len() >= 1 << 20 && touch() >= stack.end);
            });
        };
        // An emulator grows once, as it first runs the code and sees the addresses. A leak grows with every round.
        round();
        let before = memory();
        round();
        assert!(memory() < before + (16 << 20), "from {before} to {}", memory());
    });
    output.assert_success();
}
