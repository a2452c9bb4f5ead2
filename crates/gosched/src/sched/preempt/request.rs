//! What a goroutine does about the monitor's requests when it next enters the runtime, and giving a P up unasked.

#![forbid(unsafe_code)]

use super::slice::{Account, Crowding, Slice};
use crate::sched::observe::events;
use crate::sched::observe::gauges::MState;
use crate::sched::protocol::lease::Requests;
use crate::sched::protocol::searchers::Queued;
use crate::sched::queue::Runnable;
use crate::sched::run::{submit, switch};
use crate::sched::{G, GState, M, P, Section, idle};
use crate::sys::clock::Time;
use crate::sys::pointer::Stable;

/// The slow part of entering the runtime. The caller has a P afterwards, though perhaps on another M.
///
/// A caller that is to be preempted first does what it came for, if it has a P. That may well be to wake somebody, to
/// release a lock, or to wait. In that case this returns Some, for [`yield_on_leaving`].
pub(in crate::sched) fn answer(section: &Section) -> Option<Slice> {
    let m = section.m()?;
    let requests = m.lease.take_requests();
    let was_revoked = requests.any(Requests::REVOKED);
    let is_current = |p: &Stable<P>| was_revoked || p.switches() == m.preemption.asked_at();
    let preempted_on = m.p.get().filter(|p| requests.any(Requests::YIELD) && is_current(p));
    if was_revoked || requests.any(Requests::RELEASED) {
        find_another_p(section, m);
    }
    if let Some(worker) = section.worker() {
        worker.local().fairness.maintain_soon();
        if m.scheduler.idle.is_stopping() {
            idle::give_up_p(worker);
        }
    }

    let Some(preempted_on) = preempted_on else {
        if section.worker().is_none() {
            wait_with_the_woken(section, m);
        }
        return None;
    };
    let Some(worker) = section.worker() else {
        let (account, slice) = Account::charge(&m, &preempted_on, Crowding::Crowded);
        wait_after_preemption(section, m, account, slice);
        return None;
    };
    let crowding = if worker.p().stall.is_overrun(worker.p().now.get()) { Crowding::Crowded } else { Crowding::Alone };
    let (account, slice) = Account::charge(&m, &preempted_on, crowding);
    // The monitor has counted a preemption for which it took the P.
    if !was_revoked {
        events::preempted(worker.p());
    } else if slice == Slice::Left {
        // The P was idle, so those that it was taken for have had their turn.
        account.resume(&worker);
        return None;
    }
    account.carry_on(&worker);
    Some(slice)
}

/// Ends the turn that [`answer`] let the caller finish, unless it has ended meanwhile.
pub(in crate::sched) fn yield_on_leaving(section: &Section, slice: Slice) {
    if let Some(worker) = section.worker()
        && let Some(account) = Account::of_turn(&worker)
    {
        worker.local().fairness.restart(worker.p(), Time::now());
        wait_after_preemption(section, worker.m(), account, slice);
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

fn wait_with_the_woken(section: &Section, m: Stable<M>) {
    submit::inject_self(&m);
    switch::to_scheduler_loop_without_p(section);
}

#[doc(alias = "gopreempt_m")]
fn wait_after_preemption(section: &Section, m: Stable<M>, account: Account, slice: Slice) {
    let scheduler = m.scheduler;
    match slice {
        Slice::Left => scheduler.monitor.interrupted.count_during(|| wait_with_the_woken(section, m)),
        Slice::UsedUp => {
            submit::inject_self_expired(&m);
            switch::to_scheduler_loop_without_p(section);
        }
    }
    let Some(worker) = section.worker() else { return };
    account.resume(&worker);
    // This P will not soon run those that are queued on it.
    if scheduler.priorities.in_use().any(|priority| !worker.p().queues[priority].ring.is_empty()) {
        idle::announce(&scheduler, Queued::Locally);
    }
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
