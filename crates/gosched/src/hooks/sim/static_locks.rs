//! Waiting in real time for a lock that another test may hold.
//!
//! A lock in a `static`, such as standard output's or a `LazyLock`'s, may be held from outside the simulation. Parking
//! on it would let other goroutines and the clock move, at a moment that no seed controls. A futex does not say who
//! holds it, so the whole simulation stands still for a while: if the word changes meanwhile, an outsider changed it.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use super::BeforeWait;
use crate::futex::std_hints;
use crate::sched::sim::Simulation;
use crate::sched::{Lock, Section, as_thread};
use crate::sys::clock::Time;
use crate::sys::{futex, heap, loader};

/// The wait is cut into pieces this long, so that the watchdog sees the run move.
const INTERVAL: Duration = Duration::from_millis(10);
const INTERVALS: u32 = 25;

/// For the two of std's locks that are held for long: the one around backtraces, and that of a `Once`.
const INTERVALS_IF_SLOW: u32 = 500;

/// The addresses of static words that no outsider changed in time, and so are taken to be the simulations' own.
static HELD_WITHIN: Lock<heap::Vec<usize>> = Lock::new(heap::vec());

/// Forgets which static locks are the simulations' own, because one of them may not have been.
pub(crate) fn forget_static_locks() {
    let section = Section::enter();
    let mut held_within = HELD_WITHIN.lock(&section);
    held_within.clear();
}

/// Blocks the simulation's thread for a while, if an outsider may be about to change the word.
pub(super) fn wait_for_outsiders(simulation: &Simulation, word: &AtomicU32, expected: u32) -> BeforeWait {
    let address = word.as_ptr() as usize;
    if !is_static(address) || is_held_within(address) {
        return BeforeWait::Park;
    }
    let is_slow = std::thread::panicking() || std_hints::may_be_running_once(expected);
    let intervals = if is_slow { INTERVALS_IF_SLOW } else { INTERVALS };
    for _ in 0..intervals {
        simulation.beat();
        if futex::wait(word, expected, Time::real() + INTERVAL) {
            return BeforeWait::Return;
        }
    }
    let section = Section::enter();
    let mut held_within = HELD_WITHIN.lock(&section);
    held_within.push(address);
    BeforeWait::Park
}

fn is_static(address: usize) -> bool {
    as_thread(|| loader::find_object(|object| object.contains(address).then_some(())).is_some())
}

fn is_held_within(address: usize) -> bool {
    let section = Section::enter();
    let held_within = HELD_WITHIN.lock(&section);
    held_within.contains(&address)
}
