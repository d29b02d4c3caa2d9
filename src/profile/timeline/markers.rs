//! Markers: named instants and intervals, with fields.

use std::borrow::Cow;
use std::io;
use std::rc::Rc;

use super::{CategoryId, Id, JsonObject, StackId};
use crate::profile::Ns;

/// Given a track's key, it visits that track's markers. It may pass over those whose role is not wanted.
pub(crate) type MarkerSource<'a> = Box<dyn Fn(u32, fn(Role) -> bool, &mut dyn FnMut(&Marker)) -> io::Result<()> + 'a>;

/// It borrows from its source, and so lasts only for a visit.
#[derive(Clone, Copy)]
pub(crate) struct Marker<'a> {
    pub name: &'a str,
    pub when: When,
    pub category: CategoryId,
    /// Markers of one type share it, so its address serves as a key.
    pub marker_type: &'a Rc<MarkerType>,
    /// One for each of the type's fields.
    pub values: &'a [Value<'a>],
    pub cause: Option<Cause>,
}

impl<'a> Marker<'a> {
    pub fn fields(&self) -> impl Iterator<Item = (&'a FieldType, &'a Value<'a>)> + use<'a> {
        self.marker_type.fields.iter().zip(self.values)
    }

    pub fn value(&self, key: &str) -> Option<&'a Value<'a>> {
        self.fields().find(|(field, _)| field.key == key).map(|(_, value)| value)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum When {
    At(Ns),
    Between(Ns, Ns),
    /// An interval that is unfinished, unless an `Ended` of the same name follows on its track.
    Began(Ns),
    /// Only other programs write these.
    Ended(Ns),
}

impl When {
    /// The first time that it names.
    #[inline]
    pub fn time(self) -> Ns {
        let (Self::At(time) | Self::Between(time, _) | Self::Began(time) | Self::Ended(time)) = self;
        time
    }

    #[inline]
    pub fn map(self, change: impl Fn(Ns) -> Ns) -> Self {
        match self {
            Self::At(time) => Self::At(change(time)),
            Self::Between(start, end) => Self::Between(change(start), change(end)),
            Self::Began(start) => Self::Began(change(start)),
            Self::Ended(end) => Self::Ended(change(end)),
        }
    }
}

/// A marker's stack, and when and on which thread that was taken.
#[derive(Clone, Copy)]
pub(crate) struct Cause {
    pub stack: StackId,
    pub time: Option<Ns>,
    pub thread: Option<Id>,
}

#[derive(Clone)]
pub(crate) enum Value<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(Cow<'a, str>),
    /// The id of a flow. Files hold it as text, so it is `Text` in a timeline that was read from one.
    Flow(u64),
    /// Of a thread or a process, as the field's format says.
    Id(Id),
    /// A moment on the timeline.
    Time(Ns),
    /// A list or a table from another program, as JSON text.
    Json(Cow<'a, str>),
}

impl Value<'_> {
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }
}

/// What the markers of one call site have in common, if they have the same fields. Keys that are made at run time can
/// give each marker a type of its own, so it is kept small.
#[derive(Clone, Default)]
pub(crate) struct MarkerType {
    pub role: Role,
    /// Whether their name is known to be a literal in the program's source, and so holds none of its data.
    pub has_literal_name: bool,
    /// For a call site, its file and line.
    pub description: Option<Rc<str>>,
    pub fields: Vec<FieldType>,
    /// A line that sums a marker up. Without one, that is a list of its fields.
    pub summary: Option<Vec<SummaryPart>>,
    pub stored: Option<Box<StoredType>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Role {
    /// Something that the program did, or that befell its recording.
    #[default]
    Event,
    /// It has the field `signal`.
    Crash,
    /// It has the fields `message` and `location`.
    Panic,
    /// A run of samples that were all taken on the CPU in the field `cpu`.
    OnCpu,
    /// The kernel's account of a thread's time.
    Scheduling,
    /// A point of a gauge, in formats that store these as markers. A timeline has them among its graphs.
    GaugePoint,
    /// A wait for one of the locks of the feature `locks`.
    LockWait,
    /// A future, from its first poll to its end. It and the next four have the fields of [`tasks`](super::tasks).
    Task,
    /// One poll of a root task. A task that needed only one has just its own interval.
    Poll,
    /// The time from a poll to the next, with the stack at which the task waited.
    Await,
    /// It follows an `Await`, with another stack at which the task waited meanwhile.
    OtherAwait,
    /// It follows those, with the stack that woke the task.
    Wake,
}

impl Role {
    /// Whether markers of this role stand for something in the program's own code, rather than for our observations.
    pub fn is_programs(self) -> bool {
        matches!(self, Self::Event | Self::LockWait | Self::Task | Self::Crash | Self::Panic | Self::GaugePoint)
    }
}

#[derive(Clone)]
pub(crate) struct FieldType {
    pub key: String,
    /// What to show in place of the key.
    pub label: Option<Box<str>>,
    pub format: Format,
    /// The shape and colour of a graph of its values.
    pub graph: Option<Box<(String, String)>>,
}

impl FieldType {
    pub fn new(key: &str, label: &str, format: Format) -> Self {
        Self { key: key.to_owned(), label: (label != key).then(|| label.into()), format, graph: None }
    }
}

#[derive(Clone)]
pub(crate) enum SummaryPart {
    Text(String),
    /// The value of the field with this key.
    Field(String),
}

/// How the file that a marker was read from presents its type, so that a new file can do the same.
#[derive(Clone)]
pub(crate) struct StoredType {
    pub name: String,
    /// The viewer has types of its own, which need none.
    pub schema: Option<JsonObject>,
}

/// How a value is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    /// Text that stays in a profile when the viewer uploads it.
    PublicText,
    PrivateText,
    /// Text that a file stores once, however many markers have it.
    RepeatedText,
    Path,
    Url,
    Flow,
    EndOfFlow,
    Thread,
    Process,
    Time,
    Integer,
    Decimal,
    Hexadecimal,
    Bytes,
    Percentage,
    /// These three are in milliseconds.
    Duration,
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
    /// A list, a table, or a field that its file does not describe.
    Other,
}

impl Format {
    /// The words of `#[profiler(format = ...)]`, which are the viewer's too.
    const NAMES: [(Self, &str); 20] = [
        (Self::PublicText, "string"),
        (Self::PrivateText, "sanitized-string"),
        (Self::RepeatedText, "unique-string"),
        (Self::Path, "file-path"),
        (Self::Url, "url"),
        (Self::Flow, "flow-id"),
        (Self::EndOfFlow, "terminating-flow-id"),
        (Self::Thread, "tid"),
        (Self::Process, "pid"),
        (Self::Time, "time"),
        (Self::Integer, "integer"),
        (Self::Decimal, "decimal"),
        (Self::Hexadecimal, "hexadecimal"),
        (Self::Bytes, "bytes"),
        (Self::Percentage, "percentage"),
        (Self::Duration, "duration"),
        (Self::Seconds, "seconds"),
        (Self::Milliseconds, "milliseconds"),
        (Self::Microseconds, "microseconds"),
        (Self::Nanoseconds, "nanoseconds"),
    ];

    pub fn from_name(name: &str) -> Self {
        Self::NAMES.iter().find(|(_, known)| *known == name).map_or(Self::Other, |(format, _)| *format)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(known, _)| *known == self).map_or("string", |(_, name)| name)
    }

    pub fn is_number(self) -> bool {
        use Format::*;
        matches!(self, Integer | Decimal | Hexadecimal | Bytes | Percentage)
            || matches!(self, Duration | Seconds | Milliseconds | Microseconds | Nanoseconds)
    }
}
