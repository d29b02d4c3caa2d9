//! `#[profile]`.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, FnArg, ItemFn, LitStr, Pat, Result, ReturnType, Token, Type, parse_quote};

use crate::arguments::{self, Argument};
use crate::event::{Call, Name, SPAN_OPTIONS};
use crate::returned_future;

pub fn profile(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function: ItemFn = syn::parse2(item).map_err(|error| {
        Error::new(error.span(), "`#[profile]` goes on a function with a body; elsewhere use `scope!`")
    })?;
    if let Some(constness) = &function.sig.constness {
        return Err(Error::new_spanned(constness, "a `const fn` cannot be profiled; remove `const` or `#[profile]`"));
    }
    let (name, arguments) = parse_arguments.parse2(arguments)?;
    let own_name = function.sig.ident.unraw().to_string();
    let name = name.unwrap_or(Name::Fixed(quote!(#own_name)));
    let is_async = function.sig.asyncness.is_some();
    let returns_future = !is_async && returned_future::wrap(&mut function, &quote!(__profiler_task));
    let kind = format_ident!("{}", if is_async || returns_future { "Task" } else { "Span" });
    let event = Call { root: quote!(::profiler), kind, name, number: None, arguments }.expand();
    if is_async {
        let parameters: Vec<_> = function.sig.inputs.iter_mut().enumerate().filter_map(rebind).collect();
        let (hint, body) = (output_hint(&function.sig.output), &function.block.stmts);
        function.block.stmts = parse_quote! {
            let __profiler_task = #event;
            __profiler_task.wrap(async move { #(#parameters)* #hint #(#body)* }).await
        };
    } else if returns_future {
        function.block.stmts.insert(0, parse_quote!(let __profiler_task = #event;));
    } else {
        function.block.stmts.insert(0, parse_quote!(let __profiler_span = #event;));
    }
    Ok(function.into_token_stream())
}

/// Moves a parameter into the `async` block, so that parameters are dropped in their usual order: last to first.
fn rebind((index, parameter): (usize, &mut FnArg)) -> Option<TokenStream> {
    let parameter = match parameter {
        // What the block captures is dropped after its variables.
        FnArg::Receiver(receiver) => {
            let this = &receiver.self_token;
            return Some(quote!(let _ = &#this;));
        }
        FnArg::Typed(parameter) => parameter,
    };
    if let Pat::Wild(_) = *parameter.pat {
        let name = format_ident!("__profiler_parameter{index}");
        *parameter.pat = parse_quote!(#name);
    }
    let Pat::Ident(binding) = &mut *parameter.pat else { return None };
    (binding.by_ref.is_none() && binding.subpat.is_none()).then(|| {
        let (attributes, mutability, name) = (&parameter.attrs, binding.mutability.take(), &binding.ident);
        quote!(#(#attributes)* #[allow(clippy::redundant_locals)] let #mutability #name = #name;)
    })
}

/// An `async` block has no declared type, so a `return` that never runs gives it one, for `?` and coercions.
fn output_hint(output: &ReturnType) -> Option<TokenStream> {
    let ReturnType::Type(_, output) = output else { return None };
    (!matches!(**output, Type::Never(_)) && is_nameable(output)).then(|| {
        quote! {
            if let ::core::option::Option::Some(__profiler_never) = ::core::option::Option::None::<#output> {
                return __profiler_never;
            }
        }
    })
}

/// Whether the type can be written inside the function.
pub fn is_nameable(output: &Type) -> bool {
    !has_keyword(output.to_token_stream(), "impl")
}

pub fn has_keyword(tokens: TokenStream, keyword: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => word == keyword,
        TokenTree::Group(group) => has_keyword(group.stream(), keyword),
        _ => false,
    })
}

/// The name is a leading string, or the option `name:`.
fn parse_arguments(input: ParseStream) -> Result<(Option<Name>, Vec<Argument>)> {
    let mut name = None;
    if input.peek(LitStr) && !arguments::starts_with_key(input) {
        let literal = input.parse()?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        arguments::refuse_format_string(&literal, input)?;
        name = Some(Name::new(literal));
    }
    let mut arguments = arguments::parse(input, "`#[profile]`", &[&["name"], SPAN_OPTIONS].concat())?;
    if let Some(index) = arguments.iter().position(|argument| argument.is_option("name")) {
        let option = arguments.remove(index);
        if name.replace(Name::new(option.value)).is_some() {
            return Err(Error::new(option.span, "the name is given twice; remove one"));
        }
    }
    Ok((name, arguments))
}
