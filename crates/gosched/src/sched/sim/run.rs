//! One run of a simulation: its goroutines, its timers and its verdict.

use std::panic::Location;
use std::ptr::NonNull;
use std::time::Duration;

use fastrand::Rng;

use super::agenda::Agenda;
use super::place::Place;
use super::strategy::Strategy;
use crate::sched::protocol::claim::Claim;
use crate::sched::queue::{Runnable, Unstarted};
use crate::sched::wait::waiter::TIMED_OUT;
use crate::sched::{G, Task};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::heap::{self, Deque};
use crate::sys::pointer::Stable;

/// Where the monotonic clock starts. It is early, so that an `Instant` that a simulation leaves in process-wide state
/// lies in everyone else's past.
pub(crate) const EPOCH: Time = Time(1_000_000_000);

/// For how long the clock goes on after the main goroutine has returned, while adopted threads are left. Nobody can join
/// those of a pool such as r2d2's, which end only after the next job that they have scheduled.
const GRACE_FOR_THREADS: Duration = Duration::from_secs(600);

/// For how long after a crash its goroutines' timers still fire. One that ticked for ever would hide a deadlock.
const GRACE_AFTER_CRASH: Duration = Duration::from_secs(600);

/// Why a run cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// All wait, and there is no timer.
    Deadlock,
    /// All that are left after the main goroutine wait.
    Leak,
    OutOfSteps,
    /// One has computed for this long without a scheduling point.
    Spinning(Duration),
    /// One has been asleep in the kernel for this long.
    Blocked(Duration),
    WokenFromOutside,
    /// A channel that it made.
    UsedFromOutside,
    /// There was no memory for a stack.
    NoSlot,
    Escaped(Escape),
}

/// Something that a goroutine tried to do, and that no seed can control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Escape {
    OtherRuntime,
    Thread,
    /// With this function.
    Io(&'static str),
    /// With this feature of a simulated descriptor.
    NotSimulated(&'static str),
    /// Into parking_lot's shared table, whose functions cannot be found for this reason.
    ParkingLot(&'static str),
}

pub(crate) struct Outcome {
    pub(crate) failure: Option<Failure>,
    /// The id of the goroutine that the failure is about, or that ran last.
    pub(crate) culprit: u64,
    pub(crate) steps: u64,
    pub(crate) elapsed: Duration,
    /// Whether any goroutine has not ended. After a run that has gone well, those are on hosts that crashed.
    pub(crate) has_leftovers: bool,
}

/// One choice of a goroutine.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub(crate) elapsed: Duration,
    /// How many goroutines the run had started before this one.
    pub(crate) ordinal: u32,
    pub(crate) site: &'static Location<'static>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// Before the first run, and after each.
    #[default]
    Over,
    AwaitingMain,
    Running,
    /// The main goroutine has returned. The clock stands still, but for [`GRACE_FOR_THREADS`].
    Draining,
}

/// The main goroutine's number, until it returns.
pub(super) const MAIN: usize = 0;

struct Member {
    runnable: Runnable,
    id: u64,
    ordinal: u32,
    site: &'static Location<'static>,
    place: Place,
    is_thread: bool,
    /// Whether the strategy holds it.
    queued: bool,
    /// The claim of the wait that it is parked in, and the step at which that began.
    wait: Option<(NonNull<Claim>, u64)>,
}

/// A wait's deadline, the step at which it began, and whose it is. It is stale if that wait has ended.
type Timer = (Time, u64, usize);

pub(super) struct Run {
    phase: Phase,
    random: Rng,
    strategy: Strategy,
    members: heap::Vec<Option<Member>>,
    vacancies: heap::Vec<usize>,
    timers: Agenda<Timer>,
    /// Those that run when nothing else can, before the clock moves.
    settling: Deque<usize>,
    /// Chosen, and yet to reach a scheduling point. It may have lost its P meanwhile.
    current: Option<usize>,
    /// A slot whose goroutine has ended.
    spent: Option<Stable<G>>,
    /// The courier, while it waits for its alarm.
    courier: Option<usize>,
    alarm: Time,
    crashes: heap::Vec<(Place, Time)>,
    /// The ids of the goroutines that have ended on hosts that had crashed.
    casualties: heap::Vec<u64>,
    main_returned_at: Time,
    started: u32,
    /// Every step so far, if they are being recorded.
    trail: Option<heap::Vec<Step>>,
    steps: u64,
    max_steps: u64,
    failure: Option<Failure>,
    culprit: u64,
}

// SAFETY: a claim may be taken from any thread.
unsafe impl Send for Run {}

impl Default for Run {
    fn default() -> Run {
        Run { phase: Phase::Over, ..Run::new(0, 0) }
    }
}

/// What the P is to do.
pub(super) enum Choice {
    Run(usize, Runnable),
    Idle,
    /// Tell the caller that the run has ended.
    End,
}

impl Run {
    pub(super) fn new(seed: u64, max_steps: u64) -> Run {
        // Forked, because the generator's streams from neighbouring seeds are related.
        let mut random = Rng::with_seed(seed).fork();
        Run {
            phase: Phase::AwaitingMain,
            strategy: Strategy::new(&mut random),
            random,
            members: heap::vec(),
            vacancies: heap::vec(),
            timers: Agenda::default(),
            settling: Deque::new(),
            current: None,
            spent: None,
            courier: None,
            alarm: Time::NEVER,
            crashes: heap::vec(),
            casualties: heap::vec(),
            main_returned_at: Time::NEVER,
            started: 0,
            trail: None,
            steps: 0,
            max_steps,
            failure: None,
            culprit: 0,
        }
    }

    pub(super) fn random(&mut self) -> &mut Rng {
        &mut self.random
    }

    pub(super) fn steps(&self) -> u64 {
        self.steps
    }

    pub(super) fn record_steps(&mut self) {
        self.trail = Some(heap::vec());
    }

    pub(super) fn take_steps(&mut self) -> Option<heap::Vec<Step>> {
        self.trail.take()
    }

    fn member(&mut self, who: usize) -> Option<&mut Member> {
        self.members.get_mut(who)?.as_mut()
    }

    /// Whether `g` is this run's goroutine number `who`, and not one that an earlier run abandoned.
    pub(super) fn has(&mut self, who: usize, g: Stable<G>) -> bool {
        self.member(who).is_some_and(|member| member.runnable == Runnable::Resume(g))
    }

    pub(super) fn running(&mut self) -> Option<Stable<G>> {
        match self.member(self.current?)?.runnable {
            Runnable::Resume(g) => Some(g),
            Runnable::Start(_) => None,
        }
    }

    pub(super) fn unstarted(&self) -> impl Iterator<Item = Unstarted> {
        self.members.iter().flatten().filter_map(|member| match member.runnable {
            Runnable::Start(task) => Some(task),
            Runnable::Resume(_) => None,
        })
    }

    pub(super) fn is_going(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Draining)
    }

    /// Whether the P needs a thread.
    pub(super) fn awaits_choice(&self) -> bool {
        self.is_going() && self.current.is_none()
    }

    /// The first failure stands.
    pub(super) fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }

    pub(super) fn woken_from_outside(&mut self, g: Stable<G>) {
        let member = self.members.iter().flatten().find(|member| member.runnable == Runnable::Resume(g));
        if let Some(member) = member.filter(|_| self.failure.is_none()) {
            (self.failure, self.culprit) = (Some(Failure::WokenFromOutside), member.id);
        }
    }

    pub(super) fn outcome(&self, now: Time) -> Outcome {
        let Run { failure, culprit, steps, .. } = *self;
        Outcome { failure, culprit, steps, elapsed: now - EPOCH, has_leftovers: self.has_members() }
    }

    fn has_members(&self) -> bool {
        self.vacancies.len() < self.members.len()
    }

    /// The goroutines that must end for the run to go well.
    fn expected_to_end(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().flatten().filter(|member| self.crashed_at(member.place).is_none())
    }

    /// Takes a goroutine that was spawned from outside, which only the main one may be.
    pub(super) fn admit(&mut self, task: Unstarted) {
        if self.phase == Phase::AwaitingMain {
            self.phase = Phase::Running;
            self.spawn(task, Place::FIRST);
        }
    }

    pub(super) fn spawn(&mut self, task: Unstarted, place: Place) {
        let who = self.add(Runnable::Start(task), &task, place);
        if place == Place::COURIER {
            self.courier = Some(who);
        } else {
            self.queue(who);
        }
    }

    /// Takes an adopted thread, which has its slot already. Returns its number.
    pub(super) fn spawn_thread(&mut self, g: Stable<G>, task: &Task, place: Place) -> usize {
        let who = self.add(Runnable::Resume(g), task, place);
        self.queue(who);
        who
    }

    fn add(&mut self, runnable: Runnable, task: &Task, place: Place) -> usize {
        let who = self.vacancies.pop().unwrap_or_else(|| {
            self.members.push(None);
            self.members.len() - 1
        });
        self.members[who] = Some(Member {
            runnable,
            id: task.id(),
            ordinal: self.started,
            site: task.site,
            place,
            is_thread: matches!(runnable, Runnable::Resume(_)),
            queued: false,
            wait: None,
        });
        self.started = self.started.wrapping_add(1);
        self.strategy.introduce(who);
        who
    }

    pub(super) fn is_thread(&mut self, who: usize) -> bool {
        self.member(who).is_some_and(|member| member.is_thread)
    }

    pub(super) fn place_of(&mut self, who: usize) -> Place {
        self.member(who).map_or(Place::FIRST, |member| member.place)
    }

    /// From now on the goroutines that are there may panic, or never end.
    pub(super) fn crash(&mut self, place: Place, now: Time) {
        self.crashes.push((place, now));
    }

    fn crashed_at(&self, place: Place) -> Option<Time> {
        self.crashes.iter().find(|(crashed, _)| *crashed == place).map(|(_, time)| *time)
    }

    /// Whether the goroutine with this id is or was on a host that had crashed.
    pub(super) fn is_casualty(&self, id: u64) -> bool {
        let mut members = self.members.iter().flatten();
        self.casualties.contains(&id)
            || members.any(|member| member.id == id && self.crashed_at(member.place).is_some())
    }

    pub(super) fn set_alarm(&mut self, alarm: Time) {
        self.alarm = alarm;
    }

    pub(super) fn rest_courier(&mut self, who: usize) {
        self.courier = Some(who);
    }

    /// Notes the slot that a new goroutine has been given.
    pub(super) fn bind(&mut self, who: usize, g: Stable<G>) {
        if let Some(member) = self.member(who) {
            member.runnable = Runnable::Resume(g);
        }
    }

    pub(super) fn queue(&mut self, who: usize) {
        if self.member(who).is_some_and(|member| !std::mem::replace(&mut member.queued, true)) {
            self.strategy.push(who, &mut self.random);
        }
    }

    /// Makes runnable a goroutine whose wait a waker has claimed.
    pub(super) fn wake(&mut self, who: usize) {
        if let Some(member) = self.member(who) {
            member.wait = None;
        }
        self.queue(who);
    }

    /// Ends a goroutine's wait as its deadline would.
    pub(super) fn rouse(&mut self, who: usize) {
        if self.member(who).is_some_and(|member| member.wait.is_some()) {
            self.queue(who);
        }
    }

    pub(super) fn send_back(&mut self, who: usize) {
        self.strategy.send_back(who);
    }

    pub(super) fn settle(&mut self, who: usize) {
        self.settling.push_back(who);
    }

    /// # Safety
    /// The claim must stay put until its goroutine is next chosen.
    pub(super) unsafe fn park(&mut self, who: usize, claim: NonNull<Claim>, deadline: Time) {
        let step = self.steps;
        // One that is queued already has woken itself, as a select can.
        let Some(member) = self.member(who).filter(|member| !member.queued) else { return };
        member.wait = Some((claim, step));
        let place = member.place;
        if deadline != Time::NEVER && self.crashed_at(place).is_none_or(|crash| deadline <= crash + GRACE_AFTER_CRASH) {
            self.timers.push((deadline, step, who));
        }
        if self.timers.len() > 2 * self.members.len() + 16 {
            self.timers.revise(|timer| is_pending(&self.members, *timer));
        }
    }

    /// Notes that the running goroutine has reached a scheduling point.
    pub(super) fn stop(&mut self) {
        self.current = None;
    }

    /// Notes that a goroutine's closure has returned. Its destructors are still to run.
    pub(super) fn returned(&mut self, who: usize, now: Time) {
        if who == MAIN && self.phase == Phase::Running {
            self.phase = Phase::Draining;
            self.main_returned_at = now;
        }
    }

    /// `spent` is its slot, unless that stays with an adopted thread's handle.
    pub(super) fn exit(&mut self, who: usize, spent: Option<Stable<G>>) {
        if let Some(member) = self.members[who].take().filter(|member| self.crashed_at(member.place).is_some()) {
            self.casualties.push(member.id);
        }
        self.spent = spent;
        self.vacancies.push(who);
    }

    pub(super) fn take_spent(&mut self) -> Option<Stable<G>> {
        self.spent.take()
    }

    pub(super) fn choose(&mut self, clock: &AtomicTime) -> Choice {
        if !self.awaits_choice() {
            return Choice::Idle;
        }
        if self.steps >= self.max_steps && self.has_members() {
            self.fail(Failure::OutOfSteps);
        }
        while self.failure.is_none()
            && let Some(who) = self.next(clock)
        {
            let Some(member) = self.member(who) else { continue };
            member.queued = false;
            // A timer claims its wait only now, so that a waker at the same instant has its chance too. If one
            // has won, it will queue the goroutine again.
            // SAFETY: promised to `park`.
            if member.wait.take().is_none_or(|(claim, _)| unsafe { claim.as_ref() }.take(TIMED_OUT)) {
                let Member { id, runnable, ordinal, site, place, .. } = *member;
                self.current = Some(who);
                self.culprit = id;
                if place != Place::COURIER {
                    self.count(Step { elapsed: clock.get() - EPOCH, ordinal, site });
                }
                return Choice::Run(who, runnable);
            }
        }
        if self.phase == Phase::Running {
            self.fail(Failure::Deadlock);
        } else if self.expected_to_end().next().is_some() {
            self.fail(Failure::Leak);
        }
        self.phase = Phase::Over;
        Choice::End
    }

    /// Queues the running goroutine. If [`choose`](Self::choose) could only pick it again, it does so now and returns true,
    /// which saves two switches.
    pub(super) fn carry_on(&mut self, who: usize, now: Time) -> bool {
        self.queue(who);
        let is_calm = self.is_going() && self.failure.is_none() && self.steps < self.max_steps;
        let next_due = self.first_timer().min(self.alarm);
        if !is_calm || next_due <= now || self.place_of(who) == Place::COURIER || !self.strategy.is_sure_of(who) {
            return false;
        }
        self.strategy.pop(&mut self.random);
        let Some(member) = self.member(who) else { return false };
        member.queued = false;
        let Member { ordinal, site, .. } = *member;
        self.count(Step { elapsed: now - EPOCH, ordinal, site });
        true
    }

    fn count(&mut self, step: Step) {
        self.steps += 1;
        if let Some(trail) = &mut self.trail {
            trail.push(step);
        }
    }

    /// The next goroutine, if need be after moving the clock.
    fn next(&mut self, clock: &AtomicTime) -> Option<usize> {
        loop {
            while let Some(timer @ (deadline, _, who)) = self.timers.first() {
                match is_pending(&self.members, timer) {
                    true if deadline > clock.get() => break,
                    true => self.queue(who),
                    false => {}
                }
                self.timers.pop();
            }
            let alarm = if self.courier.is_some() { self.alarm } else { Time::NEVER };
            if alarm <= clock.get() {
                return self.courier.take();
            }
            if !self.strategy.is_empty() {
                return self.strategy.pop(&mut self.random);
            }
            if let Some(who) = self.settling.pop_front() {
                return Some(who);
            }
            let due = self.first_timer().min(alarm);
            if !self.may_move_clock_to(due) {
                return self.courier.take();
            }
            clock.set(due);
        }
    }

    fn first_timer(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |(deadline, ..)| deadline)
    }

    fn may_move_clock_to(&self, time: Time) -> bool {
        if self.phase == Phase::Running {
            return time != Time::NEVER;
        }
        time <= self.main_returned_at + GRACE_FOR_THREADS && self.expected_to_end().any(|member| member.is_thread)
    }

    /// Forgets every goroutine that has stopped, after showing its slot to `visit`.
    pub(super) fn abandon(&mut self, mut visit: impl FnMut(Option<Stable<G>>)) {
        self.phase = Phase::Over;
        let stopped = self.members.iter_mut().enumerate().filter(|(who, _)| self.current != Some(*who));
        for member in stopped.filter_map(|(_, member)| member.take()) {
            // SAFETY: promised to `park`. With the claim taken, wakers pass it over for someone who will wake.
            member.wait.map(|(claim, _)| unsafe { claim.as_ref() }.take(TIMED_OUT));
            visit(if let Runnable::Resume(g) = member.runnable { Some(g) } else { None });
        }
    }
}

fn is_pending(members: &[Option<Member>], (_, step, who): Timer) -> bool {
    members[who].as_ref().and_then(|member| member.wait).is_some_and(|(_, began)| began == step)
}
