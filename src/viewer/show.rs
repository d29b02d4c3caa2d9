//! `Profile::open`

use super::{HOSTED_VIEWER, PERMISSION_HINT, Server};
use crate::formats::firefox;
use crate::os::stderr::say;
use crate::{Error, Profile};

impl Profile {
    /// Shows the profile in the Firefox Profiler, with source and assembly. Needs the feature `open`.
    ///
    /// Prints the viewer's URL to standard error, opens it with `$BROWSER` or the desktop, and serves the profile on
    /// loopback. Nothing is uploaded. Chrome and Firefox ask for permission before the viewer may reach loopback.
    ///
    /// The calling thread does all the serving. The viewer asks for source at any time, so this **returns only on
    /// failure**: call it last, and end the program with Ctrl-C, or call it on a thread of its own.
    ///
    /// ```no_run
    /// fn main() -> Result<(), profiler::Error> {
    ///     profiler::start(profiler::Config::default())?;
    ///     profiler::marker!("hello", stack: true);
    ///     profiler::stop()?.open()
    /// }
    /// ```
    pub fn open(&self) -> Result<(), Error> {
        let bind = || {
            let (timeline, mut json) = (self.timeline()?, Vec::new());
            firefox::write_timeline(&timeline, &mut json)?;
            Server::bind(0, json, timeline.stacks.libraries)
        };
        let server = bind().map_err(Error::io("serve the profile", None))?;
        let url = server.viewer_url(HOSTED_VIEWER);
        say(format!("profiler: the profile is at {url}\nprofiler: {PERMISSION_HINT}\n").as_bytes());
        if let Err(error) = server.open_browser(&url, |_| {}) {
            say(format!("profiler: {error}\n").as_bytes());
        }
        Err(Error::io("serve the profile", None)(server.serve()))
    }
}
