//! The macros of `gosched`. Use them through that crate.

#![forbid(unsafe_code)]

mod entry;
mod options;
mod select;

use proc_macro::TokenStream;

/// Runs the body of `main` as the main goroutine.
///
/// The function may return anything that a plain `main` may. Options configure the default runtime. Each is named after
/// a method of `gosched::RuntimeBuilder`, and takes any expression that the method takes.
///
/// | Option | Sets |
/// |---|---|
/// | `procs = 4` | How many goroutines run at once |
/// | `stack_size = 64 << 10` | The size of each goroutine's stack, in bytes |
/// | `time_slice = Duration::from_millis(2)` | How long a goroutine may run while others wait |
/// | `max_threads = 100` | The most OS threads that may run goroutines |
/// | `on_deadlock = OnDeadlock::Abort` | What happens to goroutines that wait for each other |
/// | `on_panic = OnPanic::Abort` | What happens when a panic ends a goroutine |
///
/// The option `adopt_threads` takes no value. It makes the program's threads goroutines, as `gosched::adopt_threads` does.
///
/// A policy may also be named alone, as in `on_panic = Abort` or `on_panic = "abort"`.
///
/// The program ends with a message and status 2 if a value is out of bounds, or if there are options and the default
/// runtime has already started with other settings.
#[proc_macro_attribute]
pub fn main(arguments: TokenStream, item: TokenStream) -> TokenStream {
    entry::expand(entry::Kind::Main, arguments.into(), item.into()).into()
}

/// Makes a test whose body runs as a goroutine, on a runtime of its own.
///
/// It may return a `Result`, or be marked `#[should_panic]`. It takes the options of
/// [`#[gosched::main]`](macro@main), as in `#[gosched::test(procs = 1)]`.
///
/// The test also fails if one of its goroutines panics and nobody joins it, and with a dump if they are all stuck.
///
/// With the feature `sim`, `#[gosched::test(sim)]` runs it as a simulation under each of 1,000 seeds, as
/// `gosched::sim::explore` does. `#[gosched::test(sim, seeds = N)]` sets how many, and `twice` runs each seed twice
/// to check that the test is deterministic.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    entry::expand(entry::Kind::Test, arguments.into(), item.into()).into()
}

/// Expands `select!` and `select_biased!`, which put the crate's path and the order before the arms.
#[doc(hidden)]
#[proc_macro]
pub fn select(input: TokenStream) -> TokenStream {
    syn::parse::<select::Select>(input).map_or_else(syn::Error::into_compile_error, |select| select.expand()).into()
}
