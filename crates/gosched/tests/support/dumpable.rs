//! Giving up what a service gives up when it leaves root.

pub const NOBODY: u32 = 65534;

/// Afterwards the private files of `/proc/self` belong to root, and we are not root.
pub fn stop_being_dumpable() {
    // SAFETY: the calls touch no memory.
    unsafe {
        assert!(libc::geteuid() != 0 || libc::setuid(NOBODY) == 0);
        assert_eq!(libc::prctl(libc::PR_SET_DUMPABLE, 0), 0);
    }
}
