//! `#[main]` and `#[test]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, ItemFn, Result, ReturnType, Type, parse_quote};

use crate::options::Options;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Main,
    Test,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Kind::Main => "`#[gosched::main]`",
            Kind::Test => "`#[gosched::test]`",
        }
    }
}

pub(crate) fn expand(kind: Kind, arguments: TokenStream, item: TokenStream) -> TokenStream {
    // The item stays beside an error, so that it causes no others.
    try_expand(kind, arguments, item.clone()).unwrap_or_else(|error| {
        let error = error.into_compile_error();
        quote!(#error #item)
    })
}

fn try_expand(kind: Kind, arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let options = Options::parse(kind, arguments)?;
    let mut function = match syn::parse2(item)? {
        syn::Item::Fn(function) => function,
        other => return Err(Error::new_spanned(other, format!("{} goes on a function", kind.name()))),
    };
    check(kind, &function)?;

    // The body keeps its signature as an inner function, so `?`, `!` and `impl Termination` mean what they did.
    let attributes = std::mem::take(&mut function.attrs);
    let visibility = std::mem::replace(&mut function.vis, syn::Visibility::Inherited);
    let (inner, outer): (Vec<_>, Vec<_>) =
        attributes.into_iter().partition(|attribute| matches!(attribute.style, syn::AttrStyle::Inner(_)));
    function.attrs = inner;
    let name = &function.sig.ident;
    let (test, run) = match kind {
        Kind::Main => (None, quote!(main)),
        Kind::Test => (Some(quote!(#[::core::prelude::v1::test])), quote!(test)),
    };
    let (run, setting) = match options {
        Options::Simulation { seeds, twice } => (quote!(sim::__test), quote!((#seeds, #twice))),
        Options::Runtime { builder, adopts_threads: true } => (quote!(__private::main_adopting_threads), builder),
        Options::Runtime { builder, adopts_threads: false } => (quote!(__private::#run), builder),
    };
    let call = quote_spanned!(function.sig.output.span()=> ::gosched::#run(#setting, #name));

    // `#[should_panic]` accepts only a function that returns `()`.
    let (output, call): (ReturnType, _) = if kind == Kind::Test && returns_unit(&function) {
        (ReturnType::Default, quote!(let _ = #call;))
    } else {
        (parse_quote!(-> ::std::process::ExitCode), call)
    };
    let function = function.to_token_stream();
    Ok(quote!(#test #(#outer)* #visibility fn #name() #output { #function #call }))
}

fn returns_unit(function: &ItemFn) -> bool {
    match &function.sig.output {
        ReturnType::Default => true,
        ReturnType::Type(_, output) => matches!(&**output, Type::Tuple(tuple) if tuple.elems.is_empty()),
    }
}

fn check(kind: Kind, function: &ItemFn) -> Result<()> {
    let name = kind.name();
    let signature = &function.sig;
    let refuse = |tokens: &dyn ToTokens, why: &str| Err(Error::new_spanned(tokens, format!("a {name} function {why}")));
    if let Some(keyword) = &signature.asyncness {
        refuse(keyword, "is not `async`: goroutines just block, and `gosched::block_on` waits for a future")
    } else if !signature.inputs.is_empty() {
        refuse(&signature.inputs, "takes no arguments")
    } else if !signature.generics.params.is_empty() {
        refuse(&signature.generics, "cannot be generic")
    } else if let Some(test) = function.attrs.iter().find(|attribute| attribute.path().is_ident("test")) {
        refuse(test, "needs no `#[test]`")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Kind, try_expand};

    #[test]
    fn bad_input_gets_an_error_that_names_the_cause() {
        for (arguments, item, cause) in [
            ("procs = 0", "fn main() {}", "at least 1"),
            ("procs = -1", "fn main() {}", "at least 1"),
            ("procs = \"2\"", "fn main() {}", "whole number"),
            ("procs", "fn main() {}", "needs a value"),
            ("procs = 1, procs = 2", "fn main() {}", "given twice"),
            ("threads = 2", "fn main() {}", "there are `procs`, `stack_size`"),
            ("stack_size = \"64k\"", "fn main() {}", "as in `stack_size = 64 << 10`"),
            ("max_threads = 0", "fn main() {}", "at least 1"),
            ("time_slice = 5", "fn main() {}", "must be a `Duration`"),
            ("time_slice = 5ms", "fn main() {}", "must be a `Duration`"),
            ("on_panic = \"exit\"", "fn main() {}", "`OnPanic::Ignore` or `OnPanic::Abort`"),
            ("on_deadlock = true", "fn main() {}", "`OnDeadlock::Unwind` or"),
            ("on_panic", "fn main() {}", "needs a value"),
            ("", "async fn main() {}", "is not `async`"),
            ("", "fn main(count: u8) {}", "takes no arguments"),
            ("", "fn main<T>() {}", "cannot be generic"),
            ("", "#[test] fn main() {}", "needs no `#[test]`"),
            ("", "struct Main;", "goes on a function"),
        ] {
            for kind in [Kind::Main, Kind::Test] {
                let error = try_expand(kind, arguments.parse().unwrap(), item.parse().unwrap()).unwrap_err();
                assert!(error.to_string().contains(cause), "({arguments}) {item}: {error}");
            }
        }
    }

    #[test]
    fn options_that_suit_only_one_macro_are_checked() {
        for (kind, arguments, cause) in [
            (Kind::Main, "sim", "is only for `#[gosched::test]`"),
            (Kind::Test, "adopt_threads", "is only for `#[gosched::main]`"),
            (Kind::Main, "adopt_threads = false", "takes no value"),
            (Kind::Test, "sim, procs = 2", "has no place"),
            (Kind::Test, "seeds = 5", "needs `sim`"),
            (Kind::Test, "twice", "needs `sim`"),
            (Kind::Test, "sim, twice = true", "takes no value"),
            (Kind::Test, "sim, seeds = 0", "at least 1"),
            (Kind::Test, "sim, sim", "given twice"),
        ] {
            let error = try_expand(kind, arguments.parse().unwrap(), "fn f() {}".parse().unwrap()).unwrap_err();
            assert!(error.to_string().contains(cause), "({arguments}): {error}");
        }
    }
}
