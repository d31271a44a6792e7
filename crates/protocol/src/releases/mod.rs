//! Every fact that depends on a release of Kubernetes, etcd or containerd, with its source.
//!
//! The agent asks a new program itself wherever it can. These tables serve the plan, which has no
//! program to ask, and hosts that cannot run an image.

mod bundled;
pub mod etcd;
mod kubernetes;
pub mod manifests;
mod runtimes;
mod support;

pub use bundled::{Bundled, bundled, etcd_series};
pub use kubernetes::{Change, Program};
pub use runtimes::{Support, containerd_step, runtime_support};
pub use support::end_of_life;

use crate::Version;

/// The newest minor version to which real nodes are upgraded in tests.
pub const NEWEST_TESTED: (u64, u64) = (1, 34);

/// The newest minor version whose release notes the tables cover.
pub const NEWEST_KNOWN: (u64, u64) = (1, 37);

/// What a plan should say of its target, in whole sentences.
pub fn caveats(target: &Version) -> Vec<String> {
    let (tested, known) = (minor_name(NEWEST_TESTED), minor_name(NEWEST_KNOWN));
    let mut caveats = Vec::new();
    if minor_of(target) > NEWEST_KNOWN {
        caveats.push(format!(
            "{target} is newer than {known}, the newest release that this Refit knows, so its checks may \
             miss what has changed. Update Refit, or try the upgrade on a test cluster first."
        ));
    } else if minor_of(target) > NEWEST_TESTED {
        caveats.push(format!(
            "{target} is newer than {tested}, the newest release that Refit was tested on. Its checks follow \
             the release notes up to {known}."
        ));
    }
    if fails_on_empty_kubelet_flags(target) {
        caveats.push(format!(
            "kubeadm {target} fails on a node whose kubeadm-flags.env has no flags, which its own first run \
             can cause, so an interrupted upgrade may not resume. Upgrade to v1.35.1 or later instead."
        ));
    }
    caveats
}

/// Whether the kubelet and kubeadm refuse cgroup v1 unless they are told to accept it.
pub fn refuses_cgroup_v1(target: &Version) -> bool {
    Change::CgroupV1Refused.applies_to(target)
}

/// Whether that kubeadm can read the ConfigMap `kubeadm-config` as that control plane stores it.
pub fn reads_cluster_configuration(kubeadm: &Version, control_plane: &Version) -> bool {
    if Change::KubeadmStoresV1beta4.applies_to(control_plane) {
        Change::KubeadmStoresV1beta4.applies_to(kubeadm)
    } else {
        !Change::KubeadmDropsV1beta3.applies_to(kubeadm)
    }
}

/// Whether `kubeadm upgrade apply` has phases, and so can be told to leave an add-on alone.
pub fn can_skip_addons(kubeadm: &Version) -> bool {
    Change::UpgradeApplyHasPhases.applies_to(kubeadm)
}

/// Whether the agent can replace a control plane's static pods in one restart on the way to that release.
/// No earlier target has been tried.
pub fn can_restart_at_once(target: &Version) -> bool {
    target.has_reached(1, 30)
}

/// How many minor versions behind that kubeadm lets a kubelet be, when it upgrades a control plane.
///
/// Source: `MaximumAllowedMinorVersionKubeletSkew` in kubeadm, which v1.29 raised.
pub fn kubelet_lag(kubeadm: &Version) -> u64 {
    if kubeadm.has_reached(1, 29) { 3 } else { 1 }
}

/// Whether kubeadm's phase `post-upgrade` fails on `KUBELET_KUBEADM_ARGS=""`.
///
/// Source: kubernetes/kubeadm issue 3279, mended on release-1.35 by kubernetes/kubernetes #136131.
pub fn fails_on_empty_kubelet_flags(kubeadm: &Version) -> bool {
    minor_of(kubeadm) == (1, 35) && kubeadm.patch() == 0
}

/// Whether kubeadm upgrades etcd only while every member answers. Later ones are content with a quorum.
///
/// Source: kubernetes/kubernetes #138403. Its backports, #138538 to #138541, were approved on 23 April
/// 2026, and these are the first tags after that day.
pub fn needs_every_etcd_member(kubeadm: &Version) -> bool {
    const BACKPORTS: [(u64, u64); 4] = [(33, 12), (34, 8), (35, 5), (36, 1)];
    let has_backport = |&(minor, patch)| minor_of(kubeadm) == (1, minor) && kubeadm.patch() >= patch;
    !(Change::KubeadmAcceptsEtcdQuorum.applies_to(kubeadm) || BACKPORTS.iter().any(has_backport))
}

/// The final release of a minor version that is long past its end of life.
///
/// Source: the tags of kubernetes/api. A patch can follow the end of life, so the newest such minor
/// version is left out.
pub fn last_patch(version: &Version) -> Option<Version> {
    const LAST: [(u64, u64); 9] =
        [(24, 17), (25, 16), (26, 15), (27, 16), (28, 15), (29, 15), (30, 14), (31, 14), (32, 13)];
    let &(minor, patch) = LAST.iter().find(|&&(minor, _)| minor_of(version) == (1, minor))?;
    Some(Version::new(1, minor, patch))
}

/// A tag of the image `pause` that a mirror for that release has.
///
/// Source: `kubeadm config images list` of each release up to v1.34.
pub fn pause_tag(release: &Version) -> &'static str {
    match minor_of(release) {
        minor if minor >= (1, 34) => "3.10.1",
        minor if minor >= (1, 31) => "3.10",
        _ => "3.9",
    }
}

/// Whether kubeadm may have to change a Corefile that was written for this CoreDNS.
///
/// Source: `migration/versions.go` in coredns/corefile-migration. The last release for which it rewrites
/// a Corefile is 1.8.0, which made `transfer` a plugin of its own.
pub fn corefile_needs_migration(coredns: &Version) -> bool {
    !coredns.has_reached(1, 8)
}

/// Options of CoreDNS's `kubernetes` plugin that had ceased to do anything before 1.7.0 refused them.
pub const COREFILE_DROPPED_OPTIONS: [&str; 2] = ["upstream", "resyncperiod"];
/// Its option and the plugins that 1.8.0 and earlier releases replaced by ones that work differently.
pub const COREFILE_REPLACED_OPTION: &str = "transfer";
pub const COREFILE_REPLACED_PLUGINS: [&str; 2] = ["proxy", "federation"];

fn minor_of(version: &Version) -> (u64, u64) {
    (version.major(), version.minor())
}

fn minor_name((major, minor): (u64, u64)) -> String {
    format!("v{major}.{minor}")
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn v(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn a_target_beyond_the_tests_or_the_tables_is_said_to_be() {
        assert_eq!(caveats(&v("1.34.99")), [""; 0]);
        for (target, start) in [
            ("1.35.1", "v1.35.1 is newer than v1.34, the newest release that Refit was tested on."),
            ("1.37.9", "v1.37.9 is newer than v1.34,"),
            ("1.38.0-rc.0", "v1.38.0-rc.0 is newer than v1.37, the newest release that this Refit knows"),
            ("2.0.0", "v2.0.0 is newer than v1.37,"),
        ] {
            let caveats = caveats(&v(target));
            assert!(caveats.len() == 1 && caveats[0].starts_with(start), "{caveats:?}");
        }
    }

    #[test]
    fn a_release_with_a_known_fault_names_the_one_to_take() {
        for target in ["1.35.0", "1.35.0-eks-1-35-1"] {
            assert!(caveats(&v(target))[1].ends_with("Upgrade to v1.35.1 or later instead."));
        }
    }

    #[test]
    fn kubeadm_reads_only_the_configurations_of_its_time() {
        for (kubeadm, control_plane, reads) in [
            ("1.29.4", "1.30.3", true),
            ("1.30.3", "1.31.0", false),
            ("1.30.3", "1.32.3", false),
            ("1.31.4", "1.30.3", true),
            ("1.31.4", "1.34.3", true),
            ("1.37.0", "1.36.3", true),
            ("1.37.0", "1.30.3", false),
        ] {
            assert_eq!(reads_cluster_configuration(&v(kubeadm), &v(control_plane)), reads, "{kubeadm}");
        }
    }

    #[test]
    fn a_change_applies_from_its_first_release_candidate() {
        assert_eq!(["1.34.9", "1.35.0-rc.0"].map(|it| refuses_cgroup_v1(&v(it))), [false, true]);
        assert_eq!(["1.31.14", "1.32.0"].map(|it| can_skip_addons(&v(it))), [false, true]);
    }

    #[test]
    fn only_a_closed_minor_has_a_last_patch() {
        assert_eq!(
            ["1.31.99", "1.34.0", "2.31.0"].map(|it| last_patch(&v(it))),
            [Some(v("1.31.14")), None, None]
        );
    }

    #[test]
    fn a_corefile_is_final_from_coredns_1_8() {
        assert_eq!(
            ["1.7.1", "1.8.0", "1.12.1"].map(|it| corefile_needs_migration(&v(it))),
            [true, false, false]
        );
    }

    #[test]
    fn a_quorum_is_enough_for_kubeadm_from_each_backport_on() {
        for kubeadm in ["1.32.13", "1.33.11", "1.34.7", "1.35.4", "1.36.0"] {
            assert!(needs_every_etcd_member(&v(kubeadm)), "{kubeadm}");
        }
        for kubeadm in ["1.33.12", "1.34.8", "1.35.5", "1.36.1", "1.37.0"] {
            assert!(!needs_every_etcd_member(&v(kubeadm)), "{kubeadm}");
        }
    }
}
