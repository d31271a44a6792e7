//! Keeps the budget although an index lags, a reply is lost or a deposed leader's write lands late.
//!
//! A NodeUpdate is first claimed, and gets its place only from a pass that sees the claim. That pass
//! therefore sees every earlier claim, or what became of it. It either counts such a claim, or withdraws it,
//! and the withdrawal makes any grant fail that is still under way.

use kube::ResourceExt;
use refit_api::NodeUpdate;
use refit_runtime::{Full, Identity, Table};

use super::Grant;
use crate::CachedUpdate;
use crate::observe::ClusterState;

/// On a NodeUpdate: an admission is about to give it a place in the budget.
pub const CLAIMED: &str = "refit.dev/claimed";

pub fn is_claimed(update: &NodeUpdate) -> bool {
    update.annotations().contains_key(CLAIMED)
}

/// The claims on a cluster's nodes, whoever made them. `is_here` knows the updates that name this cluster.
pub fn on<'a>(
    cluster: &'a ClusterState,
    updates: &'a Table<Full<NodeUpdate>>,
    is_here: impl Fn(&CachedUpdate) -> bool,
) -> impl Iterator<Item = &'a Identity> {
    let claimed = updates.iter().filter(|update| is_claimed(update));
    claimed
        .filter(move |update| is_here(update) || cluster.node_of(update).is_some())
        .map(|update| &update.id)
}

/// The writes, in order, that lead safely to all that one pass `wanted` to grant in one cluster.
pub fn stake<'a>(
    mut wanted: Vec<(Identity, Grant)>,
    claims: impl Iterator<Item = &'a Identity>,
) -> Vec<(Identity, Grant)> {
    if !wanted.iter().any(|(_, grant)| grant.gives_a_place()) {
        return wanted;
    }
    let mut others: Vec<_> = claims.collect();
    for (update, grant) in wanted.iter_mut().filter(|(_, grant)| grant.gives_a_place()) {
        match others.iter().position(|claim| claim.uid == update.uid) {
            Some(place) => _ = others.remove(place),
            None => *grant = Grant::Claim,
        }
    }
    if !wanted.iter().any(|(_, grant)| grant.gives_a_place()) {
        return wanted;
    }
    wanted.retain(|(update, _)| others.iter().all(|claim| claim.uid != update.uid));
    others.into_iter().map(|claim| (claim.clone(), Grant::Withdraw)).chain(wanted).collect()
}

#[cfg(test)]
mod tests {
    use refit_api::names;
    use refit_cluster_api::names as capi;
    use refit_protocol::Step;
    use serde_json::json;

    use crate::fixtures::{Host, NEW, World};

    fn started(world: &World) -> Vec<&str> {
        let started = world.all("NodeUpdate").filter(|update| update["spec"]["hold"] == false);
        started.map(|update| update["spec"]["nodeName"].as_str().unwrap()).collect()
    }

    #[test]
    fn a_start_that_the_index_does_not_show_yet_keeps_its_place_through_a_pause() {
        let mut world = World::of_workers(2);
        world.upgrade("up", &json!({}));
        let before = world.step_until(|world| !started(world).is_empty());
        world.annotate("ClusterUpgrade", "up", &json!({names::PAUSED: "true"}));
        world.lag("NodeUpdate", &before).patch("Node", "w2", &json!({"spec": {"unschedulable": true}}));
        world.annotate("ClusterUpgrade", "up", &json!({names::PAUSED: null}));
        assert_eq!(started(world.lag("NodeUpdate", &before)), ["w1"]);
    }

    #[test]
    fn a_machines_start_that_the_index_does_not_show_yet_keeps_its_place() {
        let mut world = World::of_machines(2);
        let before = world.annotate_workers(NEW).step_until(|world| !started(world).is_empty());
        world.annotate("Machine", "m-w1", &json!({capi::PAUSED: ""}));
        assert_eq!(started(world.lag("NodeUpdate", &before)), ["w1"]);
    }

    #[test]
    fn a_start_that_lands_after_its_place_went_to_another_fails() {
        let mut world = World::of_machines(2);
        world.hosts.insert("w2".into(), Host::Hangs(Step::Apply));
        let is_claimed =
            |world: &World| !world.annotation("NodeUpdate", &World::lock("w1"), super::CLAIMED).is_empty();
        world.annotate_workers(NEW).step_until(is_claimed);
        let deposed = world.caches();
        world.annotate("Machine", "m-w1", &json!({capi::PAUSED: ""}));
        assert_eq!(started(world.settle()), ["w2"]);
        deposed.work().iter().for_each(|work| world.step_on(&deposed, work));
        assert_eq!(started(&world), ["w2"]);
    }
}
