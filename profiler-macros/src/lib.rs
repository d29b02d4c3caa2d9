//! The procedural macros of `marker-profiler`. Depend on that crate, which documents them.

mod arguments;
mod derive;
mod entry_point;
mod event;
mod function;
mod probe;
mod returned_future;
mod spelling;

use proc_macro::TokenStream;

/// What `marker!` and its siblings expand to: `$crate, kind, arguments`.
#[doc(hidden)]
#[proc_macro]
pub fn event(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as event::Call).expand().into()
}

/// Records a span for each call of a function.
#[proc_macro_attribute]
pub fn profile(arguments: TokenStream, item: TokenStream) -> TokenStream {
    keeping_item_on_error(function::profile(arguments.into(), item.clone().into()), item)
}

/// Starts the profiler if `PROFILER_*` variables say so.
#[proc_macro_attribute]
pub fn main(arguments: TokenStream, item: TokenStream) -> TokenStream {
    keeping_item_on_error(entry_point::main(&arguments.into(), item.clone().into()), item)
}

/// Makes a struct a typed payload for the option `data:`.
#[proc_macro_derive(Marker, attributes(profiler))]
pub fn derive_marker(input: TokenStream) -> TokenStream {
    derive::marker(&syn::parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Without the item, each of its uses would add an error of its own.
fn keeping_item_on_error(result: syn::Result<proc_macro2::TokenStream>, mut item: TokenStream) -> TokenStream {
    match result {
        Ok(expansion) => expansion.into(),
        Err(error) => {
            item.extend(TokenStream::from(error.into_compile_error()));
            item
        }
    }
}
