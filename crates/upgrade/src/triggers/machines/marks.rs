//! Refit's marks on other projects' objects.

use refit_api::names;
use refit_cluster_api::Meta;
use refit_protocol::{printable, shortened};
use refit_runtime::{Identity, Kind as _, Wait, edit_finalizers};
use serde_json::json;

use crate::observe::{Kind, Write};

const PROBLEM_LENGTH: usize = 1000;

impl Kind {
    /// `None` if the finalizer is held or released already.
    pub fn hold(self, id: &Identity, meta: &Meta, finalizer: &str, held: bool) -> Option<Write> {
        let finalizers = edit_finalizers(&meta.finalizers, meta.is_deleting(), finalizer, held)?;
        Some(self.patch(id, "set the finalizers of", json!({"metadata": {"finalizers": finalizers}})))
    }

    /// Shows or clears a problem on an object whose status has no place for it. `None` if nothing is new.
    pub fn report(self, id: &Identity, meta: &Meta, problem: Option<&Wait>) -> Option<Write> {
        let text = problem.map(|wait| shortened(&printable(&wait.message), PROBLEM_LENGTH));
        let stalled = problem.is_some_and(Wait::is_blocked).then_some("true");
        let is_shown =
            meta.annotation(names::PROBLEM) == text.as_deref() && meta.annotation(names::STALLED) == stalled;
        if is_shown || problem.is_some_and(Wait::is_not_read) {
            return None;
        }
        let marks = json!({names::PROBLEM: text, names::STALLED: stalled});
        Some(match text {
            Some(text) => self.annotate(id, "report a problem on", &marks).warning("UpgradeProblem", text),
            None => self.annotate(id, "clear the problem on", &marks),
        })
    }
}
