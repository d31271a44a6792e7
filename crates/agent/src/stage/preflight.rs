//! The checks that run before anything on a host changes.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use refit_protocol::{Binary, Request, Role, Scope, Step, Version};

use super::check::{Check, Findings};
use super::forecast::skips;
use super::rehearsal::{self, Horizon};
use crate::host::{architecture, files, manifests, systemd, version};
use crate::kubeadm;
use crate::kubelet::{self, Kubelet, Settings, cgroups, flags, gates, static_pods};
use crate::state::State;

/// Refit keeps kubeadm from the add-ons even where kubeadm has no such phase.
const ADDON_PHASES: [&str; 3] = ["addon", "addon/coredns", "addon/kube-proxy"];

/// Whether this is a host that the other checks can make sense of.
pub fn kind_of_host(findings: &mut Findings) {
    let problem = "the node does not run systemd, which Refit needs to restart and restore the kubelet";
    findings.add(Check::Systemd, (!systemd::is_init()).then(|| problem.to_owned()));
    if !Path::new(kubelet::KUBEADM_FLAGS).exists() {
        let problem = format!(
            "{} is missing, so kubeadm did not set this node up; upgrade it with the tool that did",
            kubelet::KUBEADM_FLAGS
        );
        findings.add(Check::KubeadmHost, [problem]);
    }
}

/// What can be known before anything is fetched.
pub fn host(request: &Request, findings: &mut Findings) -> Result<()> {
    findings.add(Check::NodeRole, role_problem(request.role, manifests::exists(manifests::API_SERVER)));
    findings.add(Check::Cgroups, cgroups::controller_problem()?);

    let missing = request.kubeadm.patches.iter().filter(|folder| !Path::new(folder).is_dir());
    let problem = |folder| format!("the patches folder {folder} is missing; it must be on every node");
    findings.add(Check::KubeadmPatches, missing.map(problem));
    Ok(())
}

/// Whether the staged binaries are what they should be.
pub fn binaries(state: &State, request: &Request, staged: &[Binary], findings: &mut Findings) -> Result<()> {
    for &binary in staged {
        let (path, mut header) = (state.staged(binary), Vec::new());
        files::open(&path)?.take(20).read_to_end(&mut header)?;
        match architecture_problem(binary, &header, &architecture::of_host()) {
            Some(problem) => findings.add(Check::Architecture, [problem]),
            None => findings.add_error(Check::BinaryVersion, has_version(binary, &path, &request.target)),
        }
    }
    Ok(())
}

/// Whether the staged binaries accept the host's settings, the request's and the cluster's.
pub fn settings(
    state: &State,
    request: &Request,
    kubelet: &Kubelet,
    horizon: Horizon,
    findings: &mut Findings,
) -> Result<()> {
    let (new_kubelet, target) = (state.staged(Binary::Kubelet), &request.target);
    if request.scope == Scope::VersionStays {
        let Some(next) = rehearsal::of_maintenance(state, request, kubelet, findings)? else { return Ok(()) };
        let files = kubelet.files.rewritten(&next)?;
        let request = &Request { target: request.from.clone(), ..request.clone() };
        next_kubelet(&new_kubelet, kubelet.settings(), kubelet.with(&files), request, findings);
        return Ok(());
    }
    findings.add(
        Check::KubeletFlags,
        flags::problems(&kubelet.command_line.flags, &new_kubelet, &request.from, target)?,
    );
    let kubeadm_is_done = request.role != Role::Worker && request.step == Step::Apply;
    if !kubeadm_is_done && !skips(request, "post-upgrade") {
        let content = files::read_if_present(Path::new(kubelet::KUBEADM_FLAGS))?.unwrap_or_default();
        findings.add(Check::KubeletFlags, flags::empty_file_problem(&content, target));
    }
    if !request.kubeadm.skip_phases.is_empty() {
        let phases = |subcommand| kubeadm::phases(&state.staged(Binary::Kubeadm), subcommand);
        let known = [phases("apply")?, phases("node")?, ADDON_PHASES.map(String::from).into()].concat();
        let unknown = request.kubeadm.skip_phases.iter().filter(|phase| !known.contains(phase));
        let problem =
            |phase| format!("kubeadm {target} has no phase {phase}; see `kubeadm upgrade apply --help`");
        findings.add(Check::KubeadmPhases, unknown.map(problem));
    }

    let rewritten = rehearsal::run(state, request, kubelet, horizon, findings)?;
    let rewritten = rewritten.map(|next| kubelet.files.rewritten(&next)).transpose()?;
    // The rehearsal may have ignored a skip that this node's kubeadm will heed.
    let may_stay = rewritten.is_none() || skips(request, "kubelet-config");
    for files in rewritten.iter().chain(may_stay.then_some(&kubelet.files)) {
        next_kubelet(&new_kubelet, kubelet.settings(), kubelet.with(files), request, findings);
    }
    Ok(())
}

/// Whether the new kubelet starts with the `next` settings, and runs the static pods that run `now`.
fn next_kubelet(
    program: &Path,
    now: Settings<'_>,
    next: Settings<'_>,
    request: &Request,
    findings: &mut Findings,
) {
    let Request { from, target, .. } = request;
    let judge = |list: &str| gates::complaint_of_kubelet(program, list);
    findings.add_all(Check::FeatureGates, gates::problems(next, &judge, target));
    if cgroups::is_v1() {
        findings.add(Check::Cgroups, cgroups::v1_problem(next, target));
    }
    // Before a minor upgrade, the gate that keeps such a pod running may just have been taken out.
    let may_run_now = from.minors_behind(target) > 0 || !static_pods::refuses_references(now, from);
    if may_run_now
        && static_pods::refuses_references(next, target)
        && let Some(path) = next.static_pod_path()
    {
        findings.add_all(Check::StaticPods, static_pods::problems(path, target));
    }
}

/// kubeadm goes by the manifest. Refit goes by the Node's label and the API server's mirror pod, and
/// only a worker may be restored.
fn role_problem(role: Role, has_manifest: bool) -> Option<String> {
    const LABEL: &str = "node-role.kubernetes.io/control-plane";
    let manifest = manifests::path(manifests::API_SERVER);
    let manifest = manifest.display();
    match (role == Role::Worker, has_manifest) {
        (true, true) => Some(format!(
            "the node has {manifest}, but neither an API server's pod nor the label {LABEL}; label it if it \
             is a control plane, or move that file away"
        )),
        (false, false) => Some(format!(
            "the node has an API server's pod or the label {LABEL}, but not {manifest}; put that file back, \
             or remove the label if it is a worker"
        )),
        _ => None,
    }
}

/// A file that is not ELF has no architecture, and is judged by whether it runs.
fn architecture_problem(binary: Binary, header: &[u8], node: &str) -> Option<String> {
    let built_for = architecture::of_program(header)?;
    (built_for != node)
        .then(|| format!("the source's {binary} is built for {built_for}, and this node is {node}"))
}

fn has_version(binary: Binary, path: &Path, target: &Version) -> Result<()> {
    let found = version::of_binary(binary, path)?;
    let found = found.with_context(|| format!("the source's {binary} does not say its version"))?;
    ensure!(found.is_same_release(target), "the source's {binary} is {found}, not {target}; check --source");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn elf(byte_order: u8, machine: [u8; 2]) -> Vec<u8> {
        [&b"\x7fELF\x02"[..], &[byte_order], &[0; 12], &machine].concat()
    }

    #[test]
    fn a_binary_must_be_for_this_machine() {
        let problem = |header: &[u8], node| architecture_problem(Binary::Kubelet, header, node);
        assert_eq!(problem(&elf(1, [62, 0]), "amd64"), None);
        assert_eq!(problem(&elf(2, [0, 22]), "s390x"), None);
        assert_eq!(
            problem(&elf(1, [183, 0]), "amd64").unwrap(),
            "the source's kubelet is built for arm64, and this node is amd64"
        );
        assert_eq!(problem(b"\x7fELF", "amd64"), None);
    }

    #[test]
    fn the_role_and_the_manifest_must_agree() {
        assert!(role_problem(Role::Worker, true).unwrap().ends_with("or move that file away"));
        assert!(role_problem(Role::ControlPlane, false).unwrap().ends_with("if it is a worker"));
        assert_eq!(role_problem(Role::Worker, false), None);
        assert_eq!(role_problem(Role::FirstControlPlane, true), None);
    }
}
