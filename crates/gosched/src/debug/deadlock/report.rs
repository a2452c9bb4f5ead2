//! The reports of deadlocks, and all of their wording.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crate::GoroutineId;
use crate::debug::Dump;
use crate::debug::Frame;
use crate::debug::gather::Stacks;
use crate::debug::stack::is_our_source;
use crate::sched::Task;
use crate::sys::thread::Tid;
use crate::waitgraph::{Cycle, Fate, Member, Need, Who};

/// The panic payload of a goroutine that the deadlock detector has ended. Its `Display` is the report.
///
/// # Cycles
/// The detector follows waits on our [`Mutex`](crate::sync::Mutex) and [`RwLock`](crate::sync::RwLock), joins, scopes,
/// and the goroutines of a [`WaitGroup`](crate::sync::WaitGroup) or a [`Group`](crate::sync::Group), across runtimes
/// and plain threads. Within a second of a cycle forming it prints the report to standard error, and then does what
/// [`OnDeadlock`](crate::OnDeadlock) says. By default those on the cycle unwind, so destructors run, locks are
/// poisoned and `join` returns this payload, while the rest of the program goes on.
///
/// ```
/// use gosched::{Deadlock, sync::Mutex};
///
/// let relocker = gosched::go(|| {
///     let lock = Mutex::new(());
///     let _first = lock.lock();
///     let _second = lock.lock();
/// });
/// let payload = relocker.join().unwrap_err();
/// assert!(payload.downcast_ref::<Deadlock>().unwrap().to_string().contains("waits for a Mutex"));
/// ```
///
/// Some waits cannot unwind, and go on once the others on their cycle have: [`run`](crate::run), a
/// [`scope`](crate::scope)'s last wait, a [`Condvar`](crate::sync::Condvar) taking its mutex back, any wait of a
/// goroutine that is already panicking, and any wait beneath a function that cannot unwind, such as an `extern "C"`
/// one. Such a function is found only among the innermost 256 frames, and only on a target that has goroutines.
///
/// It acts only on proof. Nobody knows who will next use a channel, a semaphore, a condition variable or a lock of
/// std's, so those waits are never part of a cycle, and nor is a wait with a timeout. A goroutine is known as the
/// reader of at most 64 locks at once. [`suspects`](crate::debug::suspects) offers guesses about the rest.
///
/// # All asleep
/// If nothing in the process can ever run again, whatever its goroutines wait for, they are all printed a second or two
/// later and the process exits with status 2. That takes a process with no timer, no wait for a descriptor, no
/// handler for an asynchronous signal, and no other thread than those waiting in [`run`](crate::run). It needs `/proc`.
#[derive(Clone)]
pub struct Deadlock(Arc<[Entry]>);

struct Entry {
    who: Name,
    spawned_at: Option<&'static Location<'static>>,
    need: Need,
    site: &'static Location<'static>,
    holders: Vec<Name>,
    fate: Fate,
    stack: Vec<Frame>,
}

enum Name {
    Goroutine(GoroutineId, Option<String>),
    Thread(Option<i32>, Option<String>),
}

impl Deadlock {
    /// Copies what the report says out of a cycle.
    ///
    /// # Safety
    /// No cycle that was claimed together with this one may have been unwound, since that may end its goroutines.
    pub(super) unsafe fn of(cycle: &Cycle, stacks: &mut Stacks) -> Deadlock {
        // SAFETY: as the caller promises, every goroutine that the cycle names is still waiting.
        let task_of = |who: &Who| who.task.map(|task| unsafe { task.get() });
        let name_of = |who: &Who| Name::of(task_of(who), who.thread);
        let entry = |member: &Member| {
            let task = task_of(&member.who);
            Entry {
                who: name_of(&member.who),
                spawned_at: task.map(|task| crate::adoption::spawn_site(task.site)),
                need: member.need,
                site: member.site,
                holders: member.holders.iter().map(name_of).collect(),
                fate: member.fate,
                stack: stacks.of(task.map(Task::id), member.who.thread),
            }
        };
        Deadlock(cycle.members.iter().map(entry).collect())
    }

    /// The goroutines on the cycle. Plain threads on it are named only in the report.
    pub fn goroutines(&self) -> impl Iterator<Item = GoroutineId> {
        self.0.iter().filter_map(|entry| if let Name::Goroutine(id, _) = entry.who { Some(id) } else { None })
    }
}

impl Name {
    fn of(task: Option<&Task>, thread: Option<Tid>) -> Name {
        match task {
            Some(task) => Name::Goroutine(GoroutineId::of(task), task.name().map(str::to_owned)),
            None => {
                let tid = thread.map(|tid| tid.0);
                let name = tid.and_then(|tid| std::fs::read_to_string(format!("/proc/self/task/{tid}/comm")).ok());
                Name::Thread(tid, name.map(|name| name.trim_end_matches('\n').to_owned()))
            }
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Name::Goroutine(id, name) => {
                write!(f, "goroutine {id}")?;
                name
            }
            Name::Thread(Some(tid), name) => {
                write!(f, "thread {tid}")?;
                name
            }
            Name::Thread(None, name) => {
                f.write_str("a thread")?;
                name
            }
        };
        if let Some(name) = name {
            write!(f, " {name:?}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (action, relation, locked_at) = match self.need {
            Need::Mutex(at) => ("waits for a Mutex", "held by", Some(at)),
            Need::Writer { locked_at, to_read: true } => {
                ("waits to read an RwLock", "behind the writer", Some(locked_at))
            }
            Need::Writer { locked_at, .. } => ("waits to write an RwLock", "behind the writer", Some(locked_at)),
            Need::Readers => ("waits to write an RwLock", "read by", None),
            Need::WaitGroup => ("waits for a group", "which includes", None),
            Need::Join => ("waits in a join", "of", None),
            Need::Scope => ("waits for a scope", "which includes", None),
        };
        write!(f, "{} {action}", self.who)?;
        // std's `join` does not say who called it.
        if !is_our_source(self.site.file()) {
            write!(f, " at {}", self.site)?;
        }
        for holder in &self.holders {
            write!(f, "\n    {relation} {holder}")?;
            if let Some(at) = locked_at {
                write!(f, ", which locked it at {at}")?;
            }
        }
        if let Some(at) = self.spawned_at {
            write!(f, "\n    It was spawned at {at}.")?;
        }
        f.write_str(match self.fate {
            Fate::Unwinds => "\n    It unwinds.",
            Fate::Waits => "\n    It keeps waiting.",
            Fate::CannotUnwind => {
                "\n    It keeps waiting. It is under a function that cannot unwind, such as an `extern \"C\"` one."
            }
        })?;
        for frame in &self.stack {
            write!(f, "\n      {}", frame.to_string().replace('\t', "          "))?;
        }
        Ok(())
    }
}

impl fmt::Display for Deadlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.len() {
            1 => f.write_str("deadlock: a wait that only its caller could end")?,
            waits => write!(f, "deadlock: a cycle of {waits} waits")?,
        }
        for entry in self.0.iter() {
            write!(f, "\n  {entry}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Deadlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Deadlock {}

pub(super) fn all_asleep(dump: &Dump) -> String {
    format!("deadlock: all goroutines are asleep, and nothing can wake them\n\n{dump}")
}

pub(super) fn stuck_test(dump: &Dump) -> String {
    format!("deadlock: the test's goroutines are all stuck, and nothing can wake them\n\n{dump}")
}

pub(super) fn overdue_test(waited: Duration, dump: &Dump) -> String {
    format!(
        "deadlock: the test's goroutines are all stuck, and have not moved for {waited:?}. Other tests or signal \
         handlers can still run. If the test means to wait that long for one of them, give its wait a timeout.\n\n{dump}"
    )
}

pub(super) fn waiting_test(name: Option<&str>, waited: Duration, dump: &Dump) -> String {
    let name = name.unwrap_or("<unnamed>");
    format!(
        "test {name} has not moved for {waited:?}. It may be stuck, but it goes on waiting, because a plain thread or \
         another runtime could still wake it.\n\n{dump}"
    )
}
