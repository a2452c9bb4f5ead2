//! What differs between processors.

mod x86_64;
mod x86_64_registers;

pub(crate) use x86_64::*;
pub(crate) use x86_64_registers::*;
