//! Which watches the NodeUpdates of each cluster need.

use std::collections::HashMap;

use refit_api::NodePhase;

use crate::CachedUpdate;
use crate::observe::TargetCluster;
use crate::observe::Wants;

/// How many updates need each of [`Wants`]. Counted, so that no change costs a look at them all.
#[derive(Default)]
pub struct Demand(HashMap<TargetCluster, [isize; 4]>);

impl Demand {
    pub fn replace(&mut self, old: Option<&CachedUpdate>, new: Option<&CachedUpdate>) {
        for (update, sign) in [(new, 1), (old, -1)] {
            let Some(update) = update else { continue };
            let target_cluster = TargetCluster::of(update);
            let mut counts = self.0.remove(&target_cluster).unwrap_or_default();
            for (count, needed) in counts.iter_mut().zip(needs(update)) {
                *count += sign * isize::from(needed);
            }
            if counts != [0; 4] {
                self.0.insert(target_cluster, counts);
            }
        }
    }

    pub fn of(&self, target_cluster: &TargetCluster) -> Wants {
        let [agents, workloads, hooks, removed_apis] =
            self.0.get(target_cluster).map_or([false; 4], |it| it.map(|count| count > 0));
        Wants { agents, workloads, hooks, removed_apis }
    }

    pub fn clusters(&self) -> impl Iterator<Item = &TargetCluster> {
        self.0.keys()
    }
}

fn needs(update: &CachedUpdate) -> [bool; 4] {
    let running = update.is_running();
    let agents = running || update.has_finalizer();
    // One that could not go back is drained for that again.
    let is_stranded = update.phase() == NodePhase::Failed && update.is_going_back();
    let workloads = running || is_stranded || update.phase() == NodePhase::Blocked || update.needs_repair();
    let hooks = agents && update.spec.procedure.hooks.iter().next().is_some();
    let is_starting = !update.spec.hold && matches!(update.phase(), NodePhase::Staging | NodePhase::Staged);
    let is_refused = update.status.as_ref().is_some_and(|status| !status.findings.is_empty());
    [agents, workloads, hooks, is_starting && update.is_control_plane() && !is_refused]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{NEW, OWN_NAMESPACE, seen};

    fn update(node: &str, phase: &str) -> CachedUpdate {
        let spec = json!({"nodeName": node, "nodeUID": node, "version": NEW});
        let metadata = json!({"namespace": OWN_NAMESPACE, "name": node});
        seen(&json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}})).unwrap()
    }

    #[test]
    fn a_watch_is_wanted_until_the_last_update_that_needs_it_has_ended() {
        let (one, other) = (update("w1", "Draining"), update("w2", "Staged"));
        let (mut demand, target_cluster) = (Demand::default(), TargetCluster::of(&one));
        demand.replace(None, Some(&one));
        demand.replace(None, Some(&other));
        demand.replace(Some(&one), Some(&update("w1", "Succeeded")));
        assert_eq!(demand.of(&target_cluster), Wants { agents: true, workloads: true, ..Wants::default() });
        demand.replace(Some(&other), None);
        assert_eq!(demand.of(&target_cluster), Wants::default());
        assert_eq!(demand.clusters().count(), 0);
    }
}
