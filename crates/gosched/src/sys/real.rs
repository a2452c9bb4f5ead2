//! Reaching the libc functions that ours hide.
//!
//! `dlsym` takes a lock and may allocate, which a hook cannot afford in a signal handler or between `fork` and `exec`.
//! So each address is looked up as the program loads, and on first use only if another constructor gets there first.

use std::ffi::{CStr, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// libc's own definition of a function, as a pointer of the given signature. Its ABI is the one that lets
/// `pthread_cancel` through: under `panic=abort`, that is the one for which the compiler adds no check.
macro_rules! real {
    ($name:ident($($argument:ty),*) -> $result:ty) => {{
        static ADDRESS: $crate::sys::real::Address = $crate::sys::real::Address::new(concat!(stringify!($name), "\0"));
        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_LOAD: extern "C" fn() = {
            extern "C" fn look_up() {
                ADDRESS.look_up();
            }
            look_up
        };
        #[cfg(panic = "unwind")]
        type Function = unsafe extern "C-unwind" fn($($argument),*) -> $result;
        #[cfg(panic = "abort")]
        type Function = unsafe extern "C" fn($($argument),*) -> $result;
        std::mem::transmute::<*mut std::ffi::c_void, Function>(ADDRESS.get())
    }};
}
pub(crate) use real;

pub(crate) struct Address {
    address: AtomicPtr<c_void>,
    name: &'static str,
}

impl Address {
    pub(crate) const fn new(name: &'static str) -> Address {
        Address { address: AtomicPtr::new(std::ptr::null_mut()), name }
    }

    #[inline]
    pub(crate) fn get(&self) -> *mut c_void {
        let address = self.address.load(Relaxed);
        if address.is_null() { self.find() } else { address }
    }

    fn name(&self) -> &CStr {
        CStr::from_bytes_until_nul(self.name.as_bytes()).unwrap_or_default()
    }

    /// Null if this libc is too old to have it.
    pub(crate) fn look_up(&self) -> *mut c_void {
        // SAFETY: the name is terminated. Reading the error frees it, and keeps it from the application.
        let address = unsafe {
            let address = libc::dlsym(libc::RTLD_NEXT, self.name().as_ptr());
            if address.is_null() {
                libc::dlerror();
            }
            address
        };
        self.address.store(address, Relaxed);
        address
    }

    #[cold]
    fn find(&self) -> *mut c_void {
        let address = self.look_up();
        if address.is_null() {
            crate::sys::text::report(format_args!("the C library has no {:?}", self.name()));
            std::process::abort();
        }
        address
    }
}
