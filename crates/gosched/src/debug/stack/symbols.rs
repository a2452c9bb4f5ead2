//! Naming the addresses of a stack, and leaving out the frames that every goroutine has.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use backtrace::SymbolName;

use super::{INFERRED, MAX_DEPTH};
use crate::sched::{Lock, Section};
#[cfg(goroutines)]
use crate::sys::loader::generation;

/// The modules in which a goroutine's own code begins.
const BODIES: [&str; 2] = ["goroutine/packet", "adoption/thread"];

/// One call on a stack. An inlined call is a frame too, if the build has debug information.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    address: usize,
    function: Option<Arc<str>>,
    file: Option<Arc<str>>,
    line: Option<u32>,
    /// Whether it was inlined into the next frame, and so has the same address.
    pub(in crate::debug) is_inlined: bool,
}

impl Frame {
    pub(super) fn new(address: usize, name: Option<SymbolName<'_>>, file: Option<&str>, line: Option<u32>) -> Frame {
        let function = name.map(|name| without_arguments(&format!("{name:#}")).into());
        Frame { address, function, file: file.map(Arc::from), line, is_inlined: false }
    }

    /// An address within the instruction that the frame is at.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The function's name, unless the binary has been stripped.
    pub fn function(&self) -> Option<&str> {
        self.function.as_deref()
    }

    /// The source file, if the build has debug information.
    pub fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    /// The line in that file.
    pub fn line(&self) -> Option<u32> {
        self.line
    }

    /// Stands where frames are missing, and says why.
    pub(in crate::debug) fn note(text: &str) -> Frame {
        Frame { function: Some(format!("({text})").into()), ..Frame::new(0, None, None, None) }
    }

    /// The function's name, or else its address.
    pub(in crate::debug) fn label(&self) -> String {
        self.function().map_or_else(|| format!("{:#x}", self.address), str::to_owned)
    }

    /// Whether it is where a lock of std's or `parking_lot`'s waits. A futex may as well be a condition variable's or a
    /// channel's, and only its callers tell which.
    pub(in crate::debug) fn is_a_locks_wait(&self) -> bool {
        const LOCKERS: [&str; 7] = [
            "lock_contended",
            "read_contended",
            "write_contended",
            "lock_slow",
            "lock_shared_slow",
            "lock_exclusive_slow",
            "lock_upgradable_slow",
        ];
        self.last_name().is_some_and(|name| LOCKERS.contains(&name))
    }

    /// The function's name without its path.
    pub(in crate::debug) fn last_name(&self) -> Option<&str> {
        self.function()?.rsplit("::").next()
    }

    /// Whether it is neither ours nor the standard library's.
    pub(in crate::debug) fn is_the_programs(&self) -> bool {
        !self.is_library() && !self.is_in(&[""])
    }

    /// Whether it belongs to one of our `modules`. Line tables alone give a file but only the last part of a name.
    fn is_in(&self, modules: &[&str]) -> bool {
        let by_name = self.function().and_then(|name| name.trim_start_matches('<').strip_prefix("gosched::"));
        let by_file = self.file().and_then(|file| Some(file.split_once(our_sources())?.1));
        by_file.or(by_name).is_some_and(|path| modules.iter().any(|module| path.replace("::", "/").starts_with(module)))
    }

    /// Whether it is the standard library's, or libc's start of a thread.
    fn is_library(&self) -> bool {
        const PREFIXES: [&str; 8] =
            ["std::", "core::", "alloc::", "__rust_", "start_thread", "clone", "__clone", "__GI_"];
        self.file().is_some_and(|file| file.contains("/library/") && file.contains("rust"))
            || self.function().is_none_or(|name| PREFIXES.iter().any(|p| name.trim_start_matches('<').starts_with(p)))
    }
}

/// The function, and on a second line its place if that is known.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label())?;
        if let Some(file) = self.file()
            && let Some(line) = self.line
        {
            write!(f, "\n\t{file}:{line}")?;
        }
        Ok(())
    }
}

fn our_sources() -> &'static str {
    &file!()[..file!().len() - "debug/stack/symbols.rs".len()]
}

pub(in crate::debug) fn is_our_source(file: &str) -> bool {
    file.starts_with(our_sources())
}

/// The names that the last [`Symbols`] found. They hold until a library is loaded or unloaded.
static KNOWN: Lock<Option<Known>> = Lock::new(None);

/// Returns the old value, so that it is freed outside the lock and the section.
fn exchange_known(new: Option<Known>) -> Option<Known> {
    let section = Section::enter();
    let mut known = KNOWN.lock(&section);
    std::mem::replace(&mut *known, new)
}

#[derive(Default)]
struct Known {
    generation: (u64, u64),
    frames: HashMap<usize, Vec<Frame>>,
    /// Made when first needed.
    #[cfg(goroutines)]
    lookup: Option<super::lookup::Lookup>,
}

/// No stack is walked in such a build, so no name is ever kept.
#[cfg(not(goroutines))]
fn generation() -> (u64, u64) {
    (0, 0)
}

/// Names addresses, each only once.
pub(in crate::debug) struct Symbols(Known);

impl Default for Symbols {
    fn default() -> Symbols {
        let generation = generation();
        match exchange_known(None) {
            Some(known) if known.generation == generation => Symbols(known),
            _ => Symbols(Known { generation, ..Known::default() }),
        }
    }
}

impl Drop for Symbols {
    fn drop(&mut self) {
        let known = std::mem::take(&mut self.0);
        exchange_known(Some(known));
    }
}

impl Symbols {
    /// The frames at one address of a stack, innermost first. There is at least one.
    fn resolve(&mut self, address: usize) -> &[Frame] {
        self.0.frames.entry(address).or_insert_with(|| {
            #[cfg(goroutines)]
            let look_up = || self.0.lookup.get_or_insert_with(super::lookup::Lookup::new).frames(address);
            #[cfg(not(goroutines))]
            let look_up = || look_up_by_path(address);
            // Reading debug information recurses, and the caller may be a goroutine with a small stack.
            let mut frames = crate::grow_stack(512 << 10, 2 << 20, look_up);
            let outermost = frames.pop().unwrap_or_else(|| Frame::new(address.wrapping_sub(1), None, None, None));
            for frame in &mut frames {
                frame.is_inlined = true;
            }
            frames.push(outermost);
            frames
        })
    }

    /// The function that an instruction is in, leaving aside any that were inlined into it.
    #[cfg(all(feature = "inspect", goroutines))]
    pub(in crate::debug) fn function_at(&mut self, instruction: usize) -> Option<String> {
        let address = instruction.wrapping_add(1);
        let function = self.resolve(address).last()?.function().map(str::to_owned);
        // A client of the debug server may ask for any number of addresses.
        self.0.frames.remove(&address);
        function
    }

    /// The frames of a stack, without those that start a goroutine.
    pub(in crate::debug) fn frames(&mut self, addresses: &[usize]) -> Vec<Frame> {
        if let Some(addresses) = addresses.strip_suffix(&[INFERRED]) {
            let mut frames = self.frames(addresses);
            frames.push(Frame::note("this stack is a guess, because the process is not dumpable"));
            return frames;
        }
        let mut frames = Vec::new();
        for &address in addresses {
            frames.extend_from_slice(self.resolve(address));
        }
        if addresses.len() == MAX_DEPTH {
            frames.push(Frame::note("outer frames left out"));
        } else if let Some(start) = frames.iter().rposition(|frame| frame.is_in(&BODIES)) {
            let is_startup = |frame: &Frame| frame.is_library() || frame.is_in(&BODIES) || frame.is_in(&["sched/"]);
            // Without debug information, the goroutine's closure may have been inlined into what starts it.
            let is_closure = |frame: &Frame| frame.file.is_none() && frame.is_in(&["goroutine/packet"]);
            let outermost = frames[..start].iter().rposition(|frame| !is_startup(frame));
            let last = if is_closure(&frames[start]) { start } else { outermost.unwrap_or(start) };
            frames.truncate(last + 1);
        }
        frames
    }

    /// The frames of a stack that is suspended inside the runtime, without the runtime's own frames.
    pub(in crate::debug) fn frames_at_rest(&mut self, addresses: &[usize]) -> Vec<Frame> {
        let mut frames = self.frames(addresses);
        let is_internal =
            |frame: &Frame| frame.is_in(&["sched/", "slot/", "sys/", "debug/", "waitgraph/", "sync/raw_"]);
        let is_neutral = |frame: &Frame| frame.is_library() || frame.is_in(&["goroutine/stack"]);
        let inner = frames.iter().take_while(|frame| is_internal(frame) || is_neutral(frame)).count();
        // The outermost frame always stays.
        let inner = inner.min(frames.len().saturating_sub(1));
        if let Some(last_hidden) = frames[..inner].iter().rposition(is_internal) {
            frames.drain(..=last_hidden);
        }
        // Of a hook, only the outermost frame is of interest, which names the call.
        let ours = frames.iter().take_while(|frame| frame.is_in(&[""]) || frame.is_library()).count();
        if let Some(hook) = frames[..ours].iter().rposition(|frame| frame.is_in(&["hooks/"])) {
            frames.drain(..hook);
        }
        frames
    }
}

/// The frames at the instruction before `address`, by the file that is now at its object's path.
pub(super) fn look_up_by_path(address: usize) -> Vec<Frame> {
    let mut frames = Vec::new();
    backtrace::resolve(address as *mut _, |symbol| {
        let file = symbol.filename().map(|file| file.to_string_lossy());
        frames.push(Frame::new(address.wrapping_sub(1), symbol.name(), file.as_deref(), symbol.lineno()));
    });
    frames
}

/// Line tables alone call an inlined function by its last name and its generic arguments, which can fill a screen.
fn without_arguments(name: &str) -> &str {
    match name.split_once('<') {
        Some((start, _)) if !start.is_empty() && !start.contains("::") => start,
        _ => name,
    }
}
