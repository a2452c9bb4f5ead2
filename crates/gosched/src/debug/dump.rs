//! A list of every goroutine, and how it is printed.

use std::collections::HashMap;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::facts::Found;
use super::gather::gather;
use super::stack::{Frame, Symbols, is_our_source};
use crate::sched::{GState, Wait};
use crate::{GoroutineId, Priority};

/// How many of a group's members are listed.
const LISTED: usize = 10;

/// Lists every goroutine of every runtime in the process, with its stack.
///
/// It stops each runtime for about a millisecond at a time, so it is not one instant's picture: a goroutine that lives
/// throughout is listed exactly once, and one that starts or ends meanwhile may be. Names of functions need no build
/// flag. Files, lines and inlined calls need debug information, for which `debug = 1` in the profile is enough.
///
/// ```
/// let (_open, jobs) = gosched::chan::bounded::<u32>(0);
/// let worker = gosched::Builder::new().name("worker").go(move || jobs.recv())?;
/// let dump = gosched::debug::dump();
/// assert_eq!(dump.get(worker.id()).unwrap().name(), Some("worker"));
/// eprintln!("{dump}");
/// # std::io::Result::Ok(())
/// ```
#[doc(alias = "Stack", alias = "traceback")]
pub fn dump() -> Dump {
    Dump::take(true, None)
}

/// Every goroutine in the process. `{}` prints those with equal stacks as one group, and `{:#}` each by itself.
#[derive(Clone, Debug)]
pub struct Dump {
    goroutines: Vec<Goroutine>,
}

impl Dump {
    pub(crate) fn take(with_stacks: bool, only_runtime: Option<u32>) -> Dump {
        let _unscheduled = crate::sched::sim::Unscheduled::new();
        let found = gather(with_stacks, only_runtime);
        let (mut symbols, mut stacks) = (Symbols::default(), HashMap::new());
        // Stacks that differ only in what is not shown become one.
        let mut by_text = HashMap::<Vec<String>, Arc<[Frame]>>::new();
        let mut share = |frames: Vec<Frame>| {
            by_text.entry(frames.iter().map(Frame::to_string).collect()).or_insert_with(|| frames.into()).clone()
        };
        let mut name_stack = |addresses: Arc<[usize]>| {
            // The entry keeps the addresses, so that their place stays theirs alone.
            let entry = stacks.entry(Arc::as_ptr(&addresses).cast::<()>());
            Arc::clone(&entry.or_insert_with(|| (share(symbols.frames_at_rest(&addresses)), addresses)).0)
        };
        let goroutine = |Found { facts, name, stack }| Goroutine {
            id: GoroutineId::from_u64(facts.id),
            name,
            parent: (facts.parent != 0).then(|| GoroutineId::from_u64(facts.parent)),
            runtime: facts.runtime,
            state: match facts.state {
                GState::Running => State::Running,
                GState::Free | GState::Runnable => State::Runnable,
                GState::Waiting => State::Waiting,
                GState::Blocking => State::Blocking,
            },
            wait: facts.wait,
            spawn_site: facts.site,
            priority: facts.priority,
            pinned: facts.pinned,
            started: facts.started,
            thread: facts.tid.map(|tid| tid.0),
            stack: stack.map(&mut name_stack).unwrap_or_default(),
        };
        Dump { goroutines: found.map(goroutine).collect() }
    }

    /// In order of id.
    pub fn goroutines(&self) -> &[Goroutine] {
        &self.goroutines
    }

    /// The goroutine with this id, if it was alive.
    pub fn get(&self, id: GoroutineId) -> Option<&Goroutine> {
        self.goroutines.binary_search_by_key(&id, Goroutine::id).ok().map(|index| &self.goroutines[index])
    }

    /// Goroutines that were spawned in one place and are doing the same thing, the largest group first.
    pub fn groups(&self) -> Vec<Vec<&Goroutine>> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for g in &self.goroutines {
            // By address, which is far quicker. Equal stacks are one allocation.
            let stack = g.stack.first().map(std::ptr::from_ref);
            let places = (std::ptr::from_ref(g.spawn_site), g.wait_site().map(std::ptr::from_ref));
            groups.entry((stack, places, g.status(), g.priority as u8, g.pinned)).or_default().push(g);
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_unstable_by_key(|group| (std::cmp::Reverse(group.len()), group[0].id));
        groups
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.goroutines.len();
        writeln!(f, "{total} goroutine{} in all", if total == 1 { "" } else { "s" })?;
        if f.alternate() {
            self.goroutines.iter().try_for_each(|goroutine| writeln!(f, "\n{goroutine}"))
        } else {
            self.groups().iter().try_for_each(|group| writeln!(f, "\n{}", Group(group)))
        }
    }
}

/// One goroutine in a [`Dump`].
#[derive(Clone, Debug)]
pub struct Goroutine {
    id: GoroutineId,
    name: Option<String>,
    parent: Option<GoroutineId>,
    runtime: u32,
    state: State,
    pub(super) wait: Option<(Wait, Duration)>,
    spawn_site: &'static Location<'static>,
    priority: Priority,
    pinned: bool,
    started: bool,
    thread: Option<i32>,
    stack: Arc<[Frame]>,
}

/// What a goroutine is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// On a thread that is not asleep.
    Running,
    /// In a run queue. One that was running may have been put there by the dump.
    Runnable,
    /// Parked; see [`Goroutine::wait_reason`].
    Waiting,
    /// Holding its thread in a call that does not park.
    #[doc(alias = "syscall")]
    Blocking,
}

impl Goroutine {
    /// Its id.
    pub fn id(&self) -> GoroutineId {
        self.id
    }

    /// The name that its [`Builder`](crate::Builder) gave it.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The goroutine that spawned it, or None if a plain thread did.
    pub fn parent(&self) -> Option<GoroutineId> {
        self.parent
    }

    /// Its runtime's [`id`](crate::metrics::RuntimeSnapshot::id).
    pub fn runtime(&self) -> u32 {
        self.runtime
    }

    /// What it is doing.
    pub fn state(&self) -> State {
        self.state
    }

    /// What it is waiting in, such as `chan receive`, `select`, `sleep`, or `futex` for `std::sync`.
    pub fn wait_reason(&self) -> Option<&'static str> {
        self.wait.map(|(wait, _)| wait.reason.name())
    }

    /// How long it has been in this wait, to about a millisecond.
    pub fn wait_time(&self) -> Option<Duration> {
        self.wait.map(|(_, time)| time)
    }

    /// Where it called the operation that it waits in, if that is one of this crate's.
    pub fn wait_site(&self) -> Option<&'static Location<'static>> {
        self.wait.map(|(wait, _)| wait.site).filter(|site| !is_our_source(site.file()))
    }

    /// Where it was spawned.
    pub fn spawn_site(&self) -> &'static Location<'static> {
        self.spawn_site
    }

    /// The priority that it runs at, which may have been lent to it.
    pub fn priority(&self) -> Priority {
        self.priority
    }

    /// Whether it is [pinned](crate::pin_thread) to its thread.
    pub fn is_pinned(&self) -> bool {
        self.pinned
    }

    /// The kernel's id for the thread that it was on, if it was on one.
    pub fn thread(&self) -> Option<i32> {
        self.thread
    }

    /// Its innermost 256 calls, innermost first, without the scheduler's. Empty if it has not started, or if it is on a
    /// thread that cannot be read, as when `/proc` is not mounted, or in a build that has only the thread back end.
    pub fn stack(&self) -> &[Frame] {
        &self.stack
    }

    /// Its wait reason, or else its state.
    pub(super) fn status(&self) -> &'static str {
        self.wait_reason().unwrap_or(match self.state {
            State::Running => "running",
            State::Runnable if self.started => "runnable",
            State::Runnable => "not started",
            State::Waiting => "waiting",
            State::Blocking => "blocking its thread",
        })
    }

    fn write_id(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        self.name().map_or(Ok(()), |name| write!(f, " {name:?}"))
    }
}

/// Its entry in a dump. The name is quoted and escaped.
impl fmt::Display for Goroutine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Group(&[self]).fmt(f)
    }
}

/// Goroutines that are printed as one entry.
struct Group<'a>(&'a [&'a Goroutine]);

impl Group<'_> {
    fn write_status(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, times) = (self.0[0], self.0.iter().filter_map(|goroutine| goroutine.wait_time()));
        write!(f, " [{}", first.status())?;
        match times.clone().min().map(roughly).zip(times.max().map(roughly)) {
            Some((least, most)) if least == most => write!(f, ", {most}")?,
            Some((least, most)) => write!(f, ", {least} to {most}")?,
            None => {}
        }
        match first.priority {
            Priority::Low => f.write_str(", low priority")?,
            Priority::Normal => {}
            Priority::High => f.write_str(", high priority")?,
        }
        f.write_str(if first.pinned { ", pinned]:" } else { "]:" })
    }

    fn write_members(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with_name = |named: bool| self.0.iter().filter(move |goroutine| goroutine.name.is_some() == named);
        for (index, goroutine) in with_name(true).chain(with_name(false)).take(LISTED).enumerate() {
            f.write_str(if index == 0 { " " } else { ", " })?;
            goroutine.write_id(f)?;
        }
        if self.0.len() > LISTED { write!(f, " and {} more", self.0.len() - LISTED) } else { Ok(()) }
    }
}

impl fmt::Display for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.0[0];
        if self.0.len() == 1 {
            f.write_str("goroutine ")?;
            first.write_id(f)?;
            self.write_status(f)?;
        } else {
            write!(f, "{} goroutines", self.0.len())?;
            self.write_status(f)?;
            self.write_members(f)?;
        }
        first.stack.iter().try_for_each(|frame| write!(f, "\n{frame}"))?;
        first.wait_site().map_or(Ok(()), |site| write!(f, "\nwaiting at {site}"))?;
        write!(f, "\nspawned at {}", first.spawn_site)?;
        let parent = first.parent.filter(|_| self.0.iter().all(|goroutine| goroutine.parent == first.parent));
        parent.map_or(Ok(()), |parent| write!(f, " by goroutine {parent}"))
    }
}

fn roughly(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        seconds @ ..120 => format!("{seconds}s"),
        seconds => format!("{} minutes", seconds / 60),
    }
}
