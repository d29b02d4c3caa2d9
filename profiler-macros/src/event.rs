//! Expands an event: a static `Site`, one check, and one call with a slice of its values.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{format_ident, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprLit, Ident, Lit, Result, Token};

use crate::arguments::{self, Argument, OPTIONS, Role, Style};
use crate::probe;

pub const SPAN_OPTIONS: &[&str] = &["stack", "category", "since", "thread", "flow", "end_flow", "data"];

pub enum Name {
    /// An expression of type `&'static str` that is known at compile time.
    Fixed(TokenStream),
    RunTime(Box<Expr>),
}

impl Name {
    pub fn new(name: Expr) -> Self {
        match name {
            Expr::Group(group) => Self::new(*group.expr),
            Expr::Lit(ExprLit { lit: Lit::Str(name), .. }) => Self::Fixed(quote!(#name)),
            Expr::Macro(call)
                if ["concat", "stringify", "module_path"].iter().any(|name| call.mac.path.is_ident(name)) =>
            {
                Self::Fixed(quote!(#call))
            }
            name => Self::RunTime(Box::new(name)),
        }
    }
}

pub struct Call {
    /// The path of the `profiler` crate.
    pub root: TokenStream,
    /// A variant of `SiteKind`, or `Task`.
    pub kind: Ident,
    pub name: Name,
    /// The value of a gauge or counter.
    pub number: Option<Expr>,
    pub arguments: Vec<Argument>,
}

impl Parse for Call {
    fn parse(input: ParseStream) -> Result<Self> {
        let root = input.parse::<TokenTree>()?.into();
        input.parse::<Token![,]>()?;
        let kind: Ident = input.parse()?;
        input.parse::<Token![,]>()?;
        let lower = kind.to_string().to_lowercase();
        let is_graph = kind == "Gauge" || kind == "Counter";
        let usage = format!("`{lower}!(\"name\"{})`", if is_graph { ", value" } else { "" });
        let positional = |what: &str| {
            if input.is_empty() || arguments::starts_with_key(input) {
                return Err(Error::new(input.span(), format!("expected {what} here: write {usage}")));
            }
            let value: Expr = input.parse()?;
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
            Ok(value)
        };
        let name = positional("the name")?;
        arguments::refuse_format_string(&name, input)?;
        let number = is_graph.then(|| positional("the value")).transpose()?;
        let options = match lower.as_str() {
            "marker" => OPTIONS,
            "span" | "task" => SPAN_OPTIONS,
            "frame" => &["category", "stack", "data"],
            _ => &["category", "at"],
        };
        let arguments = arguments::parse(input, &format!("`{lower}!`"), options)?;
        if let Some(field) = arguments.iter().find(|argument| is_graph && !matches!(argument.role, Role::Option)) {
            return Err(Error::new(field.span, format!("`{lower}!` takes one value and no fields: write {usage}")));
        }
        Ok(Self { root, kind, name: Name::new(name), number, arguments })
    }
}

/// A `Value` for a field whose value `reference` points to.
pub fn field_value(private: &TokenStream, style: Style, reference: &TokenStream, span: Span) -> TokenStream {
    match style {
        Style::Plain => quote_spanned!(span=> #private::Field::value(#reference)),
        Style::Display => quote_spanned!(span=> #private::Value::Display(&#reference)),
        Style::Debug => quote_spanned!(span=> #private::Value::Debug(&#reference)),
    }
}

/// The arguments as the engine takes them.
#[derive(Default)]
struct Values {
    /// Expressions, in the order in which they are written and evaluated.
    evaluated: Vec<TokenStream>,
    bindings: Vec<Ident>,
    /// With the place of each in the record.
    values: Vec<(u8, TokenStream)>,
}

impl Values {
    fn push(&mut self, place: u8, expression: &Expr, value: impl FnOnce(TokenStream, Span) -> TokenStream) {
        let span = Span::mixed_site().located_at(expression.span());
        let binding = format_ident!("__value{}", self.bindings.len(), span = span);
        self.evaluated.push(quote_spanned!(span=> &(#expression)));
        self.values.push((place, value(quote!(#binding), span)));
        self.bindings.push(binding);
    }
}

impl Call {
    pub fn expand(&self) -> TokenStream {
        let Self { root, kind, .. } = self;
        let private = quote!(#root::__private);
        let site = self.site(&private);
        let Values { evaluated, bindings, mut values } = self.values(&private);
        values.sort_by_key(|(place, _)| *place);
        let values: Vec<_> = values.into_iter().map(|(_, value)| value).collect();
        let (bare, plain, full, otherwise) = match kind.to_string().as_str() {
            "Span" => (quote!(bare_span), Some(quote!(plain_span)), quote!(span), quote!(else { #root::Span::NONE })),
            "Task" => (quote!(bare_task), None, quote!(task), quote!(else { #private::bare_task(&__PROFILER_SITE) })),
            "Gauge" | "Counter" => (quote!(bare_marker), None, quote!(point), quote!()),
            _ => (quote!(bare_marker), Some(quote!(plain_marker)), quote!(marker), quote!()),
        };
        let call = match plain.filter(|_| self.may_be_plain()) {
            Some(plain) => quote!(#private::#plain(&__PROFILER_SITE, &[#(#private::Item::of(&#values)),*])),
            None => quote!(#private::#full(&__PROFILER_SITE, &[#(#values),*])),
        };
        if let Some(name) = self.probe_name() {
            let probe = probe::items(&private, &name, self.keys().count());
            let fire = |values| quote!(if __PROFILER_SEMAPHORE.is_raised() { __profiler_probe(#values); });
            if evaluated.is_empty() {
                let fire = fire(quote!(&[]));
                return quote!({ #site #probe #fire if #private::is_on() { #private::#bare(&__PROFILER_SITE) } #otherwise });
            }
            // The tracer and the recording share one evaluation.
            let is_wanted = Ident::new("__is_wanted", Span::mixed_site());
            let fire = fire(quote!(&[#(#values),*]));
            return quote!({
                #site #probe
                let #is_wanted = #private::is_wanted(&__PROFILER_SITE);
                if #is_wanted || __PROFILER_SEMAPHORE.is_raised() {
                    match (#(#evaluated,)*) {
                        (#(#bindings,)*) => { #fire if #is_wanted { #call } #otherwise }
                    }
                } #otherwise
            });
        }
        if evaluated.is_empty() {
            return quote!({ #site if #private::is_on() { #private::#bare(&__PROFILER_SITE) } #otherwise });
        }
        // The `match` keeps temporaries alive for the call.
        quote!({
            #site
            if #private::is_wanted(&__PROFILER_SITE) {
                match (#(#evaluated,)*) {
                    (#(#bindings,)*) => #call,
                }
            } #otherwise
        })
    }

    /// Whether the engine's quick way for numbers and short texts is worth a try.
    fn may_be_plain(&self) -> bool {
        self.arguments.iter().all(|argument| match argument.role {
            Role::Field(style) => matches!(style, Style::Plain),
            Role::Option => !["stack", "thread", "data"].contains(&argument.key.as_str()),
        })
    }

    fn probe_name(&self) -> Option<String> {
        let Name::Fixed(name) = &self.name else { return None };
        let name = syn::parse2::<syn::LitStr>(name.clone()).ok()?.value();
        (cfg!(feature = "usdt") && !name.is_empty()).then_some(name)
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        let fields = self.arguments.iter().filter(|argument| !matches!(argument.role, Role::Option));
        self.number.iter().map(|_| "value").chain(fields.map(|field| field.key.as_str()))
    }

    fn site(&self, private: &TokenStream) -> TokenStream {
        let kind = if self.kind == "Task" { &format_ident!("Span") } else { &self.kind };
        let name = match &self.name {
            Name::Fixed(name) => quote!(::core::option::Option::Some(#name)),
            Name::RunTime(_) => quote!(::core::option::Option::None),
        };
        let category = self.arguments.iter().find(|argument| argument.is_option("category"));
        let category = category.map_or(quote!("Other"), |Argument { value, .. }| quote!(#value));
        let keys = self.keys();
        quote! {
            static __PROFILER_SITE: #private::Site = #private::Site::new(
                #private::SiteKind::#kind,
                #name,
                #category,
                (::core::file!(), ::core::line!()),
                &[#(#private::Key::new(#keys)),*],
            );
        }
    }

    fn values(&self, private: &TokenStream) -> Values {
        let mut all = Values::default();
        if let Name::RunTime(name) = &self.name {
            all.push(0, name, |name, span| quote_spanned!(span=> #private::Value::Name(#name)));
        }
        if let Some(number) = &self.number {
            all.push(1, number, |number, span| quote_spanned!(span=> #private::Number::number(#number)));
        }
        for Argument { key, role, value, .. } in &self.arguments {
            match (role, key.as_str()) {
                (Role::Field(style), _) => all.push(1, value, |value, span| field_value(private, *style, &value, span)),
                (_, "category") => {}
                // Called from here, so that the stack's leaf is this function.
                (_, "stack") => all.push(4, value, |value, span| {
                    let here = quote!(&#private::here());
                    quote_spanned!(span=> #private::StackOption::stack(#value, #here))
                }),
                (_, option) => {
                    let (place, variant) = match option {
                        "since" => (2, quote!(Since)),
                        "at" => (2, quote!(At)),
                        "thread" => (2, quote!(Thread)),
                        "flow" => (2, quote!(Flow)),
                        "end_flow" => (2, quote!(EndFlow)),
                        _ => (3, quote!(Data)),
                    };
                    all.push(place, value, |value, span| match option {
                        "since" | "at" => {
                            quote_spanned!(span=> #private::Value::#variant(&#private::timestamp(*#value)))
                        }
                        _ => quote_spanned!(span=> #private::Value::#variant(#value)),
                    });
                }
            }
        }
        all
    }
}
