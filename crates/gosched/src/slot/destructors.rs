//! What a thread does as it exits, done for a slot.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use super::donor::{Donor, word};
use super::layout::Layout;
use super::template::{Obstacle, function};
use crate::sys::arch::thread_pointer;
use crate::sys::loader;

const KEYS: usize = 1024;
const KEYS_PER_BLOCK: usize = 32;
/// POSIX's `PTHREAD_DESTRUCTOR_ITERATIONS`: a destructor may set values again.
const ROUNDS: usize = 4;

/// An entry of glibc's table of pthread keys.
#[repr(C)]
#[derive(Clone, Copy)]
struct Key {
    /// Zero if the key was never made, and odd while it is in use.
    sequence: usize,
    destructor: Option<unsafe extern "C" fn(*mut c_void)>,
}

pub(super) struct Destructors {
    /// Runs the destructors of Rust's and C++'s thread-locals.
    thread_locals: unsafe extern "C" fn(),
    /// The address of glibc's table of keys.
    keys: usize,
    /// The control block's array of pointers to blocks of key values, all but the first of which are on the heap.
    value_blocks_offset: isize,
    tail_end: isize,
}

impl Destructors {
    pub(super) fn learn(donor: &Donor, layout: &Layout) -> Result<Destructors, Obstacle> {
        // The array's first entry points at the first block, which comes just before the array.
        let first_block_bytes = (KEYS_PER_BLOCK * 16) as isize;
        // SAFETY: the offsets are inside the donor's control block.
        let is_array = |&at: &isize| unsafe { *word(donor.tp, at) == word(donor.tp, at - first_block_bytes) as usize };
        let unknown = "glibc keeps pthread keys where we cannot find them";
        Ok(Destructors {
            // SAFETY: it takes and returns nothing.
            thread_locals: unsafe { function(c"__call_tls_dtors") }?,
            keys: find_key_table().ok_or(unknown)?,
            value_blocks_offset: (layout.tail.start + first_block_bytes..layout.tail.end)
                .step_by(8)
                .find(is_array)
                .ok_or(unknown)?,
            tail_end: layout.tail.end,
        })
    }

    /// # Safety
    /// The caller must be a slot that never runs user code again.
    pub(super) unsafe fn run(&self) {
        // SAFETY: as the caller promises. Thread-locals come before keys in glibc too.
        unsafe {
            (self.thread_locals)();
            self.free_messages();
            self.run_rounds();
        }
    }

    /// Runs destructors until none is left. The keys' come last, since a replaced `malloc` may have one of them.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub(super) unsafe fn run_rounds(&self) {
        // SAFETY: as the caller promises, and each value goes to its own key's destructor.
        unsafe {
            for _ in 0..ROUNDS {
                free_libc_state();
                (self.thread_locals)();
                if self.take_key_values(|destructor, value| destructor(value)) == 0 {
                    return;
                }
            }
            // Like glibc, we give up on values that are set again every time.
            self.take_key_values(|_, _| ());
            free_libc_state();
        }
    }

    /// Frees the blocks in which the slot at `tp` kept the values of its keys.
    ///
    /// # Safety
    /// The slot must have ended.
    pub(super) unsafe fn free_value_blocks(&self, tp: usize) {
        for block in 1..(KEYS / KEYS_PER_BLOCK) as isize {
            // SAFETY: each entry is null, or a block that only this slot used.
            unsafe { libc::free(*word(tp, self.value_blocks_offset + 8 * block) as *mut c_void) };
        }
    }

    /// Frees the buffers in which `strerror` and `strsignal` describe numbers that have no name. Since glibc 2.32 the
    /// control block points to them, so asking for a message shows where.
    unsafe fn free_messages(&self) {
        let after_keys = self.value_blocks_offset + 8 * (KEYS / KEYS_PER_BLOCK) as isize;
        let words = || (after_keys..self.tail_end).step_by(8).map(|offset| word(thread_pointer(), offset));
        // SAFETY: the words are the calling slot's own, and one that holds a message owns it.
        unsafe {
            if words().all(|word| *word <= u32::MAX as usize) {
                return;
            }
            for describe in [libc::strerror, libc::strsignal] {
                let message = describe(-1);
                if let Some(word) = words().find(|&word| *word == message as usize) {
                    libc::free(word.replace(0) as *mut c_void);
                }
            }
        }
    }

    /// Clears each of the caller's keys that has a value and a destructor, and gives those to `take`. Returns how
    /// many there were.
    unsafe fn take_key_values(&self, take: impl Fn(unsafe extern "C" fn(*mut c_void), *mut c_void)) -> usize {
        let mut taken = 0;
        // SAFETY: the table has this many entries. Keys are handed out lowest first, so the used ones come first.
        let entries = (0..KEYS).map(|key| (key as _, unsafe { (self.keys as *const Key).add(key).read_volatile() }));
        for (key, entry) in entries.take_while(|(_, entry)| entry.sequence != 0) {
            // SAFETY: glibc returns a value only if it was set under this very key, whose destructor expects it.
            unsafe {
                let value = libc::pthread_getspecific(key);
                if let Some(destructor) = entry.destructor
                    && !value.is_null()
                {
                    libc::pthread_setspecific(key, null_mut());
                    take(destructor, value);
                    taken += 1;
                }
            }
        }
        taken
    }
}

/// The start of `struct __res_state`.
#[repr(C)]
struct Resolver {
    timing: [c_int; 2],
    options: std::ffi::c_ulong,
}

unsafe extern "C" {
    safe fn __res_state() -> *mut Resolver;
    fn __res_nclose(resolver: *mut Resolver);
}

pub(super) fn resolver_address() -> usize {
    __res_state() as usize
}

/// Frees the resolver's configuration and the last `dlerror` message.
unsafe fn free_libc_state() {
    const RES_INIT: std::ffi::c_ulong = 1;
    // SAFETY: both belong to the calling slot. The first `dlerror` hands a message out, and the second frees it.
    unsafe {
        if (*__res_state()).options & RES_INIT != 0 {
            __res_nclose(__res_state());
            (*__res_state()).options = 0;
        }
        libc::dlerror();
        libc::dlerror();
    }
}

/// Finds the table by making a key and looking for its destructor, then proves it by watching the key's deletion.
fn find_key_table() -> Option<usize> {
    extern "C" fn marker(value: *mut c_void) {
        // A body that no other function shares, so that the linker cannot merge the two.
        std::hint::black_box((value, find_key_table as *const ()));
    }
    let marker = marker as unsafe extern "C" fn(*mut c_void);
    let mut key = 0;
    // Before glibc 2.34 the table is in libpthread.
    let neighbour = |library| loader::symbol_in(library, c"pthread_key_delete");
    let neighbour = neighbour(loader::LIBC).or_else(|| neighbour(loader::LIBPTHREAD))?;
    // SAFETY: no value is ever set for the key, and we read only aligned words of the library's own data.
    unsafe {
        if libc::pthread_key_create(&mut key, Some(marker)) != 0 {
            return None;
        }
        let read = |address: usize| (address as *const usize).read_volatile();
        let entry = loader::find_object(|object| {
            if !object.contains(neighbour.as_ptr() as usize) {
                return None;
            }
            let mut words =
                object.segments(libc::PF_W).flat_map(|s| (s.start.next_multiple_of(8)..s.end - 15).step_by(8));
            words.find(|&at| read(at + 8) == marker as usize && read(at) % 2 == 1).map(|at| (at, read(at)))
        });
        libc::pthread_key_delete(key);
        let (entry, sequence) = entry?;
        if read(entry) > sequence { Some(entry - key as usize * size_of::<Key>()) } else { None }
    }
}
