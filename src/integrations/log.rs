//! A logger for the `log` crate.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use log::{Level, LevelFilter, Log, Metadata, Record, SetLoggerError};

/// Records each log line as a marker, named after its target and in the category `log`, and passes it on.
///
/// The wrapped logger still gets only the lines that it has enabled.
///
/// ```
/// # struct Console;
/// # impl log::Log for Console {
/// #     fn enabled(&self, _: &log::Metadata) -> bool { true }
/// #     fn log(&self, _: &log::Record) {}
/// #     fn flush(&self) {}
/// # }
/// let logger = profiler::Logger::new(Console).stacks_from(log::Level::Warn).records_from(log::Level::Debug);
/// logger.install(log::LevelFilter::Info)?;
/// # Ok::<(), log::SetLoggerError>(())
/// ```
#[derive(Debug)]
pub struct Logger<L> {
    inner: L,
    stacks_from: LevelFilter,
    records_from: LevelFilter,
}

/// The program's own maximum level, as a number, while a recording has raised that of `log`.
static OWN_LEVEL: AtomicUsize = AtomicUsize::new(NOT_RAISED);
const NOT_RAISED: usize = usize::MAX;

impl<L: Log> Logger<L> {
    /// Wraps `inner`, and takes no stacks.
    pub const fn new(inner: L) -> Self {
        Self { inner, stacks_from: LevelFilter::Off, records_from: LevelFilter::Off }
    }

    /// Takes a stack for each line of this level or a more severe one.
    #[must_use]
    pub fn stacks_from(self, level: Level) -> Self {
        Self { stacks_from: level.to_level_filter(), ..self }
    }

    /// Also records lines of this level or a more severe one that are beyond the maximum of
    /// [`install`](Self::install). They are on only while a recording runs, and are not passed on.
    #[must_use]
    pub fn records_from(self, level: Level) -> Self {
        Self { records_from: level.to_level_filter(), ..self }
    }

    /// Makes it the global logger. `max_level` is what the wrapped logger needs, as for [`log::set_max_level`]. Fails if
    /// there is a logger already.
    pub fn install(self, max_level: LevelFilter) -> Result<(), SetLoggerError>
    where
        L: 'static,
    {
        let records_from = self.records_from;
        log::set_boxed_logger(Box::new(self))?;
        log::set_max_level(max_level);
        if records_from != LevelFilter::Off {
            raise_while_recording(records_from);
        }
        Ok(())
    }

    fn passes_on(&self, line: &Metadata) -> bool {
        let is_only_for_us = self.records_from != LevelFilter::Off
            && line.level() as usize > OWN_LEVEL.load(SeqCst).min(log::max_level() as usize);
        !is_only_for_us && self.inner.enabled(line)
    }
}

#[cfg(not(engine))]
fn raise_while_recording(_: LevelFilter) {}

#[cfg(engine)]
fn raise_while_recording(level: LevelFilter) {
    use crate::recording::foreign::takes_category;
    use crate::{State, Subscription};

    let raise = move || {
        let own = log::max_level();
        if own < level && takes_category("log") {
            OWN_LEVEL.store(own as usize, SeqCst);
            log::set_max_level(level);
        }
    };
    // A global logger stays for good.
    std::mem::forget(Subscription::outermost(move |state| match state {
        State::Started | State::Resumed => raise(),
        State::Paused | State::Stopping => {
            // A level that the program has set meanwhile stays.
            let own = LevelFilter::iter().nth(OWN_LEVEL.load(SeqCst));
            own.filter(|_| log::max_level() == level).into_iter().for_each(log::set_max_level);
            OWN_LEVEL.store(NOT_RAISED, SeqCst);
        }
    }));
    raise();
}

impl<L: Log> Log for Logger<L> {
    fn enabled(&self, metadata: &Metadata) -> bool {
        crate::enabled!(category: "log") || self.passes_on(metadata)
    }

    fn log(&self, line: &Record) {
        let (with_stack, is_passed_on) = (line.level() <= self.stacks_from, self.passes_on(line.metadata()));
        if !is_passed_on {
            return record(line, with_stack);
        } else if !crate::enabled!(category: "log") {
            return self.inner.log(line);
        }
        // Some values can be formatted only once.
        let mut message = Message { start: [0; 1024], len: 0, rest: String::new() };
        let _ = fmt::write(&mut message, *line.args());
        let start = str::from_utf8(&message.start[..message.len]).unwrap_or_default();
        let arguments = format_args!("{start}{}", message.rest);
        let line =
            line.to_builder().args(if line.args().as_str().is_some() { *line.args() } else { arguments }).build();
        record(&line, with_stack);
        self.inner.log(&line);
    }

    fn flush(&self) {
        self.inner.flush();
    }
}

/// Only a long one needs the heap.
struct Message {
    start: [u8; 1024],
    len: usize,
    rest: String,
}

impl fmt::Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        match self.start.get_mut(self.len..self.len + text.len()).filter(|_| self.rest.is_empty()) {
            Some(room) => {
                room.copy_from_slice(text.as_bytes());
                self.len += text.len();
            }
            None => self.rest += text,
        }
        Ok(())
    }
}

#[cfg(not(engine))]
fn record(_: &Record, _: bool) {}

#[cfg(engine)]
fn record(line: &Record, with_stack: bool) {
    use log::kv::{self, VisitSource};

    use crate::recording::field_writer::FieldWriter;
    use crate::recording::foreign::marker_with;
    use crate::recording::is_wanted;
    use crate::site::{Key, Site, SiteKind};
    use crate::value::Value;

    struct Pairs<'a, 'b, 'c>(&'a mut FieldWriter<'b, 'c>);

    impl VisitSource<'_> for Pairs<'_, '_, '_> {
        fn visit_pair(&mut self, key: kv::Key, value: kv::Value) -> Result<(), kv::Error> {
            let typed = (value.to_bool().map(Value::Bool))
                .or_else(|| value.to_u64().map(Value::Unsigned))
                .or_else(|| value.to_i64().map(Value::Signed))
                .or_else(|| value.to_f64().map(Value::F64));
            // A pair must not replace the line's own field.
            self.0.put(Value::Key(match key.as_str() {
                "level" => "level_",
                "message" => "message_",
                "at" => "at_",
                key => key,
            }));
            self.0.put(typed.unwrap_or(Value::Display(&value)));
            Ok(())
        }
    }

    const KEYS: &[Key] = &[Key::new("level"), Key::new("message"), Key::new("at")];
    static SITE: Site = Site::new(SiteKind::Integration, None, "log", (file!(), line!()), KEYS);
    if !is_wanted(&SITE) {
        return;
    }
    let here = crate::os::cpu::here();
    marker_with(&SITE, |fields| {
        fields.put(Value::Name(line.target()));
        fields.put(Value::Text(line.level().as_str()));
        fields.put(Value::Display(line.args()));
        match line.file().zip(line.line()) {
            Some((file, number)) => fields.put(Value::Display(&format_args!("{file}:{number}"))),
            None => fields.put(Value::None),
        }
        let _ = line.key_values().visit(&mut Pairs(fields));
        if with_stack {
            fields.put(Value::Stack(&here));
        }
    });
}
