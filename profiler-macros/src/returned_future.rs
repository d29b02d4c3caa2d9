//! `#[profile]` on a function that is not `async`, but returns a future, as those of `#[async_trait]` do.
//!
//! A macro sees no types. So it goes by how the return type is spelt, and by the expression that the body ends in.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Block, Expr, GenericArgument, ItemFn, Path, PathArguments, ReturnType, Stmt, Type, TypeParamBound};
use syn::{Token, parse_quote, punctuated::Punctuated};

use crate::function::{has_keyword, is_nameable};

/// Has `task` wrap the future that the function returns. Returns false, and changes nothing, if it returns none.
pub fn wrap(function: &mut ItemFn, task: &TokenStream) -> bool {
    let ReturnType::Type(_, output) = &function.sig.output else { return false };
    let body = &mut *function.block;
    let is_boxed = is_boxed_future(output) || ends_in_boxed_async(body);

    // The usual case needs no second box. An early `return` would get past it, but an `async` block's own cannot.
    let returns_early =
        body.stmts.iter().rev().skip(1).any(|statement| has_keyword(statement.to_token_stream(), "return"));
    if let Some(future) = tail(body).and_then(async_block)
        && !(is_boxed && returns_early)
    {
        *future = parse_quote!(#task.wrap(#future));
        return true;
    }

    // A closure catches each `return`. It has to be taken as `FnOnce`, or its result could not borrow from `&mut self`.
    let call_once = quote! { fn __profiler_call<R>(body: impl ::core::ops::FnOnce() -> R) -> R { body() } };
    if is_boxed {
        let hint = is_nameable(output).then(|| quote!(-> #output));
        *body = parse_quote!({ #call_once ::std::boxed::Box::pin(#task.wrap(__profiler_call(move || #hint #body))) });
    } else if is_impl_future(output) {
        *body = parse_quote!({ #call_once #task.wrap(__profiler_call(move || #body)) });
    } else {
        return false;
    }
    true
}

fn tail(block: &mut Block) -> Option<&mut Expr> {
    match block.stmts.last_mut()? {
        Stmt::Expr(expression, None) => Some(expression),
        _ => None,
    }
}

/// The `async` block that the expression is, or that it boxes.
fn async_block(expression: &mut Expr) -> Option<&mut Expr> {
    match expression {
        Expr::Async(_) => Some(expression),
        Expr::Group(group) => async_block(&mut group.expr),
        _ => boxed_async_block(expression),
    }
}

/// The block of `Box::pin(async { .. })`, or of `async { .. }.boxed()`.
fn boxed_async_block(expression: &mut Expr) -> Option<&mut Expr> {
    let content = match expression {
        Expr::Call(call) if matches!(&*call.func, Expr::Path(function) if ends_in(&function.path, &["Box", "pin"])) => {
            call.args.first_mut()?
        }
        Expr::MethodCall(call) if call.method == "boxed" || call.method == "boxed_local" => &mut call.receiver,
        _ => return None,
    };
    async_block(content)
}

/// Whether some branch does. That tells a boxed future behind an alias, such as `Self::Future`.
fn ends_in_boxed_async(block: &mut Block) -> bool {
    fn some_branch(expression: &mut Expr) -> bool {
        match expression {
            Expr::Block(inner) => ends_in_boxed_async(&mut inner.block),
            Expr::Group(group) => some_branch(&mut group.expr),
            Expr::If(choice) => {
                ends_in_boxed_async(&mut choice.then_branch)
                    || choice.else_branch.as_mut().is_some_and(|(_, otherwise)| some_branch(otherwise))
            }
            Expr::Match(choice) => choice.arms.iter_mut().any(|arm| some_branch(&mut arm.body)),
            _ => boxed_async_block(expression).is_some(),
        }
    }
    tail(block).is_some_and(some_branch)
}

fn is_impl_future(output: &Type) -> bool {
    match output {
        Type::Group(group) => is_impl_future(&group.elem),
        Type::ImplTrait(opaque) => is_only_future(&opaque.bounds),
        _ => false,
    }
}

/// `Pin<Box<dyn Future>>`, or the usual aliases for it.
fn is_boxed_future(output: &Type) -> bool {
    match output {
        Type::Group(group) => is_boxed_future(&group.elem),
        Type::Path(alias) if ["BoxFuture", "LocalBoxFuture"].iter().any(|name| ends_in(&alias.path, &[name])) => true,
        _ => match argument_of("Pin", output).and_then(|pointer| argument_of("Box", pointer)) {
            Some(Type::TraitObject(object)) => is_only_future(&object.bounds),
            _ => false,
        },
    }
}

/// The `T` of `name<T>`.
fn argument_of<'a>(name: &str, generic: &'a Type) -> Option<&'a Type> {
    let Type::Path(generic) = generic else { return None };
    let last = generic.path.segments.last().filter(|last| last.ident == name)?;
    let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    match arguments.args.first()? {
        GenericArgument::Type(argument) => Some(argument),
        _ => None,
    }
}

/// Whether the bounds ask for a future, and for no trait that its wrapper would lack.
fn is_only_future(bounds: &Punctuated<TypeParamBound, Token![+]>) -> bool {
    let mut is_future = false;
    for bound in bounds {
        let TypeParamBound::Trait(bound) = bound else { continue };
        let is_one_of = |names: &[&str]| names.iter().any(|name| ends_in(&bound.path, &[name]));
        if is_one_of(&["Future", "IntoFuture"]) {
            is_future = true;
        } else if !is_one_of(&["Send", "Sync", "Unpin"]) {
            return false;
        }
    }
    is_future
}

fn ends_in(path: &Path, names: &[&str]) -> bool {
    let mut last = path.segments.iter().rev();
    names.iter().rev().all(|name| last.next().is_some_and(|segment| segment.ident == name))
}
