use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gosched::debug::{Profile, ProfileKind, Profiler};
use gosched::{chan, go, scope};

use crate::support::{block_thread, eventually, isolated, ms, procs, threads_named};
use crate::{alone_on_both_back_ends, named, spin_until};

/// The total of the stacks that have `function`: microseconds, or goroutines.
fn total(profile: &Profile, function: &str) -> u64 {
    let folded = profile.to_folded();
    let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    stacks.filter(|(stack, _)| stack.contains(function)).map(|(_, value)| value.parse::<u64>().unwrap()).sum()
}

/// The process's, less the monitor's, whose rounds go on however little of a CPU the rest are given.
fn cpu_time() -> Duration {
    let read = |clock| {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it only fills in the time.
        assert_eq!(unsafe { libc::clock_gettime(clock, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let clock_of_thread = |id: i32| !id << 3 | 6;
    let monitors: Duration = threads_named("gosched-monitor").into_iter().map(clock_of_thread).map(read).sum();
    read(libc::CLOCK_PROCESS_CPUTIME_ID) - monitors
}

#[test]
fn the_cpu_profile_charges_the_hot_function_and_names_its_goroutine() {
    alone_on_both_back_ends(procs(2), || {
        static STOP: AtomicBool = AtomicBool::new(false);
        let spinner = named("hot\x1b[2J \"é\"", || spin_until(&STOP));
        let profiler = Profiler::start(ProfileKind::Cpu).unwrap();
        let start = cpu_time();
        while cpu_time().saturating_sub(start) < ms(300) {
            gosched::sleep(ms(20));
        }
        STOP.store(true, Relaxed);
        spinner.join().unwrap();
        let spent = cpu_time().saturating_sub(start).as_micros() as u64;
        let profile = profiler.finish();
        assert!((spent / 2..spent * 3 / 2).contains(&total(&profile, "spin_until")), "{spent} µs:\n{profile}");
        assert!(profile.to_string().contains(r#" goroutine="hot\\u{1b}[2J \"é\"" spawned_at="#), "{profile}");
    });
}

#[test]
fn profiling_interrupts_no_system_call_and_leaves_the_programs_own_handler_working() {
    static HANDLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn handle(_: i32) {
        HANDLED.store(true, Relaxed);
    }
    alone_on_both_back_ends(procs(2), || {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(libc::SIGPROF, handle as *const () as usize) };
        let profiler = Profiler::start(ProfileKind::Cpu).unwrap();
        let start = cpu_time();
        while cpu_time().saturating_sub(start) < ms(200) {
            for n in 0..2000 {
                black_box(n);
            }
            assert_eq!(rustix::event::poll(&mut [], Some(&Duration::from_micros(20).try_into().unwrap())), Ok(0));
        }
        assert!(!HANDLED.load(Relaxed));
        // SAFETY: it has a handler.
        unsafe { libc::kill(libc::getpid(), libc::SIGPROF) };
        eventually(|| HANDLED.load(Relaxed));
        assert!(total(&profiler.finish(), "") > 0);
    });
}

#[test]
fn the_cpu_profile_survives_switching_preemption_and_small_stacks() {
    isolated(procs(3).stack_size(16 << 10).time_slice(Duration::from_micros(100)), || {
        static STOP: AtomicBool = AtomicBool::new(false);
        let profilers =
            [ProfileKind::Cpu, ProfileKind::Cpu, ProfileKind::Block].map(|kind| Profiler::start(kind).unwrap());
        let (tx, rx) = chan::bounded(0);
        let spinner = go(|| spin_until(&STOP));
        let counter = go(move || rx.iter().count());
        let start = cpu_time();
        let mut sent = 0;
        while cpu_time().saturating_sub(start) < ms(300) {
            let tx = tx.clone();
            go(move || {
                for n in 0..100 {
                    tx.send(n).unwrap();
                }
            })
            .join()
            .unwrap();
            sent += 100;
        }
        drop(tx);
        STOP.store(true, Relaxed);
        assert_eq!((spinner.join().unwrap(), counter.join().unwrap()), ((), sent));
        assert!(profilers.into_iter().all(|profiler| total(&profiler.finish(), "") > 0));
    });
}

#[test]
fn the_cpu_profile_does_not_charge_preemption_for_what_it_interrupts() {
    isolated(procs(1).time_slice(ms(5)), || {
        static STOP: AtomicBool = AtomicBool::new(false);
        let profiler = Profiler::start(ProfileKind::Cpu).unwrap();
        let start = cpu_time();
        let spinners = [(); 2].map(|()| go(|| spin_until(&STOP)));
        eventually(|| cpu_time().saturating_sub(start) > ms(500));
        STOP.store(true, Relaxed);
        for spinner in spinners {
            spinner.join().unwrap();
        }
        let profile = profiler.finish();
        assert!(total(&profile, "on_signal") * 10 < total(&profile, "spin_until"), "{profile}");
    });
}

#[inline(never)]
fn wait_for_our_lock(lock: &gosched::sync::Mutex<()>) {
    drop(black_box(lock.lock()));
}

#[inline(never)]
fn wait_for_stds_lock(lock: &std::sync::Mutex<()>) {
    drop(black_box(lock.lock()));
}

#[inline(never)]
fn wait_for_message(messages: &std::sync::mpsc::Receiver<()>) {
    black_box(messages.recv()).unwrap();
}

#[inline(never)]
fn take_a_nap() {
    gosched::sleep(ms(50));
    black_box(());
}

#[test]
fn the_block_profile_has_every_wait_and_the_mutex_profile_only_locks() {
    isolated(procs(1), || {
        let [block, mutex] = [ProfileKind::Block, ProfileKind::Mutex].map(|kind| Profiler::start(kind).unwrap());
        let ours = Default::default();
        let stds = Default::default();
        let (tx, rx) = std::sync::mpsc::channel();
        let start = Instant::now();
        scope(|s| {
            let _held = (gosched::sync::Mutex::lock(&ours), std::sync::Mutex::lock(&stds));
            s.go(|| wait_for_our_lock(&ours));
            s.go(|| wait_for_stds_lock(&stds));
            s.go(move || wait_for_message(&rx));
            eventually(|| gosched::metrics::snapshot().goroutines.waiting == 3);
            take_a_nap();
            tx.send(()).unwrap();
        });
        let waited = 50_000..=start.elapsed().as_micros() as u64;
        let block = block.finish();
        let mutex = mutex.finish();
        for function in ["wait_for_our_lock", "wait_for_stds_lock"] {
            assert!(waited.contains(&total(&block, function)) && waited.contains(&total(&mutex, function)), "{mutex}");
        }
        assert!(waited.contains(&total(&block, "wait_for_message")), "{block}");
        assert_eq!((total(&mutex, "wait_for_message"), total(&block, "take_a_nap")), (0, 0));
    });
}

#[test]
fn the_mutex_profile_counts_waits_that_have_not_ended() {
    isolated(procs(1), || {
        let ours = Default::default();
        let stds = Default::default();
        let (tx, rx) = std::sync::mpsc::channel();
        scope(|s| {
            let _held = (gosched::sync::Mutex::lock(&ours), std::sync::Mutex::lock(&stds));
            s.go(|| wait_for_our_lock(&ours));
            s.go(|| wait_for_stds_lock(&stds));
            s.go(move || wait_for_message(&rx));
            eventually(|| gosched::metrics::snapshot().goroutines.waiting == 3);
            take_a_nap();
            let start = Instant::now();
            let profiler = Profiler::start(ProfileKind::Mutex).unwrap();
            take_a_nap();
            let mutex = profiler.finish();
            let covered = 50_000..=start.elapsed().as_micros() as u64;
            tx.send(()).unwrap();
            for function in ["wait_for_our_lock", "wait_for_stds_lock"] {
                assert!(covered.contains(&total(&mutex, function)), "{mutex}");
            }
            assert_eq!(total(&mutex, "wait_for_message"), 0);
        });
    });
}

#[test]
fn many_short_waits_are_sampled_and_scaled() {
    isolated(procs(1), || {
        let (tx, rx) = chan::bounded(0);
        let profiler = Profiler::start(ProfileKind::Block).unwrap();
        let receiver = go(move || rx.iter().count());
        let start = Instant::now();
        while start.elapsed() < ms(400) {
            tx.send(()).unwrap();
        }
        drop(tx);
        receiver.join().unwrap();
        // With one P, one of the two is waiting at every moment.
        let elapsed = start.elapsed().as_micros() as u64;
        let profile = profiler.finish();
        assert!((elapsed / 10..elapsed * 10).contains(&total(&profile, "")), "{elapsed} µs:\n{profile}");
    });
}

#[test]
fn the_hand_off_profile_shows_the_call_that_holds_its_thread() {
    #[inline(never)]
    fn call_that_does_not_park() {
        block_thread(ms(300));
        black_box(());
    }
    isolated(procs(1), || {
        let profiler = Profiler::start(ProfileKind::HandOff).unwrap();
        let holder = go(call_that_does_not_park);
        take_a_nap();
        holder.join().unwrap();
        let profile = profiler.finish();
        assert!(total(&profile, "call_that_does_not_park") >= 30_000, "{profile}");
        let text = profile.to_string();
        assert!(
            text.split("\n\n").any(|entry| entry.starts_with("handoffs=1 ") && entry.contains("does_not_park")),
            "{text}"
        );
        assert!(!text.contains("take_a_nap"), "{text}");
    });
}

#[test]
fn the_hand_off_profile_leaves_out_threads_whose_calls_have_just_returned() {
    #[inline(never)]
    fn brief_call() {
        gosched::blocking(|| block_thread(ms(1)));
        gosched::sleep(ms(1));
    }
    isolated(procs(2), || {
        let profiler = Profiler::start(ProfileKind::HandOff).unwrap();
        let start = Instant::now();
        let caller = || {
            while start.elapsed() < ms(500) {
                brief_call();
            }
        };
        scope(|scope| {
            for _ in 0..50 {
                scope.go(caller);
            }
        });
        let profile = profiler.finish();
        assert_eq!(total(&profile, "leaves_out_threads"), total(&profile, ""), "{profile}");
    });
}

#[test]
fn the_goroutine_profile_counts_each_stack() {
    alone_on_both_back_ends(procs(2), || {
        #[inline(never)]
        fn sleep_for_long() {
            gosched::sleep(ms(1_000_000));
            black_box(());
        }
        for n in 0..30 {
            named(["even", "odd"][n % 2], sleep_for_long);
        }
        eventually(|| gosched::metrics::snapshot().goroutines.waiting == 30);
        let profile = Profile::goroutines();
        assert_eq!((total(&profile, "sleep_for_long"), total(&profile, "")), (30, 31));
        assert_eq!(profile.to_pprof()[..2], [0x1f, 0x8b]);
    });
}

#[test]
fn a_seventeenth_profile_is_refused_and_none_leaves_a_thread_or_a_timer() {
    isolated(procs(1), || {
        let timers = || std::fs::read_to_string("/proc/self/timers").unwrap().matches("signal: 27/").count();
        let profilers: Vec<_> = (0..16).map(|_| Profiler::start(ProfileKind::Cpu).unwrap()).collect();
        assert!(Profiler::start(ProfileKind::Cpu).unwrap_err().to_string().contains("16 profiles"));
        assert!(timers() >= 16);
        drop(profilers);
        assert_eq!(timers(), 0);
        eventually(|| threads_named("gosched-profile").is_empty());
        assert!(Profiler::start(ProfileKind::Cpu).is_ok());
    });
}
