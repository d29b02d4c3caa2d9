//! How a field's value is written, and in which of the viewer's formats.

use super::json::Json;
use crate::profile::records::Field;

/// The largest integer that the viewer reads exactly.
const EXACT: u128 = 1 << 53;

const NUMBER_FORMATS: [&str; 9] = [
    "integer",
    "decimal",
    "hexadecimal",
    "bytes",
    "percentage",
    "duration",
    "milliseconds",
    "microseconds",
    "nanoseconds",
];
const TEXT_FORMATS: [&str; 3] = ["string", "url", "file-path"];

impl Field<'_> {
    /// For a graph.
    pub(super) fn number(self) -> Option<f64> {
        Some(match self {
            Self::Integer(is_negative, size) => size as f64 * if is_negative { -1.0 } else { 1.0 },
            // By way of its digits, or 0.1 would become 0.10000000149.
            Self::F32(number) => number.to_string().parse().ok()?,
            Self::F64(number) | Self::Fraction(number) | Self::Milliseconds(number) => number,
            Self::Bytes(size) => size as f64,
            _ => return None,
        })
    }

    pub(super) fn natural_format(self) -> &'static str {
        match self {
            Self::None | Self::Bool(_) => "string",
            Self::Integer(..) => "integer",
            Self::F32(_) | Self::F64(_) => "decimal",
            Self::Text(_) => "sanitized-string",
            Self::Path(_) => "file-path",
            Self::Url(_) => "url",
            Self::Bytes(_) => "bytes",
            Self::Fraction(_) => "percentage",
            Self::Milliseconds(_) => "duration",
        }
    }

    /// Writes the value, and returns its format: `wished` if that suits it. What the viewer would round or refuse
    /// becomes a string.
    #[inline]
    pub(super) fn write(self, out: &mut Json, wished: &str) -> &'static str {
        let mut choices: &[&str] = &[];
        match self {
            Self::None => out.raw("null"),
            Self::Bool(flag) => out.raw(if flag { "true" } else { "false" }),
            Self::Text(text) | Self::Path(text) | Self::Url(text) => {
                if text.is_cut || !out.plain_string(text.bytes) {
                    out.string(&text.to_str());
                }
                choices = &TEXT_FORMATS;
            }
            Self::Integer(is_negative, size) => {
                let sign = if is_negative { "-" } else { "" };
                // The viewer shows only 32 bits of a hexadecimal number.
                if wished == "hexadecimal" && (is_negative || size > u32::MAX.into()) {
                    return as_string(out, &format!("{sign}{size:#x}"));
                } else if size > EXACT {
                    return as_string(out, &format!("{sign}{size}"));
                }
                out.raw(sign);
                out.integer(size as u64);
                choices = &NUMBER_FORMATS;
            }
            Self::Bytes(size) if u128::from(size) > EXACT => return as_string(out, &size.to_string()),
            Self::Bytes(size) => out.integer(size),
            Self::F32(_) | Self::F64(_) | Self::Fraction(_) | Self::Milliseconds(_) => {
                let number = self.number().unwrap_or(f64::NAN);
                if !number.is_finite() {
                    return as_string(out, &number.to_string());
                }
                out.float(number);
                if matches!(self, Self::F32(_) | Self::F64(_)) {
                    choices = &NUMBER_FORMATS;
                }
            }
        }
        let wish = (!wished.is_empty()).then(|| choices.iter().find(|choice| **choice == wished)).flatten();
        wish.copied().unwrap_or(self.natural_format())
    }
}

fn as_string(out: &mut Json, text: &str) -> &'static str {
    out.string(text);
    "string"
}

pub(super) fn is_number_format(format: &str) -> bool {
    NUMBER_FORMATS.contains(&format)
}
