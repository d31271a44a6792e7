//! An add-on as kubeadm writes it, from the host's own kubeadm and from the new one.

use std::path::Path;

use anyhow::{Context, Result};
use refit_protocol::{Addon, Binary, REFIT_MANAGER, Version, edited_fields};
use serde_json::{Value, json};

use super::{image, objects};
use crate::host::command::Command;
use crate::host::kubectl::{Kubectl, patiently};
use crate::host::{manifests, version};
use crate::kubeadm::NO_ADDRESS;
use crate::kubelet::Kubelet;
use crate::log;
use crate::state::State;

/// It is empty if kubeadm cannot say, as on a host with no default route.
pub struct Stock {
    /// The new objects stand in where the host has no older kubeadm, so that what was removed stays so.
    old: Vec<Value>,
    is_old_known: bool,
    new: Vec<Value>,
}

impl Stock {
    pub fn print(state: &State, addon: Addon, target: &Version) -> Result<Self> {
        let printed = |kubeadm: &Path, version: &Version| {
            print(kubeadm, addon, version)
                .inspect_err(|error| log(format_args!("{error:#}")))
                .unwrap_or_default()
        };
        // In the single restart, the host has its new kubeadm before the add-ons move.
        let saved = state.backup().join(Binary::Kubeadm.to_string());
        let installed = Kubelet::inspect()?.binaries()?.remove(&Binary::Kubeadm);
        let old = installed.into_iter().chain([saved]).find_map(|kubeadm| {
            let version = version::of_binary(Binary::Kubeadm, &kubeadm).ok()??;
            version.is_older_than(target).then(|| printed(&kubeadm, &version))
        });
        let (old, new) = (old.filter(|old| !old.is_empty()), printed(&state.staged(Binary::Kubeadm), target));
        Ok(Self { is_old_known: old.is_some(), old: old.unwrap_or_else(|| new.clone()), new })
    }

    /// The edits that neither the workload's nor the ConfigMap's `managedFields` show.
    pub fn differences(&self, kubectl: &Kubectl, addon: Addon, workload: &Value) -> Result<Vec<String>> {
        let is_workload = |object: &&Value| objects::kind(object) == objects::kind(workload);
        let equals = |stock| {
            objects::as_stored(kubectl, stock)
                .is_ok_and(|stock| essence(addon, &stock) == essence(addon, workload))
        };
        let mut edits = Vec::new();
        if !self.old.iter().chain(&self.new).filter(is_workload).any(equals) {
            edits.push(format!("its {} differs from kubeadm's", objects::kind(workload)));
        }
        for object in self.new.iter().filter(|object| !is_workload(object)) {
            let live = patiently(|| objects::find(kubectl, object))?;
            let name = format!("{} {}", objects::kind(object), objects::name(object));
            if live.is_null() && self.old_one(object).is_some() {
                edits.push(format!("no {name}"));
            } else if edited_fields(&live).is_some_and(|fields| !fields.is_empty()) {
                edits.push(name);
            }
        }
        Ok(edits)
    }

    /// Adds the accounts, roles, bindings and rules that are new in the release. It takes none away. May warn.
    pub fn grant_rights(&self, kubectl: &Kubectl, addon: Addon) -> Result<Option<String>> {
        let is_right =
            |object: &&Value| objects::kind(object).contains("Role") || object["kind"] == "ServiceAccount";
        let mut lacking = Vec::new();
        for new in self.new.iter().filter(is_right) {
            let (live, old) = (objects::find(kubectl, new)?, self.old_one(new));
            if live.is_null() && old.is_none() {
                objects::create(kubectl, new)?;
            } else if let Some(role) = with_new_rules(&live, old, new) {
                objects::replace(kubectl, &role, REFIT_MANAGER)?;
            } else if !self.is_old_known && (live.is_null() || with_new_rules(&live, None, new).is_some()) {
                lacking.push(format!("{} {}", objects::kind(new), objects::name(new)));
            }
        }
        let command = format!("`kubeadm init phase addon {} --print-manifest`", addon.name());
        Ok(if self.new.is_empty() {
            Some(format!("{command} fails here, so {addon} got none of the rights that the release may add"))
        } else {
            let lacking = Some(lacking.join(", ")).filter(|names| !names.is_empty());
            lacking.map(|names| {
                format!(
                    "{addon} lacks rights that {command} shows, in {names}; add those that you did not remove"
                )
            })
        })
    }

    fn old_one(&self, new: &Value) -> Option<&Value> {
        self.old.iter().find(|old| objects::path(old) == objects::path(new))
    }
}

/// The image that the new kubeadm gives the add-on under the `cluster`'s configuration.
pub fn image(state: &State, cluster: &Value, addon: Addon, target: &Version) -> Result<String> {
    let version = &cluster["apiVersion"];
    let documents = [
        json!({
            "apiVersion": version,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": target,
            "imageRepository": cluster["imageRepository"],
            "dns": cluster["dns"],
        }),
        json!({
            "apiVersion": version,
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": NO_ADDRESS},
            "nodeRegistration": {"criSocket": Kubelet::inspect()?.runtime_endpoint()},
        }),
    ];
    let listed = Command::new(state.staged(Binary::Kubeadm))
        .args(["config", "images", "list", "--config=/dev/stdin"])
        .input(&documents.map(|document| document.to_string()).join("\n---\n"))?
        .stdout()?;
    let found = listed.lines().find(|line| image::repository(line).rsplit('/').next() == Some(addon.name()));
    found.map(str::to_owned).with_context(|| format!("kubeadm names no image for {addon}"))
}

/// Before v1.32 this takes no configuration, so images and addresses are kubeadm's defaults.
fn print(kubeadm: &Path, addon: Addon, version: &Version) -> Result<Vec<Value>> {
    let address = (addon == Addon::KubeProxy).then(|| format!("--apiserver-advertise-address={NO_ADDRESS}"));
    let printed = Command::new(kubeadm)
        .args(["init", "phase", "addon", addon.name(), "--print-manifest"])
        .arg(format!("--kubernetes-version={version}"))
        .args(address)
        .envs(manifests::proxy_variables())
        .stdout()?;
    serde_saphyr::from_multiple(&printed).with_context(|| format!("cannot understand kubeadm's {addon}"))
}

/// A workload's `spec`, without what an upgrade or a restart changes and what kubeadm keeps.
fn essence(addon: Addon, workload: &Value) -> Value {
    let mut spec = image::with(addon, workload, "")["spec"].take();
    for (parent, field) in
        [("", "replicas"), ("/template/metadata/annotations", "kubectl.kubernetes.io/restartedAt")]
    {
        spec.pointer_mut(parent).and_then(Value::as_object_mut).map(|fields| fields.remove(field));
    }
    if let Some(metadata) = spec.pointer_mut("/template/metadata").and_then(Value::as_object_mut) {
        metadata.retain(|_, value| !value.is_null() && *value != json!({}));
    }
    spec
}

/// A rule of the `old` role that the `live` one lacks was taken away on purpose.
fn with_new_rules(live: &Value, old: Option<&Value>, new: &Value) -> Option<Value> {
    let rules = |role: &Value| role["rules"].as_array().cloned().unwrap_or_default();
    let (own, former) = (rules(live), old.map(rules).unwrap_or_default());
    let added: Vec<_> =
        rules(new).into_iter().filter(|rule| !own.contains(rule) && !former.contains(rule)).collect();
    (live.is_object() && !added.is_empty()).then(|| {
        let mut role = live.clone();
        role["rules"] = [own, added].concat().into();
        role
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_gains_only_what_the_release_adds() {
        let role = |names: &[&str]| json!({"rules": names.iter().map(|it| json!({"resources": [it]})).collect::<Vec<_>>()});
        let (old, new) = (role(&["pods", "endpoints"]), role(&["pods", "endpoints", "endpointslices"]));
        let upgraded = role(&["nodes", "pods", "endpointslices"]);
        assert_eq!(with_new_rules(&role(&["nodes", "pods"]), Some(&old), &new), Some(upgraded.clone()));
        assert_eq!(with_new_rules(&upgraded, Some(&old), &new), None);
        assert_eq!(with_new_rules(&Value::Null, Some(&old), &new), None);
    }

    #[test]
    fn a_removed_limit_differs_and_a_restart_does_not() {
        let workload = |replicas: u32, metadata: Value, container: Value| {
            let template = json!({"metadata": metadata, "spec": {"containers": [container]}});
            essence(Addon::CoreDns, &json!({"spec": {"replicas": replicas, "template": template}}))
        };
        let limited = |image| json!({"image": image, "resources": {"limits": {"memory": "170Mi"}}});
        let stock = workload(2, json!({"creationTimestamp": null}), limited("dns:1"));
        let restarted = json!({"annotations": {"kubectl.kubernetes.io/restartedAt": "today"}});
        assert_eq!(workload(5, restarted, limited("mirror/dns:2")), stock);
        assert_ne!(workload(2, json!({}), json!({"image": "dns:1", "resources": {}})), stock);
    }
}
