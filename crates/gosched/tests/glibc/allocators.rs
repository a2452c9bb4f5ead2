//! A `malloc` that a preloaded library has put in place of glibc's.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::path::PathBuf;
use std::time::Duration;

use gosched::{Priority, chan, go, scope, yield_now};

use crate::fixture::{Library, compile};
use crate::support::{Child, beside, eventually, is_child, ms, procs, threads};
use crate::{assert_shares_its_thread, in_slots};

fn strict_allocator() -> PathBuf {
    let library = compile("waits.c", &["-DWAIT=wait_in_library"]);
    // On aarch64 its atomic operations are in libgcc.
    compile("allocator.c", &[library.to_str().unwrap(), "-lgcc"])
}

#[test]
fn a_goroutine_never_stops_inside_the_allocator() {
    const DIRECTLY: c_int = 1;
    const THROUGH_A_LIBRARY: c_int = 2;
    const THROUGH_DLSYM: c_int = 3;
    let path = strict_allocator();
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").preload(&path).run(|| {
        let allocator = Library::open(&path);
        let plan: extern "C" fn(c_int, c_int) = allocator.function(c"wait_in_next_allocation");
        let other_entry: extern "C" fn(usize) -> *mut c_void = allocator.function(c"allocate");
        let allocate_and_yield = || {
            black_box(Box::new(1));
            yield_now();
        };
        let wait_in_every_way = || {
            for way in 0..5 {
                for route in [DIRECTLY, THROUGH_A_LIBRARY, THROUGH_DLSYM] {
                    plan(route, way);
                    black_box(Box::new(1));
                    plan(route, way);
                    unsafe { libc::free(black_box(libc::strdup(black_box(c"from libc".as_ptr()))).cast()) };
                }
                for route in [DIRECTLY, THROUGH_A_LIBRARY] {
                    plan(route, way);
                    unsafe { libc::free(other_entry(1)) };
                }
            }
        };
        procs(1).time_slice(Duration::from_micros(200)).build().unwrap().run(|| {
            beside(2, Priority::Normal, allocate_and_yield, wait_in_every_way);
            assert_shares_its_thread();
        });
    });
    output.assert_success();
}

#[test]
fn nothing_allocates_on_a_slot_after_its_destructors() {
    let path = strict_allocator();
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").preload(&path).run(|| {
        let registered: extern "C" fn() -> c_int = Library::open(&path).function(c"count_registered_threads");
        let before = (threads(), registered());
        procs(2).build().unwrap().run(|| in_slots(300, |_| ()));
        eventually(|| threads() == before.0);
        assert_eq!(registered(), before.1);
    });
    output.assert_success();
}

/// `.ci/hosts` names jemalloc, tcmalloc and heaptrack in GOSCHED_TEST_ALLOCATORS.
#[test]
fn busy_runtimes_come_and_go_under_each_allocator() {
    let others = std::env::var("GOSCHED_TEST_ALLOCATORS").unwrap_or_default();
    let mut allocators = vec![strict_allocator()];
    allocators.extend(others.split_whitespace().map(PathBuf::from));
    for path in allocators {
        let directory = if is_child() { None } else { Some(tempfile::tempdir().unwrap()) };
        let record = directory.as_ref().map(|directory| directory.path().join("record")).unwrap_or_default();
        let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env("ALLOCATOR", &path);
        let output = child.env("DUMP_HEAPTRACK_OUTPUT", record).preload(&path).run(|| {
            let expected = std::fs::canonicalize(std::env::var("ALLOCATOR").unwrap()).unwrap();
            assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains(expected.to_str().unwrap()));
            for _ in 0..3 {
                procs(2).time_slice(Duration::from_micros(100)).build().unwrap().run(allocate_busily);
                eventually(|| crate::support::threads_named("gosched-monitor").is_empty());
                // A new thread joins the allocator's lists, where no ended slot may have stayed.
                for _ in 0..20 {
                    std::thread::spawn(|| black_box(vec![1u8; 100])).join().unwrap();
                }
            }
        });
        assert!(output.status.success(), "under {path:?} the child ended with {}:\n{}", output.status, output.stderr);
    }
}

fn allocate_busily() {
    const BLOCKS: usize = 2000;
    let (sender, receiver) = chan::bounded::<Vec<u8>>(16);
    scope(|s| {
        for _ in 0..4 {
            let sender = sender.clone();
            s.go(move || {
                for index in 0..BLOCKS {
                    black_box(vec![0u8; index * 37]);
                    sender.send(vec![7; index]).unwrap();
                }
            });
        }
        s.go(|| in_slots(100, |_| std::thread::sleep(ms(1))));
        for _ in 0..4 * BLOCKS {
            let block = receiver.recv().unwrap();
            assert!(go(move || block.iter().all(|&byte| byte == 7)).join().unwrap());
        }
    });
}
