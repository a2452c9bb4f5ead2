//! Collecting stacks from where nothing may be allocated or waited for: signal handlers, and inside the runtime.
//!
//! A sampler has a few *desks*, each with a walker, a stack to run it on and room for its results. Whoever has a
//! sample takes any desk that is free. The sampler's owner empties them from time to time.

use std::ffi::{c_int, c_void};
use std::io;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::time::Duration;

use super::MAX_DEPTH;
use super::Walker;
use crate::sched::{G, Task};
use crate::slot::Segment;
use crate::sys::arch::Registers;
use crate::sys::signal::{self, Chain, Mask};
use crate::sys::spin::{Backoff, SpinLock};
use crate::sys::text::Line;
use crate::sys::thread::{CpuTimer, Tid};

/// How many samplers there may be at once.
pub(in crate::debug) const MAX_SAMPLERS: usize = 16;

const DESK_STACK_BYTES: usize = 128 << 10;
const SAMPLES_PER_DESK: usize = 2048;

/// A goroutine's name is cut to one less.
const NAME_BYTES: usize = 129;

static SIGPROF: Chain = Chain::new();

static POSTS: [Post; MAX_SAMPLERS] = [const {
    Post { taken: AtomicBool::new(false), office: AtomicPtr::new(std::ptr::null_mut()), visitors: AtomicUsize::new(0) }
}; _];

/// Where a sampler is found by those who may outlive it.
struct Post {
    taken: AtomicBool,
    office: AtomicPtr<Office>,
    visitors: AtomicUsize,
}

/// What a sampler shares with those who bring it samples.
struct Office {
    desks: Box<[SpinLock<Desk>]>,
    lost: AtomicU64,
}

struct Desk {
    walker: Walker,
    stack: Segment,
    tray: Tray,
}

struct Tray {
    /// Each with the end of its addresses.
    samples: Vec<(Sample, usize)>,
    addresses: Vec<usize>,
}

/// All about a sample but its stack.
#[cfg_attr(not(feature = "inspect"), expect(dead_code, reason = "dumps need only the id"))]
pub(in crate::debug) struct Sample {
    /// The id and the spawn site of the goroutine, if there is one.
    pub(in crate::debug) goroutine: Option<(u64, &'static Location<'static>)>,
    pub(in crate::debug) name: Option<Line<NAME_BYTES>>,
    pub(in crate::debug) reason: Option<&'static str>,
    /// How many events it stands for, and their total length.
    pub(in crate::debug) count: u64,
    pub(in crate::debug) duration: Duration,
}

impl Sample {
    pub(in crate::debug) fn new(task: Option<&Task>, count: u64, duration: Duration) -> Sample {
        let name = task.and_then(Task::name).map(|name| Line::new(format_args!("{name}")));
        Sample { goroutine: task.map(|task| (task.id(), task.site)), name, reason: None, count, duration }
    }
}

impl Tray {
    fn new() -> Tray {
        Tray { samples: Vec::with_capacity(SAMPLES_PER_DESK), addresses: Vec::with_capacity(32 * SAMPLES_PER_DESK) }
    }

    fn has_room(&self) -> bool {
        self.samples.len() < self.samples.capacity() && self.addresses.len() + MAX_DEPTH <= self.addresses.capacity()
    }
}

impl Office {
    fn record(&self, take: impl FnOnce(&mut Walker) -> Option<(Sample, &[usize])>) {
        let Some(mut desk) = self.desks.iter().filter_map(SpinLock::try_lock).find(|desk| desk.tray.has_room()) else {
            self.lost.fetch_add(1, Relaxed);
            return;
        };
        let Desk { walker, stack, tray } = &mut *desk;
        let _ = stack.run(|_| {
            if let Some((sample, addresses)) = take(walker) {
                tray.addresses.extend_from_slice(addresses);
                tray.samples.push((sample, tray.addresses.len()));
            }
        });
    }
}

/// A place to which samples can be brought.
pub(in crate::debug) struct Sampler {
    index: usize,
    office: Arc<Office>,
    spare: Tray,
}

impl Sampler {
    /// `desks` is how many samples it can take at the same moment.
    pub(in crate::debug) fn new(desks: usize) -> io::Result<Sampler> {
        let desk = |_| Ok(Desk { walker: Walker::new(), stack: Segment::new(DESK_STACK_BYTES)?, tray: Tray::new() });
        let desks = (0..desks).map(|index| desk(index).map(SpinLock::new)).collect::<io::Result<_>>()?;
        let office = Arc::new(Office { desks, lost: AtomicU64::new(0) });
        // Pairs with the release in `drop`.
        let Some(index) = POSTS.iter().position(|post| !post.taken.swap(true, SeqCst)) else {
            let message = format!("{MAX_SAMPLERS} profiles are being taken already, which is the limit");
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
        };
        POSTS[index].office.store(Arc::as_ptr(&office).cast_mut(), SeqCst);
        Ok(Sampler { index, office, spare: Tray::new() })
    }

    /// A number below [`MAX_SAMPLERS`] that no other living sampler has.
    #[cfg(feature = "inspect")]
    pub(in crate::debug) fn index(&self) -> usize {
        self.index
    }

    /// Runs `take` on a desk's stack, and brings its sample to the sampler with this index, if there is one. It never
    /// waits. A goroutine must not be preemptible meanwhile.
    pub(in crate::debug) fn record(index: usize, take: impl FnOnce(&mut Walker) -> Option<(Sample, &[usize])>) {
        let post = &POSTS[index];
        // These two pair with those in `drop`: either it sees the visitor, or we see that the office has gone.
        post.visitors.fetch_add(1, SeqCst);
        // SAFETY: an office is not freed while it has visitors.
        if let Some(office) = unsafe { post.office.load(SeqCst).as_ref() } {
            office.record(take);
        }
        post.visitors.fetch_sub(1, SeqCst);
    }

    /// Samples a thread whenever it has used another `period` of CPU time, rounded up to the kernel's tick. Each
    /// sample counts the periods since the last.
    pub(in crate::debug) fn watch(&self, tid: Tid, period: Duration) -> Option<Timer> {
        // SAFETY: the handler takes no lock, allocates nothing, and reads only what is its thread's own or checked.
        unsafe { SIGPROF.install(libc::SIGPROF, on_signal, libc::SA_RESTART | libc::SA_ONSTACK) };
        let timer = CpuTimer::new(tid, libc::SIGPROF, tag(self.index))?;
        timer.repeat(period);
        Some(Timer(timer))
    }

    /// Takes the samples that have been brought. Returns how many were lost for want of a desk with room.
    pub(in crate::debug) fn drain(&mut self, mut visit: impl FnMut(Sample, &[usize])) -> u64 {
        for desk in &self.office.desks {
            crate::sched::as_thread(|| std::mem::swap(&mut desk.lock().tray, &mut self.spare));
            let mut start = 0;
            for (sample, end) in self.spare.samples.drain(..) {
                visit(sample, &self.spare.addresses[std::mem::replace(&mut start, end)..end]);
            }
            self.spare.addresses.clear();
        }
        self.office.lost.swap(0, Relaxed)
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        let post = &POSTS[self.index];
        // These two pair with those in `record`.
        post.office.store(std::ptr::null_mut(), SeqCst);
        let mut backoff = Backoff::default();
        while post.visitors.load(SeqCst) > 0 {
            backoff.wait();
        }
        // Pairs with the swap in `new`.
        post.taken.store(false, Release);
    }
}

/// Has one thread sampled until it is dropped.
pub(in crate::debug) struct Timer(CpuTimer);

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.delete();
    }
}

/// The value of a sampler's signals, which tells them from the application's.
fn tag(index: usize) -> usize {
    &raw const POSTS[index] as usize
}

unsafe extern "C" fn on_signal(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes these to a handler.
    let (expiry, interrupted) = unsafe { (CpuTimer::expiry(&*info), &*context.cast()) };
    let ours = |(value, periods)| Some(((0..MAX_SAMPLERS).find(|&index| tag(index) == value)?, periods));
    let Some((sampler, periods)) = expiry.and_then(ours) else {
        // SAFETY: they are our own arguments.
        if !unsafe { SIGPROF.forward(number, info, context) } && SIGPROF.has_default_behind() {
            signal::act_by_default(number);
        }
        return;
    };
    // Once we have left the alternate stack, another signal would be delivered on top of our frames there.
    Mask::ALL.apply();
    Sampler::record(sampler, |walker| {
        let (g, registers) = (G::current(), Registers::interrupted(interrupted));
        // Both timers expire at the kernel's tick, and then our signal lands on a handler that has used no time.
        let at_same_tick = crate::sched::preempt::is_entering_handler(registers.pc);
        // SAFETY: it is our own stack, and stands still until we return.
        let walk = unsafe { walker.walk(registers, g.stack()) };
        let addresses = if at_same_tick { walk.interrupted } else { walk.addresses };
        Some((Sample::new(g.task().as_deref(), periods, Duration::ZERO), addresses))
    });
}
