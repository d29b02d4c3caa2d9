//! A value is read as it was meant, or refused with advice; and no variables keep a program from running.

mod spelling;
mod start;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use profiler::__fuzzing::values;

use super::capture;
use super::input::{Input, noise};

pub fn seeds() -> Vec<Vec<u8>> {
    let typed = ["1.5 GiB", "500\u{b5}s", "1_000", "Yes", "cpu", "SIGUSR1", "40", "main, io-*", "5 sek", "%p-%t"];
    typed.iter().map(|value| [b"\0", value.as_bytes()].concat()).chain(noise(100, 60)).collect()
}

/// Returns whether a value was accepted.
pub fn check(input: &[u8]) -> bool {
    let input = &mut Input(input);
    match input.below(4) {
        0 | 1 => check_any(input.0),
        2 => spelling::check(input),
        _ => start::check(input),
    }
}

/// What each reader makes of a value, as text.
fn read_by_all(value: &[u8]) -> [Result<String, String>; 6] {
    let value = OsStr::from_bytes(value);
    [
        values::size(value).map(|size| format!("{size}")),
        values::duration(value).map(|time| format!("{}ns", time.as_nanos())),
        values::count(value).map(|count| format!("{count}")),
        values::flag(value).map(|flag| format!("{flag}")),
        values::sampling(value).map(|sampling| format!("{sampling:?}")),
        values::signal(value).map(|signal| format!("{signal}")),
    ]
}

pub fn check_any(value: &[u8]) -> bool {
    let results = read_by_all(value);
    assert_eq!(read_by_all(&[b" ", &value.to_ascii_uppercase()[..], b"\n"].concat()), results, "case or space matters");
    for (reader, result) in results.iter().enumerate() {
        match result {
            Ok(read) => assert_eq!(&read_by_all(read.as_bytes())[reader], result, "it changes when typed again"),
            Err(why) => {
                capture::printable(why.as_bytes());
                let Some((_, advice)) = why.strip_suffix('?').and_then(|why| why.split_once("did you mean ")) else {
                    continue;
                };
                assert!(read_by_all(advice.as_bytes())[reader].is_ok(), "this advice is refused too: {why}");
            }
        }
    }
    let names = values::list(OsStr::from_bytes(value)).unwrap();
    assert!(names.iter().all(|name| !name.is_empty() && name.trim() == name && !name.contains(',')), "{names:?}");
    assert_eq!(values::path(OsStr::from_bytes(value)).unwrap().as_os_str().as_bytes(), value.trim_ascii());
    results.iter().any(Result::is_ok)
}
