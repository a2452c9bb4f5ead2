//! Using fewer Ps than there are, while the monitor finds that to be faster (see `sysmon::tuning`).
//!
//! A P that is one too many passes its goroutines on and goes idle, and nobody is recruited in its place. No work is
//! stranded by that: a P that is in use takes a last look when it stops, and so does the monitor when it lifts the limit.

use std::sync::atomic::Ordering::Relaxed;

use super::{G, MState, Priority, Runtime, Section, Worker};
use crate::sys::clock::Time;

/// The width of a runtime that may use all its Ps.
pub(super) const UNLIMITED: usize = usize::MAX;

/// Notes that the caller had to wait for a lock that another P held.
pub(super) fn note_friction() {
    // The P may have been taken from a caller that acts as a plain thread. Then a count may be lost, and no more.
    G::current().m.get().and_then(|m| m.p.get()).inspect(|p| p.friction.add(1));
}

impl Runtime {
    /// Whether as many Ps are in use as should be.
    #[inline]
    pub(super) fn is_at_width(&self) -> bool {
        self.searchers.counts().busy(self.procs()) >= self.width.load(Relaxed)
    }

    pub(super) fn set_width(&self, width: usize) {
        if self.width.load(Relaxed) != width && self.width.swap(width, Relaxed) < width {
            // Its fence pairs with that of each submitter who saw the old width.
            self.last_look();
        }
    }
}

impl Worker {
    pub(super) fn other_busy_procs(self) -> usize {
        let busy = self.runtime().searchers.counts().busy(self.runtime().procs());
        busy.saturating_sub(usize::from(self.m.state() != MState::Searching))
    }

    /// If the P is one too many, leaves it with no work and says so. It first starts the goroutines that were spawned here.
    #[inline]
    pub(super) fn step_down(self, section: &Section) -> bool {
        let (runtime, queue) = (self.runtime(), &self.p.queues[Priority::Normal]);
        let width = runtime.width.load(Relaxed);
        if width == UNLIMITED
            || self.other_busy_procs() < width
            || queue.spawns.len() > 0
            || runtime.ranking.is_in_use()
        {
            return false;
        }
        self.p.batch.finish(section);
        self.fire_timers(Time::now());
        if !queue.is_empty() {
            let global = &runtime.global[Priority::Normal];
            global.edit_shard(self.p.index, |shard| queue.drain_started().for_each(|g| shard.push_back(g)));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::time::Duration;

    use super::*;
    use crate::chan::bounded;

    /// Keeps setting limits itself, since an unoptimised build is too slow for the monitor to try one.
    #[test]
    fn no_goroutine_or_timer_is_lost_as_limits_come_and_go() {
        const MEMBERS: usize = 300;
        let limit = |width| G::current().runtime().expect("it is a goroutine").set_width(width);
        let spinning = std::sync::Arc::new(AtomicUsize::new(0));
        let (total, totals) = bounded(0);
        let runtime = crate::Runtime::builder().procs(3).time_slice(Duration::from_secs(1000)).build().unwrap();
        runtime.go(move || {
            let (tx, rx) = bounded(8);
            for member in 0..MEMBERS {
                let tx = tx.clone();
                crate::go(move || {
                    (0..50).for_each(|_| (crate::sleep(Duration::from_micros(20)), _ = tx.send(member)).1)
                });
            }
            drop(tx);
            let sum: usize = rx.iter().inspect(|member| limit(1 + member % 2)).sum();
            // Only the monitor's lifting of this one lets all three run at once.
            limit(1);
            let spin = move || (spinning.fetch_add(1, Relaxed), while spinning.load(Relaxed) < 3 {}).1;
            let others = [spin.clone(), spin.clone()].map(crate::go);
            spin();
            others.into_iter().for_each(|other| other.join().unwrap());
            total.send(sum)
        });
        assert_eq!(totals.recv_timeout(Duration::from_secs(30)), Ok(50 * (0..MEMBERS).sum::<usize>()));
    }
}
