//! What happens round every handler.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use gosched_http::RequestExt;
use tracing::Instrument;

use crate::App;
use crate::metrics::Counted;

/// Replaces the request's context, which ends when the client leaves, with one that also has a deadline.
pub async fn set_deadline(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let (ctx, _cancel) = request.context().with_timeout(app.timeout);
    request.extensions_mut().insert(ctx);
    next.run(request).await
}

/// Runs the request in a span, and then logs and counts it.
pub async fn observe(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let span = tracing::info_span!("request", method = %request.method(), path = ?request.uri().path());
    // The pattern and not the path, so that clients cannot make up labels.
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("none", MatchedPath::as_str);

    let _counted = Counted::new(&app.metrics.in_progress);
    let began = Instant::now();
    let response = next.run(request).instrument(span.clone()).await;
    let took = began.elapsed();

    let status = response.status();
    tracing::info!(parent: &span, status = status.as_u16(), ?took, "answered");
    app.metrics.durations.with_label_values(&[route, status.as_str()]).observe(took.as_secs_f64());
    response
}
