//! The upgrades of Cluster API's machines in `refit status`.

use std::collections::BTreeMap;

use refit_api::{NodePhase, NodeUpdate, Trigger};

use super::table;

/// One row for each cluster, trigger and version.
pub fn machine_upgrades(updates: &[NodeUpdate]) -> String {
    let mut groups: BTreeMap<[String; 3], [usize; 3]> = BTreeMap::new();
    for update in updates {
        let namespace = update.metadata.namespace.as_deref().unwrap_or_default();
        let cluster = format!("{namespace}/{}", update.cluster().unwrap_or_default());
        let trigger = update.trigger().map_or("by hand", Trigger::name);
        let column = match update.phase() {
            NodePhase::Succeeded => 0,
            phase if !phase.is_final() => 1,
            _ => 2,
        };
        groups.entry([cluster, trigger.into(), update.spec.version.to_string()]).or_default()[column] += 1;
    }
    let rows = groups.into_iter().map(|([cluster, trigger, version], counts)| {
        let [done, underway, stopped] = counts.map(|count| count.to_string());
        [cluster, trigger, version, done, underway, stopped]
    });
    table(["CLUSTER", "TRIGGER", "VERSION", "DONE", "UNDER WAY", "STOPPED"], rows)
}
