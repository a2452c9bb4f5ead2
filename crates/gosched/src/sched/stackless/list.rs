//! The process's stackless goroutines. Between two polls, nothing else leads a dump to one.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

use crossbeam_utils::CachePadded;

use super::{Home, Phase, Stackless};
use crate::sched::observe::view::{self, GoroutineView};
use crate::sched::{G, GState, Lock, Section, is_forked};
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::pointer::{Ref, Stable};

/// A goroutine is listed by the number of the P that it starts on, so that Ps seldom share a lock.
static SHARDS: [CachePadded<Lock<heap::Vec<Ref<Stackless>>>>; FORKED_SHARD + 1] =
    [const { CachePadded::new(Lock::new(heap::vec())) }; _];

/// The only shard of a forked child, in which the others may be locked for ever.
const FORKED_SHARD: usize = 64;

fn usable_shards() -> Range<usize> {
    if is_forked() { FORKED_SHARD..SHARDS.len() } else { 0..FORKED_SHARD }
}

/// Where one is listed. Both are written under that shard's lock.
#[derive(Default)]
pub(super) struct Place {
    shard: AtomicU8,
    index: AtomicU32,
}

/// # Safety
/// It must stay alive until it has been given to [`remove`].
pub(super) unsafe fn add(stackless: Ref<Stackless>, section: &Section) {
    let shard = if is_forked() { FORKED_SHARD } else { G::current().last_proc().unwrap_or(0) % FORKED_SHARD };
    let mut listed = SHARDS[shard].lock(section);
    // SAFETY: as the caller promises.
    let place = unsafe { &stackless.get().place };
    place.shard.store(shard as u8, Relaxed);
    place.index.store(listed.len() as u32, Relaxed);
    listed.push(stackless);
}

pub(super) fn remove(stackless: &Stackless, section: &Section) {
    let shard = usize::from(stackless.place.shard.load(Relaxed));
    if !usable_shards().contains(&shard) {
        return;
    }
    let mut listed = SHARDS[shard].lock(section);
    let index = stackless.place.index.load(Relaxed);
    listed.swap_remove(index as usize);
    if let Some(moved) = listed.get(index as usize) {
        // SAFETY: it is listed.
        unsafe { moved.get() }.place.index.store(index, Relaxed);
    }
    if listed.capacity() > 4 * listed.len().max(256) {
        listed.shrink_to_fit();
    }
}

/// Visits those of the scheduler with this number, or for None those that run on plain threads. One that is on a G is
/// shown as runnable, and comes with that G.
pub(in crate::sched) fn for_each(
    section: &Section,
    scheduler_number: Option<u32>,
    mut visit: impl FnMut(GoroutineView<'_>, Option<Stable<G>>),
) {
    let now = Time::real();
    for shard in &SHARDS[usable_shards()] {
        for stackless in shard.lock(section).iter() {
            // SAFETY: it is listed.
            let stackless = unsafe { stackless.get() };
            let state = stackless.state.lock(section);
            let Some((task, home)) = state.goroutine else { continue };
            let (number, runtime_id) = match home {
                Home::Slots(scheduler) => (Some(scheduler.number()), scheduler.runtime().id()),
                Home::Pool(pool) => (None, pool.runtime_id()),
            };
            if number != scheduler_number {
                continue;
            }
            let phase = state.phase;
            drop(state);
            // SAFETY: a goroutine leaves the list before it ends.
            let task = unsafe { task.get() };
            let queued = GoroutineView { place: view::Place::InFuture, ..GoroutineView::unstarted(task, runtime_id) };
            match phase {
                Phase::Pending(since) => {
                    let wait = Some((stackless.wait(task), now - since));
                    visit(GoroutineView { state: GState::Waiting, wait, ..queued }, None);
                }
                Phase::Queued | Phase::Ended => visit(queued, None),
                Phase::Polling(g) | Phase::WokenInPoll(g) | Phase::Staying(g, _) => visit(queued, Some(g)),
            }
        }
    }
}
