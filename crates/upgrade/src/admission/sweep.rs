//! Deletes agent pods whose reports have been recorded, many with one request.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use refit_api::{NodePhase, Slot, names};
use refit_protocol::Step;
use refit_runtime::{Cached, Key, Kind as _, Verb};

use super::Round;
use super::record::confirm_gone;
use crate::observe::{AgentPod, AgentState, Kind, Write};

/// While hosts are at work, spent pods stay until there are so many, or one is this old.
const BATCH: usize = 40;
const LONGEST_STAY: SignedDuration = SignedDuration::from_mins(1);
/// Their updates' UIDs must fit into a URL.
const LARGEST_BATCH: usize = 100;

#[derive(Default)]
pub struct Sweep {
    pub writes: Vec<Write>,
    pub due_at: Option<Timestamp>,
}

impl Round<'_> {
    pub(super) fn sweep(&self, is_quiet: bool) -> Sweep {
        let pods = self.cluster.agents.iter().flat_map(|pods| pods.iter());
        let spent: Vec<_> = pods.filter(|pod| self.is_spent(pod)).collect();
        let oldest = spent.iter().filter_map(|pod| pod.created).min();
        let due_at = oldest.and_then(|created| created.checked_add(LONGEST_STAY).ok());
        if !is_quiet && spent.len() < BATCH && due_at.is_some_and(|due| self.now < due) {
            return Sweep { writes: Vec::new(), due_at };
        }
        let mut slots: Vec<_> = self.record.iter().flat_map(|record| &record.spec.slots).collect();
        slots.retain(|slot| self.update_of(slot).is_none() && self.has_spent_pods(slot));
        let confirmations = slots.into_iter().map(confirm_gone);
        // Apart, since an update that is past staging may be running another pod by now.
        let (staged, ended): (Vec<_>, Vec<_>) = spent.into_iter().partition(|pod| is_for(pod, Step::Stage));
        let batches = staged.chunks(LARGEST_BATCH).chain(ended.chunks(LARGEST_BATCH));
        Sweep { writes: confirmations.chain(batches.map(delete_all)).collect(), due_at: None }
    }

    pub(super) fn has_spent_pods(&self, slot: &Slot) -> bool {
        self.cluster.agents.iter().flat_map(|pods| pods.group(&slot.uid)).any(|pod| self.is_spent(pod))
    }

    pub(super) fn is_agent_running(&self, update_uid: &str) -> bool {
        let mut pods = self.cluster.agents.iter().flat_map(|pods| pods.group(update_uid));
        pods.any(|pod| !pod.terminating && matches!(pod.state, AgentState::Underway(_)))
    }

    fn is_spent(&self, pod: &AgentPod) -> bool {
        let (Some(node), Some(uid)) = (&pod.node, &pod.update) else { return false };
        if pod.terminating || pod.step.is_none() || matches!(pod.state, AgentState::Underway(_)) {
            return false;
        }
        match self.updates.get(&self.target.update_key(node)).filter(|update| update.id.uid == *uid) {
            Some(update) if is_for(pod, Step::Stage) => {
                !matches!(update.phase(), NodePhase::Pending | NodePhase::Staging)
            }
            Some(update) => update.phase() == NodePhase::Succeeded && !is_for(pod, Step::Restore),
            None => {
                let mut slots = self.record.iter().flat_map(|record| &record.spec.slots);
                slots.any(|slot| slot.uid == *uid && self.update_of(slot).is_none())
            }
        }
    }
}

fn is_for(pod: &AgentPod, step: Step) -> bool {
    pod.step.as_ref() == Some(&step.to_string())
}

fn delete_all(pods: &[&Cached<AgentPod>]) -> Write {
    let values = |label: fn(&AgentPod) -> &Option<String>| {
        pods.iter().filter_map(|pod| label(pod).clone()).collect::<BTreeSet<_>>().into_iter().collect()
    };
    let labels =
        vec![(names::AGENT_FOR, values(|pod| &pod.update)), (names::AGENT_STEP, values(|pod| &pod.step))];
    let key = Key::new(pods.first().map_or("", |pod| &pod.id.key.namespace), "");
    Kind::AgentPod.write(&key, "delete each spent", Verb::DeleteLabelled(labels))
}
