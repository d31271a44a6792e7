//! Azure as an index: one task for each pool surveys its scale set and follows its operations.

mod follower;
mod ledger;
mod login;
mod reader;
mod sight;

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use refit_azure::{Connector, Operation, ResourceId, Variables, Write};
use refit_runtime::{Error, Key, Writer};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::follower::Follower;
pub use self::login::{Login, Proof};
use self::reader::Sizes;
pub use self::sight::{Build, Member, Missing, Outcome, Sight, Survey, answer, slug, state_of};
#[cfg(test)]
pub use self::{
    ledger::{Ledger, Round},
    reader::{Source, census},
    sight::{Attempt, MAX_AGE},
};
use crate::locked;

/// What a pool wants to know.
#[derive(Clone, Debug, PartialEq)]
pub struct Wish {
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

/// What all followers share.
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
        // Compute sustains one read of a scale set in five seconds.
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
    followers: Mutex<HashMap<Key, Running>>,
}

type Running = (Arc<Follower>, AbortOnDropHandle<Infallible>);

impl ScaleSets {
    pub fn new(access: Arc<Access>) -> Self {
        Self { access, followers: Mutex::default() }
    }

    /// Starts, steers or stops a pool's follower. `changed` is told when its sight has news.
    pub fn follow(&self, pool: &Key, wish: Option<Wish>, changed: impl Fn() + Send + Sync + 'static) {
        let mut followers = locked(&self.followers);
        match (wish, followers.get(pool)) {
            (None, _) => drop(followers.remove(pool)),
            (Some(wish), Some((follower, _))) if follower.target == wish.target => follower.steer(wish),
            (Some(wish), _) => {
                let follower = Arc::new(Follower::new(Arc::clone(&self.access), wish, Box::new(changed)));
                let run = Arc::clone(&follower)
                    .run()
                    .instrument(tracing::info_span!(parent: None, "survey", %pool));
                followers.insert(pool.clone(), (follower, AbortOnDropHandle::new(tokio::spawn(run))));
            }
        }
    }

    pub fn stop_all(&self) {
        locked(&self.followers).clear();
    }

    pub fn sight(&self, pool: &Key) -> Sight {
        self.follower(pool).map(|follower| follower.sight()).unwrap_or_default()
    }

    /// Returns once Azure has answered. The answer comes back through the pool's sight.
    pub async fn send(&self, pool: &Key, write: &Write, why: &str, writer: &Writer) -> Result<(), Error> {
        let follower = self.follower(pool).ok_or_else(|| Error::Outdated("its pool has changed".into()))?;
        follower.send(write, why, writer).await
    }

    fn follower(&self, pool: &Key) -> Option<Arc<Follower>> {
        locked(&self.followers).get(pool).map(|(follower, _)| Arc::clone(follower))
    }
}
