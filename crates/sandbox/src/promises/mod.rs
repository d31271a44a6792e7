//! Checks Refit's promises against everything that happened in a cluster.
//!
//! Watches of different kinds lag each other, so nothing is judged as it arrives. Changes are
//! recorded, put in etcd's order and replayed, and each is judged against the exact state before it.

mod facts;
mod judge;
mod recorder;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::core::Selector;
use kube::{Api, Client};
use refit_api::{MaxUnavailable, NodeUpdate};
use refit_protocol::Version;

use self::judge::Judge;
use self::recorder::Recorder;
use crate::wait::wait_at_most;
use crate::{ControlPlane, RequestLog, User};

/// How long Refit may take to tidy up after it has reported the end.
const TIDYING_TIME: Duration = Duration::from_secs(30);

/// What the rollout under test was allowed to do.
#[derive(Clone, Debug)]
pub struct Terms {
    pub max_unavailable: MaxUnavailable,
    /// The workers that the budget is about.
    pub scope: Selector,
    /// Whether a new minor version needs a drain first.
    pub drains: bool,
}

impl Terms {
    /// So many of all workers, with drains.
    pub fn budget(nodes: u32) -> Self {
        Self { max_unavailable: MaxUnavailable::Nodes(nodes), scope: Selector::default(), drains: true }
    }
}

/// A witness to a rollout. Refit must act as [`User::Refit`].
pub struct Promises {
    terms: Terms,
    client: Client,
    api_server: Version,
    log: RequestLog,
    nodes: Recorder<Node>,
    pods: Recorder<Pod>,
}

impl Promises {
    /// Everything after this returns is judged.
    pub async fn watch(plane: &ControlPlane, terms: Terms) -> Result<Self> {
        let (nodes, pods) = (Recorder::start(plane.client()), Recorder::start(plane.client()));
        nodes.catch_up().await?;
        pods.catch_up().await?;
        let log = plane.request_log(User::Refit).from_now()?;
        Ok(Self { terms, client: plane.client(), api_server: plane.new_version(), log, nodes, pods })
    }

    /// Checks the promises that hold at every moment: budget, order, skew, drains and others' cordons.
    pub async fn verify_so_far(&self) -> Result<()> {
        kept(&self.replay().await?.1)
    }

    /// Checks those, and that the rollout has ended with its workers Ready and nothing left behind.
    pub async fn verify(&self) -> Result<()> {
        self.verify_so_far().await?;
        let tidy = wait_at_most(TIDYING_TIME, "Refit has tidied up", async || {
            let (judge, broken) = self.replay().await?;
            kept(&judge.leftovers(&self.updates().await?)).map(|()| broken)
        });
        kept(&tidy.await?)
    }

    /// Checks that Refit writes nothing but its Lease while `meanwhile` runs: a pause, or a restart.
    pub async fn verify_at_rest<T>(&self, meanwhile: impl Future<Output = T>) -> Result<T> {
        let (log, began) = (self.log.from_now()?, jiff::Timestamp::now());
        let value = meanwhile.await;
        // The last write of a program that has just ended may be logged after it.
        let mut requests = log.requests()?;
        requests.retain(|request| request.received_at >= began);
        kept(&judge::restless_writes(&requests)).map(|()| value)
    }

    async fn replay(&self) -> Result<(Judge<'_>, Vec<String>)> {
        let whole_until = self.nodes.catch_up().await?.min(self.pods.catch_up().await?);
        let (nodes, pods) = (self.nodes.record(), self.pods.record());
        let gaps = [nodes.gaps, pods.gaps].concat();
        let mut changes = [nodes.changes, pods.changes].concat();
        changes.retain(|change| change.revision <= whole_until);
        changes.sort_by_key(|change| change.revision);

        let requests = self.log.requests()?;
        let mut judge = Judge::new(&self.terms, &self.api_server, &requests);
        let mut broken = judge::bypassed_budgets(&requests);
        for change in &changes {
            let found = judge.step(change);
            if !gaps.iter().any(|gap| gap.contains(&change.revision)) {
                broken.extend(found.iter().map(|text| format!("{text} (revision {})", change.revision)));
            }
        }
        Ok((judge, broken))
    }

    async fn updates(&self) -> Result<Vec<NodeUpdate>> {
        match Api::<NodeUpdate>::all(self.client.clone()).list(&ListParams::default()).await {
            // A run that changes nothing installs no CRD.
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
            list => Ok(list?.items),
        }
    }
}

fn kept(broken: &[String]) -> Result<()> {
    ensure!(broken.is_empty(), "broken promises:\n  {}", broken.join("\n  "));
    Ok(())
}
