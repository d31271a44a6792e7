//! Pools on virtual machine scale sets: CAPZ's AzureMachinePool and its children.
//!
//! Two controllers read the same snapshot. The pool's owns the scale set and the disruption budget: it adds
//! machines by raising the capacity, and removes them by deleting Cluster API's Machines. The child's reports
//! on one VM and its Node, and deletes that VM once Cluster API has drained it.

mod azure;
mod child;
mod conditions;
mod controllers;
mod effect;
mod halt;
mod image;
mod names;
mod observe;
mod operations;
mod ownership;
mod pool;
mod snapshot;
mod summary;
mod view;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::Client;
use refit_azure::{Connector, Variables};
use refit_runtime::{Executor, Queue, Shard, Unknown};
use tokio_util::sync::CancellationToken;

use self::azure::Access;
use self::controllers::{ChildController, PoolController};
pub use self::names::{MODELS, REMOVING};
use self::observe::{Indexes, Observed};
pub use self::summary::{PoolSummary, summarize};
use crate::capz::{Capz, SCALE_SET_GATE, Yielding};

pub struct Family {
    indexes: Indexes,
    capz: Capz,
    shard: Shard,
    access: Arc<Access>,
}

impl Family {
    /// Credentials come from each cluster's AzureClusterIdentity. `variables` only say how to reach Azure.
    pub fn new(client: &Client, shard: impl Into<Shard>, connector: Connector, variables: Variables) -> Self {
        Self {
            indexes: Indexes::new(client),
            capz: Capz::new(client, SCALE_SET_GATE),
            shard: shard.into(),
            access: Arc::new(Access::new(connector, variables)),
        }
    }
}

impl refit_runtime::Family for Family {
    fn readiness(&self) -> Result<(), Unknown> {
        self.capz.rivals().and(self.indexes.readiness())
    }

    fn run(self: Arc<Self>, executor: Executor, shutdown: CancellationToken) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let (pools, children) = (Queue::default(), Queue::default());
            let observed =
                Arc::new(Observed::new(&self, pools.waker(), children.waker(), executor.metrics()));
            let (of_pools, of_children) =
                (PoolController(Arc::clone(&observed)), ChildController(Arc::clone(&observed)));
            let of_pools = Yielding::new(of_pools, &self.capz, &executor, |key| key);
            let of_children = Yielding::new(of_children, &self.capz, &executor, |key| key).without_events();
            let (metrics, woken) = (executor.metrics().clone(), Arc::clone(&observed));
            // What was read of Azure knows nothing of CAPZ's writes.
            let on_capz = move |is_news| if is_news { woken.forget_azure() } else { woken.wake_all() };
            let controllers = futures::future::join(
                pools.run(of_pools, executor.clone(), shutdown.clone()),
                children.run(of_children, executor, shutdown),
            );
            tokio::select! {
                _ = controllers => {}
                never = observed.watch() => match never {},
                never = self.capz.watch(&metrics, on_capz) => match never {},
            }
        })
    }
}
