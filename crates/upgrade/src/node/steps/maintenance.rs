//! What a node gets besides a version: learning what is due, and the OS updates.

use std::ops::ControlFlow::Continue;

use refit_api::{HostState, NodePhase, NodeStep};
use refit_protocol::{Due, Outcome, Step};
use refit_runtime::Cached;

use super::{Flow, Runner, stop};
use crate::observe::Node;

const NOTHING_IS_DUE: &str = "nothing is due";

impl Runner<'_> {
    /// Ends the update if the host's checks have left it nothing to do.
    pub(super) fn learn_due(&mut self, due: Option<Box<Due>>, node: &Node) -> Flow {
        if !self.goal.maintains(self.procedure) {
            return Continue(());
        }
        let due = due.unwrap_or_default();
        let is_done = due.is_nothing() && self.goal.is_met(node);
        self.status.boot_id = due.reboot.then(|| node.boot_id.clone());
        self.status.due = Some(due);
        if is_done { self.end(NodePhase::Succeeded, NOTHING_IS_DUE) } else { Continue(()) }
    }

    /// Someone may have rebooted the host while it waited for its turn.
    pub(super) fn forget_past_reboot(&mut self, node: &Node) -> Flow {
        if self.status.boot_id.as_ref().is_some_and(|old| *old != node.boot_id)
            && let Some(mut due) = self.status.due.take_if(|due| due.reboot)
        {
            due.reboot = false;
            self.learn_due(Some(due), node)?;
            // The steps are chosen by the status as it is stored.
            return stop("it has been rebooted meanwhile");
        }
        Continue(())
    }

    pub(super) fn update_os(&mut self, node: &Cached<Node>) -> Flow {
        if self.turns_aside(Step::UpdateOs)? {
            return Continue(());
        }
        let report = self.run_agent(Step::UpdateOs, "installing OS updates")?;
        match report.outcome {
            Outcome::Done => {
                let is_required = report.due.is_some_and(|due| due.reboot);
                let due = self.status.due.get_or_insert_default();
                if is_required && self.procedure.maintenance.reboot.is_some() {
                    due.reboot = true;
                } else if is_required && !self.procedure.reboot {
                    self.warn("its updates need a reboot; run `refit maintain --reboot=if-required`".into());
                }
                let is_due = self.status.due.as_ref().is_some_and(|due| due.reboot);
                if !(is_due || (self.procedure.reboot && self.goal.replaces_kubelet(node))) {
                    self.status.steps.retain(|step| step.name != NodeStep::Reboot);
                }
                self.arrive(node)
            }
            Outcome::Untouched => {
                let was_changed = self.status.kubelet_started().is_some();
                self.status.host = if was_changed { HostState::AtGoal } else { HostState::Untouched };
                self.fail(&report)
            }
            Outcome::Restored | Outcome::Broken => self.fail(&report),
        }
    }

    /// What an update that has succeeded says.
    pub(super) fn result(&self) -> String {
        let done = self.status.due.as_ref().map(|due| due.summary().join(", ")).unwrap_or_default();
        match (self.update.only_maintains(), &*done) {
            (true, _) => format!("Ready after {done}"),
            (false, "") => format!("Ready at {}", self.goal),
            (false, _) => format!("Ready at {}, after {done}", self.goal),
        }
    }
}
