//! What Prometheus collects: the service's own figures, and then the runtime's.

use prometheus::{HistogramVec, IntGauge, Registry, TextEncoder, histogram_opts};

pub struct Metrics {
    registry: Registry,
    /// Labelled by route and status.
    pub durations: HistogramVec,
    pub in_progress: IntGauge,
    pub chat_members: IntGauge,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Metrics> {
        let durations = histogram_opts!("http_request_duration_seconds", "How long requests took");
        let metrics = Metrics {
            registry: Registry::new(),
            durations: HistogramVec::new(durations, &["route", "status"])?,
            in_progress: IntGauge::new("http_requests_in_progress", "Requests that are being handled")?,
            chat_members: IntGauge::new("chat_members", "Members of the chat room")?,
        };
        metrics.registry.register(Box::new(metrics.durations.clone()))?;
        metrics.registry.register(Box::new(metrics.in_progress.clone()))?;
        metrics.registry.register(Box::new(metrics.chat_members.clone()))?;
        Ok(metrics)
    }

    pub fn to_text(&self) -> prometheus::Result<String> {
        let ours = TextEncoder::new().encode_to_string(&self.registry.gather())?;
        Ok(ours + &gosched::metrics::snapshot().to_prometheus())
    }
}

/// Adds one to a gauge until it is dropped, so that a panic or a cancelled request leaves the count right.
pub struct Counted<'a>(&'a IntGauge);

impl<'a> Counted<'a> {
    pub fn new(gauge: &'a IntGauge) -> Counted<'a> {
        gauge.inc();
        Counted(gauge)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
