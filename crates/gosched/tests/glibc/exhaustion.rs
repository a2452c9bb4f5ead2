//! Running out of address space, mappings, threads and descriptors.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use gosched::sync::WaitGroup;
use gosched::{Builder, Deadlock, go, scope, sleep};

use crate::in_slots;
use crate::sandbox::{deny_guard_marks, limit, most_mappings, own_stack};
use crate::stacks::assert_guarded;
use crate::support::{Child, block_thread, eventually, ms, procs, status, threads};

/// The standard error of a child that runs `f` and succeeds.
fn messages(f: impl FnOnce()) -> String {
    Child::new().env("GOSCHED_BACKEND", "goroutines").run(f).assert_success().stderr
}

#[track_caller]
fn assert_said_once(messages: &str, words: &str) {
    assert_eq!(messages.matches(words).count(), 1, "{messages}");
}

/// Runs goroutines that each do `work`, and returns the most that were alive at once.
fn most_at_once(goroutines: usize, builder: Builder, work: impl Fn() + Sync) -> usize {
    let alive = AtomicUsize::new(0);
    let most = AtomicUsize::new(0);
    let (done, finished) = gosched::chan::unbounded();
    // They outlive nothing: we wait for every one.
    let one: &(dyn Fn() + Sync) = &|| {
        most.fetch_max(alive.fetch_add(1, SeqCst) + 1, SeqCst);
        work();
        alive.fetch_sub(1, SeqCst);
    };
    let one: &'static (dyn Fn() + Sync) = unsafe { std::mem::transmute(one) };
    for done in std::iter::repeat_n(done, goroutines) {
        builder.clone().go(move || (one(), done.send(()))).unwrap();
    }
    assert_eq!(finished.iter().count(), goroutines);
    most.load(SeqCst)
}

#[test]
fn out_of_address_space_goroutines_wait_their_turn_and_malloc_goes_on() {
    for resource in ["VmSize", "VmData"] {
        let output = Child::new().env("GOSCHED_BACKEND", "goroutines").env("RESOURCE", resource).run(|| {
            let field = std::env::var("RESOURCE").unwrap();
            limit(
                if field == "VmSize" { libc::RLIMIT_AS } else { libc::RLIMIT_DATA },
                (status(&field) << 10) + (1 << 30),
            );
            procs(2).build().unwrap().run(|| {
                let allocating = go(|| {
                    for _ in 0..100 {
                        sleep(ms(2));
                        drop(std::hint::black_box(vec![0u8; 40 << 20]));
                    }
                });
                let most = most_at_once(3000, Builder::new().stack_size(1 << 20), || sleep(ms(100)));
                assert!((300..1000).contains(&most), "{most}");
                // The idle stacks of one size make way for those of another.
                assert!(most_at_once(100, Builder::new().stack_size(4 << 20), || sleep(ms(50))) > 0);
                allocating.join().unwrap();
            });
        });
        assert_said_once(&output.assert_success().stderr, "ulimit -v");
    }
}

#[test]
fn a_stack_that_can_never_fit_is_refused() {
    messages(|| {
        limit(libc::RLIMIT_AS, (status("VmSize") << 10) + (1 << 30));
        let refusals = [
            procs(1).stack_size(2 << 30).build().unwrap_err(),
            Builder::new().stack_size(2 << 30).go(|| ()).unwrap_err(),
        ];
        for refusal in refusals {
            assert_eq!(refusal.kind(), ErrorKind::OutOfMemory);
            assert!(
                refusal.to_string().contains("2097152 KiB") && refusal.to_string().contains("ulimit -v"),
                "{refusal}"
            );
        }
        assert_eq!(Builder::new().stack_size(64 << 20).go(|| 1).unwrap().join().unwrap(), 1);
    });
}

/// Uses up the process's mappings, and returns a way to give a number of them back.
pub fn use_up_mappings() -> impl FnMut(usize) {
    let page = rustix::param::page_size();
    let most = most_mappings();
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let start = unsafe { libc::mmap(std::ptr::null_mut(), (most + 2) * page, libc::PROT_NONE, flags, -1, 0) } as usize;
    let protect =
        move |index: usize, access| unsafe { libc::mprotect((start + (2 * index + 1) * page) as _, page, access) };
    let mut split = (0..).take_while(|&index| protect(index, libc::PROT_READ) == 0).count();
    move |mappings| {
        for _ in 0..mappings / 2 {
            split -= 1;
            assert_eq!(protect(split, libc::PROT_NONE), 0);
        }
    }
}

#[test]
fn short_of_mappings_goroutines_share_the_few_guards_that_are_left() {
    messages(|| {
        deny_guard_marks();
        procs(2).build().unwrap().run(|| {
            in_slots(8, |_| sleep(ms(5)));
            use_up_mappings()(200);
            in_slots(3000, |_| {
                for _ in 0..3 {
                    assert_guarded(own_stack().start);
                    gosched::yield_now();
                }
            });
        });
    });
}

#[test]
fn out_of_mappings_goroutines_wait_until_there_are_some() {
    let messages = messages(|| {
        deny_guard_marks();
        let runtime = procs(1).build().unwrap();
        // Its thread has then made its own mappings.
        std::thread::sleep(ms(100));
        let mut give_back = use_up_mappings();
        let waiting = runtime.go(|| assert_guarded(own_stack().start));
        std::thread::sleep(ms(200));
        assert!(!waiting.is_finished());
        give_back(100);
        waiting.join().unwrap();
    });
    assert_said_once(&messages, "vm.max_map_count");
}

#[test]
fn twenty_thousand_blocking_calls_queue_for_64_threads_which_later_go() {
    messages(|| {
        let before = threads();
        procs(2).max_threads(64).build().unwrap().run(|| {
            // As many calls of 100 ms would take half a minute, so only the first are that long.
            let calls = AtomicUsize::new(0);
            let most_threads = AtomicUsize::new(0);
            most_at_once(20_000, Builder::new(), || {
                let call = calls.fetch_add(1, SeqCst);
                block_thread(if call < 300 { ms(100) } else { ms(1) / 20 });
                if call.is_multiple_of(20) {
                    most_threads.fetch_max(threads() - before, SeqCst);
                }
            });
            // The monitor and the steward are two more, and for a moment another frees slots.
            assert!((8..=67).contains(&most_threads.load(SeqCst)), "{most_threads:?}");
            eventually(|| threads() <= before + 5);
        });
    });
}

#[test]
fn out_of_threads_work_queues_and_what_needs_a_thread_is_refused() {
    let messages = messages(|| {
        // The limit does not bind root.
        if unsafe { libc::geteuid() } == 0 {
            assert_eq!(unsafe { libc::setuid(61_003) }, 0);
        }
        let before = threads();
        let runtime = procs(2).build().unwrap();
        runtime.run(|| in_slots(8, |_| block_thread(ms(20))));
        limit(libc::RLIMIT_NPROC, 1);
        runtime.run(|| {
            let running = threads();
            most_at_once(2000, Builder::new(), || block_thread(ms(1)));
            // Those may each have ended before the monitor saw them. These ask for a thread themselves.
            most_at_once(10 * running, Builder::new(), || gosched::blocking(|| block_thread(ms(50))));
            assert!(threads() <= running);
            assert_eq!(Builder::new().os_thread().go(|| ()).unwrap_err().kind(), ErrorKind::WouldBlock);
            assert!(procs(1).build().unwrap_err().to_string().contains("cannot start a thread"));
        });
        drop(runtime);
        eventually(|| threads() == before);
    });
    assert_said_once(&messages, "ulimit -u");
}

#[test]
fn out_of_descriptors_sockets_timers_and_hand_offs_go_on() {
    messages(|| {
        let pairs: Vec<_> = (0..10).map(|_| UnixStream::pair().unwrap()).collect();
        limit(libc::RLIMIT_NOFILE, 64);
        let _hoard: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
        procs(1).build().unwrap().run(|| {
            assert_eq!(UnixStream::pair().unwrap_err().raw_os_error(), Some(libc::EMFILE));
            scope(|s| {
                for (near, far) in &pairs {
                    s.go(move || { near }.read_exact(&mut [0]).unwrap());
                    s.go(move || (sleep(ms(5)), block_thread(ms(5)), { far }.write_all(b"!").unwrap()));
                }
            });
        });
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_member_whose_spawn_failed_is_still_seen_to_wait_for_its_own_group() {
    let output = Child::new().env("GOSCHED_BACKEND", "threads").run(|| {
        procs(1).stack_size(1 << 30).build().unwrap().run(|| {
            let group = WaitGroup::new();
            let (report, reported) = gosched::chan::bounded(1);
            let own = group.clone();
            group.go(move || {
                // Too little for a stack, but enough for every other thread to give `malloc` an arena of 64 MiB.
                limit(libc::RLIMIT_AS, (status("VmSize") << 10) + (900 << 20));
                let refused = catch_unwind(AssertUnwindSafe(|| own.go(|| ()))).is_err();
                let ending = catch_unwind(AssertUnwindSafe(|| own.wait())).unwrap_err();
                report.send((refused, ending.is::<Deadlock>())).unwrap();
            });
            assert_eq!(reported.recv_timeout(ms(20_000)), Ok((true, true)));
        });
    });
    output.assert_success();
}
