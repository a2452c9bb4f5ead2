//! The allocation measurements with mimalloc in `PerThread`.

use gosched::PerThread;
use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: PerThread<MiMalloc> = PerThread::new(MiMalloc);

fn main() -> std::process::ExitCode {
    compat_costs::main(compat_costs::allocation::MEASUREMENTS)
}
