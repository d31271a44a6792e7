//! Whether each cluster has exactly one instance. With two, their budgets could add up.

use std::collections::BTreeMap;

use refit_upgrade::words::some_of;

use super::{Verdict, or_ok};
use crate::args::Controllers::{AsoPools, ClusterApi, EksAnywhere, Karpenter, ScaleSetPools, Upgrade};
use crate::doctor::Finding;
use crate::doctor::facts::Facts;
use crate::leases::Leader;

const NARROW: &str = "narrow --watch-namespace, --watch-filter or --watch-selector, or stop one instance";

pub fn shards(facts: &Facts) -> Verdict<'_> {
    let (leaders, mut findings) = (facts.leaders.get()?, Vec::new());
    let name = |leader: &Leader| format!("{}/{}", leader.namespace, leader.lease);
    for (controllers, what) in [(Upgrade, "this cluster's nodes"), (Karpenter, "all of Karpenter's claims")] {
        let rivals: Vec<_> = leaders.iter().filter(|it| it.runs(controllers)).collect();
        if rivals.len() > 1 && rivals.iter().any(|it| it.scope.shard.is_everything()) {
            let message = format!("the Leases {} overlap on {what}", some_of(rivals.into_iter().map(name)));
            findings.push(Finding::failure(
                message,
                format!("keep {} in the --controllers of one", controllers.name()),
            ));
        }
    }
    let mut is_shared = false;
    for family in [&[ClusterApi, EksAnywhere][..], &[AsoPools], &[ScaleSetPools]] {
        let leaders: Vec<_> = leaders.iter().filter(|it| family.iter().any(|&one| it.runs(one))).collect();
        if leaders.len() < 2 && leaders.iter().all(|it| it.scope.shard.is_everything()) {
            continue;
        }
        is_shared = true;
        let mut by_leases: BTreeMap<Vec<String>, Vec<String>> = BTreeMap::new();
        for cluster in facts.clusters.get()? {
            let key = &cluster.id.key;
            let holders =
                leaders.iter().filter(|it| it.scope.shard.holds(&key.namespace, &cluster.metadata.labels));
            by_leases.entry(holders.map(|it| name(it)).collect()).or_default().push(key.to_string());
        }
        for (leases, clusters) in by_leases.iter().filter(|(leases, _)| leases.len() != 1) {
            findings.push(if leases.is_empty() {
                let shards = leaders.iter().map(|it| it.scope.flags()).collect::<Vec<_>>().join("; ");
                Finding::warning(
                    format!("no instance runs {} for {}", family[0].name(), some_of(clusters)),
                    format!("unless something else is to, label each Cluster for a shard: {shards}"),
                )
            } else {
                Finding::failure(
                    format!("the Leases {} all cover {}", some_of(leases), some_of(clusters)),
                    NARROW,
                )
            });
        }
    }
    Ok(if is_shared { or_ok(findings, "each Cluster has one instance") } else { findings })
}
