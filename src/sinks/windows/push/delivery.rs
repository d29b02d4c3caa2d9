//! Sends requests to the store, one at a time, and tries them again as Grafana Alloy does.

use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Bytes;
use rustls::ClientConfig;
use tokio::time::{sleep, timeout};

use super::queue::Queue;
use crate::net::client::{Client, Url, basic_authorization, new_client, root_cause};
use crate::net::reactor::Sockets;
use crate::{Config, Error};

const PATH: &str = "/push.v1.PusherService/Push";
const TIME_PER_TRY: Duration = Duration::from_secs(10);
const MOST_TRIES: u32 = 10;
/// The pause after a failure doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// Once the recording has ended, this many failures in a row end the delivery, so a store that is down delays no exit
/// for long.
const FAILURES_AT_THE_END: u32 = 2;

pub(super) struct Store {
    /// For messages.
    url: Url,
    uri: Uri,
    headers: HeaderMap,
    tls: ClientConfig,
}

struct Failure {
    /// It never quotes the store, which may echo a credential or say something new each time.
    why: String,
    /// `None` if another try would be in vain. Otherwise, the least pause before it.
    retry_after: Option<Duration>,
}

impl Store {
    pub(super) fn prepare(config: &Config) -> Result<Option<Self>, Error> {
        let Some(url) = &config.push else { return Ok(None) };
        let invalid = |reason: &str| Error::InvalidConfig { reason: format!("cannot push: {reason}") };
        let url = Url::parse(url.expose()).map_err(invalid)?;
        let uri = format!("{}{PATH}", url.to_string().trim_end_matches(PATH)).parse().ok();
        let uri = uri.filter(|_| url.uri.query().is_none()).ok_or_else(|| invalid("the URL must have no query"))?;

        let mut headers = HeaderMap::from_iter([
            (CONTENT_TYPE, HeaderValue::from_static("application/proto")),
            (CONTENT_ENCODING, HeaderValue::from_static("gzip")),
            (USER_AGENT, HeaderValue::from_static(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))),
        ]);
        let authorization = match (&config.push_user, &config.push_password) {
            (Some(user), Some(password)) => Some(basic_authorization(user.expose(), password.expose())),
            (None, None) => url.authorization.clone(),
            _ => return Err(invalid("give both a user and a password, or neither")),
        };
        headers.extend(authorization.map(|value| (AUTHORIZATION, value)));
        if let Some(tenant) = &config.push_tenant {
            let tenant = HeaderValue::from_str(tenant).map_err(|_| invalid("the tenant has a control character"))?;
            headers.insert("x-scope-orgid", tenant);
        }
        let tls = url.tls().map_err(Error::io("set up TLS for the push", None))?;
        Ok(Some(Self { url, uri, headers, tls }))
    }

    /// Runs until the queue is closed and empty. `report` is told of each failure.
    pub(super) async fn deliver_all(self, sockets: Arc<Sockets>, queue: Arc<Queue>, mut report: impl FnMut(&str)) {
        let client = new_client(self.tls.clone(), sockets);
        let mut failures_at_the_end = 0;
        while let Some(body) = queue.next().await {
            let mut tries = 0;
            let is_delivered = loop {
                let Err(Failure { why, retry_after }) = self.send(&client, body.clone()).await else { break true };
                report(&format!("cannot push to {}: {why}", self.url));
                queue.note_failure(&why);
                tries += 1;
                let Some(retry_after) = retry_after.filter(|_| tries < MOST_TRIES) else { break false };
                if queue.is_closed() {
                    failures_at_the_end += 1;
                    if failures_at_the_end == FAILURES_AT_THE_END {
                        return;
                    }
                    sleep(FIRST_PAUSE).await;
                } else {
                    let pause = (FIRST_PAUSE * (1 << (tries - 1))).max(retry_after).min(LONGEST_PAUSE);
                    let _ = timeout(pause, queue.closed()).await;
                }
            };
            queue.settle(is_delivered);
            failures_at_the_end = 0;
        }
    }

    async fn send(&self, client: &Client, body: Bytes) -> Result<(), Failure> {
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.uri.clone());
        *request.headers_mut() = self.headers.clone();
        let passing = |why: String| Failure { why, retry_after: Some(Duration::ZERO) };
        match timeout(TIME_PER_TRY, client.request(request)).await {
            // The body is never read, so it can be as long or as slow as it likes.
            Ok(Ok(response)) => judge(&response),
            Ok(Err(error)) => Err(passing(root_cause(&error))),
            Err(_) => Err(passing(format!("no answer within {TIME_PER_TRY:?}"))),
        }
    }
}

fn judge<Body>(response: &Response<Body>) -> Result<(), Failure> {
    let (status, header) = (response.status(), |name| response.headers().get(name)?.to_str().ok());
    let advice = match status {
        _ if status.is_success() && header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html")) => {
            " with a web page, so it is no store"
        }
        _ if status.is_success() => return Ok(()),
        _ if status.is_redirection() => "; redirects are not followed, so give the final URL",
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "; check the user, the password and the tenant",
        StatusCode::NOT_FOUND => "; check the URL's path",
        StatusCode::BAD_REQUEST => "; the store's log says why",
        _ => "",
    };
    let may_pass =
        status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    let seconds = header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).unwrap_or(0);
    Err(Failure {
        why: format!("it answers {status}{advice}"),
        retry_after: may_pass.then(|| Duration::from_secs(seconds)),
    })
}
