//! Measuring the Ps' progress for `policy::proc_limit`, and carrying out what that decides.

#![forbid(unsafe_code)]

use super::Round;
use crate::sched::observe::counters::{Count, OUTSIDE};
use crate::sched::observe::gauges::MState;
use crate::sched::policy::Policy;
use crate::sched::policy::proc_limit::{Activity, Change, Sample, Tuner};
use crate::sched::{Priority, Scheduler, idle};
use crate::sys::clock::Time;
use crate::sys::heap;

pub(super) struct ProgressMeter {
    tuner: Tuner,
    /// Each P's counts, and when they were read.
    readings: heap::Vec<Activity>,
    read_at: Time,
}

impl ProgressMeter {
    pub(super) fn new() -> ProgressMeter {
        ProgressMeter { tuner: Tuner::default(), readings: heap::vec(), read_at: Time::real() }
    }

    pub(super) fn tune(&mut self, scheduler: &Scheduler, round: &mut Round) {
        if scheduler.proc_limit.is_set() {
            OUTSIDE.add(Count::LimitedNanos, (round.now - self.read_at).as_nanos() as u64);
        }
        let mut limit = None;
        if scheduler.priorities.allow(Policy::ProcLimit) {
            let sample = self.sample(scheduler, round.now);
            limit = self.tuner.observe(sample, round.now);
        }
        if limit.is_some() {
            round.forbid_rest();
        }
        if scheduler.proc_limit.set(limit) == Change::Raised {
            // Its fence pairs with that of each submitter who saw the old limit.
            idle::last_look(scheduler);
        }
    }

    /// What the Ps have done since the last call.
    fn sample(&mut self, scheduler: &Scheduler, now: Time) -> Sample {
        let mut sample = Sample::over(now - self.read_at);
        self.read_at = now;
        self.readings.resize(scheduler.procs.all().count(), Activity::default());
        for (p, last) in scheduler.procs.all().zip(&mut self.readings) {
            let reading = Activity {
                operations: p.progress.operations.get(),
                switches: p.switches(),
                // A wait that began after `now` reads as a little less than nothing.
                lost: p.lost_at_locks.total(now).max(last.lost),
            };
            let activity = Activity {
                operations: reading.operations - last.operations,
                switches: reading.switches.saturating_sub(last.switches),
                lost: reading.lost - last.lost,
            };
            *last = reading;
            let is_running = p.m.get().is_some_and(|m| m.state() == MState::Running);
            sample.add(activity, is_running);
            if is_running {
                sample.queued += p.queued();
            }
        }
        sample.queued += scheduler.global[Priority::Normal].len();
        sample.has_events = scheduler.poller.take_news_of_events();
        sample
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Duration;

    use crate::chan::bounded;
    use crate::sched::policy::proc_limit::Change;
    use crate::sched::{G, idle};

    /// Keeps setting limits itself, since an unoptimised build is too slow for the monitor to try one.
    #[test]
    fn no_goroutine_or_timer_is_lost_as_limits_come_and_go() {
        const MEMBERS: usize = 300;
        let limit = |procs| {
            let scheduler = G::current().scheduler().expect("it is a goroutine");
            if scheduler.proc_limit.set(Some(procs)) == Change::Raised {
                crate::sched::as_thread(|| idle::last_look(&scheduler));
            }
        };
        let spinning = std::sync::Arc::new(AtomicUsize::new(0));
        let (total, totals) = bounded(0);
        let runtime = crate::Runtime::builder().procs(3).time_slice(Duration::from_secs(1000)).build().unwrap();
        runtime.go(move || {
            let (tx, rx) = bounded(8);
            for member in 0..MEMBERS {
                let tx = tx.clone();
                crate::go(move || {
                    for _ in 0..50 {
                        crate::sleep(Duration::from_micros(20));
                        tx.send(member).unwrap();
                    }
                });
            }
            drop(tx);
            let mut sum = 0;
            for member in rx.iter() {
                limit(1 + member % 2);
                sum += member;
            }
            // Only the monitor's lifting of this one lets all three run at once.
            limit(1);
            let spin = move || {
                spinning.fetch_add(1, Relaxed);
                while spinning.load(Relaxed) < 3 {}
            };
            let others = [spin.clone(), spin.clone()].map(crate::go);
            spin();
            for other in others {
                other.join().unwrap();
            }
            total.send(sum)
        });
        assert_eq!(totals.recv_timeout(Duration::from_secs(30)), Ok(50 * (0..MEMBERS).sum::<usize>()));
    }
}
