//! Users' Jobs, before the drain and before the uncordon.

use std::ops::ControlFlow::Continue;

use kube::Resource;
use refit_api::{Hook, NodePhase, NodeStep};
use refit_runtime::{Cached, Key, Wait};

use super::{Flow, Runner, act, stop_until};
use crate::delivery;
use crate::node::Effect;
use crate::observe::{HookRun, Node, missing_hook};
use crate::plan::steps;
use crate::words;

impl Runner<'_> {
    /// A hook that cannot run is found before the node is touched.
    pub(super) fn require_hooks(&mut self) -> Flow<()> {
        for hook in self.procedure.hooks.iter() {
            self.known(&self.cluster.hooks)?;
            let key = Key::new(&*self.cluster.agent_namespace, &hook.cron_job);
            if self.known(&self.cluster.hook_templates)?.get(&key).is_none() {
                return self
                    .wait(&Wait::transient(format!("waiting: {}", missing_hook(&key.namespace, hook))));
            }
        }
        Continue(())
    }

    pub(super) fn before_drain(&mut self, node: &Cached<Node>) -> Flow {
        // No long job may land meanwhile. A control plane whose kubeadm comes first stays open for its test Job.
        if !steps::is_needed(NodeStep::ControlPlane, self.update, node, false)
            && steps::is_needed(NodeStep::Drain, self.update, node, self.status.going_back)
        {
            self.cordon(node, "starting the before-drain hook")?;
        }
        match self.run_hook("before-drain", self.procedure.hooks.before_drain.as_ref())? {
            Ok(()) => self.advance(node),
            Err(failure) if self.status.going_back => self.stay(&failure),
            Err(failure) => self.end(NodePhase::Failed, format!("{failure}; the node is unchanged")),
        }
    }

    pub(super) fn before_uncordon(&mut self, node: &Cached<Node>) -> Flow {
        match self.run_hook("before-uncordon", self.procedure.hooks.before_uncordon.as_ref())? {
            // There is nothing further to go back to.
            outcome if self.status.going_back => self.arrive_back(outcome.err()),
            Ok(()) => self.advance(node),
            Err(failure) => self.fail_gate(node, &failure),
        }
    }

    /// Continues once the hook's Job has ended.
    fn run_hook(&mut self, point: &str, hook: Option<&Hook>) -> Flow<Result<(), String>> {
        let Some(hook) = hook else { return Continue(Ok(())) };
        let name = self.job_name(point);
        let job = self.known(&self.cluster.hooks)?.group(&self.update.id.uid).find(|job| job.name() == name);
        let deadline = self.deadline(self.step_started(), hook.timeout);
        let doing = format!("waiting for the {point} hook, Job {name}");
        let failed = |how: &str| Continue(Err(format!("the {point} hook {how}")));
        match (job, self.last_error) {
            (Some(job), _) => match &job.outcome {
                Some(Ok(())) => Continue(Ok(())),
                Some(Err(why)) => failed(&format!(
                    "failed ({why}); see `kubectl -n {} logs job/{name}`",
                    job.id.key.namespace
                )),
                None if self.is_overdue(deadline) => {
                    failed(&format!("did not end within {} (Job {name})", words::length(hook.timeout)))
                }
                None => stop_until(deadline, doing),
            },
            (None, Some(error)) if self.is_overdue(deadline) => failed(&format!("cannot start: {error}")),
            (None, _) => {
                let run = self.hook_run(point, hook, name)?;
                act(vec![Effect::StartHook(Box::new(run))], doing)
            }
        }
    }

    fn hook_run(&mut self, point: &str, hook: &Hook, name: String) -> Flow<HookRun> {
        let (old, new) = (self.origin()?.to_string(), self.goal.to_string());
        let (from, to) = if self.status.going_back { (new, old) } else { (old, new) };
        let node = self.update.spec.node_name.clone();
        Continue(HookRun {
            name,
            hook: hook.clone(),
            update_uid: self.update.id.uid.clone(),
            // Another cluster would collect a Job whose owner it cannot find.
            owner: self.update.controller_owner_ref(&()).filter(|_| self.update.cluster().is_none()),
            variables: [
                ("REFIT_HOOK", point.to_owned()),
                ("REFIT_NODE", node.clone()),
                ("REFIT_FROM_VERSION", from),
                ("REFIT_TO_VERSION", to),
            ],
            node,
        })
    }

    /// Derived, so that a create whose answer was lost cannot run the hook twice. It must fit a label.
    fn job_name(&self, point: &str) -> String {
        format!(
            "refit-{point}-{}-{}",
            delivery::short_name(&self.update.id.uid, &self.update.spec.node_name, 26),
            self.status.steps_taken
        )
    }
}
