//! What the OpenTelemetry SDK's exporters, and a `tracing` subscriber, receive.

#[path = "../../crates/gosched/tests/support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use gosched::debug::in_current_span;
use gosched::{go, sleep};
use opentelemetry::metrics::MeterProvider;
use opentelemetry::trace::{SpanId, Tracer, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use support::{eventually, isolated, ms, on_both_back_ends, procs};
use tracing_subscriber::registry::{LookupSpan, Registry};

#[derive(Clone, Debug, Default)]
struct Spans(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Spans {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

#[test]
fn an_exporter_receives_spans_with_the_right_parents() {
    on_both_back_ends(procs(2), || {
        let exported = Spans::default();
        let provider = SdkTracerProvider::builder().with_batch_exporter(exported.clone()).build();
        let requests = (0..50).map(|n| (n, provider.tracer("test"))).map(|(n, tracer)| {
            let child = |name: &str| {
                let (tracer, name) = (tracer.clone(), format!("{name} {n}"));
                move || tracer.in_span(name, |_| sleep(ms(1)))
            };
            let (query, unrelated) = (child("query"), child("unrelated"));
            let request = move || [go(in_current_span(query)), go(unrelated)].map(|child| child.join().unwrap());
            go(move || tracer.in_span(format!("request {n}"), |_| (sleep(ms(1)), request())))
        });
        requests.collect::<Vec<_>>().into_iter().for_each(|request| _ = request.join().unwrap());
        provider.shutdown().unwrap();
        let spans = exported.0.lock().unwrap();
        let find = |name: String| spans.iter().find(|span| span.name == name).unwrap();
        assert_eq!(spans.len(), 150);
        for n in 0..50 {
            let [request, query, unrelated] = ["request", "query", "unrelated"].map(|name| find(format!("{name} {n}")));
            assert_eq!(query.parent_span_id, request.span_context.span_id());
            assert_eq!(query.span_context.trace_id(), request.span_context.trace_id());
            assert_eq!([request.parent_span_id, unrelated.parent_span_id], [SpanId::INVALID; 2]);
        }
    });
}

#[test]
fn a_tracing_span_follows_a_go_and_is_not_left_behind() {
    fn parent_of_new_span() -> Option<&'static str> {
        let span = tracing::info_span!("query");
        span.with_subscriber(|(id, subscriber)| {
            Some(subscriber.downcast_ref::<Registry>()?.span(id)?.parent()?.name())
        })?
    }
    on_both_back_ends(procs(1), || {
        let _subscriber = tracing::subscriber::set_default(Registry::default());
        let _request = tracing::info_span!("request").entered();
        assert_eq!(go(in_current_span(parent_of_new_span)).join().unwrap(), Some("request"));
        // This one gets the same slot.
        assert!(go(|| tracing::Span::current().is_none()).join().unwrap());
    });
}

#[test]
fn the_prometheus_exporter_gives_what_our_own_text_does() {
    isolated(procs(2), || {
        let registry = prometheus::Registry::new();
        let exporter = opentelemetry_prometheus::exporter().with_registry(registry.clone()).without_target_info();
        let provider = SdkMeterProvider::builder().with_reader(exporter.build().unwrap()).build();
        gosched::metrics::register(&provider.meter("gosched"));
        (0..7).for_each(|_| _ = go(|| sleep(ms(1_000_000))));
        eventually(|| gosched::metrics::snapshot().goroutines.waiting == 7);
        let before = gosched::metrics::snapshot();
        // A second collection must not count the same latencies again.
        registry.gather();
        let exported = prometheus::TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
        let after = gosched::metrics::snapshot();

        let types =
            |text: &str| text.lines().filter(|line| line.starts_with("# TYPE gosched")).map(String::from).collect();
        let exported_types: BTreeSet<_> = types(&exported);
        assert_eq!(exported_types, types(&before.to_prometheus()));
        let figure = |start: &str| {
            let line = exported.lines().find(|line| line.starts_with(start)).unwrap();
            line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()
        };
        assert_eq!(figure("gosched_spawned_total"), 8);
        assert_eq!(figure("gosched_goroutines{state=\"waiting\""), 7);
        let counts = before.scheduling_latency.count().max(1)..=after.scheduling_latency.count();
        assert!(counts.contains(&figure("gosched_scheduling_latency_seconds_count")), "{exported}");
    });
}
