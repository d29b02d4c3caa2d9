//! Writes a thread's table of markers. The `data` column is streamed, and the others follow it.

use std::io;
use std::rc::Rc;

use super::categories::Categories;
use super::columns::Columns;
use super::json::Json;
use super::schemas::Schemas;
use super::strings::{StringArray, is_indexed};
use crate::buffer::budget::Budget;
use crate::profile::timeline::{Cause, Marker, Value};

pub(super) struct MarkerWriter<'a> {
    pub(super) schemas: Schemas,
    pub(super) strings: StringArray,
    categories: &'a Categories,
    budget: &'a Budget,
    /// The indexes of the current marker's strings.
    indexes: Vec<u32>,
}

impl<'a> MarkerWriter<'a> {
    pub(super) fn new(categories: &'a Categories, budget: &'a Rc<Budget>) -> Self {
        Self {
            schemas: Schemas::new(budget),
            strings: StringArray::new(budget),
            categories,
            budget,
            indexes: Vec::new(),
        }
    }

    pub(super) fn write_table(
        &mut self,
        out: &mut Json,
        for_each_marker: impl FnOnce(&mut dyn FnMut(&Marker)) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut columns = Columns::default();
        out.key("markers").raw(r#"{"data":["#);
        for_each_marker(&mut |marker| {
            self.indexes.clear();
            self.strings.add_marker(marker, |index| self.indexes.push(index), |_| ());
            columns.push(self.indexes[0], self.categories.of_marker(marker.category), marker.when, self.budget);
            out.next();
            self.write_data(out, marker);
        })?;
        self.budget.check()?;
        out.raw("]");
        columns.write(out);
        out.raw("}");
        Ok(())
    }

    #[inline]
    fn write_data(&mut self, out: &mut Json, marker: &Marker) {
        let Some(type_name) = self.schemas.name_of(marker.marker_type, marker.cause.is_some()) else {
            return out.raw("null");
        };
        let mut indexes = self.indexes[1..].iter();
        out.raw("{");
        for (field, value) in marker.fields() {
            out.key(&field.key);
            match value {
                _ if is_indexed(field.format, value) => out.integer(indexes.next().copied().unwrap_or(0)),
                Value::Null => out.raw("null"),
                Value::Bool(flag) => out.raw(if *flag { "true" } else { "false" }),
                Value::Integer(number) => out.integer(*number),
                Value::Float(number) => out.float(*number),
                Value::Text(text) => out.string(text),
                Value::Flow(id) => out.integer(*id),
                Value::Id(id) => out.id(*id),
                Value::Time(time) => out.time(*time),
                Value::Json(json) => out.raw(json),
            }
        }
        if let Some(cause) = marker.cause {
            write_cause(out, cause);
        }
        out.next();
        out.raw(r#""type":"#);
        out.string(type_name);
        out.raw("}");
    }
}

#[inline]
fn write_cause(out: &mut Json, Cause { stack, time, thread }: Cause) {
    out.next();
    out.raw(r#""cause":{"stack":"#);
    out.integer(stack);
    if let Some(time) = time {
        out.raw(r#","time":"#);
        out.time(time);
    }
    if let Some(thread) = thread {
        out.raw(r#","tid":"#);
        out.id(thread);
    }
    out.raw("}");
}
