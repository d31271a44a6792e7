//! Whether Cluster API will call the hooks, and keep its machines.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use refit_runtime::Cached;
use refit_upgrade::words::some_of;
use serde::Deserialize;
use serde_json::Value;

use super::{Verdict, or_ok};
use crate::args::Controllers;
use crate::doctor::Finding;
use crate::doctor::facts::{Facts, Object};
use crate::extension::leads_to_refit;

/// Each manager's label, its name, and the gates that it needs.
const GATES: [(&str, &str, &[&str]); 2] = [
    ("cluster-api", "core", &["InPlaceUpdates", "RuntimeSDK"]),
    ("control-plane-kubeadm", "KubeadmControlPlane", &["InPlaceUpdates"]),
];

/// Without Cluster API the trigger idles, which the check of CRDs says.
fn applies(facts: &Facts) -> Result<bool, &str> {
    Ok(facts.runs(Controllers::ClusterApi) && facts.crds.get()?.contains_key("machines.cluster.x-k8s.io"))
}

pub fn gates(facts: &Facts) -> Verdict<'_> {
    if !applies(facts)? {
        return Ok(Vec::new());
    }
    let mut findings = Vec::new();
    for (provider, name, gates) in GATES {
        let managers = facts.provider(provider)?;
        if managers.is_empty() && (provider == "cluster-api" || !facts.control_planes.get()?.is_empty()) {
            let message =
                format!("Cluster API's {name} manager is no Deployment here, so its gates cannot be seen");
            findings.push(Finding::warning(message, format!("make sure that it has {}", some_of(gates))));
        }
        for manager in managers {
            let off: Vec<_> = gates.iter().filter(|gate| manager.gate(gate) != Some(true)).collect();
            if !off.is_empty() {
                let on = off.iter().map(|gate| format!("{gate}=true")).collect::<Vec<_>>().join(",");
                findings.push(Finding::failure(
                    format!("{} lacks {}, so it replaces machines", manager.key, some_of(off)),
                    format!("put {on} in its --feature-gates, with `{}`", manager.kubectl("edit")),
                ));
            }
        }
    }
    Ok(or_ok(findings, "Cluster API's managers have the gates for updates in place"))
}

pub fn rollouts(facts: &Facts) -> Verdict<'_> {
    if !applies(facts)? {
        return Ok(Vec::new());
    }
    let (deployments, planes) = (facts.machine_deployments.get()?, facts.control_planes.get()?);
    let mut findings = Vec::new();
    let mut warn = |objects: &[Cached<Object>], holds: &dyn Fn(&Object) -> bool, message: &str, fix: &str| {
        let names = some_of(objects.iter().filter(|it| holds(it)).map(|it| it.id.key.to_string()));
        findings.extend((!names.is_empty()).then(|| Finding::warning(format!("{message}: {names}"), fix)));
    };
    let on_delete = |it: &Object| strategy(it)["type"] == "OnDelete";
    let surges = |it: &Object| {
        let surge = &strategy(it)["rollingUpdate"]["maxSurge"];
        !on_delete(it) && *surge != 0 && *surge != "0%" && *surge != "0"
    };
    let is_small = |it: &Object| it.spec["replicas"].as_i64().unwrap_or(1) < 3;
    let rolling = "set the strategy to RollingUpdate, with maxSurge 0 and maxUnavailable 1 or more";
    warn(
        deployments,
        &on_delete,
        "MachineDeployments with the strategy OnDelete are never updated in place",
        rolling,
    );
    warn(
        deployments,
        &surges,
        "MachineDeployments that may surge can replace machines at each change",
        rolling,
    );
    warn(
        planes,
        &is_small,
        "KubeadmControlPlanes of under three replicas cannot do without a surge",
        "scale to 3, and set maxSurge 0",
    );
    warn(
        planes,
        &|it| surges(it) && !is_small(it),
        "KubeadmControlPlanes that surge replace one machine at each change",
        "set maxSurge 0",
    );
    Ok(or_ok(findings, "no MachineDeployment or KubeadmControlPlane surges"))
}

/// Of either kind, in v1beta2 or v1beta1.
fn strategy(object: &Object) -> &Value {
    let places = ["/rollout/strategy", "/strategy", "/rolloutStrategy"];
    places.into_iter().find_map(|place| object.spec.pointer(place)).unwrap_or(&Value::Null)
}

pub fn extension(facts: &Facts) -> Verdict<'_> {
    if !applies(facts)? {
        return Ok(Vec::new());
    }
    let (all, mut findings) = (facts.extensions.get()?, Vec::new());
    let is_own = |config: &Cached<Object>| leads_to_refit(config.name(), &config.spec, &facts.namespace);
    let own: Vec<_> = all.iter().filter(|config| is_own(config)).collect();
    let updaters: Vec<_> = all.iter().filter(|config| is_own(config) || updates_machines(config)).collect();
    if updaters.is_empty() {
        let message = "no ExtensionConfig leads to Refit, so Cluster API replaces machines";
        let finding = Finding::failure(message, "install the chart with cluster-api among its `controllers`");
        return Ok(vec![finding.only_a_warning_if(!facts.has_operator())]);
    }
    let namespaces = facts.namespaces.get()?;
    for config in &own {
        findings.extend(unreachable(config, facts.served.get()?));
        if !namespaces.iter().any(|namespace| selects(config, namespace)) {
            findings.push(Finding::failure(
                format!(
                    "the ExtensionConfig {} selects no namespace, so no hook is ever called",
                    config.name()
                ),
                "set its spec.namespaceSelector; {} selects all",
            ));
        }
    }

    let with_clusters: BTreeSet<_> = facts.clusters.get()?.iter().map(|it| &*it.id.key.namespace).collect();
    let mut uncovered = Vec::new();
    for namespace in namespaces.iter().filter(|it| with_clusters.contains(it.name())) {
        match &updaters.iter().filter(|it| selects(it, namespace)).map(|it| it.name()).collect::<Vec<_>>()[..]
        {
            [] => uncovered.push(namespace.name()),
            [_] => {}
            several => findings.push(Finding::failure(
                format!(
                    "the ExtensionConfigs {} all select {}, and Cluster API allows one",
                    some_of(several),
                    namespace.name()
                ),
                "keep one for that namespace; an instance of Refit answers for its neighbours too",
            )),
        }
    }
    if !uncovered.is_empty() {
        let message =
            format!("no ExtensionConfig selects {}, so machines there are replaced", some_of(uncovered));
        findings.push(Finding::warning(message, "widen spec.namespaceSelector, or label those namespaces"));
    }
    Ok(or_ok(findings, "one update extension serves each namespace that has a Cluster"))
}

/// `Discovered` is not withdrawn when an extension goes away, so its Service is looked at too.
fn unreachable(config: &Cached<Object>, served: &[String]) -> Option<Finding> {
    let mut conditions = config.status["conditions"].as_array().into_iter().flatten();
    let service = config.spec["clientConfig"]["service"]["name"].as_str();
    let cause = match conditions.find(|condition| condition["type"] == "Discovered") {
        _ if service.is_some_and(|name| !served.iter().any(|it| it == name)) => {
            "its Service has no ready endpoint"
        }
        None => "Cluster API has not discovered it; is the gate RuntimeSDK on?",
        Some(it) if it["status"] != "True" => it["message"].as_str().unwrap_or("discovery failed"),
        Some(_) => return None,
    };
    Some(Finding::failure(
        format!("the ExtensionConfig {} is unreachable: {cause}", config.name()),
        "start the operator and check its certificate, or delete the ExtensionConfig: until then rollouts wait, \
         and Cluster API's manager cannot restart",
    ))
}

fn updates_machines(config: &Object) -> bool {
    config.status["handlers"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|it| it["requestHook"]["hook"] == "UpdateMachine")
}

/// A missing selector selects nothing.
fn selects(config: &Object, namespace: &Object) -> bool {
    let selector = Option::<LabelSelector>::deserialize(&config.spec["namespaceSelector"]).ok().flatten();
    selector
        .and_then(|it| Selector::try_from(it).ok())
        .is_some_and(|it| it.matches(&namespace.metadata.labels))
}
