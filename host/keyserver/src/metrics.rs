//! Counts, in Prometheus's text format. They name no application, so anyone may read them.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Counter {
    Releases,
    States,
    Refusals,
    Rollbacks,
    SecondCopies,
    Changes,
    Unauthorised,
    Dropped,
    Failures,
}

/// In the order of [`Counter`].
const COUNTERS: [(&str, &str); 9] = [
    ("releases", "Requests for secrets that were granted."),
    ("volume_states", "States of volumes that were accepted."),
    ("refusals", "Requests from enclaves that were refused."),
    ("rollbacks", "Volumes that were refused for their root."),
    ("second_copies", "Volumes that were refused since another run has them."),
    ("changes", "Changes by the administrator."),
    ("unauthorised", "Requests with no token, or a wrong one."),
    ("dropped_requests", "Requests that were malformed or too large, and connections that made room for others."),
    ("failures", "Requests that the store or the PCCS failed."),
];
/// The upper bounds of the histogram, in seconds.
const BOUNDS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, f64::INFINITY];

#[derive(Default)]
pub struct Metrics {
    counters: [AtomicU64; COUNTERS.len()],
    buckets: [AtomicU64; BOUNDS.len()],
    microseconds: AtomicU64,
}

impl Metrics {
    pub fn count(&self, counter: Counter) {
        self.counters[counter as usize].fetch_add(1, Relaxed);
    }

    /// Notes how long a request took to answer.
    pub fn observe(&self, time: Duration) {
        self.buckets[BOUNDS.partition_point(|&bound| bound < time.as_secs_f64())].fetch_add(1, Relaxed);
        self.microseconds.fetch_add(time.as_micros().try_into().unwrap_or_default(), Relaxed);
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ((name, help), count) in COUNTERS.iter().zip(&self.counters) {
            let name = format!("cloister_keyserver_{name}_total");
            writeln!(out, "# HELP {name} {help}\n# TYPE {name} counter\n{name} {}", count.load(Relaxed))?;
        }
        let (name, mut total) = ("cloister_keyserver_request_duration_seconds", 0);
        writeln!(out, "# HELP {name} The time from a whole request to its answer.\n# TYPE {name} histogram")?;
        for (bound, count) in BOUNDS.iter().zip(&self.buckets) {
            total += count.load(Relaxed);
            writeln!(out, "{name}_bucket{{le=\"{}\"}} {total}", bound.to_string().replace("inf", "+Inf"))?;
        }
        let sum = Duration::from_micros(self.microseconds.load(Relaxed)).as_secs_f64();
        writeln!(out, "{name}_sum {sum}\n{name}_count {total}")
    }
}
