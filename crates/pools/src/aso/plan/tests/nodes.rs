//! Cluster API deletes the Nodes that a ready pool does not list.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use refit_runtime::Unknown;

use super::world::*;
use crate::aso::plan::Answer;

fn listed(world: &World) -> Vec<&str> {
    let ids = world.pool()["spec"]["providerIDList"].as_array().into_iter().flatten();
    ids.map(|id| id.as_str().unwrap().trim_start_matches("azure:///")).collect()
}

fn is_ready(world: &World) -> bool {
    world.pool()["status"]["ready"] == true
}

#[test]
fn only_the_pools_nodes_are_listed_in_order_and_in_their_own_spelling() {
    let mut world = World::with_ready_pool();
    world.join("other", "x");
    world.join("p", "elsewhere");
    world.set(
        "Node",
        "elsewhere",
        &json!({"metadata": {"labels": {"kubernetes.azure.com/cluster": "MC_d"}}}),
    );
    world.join("p", "Z");
    world.set(MANAGED_CLUSTER, "c", &json!({"status": {"nodeResourceGroup": "mc_C"}}));
    world.settle(Role::Pool);
    assert_eq!(listed(&world), ["Z", "a", "b"]);
}

#[test]
fn a_long_resource_group_is_cut_as_its_label_is() {
    let mut world = World::with_ready_pool();
    world.set(MANAGED_CLUSTER, "c", &json!({"status": {"nodeResourceGroup": "g".repeat(80)}}));
    world.set(
        "Node",
        "a",
        &json!({"metadata": {"labels": {"kubernetes.azure.com/cluster": "g".repeat(63)}}}),
    );
    world.settle(Role::Pool);
    assert_eq!(listed(&world), ["a"]);
}

#[test]
fn nodes_are_tracked_through_an_update_and_a_bad_edit() {
    for edit in [json!({"vmSize": "larger"}), json!({"count": 99})] {
        let mut world = World::with_ready_pool();
        world.embed(Role::Pool, &json!({"spec": edit}));
        world.settle(Role::Pool);
        world.join("p", "c");
        world.settle(Role::Pool);
        assert_eq!((is_ready(&world), listed(&world)), (true, vec!["a", "b", "c"]));
        assert_eq!(world.pool()["status"]["replicas"], 3, "ASO's count still says 2");
    }
}

#[test]
fn a_refused_edit_of_the_name_or_owner_empties_nothing() {
    for edit in [json!({"azureName": "other"}), json!({"owner": {"name": "d"}})] {
        let mut world = World::with_ready_pool();
        world.set(MANAGED_CLUSTER, "d", &json!({"status": {"nodeResourceGroup": "MC_d"}}));
        world.embed(Role::Pool, &json!({"spec": edit}));
        world.answer_next_apply(Answer::Refused { cause: "it is immutable".into(), at: world.store.now });
        world.settle(Role::Pool);
        assert_eq!((is_ready(&world), listed(&world)), (true, vec!["a", "b"]));
    }
}

#[test]
fn a_node_without_an_id_leaves_the_list_alone() {
    let mut world = World::with_ready_pool();
    world.set("Node", "a", &json!({"spec": {"providerID": ""}}));
    assert_eq!(world.settle(Role::Pool), NOTHING);
    world.wait(60);
    assert_eq!(world.settle(Role::Pool), ["report a problem: the Node a has no provider ID"]);
}

#[test]
fn a_pool_is_not_ready_before_its_nodes_are_known() {
    let mut world = World::with_nodes();
    world.unknown.insert("Node", Unknown::NotYet);
    assert_eq!(world.settle(Role::Pool), NOTHING);

    world.unknown.insert("Node", Unknown::Failed("no route".into()));
    world.settle(Role::Pool);
    world.succeed(AGENT_POOL, "p", &json!({}));
    world.settle(Role::Pool);
    assert!(!is_ready(&world));
}

#[test]
fn an_unreachable_cluster_changes_nothing_and_is_reported_once_it_lasts() {
    let mut world = World::with_ready_pool();
    world.remove("Node", "a");
    world.unknown.insert("Node", Unknown::Failed("no route".into()));
    let plan = world.plan(Role::Pool);
    assert_eq!(plan.effects, []);
    world.store.now = plan.wake_at.unwrap();
    assert_eq!(world.settle(Role::Pool), ["report a problem: no route"]);

    world.memory = crate::aso::plan::Memory::default();
    assert_eq!(world.settle(Role::Pool), NOTHING, "a restart does not withdraw it");
    world.unknown.clear();
    world.settle(Role::Pool);
    assert_eq!((world.problem(Role::Pool), listed(&world)), ("", vec!["b"]));
}

#[test]
fn a_replaced_agent_pools_nodes_stay_listed_until_it_has_gone() {
    let mut world = World::with_ready_pool();
    world.embed_all(Role::Pool, &json!([agent_pool("q")]));
    world.join("q", "new");
    world.settle(Role::Pool);
    world.succeed(AGENT_POOL, "q", &json!({}));
    world.settle(Role::Pool);
    assert_eq!((is_ready(&world), listed(&world)), (false, vec!["a", "b"]));

    world.remove(AGENT_POOL, "p");
    assert_eq!(world.settle(Role::Pool), ["list 1 Node", "report ready"]);
}

#[test]
fn a_missing_managed_cluster_empties_nothing() {
    let mut world = World::with_ready_pool();
    world.remove(MANAGED_CLUSTER, "c");
    assert_eq!(world.settle(Role::Pool), ["report a problem: its ManagedCluster c does not exist"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_list_written_is_whole_and_the_pool_comes_to_rest(events in prop::collection::vec((0..7, 0..4), 0..25)) {
        let mut world = World::with_ready_pool();
        let mut nodes = BTreeSet::from(["a", "b"]);
        for (event, number) in events {
            let node = ["a", "b", "c", "d"][usize::try_from(number).unwrap()];
            match event {
                0 => {
                    world.join("p", node);
                    nodes.insert(node);
                }
                1 => {
                    world.remove("Node", node);
                    nodes.remove(node);
                }
                2 => world.set("MachinePool", "p", &json!({"spec": {"replicas": number}})),
                3 => world.embed(Role::Pool, &json!({"spec": {"enableAutoScaling": number > 1}})),
                4 => world.succeed(AGENT_POOL, "p", &json!({"count": number})),
                5 => drop(world.unknown.insert(["Node", AGENT_POOL][usize::from(number > 1)], Unknown::Failed("down".into()))),
                _ => world.unknown.clear(),
            }
            let before = listed(&world).join(" ");
            world.step(Role::Pool);
            let is_fresh_and_whole = world.unknown.is_empty() && listed(&world) == Vec::from_iter(nodes.clone());
            prop_assert!(is_ready(&world) && (is_fresh_and_whole || listed(&world).join(" ") == before));
        }
        world.unknown.clear();
        world.settle(Role::Pool);
        prop_assert_eq!(listed(&world), Vec::from_iter(nodes));
    }
}
