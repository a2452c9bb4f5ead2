//! Choosing among the runnable goroutines. Each seed picks one of three ways.
//!
//! *Uniform* choice is best at bugs that need many quick alternations. *PCT* (probabilistic concurrency testing) is
//! best at those that need one goroutine to be held back for long: it runs the goroutine that ranks first in a random
//! order, and at `d - 1` random steps sends the running one to the back. With `n` goroutines and `k` steps, it finds a
//! bug that depends on `d` orderings with a chance of at least 1 / (n k^(d-1)).
//!
//! That chance is slight if every goroutine must be at one place at once, as when five diners each hold one fork. For
//! those there is the *gathering*: as PCT, but each goroutine that was spawned is sent back at the same step of its own.
//!
//! A seed must mean the same whatever ran before, so `k` cannot be learned from earlier runs. It is guessed, and after
//! that many steps a new *round* starts with a new order, which also keeps anyone from starving.

#![forbid(unsafe_code)]

use fastrand::Rng;

use super::agenda::Agenda;
use super::run::MAIN;
use crate::sys::heap;

/// The guesses at `k`.
const HORIZONS: [u64; 5] = [16, 32, 128, 512, 4096];

/// The guesses at the last step of its own at which a goroutine may have to be gathered.
const GATHERINGS: [u64; 3] = [4, 8, 32];

/// The most goroutines that are sent back at random in a round.
const MAX_CHANGES: usize = 3;

/// Ranks from here on are those of goroutines that were sent back, in the order in which they were.
const BACK: u64 = 1 << 32;

/// Goroutines are known by small numbers, which may be reused once they have ended.
pub(super) enum Strategy {
    Uniform(heap::Vec<usize>),
    Pct(Pct),
}

pub(super) struct Pct {
    runnable: Agenda<(u64, usize)>,
    /// Each goroutine's rank, and the round that it was drawn for.
    ranks: heap::Vec<Option<(u64, u64)>>,
    /// How many steps each has taken, and after how many it is sent back.
    ages: heap::Vec<u64>,
    gather_at: Option<u64>,
    horizon: u64,
    depth: usize,
    step: u64,
    /// The step at which this round ends, which also names it.
    round: u64,
    changes: [u64; MAX_CHANGES],
}

impl Default for Strategy {
    fn default() -> Self {
        Strategy::Uniform(heap::vec())
    }
}

impl Strategy {
    pub(super) fn new(random: &mut Rng) -> Strategy {
        let guess = |guesses: &[u64], random: &mut Rng| guesses[random.usize(..guesses.len())];
        let (horizon, depth, gather_at) = match random.u8(..4) {
            0 => return Strategy::default(),
            1 => {
                let last = guess(&GATHERINGS, random);
                (HORIZONS[HORIZONS.len() - 1], 0, Some(random.u64(1..=last)))
            }
            _ => (guess(&HORIZONS, random), random.usize(..=MAX_CHANGES), None),
        };
        Strategy::Pct(Pct {
            runnable: Agenda::default(),
            ranks: heap::vec(),
            ages: heap::vec(),
            gather_at,
            horizon,
            depth,
            step: 0,
            round: 0,
            changes: [0; _],
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        match self {
            Strategy::Uniform(runnable) => runnable.is_empty(),
            Strategy::Pct(pct) => pct.runnable.len() == 0,
        }
    }

    /// Gives the number to a new goroutine.
    pub(super) fn introduce(&mut self, who: usize) {
        if let Strategy::Pct(pct) = self {
            pct.ranks.resize(pct.ranks.len().max(who + 1), None);
            pct.ages.resize(pct.ranks.len(), 0);
            (pct.ranks[who], pct.ages[who]) = (None, 0);
        }
    }

    /// Puts a goroutine that is not in the queue behind all others.
    pub(super) fn send_back(&mut self, who: usize) {
        if let Strategy::Pct(pct) = self {
            pct.send_back(who);
        }
    }

    pub(super) fn push(&mut self, who: usize, random: &mut Rng) {
        match self {
            Strategy::Uniform(runnable) => runnable.push(who),
            Strategy::Pct(pct) => pct.runnable.push((rank(&mut pct.ranks[who], pct.round, random), who)),
        }
    }

    /// Whether [`pop`](Self::pop) will give `who`, whatever it draws.
    pub(super) fn is_sure_of(&self, who: usize) -> bool {
        match self {
            Strategy::Uniform(runnable) => runnable[..] == [who],
            Strategy::Pct(pct) => pct.step < pct.round && pct.runnable.first().is_some_and(|(_, first)| first == who),
        }
    }

    pub(super) fn pop(&mut self, random: &mut Rng) -> Option<usize> {
        match self {
            Strategy::Uniform(runnable) => {
                (!runnable.is_empty()).then(|| runnable.swap_remove(random.usize(..runnable.len())))
            }
            Strategy::Pct(pct) => pct.pop(random),
        }
    }
}

impl Pct {
    fn send_back(&mut self, who: usize) {
        self.ranks[who] = Some((BACK + self.step, self.round));
    }

    fn pop(&mut self, random: &mut Rng) -> Option<usize> {
        if self.step >= self.round {
            // Never so short that drawing the new order would take most of the time.
            self.round = self.step + self.horizon.max(self.runnable.len() as u64);
            self.changes[..self.depth].fill_with(|| random.u64(self.step + 1..=self.round));
            self.runnable.revise(|(old, who)| {
                *old = rank(&mut self.ranks[*who], self.round, random);
                true
            });
        }
        let (_, who) = self.runnable.pop()?;
        self.step += 1;
        self.ages[who] += 1;
        if self.changes.contains(&self.step) || who != MAIN && self.gather_at == Some(self.ages[who]) {
            self.send_back(who);
        }
        Some(who)
    }
}

/// A goroutine's rank in `round`, drawn when it is first needed.
fn rank(known: &mut Option<(u64, u64)>, round: u64, random: &mut Rng) -> u64 {
    known.take_if(|(_, drawn_for)| *drawn_for != round);
    known.get_or_insert_with(|| (random.u64(..BACK), round)).0
}
