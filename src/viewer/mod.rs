//! Shows a profile in the Firefox Profiler, and answers its requests for source and assembly.

mod api;
mod browser;
mod code;
mod connection;
mod disassembly;
mod http;
mod listener;
mod redirect;
mod server;
mod show;
mod toolchain;

pub use browser::PERMISSION_HINT;
pub use code::Code;
pub use server::{HOSTED_VIEWER, Server};
