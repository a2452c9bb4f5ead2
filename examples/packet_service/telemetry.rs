//! OpenTelemetry: a span for each request and its steps, a histogram of their times, and the scheduler's metrics.

use crate::error::Error;
use opentelemetry::global::{self, BoxedTracer};
use opentelemetry::metrics::Histogram;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use opentelemetry_stdout::{MetricExporter, SpanExporter};
use std::time::Instant;

const NAME: &str = "packet_service";

/// Prints spans and metrics on standard output. To send them to a collector, use `opentelemetry-otlp`'s exporters.
pub struct Exporters(SdkTracerProvider, SdkMeterProvider);

impl Exporters {
    pub fn install() -> Exporters {
        let resource = Resource::builder().with_service_name(NAME).build();
        let spans = SdkTracerProvider::builder().with_batch_exporter(SpanExporter::default());
        let metrics = SdkMeterProvider::builder().with_periodic_exporter(MetricExporter::default());
        let (spans, metrics) = (spans.with_resource(resource.clone()).build(), metrics.with_resource(resource).build());
        global::set_tracer_provider(spans.clone());
        global::set_meter_provider(metrics.clone());
        gosched::metrics::register(&global::meter("gosched"));
        Exporters(spans, metrics)
    }

    /// Exports what is left.
    pub fn shut_down(self) -> OTelSdkResult {
        self.0.shutdown().and(self.1.shutdown())
    }
}

pub struct Telemetry {
    tracer: BoxedTracer,
    durations: Histogram<f64>,
}

impl Telemetry {
    pub fn new() -> Telemetry {
        let meter = global::meter(NAME);
        let durations = meter.f64_histogram("packet.request.duration").with_unit("s");
        let durations = durations.with_boundaries(vec![1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0]).build();
        Telemetry { tracer: global::tracer(NAME), durations }
    }

    pub fn request<T>(
        &self,
        name: &'static str,
        transport: &'static str,
        handle: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut attributes = vec![KeyValue::new("packet.type", name), KeyValue::new("network.transport", transport)];
        let span = self.tracer.span_builder(name).with_kind(SpanKind::Server).with_attributes(attributes.clone());
        let start = Instant::now();
        let result = within(Context::current_with_span(span.start(&self.tracer)), handle);
        attributes.extend(result.as_ref().err().map(|error| KeyValue::new("error.type", error.code())));
        self.durations.record(start.elapsed().as_secs_f64(), &attributes);
        result
    }

    pub fn step<T>(&self, name: &'static str, step: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        within(Context::current_with_span(self.tracer.start(name)), step)
    }
}

/// The current span is a thread-local, and each goroutine has its own: it stays right however often `f` parks.
fn within<T>(context: Context, f: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let _current = context.clone().attach();
    f().inspect_err(|error| context.span().set_status(Status::error(error.to_string())))
}
