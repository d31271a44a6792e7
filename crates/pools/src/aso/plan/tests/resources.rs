//! Applying and pruning.

use refit_runtime::Unknown;

use super::world::*;
use crate::aso::plan::Answer;

const GROUP_KIND: &str = "ResourceGroup.v1api20200601.resources.azure.com";
const POOL_KIND: &str = "ManagedClustersAgentPool.v1api20240901.containerservice.azure.com";

fn with_extra_group() -> World {
    let mut world = World::with_ready_pool();
    world.embed_all(Role::Pool, &json!([agent_pool("p"), resource_group("g")]));
    assert_eq!(world.step(Role::Pool), ["record the kinds owned", "create ResourceGroup g"]);
    world.settle(Role::Pool);
    world
}

#[test]
fn a_changed_or_dropped_field_is_applied_and_a_defaulted_one_is_not() {
    let mut world = World::with_ready_pool();
    world.set(
        AGENT_POOL,
        "p",
        &json!({"spec": {"defaulted": true}, "metadata": {"labels": {"theirs": "x"}}}),
    );
    world.succeed(AGENT_POOL, "p", &json!({}));
    assert_eq!(world.settle(Role::Pool), NOTHING);

    world.set(AGENT_POOL, "p", &json!({"spec": {"count": 1}}));
    assert_eq!(world.step(Role::Pool), ["update ManagedClustersAgentPool p"]);
    world.embed(Role::Pool, &json!({"spec": {"azureName": null}}));
    assert_eq!(world.step(Role::Pool), ["update ManagedClustersAgentPool p"]);
}

#[test]
fn a_leftover_is_deleted_and_stays_on_record_until_it_has_gone() {
    let mut world = with_extra_group();
    world.embed_all(Role::Pool, &json!([agent_pool("p")]));
    assert_eq!(world.settle(Role::Pool), ["delete ResourceGroup g"]);
    assert_eq!(world.pool()["metadata"]["annotations"][OWNED_KINDS], format!("{POOL_KIND};{GROUP_KIND}"));
    assert_eq!(world.pool()["status"]["resources"][1]["ready"], false);

    world.remove("ResourceGroup", "g");
    world.settle(Role::Pool);
    assert_eq!(world.pool()["metadata"]["annotations"][OWNED_KINDS], POOL_KIND);
    assert!(world.pool()["status"]["resources"][1].is_null());
}

#[test]
fn either_record_is_enough_to_prune_by() {
    for lost in [annotated(OWNED_KINDS, Value::Null), json!({"status": null})] {
        let mut world = with_extra_group();
        world.embed_all(Role::Pool, &json!([agent_pool("p")]));
        world.set(POOL, "p", &lost);
        assert!(world.settle(Role::Pool).contains(&"delete ResourceGroup g".into()));
    }
}

#[test]
fn a_new_version_of_an_object_is_not_a_leftover() {
    let mut world = World::with_ready_pool();
    world.embed(Role::Pool, &json!({"apiVersion": "containerservice.azure.com/v1api20250801"}));
    assert_eq!(
        world.settle(Role::Pool),
        ["record the kinds owned", "update ManagedClustersAgentPool p", "report ready"]
    );
}

#[test]
fn a_mistyped_version_loses_track_of_nothing() {
    let mut world = with_extra_group();
    let mut mistyped = resource_group("g");
    mistyped["apiVersion"] = json!("resources.azure.com/v1api20200610");
    world.unknown.insert("v1api20200610", Unknown::Absent("resourcegroups".into()));
    world.embed_all(Role::Pool, &json!([agent_pool("p"), mistyped]));
    world.settle(Role::Pool);
    world.embed_all(Role::Pool, &json!([agent_pool("p")]));
    assert!(world.settle(Role::Pool).contains(&"delete ResourceGroup g".into()));
}

#[test]
fn nothing_is_pruned_or_forgotten_on_a_stale_read() {
    for why in [Unknown::NotYet, Unknown::Failed("down".into()), Unknown::Absent("resourcegroups".into())] {
        let mut world = with_extra_group();
        world.embed_all(Role::Pool, &json!([agent_pool("p")]));
        world.unknown.insert("ResourceGroup", why);
        world.settle(Role::Pool);
        assert!(world.get("ResourceGroup", "g")["metadata"]["deletionTimestamp"].is_null());
        assert_eq!(world.pool()["metadata"]["annotations"][OWNED_KINDS], format!("{POOL_KIND};{GROUP_KIND}"));
    }
}

#[test]
fn a_foreign_kind_stops_all_applying_and_pruning() {
    let mut world = with_extra_group();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}});
    world.embed_all(Role::Pool, &json!([agent_pool("p"), secret]));
    let effects = world.settle(Role::Pool);
    assert!(effects.iter().all(|effect| effect.starts_with("report")), "{effects:?}");
    assert!(world.problem(Role::Pool).starts_with("spec.resources[1] is a Secret of v1, but only"));
}

#[test]
fn a_kind_that_is_not_served_is_named() {
    let mut world = World::new();
    world.unknown.insert("ResourceGroup", Unknown::Absent("resourcegroups".into()));
    world.settle(Role::Cluster);
    assert!(
        world.problem(Role::Cluster).contains("ResourceGroup of resources.azure.com/v1api20200601, which")
    );
}

#[test]
fn another_owners_object_is_neither_taken_nor_deleted() {
    let mut world = World::with_ready_pool();
    world.settle(Role::Cluster);
    let theirs = world.get("ResourceGroup", "c").clone();
    world.embed_all(Role::Pool, &json!([agent_pool("p"), resource_group("c")]));
    world.settle(Role::Pool);
    assert!(
        world.problem(Role::Pool).starts_with("the ResourceGroup c belongs to the AzureASOManagedCluster c")
    );
    world.set(POOL, "p", &deleted());
    world.settle(Role::Pool);
    assert_eq!(*world.get("ResourceGroup", "c"), theirs);
}

#[test]
fn a_refused_apply_is_reported_retried_later_and_prunes_nothing() {
    let mut world = World::with_ready_pool();
    world.embed_all(Role::Pool, &json!([agent_pool("q")]));
    let refusal = Answer::Refused { cause: "bad field".into(), at: world.store.now };
    world.answer_next_apply(refusal);
    assert_eq!(
        world.settle(Role::Pool),
        ["report a problem: cannot create ManagedClustersAgentPool q: bad field", "report not ready"]
    );
    world.store.now = world.plan(Role::Pool).wake_at.unwrap();
    assert_eq!(world.step(Role::Pool), ["create ManagedClustersAgentPool q"]);
}

#[test]
fn an_apply_that_a_webhook_undoes_is_not_repeated() {
    let mut world = World::with_ready_pool();
    world.embed(Role::Pool, &json!({"spec": {"azureName": "P"}}));
    world.answer_next_apply(Answer::Accepted);
    assert_eq!(world.settle(Role::Pool), NOTHING);
}

#[test]
fn a_silent_aso_delays_the_first_status_only_briefly() {
    let mut world = World::with_nodes();
    world.settle(Role::Pool);
    world.store.now = world.plan(Role::Pool).wake_at.unwrap();
    assert_eq!(world.settle(Role::Pool), ["report not ready"]);
    assert_eq!(world.pool()["status"]["resources"][0]["ready"], false);
}

#[test]
fn an_error_of_asos_or_of_a_write_shows_on_the_object_as_one_line() {
    let mut world = World::with_ready_pool();
    world.report(
        AGENT_POOL,
        "p",
        json!({"status": "False", "severity": "Error", "reason": "Quota", "message": "no\ncores"}),
    );
    world.settle(Role::Pool);
    assert_eq!(
        world.problem(Role::Pool),
        "ASO has given up on the ManagedClustersAgentPool p: Quota: no cores"
    );

    world.succeed(AGENT_POOL, "p", &json!({}));
    world.last_error = Some("forbidden");
    world.settle(Role::Pool);
    assert_eq!(world.problem(Role::Pool), "forbidden");
}

#[test]
fn a_kind_stays_on_record_while_a_create_that_got_no_answer_may_yet_show() {
    let mut world = World::with_ready_pool();
    let records = |world: &World| {
        world.pool()["metadata"]["annotations"][OWNED_KINDS].to_string().contains("ResourceGroup")
    };
    world.embed_all(Role::Pool, &json!([agent_pool("p"), resource_group("g")]));
    world.answer_next_apply(Answer::Refused { cause: "no answer".into(), at: world.store.now });
    world.settle(Role::Pool);
    world.embed_all(Role::Pool, &json!([agent_pool("p")]));
    world.settle(Role::Pool);
    assert!(records(&world));
    world.store.now = world.plan(Role::Pool).wake_at.unwrap();
    world.settle(Role::Pool);
    assert!(!records(&world));
}
