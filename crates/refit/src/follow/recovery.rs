//! A command's first step: it releases what a deleted upgrade left behind.

use anyhow::{Result, bail};
use refit_api::conditions::Health;
use refit_api::{ClusterUpgrade, Procedure, Trigger};
use refit_upgrade::words::some_of;

use super::supervise;
use crate::args::{Agent, Global};
use crate::connection::Connection;
use crate::driver::Driver;
use crate::leftovers::{self, Leftovers};
use crate::objects::list;
use crate::show::{self, Progress};
use crate::{fate, install};

/// Returns whether it released anything.
pub async fn recover(
    global: &Global,
    connection: &Connection,
    agent: &Agent,
    found: &Leftovers,
) -> Result<bool> {
    show::stranded_unready(&found.unready);
    if found.is_empty() {
        return Ok(false);
    }
    found.delete(connection).await?;
    // Running the controllers now would advance that upgrade unasked. They release these along with it.
    let upgrades = list::<ClusterUpgrade>(connection).await?;
    if upgrades
        .iter()
        .any(|it| it.metadata.deletion_timestamp.is_none() && it.phase().health() == Health::Reconciling)
    {
        return Ok(false);
    }

    let needs_agent = found.updates.iter().any(fate::needs_agent);
    let driver = Driver::find(connection, Trigger::Upgrade, agent, needs_agent).await?;
    let driver = driver.with_queries(&agent.queries, &Procedure::default(), false)?;
    if driver.other.is_none() {
        install::ensure_namespace(connection).await?;
        install::ensure_crds(connection).await?;
    }
    let progress = Progress::new(global.output.is_some());
    progress.say("An upgrade was deleted before it had released its nodes.");
    let release = async {
        leftovers::release(connection, &progress).await;
        Ok(())
    };
    let ended = supervise(connection, &driver, &progress, release).await?;

    let left = Leftovers::find(connection).await?;
    if !left.cordoned.is_empty() {
        bail!(
            "could not uncordon {}; see `refit status`, and run `refit abort` to try again",
            some_of(&left.cordoned)
        );
    }
    if ended.is_none() || !left.is_empty() {
        bail!(
            "the deleted upgrade's NodeUpdates have not ended; see `refit status`, and run `refit abort` to try again"
        );
    }
    let mut uncordoned = found.cordoned.clone();
    uncordoned.retain(|node| !left.unready.contains(node));
    show::released(&uncordoned, global.output.is_some());
    Ok(true)
}
