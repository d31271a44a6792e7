use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

use crate::Error;

type Labels<const N: usize> = [(&'static str, String); N];

/// Prometheus metrics. No label names an object, so their number stays small.
#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Registry>,
    passes: Family<Labels<2>, Counter>,
    pass_duration: Family<Labels<1>, Histogram>,
    writes: Family<Labels<3>, Counter>,
    watch_failures: Family<Labels<1>, Counter>,
    leading: Family<Labels<1>, Gauge>,
}

impl Default for Metrics {
    fn default() -> Self {
        let passes = Family::default();
        let pass_duration: Family<_, _> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9)));
        let (writes, watch_failures, leading) = (Family::default(), Family::default(), Family::default());

        let mut registry = Registry::with_prefix("refit");
        registry.register("reconciles", "Passes, by controller and result", passes.clone());
        registry.register_with_unit(
            "reconcile_duration",
            "How long passes take",
            Unit::Seconds,
            pass_duration.clone(),
        );
        registry.register("api_writes", "Writes to Kubernetes, by kind, verb and result", writes.clone());
        registry.register("watch_failures", "Lists and watches that failed, by kind", watch_failures.clone());
        registry.register("leader", "1 while this replica may write, by Lease", leading.clone());
        Self { registry: Arc::new(registry), passes, pass_duration, writes, watch_failures, leading }
    }
}

impl Metrics {
    pub fn set_leading(&self, lease: &str, leading: bool) {
        self.leading.get_or_create(&[("lease", lease.into())]).set(leading.into());
    }

    pub(crate) fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    pub(crate) fn pass_ended(&self, controller: &str, error: Option<&Error>, took: Duration) {
        let result = match error {
            None => "success",
            Some(Error::Outdated(_)) => "conflict",
            Some(Error::NotLeader) => "not_leader",
            Some(Error::Failed(_)) => "error",
        };
        self.passes.get_or_create(&[("controller", controller.into()), ("result", result.into())]).inc();
        self.pass_duration.get_or_create(&[("controller", controller.into())]).observe(took.as_secs_f64());
    }

    pub(crate) fn write_ended(&self, kind: &str, verb: &str, error: Option<&kube::Error>) {
        let result = match error {
            None => "success".to_owned(),
            Some(kube::Error::Api(status)) => status.code.to_string(),
            Some(_) => "no_answer".to_owned(),
        };
        self.writes.get_or_create(&[("kind", kind.into()), ("verb", verb.into()), ("result", result)]).inc();
    }

    pub(crate) fn watch_failed(&self, kind: &str) {
        self.watch_failures.get_or_create(&[("kind", kind.into())]).inc();
    }
}
