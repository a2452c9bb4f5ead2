//! Goroutines that keep one OS thread to themselves.
//!
//! When a pinned goroutine stops, its M gives the P away and sleeps. Whoever later takes the goroutine from a queue
//! passes its own P to that M.

use std::sync::atomic::Ordering::Relaxed;

use super::idle::Calls;
use super::{G, M, MState, Section, Worker};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;

impl Section {
    /// Pins the calling goroutine to its thread. Pins are counted.
    #[doc(alias = "LockOSThread")]
    pub(crate) fn pin(&self) {
        // Inside a signal handler too the goroutine is on its M, so this does not go through `machine`.
        if let Some(m) = self.g().m.get().filter(|_| self.g().is_slot()) {
            self.g().pins.set(self.g().pins.get() + 1);
            self.g().pinned.store(true, Relaxed);
            m.private.pinned.set(Some(self.g()));
        }
    }

    pub(crate) fn unpin(&self) {
        let (Some(m), Some(pins)) = (self.g().m.get(), self.g().pins.get().checked_sub(1)) else { return };
        self.g().pins.set(pins);
        if pins == 0 {
            self.g().pinned.store(false, Relaxed);
            m.private.pinned.set(None);
        }
    }
}

impl Worker {
    /// Says whether a goroutine has ended while pinned. Its thread may be changed in any way, so that then exits.
    #[inline(always)]
    pub(super) fn unpin_at_end(self, g: Ref<G>) -> bool {
        let pinned = g.pinned.load(Relaxed);
        if pinned {
            g.pins.set(0);
            g.pinned.store(false, Relaxed);
            self.m.private.pinned.set(None);
            self.m.private.tainted.set(true);
        }
        pinned
    }

    #[doc(alias = "startlockedm")]
    pub(super) fn pass_p_to_pinned(self, g: Ref<G>) {
        let Some(owner) = g.m.get() else { return };
        let mut calls = Calls::default();
        self.m.unbind(self.p);
        self.runtime().idle.lock().offer(owner, self.p, &mut calls);
        calls.make(self.runtime());
    }
}

impl Ref<M> {
    /// Sleeps until this M's pinned goroutine is to run, and returns it with the P to run it on.
    #[doc(alias = "stoplockedm")]
    pub(super) fn wait_for_pinned(self, section: &Section) -> (Worker, Ref<G>) {
        section.worker().into_iter().for_each(Worker::hand_off);
        self.set_state(MState::Pinned);
        loop {
            self.alarm.reset();
            if let Some(p) = self.offer.get() {
                self.offer.set(None);
                self.bind(p);
                self.set_state(MState::Running);
            }
            match section.worker().zip(self.private.pinned.get()) {
                Some(ready) => return ready,
                None => self.alarm.wait(Time::NEVER),
            };
        }
    }
}
