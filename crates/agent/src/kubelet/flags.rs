//! Flags that would keep a newer kubelet from starting, or kubeadm from finishing.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use refit_protocol::Version;
use refit_protocol::releases::{self, Change, Program};

use super::{ABSENT, KUBEADM_FLAGS};
use crate::host::command::Command;
use crate::host::command_line::Flag;

/// One problem for each of the host's flags that the `kubelet` of that version does not know.
pub fn problems(flags: &[Flag], kubelet: &Path, from: &Version, target: &Version) -> Result<Vec<String>> {
    let help = Command::new(kubelet).arg("--help").output()?.stdout;
    let is_unknown = |name: &str| {
        // Either of the first two ends the kubelet before it does anything.
        let arguments = ["--version".to_owned(), format!("--config={ABSENT}"), format!("--{name}=")];
        Ok(Command::new(kubelet).args(arguments).output()?.stderr.contains("unknown flag"))
    };
    let problem =
        |flag: &Flag| format!("kubelet {target} does not know --{}; remove it from {}", flag.name, flag.file);
    Ok(unknown(flags, &help, &is_unknown, from, target)?.into_iter().map(problem).collect())
}

/// The help omits some flags that still work, so the kubelet is asked about each that it omits.
fn unknown<'a>(
    flags: &'a [Flag],
    help: &str,
    is_unknown: &dyn Fn(&str) -> Result<bool>,
    from: &Version,
    target: &Version,
) -> Result<Vec<&'a Flag>> {
    let listed: HashSet<_> = help
        .lines()
        .filter(|line| line.trim_start().starts_with('-'))
        .filter_map(|line| line.split_whitespace().find_map(|word| word.strip_prefix("--")))
        .collect();
    let mut unknown = Vec::new();
    for flag in flags {
        let name = flag.name.as_str();
        // The kubeadm of every minor version on the way runs.
        let cleaning = Change::KubeadmCleansFlag(name);
        let is_on_the_way =
            cleaning.is_new_in(target) || (cleaning.applies_to(target) && !cleaning.applies_to(from));
        let is_cleaned = flag.file == KUBEADM_FLAGS && is_on_the_way;
        let is_removed = Change::FlagRemoved(Program::Kubelet, name).applies_to(target);
        if !is_cleaned && (is_removed || (!listed.contains(name) && is_unknown(name)?)) {
            unknown.push(flag);
        }
    }
    Ok(unknown)
}

/// `content` is that of kubeadm's own file, which kubeadm reads even if the kubelet's unit does not.
pub fn empty_file_problem(content: &str, target: &Version) -> Option<String> {
    (releases::fails_on_empty_kubelet_flags(target) && !content.contains("--")).then(|| {
        format!("kubeadm {target} fails when {KUBEADM_FLAGS} has no flags; upgrade to a later patch release")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELP: &str = "\
Usage:
  kubelet [flags]
      --container-runtime-endpoint string   The endpoint. Unlike --mentioned, it stays.
  -v, --v Level                             number for the log level verbosity
";

    /// The kubelet accepts `hidden` beside what its help lists.
    fn refused(names: &[&str], file: &str, hidden: &[&str], minor: u64) -> Vec<String> {
        let flags: Vec<_> =
            names.iter().map(|&name| Flag { name: name.into(), value: None, file: file.into() }).collect();
        let found = unknown(
            &flags,
            HELP,
            &|name| Ok(!hidden.contains(&name)),
            &Version::new(1, minor - 1, 0),
            &Version::new(1, minor, 0),
        );
        found.unwrap().iter().map(|flag| flag.name.clone()).collect()
    }

    #[test]
    fn whole_names_are_compared_with_the_help() {
        let names = ["container-runtime", "container-runtime-endpoint", "v", "mentioned"];
        assert_eq!(refused(&names, "/etc/default/kubelet", &[], 26), ["container-runtime", "mentioned"]);
    }

    /// Kubelet v1.30.3 accepts this flag, and its help does not list it.
    #[test]
    fn a_hidden_flag_passes_until_it_is_removed() {
        let names = ["iptables-drop-bit"];
        assert_eq!(refused(&names, "/unit", &names, 30), [""; 0]);
        assert_eq!(refused(&names, "/unit", &names, 31), names);
    }

    #[test]
    fn kubeadm_cleans_only_its_own_flags_from_its_own_file_and_only_once() {
        let names = ["pod-infra-container-image", "cloud-config"];
        assert_eq!(refused(&names, KUBEADM_FLAGS, &[], 35), ["cloud-config"]);
        assert_eq!(refused(&names, "/etc/sysconfig/kubelet", &[], 35), names);
        assert_eq!(refused(&names, KUBEADM_FLAGS, &[], 36), names);
    }

    #[test]
    fn only_kubeadm_1_35_0_needs_a_flag_in_its_file() {
        let fails = |flags, patch| {
            empty_file_problem(&format!("KUBELET_KUBEADM_ARGS=\"{flags}\"\n"), &Version::new(1, 35, patch))
                .is_some()
        };
        assert_eq!([fails("", 0), fails("", 1), fails("--node-ip=10.0.0.1", 0)], [true, false, false]);
    }
}
