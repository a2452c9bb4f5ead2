//! Goroutines that never yield.

use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use gosched::{Priority, chan, go, scope, set_procs, sleep};

use crate::support::{Child, isolated, ms, on_both_back_ends, procs, threads};
use crate::{all, beside, beside_spinners};

/// Waits, without entering the runtime, until `count` callers have come.
fn spin_until_all_arrive(arrived: &AtomicUsize, count: usize) {
    arrived.fetch_add(1, SeqCst);
    while arrived.load(Relaxed) < count {}
}

#[test]
fn spinning_goroutines_share_one_p_without_a_thread_each() {
    isolated(procs(1), || {
        let arrived = AtomicUsize::new(0);
        let most = all(30, |_| (spin_until_all_arrive(&arrived, 30), threads()).1).into_iter().max().unwrap();
        assert!(most < 15, "{most} threads");
    });
}

/// A monitor that slept on would come back once a second, which adds up to more than the time limit.
#[test]
fn a_goroutine_that_its_timer_wakes_in_an_idle_runtime_is_preempted() {
    isolated(procs(1).time_slice(ms(1)), || {
        for _ in 0..200 {
            gosched::sleep(ms(3));
            let arrived = AtomicUsize::new(0);
            all(2, |_| spin_until_all_arrive(&arrived, 2));
            assert_eq!(arrived.into_inner(), 2);
        }
    });
}

#[test]
fn four_ps_run_four_goroutines_at_once() {
    // With so long a slice, only parallelism gets them all to arrive.
    on_both_back_ends(procs(4).time_slice(Duration::MAX), || {
        for _ in 0..20 {
            let arrived = AtomicUsize::new(0);
            all(4, |_| spin_until_all_arrive(&arrived, 4));
            sleep(Duration::from_micros(200));
        }
    });
}

#[test]
fn a_goroutine_woken_by_one_that_keeps_computing_starts_on_an_idle_p() {
    on_both_back_ends(procs(2).time_slice(Duration::MAX), || {
        for _ in 0..50 {
            let (arrived, (wake, woken)) = (AtomicUsize::new(0), chan::bounded(0));
            scope(|s| {
                s.go(|| (woken.recv(), spin_until_all_arrive(&arrived, 2)));
                sleep(ms(1));
                wake.send(()).unwrap();
                spin_until_all_arrive(&arrived, 2);
            });
        }
    });
}

#[test]
fn timers_and_goroutines_go_on_beside_loops_in_libc_and_the_vdso() {
    isolated(procs(1), || {
        let large = vec![1u8; 8 << 20];
        let loops: [&(dyn Fn() + Sync); 3] =
            [&|| (), &|| drop(black_box(black_box(&large).clone())), &|| _ = black_box(Instant::now())];
        for step in loops {
            beside(2, Priority::Normal, step, || {
                let start = Instant::now();
                assert_eq!((0..20).map(|_| go(|| (sleep(ms(1)), 1).1).join().unwrap()).sum::<i32>(), 20);
                assert!(start.elapsed() < Duration::from_secs(10));
            });
        }
    });
}

/// Leaf code that keeps its state in the red zone, the flags, and integer and vector registers.
fn kernel(seed: usize) -> (u64, u64, [u32; 8]) {
    let (mut integer, mut float) = (seed as u64 | 1, seed as f64 + 0.5);
    for step in 0..400_000u64 {
        let (sum, carry) = integer.overflowing_add(step.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        integer = sum.rotate_left(7) ^ u64::from(carry);
        float = (float * 1.000_001 + (integer % 8) as f64).sqrt() * 3.0;
    }
    (integer, float.to_bits(), vector_kernel(seed as f32))
}

#[cfg(target_arch = "x86_64")]
fn vector_kernel(seed: f32) -> [u32; 8] {
    let mut lanes: [f32; 8] = std::array::from_fn(|lane| seed + lane as f32);
    if std::arch::is_x86_feature_detected!("avx") {
        // SAFETY: it uses only `lanes` and the red zone. The sum passes through the red zone at each step, and the
        // branch depends on flags that are set well before it.
        unsafe {
            std::arch::asm!(
                "vmovups ymm0, [{lanes}]",
                "vmovaps ymm15, ymm0",
                "2: dec {steps}",
                "vmovups [rsp - 96], ymm15",
                "vsqrtps ymm15, ymm15",
                "vaddps ymm15, ymm15, [rsp - 96]",
                "vaddps ymm15, ymm15, ymm0",
                "jnz 2b",
                "vmovups [{lanes}], ymm15",
                "vzeroupper",
                lanes = in(reg) lanes.as_mut_ptr(), steps = inout(reg) 500_000u64 => _,
                out("xmm0") _, out("xmm1") _, out("xmm15") _,
            );
        }
    }
    lanes.map(f32::to_bits)
}

#[cfg(not(target_arch = "x86_64"))]
fn vector_kernel(seed: f32) -> [u32; 8] {
    let start: [f32; 8] = std::array::from_fn(|lane| seed + lane as f32);
    let step = |lanes: [f32; 8], _| std::array::from_fn(|lane| lanes[lane].sqrt() + lanes[lane] + start[lane]);
    (0..100_000).fold(start, step).map(f32::to_bits)
}

#[test]
fn preemption_changes_no_bit_of_a_computation() {
    isolated(procs(1).time_slice(Duration::from_micros(100)), || {
        let expected = std::thread::spawn(|| (0..12).map(kernel).collect::<Vec<_>>()).join().unwrap();
        let (running, overlaps) = (AtomicUsize::new(0), AtomicUsize::new(0));
        // Until at least 50 have begun while another was under way, which on one P takes a preemption.
        while overlaps.load(SeqCst) < 50 {
            let results = all(12, |seed| {
                overlaps.fetch_add(running.fetch_add(1, SeqCst).min(1), SeqCst);
                (kernel(black_box(seed)), running.fetch_sub(1, SeqCst)).0
            });
            assert_eq!(results, expected);
        }
    });
}

#[test]
fn a_tiny_slice_tears_no_line_and_hangs_no_allocator() {
    let output = Child::new().run(|| {
        procs(1).time_slice(Duration::from_micros(20)).build().unwrap().run(|| {
            let (tx, rx) = chan::bounded(3);
            let total = go(move || rx.iter().map(|text: String| text.len()).sum::<usize>());
            all(20, |writer| {
                for line in 0..200 {
                    let text = go(move || vec!["x"; 100 + line].concat()).join().unwrap();
                    println!("<{writer:02} {line:03} {}>", &text[..100]);
                    tx.send(text).unwrap();
                }
            });
            drop(tx);
            assert_eq!(total.join().unwrap(), 20 * (100..300).sum::<usize>());
        });
    });
    let stdout = output.assert_success().stdout;
    let mut lines: Vec<_> = stdout.lines().filter(|line| line.contains('x')).collect();
    lines.sort_unstable();
    let expected = (0..4000).map(|n| format!("<{:02} {:03} {}>", n / 200, n % 200, "x".repeat(100)));
    assert!(lines.into_iter().eq(expected));
}

#[test]
fn the_world_stops_amid_busy_goroutines_and_other_stops() {
    on_both_back_ends(procs(2), || {
        let hand_overs = AtomicUsize::new(0);
        let churn = || _ = hand_overs.fetch_add(go(|| (sleep(Duration::from_micros(50)), 1).1).join().unwrap(), SeqCst);
        beside(8, Priority::Normal, churn, || {
            beside_spinners(2, || all(3, |resizer| (0..30).for_each(|round| _ = set_procs(1 + (resizer + round) % 5))));
            set_procs(3);
            assert_eq!((set_procs(1), gosched::procs()), (3, 1));
            let so_far = hand_overs.load(SeqCst);
            crate::support::eventually(|| hand_overs.load(SeqCst) > so_far + 100);
        });
    });
}

#[test]
fn timers_set_on_a_p_outlive_it() {
    on_both_back_ends(procs(4).time_slice(Duration::MAX), || {
        let arrived = AtomicUsize::new(0);
        let slept = all(4, |index| {
            spin_until_all_arrive(&arrived, 4);
            let start = Instant::now();
            (index == 0).then(|| (sleep(ms(20)), set_procs(1)));
            sleep(ms(100));
            start.elapsed()
        });
        assert!(slept.into_iter().all(|slept| slept >= ms(100)));
    });
}

#[test]
fn a_thousand_ps_start_and_work() {
    on_both_back_ends(procs(1024), || {
        assert_eq!(gosched::procs(), 1024);
        assert_eq!(all(500, |index| (gosched::yield_now(), index).1).into_iter().sum::<usize>(), 124_750);
    });
}
