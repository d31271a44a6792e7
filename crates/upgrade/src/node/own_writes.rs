//! Which NodeUpdates a cache shows as this leader last wrote them, which spares a read to confirm that.

use std::collections::HashMap;

use refit_runtime::{Key, Verb};

use crate::CachedUpdate;
use crate::observe::{Kind, Write};

/// The UID and the generation after each last write. It holds for one term only.
#[derive(Default)]
pub struct OwnWrites(HashMap<Key, (String, i64)>);

impl OwnWrites {
    /// Call before sending: a write whose answer is lost may have landed all the same.
    pub fn sending(&mut self, write: &Write) {
        if let (Kind::NodeUpdate, Verb::Patch(..)) = (write.kind, &write.verb) {
            self.forget(&write.key);
        }
    }

    pub fn answered(&mut self, write: &Write) {
        if let (Kind::NodeUpdate, Verb::Patch(id, patch)) = (write.kind, &write.verb)
            && let Some(generation) = patch["status"]["observedGeneration"].as_i64()
        {
            self.0.insert(id.key.clone(), (id.uid.clone(), generation));
        }
    }

    pub fn forget(&mut self, key: &Key) {
        self.0.remove(key);
    }

    pub fn is_shown_by(&self, update: &CachedUpdate) -> bool {
        let is_same = |(uid, generation): &(String, i64)| {
            *uid == update.id.uid && Some(*generation) == update.metadata.generation
        };
        self.0.get(&update.id.key).is_some_and(is_same)
    }
}
