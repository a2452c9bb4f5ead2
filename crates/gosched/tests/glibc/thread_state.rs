//! What the kernel and the processor keep for each thread.

use std::ffi::c_int;
use std::hint::black_box;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use gosched::{go, scope, sleep, yield_now};

use crate::assert_shares_its_thread;
use crate::support::{Child, eventually, isolated, ms, os_thread, procs};

unsafe extern "C" {
    safe fn fesetround(mode: c_int) -> c_int;
}

const TO_NEAREST: c_int = 0;
const UPWARD: c_int = if cfg!(target_arch = "x86_64") { 0x800 } else { 0x40_0000 };

pub fn round_upward() -> c_int {
    fesetround(UPWARD)
}

/// All that a new thread inherits, as the caller has it.
pub fn inheritance() -> String {
    let _pin = gosched::pin_thread();
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let fields = ["Name", "Uid", "Gid", "SigBlk", "NoNewPrivs", "Seccomp", "Cpus_allowed"];
    let status: Vec<_> = status.lines().filter(|line| fields.iter().any(|field| line.starts_with(field))).collect();
    let directory = std::env::current_dir();
    let namespace = std::fs::read_link("/proc/thread-self/ns/uts");
    let numbers = unsafe {
        let nice = libc::getpriority(libc::PRIO_PROCESS, 0);
        let slack = libc::prctl(libc::PR_GET_TIMERSLACK);
        [nice, slack, libc::sched_getscheduler(0), libc::personality(u32::MAX.into())]
    };
    format!("{status:?} {directory:?} {namespace:?} {numbers:?} {}", black_box(1f64) / black_box(3.))
}

fn state() -> String {
    let mut alternate: libc::stack_t = unsafe { std::mem::zeroed() };
    unsafe { libc::sigaltstack(null(), &mut alternate) };
    format!("{} {}", inheritance(), alternate.ss_size)
}

fn change_mask(how: c_int) -> c_int {
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigfillset(&mut set);
        libc::pthread_sigmask(how, &set, null_mut())
    }
}

fn one_cpu() -> libc::cpu_set_t {
    unsafe {
        let mut cpus = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cpus);
        cpus
    }
}

const CPU_SET_BYTES: usize = size_of::<libc::cpu_set_t>();

/// Each returns a negative number if it fails.
pub fn changes() -> Vec<fn() -> c_int> {
    let mut changes: Vec<fn() -> c_int> = unsafe {
        vec![
            || libc::nice(1),
            || libc::setpriority(libc::PRIO_PROCESS, 0, 19),
            || libc::syscall(libc::SYS_setpriority, libc::PRIO_PROCESS, 0, 19) as c_int,
            || -change_mask(libc::SIG_BLOCK),
            || libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, &1u64, 0usize, 8usize) as c_int,
            || libc::unshare(libc::CLONE_FS).min(libc::chdir(c"/proc".as_ptr())),
            || libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize),
            || libc::prctl(libc::PR_SET_TIMERSLACK, 12_345usize),
            || -libc::pthread_setname_np(libc::pthread_self(), c"renamed".as_ptr()),
            || libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()),
            || -libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_BATCH, &std::mem::zeroed()),
            || libc::personality(libc::ADDR_NO_RANDOMIZE as _),
            || -fesetround(UPWARD),
            || {
                let memory = vec![0u8; 100_000].leak();
                let stack = libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: memory.len() };
                libc::sigaltstack(&stack, null_mut())
            },
        ]
    };
    if rustix::thread::sched_getaffinity(None).unwrap().count() > 1 {
        changes.push(|| unsafe { libc::sched_setaffinity(0, CPU_SET_BYTES, &one_cpu()) });
        changes.push(|| unsafe { -libc::pthread_setaffinity_np(libc::pthread_self(), CPU_SET_BYTES, &one_cpu()) });
    }
    if std::thread::spawn(|| unsafe { libc::unshare(libc::CLONE_NEWUTS) }).join().unwrap() == 0 {
        changes.push(|| unsafe { libc::unshare(libc::CLONE_NEWUTS) });
        changes.push(|| unsafe { libc::setfsuid(61_001) });
        changes.push(|| unsafe { libc::syscall(libc::SYS_setresgid, 61_002, 61_002, 61_002) as c_int });
    }
    changes
}

#[test]
fn a_goroutine_keeps_what_it_changes_and_no_other_ever_sees_it() {
    isolated(procs(2), || {
        let usual = state();
        let stop = AtomicBool::new(false);
        scope(|s| {
            for _ in 0..4 {
                s.go(|| {
                    while !stop.load(SeqCst) {
                        assert_eq!(state(), usual);
                        yield_now();
                    }
                });
            }
            let outcomes = changes().into_iter().map(|change| {
                let usual = &usual;
                let changer = s.go(move || {
                    assert!(change() >= 0);
                    let changed = state();
                    assert_ne!(&changed, usual);
                    for _ in 0..5 {
                        sleep(ms(1));
                        assert_eq!(state(), changed);
                    }
                    os_thread()
                });
                let thread = changer.join().ok()?;
                eventually(|| !std::fs::exists(format!("/proc/self/task/{thread}")).unwrap());
                Some(())
            });
            let failed: Vec<_> = outcomes.enumerate().filter(|(_, outcome)| outcome.is_none()).collect();
            stop.store(true, SeqCst);
            assert_eq!(failed, []);
        });
    });
}

#[test]
fn the_monitor_undoes_no_change_of_priority_or_policy() {
    // It adjusts a thread that has computed for a moment, so the changes come at all such moments.
    isolated(procs(2), || {
        for round in 0..crate::sized(1000, 300) as u64 {
            let changer = go(move || unsafe {
                let until = std::time::Instant::now() + std::time::Duration::from_micros(200 + round % 400);
                while std::time::Instant::now() < until {}
                let nice = libc::nice(1);
                assert_eq!(libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()), 0);
                sleep(ms(1) / 10);
                assert_eq!((libc::nice(0), libc::sched_getscheduler(0)), (nice, libc::SCHED_BATCH));
            });
            changer.join().unwrap();
        }
    });
}

#[test]
fn asking_failing_and_changing_back_cost_no_thread() {
    isolated(procs(1), || unsafe {
        state();
        assert_eq!(libc::setns(-1, 0), -1);
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EBADF));
        assert_eq!((libc::syscall(libc::SYS_unshare, -1), libc::unshare(0)), (-1, 0));
        libc::nice(0);
        assert_shares_its_thread();

        let (mut mask, mut cpus, mut stack) = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, null(), &mut mask);
        libc::sched_getaffinity(0, CPU_SET_BYTES, &mut cpus);
        let disabled = libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        assert_eq!((change_mask(libc::SIG_BLOCK), fesetround(UPWARD)), (0, 0));
        assert_eq!(
            (libc::sched_setaffinity(0, CPU_SET_BYTES, &one_cpu()), libc::sigaltstack(&disabled, &mut stack)),
            (0, 0)
        );
        assert_eq!((libc::sigprocmask(libc::SIG_SETMASK, &mask, null_mut()), fesetround(TO_NEAREST)), (0, 0));
        assert_eq!(libc::sigaltstack(&stack, null_mut()), 0);
        assert_eq!(libc::sched_setaffinity(0, CPU_SET_BYTES, &cpus), 0);
        assert_shares_its_thread();

        let mut command = std::process::Command::new("true");
        assert!(command.status().unwrap().success());
        assert!(std::os::unix::process::CommandExt::pre_exec(&mut command, || Ok(())).status().unwrap().success());
        assert_shares_its_thread();
    });
}

#[test]
fn threads_and_processes_inherit_nothing_from_the_runtime() {
    fn of_children() -> (String, Vec<u8>) {
        let mut process = std::process::Command::new("cat");
        (
            std::thread::spawn(inheritance).join().unwrap(),
            process.arg("/proc/self/timerslack_ns").output().unwrap().stdout,
        )
    }
    let output = Child::new().run(|| {
        unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 70_000usize) };
        let expected = of_children();
        assert_eq!(expected.1, b"70000\n");
        // The steward makes all threads but the first.
        procs(1).build().unwrap().run(|| {
            crate::in_slots(3, |_| {
                let _pin = gosched::pin_thread();
                sleep(ms(5));
                assert_eq!(of_children(), expected);
            });
        });
    });
    output.assert_success();
}

#[test]
fn a_runtime_built_by_a_restricted_goroutine_is_restricted_throughout() {
    isolated(procs(1), || {
        let restricted = go(|| {
            assert_eq!(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) }, 0);
            let expected = inheritance();
            procs(3).build().unwrap().run(|| crate::in_slots(20, |_| assert_eq!(inheritance(), expected)));
        });
        restricted.join().unwrap();
    });
}
