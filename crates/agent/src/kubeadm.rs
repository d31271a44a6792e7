//! Runs the staged `kubeadm upgrade`, and reads the configuration that kubeadm keeps in the cluster.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use refit_protocol::{Binary, Request, Role};
use serde_json::Value;

use crate::failure::Failure;
use crate::host::command::{Command, Output};
use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl};
use crate::host::manifests;
use crate::stage::Check;
use crate::state::State;
use crate::{addons, excerpt, log};

/// kubeadm gives each of four static pods five minutes and then rolls back, which must not be cut short.
const TIMEOUT: Duration = Duration::from_mins(40);

/// kubeadm gives its test Job 15 s, and a control plane needs about a minute to recover from a restart.
const MOST_RUNS: usize = 5;

/// Both come before kubeadm changes anything more.
const PASSING_FAULTS: [&str; 2] = [
    // It copies the running etcd's folder, and fails if a file vanishes meanwhile.
    "failed to back up etcd data",
    // After an interrupted run, the controller manager and the scheduler may have yet to regain their Leases.
    "[ERROR CreateJob]",
];

pub fn upgrade(state: &State, request: &Request) -> Result<(), Failure> {
    let (kubeadm, subcommand) = (state.staged(Binary::Kubeadm), subcommand(request.role));
    let arguments = arguments(&sparing_addons(state, request)?, &phases(&kubeadm, subcommand)?);
    let output = outlasting_passing_faults(|| {
        log(format_args!("kubeadm {}", arguments.join(" ")));
        let command = Command::new(&kubeadm).args(&arguments).envs(manifests::proxy_variables());
        let output = command.timeout(TIMEOUT).output()?;
        for stream in [&output.stdout, &output.stderr] {
            excerpt::without_secret_blocks(stream).lines().for_each(log);
        }
        Ok(output)
    })?;
    if output.succeeded() {
        return Ok(());
    }
    Err(Failure::new(format!("`kubeadm upgrade {subcommand}` {}", output.ending()))
        .with_log(excerpt::last_lines(&output.stderr)))
}

pub fn cluster_configuration(kubectl: &Kubectl) -> Result<Value> {
    stored(kubectl, "kubeadm-config", "ClusterConfiguration")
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

/// Decided on every control plane, since kubeadm upgrades the add-ons on whichever turns out to be the last.
fn sparing_addons(state: &State, request: &Request) -> Result<Request> {
    if request.role == Role::Worker {
        return Ok(request.clone());
    }
    let kubectl = Kubectl::staged(state, ADMIN_KUBECONFIG);
    let plans = cluster_configuration(&kubectl).and_then(|cluster| addons::read(&kubectl, &cluster, request));
    let plans = match plans {
        Err(_) if Check::Addons.is_ignored(&request.ignore_preflight_errors) => Vec::new(),
        plans => plans?,
    };
    plans.iter().for_each(log);
    Ok(addons::sparing(&plans, request))
}

fn outlasting_passing_faults(mut run: impl FnMut() -> Result<Output>) -> Result<Output> {
    for _ in 1..MOST_RUNS {
        let output = run()?;
        if output.succeeded() || !PASSING_FAULTS.iter().any(|fault| output.stderr.contains(fault)) {
            return Ok(output);
        }
    }
    run()
}

/// The phases of `upgrade apply` or `upgrade node`. Before v1.32 the former had none.
pub fn phases(kubeadm: &Path, subcommand: &str) -> Result<Vec<String>> {
    Ok(phases_in(&Command::new(kubeadm).args(["upgrade", subcommand, "--help"]).stdout()?))
}

fn subcommand(role: Role) -> &'static str {
    if role == Role::FirstControlPlane { "apply" } else { "node" }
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

fn arguments(request: &Request, known_phases: &[String]) -> Vec<String> {
    let mut arguments = vec!["upgrade".to_owned(), subcommand(request.role).to_owned()];
    if request.role == Role::FirstControlPlane {
        let target = request.target.to_string();
        // kubeadm calls any suffix experimental, even a vendor's. The user named this very version.
        let suffixed = target.contains('-').then(|| "--allow-experimental-upgrades".to_owned());
        arguments.extend([target, "--yes".to_owned()].into_iter().chain(suffixed));
    }
    if let Some(folder) = &request.kubeadm.patches {
        arguments.push(format!("--patches={folder}"));
    }
    if request.kubeadm.skip_etcd && request.role != Role::Worker {
        arguments.push("--etcd-upgrade=false".to_owned());
    }
    let skipped = request.kubeadm.skip_phases.iter().filter(|phase| known_phases.contains(phase));
    arguments.extend(skipped.map(|phase| format!("--skip-phases={phase}")));
    let ignored = Check::left_for_kubeadm(&request.ignore_preflight_errors);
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
        let request = Request {
            role,
            target: target.parse().unwrap(),
            kubeadm: Kubeadm {
                patches: Some("/p".into()),
                skip_phases: vec!["addon/coredns".into(), "bootstrap-token".into()],
                skip_etcd: true,
            },
            ignore_preflight_errors: vec!["disk".into(), "CreateJob".into()],
            ..request("a", Step::Apply)
        };
        arguments(&request, &phases_in(HELP)).join(" ")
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
    fn only_passing_faults_are_tried_again() {
        const COPY: &str = "couldn't complete the static pod upgrade: failed to back up etcd data, output: \
            \"cp: cannot stat '/var/lib/etcd/member/wal/1.tmp': No such file or directory\"";
        let runs = |errors: &[&str]| {
            let mut runs = 0;
            let last = outlasting_passing_faults(|| {
                runs += 1;
                let mut output = Command::new(if runs > errors.len() { "true" } else { "false" }).output()?;
                output.stderr = errors.get(runs - 1).copied().unwrap_or_default().into();
                Ok(output)
            });
            (last.unwrap().succeeded(), runs)
        };
        assert_eq!(runs(&[COPY]), (true, 2));
        assert_eq!(runs(&["[ERROR CreateJob]: Job did not complete in 15s", COPY]), (true, 3));
        assert_eq!(runs(&[COPY; 9]), (false, MOST_RUNS));
        assert_eq!(runs(&["etcd cluster is not healthy"]), (false, 1));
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
