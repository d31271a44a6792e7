//! Both kinds of pools in `refit status`.

use std::collections::BTreeMap;

use refit_pools::aso::{self, Problem};
use refit_pools::scale_sets;
use refit_protocol::printable;

use super::table;

pub fn aso_pools(summary: &aso::Summary) -> String {
    let header = ["ASO-MANAGED POOL", "CLUSTER", "VERSION", "NODES", "STATE", "WAITING FOR"];
    let mut parts = vec![table(header, summary.pools.iter().map(aso_row))];
    parts.extend(explanations(&summary.problems));
    parts.join("\n\n")
}

fn aso_row(pool: &aso::PoolSummary) -> [String; 6] {
    [
        format!("{}/{}", pool.namespace, pool.name),
        pool.cluster.clone().unwrap_or_default(),
        pool.version.clone().unwrap_or_default(),
        headcount(pool.nodes, pool.desired_nodes, pool.autoscaled),
        format!("{:?}", pool.state),
        pool.waiting_for.join(", "),
    ]
}

/// An unreachable cluster gives all its pools the same problem, which is said once.
fn explanations(problems: &[Problem]) -> Vec<String> {
    let mut sharing: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for Problem { kind, namespace, name, message } in problems {
        sharing.entry((kind, message)).or_default().push(format!("{namespace}/{name}"));
    }
    let explain = |((kind, message), objects): ((&&str, &String), Vec<String>)| {
        format!("{kind} {}:\n  {}", printable(&objects.join(", ")), printable(message))
    };
    sharing.into_iter().map(explain).collect()
}

pub fn scale_set_pools(pools: &[scale_sets::PoolSummary]) -> String {
    let header = ["SCALE-SET POOL", "CLUSTER", "VERSION", "SIZE", "READY", "UP TO DATE", "STATE"];
    let mut parts = vec![table(header, pools.iter().map(scale_set_row))];
    parts.extend(pools.iter().filter_map(|scale_sets::PoolSummary { namespace, name, message, .. }| {
        Some(printable(&format!("AzureMachinePool {namespace}/{name}: {}", message.as_ref()?)))
    }));
    parts.join("\n\n")
}

fn scale_set_row(pool: &scale_sets::PoolSummary) -> [String; 7] {
    [
        format!("{}/{}", pool.namespace, pool.name),
        pool.cluster.clone().unwrap_or_default(),
        pool.version.clone().unwrap_or_default(),
        pool.size.clone(),
        headcount(pool.ready, pool.desired, pool.autoscaled),
        format!("{}/{}", pool.up_to_date, pool.machines),
        format!("{:?}", pool.state),
    ]
}

/// "2/3", "2 (autoscaled)" or "2".
fn headcount(nodes: usize, desired: Option<i32>, autoscaled: bool) -> String {
    match desired {
        _ if autoscaled => format!("{nodes} (autoscaled)"),
        Some(desired) => format!("{nodes}/{desired}"),
        None => nodes.to_string(),
    }
}
