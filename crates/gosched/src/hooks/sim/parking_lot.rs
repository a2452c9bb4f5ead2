//! Keeping what the rest of the process does with parking_lot out of a simulation. This file has all that we assume
//! about that crate.
//!
//! All its locks share one table, in which each bucket has a lock and, up to version 0.12, a timer. From libc the calls
//! that those make look like any others, so we tell them by the functions on the stack. Where those functions cannot be
//! found, a seed would not replay. So then a run fails as soon as one of its goroutines waits as parking_lot does.

use std::ffi::c_int;
use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol, ReadCache};

use super::escape;
use crate::sched::as_thread;
use crate::sched::sim::{self, Escape};
use crate::sys::loader;

/// How far above a hook those functions can be, in a build that inlines nothing.
const MAX_FRAMES: usize = 20;

/// What a goroutine may be doing to the shared table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Waiting for a bucket, which no goroutine of the caller's simulation holds at a scheduling point.
    LockingBucket,
    /// Reading the clock, to see whether a bucket's timer says to hand a lock over.
    Unlocking,
}

// Both of Rust's manglings keep the words of a path as they are.
impl Step {
    /// The step that the function of this name takes.
    fn taken_by(name: &str) -> Option<Step> {
        if !name.contains("parking_lot") || !name.contains("_slow") {
            None
        } else if name.contains("WordLock") {
            Some(Step::LockingBucket)
        } else if name.contains("unlock_") {
            Some(Step::Unlocking)
        } else {
            None
        }
    }

    /// A step that any program with a symbol of this name must have a function for.
    fn implied_by(name: &str) -> Option<Step> {
        if name.contains("parking_lot_core") {
            Some(Step::LockingBucket)
        } else if name.contains("parking_lot") && (name.contains("raw_mutex") || name.contains("raw_rwlock")) {
            Some(Step::Unlocking)
        } else {
            None
        }
    }
}

/// What the executable's symbols say of parking_lot.
#[derive(Default)]
struct Findings {
    functions: Vec<(Step, Range<usize>)>,
    /// Why the functions are not all there, as the end of a sentence.
    problem: Option<&'static str>,
}

/// Set by the first thread to start a simulation.
static FINDINGS: OnceLock<Findings> = OnceLock::new();

impl Findings {
    /// None if the executable cannot be read.
    fn read() -> Option<Findings> {
        let file = ReadCache::new(File::open("/proc/self/exe").ok()?);
        let elf = ElfFile64::<NativeEndian, _>::parse(&file).ok()?;
        let base = loader::find_object(|executable| Some(executable.base()))?;
        let symbols = elf.symbols().filter_map(|symbol| {
            let start = base + symbol.address() as usize;
            Some((symbol.name().ok()?, start..start + symbol.size() as usize))
        });
        Some(Findings::among(symbols))
    }

    fn among<'a>(symbols: impl Iterator<Item = (&'a str, Range<usize>)>) -> Findings {
        let mut findings = Findings::default();
        let mut implied = Vec::new();
        let mut has_rust_symbols = false;
        for (name, code) in symbols {
            has_rust_symbols = has_rust_symbols || name.contains("gosched");
            implied.extend(Step::implied_by(name));
            if let Some(step) = Step::taken_by(name) {
                findings.functions.push((step, code));
            }
        }
        if !has_rust_symbols {
            findings.problem = Some("the executable has no symbols. Do not strip it");
        } else if !implied.iter().all(|&step| findings.knows(step)) {
            findings.problem = Some("they are inlined or renamed. Build without LTO, or use parking_lot 0.12 or 0.13");
        }
        findings
    }

    fn knows(&self, step: Step) -> bool {
        self.functions.iter().any(|(its_step, _)| *its_step == step)
    }

    fn is_taking(&self, step: Step, address: usize) -> bool {
        self.functions.iter().any(|(its_step, code)| *its_step == step && code.contains(&address))
    }
}

/// Looks for the functions in the executable's symbols. Call it before a simulation.
pub(crate) fn find_parking_lot() {
    let unreadable = || Findings { functions: Vec::new(), problem: Some("/proc/self/exe cannot be read") };
    FINDINGS.get_or_init(|| Findings::read().unwrap_or_else(unreadable));
}

/// Fails the run of a goroutine whose futex wait looks like parking_lot's, if the functions were not found. std's waits
/// have another command.
pub(super) fn check_wait(command: c_int, expected: u32) {
    const PARKED: u32 = 1;
    if command == libc::FUTEX_WAIT
        && expected == PARKED
        && let Some(problem) = FINDINGS.get().and_then(|findings| findings.problem)
    {
        escape::attempt(Escape::ParkingLot(problem));
    }
}

/// Whether the caller is a simulated goroutine in that step.
pub(super) fn is_in(step: Step) -> bool {
    if !sim::is_active() {
        return false;
    }
    let Some(findings) = FINDINGS.get().filter(|findings| findings.knows(step)) else { return false };
    let mut frames = 0;
    let mut found = false;
    let visit = |frame: &backtrace::Frame| {
        found = findings.is_taking(step, frame.ip() as usize);
        frames += 1;
        !found && frames <= MAX_FRAMES
    };
    // SAFETY: on Linux this is `_Unwind_Backtrace`, which any number of threads may be in.
    as_thread(|| unsafe { backtrace::trace_unsynchronized(visit) });
    found
}

#[cfg(test)]
mod tests {
    use super::Findings;

    fn problem(names: &[&str]) -> Option<&'static str> {
        Findings::among(names.iter().chain(&["gosched::go"]).map(|&name| (name, 0..1))).problem
    }

    #[test]
    fn a_function_that_has_been_renamed_is_a_problem() {
        let bucket = "parking_lot_core::word_lock::WordLock::lock_slow";
        assert_eq!(problem(&[]), None);
        assert_eq!(problem(&[bucket]), None);
        assert_eq!(problem(&[bucket, "parking_lot::raw_mutex::RawMutex::unlock_slow"]), None);
        assert!(problem(&["parking_lot_core::word_lock::WordLock::lock_contended"]).is_some());
        assert!(problem(&[bucket, "parking_lot::raw_mutex::RawMutex::release"]).is_some());
    }
}
