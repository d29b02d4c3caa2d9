//! Paths of published sources, in the forms from which the Firefox Profiler can download them.
//!
//! | Source | As the compiler names it | In a file |
//! |---|---|---|
//! | the standard library | `/rustc/COMMIT/PATH` | `git:github.com/rust-lang/rust:PATH:COMMIT` |
//! | its dependencies | `/rust/deps/CRATE-VERSION/PATH` | `cargo:rust-deps:CRATE-VERSION:PATH` |
//! | a public crate | `CARGO_HOME/registry/src/REGISTRY/CRATE-VERSION/PATH` | `cargo:REGISTRY:CRATE-VERSION:PATH` |
//!
//! Crates of other registries keep their paths: the viewer would ask the public one for them, and so give their names away.

use std::borrow::Cow;

const RUST_REPOSITORY: &str = "git:github.com/rust-lang/rust:";
const STANDARD_DEPENDENCIES: &str = "rust-deps";
const REGISTRIES: &str = "registry/src/";

/// `path` in a form that the viewer can download, or else as it is.
pub(crate) fn to_fetchable(path: &str) -> Cow<'_, str> {
    fetchable(&path.replace('\\', "/")).map_or(path.into(), Cow::Owned)
}

fn fetchable(path: &str) -> Option<String> {
    if let Some(rest) = path.strip_prefix("/rustc/") {
        let (commit, within) = rest.split_once('/')?;
        let is_commit = commit.len() == 40 && commit.bytes().all(|digit| digit.is_ascii_hexdigit());
        return is_commit.then(|| format!("{RUST_REPOSITORY}{}:{commit}", without_dots(within)));
    }
    let (registry, rest) = match path.strip_prefix("/rust/deps/") {
        Some(rest) => (STANDARD_DEPENDENCIES, rest),
        None => {
            path.split_once(REGISTRIES)?.1.split_once('/').filter(|(registry, _)| registry.contains("crates.io-"))?
        }
    };
    let (package, within) = rest.split_once('/')?;
    // The viewer knows only plain versions, such as `1.2.3`.
    let mut numbers = package.rsplit_once('-')?.1.split('.').map(str::parse::<u64>);
    let is_plain = numbers.clone().count() == 3 && numbers.all(|number| number.is_ok());
    is_plain.then(|| format!("cargo:{registry}:{package}:{}", without_dots(within)))
}

/// Resolves each `..`, which `#[path]` and `include!` leave in a path and no archive has.
fn without_dots(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    parts.join("/")
}

/// The reverse of [`to_fetchable`], as far as it can be known: a crate's path is relative to Cargo's home.
#[cfg(feature = "cli")]
pub(crate) fn from_fetchable(path: &str) -> Cow<'_, str> {
    if let Some((within, commit)) = path.strip_prefix(RUST_REPOSITORY).and_then(|rest| rest.rsplit_once(':')) {
        return format!("/rustc/{commit}/{within}").into();
    }
    match Vec::from_iter(path.splitn(4, ':'))[..] {
        ["cargo", STANDARD_DEPENDENCIES, package, within] => format!("/rust/deps/{package}/{within}").into(),
        ["cargo", registry, package, within] if registry.contains("crates.io-") => {
            format!("{REGISTRIES}{registry}/{package}/{within}").into()
        }
        _ => path.into(),
    }
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use super::*;

    #[test]
    fn only_published_sources_become_fetchable() {
        let commit = "0123456789abcdef0123456789abcdef01234567";
        let in_std = format!("git:github.com/rust-lang/rust:library/backtrace/src/lib.rs:{commit}");
        for (path, expected) in [
            (&*format!("/rustc/{commit}/library/std/src/../../backtrace/src/lib.rs"), &*in_std),
            (&format!("/rustc/{commit}\\library\\backtrace\\src\\lib.rs"), &in_std),
            ("/rust/deps/hashbrown-0.16.1/src/map.rs", "cargo:rust-deps:hashbrown-0.16.1:src/map.rs"),
            (
                "/home/a/.cargo/registry/src/crates.io-12/syn-2.0.1/src/lib.rs",
                "cargo:crates.io-12:syn-2.0.1:src/lib.rs",
            ),
        ] {
            assert_eq!(to_fetchable(path), expected);
            assert_eq!(to_fetchable(&from_fetchable(expected)), expected);
        }
        for path in [
            "/home/a/.cargo/registry/src/private-12/billing-1.0.0/src/lib.rs",
            "/rust/deps/a-1.0.0-rc.1/a.rs",
            "/rustc/local/a.rs",
            "a.rs",
        ] {
            assert_eq!((to_fetchable(path), from_fetchable(path)), (path.into(), path.into()));
        }
    }
}
