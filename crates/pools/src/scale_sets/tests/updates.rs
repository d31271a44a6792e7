use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use refit_azure::{Method, Operation, Polling, Progress, Write};
use refit_runtime::{Key, Unknown};
use serde_json::{Value, json};

use super::world::{NOW, SET, World, vm};
use crate::scale_sets::azure::{Ledger, MAX_AGE, Missing, Outcome, Survey};
use crate::scale_sets::names::{CHILD_KIND, POOL_KIND, REMOVING};
use crate::scale_sets::pool::Needs;
use crate::scale_sets::snapshot::Snapshot;

const IDENTITIES: &str =
    "/subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities";

fn strategy(world: &mut World, rolling_update: &Value) {
    world.edit_pool(json!({"spec": {"strategy": {"rollingUpdate": rolling_update}}}));
}

fn scale(world: &mut World, replicas: usize) {
    world.edit("MachinePool", "p", json!({"spec": {"replicas": replicas}}));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_new_size_or_image_replaces_each_machine_once_within_bounds(
        replicas in 1..7usize, surge in 0..4usize, unavailable in 0..3usize, by_size: bool,
    ) {
        prop_assume!(surge + unavailable > 0);
        let mut world = World::running(replicas);
        strategy(&mut world, &json!({"maxSurge": surge, "maxUnavailable": unavailable}));
        world.edit_template(if by_size { json!({"vmSize": "large"}) } else { json!({"image": {"id": "new"}}) });
        let (most, fewest) = world.run();
        prop_assert!(most <= replicas + surge && fewest + unavailable >= replicas, "{most} {fewest}");
        prop_assert!(world.vms.keys().copied().eq(replicas..2 * replicas));
        prop_assert_eq!(world.condition(POOL_KIND, "p", "Ready"), "True//");
    }
}

#[test]
fn percentages_round_towards_availability() {
    let mut world = World::running(5);
    strategy(&mut world, &json!({"maxSurge": "25%", "maxUnavailable": "25%"}));
    world.edit_template(json!({"vmSize": "large"}));
    assert_eq!(world.run(), (7, 4));

    strategy(&mut world, &json!({"maxSurge": 0, "maxUnavailable": "10%"}));
    world.edit_template(json!({"vmSize": "small"}));
    assert_eq!(world.run(), (5, 5));
    assert!(world.complaint().contains("rounds down to 0"));
}

#[test]
fn scaling_down_drains_by_policy_and_never_lowers_the_capacity() {
    for (policy, expected) in [("Oldest", "p-1"), ("Newest", "p-0")] {
        let mut world = World::running(3);
        for (name, day) in [("p-0", 3), ("p-1", 1), ("p-2", 2)] {
            world.edit(
                CHILD_KIND,
                name,
                json!({"metadata": {"creationTimestamp": format!("2026-01-0{day}T00:00:00Z")}}),
            );
        }
        strategy(&mut world, &json!({"deletePolicy": policy}));
        scale(&mut world, 2);
        assert_eq!(world.step(), [format!("delete Machine ns/{expected}: the pool has too many")]);
        assert_eq!(world.step(), [""; 0], "a machine that is draining counts as gone");
    }
    let mut world = World::running(3);
    strategy(&mut world, &json!({"deletePolicy": "Random"}));
    scale(&mut world, 1);
    assert_eq!(world.plan(), world.plan(), "a second reconcile picks the same machines");
    assert_eq!(world.run(), (3, 1));
}

#[test]
fn nothing_goes_or_grows_on_a_read_that_cannot_be_trusted() {
    let distortions: [fn(&mut Snapshot); 6] = [
        |it| it.azure.survey = Err(Unknown::Failed("throttled".into())),
        |it| it.azure.survey = Err(Unknown::NotYet),
        |it| it.azure.surveyed_at = NOW - MAX_AGE * 2,
        |it| it.machines = Err(Unknown::Failed("refused".into())),
        |it| it.children = Err(Unknown::NotYet),
        |it| it.machine_pools = Err(Unknown::NotYet),
    ];
    for distort in distortions {
        for replicas in [0, 5] {
            let mut world = World::running(2);
            let listed = world.pool()["spec"].clone();
            world.vms.remove(&1);
            world.missing.insert(vm(1), Missing::Gone);
            scale(&mut world, replicas);
            world.distort = distort;
            assert_eq!((world.step(), &world.pool()["spec"]), (Vec::new(), &listed));
        }
    }
    let mut world = World::running(2);
    scale(&mut world, 1);
    world.distort = |it| it.nodes = Err(Unknown::Failed("no route".into()));
    assert_eq!(world.step(), [""; 0]);
}

#[test]
fn a_model_that_azure_refuses_removes_no_machine_and_is_retried_later() {
    let mut world = World::running(2);
    strategy(&mut world, &json!({"maxSurge": 0, "maxUnavailable": 1}));
    world.edit_template(json!({"vmSize": "large"}));
    let why = world.step().remove(0);
    world.record(SET.parse().unwrap(), Method::Put, &why, Outcome::Failed("no quota".into()));
    assert_eq!(world.step(), [""; 0]);
    assert_eq!(world.complaint(), "scalesets failed to create or update. err: no quota");
    assert!(world.plan().wake_at > Some(NOW));

    world.edit_template(json!({"image": {"id": "new"}}));
    assert_eq!(world.step(), ["change the image to new, change the size to large"]);
}

#[test]
fn a_vm_that_is_being_deleted_still_counts_against_the_surge() {
    let mut world = World::running(2);
    world.set_state(1, "Deleting");
    world.set["sku"]["capacity"] = json!(1);
    assert_eq!(world.step(), ["delete Machine ns/p-1: Azure is deleting its VM"]);
}

#[test]
fn a_capacity_that_was_read_before_a_deletion_is_not_raised_past_the_surge() {
    let mut world = World::running(2);
    scale(&mut world, 4);
    world.record(vm(1), Method::Delete, "", Outcome::Running);
    assert_eq!(world.step(), ["raise the capacity from 2 to 3 for 4 replicas"]);
    scale(&mut world, 3);
    assert_eq!(world.write(), None);
    world.record(vm(1), Method::Delete, "", Outcome::Failed("locked".into()));
    assert_eq!(world.step(), ["raise the capacity from 2 to 3 for 3 replicas"]);
    world.set_state(1, "Deleting");
    assert_eq!(world.write(), None);
}

#[test]
fn replicas_that_are_missing_or_negative_remove_no_machine() {
    for replicas in [Value::Null, json!(-1)] {
        let mut world = World::running(2);
        world.edit("MachinePool", "p", json!({"spec": {"replicas": replicas}}));
        assert_eq!(world.step(), [""; 0]);
        assert_eq!(world.complaint(), "set the MachinePool's spec.replicas to 0 or more");
    }
}

#[test]
fn a_rotated_token_goes_out_only_with_the_next_machine() {
    let mut world = World::running(1);
    scale(&mut world, 2);
    assert_eq!(world.write().unwrap().body().unwrap(), &json!({"sku": {"capacity": 2}, "properties": {}}));
    scale(&mut world, 1);
    world.edit("Secret", "boot", json!({"data": {"value": "bmV3"}}));
    assert_eq!(world.write(), None);

    scale(&mut world, 2);
    let write = world.write().unwrap();
    let profile = &write.body().unwrap()["properties"]["virtualMachineProfile"];
    assert_eq!(
        [&profile["osProfile"]["customData"], &profile["networkProfile"]],
        [&json!("bmV3"), &Value::Null]
    );
    assert!(!write.to_string().contains("bmV3"));
}

#[test]
fn an_autoscaled_set_gets_fresh_tokens_and_keeps_its_capacity() {
    let mut world = World::running(2);
    let manager = json!({"cluster.x-k8s.io/replicas-managed-by": "autoscaler"});
    world.edit("MachinePool", "p", json!({"metadata": {"annotations": manager}, "spec": {"replicas": 5}}));
    world.edit("Secret", "boot", json!({"data": {"value": "bmV3"}}));
    assert_eq!(
        world.step(),
        ["patch MachinePool ns/p: record the autoscaler's 2 replicas", "refresh the bootstrap data"]
    );
    assert_eq!(world.write().unwrap().body().unwrap()["sku"], Value::Null);
    world.edit_template(json!({"vmSize": "large"}));
    assert_eq!(
        world.write().unwrap().body().unwrap()["sku"],
        json!({"name": "large", "tier": "Standard", "capacity": 2})
    );
    assert_eq!(world.run(), (2, 2));
}

#[test]
fn only_the_pools_own_tags_are_removed() {
    let mut world = World::new(1);
    world.edit("AzureCluster", "c", json!({"spec": {"additionalTags": {"team": "cluster", "site": "a"}}}));
    world.edit_pool(json!({"spec": {"additionalTags": {"Team": "pool", "old": "x"}}}));
    world.run();
    world.set["tags"]["policy"] = json!("theirs");
    assert_eq!(world.write(), None);

    world.edit_pool(json!({"spec": {"additionalTags": {"old": null}}}));
    for _ in ["the write is lost", "and sent again"] {
        let write = world.write().unwrap();
        let tags = &write.body().unwrap()["tags"];
        assert_eq!([&tags["team"], &tags["site"], &tags["policy"]], ["pool", "a", "theirs"]);
        assert_eq!(tags["old"], Value::Null);
    }
}

#[test]
fn a_changed_identity_is_seen_and_those_of_others_stay() {
    let mut world = World::new(1);
    let named = |name| json!({"spec": {"identity": "UserAssigned", "userAssignedIdentities": [{"providerID": format!("azure://{IDENTITIES}/{name}")}]}});
    world.edit_pool(named("first"));
    world.run();
    world.set["identity"]["userAssignedIdentities"][format!("{IDENTITIES}/monitoring")] = json!({});
    assert_eq!(world.write(), None);

    world.edit_pool(named("second"));
    let change = json!({format!("{IDENTITIES}/first"): null, format!("{IDENTITIES}/second"): {}});
    assert_eq!(world.write().unwrap().body().unwrap()["identity"]["userAssignedIdentities"], change);
}

#[test]
fn zones_can_be_added_but_not_removed() {
    let mut world = World::running(1);
    world.edit("MachinePool", "p", json!({"spec": {"failureDomains": ["1", "2"]}}));
    assert_eq!(world.step(), ["add zone 1, add zone 2"]);
    assert_eq!(world.run(), (1, 1));
    world.edit("MachinePool", "p", json!({"spec": {"failureDomains": ["2"]}}));
    assert_eq!(world.write(), None);
    assert!(world.complaint().starts_with("Azure cannot take zone 1"));
}

#[test]
fn a_failed_allocation_is_explained_and_tried_again() {
    let mut world = World::running(2);
    world.set["properties"]["provisioningState"] = json!("Failed");
    world.record(SET.parse().unwrap(), Method::Patch, "", Outcome::Failed("AllocationFailed".into()));
    assert_eq!(world.step(), [""; 0]);
    world.attempts.clear();
    assert_eq!(world.reconcile(), [], "a restart keeps the explanation");
    assert_eq!(world.complaint(), "scalesets failed to update. err: AllocationFailed");

    scale(&mut world, 3);
    world.set["sku"]["capacity"] = json!(3);
    assert_eq!(world.step(), ["ask again for the capacity of 3"]);
}

#[test]
fn capacity_that_azure_could_not_fill_follows_the_replicas_down_but_never_below_the_vms() {
    let unfilled = |replicas| {
        let mut world = World::running(2);
        (world.set["sku"]["capacity"], world.set["properties"]["provisioningState"]) =
            (json!(5), json!("Failed"));
        scale(&mut world, replicas);
        world
    };
    for (replicas, capacity) in [(4, 4), (3, 3), (2, 2), (1, 2)] {
        let mut world = unfilled(replicas);
        assert_eq!(world.step(), [format!("lower the unfilled capacity from 5 to {capacity}")]);
        world.run();
        assert_eq!(world.vms.len(), replicas);
    }
    let mut world = unfilled(2);
    world.set_state(1, "Deleting");
    world.edit_pool(json!({"spec": {"additionalTags": {"team": "a"}}}));
    assert_eq!(world.write(), None);
    world.step();
    assert!(world.complaint().starts_with("waiting for Azure to delete the VM"), "{}", world.complaint());

    let mut world = unfilled(2);
    world.edit("Secret", "boot", json!({"data": {"value": "bmV3"}}));
    assert_eq!(world.write().unwrap().body().unwrap(), &json!({"sku": {"capacity": 2}, "properties": {}}));
}

#[test]
fn a_reading_that_is_always_too_old_is_named() {
    let mut world = World::running(1);
    world.distort = |it| it.azure.surveyed_at = NOW - MAX_AGE * 2;
    world.step();
    assert_eq!(world.condition(POOL_KIND, "p", "Ready"), "False/Warning/ReadFailed");
    assert!(world.complaint().ends_with("is over 90 s old"));
}

#[test]
fn a_deletion_that_the_watch_has_not_shown_still_counts_against_the_budget() {
    let mut world = World::running(3);
    let hide_deletion =
        |world: &mut World| world.edit("Machine", "p-2", json!({"metadata": {"deletionTimestamp": null}}));
    world.set_ready(2, false);
    scale(&mut world, 2);
    for _ in ["chosen", "and chosen again"] {
        assert_eq!(world.step(), ["delete Machine ns/p-2: the pool has too many"]);
        hide_deletion(&mut world);
    }
    world.set_ready(2, true);
    assert_eq!(world.step(), [""; 0]);

    let long_ago = NOW - NOW.duration_until(world.plan().wake_at.unwrap());
    world.edit_pool(json!({"metadata": {"annotations": {REMOVING: json!({"p-2": long_ago}).to_string()}}}));
    assert_eq!(world.step(), ["delete Machine ns/p-0: the pool has too many"]);
    world.mark_deleted(CHILD_KIND, "p-0");
    world.run();
    assert_eq!(world.pool()["metadata"]["annotations"][REMOVING], Value::Null);
}

#[test]
fn a_removal_that_was_just_recorded_is_not_recorded_again() {
    let mut world = World::running(3);
    world.set_ready(2, false);
    scale(&mut world, 2);
    let record = json!({"p-2": NOW - jiff::SignedDuration::from_secs(1)}).to_string();
    world.edit_pool(json!({"metadata": {"annotations": {REMOVING: record}}}));
    assert_eq!(world.step(), ["delete Machine ns/p-2: the pool has too many"]);
    assert_eq!(world.pool()["metadata"]["annotations"][REMOVING], record);
}

#[test]
fn growing_again_waits_only_if_the_vm_that_went_had_failed() {
    for (state, waits) in [("Succeeded", false), ("Failed", true)] {
        let mut world = World::running(2);
        world.set_state(1, state);
        let snapshot = world.snapshot();
        let poll_spec = Needs::of(&snapshot, &Key::new("ns", "p")).unwrap().poll_spec.unwrap();
        let (set, survey) = (poll_spec.target.set.clone(), snapshot.azure.survey.as_deref().unwrap().clone());
        let mut ledger = Ledger::new(poll_spec, std::time::Duration::from_secs(5));
        ledger.end_round(ledger.begin_round(NOW), Ok(survey), NOW);
        for (write, why) in [(Write::update(&set, None, None), "grow"), (Write::delete(&vm(1)), "shrink")] {
            ledger.record_write(&write, why, Ok(Ok(Progress::Succeeded)), NOW).unwrap();
        }
        assert_eq!(ledger.cache.not_before(&set, "grow", NOW).is_some(), waits, "{state}");
    }
}

#[test]
fn a_deletion_is_not_held_against_the_next_scale_sets_vm_of_that_id() {
    let snapshot = World::running(2).snapshot();
    let mut poll_spec = Needs::of(&snapshot, &Key::new("ns", "p")).unwrap().poll_spec.unwrap();
    let stored = Operation { method: Method::Delete, resource: vm(0), polling: Polling::Resource };
    poll_spec.stored.push(stored.clone());
    let survey = snapshot.azure.survey.as_deref().unwrap().clone();
    let gone = Survey { set: None, members: [].into(), ..survey.clone() };
    let mut ledger = Ledger::new(poll_spec, std::time::Duration::from_secs(5));
    ledger.record_write(&Write::delete(&vm(1)), "shrink", Ok(Ok(Progress::Succeeded)), NOW).unwrap();
    let remembered = [survey.clone(), gone, survey].map(|survey| {
        ledger.end_round(ledger.begin_round(NOW), Ok(survey), NOW);
        let cache = &ledger.cache;
        [cache.running(&vm(0), Some(stored.clone())).is_some(), cache.attempts.contains_key(&vm(1))]
    });
    assert_eq!(remembered, [[true; 2], [false; 2], [false; 2]]);
}
