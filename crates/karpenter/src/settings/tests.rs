use proptest::prelude::*;
use refit_model::odd;

use super::*;
use crate::fixtures::{identity, own, settings, subnet, variables};

fn refusal(changes: &[(&str, &str)]) -> String {
    Settings::from_variables(own(), &variables(changes)).unwrap_err().to_string()
}

#[test]
fn every_missing_variable_is_named_at_once() {
    let missing = |options| Settings::from_variables(options, &Variables::default()).unwrap_err().to_string();
    let always = "CLUSTER_NAME, AZURE_SUBSCRIPTION_ID, AZURE_NODE_RESOURCE_GROUP";
    assert_eq!(missing(Options::default()), format!("{always} must be set, as for Karpenter"));
    assert_eq!(missing(own()), format!("{always}, LOCATION, VNET_SUBNET_ID must be set, as for Karpenter"));
}

#[test]
fn beside_karpenter_the_class_variables_are_optional() {
    let beside = Settings::from_variables(Options::default(), &variables(&[("VNET_SUBNET_ID", "")])).unwrap();
    assert!(beside.classes.is_none());
}

#[test]
fn the_older_name_of_the_subscription_counts_second() {
    let subscription = |changes| settings(changes).node_group.subscription().to_owned();
    assert_eq!(subscription(&[("ARM_SUBSCRIPTION_ID", "old")]), "sub");
    assert_eq!(subscription(&[("ARM_SUBSCRIPTION_ID", "old"), ("AZURE_SUBSCRIPTION_ID", "")]), "old");
}

#[test]
fn identities_are_hashed_as_written_and_assigned_tidily() {
    let (a, b) = (identity("a"), identity("b"));
    let settings = settings(&[("NODE_IDENTITIES", &format!("{a}, {b},"))]);
    assert_eq!(settings.hashed_identities, [a.clone(), format!(" {b}"), String::new()].into());
    assert_eq!(settings.identities, [a, b].map(|id| id.parse().unwrap()).into());
}

#[test]
fn additional_tags_are_trimmed_and_split_at_the_first_equals_sign() {
    let tags = settings(&[("ADDITIONAL_TAGS", " a = b=c ,,d/e=")]).additional_tags;
    assert_eq!(tags, [("a".into(), "b=c".into()), ("d/e".into(), String::new())].into());
}

#[test]
fn a_bad_value_names_its_variable_and_the_cause() {
    for (variable, value, cause) in [
        ("NODE_IDENTITIES", "logs", "must start with /subscriptions/"),
        ("NODE_IDENTITIES", "/subscriptions/s/resourceGroups/g", "is not a Microsoft.ManagedIdentity"),
        ("ADDITIONAL_TAGS", "a=b,c", "write \"c\" as name=value"),
        ("ADDITIONAL_TAGS", "a?=b", "cannot contain"),
        ("ADDITIONAL_TAGS", "a=1,A=2", "ignores letter case"),
        ("AZURE_NODE_RESOURCE_GROUP", "a/b", "slash"),
        ("AZURE_SUBSCRIPTION_ID", "..", "only dots"),
        ("AKS_MACHINES_POOL_NAME", "a/b", "slash"),
        ("VNET_SUBNET_ID", "default", "must start with /subscriptions/"),
        ("NODE_OSDISK_DISKENCRYPTIONSET_ID", &identity("a"), "diskEncryptionSets"),
        ("USE_SIG", "yes", "true or false"),
    ] {
        let refusal = refusal(&[(variable, value)]);
        assert!(refusal.contains(variable) && refusal.contains(cause), "{refusal}");
    }
    assert!(refusal(&[("USE_SIG", "true")]).starts_with("SIG_SUBSCRIPTION_ID must be set"));
}

proptest! {
    #![proptest_config(odd::config(256))]

    #[test]
    fn any_value_is_taken_or_refused_in_one_short_line(
        variable in prop::sample::select(&[
            "NODE_IDENTITIES", "ADDITIONAL_TAGS", "VNET_SUBNET_ID", "AZURE_NODE_RESOURCE_GROUP", "USE_SIG",
            "AZURE_SUBSCRIPTION_ID", "AKS_MACHINES_POOL_NAME", "NODE_OSDISK_DISKENCRYPTIONSET_ID",
        ]),
        value in odd::text(&[&identity("a"), &subnet("g", "n", "s"), "a=b,c/d=e", "nodes"]),
    ) {
        match Settings::from_variables(own(), &variables(&[(variable, &value)])) {
            Ok(settings) => prop_assert_eq!(settings.node_group.as_str().matches('/').count(), 4),
            Err(error) => prop_assert!(odd::is_presentable(&error.to_string()) && error.to_string().contains(variable)),
        }
    }
}
