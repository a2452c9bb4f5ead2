//! The options of `#[main]` and `#[test]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::{Error, Expr, ExprLit, ExprUnary, Ident, Lit, Result, UnOp};

use crate::entry::Kind;

/// How many seeds `#[gosched::test(sim)]` tries.
const DEFAULT_SEEDS: u64 = 1000;

/// What the function is to run on. Each stream of tokens is an expression.
pub(crate) enum Options {
    Runtime { builder: TokenStream, adopts_threads: bool },
    Simulation { seeds: TokenStream, twice: bool },
}

/// An option that takes a value.
struct Setting {
    name: &'static str,
    value: Value,
    example: &'static str,
}

enum Value {
    Count,
    Duration,
    /// The name of an enum, and its variants.
    Policy(&'static str, &'static [&'static str]),
}

/// Each is a method of `RuntimeBuilder`.
const RUNTIME_SETTINGS: [Setting; 6] = [
    Setting { name: "procs", value: Value::Count, example: "4" },
    Setting { name: "stack_size", value: Value::Count, example: "64 << 10" },
    Setting { name: "time_slice", value: Value::Duration, example: "Duration::from_millis(2)" },
    Setting { name: "max_threads", value: Value::Count, example: "100" },
    Setting {
        name: "on_deadlock",
        value: Value::Policy("OnDeadlock", &["Unwind", "Abort", "Report"]),
        example: "Abort",
    },
    Setting { name: "on_panic", value: Value::Policy("OnPanic", &["Ignore", "Abort"]), example: "Abort" },
];

const ADOPT_THREADS: &str = "adopt_threads";

const SIMULATION_OPTIONS: [&str; 3] = ["sim", "seeds", "twice"];

const SEEDS: Setting = Setting { name: "seeds", value: Value::Count, example: "100" };

impl Options {
    pub(crate) fn parse(kind: Kind, arguments: TokenStream) -> Result<Options> {
        let mut given = Vec::new();
        let mut calls: Vec<(Ident, TokenStream)> = Vec::new();
        let mut seeds = None;
        let mut twice = None;
        let parser = syn::meta::parser(|option| {
            let name = option.path.to_token_stream().to_string();
            if given.contains(&name) {
                return Err(option.error(format!("`{name}` is given twice")));
            }
            if let Some(setting) = RUNTIME_SETTINGS.iter().find(|setting| setting.name == name) {
                calls.push((option.path.require_ident()?.clone(), setting.parse(&option)?));
            } else if name == ADOPT_THREADS {
                if kind == Kind::Test {
                    let why = "changes the whole process, so it is only for `#[gosched::main]`";
                    return Err(option.error(format!("`{name}` {why}. A test can call `gosched::adopt_threads()`")));
                }
                if option.input.peek(syn::Token![=]) {
                    return Err(option.error(format!("`{name}` takes no value, as in `#[gosched::main({name})]`")));
                }
            } else if !SIMULATION_OPTIONS.contains(&name.as_str()) {
                return Err(option.error(unknown_option(kind, &name)));
            } else if kind == Kind::Main {
                return Err(option.error(format!("`{name}` is only for `#[gosched::test]`")));
            } else if name == "seeds" {
                seeds = Some(SEEDS.parse(&option)?);
            } else if name == "twice" {
                if option.input.peek(syn::Token![=]) {
                    return Err(option.error("`twice` takes no value, as in `#[gosched::test(sim, twice)]`"));
                }
                twice = Some(option.path.clone());
            }
            given.push(name);
            Ok(())
        });
        parser.parse2(arguments)?;

        if given.iter().any(|name| name == "sim") {
            if let Some((name, _)) = calls.first() {
                let message = format!("a simulation has its own runtime, so `{name}` has no place in it");
                return Err(Error::new_spanned(name, message));
            }
            return Ok(Options::Simulation { seeds: seeds.unwrap_or(quote!(#DEFAULT_SEEDS)), twice: twice.is_some() });
        }
        if let Some(seeds) = seeds {
            return Err(Error::new_spanned(seeds, "`seeds` needs `sim`, as in `#[gosched::test(sim, seeds = 100)]`"));
        }
        if let Some(twice) = twice {
            return Err(Error::new_spanned(twice, "`twice` needs `sim`, as in `#[gosched::test(sim, twice)]`"));
        }
        let calls = calls.iter().map(|(method, value)| quote!(.#method(#value)));
        let adopts_threads = given.iter().any(|name| name == ADOPT_THREADS);
        Ok(Options::Runtime { builder: quote!(::gosched::Runtime::builder() #(#calls)*), adopts_threads })
    }
}

fn unknown_option(kind: Kind, name: &str) -> String {
    let mut names: Vec<_> = RUNTIME_SETTINGS.iter().map(|setting| setting.name).collect();
    match kind {
        Kind::Main => names.push(ADOPT_THREADS),
        Kind::Test => names.extend(SIMULATION_OPTIONS),
    }
    format!("unknown option `{name}`: there are `{}`", names.join("`, `"))
}

impl Setting {
    /// Reads `= value`. It checks only literals, and leaves other expressions to the compiler and the builder.
    fn parse(&self, option: &ParseNestedMeta) -> Result<TokenStream> {
        let Setting { name, example, .. } = self;
        let missing = |_| option.error(format!("`{name}` needs a value, as in `{name} = {example}`"));
        let value: Expr = option.value().map_err(missing)?.parse()?;
        let is_literal = matches!(value, Expr::Lit(_) | Expr::Unary(ExprUnary { op: UnOp::Neg(_), .. }));
        let allowed = match self.value {
            Value::Count if is_positive_number(&value) => return Ok(value.into_token_stream()),
            Value::Count => "a whole number, at least 1".to_owned(),
            Value::Duration => "a `Duration`".to_owned(),
            Value::Policy(policy, variants) => {
                if let Some(variant) = named_variant(&value, variants) {
                    let policy = format_ident!("{policy}");
                    return Ok(quote!(::gosched::#policy::#variant));
                }
                variants.iter().map(|variant| format!("`{policy}::{variant}`")).collect::<Vec<_>>().join(" or ")
            }
        };
        if is_literal {
            return Err(Error::new_spanned(value, format!("`{name}` must be {allowed}, as in `{name} = {example}`")));
        }
        Ok(value.into_token_stream())
    }
}

fn is_positive_number(value: &Expr) -> bool {
    let Expr::Lit(ExprLit { lit: Lit::Int(count), .. }) = value else { return false };
    // A unit, as in `64k`, is read as a suffix.
    matches!(count.suffix(), "" | "usize" | "u64") && count.base10_parse::<usize>().is_ok_and(|count| count > 0)
}

/// The variant that `Abort`, `abort` or `"abort"` stands for.
fn named_variant(value: &Expr, variants: &[&str]) -> Option<Ident> {
    let word = match value {
        Expr::Lit(ExprLit { lit: Lit::Str(word), .. }) => word.value(),
        Expr::Path(path) => path.path.get_ident()?.to_string(),
        _ => return None,
    };
    let variant = variants.iter().find(|variant| variant.eq_ignore_ascii_case(&word))?;
    Some(format_ident!("{variant}"))
}
