//! Finding that nothing in the process can ever run again.
//!
//! A [`Snapshot`] shows that no runtime has anything to do, that no signal has a handler, and that every thread is
//! either ours or asleep with no timeout. Two equal snapshots show that nothing moved between them. If a walk of the
//! goroutines in between finds every one in a wait that only another could end, that is proof.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::needs_a_waker;
use crate::debug::stack::{HiddenSleep, switches};
use crate::sched::observe::quiescence;
use crate::sched::observe::view::GoroutineView;
use crate::sched::observe::walk::{GoroutineWalk, list_threads};
use crate::sched::os_thread::dedicated;
use crate::sched::os_thread::helpers;
use crate::sched::stacks::pool::{self, Backlog};
use crate::sched::{self, G, Lock, Runtime, Scheduler, Section, registry};
use crate::sync;
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::text::{Line, field, read_file};
use crate::sys::thread::Tid;
use crate::sys::{futex, heap, signal};

const EXIT_STATUS: i32 = 2;
/// How often the process is checked. A steward waits longer once it has been still for longer, up to the second bound.
const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

/// Long enough for a runtime to go back to sleep after we have disturbed it.
const SETTLING: Duration = Duration::from_millis(50);

/// The signals that only a running thread can cause.
const SYNCHRONOUS: [c_int; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS, libc::SIGABRT];

static RUNNERS: Lock<Runners> =
    Lock::new(Runners { threads: heap::vec(), stewards_check: false, has_checker_thread: false });

/// Set while a thread is in `exit_on_proof`, by that thread.
static IS_PROVING: AtomicBool = AtomicBool::new(false);

/// The runtimes' activity when a check last found a goroutine that the outside world can wake.
static WAKEABLE_AT: AtomicU64 = AtomicU64::new(u64::MAX);

/// The plain threads that wait in `run`. Without one there is nothing to find, since the main thread is then a waker.
struct Runners {
    threads: heap::Vec<Tid>,
    /// Whether the stewards have been asked to call `check_from_steward`.
    stewards_check: bool,
    /// Whether `check_from_own_thread` is running. The thread back end needs it, having no steward.
    has_checker_thread: bool,
}

/// Keeps a thread that waits in `run` from counting as a waker.
pub(crate) struct Runner(Tid);

impl Runner {
    pub(crate) fn new(runtime: &Runtime) -> Option<Runner> {
        if G::current().runtime().is_some() || sched::is_forked() {
            return None;
        }
        let section = Section::enter();
        let mut runners = RUNNERS.lock(&section);
        runners.threads.push(Tid::current());
        if !runtime.has_slots() {
            if !runners.has_checker_thread {
                runners.has_checker_thread = helpers::spawn(c"gosched-check", check_from_own_thread).is_ok();
            }
        } else if !runners.stewards_check {
            runners.stewards_check = true;
            sched::steward::run_periodically(&section, check_from_steward);
        }
        Some(Runner(Tid::current()))
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let section = Section::enter();
        let mut runners = RUNNERS.lock(&section);
        runners.threads.retain(|&thread| thread != self.0);
    }
}

/// Starts a proof. A process that has been seen to wait for the outside world must first be still for a second.
fn check_from_steward(section: &Section, now: Time) -> Time {
    // Every runtime's steward calls this function, and writes these.
    static DUE: AtomicTime = AtomicTime::new(Time::ZERO);
    static LAST_ACTIVITY: AtomicU64 = AtomicU64::new(u64::MAX);
    static LAST_GLANCE: AtomicU64 = AtomicU64::new(u64::MAX);
    static STILL_SINCE: AtomicTime = AtomicTime::new(Time::ZERO);
    if now < DUE.get() {
        return DUE.get();
    }
    DUE.set(now + (INTERVAL - SETTLING));
    // In each of these cases, a goroutine must run before the process can be all asleep.
    let Some(activity) = activity(section) else { return Time::NEVER };
    if activity == WAKEABLE_AT.load(Relaxed) || RUNNERS.lock(section).threads.is_empty() {
        return Time::NEVER;
    }
    let has_been_still = LAST_ACTIVITY.swap(activity, Relaxed) == activity;
    if !has_been_still {
        STILL_SINCE.set(now);
    }
    let was_ever_wakeable = WAKEABLE_AT.load(Relaxed) != u64::MAX;
    if (has_been_still || !was_ever_wakeable) && Snapshot::take().is_some() {
        // If there is no thread to be had, the next check tries again.
        let _ = helpers::spawn(c"gosched-asleep", exit_on_proof);
    } else if has_been_still && LAST_GLANCE.swap(activity, Relaxed) != activity && is_any_plainly_wakeable() {
        // What stands in the way of a proof could go at any time, but there would still be none. So the checks can stop.
        WAKEABLE_AT.store(activity, Relaxed);
        return Time::NEVER;
    }
    // A plain thread that could wake somebody may exit without our hearing of it.
    now + (now - STILL_SINCE.get()).clamp(INTERVAL, LONGEST_INTERVAL)
}

/// Whether one short stop of each scheduler finds a goroutine that the outside world can wake.
fn is_any_plainly_wakeable() -> bool {
    registry::schedulers().filter(|scheduler| !scheduler.runtime().is_simulated()).any(|scheduler| {
        let mut is_wakeable = false;
        GoroutineWalk::new(&scheduler).advance(|seen| is_wakeable |= !waits_for_a_waker(&seen));
        is_wakeable
    })
}

fn check_from_own_thread() {
    loop {
        futex::sleep_until(Time::after(INTERVAL));
        exit_on_proof();
        let section = Section::enter();
        let mut runners = RUNNERS.lock(&section);
        runners.has_checker_thread = !runners.threads.is_empty();
        if !runners.has_checker_thread {
            return;
        }
    }
}

fn exit_on_proof() {
    // Acquire pairs with the release below.
    if IS_PROVING.swap(true, Acquire) {
        return;
    }
    if prove() == Verdict::Deadlocked {
        super::print(&super::report::all_asleep(&crate::debug::dump()));
        std::process::exit(EXIT_STATUS);
    }
    IS_PROVING.store(false, Release);
}

#[derive(PartialEq)]
enum Verdict {
    Deadlocked,
    Unproved,
}

/// Tries to prove that nothing can run again. It starts over after retiring slots, whose destructors may wake somebody.
fn prove() -> Verdict {
    for _ in 0..3 {
        let Some(before) = Snapshot::take() else { return Verdict::Unproved };
        let mut has_free_slots = false;
        for scheduler in registry::schedulers().filter(|scheduler| !scheduler.runtime().is_simulated()) {
            let Some(sleepers) = count_sleepers(&scheduler) else {
                WAKEABLE_AT.store(before.activity, Relaxed);
                return Verdict::Unproved;
            };
            has_free_slots |= retire_free_slots(&scheduler, sleepers) == FreeSlots::Retired;
        }
        let has_due_futex = crate::futex::any_futex_has_changed(&Section::enter());
        futex::sleep_until(Time::after(SETTLING));
        if !has_free_slots {
            let is_unchanged = !has_due_futex && Snapshot::take() == Some(before);
            return if is_unchanged { Verdict::Deadlocked } else { Verdict::Unproved };
        }
    }
    Verdict::Unproved
}

#[derive(PartialEq)]
pub(super) enum FreeSlots {
    None,
    Retired,
}

/// Retires the slots that none of a runtime's `sleepers` is in. An ended goroutine may have left a sender in a
/// thread-local, whose destructor would wake somebody.
pub(super) fn retire_free_slots(scheduler: &Scheduler, sleepers: usize) -> FreeSlots {
    if pool::slots(scheduler) <= sleepers {
        return FreeSlots::None;
    }
    while pool::slots(scheduler) > sleepers && pool::retire_free_slots(scheduler, &Section::enter()) == Backlog::Some {
        futex::sleep_until(Time::after(Duration::from_millis(1)));
    }
    FreeSlots::Retired
}

/// Whether something that is neither a goroutine nor one of the program's threads may yet wake a goroutine.
pub(super) fn has_hidden_wakers() -> bool {
    let has_due_futex = crate::futex::any_futex_has_changed(&Section::enter());
    has_due_futex || has_waking_helper(&Section::enter()) || has_signal_handler()
}

/// Two of our own threads are wakers: one unwinds cycles, and the other runs pooled values' destructors.
fn has_waking_helper(section: &Section) -> bool {
    crate::waitgraph::is_detector_running() || sync::is_trimming(section)
}

/// How many goroutines a runtime has in slots, if only another goroutine could wake any of them.
fn count_sleepers(scheduler: &Scheduler) -> Option<usize> {
    let mut walk = GoroutineWalk::new(scheduler);
    let mut sleepers = 0;
    let mut can_run = false;
    while !can_run
        && walk.advance(|seen| {
            sleepers += usize::from(seen.has_stack());
            can_run |= !waits_for_a_waker(&seen);
        })
    {}
    if can_run { None } else { Some(sleepers) }
}

/// Whether a goroutine is in a wait that only other code in the process can end.
pub(super) fn waits_for_a_waker(seen: &GoroutineView<'_>) -> bool {
    seen.wait.is_some_and(|(wait, _)| needs_a_waker(&wait))
}

/// A number that changes whenever a goroutine in a slot runs. None if one is about to.
fn activity(section: &Section) -> Option<u64> {
    registry::schedulers().map(|scheduler| quiescence::activity(&scheduler, section)).sum()
}

/// The state of a process in which nothing is running or about to.
#[derive(PartialEq)]
struct Snapshot {
    activity: u64,
    /// The threads in `run` and those of goroutines, each with how often it has left its CPU.
    sleeping_threads: heap::Vec<(Tid, u64)>,
}

impl Snapshot {
    /// None if something may yet wake a goroutine. The cheap checks come first.
    fn take() -> Option<Snapshot> {
        let section = Section::enter();
        let activity = activity(&section).filter(|&activity| activity != WAKEABLE_AT.load(Relaxed))?;
        let runners = RUNNERS.lock(&section);
        let mut sleepers = runners.threads.clone();
        drop(runners);
        // Those that we know to be in a wait with no timeout, without asking the kernel.
        let mut in_our_waits = sleepers.clone();
        let mut is_timed = false;
        dedicated::for_each(|seen| {
            is_timed |= seen.wait.is_some() && !waits_for_a_waker(&seen);
            sleepers.extend(seen.tid);
            in_our_waits.extend(seen.tid.filter(|_| waits_for_a_waker(&seen)));
        });
        if sleepers.is_empty() || is_timed || has_waking_helper(&section) {
            return None;
        }
        let mut known = helpers::threads();
        for scheduler in registry::schedulers() {
            list_threads(&scheduler, &section, &mut known);
        }
        known.extend_from_slice(&sleepers);
        if !are_all_threads(known) || has_signal_handler() {
            return None;
        }
        let mut sleeping_threads = heap::vec();
        // Where the kernel will not say what they sleep in, the futex hook must have seen every one of them.
        let mut unexplained = 0;
        for thread in sleepers {
            let switches = match HiddenSleep::of(thread) {
                Some(sleep) => {
                    unexplained += usize::from(!in_our_waits.contains(&thread));
                    sleep.switches
                }
                None => switches_if_asleep_for_good(thread)?,
            };
            sleeping_threads.push((thread, switches));
        }
        if unexplained > quiescence::endless_futex_waits() {
            return None;
        }
        Some(Snapshot { activity, sleeping_threads })
    }
}

/// Whether the process has no threads but those in `known`.
fn are_all_threads(mut known: heap::Vec<Tid>) -> bool {
    known.sort_unstable_by_key(|thread| thread.0);
    known.dedup();
    let Some(status) = read_file(c"/proc/self/status") else { return false };
    let Some(count) = field(&status, "Threads:") else { return false };
    // A thread that was known before the count and exists after it was counted.
    count <= known.len() as u64 && count == known.iter().filter(|thread| thread.exists()).count() as u64
}

fn has_signal_handler() -> bool {
    (1..signal::SIGNALS as c_int).filter(|signal| !SYNCHRONOUS.contains(signal)).any(|signal| {
        // SAFETY: it only asks. glibc refuses for its own signals.
        unsafe { signal::exchange(signal, None) }.is_some_and(|action| action.sa_sigaction > libc::SIG_IGN)
    })
}

/// How often a thread has left its CPU, if it is now waiting with no timeout on a futex that is private to the process.
pub(super) fn switches_if_asleep_for_good(thread: Tid) -> Option<u64> {
    let call = read_file(Line::<48>::new(format_args!("/proc/self/task/{}/syscall", thread.0)).as_c_str())?;
    let mut words = str::from_utf8(&call).ok()?.split_ascii_whitespace();
    let is_futex = words.next()?.parse() == Ok(libc::SYS_futex);
    // The arguments are the address, the operation, the expected value and the timeout.
    let mut skip_one_and_parse = || u64::from_str_radix(words.nth(1)?.strip_prefix("0x")?, 16).ok();
    let operation = skip_one_and_parse()? as c_int & !libc::FUTEX_CLOCK_REALTIME;
    let timeout = skip_one_and_parse()?;
    let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].map(|wait| wait | libc::FUTEX_PRIVATE_FLAG);
    if is_futex && waits.contains(&operation) && timeout == 0 { switches(thread) } else { None }
}
