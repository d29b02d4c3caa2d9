//! Numbers as people read and write them: with their units, and to three digits.

use crate::profile::timeline::{Format, Unit};

/// Milliseconds, to three digits in a fitting unit.
pub fn duration(ms: f64) -> String {
    let units = [(1e3, "s"), (1.0, "ms"), (1e-3, "µs"), (1e-6, "ns")];
    let Some((scale, unit)) = units.into_iter().find(|(scale, _)| ms.abs() >= scale * 0.9995) else {
        return "0 ms".into();
    };
    format!("{} {unit}", three_digits(ms / scale))
}

fn bytes(count: f64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")].map(|(bits, unit)| (2_f64.powi(bits), unit));
    match units.into_iter().find(|(scale, _)| count.abs() >= *scale) {
        Some((scale, unit)) => format!("{} {unit}", three_digits(count / scale)),
        None => format!("{} B", number(count)),
    }
}

/// A whole number in full, and any other to three digits.
fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        ..0.1 | 1e15.. => format!("{value:.2e}"),
        _ if value.fract() == 0.0 => value.to_string(),
        ..1.0 => format!("{value:.3}"),
        _ => three_digits(value),
    }
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
    format!("{value:.decimals$}")
}

pub fn percent(part: f64, whole: f64) -> String {
    if whole > 0.0 { format!("{:.1}%", 100.0 * part / whole) } else { "-".into() }
}

pub fn amount(amount: f64, unit: Unit) -> String {
    match unit {
        Unit::Milliseconds => duration(amount),
        Unit::Bytes => bytes(amount),
    }
}

/// A value with the unit that its format gives it, if it gives one.
pub fn with_unit(value: f64, format: Format) -> Option<String> {
    match format {
        Format::Bytes => Some(bytes(value)),
        Format::Duration | Format::Seconds | Format::Milliseconds | Format::Time => Some(duration(value)),
        Format::Microseconds => Some(duration(value / 1e3)),
        Format::Nanoseconds => Some(duration(value / 1e6)),
        Format::Percentage => Some(percent(value, 1.0)),
        _ => None,
    }
}

pub fn formatted(value: f64, format: Format) -> String {
    if value.is_finite() { with_unit(value, format).unwrap_or_else(|| number(value)) } else { "-".into() }
}

pub fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|number: &f64| number.is_finite() && *number >= 0.0).ok_or("expected a percentage such as 5%".into())
}
