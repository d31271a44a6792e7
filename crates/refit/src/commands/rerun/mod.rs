//! What a command keeps of an unfinished run.

mod difference;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail};
use refit_api::ClusterUpgradeSpec;

use crate::args::{Goal, forget_goals};
use crate::show;

pub struct Rerun {
    /// Whether the command continues that run, rather than beginning the next.
    pub is_same_run: bool,
    /// What is kept and what changes, in several lines.
    pub remark: String,
}

/// Starts `goal` from the settings of an `unfinished` run. `standing` is what holds with no flags, and
/// has the version that is asked for.
pub fn carry_over(
    goal: &mut Goal,
    unfinished: &ClusterUpgradeSpec,
    standing: &ClusterUpgradeSpec,
) -> Result<Rerun> {
    let (earlier, version) = (unfinished.aim(), standing.exact_version());
    if goal.reset {
        goal.start_from(standing.clone());
        let headline =
            format!("This begins a new run, and forgets the settings of the unfinished one to {earlier}.");
        let remark = headline + &difference::between(unfinished, &goal.spec(version), standing);
        return Ok(Rerun { is_same_run: false, remark });
    }

    if unfinished.version.is_some() && version.is_none() {
        bail!(
            "the run to {earlier} is unfinished, and this would take its place; finish it with `refit resume`, or add \
             --reset to give it up"
        );
    }
    goal.start_from(unfinished.clone());
    let asked = goal.spec(version);
    let is_same_run = asked.version == unfinished.version
        && asked.goals() == unfinished.goals()
        && asked.node_selector == unfinished.node_selector;
    if is_same_run {
        let headline = format!(
            "This continues the unfinished run to {earlier} with its settings; --reset starts afresh."
        );
        return Ok(Rerun {
            is_same_run,
            remark: headline + &difference::between(unfinished, &asked, standing),
        });
    }

    let mut limits = without_consents(unfinished, standing);
    if asked.version.is_none() != unfinished.version.is_none() {
        forget_goals(&mut limits.procedure, &standing.procedure);
    }
    if asked.version.is_none() {
        limits.procedure.digests.clear();
    } else if asked.version != unfinished.version
        && unfinished.procedure.digests != standing.procedure.digests
    {
        if !unfinished.procedure.digests.is_empty() && !goal.pins_digests() {
            bail!(
                "the unfinished run pins digests for {earlier}, which cannot match {}; give --digest for the new \
                 version, or --reset to forget all of that run's settings",
                asked.aim()
            );
        }
        limits.procedure.digests.clone_from(&standing.procedure.digests);
    }
    goal.start_from(limits);
    let asked = goal.spec(version);
    let mut remark = format!(
        "This begins a new run in place of the unfinished one to {earlier}, and keeps its limits; --reset starts afresh.{}",
        difference::between(unfinished, &asked, standing)
    );
    let given = consents(&asked);
    let ended: Vec<_> = consents(unfinished).into_iter().filter(|flag| !given.contains(flag)).collect();
    if !ended.is_empty() {
        remark = format!(
            "{remark}\n  A consent ends with its run. If you still mean it, add {}.",
            ended.join(" ")
        );
    }
    Ok(Rerun { is_same_run, remark })
}

/// For where no plan is shown that would say it.
pub fn explain(rerun: Option<&Rerun>) {
    if let Some(rerun) = rerun {
        show::aside(&rerun.remark);
    }
}

fn without_consents(spec: &ClusterUpgradeSpec, standing: &ClusterUpgradeSpec) -> ClusterUpgradeSpec {
    let mut spec = spec.clone();
    spec.procedure.drain.force = standing.procedure.drain.force;
    spec.procedure.drain.delete_empty_dir_data = standing.procedure.drain.delete_empty_dir_data;
    spec.pacing.skip_blocked_nodes = standing.pacing.skip_blocked_nodes;
    spec
}

fn consents(spec: &ClusterUpgradeSpec) -> Vec<&'static str> {
    let flags = [
        ("--force", spec.procedure.drain.force),
        ("--delete-emptydir-data", spec.procedure.drain.delete_empty_dir_data),
        ("--skip-blocked-nodes", spec.pacing.skip_blocked_nodes),
    ];
    flags.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag)).collect()
}
