use std::process::ExitCode;

use anyhow::{Result, bail};
use kube::ResourceExt;
use kube::api::PostParams;
use refit_api::{ClusterUpgrade, ClusterUpgradeSpec, NodeUpdate, RolloutPhase, Trigger, names};
use refit_runtime::{Scope, clock};
use refit_upgrade::plan::preview::Preview;
use refit_upgrade::words::count;

use super::rerun::{self, Rerun, carry_over};
use super::{check_going_alone, is_unfinished, read_cluster, refuse_if_stopped, resolve, retry_token};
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
    let mut plan = Plan::make(&connection, goal, global.output).await?;
    if check_hosts {
        super::check_hosts::add_findings(
            &connection,
            &plan.spec,
            goal.agent.agent_image.as_deref(),
            &mut plan.preview,
        )
        .await?;
    }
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

pub async fn upgrade(global: &Global, args: &mut Upgrade) -> Result<ExitCode> {
    let connection = &Connection::open(global).await?;
    // Before the plan, in which a stranded cordon would use up the budget.
    if !args.no_wait {
        recover(global, connection, &args.goal.agent, &Leftovers::find(connection).await?).await?;
    }
    let plan = Plan::make(connection, &mut args.goal, None).await?;
    let Plan { preview, spec, stored, rerun, .. } = &plan;
    show::plan(&connection.cluster, preview, &plan.remarks(), global.output.is_some());
    if preview.nodes.is_empty() && rerun.is_none() && !stored.as_ref().is_some_and(is_unfinished) {
        if let Some(format) = global.output {
            show::data(format, stored)?;
        }
        return Ok(ExitCode::from(u8::from(!preview.blockers.is_empty())));
    }
    refuse_if_stopped(preview)?;

    let agent = &args.goal.agent;
    let driver =
        Driver::find(connection, Trigger::Upgrade, agent.agent_image.as_deref(), !args.no_wait).await?;
    let driver = driver.with_queries(&agent.queries, &spec.procedure, args.no_wait)?;
    let alone = driver.other.is_none();
    if alone && !args.no_wait {
        check_going_alone(connection).await?;
    }
    if !args.yes && !show::confirm_upgrade(&preview.version, !preview.blockers.is_empty()).await? {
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
    async fn make(connection: &Connection, goal: &mut Goal, output: Option<Format>) -> Result<Self> {
        let (cluster, state) = read_cluster(connection).await?;
        let updates = table_of::<NodeUpdate>(connection, Scope::default()).await?;
        let mut others = list::<ClusterUpgrade>(connection).await?;
        others.retain(|upgrade| upgrade.metadata.deletion_timestamp.is_none());
        let stored = others.extract_if(.., |upgrade| upgrade.name_any() == NAME).next();

        let unfinished = stored.as_ref().filter(|it| has_unfinished_run(it));
        let version = resolve::target(connection, goal, &state, unfinished).await?;
        let defaults = ClusterUpgradeSpec::to(version.clone());
        let rerun = unfinished.map(|it| carry_over(goal, &it.spec, &defaults)).transpose()?;
        let continued = if rerun.as_ref().is_some_and(|it| it.is_same_run) { unfinished } else { None };

        let preview_of = |spec: &ClusterUpgradeSpec| -> Result<Preview> {
            let planned = refit_upgrade::preview(spec, &state, &updates, continued, clock::now());
            if let Err(refusal) = &planned {
                // The refusal may be about a setting that was kept.
                rerun::explain(rerun.as_ref());
                if let Some(format) = output {
                    show::data(format, &Preview::refused(spec, &state, refusal))?;
                }
            }
            Ok(planned?)
        };
        let mut spec = goal.spec(&version);
        let mut preview = preview_of(&spec)?;
        let image = goal.agent.agent_image.clone();
        if let Some(image) = image.as_deref().filter(|_| !preview.unresolved.is_empty()) {
            goal.pass_through(
                resolve::on_the_way(connection, image, &state, &preview.unresolved, &spec.procedure).await?,
            );
            spec = goal.spec(&version);
            preview = preview_of(&spec)?;
        }
        if continued.is_none() {
            preview.name_unused(&goal.via);
        }
        preview.look_up(&spec, image.as_deref(), &cluster).await;
        let word = goal.to.exact().is_none().then(|| goal.to.to_string());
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
                other.spec.version
            )),
        });
        ahead.chain(self.rerun.iter().map(|rerun| rerun.remark.clone())).collect()
    }

    /// Creates the ClusterUpgrade, or gives it this spec and sets it going again.
    async fn submit(&self, connection: &Connection) -> Result<ClusterUpgrade> {
        let spec = &self.spec;
        let upgrades = connection.upgrades();
        let failed = |error| connection.failure("store the ClusterUpgrade", &error);
        loop {
            let written = match upgrades.get_opt(NAME).await.map_err(failed)? {
                None => {
                    let mut upgrade = ClusterUpgrade::new(NAME, spec.clone());
                    upgrade.annotations_mut().insert(names::RUN.into(), retry_token());
                    upgrade.annotations_mut().extend(self.resolved_from());
                    upgrades.create(&PostParams::default(), &upgrade).await
                }
                Some(now) if now.metadata.deletion_timestamp.is_some() => {
                    bail!("the ClusterUpgrade {NAME} is being deleted; run this again once it is gone")
                }
                Some(now) if self.was_made_for(&now) => {
                    upgrades.replace(NAME, &PostParams::default(), &self.renewed(now)).await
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

    fn renewed(&self, mut upgrade: ClusterUpgrade) -> ClusterUpgrade {
        upgrade.spec.clone_from(&self.spec);
        let annotations = upgrade.annotations_mut();
        for stop in [names::PAUSED, names::ABORTED].into_iter().chain(names::ROLLBACK_MARKS) {
            annotations.remove(stop);
        }
        annotations.insert(names::RETRY.into(), retry_token());
        if !self.rerun.as_ref().is_some_and(|rerun| rerun.is_same_run) {
            annotations.insert(names::RUN.into(), retry_token());
            annotations.remove(names::PROMOTED);
            annotations.remove(names::RESOLVED_FROM);
        }
        annotations.extend(self.resolved_from());
        upgrade
    }
}

/// Only the nodes need reach the source, so only they can say whether it has the version.
fn remark_on_hosts(preview: &Preview) -> Option<String> {
    let (version, nodes) = (&preview.version, preview.hosts().count());
    match preview.hosts_passed {
        _ if nodes == 0 => None,
        None => Some(format!(
            "Not checked: the hosts, and whether the source has {version}. --check-hosts does both."
        )),
        Some(passed) if passed == nodes => {
            Some(format!("Every host passed its checks, and the source has {version}."))
        }
        Some(passed) => Some(format!("{passed} of {} passed the checks.", count(nodes, "host"))),
    }
}
