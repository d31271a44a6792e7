//! Nodes and upgrades by phase, counted from the indexes at each scrape.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use refit_api::conditions::Health;
use refit_api::{ClusterUpgrade, NodePhase, NodeUpdate, names};
use refit_runtime::{Metrics, clock};
use refit_upgrade::Family;

/// Each family comes with its Lease. Its replicas report alike, and that label tells them from other instances.
pub fn count_phases(families: Vec<(String, Arc<Family>)>, metrics: &Metrics) {
    metrics.extend(|registry| registry.register_collector(Box::new(Phases(families))));
}

struct Phases(Vec<(String, Arc<Family>)>);

type Gauge = BTreeMap<Vec<(&'static str, String)>, i64>;

#[derive(Default)]
struct Census {
    nodes: Gauge,
    longest_in_phase: Gauge,
    needing_repair: Gauge,
    due: Gauge,
    certificates_end: Gauge,
    upgrades: Gauge,
}

impl Census {
    fn add_update(&mut self, lease: &str, update: &NodeUpdate, now: Timestamp) {
        let labels = labels(lease, update.phase(), update.phase().health());
        *self.nodes.entry(labels.clone()).or_default() += 1;
        *self.needing_repair.entry(vec![("lease", lease.into())]).or_default() +=
            i64::from(update.needs_repair());
        let entered = update.status.as_ref().and_then(|status| status.history.last());
        // A held node serves as usual, however long it waits.
        if let Some(entered) = entered.filter(|_| !update.spec.hold && !update.phase().is_final()) {
            let longest = self.longest_in_phase.entry(labels).or_default();
            *longest = entered.at.0.duration_until(now).as_secs().max(*longest);
        }
    }

    /// As its host said when the last run asked.
    fn add_due(&mut self, lease: &str, update: &NodeUpdate) {
        let Some(due) = update.due() else { return };
        let by = |label, value: &str| vec![("lease", lease.to_owned()), (label, value.to_owned())];
        for (goal, is_due) in [
            ("reboot", due.reboot),
            ("os-updates", due.os_updates > 0),
            ("security-updates", due.security_updates > 0),
            ("config", !due.kubelet_settings.is_empty() || !due.control_plane_settings.is_empty()),
            ("certificates", !due.certificates.is_empty()),
        ] {
            *self.due.entry(by("goal", goal)).or_default() +=
                i64::from(is_due && update.phase() != NodePhase::Succeeded);
        }
        if let Some(end) = due.certificates_expire_at.as_ref().and_then(|it| it.parse::<Timestamp>().ok()) {
            let cluster =
                update.cluster().map(|name| format!("{}/{name}", update.namespace().unwrap_or_default()));
            let first = self
                .certificates_end
                .entry(by("workload_cluster", &cluster.unwrap_or_default()))
                .or_insert(i64::MAX);
            *first = end.as_second().min(*first);
        }
    }

    fn add_upgrade(&mut self, upgrade: &ClusterUpgrade) {
        *self.upgrades.entry(labels(names::LEASE, upgrade.phase(), upgrade.phase().health())).or_default() +=
            1;
    }
}

/// With `health`, a query need not list the phases.
fn labels(lease: &str, phase: impl fmt::Debug, health: Health) -> Vec<(&'static str, String)> {
    vec![("lease", lease.into()), ("phase", format!("{phase:?}")), ("health", format!("{health:?}"))]
}

impl Collector for Phases {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (mut census, now) = (Census::default(), clock::now());
        for (lease, family) in &self.0 {
            family.visit_updates(|update| {
                census.add_update(lease, update, now);
                census.add_due(lease, update);
            });
            family.visit_upgrades(|upgrade| census.add_upgrade(upgrade));
        }
        for (name, help, gauge) in [
            ("node_updates", "NodeUpdates, by phase", census.nodes),
            (
                "node_phase_longest_seconds",
                "How long a started node has been in its phase",
                census.longest_in_phase,
            ),
            (
                "nodes_needing_repair",
                "Nodes that may be in neither their old state nor the new",
                census.needing_repair,
            ),
            ("nodes_due", "Nodes that await maintenance, by goal", census.due),
            (
                "certificates_expiration_timestamp_seconds",
                "When the first of a control plane's certificates expires",
                census.certificates_end,
            ),
            ("cluster_upgrades", "ClusterUpgrades, by phase", census.upgrades),
        ] {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in gauge {
                metric.encode_family(&labels)?.encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Phases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(lease, _)| lease)).finish()
    }
}
