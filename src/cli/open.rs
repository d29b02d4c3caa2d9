//! `profiler open`

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::viewer::{HOSTED_VIEWER, PERMISSION_HINT, Server};
use anyhow::{Context, Result};

use crate::cli::input::Reader;
use crate::cli::terminal::{Page, note};

/// Show a profile in the Firefox Profiler, with source and assembly
///
/// The viewer runs in your browser and fetches the profile from this command, on loopback. Nothing is uploaded.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profiler open profile.json.gz
  ssh -t -L 3000:127.0.0.1:3000 server profiler open --port 3000 --no-open profile.json.gz")]
pub struct Open {
    /// The profile, or an endpoint's URL
    file: PathBuf,
    /// Only print the URL
    #[arg(long)]
    no_open: bool,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Another copy of the viewer
    #[arg(long, value_name = "URL", default_value = HOSTED_VIEWER)]
    viewer: String,
    #[command(flatten)]
    reader: Reader,
}

impl Open {
    pub fn run(self) -> Result<()> {
        let server = bind(&self.file, &self.reader, self.port.unwrap_or(0))?;
        announce(&server, &self.viewer, !self.no_open)?;
        Err(server.serve()).context("cannot serve the profile")
    }
}

pub fn bind(file: &Path, reader: &Reader, port: u16) -> Result<Server> {
    let (json, libraries) = reader.read_for_viewer(file)?;
    Server::bind(port, json, libraries).with_context(|| format!("cannot listen on 127.0.0.1:{port}"))
}

/// The URL alone goes to standard output, for scripts.
pub fn announce(server: &Server, viewer: &str, with_browser: bool) -> Result<()> {
    let url = server.viewer_url(viewer);
    let opened =
        with_browser && server.open_browser(&url, unblock_signals).inspect_err(|error| note(error)).unwrap_or(false);
    let advice =
        if opened { "Opened in your browser. If it shows no profile, open this URL." } else { "Open this URL." };
    note(PERMISSION_HINT);
    note(format_args!("{advice} Ctrl-C stops serving."));
    let mut page = Page::default();
    page.line(url);
    page.print()
}

/// `record` blocks the signals that it waits for. A browser that inherited that mask would ignore SIGTERM.
#[cfg(unix)]
fn unblock_signals(browser: &mut Command) {
    use std::os::unix::process::CommandExt;

    // SAFETY: a `sigset_t` is plain integers, the pointers are to a live one or null, and both calls are allowed
    // between `fork` and `exec`.
    unsafe {
        browser.pre_exec(|| {
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&mut none);
            libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
            Ok(())
        });
    }
}

#[cfg(not(unix))]
fn unblock_signals(_browser: &mut Command) {}
