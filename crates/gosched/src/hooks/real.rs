//! Reaching the libc functions that ours hide.

use std::ffi::{CStr, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// libc's own definition of a function, as a pointer of the given signature. Being `C-unwind`, it lets
/// `pthread_cancel` through.
macro_rules! real {
    ($name:ident($($argument:ty),*) -> $result:ty) => {{
        static ADDRESS: $crate::hooks::real::Address = $crate::hooks::real::Address::new();
        let address = ADDRESS.get(concat!(stringify!($name), "\0"));
        std::mem::transmute::<*mut std::ffi::c_void, unsafe extern "C-unwind" fn($($argument),*) -> $result>(address)
    }};
}
pub(super) use real;

pub(super) struct Address(AtomicPtr<c_void>);

impl Address {
    pub(super) const fn new() -> Address {
        Address(AtomicPtr::new(std::ptr::null_mut()))
    }

    #[inline]
    pub(super) fn get(&self, name: &'static str) -> *mut c_void {
        let address = self.0.load(Relaxed);
        if address.is_null() { self.find(name) } else { address }
    }

    #[cold]
    fn find(&self, name: &'static str) -> *mut c_void {
        let name = CStr::from_bytes_until_nul(name.as_bytes()).unwrap_or_default();
        // SAFETY: the name is terminated.
        let address = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
        if address.is_null() {
            crate::sys::text::report(format_args!("the C library has no {name:?}"));
            std::process::abort();
        }
        self.0.store(address, Relaxed);
        address
    }
}
