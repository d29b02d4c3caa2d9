//! What is known of a call site at compile time.
#![allow(missing_docs)]
#![cfg_attr(not(engine), allow(dead_code))]

#[derive(Clone, Copy)]
pub enum SiteKind {
    Marker = 0,
    Span = 1,
    Frame = 2,
    Gauge = 3,
    Counter = 4,
    /// Not an event, but the fields of a `#[derive(Marker)]` type.
    Data = 5,
    /// A marker or span from an integration. Its stack ends in frames that the export drops.
    Integration = 16,
    Allocation = 17,
}

/// A field's key, and how to show it. Empty strings stand for the defaults.
pub struct Key {
    pub key: &'static str,
    pub label: &'static str,
    pub format: &'static str,
    pub graph: &'static str,
    pub color: &'static str,
}

impl Key {
    pub const fn new(key: &'static str) -> Self {
        Self { key, label: "", format: "", graph: "", color: "" }
    }
}

pub struct Site {
    /// Low half: the id of the last recording that the site was published in. High half: its index there, and a kind.
    /// See `recording::catalog`.
    #[cfg(engine)]
    pub(crate) state: crate::sync::atomic::AtomicU64,
    pub(crate) kind: SiteKind,
    /// `None` if each event brings its own name. For `Data`, this is the label.
    pub(crate) name: Option<&'static str>,
    pub(crate) category: &'static str,
    pub(crate) file: &'static str,
    pub(crate) line: u32,
    pub(crate) keys: &'static [Key],
}

impl Site {
    pub const fn new(
        kind: SiteKind,
        name: Option<&'static str>,
        category: &'static str,
        (file, line): (&'static str, u32),
        keys: &'static [Key],
    ) -> Self {
        Self {
            #[cfg(engine)]
            state: crate::sync::atomic::AtomicU64::new(u64::MAX),
            kind,
            name,
            category,
            file,
            line,
            keys,
        }
    }
}
