//! What the layers above have the monitor do.

#![forbid(unsafe_code)]

use std::time::Duration;

use super::Round;
use crate::sched::Section;
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::spin::SpinLock;

/// The longest time between two runs of a periodic job.
const INTERVAL: Duration = Duration::from_secs(1);

/// It is given the time, and returns the time at which it wants to run again if that is sooner than usual.
pub(crate) type PeriodicJob = fn(&Section, Time) -> Time;

static PERIODIC: SpinLock<heap::Vec<PeriodicJob>> = SpinLock::new(heap::vec());

/// Has every scheduler's monitor run `job`, inside a section, at least once a second. It may stop the world.
pub(crate) fn run_periodically(_: &Section, job: PeriodicJob) {
    PERIODIC.lock().push(job);
}

/// When one monitor is next to run the periodic jobs.
pub(super) struct PeriodicJobs {
    due: Time,
    /// When one of them asked to run before that.
    asked_for: Time,
}

impl PeriodicJobs {
    pub(super) fn new() -> PeriodicJobs {
        PeriodicJobs { due: Time::after(INTERVAL), asked_for: Time::NEVER }
    }

    pub(super) fn run_if_due(&mut self, section: &Section, round: &mut Round) {
        if self.due.min(self.asked_for) <= round.now {
            if self.due <= round.now {
                self.due = round.now + INTERVAL;
            }
            let jobs = (0..).map_while(|index| PERIODIC.lock().get(index).copied());
            self.asked_for = jobs.map(|job| job(section, round.now)).fold(Time::NEVER, Time::min);
        }
        round.again_by(self.due.min(self.asked_for));
    }
}
