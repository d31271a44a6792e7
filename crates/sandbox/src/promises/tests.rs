//! Each check passes a history that keeps its promise, and fails one that differs in one respect.

use refit_api::{MaxUnavailable, NodePhase, NodeUpdate, NodeUpdateStatus, names};
use refit_protocol::{Step, Version};
use serde_json::{Value, json};

use super::Terms;
use super::facts::{AgentTask, Change, Facts, NodeFacts, PodFacts, PodKind};
use super::judge::{Judge, bypassed_budgets, restless_writes};
use crate::ApiRequest;
use crate::fixtures::CONTROL_PLANE_ROLE;

const NONE: [&str; 0] = [];

fn minor(minor: u64) -> Version {
    Version::new(1, minor, 0)
}

/// Names that start with `cp` are control planes.
fn node(name: &str, edit: impl FnOnce(&mut NodeFacts)) -> Facts {
    let role = if name.starts_with("cp") { CONTROL_PLANE_ROLE } else { name };
    let labels = [(role.to_owned(), String::new())].into();
    let mut node =
        NodeFacts { name: name.into(), labels, version: Some(minor(33)), ready: true, ..Default::default() };
    edit(&mut node);
    Facts::Node(node)
}

fn well(name: &str) -> Facts {
    node(name, |_| {})
}

fn at(name: &str, version: u64) -> Facts {
    node(name, |node| node.version = Some(minor(version)))
}

fn taken(name: &str) -> Facts {
    node(name, |node| (node.cordoned, node.marks) = (true, vec![names::CORDONED_BY.into()]))
}

fn cordoned(name: &str) -> Facts {
    node(name, |node| node.cordoned = true)
}

fn sick(name: &str) -> Facts {
    node(name, |node| node.ready = false)
}

fn pod(name: &str, node: &str, kind: PodKind, ended: bool) -> Facts {
    Facts::Pod(PodFacts { name: name.into(), node: Some(node.into()), ended, kind })
}

fn agent(node: &str, step: Step, target: u64, ended: bool) -> Facts {
    let task = AgentTask {
        step,
        from: minor(33),
        target: minor(target),
        installs_kubelet: step == Step::Apply,
        passes: 0,
    };
    pod(&format!("{node}-{step}"), node, PodKind::Agent(Some(task)), ended)
}

/// The API server is at 1.34. The revision of a change is its index.
fn replay(
    terms: &Terms,
    requests: &[ApiRequest],
    history: &[Facts],
    updates: &[NodeUpdate],
) -> [Vec<String>; 2] {
    let server = minor(34);
    let mut judge = Judge::new(terms, &server, requests);
    let mut broken = Vec::new();
    for (revision, facts) in (0..).zip(history) {
        let (Facts::Node(NodeFacts { name, .. }) | Facts::Pod(PodFacts { name, .. })) = facts;
        broken.extend(judge.step(&Change {
            revision,
            uid: name.clone(),
            facts: Some(facts.clone()),
            witnessed: true,
        }));
    }
    [broken, judge.leftovers(updates)]
}

fn broken_under(terms: &Terms, history: &[Facts]) -> Vec<String> {
    let [broken, _] = replay(terms, &[], history, &[]);
    broken
}

fn broken(history: &[Facts]) -> Vec<String> {
    broken_under(&Terms::budget(1), history)
}

fn request(verb: &str, resource: &str, name: &str, response: Value) -> ApiRequest {
    let (verb, resource, name) = (verb.into(), resource.into(), name.into());
    ApiRequest { verb, resource, name, response, code: 200, ..ApiRequest::default() }
}

#[test]
fn the_budget_counts_every_way_of_being_down() {
    let over = ["Refit took w2 down, so w1, w2 were down, over the budget of 1"];
    for first in [taken("w1"), cordoned("w1"), sick("w1"), agent("w1", Step::Apply, 33, false)] {
        for second in [taken("w2"), agent("w2", Step::Apply, 33, false)] {
            assert_eq!(broken(&[well("w1"), well("w2"), first.clone(), second]), over);
        }
    }
}

#[test]
fn the_budget_blames_refit_only_for_what_it_adds() {
    assert_eq!(broken(&[taken("w1"), well("w1"), taken("w2")]), NONE);
    assert_eq!(broken(&[taken("w1"), sick("w2"), cordoned("w3")]), NONE);
    assert_eq!(broken(&[taken("w1"), cordoned("w2"), agent("w2", Step::Apply, 34, false)]), NONE);
    assert_eq!(broken(&[taken("w1"), well("w2"), agent("w2", Step::Stage, 34, false)]), NONE);
    let apply = |ended| agent("w1", Step::Apply, 33, ended);
    assert_eq!(broken(&[well("w1"), apply(false), apply(true), taken("w2")]), NONE);
}

#[test]
fn the_budget_is_a_share_of_the_workers_in_its_scope() {
    let half = Terms { max_unavailable: MaxUnavailable::Percent(50), ..Terms::budget(1) };
    assert_eq!(broken_under(&half, &[well("w3"), well("w4"), taken("w1"), taken("w2")]), NONE);
    assert_eq!(broken_under(&half, &[well("w3"), well("cp"), taken("w1"), taken("w2")]).len(), 1);
    let only_w2 = Terms { scope: kube::core::Expression::Exists("w2".into()).into(), ..Terms::budget(1) };
    assert_eq!(broken_under(&only_w2, &[sick("w1"), taken("w2")]), NONE);
}

#[test]
fn a_control_plane_goes_alone() {
    let alone =
        |second, first| [format!("Refit took {second} down beside {first}, but a control plane goes alone")];
    assert_eq!(broken(&[taken("cp1"), well("cp1"), taken("cp2")]), NONE);
    assert_eq!(broken(&[taken("cp1"), taken("w1")]), alone("w1", "cp1"));
    assert_eq!(broken(&[taken("w1"), taken("cp1")]), alone("cp1", "w1"));
    assert_eq!(
        broken(&[taken("cp1"), well("cp2"), agent("cp2", Step::ControlPlane, 34, false)]),
        alone("cp2", "cp1")
    );
}

#[test]
fn skew() {
    assert_eq!(
        broken(&[well("cp1"), well("cp2"), well("w1"), at("cp1", 34), at("cp2", 34), at("w1", 34)]),
        NONE
    );
    for (history, fault) in [
        (vec![well("w1"), at("w1", 32)], "a downgrade"),
        (vec![at("w1", 32), at("w1", 34)], "skips a minor version"),
        (vec![at("w1", 34), at("w1", 35)], "ahead of the API server"),
        (vec![at("cp1", 34), well("cp2"), well("w1"), at("w1", 34)], "ahead of the control plane cp2"),
    ] {
        assert!(matches!(&broken(&history)[..], [only] if only.ends_with(fault)), "{fault}");
    }
}

#[test]
fn a_new_minor_needs_a_drained_node() {
    let (apply, app) =
        (agent("w1", Step::Apply, 34, false), |ended| pod("app", "w1", PodKind::Evictable, ended));
    let began = |fault| [format!("Refit began to apply v1.34.0 while w1 {fault}")];
    assert_eq!(broken(&[well("w1"), apply.clone()]), began("was not cordoned"));
    assert_eq!(broken(&[app(false), taken("w1"), apply.clone()]), began("still held app"));
    assert_eq!(broken(&[cordoned("w1"), app(false), apply.clone()]), began("still held app"));

    assert_eq!(
        broken(&[app(true), pod("cni", "w1", PodKind::Resident, false), taken("w1"), apply.clone()]),
        NONE
    );
    assert_eq!(broken(&[taken("w1"), app(false), apply.clone()]), NONE);
    assert_eq!(broken_under(&Terms { drains: false, ..Terms::budget(1) }, &[well("w1"), apply]), NONE);
}

#[test]
fn only_its_owner_lifts_a_cordon() {
    let lifted = |history: &[Facts], refit_wrote: u64| {
        let response = json!({"metadata": {"resourceVersion": refit_wrote.to_string()}});
        replay(&Terms::budget(1), &[request("patch", "nodes", "w1", response)], history, &[])[0].len()
    };
    assert_eq!(lifted(&[cordoned("w1"), well("w1")], 1), 1);
    assert_eq!(lifted(&[cordoned("w1"), taken("w1"), well("w1")], 2), 1);
    assert_eq!(lifted(&[cordoned("w1"), well("w1")], 9), 0);
    assert_eq!(lifted(&[taken("w1"), well("w1")], 1), 0);
}

#[test]
fn the_end() {
    let left = |history: &[Facts], updates: &[NodeUpdate]| {
        let [_, left] = replay(&Terms::budget(1), &[], history, updates);
        left
    };
    let failed = |needs_repair| {
        let spec = json!({"nodeName": "w1", "nodeUID": "w1", "version": "v1.34.0"});
        let status = NodeUpdateStatus { phase: NodePhase::Failed, needs_repair, ..Default::default() };
        [NodeUpdate { status: Some(status), ..NodeUpdate::new("w1", serde_json::from_value(spec).unwrap()) }]
    };
    let unwell = ["w1 is not Ready at its old version or its new one"];
    assert_eq!(left(&[taken("w1"), well("w1"), cordoned("w2"), sick("w3")], &[]), NONE);
    assert_eq!(left(&[taken("w1"), sick("w1")], &[]), unwell);
    assert_eq!(left(&[taken("w1"), at("w1", 34)], &[]), unwell);
    assert_eq!(left(&[taken("w1"), sick("w1")], &failed(false)), NONE);
    assert_eq!(
        left(&[taken("w1")], &failed(false)),
        ["w1 still has Refit's cordon", "w1 still has the annotation refit.dev/cordoned-by"]
    );
    assert_eq!(left(&[taken("w1"), cordoned("w1")], &[]), ["w1 still has Refit's cordon"]);
    assert_eq!(left(&[taken("w1")], &failed(true)), NONE);
    assert_eq!(
        left(&[well("w1"), agent("w1", Step::Apply, 34, true), at("w1", 34)], &[]),
        ["the agent pod w1-apply remains"]
    );
}

#[test]
fn only_agent_pods_are_deleted() {
    let agent = json!({"metadata": {"name": "agent", "labels": {names::AGENT_FOR: "u1"}}});
    let app = json!({"metadata": {"name": "app"}});
    let lawful = [
        request("delete", "pods", "agent", agent.clone()),
        request("create", "pods/eviction", "app", json!({})),
    ];
    assert_eq!(bypassed_budgets(&lawful), NONE);
    for deletion in [
        request("delete", "pods", "app", app.clone()),
        request("deletecollection", "pods", "", json!({"items": [agent, app]})),
    ] {
        assert_eq!(bypassed_budgets(&[deletion]), [r#"Refit deleted the pod "app" instead of evicting it"#]);
    }
}

#[test]
fn at_rest_only_the_lease_is_written() {
    let requests =
        [("update", "leases", names::LEASE), ("list", "nodes", ""), ("patch", "nodes/status", "w1")];
    let requests = requests.map(|(verb, resource, name)| request(verb, resource, name, Value::Null));
    assert_eq!(restless_writes(&requests), ["Refit wrote at rest: patch nodes/status w1 (200)"]);
}
