//! Whether a runtime has anything left to do, for the proof that a whole process has not.

use super::sysmon::flush_idle_procs;
use super::{MState, Runtime, Section};
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::thread::Tid;

impl Runtime {
    /// None if it has a goroutine on a thread, in a queue or on a timer. Otherwise a number that stays the same for as
    /// long as none runs. Goroutines with threads of their own are left out.
    pub(crate) fn stillness(&self, _: &Section) -> Option<u64> {
        if !self.has_slots() {
            return Some(0);
        }
        let idle = self.idle.lock();
        let is_still = idle.procs.len() == self.procs()
            && !self.has_global_work()
            && self.all_procs().all(|p| !p.has_work_or_timers())
            && idle.machines.iter().all(|m| m.state() == MState::Unborn || m.current.get().is_none());
        is_still.then(|| self.all_procs().map(|p| p.switches.get()).sum())
    }

    /// Adds its monitor and its Ms, some of which may have yet to start.
    pub(crate) fn list_threads(&self, _: &Section, into: &mut heap::Vec<Tid>) {
        into.extend(self.monitor.thread.get().copied());
        into.extend(self.idle.lock().machines.iter().filter(|m| m.state() != MState::Unborn).map(|m| m.tid()));
    }

    pub(crate) fn slots(&self) -> usize {
        self.pool().slots()
    }

    /// Has some free slots run their destructors now, and not when they are old. Says whether to call it again.
    pub(crate) fn retire_free_slots(&self, _: &Section) -> bool {
        let _control = self.control.lock();
        flush_idle_procs(self, &self.idle.lock(), Time::now());
        self.pool().tend(self, Time::now(), true)
    }
}
