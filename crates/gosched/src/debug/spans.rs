//! Carrying span context across a `go`.

/// Wraps `f` so that, wherever it is called, it runs in the caller's present `tracing` span and subscriber and its
/// present OpenTelemetry context. Spans that `f` starts are then their children.
///
/// A plain [`go`](crate::go) carries nothing over, as with a thread, because a span stays open for as long as anything
/// runs in it, and a worker may outlive the request that started it.
///
/// ```
/// use gosched::{debug::in_current_span, go};
///
/// let _request = tracing::info_span!("request").entered();
/// go(in_current_span(|| tracing::info_span!("query").in_scope(|| ()))).join().unwrap();
/// ```
pub fn in_current_span<T>(f: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let (span, context) = (tracing::Span::current(), opentelemetry::Context::current());
    let subscriber = tracing::dispatcher::get_default(Clone::clone);
    move || {
        let _attached = context.attach();
        tracing::dispatcher::with_default(&subscriber, move || span.in_scope(f))
    }
}
