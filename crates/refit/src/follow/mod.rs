//! Follows an upgrade to its end, running the controllers if nothing else does.

mod cluster;
mod deployment;
mod fleet;
mod recovery;
mod request;
mod watch;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

pub use cluster::Follower;
pub use deployment::{follow_deployment, is_for_one_of};
pub use fleet::follow_fleet;
pub use recovery::recover;
pub use request::{Intent, Replacement, Request};

use crate::connection::Connection;
use crate::driver::Driver;
use crate::leases::leader;
use crate::show::Progress;
use crate::signals;

const LEASE_CHECK: Duration = Duration::from_secs(10);

/// Time for the controllers to remove the agents' pods. They are never idle while another upgrade is at work.
const CLEAN_UP: Duration = Duration::from_secs(10);

/// Returns what `watch` does, or `None` after Ctrl-C. Either way the controllers have stopped.
async fn supervise<T>(
    connection: &Connection,
    driver: &Driver,
    progress: &Progress,
    watch: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    let interrupted = signals::interrupted()?;
    let shutdown = CancellationToken::new();
    let start = || tokio::spawn(driver.operator(connection).run(shutdown.clone()));
    let mut operator = None;
    let drive = async {
        if let Some(holder) = &driver.other {
            progress.say(&format!("{holder} runs the upgrade; this command only follows it"));
            await_vacancy(connection, driver, progress).await;
        }
        operator = Some(start());
        std::future::pending::<Infallible>().await
    };
    let end = tokio::select! {
        end = Box::pin(watch) => Some(end),
        () = interrupted => None,
        never = drive => match never {},
    };
    progress.finish();
    shutdown.cancel();
    if let Some(operator) = operator {
        operator.await?;
    }
    end.transpose()
}

/// Returns once no Refit holds the Lease, if the command can take over.
async fn await_vacancy(connection: &Connection, driver: &Driver, progress: &Progress) {
    let mut vacant = false;
    loop {
        tokio::time::sleep(LEASE_CHECK).await;
        let Ok(holder) = leader(connection, &driver.lease).await else { continue };
        if holder.is_none() {
            match driver.take_over(connection).await {
                Ok(()) => return progress.say("no Refit is running now, so this command takes over"),
                Err(_) if vacant => {}
                Err(lack) => {
                    progress.say(&format!(
                        "no Refit is running now, so this waits for one; to take over: {lack}"
                    ));
                }
            }
        }
        vacant = holder.is_none();
    }
}
