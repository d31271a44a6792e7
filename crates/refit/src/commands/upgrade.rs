use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Result, bail};
use kube::ResourceExt;
use kube::api::PostParams;
use refit_api::{ClusterUpgrade, ClusterUpgradeSpec, NodeUpdate, RolloutPhase, Trigger, names};
use refit_runtime::{Scope, clock};
use refit_upgrade::plan::preview::Preview;
use refit_upgrade::words::count;

use super::rerun::{self, Rerun, carry_over};
use super::{
    check_going_alone, check_hosts, is_unfinished, preflight, read_cluster, refuse_if_stopped, resolve,
    retry_token,
};
use crate::args::{Format, Global, Goal, Upgrade};
use crate::connection::{Connection, unless_overtaken};
use crate::driver::Driver;
use crate::follow::{Follower, Intent, Replacement, Request, recover};
use crate::leftovers::Leftovers;
use crate::objects::{list, table_of};
use crate::{install, show};

/// The command keeps to one ClusterUpgrade, so a corrected version or flag replaces the mistaken one.
const NAME: &str = names::COMMANDS_UPGRADE;

/// What a goal comes to in this cluster.
struct Plan {
    preview: Preview,
    spec: ClusterUpgradeSpec,
    /// The `--to` that the version was resolved from.
    word: Option<String>,
    /// The command's ClusterUpgrade, if there is one.
    stored: Option<ClusterUpgrade>,
    /// Set if its run is unfinished.
    rerun: Option<Rerun>,
    others: Vec<ClusterUpgrade>,
}

pub async fn plan(global: &Global, goal: &mut Goal, check_hosts: bool) -> Result<ExitCode> {
    let connection = Connection::open(global).await?;
    let mut plan = Plan::make(&connection, goal, check_hosts, global.output).await?;
    preflight::for_cluster(&connection, goal, &plan.spec, &mut plan.preview, true).await?;
    let Plan { preview, rerun, .. } = &plan;
    if let Some(format) = global.output {
        rerun::explain(rerun.as_ref());
        show::data(format, preview)?;
    } else {
        let remarks: Vec<_> = remark_on_hosts(preview).into_iter().chain(plan.remarks()).collect();
        show::plan(&connection.cluster, preview, &remarks, false);
    }
    Ok(ExitCode::from(u8::from(!preview.blockers.is_empty())))
}

pub async fn maintain(global: &Global, args: &mut Upgrade) -> Result<ExitCode> {
    if args.goal.to.is_some() {
        bail!("`refit maintain` installs no new version; run `refit upgrade` with the same flags");
    }
    Box::pin(upgrade(global, args)).await
}

pub async fn upgrade(global: &Global, args: &mut Upgrade) -> Result<ExitCode> {
    let connection = &Connection::open(global).await?;
    // Before the plan, in which a stranded cordon would use up the budget.
    if !args.no_wait {
        recover(global, connection, &args.goal.agent, &Leftovers::find(connection).await?).await?;
    }
    let mut plan = Plan::make(connection, &mut args.goal, false, None).await?;
    preflight::for_cluster(connection, &args.goal, &plan.spec, &mut plan.preview, !args.no_wait).await?;
    let Plan { preview, spec, stored, rerun, .. } = &plan;
    show::plan(&connection.cluster, preview, &plan.remarks(), global.output.is_some());
    if preview.nodes.is_empty() && rerun.is_none() && !stored.as_ref().is_some_and(is_unfinished) {
        if let Some(format) = global.output {
            show::data(format, stored)?;
        }
        return Ok(ExitCode::from(u8::from(!preview.blockers.is_empty())));
    }
    refuse_if_stopped(preview)?;
    if preview.hosts_passed.is_some_and(|passed| passed < preview.hosts_checked)
        && spec.pacing.failure_budget == 0
    {
        bail!(
            "a host has failed its checks, so nothing was changed; fix what the blockers name, or leave it out with --selector"
        );
    }

    let agent = &args.goal.agent;
    let driver = Driver::find(connection, Trigger::Upgrade, agent, !args.no_wait).await?;
    let driver = driver.with_queries(&agent.queries, &spec.procedure, args.no_wait)?;
    let alone = driver.other.is_none();
    if alone && !args.no_wait {
        check_going_alone(connection).await?;
    }
    if !args.yes && !show::confirm_upgrade(preview.version.as_ref(), !preview.blockers.is_empty()).await? {
        bail!("not confirmed, so nothing was changed; --yes skips the question");
    }
    if alone {
        install::prepare(connection).await?;
    }

    let stored = plan.submit(connection).await?;
    if args.no_wait {
        return show::stored(global.output, &stored, "stored; `refit status` follows it");
    }
    let request = Request { stored, intent: Intent::Upgrade };
    Follower { connection, driver: &driver, request, output: global.output }.run().await
}

fn has_unfinished_run(upgrade: &ClusterUpgrade) -> bool {
    let is_undone = upgrade.phase() == RolloutPhase::RolledBack && upgrade.is_rolled_back();
    !upgrade.requested_run().succeeded && !is_undone
}

impl Plan {
    /// Starts `goal` from an unfinished run's settings. A program that asked for `output` gets a plan even
    /// if the upgrade is refused.
    async fn make(
        connection: &Connection,
        goal: &mut Goal,
        checks_hosts: bool,
        output: Option<Format>,
    ) -> Result<Self> {
        let (cluster, state) = read_cluster(connection).await?;
        let updates = table_of::<NodeUpdate>(connection, Scope::default()).await?;
        let mut others = list::<ClusterUpgrade>(connection).await?;
        others.retain(|upgrade| upgrade.metadata.deletion_timestamp.is_none());
        let stored = others.extract_if(.., |upgrade| upgrade.name_any() == NAME).next();

        let unfinished = stored.as_ref().filter(|it| has_unfinished_run(it));
        let version = match goal.to {
            Some(_) => Some(resolve::target(connection, goal, &state, unfinished).await?),
            None => None,
        };
        let defaults = version.clone().map(ClusterUpgradeSpec::to).unwrap_or_default();
        let rerun = unfinished.map(|it| carry_over(goal, &it.spec, &defaults)).transpose()?;
        let continued = if rerun.as_ref().is_some_and(|it| it.is_same_run) { unfinished } else { None };

        let preview_of = |spec: &ClusterUpgradeSpec, dues: &BTreeMap<_, _>| -> Result<Preview> {
            let planned = refit_upgrade::preview(spec, &state, &updates, continued, dues, clock::now());
            if let Err(refusal) = &planned {
                // The refusal may be about a setting that was kept.
                rerun::explain(rerun.as_ref());
                if let Some(format) = output {
                    show::data(format, &Preview::refused(spec, &state, refusal))?;
                }
            }
            Ok(planned?)
        };
        let mut spec = goal.spec(version.as_ref());
        if spec.version.is_none() && !spec.maintains() {
            bail!(
                "give a goal: --reboot, --os-updates, --sync-config, --renew-certificates, --containerd or \
                 --cni-plugins; `refit plan --check-hosts` lists what is due"
            );
        }
        let mut preview = preview_of(&spec, &BTreeMap::new())?;
        let image = goal.agent.agent_image.clone();
        if !preview.unresolved.is_empty() {
            goal.pass_through(
                resolve::on_the_way(connection, &goal.agent, &state, &preview.unresolved, &spec.procedure)
                    .await?,
            );
            spec = goal.spec(version.as_ref());
            preview = preview_of(&spec, &BTreeMap::new())?;
        }
        // Only the hosts know which of them are in such a plan at all.
        let mut verdicts = None;
        if checks_hosts || spec.maintains() {
            verdicts = check_hosts::ask(connection, &spec, &goal.agent, &preview).await?;
        }
        if let Some((found, _)) = verdicts.as_ref().filter(|_| spec.maintains()) {
            preview = preview_of(&spec, &found.unblocked_dues())?;
        }
        if continued.is_none() {
            preview.name_unused(&goal.via);
        }
        preview.look_up(&spec, image.as_deref(), &cluster).await;
        if let Some((found, delivery)) = verdicts {
            check_hosts::add_findings(&spec, &delivery, found, &mut preview);
        }
        let word = goal.to.as_ref().filter(|to| to.exact().is_none()).map(ToString::to_string);
        Ok(Self { preview, spec, word, stored, rerun, others })
    }

    /// How this upgrade relates to those that the cluster already has.
    fn remarks(&self) -> Vec<String> {
        let ahead = self.others.iter().filter_map(|other| match other.phase() {
            RolloutPhase::Succeeded
            | RolloutPhase::Aborted
            | RolloutPhase::Refused
            | RolloutPhase::RolledBack => None,
            phase => Some(format!(
                "ClusterUpgrade {}, to {}, is {phase:?} and goes first.",
                other.name_any(),
                other.spec.aim()
            )),
        });
        ahead
            .chain(self.without_effect())
            .chain(self.rerun.iter().map(|rerun| rerun.remark.clone()))
            .collect()
    }

    /// With a version, these flags reach only the nodes that get it.
    fn without_effect(&self) -> Option<String> {
        let (procedure, maintains) = (&self.spec.procedure, self.spec.maintains());
        let runtime = &procedure.host.runtime;
        let flags = [
            procedure.reboot.then(|| "--reboot".to_owned()),
            runtime
                .containerd
                .as_ref()
                .filter(|_| !maintains)
                .map(|it| format!("--containerd {}", it.version)),
            runtime
                .cni_plugins
                .as_ref()
                .filter(|_| !maintains)
                .map(|it| format!("--cni-plugins {}", it.version)),
        ];
        let flags = flags.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let current =
            self.preview.up_to_date + self.preview.hosts().filter(|(node, _)| node.only_maintained).count();
        let version = self
            .preview
            .version
            .as_ref()
            .filter(|_| !flags.is_empty() && current > 0 && self.rerun.is_none())?;
        Some(format!(
            "{flags} has no effect on {} at {version} already. For that, run `refit maintain {flags}`.",
            count(current, "node")
        ))
    }

    /// Creates the ClusterUpgrade, or gives it this spec and sets it going again.
    async fn submit(&self, connection: &Connection) -> Result<ClusterUpgrade> {
        let spec = &self.spec;
        let (upgrades, requester) = (connection.upgrades(), connection.requester().await);
        let failed = |error| connection.failure("store the ClusterUpgrade", &error);
        loop {
            let written = match upgrades.get_opt(NAME).await.map_err(failed)? {
                None => {
                    let mut upgrade = ClusterUpgrade::new(NAME, spec.clone());
                    upgrade.annotations_mut().insert(names::RUN.into(), retry_token());
                    upgrade.annotations_mut().insert(names::REQUESTED_BY.into(), requester.clone());
                    upgrade.annotations_mut().extend(self.resolved_from());
                    upgrades.create(&PostParams::default(), &upgrade).await
                }
                Some(now) if now.metadata.deletion_timestamp.is_some() => {
                    bail!("the ClusterUpgrade {NAME} is being deleted; run this again once it is gone")
                }
                Some(now) if self.was_made_for(&now) => {
                    upgrades.replace(NAME, &PostParams::default(), &self.renewed(now, &requester)).await
                }
                // Another command has just asked for the same.
                Some(now) if now.spec == *spec => return Ok(now),
                Some(_) => bail!(
                    "someone else stored another request after this plan was made, so nothing was changed; \
                     run this again to see it"
                ),
            };
            if let Some(stored) = unless_overtaken(written).map_err(failed)? {
                return Ok(stored);
            }
        }
    }

    fn was_made_for(&self, now: &ClusterUpgrade) -> bool {
        self.stored
            .as_ref()
            .is_some_and(|read| read.spec == now.spec && Replacement::of_run(read, now).is_none())
    }

    fn resolved_from(&self) -> Option<(String, String)> {
        self.word.clone().map(|word| (names::RESOLVED_FROM.into(), word))
    }

    fn renewed(&self, mut upgrade: ClusterUpgrade, requester: &str) -> ClusterUpgrade {
        upgrade.spec.clone_from(&self.spec);
        let annotations = upgrade.annotations_mut();
        for stop in [names::PAUSED, names::ABORTED].into_iter().chain(names::ROLLBACK_MARKS) {
            annotations.remove(stop);
        }
        annotations.insert(names::RETRY.into(), retry_token());
        if !self.rerun.as_ref().is_some_and(|rerun| rerun.is_same_run) {
            annotations.insert(names::RUN.into(), retry_token());
            annotations.insert(names::REQUESTED_BY.into(), requester.into());
            annotations.remove(names::PROMOTED);
            annotations.remove(names::RESOLVED_FROM);
        }
        annotations.extend(self.resolved_from());
        upgrade
    }
}

/// Only the nodes need reach the source, so only they can say whether it has the version.
fn remark_on_hosts(preview: &Preview) -> Option<String> {
    let source =
        |words: &str| preview.version.as_ref().map(|it| format!(", and {words} {it}")).unwrap_or_default();
    match (preview.hosts_passed, preview.hosts_checked) {
        (None, _) if preview.nodes.is_empty() => None,
        (None, _) => Some(format!(
            "Not checked: the hosts{}. --check-hosts does both.",
            source("whether the source has")
        )),
        (Some(passed), checked) if passed == checked.max(preview.hosts().count()) => {
            Some(format!("Every host passed its checks{}.", source("the source has")))
        }
        (Some(passed), checked) => Some(format!(
            "{passed} of {} passed the checks.",
            count(checked.max(preview.hosts().count()), "host")
        )),
    }
}
