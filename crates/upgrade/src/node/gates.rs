//! The built-in gates. Each asks only for what worked before the node was touched.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use refit_api::{Baseline, NodeUpdate, Workload};
use refit_runtime::{Cached, Key};

use crate::observe::{Node, Owner, Pod, PodState, Replicas, Workloads};
use crate::plan::drain::Drain;

/// A controller makes the last replacement a moment after the drain has seen the pod go.
const REPLACEMENT_LAG: SignedDuration = SignedDuration::from_secs(2);

/// Without `workloads`, DaemonSets are left out.
pub fn baseline(node: &Cached<Node>, workloads: Option<&Workloads>, operator_managed: bool) -> Baseline {
    Baseline {
        daemon_sets: workloads.into_iter().flat_map(|workloads| ready_daemons(node, workloads)).collect(),
        resources: node.allocatable.extended().map(|(name, count)| (name.to_owned(), count)).collect(),
        evicted: Vec::new(),
        operator_managed,
    }
}

/// Call before evicting. A workload that already lacks pods is not this node's fault.
pub fn note_evicted(baseline: &mut Baseline, drain: &Drain<'_>, replicas: Option<&Replicas>) {
    let ready = drain.replaced().filter(|pod| pod.state == PodState::Ready).filter_map(workload_of);
    baseline.evicted.extend(ready.filter(|it| !replicas.is_some_and(|replicas| replicas.lacks_pods(it))));
    baseline.evicted.sort();
    baseline.evicted.dedup();
}

pub fn missing_resource(baseline: &Baseline, node: &Node) -> Option<String> {
    baseline.resources.iter().find_map(|(name, &had)| {
        let has = node.allocatable.extended().find(|(it, _)| it == name).map_or(0, |(_, count)| count);
        (has < had).then(|| format!("{has} of {had} {name} are allocatable"))
    })
}

pub fn unready_daemon(baseline: &Baseline, node: &Cached<Node>, workloads: &Workloads) -> Option<String> {
    let ready: Vec<_> = ready_daemons(node, workloads).collect();
    let exists = |it: &Workload| workloads.daemon_sets.get(&Key::new(&it.namespace, &it.name)).is_some();
    let unready = baseline.daemon_sets.iter().find(|it| exists(it) && !ready.contains(it))?;
    Some(format!("{unready} has no Ready pod on the node"))
}

/// Only pods made during this `drain` count, since other nodes' drains keep the same workloads moving.
pub fn unrecovered(
    evicted: &[Workload],
    drain: Range<Timestamp>,
    workloads: &Workloads,
    replicas: &Replicas,
) -> Option<String> {
    evicted.iter().find_map(|workload| {
        if replicas.lacks_pods(workload) {
            return Some(format!("{workload} has not replaced its evicted pods"));
        }
        // A StatefulSet makes each pod only when the one before it is Ready.
        let end = drain.end.checked_add(REPLACEMENT_LAG).ok().filter(|_| workload.kind != "StatefulSet");
        let end = end.unwrap_or(Timestamp::MAX);
        let starting = workloads.pods.named_like(&workload.namespace, pod_prefix(workload)).find(|pod| {
            matches!(pod.state, PodState::Pending | PodState::NotReady)
                && pod.created.is_some_and(|created| (drain.start..end).contains(&created))
                && belongs_to(pod, workload)
        })?;
        Some(format!("pod {}, which replaces an evicted one, is not Ready", starting.id.key))
    })
}

/// How the names of the pods that a workload makes begin, as far as that is known.
fn pod_prefix(workload: &Workload) -> &str {
    let name = if matches!(&*workload.kind, "ReplicaSet" | "StatefulSet") { &*workload.name } else { "" };
    Pod::name_stem(name)
}

pub fn belongs_to(pod: &Cached<Pod>, workload: &Workload) -> bool {
    pod.id.key.namespace == workload.namespace
        && pod.controller.as_ref().is_some_and(|it| *it.name == workload.name && *it.kind == workload.kind)
}

/// Names hold only letters, digits, dots and dashes, so they cannot end a string in a query.
pub fn queries_of(update: &NodeUpdate) -> Vec<String> {
    let (node, cluster) = (&update.spec.node_name, update.cluster().unwrap_or_default());
    let queries = update.spec.procedure.gates.queries.iter();
    queries.map(|query| query.replace("$node", node).replace("$cluster", cluster)).collect()
}

fn ready_daemons<'a>(
    node: &Cached<Node>,
    workloads: &'a Workloads,
) -> impl Iterator<Item = Workload> + use<'a> {
    let pods = workloads.pods.group(node.name());
    pods.filter(|pod| matches!(pod.owner, Owner::DaemonSet(_)) && pod.state == PodState::Ready)
        .filter_map(workload_of)
}

fn workload_of(pod: &Cached<Pod>) -> Option<Workload> {
    let controller = pod.controller.as_ref()?;
    Some(Workload {
        kind: controller.kind.to_string(),
        namespace: pod.id.key.namespace.clone(),
        name: controller.name.to_string(),
    })
}
