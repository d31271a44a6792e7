//! Whether the cluster itself is in a state that Kubernetes supports.

use jiff::SignedDuration;
use refit_upgrade::KUBELET_LAG;
use refit_upgrade::observe::Node;
use refit_upgrade::words::{length, some_of};

use super::{Verdict, or_ok};
use crate::args::Controllers;
use crate::doctor::Finding;
use crate::doctor::facts::Facts;

/// kubeadm dates a new certificate back by five minutes, and leader elections suffer long before that.
const WRONG_BY: SignedDuration = SignedDuration::from_secs(30);
/// A kubelet renews its Lease every 10 s, and its Node is not Ready after 50 s without.
const OLDEST_RENEWAL: SignedDuration = SignedDuration::from_mins(1);

pub fn skew(facts: &Facts) -> Verdict<'_> {
    let Some(server) = facts.server.as_ref().filter(|_| facts.runs(Controllers::Upgrade)) else {
        return Ok(Vec::new());
    };
    let nodes = facts.nodes.get()?;
    let components = Node::control_planes(nodes).filter_map(|node| node.components.as_ref());
    let mut planes: Vec<_> = components.flat_map(|it| [&it.oldest, &it.newest]).chain([server]).collect();
    planes.sort_by(|one, other| one.cmp_release(other));
    let (oldest, newest) = (planes[0], planes[planes.len() - 1]);
    let those = |breaks: &dyn Fn(&refit_protocol::Version) -> bool| {
        let found = nodes.iter().filter_map(|node| Some((node.name(), node.version.as_ref().ok()?)));
        let found =
            some_of(found.filter(|it| breaks(it.1)).map(|(node, version)| format!("{node} ({version})")));
        (!found.is_empty()).then_some(found)
    };
    let mut findings = Vec::new();
    if oldest.minors_behind(newest) > 1 {
        let message = format!("control planes run {oldest} and {newest}, more than one minor version apart");
        findings.push(Finding::failure(
            message,
            "remove the older ones, and join them again at the newer version",
        ));
    }
    if let Some(ahead) = those(&|kubelet| oldest.minors_behind(kubelet) > 0) {
        let message = format!("a kubelet must not be newer than the control plane's {oldest}: {ahead}");
        findings.push(Finding::failure(
            message,
            "take the control planes there with `refit upgrade --to VERSION`",
        ));
    }
    if let Some(behind) = those(&|kubelet| kubelet.minors_behind(newest) > KUBELET_LAG) {
        let message = format!(
            "a kubelet must be within {KUBELET_LAG} minor versions of the control plane's {newest}: {behind}"
        );
        findings.push(Finding::failure(message, format!("run `refit upgrade --to {newest}`")));
    }
    Ok(or_ok(findings, "the control plane and the kubelets are within Kubernetes' version skew rules"))
}

pub fn clocks(facts: &Facts) -> Verdict<'_> {
    const FIX: &str = "turn on time synchronisation there, as with `timedatectl set-ntp true`";
    let Some(own) = facts.clock_lead else { return Ok(Vec::new()) };
    let by = |lead: SignedDuration| {
        let seconds = std::time::Duration::from_secs(lead.as_secs().unsigned_abs());
        format!("{} {}", length(seconds), if lead.is_negative() { "behind" } else { "ahead" })
    };
    let mut findings = Vec::new();
    if own.abs() > WRONG_BY {
        let message = format!(
            "this machine's clock is {}, compared with the API server's, which Refit goes by",
            by(own)
        );
        findings.push(Finding::warning(message, "turn on time synchronisation on whichever is wrong"));
    }
    let is_ready =
        |name: &str| facts.nodes.0.iter().flat_map(|it| it.iter()).any(|it| it.name() == name && it.ready);
    let is_wrong = |(node, lead): &&(String, SignedDuration)| {
        *lead > WRONG_BY || (*lead < -(WRONG_BY + OLDEST_RENEWAL) && is_ready(node))
    };
    let wrong = some_of(
        facts.renewals.get()?.iter().filter(is_wrong).map(|(node, lead)| format!("{node} ({})", by(*lead))),
    );
    if !wrong.is_empty() {
        findings
            .push(Finding::warning(format!("a node's clock differs from the API server's: {wrong}"), FIX));
    }
    Ok(or_ok(findings, "no clock is far from the API server's"))
}
