//! Upgrades kube-proxy and CoreDNS without losing their edits.
//!
//! kubeadm replaces an add-on's objects whole, so it gets only an add-on that is still as it wrote it.
//! For an edited one the agent moves what the release needs, once the last control plane is upgraded.

mod corefile;
mod image;
mod objects;
mod placeholder;
mod stock;

use anyhow::{Context, Result};
use refit_protocol::releases::Change;
use refit_protocol::{Addon, AddonPlan, Fate, KEPT_EDIT_MANAGER, REFIT_MANAGER, Request, Version, releases};
use serde_json::Value;

use image::Move;
use stock::Stock;

use crate::failure::Failure;
use crate::host::image_store::ImageStore;
use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl, patiently};
use crate::host::{files, manifests};
use crate::kubelet::Kubelet;
use crate::stage::{Check, Findings};
use crate::state::State;
use crate::{kubeadm, log};

/// kubeadm judges the Corefile even when it will not touch CoreDNS.
const COREDNS_CHECKS: [&str; 2] = ["CoreDNSUnsupportedPlugins", "CoreDNSMigration"];

/// With this gate, an older kubeadm upgrades the add-ons whatever it is told.
const EAGER_GATE: &str = "UpgradeAddonsBeforeControlPlane";

/// Rehearses the add-ons' upgrade. Returns the request, skipping those that get no new image.
pub fn check(state: &State, cluster: &Value, request: &Request, findings: &mut Findings) -> Result<Request> {
    let addons = Addons::new(state, cluster, request);
    let found = findings.unless_failed(Check::Addons, addons.read()).unwrap_or_default();
    if needs_placeholder(&found, request) {
        findings.add(Check::Addons, why_beyond_sparing(cluster, &request.target));
        findings.add_error(Check::Addons, placeholder::rehearse(&addons.kubectl));
    }
    let kubelet = Kubelet::inspect()?;
    let store = ImageStore { endpoint: kubelet.runtime_endpoint() };
    for addon in found.iter().filter(|addon| matches!(addon.plan.fate, Fate::Edited { .. })) {
        if addon.has_hidden_edits {
            findings.note(addon.plan.to_string());
        }
        if let Some(note) = addons.unused_patch(addon)? {
            findings.note(note);
        }
        match findings.unless_failed(Check::Addons, addons.change_of(addon)) {
            Some(Move::Own(image)) => {
                let (name, phase) = (addon.plan.name, addon.plan.name.phase());
                let pulled = store.ensure(&image).with_context(|| {
                    format!(
                        "{name} has an image repository of its own, and the node cannot pull {image}; push it \
                         there, load it on the node, or pass --kubeadm-skip-phases {phase}"
                    )
                });
                findings.add_error(Check::ImagePull, pulled);
            }
            Some(Move::Refused(why)) => findings.note(why),
            _ => {}
        }
    }
    Ok(skipping(found.iter().map(|addon| &addon.plan).filter(|plan| !plan.fate.gets_new_image()), request))
}

/// Gives `run_kubeadm` a request that spares every add-on but an unedited one, then upgrades the edited
/// ones. Every control plane does this, since any may turn out to be the last. Returns the warnings of both.
pub fn around_kubeadm(
    state: &State,
    request: &Request,
    run_kubeadm: impl FnOnce(&Request) -> Result<Vec<String>, Failure>,
) -> Result<Vec<String>, Failure> {
    let kubectl = Kubectl::staged(state, ADMIN_KUBECONFIG);
    let Some((found, cluster)) = survey(state, request)? else { return run_kubeadm(request) };
    for addon in &found {
        log(&addon.plan);
    }

    let spared = sparing(&found, request);
    let has_placeholder = needs_placeholder(&found, request);
    // An interrupted run may have left one, which `create` replaces.
    patiently(
        || if has_placeholder { placeholder::create(&kubectl) } else { placeholder::remove(&kubectl) },
    )?;
    let ran = run_kubeadm(&spared);
    let removed = if has_placeholder { patiently(|| placeholder::remove(&kubectl)) } else { Ok(()) };
    let mut warnings = match (ran, removed) {
        (Ok(warnings), removed) => removed.map(|()| warnings)?,
        (Err(failure), Ok(())) => return Err(failure),
        (Err(failure), Err(_)) => return Err(failure.and(placeholder::LEFT_BEHIND)),
    };

    let addons = Addons::new(state, &cluster, request);
    if addons.is_last_control_plane()? {
        // Unedited ones too: kubeadm passes over them while any API server's image differs from this one's.
        for name in found.iter().filter(|addon| addon.plan.fate.gets_new_image()).map(|addon| addon.plan.name)
        {
            let upgraded = patiently(|| addons.upgrade(name));
            warnings.extend(upgraded.with_context(|| format!("cannot upgrade {name}"))?);
        }
    }
    Ok(warnings)
}

/// The request as [`around_kubeadm`] would give it to kubeadm.
pub fn spared(state: &State, request: &Request) -> Result<Request> {
    Ok(survey(state, request)?.map_or_else(|| request.clone(), |(found, _)| sparing(&found, request)))
}

/// The add-ons and the ClusterConfiguration. `None` if they cannot be read, and the user accepts that.
fn survey(state: &State, request: &Request) -> Result<Option<(Vec<Found>, Value)>> {
    let read = kubeadm::cluster_configuration(&Kubectl::staged(state, ADMIN_KUBECONFIG))
        .and_then(|cluster| Ok((Addons::new(state, &cluster, request).read()?, cluster)));
    match read {
        Err(_) if Check::Addons.is_ignored(&request.ignore_preflight_errors) => Ok(None),
        read => read.map(Some),
    }
}

fn sparing(found: &[Found], request: &Request) -> Request {
    skipping(found.iter().map(|addon| &addon.plan).filter(|plan| plan.fate != Fate::Upgraded), request)
}

struct Addons<'a> {
    state: &'a State,
    kubectl: Kubectl,
    /// kubeadm's ClusterConfiguration.
    cluster: &'a Value,
    request: &'a Request,
}

struct Found {
    plan: AddonPlan,
    workload: Value,
    config_map: Value,
    /// Whether the plan, which has no kubeadm to ask, took it for unedited.
    has_hidden_edits: bool,
}

impl<'a> Addons<'a> {
    fn new(state: &'a State, cluster: &'a Value, request: &'a Request) -> Self {
        Self { state, kubectl: Kubectl::staged(state, ADMIN_KUBECONFIG), cluster, request }
    }

    fn read(&self) -> Result<Vec<Found>> {
        let compared = |addon: Addon| {
            let mut found = patiently(|| self.find(addon)).with_context(|| format!("cannot read {addon}"))?;
            if found.plan.fate == Fate::Upgraded {
                let stock = Stock::print(self.state, addon, &self.request.target)?;
                let mut edits = stock.differences(&self.kubectl, addon, &found.workload)?;
                // kubeadm may know no migration for a pinned version, and then fails its own check.
                if addon == Addon::CoreDns && self.cluster["dns"]["imageTag"].is_string() {
                    edits.push("dns.imageTag in kubeadm-config".to_owned());
                }
                if has_own_image(&found, &self.kubeadms_image(addon)?)? {
                    edits.push("its image".to_owned());
                }
                found.has_hidden_edits = !edits.is_empty();
                found.plan.fate = Fate::with_edits(edits);
            }
            Ok(found)
        };
        Addon::ALL.into_iter().map(compared).collect()
    }

    fn find(&self, addon: Addon) -> Result<Found> {
        let [workloads, config_maps] = addon.list_paths().map(|path| self.kubectl.get(&path));
        let (workloads, config_maps) = (workloads?, config_maps?);
        Ok(Found {
            plan: addon.plan([&workloads, &config_maps], self.cluster, &self.request.kubeadm.skip_phases),
            workload: objects::only_item(&workloads),
            config_map: objects::only_item(&config_maps),
            has_hidden_edits: false,
        })
    }

    fn kubeadms_image(&self, addon: Addon) -> Result<String> {
        stock::image(self.state, self.cluster, addon, &self.request.target)
    }

    fn change_of(&self, found: &Found) -> Result<Move> {
        let addon = found.plan.name;
        let kubeadms = self.kubeadms_image(addon)?;
        let live = image::of(addon, &found.workload);
        let change = image::next(addon, live, &kubeadms, has_own_image(found, &kubeadms)?);
        Ok(match (change.image(), corefile::migrated(addon, live, &found.config_map)) {
            (Some(_), Err(why)) => Move::Refused(why.to_string()),
            _ => change,
        })
    }

    fn unused_patch(&self, found: &Found) -> Result<Option<String>> {
        let (Addon::CoreDns, Some(folder)) = (found.plan.name, &self.request.kubeadm.patches) else {
            return Ok(None);
        };
        let is_for_coredns = |path: &std::path::PathBuf| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("corednsdeployment"))
        };
        let patch = files::within(folder.as_ref())?.into_iter().find(is_for_coredns);
        Ok(patch.map(|path| {
            format!(
                "CoreDNS keeps its present Deployment, so {} is not applied; use `kubectl patch`",
                path.display()
            )
        }))
    }

    fn is_last_control_plane(&self) -> Result<bool> {
        let Request { node, target, .. } = self.request;
        Ok(self.kubectl.api_servers()?.iter().all(|(name, runs)| name == node || !runs.is_older_than(target)))
    }

    /// Rights come first, and the image last, so that this can be cut short and run again. May warn.
    fn upgrade(&self, addon: Addon) -> Result<Option<String>> {
        let found = self.find(addon)?;
        if !found.plan.fate.gets_new_image() {
            return Ok(None);
        }
        let (image, manager) = match self.change_of(&found)? {
            Move::None => return Ok(None),
            Move::Refused(why) => return Ok(Some(why)),
            Move::Kubeadms(image) => (image, REFIT_MANAGER),
            Move::Own(image) => (image, KEPT_EDIT_MANAGER),
        };
        let warning =
            Stock::print(self.state, addon, &self.request.target)?.grant_rights(&self.kubectl, addon)?;
        if let Some(migrated) =
            corefile::migrated(addon, image::of(addon, &found.workload), &found.config_map)?
        {
            objects::replace(&self.kubectl, &migrated, KEPT_EDIT_MANAGER)?;
        }
        log(format_args!("moving {addon} to {image}"));
        objects::replace(&self.kubectl, &image::with(addon, &found.workload, &image), manager)?;
        Ok(warning)
    }
}

/// An image that one of kubeadm's patches has set is kubeadm's by its `managedFields`.
fn has_own_image(Found { plan, workload, .. }: &Found, kubeadms: &str) -> Result<bool> {
    if plan.name.has_own_image(workload) {
        return Ok(true);
    }
    let api_server = manifests::read(manifests::API_SERVER)?;
    Ok(image::is_foreign(image::of(plan.name, workload), kubeadms, manifests::image(&api_server)))
}

fn why_beyond_sparing(cluster: &Value, target: &Version) -> Option<String> {
    if !Change::KubeadmUpgradesAddonsLast.applies_to(target) {
        return Some(format!(
            "kubeadm {target} cannot be kept from overwriting kube-proxy and CoreDNS; save them, ignore this \
             check, and apply them again afterwards"
        ));
    }
    (cluster["featureGates"][EAGER_GATE] == true)
        .then(|| format!("{EAGER_GATE} makes kubeadm overwrite the add-ons; remove it from kubeadm-config"))
}

/// Without its ConfigMap, an add-on is spared by every kubeadm.
fn needs_placeholder(found: &[Found], request: &Request) -> bool {
    let is_at_risk = |addon: &Found| addon.plan.fate != Fate::Upgraded && !addon.config_map.is_null();
    !releases::can_skip_addons(&request.target) && found.iter().any(is_at_risk)
}

/// The request, with what makes kubeadm pass over these add-ons.
fn skipping<'a>(plans: impl Iterator<Item = &'a AddonPlan>, request: &Request) -> Request {
    fn include(list: &mut Vec<String>, name: &str) {
        if !list.iter().any(|listed| listed == name) {
            list.push(name.to_owned());
        }
    }
    let mut request = request.clone();
    for plan in plans {
        include(&mut request.kubeadm.skip_phases, plan.name.phase());
        if plan.name == Addon::CoreDns {
            for check in COREDNS_CHECKS {
                include(&mut request.ignore_preflight_errors, check);
            }
        }
    }
    request
}

#[cfg(test)]
mod tests {
    use refit_protocol::Step;
    use serde_json::json;

    use super::*;
    use crate::journal::tests::request;

    #[test]
    fn a_spared_coredns_is_neither_upgraded_nor_judged() {
        let plans = [AddonPlan { name: Addon::CoreDns, fate: Fate::Owned { owner: "Helm".into() } }];
        let spared = skipping(plans.iter(), &request("a", Step::ControlPlane));
        assert_eq!(spared.kubeadm.skip_phases, ["addon/coredns"]);
        assert_eq!(spared.ignore_preflight_errors, COREDNS_CHECKS);
        assert_eq!(skipping(plans.iter(), &spared), spared);
    }

    #[test]
    fn a_kubeadm_without_phases_is_held_back_from_whatever_has_a_config_map() {
        let needs = |minor, fate, config_map| {
            let plan = AddonPlan { name: Addon::KubeProxy, fate };
            let found = Found { plan, workload: Value::Null, config_map, has_hidden_edits: false };
            needs_placeholder(
                &[found],
                &Request { target: Version::new(1, minor, 0), ..request("a", Step::Stage) },
            )
        };
        assert!(needs(31, Fate::Absent, json!({})) && needs(31, Fate::Idle, json!({})));
        assert!(!needs(31, Fate::Absent, Value::Null) && !needs(31, Fate::Upgraded, json!({})));
        assert!(!needs(32, Fate::Absent, json!({})));
    }

    #[test]
    fn a_kubeadm_that_nothing_holds_back_is_named() {
        let problem = |cluster, minor| why_beyond_sparing(&cluster, &Version::new(1, minor, 0));
        assert_eq!(problem(json!({}), 28), None);
        assert!(problem(json!({}), 27).unwrap().contains("cannot be kept from overwriting"));
        assert!(problem(json!({"featureGates": {EAGER_GATE: true}}), 30).unwrap().starts_with(EAGER_GATE));
    }
}
