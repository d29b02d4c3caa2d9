//! Builds the libraries that `profiler record` preloads, and embeds them in the command.
//!
//! `cargo install` installs only programs, so the command has to carry its libraries. One of them is the profiler's own
//! crate as a shared library. A build script runs too early to link that, and would have to build the crate and all its
//! dependencies a second time. This macro runs while the command is being compiled, when they are all built. So it only
//! calls the same compiler with the same options again.

mod compiler;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::{fs, io};

use compiler::Compiler;
use proc_macro::TokenStream;

/// The engine exports nothing. Its constructor has a priority, so that it runs before those of the crate.
const ENGINE: &str = r#"
    #[used]
    #[unsafe(link_section = ".init_array.00101")]
    static ON_LOAD: extern "C" fn() = profiler::__cli::start_preloaded;
"#;

/// Expands to a `Result<profiler::__cli::Libraries, &str>`. It is for the command's `main` alone.
///
/// A failure is no compile error, since the rest of the command works without the libraries.
#[proc_macro]
pub fn libraries(_: TokenStream) -> TokenStream {
    let code = build().unwrap_or_else(|error| format!("Err({:?})", error.to_string()));
    code.parse().expect("the expansion is Rust")
}

fn build() -> io::Result<String> {
    let compiler = Compiler::of_this_build()?;
    compiler.write_source("loader.rs", include_str!("../shims/loader.rs"))?;
    compiler.write_source("malloc.rs", include_str!("../shims/malloc.rs"))?;
    compiler.write_source("engine.rs", ENGINE)?;
    let paths = [compiler.shim("loader")?, compiler.shim("malloc")?, compiler.engine("engine")?];
    let contents = paths.iter().map(fs::read).collect::<io::Result<Vec<_>>>()?;
    let version = BuildHasherDefault::<DefaultHasher>::default().hash_one(contents);
    let [loader, malloc, engine] = paths.map(|path| format!("include_bytes!({path:?})"));
    let fields = format!("version: {version}, loader: {loader}, malloc: {malloc}, engine: {engine}");
    Ok(format!("Ok(::profiler::__cli::Libraries {{ {fields} }})"))
}
