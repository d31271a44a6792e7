//! What the triggers for Cluster API's machines share.

pub mod desired;
pub mod order;

mod marks;
mod policy;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use refit_runtime::{Controller, Error, Event, Plan, Reconcile, Writer};

pub use policy::choose_policy;

use crate::observe::management::{Management, State, TargetClusters, holds_object};
use crate::observe::{Cluster, Kind, Object, Write};

/// The pure half of a controller over the management cluster.
pub trait Planner: Send + Sync + 'static {
    const NAME: &'static str;

    fn objects(state: &State) -> Vec<Object>;

    fn plan(object: &Object, state: &State, reconcile: Reconcile<'_>) -> Plan<Write>;
}

/// Joins a [`Planner`] to the management cluster.
pub struct Managed<P> {
    management: Arc<Management>,
    clusters: TargetClusters,
    planner: PhantomData<P>,
}

/// A write, and for a Cluster's own the connection to its nodes.
pub struct Connected(Write, Option<Arc<Cluster>>);

impl fmt::Display for Connected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<P> Managed<P> {
    pub fn new(management: &Arc<Management>, clusters: &TargetClusters) -> Self {
        Self { management: Arc::clone(management), clusters: clusters.clone(), planner: PhantomData }
    }
}

impl<P: Planner> Controller for Managed<P> {
    const NAME: &'static str = P::NAME;

    type Key = Object;
    type Effect = Connected;

    fn keys(&self) -> Vec<Object> {
        self.management.state().map(|state| P::objects(&state)).unwrap_or_default()
    }

    fn plan(&self, object: &Object, reconcile: Reconcile<'_>) -> Plan<Connected> {
        let state =
            self.management.state().ok().filter(|state| holds_object(&self.management.shard, object, state));
        let nodes = if object.kind == Kind::Cluster {
            self.management.connections.get(&object.key).ok()
        } else {
            None
        };
        let Plan { effects, wake_at } =
            state.map(|state| P::plan(object, &state, reconcile)).unwrap_or_default();
        Plan { effects: effects.into_iter().map(|write| Connected(write, nodes.clone())).collect(), wake_at }
    }

    async fn perform(&self, Connected(write, nodes): &Connected, writer: &Writer) -> Result<(), Error> {
        self.clusters.apply(write, nodes.as_deref(), writer).await
    }

    fn event(&self, Connected(write, _): &Connected) -> Option<Event> {
        self.clusters.event(write)
    }

    fn subject(&self, object: &Object) -> Option<ObjectReference> {
        self.management.index_of(object.kind)?.reference_by_key(&object.key)
    }
}
