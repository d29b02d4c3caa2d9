//! What each path asks for.

use std::time::Duration;

use http::{StatusCode, Uri};

use crate::formats::pprof::summary::View;

const MOST_SECONDS: f64 = 300.0;

#[derive(Clone, Copy)]
pub(super) enum Subject {
    /// The sums over this much time from now on or, without one, since the recording began.
    Sums(View, Option<Duration>),
    /// The timeline of this much time up to now.
    Recent(Duration),
}

pub(super) enum Route {
    Index,
    /// With the name of the file that it answers with.
    Profile(Subject, &'static str),
}

/// The answer to a request that cannot be served.
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

pub(super) const INDEX: &str = "\
/debug/pprof/profile?seconds=30   CPU time, from now on
/debug/pprof/wall?seconds=30      all of each thread's time, from now on
/debug/pprof/heap                 memory in use
/debug/pprof/allocs               memory allocated since the start
/debug/pprof/mutex                waits for locks since the start
/debug/pprof/block                waits of tasks since the start
/debug/pprof/goroutine            tasks that are parked
/debug/pprof/firefox?seconds=10   the last seconds, for `profiler open` or profiler.firefox.com

Each is for `go tool pprof`, except the last. With `seconds`, the totals give their change in that time.
";

/// Only the end of the path counts, so that a router may mount the service anywhere.
pub(super) fn find(uri: &Uri) -> Result<Route, Refusal> {
    let (mut seconds, bad) = (None, |text: String| Refusal(StatusCode::BAD_REQUEST, text));
    for (key, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        if key == "seconds" {
            let number = value.parse().ok().filter(|number| *number > 0.0 && *number <= MOST_SECONDS);
            let number =
                number.ok_or_else(|| bad(format!("seconds must be more than 0, and at most {MOST_SECONDS}")))?;
            seconds = Some(Duration::from_secs_f64(number));
        } else if key == "debug" && value != "0" {
            return Err(bad("there is no text form; use `go tool pprof -traces`".to_owned()));
        }
    }
    let or = |default: u64| seconds.unwrap_or(Duration::from_secs(default));
    let (subject, file) = match uri.path().rsplit('/').next().unwrap_or_default() {
        "" | "pprof" => return Ok(Route::Index),
        "profile" => (Subject::Sums(View::CPU, Some(or(30))), "profile"),
        "wall" => (Subject::Sums(View::WALL, Some(or(30))), "wall"),
        "heap" => (Subject::Sums(View::HEAP, seconds), "heap"),
        "allocs" => (Subject::Sums(View::ALLOCS, seconds), "allocs"),
        "mutex" => (Subject::Sums(View::MUTEX, seconds), "mutex"),
        "block" => (Subject::Sums(View::BLOCK, seconds), "block"),
        "goroutine" => (Subject::Sums(View::GOROUTINE, seconds), "goroutine"),
        "firefox" => (Subject::Recent(or(10)), "profile.json.gz"),
        _ => return Err(Refusal(StatusCode::NOT_FOUND, format!("Unknown profile. There are:\n{INDEX}"))),
    };
    Ok(Route::Profile(subject, file))
}
