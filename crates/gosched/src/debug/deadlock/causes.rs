//! Long waits, grouped by their probable causes.

#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use super::needs_a_waker;
use super::suspects::{Peer, Peers};
use crate::GoroutineId;
use crate::debug::dump::Group;
use crate::debug::{Dump, Goroutine, dump};
use crate::sched::WaitReason;
use crate::sys::clock::Time;

/// How many cycles are spelt out. The groups count the goroutines of all.
const CYCLES_SHOWN: usize = 3;

/// Finds the goroutines that have waited for `long` or more with no timeout, and groups them by cause, the most alarming
/// first. `gosched stuck` prints this.
///
/// The causes are guesses. Nobody knows who holds a channel's end or a lock of std's, and an idle worker looks just like a
/// stuck one. On the thread back end, waits on std's locks and on descriptors are not seen.
///
/// ```
/// use gosched::debug::{self, Cause};
///
/// let stuck = debug::stuck(std::time::Duration::from_secs(10));
/// if stuck.groups().iter().any(|group| group.cause() == Cause::Cycle) {
///     eprintln!("{stuck}");
/// }
/// ```
#[doc(alias = "goroutineleak")]
pub fn stuck(long: Duration) -> Stuck {
    let dump = dump();
    let peers = Peers::of(&dump);
    let is_long = |goroutine: &&Goroutine| goroutine.wait_time() >= Some(long);
    let cycles = cycles(&dump, dump.goroutines().iter().filter(is_long));
    let on_cycles = HashSet::<_>::from_iter(cycles.iter().flatten().map(Goroutine::id));
    let mut groups = Vec::new();
    for alike in dump.groups() {
        let mut by_cause = HashMap::new();
        for goroutine in alike.into_iter().filter(is_long) {
            let Some((cause, awaited)) = cause_of(goroutine, &dump, &peers, &on_cycles) else { continue };
            let key = (cause, awaited.map(|awaited| (awaited.spawn_site(), awaited.stack().as_ptr())));
            let new = || StuckGroup { cause, goroutines: Vec::new(), awaited: awaited.cloned() };
            by_cause.entry(key).or_insert_with(new).goroutines.push(goroutine.clone());
        }
        groups.extend(by_cause.into_values());
    }
    groups.sort_by_key(|group| (group.cause, Reverse(group.goroutines.len()), group.goroutines[0].id()));
    Stuck { long, total: dump.goroutines().len(), cycles, groups }
}

/// Why a goroutine waits, and for whom. None if its wait will end of itself.
fn cause_of<'a>(
    goroutine: &Goroutine,
    dump: &'a Dump,
    peers: &Peers<'a>,
    on_cycles: &HashSet<GoroutineId>,
) -> Option<(Cause, Option<&'a Goroutine>)> {
    use WaitReason::*;
    let (wait, _) = goroutine.wait?;
    if matches!(wait.reason, IoRead | IoWrite | IoPoll | Epoll) && wait.deadline == Time::NEVER {
        return Some((Cause::Descriptor, None));
    }
    if !needs_a_waker(&wait) {
        return None;
    }
    let holder = goroutine.probable_holder().and_then(|holder| dump.get(holder));
    let is_for_a_lock = matches!(wait.reason, Mutex | RwLockRead | RwLockWrite)
        || wait.reason == Futex && goroutine.stack().iter().any(|frame| frame.is_a_locks_wait());
    Some(match peers.last_seen_by(&wait) {
        _ if on_cycles.contains(&goroutine.id()) => (Cause::Cycle, holder),
        _ if is_for_a_lock => (Cause::Lock, holder),
        Peer::Ended => (Cause::Leak, None),
        Peer::Alive(peer) => (Cause::Peer, Some(peer)),
        Peer::Unknown => (Cause::Unknown, None),
    })
}

/// The cycles that following probable holders from `starts` leads to.
fn cycles<'a>(dump: &'a Dump, starts: impl Iterator<Item = &'a Goroutine>) -> Vec<Vec<Goroutine>> {
    let mut visited = HashSet::new();
    let mut cycles = Vec::new();
    for start in starts.filter(|start| start.probable_holder().is_some()) {
        let mut path = Vec::new();
        let mut next = Some(start);
        while let Some(goroutine) = next.filter(|goroutine| visited.insert(goroutine.id())) {
            path.push(goroutine);
            next = goroutine.probable_holder().and_then(|holder| dump.get(holder));
        }
        if let Some(entry) = next.and_then(|next| path.iter().position(|earlier| earlier.id() == next.id())) {
            cycles.push(path[entry..].iter().copied().cloned().collect());
        }
    }
    cycles
}

/// What [`stuck`] found. `{}` prints it.
#[derive(Clone, Debug)]
pub struct Stuck {
    long: Duration,
    total: usize,
    cycles: Vec<Vec<Goroutine>>,
    groups: Vec<StuckGroup>,
}

/// Goroutines that wait in the same place for the same cause.
#[derive(Clone, Debug)]
pub struct StuckGroup {
    cause: Cause,
    goroutines: Vec<Goroutine>,
    awaited: Option<Goroutine>,
}

/// The probable cause of a long wait, from the most alarming to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// A deadlock on std's locks. The runtime itself [reports](crate::Deadlock) one on ours.
    Cycle,
    /// A lock that stays held.
    Lock,
    /// A channel whose other end was last used by a goroutine that has ended.
    Leak,
    /// A channel whose other end was last used by a goroutine that is alive.
    Peer,
    /// Any other wait that only code in the process can end.
    Unknown,
    /// A socket or a pipe that stays silent, or full.
    Descriptor,
}

impl Cause {
    fn heading(self) -> &'static str {
        match self {
            Cause::Cycle => "Probably deadlocked",
            Cause::Lock => "Waiting for a lock that stays held",
            Cause::Leak => "Probably leaked: the goroutine last seen at the channel's other end has ended",
            Cause::Peer => "Waiting on a channel for another goroutine",
            Cause::Unknown => "Waiting for other code in the process",
            Cause::Descriptor => "Waiting for a descriptor with no timeout",
        }
    }
}

impl Stuck {
    /// The groups, by [`Cause`] and then largest first.
    pub fn groups(&self) -> &[StuckGroup] {
        &self.groups
    }

    /// The probable deadlocks on std's locks. Each goroutine waits for the next, and the last for the first.
    pub fn cycles(&self) -> &[Vec<Goroutine>] {
        &self.cycles
    }

    fn write_cycles(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for cycle in self.cycles.iter().take(CYCLES_SHOWN) {
            writeln!(f, "\na cycle of {} goroutines:", cycle.len())?;
            for (waiter, holder) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
                f.write_str("  goroutine ")?;
                waiter.write_id(f)?;
                write!(
                    f,
                    " waits for the lock at {:#x}, probably held by goroutine ",
                    waiter.lock_address().unwrap_or(0)
                )?;
                holder.write_id(f)?;
                writeln!(f)?;
            }
        }
        if self.cycles.len() > CYCLES_SHOWN {
            writeln!(f, "\nand {} more cycles", self.cycles.len() - CYCLES_SHOWN)?;
        }
        Ok(())
    }
}

impl StuckGroup {
    /// Why they probably wait.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// The members, in order of id. There is at least one.
    pub fn goroutines(&self) -> &[Goroutine] {
        &self.goroutines
    }

    /// The goroutine that the first member probably waits for. The others wait for it too, or for one with its stack.
    pub fn awaited(&self) -> Option<&Goroutine> {
        self.awaited.as_ref()
    }
}

impl fmt::Display for Stuck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |groups: &[StuckGroup]| groups.iter().map(|group| group.goroutines.len()).sum::<usize>();
        write!(
            f,
            "{} of {} goroutines have waited for {:?} or more with no timeout",
            count(&self.groups),
            self.total,
            self.long
        )?;
        writeln!(
            f,
            "{}",
            if self.groups.is_empty() { "" } else { ". The causes are guesses, and some waits may be healthy" }
        )?;
        for groups in self.groups.chunk_by(|one, next| one.cause == next.cause) {
            writeln!(f, "\n== {} ({}) ==", groups[0].cause.heading(), count(groups))?;
            if groups[0].cause == Cause::Cycle {
                self.write_cycles(f)?;
            }
            for group in groups {
                writeln!(f, "\n{group}")?;
            }
        }
        Ok(())
    }
}

/// Prints the members as a dump does, with only the program's own frames, and then whom they wait for.
impl fmt::Display for StuckGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Group::brief(&Vec::from_iter(&self.goroutines)))?;
        // The holders on a cycle have entries of their own.
        if let Some(awaited) = self.awaited.as_ref().filter(|_| self.cause != Cause::Cycle) {
            let entry = Group::brief(&[awaited]).to_string();
            write!(f, "\nprobably waiting for:\n    {}", entry.replace('\n', "\n    "))?;
        }
        Ok(())
    }
}
