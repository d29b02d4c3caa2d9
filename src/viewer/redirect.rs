//! A private page that sends the browser on to the viewer's URL.
//!
//! The URL holds the token, and every user can read a browser's command line. So the browser gets this page's path.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;

use tempfile::{NamedTempFile, TempPath};

/// Writes the page, which only this user can read. Dropping the path removes it.
pub(super) fn write_page(url: &str) -> io::Result<TempPath> {
    let mut file = match home_with_snaps() {
        Some(home) => create_in(home).or_else(|_| create_in(env::temp_dir()))?,
        None => create_in(env::temp_dir())?,
    };
    let url = escape(url);
    write!(
        file,
        "<!DOCTYPE html>\n<meta charset=\"utf-8\">\n<meta http-equiv=\"refresh\" content=\"0;url={url}\">\n\
         <title>Opening the profile</title>\n<a href=\"{url}\">Open the profile</a>\n"
    )?;
    Ok(file.into_temp_path())
}

/// A browser that is a snap has a `/tmp` of its own. It can read the home folder, except for hidden files.
fn home_with_snaps() -> Option<PathBuf> {
    env::home_dir().filter(|home| cfg!(target_os = "linux") && home.join("snap").is_dir())
}

/// The file is new, has a random name and, on Unix, the mode 0600.
fn create_in(folder: PathBuf) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix("profiler-open-").rand_bytes(16).suffix(".html").tempfile_in(folder)
}

/// Makes `text` fit for an HTML attribute in double quotes.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('"', "&quot;").replace('<', "&lt;").replace('>', "&gt;")
}
