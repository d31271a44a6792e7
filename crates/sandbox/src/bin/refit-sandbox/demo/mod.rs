//! Stories that show the real `refit` at work. Each has a file, a variant and an arm here.

mod karpenter;
mod maintain;
mod pools;
mod upgrade;

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

const READING_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Scenario {
    /// Upgrade 30 nodes in place; one fails and restores itself
    #[default]
    Upgrade,
    /// Patch and reboot the nodes that need it, with no new version
    Maintain,
    /// Keep Karpenter's classes and VMs at their goal, in a simulated Azure
    Karpenter,
    /// Roll a machine pool to a new version and size, on a simulated scale set
    Pools,
}

impl Scenario {
    pub async fn play(self) -> Result<()> {
        crate::refit::ensure_built()?;
        match self {
            Self::Upgrade => upgrade::play().await,
            Self::Maintain => maintain::play().await,
            Self::Karpenter => karpenter::play().await,
            Self::Pools => pools::play().await,
        }
    }

    /// Sets the scene, says what to try, and leaves it running.
    pub async fn up(self) -> Result<()> {
        match self {
            Self::Upgrade | Self::Maintain => crate::cluster::up().await,
            Self::Karpenter => karpenter::up().await,
            Self::Pools => pools::up().await,
        }
    }
}

fn say(text: &str) {
    if stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none() {
        println!("\n\x1b[1m==> {text}\x1b[0m");
    } else {
        println!("\n==> {text}");
    }
}

async fn narrate(text: &str) {
    say(text);
    if stdout().is_terminal() {
        tokio::time::sleep(READING_TIME).await;
    }
}
