//! Finds what a host needs besides a new version, and fetches it.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;

use anyhow::Result;
use refit_protocol::{Binary, Component, Maintenance, Reboot, Request, Role};

use super::check::{Check, Findings};
use super::rehearsal::Horizon;
use super::supply::Supply;
use super::{Staged, etcd, packages, preflight, room, runtime};
use crate::host::{files, version};
use crate::kubelet::Kubelet;
use crate::network::Route;
use crate::staged::Extras;
use crate::state::State;
use crate::{os_updates, reboot};

/// The reboot, and the OS updates. Returns those, if there are any.
pub fn of_system(
    state: &State,
    request: &Request,
    kubelet: &Kubelet,
    findings: &mut Findings,
) -> Option<os_updates::Staged> {
    findings.due.reboot = match request.maintenance.reboot {
        Some(Reboot::IfRequired) => {
            findings.unless_failed(Check::Reboot, reboot::is_required()) == Some(true)
        }
        asked => asked.is_some(),
    };
    let found = os_updates::find(state, request, kubelet, request.maintenance.os_updates?);
    let found = findings.unless_failed(Check::OsUpdates, found)?;
    let doubt = |cause| {
        format!("a repository cannot be read, so updates may be missed: {cause}; repair or remove it")
    };
    findings.add(Check::OsUpdates, found.doubt.map(doubt));
    for reason in found.held_back {
        findings.note(reason);
    }
    found.staged.describe(&mut findings.due);
    (findings.due.os_updates > 0).then_some(found.staged)
}

/// The runtime, the configuration and the certificates of a host whose version stays.
pub(super) fn of_kubernetes(
    state: &State,
    request: &Request,
    kubelet: &Kubelet,
    findings: &mut Findings,
) -> Result<Staged> {
    let route = Route::of(&request.host.network)?;
    files::create_private_folder(&state.staging())?;
    let programs = runtime::fetch(state, request, None, &route, findings)?;
    let changes = |component: &Component| programs.iter().any(|it| it.component == *component);
    findings.due.runtime =
        Component::ALL.into_iter().filter(changes).map(|it| it.name().to_owned()).collect();
    if !programs.is_empty() {
        runtime::check_support(state, request, kubelet, findings);
    }

    let Maintenance { sync_config, renew_certificates, .. } = request.maintenance;
    let is_control_plane = request.role != Role::Worker;
    let needs_kubeadm = sync_config || (is_control_plane && renew_certificates.is_some());
    let mut binaries = BTreeMap::new();
    if needs_kubeadm || !programs.is_empty() {
        binaries = borrow_binaries(state, request, kubelet, &route, findings)?;
        preflight::settings(state, request, kubelet, Horizon::Now, findings)?;
    } else if is_control_plane && !findings.due.is_nothing() {
        etcd::check(request, None, findings);
    }
    if !findings.due.restarts_components() {
        return Ok(Staged::default());
    }
    room::check(state, request, &kubelet.binaries()?, false, findings);
    files::remove(&state.scratch())?;
    let extras = Extras { programs, due: findings.due.clone(), ..Extras::default() };
    Ok(Staged { binaries, extras, os_updates: None })
}

/// Stages links to the host's own binaries. Only one that is missing, or a kubeadm of another release, is fetched.
fn borrow_binaries(
    state: &State,
    request: &Request,
    kubelet: &Kubelet,
    route: &Route,
    findings: &mut Findings,
) -> Result<BTreeMap<Binary, String>> {
    let mut own = kubelet.binaries()?;
    let owners = packages::choose(request, &own, &mut Findings::ignoring(&[]))?;
    own.retain(|&binary, path| {
        binary != Binary::Kubeadm
            || matches!(version::of_binary(binary, path), Ok(Some(found)) if found.is_same_release(&request.target))
    });
    let lacking: Vec<_> = Binary::ALL.into_iter().filter(|binary| !own.contains_key(binary)).collect();
    let mut digests = BTreeMap::new();
    if !lacking.is_empty() {
        digests = Supply { owners: owners.as_ref(), image: None, route }.fetch(state, request, &lacking)?;
        preflight::binaries(state, request, &lacking, findings)?;
    }
    for (binary, path) in own {
        symlink(&path, state.staged(binary))?;
        digests.insert(binary, files::sha256(&path)?);
    }
    Ok(digests)
}
