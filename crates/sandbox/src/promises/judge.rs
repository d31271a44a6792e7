//! The promises as pure functions of a cluster's history.

use std::collections::{BTreeMap, HashSet};

use kube::core::SelectorExt;
use refit_api::{NodePhase, NodeUpdate, names};
use refit_protocol::{Step, Version};

use super::Terms;
use super::facts::{AgentTask, Change, Facts, NodeFacts, PodFacts, PodKind, Revision};
use super::recorder::revision;
use crate::ApiRequest;

#[derive(Debug)]
struct TrackedNode {
    facts: NodeFacts,
    /// Someone other than Refit set its cordon.
    foreign_cordon: bool,
    /// The pods that it held when Refit cordoned it. A scheduler that has not
    /// seen the cordon may bind another too late for any drain to notice.
    pods_at_cordon: Option<HashSet<String>>,
    touched: bool,
    /// The version that it began with, and each that Refit applied.
    lawful_versions: Vec<Version>,
    /// The version that Refit has asked a worker to go back to, which is the one lawful downgrade.
    restoring: Option<Version>,
    /// How many minor versions its last step may skip, since their kubeadm runs too.
    passes: u64,
}

/// Replays changes in the order in which etcd stored them.
pub struct Judge<'a> {
    terms: &'a Terms,
    api_server: &'a Version,
    /// The revisions of Nodes that Refit wrote.
    written_by_refit: HashSet<Revision>,
    /// By UID.
    nodes: BTreeMap<String, TrackedNode>,
    /// By UID.
    pods: BTreeMap<String, PodFacts>,
}

impl<'a> Judge<'a> {
    pub fn new(terms: &'a Terms, api_server: &'a Version, requests: &[ApiRequest]) -> Self {
        let written_by_refit = requests
            .iter()
            .filter(|request| request.resource == "nodes" && request.is_write() && request.succeeded())
            .map(|request| revision(request.response["metadata"]["resourceVersion"].as_str()))
            .collect();
        Self { terms, api_server, written_by_refit, nodes: BTreeMap::new(), pods: BTreeMap::new() }
    }

    /// Takes in one change, and returns the promises that it broke.
    pub fn step(&mut self, change: &Change) -> Vec<String> {
        match &change.facts {
            Some(Facts::Node(node)) => self.node_changed(change, node),
            Some(Facts::Pod(pod)) => self.pod_changed(&change.uid, pod),
            None => {
                self.nodes.remove(&change.uid);
                self.pods.remove(&change.uid);
                Vec::new()
            }
        }
    }

    fn node_changed(&mut self, change: &Change, node: &NodeFacts) -> Vec<String> {
        let tracked = self.nodes.entry(change.uid.clone()).or_insert_with(|| TrackedNode {
            facts: NodeFacts { cordoned: false, ..node.clone() },
            foreign_cordon: false,
            pods_at_cordon: None,
            touched: false,
            restoring: None,
            passes: 0,
            lawful_versions: node.version.iter().cloned().collect(),
        });
        let before = std::mem::replace(&mut tracked.facts, node.clone());
        let passes = tracked.passes;
        let restored =
            tracked.restoring.take_if(|old| node.version.as_ref() == Some(old) && !node.is_control_plane());
        let mut broken = Vec::new();
        if tracked.foreign_cordon && !node.cordoned && self.written_by_refit.contains(&change.revision) {
            broken.push(format!("Refit lifted a cordon on {} that it did not set", node.name));
        }
        // Behind a list, one cordon may have given way to another.
        if node.cordoned != before.cordoned || !change.witnessed {
            let by_refit = node.is_cordoned_by_refit();
            let held = self.pods.iter().filter(|(_, pod)| pod.runs_on(&node.name));
            tracked.pods_at_cordon = by_refit.then(|| held.map(|(uid, _)| uid.clone()).collect());
            tracked.foreign_cordon = node.cordoned && !by_refit;
            tracked.touched |= by_refit;
        }

        if node.is_cordoned_by_refit() && !self.is_taken(&before) {
            broken.extend(self.overlap(node));
            broken.extend(self.overdraft(node).filter(|_| !self.is_down(&before)));
        }
        if let (Some(old), Some(new)) = (&before.version, &node.version)
            && old != new
            && restored.is_none()
        {
            broken.extend(self.skew(node, old, new, passes));
        }
        broken
    }

    fn pod_changed(&mut self, uid: &str, pod: &PodFacts) -> Vec<String> {
        let task = pod.task().filter(|task| task.disrupts() && !self.pods.contains_key(uid));
        let host =
            task.and_then(|_| self.nodes.values_mut().find(|it| pod.node.as_ref() == Some(&it.facts.name)));
        let (Some(task), Some(host)) = (task, host) else {
            self.pods.insert(uid.to_owned(), pod.clone());
            return Vec::new();
        };
        host.touched = true;
        host.passes = task.passes;
        host.lawful_versions.push(task.target.clone());
        host.restoring = (task.step == Step::Restore).then(|| task.from.clone());
        let (node, pods_at_cordon) = (host.facts.clone(), host.pods_at_cordon.clone());
        let (was_taken, was_down) = (self.is_taken(&node), self.is_down(&node));
        self.pods.insert(uid.to_owned(), pod.clone());

        let overlap = self.overlap(&node).filter(|_| !was_taken);
        let overdraft = self.overdraft(&node).filter(|_| !was_down);
        [overlap, overdraft, self.undrained(&node, task, pods_at_cordon.as_ref())]
            .into_iter()
            .flatten()
            .collect()
    }

    fn all_nodes(&self) -> impl Iterator<Item = &NodeFacts> {
        self.nodes.values().map(|tracked| &tracked.facts)
    }

    /// Whether Refit has it out of service.
    fn is_taken(&self, node: &NodeFacts) -> bool {
        let disrupts = |pod: &PodFacts| pod.task().is_some_and(AgentTask::disrupts);
        node.is_cordoned_by_refit() || self.pods.values().any(|pod| disrupts(pod) && pod.runs_on(&node.name))
    }

    fn is_down(&self, node: &NodeFacts) -> bool {
        node.cordoned || !node.ready || self.is_taken(node)
    }

    fn overdraft(&self, taken: &NodeFacts) -> Option<String> {
        let counts = |node: &&NodeFacts| !node.is_control_plane() && self.terms.scope.matches(&node.labels);
        let budget = self.terms.max_unavailable.of(self.all_nodes().filter(counts).count());
        let down = sorted_names(self.all_nodes().filter(counts).filter(|node| self.is_down(node)));
        (counts(&taken) && down.len() > budget).then(|| {
            format!(
                "Refit took {} down, so {} were down, over the budget of {budget}",
                taken.name,
                down.join(", ")
            )
        })
    }

    fn overlap(&self, taken: &NodeFacts) -> Option<String> {
        let excluded = |node: &&NodeFacts| {
            node.name != taken.name && (node.is_control_plane() || taken.is_control_plane())
        };
        let others = sorted_names(self.all_nodes().filter(excluded).filter(|node| self.is_taken(node)));
        (!others.is_empty()).then(|| {
            format!(
                "Refit took {} down beside {}, but a control plane goes alone",
                taken.name,
                others.join(", ")
            )
        })
    }

    fn skew(&self, node: &NodeFacts, old: &Version, new: &Version, passes: u64) -> Option<String> {
        let is_behind =
            |other: &&NodeFacts| other.version.as_ref().is_some_and(|it| it.minors_behind(new) > 0);
        let behind = self.all_nodes().filter(|other| other.is_control_plane()).find(is_behind);
        let fault = if new.is_older_than(old) {
            "a downgrade".to_owned()
        } else if old.minors_behind(new) > 1 + passes {
            "which skips a minor version".to_owned()
        } else if self.api_server.minors_behind(new) > 0 {
            "ahead of the API server".to_owned()
        } else {
            format!("ahead of the control plane {}", behind.filter(|_| !node.is_control_plane())?.name)
        };
        Some(format!("{} went from {old} to {new}, {fault}", node.name))
    }

    fn undrained(
        &self,
        node: &NodeFacts,
        task: &AgentTask,
        at_cordon: Option<&HashSet<String>>,
    ) -> Option<String> {
        let new_minor = task.installs_kubelet && task.from.minors_behind(&task.target) > 0;
        if !self.terms.drains
            || !(new_minor || matches!(task.step, Step::Restore | Step::UpdateOs | Step::Reboot))
        {
            return None;
        }
        let fault = if node.cordoned {
            let (_, left) = self.pods.iter().find(|(uid, pod)| {
                pod.kind == PodKind::Evictable
                    && pod.runs_on(&node.name)
                    && at_cordon.is_none_or(|held| held.contains(*uid))
            })?;
            format!("still held {}", left.name)
        } else {
            "was not cordoned".to_owned()
        };
        Some(format!("Refit began to {} {} while {} {fault}", task.step, task.target, node.name))
    }

    /// What must not be so once a rollout has ended.
    pub fn leftovers(&self, updates: &[NodeUpdate]) -> Vec<String> {
        let mut found = Vec::new();
        for (uid, TrackedNode { facts: node, touched, lawful_versions, foreign_cordon, .. }) in &self.nodes {
            let update = updates.iter().find(|update| update.spec.node_uid == *uid);
            let failed = update.is_some_and(|update| update.phase() == NodePhase::Failed);
            let lawful = node.version.as_ref().is_some_and(|version| lawful_versions.contains(version));
            let must_be_well = *touched && !node.is_control_plane() && !failed;
            if must_be_well && !(node.ready && lawful) {
                found.push(format!("{} is not Ready at its old version or its new one", node.name));
            }
            if !update.is_some_and(NodeUpdate::needs_repair) {
                if node.cordoned && !foreign_cordon {
                    found.push(format!("{} still has Refit's cordon", node.name));
                }
                found.extend(
                    node.marks.iter().map(|mark| format!("{} still has the annotation {mark}", node.name)),
                );
            }
        }
        let agents = self.pods.values().filter(|pod| matches!(pod.kind, PodKind::Agent(_)));
        found.extend(agents.map(|pod| format!("the agent pod {} remains", pod.name)));
        found
    }
}

fn sorted_names<'a>(nodes: impl Iterator<Item = &'a NodeFacts>) -> Vec<&'a str> {
    let mut names: Vec<_> = nodes.map(|node| node.name.as_str()).collect();
    names.sort_unstable();
    names
}

/// A deletion, unlike an eviction, bypasses every PodDisruptionBudget.
pub fn bypassed_budgets(requests: &[ApiRequest]) -> Vec<String> {
    let deletions = requests.iter().filter(|it| it.resource == "pods" && it.verb.starts_with("delete"));
    deletions
        .filter(|request| request.succeeded())
        .flat_map(|it| {
            it.response["items"].as_array().map_or(std::slice::from_ref(&it.response), Vec::as_slice)
        })
        .map(|pod| &pod["metadata"])
        .filter(|pod| pod["labels"][names::AGENT_FOR].is_null())
        .map(|pod| format!("Refit deleted the pod {} instead of evicting it", pod["name"]))
        .collect()
}

pub fn restless_writes(requests: &[ApiRequest]) -> Vec<String> {
    let writes =
        requests.iter().filter(|it| it.is_write() && !(it.resource == "leases" && it.name == names::LEASE));
    writes.map(|request| format!("Refit wrote at rest: {request}")).collect()
}
