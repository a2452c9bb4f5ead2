//! A list of every goroutine, and how it is printed.

#![forbid(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::net::SocketAddr;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::facts::Found;
use super::gather::gather;
use super::stack::{Frame, Symbols, is_our_source};
use super::subject::{self, Subject};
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
        let mut stacks = NamedStacks::default();
        let goroutine = |Found { facts, name, stack }| Goroutine {
            id: GoroutineId::from_u64(facts.id),
            name,
            parent: if facts.parent == 0 { None } else { Some(GoroutineId::from_u64(facts.parent)) },
            runtime: facts.runtime,
            state: match facts.state {
                GState::Running => State::Running,
                GState::Free | GState::Runnable => State::Runnable,
                GState::Waiting => State::Waiting,
                GState::Blocking => State::Blocking,
            },
            wait: facts.wait,
            spawn_site: crate::adoption::spawn_site(facts.site),
            priority: facts.priority,
            pinned: facts.pinned,
            started: facts.started,
            thread: facts.tid.map(|tid| tid.0),
            stack: stack.map(|addresses| stacks.name(addresses)).unwrap_or_default(),
            subject: None,
        };
        let mut dump = Dump { goroutines: found.map(goroutine).collect() };
        if with_stacks {
            let mut subjects = subject::find(&dump);
            for goroutine in &mut dump.goroutines {
                goroutine.subject = subjects.remove(&goroutine.id).map(Box::new);
            }
        }
        dump
    }

    /// Says where descriptors lead that the real kernel knows nothing of.
    #[allow(dead_code, reason = "only a simulation asks")]
    pub(crate) fn describe_descriptors(&mut self, mut end_of: impl FnMut(i32) -> Option<subject::End>) {
        for goroutine in &mut self.goroutines {
            if let Some(Subject::Descriptor { fd, end }) = goroutine.subject.as_deref_mut() {
                *end = end_of(*fd).unwrap_or_else(|| end.clone());
            }
        }
    }

    /// The goroutines, in order of id.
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

/// Turns addresses into frames, once for each distinct stack.
#[derive(Default)]
struct NamedStacks {
    symbols: Symbols,
    /// Keyed by where the addresses are stored, which is quicker than by their values.
    by_allocation: HashMap<*const usize, Arc<[Frame]>>,
    /// Keeps those allocations alive, so that no key is reused for another stack.
    allocations: Vec<Arc<[usize]>>,
    /// Lets stacks that differ only in what is not shown share their frames.
    by_text: HashMap<Vec<String>, Arc<[Frame]>>,
}

impl NamedStacks {
    fn name(&mut self, addresses: Arc<[usize]>) -> Arc<[Frame]> {
        if let Some(frames) = self.by_allocation.get(&addresses.as_ptr()) {
            return frames.clone();
        }
        let frames = self.symbols.frames_at_rest(&addresses);
        let text = frames.iter().map(Frame::to_string).collect();
        let frames = self.by_text.entry(text).or_insert_with(|| frames.into());
        self.by_allocation.insert(addresses.as_ptr(), frames.clone());
        self.allocations.push(addresses);
        frames.clone()
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.goroutines.len();
        writeln!(f, "{total} goroutine{} in all", if total == 1 { "" } else { "s" })?;
        if f.alternate() {
            for goroutine in &self.goroutines {
                writeln!(f, "\n{goroutine}")?;
            }
        } else {
            for group in self.groups() {
                writeln!(f, "\n{}", Group::whole(&group))?;
            }
        }
        Ok(())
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
    subject: Option<Box<Subject>>,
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
    /// The goroutine's id.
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

    /// The [`id`](crate::metrics::RuntimeSnapshot::id) of the goroutine's runtime.
    pub fn runtime(&self) -> u32 {
        self.runtime
    }

    /// What the goroutine is doing.
    pub fn state(&self) -> State {
        self.state
    }

    /// What the goroutine is waiting in, such as `chan receive`, `select`, `sleep`, or `futex` for `std::sync`.
    pub fn wait_reason(&self) -> Option<&'static str> {
        self.wait.map(|(wait, _)| wait.reason.name())
    }

    /// How long the goroutine has been in this wait, to about a millisecond.
    pub fn wait_time(&self) -> Option<Duration> {
        self.wait.map(|(_, time)| time)
    }

    /// Where the goroutine called the operation that it waits in, if that is one of this crate's.
    pub fn wait_site(&self) -> Option<&'static Location<'static>> {
        self.wait.map(|(wait, _)| wait.site).filter(|site| !is_our_source(site.file()))
    }

    /// The descriptor that the goroutine is parked on, if it waits for only one.
    pub fn descriptor(&self) -> Option<i32> {
        self.wait?.0.descriptor()
    }

    /// The other end of that descriptor, if it is a connected internet socket.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.subject.as_ref()?.peer()
    }

    /// The address of the `std::sync` lock that the goroutine is parked on. A stripped program cannot tell
    /// a lock from any other futex, and so has none.
    pub fn lock_address(&self) -> Option<usize> {
        if let Subject::Lock { address, .. } = **self.subject.as_ref()? { Some(address) } else { None }
    }

    /// A guess at who holds that lock, once it has been waited for for a tenth of a second. Such locks do not record their
    /// holders, so this is the goroutine whose stack and code point to it most clearly. It is never a plain thread.
    pub fn probable_holder(&self) -> Option<GoroutineId> {
        if let Subject::Lock { holder, .. } = **self.subject.as_ref()? { holder } else { None }
    }

    /// Where the goroutine was spawned. For an [adopted thread](crate::adopt_threads) it comes from debug information.
    /// Without that, the file is the name of the function, and the line is zero.
    pub fn spawn_site(&self) -> &'static Location<'static> {
        self.spawn_site
    }

    /// The priority that the goroutine runs at, which may have been lent to it.
    pub fn priority(&self) -> Priority {
        self.priority
    }

    /// Whether the goroutine is [pinned](crate::pin_thread) to its thread.
    pub fn is_pinned(&self) -> bool {
        self.pinned
    }

    /// The kernel's id for the thread that the goroutine was on, if it was on one.
    pub fn thread(&self) -> Option<i32> {
        self.thread
    }

    /// The goroutine's innermost 256 calls, innermost first, without the scheduler's. The list is empty if it has not
    /// started, if its thread cannot be read (as when `/proc` is not mounted), and in a build that has only the thread
    /// back end.
    pub fn stack(&self) -> &[Frame] {
        &self.stack
    }

    /// The goroutine's wait reason, or else its state.
    pub(super) fn status(&self) -> &'static str {
        self.wait_reason().unwrap_or(match self.state {
            State::Running => "running",
            State::Runnable if self.started => "runnable",
            State::Runnable => "not started",
            State::Waiting => "waiting",
            State::Blocking => "blocking its thread",
        })
    }

    pub(super) fn write_id(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        if let Some(name) = self.name() {
            write!(f, " {name:?}")?;
        }
        Ok(())
    }
}

/// Prints the goroutine's entry in a dump. The name is quoted and escaped.
impl fmt::Display for Goroutine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Group::whole(&[self]).fmt(f)
    }
}

/// Goroutines that are printed as one entry.
pub(super) struct Group<'a>(&'a [&'a Goroutine], Frames);

/// Which frames an entry shows.
#[derive(Clone, Copy)]
enum Frames {
    All,
    /// The innermost few that are the program's own.
    Few,
}

impl<'a> Group<'a> {
    fn whole(goroutines: &'a [&'a Goroutine]) -> Group<'a> {
        Group(goroutines, Frames::All)
    }

    pub(super) fn brief(goroutines: &'a [&'a Goroutine]) -> Group<'a> {
        Group(goroutines, Frames::Few)
    }

    fn write_frames(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const FEW: usize = 4;
        let mut frames = self.0[0].stack().iter();
        match self.1 {
            Frames::All => frames.try_for_each(|frame| write!(f, "\n{frame}")),
            Frames::Few => {
                frames.filter(|frame| frame.is_the_programs()).take(FEW).try_for_each(|frame| write!(f, "\n{frame}"))
            }
        }
    }

    /// Lists the first few of the locks or descriptors that the members wait on.
    fn write_subjects(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const FEW: usize = 3;
        let mut seen = HashSet::new();
        for subject in self.0.iter().filter_map(|goroutine| goroutine.subject.as_deref()) {
            if seen.insert(subject) && seen.len() <= FEW {
                write!(f, "\nwaiting on {subject}")?;
            }
        }
        if seen.len() > FEW {
            write!(f, "\nwaiting on {} more", seen.len() - FEW)?;
        }
        Ok(())
    }

    fn write_status(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.0[0];
        let times = self.0.iter().filter_map(|goroutine| goroutine.wait_time());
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
        if self.0.len() > LISTED {
            write!(f, " and {} more", self.0.len() - LISTED)?;
        }
        Ok(())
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
        self.write_frames(f)?;
        self.write_subjects(f)?;
        if let Some(site) = first.wait_site() {
            write!(f, "\nwaiting at {site}")?;
        }
        write!(f, "\nspawned at {}", first.spawn_site)?;
        if let Some(parent) = first.parent
            && self.0.iter().all(|goroutine| goroutine.parent == first.parent)
        {
            write!(f, " by goroutine {parent}")?;
        }
        Ok(())
    }
}

fn roughly(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        seconds @ ..120 => format!("{seconds}s"),
        seconds => format!("{} minutes", seconds / 60),
    }
}
