//! One replica's indexes. Each shows some past revision of its kind, never goes back, and owes nothing to the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use refit_runtime::{Table, Unknown, View};

use crate::{Run, Store};

/// The default shows every kind as it is.
#[derive(Default)]
pub struct Watches(BTreeMap<&'static str, Watch>);

struct Watch {
    /// How many revisions it has seen.
    seen: Result<usize, Unknown>,
    stuck_until: Timestamp,
}

impl Watches {
    pub fn table<T: View>(&self, store: &Store, kind: &str) -> Result<Arc<Table<T>>, Unknown> {
        let all = store.revisions(kind);
        let seen = self.0.get(kind).map_or(Ok(all.len()), |watch| watch.seen.clone())?;
        Ok(all[..seen].last().map(|objects| objects.table()).unwrap_or_default())
    }

    pub(crate) fn unlisted(kinds: &[&'static str]) -> Self {
        let watch = || Watch { seen: Err(Unknown::NotYet), stuck_until: Timestamp::MIN };
        Self(kinds.iter().map(|&kind| (kind, watch())).collect())
    }

    /// Delivers some events, or a new list, which skips all that came between. Returns whether any table changed.
    pub(crate) fn advance(&mut self, store: &Store, run: &mut Run) -> bool {
        let mut has_changed = false;
        for (kind, watch) in &mut self.0 {
            let all = store.revisions(kind).len();
            if watch.seen == Ok(all) || (watch.stuck_until > store.now && !run.is_calm()) {
                continue;
            }
            has_changed = true;
            watch.seen = Ok(match watch.seen {
                Ok(seen) if !run.soon(80) => seen + run.below(all - seen),
                _ => all,
            });
        }
        has_changed
    }

    /// It falls behind, and does not know.
    pub(crate) fn stall(&mut self, kind: &str, store: &Store, until: Timestamp) {
        let all = store.revisions(kind);
        // So that one stall after another does not add up.
        let is_current = |watch: &&mut Watch| watch.seen.as_ref().is_ok_and(|&seen| seen + 1 >= all.len());
        if let Some(watch) = self.0.get_mut(kind).filter(is_current).filter(|it| it.stuck_until < store.now) {
            watch.stuck_until = until;
        }
    }

    pub(crate) fn cut(&mut self, kind: &'static str, until: Timestamp) {
        let seen = Err(Unknown::Failed(format!("cannot watch {kind}")));
        self.0.insert(kind, Watch { seen, stuck_until: until });
    }

    /// Stands for the executor's wait for a write that was answered.
    pub(crate) fn reach(&mut self, kind: &str, revisions: usize) {
        if let Some(Watch { seen: Ok(seen), .. }) = self.0.get_mut(kind) {
            *seen = revisions.max(*seen);
        }
    }

    /// The time of the oldest write that a table lacks.
    pub(crate) fn horizon(&self, store: &Store) -> Timestamp {
        let unseen =
            self.0.iter().filter_map(|(kind, it)| store.revisions(kind).get(*it.seen.as_ref().ok()?));
        unseen.map(|revision| revision.written_at).min().unwrap_or(store.now)
    }
}
