//! Wires the three controllers to their watches.

use std::sync::Arc;

use futures::future::{BoxFuture, OptionFuture, join3};
use refit_runtime::{Executor, Index, Key, Shard, Table, Unknown};
use tokio_util::sync::CancellationToken;

use crate::class::window::{self, Schedule};
use crate::kinds::{self, NodeClaim, NodeClass};
use crate::{Options, Settings, claim, class, control};

/// The Karpenter controllers and all that they observe. They idle while either kind is not served.
pub struct Family {
    pub(crate) settings: Arc<Settings>,
    pub(crate) shard: Shard,
    pub(crate) azure: refit_azure::Client,
    pub(crate) claims: Index<NodeClaim>,
    pub(crate) classes: Index<NodeClass>,
    pub(crate) schedules: Option<Index<Schedule>>,
}

impl Family {
    pub fn new(cluster: &kube::Client, azure: refit_azure::Client, settings: Settings) -> Self {
        let namespace = settings.classes.as_ref().and_then(|it| it.window_namespace.as_deref());
        Self {
            schedules: namespace.map(|namespace| window::index(cluster, Some(namespace))),
            settings: Arc::new(settings),
            shard: Shard::default(),
            azure,
            claims: kinds::claims(cluster),
            classes: kinds::classes(cluster),
        }
    }

    /// Acts only on the classes that have the shard's labels, and on their claims. Neither has a namespace.
    pub fn sharing(self, shard: Shard) -> Self {
        Self { shard: Shard { namespace: None, ..shard }, ..self }
    }
}

/// Without its class a claim cannot be changed, so any instance may report on it.
pub(crate) fn holds_class(shard: &Shard, classes: &Table<NodeClass>, name: &str) -> bool {
    classes.get(&Key::unscoped(name)).is_none_or(|class| shard.holds("", &class.labels))
}

impl refit_runtime::Family for Family {
    fn readiness(&self) -> Result<(), Unknown> {
        self.claims.snapshot().and(self.classes.snapshot()).map(drop)
    }

    fn run(self: Arc<Self>, executor: Executor, shutdown: CancellationToken) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let Options { mode, recipe, .. } = self.settings.options;
            let group = self.settings.node_group.name();
            tracing::info!(?mode, hash = recipe.name(), group, "watching Karpenter's claims and classes");
            let metrics = executor.metrics().clone();
            let controllers = join3(
                claim::run(&self, executor.clone(), shutdown.clone()),
                control::run(&self, executor.clone(), shutdown.clone()),
                class::run(&self, executor, shutdown),
            );
            let schedules = OptionFuture::from(self.schedules.clone().map(|it| it.watch(metrics.clone())));
            tokio::select! {
                // The controllers must be listening before the first list arrives.
                biased;
                ((), (), ()) = Box::pin(controllers) => {}
                Some(never) = schedules => match never {},
                never = self.claims.clone().watch(metrics.clone()) => match never {},
                never = self.classes.clone().watch(metrics) => match never {},
            }
        })
    }
}
