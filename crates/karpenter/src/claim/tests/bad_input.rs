use serde::Deserialize;
use serde_json::Value;

use super::*;

fn stored_claim() -> Value {
    let annotations = json!({
        annotation::UPDATE_HASH: "7",
        annotation::MANAGED_TAGS: r#"["team"]"#,
        annotation::ADDED_IDENTITIES: json!([identity("old")]).to_string(),
    });
    json!({
        "metadata": {"creationTimestamp": "2026-01-01T00:00:00Z", "annotations": annotations},
        "spec": {"nodeClassRef": {"kind": "AKSNodeClass", "name": "default"}},
        "status": {"providerID": vm("a").provider_id(), "conditions": [{"type": "Registered", "status": "True"}]},
    })
}

/// It reads and writes only in the node group or the pool, and keeps what others put on the VM.
fn assert_harmless(world: &World) {
    let Decision { effects, agenda, .. } = world.decide();
    for effect in effects {
        if let Effect::Update { update, .. } = effect {
            assert!(update.resource.as_str().starts_with(GROUP));
            assert_eq!(update.tags.get("theirs"), update.seen.tags.get("theirs"));
        }
    }
    let is_inside = |id: &ResourceId| {
        [GROUP, POOL].iter().any(|it| id.as_str().to_lowercase().starts_with(&it.to_lowercase()))
    };
    assert!(agenda.questions.iter().all(is_inside));
    assert!(agenda.findings.iter().all(|finding| odd::is_presentable(&finding.text)));
}

proptest! {
    #![proptest_config(odd::config(128))]

    #[test]
    fn a_damaged_claim_is_unreadable_or_harmless(claim in odd::json(stored_claim())) {
        let mut world = without_identities();
        world.edit(&vm("a"), |vm| vm.tags.insert("theirs", "kept"));
        if let Ok(claim) = NodeClaim::deserialize(claim) {
            world.claim.view = claim;
            assert_harmless(&world);
        }
    }

    #[test]
    fn no_provider_id_or_machine_id_leads_elsewhere(
        provider_id in odd::text(&[&vm("a").provider_id()]),
        machine_id in prop::option::of(odd::text(&[&format!("{POOL}/machines/m")])),
    ) {
        let mut world = without_identities();
        (world.claim.view.provider_id, world.claim.view.machine_id) = (Some(provider_id), machine_id);
        assert_harmless(&world);
    }
}

#[test]
fn a_huge_record_is_cut_back_to_the_goals_names() {
    let mut world = World::new();
    world.claim.view.managed_tags.extend((0..30_000).map(|number| number.to_string()));
    world.settle();
    assert_eq!(world.claim.managed_tags, ["team".into()].into());
}
