//! What a simulated goroutine knows of itself. Everywhere else these thread-locals stay empty, and that is all that
//! keeps the virtual clock and the seeded randomness from the rest of the process.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Once;

use fastrand::Rng;

use super::place::Place;
use super::simulation::Simulation;
use crate::sched::G;
use crate::sys::clock;
use crate::sys::pointer::Stable;

pub(super) struct Local {
    /// Written before the slot first runs.
    pub(super) simulation: Cell<Option<&'static Simulation>>,
    /// Its number in its run. Another run, or a free slot, may since have the same.
    pub(super) who: Cell<u32>,
    /// Where it is, and so where the goroutines that it starts will be.
    pub(super) place: Cell<Place>,
    /// Whether it is to let the run choose again, once its call on the network is over.
    pub(super) owes_point: Cell<bool>,
    unscheduled: Cell<bool>,
    /// A stream of its own, so that what one goroutine draws changes neither the schedule nor what another draws.
    pub(super) entropy: Cell<u64>,
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            simulation: Cell::new(None),
            who: Cell::new(0),
            place: Cell::new(Place::FIRST),
            owes_point: Cell::new(false),
            unscheduled: Cell::new(false),
            entropy: Cell::new(0),
        }
    };
}

impl Local {
    /// A slot's copy, for its own use or for that of whoever has its runtime's P while it is suspended.
    pub(super) fn of(g: Stable<G>) -> Stable<Local> {
        let distance = LOCAL.with(|own| (&raw const *own as usize).wrapping_sub(G::current().address()));
        // SAFETY: both are static thread-locals of the executable, and so equally far apart in every slot.
        unsafe { Stable::new(NonNull::new_unchecked(g.address().wrapping_add(distance) as *mut Local)) }
    }
}

#[inline]
pub(super) fn with_own<T>(f: impl FnOnce(&Local) -> T) -> T {
    LOCAL.with(f)
}

/// The simulation that the caller is a goroutine of.
#[inline]
pub(crate) fn current() -> Option<&'static Simulation> {
    LOCAL.with(|local| local.simulation.get())
}

/// The simulation that the caller is a goroutine of, if entering the runtime is a scheduling point just now.
#[inline]
pub(super) fn scheduling() -> Option<&'static Simulation> {
    LOCAL.with(|local| local.simulation.get().filter(|_| !local.unscheduled.get()))
}

/// Lends `draw` the caller's own generator, if it is a simulated goroutine. False if it is not.
pub(crate) fn draw_entropy(draw: impl FnOnce(&mut Rng)) -> bool {
    LOCAL.with(|local| {
        if local.simulation.get().is_none() {
            return false;
        }
        let mut random = Rng::with_seed(local.entropy.get());
        draw(&mut random);
        local.entropy.set(random.get_seed());
        true
    })
}

/// While this lives, entering the runtime is not a scheduling point, though parking and waking still are. It is for
/// entries that depend on what the rest of the process is doing or has done.
pub(crate) struct Unscheduled(bool);

impl Unscheduled {
    #[inline]
    pub(crate) fn new() -> Unscheduled {
        Unscheduled(LOCAL.with(|local| local.unscheduled.replace(true)))
    }
}

impl Drop for Unscheduled {
    #[inline]
    fn drop(&mut self) {
        LOCAL.with(|local| local.unscheduled.set(self.0));
    }
}

/// Gives the child of a simulated goroutine's `fork` real time and real randomness.
pub(super) fn forget_after_fork() {
    extern "C" fn forget() {
        LOCAL.with(|local| local.simulation.set(None));
        clock::follow(None);
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler only writes to its own thread-locals.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forget)) });
}
