//! What Refit has put on other projects' objects, and how each is undone.
//!
//! The finalizers on CAPZ's and Karpenter's kinds stay. They are those projects' own, and keep an
//! object until its resources in Azure are gone.

use anyhow::{Result, bail};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams};
use refit_api::names::{
    CORDONED_BY, EXCLUDE_FROM_LOAD_BALANCERS, EXCLUDED_BY, KUBEADM_UNFINISHED, PROBLEM, SCALE_DOWN_DISABLED,
    SCALE_DOWN_DISABLED_BY,
};
use refit_cluster_api::names as capi;
use refit_pools::scale_sets::{MODELS, REMOVING};
use refit_upgrade::observe::Node;
use refit_upgrade::triggers::eks_anywhere::names as chain;
use serde_json::{Map, Value, json};

use super::discovery::served;
use super::ownership::refit_wrote;
use super::say;
use crate::connection::{Connection, delete};
use crate::show;

type Plan = fn(&ObjectMeta) -> Undo;

const CLUSTER_API: &str = "cluster.x-k8s.io";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

/// Children come before their parents.
const KINDS: &[(&str, &str, Plan)] = &[
    ("", "Node", node),
    (CLUSTER_API, "Machine", machine),
    (CLUSTER_API, "MachineHealthCheck", health_check),
    (CLUSTER_API, "MachineDeployment", deployment),
    ("controlplane.cluster.x-k8s.io", "KubeadmControlPlane", reported_on),
    (chain::GROUP, "NodeUpgrade", link),
    (chain::GROUP, "MachineDeploymentUpgrade", link),
    (chain::GROUP, "ControlPlaneUpgrade", link),
    (INFRASTRUCTURE, "AzureASOManagedCluster", reported_on),
    (INFRASTRUCTURE, "AzureASOManagedControlPlane", reported_on),
    (INFRASTRUCTURE, "AzureASOManagedMachinePool", reported_on),
    (INFRASTRUCTURE, "AzureMachinePool", scale_set_pool),
    ("karpenter.azure.com", "AKSNodeClass", node_class),
];

/// How often a kind is listed again because others wrote to its objects meanwhile.
const PASSES: usize = 5;

#[derive(Debug, Default, PartialEq)]
struct Undo {
    annotations: Vec<&'static str>,
    label: Option<&'static str>,
    uncordon: bool,
    /// Those that stay, if some go.
    finalizers: Option<Vec<String>>,
    delete: bool,
    /// What a person has to see to.
    warning: Option<&'static str>,
}

fn annotation<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    object.annotations.as_ref()?.get(key).map(String::as_str)
}

fn without(object: &ObjectMeta, keys: &[&'static str]) -> Undo {
    let annotations = keys.iter().copied().filter(|key| annotation(object, key).is_some()).collect();
    Undo { annotations, ..Undo::default() }
}

fn reported_on(object: &ObjectMeta) -> Undo {
    without(object, &[PROBLEM])
}

fn scale_set_pool(pool: &ObjectMeta) -> Undo {
    without(pool, &[REMOVING, MODELS])
}

fn node_class(class: &ObjectMeta) -> Undo {
    without(class, &[refit_karpenter::IMAGE_STATE])
}

fn node(node: &ObjectMeta) -> Undo {
    let mut annotations = vec![CORDONED_BY, KUBEADM_UNFINISHED, EXCLUDED_BY, SCALE_DOWN_DISABLED_BY];
    annotations.extend(annotation(node, SCALE_DOWN_DISABLED_BY).map(|_| SCALE_DOWN_DISABLED));
    Undo {
        label: annotation(node, EXCLUDED_BY).map(|_| EXCLUDE_FROM_LOAD_BALANCERS),
        uncordon: annotation(node, CORDONED_BY).is_some()
            && serde_json::from_value::<Node>(json!({"metadata": node}))
                .is_ok_and(|node| !node.is_cordoned_anew),
        ..without(node, &annotations)
    }
}

fn machine(machine: &ObjectMeta) -> Undo {
    let mut undo = without(machine, &[PROBLEM, chain::RECORDED]);
    let shields = [capi::SKIP_REMEDIATION, capi::BLOCK_MOVE];
    undo.annotations
        .extend(shields.into_iter().filter(|key| annotation(machine, key) == Some(capi::SET_BY_REFIT)));
    undo.warning = annotation(machine, capi::UPDATE_IN_PROGRESS)
        .map(|_| "waits for an update in place, and Refit will no longer answer; delete it to replace it");
    undo
}

fn health_check(check: &ObjectMeta) -> Undo {
    annotation(check, chain::PAUSED_FOR)
        .map_or_else(Undo::default, |_| without(check, &[chain::PAUSED_FOR, capi::PAUSED]))
}

fn deployment(deployment: &ObjectMeta) -> Undo {
    // One that was paused before has no mark of Refit's but the request itself.
    let request = ["f:metadata", "f:annotations", &format!("f:{}", chain::WORKERS_NEED_UPGRADE)];
    if annotation(deployment, chain::UNPAUSE).is_none() && !refit_wrote(deployment, &request) {
        return reported_on(deployment);
    }
    // `refit upgrade` made this request, so it is Refit's to withdraw.
    let warning =
        "stays paused, or Cluster API would replace its machines; restore its version, or unpause it";
    Undo {
        warning: Some(warning),
        ..without(deployment, &[PROBLEM, chain::UNPAUSE, chain::WORKERS_NEED_UPGRADE])
    }
}

/// EKS Anywhere's own reconcilers use the same finalizers, so only the record of writers tells whose one is.
fn link(object: &ObjectMeta) -> Undo {
    let is_refits =
        |name: &&String| refit_wrote(object, &["f:metadata", "f:finalizers", &format!("v:{}", json!(name))]);
    let (own, others): (Vec<_>, Vec<_>) = object.finalizers.iter().flatten().partition(is_refits);
    Undo {
        finalizers: (!own.is_empty()).then(|| others.into_iter().cloned().collect()),
        delete: refit_wrote(object, &["f:spec"]) && object.deletion_timestamp.is_none(),
        ..reported_on(object)
    }
}

impl Undo {
    /// `None` if no field changes.
    fn patch(&self, object: &ObjectMeta) -> Option<Value> {
        let annotations: Map<_, _> = self.annotations.iter().map(|&key| (key.into(), Value::Null)).collect();
        let mut patch =
            json!({"metadata": {"resourceVersion": object.resource_version, "annotations": annotations}});
        if let Some(finalizers) = &self.finalizers {
            patch["metadata"]["finalizers"] = json!(finalizers);
        }
        if let Some(label) = self.label {
            patch["metadata"]["labels"] = json!({label: null});
        }
        if self.uncordon {
            patch["spec"] = json!({"unschedulable": null});
        }
        (!annotations.is_empty() || self.finalizers.is_some()).then_some(patch)
    }
}

pub async fn remove(connection: &Connection) -> Result<()> {
    // Before the classes, whose change has Karpenter look at the window again.
    let windows = refit_karpenter::release_window(&connection.client).await;
    for key in windows.map_err(|error| connection.failure("give Karpenter its window back", &error))? {
        say(&format!("Released ConfigMap {key}"));
    }
    'kinds: for &(group, kind, plan) in KINDS {
        let Some(resource) = served(connection, group, kind).await? else { continue };
        for _ in 0..PASSES {
            match undo_all(connection, &resource, plan).await {
                Ok(()) => continue 'kinds,
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                Err(error) => return Err(connection.failure(&format!("release {}", resource.plural), &error)),
            }
        }
        bail!("something keeps changing the {}; run this again", resource.plural);
    }
    Ok(())
}

async fn undo_all(connection: &Connection, resource: &ApiResource, plan: Plan) -> kube::Result<()> {
    let all = Api::<DynamicObject>::all_with(connection.client.clone(), resource);
    for object in all.list_metadata(&ListParams::default()).await? {
        let (undo, name) = (plan(&object.metadata), object.metadata.name.as_deref().unwrap_or_default());
        let (api, title) = match &object.metadata.namespace {
            Some(namespace) => (
                Api::namespaced_with(connection.client.clone(), namespace, resource),
                format!("{} {namespace}/{name}", resource.kind),
            ),
            None => (all.clone(), format!("{} {name}", resource.kind)),
        };
        if let Some(patch) = undo.patch(&object.metadata) {
            api.patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
            say(&format!("Released {title}"));
        }
        if undo.delete {
            delete(&api, name).await?;
            say(&format!("Deleted {title}"));
        }
        if let Some(warning) = undo.warning {
            show::warning(&format!("{title} {warning}"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn annotated(annotations: &Value) -> ObjectMeta {
        serde_json::from_value(json!({"annotations": annotations})).unwrap()
    }

    #[test]
    fn a_pool_loses_only_its_record_of_removals() {
        assert_eq!(
            scale_set_pool(&annotated(&json!({REMOVING: "{}", "theirs": ""}))).annotations,
            [REMOVING]
        );
    }

    #[test]
    fn what_someone_else_set_stays() {
        let theirs = annotated(&json!({
            capi::PAUSED: "", capi::SKIP_REMEDIATION: "true", chain::WORKERS_NEED_UPGRADE: "true",
        }));
        for (_, kind, plan) in KINDS {
            assert_eq!(plan(&theirs), Undo::default(), "{kind}");
        }
    }

    #[test]
    fn a_cordon_that_someone_has_set_anew_loses_only_the_mark() {
        let mark = json!({"f:annotations": {format!("f:{CORDONED_BY}"): {}}});
        let cordon = json!({"f:unschedulable": {}});
        let both =
            |manager| json!([{"manager": manager, "fieldsV1": {"f:metadata": mark, "f:spec": cordon}}]);
        let apart = json!([{"manager": "refit", "fieldsV1": {"f:metadata": mark}}, {"manager": "kubectl", "fieldsV1": {"f:spec": cordon}}]);
        for (writers, uncordon) in
            [(both("refit"), true), (both("restored-from-a-backup"), true), (apart, false)]
        {
            let object = json!({"annotations": {CORDONED_BY: "u"}, "managedFields": writers});
            let expected = Undo { annotations: vec![CORDONED_BY], uncordon, ..Undo::default() };
            assert_eq!(node(&serde_json::from_value(object).unwrap()), expected, "{writers}");
        }
    }

    #[test]
    fn a_cordon_goes_with_its_mark_in_one_conditional_write() {
        let object =
            ObjectMeta { resource_version: Some("7".into()), ..annotated(&json!({CORDONED_BY: "u"})) };
        let metadata = json!({"resourceVersion": "7", "annotations": {CORDONED_BY: null}});
        assert_eq!(
            node(&object).patch(&object),
            Some(json!({"metadata": metadata, "spec": {"unschedulable": null}}))
        );
    }

    #[test]
    fn a_deployment_is_never_unpaused() {
        let object = annotated(&json!({chain::UNPAUSE: "true"}));
        let undo = deployment(&object);
        assert!(undo.patch(&object).unwrap()["spec"].is_null());
        assert!(undo.warning.unwrap().starts_with("stays paused"));
    }

    #[test]
    fn a_finalizer_goes_only_if_refit_wrote_it() {
        let written_by = |manager: &str| {
            let fields = json!({"f:metadata": {"f:finalizers": {"v:\"a/b\"": {}}}});
            let entry = json!({"manager": manager, "fieldsV1": fields});
            link(
                &serde_json::from_value(json!({"finalizers": ["a/b", "c/d"], "managedFields": [entry]}))
                    .unwrap(),
            )
        };
        assert_eq!(
            written_by(refit_runtime::FIELD_MANAGER),
            Undo { finalizers: Some(vec!["c/d".into()]), ..Undo::default() }
        );
        assert_eq!(written_by("manager"), Undo::default());
    }
}
