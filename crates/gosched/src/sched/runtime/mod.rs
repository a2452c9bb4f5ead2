//! A runtime: what users build, and the schedulers inside it.
//!
//! | File | Job |
//! |---|---|
//! | `config`, `handle`, `registry` | Its settings, what keeps it alive, and the process's list of runtimes |
//! | `drain` | Waiting until it has no goroutines |
//! | `schedulers` | Which of its schedulers a spawn goes to |
//! | `scheduler`, `procs`, `lifetime` | One scheduler, its table of Ps, and when it ends |
//! | `stop_the_world` | Gathering every P, and changing their number |
//! | `process`, `replaced_malloc` | What is done once, before the first runtime |
//!
//! On the thread back end a runtime has no scheduler, and is only its settings and counts.

pub(super) mod config;
pub(crate) mod drain;
pub(super) mod handle;
pub(crate) mod registry;

#[cfg(goroutines)]
pub(super) mod lifetime;
#[cfg(goroutines)]
pub(super) mod process;
#[cfg(goroutines)]
mod procs;
#[cfg(goroutines)]
mod replaced_malloc;
#[cfg(goroutines)]
pub(super) mod scheduler;
#[cfg(goroutines)]
pub(super) mod schedulers;
#[cfg(goroutines)]
pub(super) mod stop_the_world;

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

use super::os_thread::dedicated::{self, DedicatedCounts};
use super::{Config, G, RuntimeHandle, Schedulers, Section, StackClass, Task, is_forked, spawn_on};
use crate::slot::Template;
use crate::sys::pointer::Ref;

/// Runtimes and schedulers are numbered from one count, and a primary scheduler has its runtime's number.
static NEXT_NUMBER: AtomicU32 = AtomicU32::new(1);

pub(crate) struct Runtime {
    id: u32,
    config: Config,
    /// The number of Ps that users see. `set_procs` writes it, and so does the steward while it `follows_cpus`.
    procs: AtomicUsize,
    follows_cpus: AtomicBool,
    handles: handle::HandleCounts,
    waiters: drain::Waiters,
    pub(super) dedicated: DedicatedCounts,
    /// Empty on the thread back end.
    schedulers: OnceLock<Schedulers>,
    own: Weak<Runtime>,
}

/// Where a new goroutine is to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// In a slot, if the runtime has a scheduler.
    Shared,
    OwnThread,
}

impl Runtime {
    /// Starts a runtime. Without a template it belongs to the thread back end.
    #[doc(alias = "schedinit")]
    pub(crate) fn start(config: Config, template: Option<&'static Template>) -> io::Result<RuntimeHandle> {
        let runtime = Arc::new_cyclic(|own| Runtime {
            id: NEXT_NUMBER.fetch_add(1, Relaxed),
            procs: AtomicUsize::new(config.procs.unwrap_or_else(config::procs_for_cpus)),
            follows_cpus: AtomicBool::new(config.procs.is_none()),
            config,
            handles: handle::HandleCounts::default(),
            waiters: drain::Waiters::default(),
            dedicated: DedicatedCounts::default(),
            schedulers: OnceLock::new(),
            own: own.clone(),
        });
        let handle = runtime.handle();
        if let Some(template) = template {
            runtime.schedulers.get_or_init(|| Schedulers::new(&runtime, template)).start_primary(&runtime)?;
        }
        registry::add(runtime);
        Ok(handle)
    }

    /// The number that dumps and metrics show.
    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    #[inline]
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// None on the thread back end.
    #[inline]
    pub(super) fn schedulers(&self) -> Option<&Schedulers> {
        self.schedulers.get()
    }

    /// False on the thread back end.
    #[inline]
    pub(crate) fn has_slots(&self) -> bool {
        self.schedulers().is_some()
    }

    #[inline]
    pub(crate) fn is_simulated(&self) -> bool {
        super::sim::IS_BUILT && self.schedulers().is_some_and(Schedulers::is_simulated)
    }

    /// Whether any of its goroutines has ever been other than `Normal`.
    pub(crate) fn has_priorities(&self) -> bool {
        self.schedulers().is_some_and(Schedulers::has_priorities)
    }

    /// Starts a goroutine. Fails if that needs a thread, and none can be made.
    ///
    /// # Safety
    /// The task must be new, and stay valid until its body has ended it. The caller must be one of the runtime's
    /// goroutines, or have a handle on it.
    #[inline(always)]
    pub(crate) unsafe fn spawn(&self, task: Ref<Task>, placement: Placement) -> io::Result<()> {
        let g = G::current();
        // SAFETY: as the caller promises.
        unsafe {
            match g.scheduler() {
                // A goroutine that is not pinned has not changed its thread, so its own scheduler suits its children.
                Some(own)
                    if placement == Placement::Shared
                        && !g.is_pinned()
                        && g.runtime().is_some_and(|own| std::ptr::eq(&*own, self)) =>
                {
                    spawn_on(&Section::enter(), &own, task);
                    Ok(())
                }
                _ => self.spawn_elsewhere(task, placement),
            }
        }
    }

    /// # Safety
    /// As for [`spawn`](Self::spawn).
    #[inline(never)]
    unsafe fn spawn_elsewhere(&self, task: Ref<Task>, placement: Placement) -> io::Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match self.schedulers() {
                Some(schedulers) if placement == Placement::Shared && !is_forked() => schedulers.spawn(self, task),
                _ => dedicated::start(self, task),
            }
        }
    }

    /// The goroutines that have been spawned and have not ended. It may count one that ends meanwhile, but never
    /// misses one that lives throughout.
    #[doc(alias = "gcount")]
    pub(crate) fn goroutines(&self) -> usize {
        self.dedicated.living() + self.schedulers().map_or(0, Schedulers::goroutines)
    }

    #[inline]
    pub(crate) fn procs(&self) -> usize {
        self.procs.load(Relaxed)
    }

    /// Sets the number of Ps, which from then on no longer follows the CPUs. Returns the previous number.
    pub(crate) fn set_procs(&self, procs: usize) -> usize {
        self.follows_cpus.store(false, Relaxed);
        match self.schedulers() {
            Some(schedulers) if !is_forked() => schedulers.set_procs(self, procs),
            _ => self.procs.swap(procs, Relaxed),
        }
    }

    /// Refuses a size of stack of which not even one fits in the address space that is left.
    #[cold]
    pub(crate) fn check_room(&self, stack: StackClass) -> io::Result<()> {
        // For a thread, starting it is what finds out.
        if is_forked() || self.schedulers().is_none_or(|schedulers| schedulers.can_provide(stack)) {
            return Ok(());
        }
        let kib = stack.bytes(&self.config) >> 10;
        let message =
            format!("a stack of {kib} KiB does not fit under the limit on address space (`ulimit -v`, `ulimit -d`)");
        Err(io::Error::new(io::ErrorKind::OutOfMemory, message))
    }

    fn to_arc(&self) -> Arc<Runtime> {
        self.own.upgrade().expect("a runtime that can be borrowed is alive")
    }
}
