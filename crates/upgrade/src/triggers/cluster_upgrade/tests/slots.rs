use jiff::SignedDuration;
use refit_api::names;
use refit_protocol::Step;
use serde_json::json;

use super::{KIND, says, upgrading};
use crate::fixtures::{Host, Work, World, assert_has, budget, pod};
use crate::triggers::cluster_upgrade::{BATCH_FOR, COUNTS_EVERY, Pace, Planned};

fn mid_drain() -> World {
    let mut world = upgrading(World::of_workers(1), &json!({}), &[]);
    world.add("Pod", pod("web-1", "web", "w1"));
    world.add("Budget", budget("web", 0));
    assert_eq!(world.settle().cordoned(), ["w1"]);
    world
}

#[test]
fn a_node_with_no_pods_costs_eight_writes_of_its_own() {
    let mut world = upgrading(World::of_workers(40), &json!({"maxUnavailable": 10}), &[]);
    assert_has(says(&mut world), "Succeeded");
    let writes: Vec<_> = world.log.iter().filter(|it| !it.starts_with("confirm")).collect();
    let is_shared = |write: &&&String| ["Admission", "spent", " on up:"].iter().any(|it| write.contains(it));
    assert_eq!(writes.len() - writes.iter().filter(is_shared).count(), 8 * 40, "{writes:#?}");
    assert!(writes.len() <= 9 * 40, "{} writes", writes.len());
    assert!(world.names("Admission").is_empty() && world.names("AgentPod").is_empty());
    assert_eq!(world.get(KIND, "up")["status"]["idle"], true);
}

#[test]
fn a_round_that_has_not_seen_the_last_slot_gives_no_other() {
    let mut world = upgrading(World::of_workers(2), &json!({}), &[]);
    let mut before = world.step_until(|world| !world.names("Admission").is_empty());
    // The other node is now the better choice.
    world.add("Pod", pod("web-1", "web", "w1"));
    before.objects.adopt("Pod", &world.snapshot());
    world.step_on(&before, &Work::Rollout);
    assert_has(world.log.last().unwrap(), "create Admission");
    world.hosts.insert("w1".into(), Host::Hangs(Step::Apply));
    assert_eq!(world.settle().cordoned(), ["w1"]);
}

#[test]
fn a_cordon_whose_update_lost_its_finalizer_is_lifted_with_or_without_its_slot() {
    for kinds in [&[KIND, "NodeUpdate"][..], &[KIND, "NodeUpdate", "Admission"]] {
        let mut world = mid_drain();
        for kind in kinds {
            world.names(kind).iter().for_each(|name| world.remove(kind, name));
        }
        assert!(world.settle().cordoned().is_empty() && world.names("Admission").is_empty());
        assert_eq!(world.annotation("Node", "w1", names::CORDONED_BY), "");
    }
}

#[test]
fn a_cordon_that_may_be_another_refits_or_a_persons_stays() {
    let mark = json!({"f:metadata": {"f:annotations": {"f:refit.dev/cordoned-by": {}}}});
    let by_kubectl = json!([{"manager": "refit", "fieldsV1": mark}, {"manager": "kubectl", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]);
    for metadata in
        [json!({"annotations": {"cluster.x-k8s.io/machine": "m"}}), json!({"managedFields": by_kubectl})]
    {
        let mut world = World::of_workers(1);
        world.annotate("Node", "w1", &json!({names::CORDONED_BY: "gone"}));
        world.patch("Node", "w1", &json!({"metadata": metadata, "spec": {"unschedulable": true}}));
        assert_eq!(world.settle().cordoned(), ["w1"]);
    }
}

#[test]
fn a_node_that_was_cordoned_ahead_of_its_status_is_released_if_it_cannot_start() {
    let mut world = upgrading(World::of_workers(1), &json!({}), &[]);
    world.step_until(|world| !world.cordoned().is_empty());
    assert_eq!(world.get("NodeUpdate", "w1")["spec"]["hold"], true);
    world.set_ready("w1", false);
    assert!(world.settle().cordoned().is_empty());
}

#[test]
fn counts_and_slots_are_put_off_only_for_a_moment() {
    use refit_runtime::{Identity, Kind as _};
    let write = || vec![crate::observe::Kind::ClusterUpgrade.delete(&Identity::default())];
    let start = jiff::Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1);
    let mut pace = Pace::default();
    let mut apply = |planned, after| {
        let plan = pace.apply(planned, start + after);
        (plan.effects.len(), plan.wake_at.map(|at| start.duration_until(at)))
    };
    let counts = || Planned { counts: write(), ..Planned::default() };
    let slots = || Planned { plan: write().into(), could_batch: true, ..Planned::default() };
    assert_eq!(apply(counts(), SignedDuration::ZERO), (1, None));
    assert_eq!(apply(counts(), SignedDuration::ZERO), (0, Some(COUNTS_EVERY)));
    assert_eq!(apply(slots(), SignedDuration::ZERO), (0, Some(BATCH_FOR)));
    assert_eq!(apply(slots(), BATCH_FOR), (1, None));
    assert_eq!(apply(counts(), COUNTS_EVERY), (1, None));
}

#[test]
fn no_node_starts_past_a_pause_that_the_cache_has_yet_to_show() {
    let mut world = upgrading(World::of_workers(2), &json!({}), &[("w1", Host::Hangs(Step::Apply))]);
    let before = world.settle().caches();
    world.annotate(KIND, "up", &json!({names::PAUSED: "true"}));
    world.hosts.clear();
    assert_eq!(world.lag(KIND, &before).lag(KIND, &before).applied(), ["w1"]);
}

#[test]
fn a_status_that_a_tenant_wrote_neither_halts_the_cluster_nor_takes_a_slot() {
    for status in [json!({"phase": "Failed", "needsRepair": true}), json!({"phase": "Draining"})] {
        let mut world = World::of_workers(1);
        let spec = json!({"nodeName": "w1", "nodeUID": world.get("Node", "w1")["metadata"]["uid"], "version": "v1.34.3"});
        let metadata = json!({"namespace": "tenant", "name": "forged"});
        world.add("NodeUpdate", json!({"metadata": metadata, "spec": spec, "status": status}));
        world.upgrade("up", &json!({}));
        for _ in 0..30 {
            let is_tenants = |work: &&Work| matches!(work, Work::Update(key) if key.namespace == "tenant");
            world
                .work()
                .iter()
                .filter(|work| !is_tenants(work))
                .for_each(|work| world.step(work, usize::MAX));
        }
        assert_has(world.says(KIND, "up"), "Succeeded");
    }
}
