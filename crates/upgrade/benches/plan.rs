//! Times `refit plan`'s decisions on a cluster that is already in memory, at full size and at a tenth.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use refit_api::ClusterUpgradeSpec;
use refit_runtime::{Cached, Identity, Key, Table, Unknown, View};
use refit_upgrade::observe::{ClusterState, Workloads};
use serde_json::{Value, from_value, json};

const NODES: usize = 5000;
const PODS_PER_NODE: usize = 30;
const REPLICAS: usize = 10;
const POOLS: usize = 10;
const RUNS: usize = 21;

const LONGEST: Duration = Duration::from_secs(1);
const STEEPEST: f64 = 15.0;

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

fn main() -> Fallible<ExitCode> {
    let mut missed = false;
    let (tenth, full) = (cluster(NODES / 10)?, cluster(NODES)?);
    for (name, policy) in [
        ("10% at a time", json!({"maxUnavailable": "10%"})),
        ("one at a time", json!({})),
        (
            "zones, pool budgets and a canary",
            json!({"maxUnavailable": "10%", "oneZoneAtATime": true,
            "groupBudgets": [{"label": "pool", "maxUnavailable": "5%"}], "canary": {"nodes": 3}}),
        ),
    ] {
        let mut spec = json!({"version": "v1.34.3"});
        json_patch::merge(&mut spec, &policy);
        let [small, large] = times(&from_value(spec)?, [&tenth, &full])?;
        // Pair by pair, since a shared machine changes its speed from second to second.
        let growth = median(large.iter().zip(&small).map(|(large, small)| large / small).collect());
        let seconds = [small, large].map(median);
        let large = Duration::from_secs_f64(seconds[1]);
        let met = large <= LONGEST && growth <= STEEPEST;
        missed |= !met;
        let verdict = if met { "met" } else { "MISSED" };
        eprintln!(
            "  {name:<34}{large:>9.1?}, {growth:.1} times a tenth; at most {LONGEST:?} and {STEEPEST} times: {verdict}"
        );
        println!(
            "{}",
            json!({"benchmark": "plan", "policy": name, "nodes": [NODES / 10, NODES], "seconds": seconds, "growth": growth})
        );
    }
    Ok(ExitCode::from(u8::from(missed)))
}

/// The sizes take turns, so that neither finds the processor's caches warm with its own data.
fn times(spec: &ClusterUpgradeSpec, clusters: [&ClusterState; 2]) -> Fallible<[Vec<f64>; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..RUNS {
        for (cluster, times) in clusters.iter().zip(&mut times) {
            let start = Instant::now();
            let preview = refit_upgrade::preview(
                spec,
                cluster,
                &Table::default(),
                None,
                &std::collections::BTreeMap::new(),
                jiff::Timestamp::UNIX_EPOCH,
            )?;
            times.push(start.elapsed().as_secs_f64());
            let evictions: usize = preview.nodes.iter().filter_map(|node| node.evictions).sum();
            if evictions != cluster.nodes.iter().count() * PODS_PER_NODE {
                return Err(format!("the plan has only {evictions} evictions").into());
            }
        }
    }
    Ok(times)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Each application has a budget. One in five keeps to a pool, and one in ten keeps its pods apart.
fn cluster(nodes: usize) -> Fallible<ClusterState> {
    let node = |number: usize| {
        let labels = json!({"kubernetes.io/hostname": format!("w{number}"), "pool": format!("p{}", number % POOLS),
                            "topology.kubernetes.io/zone": format!("z{}", number % 3)});
        json!({"metadata": {"name": format!("w{number}"), "labels": labels}, "status": {
            "conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": "v1.33.4"},
            "allocatable": {"cpu": "32", "memory": "128Gi", "pods": "110"}}})
    };
    let namespace = |app: usize| format!("team{}", app / 100);
    let selector = |app: usize| json!({"matchLabels": {"app": format!("app{app}")}});
    let pod = |number: usize| {
        // A prime stride spreads each application's pods, and fills the nodes evenly.
        let (app, node) = (number / REPLICAS, number * 7919 % nodes);
        let mut spec = json!({"nodeName": format!("w{node}"),
            "containers": [{"resources": {"requests": {"cpu": format!("{}m", 250 * (1 + app % 4)), "memory": "2Gi"}}}]});
        match app % 10 {
            0 | 1 => spec["nodeSelector"] = json!({"pool": format!("p{}", app / 10 % POOLS)}),
            2 => {
                spec["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution":
                [{"labelSelector": selector(app), "topologyKey": "kubernetes.io/hostname"}]}})
            }
            _ => {}
        }
        let owner = json!({"kind": "ReplicaSet", "name": format!("app{app}-5d9f"), "controller": true});
        json!({"metadata": {"namespace": namespace(app), "name": format!("app{app}-5d9f-{number}"), "ownerReferences": [owner],
                            "labels": {"app": format!("app{app}"), "pod-template-hash": "5d9f", "tier": "web"}},
               "spec": spec, "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
    };
    let budget = |app: usize| {
        json!({"metadata": {"namespace": namespace(app), "name": format!("app{app}")}, "spec": {"selector": selector(app)},
               "status": {"disruptionsAllowed": 1, "expectedPods": REPLICAS, "currentHealthy": REPLICAS, "desiredHealthy": REPLICAS - 1}})
    };
    let pods = nodes * PODS_PER_NODE;
    let workloads = Workloads {
        pods: table(pods, pod)?,
        budgets: table(pods / REPLICAS, budget)?,
        ..Workloads::default()
    };
    Ok(ClusterState {
        pins_etcd: Ok(false),
        id: "".into(),
        agent_namespace: "".into(),
        removed_apis: Ok([].into()),
        server: "v1.34.3".parse()?,
        nodes: table(nodes, node)?,
        workloads: Ok(workloads),
        agents: Err(Unknown::NotYet),
        replicas: Err(Unknown::NotYet),
        hooks: Err(Unknown::NotYet),
        hook_templates: Err(Unknown::NotYet),
    })
}

fn table<T: View>(count: usize, object: impl Fn(usize) -> Value) -> Fallible<Arc<Table<T>>> {
    let seen = (0..count).map(object).map(|object| {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let id = Identity { key: Key::new(text("namespace"), text("name")), ..Identity::default() };
        Ok(Cached { id, view: T::deserialize(&object)? })
    });
    Ok(Arc::new(seen.collect::<Fallible<_>>()?))
}
