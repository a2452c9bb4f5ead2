//! The allocation measurements with the system allocator.

fn main() -> std::process::ExitCode {
    compat_costs::main(compat_costs::allocation::MEASUREMENTS)
}
