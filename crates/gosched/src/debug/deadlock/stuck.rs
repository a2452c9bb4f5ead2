//! Finding that a test's goroutines are all stuck, in a process that holds other tests too.
//!
//! Every goroutine of the test must be in a wait that only other code can end. That code may be anywhere, because tests
//! share statics, so the blocked of the process counts too:
//!
//! | What else can still run | The test fails |
//! |---|---|
//! | Only the harness | At once: two equal looks are proof |
//! | Other tests, or goroutines that ended tests have left | When it has stood still for [`STUCK_AFTER`] |
//! | Another test, while this one waits for what tests often share, such as a lock | Not until that test is over |
//! | A plain thread, or a runtime that is no test's | Never. It is only reported, after [`STUCK_AFTER`] |

#![forbid(unsafe_code)]

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::asleep::{self, FreeSlots, switches_if_asleep_for_good, waits_for_a_waker};
use super::report;
use crate::debug::Dump;
use crate::debug::stack::{Sleep, Symbols, Walker};
use crate::goroutine::under_test::{RuntimeOwner, runtime_owner, test_threads};
use crate::sched::observe::quiescence;
use crate::sched::observe::view::GoroutineView;
use crate::sched::observe::walk::{GoroutineWalk, list_threads};
use crate::sched::os_thread::dedicated;
use crate::sched::os_thread::helpers;
use crate::sched::{Section, WaitReason, registry};
use crate::sys::thread::Tid;

/// How long a test may stand still while other tests can run.
const STUCK_AFTER: Duration = Duration::from_secs(10);

/// What has been seen of one test.
pub(crate) struct StuckDetector {
    runtime: u32,
    /// None if the test could run at the last look.
    standstill: Option<Standstill>,
}

/// A stretch of time in which none of the test's goroutines has run.
struct Standstill {
    blocked: Blocked,
    since: Instant,
    others: Option<Others>,
    is_reported: bool,
    /// Of the threads whose stacks have been read, whether each runs a plain `#[test]`.
    plain_tests: HashMap<i32, bool>,
}

impl StuckDetector {
    pub(crate) fn new(runtime: u32) -> StuckDetector {
        StuckDetector { runtime, standstill: None }
    }

    /// Looks at the test once more. Fails, with a report, if it is stuck.
    pub(crate) fn check(&mut self) -> Result<(), String> {
        let blocked = Blocked::of(self.runtime);
        let Some(standstill) = self.standstill.as_mut().filter(|earlier| Some(&earlier.blocked) == blocked.as_ref())
        else {
            self.standstill = blocked.map(Standstill::new);
            return Ok(());
        };
        let is_overdue = standstill.since.elapsed() >= STUCK_AFTER;
        let now = Others::look(self.runtime, |thread| is_overdue && standstill.runs_a_plain_test(thread));
        let dump = || Dump::take(true, Some(self.runtime));
        if let Some(before) = &standstill.others
            && now.program.is_still_since(&before.program)
        {
            let is_proved = now.tests.is_still_since(&before.tests) && now.leftovers.is_still_since(&before.leftovers);
            let may_wait_for_a_test = standstill.blocked.may_be_shared && !now.tests.is_still_since(&before.tests);
            // The test itself must not have moved while the others were looked at.
            if (is_proved || is_overdue && !may_wait_for_a_test) && Blocked::of(self.runtime) == blocked {
                return Err(if is_proved {
                    report::stuck_test(&dump())
                } else {
                    report::overdue_test(STUCK_AFTER, &dump())
                });
            }
        }
        if is_overdue && now.program.can_run && !standstill.is_reported {
            standstill.is_reported = true;
            // Not through the harness, which would hold it back until the test has ended.
            super::print(&report::waiting_test(std::thread::current().name(), STUCK_AFTER, &dump()));
        }
        standstill.others = Some(now);
        Ok(())
    }
}

impl Standstill {
    fn new(blocked: Blocked) -> Standstill {
        Standstill { blocked, since: Instant::now(), others: None, is_reported: false, plain_tests: HashMap::new() }
    }

    /// Whether a thread runs a plain `#[test]`. It is false until the thread has been found asleep, because only then
    /// can its stack be read.
    fn runs_a_plain_test(&mut self, thread: Tid) -> bool {
        if !self.plain_tests.contains_key(&thread.0)
            && let Some(sleep) = Sleep::of(thread)
            && let Some(addresses) = sleep.stack(&mut Walker::new())
        {
            let frames = Symbols::default().frames_at_rest(addresses);
            let is_harness =
                |name: &str| name.starts_with("test::__rust_begin_short_backtrace") || name == "run_test_in_process";
            self.plain_tests.insert(thread.0, frames.iter().any(|frame| frame.function().is_some_and(is_harness)));
        }
        self.plain_tests.get(&thread.0) == Some(&true)
    }
}

/// The goroutines of one runtime, when none of them can run until some other code wakes it.
#[derive(Default, PartialEq)]
struct Blocked {
    /// Numbers that change whenever one of them runs.
    counts: Vec<u64>,
    /// Whether one waits for a kind of thing that tests often share. std's channels look just like its locks.
    may_be_shared: bool,
}

impl Blocked {
    /// None if a goroutine runs, or will of its own accord.
    fn of(runtime_id: u32) -> Option<Blocked> {
        let mut blocked = Blocked::default();
        for scheduler in registry::schedulers().filter(|scheduler| scheduler.runtime().id() == runtime_id) {
            blocked.counts.push(quiescence::activity(&scheduler, &Section::enter())?);
            let mut sleepers = 0;
            let mut can_run = false;
            let mut walk = GoroutineWalk::new(&scheduler);
            while walk.advance(|seen| {
                sleepers += usize::from(seen.has_stack());
                can_run |= !waits_for_a_waker(&seen);
                blocked.may_be_shared |= may_be_shared(&seen);
            }) {
                if can_run {
                    return None;
                }
            }
            drop(walk);
            if asleep::retire_free_slots(&scheduler, sleepers) == FreeSlots::Retired {
                return None;
            }
        }
        let mut threads = crate::sys::heap::vec();
        let mut can_run = false;
        dedicated::for_each(|seen| {
            if seen.runtime_id == runtime_id {
                can_run |= seen.tid.is_none() || seen.wait.is_some() && !waits_for_a_waker(&seen);
                blocked.may_be_shared |= may_be_shared(&seen);
                threads.extend(seen.tid);
            }
        });
        if can_run {
            return None;
        }
        threads.sort_unstable_by_key(|thread| thread.0);
        for thread in threads {
            blocked.counts.extend([thread.0 as u64, switches_if_asleep_for_good(thread)?]);
        }
        Some(blocked)
    }
}

fn may_be_shared(seen: &GoroutineView<'_>) -> bool {
    use WaitReason::{ChanReceive, ChanSend, Join, Scope, Select, WaitGroup};
    !seen
        .wait
        .is_some_and(|(wait, _)| matches!(wait.reason, ChanReceive | ChanSend | Select | Join | Scope | WaitGroup))
}

/// All of the process but one test and the harness.
#[derive(Default)]
struct Others {
    /// Plain threads, and runtimes that are no test's. The test may have started them, or given them work.
    program: Activity,
    /// The other tests that are running.
    tests: Activity,
    /// The goroutines of tests that have ended, signal handlers, and our own threads that can wake a goroutine.
    leftovers: Activity,
}

#[derive(Default)]
struct Activity {
    can_run: bool,
    /// Numbers that change whenever one of those that are now blocked runs.
    counts: Vec<u64>,
}

impl Activity {
    fn add(&mut self, counts: Option<Vec<u64>>) {
        match counts {
            Some(counts) => self.counts.extend(counts),
            None => self.can_run = true,
        }
    }

    fn is_still_since(&self, before: &Activity) -> bool {
        !self.can_run && !before.can_run && self.counts == before.counts
    }
}

impl Others {
    fn look(own_runtime: u32, mut runs_a_plain_test: impl FnMut(Tid) -> bool) -> Others {
        let mut found = Others::default();
        found.leftovers.can_run = asleep::has_hidden_wakers();
        let Some(threads) = plain_threads() else {
            found.program.can_run = true;
            return found;
        };
        for thread in threads {
            let activity = if runs_a_plain_test(thread) { &mut found.tests } else { &mut found.program };
            activity.add(switches_if_asleep_for_good(thread).map(|switches| vec![thread.0 as u64, switches]));
        }
        if found.program.can_run {
            // There is no verdict to reach, so the other runtimes need not be disturbed.
            return found;
        }
        let others =
            registry::runtimes().into_iter().filter(|other| other.id() != own_runtime && !other.is_simulated());
        for other in others.map(|other| other.id()).collect::<BTreeSet<_>>() {
            let activity = match runtime_owner(other) {
                RuntimeOwner::Program => &mut found.program,
                RuntimeOwner::RunningTest => &mut found.tests,
                RuntimeOwner::EndedTest => &mut found.leftovers,
            };
            activity.add(Blocked::of(other).map(|blocked| blocked.counts));
        }
        found
    }
}

/// The process's threads that are not ours, nor a goroutine's, nor the harness's own, nor waiting for a goroutine test.
fn plain_threads() -> Option<Vec<Tid>> {
    let mut threads = Vec::new();
    for entry in std::fs::read_dir("/proc/self/task").ok()? {
        threads.push(Tid(entry.ok()?.file_name().to_str()?.parse().ok()?));
    }
    let mut known = helpers::threads();
    known.push(Tid(std::process::id() as i32));
    known.extend(test_threads());
    for scheduler in registry::schedulers() {
        list_threads(&scheduler, &Section::enter(), &mut known);
    }
    dedicated::for_each(|seen| known.extend(seen.tid));
    known.sort_unstable_by_key(|thread| thread.0);
    threads.retain(|thread| known.binary_search_by_key(&thread.0, |known| known.0).is_err());
    Some(threads)
}
