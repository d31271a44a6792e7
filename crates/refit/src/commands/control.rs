//! `pause`, `resume` and `abort`.

use std::process::ExitCode;

use anyhow::Result;
use refit_api::{ClusterUpgrade, RolloutPhase, names};
use serde_json::{Value, json};

use super::chosen::{Chosen, go_on, goes_alone};
use super::{check_going_alone, is_unfinished};
use crate::args::{Control, Global, Which};
use crate::connection::Connection;
use crate::follow::{Intent, recover};
use crate::leftovers::Leftovers;
use crate::objects::list;
use crate::{fate, install, show, signals};

pub async fn pause(global: &Global, which: &Which) -> Result<ExitCode> {
    let connection = &Connection::open(global).await?;
    let chosen = Chosen::find(global, connection, which, is_unfinished).await?;
    let stored = chosen.annotate(json!({names::PAUSED: "true"})).await?;
    show::stored(
        global.output,
        &stored,
        "paused: started nodes finish, and no other starts until `refit resume`",
    )
}

pub async fn resume(global: &Global, args: &Control) -> Result<ExitCode> {
    let connection = &Connection::open(global).await?;
    recover_first(global, connection, args).await?;
    let chosen = Chosen::find(global, connection, &args.which, is_unfinished).await?;
    let upgrade = &chosen.upgrade;
    let mut annotations = go_on();
    // Until a new run has begun, the status is about the canaries of the one before.
    if upgrade.has_begun() && upgrade.status.as_ref().is_some_and(|status| status.awaits_promotion) {
        annotations[names::PROMOTED] = json!(upgrade.requested_run().promotion());
    }
    // A rollback that was stopped on its way goes on as a rollback.
    let intent = if upgrade.is_rolled_back() && upgrade.phase() != RolloutPhase::RolledBack {
        Intent::Rollback
    } else {
        for mark in names::ROLLBACK_MARKS {
            annotations[mark] = Value::Null;
        }
        Intent::Upgrade
    };
    let driver = chosen.driver(args, true, intent == Intent::Upgrade).await?;
    if goes_alone(args, &driver) {
        check_going_alone(connection).await?;
    }
    chosen.steer(args, &driver, annotations, intent).await
}

pub async fn abort(global: &Global, args: &Control) -> Result<ExitCode> {
    let connection = &Connection::open(global).await?;
    if recover_first(global, connection, args).await? == Recovery::WasAll {
        if let Some(format) = global.output {
            show::data(format, &Value::Null)?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let chosen = Chosen::find(global, connection, &args.which, is_unfinished).await?;
    let driver = chosen.driver(args, chosen.updates().await?.iter().any(fate::needs_agent), false).await?;
    // A stop is never refused, and it may not need the missing right.
    if goes_alone(args, &driver)
        && let Err(lack) = install::check_rights(connection).await
    {
        show::warning(&format!("the abort may not finish: {lack}"));
    }
    chosen.steer(args, &driver, json!({names::ABORTED: "true"}), Intent::Abort).await
}

#[derive(PartialEq)]
enum Recovery {
    /// Nodes were released, and there is no ClusterUpgrade.
    WasAll,
    GoOn,
}

/// Where there is a ClusterUpgrade to steer, a failure here does not keep the command from it.
async fn recover_first(global: &Global, connection: &Connection, args: &Control) -> Result<Recovery> {
    let upgrades = list::<ClusterUpgrade>(connection).await?;
    let has_upgrade = upgrades.iter().any(|it| it.metadata.deletion_timestamp.is_none());
    if has_upgrade && args.no_wait {
        return Ok(Recovery::GoOn);
    }
    let released =
        async { recover(global, connection, &args.agent, &Leftovers::find(connection).await?).await };
    match released.await {
        Ok(true) if !has_upgrade => Ok(Recovery::WasAll),
        Ok(_) => Ok(Recovery::GoOn),
        Err(error) if has_upgrade && !signals::was_interrupted() => {
            show::warning(&format!("a deleted upgrade's cordons, if there are any, stay for now: {error:#}"));
            Ok(Recovery::GoOn)
        }
        Err(error) => Err(error),
    }
}
