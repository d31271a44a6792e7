//! Flags and feature gates that would keep a newer kubelet from starting.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use refit_protocol::Version;

use super::{Gate, KUBEADM_FLAGS};
use crate::host::command::Command;
use crate::host::command_line::Flag;

/// The minor version of Kubernetes 1 that removed each flag.
const REMOVED_FLAGS: &[(u64, &str)] = &[
    (24, "cni-bin-dir"),
    (24, "cni-conf-dir"),
    (24, "network-plugin"),
    (27, "container-runtime"),
    (30, "azure-container-registry-config"),
    (31, "iptables-drop-bit"),
    (31, "iptables-masquerade-bit"),
    (31, "keep-terminated-pod-volumes"),
    (34, "cloud-config"),
    (34, "register-schedulable"),
    (35, "pod-infra-container-image"),
];

const REMOVED_GATES: &[(u64, &str)] = &[(28, "KubeletCredentialProviders")];

/// kubeadm takes these out of its own flags file, where it put them. It leaves all others there.
const CLEANED_BY_KUBEADM: &[&str] = &["container-runtime", "pod-infra-container-image"];

fn is_listed(table: &[(u64, &str)], name: &str, target: &Version) -> bool {
    table.iter().any(|&(minor, removed)| removed == name && target.has_reached(1, minor))
}

/// `help` is the new kubelet's. If it lists no flags at all, the table alone decides.
pub fn unknown_flags<'a>(flags: &'a [Flag], help: &str, target: &Version) -> Vec<&'a Flag> {
    let known: HashSet<_> = help
        .lines()
        .filter(|line| line.trim_start().starts_with('-'))
        .filter_map(|line| line.split_whitespace().find_map(|word| word.strip_prefix("--")))
        .collect();
    let is_unknown =
        |name: &str| is_listed(REMOVED_FLAGS, name, target) || !(known.is_empty() || known.contains(name));
    let is_cleaned = |flag: &Flag| flag.file == KUBEADM_FLAGS && CLEANED_BY_KUBEADM.contains(&&*flag.name);
    flags.iter().filter(|flag| is_unknown(&flag.name) && !is_cleaned(flag)).collect()
}

/// Whether the new kubelet refuses a gate: it is gone, or locked to the other value.
///
/// `--help` cannot tell, since it omits stable gates that are still accepted. But a kubelet sets its
/// gates just before it reads its configuration, so with an impossible path it judges them and exits.
pub fn refuses(kubelet: &Path, gate: &Gate, target: &Version) -> Result<bool> {
    let name = gate.setting.split('=').next().unwrap_or_default();
    if is_listed(REMOVED_GATES, name, target) {
        return Ok(true);
    }
    let flag = format!("--feature-gates={}", gate.setting);
    let output = Command::new(kubelet).args(["--config=/dev/null/absent", &flag]).output()?;
    Ok(is_refusal(&output.stderr))
}

pub fn is_refusal(stderr: &str) -> bool {
    stderr.contains("unrecognized feature gate") || stderr.contains("feature is locked")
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

    fn unknown(names: &[&str], file: &str, help: &str, minor: u64) -> Vec<String> {
        let flags: Vec<_> =
            names.iter().map(|&name| Flag { name: name.into(), value: None, file: file.into() }).collect();
        unknown_flags(&flags, help, &Version::new(1, minor, 0)).iter().map(|flag| flag.name.clone()).collect()
    }

    #[test]
    fn whole_names_are_compared_with_the_help() {
        let names = ["container-runtime", "container-runtime-endpoint", "v", "mentioned"];
        assert_eq!(unknown(&names, "/etc/default/kubelet", HELP, 27), ["container-runtime", "mentioned"]);
    }

    #[test]
    fn the_table_applies_from_the_version_that_removed_a_flag() {
        assert!(unknown(&["cloud-config", "v"], "/unit", "", 33).is_empty());
        assert_eq!(unknown(&["cloud-config", "v"], "/unit", "", 34), ["cloud-config"]);
    }

    #[test]
    fn kubeadm_cleans_only_its_own_flags_from_its_own_file() {
        let names = ["pod-infra-container-image", "cloud-config"];
        assert_eq!(unknown(&names, KUBEADM_FLAGS, HELP, 35), ["cloud-config"]);
        assert_eq!(unknown(&names, "/etc/sysconfig/kubelet", HELP, 35), names);
    }

    /// The messages are those of v1.34.3.
    #[test]
    fn reads_the_kubelets_verdict_on_a_gate() {
        assert!(is_refusal("from initial flags-based config: unrecognized feature gate: Foo"));
        assert!(is_refusal("cannot set feature gate SidecarContainers to false, feature is locked to true"));
        assert!(!is_refusal("failed to load kubelet config file, path: /dev/null/absent"));
    }
}
