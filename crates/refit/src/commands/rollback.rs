//! `refit rollback`.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Result, bail};
use refit_api::{ClusterUpgrade, NodeUpdate, names};
use refit_runtime::Scope;
use serde_json::{Value, json};

use super::chosen::{Chosen, go_on, goes_alone};
use super::{check_going_alone, is_under_way, read_cluster};
use crate::args::{Global, Rollback};
use crate::connection::Connection;
use crate::follow::Intent;
use crate::objects::table_of;
use crate::show;

pub async fn rollback(global: &Global, args: &Rollback) -> Result<ExitCode> {
    let connection = &Connection::open(global).await?;
    // One that has succeeded is as likely to be meant as one that was given up.
    let chosen = Chosen::find(global, connection, &args.control.which, is_under_way).await?;
    // The plan is worth showing to someone who has yet to name an image.
    let driver = chosen.driver(&args.control, true, false).await;
    if driver.as_ref().is_ok_and(|driver| goes_alone(&args.control, driver)) {
        check_going_alone(connection).await?;
    }

    let annotations = annotations(&chosen.upgrade, args);
    let mut asked = json!(chosen.upgrade);
    json_patch::merge(&mut asked, &json!({"metadata": {"annotations": annotations}}));
    let (_, state) = read_cluster(connection).await?;
    let updates = table_of::<NodeUpdate>(connection, Scope::default()).await?;
    let is_recorded = updates.iter().any(|it| chosen.upgrade.last_run_has(it) && it.has_applied());
    if chosen.upgrade.run().is_some_and(|run| run.succeeded) && !is_recorded {
        bail!(
            "there is nothing to roll back: the last run changed no node, or a later one has replaced its NodeUpdates; \
             docs/agent.md has the steps to put a worker back by hand"
        );
    }
    let preview = refit_upgrade::preview_rollback(&serde_json::from_value(asked)?, &state, &updates);
    show::rollback_plan(&connection.cluster, &preview, global.output.is_some());

    let driver = driver?;
    if !args.yes {
        if !std::io::stdin().is_terminal() {
            bail!("there is no terminal to ask, so nothing was changed; add --yes to roll back");
        }
        let despite = if preview.blockers.is_empty() { "" } else { " as far as the blockers allow" };
        if !show::confirm(&format!("Roll back{despite}?")).await? {
            bail!("not confirmed, so nothing was changed; --yes skips the question");
        }
    }
    chosen.steer(&args.control, &driver, annotations, Intent::Rollback).await
}

fn annotations(upgrade: &ClusterUpgrade, args: &Rollback) -> Value {
    let mut annotations = go_on();
    annotations[names::ROLLBACK] = json!(upgrade.newest_version().map_or("true".into(), ToString::to_string));
    for (mark, given) in [
        (names::ROLLBACK_NOW, args.now),
        (names::ROLLBACK_FORCE, args.force),
        (names::ROLLBACK_DELETE_EMPTY_DIR_DATA, args.delete_emptydir_data),
    ] {
        annotations[mark] = json!(given.then_some("true"));
    }
    annotations[names::PROMOTED] = Value::Null;
    annotations
}
