//! The source of Rust's standard library, which debug information calls `/rustc/COMMIT/library/...`.

use std::path::PathBuf;
use std::{env, fs, io};

/// Where `file` is on this computer.
pub(super) fn locate(file: &str) -> io::Result<PathBuf> {
    let standard = file.strip_prefix("/rustc/").and_then(|rest| rest.split_once('/'));
    let Some((commit, within)) = standard.filter(|_| fs::metadata(file).is_err()) else { return Ok(file.into()) };
    // A toolchain's manifest has `version = "1.95.0 (59807616e 2026-04-14)"`. Another's lines would be wrong.
    let mark = format!("({commit:.9} ");
    let is_that_commit = |rustlib: &PathBuf| {
        fs::read_to_string(rustlib.join("multirust-channel-manifest.toml")).is_ok_and(|text| text.contains(&mark))
    };
    let mut paths = rustlibs().filter(is_that_commit).map(|rustlib| rustlib.join("src/rust").join(within));
    paths.find(|path| path.exists()).ok_or_else(|| {
        io::Error::other(format!("run `rustup component add rust-src` for the toolchain of commit {commit:.9}"))
    })
}

/// The folder `lib/rustlib` of each toolchain that rustup has installed.
fn rustlibs() -> impl Iterator<Item = PathBuf> {
    let home = env::var_os("RUSTUP_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".rustup")));
    let toolchains = home.and_then(|home| fs::read_dir(home.join("toolchains")).ok());
    toolchains.into_iter().flatten().flatten().map(|toolchain| toolchain.path().join("lib/rustlib"))
}
