//! One run's kernel, and the *courier*: the goroutine that delivers its packets and calls its futures' wakers.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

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

/// Gives a run that has yet to start its kernel.
pub(crate) fn install(simulation: &Simulation, seed: u64, overrides: Overrides, keeps_all_events: bool) {
    let net = Network::new(seed, overrides, keeps_all_events);
    let kernel = Kernel { net, numbers: Numbers::new(), has_courier: false, alarm: Time::NEVER, refused: None };
    simulation.kernel_id.store(kernel.id(), Relaxed);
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

/// As [`with`], for an `f` that only looks, and calls nothing of libc's.
#[inline]
pub(super) fn look<T>(f: impl FnOnce(&Kernel) -> T) -> Option<T> {
    locking(sim::current()?, |kernel| f(kernel))
}

#[inline(never)]
fn with_kernel_of<T>(simulation: &Simulation, f: impl FnOnce(&mut Kernel) -> T) -> Option<T> {
    let mut has_errands = false;
    let result = locking(simulation, |kernel| {
        kernel.enter();
        let result = f(kernel);
        kernel.leave();
        has_errands = kernel.needs_courier() || kernel.refused.is_some();
        result
    });
    if has_errands {
        run_errands(simulation);
    }
    result
}

#[inline(always)]
fn locking<T>(simulation: &Simulation, f: impl FnOnce(&mut Kernel) -> T) -> Option<T> {
    as_thread(|| Some(f(simulation.kernel.try_lock()?.as_mut()?.downcast_mut()?)))
}

impl Kernel {
    fn enter(&mut self) {
        self.net.catch_up(Time::now());
        if self.net.log.keeps_all() {
            self.net.log.step = sim::steps();
        }
    }

    fn leave(&mut self) {
        let alarm = if self.net.wakers.is_empty() { self.net.next_due() } else { Time::ZERO };
        if alarm != self.alarm || !self.net.roused.is_empty() {
            self.alarm = alarm;
            sim::rouse(self.net.roused.drain(..), alarm);
        }
    }

    fn needs_courier(&self) -> bool {
        self.alarm != Time::NEVER && !self.has_courier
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

/// Does what cannot be done while the kernel is locked. A caller that cannot start the courier leaves that to its next call.
#[cold]
fn run_errands(simulation: &Simulation) {
    let can_spawn = G::current().can_park();
    let take_errands = |kernel: &mut Kernel| {
        let starts_courier = can_spawn && kernel.needs_courier();
        kernel.has_courier |= starts_courier;
        (starts_courier, kernel.refused.take())
    };
    let Some((starts_courier, refused)) = locking(simulation, take_errands) else { return };
    if starts_courier && !start_courier() {
        simulation.fail(Failure::NoSlot);
    }
    if let Some(escape) = refused {
        simulation.fail(Failure::Escaped(escape));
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
