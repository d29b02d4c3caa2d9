//! Downloads a file of any size from a server that may redirect, stall or never stop.

use std::io::{self, Write};
use std::time::Duration;

use http::header::{AUTHORIZATION, LOCATION, USER_AGENT};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use super::client::{Url, new_client, root_cause};
use super::reactor::Reactor;

const MOST_REDIRECTS: usize = 5;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// How long the server may send nothing, before its answer or within it.
    pub(crate) silence: Duration,
    pub(crate) total_time: Duration,
    pub(crate) bytes: u64,
}

/// Returns the status of the last answer, whose body is written to `out` if that is 200. No error repeats a URL.
pub(crate) fn fetch(url: Url, limits: Limits, out: &mut impl Write) -> io::Result<StatusCode> {
    let reactor = Reactor::start()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let exchange = async {
        let response = follow_redirects(url, limits.silence, &reactor).await?;
        let status = response.status();
        if status == StatusCode::OK {
            copy_body(response.into_body(), limits, out).await?;
        }
        Ok(status)
    };
    let outcome = runtime.block_on(within(limits.total_time, "it has not finished", exchange));
    // A name that is still being resolved would hold up the drop.
    runtime.shutdown_background();
    outcome?
}

async fn within<T>(limit: Duration, complaint: &str, work: impl Future<Output = T>) -> io::Result<T> {
    timeout(limit, work).await.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, format!("{complaint} in {limit:?}")))
}

async fn follow_redirects(mut url: Url, silence: Duration, reactor: &Reactor) -> io::Result<Response<Incoming>> {
    for _ in 0..=MOST_REDIRECTS {
        let request = Request::get(&url.uri).header(USER_AGENT, concat!("marker-profiler/", env!("CARGO_PKG_VERSION")));
        let mut request = request.body(Full::default()).map_err(io::Error::other)?;
        request.headers_mut().extend(url.authorization.clone().map(|value| (AUTHORIZATION, value)));
        let client = new_client(url.tls()?, reactor.sockets());
        let response = within(silence, "it has not answered", client.request(request)).await?;
        let response = response.map_err(|error| io::Error::other(root_cause(&error)))?;
        let Some(location) = response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) else {
            return Ok(response);
        };
        url = redirected(&url, &String::from_utf8_lossy(location.as_bytes())).map_err(io::Error::other)?;
    }
    Err(io::Error::other("it redirects too often"))
}

/// Credentials go along only within the same origin.
fn redirected(from: &Url, location: &str) -> Result<Url, &'static str> {
    let (scheme, path) = (from.uri.scheme_str().unwrap_or_default(), from.uri.path());
    let has_scheme = location.split(['/', '?']).next().is_some_and(|first| first.ends_with(':'));
    let absolute = match location {
        _ if has_scheme => location.to_owned(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{}{location}", from.origin()),
        _ => format!("{}{}/{location}", from.origin(), path.rsplit_once('/').unwrap_or_default().0),
    };
    let mut to = Url::parse(&absolute).map_err(|_| "it redirects to something that is no URL")?;
    if scheme == "https" && to.uri.scheme_str() != Some("https") {
        return Err("it redirects from https to http");
    }
    if to.origin() == from.origin() {
        to.authorization.clone_from(&from.authorization);
    }
    Ok(to)
}

async fn copy_body(mut body: Incoming, limits: Limits, out: &mut impl Write) -> io::Result<()> {
    let mut size = 0_u64;
    while let Some(frame) = within(limits.silence, "it has sent nothing more", body.frame()).await? {
        let bytes = frame.map_err(|error| io::Error::other(root_cause(&error)))?.into_data().unwrap_or_default();
        size += bytes.len() as u64;
        if size.saturating_add(body.size_hint().lower()) > limits.bytes {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("a file is over {} bytes", limits.bytes)));
        }
        out.write_all(&bytes)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_keeps_tls_and_takes_credentials_to_no_other_origin() {
        let from = Url::parse("https://me:pw@one/a/b").unwrap();
        let follow = |location| redirected(&from, location).map(|to| (to.uri.to_string(), to.authorization.is_some()));
        assert_eq!(follow("c?x=http://y"), Ok(("https://one/a/c?x=http://y".into(), true)));
        assert_eq!(follow("/c"), Ok(("https://one/c".into(), true)));
        assert_eq!(follow("//two/c"), Ok(("https://two/c".into(), false)));
        assert_eq!(follow("https://one:8/c"), Ok(("https://one:8/c".into(), false)));
        assert!(follow("http://one/c").is_err() && follow("file:///c").is_err());
    }
}
