//! The metrics as OpenTelemetry instruments.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{self, AsyncInstrument, Meter};

use super::families::{FAMILIES, Kind, LATENCY_HELP};
use super::{Histogram, snapshot};

/// The most latencies that one collection records, which takes some milliseconds.
const MAX_RECORDED: u64 = 100_000;

/// Has `meter` read the scheduler's [metrics](crate::metrics) whenever it collects. Call it once.
///
/// Scheduling latency is the histogram `gosched.scheduling_latency`. OpenTelemetry takes a histogram's values one at a
/// time, so of more than 100,000 between two collections it gets 100,000, in the same proportions.
///
/// ```
/// gosched::metrics::register(&opentelemetry::global::meter("gosched"));
/// ```
pub fn register(meter: &Meter) {
    let latency = Arc::new(Latency::new(meter));
    for family in &FAMILIES {
        let latency = latency.clone();
        let observe = move |instrument: &dyn AsyncInstrument<u64>| {
            let snapshot = snapshot();
            for (label, figure) in family.read(&snapshot) {
                instrument.observe(figure, label.map(|(label, value)| KeyValue::new(label, value)).as_slice());
            }
            // A histogram has no callback of its own, and a view may drop any one of the others.
            latency.catch_up(snapshot.scheduling_latency);
        };
        // An exporter for Prometheus puts the unit back at the end of the name.
        let name = format!("gosched.{}", family.name.trim_end_matches("_bytes"));
        match family.kind {
            Kind::Gauge => {
                let gauge = meter.u64_observable_gauge(name).with_unit(family.unit);
                gauge.with_description(family.help).with_callback(observe).build();
            }
            Kind::Counter => {
                let counter = meter.u64_observable_counter(name).with_unit(family.unit);
                counter.with_description(family.help).with_callback(observe).build();
            }
        }
    }
}

/// Copies the scheduler's histogram into OpenTelemetry's, which cannot observe one that is kept elsewhere.
struct Latency {
    instrument: metrics::Histogram<f64>,
    /// The scheduler's, as far as it has been copied.
    copied: Mutex<Option<Histogram>>,
}

impl Latency {
    fn new(meter: &Meter) -> Latency {
        let bounds = snapshot().scheduling_latency.buckets().map(|(bound, _)| bound).collect::<Vec<_>>();
        let bounds = bounds.iter().filter(|&&bound| bound != Duration::MAX).map(Duration::as_secs_f64).collect();
        let instrument = meter.f64_histogram("gosched.scheduling_latency").with_unit("s").with_boundaries(bounds);
        Latency { instrument: instrument.with_description(LATENCY_HELP).build(), copied: Mutex::new(None) }
    }

    fn catch_up(&self, present: Histogram) {
        let mut copied = self.copied.lock().unwrap_or_else(PoisonError::into_inner);
        let mut buckets: Vec<_> = present.buckets().collect();
        let mut sum = present.sum();
        if let Some(copied) = &*copied {
            // Two readers may collect at once, and the one with the older snapshot come second.
            if present.count() <= copied.count() {
                return;
            }
            for ((_, count), (_, earlier)) in buckets.iter_mut().zip(copied.buckets()) {
                *count = count.saturating_sub(earlier);
            }
            sum = sum.saturating_sub(copied.sum());
        }
        *copied = Some(present);
        for (seconds, count) in values(&buckets, sum) {
            for _ in 0..count {
                self.instrument.record(seconds, &[]);
            }
        }
    }
}

/// A value in each bucket, and how often to record it. Each is the same part of the way through its bucket, which is
/// chosen to give the right `sum`.
fn values(buckets: &[(Duration, u64)], sum: Duration) -> Vec<(f64, u64)> {
    let mut ranges = Vec::new();
    let mut low = 0.0;
    for &(bound, count) in buckets {
        let high = if bound == Duration::MAX { 2.0 * low } else { bound.as_secs_f64() };
        ranges.push((low, high, count as f64));
        low = high;
    }
    let least: f64 = ranges.iter().map(|(low, _, count)| low * count).sum();
    let most: f64 = ranges.iter().map(|(_, high, count)| high * count).sum();
    // A bucket does not hold its lower bound.
    let part = if most > least { ((sum.as_secs_f64() - least) / (most - least)).clamp(1e-6, 1.0) } else { 1.0 };
    let total: u64 = buckets.iter().map(|(_, count)| count).sum();
    let scale = (MAX_RECORDED as f64 / total.max(1) as f64).min(1.0);
    let value =
        |(low, high, count): (f64, f64, f64)| (high - (1.0 - part) * (high - low), (count * scale).ceil() as u64);
    ranges.into_iter().map(value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recorded_values_keep_their_buckets_their_sum_and_their_proportions() {
        let seconds = Duration::from_secs;
        let buckets = |n: u64| [(seconds(1), 3 * n), (seconds(2), n), (Duration::MAX, 0)];
        assert_eq!(values(&buckets(1), seconds(3)), [(0.5, 3), (1.5, 1), (3.0, 0)]);
        assert_eq!(values(&buckets(1), seconds(9)), [(1.0, 3), (2.0, 1), (4.0, 0)]);
        assert_eq!(values(&buckets(400_000), seconds(1_200_000)), [(0.5, 75_000), (1.5, 25_000), (3.0, 0)]);
    }
}
