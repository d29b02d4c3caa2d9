//! The run-time half of the SystemTap probes that the macros emit: their semaphores, and their arguments.
#![allow(missing_docs)]

use std::fmt::{self, Write};
use std::sync::atomic::AtomicU16;

use crate::value::Value;

/// With its final zero.
const TEXT_LIMIT: usize = 256;

/// How many tracers are attached to a probe. They write it from outside the process.
#[repr(transparent)]
pub struct Semaphore(AtomicU16);

impl Semaphore {
    #[allow(clippy::new_without_default, reason = "only for statics")]
    pub const fn new() -> Self {
        Self(AtomicU16::new(0))
    }

    #[inline(always)]
    pub fn is_raised(&self) -> bool {
        cfg!(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))
            && self.0.load(std::sync::atomic::Ordering::Relaxed) != 0
    }
}

/// Gives `fire` the first `N` values as 64-bit words. Text is a pointer to a C string that lasts for the call.
#[inline(always)]
pub fn with_arguments<const N: usize>(values: &[Value], fire: impl FnOnce(&[u64; N])) {
    let mut texts = [const { Text { bytes: [0; TEXT_LIMIT], len: 0 } }; N];
    let mut words = [0; N];
    for ((word, text), value) in words.iter_mut().zip(&mut texts).zip(values) {
        *word = argument(value, text);
    }
    fire(&words);
}

fn argument(value: &Value, text: &mut Text) -> u64 {
    // A full buffer is the only error, and what fitted is kept.
    let _ = match *value {
        Value::Unsigned(number) | Value::Bytes(number) => return number,
        Value::Signed(number) => return number as u64,
        Value::U128(number) => return *number as u64,
        Value::I128(number) => return *number as u64,
        Value::Bool(flag) => return flag.into(),
        Value::Char(letter) => return letter.into(),
        Value::F32(number) => return f64::from(number).to_bits(),
        Value::F64(number) | Value::Fraction(number) => return number.to_bits(),
        Value::Duration(duration) => return duration.as_nanos().try_into().unwrap_or(u64::MAX),
        Value::Text(string) | Value::Url(string) => text.write_str(string),
        Value::Path(path) => text.push(path.as_os_str().as_encoded_bytes()),
        Value::Display(value) => write!(text, "{value}"),
        Value::Debug(value) => write!(text, "{value:?}"),
        _ => return 0,
    };
    text.bytes.as_ptr().expose_provenance() as u64
}

struct Text {
    bytes: [u8; TEXT_LIMIT],
    len: usize,
}

impl Text {
    fn push(&mut self, bytes: &[u8]) -> fmt::Result {
        let len = bytes.len().min(TEXT_LIMIT - 1 - self.len);
        self.bytes[self.len..][..len].copy_from_slice(&bytes[..len]);
        self.len += len;
        if len == bytes.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes())
    }
}
