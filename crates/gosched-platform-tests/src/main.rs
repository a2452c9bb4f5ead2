//! Runs the tour as a program.

mod tour;

#[global_allocator]
static ALLOCATOR: gosched::PerThread<std::alloc::System> = gosched::PerThread::new(std::alloc::System);

#[gosched::main]
fn main() {
    tour::run();
}
