//! Whether a panic could unwind a stack, or would abort the process at a frame that cannot unwind.
//!
//! A function's *exception table* says, for each of its calls, whether a panic there is caught, only runs destructors,
//! or is forbidden. That is not enough for an `extern "C"` function: if it has destructors to run, its table shows only
//! those, and the abort is in the code that follows them. So a function that does not catch the panic also counts as
//! unable to unwind if it calls that abort anywhere. In an optimised build this takes in a few functions that could
//! unwind, and a goroutine under one of them is then only reported.

#![forbid(unsafe_code)]

use gimli::{EndianSlice, NativeEndian, Pointer, Reader};

use super::MAX_DEPTH;
use super::memory::Memory;
use super::tables::{Bytes, Entry, Tables};
use crate::sys::arch;

/// What a panic does on reaching a frame.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Passes,
    IsCaught,
    Aborts,
}

/// What an exception table says of one call.
enum Action {
    /// The table leaves the call out, as it does one that should never unwind.
    Unlisted,
    /// It runs destructors, or nothing.
    CleansUp,
    Catches,
    Forbids,
}

/// How this build's Rust code handles panics.
struct Conventions {
    /// The routine that reads Rust's tables. Other languages have their own.
    personality: usize,
    /// The function that reports "panic in a function that cannot unwind".
    abort: Option<usize>,
}

/// A function from whose code the [`Conventions`] are read, since Rust cannot name them. It is never called.
#[inline(never)]
extern "C" fn example_function(may_panic: extern "C-unwind" fn()) {
    may_panic();
}

/// Whether a panic from the innermost of `addresses` would reach the outermost frame that catches it. An inner catch is
/// not enough, since it may resume the panic, as a scope does. What cannot be seen is taken to unwind.
pub(in crate::debug) fn can_unwind(addresses: &[usize]) -> bool {
    if addresses.is_empty() {
        return true;
    }
    let tables = Tables::current();
    let mut code = Code { memory: Memory::new() };
    let Some(conventions) = code.conventions(&tables) else { return true };
    let mut effects = Vec::new();
    for &address in addresses {
        let call = address.wrapping_sub(1);
        let Some((function, _)) = tables.entry_at(call) else {
            effects.push(Effect::Aborts);
            continue;
        };
        if function.initial_address() as usize == arch::call_on_stack as *const () as usize {
            // `grow_stack` carries a panic round the function that starts a segment.
            effects.pop();
        }
        effects.push(code.effect(&function, call, &conventions));
    }
    if addresses.len() == MAX_DEPTH {
        effects.push(Effect::IsCaught);
    }
    let outermost_catch = effects.iter().rposition(|&effect| effect == Effect::IsCaught);
    outermost_catch.is_some_and(|catch| !effects[..catch].contains(&Effect::Aborts))
}

/// Reads functions and their exception tables.
struct Code {
    memory: Memory,
}

impl Code {
    fn conventions(&mut self, tables: &Tables) -> Option<Conventions> {
        let (function, _) = tables.entry_at(std::hint::black_box(example_function as *const ()) as usize)?;
        let personality = self.follow(function.personality()?)?;
        let abort = self.callees(&function).last();
        Some(Conventions { personality, abort })
    }

    fn effect(&mut self, function: &Entry<'_>, call: usize, conventions: &Conventions) -> Effect {
        let Some(table) = function.lsda().and_then(|table| self.follow(table)) else { return Effect::Passes };
        let is_rust = function.personality().and_then(|routine| self.follow(routine)) == Some(conventions.personality);
        match self.action(table, call as u64 - function.initial_address()) {
            Some(Action::Catches) if is_rust => Effect::IsCaught,
            Some(Action::CleansUp) if !is_rust => Effect::Passes,
            // A wait's innermost calls may be unlisted, because its panic begins only after they have returned.
            Some(Action::CleansUp | Action::Unlisted) if is_rust => {
                let may_abort = self.callees(function).any(|callee| Some(callee) == conventions.abort);
                if may_abort { Effect::Aborts } else { Effect::Passes }
            }
            // C++ ends the process at `noexcept`, and Rust does if C++ swallows its panic.
            _ => Effect::Aborts,
        }
    }

    /// What a function calls. Where instructions vary in length, it also gives numbers that only look like calls.
    fn callees(&mut self, function: &Entry<'_>) -> impl Iterator<Item = usize> {
        let ends = function.initial_address() as usize + 1..=function.end_address() as usize;
        ends.filter_map(|end| arch::callee(end, |at| self.memory.read(at)))
    }

    fn follow(&mut self, pointer: Pointer) -> Option<usize> {
        match pointer {
            Pointer::Direct(address) => Some(address as usize),
            Pointer::Indirect(address) => self.memory.read(address as usize),
        }
    }

    /// Looks up the call at `offset` in a function, whose table has the layout that GCC and LLVM share. None if it
    /// cannot be read.
    fn action(&mut self, table: usize, offset: u64) -> Option<Action> {
        const HEADER_BYTES: usize = 32;
        let header_bytes = self.copy(table, HEADER_BYTES);
        let mut header = reader(&header_bytes);
        if header.read_u8().ok()? != gimli::DW_EH_PE_omit.0 {
            return None;
        }
        if header.read_u8().ok()? != gimli::DW_EH_PE_omit.0 {
            // Where the types are, which make no difference to a panic.
            header.read_uleb128().ok()?;
        }
        let encoding = gimli::DwEhPe(header.read_u8().ok()?);
        let sites_length = header.read_uleb128().ok()? as usize;
        let sites_start = table + header_bytes.len() - header.len();
        let sites_bytes = self.copy(sites_start, sites_length);
        let mut sites = reader(&sites_bytes);
        while !sites.is_empty() {
            let start = read_offset(&mut sites, encoding)?;
            let length = read_offset(&mut sites, encoding)?;
            let _landing_pad = read_offset(&mut sites, encoding)?;
            let first_record = sites.read_uleb128().ok()? as usize;
            if (start..start + length).contains(&offset) {
                return match first_record {
                    0 => Some(Action::CleansUp),
                    _ => self.first_decisive_action(sites_start + sites_length + first_record - 1),
                };
            }
        }
        Some(Action::Unlisted)
    }

    /// Follows a chain of records. Each is a number that gives its kind, and then the distance to the next.
    fn first_decisive_action(&mut self, mut record: usize) -> Option<Action> {
        const RECORD_BYTES: usize = 20;
        loop {
            let bytes = self.copy(record, RECORD_BYTES);
            let mut fields = reader(&bytes);
            let kind = fields.read_sleb128().ok()?;
            let link = record + bytes.len() - fields.len();
            match (kind, fields.read_sleb128().ok()?) {
                (1.., _) => return Some(Action::Catches),
                (..0, _) => return Some(Action::Forbids),
                (0, 0) => return Some(Action::CleansUp),
                (0, distance) => record = link.wrapping_add_signed(distance as isize),
            }
        }
    }

    /// As many of these bytes as can be read.
    fn copy(&mut self, start: usize, length: usize) -> Vec<u8> {
        const WORD: usize = size_of::<usize>();
        let byte = |address: usize| Some(self.memory.read(address - address % WORD)?.to_ne_bytes()[address % WORD]);
        (start..start.saturating_add(length)).map_while(byte).collect()
    }
}

fn reader(bytes: &[u8]) -> Bytes<'_> {
    EndianSlice::new(bytes, NativeEndian)
}

fn read_offset(sites: &mut Bytes<'_>, encoding: gimli::DwEhPe) -> Option<u64> {
    match encoding {
        gimli::DW_EH_PE_uleb128 => sites.read_uleb128().ok(),
        gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => sites.read_u32().ok().map(u64::from),
        _ => None,
    }
}
