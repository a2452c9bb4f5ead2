//! The allocation measurements with mimalloc.

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

fn main() -> std::process::ExitCode {
    compat_costs::main(compat_costs::allocation::MEASUREMENTS)
}
