use serde_json::{Value, json};

use super::world::{SET, World};
use crate::scale_sets::names::{CHILD_KIND, POOL_KIND};

const OWN_TAG: &str = "sigs.k8s.io_cluster-api-provider-azure_cluster_c";

#[test]
fn another_clusters_scale_set_is_neither_changed_nor_deleted() {
    let mut world = World::running(0);
    world.set["tags"] = json!({"sigs.k8s.io_cluster-api-provider-azure_cluster_other": "owned"});
    assert_eq!(world.write(), None);
    assert!(world.complaint().contains("belongs to the cluster other"));
    world.mark_deleted(POOL_KIND, "p");
    assert_eq!((world.write(), &world.pool()["metadata"]["finalizers"]), (None, &json!([])));
}

#[test]
fn a_scale_set_that_no_cluster_made_is_taken_only_once_it_is_tagged() {
    let beside_a_namesake = || {
        let (mut world, theirs) = (World::new(0), World::running(2));
        (world.set, world.vms) = (theirs.set, theirs.vms);
        world.set["tags"] = Value::Null;
        assert_eq!(world.step(), ["create Secret ns/p-azure-json"]);
        assert!(world.complaint().contains(&format!("without the tag {OWN_TAG}=owned")));
        world
    };
    let mut world = beside_a_namesake();
    world.mark_deleted(POOL_KIND, "p");
    assert_eq!((world.write(), &world.pool()["metadata"]["finalizers"]), (None, &json!([])));

    let mut world = beside_a_namesake();
    world.set["tags"] = json!({OWN_TAG: "owned"});
    assert!(world.step().contains(&"create AzureMachinePoolMachine ns/p-0".to_owned()));
}

#[test]
fn a_scale_set_that_loses_its_tags_stays_the_pools() {
    let mut world = World::running(1);
    world.set["tags"] = Value::Null;
    assert_eq!(world.step(), ["update the tags"]);
}

#[test]
fn of_two_pools_that_lead_to_one_scale_set_the_older_keeps_it() {
    let created = |day| json!({"creationTimestamp": format!("2026-01-0{day}T00:00:00Z")});
    for (day, is_ours) in [(1, false), (3, true)] {
        let mut world = World::running(1);
        world.edit_pool(json!({"metadata": created(2)}));
        let spec = json!({"providerID": format!("azure://{SET}")});
        world.edit(POOL_KIND, "twin", json!({"metadata": created(day), "spec": spec}));
        world.mark_deleted(CHILD_KIND, "p-0");
        assert_eq!(world.write().is_some(), is_ours, "the VM");
        assert_eq!(world.complaint().contains("belongs to the pool twin"), !is_ours);
        world.mark_deleted(POOL_KIND, "p");
        assert_eq!(world.write().is_some(), is_ours, "the scale set");
    }
}

#[test]
fn an_edit_that_leads_to_another_scale_set_changes_nothing() {
    let mut world = World::running(1);
    let spec = world.pool()["spec"].clone();
    world.edit("AzureCluster", "c", json!({"spec": {"resourceGroup": "other"}}));
    world.mark_deleted(CHILD_KIND, "p-0");
    assert_eq!((world.step(), &world.pool()["spec"]), (Vec::new(), &spec));
    assert!(world.complaint().starts_with(&format!("the pool's machines are in {SET}")));
    world.set = Value::Null;
    assert_eq!(world.step(), [""; 0], "no second scale set is made");
    world.mark_deleted(POOL_KIND, "p");
    assert_eq!(world.step(), [""; 0], "the first is not abandoned");
    assert!(world.complaint().contains("undo the change"));
}
