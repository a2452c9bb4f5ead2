//! Stack that is no longer in use goes back.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use gosched::sync::WaitGroup;
use gosched::{chan, go, scope};

use crate::stacks::{GUARDS, assert_guarded};
use crate::support::{Child, eventually, is_emulated, ms, procs, status, threads_named};

/// Runs `f` with each kind of guard, all at once, since most of its time is waiting.
fn with_each_guard(f: fn()) {
    let child = |guards| Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_GUARDS", guards);
    if crate::support::is_child() {
        child("auto").run(|| procs(2).build().unwrap().run(f));
    }
    std::thread::scope(|s| {
        for child in GUARDS.map(child) {
            s.spawn(|| child.output().assert_success());
        }
    });
}

/// Touches `BYTES` of stack, and returns the lowest address.
#[inline(never)]
fn go_deep<const BYTES: usize>() -> usize {
    black_box(&mut [1_u8; BYTES]).as_ptr().addr()
}

fn is_resident(address: usize) -> bool {
    let page = rustix::param::page_size();
    let mut state = 0;
    assert_eq!(unsafe { libc::mincore((address / page * page) as *mut c_void, page, &mut state) }, 0);
    state & 1 != 0
}

/// Parks until the pages that it has just touched have gone.
fn go_deep_and_wait_to_be_trimmed() {
    let far = go_deep::<{ 256 << 10 }>();
    let near = go_deep::<{ 24 << 10 }>();
    go(move || eventually(|| !is_resident(far) && !is_resident(near))).join().unwrap();
}

#[test]
fn a_parked_goroutine_gives_back_its_depth_and_keeps_its_frames_and_guard() {
    with_each_guard(|| {
        let frame = black_box([7_u8; 20_000]);
        go_deep_and_wait_to_be_trimmed();
        assert!(black_box(&frame).iter().all(|&byte| byte == 7));
        assert_guarded(crate::sandbox::own_stack().start);
    });
}

#[test]
fn so_does_one_that_is_parked_beneath_a_librarys_frames() {
    unsafe extern "C" fn compare(_: *const c_void, _: *const c_void) -> c_int {
        go_deep_and_wait_to_be_trimmed();
        0
    }
    // Before glibc 2.35, only the executable's frames can be followed.
    if !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr()) }.is_null() {
        with_each_guard(|| unsafe { libc::qsort([1_u8, 2].as_mut_ptr().cast(), 2, 1, Some(compare)) });
    }
}

#[test]
fn a_slot_in_constant_use_does_not_pass_its_depth_on() {
    with_each_guard(|| {
        thread_local!(static FAR: Cell<usize> = const { Cell::new(0) });
        crate::in_slots(20, |_| FAR.set(go_deep::<{ 256 << 10 }>()));
        // A slot that still has that thread-local has been trimmed, and not retired.
        let is_trimmed = AtomicBool::new(false);
        eventually(|| {
            crate::in_slots(20, |_| _ = is_trimmed.fetch_or(FAR.get() != 0 && !is_resident(FAR.get()), SeqCst));
            is_trimmed.load(SeqCst)
        });
    });
}

#[test]
fn frames_below_a_coroutine_on_the_goroutines_own_stack_are_left_alone() {
    extern "C" fn wait_until_others_are_trimmed() {
        // One after the other, so that a whole pass lies between.
        for _ in 0..2 {
            go(go_deep_and_wait_to_be_trimmed).join().unwrap();
        }
    }
    #[inline(never)]
    fn run_coroutine_on(stack: &mut [u8]) {
        let frame = black_box([7_u8; 100_000]);
        unsafe {
            let mut outer: libc::ucontext_t = std::mem::zeroed();
            let mut inner: libc::ucontext_t = std::mem::zeroed();
            libc::getcontext(&mut inner);
            inner.uc_stack = libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() };
            inner.uc_link = &raw mut outer;
            libc::makecontext(&mut inner, wait_until_others_are_trimmed, 0);
            libc::swapcontext(&raw mut outer, &inner);
        }
        assert!(black_box(&frame).iter().all(|&byte| byte == 7));
    }
    let child = Child::new().env("GOSCHED_BACKEND", "goroutines");
    child.run(|| procs(2).build().unwrap().run(|| run_coroutine_on(&mut [0; 128 << 10]))).assert_success();
}

#[test]
fn an_idle_process_stops_sweeping() {
    static FAR: AtomicUsize = AtomicUsize::new(0);
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        let runtime = procs(1).build().unwrap();
        let (_never, parked) = chan::bounded::<()>(0);
        runtime.go(move || {
            FAR.store(go_deep::<{ 256 << 10 }>(), SeqCst);
            parked.recv()
        });
        eventually(|| FAR.load(SeqCst) != 0 && !is_resident(FAR.load(SeqCst)));
        let path = format!("/proc/self/task/{}/status", threads_named("gosched-steward")[0]);
        let switches = || {
            let status = std::fs::read_to_string(&path).unwrap();
            status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
        };
        eventually(|| {
            let before = switches();
            std::thread::sleep(ms(2200));
            switches() == before
        });
    });
    output.assert_success();
}

#[test]
fn page_tables_go_with_their_stacks_though_a_few_goroutines_live_on() {
    const GOROUTINES: usize = 2000;
    // The emulator's own page tables are counted too.
    if is_emulated() {
        return;
    }
    with_each_guard(|| {
        let before = status("VmPTE");
        let (end_most, most) = chan::bounded::<()>(0);
        let (end_rest, rest) = chan::bounded::<()>(0);
        let started = WaitGroup::new();
        started.add(GOROUTINES as _);
        scope(|s| {
            for index in 0..GOROUTINES {
                let gate = if index % 50 == 0 { &rest } else { &most };
                let started = &started;
                s.go(move || {
                    started.done();
                    gate.recv().unwrap_err();
                });
            }
            started.wait();
            let peak = status("VmPTE") - before;
            drop(end_most);
            eventually(|| status("VmPTE") < before + peak / 5);
            // The places that were cleared can be used again.
            crate::in_slots(GOROUTINES, |_| assert_guarded(crate::sandbox::own_stack().start));
            drop(end_rest);
        });
    });
}
