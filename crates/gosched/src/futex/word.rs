//! The address of a futex word.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;

use crate::sys::raw;

/// A futex word, which may be unmapped. Copying, comparing and hashing it touch no memory.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Word(usize);

/// What the kernel found when it compared a word with a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    Different,
    /// The word is no longer mapped.
    Unreadable,
}

impl Word {
    /// None for an address that the kernel would refuse.
    #[inline]
    pub(crate) fn new(address: usize) -> Option<Word> {
        (address != 0 && address.is_multiple_of(4)).then_some(Word(address))
    }

    /// The word whose [`address`](Self::address) was kept as a number.
    #[inline]
    pub(super) fn from_stored(address: usize) -> Word {
        Word(address)
    }

    #[inline]
    pub(crate) fn address(self) -> usize {
        self.0
    }

    /// # Safety
    /// The word must be mapped for as long as the reference is used.
    #[inline]
    pub(crate) unsafe fn get<'a>(self) -> &'a AtomicU32 {
        // SAFETY: `new` checked the alignment, and the caller promises the rest.
        unsafe { AtomicU32::from_ptr(self.0 as *mut u32) }
    }

    #[inline]
    pub(super) fn hash(self) -> u64 {
        let mixed = (self.0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ mixed >> 32
    }

    /// Has the kernel compare the word with `value`, by a requeue of nobody.
    pub(super) fn compare_in_kernel(self, value: u32) -> Comparison {
        let operation = (libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG) as usize;
        // SAFETY: the kernel checks the address, and with counts of zero the call changes nothing.
        match unsafe { raw::syscall(libc::SYS_futex, [self.0, operation, 0, 0, self.0, value as usize]) } {
            0.. => Comparison::Equal,
            error if -error as c_int == libc::EAGAIN => Comparison::Different,
            _ => Comparison::Unreadable,
        }
    }

    /// False for a word that is no longer mapped.
    pub(super) fn holds(self, value: u32) -> bool {
        self.compare_in_kernel(value) == Comparison::Equal
    }
}
