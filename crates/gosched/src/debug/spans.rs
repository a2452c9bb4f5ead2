//! Carrying span context across a `go`.

#![forbid(unsafe_code)]

use tracing::Span;
use tracing::dispatcher::{self, DefaultGuard, Dispatch};

/// Wraps `f` so that, wherever it is called, it runs in the caller's present `tracing` span and subscriber. With the
/// feature `otel` it also runs in the caller's OpenTelemetry context. Spans that `f` starts are then their children.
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
    let carried = Carried { span: Span::current(), subscriber: dispatcher::get_default(Clone::clone) };
    #[cfg(feature = "otel")]
    let context = opentelemetry::Context::current();
    move || {
        #[cfg(feature = "otel")]
        let _attached = context.attach();
        carried.run(f)
    }
}

/// A span, and the subscriber that must be the default when it closes, since that is how its parent is closed.
struct Carried {
    span: Span,
    subscriber: Dispatch,
}

impl Carried {
    fn run<T>(mut self, f: impl FnOnce() -> T) -> T {
        let _default = self.make_default();
        let _entered = std::mem::replace(&mut self.span, Span::none()).entered();
        f()
    }

    /// Does nothing if the subscriber is the default already. While any thread has a default of its own, `tracing`
    /// hides the subscriber from code that a layer calls, and a span that is freed there never closes its parent.
    fn make_default(&self) -> Option<DefaultGuard> {
        // A `Dispatch` cannot be compared, but it prints its subscriber's address.
        let is_default = dispatcher::get_default(|default| format!("{default:?}") == format!("{:?}", self.subscriber));
        if is_default { None } else { Some(dispatcher::set_default(&self.subscriber)) }
    }
}

impl Drop for Carried {
    /// For a closure that is never called.
    fn drop(&mut self) {
        if !self.span.is_none() {
            let _default = self.make_default();
            self.span = Span::none();
        }
    }
}
