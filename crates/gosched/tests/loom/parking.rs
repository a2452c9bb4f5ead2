//! A goroutine's park: it may be woken and queued while it is still on its CPU, but is resumed only once it has left.
//! The guarded data stands for its saved registers and its stack.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use loom::sync::Mutex;
use loom::thread;

use crate::claim::Claim;
use crate::env::{AtomicBool, AtomicU8};
use crate::guarded::{Guarded, beside};
use crate::model;
use crate::occupancy::Occupancy;
use crate::ring::Ring;

fn fiber(is_on_cpu: bool) -> Arc<Guarded<Occupancy>> {
    Guarded::new(Occupancy { on_cpu: AtomicBool::new(is_on_cpu), bars: AtomicU8::new(0) })
}

/// What `arch::switch` does in assembly.
fn switch_away(fiber: &Guarded<Occupancy>) {
    fiber.write();
    fiber.on_cpu.store(false, Release);
}

struct World {
    fiber: Arc<Guarded<Occupancy>>,
    /// Stands for a channel, under whose lock the goroutine publishes its waiter.
    is_published: Mutex<bool>,
    /// Its data is the message.
    claim: Arc<Guarded<Claim>>,
    /// The queue of the waker's P.
    ring: Ring<(), 4, 1>,
}

impl World {
    fn wake(&self) -> bool {
        let has_won = *self.is_published.lock().unwrap() && self.claim.take(0);
        if has_won {
            self.claim.write();
            // SAFETY: only the waker adds to this ring.
            assert!(unsafe { self.ring.producer() }.put_next(NonNull::dangling()));
        }
        has_won
    }

    /// Resumes the goroutine if it is queued.
    fn try_resume(&self) -> bool {
        if self.ring.take_next().is_none() {
            return false;
        }
        while !self.fiber.try_take() {
            thread::yield_now();
        }
        assert_eq!(self.fiber.write(), 2, "it was resumed before it had saved its registers");
        assert_eq!(self.claim.read(), 1, "it missed its message");
        true
    }
}

#[test]
fn a_thief_resumes_a_goroutine_that_was_woken_while_it_parked() {
    model(|| {
        let claim = Guarded::new(Claim::new());
        let world = Arc::new(World { fiber: fiber(false), is_published: Mutex::new(false), claim, ring: Ring::new() });
        let waker = beside(&world, World::wake);
        let thief = beside(&world, World::try_resume);
        assert!(world.fiber.try_take());
        *world.is_published.lock().unwrap() = true;
        switch_away(&world.fiber);
        let was_woken = waker.join().unwrap();
        let was_stolen = thief.join().unwrap();
        assert_eq!(usize::from(was_stolen) + usize::from(world.try_resume()), usize::from(was_woken));
    });
}

#[test]
fn a_fiber_never_loses_its_guard_while_it_runs() {
    model(|| {
        let fiber = fiber(false);
        let taker = beside(&fiber, |fiber| {
            if Occupancy::begin_taking_guards(std::iter::once(&**fiber)) && !fiber.is_on_cpu() {
                fiber.write();
            }
        });
        if fiber.try_take() {
            switch_away(&fiber);
        }
        taker.join().unwrap();
    });
}

#[test]
fn a_stack_is_trimmed_only_while_it_is_suspended_and_a_resumer_gets_past_the_trimmer() {
    model(|| {
        let fiber = fiber(false);
        let trimmer = beside(&fiber, |fiber| {
            if Occupancy::wish_to_hold(std::iter::once(&**fiber))
                && let Some(_hold) = fiber.hold()
            {
                fiber.write();
            }
        });
        while !fiber.try_take() {
            fiber.refuse_wish();
            thread::yield_now();
        }
        switch_away(&fiber);
        trimmer.join().unwrap();
        assert!(fiber.try_take(), "a bar was left behind");
    });
}

/// A dump reads the registers of any fiber that is off its CPU.
#[test]
fn a_failed_attempt_to_resume_leaves_the_saved_registers_readable() {
    model(|| {
        let fiber = fiber(true);
        fiber.set_unguarded(true);
        let observer = beside(&fiber, |fiber| {
            if !fiber.is_on_cpu() {
                assert_eq!(fiber.read(), 1);
            }
        });
        switch_away(&fiber);
        assert!(!fiber.try_take());
        observer.join().unwrap();
    });
}
