//! The change and the test that `FUTEX_WAKE_OP` encodes in one number.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

/// What came of the test of the word's old value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Test {
    Passed,
    Failed,
    /// The change or the test is not one that the kernel has.
    Unknown,
}

/// Changes the word, and tests its old value. As in the kernel, an unknown test does not prevent the change.
pub(crate) fn apply(word: &AtomicU32, encoded: u32) -> Test {
    let mut operand = signed_12_bits(encoded >> 12) as u32;
    if encoded >> 28 & libc::FUTEX_OP_OPARG_SHIFT as u32 != 0 {
        operand = 1 << (operand & 31);
    }
    let old = match (encoded >> 28 & 7) as c_int {
        libc::FUTEX_OP_SET => word.swap(operand, SeqCst),
        libc::FUTEX_OP_ADD => word.fetch_add(operand, SeqCst),
        libc::FUTEX_OP_OR => word.fetch_or(operand, SeqCst),
        libc::FUTEX_OP_ANDN => word.fetch_and(!operand, SeqCst),
        libc::FUTEX_OP_XOR => word.fetch_xor(operand, SeqCst),
        _ => return Test::Unknown,
    } as i32;
    let comparand = signed_12_bits(encoded);
    let passed = match (encoded >> 24 & 15) as c_int {
        libc::FUTEX_OP_CMP_EQ => old == comparand,
        libc::FUTEX_OP_CMP_NE => old != comparand,
        libc::FUTEX_OP_CMP_LT => old < comparand,
        libc::FUTEX_OP_CMP_LE => old <= comparand,
        libc::FUTEX_OP_CMP_GT => old > comparand,
        libc::FUTEX_OP_CMP_GE => old >= comparand,
        _ => return Test::Unknown,
    };
    if passed { Test::Passed } else { Test::Failed }
}

fn signed_12_bits(bits: u32) -> i32 {
    (bits << 20) as i32 >> 20
}
