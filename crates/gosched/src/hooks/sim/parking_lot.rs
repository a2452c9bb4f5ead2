//! Keeping what the rest of the process does with parking_lot out of a simulation.
//!
//! All its locks share one table, in which each bucket has a lock and, up to version 0.12, a timer. From libc the calls
//! that those make look like any others, so we tell them by the functions on the stack.

use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol, ReadCache};

use crate::sched::{as_thread, sim};
use crate::sys::loader;

/// How far above a hook those functions can be, in a build that inlines nothing.
const MAX_FRAMES: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::hooks) enum Step {
    /// Waiting for a bucket, which no goroutine of the caller's simulation holds at a scheduling point.
    LockingBucket,
    /// Reading the clock, to see whether a bucket's timer says to hand a lock over.
    Unlocking,
}

impl Step {
    /// Both of Rust's manglings keep the words of a path as they are.
    fn of_function(name: &str) -> Option<Step> {
        let has = |word| name.contains(word);
        match has("parking_lot") && has("_slow") {
            true if has("WordLock") => Some(Step::LockingBucket),
            true if has("unlock_") => Some(Step::Unlocking),
            _ => None,
        }
    }
}

static FUNCTIONS: OnceLock<Vec<(Step, Range<usize>)>> = OnceLock::new();

/// Looks for the functions in the executable's symbols. Call it before a simulation.
pub(crate) fn find_parking_lot() {
    let find = || {
        let (file, base) = (
            ReadCache::new(File::open("/proc/self/exe").ok()?),
            loader::find_object(|executable| Some(executable.base()))?,
        );
        let elf = ElfFile64::<NativeEndian, _>::parse(&file).ok()?;
        let functions = elf.symbols().filter_map(|symbol| {
            let start = base + symbol.address() as usize;
            Some((Step::of_function(symbol.name().ok()?)?, start..start + symbol.size() as usize))
        });
        Some(functions.collect())
    };
    FUNCTIONS.get_or_init(|| find().unwrap_or_default());
}

/// Whether the caller is a simulated goroutine in that step.
pub(in crate::hooks) fn is_in(step: Step) -> bool {
    let functions = || FUNCTIONS.get().into_iter().flatten().filter(move |(its_step, _)| *its_step == step);
    if sim::current().is_none() || functions().next().is_none() {
        return false;
    }
    let (mut frames, mut found) = (0..MAX_FRAMES, false);
    let visit = |frame: &backtrace::Frame| {
        found = functions().any(|(_, code)| code.contains(&(frame.ip() as usize)));
        !found && frames.next().is_some()
    };
    // SAFETY: on Linux this is `_Unwind_Backtrace`, which any number of threads may be in.
    as_thread(|| unsafe { backtrace::trace_unsynchronized(visit) });
    found
}
