//! Returning from a signal on another thread than the one that took it.
//!
//! Linux gives a thread room for AMX's tiles only once it has used them, and from then on writes larger signal frames
//! for it. A thread that is asked to restore a frame larger than its own restores only the SSE registers, and silently
//! clears the rest. Every thread accepts a frame of the usual size.

use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::ImmovableFrame;

/// The state components that a thread gets only on first use: the tiles' contents.
const ON_DEMAND: u64 = 1 << 18;

const START_MAGIC: u32 = 0x4650_5853;
const END_MAGIC: u32 = 0x4650_5845;

/// The size of the state without those components. Zero where the processor has no `xsave`.
static USUAL_BYTES: AtomicU32 = AtomicU32::new(0);

/// The start of the floating-point state in a signal frame, as `<asm/sigcontext.h>` gives it.
#[repr(C)]
struct State {
    legacy: [u8; 464],
    magic: u32,
    bytes_with_end_magic: u32,
    components: u64,
    bytes: u32,
    padding: [u32; 7],
    /// The components that are not in their initial state. It exists only if the magic is right.
    in_use: u64,
}

/// Learns the usual size of a frame. Call it once, before any signal whose frame is to move.
pub(crate) fn study_signal_frames() {
    const LEGACY_AND_HEADER_BYTES: u32 = 576;
    if !is_x86_feature_detected!("xsave") {
        return;
    }
    // SAFETY: the processor has `xsave`, and with it this register and this leaf.
    let bytes = unsafe {
        let usual = _xgetbv(0) & !ON_DEMAND;
        let components = (2..64).filter(|index| usual >> index & 1 != 0).map(|index| __cpuid_count(0xd, index));
        components.map(|component| component.ebx + component.eax).fold(LEGACY_AND_HEADER_BYTES, u32::max)
    };
    USUAL_BYTES.store(bytes, Relaxed);
}

/// Makes a frame one that any thread can restore. Fails while tiles are in use.
///
/// # Safety
/// `context` must be the one that the kernel gave the calling handler.
pub(crate) unsafe fn make_frame_movable(context: &mut libc::ucontext_t) -> Result<(), ImmovableFrame> {
    let state = context.uc_mcontext.fpregs.cast::<State>();
    let usual_bytes = USUAL_BYTES.load(Relaxed);
    // SAFETY: the state has the size that it says, and the new end magic goes inside it, on a component that is unused.
    unsafe {
        if state.is_null() || (*state).magic != START_MAGIC || usual_bytes == 0 || (*state).bytes <= usual_bytes {
            return Ok(());
        }
        if (*state).in_use & ON_DEMAND != 0 {
            return Err(ImmovableFrame);
        }
        (*state).components &= !ON_DEMAND;
        (*state).bytes = usual_bytes;
        (*state).bytes_with_end_magic = usual_bytes + size_of_val(&END_MAGIC) as u32;
        state.byte_add(usual_bytes as usize).cast::<u32>().write_unaligned(END_MAGIC);
    }
    Ok(())
}
