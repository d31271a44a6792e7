//! When a control plane may be taken from etcd, and which versions etcd may move between.

use anyhow::Result;
use refit_protocol::Version;
use refit_protocol::releases::{Change, etcd};

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub is_own: bool,
    /// False for a learner.
    pub votes: bool,
    pub is_healthy: bool,
    pub version: Option<Version>,
}

/// A member goes down for a while with its node's upgrade, and for good if that fails.
pub fn quorum_problem(members: &[Member]) -> Option<String> {
    let voters: Vec<_> = members.iter().filter(|member| member.votes).collect();
    let quorum = voters.len() / 2 + 1;
    let left = voters.iter().filter(|member| member.is_healthy && !member.is_own).count();
    let unhealthy: Vec<_> = voters.iter().filter(|it| !it.is_healthy).map(|it| it.name.as_str()).collect();

    if left < quorum && voters.len() > 1 {
        let fix = match &*unhealthy {
            [] => "add a third member".to_owned(),
            names => format!("repair or remove {} first", names.join(" and ")),
        };
        return Some(format!(
            "etcd would lose its quorum without this node: it needs {quorum} of its {} members, and {left} \
             would be left; {fix}",
            voters.len()
        ));
    }
    let own_ails = members.iter().any(|member| member.is_own && !member.is_healthy);
    own_ails
        .then(|| "this node's etcd member is not healthy; see its log and `etcdctl alarm list`".to_owned())
}

/// For a kubeadm that asks every member for its status before it touches this host's.
pub fn absent_member_problem(members: &[Member], kubeadm: &Version) -> Option<String> {
    let absent: Vec<_> = members.iter().filter(|it| it.votes && !it.is_healthy).map(|it| &*it.name).collect();
    (!absent.is_empty()).then(|| {
        format!(
            "kubeadm {kubeadm} upgrades etcd only while every member is healthy; repair or remove {} first, \
             or pass --skip-etcd",
            absent.join(" and ")
        )
    })
}

/// One healthy endpoint proves a quorum, so no more are asked.
pub fn external_problem(answers: impl Iterator<Item = Result<()>>) -> Option<String> {
    let mut failures = Vec::new();
    for answer in answers {
        failures.push(format!("{:#}", answer.err()?));
    }
    Some(format!(
        "this node has no etcd manifest, and none of its API server's --etcd-servers is healthy; repair etcd \
         first ({})",
        failures.join("; ")
    ))
}

/// `coming` is the version that this `kubeadm` is about to give this host's member.
pub fn version_problem(members: &[Member], coming: &Version, kubeadm: &Version) -> Option<String> {
    flags_problem(coming, kubeadm)
        .or_else(|| too_old(members, coming, kubeadm))
        .or_else(|| unknown_version(members, coming))
}

pub fn flags_problem(coming: &Version, kubeadm: &Version) -> Option<String> {
    (!can_install(kubeadm, coming)).then(|| {
        format!(
            "kubeadm {kubeadm} writes flags that etcd {coming} does not know; bring etcd to 3.6 with the \
             cluster's present release and remove etcd.local.imageTag from the ConfigMap kubeadm-config, or pass \
             --skip-etcd"
        )
    })
}

fn can_install(kubeadm: &Version, etcd: &Version) -> bool {
    etcd.has_reached(3, 6) || !Change::KubeadmNeedsEtcd36.applies_to(kubeadm)
}

/// A silent member does not matter once all that answer run the coming minor version.
pub fn unknown_version(members: &[Member], coming: &Version) -> Option<String> {
    let known: Vec<_> = members.iter().filter_map(|member| member.version.as_ref()).collect();
    if !known.is_empty() && known.iter().all(|version| version.minors_behind(coming) == 0) {
        return None;
    }
    let silent = match members {
        [] => "its members",
        _ => &members.iter().find(|member| member.version.is_none())?.name,
    };
    Some(format!(
        "kubeadm would install etcd {coming}, and the version of {silent} cannot be read; repair etcd first, \
         or pass --skip-etcd"
    ))
}

fn too_old(members: &[Member], coming: &Version, kubeadm: &Version) -> Option<String> {
    let (name, oldest) = members
        .iter()
        .filter_map(|member| Some((&member.name, member.version.as_ref()?)))
        .min_by(|(_, a), (_, b)| a.cmp_release(b))?;

    let later = |minors| Version::new(oldest.major(), oldest.minor().saturating_add(minors), 0);
    // `step` is the minor version to pin.
    let (reason, step) = match (oldest.minors_behind(coming), etcd::floor(coming)) {
        (0, _) => return None,
        (1, Some(floor)) if !oldest.is_older_than(&floor.version) => return None,
        (1, Some(etcd::Floor { version, risk })) => (format!("below {version} {risk}"), 0),
        (1, None) => ("this Refit does not know what that move needs, which a newer one may".to_owned(), 0),
        _ => ("etcd moves one minor version at a time".to_owned(), 1),
    };
    let (next, step) = (later(step + 1), later(step));
    let minor = format!("{}.{}", step.major(), step.minor());
    // Kubernetes' images of etcd have a revision in their tags.
    let tag = match etcd::floor(&next) {
        Some(floor) => format!("{minor}.{}-0 or a later {minor}", floor.version.patch()),
        None => format!("the tag of a {minor} release"),
    };
    let when = if can_install(kubeadm, &step) {
        "for this upgrade"
    } else {
        "and apply that with the cluster's present kubeadm"
    };
    Some(format!(
        "kubeadm would move etcd to {coming} while {name} runs {oldest}, and {reason}; set etcd.local.imageTag \
         in the ConfigMap kubeadm-config to {tag} {when}, or pass --skip-etcd"
    ))
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    /// The first is this host's. `+` is healthy, `-` is not, and `l` is a healthy learner.
    fn members(states: &str) -> Vec<Member> {
        let member = |(index, state)| Member {
            name: format!("cp{}", index + 1),
            is_own: index == 0,
            votes: state != 'l',
            is_healthy: state != '-',
            version: None,
        };
        states.chars().enumerate().map(member).collect()
    }

    #[test]
    fn the_others_must_make_a_quorum_unless_there_are_none() {
        for states in ["+", "+l", "+++", "++++", "++++-", "l++"] {
            assert_eq!(quorum_problem(&members(states)), None, "{states}");
        }
        for (states, fix) in [
            ("++", "add a third member"),
            ("++-", "it needs 2 of its 3 members, and 1 would be left; repair or remove cp3 first"),
            ("++-l", "cp3 first"),
            ("+++-", "cp4 first"),
            ("+++--", "cp4 and cp5 first"),
            ("-", "`etcdctl alarm list`"),
            ("-++", "`etcdctl alarm list`"),
        ] {
            assert!(quorum_problem(&members(states)).unwrap().ends_with(fix), "{states}");
        }
    }

    #[test]
    fn an_external_etcd_needs_one_healthy_endpoint() {
        assert_eq!(external_problem([Err(anyhow!("a")), Ok(())].into_iter()), None);
        assert!(
            external_problem([Err(anyhow!("a")), Err(anyhow!("b"))].into_iter()).unwrap().ends_with("(a; b)")
        );
    }

    #[test]
    fn an_older_kubeadm_needs_more_than_a_quorum() {
        let problem = |states| absent_member_problem(&members(states), &Version::new(1, 34, 3));
        assert_eq!(problem("+++++"), None);
        assert!(problem("++++-").unwrap().ends_with("repair or remove cp5 first, or pass --skip-etcd"));
    }

    fn moving(versions: [&str; 3], image: &str) -> Option<String> {
        moving_with(34, versions, image)
    }

    fn moving_with(kubeadm: u64, versions: [&str; 3], image: &str) -> Option<String> {
        let mut members = members("+++");
        for (member, version) in members.iter_mut().zip(versions) {
            member.version = version.parse().ok();
        }
        version_problem(&members, &Version::of_image(image)?, &Version::new(1, kubeadm, 3))
    }

    /// The images are those that kubeadm v1.33.4 and v1.34.3 list.
    #[test]
    fn every_member_needs_3_5_26_before_3_6() {
        let (old, new) = ("registry.k8s.io/etcd:3.5.21-0", "registry.k8s.io/etcd:3.6.5-0");
        assert!(moving(["3.5.26", "3.5.21", "3.5.26"], new).unwrap().contains("while cp2 runs v3.5.21"));
        assert_eq!(moving(["3.5.26", "3.6.5", "3.5.27"], new), None);
        assert_eq!(moving(["3.5.16"; 3], old), None);
        assert_eq!(moving(["3.5.21"; 3], "mirror.test:5000/etcd:v3.5.26-eks-1-34-5@sha256:00"), None);
        assert!(moving(["3.4.16"; 3], new).unwrap().contains("to 3.5.26-0 or a later 3.5 for this upgrade"));
    }

    #[test]
    fn every_member_needs_3_6_11_before_3_7() {
        let moving = |versions| moving_with(37, versions, "registry.k8s.io/etcd:3.7.0-0");
        let problem = moving(["3.6.11", "3.6.8", "3.7.0"]).unwrap();
        assert!(problem.contains("while cp2 runs v3.6.8, and below v3.6.11"), "{problem}");
        assert!(problem.contains("to 3.6.11-0 or a later 3.6 for this upgrade"), "{problem}");
        assert_eq!(moving(["3.6.11", "3.6.14", "3.7.0"]), None);
    }

    #[test]
    fn a_move_that_the_table_lacks_does_not_pass() {
        assert!(
            moving_with(39, ["3.7.9"; 3], "etcd:3.8.0-0").unwrap().contains("does not know what that move")
        );
        assert_eq!(moving_with(39, ["3.8.0"; 3], "etcd:3.8.2-0"), None);
    }

    #[test]
    fn no_pin_to_3_5_is_accepted_or_advised_from_1_36() {
        assert_eq!(moving_with(35, ["3.5.21"; 3], "etcd:3.5.26-0"), None);
        assert!(moving_with(36, ["3.5.26"; 3], "etcd:3.5.26-0").unwrap().contains("writes flags that etcd"));
        assert!(
            moving_with(36, ["3.5.21"; 3], "etcd:3.6.8-0").unwrap().contains("the cluster's present kubeadm")
        );
    }

    #[test]
    fn a_version_that_cannot_be_read_does_not_pass() {
        let new = "etcd:3.6.5-0";
        assert!(moving(["3.5.26", "", "3.5.26"], new).unwrap().contains("the version of cp2 cannot be read"));
        assert!(moving([""; 3], new).unwrap().contains("the version of cp1"));
        assert!(
            version_problem(&[], &Version::new(3, 6, 5), &Version::new(1, 34, 3))
                .unwrap()
                .contains("the version of its members")
        );
        assert_eq!(moving(["3.6.4", "", "3.6.5"], new), None);
    }

    #[test]
    fn no_image_and_no_members_version_causes_a_panic() {
        crate::fuzz::survives(&["r.test:5000/etcd:v3.6.5-0@sha256:00", "3.5.21"], |text| {
            moving(["3.5.21"; 3], text);
            moving([text; 3], "etcd:3.6.5-0");
        });
    }

    #[test]
    fn the_largest_minor_does_not_overflow() {
        assert!(moving(["2.18446744073709551615.0"; 3], "etcd:3.6.5").is_some());
    }
}
