//! What has to be read for a pool, beyond the permanent watches.

use std::collections::BTreeSet;

use refit_azure::ResourceId;
use refit_runtime::{Cached, Key};

use super::{cloud_config, defaults, role};
use crate::scale_sets::azure::{Login, PollSpec, Target};
use crate::scale_sets::halt::Halt;
use crate::scale_sets::operations::Service;
use crate::scale_sets::snapshot::{Place, Snapshot};
use crate::scale_sets::view::Pool;

#[derive(Debug, Default, PartialEq)]
pub struct Needs {
    pub secrets: BTreeSet<Key>,
    pub workload: Option<Key>,
    pub poll_spec: Option<PollSpec>,
}

impl Needs {
    /// `None` while that cannot be told, so that a broken watch stops no other read.
    pub fn of(snapshot: &Snapshot, key: &Key) -> Option<Self> {
        let mut needs = Self::default();
        let outcome = snapshot.pools.as_ref().ok()?.get(key).map(|pool| needs.gather(snapshot, pool));
        (outcome != Some(Err(Halt::NotRead))).then_some(needs)
    }

    fn gather(&mut self, snapshot: &Snapshot, pool: &Cached<Pool>) -> Result<(), Halt> {
        let Some(owners) = snapshot.owners_of_pool(pool)?.filter(|owners| !owners.paused) else {
            return Ok(());
        };
        let Some(place) = snapshot.place(pool, owners)? else { return Ok(()) };
        // A namespace that may not use the identity gets no further: its Secret is not even read.
        let identity = snapshot.identity(&place)?;
        let bootstrap = owners.machine_pool.and_then(|it| it.bootstrap_secret.as_ref());
        self.secrets.extend(bootstrap.map(|name| pool.id.key.beside(name)));
        self.secrets.extend(Login::secret_of(identity));
        self.secrets.insert(cloud_config::key(pool));
        self.workload = Some(place.cluster.id.key.clone());
        if let Ok(login) = snapshot.login(identity) {
            self.poll_spec = Some(poll_spec(snapshot, pool, &place, login)?);
        }
        Ok(())
    }
}

fn poll_spec(
    snapshot: &Snapshot,
    pool: &Cached<Pool>,
    place: &Place<'_>,
    login: Login,
) -> Result<PollSpec, Halt> {
    let children = snapshot.children_of(&pool.id.key)?;
    let published = pool.spec.provider_ids.iter().filter_map(|id| ResourceId::from_provider_id(id).ok());
    let deletions =
        children.iter().filter_map(|it| it.status.operations.on(Service::Members, it.resource.as_ref()?));
    Ok(PollSpec {
        target: Target {
            environment: place.infrastructure.environment.clone(),
            login,
            set: place.set.clone(),
            location: pool.spec.location.clone(),
        },
        expected: children.iter().filter_map(|child| child.resource.clone()).chain(published).collect(),
        stored: deletions.chain(pool.status.operations.on(Service::ScaleSets, &place.set)).collect(),
        role: defaults::role(pool, place.infrastructure).and_then(|role| role::id(&role).ok()),
        node_identity: pool.spec.user_identities().next().and_then(|id| id.parse().ok()),
    })
}
