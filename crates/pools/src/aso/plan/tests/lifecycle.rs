//! Owners, the watch filter, pausing and deleting.

use refit_cluster_api::names::{BLOCK_MOVE, PAUSED};
use refit_runtime::{Shard, Unknown};

use super::world::*;
use crate::filter::WATCH_FILTER;

fn pause(world: &mut World, paused: bool) {
    world.set("Cluster", "c", &json!({"spec": {"paused": paused}}));
}

#[test]
fn an_object_without_an_owner_waits() {
    for (role, name) in [(Role::Pool, "p"), (Role::ControlPlane, "c"), (Role::Cluster, "c")] {
        let mut world = World::new();
        world.set(role.kind(), name, &json!({"metadata": {"ownerReferences": null}}));
        assert_eq!(world.settle(role), NOTHING);
    }
}

#[test]
fn a_missing_owner_or_cluster_is_named() {
    for (kind, name) in [("MachinePool", "p"), ("Cluster", "c")] {
        let mut world = World::new();
        world.remove(kind, name);
        assert_eq!(world.settle(Role::Pool), [format!("report a problem: its {kind} {name} does not exist")]);
    }
}

#[test]
fn the_cluster_must_use_the_sibling_kinds() {
    for (role, field, sibling) in [
        (Role::Pool, "controlPlaneRef", CONTROL_PLANE),
        (Role::Cluster, "controlPlaneRef", CONTROL_PLANE),
        (Role::ControlPlane, "infrastructureRef", "AzureASOManagedCluster"),
    ] {
        for reference in [json!(null), json!({"kind": "Other"}), json!({"apiGroup": "other.test"})] {
            let mut world = World::new();
            world.set("Cluster", "c", &json!({"spec": {field: reference}}));
            assert_eq!(
                world.settle(role),
                [format!("report a problem: spec.{field} of the Cluster c must name an {sibling}")]
            );
        }
    }
}

#[test]
fn the_watch_filter_takes_whole_clusters_only() {
    let mut world = World::with_nodes();
    world.shard = Shard { watch_filter: Some("refit".into()), ..Shard::default() };
    let label = |value: &str| json!({"metadata": {"labels": {WATCH_FILTER: value}}});
    world.set(POOL, "p", &label("capz"));
    assert_eq!(world.settle(Role::Pool), NOTHING);

    for (kind, name, lacking) in
        [(POOL, "p", "its Cluster c lacks"), ("Cluster", "c", "its MachinePool p lacks")]
    {
        world.set(kind, name, &label("refit"));
        assert_eq!(world.settle(Role::Pool).len(), 1);
        assert!(world.problem(Role::Pool).starts_with(lacking));
    }
    world.set("MachinePool", "p", &label("refit"));
    assert!(world.settle(Role::Pool).contains(&"create ManagedClustersAgentPool p".into()));
}

#[test]
fn a_namespace_and_a_selector_leave_other_clusters_without_a_word() {
    let mut world = World::with_nodes();
    world.shard.selector = [("tier", "edge")].into_iter().collect();
    assert_eq!(world.settle(Role::Pool), NOTHING);

    world.set("Cluster", "c", &json!({"metadata": {"labels": {"tier": "edge"}}}));
    world.shard.namespace = Some("elsewhere".into());
    assert_eq!(world.settle(Role::Pool), NOTHING);
    world.shard.namespace = None;
    assert!(world.settle(Role::Pool).contains(&"create ManagedClustersAgentPool p".into()));
}

#[test]
fn a_pause_changes_only_the_annotation_and_then_allows_the_move() {
    let mut world = World::with_ready_pool();
    let before = world.get(AGENT_POOL, "p").clone();
    pause(&mut world, true);
    world.set("MachinePool", "p", &json!({"spec": {"replicas": 9}}));
    assert_eq!(world.step(Role::Pool), ["pause ManagedClustersAgentPool p"]);
    assert_eq!(world.settle(Role::Pool), ["allow clusterctl move"]);
    let after = world.get(AGENT_POOL, "p");
    assert_eq!(after["metadata"]["annotations"], json!({RECONCILE_POLICY: "skip"}));
    assert_eq!(after["metadata"]["ownerReferences"], before["metadata"]["ownerReferences"]);
    assert_eq!(after["spec"], before["spec"]);

    pause(&mut world, false);
    world.settle(Role::Pool);
    assert!(world.get(AGENT_POOL, "p")["metadata"]["annotations"].is_null());
    assert_eq!(world.pool()["metadata"]["annotations"][BLOCK_MOVE], "true");
}

#[test]
fn a_pause_creates_nothing() {
    let mut world = World::with_nodes();
    world.set(POOL, "p", &annotated(PAUSED, ""));
    assert_eq!(world.settle(Role::Pool), NOTHING);
}

#[test]
fn a_pause_does_not_overwrite_a_policy() {
    let policy = annotated(RECONCILE_POLICY, "detach-on-delete");
    for embedded in [true, false] {
        let mut world = World::with_ready_pool();
        if embedded {
            world.embed(Role::Pool, &policy)
        } else {
            world.set(AGENT_POOL, "p", &policy)
        }
        pause(&mut world, true);
        assert_eq!(world.settle(Role::Pool).len(), 1);
        assert!(world.problem(Role::Pool).contains(r#"is "detach-on-delete" but must be "skip""#));
    }
}

#[test]
fn a_pause_outranks_a_delete_but_does_not_turn_one_into_a_detach() {
    let mut world = World::with_ready_pool();
    world.set(POOL, "p", &deleted());
    world.set(AGENT_POOL, "p", &deleted());
    pause(&mut world, true);
    assert_eq!(world.settle(Role::Pool), ["allow clusterctl move"]);
    world.remove(AGENT_POOL, "p");
    assert_eq!(world.settle(Role::Pool), NOTHING);
}

#[test]
fn a_delete_finishes_whatever_is_missing() {
    for (kind, name) in [("Node", "a"), ("MachinePool", "p"), ("Cluster", "c")] {
        let mut world = World::with_ready_pool();
        world.remove(kind, name);
        world.unknown.insert("Node", Unknown::NotYet);
        world.set(POOL, "p", &deleted());
        world.set(POOL, "p", &json!({"metadata": {"finalizers": ["theirs", Role::Pool.finalizer()]}}));
        assert_eq!(world.settle(Role::Pool), ["report not ready", "delete ManagedClustersAgentPool p"]);
        world.remove(AGENT_POOL, "p");
        assert_eq!(world.settle(Role::Pool), ["remove the finalizer"]);
        assert_eq!(world.pool()["metadata"]["finalizers"], json!(["theirs"]));
    }
}

#[test]
fn a_delete_waits_for_what_it_cannot_see() {
    for kind in [AGENT_POOL, "Cluster", "MachinePool"] {
        let mut world = World::with_ready_pool();
        world.set(POOL, "p", &deleted());
        world.unknown.insert(kind, Unknown::Failed("down".into()));
        assert_eq!(world.settle(Role::Pool), NOTHING);
    }
}

#[test]
fn only_a_pool_leaves_its_resources_to_the_clusters_deletion() {
    let mut world = World::with_ready_pool();
    world.settle(Role::ControlPlane);
    for (kind, name) in [("Cluster", "c"), (POOL, "p"), (CONTROL_PLANE, "c")] {
        world.set(kind, name, &deleted());
    }
    assert_eq!(world.settle(Role::Pool), ["remove the finalizer"]);
    assert_eq!(world.settle(Role::ControlPlane), ["report not ready", "delete ManagedCluster c"]);
}

#[test]
fn a_problem_is_one_warning_event() {
    let mut world = World::with_ready_pool();
    world.remove("Cluster", "c");
    let effects = world.plan(Role::Pool).effects;
    let [Effect::Write(write)] = &effects[..] else { panic!("{effects:?}") };
    let note = write.note.clone().unwrap();
    assert_eq!(note.event, Some(refit_runtime::EventKind::Warning("Blocked".into())));
    assert_eq!(note.event_text.as_deref(), Some("its Cluster c does not exist"));

    world.settle(Role::Pool);
    assert_eq!(world.plan(Role::Pool).effects, []);
}
