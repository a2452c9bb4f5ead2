//! The allocation measurements with jemalloc in `PerThread`.

use gosched::PerThread;
use tikv_jemallocator::Jemalloc;

#[global_allocator]
static ALLOCATOR: PerThread<Jemalloc> = PerThread::new(Jemalloc);

fn main() -> std::process::ExitCode {
    compat_costs::main(compat_costs::allocation::MEASUREMENTS)
}
