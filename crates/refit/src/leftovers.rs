//! What a ClusterUpgrade leaves behind when it, or the CRDs, are deleted in the middle of a run.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1;
use refit_api::{ClusterUpgrade, NodeUpdate, Trigger};
use refit_runtime::{Cached, Index, Scope};
use refit_upgrade::observe::Node;
use refit_upgrade::words::{count, some_of};
use tokio::time::{Instant, sleep};

use crate::connection::Connection;
use crate::fate::{Fate, is_finished_first};
use crate::objects::certain_table;
use crate::show::Progress;

const POLL: Duration = Duration::from_secs(1);

/// Time for a dead Refit's Lease to run out, and for the next to act.
const PATIENCE: Duration = Duration::from_secs(40);

pub struct Leftovers {
    /// Those that have no ClusterUpgrade, and have yet to let go of their nodes.
    pub updates: Vec<NodeUpdate>,
    /// The nodes that have Refit's cordon for one of those, or for no NodeUpdate at all.
    pub cordoned: Vec<String>,
    /// Those with no NodeUpdate that are not Ready. They may be half changed, so their cordons stay.
    pub unready: Vec<String>,
    /// Ready nodes that have another of its marks, such as the one for load balancers.
    marked: usize,
}

impl Leftovers {
    pub async fn find(connection: &Connection) -> Result<Self> {
        // Each kind is read before the kind that makes it, so that nothing new is taken for an orphan.
        let nodes = Index::<Node>::of::<v1::Node>(&connection.client, Scope::default()).list().await;
        let nodes = nodes.map_err(|error| connection.failure("read the nodes", &error))?;
        let all = certain_table::<NodeUpdate>(connection, Scope::default()).await?;
        let upgrades =
            certain_table::<ClusterUpgrade>(connection, Scope::namespace(&connection.namespace)).await?;

        let has_owner = |update: &NodeUpdate| {
            let mut live = upgrades.iter().filter(|it| it.metadata.deletion_timestamp.is_none());
            !upgrades.unreadable().is_empty() || live.any(|upgrade| upgrade.owns(update))
        };
        let is_left_over = |update: &NodeUpdate| {
            let holds_on = !update.is_released() || update.metadata.deletion_timestamp.is_some();
            update.trigger() == Some(Trigger::Upgrade)
                && holds_on
                && Fate::of(update) != Fate::Keep
                && !has_owner(update)
        };
        let (orphans, others): (Vec<_>, Vec<_>) = all
            .iter()
            .partition(|update| update.id.key.namespace == connection.namespace && is_left_over(update));

        let in_use: HashSet<_> = others.iter().map(|update| &*update.id.uid).collect();
        let marked = nodes.iter().filter(|node| {
            // A Machine's NodeUpdate is in its management cluster.
            let is_unknown =
                node.machine.is_some() || all.unreadable().keys().any(|key| key.name == node.name());
            !is_unknown && node.marked_by().is_some_and(|uid| !in_use.contains(uid))
        });
        let (cordoned, marked): (Vec<_>, Vec<_>) =
            marked.partition(|node| node.cordoned && !node.is_cordoned_by_user());
        let has_update = |node: &Node| orphans.iter().any(|it| node.cordoned_by.as_ref() == Some(&it.id.uid));
        let (cordoned, unready): (Vec<_>, Vec<_>) =
            cordoned.into_iter().partition(|node| node.ready || has_update(node));
        let names = |nodes: Vec<&Cached<Node>>| nodes.iter().map(|node| node.name().to_owned()).collect();
        Ok(Self {
            updates: orphans.into_iter().map(|update| update.view.0.clone()).collect(),
            cordoned: names(cordoned),
            unready: names(unready),
            marked: marked.iter().filter(|node| node.ready).count(),
        })
    }

    /// Whether there is nothing that the controllers could release.
    pub fn is_empty(&self) -> bool {
        self.updates.is_empty() && self.cordoned.is_empty() && self.marked == 0
    }

    /// Does the garbage collector's work, since it may not be running.
    pub async fn delete(&self, connection: &Connection) -> Result<()> {
        for update in self.updates.iter().filter(|update| Fate::of(update) == Fate::Delete) {
            connection.delete_as_seen(update).await?;
        }
        Ok(())
    }

    /// What they wait for, and how long that may take.
    fn wait(&self) -> (String, Duration) {
        if let Some(update) = self.updates.iter().find(|update| is_finished_first(update)) {
            let text = format!(
                "Waiting for {}, which is {:?} and cannot be cancelled.",
                update.spec.node_name,
                update.phase()
            );
            return (text, PATIENCE + Duration::from(update.spec.procedure.timeouts.step));
        }
        let text = match &*self.cordoned {
            [] if self.updates.is_empty() => {
                format!("Removing Refit's marks from {}.", count(self.marked, "node"))
            }
            [] => format!("Removing {}.", count(self.updates.len(), "NodeUpdate")),
            nodes => format!("Uncordoning {}.", some_of(nodes)),
        };
        (text, PATIENCE)
    }
}

/// Returns once the controllers have released everything, or have stopped making progress. It outlasts errors,
/// since the API server restarts with its control plane.
pub async fn release(connection: &Connection, progress: &Progress) {
    let mut said = String::new();
    let mut deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let found = async {
            let leftovers = Leftovers::find(connection).await?;
            leftovers.delete(connection).await.map(|()| leftovers)
        };
        let text = match found.await {
            Ok(leftovers) if leftovers.is_empty() => return,
            Ok(leftovers) => {
                let (text, patience) = leftovers.wait();
                if text != said {
                    deadline = Instant::now() + patience;
                }
                text
            }
            Err(error) => format!("Waiting: {error:#}"),
        };
        if text != said {
            progress.say(&text);
            said = text;
        }
        sleep(POLL).await;
    }
}
