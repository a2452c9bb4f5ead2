//! `probe CPU...` measures what sharing costs on those CPUs, in nanoseconds, and prints it as JSON.
//!
//! The first CPU makes the calls. The second should be the nearest to it, and the last the farthest.

use std::hint::spin_loop;
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;
use std::{fs, ptr, thread};

use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags, madvise, mmap_anonymous, mprotect};
use rustix::thread::{CpuSet, MembarrierCommand, gettid, membarrier, sched_setaffinity};

const SAMPLES: usize = 201;

fn main() {
    let cpus: Result<Vec<usize>, _> = std::env::args().skip(1).map(|cpu| cpu.parse()).collect();
    let Ok([own, others @ ..]) = cpus.as_deref() else { usage() };
    let (Some(&nearest), Some(&farthest)) = (others.first(), others.last()) else { usage() };
    move_to(*own);
    print!(r#"{{"line, near":{:.0},"line, far":{:.0}"#, line_move(nearest), line_move(farthest));
    let costs = beside_spinners(others, || {
        [
            ("fence", fence()),
            ("shootdown", Some(shootdown())),
            ("mprotect", Some(split())),
            ("/proc read", Some(stat())),
        ]
    });
    for (name, cost) in costs {
        print!(r#","{name}":{}"#, cost.map_or("null".to_owned(), |cost| format!("{cost:.0}")));
    }
    println!("}}");
}

fn usage() -> ! {
    eprintln!("usage: probe CPU CPU...");
    std::process::exit(2)
}

fn move_to(cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).expect("the CPU is ours to use");
}

fn time(f: impl FnOnce()) -> f64 {
    let start = Instant::now();
    f();
    start.elapsed().as_nanos() as f64
}

fn median(mut sample: impl FnMut() -> f64) -> f64 {
    bench_harness::percentile(50, (0..SAMPLES).map(|_| sample()).collect()).0
}

/// Two threads take turns to add to one number.
fn line_move(cpu: usize) -> f64 {
    const TRIPS: usize = 500;
    let number = AtomicU64::new(0);
    let take_turns = |parity, turns| {
        for _ in 0..turns {
            while number.load(Relaxed) % 2 != parity {}
            number.fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            move_to(cpu);
            take_turns(1, SAMPLES * TRIPS);
        });
        median(|| time(|| take_turns(0, TRIPS))) / (2 * TRIPS) as f64
    })
}

/// The kernel interrupts only the CPUs that are running this process.
fn beside_spinners<T>(cpus: &[usize], f: impl FnOnce() -> T) -> T {
    let stop = &AtomicBool::new(false);
    let started = &Barrier::new(cpus.len() + 1);
    thread::scope(|scope| {
        for &cpu in cpus {
            scope.spawn(move || {
                move_to(cpu);
                started.wait();
                while !stop.load(Relaxed) {
                    spin_loop();
                }
            });
        }
        started.wait();
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(f));
        stop.store(true, Relaxed);
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// None where `membarrier` is refused.
fn fence() -> Option<f64> {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).ok()?;
    Some(median(|| time(|| membarrier(MembarrierCommand::PrivateExpedited).unwrap())))
}

/// A page that nothing else uses, in the middle of a mapping that is never freed.
fn lone_page() -> (*mut std::ffi::c_void, usize) {
    let size = rustix::param::page_size();
    // SAFETY: the kernel chooses the address, and the page is inside the mapping.
    let page = unsafe {
        let start = mmap_anonymous(ptr::null_mut(), 3 * size, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        start.unwrap().byte_add(size)
    };
    (page, size)
}

fn shootdown() -> f64 {
    let (page, size) = lone_page();
    // SAFETY: the page is writable, and nothing reads it.
    median(|| unsafe {
        page.cast::<u8>().write_volatile(1);
        time(|| madvise(page, size, Advice::LinuxDontNeed).unwrap())
    })
}

/// Splits a mapping and merges it again, as moving a guard does.
fn split() -> f64 {
    let (page, size) = lone_page();
    // SAFETY: nothing touches the page.
    let protect = |flags| unsafe { mprotect(page, size, flags) }.unwrap();
    median(|| {
        time(|| [MprotectFlags::empty(), MprotectFlags::READ | MprotectFlags::WRITE].into_iter().for_each(protect))
    }) / 2.0
}

fn stat() -> f64 {
    let path = format!("/proc/self/task/{}/stat", gettid().as_raw_nonzero());
    median(|| time(|| drop(fs::read(&path).unwrap())))
}
