//! Pools that Azure Service Operator (ASO) manages, with their control planes and clusters.
//!
//! Each of CAPZ's three kinds embeds ASO's objects in `spec.resources`. One controller fills in what
//! Cluster API decides, applies them and reports back. Only ASO talks to Resource Manager.

mod controller;
mod effect;
mod entra;
mod kinds;
mod names;
mod observe;
mod plan;
mod summary;
mod view;

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::Client;
use refit_azure::Variables;
use refit_runtime::{Executor, Queue, Shard, Unknown};
use tokio_util::sync::CancellationToken;

use self::controller::AsoController;
use self::entra::Entra;
use self::observe::Observed;
pub use self::summary::{PoolSummary, Problem, Summary};
use crate::capz::{ASO_GATE, Capz, Yielding};

pub struct Family {
    observed: Arc<Observed>,
    capz: Capz,
    entra: Entra,
}

impl Family {
    /// `variables` matter only to clusters without local accounts, for which Refit signs in to Entra.
    pub fn new(client: &Client, shard: impl Into<Shard>, variables: Variables) -> Self {
        Self {
            observed: Arc::new(Observed::new(client, shard.into())),
            capz: Capz::new(client, ASO_GATE),
            entra: Entra(variables),
        }
    }
}

impl refit_runtime::Family for Family {
    fn readiness(&self) -> Result<(), Unknown> {
        self.capz.rivals().and(self.observed.readiness())
    }

    fn run(self: Arc<Self>, executor: Executor, shutdown: CancellationToken) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let queue = Queue::default();
            let watches = Arc::clone(&self.observed).watch(queue.waker(), executor.metrics().clone());
            let controller = AsoController::new(Arc::clone(&self.observed), self.entra.clone());
            let controller = Yielding::new(controller, &self.capz, &executor, |subject| &subject.key);
            let (metrics, waker) = (executor.metrics().clone(), queue.waker());
            tokio::select! {
                never = self.capz.watch(&metrics, move |_| waker.wake_all()) => match never {},
                () = queue.run(controller, executor, shutdown) => {}
                never = watches => match never {},
            }
        })
    }
}
