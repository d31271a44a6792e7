mod agent_pods;
mod drains;
mod gates;
mod marks;

use refit_protocol::{Outcome, Step};
use refit_runtime::{Key, Unknown};
use serde_json::{Value, json};

use crate::fixtures::{Host, NEW, OLD, OWN_NAMESPACE, Work, World, assert_has, budget, node, pod, with};

/// One worker with one pod, and a NodeUpdate made by hand.
fn world(host: Option<Host>, spec: &Value) -> World {
    let mut world = World::of_workers(1);
    world.add("Pod", pod("web-1", "web", "w1"));
    world.hosts.extend(host.map(|host| ("w1".to_owned(), host)));
    let own =
        json!({"nodeName": "w1", "nodeUID": world.get("Node", "w1")["metadata"]["uid"], "version": NEW});
    world.add(
        "NodeUpdate",
        json!({"metadata": {"namespace": OWN_NAMESPACE, "name": "w1"}, "spec": with(own, spec)}),
    );
    world
}

fn says(world: &mut World) -> String {
    world.settle().says("NodeUpdate", "w1")
}

fn is_untouched(world: &World) -> bool {
    world.names("Pod") == ["web-1"] && world.most_down == 0 && world.applied().is_empty()
}

#[test]
fn a_worker_is_staged_drained_changed_and_released_in_that_order() {
    let mut world = world(None, &json!({}));
    assert_eq!(says(&mut world), "Succeeded: Ready at v1.34.3");
    let verbs: Vec<_> = world
        .log
        .iter()
        .filter(|it| !it.starts_with("record"))
        .map(|it| it.split('-').next().unwrap())
        .collect();
    let (start, remove) = ("create AgentPod refit", "delete AgentPod refit");
    let release = "set the finalizers of NodeUpdate refit";
    assert_eq!(verbs, [start, "cordon w1", "evict apps/web", start, "uncordon w1", remove, remove, release]);
}

#[test]
fn the_drain_mode_decides_with_the_size_of_the_step() {
    for (version, mode, drains) in
        [(NEW, "auto", true), ("v1.33.9", "auto", false), ("v1.33.9", "always", true), (NEW, "never", false)]
    {
        let mut world = world(None, &json!({"version": version, "procedure": {"drain": {"mode": mode}}}));
        assert_has(says(&mut world), "Succeeded");
        assert_eq!(world.names("Pod").is_empty(), drains, "{version} {mode}");
    }
}

#[test]
fn a_held_update_stages_and_disturbs_nothing() {
    let mut world = world(None, &json!({"hold": true}));
    assert_eq!(says(&mut world), "Staged: waiting for its turn");
    assert!(is_untouched(&world) && world.names("AgentPod").is_empty());
}

#[test]
fn a_failed_stage_evicts_nothing() {
    let mut world = world(Some(Host::Reports(Step::Stage, Outcome::Untouched)), &json!({}));
    assert_eq!(says(&mut world), "Failed: it went wrong");
    assert!(is_untouched(&world));
}

#[test]
fn a_restored_worker_is_uncordoned_and_carries_the_kubelets_words() {
    let mut world = world(Some(Host::Reports(Step::Apply, Outcome::Restored)), &json!({}));
    assert_eq!(says(&mut world), "Restored: it went wrong");
    assert_eq!(world.get("NodeUpdate", "w1")["status"]["hostLog"], json!(["the host's last words"]));
    assert_eq!((world.cordoned(), world.old_nodes()), (vec![], vec!["w1".to_owned()]));
}

#[test]
fn a_broken_host_stays_cordoned_until_its_update_is_deleted() {
    let mut world = world(Some(Host::Reports(Step::Apply, Outcome::Broken)), &json!({}));
    assert_has(says(&mut world), "repair or replace this host");
    assert_eq!(world.cordoned(), ["w1"]);
    world.delete("NodeUpdate", "w1");
    assert!(world.settle().cordoned().is_empty() && world.names("NodeUpdate").is_empty());
}

#[test]
fn only_the_nodes_own_version_proves_success() {
    let mut world = world(Some(Host::Pretends), &json!({}));
    assert_eq!(says(&mut world), "Verifying: waiting for the node to be Ready at v1.34.3");
    assert_has(says(world.wait_minutes(20)), "Failed: waited");
}

#[test]
fn a_silent_or_forgetful_host_is_given_up_on() {
    let mut silent = world(Some(Host::Hangs(Step::Apply)), &json!({}));
    assert_has(says(silent.settle().wait_minutes(20)), "Failed: the agent did not report within 20m");
    let mut forgetful = world(Some(Host::LosesPods), &json!({}));
    assert_eq!(says(&mut forgetful), "Failed: the agent keeps ending without a report: killed");
    assert!(is_untouched(&forgetful));
}

#[test]
fn a_drain_that_runs_out_of_time_names_the_pod_and_the_budget_and_uncordons() {
    let mut world = world(None, &json!({}));
    world.add("Budget", budget("web", 0));
    assert_eq!(says(&mut world), "Draining: evicting its pods");
    assert_has(
        says(world.wait_minutes(1)),
        "Draining: 1 pod to evict; pod apps/web-1 is under the PodDisruptionBudget web",
    );
    assert_has(
        says(world.wait_minutes(9)),
        "Blocked: cannot be drained: pod apps/web-1 is under the PodDisruptionBudget web",
    );
    assert!(world.cordoned().is_empty() && world.applied().is_empty());
}

#[test]
fn a_drains_time_starts_again_with_refit() {
    let mut world = world(None, &json!({}));
    world.add("Budget", budget("web", 0));
    world.settle().now += jiff::SignedDuration::from_hours(1);
    world.fresh_since = world.now;
    assert_has(says(world.wait_minutes(9)), "Draining");
    assert_has(says(world.wait_minutes(1)), "Blocked");
}

#[test]
fn an_agent_pod_that_cannot_be_created_fails_the_step_in_the_end() {
    let mut world = world(None, &json!({}));
    let reconcile = Work::Update(Key::new(OWN_NAMESPACE, "w1"));
    (0..2).for_each(|_| world.step(&reconcile, 1));
    world.last_error = Some("exceeded quota");
    assert_eq!(says(world.wait_minutes(20)), "Failed: the agent cannot start: exceeded quota");
}

#[test]
fn a_node_that_refuses_its_cordon_is_given_up_with_the_drain() {
    let mut world = world(None, &json!({}));
    world.step_until(|world| !world.cordoned().is_empty());
    world.patch("Node", "w1", &json!({"spec": {"unschedulable": false}}));
    world.now += jiff::SignedDuration::from_mins(10);
    world.last_error = Some("cannot cordon w1: denied");
    assert_eq!(says(&mut world), "Blocked: cannot be drained: cannot cordon w1: denied");
}

#[test]
fn an_eviction_that_is_never_answered_is_given_up_with_the_drain() {
    let mut world = world(None, &json!({}));
    world.step_until(|world| !world.cordoned().is_empty());
    world.now += jiff::SignedDuration::from_mins(10);
    world.last_error = Some("no answer");
    assert_eq!(
        says(&mut world),
        "Blocked: cannot be drained: pod apps/web-1 could not be evicted: no answer; it is not retried by itself, \
         since that could evict the same pods again"
    );
    assert_eq!(world.cordoned(), [""; 0]);
}

#[test]
fn a_users_cordon_stays() {
    let mut world = world(None, &json!({}));
    world.patch("Node", "w1", &json!({"spec": {"unschedulable": true}}));
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(world.cordoned(), ["w1"]);
}

#[test]
fn deletion_gives_up_a_drain_and_waits_for_a_host_that_is_changing() {
    let mut draining = world(None, &json!({}));
    draining.add("Budget", budget("web", 0));
    draining.settle().delete("NodeUpdate", "w1");
    assert!(draining.settle().cordoned().is_empty() && draining.names("NodeUpdate").is_empty());

    let mut applying = world(Some(Host::Hangs(Step::Apply)), &json!({}));
    applying.settle().delete("NodeUpdate", "w1");
    assert_has(says(&mut applying), "Applying");
    applying.hosts.clear();
    assert!(applying.settle().old_nodes().is_empty() && applying.names("NodeUpdate").is_empty());
}

#[test]
fn another_machine_of_the_same_name_is_never_touched() {
    let mut world = world(None, &json!({}));
    world.delete("Node", "w1");
    world.add("Node", node("w1", OLD, false));
    assert_eq!(says(&mut world), "Cancelled: the Node is gone");
    assert!(world.requests.is_empty());
}

#[test]
fn a_hand_made_update_obeys_the_skew_rules() {
    assert_has(
        says(&mut world(None, &json!({"version": "v1.35.0"}))),
        "Failed: node w1 runs v1.33.4, and kubeadm cannot skip",
    );
    let mut early = world(None, &json!({}));
    early.set_version("cp", OLD);
    assert_has(says(&mut early), "Staged: waiting: node cp runs v1.33.4");
    assert!(is_untouched(&early));
}

#[test]
fn nothing_is_decided_on_an_unknown_cluster() {
    let mut world = world(None, &json!({}));
    world.outage = Some(Unknown::NotYet);
    assert!(world.settle().log.is_empty());
    world.outage = Some(Unknown::Failed("no route".into()));
    assert_eq!(says(&mut world), "Pending: waiting: no route");
    assert_eq!(world.log.len(), 1);
}

#[test]
fn a_budget_that_has_not_counted_a_replacement_yet_is_waited_for() {
    let with_replicas = |wanted: u32| {
        let mut world = world(None, &json!({}));
        let one_of_one = json!({"status": {"expectedPods": 1, "desiredHealthy": 1, "currentHealthy": 1}});
        world.add("Budget", with(budget("web", 0), &one_of_one));
        let metadata = json!({"namespace": "apps", "name": "web"});
        world.add("ReplicaSet", json!({"metadata": metadata, "spec": {"replicas": wanted}}));
        says(&mut world)
    };
    assert_has(with_replicas(1), "Blocked: cannot be drained");
    assert_has(with_replicas(2), "Draining");
}

#[test]
fn an_index_that_still_shows_the_drain_does_not_bring_its_cordon_back() {
    let mut world = world(None, &json!({}));
    world.add("Budget", budget("web", 0));
    let draining = world.step_until(|world| !world.cordoned().is_empty());
    world.delete("NodeUpdate", "w1");
    let mut lagging = world.settle().caches();
    lagging.objects.adopt("NodeUpdate", &draining.objects);
    world.step_on(&lagging, &Work::Update(Key::new(OWN_NAMESPACE, "w1")));
    assert_eq!(world.cordoned(), [""; 0]);
}

#[test]
fn a_cordon_that_the_index_does_not_show_yet_is_removed_all_the_same() {
    let mut world = world(None, &json!({}));
    let before = world.step_until(|world| !world.cordoned().is_empty());
    world.delete("NodeUpdate", "w1");
    assert_eq!(world.lag("Node", &before).settle().cordoned(), [""; 0]);
    assert!(world.names("NodeUpdate").is_empty());
}

#[test]
fn a_node_that_the_index_does_not_show_yet_is_not_given_up() {
    let mut world = world(Some(Host::Hangs(Step::Apply)), &json!({}));
    world.settle().lag("Node", &World::of_workers(0).caches()).hosts.clear();
    assert_eq!(says(&mut world), "Succeeded: Ready at v1.34.3");
}

#[test]
fn a_missed_deadline_fails_nothing_until_a_read_confirms_it() {
    let mut world = world(Some(Host::Hangs(Step::Apply)), &json!({}));
    let before = world.settle().caches();
    world.hosts.clear();
    world.names("AgentPod").into_iter().for_each(|pod| world.step(&Work::Agent(pod), 0));
    world.now += jiff::SignedDuration::from_hours(1);
    world.step_on(&before, &Work::Update(Key::new(OWN_NAMESPACE, "w1")));
    assert_eq!(says(&mut world), "Succeeded: Ready at v1.34.3");
}

#[test]
fn a_host_gets_all_the_time_that_its_kubelet_is_allowed() {
    let mut world =
        world(Some(Host::Hangs(Step::Apply)), &json!({"procedure": {"timeouts": {"kubelet": "30m"}}}));
    assert_has(says(world.settle().wait_minutes(64)), "Applying");
    assert_has(says(world.wait_minutes(1)), "Failed: the agent did not report within 1h 5m");
}

#[test]
fn the_wait_for_a_reboot_starts_again_with_refit() {
    let spec = json!({"procedure": {"reboot": true}});
    let mut world = world(Some(Host::Reports(Step::Reboot, Outcome::Done)), &spec);
    world.settle().now += jiff::SignedDuration::from_hours(1);
    world.fresh_since = world.now;
    assert_eq!(says(world.wait_minutes(19)), "Rebooting: waiting for the host to reboot");
}

#[test]
fn each_status_describes_the_generation_that_it_makes() {
    let mut world = world(None, &json!({}));
    let update = world.settle().get("NodeUpdate", "w1");
    assert_eq!(update["status"]["observedGeneration"], update["metadata"]["generation"]);
    assert_eq!(update["status"]["conditions"][0]["observedGeneration"], update["metadata"]["generation"]);
}
