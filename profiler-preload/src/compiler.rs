//! Calls the compiler that is running this macro, with the options that Cargo has given it.

use std::fs::{self, File};
use std::path::{self, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use std::{env, io};

/// The options that say for which machine and with which tools to build.
const FOR_ALL: [&str; 5] = ["--target", "--sysroot", "-Clinker", "-Clink-self-contained", "-Ctarget-feature"];
/// The options that find the crate's files, or that have to agree with how those were compiled.
const FOR_ENGINE: [&str; 8] =
    ["--extern", "-L", "-Copt-level", "-Cpanic", "-Clto", "-Cembed-bitcode", "-Clink-arg", "-Ctarget-cpu"];

pub struct Compiler {
    /// Each has its value joined to it, as in `-Clto=thin` and `--target=TRIPLE`.
    options: Vec<String>,
    /// Where the sources and the libraries go.
    folder: PathBuf,
}

impl Compiler {
    /// Fails if the command is only being checked, as by clippy or an editor.
    pub fn of_this_build() -> io::Result<Self> {
        let mut arguments = env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
        let mut options = Vec::new();
        while let Some(argument) = arguments.next() {
            let separator = match argument.as_str() {
                "-C" | "-L" => "",
                "--target" | "--sysroot" | "--extern" | "--out-dir" => "=",
                _ => {
                    options.push(argument);
                    continue;
                }
            };
            options.push(format!("{argument}{separator}{}", arguments.next().unwrap_or_default()));
        }
        let value = |name: &str| options.iter().find_map(|option| option.strip_prefix(name));
        let links = value("--emit=").is_some_and(|outputs| outputs.contains("link"));
        let Some(parent) = value("--out-dir=").filter(|_| links) else {
            return Err(io::Error::other("it was not built by Cargo"));
        };
        let folder = path::absolute(parent)?.join(format!("preload{}", value("-Cextra-filename=").unwrap_or_default()));
        fs::create_dir_all(&folder)?;
        Ok(Self { options, folder })
    }

    pub fn write_source(&self, name: &str, text: &str) -> io::Result<()> {
        fs::write(self.folder.join(name), text)
    }

    /// A shim must load into a program with any C library, so it is linked to none and has no symbol versions. Each C
    /// library has a `libdl.so.2`, or answers to that name.
    pub fn shim(&self, name: &str) -> io::Result<PathBuf> {
        let options = ["--cfg=shim", "-Copt-level=2", "-Cpanic=abort", "-Clto", "-Clink-arg=-nostdlib"];
        let libdl = ["-Clink-arg=-Wl,--no-as-needed", "-Clink-arg=-l:libdl.so.2"];
        self.shared_library(name, options.into_iter().chain(libdl))
    }

    pub fn engine(&self, name: &str) -> io::Result<PathBuf> {
        self.shared_library(name, self.options_among(&FOR_ENGINE))
    }

    fn options_among(&self, names: &[&str]) -> impl Iterator<Item = &str> {
        self.options.iter().map(String::as_str).filter(|option| names.iter().any(|name| option.starts_with(name)))
    }

    fn shared_library<'a>(&self, name: &str, options: impl Iterator<Item = &'a str>) -> io::Result<PathBuf> {
        let library = self.folder.join(format!("{name}.so"));
        let mut command = Command::new(env::current_exe()?);
        command.args(["--edition=2024", "--crate-type=cdylib", "-Cstrip=debuginfo", "-Clink-arg=-Wl,--build-id"]);
        command.args(self.options_among(&FOR_ALL)).args(options);
        // Cargo's job server is not passed on.
        command.arg(self.folder.join(format!("{name}.rs"))).arg("-o").arg(&library).env_remove("CARGO_MAKEFLAGS");
        let output = command.output()?;
        if !output.status.success() {
            let message = String::from_utf8_lossy(&output.stderr);
            return Err(io::Error::other(format!("its library `{name}` could not be built: {message}")));
        }
        // Cargo takes an included file that is newer than the start of the build for a change, and would build again.
        File::options().write(true).open(&library)?.set_modified(SystemTime::UNIX_EPOCH)?;
        Ok(library)
    }
}
