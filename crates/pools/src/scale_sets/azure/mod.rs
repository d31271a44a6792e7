//! Azure as an index: one task for each pool surveys its scale set and follows its operations.

mod cache;
mod ledger;
mod login;
mod poller;
mod reader;

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use refit_azure::{Connector, Operation, ResourceId, Variables, Write};
use refit_runtime::{Error, Key, Writer};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub use self::cache::{Build, Member, Missing, Outcome, ScaleSetCache, Survey, answer, slug, state_of};
pub use self::login::{Login, Proof};
use self::poller::Poller;
use self::reader::Sizes;
#[cfg(test)]
pub use self::{
    cache::{Attempt, MAX_AGE},
    ledger::{Ledger, Round},
    reader::{Source, census},
};

/// What a pool wants to know.
#[derive(Clone, Debug, PartialEq)]
pub struct PollSpec {
    pub target: Target,
    /// The VMs that Kubernetes names.
    pub expected: BTreeSet<ResourceId>,
    /// The operations that statuses hold.
    pub stored: Vec<Operation>,
    pub role: Option<ResourceId>,
    pub node_identity: Option<ResourceId>,
}

/// Nothing that was learned of one target holds for another.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub environment: String,
    pub login: Login,
    pub set: ResourceId,
    pub location: String,
}

/// What all pollers share.
pub struct Access {
    connector: Connector,
    variables: Variables,
    sizes: Sizes,
    /// Between surveys while something is under way, and at rest.
    busy_interval: Duration,
    idle_interval: Duration,
}

impl Access {
    pub fn new(connector: Connector, variables: Variables) -> Self {
        // In a long rollout the client's pacing stretches the five seconds to ten.
        let (busy, idle) =
            if variables.get("REFIT_AZURE_PACING") == Some("off") { (200, 1200) } else { (5000, 30_000) };
        Self {
            connector,
            variables,
            sizes: Sizes::default(),
            busy_interval: Duration::from_millis(busy),
            idle_interval: Duration::from_millis(idle),
        }
    }
}

pub struct ScaleSets {
    access: Arc<Access>,
    pollers: Mutex<HashMap<Key, Running>>,
}

type Running = (Arc<Poller>, AbortOnDropHandle<Infallible>);

impl ScaleSets {
    pub fn new(access: Arc<Access>) -> Self {
        Self { access, pollers: Mutex::default() }
    }

    /// Starts, steers or stops a pool's poller. `changed` is told when its cache has news.
    pub fn follow(
        &self,
        pool: &Key,
        poll_spec: Option<PollSpec>,
        changed: impl Fn() + Send + Sync + 'static,
    ) {
        let mut pollers = self.pollers.lock();
        match (poll_spec, pollers.get(pool)) {
            (None, _) => drop(pollers.remove(pool)),
            (Some(poll_spec), Some((poller, _))) if poller.target == poll_spec.target => {
                poller.steer(poll_spec)
            }
            (Some(poll_spec), _) => {
                let poller = Arc::new(Poller::new(Arc::clone(&self.access), poll_spec, Box::new(changed)));
                let run =
                    Arc::clone(&poller).run().instrument(tracing::info_span!(parent: None, "survey", %pool));
                pollers.insert(pool.clone(), (poller, AbortOnDropHandle::new(tokio::spawn(run))));
            }
        }
    }

    pub fn stop_all(&self) {
        self.pollers.lock().clear();
    }

    pub fn cache(&self, pool: &Key) -> ScaleSetCache {
        self.poller(pool).map(|poller| poller.cache()).unwrap_or_default()
    }

    /// Returns once Azure has answered. The answer comes back through the pool's cache.
    pub async fn send(&self, pool: &Key, write: &Write, why: &str, writer: &Writer) -> Result<(), Error> {
        let poller = self.poller(pool).ok_or_else(|| Error::Outdated("its pool has changed".into()))?;
        poller.send(write, why, writer).await
    }

    fn poller(&self, pool: &Key) -> Option<Arc<Poller>> {
        self.pollers.lock().get(pool).map(|(poller, _)| Arc::clone(poller))
    }
}
