//! The pool's record of the machines that it has spent its budget on.
//!
//! The watch of Machines can lack a deletion whose reply was lost, or that another leader made. The record is written
//! first, and only onto the pool as it was seen, so no plan that spends the budget can be unaware of it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Draft;
use crate::scale_sets::names::REMOVING;

/// A deletion that has not shown by then never happened.
const PATIENCE: SignedDuration = SignedDuration::from_mins(2);

/// Such an entry is not renewed, or a Refit that keeps dying after one write would never reach the deletion.
const RECENT: SignedDuration = SignedDuration::from_secs(30);

pub struct Removals {
    chosen_at: BTreeMap<String, Timestamp>,
    /// Chosen, and not yet seen to be leaving.
    unconfirmed: Vec<String>,
}

impl Removals {
    /// Drops the entries that have served. `is_leaving` gives `None` for a child that is gone.
    pub fn review(draft: &mut Draft<'_>, is_leaving: impl Fn(&str) -> Option<bool>) -> Self {
        let (chosen_at, unconfirmed) = (draft.recorded(REMOVING), Vec::new());
        let mut this = Self { chosen_at, unconfirmed };
        this.chosen_at.retain(|child, at| {
            let is_unconfirmed =
                is_leaving(child) == Some(false) && draft.now.duration_since(*at).abs() < PATIENCE;
            if is_unconfirmed {
                this.unconfirmed.push(child.clone());
                draft.wake_by(*at + PATIENCE);
            }
            is_unconfirmed || is_leaving(child) == Some(true)
        });
        this.save(draft);
        this
    }

    /// Records `chosen`, unless they were chosen by counting on a machine that may already be leaving.
    pub fn admit(mut self, draft: &mut Draft<'_>, chosen: &[&str]) -> bool {
        let is_sound = self.unconfirmed.iter().all(|child| chosen.contains(&child.as_str()));
        if is_sound {
            for &child in chosen {
                let at = self.chosen_at.entry(child.to_owned()).or_insert(draft.now);
                if draft.now.duration_since(*at).abs() >= RECENT {
                    *at = draft.now;
                }
            }
            self.save(draft);
        }
        is_sound
    }

    fn save(&self, draft: &mut Draft<'_>) {
        let text = (!self.chosen_at.is_empty()).then(|| json!(self.chosen_at).to_string());
        draft.annotate(REMOVING, text.as_deref(), "record the machines that go");
    }
}
