//! The unwind tables of the executable and its libraries, and the rule that they give for an address.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Register, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection,
};

use crate::sched::{Lock, Section};
use crate::sys::arch::{DWARF_VENDOR, Registers};
use crate::sys::loader::{self, Object};

pub(super) type Bytes<'a> = EndianSlice<'a, NativeEndian>;

/// What the tables hold about one function.
pub(super) type Entry<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

const ADDRESS_BYTES: u8 = size_of::<usize>() as u8;

/// How to get from a frame to its caller's.
#[derive(Clone)]
pub(super) struct Rule {
    /// The caller's stack pointer.
    pub(super) frame_address: CfaRule<usize>,
    /// How to restore each of [`Registers::FOLLOWED`]. None leaves the register as it is.
    pub(super) followed: [Option<RegisterRule<usize>>; Registers::FOLLOWED.len()],
    /// Whether this is the frame that a signal handler returns to.
    pub(super) is_signal: bool,
    pub(super) function: usize,
    pub(super) function_end: usize,
    module: usize,
}

impl Rule {
    /// Whether the stack properly ends here.
    pub(super) fn is_outermost(&self) -> bool {
        self.followed[0] == Some(RegisterRule::Undefined)
    }
}

struct Module {
    code: Range<usize>,
    bases: BaseAddresses,
    /// `.eh_frame_hdr` and `.eh_frame`. A library's are copies, because it may be unloaded while we walk.
    index: Cow<'static, [u8]>,
    frames: Cow<'static, [u8]>,
}

/// The tables of the objects that were loaded at one moment.
pub(super) struct Tables {
    generation: (u64, u64),
    modules: Vec<Module>,
}

impl Tables {
    pub(super) fn current() -> Arc<Tables> {
        static LATEST: Lock<Option<Arc<Tables>>> = Lock::new(None);
        let generation = loader::generation();
        let section = Section::enter();
        let latest = LATEST.lock(&section);
        if let Some(tables) = &*latest
            && tables.generation == generation
        {
            return tables.clone();
        }
        drop(latest);
        drop(section);

        let executable = loader::executable_code();
        let mut modules = Vec::new();
        loader::for_each_object(|object| modules.extend(Module::of(&object, object.contains(executable.start))));
        let tables = Arc::new(Tables { generation, modules });
        let section = Section::enter();
        let mut latest = LATEST.lock(&section);
        // The old tables are freed after the lock and the section have been left.
        let _outdated = latest.replace(tables.clone());
        drop(latest);
        drop(section);
        tables
    }

    /// The entry for the function at `address`, and the index of its module.
    pub(super) fn entry_at(&self, address: usize) -> Option<(Entry<'_>, usize)> {
        let at = self.modules.iter().position(|module| module.code.contains(&address))?;
        let Module { bases, index, .. } = &self.modules[at];
        let frames = self.modules[at].frames();
        let index = EhFrameHdr::new(index, NativeEndian).parse(bases, ADDRESS_BYTES).ok()?;
        let entry = index.table()?.fde_for_address(&frames, bases, address as u64, EhFrame::cie_from_offset).ok()?;
        Some((entry, at))
    }

    pub(super) fn rule_at(&self, address: usize, context: &mut UnwindContext<usize>) -> Option<Rule> {
        let (entry, at) = self.entry_at(address)?;
        let bases = &self.modules[at].bases;
        let frames = self.modules[at].frames();
        let row = entry.unwind_info_for_address(&frames, bases, context, address as u64).ok()?;
        Some(Rule {
            frame_address: row.cfa().clone(),
            followed: Registers::FOLLOWED.map(|number| row.register(Register(number))),
            is_signal: entry.is_signal_trampoline(),
            function: entry.initial_address() as usize,
            function_end: entry.end_address() as usize,
            module: at,
        })
    }

    /// The code of one of a rule's expressions.
    pub(super) fn expression(&self, rule: &Rule, expression: UnwindExpression<usize>) -> Option<Bytes<'_>> {
        expression.get(&self.modules[rule.module].frames()).ok().map(|expression| expression.0)
    }
}

impl Module {
    fn of(object: &Object<'_>, stays_loaded: bool) -> Option<Module> {
        let keep = |bytes: &[u8]| {
            if stays_loaded {
                // SAFETY: the loader keeps it for ever.
                Cow::Borrowed(unsafe { &*std::ptr::from_ref(bytes) })
            } else {
                Cow::Owned(bytes.to_vec())
            }
        };
        let (index, frames) = object.unwind_tables()?;
        let bases =
            BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64).set_eh_frame(frames.as_ptr() as u64);
        Some(Module { code: object.code()?, bases, index: keep(index), frames: keep(frames) })
    }

    fn frames(&self) -> EhFrame<Bytes<'_>> {
        let mut frames = EhFrame::new(&self.frames, NativeEndian);
        frames.set_vendor(DWARF_VENDOR);
        frames
    }
}
