//! Runs the staged `kubeadm upgrade`, and reads the configuration that kubeadm keeps in the cluster.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result, bail};
use refit_protocol::{Binary, KUBEADM_TIMEOUT, Request, Role, Version, releases};
use serde_json::Value;

use crate::failure::Failure;
use crate::host::command::{Command, Output};
use crate::host::kubectl::Kubectl;
use crate::host::{etcd_copies::EtcdCopies, manifests};
use crate::kubelet::cgroups;
use crate::stage::Check;
use crate::state::State;
use crate::{addons, excerpt, log};

/// kubeadm wants an address even for files that never name it. This one is for documentation.
pub const NO_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// kubeadm gives its test Job 15 s, and a control plane needs about a minute to recover from a restart.
const MOST_RUNS: usize = 5;

/// It copies the running etcd's folder, and fails if a file vanishes meanwhile.
const FAILED_COPY: &str = "failed to back up etcd data";

/// After an interrupted run, the controller manager and the scheduler may have yet to regain their Leases.
const FAILED_JOB: &str = "[ERROR CreateJob]";

/// What one run of `kubeadm upgrade` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Whole,
    Preflight,
    /// Those of any node, which leaves the cluster's configuration as it is.
    KubeletFiles,
    /// What is left once the agent has renewed the certificates and restarted the static pods.
    Rest,
}

/// Returns the warnings that a person should see.
pub fn upgrade(state: &State, request: &Request, part: Part) -> Result<Vec<String>, Failure> {
    if request.role == Role::Worker || part == Part::KubeletFiles {
        return run(state, request, part);
    }
    addons::around_kubeadm(state, request, |request| {
        let copies = EtcdCopies::on_host();
        copies.begin()?;
        let changed_at = manifests::changed_at();
        let mut warnings = run(state, request, part)?;
        for component in manifests::components().into_iter().filter(|component| *component != manifests::ETCD)
        {
            confirm_version(component, &manifests::read(component)?, &request.target)?;
        }
        if part == Part::Rest && manifests::changed_at() != changed_at {
            warnings.push(
                "kubeadm found a manifest left to change, and restarted that component again".to_owned(),
            );
        }
        warnings.extend(copies.prune().err().map(|error| format!("{error:#}")));
        Ok(warnings)
    })
}

/// Changes nothing but for kubeadm's test Job.
pub fn preflight(state: &State, request: &Request) -> Result<Vec<String>, Failure> {
    run(state, &addons::spared(state, request)?, Part::Preflight)
}

/// kubeadm takes the kind of key and the validity from the cluster, and its own defaults if that is away.
pub fn renew_certificate(state: &State, name: &str, folder: &Path) -> Result<()> {
    let command = Command::new(state.staged(Binary::Kubeadm)).args(["certs", "renew", name, "--cert-dir"]);
    command.arg(folder).timeout(KUBEADM_TIMEOUT).stdout().map(drop)
}

fn run(state: &State, request: &Request, part: Part) -> Result<Vec<String>, Failure> {
    let kubeadm = state.staged(Binary::Kubeadm);
    let arguments =
        arguments(request, part, &phases(&kubeadm, subcommand(request.role, part))?, cgroups::is_v1());
    let output = outlasting_passing_faults(&EtcdCopies::on_host(), || {
        log(format_args!("kubeadm {}", arguments.join(" ")));
        let command = Command::new(&kubeadm).args(&arguments).envs(manifests::proxy_variables());
        let command = command.timeout(KUBEADM_TIMEOUT);
        // Its success would announce an upgrade that has yet to happen.
        if part == Part::Preflight { command.output() } else { command.logged().output() }
    })?;
    if output.succeeded() {
        let warnings = excerpt::warnings_in_kubeadm(&output.stderr);
        return Ok(warnings.iter().map(|warning| format!("kubeadm: {warning}")).collect());
    }
    let cause = excerpt::cause_in_kubeadm(&output.stderr);
    let message = format!("`kubeadm {}` {}: {cause}", arguments[..2].join(" "), output.ending());
    Err(Failure::new(message.trim_end_matches([':', ' '])).with_log(excerpt::last_lines(&output.stderr)))
}

/// `upgrade node` takes no version, and succeeds at whichever the cluster's configuration names.
fn confirm_version(component: &str, pod: &Value, target: &Version) -> Result<()> {
    match Version::of_component(manifests::image(pod)) {
        Some(written) if !written.is_same_release(target) => bail!(
            "kubeadm left {component} at {written}, not {target}; look for a patch that sets its image, and at \
             kubernetesVersion in the ConfigMap kubeadm-config"
        ),
        _ => Ok(()),
    }
}

pub fn cluster_configuration(kubectl: &Kubectl) -> Result<Value> {
    stored(kubectl, "kubeadm-config", "ClusterConfiguration")
}

pub fn certificates_folder(cluster: &Value) -> &str {
    cluster["certificatesDir"].as_str().unwrap_or("/etc/kubernetes/pki")
}

/// The release of the kubeadm that stored the configuration.
pub fn stored_release(cluster: &Value) -> Option<Version> {
    cluster["kubernetesVersion"].as_str()?.parse().ok()
}

pub fn kubelet_configuration(kubectl: &Kubectl) -> Result<Value> {
    stored(kubectl, "kubelet-config", "kubelet")
}

fn stored(kubectl: &Kubectl, name: &str, key: &str) -> Result<Value> {
    let map = kubectl.get_patiently(&format!("/api/v1/namespaces/kube-system/configmaps/{name}"));
    let map = map.with_context(|| format!("cannot read the ConfigMap {name}, which kubeadm needs"))?;
    let parsed = map["data"][key].as_str().and_then(|text| serde_saphyr::from_str(text).ok());
    parsed.filter(Value::is_object).with_context(|| format!("the ConfigMap {name} holds no valid {key}"))
}

/// Both faults come before kubeadm changes anything more.
fn outlasting_passing_faults(copies: &EtcdCopies, mut run: impl FnMut() -> Result<Output>) -> Result<Output> {
    let mut runs = 0;
    loop {
        let earlier = copies.list()?;
        let output = run()?;
        runs += 1;
        let has_failed = |fault| !output.succeeded() && output.stderr.contains(fault);
        if has_failed(FAILED_COPY) {
            copies.remove_all_but(&earlier)?;
        }
        let is_disk_full = output.stderr.to_ascii_lowercase().contains("no space left");
        if runs == MOST_RUNS || is_disk_full || !(has_failed(FAILED_COPY) || has_failed(FAILED_JOB)) {
            return Ok(output);
        }
    }
}

/// The phases of `upgrade apply` or `upgrade node`. Before v1.32 the former had none.
pub fn phases(kubeadm: &Path, subcommand: &str) -> Result<Vec<String>> {
    Ok(phases_in(&Command::new(kubeadm).args(["upgrade", subcommand, "--help"]).stdout()?))
}

fn subcommand(role: Role, part: Part) -> &'static str {
    if role == Role::FirstControlPlane && part != Part::KubeletFiles { "apply" } else { "node" }
}

fn phases_in(help: &str) -> Vec<String> {
    let table = help.split("```").nth(1).unwrap_or_default();
    let (mut phases, mut parent) = (Vec::new(), "");
    for name in table.lines().filter_map(|line| line.split_whitespace().next()) {
        if name.starts_with('/') {
            phases.push(format!("{parent}{name}"));
        } else {
            parent = name;
            phases.push(name.to_owned());
        }
    }
    phases
}

impl Part {
    fn skips(self, phase: &str) -> bool {
        match self {
            Self::Whole => false,
            Self::Preflight => phase != "preflight" && !phase.contains('/'),
            Self::KubeletFiles => ["preflight", "control-plane", "addon"].contains(&phase),
            Self::Rest => phase == "preflight",
        }
    }
}

fn arguments(request: &Request, part: Part, known_phases: &[String], has_cgroup_v1: bool) -> Vec<String> {
    // Where `apply` has no phases, `plan` makes the same checks of the cluster.
    let is_plan = part == Part::Preflight && known_phases.is_empty();
    let subcommand = if is_plan { "plan" } else { subcommand(request.role, part) };
    let mut arguments = vec!["upgrade".to_owned(), subcommand.to_owned()];
    if subcommand != "node" {
        let target = request.target.to_string();
        // kubeadm calls any suffix experimental, even a vendor's. The user named this very version.
        let suffixed = target.contains('-').then(|| "--allow-experimental-upgrades".to_owned());
        arguments.extend([target].into_iter().chain(suffixed));
    }
    if subcommand == "apply" {
        arguments.push("--yes".to_owned());
    }
    if !is_plan {
        arguments.extend(request.kubeadm.patches.iter().map(|folder| format!("--patches={folder}")));
        if request.role != Role::Worker && (request.kubeadm.skip_etcd || part == Part::Rest) {
            arguments.push("--etcd-upgrade=false".to_owned());
        }
    }
    if part == Part::Rest {
        arguments.push("--certificate-renewal=false".to_owned());
    }
    let skipped =
        known_phases.iter().filter(|phase| part.skips(phase) || request.kubeadm.skip_phases.contains(phase));
    arguments.extend(skipped.map(|phase| format!("--skip-phases={phase}")));
    let mut ignored = request.ignore_preflight_errors.clone();
    // Refit's own check has seen to it that the user accepts cgroup v1.
    if has_cgroup_v1 && releases::refuses_cgroup_v1(&request.target) {
        ignored.push("SystemVerification".to_owned());
    }
    let ignored = Check::left_for_kubeadm(&ignored);
    arguments.extend(ignored.iter().map(|check| format!("--ignore-preflight-errors={check}")));
    arguments
}

#[cfg(test)]
mod tests {
    use refit_protocol::{Kubeadm, Step};

    use super::*;
    use crate::journal::tests::request;

    const HELP: &str = "The \"node\" command executes the following phases:
```
preflight       Run upgrade node pre-flight checks
addon           Upgrade the default kubeadm addons
  /coredns        Upgrade the CoreDNS addon
post-upgrade    Run post upgrade tasks
```
Usage:";

    fn command(role: Role, target: &str) -> String {
        command_for(Part::Whole, HELP, role, target)
    }

    fn command_for(part: Part, help: &str, role: Role, target: &str) -> String {
        let request = Request {
            role,
            target: target.parse().unwrap(),
            kubeadm: Kubeadm {
                patches: Some("/p".into()),
                skip_phases: vec!["addon/coredns".into(), "bootstrap-token".into()],
                skip_etcd: true,
                keep_edits: false,
            },
            ignore_preflight_errors: vec!["disk".into(), "CreateJob".into()],
            ..request("a", Step::Apply)
        };
        arguments(&request, part, &phases_in(help), true).join(" ")
    }

    #[test]
    fn reads_phases_from_the_help() {
        assert_eq!(phases_in(HELP), ["preflight", "addon", "addon/coredns", "post-upgrade"]);
        assert!(phases_in("Usage:\n  kubeadm upgrade apply [version]").is_empty());
    }

    #[test]
    fn each_role_gets_what_applies_to_it() {
        let rest = "--skip-phases=addon/coredns --ignore-preflight-errors=CreateJob";
        assert_eq!(
            command(Role::FirstControlPlane, "1.34.3"),
            format!("upgrade apply v1.34.3 --yes --patches=/p --etcd-upgrade=false {rest}")
        );
        assert_eq!(
            command(Role::ControlPlane, "1.34.3"),
            format!("upgrade node --patches=/p --etcd-upgrade=false {rest}")
        );
        assert_eq!(command(Role::Worker, "1.34.3"), format!("upgrade node --patches=/p {rest}"));
    }

    #[test]
    fn each_part_skips_the_others() {
        let first = |part, help| {
            let command = command_for(part, help, Role::FirstControlPlane, "1.34.3");
            command.replace(" --ignore-preflight-errors=CreateJob", "").replace("--skip-phases=", "-")
        };
        let options = "--patches=/p --etcd-upgrade=false";
        assert_eq!(
            first(Part::Preflight, HELP),
            format!("upgrade apply v1.34.3 --yes {options} -addon -addon/coredns -post-upgrade")
        );
        assert_eq!(first(Part::Preflight, ""), "upgrade plan v1.34.3");
        assert_eq!(
            first(Part::KubeletFiles, HELP),
            format!("upgrade node {options} -preflight -addon -addon/coredns")
        );
        assert_eq!(
            first(Part::Rest, HELP),
            format!(
                "upgrade apply v1.34.3 --yes {options} --certificate-renewal=false -preflight -addon/coredns"
            )
        );
    }

    #[test]
    fn only_passing_faults_are_tried_again() {
        const COPY: &str = "couldn't complete the static pod upgrade: failed to back up etcd data, output: \
            \"cp: cannot stat '/var/lib/etcd/member/wal/1.tmp': No such file or directory\"";
        // Whether it succeeded, how often it ran, and which runs' copies of etcd stay.
        let runs = |errors: &[&str]| {
            let folder = tempfile::tempdir().unwrap();
            let copies = EtcdCopies { folder: folder.path().into() };
            let copy =
                |run: usize| std::fs::create_dir(folder.path().join(format!("kubeadm-backup-etcd-{run}")));
            copy(0).unwrap();
            let mut runs = 0;
            let last = outlasting_passing_faults(&copies, || {
                runs += 1;
                copy(runs)?;
                let mut output = Command::new(if runs > errors.len() { "true" } else { "false" }).output()?;
                output.stderr = errors.get(runs - 1).copied().unwrap_or_default().into();
                Ok(output)
            });
            let kept =
                copies.list().unwrap().iter().filter_map(|path| path.to_str()?.chars().last()).collect();
            (last.unwrap().succeeded(), runs, kept)
        };
        let ends = |succeeded, runs, kept: &str| (succeeded, runs, kept.to_owned());
        assert_eq!(runs(&[COPY]), ends(true, 2, "02"));
        assert_eq!(runs(&["[ERROR CreateJob]: Job did not complete in 15s", COPY]), ends(true, 3, "013"));
        assert_eq!(runs(&[COPY; 9]), ends(false, MOST_RUNS, "0"));
        assert_eq!(runs(&["failed to back up etcd data: cp: No space left on device"]), ends(false, 1, "0"));
        assert_eq!(runs(&["etcd cluster is not healthy"]), ends(false, 1, "01"));
    }

    #[test]
    fn cgroup_v1_passes_kubeadms_check_only_where_that_refuses_it() {
        assert!(command(Role::Worker, "1.35.1").ends_with("--ignore-preflight-errors=SystemVerification"));
        assert!(!command(Role::Worker, "1.34.3").contains("SystemVerification"));
    }

    #[test]
    fn a_manifest_at_another_version_is_no_success() {
        let confirmed = |image: &str| {
            let pod = serde_json::json!({"spec": {"containers": [{"image": image}]}});
            confirm_version("kube-apiserver", &pod, &Version::new(1, 34, 3))
                .map_err(|error| error.to_string())
        };
        assert_eq!(confirmed("r.test/kube-apiserver:v1.34.3-eks-1"), Ok(()));
        assert!(confirmed("r.test/kube-apiserver:v1.34.0").unwrap_err().contains("at v1.34.0, not v1.34.3"));
    }

    #[test]
    fn a_vendors_suffix_needs_no_force() {
        let command = command(Role::FirstControlPlane, "1.34.3-eks-1-34-5");
        assert!(command.contains("--allow-experimental-upgrades") && !command.contains("--force"));
    }

    #[test]
    fn no_help_causes_a_panic() {
        crate::fuzz::survives(&[HELP], |help| assert!(phases_in(help).iter().all(|name| !name.is_empty())));
    }
}
