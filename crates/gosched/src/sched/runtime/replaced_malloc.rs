//! Keeping a goroutine on its thread while it is inside a `malloc` that a shared library has put in place of glibc's.
//!
//! The scheduler allocates. So it must never run, or wait for, a goroutine that has stopped with the allocator's lock
//! held. A library's own code is never preempted, but our hooks are the executable's code, and they park. Two changes to
//! the process's imports keep an allocator clear of them:
//!
//! - The allocator, and the libraries that it is linked to, get libc's own functions in place of our hooks. That holds
//!   whoever calls it and by whichever entry, such as `operator new` or a thread's destructor.
//! - The executable, and the libraries that it is linked to, call the allocator [`as_thread`]. That holds however the
//!   allocator reaches the executable's code, such as by `dlsym` or a callback.
//!
//! With glibc's `malloc`, nothing is changed.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::sched::as_thread;
use crate::sys::imports::{Loaded, Redirection};
use crate::sys::loader;

/// None of these takes more than three arguments, and all of them fit a register.
type Function = unsafe extern "C" fn(usize, usize, usize) -> usize;

const FUNCTIONS: [(&CStr, Function); 10] = [
    (c"malloc", call_as_thread::<0>),
    (c"free", call_as_thread::<1>),
    (c"calloc", call_as_thread::<2>),
    (c"realloc", call_as_thread::<3>),
    (c"reallocarray", call_as_thread::<4>),
    (c"posix_memalign", call_as_thread::<5>),
    (c"aligned_alloc", call_as_thread::<6>),
    (c"memalign", call_as_thread::<7>),
    (c"valloc", call_as_thread::<8>),
    (c"malloc_usable_size", call_as_thread::<9>),
];

/// The allocator's own address for each of [`FUNCTIONS`].
static ORIGINALS: [AtomicUsize; FUNCTIONS.len()] = [const { AtomicUsize::new(0) }; _];

unsafe extern "C" fn call_as_thread<const INDEX: usize>(a: usize, b: usize, c: usize) -> usize {
    let original = loop {
        // A thread that was already running may see the redirection a moment before this address.
        match ORIGINALS[INDEX].load(Relaxed) {
            0 => std::hint::spin_loop(),
            address => break address,
        }
    };
    // SAFETY: the arguments are the caller's. A function that takes fewer ignores the other registers.
    as_thread(|| unsafe { std::mem::transmute::<usize, Function>(original)(a, b, c) })
}

/// Call it once, before there is any goroutine.
pub(super) fn install() {
    let Some(malloc) = loader::symbol_after_executable(c"malloc") else { return };
    if Some(malloc) == loader::symbol_in(loader::LIBC, c"malloc") {
        return;
    }
    let allocator = Loaded::containing(malloc.as_ptr() as usize);
    let executable = Loaded::containing(install as *const () as usize);
    if let (Some(allocator), Some(executable)) = (allocator, executable) {
        bypass_hooks(allocator);
        wrap_calls(executable);
    }
}

fn bypass_hooks(allocator: Loaded) {
    let executable = loader::executable_code();
    for library in allocator.with_libraries() {
        let needs = library.needs();
        let mut redirections = Vec::new();
        for (name, hook) in needs.iter().filter(|(_, address)| executable.contains(address)) {
            // Before glibc 2.34 some are in libpthread.
            let is_glibcs =
                [loader::LIBC, loader::LIBPTHREAD].iter().any(|part| loader::symbol_in(part, name).is_some());
            // An executable that defines `malloc` must get every call of it.
            let allocates = FUNCTIONS.iter().any(|(function, _)| *function == name.as_c_str());
            if is_glibcs
                && !allocates
                && let Some(real) = loader::symbol_after_executable(name)
            {
                redirections.push(Redirection { name, from: *hook, to: real.as_ptr() as usize });
            }
        }
        // SAFETY: a hook behaves as the function that it hides.
        unsafe { library.redirect(&redirections) };
    }
}

fn wrap_calls(executable: Loaded) {
    let mut redirections = Vec::new();
    for ((name, wrapper), original) in FUNCTIONS.into_iter().zip(&ORIGINALS) {
        // They differ where the executable has a definition of its own, or a stub that would lead back to the wrapper.
        if let Some(address) = loader::symbol(name)
            && Some(address) == loader::symbol_after_executable(name)
        {
            original.store(address.as_ptr() as usize, Relaxed);
            redirections.push(Redirection { name, from: address.as_ptr() as usize, to: wrapper as usize });
        }
    }
    for object in executable.with_libraries() {
        // SAFETY: each wrapper calls the function that it stands in for.
        unsafe { object.redirect(&redirections) };
    }
}
