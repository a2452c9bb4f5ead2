//! What a goroutine does about the monitor's requests when it next enters the runtime, and giving a P up unasked.

#![forbid(unsafe_code)]

use crate::sched::observe::events;
use crate::sched::observe::gauges::MState;
use crate::sched::protocol::lease::Requests;
use crate::sched::queue::Runnable;
use crate::sched::run::{submit, switch};
use crate::sched::{G, GState, M, Section, idle};
use crate::sys::clock::Time;
use crate::sys::pointer::Stable;

/// Whether a goroutine has used up its slice.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Slice {
    Left,
    UsedUp,
}

/// The slow part of entering the runtime. The caller has a P afterwards, though perhaps on another M.
pub(in crate::sched) fn answer(section: &Section) {
    let Some(m) = section.m() else { return };
    let requests = m.lease.take_requests();
    let was_revoked = requests.any(Requests::REVOKED);
    let is_request_current = if was_revoked || requests.any(Requests::RELEASED) {
        find_another_p(section, m);
        was_revoked
    } else {
        section.worker().is_some_and(|worker| m.preemption.was_asked_at(worker.p().switches()))
    };
    let slice = if requests.any(Requests::YIELD) && is_request_current { Slice::UsedUp } else { Slice::Left };

    let Some(worker) = section.worker() else { return wait_in_global_queue(section, m, slice) };
    worker.local().fairness.maintain_soon();
    if m.scheduler.idle.is_stopping() {
        idle::give_up_p(worker);
        wait_in_global_queue(section, m, slice);
    } else if slice == Slice::UsedUp {
        // The monitor has counted a preemption for which it took the P.
        if !was_revoked {
            events::preempted(worker.p());
        }
        worker.local().fairness.restart(worker.p(), Time::now());
        wait_in_global_queue(section, m, slice);
    }
}

fn find_another_p(section: &Section, m: Stable<M>) {
    let g = G::current();
    m.p.set(None);
    g.set_state(GState::Running);
    m.preemption.end_overrun();
    let Some(p) = idle::reacquire(&m.scheduler) else { return };
    m.bind(p);
    m.set_state(MState::Running);
    p.now.set(Time::real());
    if let Some(worker) = section.worker() {
        switch::begin_running(&worker, g, Runnable::Resume(g).priority());
    }
}

#[doc(alias = "gopreempt_m")]
fn wait_in_global_queue(section: &Section, m: Stable<M>, slice: Slice) {
    match slice {
        Slice::UsedUp => submit::inject_expired(&m.scheduler, G::current()),
        Slice::Left => submit::inject(&m.scheduler, Runnable::Resume(G::current())),
    }
    switch::to_scheduler_loop_without_p(section);
}

/// [`release_p`], counted as a hand-off, because the caller is about to block its thread.
#[doc(alias = "entersyscallblock")]
pub(crate) fn release_p_to_block(section: Section) {
    if section.is_goroutine()
        && let Some(worker) = section.worker()
    {
        events::handed_off(worker.p(), &worker.m());
    }
    release_p(section);
}

/// Gives the P away. The caller's next entry to the runtime finds it another.
pub(in crate::sched) fn release_p(section: Section) {
    if section.is_goroutine()
        && let Some(worker) = section.worker()
    {
        G::current().set_state(GState::Blocking);
        worker.m().lease.request(Requests::RELEASED);
        idle::give_up_p(worker);
    }
}
