//! One run's kernel, and the *courier*: the goroutine that delivers its packets and calls its futures' wakers.

#![forbid(unsafe_code)]

use std::ffi::c_int;

use rustix::io::Errno;

use super::net::{Address, Network, Overrides};
use super::numbers::Numbers;
use crate::contain::TaskWaker;
use crate::goroutine::Builder;
use crate::sched::sim::{self, Escape, Failure, Place, Simulation, SpawningAt, Unscheduled};
use crate::sched::{G, as_thread, keeping_errno};
use crate::sys::clock::Time;

pub(crate) struct Kernel {
    pub(crate) net: Network,
    pub(super) numbers: Numbers,
    has_courier: bool,
    /// When the run has been told to wake the courier.
    alarm: Time,
    /// What the present call has tried, and may not do.
    refused: Option<Escape>,
}

/// What is left to do once the kernel has been unlocked.
struct Errands {
    starts_courier: bool,
    refused: Option<Escape>,
}

/// Gives a run that has yet to start its kernel.
pub(crate) fn install(simulation: &Simulation, seed: u64, overrides: Overrides, keeps_all_events: bool) {
    let net = Network::new(seed, overrides, keeps_all_events);
    let kernel = Kernel { net, numbers: Numbers::new(), has_courier: false, alarm: Time::NEVER, refused: None };
    as_thread(|| *simulation.kernel.lock() = Some(Box::new(kernel)));
}

/// Takes the kernel from a run that is over.
pub(crate) fn remove(simulation: &Simulation) -> Option<Box<Kernel>> {
    as_thread(|| simulation.kernel.lock().take())?.downcast().ok()
}

/// Lends `f` the kernel of the caller's run, and then wakes those whom it has given events. This is no scheduling
/// point. None outside a run, and in a signal handler that has interrupted another call.
#[inline]
pub(crate) fn with<T>(f: impl FnOnce(&mut Kernel) -> T) -> Option<T> {
    let simulation = sim::current()?;
    keeping_errno(|| with_kernel_of(simulation, f))
}

#[inline(never)]
fn with_kernel_of<T>(simulation: &Simulation, f: impl FnOnce(&mut Kernel) -> T) -> Option<T> {
    let can_spawn = G::current().can_park();
    let (result, errands) = as_thread(|| {
        let mut locked = simulation.kernel.try_lock()?;
        let kernel = locked.as_mut()?.downcast_mut::<Kernel>()?;
        kernel.enter();
        let result = f(kernel);
        Some((result, kernel.leave(can_spawn)))
    })?;
    errands.run(simulation);
    Some(result)
}

impl Kernel {
    fn enter(&mut self) {
        self.net.catch_up(Time::now());
        if self.net.log.keeps_all() {
            self.net.log.step = sim::steps();
        }
    }

    /// A caller that cannot start the courier leaves that to its next call.
    fn leave(&mut self, can_spawn: bool) -> Errands {
        let alarm = if self.net.wakers.is_empty() { self.net.next_due() } else { Time::ZERO };
        if alarm != self.alarm || !self.net.roused.is_empty() {
            self.alarm = alarm;
            sim::rouse(self.net.roused.drain(..), alarm);
        }
        let starts_courier = can_spawn && alarm != Time::NEVER && !self.has_courier;
        self.has_courier |= starts_courier;
        Errands { starts_courier, refused: self.refused.take() }
    }

    /// Fails the run. Gives the error for the call.
    pub(super) fn refuse(&mut self, escape: Escape) -> Errno {
        self.refused = Some(escape);
        Errno::PERM
    }

    /// A number that no other run of the process has.
    pub(crate) fn id(&self) -> u32 {
        self.numbers.id()
    }

    /// A simulated descriptor's own address and its peer's, where it has them.
    pub(crate) fn addresses(&mut self, fd: c_int) -> Option<[Option<Address>; 2]> {
        let file = self.numbers.file(fd)?;
        Some([self.net.own_address(file).ok(), self.net.peer_address(file).ok()])
    }

    /// Ends a kernel whose run has left goroutines that will never run again.
    pub(crate) fn abandon(mut self) {
        self.numbers.keep_for_later_runs();
        self.net.forget_wakers();
    }

    /// Does the courier's next piece of work, even if that is not yet due. None if there is none, and it must end.
    fn deliver(&mut self) -> Option<Vec<TaskWaker>> {
        if self.net.wakers.is_empty() {
            let due = self.net.next_due();
            if due == Time::NEVER {
                self.has_courier = false;
                return None;
            }
            self.net.advance_to(due.max(Time::now()));
        }
        Some(std::mem::take(&mut self.net.wakers))
    }
}

impl Errands {
    #[inline]
    fn run(self, simulation: &Simulation) {
        if self.starts_courier && !start_courier() {
            simulation.fail(Failure::NoSlot);
        }
        if let Some(escape) = self.refused {
            simulation.fail(Failure::Escaped(escape));
        }
    }
}

fn start_courier() -> bool {
    let _unscheduled = Unscheduled::new();
    let _there = SpawningAt::new(Place::COURIER);
    Builder::new().name("network").go(courier).is_ok()
}

fn courier() {
    let _unscheduled = Unscheduled::new();
    while let Some(wakers) = with(Kernel::deliver).flatten() {
        for waker in wakers {
            waker.wake();
        }
        sim::await_alarm();
    }
}
