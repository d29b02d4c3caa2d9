//! The one parser of sizes and times, for variables and for the command's options.
//!
//! Either is a number, which may have a fraction and underscores, and a unit. Case does not matter, nor does space
//! around the two. An error says what would have been right.

use std::time::Duration;

use super::choices::one_of;

const KIB: f64 = 1024.0;
const MIB: f64 = 1024.0 * KIB;
const GIB: f64 = 1024.0 * MIB;
const TIB: f64 = 1024.0 * GIB;

/// In bytes. Of two units that are equally near a misspelt one, the earlier is suggested.
const SIZE_UNITS: [[(&str, f64); 4]; 5] = [
    [("mib", MIB), ("mb", MIB), ("m", MIB), ("mi", MIB)],
    [("gib", GIB), ("gb", GIB), ("g", GIB), ("gi", GIB)],
    [("kib", KIB), ("kb", KIB), ("k", KIB), ("ki", KIB)],
    [("bytes", 1.0), ("byte", 1.0), ("b", 1.0), ("", 1.0)],
    [("tib", TIB), ("tb", TIB), ("t", TIB), ("ti", TIB)],
];

/// In nanoseconds. There are two characters for "micro".
const TIME_UNITS: [[(&str, f64); 4]; 5] = [
    [("ms", 1e6), ("msec", 1e6), ("millis", 1e6), ("milliseconds", 1e6)],
    [("s", 1e9), ("sec", 1e9), ("secs", 1e9), ("seconds", 1e9)],
    [("us", 1e3), ("\u{b5}s", 1e3), ("\u{3bc}s", 1e3), ("usec", 1e3)],
    [("m", 6e10), ("min", 6e10), ("mins", 6e10), ("minutes", 6e10)],
    [("h", 3.6e12), ("hours", 3.6e12), ("second", 1e9), ("ns", 1.0)],
];

/// Reads a number of bytes, such as `64MiB`, `1.5G` or `65536`. All units are powers of 1,024, as is usual for memory.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    quantity(text, SIZE_UNITS.as_flattened(), "a size such as 64MiB").map(|bytes| bytes as u64)
}

/// Reads a time, such as `500us` or `2.5 s`. Only 0 may lack a unit.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let nanoseconds = quantity(text, TIME_UNITS.as_flattened(), "a time such as 500us or 5s")?;
    Ok(Duration::from_nanos(nanoseconds.round() as u64))
}

/// Returns the number times its unit, which is less than `u64::MAX`.
fn quantity(text: &str, units: &[(&'static str, f64)], expected: &str) -> Result<f64, String> {
    let text = text.trim().to_lowercase().replace('_', "");
    let text = text.strip_prefix('+').unwrap_or(&text);
    let number_len = text.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(text.len());
    let (number, unit) = (&text[..number_len], text[number_len..].trim_start());
    let advice = format!("write a number and a unit, for {expected}");
    let Ok(amount) = number.parse::<f64>() else { return Err(advice) };

    let fits = |scale: f64| amount * scale < u64::MAX as f64;
    let would_work = |unit: &str| !unit.is_empty() && one_of(unit, units).is_ok_and(fits);
    match one_of(unit, units) {
        Ok(scale) if fits(scale) => Ok(amount * scale),
        Ok(_) => Err("it is too large".to_owned()),
        Err(_) if amount == 0.0 && unit.is_empty() => Ok(0.0),
        Err(nearest) if would_work(nearest) && unit.chars().all(char::is_alphabetic) => {
            Err(format!("{advice}; did you mean {number}{nearest}?"))
        }
        Err(_) => Err(advice),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_prefix_of_a_size_takes_each_ending() {
        for (prefix, shift) in [("K", 10), ("m", 20), ("G", 30), ("T", 40)] {
            for ending in ["", "i", "B", "iB"] {
                assert_eq!(parse_size(&format!("64{prefix}{ending}")), Ok(64 << shift), "{prefix}{ending}");
            }
        }
    }

    #[test]
    fn a_size_may_have_space_a_sign_a_fraction_and_underscores() {
        for text in [" 1.5 kb ", "+1536", "1_536 bytes", "1536.B"] {
            assert_eq!(parse_size(text), Ok(1536), "{text}");
        }
    }

    #[test]
    fn what_is_refused_gets_advice() {
        for text in ["", "MiB", "-1", "1.2.3", "5parsecs", "inf", "1e3"] {
            assert!(parse_size(text).unwrap_err().contains("a size such as"), "{text}");
        }
        assert_eq!(parse_size("99999999T"), Err("it is too large".to_owned()));
        assert!(parse_size("64 MBi").unwrap_err().ends_with("did you mean 64mib?"));
        assert!(parse_duration("5 sek").unwrap_err().ends_with("did you mean 5sec?"));
    }

    #[test]
    fn only_a_time_of_zero_may_lack_its_unit() {
        assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
        assert_eq!(parse_duration("2.5 S"), Ok(Duration::from_millis(2500)));
        assert!(parse_duration("5").is_err());
    }
}
