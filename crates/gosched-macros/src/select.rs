//! `select!`: its grammar, and its expansion.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Pat, Result, Token, parenthesized, token};

pub(crate) struct Select {
    krate: TokenTree,
    order: Ident,
    arms: Vec<Arm>,
    default: Option<DefaultArm>,
}

/// A `recv` arm, or with a message a `send` arm.
struct Arm {
    channel: Expr,
    message: Option<Expr>,
    pattern: Pat,
    body: TokenStream,
}

struct DefaultArm {
    timeout: Option<Expr>,
    body: TokenStream,
}

impl Parse for Select {
    fn parse(input: ParseStream) -> Result<Self> {
        let krate = input.parse()?;
        input.parse::<Token![,]>()?;
        let order = input.parse()?;
        input.parse::<Token![,]>()?;
        let mut select = Select { krate, order, arms: Vec::new(), default: None };
        if input.is_empty() {
            return Err(Error::new(Span::call_site(), "empty `select!` block"));
        }
        while !input.is_empty() {
            match input.step(|cursor| cursor.token_tree().ok_or_else(|| cursor.error("expected an arm")))? {
                TokenTree::Ident(keyword) if keyword == "recv" || keyword == "send" => {
                    select.arms.push(parse_arm(&keyword, input)?);
                }
                TokenTree::Ident(keyword) if keyword == "default" => {
                    if select.default.replace(parse_default(&keyword, input)?).is_some() {
                        let message = "there can be only one `default` case in a `select!` block";
                        return Err(Error::new_spanned(keyword, message));
                    }
                }
                other => {
                    let message = format!("expected one of `recv`, `send`, or `default`, found `{other}`");
                    return Err(Error::new_spanned(other, message));
                }
            }
        }
        Ok(select)
    }
}

fn parse_arguments(input: ParseStream) -> Result<std::vec::IntoIter<Expr>> {
    let arguments;
    parenthesized!(arguments in input);
    Ok(Vec::from_iter(Punctuated::<Expr, Token![,]>::parse_terminated(&arguments)?).into_iter())
}

fn parse_arm(keyword: &Ident, input: ParseStream) -> Result<Arm> {
    let is_send = keyword == "send";
    let form = if is_send { "`send(sender, message) -> result => ..`" } else { "`recv(receiver) -> result => ..`" };
    let error = |problem: &str| Error::new_spanned(keyword, format!("{problem}: write {form}"));
    if !input.peek(token::Paren) {
        return Err(error(&format!("missing argument list after `{keyword}`")));
    }
    let mut arguments = parse_arguments(input)?;
    let (channel, message) = match (arguments.next(), arguments.next(), arguments.next()) {
        (Some(channel), message, None) if message.is_some() == is_send => (channel, message),
        _ => return Err(error(&format!("invalid argument list in `{keyword}`"))),
    };
    if input.parse::<Option<Token![->]>>()?.is_none() {
        return Err(error(&format!("expected `->` after `{keyword}` case")));
    }
    if input.peek(Token![=>]) {
        return Err(error("missing pattern after `->`"));
    }
    Ok(Arm { channel, message, pattern: Pat::parse_multi_with_leading_vert(input)?, body: parse_body(keyword, input)? })
}

fn parse_default(keyword: &Ident, input: ParseStream) -> Result<DefaultArm> {
    let mut arguments = if input.peek(token::Paren) { parse_arguments(input)? } else { Default::default() };
    if arguments.len() > 1 {
        return Err(Error::new_spanned(keyword, "invalid argument list in `default`: it takes only a timeout"));
    }
    Ok(DefaultArm { timeout: arguments.next(), body: parse_body(keyword, input)? })
}

/// Parses `=> body,`, and returns the body in a form that can end a block.
fn parse_body(keyword: &Ident, input: ParseStream) -> Result<TokenStream> {
    if input.parse::<Option<Token![=>]>>()?.is_none() {
        return Err(input.error(format!("expected `=>` after `{keyword}` case")));
    }
    // A plain block is passed on unread, so that the compiler and the editor see even one that is half written.
    let is_block = input.peek(token::Brace) && !input.peek2(Token![.]) && !input.peek2(Token![?]);
    let body = if is_block {
        // In braces of our own, which no lint calls needless.
        let statements = input.parse::<Group>()?.stream();
        quote!({ #statements })
    } else {
        input.parse::<Expr>()?.into_token_stream()
    };
    let ends_in_block = matches!(
        body.clone().into_iter().last(),
        Some(TokenTree::Group(group)) if matches!(group.delimiter(), Delimiter::Brace | Delimiter::None)
    );
    if input.peek(Token![;]) {
        return Err(input.error("did you mean to put a comma instead of the semicolon?"));
    }
    if !(ends_in_block || input.is_empty() || input.peek(Token![,])) {
        return Err(Error::new_spanned(&body, format!("did you mean to put a comma after `{body}`?")));
    }
    while input.parse::<Option<Token![,]>>()?.is_some() {}
    Ok(if is_block { body } else { quote!((#body)) })
}

/// A name that the user's code cannot see.
fn local(name: &str) -> Ident {
    Ident::new(&format!("__select_{name}"), Span::mixed_site())
}

impl Select {
    /// None of the user's code ends up in an `unsafe` block, a loop or a closure, and no borrow of a channel lasts
    /// into a message or a body.
    pub(crate) fn expand(&self) -> TokenStream {
        let Select { krate, order, arms, default } = self;
        let private = quote!(#krate::chan::__select);
        let [inbox, timeout, selected, result] = ["inbox", "timeout", "selected", "result"].map(local);
        let ends: Vec<_> = (0..arms.len()).map(|index| local(&format!("end{index}"))).collect();

        let mut coercions = Vec::new();
        let mut spaces = Vec::new();
        let mut cases = Vec::new();
        let mut branches = Vec::new();
        for (index, (Arm { message, pattern, body, .. }, end)) in arms.iter().zip(&ends).enumerate() {
            let (kind, case, space, finish) = match message {
                None => {
                    let finish = quote!(let #result = unsafe { #selected.received(#end, &#inbox) };);
                    ("Receiver", "recv", quote!(#private::Inbox::recv(#end)), finish)
                }
                Some(message) => {
                    let finish = quote!(let #result = unsafe { #selected.sending(#end, &#inbox) }.send(#message););
                    ("Sender", "send", quote!(#private::Inbox::SEND), finish)
                }
            };
            let kind = format_ident!("{kind}");
            let case = format_ident!("{case}");
            let pattern = if let Pat::Or(_) = pattern { quote!((#pattern)) } else { quote!(#pattern) };
            coercions.push(quote!(let #end: &#krate::chan::#kind<_> = #end;));
            spaces.push(space);
            cases.push(quote!(#private::Case::#case(#end, #index)));
            branches.push(quote!(#index => { #finish let #pattern = #result; #body }));
        }

        let some = quote!(::core::option::Option::Some);
        let (time_limit, otherwise) = match default {
            None => (quote!(::core::option::Option::None), &quote!(::core::unreachable!())),
            Some(DefaultArm { timeout: None, body }) => (quote!(#some(::core::time::Duration::ZERO)), body),
            Some(DefaultArm { timeout: Some(duration), body }) => (quote!(#some(#duration)), body),
        };
        let channels = arms.iter().map(|arm| &arm.channel);
        let space = overlay(&private, &spaces);
        quote! {
            match (#(&(#channels),)*) {
                (#(#ends,)*) => {
                    #(#coercions)*
                    let #timeout = #time_limit;
                    let mut #inbox = #space;
                    let #selected = unsafe {
                        #private::run(&mut [#(#cases),*], &mut #inbox, #private::Order::#order, #timeout)
                    };
                    match #selected.index() {
                        #(#branches)*
                        _ => #otherwise,
                    }
                }
            }
        }
    }
}

/// One inbox that fits all of `spaces`. It is a balanced tree, to stay within the compiler's recursion limit.
fn overlay(private: &TokenStream, spaces: &[TokenStream]) -> TokenStream {
    match spaces {
        [] => quote!(#private::Inbox::EMPTY),
        [only] => only.clone(),
        _ => {
            let (left, right) = spaces.split_at(spaces.len() / 2);
            let left = overlay(private, left);
            let right = overlay(private, right);
            quote!(#private::Inbox::either(#left, #right))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Select;

    #[test]
    fn bad_input_gets_an_error_that_names_the_cause() {
        for (arms, cause) in [
            ("", "empty `select!` block"),
            ("receive(r) -> x => 1", "expected one of `recv`, `send`, or `default`, found `receive`"),
            ("recv => 1", "missing argument list after `recv`"),
            ("recv(a, b) -> x => 1", "invalid argument list in `recv`"),
            ("send(s) -> x => 1", "write `send(sender, message) -> result => ..`"),
            ("recv(r) => 1", "expected `->` after `recv` case"),
            ("recv(r) -> => 1", "missing pattern after `->`"),
            ("recv(r) -> x", "expected `=>` after `recv` case"),
            ("recv(r) -> x => {};", "a comma instead of the semicolon"),
            ("recv(r) -> x => f(x) default => 2", "a comma after `f (x)`"),
            ("default -> x => 1", "expected `=>` after `default` case"),
            ("default(a, b) => 1", "only a timeout"),
            ("default => 1, default(t) => 2", "only one `default` case"),
        ] {
            let Err(error) = syn::parse_str::<Select>(&format!("gosched, Fair, {arms}")) else { panic!("{arms}") };
            assert!(error.to_string().contains(cause), "{arms}: {error}");
        }
    }
}
