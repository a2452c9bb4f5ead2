//! Parking a goroutine whose [`Waiter`] has been published.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use super::switch;
use crate::sched::observe::events::{self, Topic};
use crate::sched::timer::Timer;
use crate::sched::{G, Outcome, Section, Waiter, Worker, sim};
use crate::sys::clock::Time;

/// Blocks the caller until its waiter's wake-up or deadline: by parking a goroutine, or by holding a thread.
#[inline]
#[doc(alias = "gopark")]
pub(crate) fn park_goroutine(section: &Section, waiter: &Waiter) {
    if waiter.is_simulated() {
        show_wait(waiter, Time::now());
        return sim::park(section, waiter.claim_to_win(), waiter.wait().deadline);
    }
    let park = move || {
        if waiter.wait().deadline == Time::NEVER {
            park_until_woken(section, waiter)
        } else {
            park_with_deadline(section, waiter)
        }
    };
    if Topic::Waits.is_heard() { events::time_wait(waiter.wait(), park) } else { park() }
}

#[inline(never)]
fn park_until_woken(section: &Section, waiter: &Waiter) {
    match begin_parking(section, waiter) {
        Some(worker) => switch::switch_away(worker),
        None => waiter.block_thread(),
    }
}

#[inline(never)]
fn park_with_deadline(section: &Section, waiter: &Waiter) {
    let Some(worker) = begin_parking(section, waiter) else { return waiter.block_thread() };
    let p = worker.p_pointer();
    let g = G::current();
    let claim = waiter.is_contested().then(|| NonNull::from(waiter.claim_to_win()));
    // SAFETY: we return only after the timer has won the claim or been cancelled.
    let key = unsafe { p.timers.set(waiter.wait().deadline, Timer { g, claim }) };
    switch::switch_away(worker);
    if matches!(waiter.outcome(), Some(Outcome::Woken(_))) {
        p.timers.cancel(key, g);
    }
}

/// None if the waiter is a thread's.
#[inline(always)]
fn begin_parking<'s>(section: &'s Section, waiter: &Waiter) -> Option<Worker<'s>> {
    if !waiter.is_for_goroutine() {
        return None;
    }
    let worker = section.worker()?;
    show_wait(waiter, worker.p().rough_time());
    Some(worker)
}

/// Leaves the wait where dumps will find it.
#[inline(always)]
fn show_wait(waiter: &Waiter, now: Time) {
    G::current().waiter.store(std::ptr::from_ref(waiter).cast_mut(), Relaxed);
    waiter.set_since(now);
}

/// Notes that the caller has woken a plain thread, which is likely to send its P more work.
#[inline]
pub(crate) fn note_thread_woken(section: &Section) {
    if let Some(worker) = section.worker() {
        worker.local().woke_thread.set(true);
    }
}
