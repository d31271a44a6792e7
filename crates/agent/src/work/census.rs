//! Who used the control plane before it restarted, so that their return can be seen.
//!
//! Every kubelet watches pods, and every kube-proxy endpoints. A client opens its watch only once it has
//! listed, so one that watches again has caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::host::files;
use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl, items, patiently};
use crate::host::manifests::CONTROLLERS;
use crate::state::State;

const WATCHED: [&str; 2] = ["pods", "endpointslices"];
const COREDNS_PODS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-dns";

#[derive(Default, Serialize, Deserialize)]
pub struct Census {
    /// The open watches of each resource, on all API servers together.
    watches: BTreeMap<String, u64>,
    /// The controllers that had a leader. One may run without a Lease.
    pub leaders: Vec<String>,
}

impl Census {
    pub fn take(state: &State) -> Result<()> {
        let kubectl = Kubectl::staged(state, ADMIN_KUBECONFIG);
        await_coredns(&kubectl);
        let is_led = |name: &&str| {
            renewal(&kubectl, name)
                .is_some_and(|at| at.duration_until(Timestamp::now()) < SignedDuration::from_mins(1))
        };
        let census = Self {
            watches: patiently(|| watches(&kubectl))?,
            leaders: CONTROLLERS.into_iter().filter(is_led).map(str::to_owned).collect(),
        };
        files::create_private_folder(&state.restart())?;
        files::write(&state.census(), &serde_json::to_vec(&census)?, 0o600)
    }

    /// An empty one if none was taken.
    pub fn load(state: &State) -> Self {
        files::read_yaml(&state.census()).ok().flatten().unwrap_or_default()
    }

    /// Without a count nothing shows it.
    pub fn clients_are_back(&self, kubectl: &Kubectl) -> bool {
        !self.watches.is_empty() && watches(kubectl).is_ok_and(|now| covers(&now, &self.watches))
    }
}

pub fn lease_path(name: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{name}")
}

/// When the Lease's holder last renewed it, if it has one.
pub fn renewal(kubectl: &Kubectl, name: &str) -> Option<Timestamp> {
    let lease = kubectl.get(&lease_path(name)).ok()?;
    lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty())?;
    lease["spec"]["renewTime"].as_str()?.parse().ok()
}

/// The last stage may have begun a rollout, whose old pods would be counted and never come back.
fn await_coredns(kubectl: &Kubectl) {
    const PATIENCE: Duration = Duration::from_secs(20);
    let started = Instant::now();
    while started.elapsed() < PATIENCE && kubectl.get(COREDNS_PODS).is_ok_and(|pods| is_rolling(items(&pods)))
    {
        sleep(Duration::from_millis(500));
    }
}

fn is_rolling(pods: &[Value]) -> bool {
    let running =
        || pods.iter().filter(|pod| pod["status"]["phase"] == "Running").map(|pod| &pod["metadata"]);
    let templates: BTreeSet<_> = running().map(|it| it["labels"]["pod-template-hash"].as_str()).collect();
    templates.len() > 1 || running().any(|it| !it["deletionTimestamp"].is_null())
}

/// A server that does not answer has none.
fn watches(kubectl: &Kubectl) -> Result<BTreeMap<String, u64>> {
    let mut counts = BTreeMap::new();
    for endpoint in kubectl.api_endpoints()? {
        add_watches(&kubectl.clone().at(endpoint).metrics().unwrap_or_default(), &mut counts);
    }
    Ok(counts)
}

fn add_watches(metrics: &str, counts: &mut BTreeMap<String, u64>) {
    let series = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("apiserver_longrunning_requests{")?.split_once("} "));
    for (labels, value) in series {
        let has = |label: &str| labels.split(',').any(|it| it == label);
        let resource = WATCHED.into_iter().find(|resource| has(&format!("resource=\"{resource}\"")));
        if let Some(resource) = resource.filter(|_| has("verb=\"WATCH\"") && has("scope=\"cluster\"")) {
            let count = counts.entry(resource.to_owned()).or_default();
            *count = count.saturating_add(value.parse().unwrap_or_default());
        }
    }
}

fn covers(now: &BTreeMap<String, u64>, before: &BTreeMap<String, u64>) -> bool {
    before.iter().all(|(resource, count)| now.get(resource).unwrap_or(&0) >= count)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const METRICS: &str = r#"# TYPE apiserver_longrunning_requests gauge
apiserver_longrunning_requests{component="apiserver",group="",resource="pods",scope="cluster",subresource="",verb="WATCH",version="v1"} 5
apiserver_longrunning_requests{component="apiserver",group="",resource="pods",scope="namespace",subresource="",verb="WATCH",version="v1"} 2
apiserver_longrunning_requests{component="apiserver",group="",resource="pods",scope="resource",subresource="log",verb="CONNECT",version="v1"} 1
apiserver_longrunning_requests{component="apiserver",group="discovery.k8s.io",resource="endpointslices",scope="cluster",subresource="",verb="WATCH",version="v1"} 7
"#;

    fn counted(servers: &[&str]) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for metrics in servers {
            add_watches(metrics, &mut counts);
        }
        counts
    }

    #[test]
    fn clients_are_back_on_whichever_server() {
        let before = counted(&[METRICS, METRICS]);
        assert_eq!(before, [("endpointslices".to_owned(), 14), ("pods".to_owned(), 10)].into());
        assert!(covers(&counted(&["", &METRICS.replace("} 5", "} 10").replace("} 7", "} 15")]), &before));
        assert!(!covers(&counted(&[METRICS, &METRICS.replace("} 7", "} 6")]), &before));
        assert!(!covers(&counted(&[]), &before));
    }

    #[test]
    fn a_rollout_lasts_until_the_old_pods_have_ended() {
        let pod = |hash, deleted: Option<&str>| json!({"metadata": {"labels": {"pod-template-hash": hash}, "deletionTimestamp": deleted}, "status": {"phase": "Running"}});
        assert!(is_rolling(&[pod("a", None), pod("b", None)]) && is_rolling(&[pod("a", Some("now"))]));
        assert!(!is_rolling(&[pod("b", None), pod("b", None), json!({"status": {"phase": "Failed"}})]));
    }

    #[test]
    fn no_metrics_cause_a_panic() {
        crate::fuzz::survives(&[METRICS], |text| assert!(counted(&[text]).len() <= WATCHED.len()));
    }
}
