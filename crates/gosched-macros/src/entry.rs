//! `#[main]` and `#[test]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprLit, ExprUnary, ItemFn, Lit, Result, ReturnType, Type, UnOp, parse_quote};

/// How many seeds `#[gosched::test(sim)]` tries.
const DEFAULT_SEEDS: u64 = 1000;

#[derive(Default)]
struct Options {
    procs: Option<Expr>,
    sim: bool,
    seeds: Option<Expr>,
}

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
    let options = parse_options(kind, arguments)?;
    let mut function = match syn::parse2(item)? {
        syn::Item::Fn(function) => function,
        other => return Err(Error::new_spanned(other, format!("{} goes on a function", kind.name()))),
    };
    check(kind, &function)?;

    // The body keeps its signature as an inner function, so `?`, `!` and `impl Termination` mean what they did.
    let (attributes, visibility) = (std::mem::take(&mut function.attrs), function.vis.clone());
    let (inner, outer): (Vec<_>, Vec<_>) =
        attributes.into_iter().partition(|attribute| matches!(attribute.style, syn::AttrStyle::Inner(_)));
    (function.attrs, function.vis) = (inner, syn::Visibility::Inherited);
    let name = &function.sig.ident;
    let (test, run) = match kind {
        Kind::Main => (None, quote!(main)),
        Kind::Test => (Some(quote!(#[::core::prelude::v1::test])), quote!(test)),
    };
    let (run, setting) = match options {
        Options { sim: true, seeds, .. } => (quote!(sim::__test), seeds.unwrap_or(parse_quote!(#DEFAULT_SEEDS))),
        Options { procs: Some(procs), .. } => {
            (quote!(__private::#run), parse_quote!(::core::option::Option::Some(#procs)))
        }
        Options { procs: None, .. } => (quote!(__private::#run), parse_quote!(::core::option::Option::None)),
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
    let (name, signature) = (kind.name(), &function.sig);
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

fn parse_options(kind: Kind, arguments: TokenStream) -> Result<Options> {
    let mut options = Options::default();
    let parser = syn::meta::parser(|option| {
        let name = option.path.to_token_stream().to_string();
        let repeated = match (name.as_str(), kind) {
            ("procs", _) => options.procs.replace(parse_count(&option, "procs", 4)?).is_some(),
            ("seeds", Kind::Test) => options.seeds.replace(parse_count(&option, "seeds", 100)?).is_some(),
            ("sim", Kind::Test) => std::mem::replace(&mut options.sim, true),
            (_, Kind::Main) => return Err(option.error("unknown option: there is only `procs = N`")),
            (_, Kind::Test) => return Err(option.error("unknown option: there are `procs = N`, `sim` and `seeds = N`")),
        };
        if repeated { Err(option.error(format!("`{name}` is given twice"))) } else { Ok(()) }
    });
    parser.parse2(arguments)?;
    match &options {
        Options { sim: true, procs: Some(procs), .. } => {
            Err(Error::new_spanned(procs, "a simulation runs one goroutine at a time, so `procs` has no place in it"))
        }
        Options { sim: false, seeds: Some(seeds), .. } => {
            Err(Error::new_spanned(seeds, "`seeds` needs `sim`, as in `#[gosched::test(sim, seeds = 100)]`"))
        }
        _ => Ok(options),
    }
}

fn parse_count(option: &ParseNestedMeta, name: &str, example: u32) -> Result<Expr> {
    let missing = |_| option.error(format!("`{name}` needs a value, as in `{name} = {example}`"));
    let value = option.value().map_err(missing)?.parse()?;
    let valid = match &value {
        Expr::Lit(ExprLit { lit: Lit::Int(count), .. }) => count.base10_parse::<usize>().is_ok_and(|n| n > 0),
        Expr::Lit(_) | Expr::Unary(ExprUnary { op: UnOp::Neg(_), .. }) => false,
        _ => true,
    };
    if valid {
        Ok(value)
    } else {
        Err(Error::new_spanned(value, format!("`{name}` must be a whole number, at least 1")))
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
            ("threads = 2", "fn main() {}", "`procs = N`"),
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
    fn a_simulations_options_are_checked() {
        for (kind, arguments, cause) in [
            (Kind::Main, "sim", "there is only `procs = N`"),
            (Kind::Test, "sim, procs = 2", "one goroutine at a time"),
            (Kind::Test, "seeds = 5", "needs `sim`"),
            (Kind::Test, "sim, seeds = 0", "at least 1"),
            (Kind::Test, "sim, sim", "given twice"),
        ] {
            let error = try_expand(kind, arguments.parse().unwrap(), "fn f() {}".parse().unwrap()).unwrap_err();
            assert!(error.to_string().contains(cause), "({arguments}): {error}");
        }
    }
}
