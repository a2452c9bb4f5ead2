//! Guards: the pages below a stack that turn an overflow into a fault.
//!
//! A page that cannot be touched is usually a mapping of its own, and a process may have only some 65,000 mappings. So
//! there are several kinds of guard, and each chunk of slots gets the first that can be had:
//!
//! | Kind | What it is | Needs | Mappings for each slot |
//! |---|---|---|---|
//! | Mark | An entry in the page tables | Linux 6.13 | None |
//! | Write protection | The same, set by `userfaultfd` | No seccomp filter | None |
//! | Gap | Addresses with nothing mapped | A chunk far from all other mappings | One |
//! | Moving | A mapping that allows no access | Nothing | Two, while it has the guard |
//!
//! Write protection takes longer to set up than a gap, and does not stop reads, so it begins only once there are many
//! gaps. The last two kinds share an allowance of mappings, in `ledger`.

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use super::GuardChoice;
use super::ledger::{self, Place};
use crate::sys::memory::{self, Mapping};
use crate::sys::userfault;

/// Large enough that C code, which may not probe its frames page by page, does not step over it.
pub(crate) const GUARD_BYTES: usize = 64 << 10;

/// The kind of guard that a chunk is made for. A slot for which that fails gets a moving one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Mark,
    WriteProtection,
    Gap,
    Moving,
}

/// It is `Best` only if marks work.
static CHOICE: OnceLock<GuardChoice> = OnceLock::new();

/// Must be called before there is any slot. Only the first call has any effect.
pub(crate) fn choose_guards(choice: GuardChoice) {
    let lacks_marks = || choice == GuardChoice::Best && !memory::guard_marks_work();
    CHOICE.get_or_init(|| if lacks_marks() { GuardChoice::NoMarks } else { choice });
}

/// Whether an overflow can raise SIGBUS, as write protection does, and not only SIGSEGV.
pub(crate) fn guards_may_raise_sigbus() -> bool {
    matches!(CHOICE.get(), Some(GuardChoice::NoMarks | GuardChoice::WriteProtection))
}

/// Maps a chunk, whose slots are the last `bytes` of the mapping.
pub(super) fn map_chunk(bytes: usize) -> io::Result<(Mapping, Kind)> {
    let wants_write_protection = match CHOICE.get().expect("guards are chosen before there is any slot") {
        GuardChoice::Best => return Ok((Mapping::new(bytes)?, Kind::Mark)),
        GuardChoice::NoMarks => ledger::has_many_gaps(),
        GuardChoice::WriteProtection => true,
        GuardChoice::Gaps => false,
        GuardChoice::Moving => return Ok((Mapping::new(bytes)?, Kind::Moving)),
    };
    // With a page of ours below the first gap, no other mapping can end in that.
    let (mapping, kind) = match Mapping::secluded(memory::page_size() + bytes) {
        Some(mapping) => (mapping, Kind::Gap),
        None => (Mapping::new(bytes)?, Kind::Moving),
    };
    let is_protectable = (wants_write_protection || kind == Kind::Moving && guards_may_raise_sigbus())
        && userfault::with(|descriptor| descriptor.register(mapping.range())).is_ok();
    Ok((mapping, if is_protectable { Kind::WriteProtection } else { kind }))
}

/// Gives a new slot its lasting guard, or notes that it needs a moving one before it runs.
///
/// # Safety
/// The slot must be built and not yet in use, and must go through [`ledger::forget`] before its memory goes.
pub(super) unsafe fn install(place: Place, kind: Kind) {
    // SAFETY: as the caller promises, so the guard holds nothing. Marking fails on locked memory.
    let is_guarded = unsafe {
        match kind {
            Kind::Mark => memory::mark_guard(place.guard()).is_ok(),
            Kind::WriteProtection => userfault::with(|descriptor| descriptor.protect(place.guard())).is_ok(),
            Kind::Gap => ledger::try_cut_gap(place),
            Kind::Moving => false,
        }
    };
    if !is_guarded {
        place.fiber().occupancy.set_unguarded(true);
    }
}

/// Makes part of a chunk as it was when it was mapped, giving back its pages, its guards and the page tables that serve
/// nothing else. After a failure it must not be used.
///
/// # Safety
/// The range must be whole slots that are out of use.
pub(super) unsafe fn clear(range: Range<usize>, kind: Kind) -> io::Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
        if kind != Kind::WriteProtection {
            return memory::remap(range.clone()).inspect_err(|_| _ = memory::discard(range));
        }
        // A range that could not be registered again would stay a mapping of its own, so then the page tables stay.
        userfault::with(|descriptor| memory::remap(range.clone()).and_then(|()| descriptor.register(range.clone())))
            .or_else(|_| memory::discard(range))
    }
}

/// In the child of a `fork`, which inherits no write protection, guards the one slot that can still run.
///
/// # Safety
/// `guard` must be the guard of a slot.
pub(super) unsafe fn restore_after_fork(guard: Range<usize>) {
    if guards_may_raise_sigbus() {
        // SAFETY: as the caller promises. It fails for a gap, which the child does inherit.
        let _ = unsafe { memory::protect(guard, true) };
    }
}
