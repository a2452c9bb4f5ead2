//! Giving back the pages that lie below suspended stacks.
//!
//! A *pass* looks at every slot, a step at a time. One that has not run for a second keeps nothing below its stack
//! pointer. One that is in use keeps some slack, so that a busy server does not fault the same pages in again and again.
//!
//! Asking the kernel which pages a stack has costs as much as giving them back, so we do it blindly. But a stack
//! deepens only by a page fault, so the process's count of those says when slots in use can be left alone.

use std::time::Duration;

use super::pace::{Pace, Turn};
use crate::sched::{G, GState, Scheduler, StackClass};
use crate::slot::{Arena, ChainProver, Fiber, Rest, Slot, Template};
use crate::sys::clock::Time;
use crate::sys::{heap, memory};

/// The shortest time between two passes, and the unit in which a slot's rest is counted.
const TICK: Duration = Duration::from_millis(250);

/// How long a slot rests before it loses its slack, and the usual time between two passes.
const IDLE_TICKS: u8 = 4;

/// More than a request over TLS uses.
const SLACK_BYTES: usize = 32 << 10;

/// So many page faults between two passes bring the next one forward.
const MANY_FAULTS: u64 = 1024;

/// A hundred times what it costs to look at a slot. It spaces out the passes over a large crowd, however quiet.
const SPACING_FOR_EACH_SLOT: Duration = Duration::from_micros(10);

/// A step ends with the chunk in which it has chosen or looked at so many slots.
const MOST_CHOSEN: usize = 128;
const MOST_LOOKED_AT: usize = 4096;

pub(in crate::sched) struct Trimmer {
    prover: ChainProver,
    pace: Pace,
    pass: Option<Pass>,
    /// When the latest pass began, and the count of page faults then.
    began: Time,
    faults: u64,
    /// How many ticks after that the next is to begin. None while there is nothing to do.
    next_in: Option<u8>,
}

struct Pass {
    /// Where the next step starts.
    class: usize,
    chunk: usize,
    /// What has gone by since the pass before.
    ticks: u8,
    faults: u64,
    /// Whether some slot has run since then, and whether some slot has yet to lose its slack.
    has_seen_use: bool,
    has_left_slack: bool,
}

/// What a slot keeps below its stack pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keep {
    Slack,
    Nothing,
}

impl Trimmer {
    pub(in crate::sched) fn new(template: &'static Template) -> Trimmer {
        let pace = Pace::one_part_in(25);
        Trimmer { prover: template.chain_prover(), pace, pass: None, began: Time::now(), faults: 0, next_in: None }
    }

    /// Notes that goroutines may have run.
    pub(in crate::sched) fn note_use(&mut self) {
        self.next_in.get_or_insert(IDLE_TICKS);
    }

    /// Takes a step if one is due, and returns when to call again.
    pub(in crate::sched) fn tend(&mut self, scheduler: &Scheduler, now: Time) -> Time {
        if self.due(scheduler, now) > now {
            return self.due(scheduler, now);
        }
        if let Turn::AskAgainAt(time) = self.pace.ask(scheduler, now) {
            return time;
        }
        let mut pass = self.pass.take().unwrap_or_else(|| self.begin_pass(now));
        // No slot is released while we have it.
        let upkeep = scheduler.upkeep.lock();
        self.pace.spend(|| pass.step(scheduler, &mut self.prover));
        drop(upkeep);
        if pass.class < StackClass::COUNT {
            self.pass = Some(pass);
        } else if pass.has_seen_use && pass.faults >= MANY_FAULTS {
            self.next_in = Some(1);
        } else if pass.has_left_slack {
            self.note_use();
        }
        self.due(scheduler, now)
    }

    fn due(&self, scheduler: &Scheduler, now: Time) -> Time {
        match (&self.pass, self.next_in) {
            (Some(_), _) => now,
            (None, None) => Time::NEVER,
            (None, Some(ticks)) => {
                self.began + (TICK * ticks.into()).max(SPACING_FOR_EACH_SLOT * scheduler.stacks.slots() as u32)
            }
        }
    }

    fn begin_pass(&mut self, now: Time) -> Pass {
        let ticks = ((now - self.began).as_millis() / TICK.as_millis()).min(IDLE_TICKS.into()) as u8;
        // Where the kernel will not say, there may always have been one.
        let faults_so_far = memory::page_faults().unwrap_or(self.faults + 1);
        let faults = faults_so_far.saturating_sub(self.faults);
        self.began = now;
        self.faults = faults_so_far;
        self.next_in = None;
        Pass { class: 0, chunk: 0, ticks, faults, has_seen_use: false, has_left_slack: false }
    }
}

impl Pass {
    fn step(&mut self, scheduler: &Scheduler, prover: &mut ChainProver) {
        let mut chosen = heap::vec();
        let mut looked_at = 0;
        while self.class < StackClass::COUNT && chosen.len() < MOST_CHOSEN && looked_at < MOST_LOOKED_AT {
            let arena = scheduler.stacks.arena(StackClass::from_index(self.class));
            let Some(slots) = arena.slots_in_chunk(self.chunk) else {
                self.class += 1;
                self.chunk = 0;
                continue;
            };
            self.chunk += 1;
            for slot in slots {
                looked_at += 1;
                chosen.extend(self.choose(&arena.fiber(slot)).map(|keep| (arena, slot, keep)));
            }
        }
        let mut fibers = heap::vec();
        fibers.extend(chosen.iter().map(|&(arena, slot, _)| arena.fiber(slot)));
        if !fibers.is_empty() && !Fiber::wish_to_hold(&fibers) {
            self.has_left_slack = true;
            return;
        }
        for (arena, slot, keep) in chosen {
            trim(arena, slot, keep, prover);
        }
    }

    /// Counts a slot's rest, and says whether to trim it.
    fn choose(&mut self, fiber: &Fiber) -> Option<Keep> {
        let ticks = match fiber.rest() {
            Rest::Trimmed => return None,
            Rest::NotBegun => 0,
            Rest::Ticks(ticks) => ticks + self.ticks,
        };
        self.has_seen_use |= ticks == 0;
        if self.faults > 0 {
            fiber.set_may_be_deep(true);
        }
        // It may stay there for ever, in a system call. It cannot leave without using a P, which we hear of.
        if fiber.is_on_cpu() {
            return None;
        }
        if ticks >= IDLE_TICKS {
            return Some(Keep::Nothing);
        }
        fiber.set_rest(Rest::Ticks(ticks));
        self.has_left_slack = true;
        if ticks == 0 && fiber.may_be_deep() { Some(Keep::Slack) } else { None }
    }
}

fn trim(arena: &Arena, slot: Slot, keep: Keep, prover: &mut ChainProver) {
    // SAFETY: the step has wished for it, and its caller holds the upkeep lock.
    let Some(held) = (unsafe { arena.hold(slot) }) else { return };
    let g = G::of(arena.fiber(slot));
    let slack = if keep == Keep::Slack { SLACK_BYTES } else { 0 };
    // A program may be built without unwind tables, and then only this case is left.
    let is_trimmed = g.state() == GState::Free || held.is_plain_chain(prover);
    if is_trimmed {
        // SAFETY: a free slot is suspended in its own loop, and any other has just been proved to be as plain.
        unsafe { held.trim(slack) };
    }
    // Frames that are alive now may be gone by the next pass, with no new page fault.
    g.fiber.set_may_be_deep(!is_trimmed || held.depth() > SLACK_BYTES);
    if keep == Keep::Nothing {
        g.fiber.set_rest(Rest::Trimmed);
    }
}
