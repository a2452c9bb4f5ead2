//! The macros of `gosched`. Use them through that crate.

mod entry;
mod select;

use proc_macro::TokenStream;

/// Runs the body of `main` as the main goroutine.
///
/// The function may return anything that a plain `main` may. `#[gosched::main(procs = N)]` sets the number of
/// goroutines that run at once.
#[proc_macro_attribute]
pub fn main(arguments: TokenStream, item: TokenStream) -> TokenStream {
    entry::expand(entry::Kind::Main, arguments.into(), item.into()).into()
}

/// Makes a test whose body runs as a goroutine, on a runtime of its own.
///
/// It may return a `Result`, or be marked `#[should_panic]`. `#[gosched::test(procs = N)]` sets the number of
/// goroutines that run at once.
///
/// The test also fails if one of its goroutines panics and nobody joins it, and with a dump if they are all stuck.
///
/// With the feature `sim`, `#[gosched::test(sim)]` runs it as a simulation under each of 1,000 seeds, as
/// `gosched::sim::explore` does. `#[gosched::test(sim, seeds = N)]` sets how many.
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
