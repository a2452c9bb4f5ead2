//! Random programs against a model. Each goroutine takes some locks, waits for all the others to have done so, makes
//! one wait, and ends. A miss hangs, and a false report ends a goroutine that the model puts on no cycle.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier};

use fastrand::Rng;
use gosched::sync::{Mutex, RwLock, WaitGroup};
use gosched::{Deadlock, JoinHandle, chan, go};

use crate::reports_of;
use crate::support::procs;

const LOCKS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Want {
    Nothing,
    Lock(usize),
    Read(usize),
    Write(usize),
    Join(usize),
    Group,
}

#[derive(Debug)]
struct Program {
    /// What each goroutine holds, as the waits that it got them by.
    holds: Vec<Vec<Want>>,
    wants: Vec<Want>,
    is_member: Vec<bool>,
}

impl Program {
    fn random(rng: &mut Rng) -> Program {
        let size = rng.usize(1..8);
        let mut holds = vec![Vec::new(); size];
        let mut wants = Vec::new();
        let is_member: Vec<_> = (0..size).map(|_| rng.u8(..4) == 0).collect();
        for lock in 0..LOCKS {
            holds[rng.usize(..size)].push(Want::Lock(lock));
            match rng.bool() {
                true => holds[rng.usize(..size)].push(Want::Write(lock)),
                false => {
                    for holds in holds.iter_mut().filter(|_| rng.u8(..3) == 0) {
                        holds.push(Want::Read(lock));
                    }
                }
            }
        }
        while wants.len() < size {
            let lock = rng.usize(..LOCKS);
            let other = rng.usize(..size);
            let want =
                [Want::Nothing, Want::Lock(lock), Want::Read(lock), Want::Write(lock), Want::Join(other), Want::Group];
            let want = want[rng.usize(..want.len())];
            let is_wanted = |want| wants.contains(&want);
            // Who waits for whom must not depend on who comes first.
            let is_ambiguous = match want {
                Want::Read(_) => is_wanted(Want::Write(lock)),
                Want::Write(_) => is_wanted(want) || is_wanted(Want::Read(lock)),
                Want::Join(_) => is_wanted(want) || is_member[other],
                _ => false,
            };
            wants.extend((!is_ambiguous).then_some(want));
        }
        Program { holds, wants, is_member }
    }

    fn waits_for(&self, who: usize, other: usize) -> bool {
        let holds = |held| self.holds[other].contains(&held);
        match self.wants[who] {
            Want::Nothing => false,
            Want::Lock(lock) => holds(Want::Lock(lock)),
            Want::Read(lock) => holds(Want::Write(lock)),
            Want::Write(lock) => holds(Want::Write(lock)) || holds(Want::Read(lock)),
            Want::Join(target) => target == other,
            Want::Group => self.is_member[other],
        }
    }

    /// Whether there is a path of waits from one goroutine to another that avoids those that are `gone`.
    fn leads(&self, from: usize, to: usize, gone: &mut [bool]) -> bool {
        (0..gone.len()).any(|next| {
            self.waits_for(from, next)
                && !std::mem::replace(&mut gone[next], true)
                && (next == to || self.leads(next, to, gone))
        })
    }

    /// Returns the goroutines that the detector ended.
    fn run(self: &Arc<Self>) -> Vec<bool> {
        let size = self.wants.len();
        let locks = Arc::new([const { (Mutex::new(()), RwLock::new(())) }; LOCKS]);
        let ready = Arc::new(Barrier::new(size + 1));
        let group = WaitGroup::new();
        let (results, result) = chan::unbounded();
        let handles = Arc::new(std::sync::Mutex::new(Vec::<Option<JoinHandle<()>>>::new()));
        for who in 0..size {
            let shared = (self.clone(), locks.clone(), ready.clone(), group.clone(), handles.clone(), results.clone());
            let body = move || {
                let (program, locks, ready, group, handles, results) = shared;
                let take = |want| match want {
                    Want::Lock(lock) => (Some(locks[lock].0.lock()), None, None),
                    Want::Read(lock) => (None, Some(locks[lock].1.read()), None),
                    Want::Write(lock) => (None, None, Some(locks[lock].1.write())),
                    _ => (None, None, None),
                };
                let _guards: Vec<_> = program.holds[who].iter().copied().map(take).collect();
                ready.wait();
                let outcome = catch_unwind(AssertUnwindSafe(|| match program.wants[who] {
                    Want::Join(other) => {
                        let handle = handles.lock().unwrap()[other].take();
                        handle.unwrap().join().unwrap()
                    }
                    Want::Group => group.wait(),
                    want => drop(take(want)),
                }));
                results.send((who, outcome.is_err_and(|payload| payload.downcast::<Deadlock>().is_ok()))).unwrap();
            };
            handles.lock().unwrap().push(if self.is_member[who] {
                group.go(body);
                None
            } else {
                Some(go(body))
            });
        }
        ready.wait();
        let mut ended = vec![false; size];
        for (who, unwound) in result.iter().take(size) {
            ended[who] = unwound;
        }
        ended
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn the_detector_agrees_with_a_model_on_random_programs() {
    reports_of(procs(4), || {
        let check = |seed| {
            let program = Arc::new(Program::random(&mut Rng::with_seed(seed)));
            let ended = program.run();
            for who in 0..ended.len() {
                let is_on_cycle = program.leads(who, who, &mut vec![false; ended.len()]);
                assert!(is_on_cycle || !ended[who], "seed {seed}: {who} is on no cycle in {program:?}");
                // Cycles that overlap may be broken by the first to form, so only this much is certain.
                assert!(!program.leads(who, who, &mut ended.clone()), "seed {seed}: {who} escaped in {program:?}");
            }
            ended.contains(&true)
        };
        let programs = if gosched::backend() == gosched::Backend::Threads { 100 } else { 2000 };
        let runs: Vec<_> = (0..programs).map(|seed| go(move || check(seed))).collect();
        let deadlocked = runs.into_iter().map(|run| u64::from(run.join().unwrap())).sum::<u64>();
        assert!((programs / 10..programs * 19 / 20).contains(&deadlocked), "{deadlocked} of {programs} deadlocked");
    });
}
