use super::*;
use crate::fixtures::{claim, settings};

fn exact(pairs: &[(&str, &str)]) -> ExactTags {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

fn hash_of(recipe: Recipe, identities: &[&str], tags: &[(&str, &str)], claim: &NodeClaim) -> String {
    let hashed_identities = identities.iter().map(|&id| id.into()).collect();
    hash(recipe, &Settings { hashed_identities, ..settings(&[]) }, claim, &exact(tags))
}

fn machine() -> NodeClaim {
    NodeClaim { machine_id: Some("m".into()), ..claim("a").view }
}

#[test]
fn each_recipe_gives_the_hash_that_go_computes() {
    let vm = claim("a");
    assert_eq!(hash_of(Recipe::Identities, &[], &[("a", "b")], &vm), "1415952421");
    assert_eq!(hash_of(Recipe::Identities, &["/id/b", "/id/a", "/id/a"], &[], &vm), "174110190");
    assert_eq!(hash_of(Recipe::V1_6, &["/id/a"], &[("a/b", "x")], &vm), "1131351958");
    assert_eq!(hash_of(Recipe::Current, &[], &[], &vm), "1716665184");
    assert_eq!(hash_of(Recipe::Current, &["/id/a"], &[], &machine()), "1716665184");
    assert_eq!(hash_of(Recipe::Current, &["/id/a"], &[], &vm), "2142871374");
    assert_eq!(hash_of(Recipe::Current, &[], &[("Team", "R&D é")], &vm), "208129058");
}

#[test]
fn letter_case_counts_in_a_hash() {
    let hash = |id| hash_of(Recipe::Current, &[id], &[], &claim("a"));
    assert_ne!(hash("/id/a"), hash("/id/A"));
}

#[test]
fn json_is_escaped_as_go_does() {
    assert_eq!(as_go_writes(&json!("<>&\u{2028}\u{2029}\"é\n")), r#""\u003c\u003e\u0026\u2028\u2029\"é\n""#);
}

fn wanted(recipe: Recipe, claim: &NodeClaim, class_tags: &[(&str, &str)]) -> Option<Vec<String>> {
    let mut settings =
        settings(&[("ADDITIONAL_TAGS", "a/b=flag,owner=flag,karpenter.azure.com/cluster=flag")]);
    settings.options.recipe = recipe;
    let tags = Goal::new(&settings, "a", claim, &exact(class_tags)).tags?.wanted;
    Some(tags.iter().map(|(name, value)| format!("{name}={value}")).collect())
}

#[test]
fn the_class_overrides_the_variable_and_karpenters_own_tags_override_both() {
    assert_eq!(
        wanted(Recipe::Current, &claim("a"), &[("a_b", "class"), ("compute.aks.billing", "class")]).unwrap(),
        [
            "a_b=class",
            "compute.aks.billing=linux",
            "karpenter.azure.com_cluster=c1",
            "karpenter.sh_nodepool=p",
            "owner=flag"
        ]
    );
}

#[test]
fn tags_follow_the_recipe_and_the_claim() {
    let has = |recipe, claim: &NodeClaim, start| {
        wanted(recipe, claim, &[]).unwrap().iter().any(|tag| tag.starts_with(start))
    };
    assert_eq!(wanted(Recipe::Identities, &claim("a"), &[("a", "b")]), None);
    assert!(has(Recipe::V1_6, &claim("a"), "a_b=") && !has(Recipe::V1_6, &claim("a"), BILLING_TAG));
    assert!(has(Recipe::Current, &machine(), "karpenter.azure.com_aksmachine_nodeclaim=a"));
    assert!(!has(Recipe::Current, &NodeClaim { pool: None, ..claim("a").view }, POOL_TAG));
}
