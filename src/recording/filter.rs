//! Which threads and categories a recording takes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::buffer::wire::Identity;
use crate::os;

/// Patterns in which `*` stands for any text.
#[derive(Default)]
pub(crate) struct Filter {
    /// The patterns of which one must match, or `None` to let all through.
    only: Option<Vec<Wanted>>,
    except: Vec<String>,
}

struct Wanted {
    pattern: String,
    has_matched: AtomicBool,
}

impl Filter {
    pub(crate) fn new(only: Option<&[String]>, except: &[String]) -> Self {
        let wanted = |pattern: &String| Wanted { pattern: pattern.clone(), has_matched: false.into() };
        Self { only: only.map(|only| only.iter().map(wanted).collect()), except: except.to_vec() }
    }

    /// The patterns in `only` that have matched nothing so far, and so may be misspelt.
    pub(crate) fn unmatched(&self) -> impl Iterator<Item = &str> {
        let unmatched = self.only.iter().flatten().filter(|wanted| !wanted.has_matched.load(Relaxed));
        unmatched.map(|wanted| wanted.pattern.as_str())
    }

    pub(crate) fn is_open(&self) -> bool {
        self.only.is_none() && self.except.is_empty()
    }

    pub(crate) fn admits_category(&self, category: &str) -> bool {
        self.admits(|pattern| matches(pattern, category.as_bytes(), false))
    }

    pub(crate) fn admits_thread(&self, thread: &Identity) -> bool {
        // Linux keeps 15 bytes of a name, so that many may be only the start of it.
        let may_be_cut = cfg!(target_os = "linux") && thread.name().len() == 15;
        self.admits(|pattern| {
            matches(pattern, thread.name(), may_be_cut) || (pattern == b"main" && thread.tid == os::thread::pid())
        })
    }

    fn admits(&self, is_match: impl Fn(&[u8]) -> bool) -> bool {
        let mut is_wanted = self.only.is_none();
        for wanted in self.only.iter().flatten().filter(|wanted| is_match(wanted.pattern.as_bytes())) {
            is_wanted = true;
            // The flag is written only once, since all threads read its cache line.
            if !wanted.has_matched.load(Relaxed) {
                wanted.has_matched.store(true, Relaxed);
            }
        }
        is_wanted && !self.except.iter().any(|pattern| is_match(pattern.as_bytes()))
    }
}

fn matches(pattern: &[u8], text: &[u8], may_be_cut: bool) -> bool {
    let mut parts = pattern.split(|&byte| byte == b'*');
    let first = parts.next().unwrap_or_default();
    let Some(mut rest) = text.strip_prefix(first) else { return may_be_cut && first.starts_with(text) };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    for part in parts.filter(|part| !part.is_empty()) {
        let Some(at) = rest.windows(part.len()).position(|window| window == part) else { return false };
        rest = &rest[at + part.len()..];
    }
    rest.ends_with(last)
}

#[cfg(test)]
mod tests {
    #[test]
    fn stars_stand_for_any_text() {
        let matches = |pattern: &str, text: &str| super::matches(pattern.as_bytes(), text.as_bytes(), false);
        for (pattern, text) in
            [("a", "a"), ("*", ""), ("io-*", "io-7"), ("*-7", "io-7"), ("a*b*c", "abbc"), ("a**", "a")]
        {
            assert!(matches(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [("a", "ab"), ("ab", "a"), ("ab*b", "ab"), ("a*b*c", "acb"), ("", "a")] {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
    }

    #[test]
    fn a_name_that_the_kernel_cut_matches_the_whole_one() {
        assert!(super::matches(b"tokio-runtime-worker", b"tokio-runtime-w", true));
        assert!(super::matches(b"tokio-runtime-worker-*", b"tokio-runtime-w", true));
        assert!(!super::matches(b"tokio-runtime-timer", b"tokio-runtime-w", true));
    }
}
