//! Randomness, as a simulation's goroutines get it from libc. Everyone else gets libc's own.

use std::ffi::{c_int, c_uint, c_void};

use crate::sched::sim;
use crate::sys::errno::to_libc;
use crate::sys::raw;
use crate::sys::real::real;

/// Whether the seed is to fill `buffer`. The real call reports a null one.
fn is_seeded(buffer: *mut c_void) -> bool {
    sim::is_active() && !buffer.is_null()
}

/// # Safety
/// `buffer` must have space for `len` bytes.
unsafe fn fill_from_seed(buffer: *mut c_void, len: usize) {
    // SAFETY: as the caller promises. Zeroing it first makes it a valid slice.
    sim::draw_entropy(|random| unsafe {
        buffer.write_bytes(0, len);
        random.fill(std::slice::from_raw_parts_mut(buffer.cast(), len));
    });
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn getrandom(buffer: *mut c_void, len: usize, flags: c_uint) -> isize {
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        if !is_seeded(buffer) {
            return real!(getrandom(*mut c_void, usize, c_uint) -> isize)(buffer, len, flags);
        }
        fill_from_seed(buffer, len);
    }
    len as isize
}

/// Where `syscall(SYS_getrandom, ..)` comes.
pub(crate) unsafe extern "C" fn getrandom_by_number(buffer: *mut c_void, len: usize, flags: c_uint) -> isize {
    // SAFETY: the arguments are the caller's, as the kernel takes them.
    unsafe {
        if !is_seeded(buffer) {
            return to_libc(raw::syscall(libc::SYS_getrandom, [buffer as usize, len, flags as usize]));
        }
        fill_from_seed(buffer, len);
    }
    len as isize
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getentropy(buffer: *mut c_void, len: usize) -> c_int {
    const LONGEST: usize = 256;
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        if len > LONGEST || !is_seeded(buffer) {
            return real!(getentropy(*mut c_void, usize) -> c_int)(buffer, len);
        }
        fill_from_seed(buffer, len);
    }
    0
}
