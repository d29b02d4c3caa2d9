//! Starting the user's browser, and cleaning up after that.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, io};

use tempfile::TempPath;

use super::redirect;

/// Tells the user about the prompt that the viewer's first request to loopback brings up.
pub const PERMISSION_HINT: &str =
    "Chrome and Firefox ask whether the viewer may reach this device or the local network: allow that.";

/// The redirect pages that browsers were given, and the processes that were started for them.
#[derive(Default)]
pub(super) struct Browser {
    pages: Vec<TempPath>,
    children: Vec<Child>,
}

impl Browser {
    /// Leads `$BROWSER`, or the desktop's browser if there is one, to `url`. Returns whether a program was started.
    pub fn open(&mut self, url: &str, prepare: fn(&mut Command)) -> io::Result<bool> {
        let chosen = env::var("BROWSER").unwrap_or_default();
        // On Windows a colon follows a drive's letter.
        let commands = chosen.split(if cfg!(windows) { ';' } else { ':' }).chain(desktop());
        let commands = Vec::from_iter(commands.filter(|command| !command.trim().is_empty()));
        if commands.is_empty() {
            return Ok(false);
        }
        let page = redirect::write_page(url)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot write a page for the browser: {error}")))?;
        #[cfg(unix)]
        self.children.extend(start_remover(&page));
        let Some(browser) = commands.iter().find_map(|command| start_browser(command, &page, prepare)) else {
            drop(page);
            self.remove_pages();
            return Ok(false);
        };
        self.children.push(browser);
        self.pages.push(page);
        Ok(true)
    }

    /// Removes the pages, and lets their removers end.
    pub fn remove_pages(&mut self) {
        self.pages.clear();
        for child in &mut self.children {
            child.stdin = None;
        }
    }

    /// Reaps the children that have ended. Returns whether any are still running.
    pub fn reap(&mut self) -> bool {
        // An error means that the program has reaped the child itself, or ignores SIGCHLD.
        self.children.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        !self.children.is_empty()
    }
}

fn desktop() -> Option<&'static str> {
    if cfg!(windows) {
        // Not `cmd /c start`, which would expand percent signs.
        return Some("rundll32 url.dll,FileProtocolHandler");
    } else if cfg!(target_os = "macos") {
        return Some("open");
    }
    // Without a desktop, `xdg-open` falls back to a text browser, which cannot run the viewer.
    ["DISPLAY", "WAYLAND_DISPLAY"]
        .iter()
        .any(|name| env::var_os(name).is_some_and(|v| !v.is_empty()))
        .then_some("xdg-open")
}

/// By convention `%s` stands for the page, which otherwise comes last.
fn start_browser(command: &str, page: &Path, prepare: fn(&mut Command)) -> Option<Child> {
    let with_page =
        |word: &str| -> OsString { Vec::from_iter(word.split("%s").map(OsStr::new)).join(page.as_os_str()) };
    let mut words = command.split_whitespace();
    let mut browser = detached(words.next()?);
    browser.args(words.map(with_page));
    if !command.contains("%s") {
        browser.arg(page);
    }
    prepare(&mut browser);
    browser.spawn().ok()
}

/// Starts a shell that removes `page` when its input closes, which happens however this process ends.
///
/// Serving usually ends with a signal, so no destructor runs, and the program's signals are not ours to handle.
#[cfg(unix)]
fn start_remover(page: &Path) -> Option<Child> {
    let mut remover = detached("/bin/sh");
    remover.args(["-c", r#"read line; exec rm -f -- "$1""#, "sh"]).arg(page).stdin(Stdio::piped()).spawn().ok()
}

/// A command that shares no standard stream with us, and outlives the Ctrl-C that stops the server.
fn detached(program: &str) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command
}
