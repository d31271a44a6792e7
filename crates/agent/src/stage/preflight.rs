//! The checks that run before anything on a host changes.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use refit_protocol::{Binary, Request, Role, Version};

use super::check::{Check, Findings};
use super::rehearsal;
use crate::host::command::Command;
use crate::host::{architecture, files, manifests, systemd, version};
use crate::kubeadm;
use crate::kubelet::{self, Kubelet, removals};
use crate::state::State;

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
pub fn host(request: &Request, kubelet: &Kubelet, findings: &mut Findings) -> Result<()> {
    findings.add(Check::NodeRole, role_problem(request.role, manifests::exists(manifests::API_SERVER)));

    let controllers = files::read_if_present(Path::new("/sys/fs/cgroup/cgroup.controllers"))?;
    let problem =
        cgroup_problem(controllers.as_deref(), kubelet.accepts_cgroup_v1_explicitly(), &request.target);
    findings.add(Check::Cgroups, problem);

    let missing = request.kubeadm.patches.iter().filter(|folder| !Path::new(folder).is_dir());
    let problem = |folder| format!("the patches folder {folder} is missing; it must be on every node");
    findings.add(Check::KubeadmPatches, missing.map(problem));
    Ok(())
}

/// Whether the staged binaries are what they should be.
pub fn binaries(state: &State, request: &Request, findings: &mut Findings) -> Result<()> {
    for binary in Binary::ALL {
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
pub fn settings(state: &State, request: &Request, kubelet: &Kubelet, findings: &mut Findings) -> Result<()> {
    let (new_kubelet, target) = (state.staged(Binary::Kubelet), &request.target);
    let help = Command::new(&new_kubelet).arg("--help").output()?.stdout;
    for flag in removals::unknown_flags(&kubelet.command_line.flags, &help, target) {
        let problem = format!("kubelet {target} does not know --{}; remove it from {}", flag.name, flag.file);
        findings.add(Check::KubeletFlags, [problem]);
    }
    if !request.kubeadm.skip_phases.is_empty() {
        let phases = |subcommand| kubeadm::phases(&state.staged(Binary::Kubeadm), subcommand);
        let known = [phases("apply")?, phases("node")?].concat();
        let unknown = request.kubeadm.skip_phases.iter().filter(|phase| !known.contains(phase));
        let problem =
            |phase| format!("kubeadm {target} has no phase {phase}; see `kubeadm upgrade apply --help`");
        findings.add(Check::KubeadmPhases, unknown.map(problem));
    }
    let next_config = rehearsal::run(state, request, kubelet, findings)?;

    let mut gates = kubelet.gates(next_config.as_ref())?;
    // The rehearsal may have ignored a skip that this node's kubeadm will heed.
    if request.kubeadm.skip_phases.iter().any(|phase| phase == "kubelet-config") {
        let mut live = kubelet.gates(None)?;
        live.retain(|gate| gates.iter().all(|next| next.setting != gate.setting));
        gates.extend(live);
    }
    for gate in gates {
        if removals::refuses(&new_kubelet, &gate, target)? {
            let problem =
                format!("kubelet {target} refuses the gate {}; remove it from {}", gate.setting, gate.file);
            findings.add(Check::FeatureGates, [problem]);
        }
    }
    Ok(())
}

/// kubeadm goes by the manifest. Refit goes by the Node's label, and only a worker may be restored.
fn role_problem(role: Role, runs_api_server: bool) -> Option<String> {
    let problem = match (role == Role::Worker, runs_api_server) {
        (true, true) => "the node runs an API server but lacks the label",
        (false, false) => "the node has no API server manifest but has the label",
        _ => return None,
    };
    Some(format!("{problem} node-role.kubernetes.io/control-plane; make the two agree"))
}

/// Only cgroup v2 has a list of `controllers`.
fn cgroup_problem(controllers: Option<&str>, accepts_v1: bool, target: &Version) -> Option<String> {
    match controllers {
        Some(present) => ["cpu", "memory", "pids"]
            .into_iter()
            .find(|needed| !present.split_whitespace().any(|controller| controller == *needed))
            .map(|missing| format!("the cgroup controller {missing} is off; enable it in the kernel")),
        None if accepts_v1 || !target.has_reached(1, 35) => None,
        None => Some(format!(
            "kubelet {target} refuses cgroup v1; move the node to v2, or set failCgroupV1: false in both \
             {} and the ConfigMap kubelet-config",
            kubelet::KUBEADM_CONFIG
        )),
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
    fn cgroup_v1_needs_consent_from_1_35() {
        assert_eq!(cgroup_problem(None, false, &Version::new(1, 34, 3)), None);
        assert_eq!(cgroup_problem(None, true, &Version::new(1, 35, 0)), None);
        assert!(
            cgroup_problem(None, false, &"1.35.0-rc.0".parse().unwrap()).unwrap().contains("failCgroupV1")
        );
    }

    #[test]
    fn cgroup_v2_needs_its_controllers() {
        let problem = |controllers| cgroup_problem(Some(controllers), false, &Version::new(1, 35, 0));
        assert_eq!(problem("cpuset cpu io memory pids\n"), None);
        assert!(problem("cpuset memory pids\n").unwrap().contains("controller cpu is off"));
    }

    #[test]
    fn the_label_and_the_host_must_agree() {
        assert!(
            role_problem(Role::Worker, true).is_some() && role_problem(Role::ControlPlane, false).is_some()
        );
        assert!(
            role_problem(Role::Worker, false).is_none()
                && role_problem(Role::FirstControlPlane, true).is_none()
        );
    }
}
