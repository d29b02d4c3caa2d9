//! A layer for `tower`, which makes each HTTP request a task.

#[cfg(engine)]
mod outliers;
#[cfg(engine)]
mod request;
#[cfg(not(engine))]
#[path = "off.rs"]
mod request;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use request::{Recorded, Triggers};

/// Records each request as a [task](crate::task!) named `request`, in the category `HTTP`.
///
/// The task lasts until the response's head is ready. It has the fields `method`, `route` and `status`, and `trace_id` if
/// the request has a `traceparent` header. The query string and all other headers are left out.
///
/// ```
/// use axum::{Router, routing::get};
///
/// let app: Router = Router::new().route("/item/{id}", get(async || "hello")).layer(profiler::TowerLayer::new());
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct TowerLayer {
    triggers: Triggers,
}

impl TowerLayer {
    /// A layer that fires no trigger.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fires a [`trigger`](crate::trigger) when a request that has taken longer than this ends or is cancelled.
    pub fn trigger_above(self, time: Duration) -> Self {
        Self { triggers: self.triggers.above(time) }
    }

    /// Fires a [`trigger`](crate::trigger) for a request that is far slower than its method and route usually are.
    ///
    /// That is one which takes 10 ms or more, and over twice their 99th percentile, which is rounded up to a power of two
    /// microseconds. Each thread judges by the requests that it has ended, once those of the route are 100.
    pub fn trigger_on_outliers(self) -> Self {
        Self { triggers: self.triggers.on_outliers() }
    }
}

impl<S> Layer<S> for TowerLayer {
    type Service = TowerService<S>;

    fn layer(&self, inner: S) -> TowerService<S> {
        TowerService { inner, layer: self.clone() }
    }
}

/// The service that a [`TowerLayer`] makes.
#[derive(Clone, Debug)]
pub struct TowerService<S> {
    inner: S,
    layer: TowerLayer,
}

impl<S, Body, ResponseBody> Service<Request<Body>> for TowerService<S>
where
    S: Service<Request<Body>, Response = Response<ResponseBody>>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = TowerFuture<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    #[inline]
    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let recorded = Recorded::new(&request, &self.layer.triggers);
        TowerFuture { future: self.inner.call(request), recorded }
    }
}

pin_project_lite::pin_project! {
    /// The future of a [`TowerService`].
    #[must_use = "futures do nothing unless you `.await` or poll them"]
    pub struct TowerFuture<F> {
        // This field is dropped first, so that the interval of a cancelled request covers its drop.
        #[pin]
        future: F,
        recorded: Recorded,
    }
}

impl<F: Future<Output = Result<Response<Body>, Error>>, Body, Error> Future for TowerFuture<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.recorded.poll(this.future, context)
    }
}

impl fmt::Debug for TowerLayer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("TowerLayer").finish_non_exhaustive()
    }
}

impl<F> fmt::Debug for TowerFuture<F> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("TowerFuture").finish_non_exhaustive()
    }
}
