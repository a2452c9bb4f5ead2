//! A goroutine inherits what a thread would from its spawner, and from nobody else.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Barrier;
use std::thread;

use gosched::sync::WaitGroup;
use gosched::{Builder, Priority, chan, go, scope, sleep};

use crate::sandbox::deny_to_caller;
use crate::support::{Child, alone_on_both_back_ends, eventually, is_emulated, isolated, ms, procs, threads};
use crate::thread_state::{changes, inheritance};

/// Two calls that the runtime never makes, each standing for a sandbox.
const FIRST: libc::c_long = libc::SYS_getppid;
const SECOND: libc::c_long = libc::SYS_getegid;

/// Whether each of the two is denied to the caller.
fn denied() -> [bool; 2] {
    [FIRST, SECOND].map(|number| unsafe { libc::syscall(number) } < 0)
}

/// What `look` gives in a spawn of each kind.
fn in_every_kind_of_spawn<T: Send + 'static>(look: fn() -> T) -> Vec<T> {
    let group = WaitGroup::new();
    let (tx, rx) = chan::bounded(1);
    group.go(move || tx.send(look()).unwrap_or_else(|_| panic!("the receiver has gone")));
    vec![
        rx.recv().unwrap(),
        go(look).join().unwrap(),
        scope(|s| s.go(look).join().unwrap()),
        Builder::new().priority(Priority::Low).stack_size(256 << 10).go(look).unwrap().join().unwrap(),
        Builder::new().os_thread().go(move || go(look).join().unwrap()).unwrap().join().unwrap(),
        go(move || go(look).join().unwrap()).join().unwrap(),
        go(move || {
            gosched::blocking(|| sleep(ms(2)));
            look()
        })
        .join()
        .unwrap(),
        thread::spawn(move || go(look).join().unwrap()).join().unwrap(),
        go(move || thread::spawn(move || gosched::run(look)).join().unwrap()).join().unwrap(),
    ]
}

#[test]
fn every_change_reaches_every_kind_of_spawn_and_nobody_else() {
    /// Some spawns name their threads.
    fn but_for_the_name() -> String {
        inheritance().split_once(',').unwrap().1.to_owned()
    }
    fn change_and_spawn(change: fn() -> libc::c_int) {
        assert!(change() >= 0);
        let expected = but_for_the_name();
        assert_eq!(in_every_kind_of_spawn(but_for_the_name), vec![expected; 9]);
    }
    /// An M never blocks the runtime's own three signals.
    fn is_for_all_signals(change: fn() -> libc::c_int) -> bool {
        thread::spawn(move || {
            change();
            but_for_the_name().contains("SigBlk:\\tfff")
        })
        .join()
        .unwrap()
    }
    alone_on_both_back_ends(procs(2), || {
        let usual = but_for_the_name();
        for change in changes().into_iter().filter(|&change| !is_for_all_signals(change)) {
            go(move || change_and_spawn(change)).join().unwrap();
            thread::spawn(move || change_and_spawn(change)).join().unwrap();
            assert_eq!(in_every_kind_of_spawn(but_for_the_name), vec![usual.clone(); 9]);
        }
    });
}

#[test]
fn sandboxes_nest_and_cover_only_later_spawns() {
    if is_emulated() {
        return;
    }
    alone_on_both_back_ends(procs(2), || {
        let (release, released) = chan::bounded::<()>(0);
        let later = || {
            let released = released.clone();
            go(move || {
                _ = released.recv();
                in_every_kind_of_spawn(denied)
            })
        };
        let before = later();
        deny_to_caller(FIRST);
        let between = later();
        let nested = go(|| {
            deny_to_caller(SECOND);
            in_every_kind_of_spawn(denied)
        });
        assert_eq!(nested.join().unwrap(), [[true, true]; 9]);
        drop(release);
        assert_eq!(before.join().unwrap(), [[false, false]; 9]);
        assert_eq!(between.join().unwrap(), [[true, false]; 9]);
    });
}

#[test]
fn the_thread_that_happens_to_start_the_default_runtime_confines_nobody_else() {
    if is_emulated() {
        return;
    }
    let output = Child::new().run(|| {
        let starter = thread::spawn(|| {
            deny_to_caller(FIRST);
            go(denied).join().unwrap()
        });
        assert_eq!(starter.join().unwrap(), [true, false]);
        assert_eq!(in_every_kind_of_spawn(denied), [[false, false]; 9]);
    });
    output.assert_success();
}

#[test]
fn a_runtime_that_was_built_in_a_sandbox_keeps_it_and_adds_the_spawners() {
    if is_emulated() {
        return;
    }
    let output = Child::new().run(|| {
        // The whole process has a restriction, as under a service manager.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) }, 0);
        let runtime = thread::spawn(|| {
            deny_to_caller(FIRST);
            procs(1).build().unwrap()
        })
        .join()
        .unwrap();
        assert_eq!(runtime.run(denied), [true, false]);
        assert_eq!(
            runtime.run(|| {
                deny_to_caller(SECOND);
                go(denied).join().unwrap()
            }),
            [true, true]
        );
        deny_to_caller(SECOND);
        assert!(runtime.run(denied)[1]);
    });
    output.assert_success();
}

#[test]
fn sandboxed_goroutines_share_a_few_threads_and_count_as_their_runtimes() {
    if is_emulated() {
        return;
    }
    isolated(procs(2), || {
        const CROWD: usize = 1000;
        deny_to_caller(FIRST);
        let barrier = Barrier::new(CROWD + 1);
        scope(|s| {
            for _ in 0..CROWD {
                s.go(|| {
                    barrier.wait();
                    barrier.wait();
                    assert_eq!((denied(), gosched::procs()), ([true, false], 3));
                });
            }
            barrier.wait();
            let runtimes = gosched::metrics::snapshot().runtimes;
            let counts = (gosched::num_goroutines(), runtimes.len(), gosched::debug::dump().goroutines().len());
            let threads = threads();
            let procs_before = gosched::set_procs(3);
            barrier.wait();
            assert_eq!((counts, procs_before), ((CROWD + 1, 1, CROWD + 1), 2));
            assert!(threads < 30, "{threads} threads");
        });
    });
}

#[test]
fn a_sandbox_for_each_request_leaves_no_thread_behind() {
    if is_emulated() {
        return;
    }
    isolated(procs(2), || {
        let before = threads();
        for _ in 0..100 {
            go(|| (deny_to_caller(FIRST), assert_eq!(go(denied).join().unwrap(), [true, false]))).join().unwrap();
        }
        eventually(|| threads() <= before + 2);
    });
}

#[test]
fn no_batch_or_poller_moves_data_for_a_goroutine_that_may_not() {
    if is_emulated() {
        return;
    }
    isolated(procs(1), || {
        const CROWD: usize = 64;
        let echo = |mut socket: UnixStream| while socket.read(&mut [0]).unwrap() == 1 && socket.write(b"x").is_ok() {};
        scope(|s| {
            for _ in 0..CROWD {
                let (mut near, far) = UnixStream::pair().unwrap();
                s.go(move || echo(far));
                s.go(move || {
                    for _ in 0..200 {
                        near.write_all(b"x").and(near.read_exact(&mut [0])).unwrap();
                    }
                });
            }
            s.go(|| {
                deny_to_caller(libc::SYS_sendto);
                crate::in_slots(CROWD, |_| {
                    let (near, _far) = std::os::unix::net::UnixDatagram::pair().unwrap();
                    for _ in 0..50 {
                        let sent = rustix::io::Errno::from_io_error(&send(&near).unwrap_err());
                        assert_eq!(sent, Some(rustix::io::Errno::PERM));
                        gosched::yield_now();
                    }
                });
            });
        });
    });
}

fn send(socket: &impl std::os::fd::AsRawFd) -> std::io::Result<isize> {
    let sent = unsafe { libc::send(socket.as_raw_fd(), c"x".as_ptr().cast(), 1, libc::MSG_NOSIGNAL) };
    if sent < 0 { Err(std::io::Error::last_os_error()) } else { Ok(sent) }
}

#[test]
fn a_spawner_that_may_not_make_threads_gets_an_error_as_on_threads() {
    if is_emulated() {
        return;
    }
    alone_on_both_back_ends(procs(1), || {
        deny_to_caller(libc::SYS_clone3);
        deny_to_caller(libc::SYS_clone);
        let error = Builder::new().go(|| ()).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::PermissionDenied, "{error}");
        assert_eq!(gosched::num_goroutines(), 1);
    });
}

#[test]
fn an_inherited_rounding_mode_survives_preemption() {
    isolated(procs(1).time_slice(ms(1)), || {
        let third = || std::hint::black_box(1f64) / std::hint::black_box(3.);
        let nearest = third();
        assert_eq!(crate::thread_state::round_upward(), 0);
        let upward = third();
        assert_ne!(nearest, upward);
        crate::in_slots(4, |_| {
            let until = std::time::Instant::now() + ms(50);
            while std::time::Instant::now() < until {
                for _ in 0..10_000 {
                    assert_eq!(third(), upward);
                }
            }
        });
    });
}

#[test]
fn the_destructors_of_a_confined_goroutines_thread_locals_are_confined() {
    struct Report(chan::Sender<[[bool; 2]; 2]>);
    impl Drop for Report {
        fn drop(&mut self) {
            self.0.send([denied(), go(denied).join().unwrap()]).unwrap();
        }
    }
    thread_local!(static REPORT: std::cell::OnceCell<Report> = const { std::cell::OnceCell::new() });
    if is_emulated() {
        return;
    }
    alone_on_both_back_ends(procs(2), || {
        let (tx, rx) = chan::bounded(1);
        go(move || {
            deny_to_caller(FIRST);
            REPORT.with(|report| assert!(report.set(Report(tx)).is_ok()));
        });
        assert_eq!(rx.recv().unwrap(), [[true, false]; 2]);
    });
}

#[test]
fn a_thread_that_libc_starts_for_a_timer_passes_its_sandbox_on() {
    #[repr(C)]
    struct ThreadEvent {
        value: usize,
        signal: libc::c_int,
        notify: libc::c_int,
        function: extern "C" fn(usize),
        rest: [usize; 5],
    }
    static SEEN: std::sync::OnceLock<[[bool; 2]; 2]> = std::sync::OnceLock::new();
    extern "C" fn on_timer(_: usize) {
        SEEN.get_or_init(|| [denied(), go(denied).join().unwrap()]);
    }
    if is_emulated() {
        return;
    }
    alone_on_both_back_ends(procs(2), || {
        thread::spawn(|| gosched::run(|| ())).join().unwrap();
        deny_to_caller(FIRST);
        let mut event =
            ThreadEvent { value: 0, signal: 0, notify: libc::SIGEV_THREAD, function: on_timer, rest: [0; _] };
        let mut timer = std::ptr::null_mut();
        let mut soon: libc::itimerspec = unsafe { std::mem::zeroed() };
        soon.it_value.tv_nsec = 1;
        assert_eq!(unsafe { libc::timer_create(libc::CLOCK_MONOTONIC, (&raw mut event).cast(), &mut timer) }, 0);
        assert_eq!(unsafe { libc::timer_settime(timer, 0, &soon, std::ptr::null_mut()) }, 0);
        eventually(|| SEEN.get().is_some());
        assert_eq!(SEEN.get(), Some(&[[true, false]; 2]));
    });
}

#[test]
fn an_affinity_from_a_threads_attributes_is_passed_on() {
    fn cpus() -> u32 {
        rustix::thread::sched_getaffinity(None).unwrap().count()
    }
    extern "C" fn spawn_and_count(_: *mut libc::c_void) -> *mut libc::c_void {
        std::ptr::without_provenance_mut(go(cpus).join().unwrap() as usize)
    }
    alone_on_both_back_ends(procs(2), || unsafe {
        thread::spawn(|| gosched::run(|| ())).join().unwrap();
        let mut attributes = std::mem::zeroed();
        let mut one = std::mem::zeroed();
        let mut thread = 0;
        let mut count = std::ptr::null_mut();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
        assert_eq!(libc::pthread_attr_init(&mut attributes), 0);
        assert_eq!(libc::pthread_attr_setaffinity_np(&mut attributes, size_of_val(&one), &one), 0);
        assert_eq!(libc::pthread_create(&mut thread, &attributes, spawn_and_count, std::ptr::null_mut()), 0);
        assert_eq!(libc::pthread_join(thread, &mut count), 0);
        assert_eq!(count.addr(), 1);
    });
}

#[test]
fn a_builder_that_becomes_nicer_still_passes_that_on() {
    alone_on_both_back_ends(procs(1), || {
        let nice = || rustix::process::getpriority_process(None).unwrap();
        let (own, inherited) = thread::spawn(move || {
            unsafe { libc::nice(1) };
            let runtime = procs(1).build().unwrap();
            unsafe { libc::nice(2) };
            (nice(), runtime.run(nice))
        })
        .join()
        .unwrap();
        assert_eq!(inherited, own);
    });
}

#[test]
fn a_child_outlives_the_goroutines_that_later_change_its_parents_thread() {
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};
    if is_emulated() {
        return;
    }
    alone_on_both_back_ends(procs(1), || {
        let mut command = Command::new("cat");
        command.stdin(Stdio::piped());
        let die_with_parent =
            || Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?);
        let mut child = unsafe { command.pre_exec(die_with_parent) }.spawn().unwrap();
        for _ in 0..8 {
            go(|| unsafe { libc::nice(1) }).join().unwrap();
            sleep(ms(5));
        }
        drop(child.stdin.take());
        assert_eq!(child.wait().unwrap().code(), Some(0));
    });
}
