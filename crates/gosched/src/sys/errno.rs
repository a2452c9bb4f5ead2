//! Between the kernel's way of reporting an error, a negative result, and libc's, which is -1 and `errno`.

use std::ffi::c_int;

/// Sets `errno`, and returns -1.
pub(crate) fn fail<T: From<i8>>(error: c_int) -> T {
    // SAFETY: it is the caller's own `errno`.
    unsafe { *libc::__errno_location() = error };
    T::from(-1)
}

/// Turns a raw system call's result into libc's.
#[inline]
pub(crate) fn to_libc(result: isize) -> isize {
    if (-4095..0).contains(&result) { fail(-result as c_int) } else { result }
}
