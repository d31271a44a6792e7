//! A plan's warnings about nodes: what may delay one, or surprise.

use jiff::Timestamp;
use refit_api::{ClusterUpgradeSpec, Procedure};
use refit_protocol::Scope;
use refit_runtime::Cached;

use super::picker::Pick;
use crate::observe::{ClusterState, Node, NodeRules, Pod};
use crate::plan::drain::{self, Drain, Terms};
use crate::plan::goal::Goal;
use crate::plan::route::Stage;
use crate::words;

pub fn of(
    pick: &Pick<'_>,
    goal: Goal<'_>,
    spec: &ClusterUpgradeSpec,
    cluster: &ClusterState,
    now: Timestamp,
) -> Vec<String> {
    let (node, procedure) = (pick.node, &spec.procedure);
    let drain = pick.drain.as_ref().filter(|drain| drain.evicts());
    let mut risks = drain.map(Drain::risks).unwrap_or_default();
    let is_undrained = drain.is_none() && goal.replaces_kubelet(node);
    if is_undrained && node.version.as_ref().is_ok_and(|from| from.minors_behind(goal.kubernetes) > 0) {
        risks.push("gets a new minor version undrained, which may restart its containers".into());
    }
    if drain.is_none() && goal.work(procedure, node).may_reboot {
        risks.push("is rebooted undrained, which stops its pods".into());
    }
    if let Some(pod) = pick.unschedulable.filter(|pod| drain.is_some_and(|drain| !drain.is_pinned(pod))) {
        risks.push(format!(
            "too little room: pod {} fits on no node that stays up, so it is down until one returns, and its \
             PodDisruptionBudget may hold up drains; add a node that suits it, or lower --max-unavailable",
            pod.id.key
        ));
    }
    if let Some(pod) = pick.long_job.filter(|_| !node.is_control_plane()) {
        let timeout = words::length(spec.pacing.long_jobs.timeout);
        risks.push(format!("goes last, and waits up to {timeout} for the long job {}, cordoned", pod.id.key));
        let certain =
            drain.map(|drain| drain.blockers_beside(&spec.pacing.long_jobs, now)).unwrap_or_default();
        let later = drain.into_iter().flat_map(Drain::blockers).find(|blocker| !certain.contains(blocker));
        risks.extend(later.map(|blocker| format!("is blocked if that wait runs out: {blocker}")));
    }
    let takes_pods = |other: &Cached<Node>| !other.is_down() && NodeRules::default().allow(other);
    let hooks = [
        procedure
            .hooks
            .before_drain
            .as_ref()
            .filter(|_| !node.is_control_plane() || goal.scope == Scope::WithKubelet),
        procedure.hooks.before_uncordon.as_ref(),
    ];
    let needs_room = drain.is_some() && hooks.into_iter().flatten().any(|hook| !hook.on_node);
    if needs_room && !cluster.nodes.around(&node.id.key).any(takes_pods) {
        risks.push("no other node takes pods while it is cordoned, so a hook's Job may never start; add --hooks-on-node".into());
    }
    risks.extend(
        cluster.other_tool_on(node, now).map(|tool| format!("waits, since {}", tool.working_on("it"))),
    );
    risks.extend(refusal_by_kubelet(node, cluster));
    risks
}

fn refusal_by_kubelet(node: &Cached<Node>, cluster: &ClusterState) -> Option<String> {
    let running = cluster.workloads.iter().flat_map(|it| Pod::living_on(&it.pods, node.name())).count();
    let (state, cure) = match &node.pressure {
        Some(pressure) => (format!("has {pressure}"), "relieve that"),
        None if node.allocatable.is_filled_by(running) => {
            (format!("is at its limit of {}", words::count(running, "pod")), "move one")
        }
        None => return None,
    };
    Some(format!("{state}, so its kubelet would refuse the agent's pod; {cure} first"))
}

/// A worker that goes up without a drain still needs one to go back.
pub fn going_back(stage: &Stage<'_>, procedure: &Procedure, cluster: &ClusterState) -> Option<String> {
    let undrained = stage
        .moves
        .iter()
        .filter(|it| {
            it.goal().work(procedure, it.node).restarts_kubelet
                && !drain::is_needed(procedure, it.node, it.goal())
        })
        .map(|it| it.node);
    let mut stuck = undrained.filter_map(|node| {
        let drain = Drain::of(node, cluster, Terms::back(&procedure.drain, node)?).ok()?;
        Some((node.name(), drain.blockers().pop()?))
    });
    let (first, blocker) = stuck.next()?;
    let others = match stuck.count() {
        0 => String::new(),
        more => format!(" (and likewise {})", words::count(more, "more worker")),
    };
    Some(format!("if {first} fails a health gate, it cannot be rolled back: {blocker}{others}"))
}

pub fn unread(cluster: &ClusterState) -> Option<String> {
    let cause = cluster.workloads.as_ref().ok()?.unread.as_ref()?;
    Some(format!("this plan leaves out local volumes and admission webhooks: {cause}"))
}
