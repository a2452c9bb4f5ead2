//! The metrics as OpenTelemetry instruments.

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Meter};

use super::families::{FAMILIES, Kind, LATENCY_HELP, cumulative};
use super::snapshot;

/// Has `meter` read the scheduler's [metrics](crate::metrics) whenever it collects. Call it once.
///
/// OpenTelemetry cannot observe a histogram that is kept elsewhere, so scheduling latency comes as Prometheus would
/// have it: the counters `gosched.scheduling_latency_seconds.bucket`, by `le`, and `.sum` and `.count`.
///
/// ```
/// gosched::metrics::register(&opentelemetry::global::meter("gosched"));
/// ```
pub fn register(meter: &Meter) {
    for family in &FAMILIES {
        let observe = move |instrument: &dyn AsyncInstrument<u64>| {
            for (label, figure) in family.read(&snapshot()) {
                instrument.observe(figure, label.map(|(label, value)| KeyValue::new(label, value)).as_slice());
            }
        };
        let (name, help) = (format!("gosched.{}", family.name), family.help);
        match family.kind {
            Kind::Gauge => _ = meter.u64_observable_gauge(name).with_description(help).with_callback(observe).build(),
            Kind::Counter => {
                _ = meter.u64_observable_counter(name).with_description(help).with_callback(observe).build()
            }
        }
    }
    let latency = |part: &str, observe: fn(&dyn AsyncInstrument<f64>, &super::Histogram)| {
        let counter = meter.f64_observable_counter(format!("gosched.scheduling_latency_seconds.{part}"));
        let observe = move |instrument: &dyn AsyncInstrument<f64>| observe(instrument, &snapshot().scheduling_latency);
        counter.with_description(LATENCY_HELP).with_callback(observe).build();
    };
    latency("bucket", |instrument, latency| {
        cumulative(latency).for_each(|(bound, count)| instrument.observe(count as f64, &[KeyValue::new("le", bound)]));
    });
    latency("sum", |instrument, latency| instrument.observe(latency.sum().as_secs_f64(), &[]));
    latency("count", |instrument, latency| instrument.observe(latency.count() as f64, &[]));
}
