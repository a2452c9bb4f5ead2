//! Collecting stacks from where nothing may be allocated or waited for: signal handlers, and inside the runtime.
//!
//! A sampler has a few *recorders*, each with a walker, a stack to run it on and a buffer for its results. Whoever has
//! a sample locks any recorder that is free. The sampler's owner empties the buffers from time to time.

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
use crate::sys::thread::{ThreadTimer, Tid};

/// How many samplers there may be at once.
pub(in crate::debug) const MAX_SAMPLERS: usize = 16;

const RECORDER_STACK_BYTES: usize = 128 << 10;
const SAMPLES_PER_BUFFER: usize = 2048;

/// Room for 128 bytes of a goroutine's name, and a terminator.
const NAME_BYTES: usize = 129;

static SIGPROF: Chain = Chain::new();

static REGISTRATIONS: [Registration; MAX_SAMPLERS] = [const {
    Registration {
        taken: AtomicBool::new(false),
        shared: AtomicPtr::new(std::ptr::null_mut()),
        users: AtomicUsize::new(0),
    }
}; _];

/// Where a sampler is found by code that may outlive it, such as the handler of a late signal.
struct Registration {
    /// Set by the sampler that takes this entry, and cleared when that is dropped.
    taken: AtomicBool,
    /// Written by the sampler that has the entry. Null if there is none.
    shared: AtomicPtr<Shared>,
    /// How many calls of [`Sampler::record`] may be using `shared`. Each counts itself.
    users: AtomicUsize,
}

/// What a sampler shares with the threads that record samples.
struct Shared {
    recorders: Box<[SpinLock<Recorder>]>,
    /// How many samples found no free recorder with room. Their threads add to it, and `drain` resets it.
    lost: AtomicU64,
}

struct Recorder {
    walker: Walker,
    stack: Segment,
    buffer: Buffer,
}

struct Buffer {
    /// Each sample, with the index in `addresses` at which its stack ends.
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
    /// A sample of the calling goroutine or thread. Safe in a signal handler.
    pub(in crate::debug) fn of_caller(count: u64, duration: Duration) -> Sample {
        G::with_own_task(|task| Sample::new(Some(task), count, duration))
            .unwrap_or_else(|| Sample::new(None, count, duration))
    }
}

impl Buffer {
    fn new() -> Buffer {
        Buffer {
            samples: Vec::with_capacity(SAMPLES_PER_BUFFER),
            addresses: Vec::with_capacity(32 * SAMPLES_PER_BUFFER),
        }
    }

    fn has_room(&self) -> bool {
        self.samples.len() < self.samples.capacity() && self.addresses.len() + MAX_DEPTH <= self.addresses.capacity()
    }
}

impl Shared {
    fn record(&self, take: impl FnOnce(&mut Walker) -> Option<(Sample, &[usize])>) {
        let Some(mut recorder) =
            self.recorders.iter().filter_map(SpinLock::try_lock).find(|recorder| recorder.buffer.has_room())
        else {
            self.lost.fetch_add(1, Relaxed);
            return;
        };
        let Recorder { walker, stack, buffer } = &mut *recorder;
        let _ = stack.run(|_| {
            if let Some((sample, addresses)) = take(walker) {
                buffer.addresses.extend_from_slice(addresses);
                buffer.samples.push((sample, buffer.addresses.len()));
            }
        });
    }
}

/// Collects samples that any thread records.
pub(in crate::debug) struct Sampler {
    index: usize,
    shared: Arc<Shared>,
    spare: Buffer,
}

impl Sampler {
    /// Makes a sampler that can take `count` samples at the same moment.
    pub(in crate::debug) fn new(count: usize) -> io::Result<Sampler> {
        let mut recorders = Vec::new();
        for _ in 0..count {
            let stack = Segment::new(RECORDER_STACK_BYTES)?;
            recorders.push(SpinLock::new(Recorder { walker: Walker::new(), stack, buffer: Buffer::new() }));
        }
        let shared = Arc::new(Shared { recorders: recorders.into(), lost: AtomicU64::new(0) });
        // Pairs with the release in `drop`.
        let Some(index) = REGISTRATIONS.iter().position(|registration| !registration.taken.swap(true, SeqCst)) else {
            let message = format!("{MAX_SAMPLERS} profiles are being taken already, which is the limit");
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
        };
        REGISTRATIONS[index].shared.store(Arc::as_ptr(&shared).cast_mut(), SeqCst);
        Ok(Sampler { index, shared, spare: Buffer::new() })
    }

    /// A number below [`MAX_SAMPLERS`] that no other living sampler has.
    #[cfg(feature = "inspect")]
    pub(in crate::debug) fn index(&self) -> usize {
        self.index
    }

    /// Runs `take` on a recorder's stack, and gives its sample to the sampler with this index, if there is one. It
    /// never waits. A goroutine must not be preemptible meanwhile.
    pub(in crate::debug) fn record(index: usize, take: impl FnOnce(&mut Walker) -> Option<(Sample, &[usize])>) {
        let registration = &REGISTRATIONS[index];
        // These two pair with those in `drop`: either it sees this user, or we see the null pointer.
        registration.users.fetch_add(1, SeqCst);
        // SAFETY: `drop` does not free it while it has users.
        if let Some(shared) = unsafe { registration.shared.load(SeqCst).as_ref() } {
            shared.record(take);
        }
        registration.users.fetch_sub(1, SeqCst);
    }

    /// Samples a thread whenever it has used another `period` of CPU time, rounded up to the kernel's tick. Each
    /// sample counts the periods since the last.
    pub(in crate::debug) fn sample_thread(&self, tid: Tid, period: Duration) -> Option<Timer> {
        // SAFETY: the handler takes no lock, allocates nothing, and reads only what is its thread's own or checked.
        unsafe { SIGPROF.install(libc::SIGPROF, on_signal, libc::SA_RESTART | libc::SA_ONSTACK) };
        let timer = ThreadTimer::in_cpu_time(tid, libc::SIGPROF, tag(self.index))?;
        timer.repeat(period);
        Some(Timer(timer))
    }

    /// Takes the samples that have been recorded. Returns how many were lost for want of a recorder with room.
    pub(in crate::debug) fn drain(&mut self, mut visit: impl FnMut(Sample, &[usize])) -> u64 {
        for recorder in &self.shared.recorders {
            crate::sched::as_thread(|| {
                let mut recorder = recorder.lock();
                std::mem::swap(&mut recorder.buffer, &mut self.spare);
            });
            let mut start = 0;
            for (sample, end) in self.spare.samples.drain(..) {
                visit(sample, &self.spare.addresses[start..end]);
                start = end;
            }
            self.spare.addresses.clear();
        }
        self.shared.lost.swap(0, Relaxed)
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        let registration = &REGISTRATIONS[self.index];
        // These two pair with those in `record`.
        registration.shared.store(std::ptr::null_mut(), SeqCst);
        let mut backoff = Backoff::default();
        while registration.users.load(SeqCst) > 0 {
            backoff.wait();
        }
        // Pairs with the swap in `new`.
        registration.taken.store(false, Release);
    }
}

/// Has one thread sampled until it is dropped.
pub(in crate::debug) struct Timer(ThreadTimer);

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.delete();
    }
}

/// The value of a sampler's signals, which tells them from the application's.
fn tag(index: usize) -> usize {
    &raw const REGISTRATIONS[index] as usize
}

unsafe extern "C" fn on_signal(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes this to a handler.
    let expiry = ThreadTimer::expiry(unsafe { &*info });
    // SAFETY: the kernel passes this to a handler.
    let interrupted = unsafe { &*context.cast() };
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
        let g = G::current();
        let registers = Registers::interrupted(interrupted);
        // Both timers expire at the kernel's tick, and then our signal lands on a handler that has used no time.
        let at_same_tick = crate::sched::preempt::is_entering_handler(registers.pc);
        // SAFETY: it is our own stack, and stands still until we return.
        let walk = unsafe { walker.walk(registers, g.stack()) };
        let addresses = if at_same_tick { walk.interrupted } else { walk.addresses };
        Some((Sample::of_caller(periods, Duration::ZERO), addresses))
    });
}
