//! Turns a recorded field into a value and a format.

use std::borrow::Cow;

use crate::profile::records::Field;
use crate::profile::timeline::{Format, Value};

/// The largest integer that every reader of JSON takes exactly.
const EXACT: u128 = 1 << 53;

impl<'a> Field<'a> {
    /// For a graph.
    pub(super) fn number(self) -> Option<f64> {
        Some(match self {
            Self::Integer(is_negative, size) => size as f64 * if is_negative { -1.0 } else { 1.0 },
            // It goes by way of its digits, or 0.1 would become 0.10000000149.
            Self::F32(number) => number.to_string().parse().ok()?,
            Self::F64(number) | Self::Fraction(number) | Self::Milliseconds(number) => number,
            Self::Bytes(size) => size as f64,
            _ => return None,
        })
    }

    pub(super) fn natural_format(self) -> Format {
        match self {
            Self::None | Self::Bool(_) => Format::PublicText,
            Self::Integer(..) => Format::Integer,
            Self::F32(_) | Self::F64(_) => Format::Decimal,
            Self::Text(_) => Format::PrivateText,
            Self::Path(_) => Format::Path,
            Self::Url(_) => Format::Url,
            Self::Bytes(_) => Format::Bytes,
            Self::Fraction(_) => Format::Percentage,
            Self::Milliseconds(_) => Format::Duration,
        }
    }

    /// The format is `wished`, if that suits the value. A number that a viewer would round or refuse becomes text.
    #[inline(always)]
    pub(super) fn shown(self, wished: Option<Format>) -> (Value<'a>, Format) {
        let as_text = |text: String| (Value::Text(Cow::Owned(text)), Format::PublicText);
        let if_number = wished.filter(|format| format.is_number());
        let (value, format) = match self {
            Self::None => (Value::Null, None),
            Self::Bool(flag) => (Value::Bool(flag), None),
            Self::Text(text) | Self::Path(text) | Self::Url(text) => {
                let suits = |format: &Format| matches!(format, Format::PublicText | Format::Url | Format::Path);
                (Value::Text(text.to_str()), wished.filter(suits))
            }
            Self::Integer(is_negative, size) => {
                let sign = if is_negative { "-" } else { "" };
                // The Firefox Profiler shows only 32 bits of a hexadecimal number.
                if wished == Some(Format::Hexadecimal) && (is_negative || size > u32::MAX.into()) {
                    return as_text(format!("{sign}{size:#x}"));
                } else if size > EXACT {
                    return as_text(format!("{sign}{size}"));
                }
                (Value::Integer(if is_negative { -(size as i64) } else { size as i64 }), if_number)
            }
            Self::Bytes(size) if u128::from(size) > EXACT => return as_text(size.to_string()),
            Self::Bytes(size) => (Value::Integer(size as i64), None),
            Self::F32(_) | Self::F64(_) | Self::Fraction(_) | Self::Milliseconds(_) => {
                let number = self.number().unwrap_or(f64::NAN);
                if !number.is_finite() {
                    return as_text(number.to_string());
                }
                (Value::Float(number), if_number.filter(|_| matches!(self, Self::F32(_) | Self::F64(_))))
            }
        };
        (value, format.unwrap_or(self.natural_format()))
    }
}
