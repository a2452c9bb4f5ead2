//! The application's own signal handlers, and glibc's.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use gosched::{go, scope, sleep, yield_now};
use libc::{SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIGSEGV, SIGURG, SIGUSR1};

use crate::fixture::Library;
use crate::support::{Child, isolated, ms, os_thread, procs, spin_until};
use crate::{assert_shares_its_thread, in_slots};

static HANDLED: AtomicUsize = AtomicUsize::new(0);

extern "C" fn count(_: c_int) {
    HANDLED.fetch_add(1, SeqCst);
}

fn install(signal: c_int, handler: *const (), flags: c_int) {
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (handler as usize, flags);
    assert_eq!(unsafe { libc::sigaction(signal, &action, null_mut()) }, 0);
}

fn installed(signal: c_int) -> (usize, c_int) {
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    assert_eq!(unsafe { libc::sigaction(signal, null(), &mut action) }, 0);
    (action.sa_sigaction, action.sa_flags & (SA_NODEFER | SA_ONSTACK | SA_RESETHAND | SA_RESTART | SA_SIGINFO))
}

fn is_blocked(signal: c_int) -> bool {
    unsafe {
        let mut mask = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, null(), &mut mask);
        libc::sigismember(&mask, signal) == 1
    }
}

/// Fails unless a signal stops a goroutine that never yields, so that two such share one thread.
fn assert_preempts() {
    let turn = AtomicUsize::new(0);
    let deadline = Instant::now() + ms(30_000);
    loop {
        let take_turn = |own| {
            turn.fetch_add(1, SeqCst);
            let thread = os_thread();
            while own == 0 && turn.load(SeqCst) % 2 == 1 {}
            thread
        };
        let same_thread = scope(|s| {
            let other = s.go(|| {
                while turn.load(SeqCst).is_multiple_of(2) {
                    yield_now();
                }
                take_turn(1)
            });
            take_turn(0) == other.join().unwrap()
        });
        if same_thread {
            return;
        }
        assert!(Instant::now() < deadline, "no goroutine was ever preempted");
    }
}

#[test]
fn sigaction_shows_and_does_what_the_application_asked_for() {
    static WAS_BLOCKED: AtomicBool = AtomicBool::new(false);
    extern "C" fn look(signal: c_int) {
        WAS_BLOCKED.store(is_blocked(signal), SeqCst);
        count(signal);
    }
    isolated(procs(1), || {
        let look = look as *const ();
        assert_eq!(installed(SIGURG), (libc::SIG_DFL, 0));
        for signal in [SIGUSR1, SIGURG, SIGSEGV] {
            for flags in [0, SA_NODEFER, SA_SIGINFO | SA_RESTART, SA_ONSTACK | SA_RESETHAND] {
                install(signal, look, flags);
                assert_eq!(installed(signal), (look as usize, flags));
                unsafe { libc::raise(signal) };
                assert_eq!((HANDLED.swap(0, SeqCst), WAS_BLOCKED.load(SeqCst)), (1, flags & SA_NODEFER == 0));
                assert_eq!(installed(signal).0 == libc::SIG_DFL, flags & SA_RESETHAND != 0);
                assert!(!is_blocked(signal));
            }
            assert_eq!(unsafe { libc::signal(signal, look as usize) }, libc::SIG_DFL);
            assert_eq!(unsafe { libc::signal(signal, libc::SIG_IGN) }, look as usize);
            unsafe { libc::raise(signal) };
            assert_eq!(HANDLED.load(SeqCst), 0);
        }
        for signal in [-1, 0, libc::SIGKILL, 33, 65, 1000] {
            assert_eq!(unsafe { libc::signal(signal, look as usize) }, libc::SIG_ERR);
            assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EINVAL));
        }
        assert_preempts();
    });
}

#[test]
fn preemption_interrupts_no_call_and_leaves_sigurg_to_the_application() {
    use rustix::net::sockopt::{Timeout, set_socket_timeout};
    for when in ["before", "after"] {
        let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env("INSTALL", when);
        let output = child.run(|| {
            let install_if = |now| (std::env::var("INSTALL").unwrap() == now).then(|| install(SIGURG, count as _, 0));
            install_if("before");
            procs(1).build().unwrap().run(|| {
                install_if("after");
                let (silent, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
                set_socket_timeout(&silent, Timeout::Recv, Some(Duration::from_micros(100))).unwrap();
                in_slots(4, |_| {
                    for round in 0..12 {
                        // Around the end of the slice, where a signal is most likely to be on its way.
                        let until = Instant::now() + ms(6 + round);
                        while Instant::now() < until {}
                        let briefly = Duration::from_micros(300).try_into().unwrap();
                        assert_eq!(rustix::event::poll(&mut [], Some(&briefly)), Ok(0));
                        assert_eq!(rustix::io::read(&silent, &mut [0]), Err(rustix::io::Errno::AGAIN));
                        unsafe { libc::raise(SIGURG) };
                    }
                });
                assert_preempts();
                assert_eq!(HANDLED.load(SeqCst), 48);
            });
        });
        output.assert_success();
    }
}

#[test]
fn no_sigurg_of_the_applications_is_lost_to_a_preemption() {
    isolated(procs(1).time_slice(Duration::from_micros(50)), || {
        let each = if crate::support::is_emulated() { 5_000 } else { 100_000 };
        install(SIGURG, count as _, 0);
        in_slots(2, |_| {
            for _ in 0..each {
                assert_eq!(unsafe { libc::raise(SIGURG) }, 0);
            }
        });
        assert_eq!(HANDLED.load(SeqCst), 2 * each);
        assert_preempts();
        assert_eq!(unsafe { libc::setgid(libc::getgid()) }, 0);
    });
}

#[test]
fn a_handler_keeps_its_thread_though_it_sleeps_or_spins() {
    static INSIDE: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn linger(signal: c_int) {
        let thread = os_thread();
        INSIDE.store(thread as usize, SeqCst);
        unsafe { libc::usleep(3000) };
        for n in 0..1_000_000 {
            _ = std::hint::black_box(n);
        }
        INSIDE.store(0, SeqCst);
        assert_eq!(os_thread(), thread);
        count(signal);
    }
    isolated(procs(1).time_slice(Duration::from_micros(100)), || {
        let bystander = go(|| {
            while HANDLED.load(SeqCst) < 6 {
                let _pin = gosched::pin_thread();
                assert_ne!(INSIDE.load(SeqCst), os_thread() as usize);
                drop(_pin);
                yield_now();
            }
        });
        for signal in [SIGUSR1, SIGURG, SIGSEGV] {
            for flags in [0, SA_NODEFER] {
                install(signal, linger as _, flags);
                unsafe { libc::raise(signal) };
            }
        }
        bystander.join().unwrap();
    });
}

#[test]
fn a_fault_handler_installed_later_mends_faults_and_overflows_are_still_explained() {
    extern "C" fn mend(_: c_int, info: &libc::siginfo_t, _: *mut c_void) {
        unsafe { libc::mprotect(info.si_addr(), 1, libc::PROT_READ) };
    }
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        gosched::run(|| unsafe {
            install(SIGSEGV, mend as _, SA_SIGINFO);
            let page = libc::mmap(null_mut(), 1, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
            eprintln!("read {}", page.cast::<u8>().read_volatile());
            crate::stacks::recurse_for_ever(0);
        })
    });
    assert!(output.stderr.contains("read 0") && output.stderr.contains("has overflowed"), "{}", output.stderr);
}

#[test]
fn a_fault_that_nobody_handles_kills_the_process() {
    use std::os::unix::process::ExitStatusExt;
    let output = Child::new().run(|| gosched::run(|| _ = unsafe { (64 as *const u8).read_volatile() }));
    assert_eq!(output.status.signal(), Some(SIGSEGV));
    assert!(!output.stderr.contains("overflowed"), "{}", output.stderr);
}

#[test]
fn a_goroutine_goes_on_as_one_after_a_handler_has_jumped_out() {
    isolated(procs(1), || {
        let library = Library::load("jumps.c", &[]);
        let recover: extern "C" fn(c_int, c_int) -> c_int = library.function(c"recover");
        for (restore_mask, flags) in [(1, 0), (1, SA_NODEFER), (0, SA_NODEFER)] {
            assert_eq!(recover(restore_mask, flags), 1);
            assert_shares_its_thread();
        }
        assert_eq!(library.function::<extern "C" fn() -> c_int>(c"recover_from_unblocking")(), 1);
        assert_shares_its_thread();

        // This jump leaves the signal blocked, which is then the goroutine's own affair.
        assert!(go(move || (recover(0, 0), sleep(ms(2)), is_blocked(SIGSEGV)).2).join().unwrap());
        assert!(!is_blocked(SIGSEGV));

        let recover_bare: extern "C" fn() -> c_int = library.function(c"recover_bare");
        let recover_and_park = move || {
            let result = recover_bare();
            sleep(ms(2));
            result
        };
        assert_eq!(go(recover_and_park).join().unwrap(), 1);
        go(assert_shares_its_thread).join().unwrap();
        assert_preempts();
    });
}

#[test]
fn setuid_and_its_kin_reach_every_thread_amid_busy_goroutines() {
    isolated(procs(3), || {
        let stop = AtomicBool::new(false);
        let is_root = unsafe { libc::geteuid() } == 0;
        let (user, group) = if is_root { (61_001, 61_002) } else { unsafe { (libc::getuid(), libc::getgid()) } };
        scope(|s| {
            s.go(|| spin_until(&stop));
            for _ in 0..20 {
                s.go(|| {
                    while !stop.load(SeqCst) {
                        yield_now();
                    }
                });
            }
            let from_a_thread = std::thread::spawn(move || unsafe { libc::setgid(group) });
            assert_eq!(from_a_thread.join().unwrap(), 0);
            for _ in 0..10 {
                assert_eq!(unsafe { libc::setegid(group) }, 0);
            }
            assert_eq!(unsafe { (libc::setuid(user), libc::setuid(0)) }, (0, -1));
            stop.store(true, SeqCst);
        });
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let statuses = tasks.filter_map(|task| std::fs::read_to_string(task.unwrap().path().join("status")).ok());
        let ids = [format!("Uid:\t{user}\t{user}"), format!("Gid:\t{group}\t")];
        let unchanged = statuses.filter(|status| !ids.iter().all(|id| status.contains(id))).count();
        // The emulator has a thread of its own.
        assert!(unchanged <= usize::from(crate::support::is_emulated()), "{unchanged} threads kept their ids");
    });
}

#[test]
fn pthread_functions_accept_a_goroutine_that_names_itself() {
    isolated(procs(1), || unsafe {
        let own = libc::pthread_self();
        install(SIGUSR1, count as _, 0);
        assert_eq!((libc::pthread_kill(own, 0), libc::pthread_kill(own, SIGUSR1)), (0, 0));
        assert_eq!(libc::pthread_kill(own, 1000), libc::EINVAL);
        assert_eq!(libc::pthread_sigqueue(own, SIGUSR1, std::mem::zeroed()), 0);
        assert_eq!(HANDLED.load(SeqCst), 2);

        let (mut cpus, mut policy, mut parameters, mut clock) = std::mem::zeroed();
        assert_eq!(libc::pthread_getaffinity_np(own, size_of::<libc::cpu_set_t>(), &mut cpus), 0);
        assert!(libc::CPU_ISSET(libc::sched_getcpu() as usize, &cpus));
        assert_eq!(libc::pthread_getschedparam(own, &mut policy, &mut parameters), 0);
        assert_eq!(libc::pthread_getcpuclockid(own, &mut clock), 0);
        assert_eq!(libc::clock_gettime(clock, &mut std::mem::zeroed()), 0);

        let stack = crate::sandbox::own_stack();
        assert!(stack.contains(&(&raw const clock as usize)) && (8 << 20..9 << 20).contains(&stack.len()));
        assert_shares_its_thread();
    });
}
