//! `pause`, `resume`, `abort` and `rollback`. They write only annotations, so a manifest in Git cannot undo them.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Result, bail};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use refit_api::{ClusterUpgrade, NodePhase, NodeUpdate, RolloutPhase, Trigger, names};
use refit_protocol::printable;
use refit_upgrade::plan::rollback::CONTROL_PLANES_STAY;
use refit_upgrade::words;
use serde_json::{Value, json};

use super::{check_going_alone, is_under_way, is_unfinished, retry_token};
use crate::args::{Control, Global, Rollback, Which};
use crate::connection::Connection;
use crate::driver::Driver;
use crate::follow::Follower;
use crate::objects::list;
use crate::{install, show};

pub async fn pause(global: &Global, which: &Which) -> Result<ExitCode> {
    let chosen = Chosen::find(global, which, is_unfinished).await?;
    let stored = chosen.annotate(json!({names::PAUSED: "true"})).await?;
    show::stored(
        global.output,
        &stored,
        "paused: started nodes finish, and no other starts until `refit resume`",
    )
}

pub async fn resume(global: &Global, args: &Control) -> Result<ExitCode> {
    let chosen = Chosen::find(global, &args.which, is_unfinished).await?;
    let upgrade = &chosen.upgrade;
    let mut annotations = go_on();
    if upgrade.status.as_ref().is_some_and(|status| status.awaits_promotion) {
        annotations[names::PROMOTED] = json!(upgrade.spec.version);
    }
    // A rollback that was stopped on its way goes on as a rollback.
    let hoped_for = if upgrade.is_rolled_back() && upgrade.phase() != RolloutPhase::RolledBack {
        RolloutPhase::RolledBack
    } else {
        for mark in names::ROLLBACK_MARKS {
            annotations[mark] = Value::Null;
        }
        RolloutPhase::Succeeded
    };
    let driver = chosen.driver(args, true, hoped_for == RolloutPhase::Succeeded).await?;
    if goes_alone(args, &driver) {
        check_going_alone(&chosen.connection).await?;
    }
    chosen.steer(args, &driver, annotations, hoped_for).await
}

pub async fn abort(global: &Global, args: &Control) -> Result<ExitCode> {
    let chosen = Chosen::find(global, &args.which, is_unfinished).await?;
    // A host that has begun to change is never left half way, even by an abort.
    let half_done = |it: &NodeUpdate| {
        let may_reboot = it.phase() == NodePhase::Applying && it.spec.procedure.reboot;
        let goes_on = it.is_past_cancellation() || (it.is_going_back() && it.is_running());
        may_reboot
            || (goes_on
                && !matches!(it.phase(), NodePhase::Applying | NodePhase::Verifying | NodePhase::Restoring))
    };
    let driver = chosen.driver(args, chosen.updates().await?.iter().any(half_done), false).await?;
    // A stop is never refused, and it may not need the missing right.
    if goes_alone(args, &driver)
        && let Err(lack) = install::check_rights(&chosen.connection).await
    {
        show::warning(&format!("the abort may not finish: {lack}"));
    }
    chosen.steer(args, &driver, json!({names::ABORTED: "true"}), RolloutPhase::Aborted).await
}

pub async fn rollback(global: &Global, args: &Rollback) -> Result<ExitCode> {
    // One that has succeeded is as likely to be meant as one that was given up.
    let chosen = Chosen::find(global, &args.control.which, is_under_way).await?;
    let mut changed = chosen.updates().await?;
    changed
        .retain(|it| it.has_applied() && !matches!(it.phase(), NodePhase::Restored | NodePhase::RolledBack));
    let (control_planes, workers): (Vec<_>, Vec<_>) = changed.iter().partition(|it| it.is_control_plane());
    let named = |updates: &[&NodeUpdate]| words::some_of(updates.iter().map(|it| &it.spec.node_name));
    let mut versions: Vec<_> = workers
        .iter()
        .filter_map(|it| Some(it.status.as_ref()?.from_version.as_ref()?.to_string()))
        .collect();
    versions.sort();
    versions.dedup();

    let mut lines = vec![match workers.len() {
        0 => "No upgraded worker is left to roll back, and none will be upgraded.".to_owned(),
        count => format!(
            "Roll back {} to {}: {}. Each is drained, under the upgrade's budgets.",
            words::count(count, "worker"),
            words::some_of(versions),
            named(&workers)
        ),
    }];
    if !control_planes.is_empty() {
        lines.push(format!("Not {}, since {CONTROL_PLANES_STAY}.", named(&control_planes)));
    }
    for line in &lines {
        show::aside(printable(line));
    }
    let driver = chosen.driver(&args.control, true, false).await?;
    if goes_alone(&args.control, &driver) {
        check_going_alone(&chosen.connection).await?;
    }
    if !args.yes && std::io::stdin().is_terminal() && !show::confirm("Roll back?").await? {
        bail!("not confirmed, so nothing was changed; --yes skips the question");
    }

    let mut annotations = go_on();
    annotations[names::ROLLBACK] = json!(chosen.upgrade.newest_version());
    for (mark, given) in [
        (names::ROLLBACK_NOW, args.now),
        (names::ROLLBACK_FORCE, args.force),
        (names::ROLLBACK_DELETE_EMPTY_DIR_DATA, args.delete_emptydir_data),
    ] {
        annotations[mark] = json!(given.then_some("true"));
    }
    annotations[names::PROMOTED] = Value::Null;
    chosen.steer(&args.control, &driver, annotations, RolloutPhase::RolledBack).await
}

fn go_on() -> Value {
    json!({names::PAUSED: null, names::ABORTED: null, names::RETRY: retry_token()})
}

fn goes_alone(args: &Control, driver: &Driver) -> bool {
    driver.other.is_none() && !args.no_wait
}

/// Those that are `likely`, or all if none is.
fn candidates(mut upgrades: Vec<ClusterUpgrade>, likely: fn(&ClusterUpgrade) -> bool) -> Vec<ClusterUpgrade> {
    if upgrades.iter().any(likely) {
        upgrades.retain(likely);
    }
    upgrades
}

struct Chosen<'a> {
    global: &'a Global,
    connection: Connection,
    upgrade: ClusterUpgrade,
}

impl<'a> Chosen<'a> {
    /// The named upgrade, or else the only one that can be meant.
    async fn find(global: &'a Global, which: &Which, likely: fn(&ClusterUpgrade) -> bool) -> Result<Self> {
        let connection = Connection::open(global).await?;
        let mut upgrades = list::<ClusterUpgrade>(&connection).await?;
        let namespace = &connection.namespace;
        if let Some(name) = &which.name {
            upgrades.retain(|upgrade| upgrade.name_any() == *name);
            if upgrades.is_empty() {
                bail!("the namespace {namespace} has no ClusterUpgrade {name:?}; `refit status` lists them");
            }
        }
        match <[_; 1]>::try_from(candidates(upgrades, likely)) {
            Ok([upgrade]) => Ok(Self { global, connection, upgrade }),
            Err(none) if none.is_empty() => bail!(
                "no upgrade is under way in the namespace {namespace}; `refit upgrade --to VERSION` starts one"
            ),
            Err(several) => {
                bail!(
                    "say which upgrade you mean: {}",
                    words::some_of(several.iter().map(ResourceExt::name_any))
                )
            }
        }
    }

    async fn updates(&self) -> Result<Vec<NodeUpdate>> {
        let mut updates = list::<NodeUpdate>(&self.connection).await?;
        updates.retain(|update| self.upgrade.owns(update));
        Ok(updates)
    }

    async fn driver(&self, args: &Control, changes_hosts: bool, starts_nodes: bool) -> Result<Driver> {
        let (agent, needs_agent) = (&args.agent, changes_hosts && !args.no_wait);
        let driver =
            Driver::find(&self.connection, Trigger::Upgrade, agent.agent_image.as_deref(), needs_agent)
                .await?;
        let faces_gates = |it: &NodeUpdate| it.is_past_cancellation() && !it.is_going_back();
        let asks_queries = needs_agent && (starts_nodes || self.updates().await?.iter().any(faces_gates));
        driver.with_queries(&agent.queries, &self.upgrade.spec.procedure, !asks_queries)
    }

    async fn steer(
        &self,
        args: &Control,
        driver: &Driver,
        annotations: Value,
        hoped_for: RolloutPhase,
    ) -> Result<ExitCode> {
        // An earlier release may have begun the upgrade.
        if goes_alone(args, driver) {
            install::ensure_crds(&self.connection).await?;
        }
        let (stored, output) = (self.annotate(annotations).await?, self.global.output);
        if args.no_wait {
            return show::stored(output, &stored, "updated; `refit status` follows it");
        }
        Follower { connection: &self.connection, driver, name: &stored.name_any(), hoped_for, output }
            .run()
            .await
    }

    async fn annotate(&self, annotations: Value) -> Result<ClusterUpgrade> {
        let (name, patch) =
            (self.upgrade.name_any(), Patch::Merge(json!({"metadata": {"annotations": annotations}})));
        let patched = self.connection.upgrades().patch(&name, &PatchParams::default(), &patch).await;
        patched.map_err(|error| self.connection.failure(&format!("change the ClusterUpgrade {name}"), &error))
    }
}
