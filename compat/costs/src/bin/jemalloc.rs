//! The allocation measurements with jemalloc.

use tikv_jemallocator::Jemalloc;

#[global_allocator]
static ALLOCATOR: Jemalloc = Jemalloc;

fn main() -> std::process::ExitCode {
    compat_costs::main(compat_costs::allocation::MEASUREMENTS)
}
