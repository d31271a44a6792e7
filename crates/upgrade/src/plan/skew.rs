//! Kubernetes' rules on which versions may run together.

use refit_protocol::{Scope, Version, releases};
use refit_runtime::{Cached, Table};

use crate::observe::Node;
use crate::plan::goal::Goal;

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
        "{who} runs {runs}, more than one minor version behind a control plane at {newest}, and kubeadm cannot \
         skip one; remove the node and join it again at {newest}"
    )]
    TooFarApart { who: String, runs: Version, newest: Version },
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
        if *must_rejoin { "remove the node and join it again at a newer version" } else { "choose a later minor version" }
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
            let version = node.level().unwrap_or(version);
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

    /// Whether `node`, whose kubelet runs `from`, may go to `goal` now.
    pub fn allows(&self, node: &Cached<Node>, from: &Version, goal: Goal<'_>) -> Result<(), Violation> {
        let (target, control_plane) = (goal.kubernetes, node.is_control_plane());
        if goal.scope == Scope::VersionStays || (control_plane && goal.scope == Scope::Etcd) {
            return Ok(());
        }
        self.allows_at_all(node, from, target)?;
        let own = (Some(node.name()), node.level().unwrap_or(from));
        let is_passed = |minor| goal.via.iter().any(|it| it.minor() == minor && !control_plane);
        let skips = own.1.major() != target.major() || !(own.1.minor() + 1..target.minor()).all(is_passed);
        if skips {
            let (who, runs, target) = parts(own, target);
            return Err(Violation::SkipsMinor { who, runs, target });
        }
        self.others_allow(node, target)
    }

    /// What no way there would cure.
    pub fn allows_at_all(
        &self,
        node: &Cached<Node>,
        from: &Version,
        target: &Version,
    ) -> Result<(), Violation> {
        let own = (Some(node.name()), node.newest_version().unwrap_or(from));
        let server = node.is_control_plane().then_some((None, self.server));
        if let Some(newer) = [own].into_iter().chain(server).find(|(_, runs)| target.is_older_than(runs)) {
            let (who, runs, target) = parts(newer, target);
            return Err(Violation::Downgrade { who, runs, target });
        }
        self.unreadable_configuration(node, from, target).map_or(Ok(()), Err)
    }

    /// Whether the cluster's versions leave room for `node` at `target`, however it gets there.
    pub fn others_allow(&self, node: &Node, target: &Version) -> Result<(), Violation> {
        let (control_plane, lag) =
            (node.is_control_plane(), |oldest: Oldest<'_>| oldest.1.minors_behind(target));
        if control_plane && lag(self.oldest_control_plane) > 1 {
            let (who, runs, target) = parts(self.oldest_control_plane, target);
            Err(Violation::SkipsMinor { who, runs, target })
        } else if control_plane && lag(self.oldest_kubelet) > KUBELET_LAG {
            let (who, runs, target) = parts(self.oldest_kubelet, target);
            Err(Violation::LeavesKubeletBehind { who, runs, target })
        } else if !control_plane && lag(self.oldest_control_plane) > 0 {
            let (who, runs, target) = parts(self.oldest_control_plane, target);
            Err(Violation::AheadOfControlPlane { who, runs, target })
        } else {
            Ok(())
        }
    }

    /// A worker's new kubeadm must read what a newer one has stored.
    fn unreadable_configuration(
        &self,
        node: &Cached<Node>,
        from: &Version,
        target: &Version,
    ) -> Option<Violation> {
        let fails = |kubeadm: &Version| {
            kubeadm.minors_behind(self.configured_by) > 0
                && !releases::reads_cluster_configuration(kubeadm, self.configured_by)
        };
        let next_minor = Version::new(from.major(), from.minor().saturating_add(1), 0);
        (!node.is_control_plane() && fails(target)).then(|| Violation::UnreadableConfiguration {
            who: format!("node {}", node.name()),
            runs: from.clone(),
            step: format!("v{}.{}", target.major(), target.minor()),
            // A Machine skips no minor version.
            must_rejoin: node.machine.is_some() && fails(&next_minor),
        })
    }
}

fn parts((name, runs): Oldest<'_>, target: &Version) -> (String, Version, Version) {
    (name.map_or("the API server".to_owned(), |name| format!("node {name}")), runs.clone(), target.clone())
}

#[cfg(test)]
mod tests {
    use crate::fixtures::{control_plane, v, worker};

    use super::*;

    /// Judges the first of `nodes`.
    fn verdict(server: &str, nodes: &[Cached<Node>], target: &str) -> String {
        let (server, node) = (v(server), &nodes[0]);
        let (from, target) = (node.version.as_ref().unwrap(), v(target));
        let allowed = Skew::among(&server, nodes.iter()).allows(node, from, Goal::kubernetes(&target));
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
    fn a_worker_skips_only_the_minors_whose_kubeadm_it_runs() {
        let (server, node) = (v("1.34.3"), worker("w", "1.31.4"));
        let allows = |via: &[Version]| {
            let goal = Goal { via, ..Goal::kubernetes(&server) };
            Skew::among(&server, [].into_iter()).allows(&node, &v("1.31.4"), goal).is_ok()
        };
        assert!(allows(&[v("1.32.3"), v("1.33.4")]));
        assert!(!allows(&[v("1.32.3"), v("1.32.4")]) && !allows(&[v("1.33.4")]));
    }

    #[test]
    fn a_workers_new_kubeadm_must_read_the_configuration() {
        let mut machine = worker("w", "1.29.4");
        machine.view.machine = Some("m".into());
        for target in ["1.29.9", "1.30.3"] {
            assert!(
                verdict("1.31.4", &[worker("w", "1.29.4")], target).ends_with("choose a later minor version")
            );
            assert!(
                verdict("1.31.4", &[machine.clone()], target).ends_with("join it again at a newer version")
            );
        }
        assert_eq!(verdict("1.32.3", &[worker("w", "1.30.3")], "1.31.4"), "allowed");
        assert_eq!(verdict("1.30.3", &[worker("w", "1.29.4")], "1.30.3"), "allowed");
    }
}
