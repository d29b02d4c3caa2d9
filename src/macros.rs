//! The macros that record events.

/// Records an instant or, with `since:`, an interval.
///
/// The name is a string literal or any `&str` expression. Options and fields follow in any order. Nothing is evaluated
/// while recording is off. It is safe anywhere: in a signal handler, an allocator, or a profiler callback.
///
/// A field is `key = value` for a [`Field`](crate::Field), `key = %value` for `Display`, `key = ?value` for `Debug`, or
/// just a variable's name.
///
/// | Option | Meaning |
/// |---|---|
/// | `stack: true`, `stack: &kept` | the stack here, or a [`Stack`](crate::Stack) taken earlier |
/// | `category: "IO"` | colour and grouping; a constant |
/// | `since: t0`, `at: t` | an interval from, or an instant at, a [`Timestamp`](crate::Timestamp) or an `Instant` |
/// | `thread: handle` | show it on [another thread's](crate::current_thread) track |
/// | `flow: f`, `end_flow: f` | tie it to other events with the same [`Flow`](crate::Flow) |
/// | `data: &value` | the fields of a [`#[derive(Marker)]`](macro@crate::Marker) struct |
///
/// ```
/// use profiler::marker;
///
/// let (rows, peer) = (42, std::net::Ipv4Addr::LOCALHOST);
/// marker!("cache miss");
/// marker!("query", stack: true, category: "SQL", rows, sql = "SELECT 1", peer = %peer);
/// ```
#[macro_export]
macro_rules! marker {
    ($($arguments:tt)*) => { $crate::__private::event!($crate, Marker, $($arguments)*) };
}

/// Opens a [`Span`](crate::Span): an interval until the guard is dropped, and a label in every stack taken meanwhile.
///
/// It takes the fields and options of [`marker!`], except `at:`. Guards may be dropped in any order.
///
/// ```
/// let span = profiler::span!("parse", category: "Parsing", file = "main.rs");
/// span.record("lines", 120);
/// drop(span);
/// ```
#[macro_export]
macro_rules! span {
    ($($arguments:tt)*) => { $crate::__private::event!($crate, Span, $($arguments)*) };
}

/// A [`span!`] to the end of the enclosing block.
///
/// ```
/// fn load(path: &std::path::Path) {
///     profiler::scope!("load", path);
/// }
/// # load("a".as_ref());
/// ```
#[macro_export]
macro_rules! scope {
    ($($arguments:tt)*) => { let _span = $crate::span!($($arguments)*); };
}

/// Describes a future, for [`Task::wrap`](crate::Task::wrap): one interval from its first poll to its completion or
/// drop, a label in every stack taken during a poll, and [a record of each wait](crate::Config::awaits) with its stack and
/// its wake. It works on any runtime.
///
/// It takes the fields and options of [`span!`], and evaluates them at once. The interval also gets `busy`, `polls`,
/// `cancelled` and, unless it is given one, a flow. For an `async fn`, use [`#[profile]`](macro@crate::profile).
///
/// ```
/// # async fn download(_: &str) {}
/// # async fn example(url: &str) {
/// profiler::task!("download", url).wrap(download(url)).await;
/// # }
/// ```
#[macro_export]
macro_rules! task {
    ($($arguments:tt)*) => { $crate::__private::event!($crate, Task, $($arguments)*) };
}

/// Records the interval since this thread's last `frame!` of that name.
///
/// It takes fields, and the options `category:`, `stack:` and `data:`.
///
/// ```
/// for number in 0..3 {
///     profiler::frame!("render", number);
/// }
/// ```
#[macro_export]
macro_rules! frame {
    ($($arguments:tt)*) => { $crate::__private::event!($crate, Frame, $($arguments)*) };
}

/// Records an absolute value. The process gets one graph for each name.
///
/// The value is a number, a `Duration`, [`Bytes`](crate::Bytes) or [`Fraction`](crate::Fraction). It takes the options
/// `category:` and `at:`.
///
/// ```
/// # let queue = [1, 2];
/// profiler::gauge!("queue depth", queue.len());
/// ```
#[macro_export]
macro_rules! gauge {
    ($($arguments:tt)*) => { $crate::__private::event!($crate, Gauge, $($arguments)*) };
}

/// Records an amount added, which may be negative. The process gets one graph of the total for each name.
///
/// It takes what [`gauge!`] takes.
///
/// ```
/// profiler::counter!("sent", profiler::Bytes(1500));
/// ```
#[macro_export]
macro_rules! counter {
    ($($arguments:tt)*) => { $crate::__private::event!($crate, Counter, $($arguments)*) };
}

/// Whether events are being recorded; with `category:`, whether those of that category are.
///
/// ```
/// if profiler::enabled!(category: "SQL") {
///     let plan = String::from("costly to work out");
///     profiler::marker!("query", category: "SQL", plan);
/// }
/// ```
#[macro_export]
macro_rules! enabled {
    () => {
        $crate::__private::is_on()
    };
    (category: $category:expr $(,)?) => {{
        use $crate::__private::{Site, SiteKind};
        static __PROFILER_SITE: Site =
            Site::new(SiteKind::Marker, ::core::option::Option::None, $category, ("", 0), &[]);
        $crate::__private::is_wanted(&__PROFILER_SITE)
    }};
    ($($other:tt)*) => {
        ::core::compile_error!("write `enabled!()` or `enabled!(category: \"IO\")`")
    };
}
