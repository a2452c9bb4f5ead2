//! Deadlocks beneath frames that cannot unwind.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::Barrier;

use gosched::sync::{Mutex, RwLock, WaitGroup};
use gosched::{Builder, Deadlock, go, grow_stack, scope};

use crate::reports_of;
use crate::support::procs;

/// Two locks that two callers take in opposite orders.
struct Crossing {
    locks: [Mutex<()>; 2],
    both_hold: Barrier,
}

impl Crossing {
    fn new() -> &'static Crossing {
        Box::leak(Box::new(Crossing { locks: Default::default(), both_hold: Barrier::new(2) }))
    }

    #[inline(always)]
    fn cross_from(&self, side: usize) {
        let _held = self.locks[side].lock();
        self.both_hold.wait();
        drop(self.locks[1 - side].lock());
    }
}

#[inline(never)]
fn cross(crossing: &Crossing) {
    crossing.cross_from(0);
}

#[inline(never)]
extern "C" fn with_nothing_to_drop(crossing: &Crossing) {
    cross(crossing);
}

#[inline(never)]
extern "C" fn with_a_guard(crossing: &Crossing) {
    crossing.cross_from(0);
}

#[inline(always)]
extern "C" fn inlined(crossing: &Crossing) {
    crossing.cross_from(0);
}

extern "C" fn round_a_scope(crossing: &Crossing) {
    scope(|_| cross(crossing));
}

extern "C" fn round_a_segment(crossing: &Crossing) {
    grow_stack(usize::MAX, 256 << 10, || cross(crossing));
}

fn called_back_by_libc(crossing: &'static Crossing) {
    extern "C" fn compare(first: *const c_void, _: *const c_void) -> c_int {
        let _name = black_box(String::from("something to drop"));
        // SAFETY: both items are references to the crossing.
        cross(unsafe { *first.cast::<&Crossing>() });
        0
    }
    let mut items = [crossing; 2];
    // SAFETY: the count and the size are the array's.
    unsafe { libc::qsort(items.as_mut_ptr().cast(), 2, size_of::<&Crossing>(), Some(compare)) };
}

struct CrossOnDrop(&'static Crossing);

impl Drop for CrossOnDrop {
    fn drop(&mut self) {
        cross(self.0);
    }
}

fn while_panicking(crossing: &'static Crossing) {
    let unwind = move || {
        let _crosses = CrossOnDrop(crossing);
        std::panic::resume_unwind(Box::new(()));
    };
    assert!(std::panic::catch_unwind(unwind).unwrap_err().is::<()>());
}

fn in_a_threads_destructor(crossing: &'static Crossing) {
    thread_local!(static AT_EXIT: std::cell::Cell<Option<CrossOnDrop>> = const { std::cell::Cell::new(None) });
    std::thread::spawn(move || AT_EXIT.set(Some(CrossOnDrop(crossing)))).join().unwrap();
}

#[test]
fn a_wait_that_cannot_unwind_is_reported_and_goes_on_once_the_others_have() {
    const CASES: [fn(&'static Crossing); 9] = [
        |crossing| with_nothing_to_drop(crossing),
        |crossing| with_a_guard(crossing),
        |crossing| inlined(crossing),
        |crossing| round_a_scope(crossing),
        |crossing| round_a_segment(crossing),
        |crossing| std::thread::spawn(move || with_a_guard(crossing)).join().unwrap(),
        called_back_by_libc,
        in_a_threads_destructor,
        while_panicking,
    ];
    let reports = reports_of(procs(2), || {
        let pairs = CASES.map(|case| {
            let crossing = Crossing::new();
            (go(move || case(crossing)), go(|| crossing.cross_from(1)))
        });
        for (case, (steady, other)) in pairs.into_iter().enumerate() {
            assert!(other.join().unwrap_err().is::<Deadlock>(), "case {case}");
            assert!(steady.join().is_ok(), "case {case}");
        }
    });
    for report in reports {
        assert_eq!(report.matches("It unwinds.").count(), CASES.len(), "{report}");
        assert_eq!(report.matches("It keeps waiting").count(), CASES.len(), "{report}");
        assert!(report.matches("a function that cannot unwind").count() >= CASES.len() - 1, "{report}");
    }
}

#[test]
fn every_kind_of_wait_is_spared_under_an_extern_c_frame() {
    extern "C" fn in_c(wait: &mut &mut dyn FnMut()) {
        wait();
    }
    fn spared(mut wait: impl FnMut()) {
        in_c(&mut (&mut wait as &mut dyn FnMut()));
    }
    let reports = reports_of(procs(2), || {
        let lock = &*Box::leak(Box::new(Mutex::new(())));
        let held = lock.lock();
        let mut child = Some(go(|| drop(lock.lock())));
        spared(|| assert!(child.take().unwrap().join().is_err()));

        let group = WaitGroup::new();
        group.go(|| drop(lock.lock()));
        spared(|| group.wait());

        let shared = &*Box::leak(Box::new(RwLock::new(())));
        let is_read = &*Box::leak(Box::new(Barrier::new(2)));
        let reader = go(|| drop((shared.read(), is_read.wait(), lock.lock())));
        is_read.wait();
        spared(|| drop(shared.write()));
        assert!(reader.join().is_err());
        drop(held);
    });
    assert_eq!(reports.each_ref().map(|report| report.matches("a function that cannot unwind").count()), [3, 3]);
}

#[test]
fn a_cycle_on_which_nobody_can_unwind_is_reported_once_and_stays() {
    extern "C" fn relock(lock: &Mutex<()>) {
        let _first = lock.lock();
        let _second = lock.lock();
    }
    let reports = reports_of(procs(2), || {
        let stuck = Builder::new().name("callback").go(|| relock(&Mutex::new(()))).unwrap();
        crate::until_parked(stuck.id());
        // Each of these needs a later look by the detector.
        for _ in 0..2 {
            let lock = Mutex::new(());
            go(move || drop((lock.lock(), lock.lock()))).join().unwrap_err();
        }
        assert!(!stuck.is_finished());
    });
    assert_eq!(reports.each_ref().map(|report| report.matches("\"callback\" waits for a Mutex").count()), [1, 1]);
}

#[test]
fn frames_that_can_unwind_still_do() {
    #[inline(never)]
    extern "C-unwind" fn permissive(crossing: &Crossing) {
        crossing.cross_from(0);
    }
    #[inline(never)]
    fn deep(crossing: &Crossing, depth: usize) {
        if depth == 0 {
            cross(crossing)
        } else {
            deep(crossing, black_box(depth - 1))
        }
        black_box(());
    }
    const CASES: [fn(&'static Crossing); 5] = [
        |crossing| permissive(crossing),
        |crossing| deep(crossing, 400),
        |crossing| scope(|_| cross(crossing)),
        |crossing| grow_stack(usize::MAX, 256 << 10, || cross(crossing)),
        |crossing| gosched::blocking(|| cross(crossing)),
    ];
    reports_of(procs(2), || {
        let pairs = CASES.map(|case| {
            let crossing = Crossing::new();
            [go(move || case(crossing)), go(|| crossing.cross_from(1))]
        });
        for (case, pair) in pairs.into_iter().enumerate() {
            assert!(pair.into_iter().all(|side| side.join().is_err_and(|panic| panic.is::<Deadlock>())), "case {case}");
        }
    });
}
