//! Follows an upgrade to its end, running the controllers if nothing else does.

mod cluster;
mod deployment;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

pub use cluster::Follower;
pub use deployment::follow_deployment;

use crate::connection::Connection;
use crate::driver::{Driver, lease_holder};
use crate::show::Progress;
use crate::signals;

const REDRAW: Duration = Duration::from_secs(1);
const LEASE_CHECK: Duration = Duration::from_secs(20);

/// Returns what `watch` does, or `None` after Ctrl-C. Either way the controllers have stopped.
async fn supervise<T>(
    connection: &Connection,
    driver: &Driver,
    progress: &Progress,
    watch: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    let interrupted = signals::interrupted()?;
    let shutdown = CancellationToken::new();
    let operator = driver.operator(connection).map(|operator| tokio::spawn(operator.run(shutdown.clone())));
    if let Driver::Other(holder) = driver {
        progress.say(&format!("{holder} runs the upgrade; this command only follows it"));
    }
    let end = tokio::select! {
        end = Box::pin(watch) => Some(end),
        () = interrupted => None,
        never = notice_absent_leader(connection, progress), if operator.is_none() => match never {},
    };
    progress.finish();
    shutdown.cancel();
    if let Some(operator) = operator {
        operator.await?;
    }
    end.transpose()
}

async fn notice_absent_leader(connection: &Connection, progress: &Progress) -> Infallible {
    let mut absent = false;
    loop {
        tokio::time::sleep(LEASE_CHECK).await;
        let Ok(holder) = lease_holder(connection).await else { continue };
        if holder.is_none() && !absent {
            progress
                .say("no Refit is running now; wait for the operator, or run this again with --agent-image");
        }
        absent = holder.is_none();
    }
}
