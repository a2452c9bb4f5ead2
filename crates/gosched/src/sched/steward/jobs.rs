//! What the layers above have the steward do.

use super::Visit;
use crate::sched::Section;
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::spin::SpinLock;

/// It is given the time. It returns the time by which it must run again, even if no goroutine runs meanwhile.
pub(crate) type PeriodicJob = fn(&Section, Time) -> Time;

static PERIODIC: SpinLock<heap::Vec<PeriodicJob>> = SpinLock::new(heap::vec());

/// Has every scheduler's steward run `job`, inside a section: once a second while goroutines run, at least once after
/// they have stopped, and when it asks. It may stop the world.
pub(crate) fn run_periodically(_: &Section, job: PeriodicJob) {
    PERIODIC.lock().push(job);
}

pub(super) struct PeriodicJobs {
    /// The earliest time that any of them asked this steward for.
    asked_for: Time,
}

impl PeriodicJobs {
    pub(super) fn new() -> PeriodicJobs {
        PeriodicJobs { asked_for: Time::NEVER }
    }

    pub(super) fn run_if_due(&mut self, section: &Section, visit: &mut Visit) {
        if visit.is_full || self.asked_for <= visit.now {
            let jobs = (0..).map_while(|index| PERIODIC.lock().get(index).copied());
            self.asked_for = jobs.map(|job| job(section, visit.now)).fold(Time::NEVER, Time::min);
        }
        visit.again_by(self.asked_for);
    }
}
