use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry, Unit};

use crate::Error;
use crate::client::Peer;
use crate::queue::Load;

type Labels<const N: usize> = [(&'static str, String); N];

/// Prometheus metrics. No label names an object, so their number stays small.
#[derive(Clone)]
pub struct Metrics(Arc<Instruments>);

struct Instruments {
    registry: RwLock<Registry>,
    passes: Family<Labels<2>, Counter>,
    reconcile_duration: Family<Labels<1>, Histogram>,
    queued: Family<Labels<2>, Gauge>,
    requests: Family<Labels<3>, Counter>,
    request_duration: Family<Labels<2>, Histogram>,
    held_back: Family<Labels<1>, Counter<f64>>,
    writes: Family<Labels<3>, Counter>,
    watch_failures: Family<Labels<1>, Counter>,
    leading: Family<Labels<1>, Gauge>,
    tasks: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("refit");
        let (to, reconcile_duration) = (&mut registry, Self::durations());
        to.register_with_unit(
            "reconcile_duration",
            "How long passes take",
            Unit::Seconds,
            reconcile_duration.clone(),
        );
        Self(Arc::new(Instruments {
            passes: add(to, "reconciles", "Passes, by controller and result", Family::default()),
            reconcile_duration,
            queued: add(to, "queue_keys", "Keys that are waiting, running or failing", Family::default()),
            requests: add(to, "api_requests", "Requests to Kubernetes", Family::default()),
            request_duration: add(
                to,
                "api_request_duration_seconds",
                "How long Kubernetes takes to begin its answer",
                Self::durations(),
            ),
            held_back: add(
                to,
                "api_throttled_seconds",
                "Time for which Refit's own rate limit held requests back",
                Family::default(),
            ),
            writes: add(
                to,
                "api_writes",
                "Writes to Kubernetes, by kind, verb and result",
                Family::default(),
            ),
            watch_failures: add(
                to,
                "watch_failures",
                "Lists and watches that failed, by kind",
                Family::default(),
            ),
            leading: add(to, "leader", "1 while this replica may write, by Lease", Family::default()),
            tasks: add(to, "tasks", "Asynchronous tasks that have not ended", Gauge::default()),
            registry: RwLock::new(registry),
        }))
    }
}

impl Metrics {
    /// Histograms from a millisecond to a minute.
    pub fn durations<const N: usize>() -> Family<Labels<N>, Histogram> {
        Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9)))
    }

    /// The value of a `result` label for an HTTP exchange.
    pub fn result_of(status: Option<u16>) -> String {
        match status {
            Some(..400) => "success".to_owned(),
            Some(status) => status.to_string(),
            None => "no_answer".to_owned(),
        }
    }

    /// Adds metrics that the runtime does not know. Their names get the prefix `refit_`.
    pub fn extend(&self, register: impl FnOnce(&mut Registry)) {
        register(&mut self.0.registry.write());
    }

    pub fn set_leading(&self, lease: &str, leading: bool) {
        self.0.leading.get_or_create(&[("lease", lease.into())]).set(leading.into());
    }

    /// As `/metrics` serves them.
    pub fn render(&self) -> String {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.0.tasks.set(runtime.metrics().num_alive_tasks().try_into().unwrap_or(i64::MAX));
        }
        let (mut text, registry) = (String::new(), self.0.registry.read());
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }

    pub(crate) fn reconcile_ended(&self, controller: &str, error: Option<&Error>, took: Duration) {
        let result = match error {
            None => "success",
            Some(Error::Outdated(_)) => "conflict",
            Some(Error::NotLeader) => "not_leader",
            Some(Error::Failed(_)) => "error",
        };
        self.0.passes.get_or_create(&[("controller", controller.into()), ("result", result.into())]).inc();
        self.0
            .reconcile_duration
            .get_or_create(&[("controller", controller.into())])
            .observe(took.as_secs_f64());
    }

    /// Two queues of one controller may run in one process, so each adds its own change.
    pub(crate) fn load_changed(&self, controller: &str, old: Load, new: Load) {
        for ((state, old), (_, new)) in old.by_state().into_iter().zip(new.by_state()) {
            let labels = [("controller", controller.into()), ("state", state.into())];
            self.0.queued.get_or_create(&labels).inc_by(new - old);
        }
    }

    pub(crate) fn request_ended(&self, peer: Peer, verb: &str, status: Option<u16>, took: Duration) {
        let (peer, verb) = (("peer", peer.name().to_owned()), ("verb", verb.to_owned()));
        self.0.request_duration.get_or_create(&[peer.clone(), verb.clone()]).observe(took.as_secs_f64());
        self.0.requests.get_or_create(&[peer, verb, ("result", Self::result_of(status))]).inc();
    }

    pub(crate) fn requests_held(&self, peer: Peer, held: Duration) {
        self.0.held_back.get_or_create(&[("peer", peer.name().into())]).inc_by(held.as_secs_f64());
    }

    pub(crate) fn write_ended(&self, kind: &str, verb: &str, error: Option<&kube::Error>) {
        let result = match error {
            None => "success".to_owned(),
            Some(kube::Error::Api(status)) => status.code.to_string(),
            Some(_) => "no_answer".to_owned(),
        };
        self.0
            .writes
            .get_or_create(&[("kind", kind.into()), ("verb", verb.into()), ("result", result)])
            .inc();
    }

    pub(crate) fn watch_failed(&self, kind: &str) {
        self.0.watch_failures.get_or_create(&[("kind", kind.into())]).inc();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_counts_until_it_ends() {
        let (metrics, task) = (Metrics::default(), tokio::spawn(async {}));
        assert!(metrics.render().contains("\nrefit_tasks 1\n"));
        task.await.unwrap();
        assert!(metrics.render().contains("\nrefit_tasks 0\n"));
    }
}
