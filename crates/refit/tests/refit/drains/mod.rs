//! Drains of workloads from real clusters. The tests play those workloads' operators.

mod agent_pods;
mod operators;
mod pods;
mod reboots;
mod sharing;

use anyhow::{Result, ensure};
use refit_api::NodePhase;
use refit_sandbox::wait_until;

use crate::bed::{Bed, until_phase};

/// Until the node is in its drain, and says `text` of it.
async fn until_drain_says(bed: &Bed, node: &str, text: &str) -> Result<()> {
    wait_until(&format!("{node} says {text:?}"), async || {
        let update = until_phase(&bed.plane, node, NodePhase::Draining).await?;
        ensure!(update.message().contains(text), "it says {:?}", update.message());
        Ok(())
    })
    .await
}
