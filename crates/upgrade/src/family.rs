//! Wires the upgrade controllers to their watches.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::Client;
use refit_api::{ClusterUpgrade, NodePhase, NodeUpdate};
use refit_runtime::{Executor, Index, Queue, Scope, Unknown, Whole};
use tokio_util::sync::CancellationToken;

use crate::SeenUpdate;
use crate::cluster::Cluster;
use crate::node_update::NodeUpdates;
use crate::rollout::Rollouts;

/// What only the operator's flags may decide.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The one namespace whose objects are honoured, and where agent pods run.
    pub namespace: String,
    /// Without one, Refit can release nodes but cannot start a step.
    pub agent_image: Option<String>,
}

/// The upgrade controllers and all that they observe.
#[derive(Clone)]
pub struct Family {
    settings: Settings,
    upgrades: Index<Whole<ClusterUpgrade>>,
    updates: Index<Whole<NodeUpdate>>,
    cluster: Arc<Cluster>,
}

impl Family {
    pub fn new(client: &Client, settings: Settings) -> Self {
        Self {
            upgrades: Index::of::<ClusterUpgrade>(client, Scope::default()),
            updates: Index::of::<NodeUpdate>(client, Scope::default()),
            cluster: Arc::new(Cluster::new(client, &settings.namespace)),
            settings,
        }
    }

    async fn run_controllers(self, executor: Executor, shutdown: CancellationToken) {
        let Self { settings, upgrades, updates, cluster } = self;
        watch_workloads_on_demand(&cluster, &updates, &settings.namespace);

        let (rollout_queue, node_queue) = (Queue::default(), Queue::default());
        let (wake_rollouts, wake_nodes) = (rollout_queue.waker(), node_queue.waker());
        let rollouts = Rollouts {
            upgrades: upgrades.clone(),
            updates: updates.clone(),
            cluster: Arc::clone(&cluster),
            namespace: settings.namespace.clone(),
        };
        let node_updates = NodeUpdates { updates: updates.clone(), cluster: Arc::clone(&cluster), settings };
        rollouts.wake_on_changes(&wake_rollouts);
        node_updates.wake_on_changes(wake_nodes.clone());

        let metrics = executor.metrics().clone();
        let controllers = futures::future::join(
            rollout_queue.run(rollouts, executor.clone(), shutdown.clone()),
            node_queue.run(node_updates, executor, shutdown),
        );
        let wake_all = || {
            wake_rollouts.wake_all();
            wake_nodes.wake_all();
        };
        tokio::select! {
            ((), ()) = controllers => {}
            never = upgrades.watch(metrics.clone()) => match never {},
            never = updates.watch(metrics.clone()) => match never {},
            never = Box::pin(cluster.watch(&metrics, wake_all)) => match never {},
        }
    }
}

impl refit_runtime::Family for Family {
    fn readiness(&self) -> Result<(), Unknown> {
        let own_kinds = self.upgrades.snapshot().and(self.updates.snapshot());
        own_kinds.map_err(|why| Unknown::Failed(why.to_string())).and(self.cluster.state()).map(drop)
    }

    fn run(self: Arc<Self>, executor: Executor, shutdown: CancellationToken) -> BoxFuture<'static, ()> {
        Box::pin(Self::clone(&self).run_controllers(executor, shutdown))
    }
}

fn watch_workloads_on_demand(cluster: &Arc<Cluster>, updates: &Index<Whole<NodeUpdate>>, namespace: &str) {
    let needs_pods = |update: &SeenUpdate| !update.phase().is_final() || update.phase() == NodePhase::Blocked;
    let (cluster, index, namespace) = (Arc::clone(cluster), updates.clone(), namespace.to_owned());
    updates.on_change(move |_| {
        if let Ok(updates) = index.snapshot() {
            cluster.want_workloads(updates.in_namespace(&namespace).any(needs_pods));
        }
    });
}
