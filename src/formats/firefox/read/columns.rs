//! Columns that can have a row for each marker, parsed straight into a compact form.

use std::cell::RefCell;
use std::fmt;
use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxBuildHasher;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::nanoseconds;
use super::payloads::Payloads;
use crate::buffer::budget::Budget;
use crate::profile::Ns;
use crate::profile::timeline::Id;
use crate::profile::timeline::table::StringList;
use crate::profile::timeline::varints::{Runs, Steps};

/// What the columns of one file share. A derived `Deserialize` can pass nothing down, so it is kept for the thread.
pub(super) struct ParseState {
    pub(super) budget: Rc<Budget>,
    pub(super) payloads: Payloads,
    /// Why the parse was ended early, if it was.
    pub(super) refusal: Option<String>,
}

thread_local! {
    static STATE: RefCell<Option<ParseState>> = const { RefCell::new(None) };
}

impl ParseState {
    /// Runs `parse` with a new state, and returns that too.
    pub(super) fn during<R>(budget: &Rc<Budget>, parse: impl FnOnce() -> R) -> (R, Self) {
        STATE.set(Some(Self { budget: budget.clone(), payloads: Payloads::default(), refusal: None }));
        (parse(), STATE.take().expect("the state was just set"))
    }

    pub(super) fn with<R>(work: impl FnOnce(&mut Self) -> R) -> R {
        STATE.with_borrow_mut(|state| work(state.as_mut().expect("columns are parsed only within `during`")))
    }
}

/// Calls `push` with each element of an array.
fn parse_array<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
    mut push: impl FnMut(T, &Budget),
) -> Result<(), D::Error> {
    struct Elements<T, F>(F, PhantomData<T>);

    impl<'de, T: Deserialize<'de>, F: FnMut(T)> Visitor<'de> for Elements<T, F> {
        type Value = ();

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
            while let Some(element) = elements.next_element()? {
                self.0(element);
            }
            Ok(())
        }
    }
    let budget = ParseState::with(|state| state.budget.clone());
    deserializer.deserialize_seq(Elements(|element| push(element, &budget), PhantomData))
}

#[derive(Default)]
pub(super) struct NumberColumn {
    pub(super) numbers: Runs,
    pub(super) len: usize,
    pub(super) max: Option<u32>,
}

impl<'de> Deserialize<'de> for NumberColumn {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut column = Self::default();
        parse_array(deserializer, |number: u32, budget| {
            column.numbers.push(number, budget);
            (column.len, column.max) = (column.len + 1, column.max.max(Some(number)));
        })?;
        Ok(column)
    }
}

/// Times, some of which may be `null`.
#[derive(Default)]
pub(super) struct TimeColumn {
    /// 1 for each row that has a time.
    has_time: Runs,
    times: Steps,
    pub(super) len: usize,
    out_of_range: Option<f64>,
}

impl TimeColumn {
    /// `place` is where in the file the column stands.
    pub(super) fn check(&self, place: &str) -> Result<()> {
        self.out_of_range.map_or(Ok(()), |ms| super::time(place, ms).map(drop))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Option<Ns>> {
        let mut times = self.times.iter();
        self.has_time.iter().map(move |has_time| if has_time == 1 { times.next() } else { None })
    }
}

impl<'de> Deserialize<'de> for TimeColumn {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut column = Self::default();
        parse_array(deserializer, |ms: Option<f64>, budget| {
            let time = ms.and_then(nanoseconds);
            column.has_time.push(time.is_some().into(), budget);
            match time {
                Some(time) => column.times.push(time, budget),
                None => column.out_of_range = column.out_of_range.or(ms),
            }
            column.len += 1;
        })?;
        Ok(column)
    }
}

#[derive(Default)]
pub(super) struct StringColumn(pub(super) Rc<StringList>);

impl<'de> Deserialize<'de> for StringColumn {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut strings = StringList::default();
        // A refusal shows when the budget is checked, after the parse.
        parse_array(deserializer, |text: String, budget| strings.push(&text, budget).unwrap_or_default())?;
        Ok(Self(strings.into()))
    }
}

/// An index or another number that may be absent, which some columns write as `null` and others as -1.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Option<i64>")]
pub(super) struct Index(pub(super) Option<u32>);

impl TryFrom<Option<i64>> for Index {
    type Error = String;

    fn try_from(number: Option<i64>) -> Result<Self, String> {
        let index = number.filter(|&number| number != -1).map(u32::try_from).transpose();
        index.map(Self).map_err(|_| format!("{} is out of range", number.unwrap_or_default()))
    }
}

/// A pid or a tid, which may be a number or any string.
#[derive(Clone, Copy, Default)]
pub(super) struct StoredId(pub(super) Id);

/// A string that is not of the form `1234` or `1234.2` gets a suffix that keeps it apart from all others.
pub(super) fn id_from_text(text: &str) -> Id {
    let digits = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let suffix = text[digits..].strip_prefix('.').and_then(|suffix| suffix.parse().ok());
    let id = Id { number: text[..digits].parse().unwrap_or(0), suffix: suffix.unwrap_or(0) };
    if id.to_string() == text { id } else { Id { suffix: FxBuildHasher.hash_one(text) as u32 | 1 << 31, ..id } }
}

impl<'de> Deserialize<'de> for StoredId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NumberOrText;

        impl Visitor<'_> for NumberOrText {
            type Value = Id;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a pid or a tid")
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Id, E> {
                Ok(Id { number, suffix: 0 })
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Id, E> {
                Ok(id_from_text(&number.to_string()))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Id, E> {
                Ok(id_from_text(text))
            }
        }
        deserializer.deserialize_any(NumberOrText).map(Self)
    }
}
