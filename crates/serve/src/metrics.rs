//! Prometheus metrics.

use std::time::Duration;

use axum::http::StatusCode;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use stemloop_inference::Input;

pub(crate) struct Metrics {
    requests: Family<[(&'static str, u16); 1], Counter>,
    request_seconds: Histogram,
    batches: Counter,
    sequences: Counter,
    bases: Counter,
    pub model_changes: Counter,
    pub model_update_failures: Counter,
}

/// The values of the gauges at one scrape.
pub(crate) struct Gauges<'a> {
    pub model_version: &'a str,
    pub queue_bases: usize,
    pub queue_capacity_bases: usize,
}

impl Metrics {
    pub fn new() -> Self {
        let metrics = Self {
            requests: Family::default(),
            // From 1 ms to 131 s.
            request_seconds: Histogram::new(exponential_buckets(0.001, 2.0, 18)),
            batches: Counter::default(),
            sequences: Counter::default(),
            bases: Counter::default(),
            model_changes: Counter::default(),
            model_update_failures: Counter::default(),
        };
        // A rate needs a series that exists before its first increment.
        for status in [200, 429, 500, 503] {
            metrics.requests.get_or_create(&[("status", status)]).inc_by(0);
        }
        metrics
    }

    pub fn record_request(&self, status: StatusCode, duration: Duration) {
        self.requests.get_or_create(&[("status", status.as_u16())]).inc();
        if status.is_success() {
            self.request_seconds.observe(duration.as_secs_f64());
        }
    }

    pub fn record_batch(&self, inputs: &[Input]) {
        self.batches.inc();
        self.sequences.inc_by(inputs.len() as u64);
        self.bases.inc_by(inputs.iter().map(|input| input.sequence.len() as u64).sum());
    }

    /// Returns all metrics in the OpenMetrics text format.
    pub fn render_text(&self, gauges: &Gauges) -> String {
        let mut registry = Registry::with_prefix("stemloop_serve");
        registry.register("requests", "Inference requests, by HTTP status", self.requests.clone());
        registry.register("request_seconds", "The duration of successful requests", self.request_seconds.clone());
        for (name, help, counter) in [
            ("batches", "Batches predicted", &self.batches),
            ("sequences", "Sequences predicted", &self.sequences),
            ("bases", "Bases predicted", &self.bases),
            ("model_changes", "Replacements of the model by another version", &self.model_changes),
            ("model_update_failures", "Failures to resolve or load the model", &self.model_update_failures),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, value) in [
            ("queue_bases", "Bases in unfinished requests", gauges.queue_bases),
            ("queue_capacity_bases", "The limit on bases in unfinished requests", gauges.queue_capacity_bases),
        ] {
            registry.register(name, help, ConstGauge::new(value as f64));
        }
        registry.register("model", "The current model", Info::new(vec![("version", gauges.model_version.to_owned())]));
        let mut text = String::new();
        encode(&mut text, &registry).expect("writing to a String cannot fail");
        text
    }
}
