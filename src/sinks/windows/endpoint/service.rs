//! Checks who asks, and turns a request into a query and its answer into a response.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{ALLOW, AUTHORIZATION, CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Bytes;
use subtle::ConstantTimeEq;

use super::answers::Query;
use super::routes::{self, Refusal, Route};

pub(super) type Reply = Response<Full<Bytes>>;

/// The endpoint of [`Config::listen`](crate::Config::listen), as a `tower` service for the program's own router.
///
/// It answers for whichever recording is running, and goes by the last part of a request's path.
///
/// ```
/// # let token = "a long random text";
/// let app: axum::Router =
///     axum::Router::new().nest_service("/debug/pprof", profiler::PprofService::with_token(token));
/// ```
#[derive(Clone)]
#[must_use]
pub struct PprofService {
    token: Option<Arc<str>>,
}

impl PprofService {
    /// Answers only requests that have `token`: as a bearer token, or as the password of basic authentication with any
    /// user. An empty token admits nobody.
    pub fn with_token(token: impl Into<String>) -> Self {
        super::note_mounted_service();
        Self::checking(Some(&token.into()))
    }

    /// Answers everyone. A profile holds the program's data, so this is for a router that does its own checking.
    pub fn without_token() -> Self {
        super::note_mounted_service();
        Self::checking(None)
    }

    pub(super) fn checking(token: Option<&str>) -> Self {
        Self { token: token.map(Arc::from) }
    }

    /// The future needs no particular runtime.
    pub(super) fn respond<Body>(&self, request: &Request<Body>) -> impl Future<Output = Reply> + use<Body> {
        let route = self.admit(request.method(), request.headers()).and_then(|()| routes::find(request.uri()));
        async move { answer(route).await.unwrap_or_else(refuse) }
    }

    fn admit(&self, method: &Method, headers: &HeaderMap) -> Result<(), Refusal> {
        let is_shown = |token: &str| shown_token(headers).is_some_and(|shown| shown.ct_eq(token.as_bytes()).into());
        if self.token.as_deref().is_some_and(|token| token.is_empty() || !is_shown(token)) {
            let text = "give the token as `Authorization: Bearer TOKEN`, or in the URL: http://:TOKEN@HOST/";
            return Err(Refusal(StatusCode::UNAUTHORIZED, text.to_owned()));
        }
        if method != Method::GET {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "only GET is answered".to_owned()));
        }
        Ok(())
    }
}

fn shown_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let user_and_password = BASE64_STANDARD.decode(value.trim()).ok()?;
        return Some(user_and_password.splitn(2, |&byte| byte == b':').nth(1)?.to_vec());
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().into())
}

async fn answer(route: Result<Route, Refusal>) -> Result<Reply, Refusal> {
    let Route::Profile(subject, file) = route? else { return Ok(reply(routes::INDEX.into(), TEXT)) };
    let (query, answer) = Query::new(subject)?;
    super::ask(query);
    let not_running = |_| Refusal(StatusCode::SERVICE_UNAVAILABLE, "the profiler is not running".to_owned());
    let mut reply = reply(answer.await.map_err(not_running)??, "application/octet-stream");
    let disposition = HeaderValue::try_from(format!("attachment; filename=\"{file}\""));
    reply.headers_mut().extend(disposition.map(|value| (CONTENT_DISPOSITION, value)));
    Ok(reply)
}

const TEXT: &str = "text/plain; charset=utf-8";

fn reply(body: Bytes, content_type: &'static str) -> Reply {
    let mut reply = Response::new(Full::new(body));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply.headers_mut().insert("x-content-type-options", HeaderValue::from_static("nosniff"));
    reply
}

pub(super) fn refuse(Refusal(status, text): Refusal) -> Reply {
    let mut reply = reply(format!("{}\n", text.trim_end()).into(), TEXT);
    *reply.status_mut() = status;
    // With this, `go tool pprof` prints the text.
    reply.headers_mut().insert("x-go-pprof", HeaderValue::from_static("1"));
    reply.headers_mut().extend(match status {
        StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"profiler\""))),
        StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, HeaderValue::from_static("GET"))),
        _ => None,
    });
    reply
}

impl<Body: 'static> tower_service::Service<Request<Body>> for PprofService {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let reply = self.respond(&request);
        Box::pin(async { Ok(reply.await) })
    }
}

impl fmt::Debug for PprofService {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("PprofService").finish_non_exhaustive()
    }
}
