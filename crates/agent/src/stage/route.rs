//! The other releases of a node's route: those that a worker skips, and those that come later.

use anyhow::{Context, Result};
use refit_protocol::{Binary, LaterRelease, Request, Role, Step, Version};

use super::check::{Check, Findings};
use super::rehearsal::Horizon;
use super::supply::Supply;
use super::{preflight, runtime};
use crate::host::files;
use crate::kubelet::Kubelet;
use crate::staged::PassingKubeadm;
use crate::state::State;

/// Stages the kubeadm of each minor version that a worker skips.
pub fn passing(
    state: &State,
    request: &Request,
    supply: &Supply<'_>,
    findings: &mut Findings,
) -> Result<Vec<PassingKubeadm>> {
    let mut passing = Vec::new();
    for version in &request.via {
        let (own, request) = (state.passing(version), for_release(request, version)?);
        let digests = supply.fetch(&own, &request, &[Binary::Kubeadm])?;
        preflight::binaries(&own, &request, &[Binary::Kubeadm], findings)?;
        passing
            .extend(digests.into_values().map(|sha256| PassingKubeadm { version: version.clone(), sha256 }));
    }
    Ok(passing)
}

/// Checks the host against the programs of each later release, and pulls their images.
pub fn look_ahead(
    state: &State,
    request: &Request,
    kubelet: &Kubelet,
    supply: &Supply<'_>,
    findings: &mut Findings,
) -> Result<()> {
    for version in &request.later {
        let later = Request { step: Step::Check, via: Vec::new(), ..for_release(request, version)? };
        let own = state.passing(version);
        let mut found = Findings::ignoring(&request.ignore_preflight_errors);
        supply.fetch(&own, &later, &Binary::ALL)?;
        preflight::binaries(&own, &later, &Binary::ALL, &mut found)?;
        if !found.block() {
            preflight::settings(&own, &later, kubelet, Horizon::Later, &mut found)?;
            // A runtime that the request names comes with the node's last kubelet.
            if request.host.containerd.is_none() {
                found.add(Check::ContainerRuntime, crate::runtime::crio_problem(kubelet, version));
                runtime::check_support(&own, &later, kubelet, &mut found);
            }
        }
        files::remove(&own.root)?;
        if request.role != Role::Worker {
            let images = std::mem::take(&mut found.images);
            findings.later.push(LaterRelease { version: version.clone(), images });
        }
        findings.include(found, version);
    }
    Ok(())
}

fn for_release(request: &Request, version: &Version) -> Result<Request> {
    request.for_release(version).with_context(|| {
        format!(
            "{} holds only {}, and the route needs {version} too; use a mirror",
            request.source, request.target
        )
    })
}
