//! What an event can carry. A call site hands the engine a slice of [`Value`]s.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::__private::Registers;
use crate::flow::Flow;
use crate::site::Site;
use crate::{Stack, ThreadHandle, Timestamp};

/// A field's value, or an option. The order is: name, fields, other options, `Data`, stack.
#[allow(missing_docs)]
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Unsigned(u64),
    Signed(i64),
    Text(&'a str),
    None,
    Bool(bool),
    Char(char),
    F32(f32),
    F64(f64),
    U128(&'a u128),
    I128(&'a i128),
    Path(&'a Path),
    Url(&'a str),
    Bytes(u64),
    Fraction(f64),
    Duration(Duration),
    Display(&'a dyn fmt::Display),
    Debug(&'a dyn fmt::Debug),

    Name(&'a str),
    /// The key of the next value, where the site does not list it.
    Key(&'a str),
    Since(&'a Timestamp),
    At(&'a Timestamp),
    Thread(&'a ThreadHandle),
    Flow(&'a Flow),
    EndFlow(&'a Flow),
    Data(&'a dyn Marker),
    NoStack,
    Stack(&'a Registers),
    Captured(&'a Stack),
}

/// A type that can be a field's value: `key = value`.
///
/// Integers, floats, `bool`, `char`, strings, paths, `Duration`, `format_args!`, the unit wrappers, and references to
/// and `Option`s of these. Record any other type as `key = %value` or `key = ?value`. It cannot be implemented outside
/// this crate.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the value of a field",
    note = "record its `Display` with `key = %value`, or its `Debug` with `key = ?value`",
    note = "an option takes a colon: `since: t0`, `at: t`, `thread: handle`, `flow: f`, `data: &value`"
)]
pub trait Field {
    #[doc(hidden)]
    fn value(&self) -> Value<'_>;
}

/// A size, shown as KB, MB and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub u64);

/// A share from 0 to 1, shown as a percentage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fraction(pub f64);

/// A URL, which the viewer can scrub on upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Url<'a>(pub &'a str);

macro_rules! fields {
    ($($($type:ty),+ => |$this:ident| $value:expr;)*) => {$($(
        impl Field for $type {
            #[inline(always)]
            fn value(&self) -> Value<'_> {
                let $this = self;
                $value
            }
        }
    )+)*};
}

fields! {
    u8, u16, u32, usize => |n| Value::Unsigned(*n as u64);
    i8, i16, i32, isize => |n| Value::Signed(*n as i64);
    u64 => |n| Value::Unsigned(*n);
    i64 => |n| Value::Signed(*n);
    u128 => |n| Value::U128(n);
    i128 => |n| Value::I128(n);
    f32 => |n| Value::F32(*n);
    f64 => |n| Value::F64(*n);
    bool => |flag| Value::Bool(*flag);
    char => |letter| Value::Char(*letter);
    str, String => |text| Value::Text(text);
    Path, PathBuf, OsStr, OsString => |path| Value::Path(Path::new(path));
    Duration => |duration| Value::Duration(*duration);
    fmt::Arguments<'_> => |arguments| Value::Display(arguments);
    Bytes => |size| Value::Bytes(size.0);
    Fraction => |share| Value::Fraction(share.0);
    Url<'_> => |url| Value::Url(url.0);
}

macro_rules! pointers {
    ($($type:ty $(: $bound:path)?),*) => {$(
        impl<T: Field + ?Sized $(+ $bound)?> Field for $type {
            #[inline(always)]
            fn value(&self) -> Value<'_> {
                T::value(self)
            }
        }
    )*};
}

pointers!(&T, &mut T, Box<T>, std::rc::Rc<T>, std::sync::Arc<T>, Cow<'_, T>: ToOwned);

impl<T: Field> Field for Option<T> {
    #[inline(always)]
    fn value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::None, T::value)
    }
}

/// What `gauge!` and `counter!` take.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be drawn in a graph",
    note = "give an integer, a float, a `Duration`, `profiler::Bytes` or `profiler::Fraction`"
)]
pub trait Number: Field {
    #[allow(missing_docs)]
    #[inline(always)]
    fn number(&self) -> Value<'_> {
        self.value()
    }
}

macro_rules! numbers {
    ($($type:ty),*) => { $(impl Number for $type {})* };
}

numbers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64, Duration, Bytes, Fraction);

impl<T: Number> Number for &T {}

/// A typed payload for the option `data:`. Derive it: see [the macro](macro@crate::Marker).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an event's `data`",
    note = "add `#[derive(profiler::Marker)]` to the type, and pass a reference: `data: &value`"
)]
pub trait Marker {
    #[doc(hidden)]
    fn visit(&self, visitor: &mut dyn FnMut(&'static Site, &[Value<'_>]));
}

impl<T: Marker + ?Sized> Marker for &T {
    fn visit(&self, visitor: &mut dyn FnMut(&'static Site, &[Value<'_>])) {
        T::visit(self, visitor);
    }
}

/// What the option `stack:` takes.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an event's `stack`",
    note = "write `stack: true` for the stack here, or `stack: &kept` for one from `profiler::Stack::capture()`"
)]
pub trait StackOption {
    #[allow(missing_docs)]
    fn stack<'a>(&'a self, here: &'a Registers) -> Value<'a>;
}

impl StackOption for bool {
    #[inline(always)]
    fn stack<'a>(&'a self, here: &'a Registers) -> Value<'a> {
        if *self { Value::Stack(here) } else { Value::NoStack }
    }
}

impl StackOption for Stack {
    #[inline(always)]
    fn stack<'a>(&'a self, _: &'a Registers) -> Value<'a> {
        Value::Captured(self)
    }
}

impl<T: StackOption> StackOption for &T {
    #[inline(always)]
    fn stack<'a>(&'a self, here: &'a Registers) -> Value<'a> {
        T::stack(self, here)
    }
}
