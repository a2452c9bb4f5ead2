//! Prometheus's text format. Every name and label is our own, so nothing needs escaping.

use std::fmt;
use std::time::Duration;

use super::families::{FAMILIES, Kind, LATENCY_HELP};
use super::{Histogram, Snapshot};

impl Snapshot {
    /// The figures in Prometheus's text format, version 0.0.4, which can be appended to a program's own.
    ///
    /// ```
    /// let text = gosched::metrics::snapshot().to_prometheus();
    /// assert!(text.contains("gosched_goroutines{state=\"waiting\"} "));
    /// assert!(text.contains("gosched_policy_uses_total{policy=\""));
    /// ```
    #[cfg_attr(docsrs, doc(cfg(feature = "inspect")))]
    pub fn to_prometheus(&self) -> String {
        Exposition(self).to_string()
    }
}

struct Exposition<'a>(&'a Snapshot);

impl fmt::Display for Exposition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for family in &FAMILIES {
            let (name, kind) = match family.kind {
                Kind::Gauge => (format!("gosched_{}", family.name), "gauge"),
                Kind::Counter => (format!("gosched_{}_total", family.name), "counter"),
            };
            writeln!(f, "# HELP {name} {}\n# TYPE {name} {kind}", family.help)?;
            for (label, figure) in family.read(self.0) {
                match label {
                    Some((label, value)) => writeln!(f, "{name}{{{label}=\"{value}\"}} {figure}")?,
                    None => writeln!(f, "{name} {figure}")?,
                }
            }
        }
        let name = "gosched_scheduling_latency_seconds";
        let latency = &self.0.scheduling_latency;
        writeln!(f, "# HELP {name} {LATENCY_HELP}\n# TYPE {name} histogram")?;
        for (bound, count) in cumulative(latency) {
            writeln!(f, "{name}_bucket{{le=\"{bound}\"}} {count}")?;
        }
        writeln!(f, "{name}_sum {}\n{name}_count {}", latency.sum().as_secs_f64(), latency.count())
    }
}

/// Each bucket's bound in seconds, as text, with the count of that bucket and all below.
fn cumulative(histogram: &Histogram) -> impl Iterator<Item = (String, u64)> {
    histogram.buckets().scan(0, |total, (bound, count)| {
        *total += count;
        Some((if bound == Duration::MAX { "+Inf".to_owned() } else { bound.as_secs_f64().to_string() }, *total))
    })
}
