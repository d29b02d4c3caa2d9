//! Checks each of the settings for windows, the endpoint and the push by itself. No message repeats a credential.

use std::time::Duration;

use crate::Config;

const SHORTEST_WINDOW: Duration = Duration::from_millis(100);
/// Pyroscope refuses a profile that began over an hour ago, and one may also have to wait for its turn.
const LONGEST_WINDOW: Duration = Duration::from_secs(1800);

impl Config {
    /// Whether the settings ask for the recording to be summed up.
    pub(crate) fn has_windows(&self) -> bool {
        self.delivers_windows() || self.listen.is_some()
    }

    /// Whether there is a last window to hand over when the program ends.
    pub(crate) fn delivers_windows(&self) -> bool {
        self.window_folder.is_some() || self.push.is_some()
    }

    pub(crate) fn problem_with_windows(&self) -> Option<String> {
        let lacking =
            |what: &str, feature: &str| format!("{what} needs the cargo feature `{feature}` of marker-profiler");
        if !(SHORTEST_WINDOW..=LONGEST_WINDOW).contains(&self.window) {
            return Some(format!("a window of {:?} is not between 100 ms and 30 min", self.window));
        }
        if self.window_keep == 0 {
            return Some("the number of windows to keep is zero".to_owned());
        }
        if self.listen.is_some() && !cfg!(feature = "serve") {
            return Some(lacking("the endpoint", "serve"));
        }
        if self.push.is_some() && !cfg!(feature = "push") {
            return Some(lacking("pushing", "push"));
        }
        None
    }
}
