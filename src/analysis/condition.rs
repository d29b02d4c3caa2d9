//! Conditions on the fields of markers, such as `status=500` and `rows>100`.

use std::fmt;
use std::str::FromStr;

use serde_json::Value as JsonValue;

use super::slowest::to_json;
use crate::profile::timeline::Value;

#[derive(Clone)]
pub(crate) struct Condition {
    pub key: String,
    /// One of [`OPERATORS`].
    operator: &'static str,
    value: String,
}

/// None is the start of a later one.
const OPERATORS: [&str; 7] = ["!=", "<=", ">=", "==", "=", "<", ">"];

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = OPERATORS.into_iter().filter_map(|operator| Some((text.find(operator)?, operator)));
        let Some((at @ 1.., operator)) = found.min_by_key(|&(at, _)| at) else {
            return Err("expected KEY=VALUE, such as status=200, or the same with !=, <, <=, > or >=".to_owned());
        };
        let value = &text[at + operator.len()..];
        if operator.starts_with(['<', '>']) && value.parse::<f64>().is_err() {
            return Err(format!("expected a plain number after {operator}; durations are in milliseconds"));
        }
        Ok(Self { key: text[..at].to_owned(), operator, value: value.to_owned() })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.key, self.operator, self.value)
    }
}

impl Condition {
    pub fn accepts(&self, value: &Value) -> bool {
        let value = to_json(value);
        let order = || as_number(&value)?.partial_cmp(&self.value.parse().ok()?);
        match self.operator {
            "=" | "==" => self.equals(&value),
            "!=" => !self.equals(&value),
            "<" => order().is_some_and(|order| order.is_lt()),
            "<=" => order().is_some_and(|order| order.is_le()),
            ">" => order().is_some_and(|order| order.is_gt()),
            _ => order().is_some_and(|order| order.is_ge()),
        }
    }

    fn equals(&self, value: &JsonValue) -> bool {
        match value {
            // `Debug` puts quotes around a text.
            JsonValue::String(text) => text.trim_matches('"') == self.value.trim_matches('"'),
            JsonValue::Number(number) if number.is_f64() => self.value.parse().ok() == number.as_f64(),
            other => serde_json::from_str::<JsonValue>(&self.value).is_ok_and(|wanted| wanted == *other),
        }
    }
}

/// A number that was recorded through `Debug` or `Display` is text.
pub(super) fn as_number(value: &JsonValue) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}
