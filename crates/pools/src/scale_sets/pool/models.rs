//! Keeps a Uniform scale set under Azure's limit of ten models in use.
//!
//! Each new join token makes a model, and a VM stays on the one that it was made from. Azure can move a running VM to
//! the latest, but may restart it undrained. So the VMs of the least used models are replaced, as in a rollout.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Draft;
use super::change::Goal;
use super::roster::Roster;
use crate::scale_sets::azure::Survey;
use crate::scale_sets::names::MODELS;

/// With this many besides the latest, the replacements still have room for two of their own.
const CROWDED: usize = 7;
const ROOMY: usize = 5;

type InstanceIds = BTreeSet<String>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Models {
    /// Azure says only whether a VM has the latest model. Those that lost it at one time share one. Oldest first.
    older: Vec<InstanceIds>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub retiring: InstanceIds,
    /// In an autoscaled pool, the VM that goes next, and the capacity that includes its replacement.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<(String, u32)>,
}

impl Models {
    pub fn review(draft: &mut Draft<'_>, goal: &Goal<'_>, survey: &Survey) -> Self {
        let stored: Self = draft.recorded(MODELS);
        let behind = survey.members.values().filter(|member| member.has_latest_model == Some(false));
        let mut models = stored.after(behind.map(|member| member.id.name().to_owned()).collect());
        let capacity = survey.set.as_ref().and_then(|set| set.spec.sku.as_ref()?.capacity);
        models.next = capacity.filter(|_| goal.is_autoscaled).and_then(|capacity| {
            let size = capacity.saturating_add(u32::from(goal.bounds.surge > 0));
            match &stored.next {
                // The autoscaler may have shrunk the pool since.
                Some((id, earlier)) if models.retiring.contains(id) => Some((id.clone(), size.min(*earlier))),
                _ => Some((models.retiring.first()?.clone(), size)),
            }
        });
        // A VM that has merely gone is not worth a write.
        let outline = |it: &Self| (it.older.len(), it.retiring.clone(), it.next.clone());
        let is_known = |id| stored.older.iter().any(|model| model.contains(id));
        if outline(&models) != outline(&stored) || !models.older.iter().flatten().all(is_known) {
            let text = (!models.older.is_empty()).then(|| json!(models).to_string());
            draft.annotate(MODELS, text.as_deref(), "record the models in use");
        }
        models
    }

    /// Only a model that was not made for a replacement starts replacements, so that they come to an end.
    fn after(&self, mut behind: InstanceIds) -> Self {
        let mut retiring = &self.retiring & &behind;
        let mut older: Vec<_> = self.older.iter().map(|model| model & &behind).collect();
        behind.retain(|id| !older.iter().any(|model| model.contains(id)));
        let has_grown = !behind.is_empty() && self.retiring.is_empty();
        older.push(behind);
        older.retain(|model| !model.is_empty());
        if has_grown && older.len() >= CROWDED {
            let mut smallest: Vec<_> = older.iter().collect();
            smallest.sort_by_key(|model| model.len());
            retiring = smallest.into_iter().take(older.len() - ROOMY).flatten().cloned().collect();
        }
        Self { older, retiring, next: None }
    }

    /// The capacity to ask for, until the VM that it makes up for has begun to leave.
    pub fn spare(&self, roster: &Roster<'_>) -> Option<u32> {
        let (id, size) = self.next.as_ref()?;
        roster.seats.iter().any(|seat| seat.member.id.name() == id && !seat.is_leaving()).then_some(*size)
    }

    /// An autoscaled pool has no rollout, so its VMs go one by one, each once every other is Ready.
    pub fn retire_next(&self, draft: &mut Draft<'_>, roster: &Roster<'_>) {
        let Some((id, size)) = &self.next else { return };
        let (going, others): (Vec<_>, Vec<_>) = roster.seats.iter().partition(|it| it.member.id.name() == id);
        if usize::try_from(*size).is_ok_and(|size| roster.seats.len() >= size)
            && others.iter().all(|seat| seat.has_ready_node() && !seat.is_leaving())
        {
            draft.delete_machine(going.first().and_then(|seat| seat.machine), FREES_A_MODEL);
        }
    }
}

pub const FREES_A_MODEL: &str = "Azure allows a scale set ten models in use, and this frees one";

/// The limit can still be met, as when the pool came from CAPZ with many.
pub fn explain(error: &str) -> String {
    if !error.contains("limit of 10 models") {
        return error.to_owned();
    }
    format!(
        "{error} Run `az vmss update-instances` on its VMs, which may restart them, or give the oldest Machines \
         the annotation cluster.x-k8s.io/delete-machine"
    )
}
