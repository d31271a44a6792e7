//! Kubernetes' rules on which versions may run together.

use refit_protocol::{Version, releases};
use refit_runtime::{Cached, Table};

use crate::observe::Node;

/// How many minor versions a kubelet may lag the newest API server.
pub const KUBELET_LAG: u64 = 3;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error(
        "{who} already runs {runs}, and Kubernetes cannot be downgraded to {target}; choose {runs} or later"
    )]
    Downgrade { who: String, runs: Version, target: Version },
    #[error("{who} runs {runs}, and kubeadm cannot skip a minor version; upgrade to {}", path(runs, target))]
    SkipsMinor { who: String, runs: Version, target: Version },
    #[error(
        "{who} runs {runs}, and no kubelet may be newer than that; upgrade every control plane to {target} first"
    )]
    AheadOfControlPlane { who: String, runs: Version, target: Version },
    #[error(
        "{who} runs {runs}, which would be more than {KUBELET_LAG} minor versions behind a control plane at \
         {target}; upgrade that node first"
    )]
    LeavesKubeletBehind { who: String, runs: Version, target: Version },
    #[error(
        "{who} runs {runs}, and kubeadm {step} cannot read the configuration that the control plane now stores; {}",
        if *must_rejoin { "remove the node and join it again at a newer version" } else { "choose the next minor version" }
    )]
    UnreadableConfiguration { who: String, runs: Version, step: String, must_rejoin: bool },
}

/// "v1.34, then v1.35, then v1.36.1".
fn path(from: &Version, target: &Version) -> String {
    let stop = |minor| format!("v{}.{minor}, then ", from.major());
    if from.minors_behind(target) > 6 {
        return format!("{}each minor version in turn", stop(from.minor().saturating_add(1)));
    }
    format!("{}{target}", (from.minor() + 1..target.minor()).map(stop).collect::<String>())
}

/// The versions in a cluster that limit any one node.
#[derive(Clone, Debug)]
pub struct Skew<'a> {
    server: &'a Version,
    /// The version whose kubeadm wrote the cluster's configuration.
    configured_by: &'a Version,
    /// `/version` shows only one of several API servers, so their Nodes stand in for the others.
    oldest_control_plane: Oldest<'a>,
    oldest_kubelet: Oldest<'a>,
}

/// A Node, or else the API server.
type Oldest<'a> = (Option<&'a str>, &'a Version);

impl<'a> Skew<'a> {
    pub fn of(server: &'a Version, nodes: &'a Table<Node>) -> Self {
        Self::among(server, nodes.iter())
    }

    /// Enough to judge `node`: no other worker limits a worker.
    pub fn around(node: &Node, server: &'a Version, nodes: &'a Table<Node>) -> Self {
        if node.is_control_plane() {
            Self::of(server, nodes)
        } else {
            Self::among(server, Node::control_planes(nodes))
        }
    }

    pub fn among(server: &'a Version, nodes: impl Iterator<Item = &'a Cached<Node>>) -> Self {
        let mut skew = Self {
            server,
            configured_by: server,
            oldest_control_plane: (None, server),
            oldest_kubelet: (None, server),
        };
        for node in nodes {
            let Ok(version) = &node.version else { continue };
            if version.is_older_than(skew.oldest_kubelet.1) {
                skew.oldest_kubelet = (Some(node.name()), version);
            }
            let version = node.oldest_version().unwrap_or(version);
            if node.is_control_plane() && version.is_older_than(skew.oldest_control_plane.1) {
                skew.oldest_control_plane = (Some(node.name()), version);
            }
        }
        skew
    }

    /// For a `server` that the cluster has yet to reach.
    pub fn configured_by(self, present_server: &'a Version) -> Self {
        Self { configured_by: present_server, ..self }
    }

    /// Whether `node`, which runs `from`, may go to `target` now.
    pub fn allows(&self, node: &Cached<Node>, from: &Version, target: &Version) -> Result<(), Violation> {
        let parts = |(name, runs): Oldest<'_>| {
            (
                name.map_or("the API server".to_owned(), |name| format!("node {name}")),
                runs.clone(),
                target.clone(),
            )
        };
        let own = (Some(node.name()), from);
        let (control_plane, lag) =
            (node.is_control_plane(), |oldest: Oldest<'_>| oldest.1.minors_behind(target));

        if target.is_older_than(from) || (control_plane && target.is_older_than(self.server)) {
            let (who, runs, target) =
                parts(if target.is_older_than(from) { own } else { (None, self.server) });
            Err(Violation::Downgrade { who, runs, target })
        } else if let Some(violation) = self.unreadable_configuration(node, from, target) {
            Err(violation)
        } else if lag(own) > 1 || (control_plane && lag(self.oldest_control_plane) > 1) {
            let (who, runs, target) = parts(if lag(own) > 1 { own } else { self.oldest_control_plane });
            Err(Violation::SkipsMinor { who, runs, target })
        } else if control_plane && lag(self.oldest_kubelet) > KUBELET_LAG {
            let (who, runs, target) = parts(self.oldest_kubelet);
            Err(Violation::LeavesKubeletBehind { who, runs, target })
        } else if !control_plane && lag(self.oldest_control_plane) > 0 {
            let (who, runs, target) = parts(self.oldest_control_plane);
            Err(Violation::AheadOfControlPlane { who, runs, target })
        } else {
            Ok(())
        }
    }

    /// A worker's next kubeadm must read what a newer one has stored.
    fn unreadable_configuration(
        &self,
        node: &Cached<Node>,
        from: &Version,
        target: &Version,
    ) -> Option<Violation> {
        let next_minor = Version::new(from.major(), from.minor().saturating_add(1), 0);
        let step = if from.minors_behind(target) > 0 { &next_minor } else { target };
        let fails = |kubeadm: &Version| {
            kubeadm.minors_behind(self.configured_by) > 0
                && !releases::reads_cluster_configuration(kubeadm, self.configured_by)
        };
        (!node.is_control_plane() && fails(step)).then(|| Violation::UnreadableConfiguration {
            who: format!("node {}", node.name()),
            runs: from.clone(),
            step: format!("v{}.{}", step.major(), step.minor()),
            must_rejoin: fails(&next_minor),
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::fixtures::{control_plane, v, worker};

    use super::*;

    /// Judges the first of `nodes`.
    fn verdict(server: &str, nodes: &[Cached<Node>], target: &str) -> String {
        let (server, node) = (v(server), &nodes[0]);
        let allowed =
            Skew::among(&server, nodes.iter()).allows(node, node.version.as_ref().unwrap(), &v(target));
        allowed.map_or_else(|violation| violation.to_string(), |()| "allowed".into())
    }

    #[test]
    fn one_minor_or_a_patch_is_allowed() {
        assert_eq!(
            verdict("1.33.4", &[control_plane("cp", "1.33.4"), worker("w", "1.31.0")], "1.34.3"),
            "allowed"
        );
        assert_eq!(verdict("1.34.3", &[worker("w", "1.33.4")], "1.34.3"), "allowed");
        assert_eq!(verdict("1.34.3", &[worker("w", "1.33.4")], "1.33.9"), "allowed");
        assert_eq!(
            verdict("v1.31.1-eks-a1", &[worker("w", "v1.30.4-eks-b2")], "v1.31.1-eks-1-31-5"),
            "allowed"
        );
    }

    #[test]
    fn a_skipped_minor_is_refused_with_the_path() {
        let cp = [control_plane("cp", "1.33.4")];
        assert_eq!(
            verdict("1.33.4", &cp, "1.36.1"),
            "node cp runs v1.33.4, and kubeadm cannot skip a minor version; upgrade to v1.34, then v1.35, then v1.36.1"
        );
        assert!(
            verdict("1.33.4", &cp, "2.0.0").ends_with("upgrade to v1.34, then each minor version in turn")
        );
        let mixed = [control_plane("cp1", "1.34.0"), control_plane("cp2", "1.33.4")];
        assert!(
            verdict("1.34.0", &mixed, "1.35.0").starts_with("node cp2 runs v1.33.4, and kubeadm cannot skip")
        );
    }

    #[test]
    fn neither_a_kubelet_nor_an_api_server_is_downgraded() {
        assert!(verdict("1.34.3", &[worker("w", "1.34.3")], "1.34.2").ends_with("choose v1.34.3 or later"));
        assert!(
            verdict("1.34.3", &[control_plane("cp", "1.33.4")], "1.33.9")
                .starts_with("the API server already runs")
        );
    }

    #[test]
    fn a_worker_never_passes_the_oldest_control_plane() {
        assert!(
            verdict("1.33.4", &[worker("w", "1.33.4")], "1.34.3").starts_with("the API server runs v1.33.4")
        );
        let nodes = [worker("w", "1.33.4"), control_plane("cp2", "1.33.4")];
        assert!(
            verdict("1.34.3", &nodes, "1.34.3")
                .starts_with("node cp2 runs v1.33.4, and no kubelet may be newer")
        );
    }

    #[test]
    fn a_control_plane_leaves_no_kubelet_too_far_behind() {
        let nodes = [control_plane("cp", "1.33.4"), worker("old", "1.30.2")];
        assert!(
            verdict("1.33.4", &nodes, "1.34.3")
                .starts_with("node old runs v1.30.2, which would be more than 3")
        );
    }

    #[test]
    fn a_worker_whose_next_kubeadm_cannot_read_the_configuration_must_rejoin() {
        for target in ["1.29.9", "1.30.3", "1.31.4"] {
            assert!(
                verdict("1.31.4", &[worker("w", "1.29.4")], target)
                    .ends_with("join it again at a newer version")
            );
        }
        assert!(
            verdict("1.31.4", &[worker("w", "1.30.3")], "1.30.9").ends_with("choose the next minor version")
        );
        assert_eq!(verdict("1.32.3", &[worker("w", "1.30.3")], "1.31.4"), "allowed");
        assert_eq!(verdict("1.30.3", &[worker("w", "1.29.4")], "1.30.3"), "allowed");
    }
}
