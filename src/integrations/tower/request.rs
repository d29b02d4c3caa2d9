//! Records one request, and fires the triggers for it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::extract::MatchedPath;
use http::{Extensions, HeaderMap, HeaderName, Method, Request, Response, StatusCode, Uri};

use super::outliers::{Outliers, Route};
use crate::event::{Task, bare_task, task, trigger};
use crate::recording::field_writer::FieldWriter;
use crate::recording::{is_wanted, session};
use crate::site::{Key, Site, SiteKind};
use crate::value::Value;

static SITE: Site = Site::new(
    SiteKind::Span,
    Some("request"),
    "HTTP",
    (file!(), line!()),
    &[Key::new("method"), Key::new("route"), Key::new("status")],
);
static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

#[derive(Clone, Default)]
pub(super) struct Triggers {
    above: Option<Duration>,
    outliers: Option<Arc<Outliers>>,
}

impl Triggers {
    pub(super) fn above(self, time: Duration) -> Self {
        Self { above: Some(time), ..self }
    }

    pub(super) fn on_outliers(self) -> Self {
        Self { outliers: Some(Arc::default()), ..self }
    }
}

pub(super) struct Recorded {
    task: Task,
    /// The id of the recording that has its method and route, or 0.
    recording: u32,
    /// It is dropped after the task, so that a trigger's file has the whole request.
    stopwatch: Option<Stopwatch>,
}

/// Times a request, and fires a trigger when it is dropped.
struct Stopwatch {
    /// The id of its task.
    task: u64,
    began: Instant,
    route: Route,
    triggers: Triggers,
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        let elapsed = self.began.elapsed();
        let is_outlier = self.triggers.outliers.as_ref().is_some_and(|outliers| outliers.add(self.route, elapsed));
        let is_slow = self.triggers.above.is_some_and(|limit| elapsed > limit);
        if is_slow || is_outlier {
            // The trigger's file may hold slower requests, so its reason says which one it is for.
            trigger(&format!("{} request @id={}", if is_slow { "slow" } else { "outlier" }, self.task));
        }
    }
}

impl Recorded {
    #[inline]
    pub(super) fn new<Body>(request: &Request<Body>, triggers: &Triggers) -> Self {
        if is_wanted(&SITE) {
            Self::describe(request.method(), request.uri(), request.headers(), request.extensions(), triggers)
        } else {
            Self { task: bare_task(&SITE), recording: 0, stopwatch: None }
        }
    }

    fn describe(method: &Method, uri: &Uri, headers: &HeaderMap, extensions: &Extensions, triggers: &Triggers) -> Self {
        // Without axum's router there is only the path, which for gRPC names the method.
        let route = extensions.get::<MatchedPath>().map_or(uri.path(), MatchedPath::as_str);
        let trace_id = headers.get(&TRACEPARENT).and_then(|header| trace_id(header.to_str().ok()?));
        let recording = session::active();
        let (method_name, route_name) = (Value::Text(method.as_str()), Value::Text(route));
        let task = match trace_id {
            Some(id) => task(&SITE, &[method_name, route_name, Value::Key("trace_id"), Value::Text(id)]),
            None => task(&SITE, &[method_name, route_name]),
        };
        let stopwatch = (triggers.above.is_some() || triggers.outliers.is_some()).then(|| Stopwatch {
            task: task.id(),
            began: Instant::now(),
            route: Route::new(method, route),
            triggers: triggers.clone(),
        });
        Self { task, recording, stopwatch }
    }

    #[inline(always)]
    pub(super) fn poll<F, Body, Error>(&mut self, future: Pin<&mut F>, context: &mut Context<'_>) -> Poll<F::Output>
    where
        F: Future<Output = Result<Response<Body>, Error>>,
    {
        let poll = self.task.poll(future, context);
        if let Poll::Ready(result) = &poll {
            self.complete(result.as_ref().ok().map(|response| (response.status(), response.headers())));
        }
        poll
    }

    /// `head` is `None` if the service has failed.
    fn complete(&mut self, head: Option<(StatusCode, &HeaderMap)>) {
        let has_fields = self.task.is_described_in(self.recording);
        self.task.complete(|fields| {
            let Some((status, headers)) = head else { return put_keyed(fields, "failed", Value::Bool(true)) };
            // A request that was made before this recording has lost the fields before its status.
            if !has_fields {
                fields.put(Value::Key("status"));
            }
            fields.put(Value::Unsigned(status.as_u16().into()));
            // A gRPC call that fails has the HTTP status 200.
            if let Some(code) = headers.get(&GRPC_STATUS).and_then(|code| code.to_str().ok()?.parse().ok()) {
                put_keyed(fields, "grpc_status", Value::Unsigned(code));
            }
        });
        self.stopwatch = None;
    }
}

#[cold]
fn put_keyed(fields: &mut FieldWriter, key: &str, value: Value) {
    fields.put(Value::Key(key));
    fields.put(value);
}

/// The trace id of a valid W3C `traceparent`: `version-trace-parent-flags`. Anything else could be any text at all.
fn trace_id(header: &str) -> Option<&str> {
    let mut parts = header.split('-');
    let is_digit = |digit: u8| matches!(digit, b'0'..=b'9' | b'a'..=b'f');
    let mut hex = |len: usize| parts.next().filter(|part| part.len() == len && part.bytes().all(is_digit));
    let (version, trace, _parent, _flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    (version != "ff" && trace.bytes().any(|digit| digit != b'0')).then_some(trace)
}
