//! Tries the upgrade out with the staged binaries, against the cluster's configuration and its etcd.

use std::path::Path;

use anyhow::{Context, Result};
use refit_protocol::{Binary, Request, Role, Scope, Step, releases};
use serde_json::Value;

use super::check::{Check, Findings};
use super::forecast::{Forecast, Pods, skips};
use super::{at_once, certificates, component_flags, edits, etcd, images};
use crate::host::image_store::ImageStore;
use crate::host::manifests;
use crate::kubelet::{KUBEADM_CONFIG, Kubelet};
use crate::state::State;
use crate::{addons, kubeadm};

const OF_KUBELET_CONFIG: &[Check] = &[Check::KubeletEdits];
const OF_WORKER: &[Check] = &[Check::KubeletEdits, Check::ImagePull];
const OF_MANIFESTS: &[Check] =
    &[Check::ManifestEdits, Check::ImagePull, Check::ControlPlaneFlags, Check::EtcdVersion];

/// The phases whose skipping spares a host's files, and so the search for edits in them.
const WRITING_PHASES: [&str; 2] = ["control-plane", "kubelet-config"];

/// When the host will take the release that is tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Horizon {
    Now,
    /// At a later stage. By then its edits have been dealt with, and etcd has moved on.
    Later,
}

/// Goes on past a finding wherever it can, so that one run names all that is wrong.
/// Returns the kubelet's configuration, if kubeadm has yet to write it.
pub fn run(
    state: &State,
    request: &Request,
    kubelet: &Kubelet,
    horizon: Horizon,
    findings: &mut Findings,
) -> Result<Option<Value>> {
    let is_control_plane = request.role != Role::Worker;
    if is_control_plane && request.step == Step::Apply {
        // kubeadm is done, but a new kubelet restarts the static pods once more.
        etcd::check(request, None, findings);
        return Ok(None);
    }
    let mut request = request.clone();
    if is_control_plane {
        let new_kubeadm = state.staged(Binary::Kubeadm);
        if horizon == Horizon::Now {
            findings.add_all(Check::Certificates, certificates::expired(&new_kubeadm, &request.target));
        }
        if !request.kubeadm.skip_phases.is_empty() {
            drop_unheeded_skips(&mut request, &kubeadm::phases(&new_kubeadm, "apply")?, findings);
        }
    }
    let request = &request;

    let (mut coming_etcd, mut next_kubelet) = (None, None);
    let at_stake: &[Check] =
        if is_control_plane { &[OF_KUBELET_CONFIG, OF_MANIFESTS].concat() } else { OF_WORKER };
    let forecast =
        findings.needed_by(at_stake, Check::KubeadmConfig, Forecast::read(state, request, kubelet));
    if let Some(forecast) = forecast.filter(|forecast| !is_too_early(forecast, horizon)) {
        let rehearsal = Rehearsal { state, request, kubelet, horizon, forecast };
        if is_control_plane && request.scope == Scope::Etcd && horizon == Horizon::Now {
            coming_etcd = rehearsal.etcd_alone(findings)?;
        } else {
            next_kubelet = rehearsal.kubelet_config(findings);
            if is_control_plane {
                coming_etcd = rehearsal.control_plane(findings)?;
            } else if request.step != Step::Apply {
                findings.add_error(
                    Check::ImagePull,
                    images::pull(&rehearsal.forecast, &rehearsal.store(), request),
                );
            }
        }
    }
    match horizon {
        Horizon::Now if is_control_plane => etcd::check(request, coming_etcd.as_deref(), findings),
        Horizon::Now => {}
        Horizon::Later => etcd::check_ahead(request, coming_etcd.as_deref(), findings),
    }
    Ok(next_kubelet)
}

/// The same for a host whose version stays, which is asked only about the request's goals. Notes what is due, and
/// returns the kubelet's configuration if that is.
pub fn of_maintenance(
    state: &State,
    request: &Request,
    kubelet: &Kubelet,
    findings: &mut Findings,
) -> Result<Option<Value>> {
    let (goals, is_control_plane) = (request.maintenance, request.role != Role::Worker);
    if let Some(days) = goals.renew_certificates.filter(|_| is_control_plane) {
        let found = certificates::find_due(&state.staged(Binary::Kubeadm), &request.target, days, findings);
        findings.add_error(Check::Certificates, found);
    }
    let (mut coming_etcd, mut next_kubelet) = (None, None);
    if (goals.sync_config || findings.due.restarts_static_pods())
        && let Some(forecast) =
            findings.unless_failed(Check::KubeadmConfig, Forecast::read(state, request, kubelet))
    {
        let rehearsal = Rehearsal { state, request, kubelet, horizon: Horizon::Now, forecast };
        let mut next = Pods::new();
        if goals.sync_config {
            next_kubelet = rehearsal.kubelet_config(findings);
            findings.due.kubelet_settings =
                next_kubelet.as_ref().map_or(Ok(Vec::new()), edits::changes_to_kubelet)?;
        }
        if goals.sync_config && is_control_plane {
            (next, coming_etcd) = rehearsal.static_pod_settings(findings)?;
        }
        let obstacle = findings
            .due
            .restarts_static_pods()
            .then(|| at_once::obstacle(&rehearsal.forecast, kubelet, &next));
        let problem = |reason| format!("Refit cannot restart the static pods here, since {reason}");
        findings.add(Check::StaticPods, obstacle.flatten().map(problem));
    }
    if is_control_plane && (request.step == Step::ControlPlane || !findings.due.is_nothing()) {
        etcd::check(request, coming_etcd.as_deref(), findings);
    }
    Ok(next_kubelet.filter(|_| !findings.due.kubelet_settings.is_empty()))
}

/// Whether the configuration is still in a form that this kubeadm no longer reads. A release on the way
/// stores it anew, and the host is checked again just before it changes.
fn is_too_early(forecast: &Forecast<'_>, horizon: Horizon) -> bool {
    let request = forecast.request;
    let is_ahead = horizon == Horizon::Later || (!request.via.is_empty() && request.step != Step::Apply);
    is_ahead
        && kubeadm::stored_release(&forecast.cluster)
            .is_some_and(|stored| !releases::reads_cluster_configuration(&request.target, &stored))
}

/// Before v1.32 `upgrade apply` has no phases, and any control plane may turn out to be the one that runs it.
fn drop_unheeded_skips(request: &mut Request, phases_of_apply: &[String], findings: &mut Findings) {
    let is_unheeded =
        |phase: &mut String| WRITING_PHASES.contains(&&**phase) && !phases_of_apply.contains(phase);
    for phase in request.kubeadm.skip_phases.extract_if(.., is_unheeded) {
        findings.note(format!("kubeadm {} cannot skip {phase} on the first control plane", request.target));
    }
}

/// Those that a patch or a kept edit gives the components, in place of the `listed` ones.
fn patched_images(next: &Pods, listed: &[String]) -> Vec<String> {
    let images = next.values().map(|pod| manifests::image(pod).to_owned());
    images.filter(|image| !listed.contains(image)).collect()
}

/// kubeadm pulls only its own list, so it cannot stand in for crictl.
fn pull_patched(image: &str, store: &ImageStore<'_>) -> Result<()> {
    if store.has(image) {
        return Ok(());
    }
    store.pull(image).context("it has no crictl").flatten().with_context(|| {
        format!(
            "the upgrade needs {image}, which the node cannot pull; push it there, or load it on the node"
        )
    })
}

struct Rehearsal<'a> {
    state: &'a State,
    request: &'a Request,
    kubelet: &'a Kubelet,
    horizon: Horizon,
    forecast: Forecast<'a>,
}

impl Rehearsal<'_> {
    fn kubelet_config(&self, findings: &mut Findings) -> Option<Value> {
        let Self { state, request, kubelet, forecast, .. } = self;
        if skips(request, "kubelet-config") || kubelet.command_line.value("config") != Some(KUBEADM_CONFIG) {
            return None;
        }
        let shared = kubeadm::kubelet_configuration(&forecast.kubectl);
        let shared = findings.needed_by(OF_KUBELET_CONFIG, Check::KubeadmConfig, shared)?;
        let mut next =
            self.patched(|patches| forecast.next_kubelet(&shared, patches), OF_KUBELET_CONFIG, findings)?;
        self.review(Check::KubeletEdits, findings, |found| {
            edits::in_kubelet_config(state, forecast, &shared, &mut next, found)
        });
        Some(next)
    }

    /// Returns the image that etcd will get, if any.
    fn control_plane(&self, findings: &mut Findings) -> Result<Option<String>> {
        let Self { state, request, kubelet, forecast, .. } = self;
        let spared = addons::check(state, &forecast.cluster, request, findings)?;

        let Some(mut next) = self.patched(|patches| forecast.next_pods(patches), OF_MANIFESTS, findings)
        else {
            return Ok(None);
        };
        findings.images = images::of_control_plane(forecast, &spared);
        self.review(Check::ManifestEdits, findings, |found| {
            edits::in_manifests(state, forecast, kubelet, &mut next, found)
        });
        findings.slow_way = at_once::obstacle(forecast, kubelet, &next);
        let mut own = patched_images(&next, &findings.images);
        let mut coming_etcd = next.get(manifests::ETCD).map(|pod| manifests::image(pod).to_owned());
        if let Some(written) = coming_etcd.clone() {
            if self.horizon == Horizon::Later {
                own.extend(at_once::floor_image(forecast, &written));
            } else if findings.slow_way.is_none() {
                coming_etcd = at_once::etcd_image(forecast, &written)?;
                own.extend(coming_etcd.clone().filter(|image| *image != written));
            }
        }
        let store = self.store();
        findings.add_error(Check::ImagePull, images::pull(forecast, &store, &spared));
        for image in own {
            findings.add_error(Check::ImagePull, pull_patched(&image, &store));
            findings.images.push(image);
        }
        component_flags::check(&next, &store, &state.staged(Binary::Kubelet), &request.target, findings)?;
        Ok(coming_etcd)
    }

    /// Returns the pods that change, and the image that etcd will get, if it gets another.
    fn static_pod_settings(&self, findings: &mut Findings) -> Result<(Pods, Option<String>)> {
        let Self { state, request, kubelet, forecast, .. } = self;
        let Some(mut next) = self.patched(|patches| forecast.next_pods(patches), OF_MANIFESTS, findings)
        else {
            return Ok((Pods::new(), None));
        };
        self.review(Check::ManifestEdits, findings, |found| {
            edits::in_manifests(state, forecast, kubelet, &mut next, found)
        });
        if let Some(etcd) = next.get_mut(manifests::ETCD)
            && let Some(image) = at_once::etcd_image(forecast, manifests::image(etcd))?
            && let Some(written) = etcd.pointer_mut("/spec/containers/0/image")
        {
            *written = image.into();
        }
        let live = forecast.respelt_pods()?;
        next.retain(|component, pod| {
            let changes = edits::changes_to_manifest(component, &live[component], pod);
            findings.due.control_plane_settings.extend_from_slice(&changes);
            !changes.is_empty()
        });
        let store = self.store();
        for pod in next.values() {
            findings.add_error(Check::ImagePull, pull_patched(manifests::image(pod), &store));
        }
        component_flags::check(&next, &store, &state.staged(Binary::Kubelet), &request.target, findings)?;
        let etcd = next.get(manifests::ETCD).map(manifests::image);
        let etcd = etcd.filter(|image| *image != manifests::image(&live[manifests::ETCD])).map(str::to_owned);
        Ok((next, etcd))
    }

    /// Returns the image that etcd will get, if any.
    fn etcd_alone(&self, findings: &mut Findings) -> Result<Option<String>> {
        let obstacle = at_once::obstacle(&self.forecast, self.kubelet, &Pods::new());
        findings.add(Check::EtcdVersion, obstacle.as_deref().map(at_once::no_way_for_etcd));
        let coming =
            at_once::etcd_image(&self.forecast, manifests::image(&manifests::read(manifests::ETCD)?))?;
        if let Some(image) = &coming {
            findings.add_error(Check::ImagePull, pull_patched(image, &self.store()));
            findings.images.push(image.clone());
        }
        Ok(coming)
    }

    /// For a later release the search for edits only serves to put the kept ones into what is tried.
    fn review(
        &self,
        check: Check,
        findings: &mut Findings,
        search: impl FnOnce(&mut Findings) -> Result<()>,
    ) {
        if self.horizon == Horizon::Now {
            let searched = search(findings);
            findings.add_error(check, searched);
        } else if self.request.kubeadm.keep_edits || edits::are_any_kept() {
            search(&mut Findings::ignoring(&[])).ok();
        }
    }

    /// What kubeadm writes with the user's patches. If it fails, a run without them tells which is to blame.
    fn patched<T>(
        &self,
        write: impl Fn(Option<&Path>) -> Result<T>,
        at_stake: &[Check],
        findings: &mut Findings,
    ) -> Option<T> {
        let patches = self.request.kubeadm.patches.as_deref();
        let written = write(patches.map(Path::new));
        match patches {
            Some(folder) if written.is_err() && write(None).is_ok() => {
                let written =
                    written.with_context(|| format!("a patch in {folder} does not apply; correct it"));
                findings.needed_by(at_stake, Check::KubeadmPatches, written)
            }
            _ => {
                let written =
                    written.context("the new kubeadm refuses the cluster's configuration; correct it");
                findings.needed_by(at_stake, Check::KubeadmConfig, written)
            }
        }
    }

    fn store(&self) -> ImageStore<'_> {
        ImageStore { endpoint: self.kubelet.runtime_endpoint() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::tests::request;

    #[test]
    fn a_kept_repositorys_image_is_needed_too() {
        let pod = |image| serde_json::json!({"spec": {"containers": [{"image": image}]}});
        let next = Pods::from([("etcd", pod("stock.test/etcd:3")), ("kube-scheduler", pod("own.test/s:v1"))]);
        let listed = ["stock.test/etcd:3", "stock.test/s:v1"].map(String::from);
        assert_eq!(patched_images(&next, &listed), ["own.test/s:v1"]);
    }

    #[test]
    fn a_skip_that_kubeadm_would_not_heed_turns_no_check_off() {
        let asked = ["control-plane", "kubelet-config", "addon/coredns"].map(String::from);
        let heeded = |phases_of_apply: &[String]| {
            let (mut request, mut findings) = (request("a", Step::Stage), Findings::ignoring(&[]));
            request.kubeadm.skip_phases = asked.to_vec();
            drop_unheeded_skips(&mut request, phases_of_apply, &mut findings);
            (request.kubeadm.skip_phases, findings.passed(String::new()).log)
        };
        assert_eq!(heeded(&asked), (asked.to_vec(), vec![]));
        let (skipped, notes) = heeded(&[]);
        assert_eq!(skipped, ["addon/coredns"]);
        assert_eq!(notes[1], "kubeadm v1.34.3 cannot skip kubelet-config on the first control plane");
    }
}
