//! Who is in the pool: each member of the scale set, with its child, its Machine and its Node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_azure::ResourceId;
use refit_azure::model::{ProvisioningState, ScaleSet};
use refit_cluster_api::Machine;
use refit_runtime::Cached;
use sha2::{Digest, Sha256};

use super::change::Goal;
use super::models::FREES_A_MODEL;
use super::removals::Removals;
use super::rollout::Candidate;
use super::{Draft, new_child};
use crate::machine_pool::MachinePool;
use crate::nodes::Node;
use crate::scale_sets::azure::{Build, Member, Missing, Survey};
use crate::scale_sets::halt::Halt;
use crate::scale_sets::names::DELETE_MACHINE;
use crate::scale_sets::snapshot::Place;
use crate::scale_sets::view::Child;

pub struct Roster<'a> {
    pub survey: &'a Survey,
    pub seats: Vec<Seat<'a>>,
    /// The children that no member answers to.
    unseated: Vec<(&'a Cached<Child>, Option<&'a Cached<Machine>>)>,
    pub knows_nodes: bool,
}

pub struct Seat<'a> {
    pub member: &'a Member,
    child: Option<&'a Cached<Child>>,
    pub machine: Option<&'a Cached<Machine>>,
    node: Option<&'a Cached<Node>>,
}

impl Seat<'_> {
    pub fn has_ready_node(&self) -> bool {
        self.node.is_some_and(|node| node.ready)
    }

    pub fn is_leaving(&self) -> bool {
        let has_lost_machine =
            |child: &Child| child.metadata.owner("Machine").is_some() && self.machine.is_none();
        self.member.state == ProvisioningState::Deleting
            || self.child.is_some_and(|child| child.metadata.is_deleting() || has_lost_machine(child))
            || self.machine.is_some_and(|machine| machine.meta.is_deleting())
    }

    /// Why it goes whatever the budget.
    fn verdict(&self) -> Option<&'static str> {
        let is_marked = self.child.is_some_and(|child| child.is_marked())
            || self.machine.is_some_and(|machine| machine.meta.annotation(DELETE_MACHINE).is_some());
        let has_failed = self.member.state == ProvisioningState::Failed;
        has_failed
            .then_some("its VM has failed")
            .or(is_marked.then_some("it has the delete-machine annotation"))
    }

    /// One without a child is the newest.
    fn created(&self) -> Timestamp {
        self.child.and_then(|child| child.metadata.creation_timestamp).unwrap_or(Timestamp::MAX)
    }
}

impl<'a> Roster<'a> {
    pub fn take(draft: &mut Draft<'a>, survey: &'a Survey) -> Result<Self, Halt> {
        let snapshot = draft.snapshot;
        let (mut seated, mut unseated) = (BTreeMap::new(), Vec::new());
        for child in snapshot.children_of(&draft.pool.id.key)? {
            let pair = (child, snapshot.machine_of(child)?);
            match survey.member_for(child) {
                Some(member) => drop(seated.insert(&member.id, pair)),
                None => unseated.push(pair),
            }
        }
        let seats = survey.members.values().map(|member| {
            let (child, machine) = seated.get(&member.id).copied().unzip();
            Seat {
                member,
                child,
                machine: machine.flatten(),
                node: snapshot.node_of(&member.id).ok().flatten(),
            }
        });
        // A new cluster has no kubeconfig for a while, and until the pool has machines that is no news.
        if !survey.members.is_empty() {
            draft.note(snapshot.nodes.as_ref().map(drop).map_err(Halt::from));
        }
        Ok(Self { survey, seats: seats.collect(), unseated, knows_nodes: snapshot.nodes.is_ok() })
    }

    /// Whether a child is on its way out. `None` if there is no such child.
    pub fn is_leaving(&self, child: &str) -> Option<bool> {
        let seat = self.seats.iter().find(|seat| seat.child.is_some_and(|it| it.name() == child));
        let is_unseated = || self.unseated.iter().any(|(it, _)| it.name() == child).then_some(true);
        seat.map(Seat::is_leaving).or_else(is_unseated)
    }

    /// A new Uniform scale set counts its instances from 0 again, so the Machine of a lost VM would drain and delete
    /// the new one of that ID.
    pub fn ensure_ids_are_free(&self, set: &ResourceId) -> Result<(), Halt> {
        let is_instance =
            |child: &Child| child.resource.as_ref().and_then(ResourceId::parent).as_ref() == Some(set);
        match self.unseated.iter().find(|(child, _)| is_instance(child)) {
            Some((child, _)) if self.survey.set.is_none() => Err(Halt::waiting(
                "WaitingForDeletion",
                format!(
                    "the scale set is gone, and is made again once Cluster API has deleted its Machines, such as {}",
                    child.name()
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Cluster API deletes a Node whose exact ID leaves the list. So an ID leaves only with its VM and its
    /// child, and is respelled only to match its Node.
    pub fn publish(&self, draft: &mut Draft<'_>, place: &Place<'_>) {
        let spec = &draft.pool.spec;
        let parsed = spec
            .provider_ids
            .iter()
            .filter_map(|id| Some((ResourceId::from_provider_id(id).ok()?, id.clone())));
        let mut ids: BTreeMap<_, _> = parsed.collect();
        ids.retain(|id, _| {
            !self.survey.missing.contains_key(id)
                || self.unseated.iter().any(|(child, _)| child.resource.as_ref() == Some(id))
        });
        for Seat { member, child, node, .. } in &self.seats {
            if let Some(spelling) = node.and_then(|node| node.provider_id.clone()) {
                ids.insert(member.id.clone(), spelling);
            } else if child.is_some() || member.state != ProvisioningState::Deleting {
                let own = child.filter(|child| child.resource.as_ref() == Some(&member.id));
                let spelling =
                    || own.map_or_else(|| member.id.provider_id(), |child| child.provider_id.clone());
                ids.entry(member.id.clone()).or_insert_with(spelling);
            }
        }
        let ids: BTreeSet<_> = ids.into_values().collect();
        if !ids.iter().eq(&spec.provider_ids) {
            draft.edit.set(&["spec", "providerIDList"], &ids, &format!("list {} provider IDs", ids.len()));
        }
        if self.survey.set.is_some()
            && ResourceId::from_provider_id(&spec.provider_id).as_ref() != Ok(&place.set)
        {
            draft.edit.set(&["spec", "providerID"], place.set.provider_id(), "record the scale set's ID");
        }
    }

    /// Gives each member a child, and takes away the children of those that Azure has lost.
    pub fn mirror(&self, draft: &mut Draft<'_>, place: &Place<'_>, machine_pool: &Cached<MachinePool>) {
        for seat in &self.seats {
            if let Some(((_, error), child)) = draft.snapshot.azure.failure(&seat.member.id).zip(seat.child) {
                let message = format!("cannot delete the VM of {}: {error}", child.name());
                draft.note(Err(Halt::blocked("DeletionFailed", message)));
            }
            if seat.member.state == ProvisioningState::Deleting {
                draft.delete_machine(seat.machine, "Azure is deleting its VM");
            } else if seat.child.is_none() {
                new_child::create(draft, place, machine_pool, seat.member);
            }
        }
        for (child, machine) in &self.unseated {
            match self.survey.missing_for(child) {
                Some(Missing::Gone) => draft.delete_machine(*machine, "its VM is gone"),
                Some(Missing::Stranger) if !child.metadata.is_deleting() => draft.note(Err(Halt::blocked(
                    "ForeignMachine",
                    format!("{} names a VM that is not in the scale set; delete its Machine", child.name()),
                ))),
                _ => {}
            }
        }
    }

    /// Removes failed, marked, surplus and outdated machines, by way of their Machines.
    pub fn thin_out(
        &self,
        draft: &mut Draft<'_>,
        goal: &Goal<'_>,
        set: &ScaleSet,
        removals: Removals,
    ) -> Result<(), Halt> {
        if !self.knows_nodes {
            return Ok(());
        }
        let mut staying: Vec<_> = self.seats.iter().filter(|seat| !seat.is_leaving()).collect();
        staying
            .retain(|seat| seat.verdict().inspect(|why| draft.delete_machine(seat.machine, why)).is_none());
        // Instance IDs are counters, which order the children that were made in one second.
        let age = |seat: &&Seat<'_>| (seat.created(), seat.member.id.name().len(), seat.member.id.clone());
        match goal.spec.strategy.rolling_update.delete_policy.as_str() {
            "Newest" => staying.sort_by_cached_key(|seat| Reverse(age(seat))),
            "Random" => {
                staying.sort_by_cached_key(|seat| Sha256::digest(seat.child.map_or("", |it| &it.id.uid)))
            }
            _ => staying.sort_by_cached_key(age),
        }

        // Until the scale set has the new model, a replacement would be no better than what it replaces.
        let wanted = goal.build();
        let can_replace = !Build::of(set).differs_from(&wanted);
        let candidate = |seat: &&Seat<'_>| Candidate {
            is_outdated: can_replace
                && (seat.member.build.differs_from(&wanted) || goal.retires(seat.member)),
            is_ready: seat.has_ready_node() && seat.member.state == ProvisioningState::Succeeded,
        };
        let candidates: Vec<_> = staying.iter().map(candidate).collect();
        let mut chosen = goal.bounds.select(&candidates);
        chosen.retain(|&place| staying[place].machine.is_some());
        let children: Vec<_> =
            chosen.iter().filter_map(|&place| Some(staying[place].child?.name())).collect();
        if removals.admit(draft, &children) {
            for place in chosen {
                let why = if goal.retires(staying[place].member) {
                    FREES_A_MODEL
                } else if candidates[place].is_outdated {
                    "it runs an old model"
                } else {
                    "the pool has too many"
                };
                draft.delete_machine(staying[place].machine, why);
            }
        }
        if goal.bounds.surge + goal.bounds.unavailable == 0 && candidates.iter().any(|it| it.is_outdated) {
            return Err(Halt::invalid(
                "maxSurge is 0 and maxUnavailable rounds down to 0; raise one of them",
            ));
        }
        Ok(())
    }
}
