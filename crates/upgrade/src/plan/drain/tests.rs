use jiff::{SignedDuration, Timestamp};
use kube::core::Status;
use refit_api::{BlockerReason, DrainPolicy};
use refit_runtime::Key;
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{World, budget, pod, with};
use crate::observe::evictions::read_refusal;
use crate::observe::evictions::{Answer, Answers, Eviction};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn cluster(objects: &[(&str, Value)]) -> ClusterState {
    let mut world = World::of_workers(1);
    for (kind, object) in objects {
        world.add(kind, object.clone());
    }
    world.cluster().unwrap()
}

fn drain<'a>(cluster: &'a ClusterState, policy: &'a DrainPolicy, since: Option<Timestamp>) -> Drain<'a> {
    let node = cluster.nodes.get(&Key::unscoped("w1")).unwrap();
    let underway = since.map(|since| Underway { since, is_next: &|_| false });
    Drain::new(node, cluster, Terms::back(policy, node).unwrap(), underway, &mut Coverage::default()).unwrap()
}

fn web(patch: &Value) -> (&'static str, Value) {
    ("Pod", with(pod("web-1", "web", "w1"), patch))
}

fn blockers(objects: &[(&str, Value)], policy: &DrainPolicy) -> Vec<BlockerReason> {
    drain(&cluster(objects), policy, None).blockers().iter().map(|it| it.reason).collect()
}

fn evicted(cluster: &ClusterState, answers: &Answers, now: Timestamp) -> Vec<String> {
    let progress = drain(cluster, &DrainPolicy::default(), None).progress(answers, now, now);
    progress.evict.into_iter().map(|eviction| eviction.pod.key.name).collect()
}

fn answered(cluster: &ClusterState, answer: Answer) -> Answers {
    [(cluster.workloads.as_ref().unwrap().pods.iter().next().unwrap().id.uid.clone(), answer)].into()
}

#[test]
fn static_pods_and_daemon_sets_stay_but_an_orphan_does_not() {
    let owned = json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "controller": true}]}});
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}});
    let set = ("DaemonSet", json!({"metadata": {"namespace": "apps", "name": "logs"}}));
    let left = |objects: &[_]| drain(&cluster(objects), &DrainPolicy::default(), None).pods_left();
    assert_eq!(left(&[web(&mirror)]), 0);
    assert_eq!(left(&[web(&owned), set]), 0);
    assert_eq!(blockers(&[web(&owned)], &DrainPolicy::default()), [BlockerReason::NoController]);
}

#[test]
fn bare_pods_and_local_data_each_need_their_consent() {
    let bare = json!({"metadata": {"ownerReferences": null}, "spec": {"volumes": [{"emptyDir": {}}]}});
    let policy =
        |force, delete_empty_dir_data| DrainPolicy { force, delete_empty_dir_data, ..DrainPolicy::default() };
    assert_eq!(blockers(&[web(&bare)], &policy(false, true)), [BlockerReason::NoController]);
    assert_eq!(blockers(&[web(&bare)], &policy(true, false)), [BlockerReason::LocalData]);
    assert_eq!(blockers(&[web(&bare)], &policy(true, true)), []);
    let finished = with(bare, &json!({"status": {"phase": "Succeeded"}}));
    assert_eq!(blockers(&[web(&finished)], &policy(false, false)), []);
}

#[test]
fn budgets_that_can_never_yield_block_unless_an_operator_owns_them() {
    let strict = with(budget("web", 0), &json!({"status": {"desiredHealthy": 3}}));
    let managed = with(
        strict.clone(),
        &json!({"metadata": {"ownerReferences": [{"apiVersion": "", "kind": "", "name": "", "uid": ""}]}}),
    );
    let twin = with(budget("web", 1), &json!({"metadata": {"name": "twin"}}));
    let (pod, policy) = (web(&json!({})), DrainPolicy::default());
    assert_eq!(blockers(&[pod.clone(), ("Budget", strict)], &policy), [BlockerReason::BudgetAllowsNone]);
    assert_eq!(blockers(&[pod.clone(), ("Budget", managed)], &policy), []);
    assert_eq!(
        blockers(&[pod, ("Budget", budget("web", 1)), ("Budget", twin)], &policy),
        [BlockerReason::SeveralBudgets]
    );
}

#[test]
fn no_more_is_asked_than_a_budget_allows() {
    let pods = ["a", "b", "c"].map(|name| ("Pod", pod(name, if name == "c" { "free" } else { "web" }, "w1")));
    let under =
        |budget| evicted(&cluster(&[&pods[..], &[("Budget", budget)]].concat()), &Answers::new(), NOW);
    assert_eq!(under(budget("web", 1)), ["a", "c"]);
    assert_eq!(under(budget("web", 0)), ["c"]);
    assert_eq!(under(with(budget("web", 1), &json!({"status": {"observedGeneration": 0}}))), ["c"]);
}

#[test]
fn a_budget_is_used_up_only_if_it_has_room_for_some_pods_and_not_for_all() {
    let owned =
        json!({"metadata": {"ownerReferences": [{"apiVersion": "", "kind": "", "name": "", "uid": ""}]}});
    for owner in [json!({}), owned] {
        let uses_up = |allowed| {
            let [a, b] = ["a", "b"].map(|name| ("Pod", pod(name, "web", "w1")));
            let cluster = cluster(&[a, b, ("Budget", with(budget("web", allowed), &owner))]);
            drain(&cluster, &DrainPolicy::default(), None)
                .progress(&Answers::new(), NOW, NOW)
                .uses_up_a_budget
        };
        assert_eq!([0, 1, 2].map(uses_up), [false, true, false]);
    }
}

#[test]
fn a_pod_that_is_not_ready_costs_a_healthy_budget_nothing() {
    let cluster = cluster(&[web(&json!({"status": {"conditions": []}})), ("Budget", budget("web", 0))]);
    assert_eq!(evicted(&cluster, &Answers::new(), NOW), ["web-1"]);
}

#[test]
fn a_budgets_refusal_is_retried_when_the_budget_changes_and_never_by_the_clock() {
    let cluster = cluster(&[web(&json!({})), ("Budget", budget("web", 1))]);
    let version =
        cluster.workloads.as_ref().unwrap().budgets.iter().next().unwrap().id.resource_version.clone();
    let much_later = NOW + SignedDuration::from_hours(9);
    assert_eq!(evicted(&cluster, &answered(&cluster, Answer::OverBudget(version)), much_later), [""; 0]);
    assert_eq!(evicted(&cluster, &answered(&cluster, Answer::OverBudget("older".into())), NOW), ["web-1"]);
}

#[test]
fn a_webhooks_refusal_has_no_event_and_is_retried_by_the_clock() {
    let cluster = cluster(&[web(&json!({}))]);
    let eviction = Eviction {
        pod: cluster.workloads.as_ref().unwrap().pods.iter().next().unwrap().id.clone(),
        budget_version: Some("1".into()),
    };
    let answer = read_refusal(&Status::failure("not\u{1b}now", "").with_code(429), &eviction, NOW);
    assert_eq!(answer, Answer::Refused { at: NOW, message: "not now".into() });
    let answers = answered(&cluster, answer);
    assert_eq!(evicted(&cluster, &answers, NOW + SignedDuration::from_secs(4)), [""; 0]);
    assert_eq!(evicted(&cluster, &answers, NOW + SignedDuration::from_secs(5)), ["web-1"]);
}

#[test]
fn a_pod_that_comes_back_despite_the_cordon_is_not_chased() {
    let cluster = cluster(&[web(&json!({"spec": {"tolerations": [{}]}}))]);
    let left = |began| drain(&cluster, &DrainPolicy::default(), Some(began)).pods_left();
    assert_eq!((left(Timestamp::MIN), left(Timestamp::MAX)), (0, 1));
}
