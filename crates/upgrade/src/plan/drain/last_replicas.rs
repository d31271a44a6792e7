//! Keeps one replica up, for workloads that have no PodDisruptionBudget to do so.

use refit_runtime::Cached;

use super::{Drain, Leaving};
use crate::observe::evictions::{Answer, Answers};
use crate::observe::{Pod, PodState};

impl<'a> Drain<'a> {
    /// Whether the pod must wait, since no replica of its workload would be Ready if all such left now.
    pub(super) fn is_last_replica(&self, leaving: &Leaving<'a>, answers: &Answers) -> bool {
        let (pod, around) = (leaving.pod, &self.around);
        let (Some(name), true, PodState::Ready) = (workload_of(pod), leaving.budgets.is_empty(), pod.state)
        else {
            return false;
        };
        let stem = Pod::name_stem(name);
        let replicas = || {
            let alike = around.workloads.pods.named_like(&pod.id.key.namespace, stem);
            alike.filter(|other| other.state != PodState::Finished && workload_of(other) == Some(name))
        };
        let is_up = |it: &&Cached<Pod>| {
            it.state == PodState::Ready && answers.get(&it.id.uid) != Some(&Answer::Accepted)
        };
        let is_safe = |it: &Cached<Pod>| {
            around.keeps_serving(it) || self.staying.iter().any(|(own, _)| own.id == it.id)
        };
        if replicas().filter(is_up).any(is_safe) {
            return false;
        }
        let wanted = around.cluster.replicas.iter().find_map(|all| all.wanted_beside(pod)).unwrap_or(0);
        let lacks_room = replicas().any(|it| it.is_unschedulable) || !around.has_room_for(pod);
        if replicas().count().max(wanted) < 2 || lacks_room {
            return false;
        }
        // The first goes at once, on whichever node it is. The others follow its replacement.
        let up: Vec<_> = replicas().filter(is_up).collect();
        let is_on_its_way = |it: &Cached<Pod>| {
            !is_up(&it) && (around.is_new(it) || matches!(it.state, PodState::Terminating | PodState::Ready))
        };
        !(up.len() > 1 && up[0].id == pod.id && !replicas().any(is_on_its_way))
    }
}

/// The name of its Deployment, `ReplicaSet` or `StatefulSet`. A Deployment has several `ReplicaSets` while it rolls.
fn workload_of(pod: &Pod) -> Option<&str> {
    let controller =
        pod.controller.as_ref().filter(|it| matches!(&*it.kind, "ReplicaSet" | "StatefulSet"))?;
    let hash = pod.labels.get("pod-template-hash");
    Some(hash.and_then(|hash| controller.name.strip_suffix(&**hash)).unwrap_or(&controller.name))
}
