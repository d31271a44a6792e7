//! Recording an upgrade on Cluster API's objects, so that it sees nothing left to roll out.
//!
//! Whatever is recorded counts as applied from then on. So the same rules say what must be refused.

use std::collections::BTreeSet;

use refit_cluster_api::{Machine, MachineSet, names as capi};
use refit_runtime::Cached;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::EksAnywhereState;
use super::names::{RECORDED, Role};
use super::target::Target;
use super::views::Bootstrap;
use crate::json::{contains, differences, merge_patch};
use crate::observe::management::{Group, LOCAL_MODE, version_of};
use crate::observe::{Kind, Write};
use refit_runtime::Kind as _;
use refit_runtime::Wait;

const CLUSTER_CONFIGURATION: &str = "controlplane.cluster.x-k8s.io/kubeadm-cluster-configuration";
const ETCD_TAG: &str = "clusterConfiguration.etcd.local.imageTag";
const KUBE_VIP: &str = "/etc/kubernetes/manifests/kube-vip.yaml";

/// A KubeadmControlPlane defaults [`LOCAL_MODE`] for these minor versions, and would miss it for ever.
const LOCAL_MODE_MINORS: std::ops::RangeInclusive<u64> = 31..=35;

/// The parts of a KubeadmConfig that may differ from its control plane's.
const HARMLESS: [&str; 13] = [
    // Refit applies these.
    "clusterConfiguration.kubernetesVersion",
    ETCD_TAG,
    "clusterConfiguration.featureGates.ControlPlaneKubeletLocalMode",
    // The KubeadmControlPlane applies this.
    "clusterConfiguration.dns",
    // Cluster API fills these in for each machine.
    "clusterConfiguration.clusterName",
    "clusterConfiguration.controlPlaneEndpoint",
    "clusterConfiguration.networking",
    "initConfiguration.bootstrapTokens",
    "joinConfiguration.controlPlane",
    "joinConfiguration.discovery",
    // These matter only while a machine boots, and conversion from v1beta1 adds them.
    "initConfiguration.timeouts",
    "joinConfiguration.timeouts",
    // Compared apart.
    "files",
];

/// What some releases of Cluster API write and others leave out.
const DEFAULTS: [(&str, &str); 3] = [
    ("format", "cloud-config"),
    ("initConfiguration.nodeRegistration.imagePullPolicy", "IfNotPresent"),
    ("joinConfiguration.nodeRegistration.imagePullPolicy", "IfNotPresent"),
];

pub fn is_recorded(target: &Target<'_>, machine: &Machine) -> bool {
    version_of(machine).as_ref() == Some(&target.version)
        && (target.group.role == Role::Workers || machine.meta.annotation(RECORDED) == Some(&digest(target)))
}

/// Whether Cluster API's own view of the group has reached the target.
pub fn has_landed(target: &Target<'_>, eks: &EksAnywhereState) -> bool {
    match target.group.role {
        Role::Workers => set_has_landed(target.group, &target.spec, eks),
        Role::ControlPlane => {
            let reported =
                eks.control_planes.get(&target.group.id.key).and_then(|it| it.status.version.as_ref());
            reported
                .and_then(|version| version.parse().ok())
                .is_some_and(|it| target.version.is_same_release(&it))
        }
    }
}

/// Whether unpausing the deployment would replace no machine.
///
/// Cluster API decides from caches, and a reconcile that began before the write-back can even undo it. So its
/// controllers must first show that they have seen it, if they have ever shown anything.
pub fn set_has_landed(group: Group<'_>, spec: &Value, eks: &EksAnywhereState) -> bool {
    newest_set(group, eks).is_none_or(|set| {
        let seen = set.observed_generation == set.meta.generation
            && set.meta.annotation(capi::REVISION) == group.meta.annotation(capi::REVISION);
        contains(&set.machine_spec, spec) && (seen || set.observed_generation.is_none())
    })
}

/// While a paused deployment's template matches no set, Cluster API v1.14 empties its revision.
fn newest_set<'a>(group: Group<'a>, eks: &'a EksAnywhereState) -> Option<&'a Cached<MachineSet>> {
    let owned =
        eks.sets.in_namespace(&group.id.key.namespace).filter(|set| set.meta.is_owned_by(&group.id.uid));
    owned.max_by_key(|set| {
        let revision = set.meta.annotation(capi::REVISION);
        (
            revision == group.meta.annotation(capi::REVISION),
            revision.and_then(|text| text.parse::<u64>().ok()),
        )
    })
}

fn outdated_set<'a>(
    group: Group<'a>,
    spec: &Value,
    eks: &'a EksAnywhereState,
) -> Option<&'a Cached<MachineSet>> {
    newest_set(group, eks).filter(|set| !contains(&set.machine_spec, spec))
}

pub fn machine_set(target: &Target<'_>, eks: &EksAnywhereState) -> Option<Write> {
    let set = outdated_set(target.group, &target.spec, eks)?;
    let patch = json!({"spec": {"template": {"spec": merge_patch(&set.machine_spec, &target.spec)}}});
    Some(Kind::MachineSet.patch(&set.id, "record the new template on", patch))
}

/// The Machine is written last, since it is the record that the rest was.
pub fn machine(
    target: &Target<'_>,
    machine: &Cached<Machine>,
    eks: &EksAnywhereState,
) -> Result<Vec<Write>, Wait> {
    let mut effects = Vec::new();
    let mut patch = json!({"spec": {"version": target.version_text}});
    if target.group.role == Role::ControlPlane {
        let template = &target.spec["machineTemplate"];
        let template = template["spec"]["infrastructureRef"]["name"]
            .as_str()
            .or(template["infrastructureRef"]["name"].as_str());
        if let (Some(_), Some(template)) = (&machine.infrastructure, template) {
            let annotations = json!({capi::CLONED_FROM_NAME: template});
            effects.push(Kind::InfrastructureMachine.annotate(
                &machine.id,
                "record the template of",
                &annotations,
            ));
        }
        let wanted = kubeadm_config(target);
        if let Some(config) = config_of(machine, eks)? {
            let patch =
                json!({"spec": merge_patch(&config.spec, &for_machine(wanted.clone(), &config.spec))});
            effects.push(Kind::KubeadmConfig.patch(&config.id, "record the new spec on", patch));
        }
        let configuration = wanted["clusterConfiguration"].to_string();
        patch["metadata"] =
            json!({"annotations": {CLUSTER_CONFIGURATION: configuration, RECORDED: digest(target)}});
    }
    effects.push(Kind::Machine.patch(&machine.id, "record the upgrade of", patch));
    Ok(effects)
}

/// The fields of the target that Refit would not bring to the hosts. A new infrastructure template
/// is allowed: it is for machines yet to be made.
pub fn unappliable(
    target: &Target<'_>,
    machines: &[&Cached<Machine>],
    eks: &EksAnywhereState,
) -> Result<BTreeSet<String>, Wait> {
    let mut changes = BTreeSet::new();
    if let Some(set) = outdated_set(target.group, &target.spec, eks) {
        let (old, new) = (&set.machine_spec, &target.spec);
        if old["failureDomain"] != new["failureDomain"] {
            changes.insert("failureDomain".into());
        }
        if !differences(&old["bootstrap"], &new["bootstrap"]).is_empty() {
            let template = |spec: &Value| {
                eks.templates.get(&set.id.key.beside(spec["bootstrap"]["configRef"]["name"].as_str()?))
            };
            match template(old).zip(template(new)) {
                Some((old, new)) => {
                    let paths = differences(&old.spec["template"]["spec"], &new.spec["template"]["spec"]);
                    changes.extend(paths.iter().map(|path| format!("the KubeadmConfigTemplate's {path}")));
                }
                None => drop(changes.insert("bootstrap".into())),
            }
        }
    }
    if target.group.role == Role::ControlPlane {
        for machine in machines.iter().filter(|machine| !is_recorded(target, machine)) {
            let Some(config) = config_of(machine, eks)? else { continue };
            let paths = config_changes(&kubeadm_config(target), &config.spec, machine);
            changes.extend(paths.iter().map(|path| format!("kubeadmConfigSpec.{path}")));
        }
    }
    Ok(changes)
}

pub const VENDORS_BUILD: &str = "the vendor's build";

/// What differs on this machine that only comes with an upgrade of its node.
pub fn needs_a_new_release(
    target: &Target<'_>,
    machine: &Cached<Machine>,
    eks: &EksAnywhereState,
) -> Result<Option<&'static str>, Wait> {
    if version_of(machine).is_some_and(|had| had != target.version && had.is_same_release(&target.version)) {
        return Ok(Some(VENDORS_BUILD));
    }
    if target.group.role == Role::Workers || is_recorded(target, machine) {
        return Ok(None);
    }
    let had = config_of(machine, eks)?
        .map(|config| &config.spec["clusterConfiguration"])
        .filter(|it| !it.is_null());
    if had.is_some_and(|had| had["etcd"]["local"]["imageTag"].as_str() != etcd_version(&target.spec)) {
        return Ok(Some("etcd's tag"));
    }
    Ok(new_kube_vip(&target.spec, machine, eks)?.map(|_| "kube-vip"))
}

fn config_changes(wanted: &Value, config: &Value, machine: &Machine) -> Vec<String> {
    let mut has = config.clone();
    let wanted = for_machine(wanted.clone(), config);
    // Under v1beta1, a machine that joined has its ClusterConfiguration only in an annotation.
    if let Some(has) = has.as_object_mut().filter(|_| config["clusterConfiguration"].is_null()) {
        let noted =
            machine.meta.annotation(CLUSTER_CONFIGURATION).and_then(|text| serde_json::from_str(text).ok());
        has.insert(
            "clusterConfiguration".into(),
            noted.unwrap_or_else(|| wanted["clusterConfiguration"].clone()),
        );
    }
    let is_harmless = |path: &String| {
        let default = DEFAULTS.iter().find(|(field, _)| field == path).map(|(_, default)| *default);
        let pointer = format!("/{}", path.replace('.', "/"));
        let defaulted = default.is_some()
            && [&has, &wanted]
                .iter()
                .all(|spec| spec.pointer(&pointer).is_none_or(|it| it.as_str() == default));
        defaulted || HARMLESS.iter().any(|field| path == field || path.starts_with(&format!("{field}.")))
    };
    let mut paths: Vec<_> =
        differences(&has, &wanted).into_iter().filter(|path| !is_harmless(path)).collect();
    // kubeadm would go on with the tag in the cluster's kubeadm-config, which Refit sets and never removes.
    let is_pinned = |spec: &Value| etcd_tag(spec).is_some_and(|tag| !tag.is_empty());
    paths.extend((is_pinned(&has) && !is_pinned(&wanted)).then(|| format!("{ETCD_TAG} to none")));
    // Refit can replace kube-vip's manifest, but neither add nor remove it.
    let files = |spec: &Value| {
        let files = spec["files"].as_array().into_iter().flatten();
        files
            .map(|file| if inline_kube_vip(file).is_some() { Value::Null } else { file.clone() })
            .collect::<Vec<_>>()
    };
    paths.extend((files(&has) != files(&wanted)).then(|| "files".into()));
    paths
}

/// kube-vip's manifest in a control plane's spec, if the machine has another.
pub fn new_kube_vip(
    spec: &Value,
    machine: &Cached<Machine>,
    eks: &EksAnywhereState,
) -> Result<Option<String>, Wait> {
    let manifest =
        |config: &Value| config["files"].as_array()?.iter().find_map(inline_kube_vip).map(str::to_owned);
    let had = config_of(machine, eks)?.and_then(|config| manifest(&config.spec));
    Ok(manifest(&spec["kubeadmConfigSpec"]).filter(|wanted| had.is_some_and(|had| had != *wanted)))
}

pub fn etcd_version(spec: &Value) -> Option<&str> {
    etcd_tag(&spec["kubeadmConfigSpec"])
}

fn etcd_tag(config: &Value) -> Option<&str> {
    config["clusterConfiguration"]["etcd"]["local"]["imageTag"].as_str()
}

fn inline_kube_vip(file: &Value) -> Option<&str> {
    file["content"].as_str().filter(|_| file["path"] == KUBE_VIP && file["encoding"].is_null())
}

fn config_of<'a>(
    machine: &Cached<Machine>,
    eks: &'a EksAnywhereState,
) -> Result<Option<&'a Cached<Bootstrap>>, Wait> {
    let Some(reference) = machine.bootstrap.as_ref().filter(|it| it.kind == "KubeadmConfig") else {
        return Ok(None);
    };
    let config = eks.configs.as_ref()?.get(&machine.id.key.beside(&reference.name));
    Ok(Some(
        config.ok_or_else(|| Wait::transient(format!("waiting for the KubeadmConfig {}", reference.name)))?,
    ))
}

/// The control plane's `kubeadmConfigSpec`, as it will compare it.
fn kubeadm_config(target: &Target<'_>) -> Value {
    let mut config = json!({});
    if LOCAL_MODE_MINORS.contains(&target.version.minor()) {
        config = json!({"clusterConfiguration": {"featureGates": {LOCAL_MODE: true}}});
    }
    if target.spec["kubeadmConfigSpec"].is_object() {
        json_patch::merge(&mut config, &target.spec["kubeadmConfigSpec"]);
    }
    config
}

/// A machine either began the cluster or joined it, and the other section stays as it is.
fn for_machine(mut wanted: Value, config: &Value) -> Value {
    let join = &config["joinConfiguration"];
    let is_unused = |section: &str| {
        let mut set =
            differences(&config[section], &Value::Null).into_iter().map(|path| format!("{section}.{path}"));
        set.all(|path| path.contains(".timeouts.") || DEFAULTS.iter().any(|(field, _)| *field == path))
    };
    let joined = join["controlPlane"].is_object()
        || (is_unused("initConfiguration") && !is_unused("joinConfiguration"));
    let unused = if joined { "initConfiguration" } else { "joinConfiguration" };
    json_patch::merge(&mut wanted, &json!({unused: null}));
    json_patch::merge(&mut wanted, &json!({unused: config[unused]}));
    // A KubeadmControlPlane knows a machine that joined by the first of these.
    for field in ["controlPlane", "discovery"] {
        if joined && wanted["joinConfiguration"][field].is_null() && !join[field].is_null() {
            json_patch::merge(&mut wanted, &json!({"joinConfiguration": {field: join[field]}}));
        }
    }
    wanted
}

fn digest(target: &Target<'_>) -> String {
    let recorded =
        json!([target.version_text, target.spec["kubeadmConfigSpec"], target.spec["machineTemplate"]]);
    hex::encode(&Sha256::digest(recorded.to_string())[..8])
}
