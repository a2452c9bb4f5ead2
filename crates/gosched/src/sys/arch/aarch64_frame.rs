//! Returning from a signal on another thread than the one that took it. Here Linux gives a thread whatever state a
//! frame asks for, so there is nothing to do.

pub(crate) fn study_signal_frames() {}

/// # Safety
/// As on x86-64.
pub(crate) unsafe fn make_frame_movable(_: &mut libc::ucontext_t) -> Result<(), super::ImmovableFrame> {
    Ok(())
}
