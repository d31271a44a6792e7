//! The requests that make up a survey.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use refit_azure::model::{
    Resource, RoleAssignment, ScaleSet, ScaleSetInstance, Sku, UserAssignedIdentity, VirtualMachine,
};
use refit_azure::{Client, Cloud, Error, Kind, ResourceId};
use refit_runtime::Unknown;
use tokio::time::Instant;

use super::PollSpec;
use super::cache::{Lookup, Member, Missing, Survey, slug};

const SIZES_LAST: Duration = Duration::from_hours(1);

/// The VM sizes of each region. They run to megabytes, so pools share them.
#[derive(Default)]
pub struct Sizes(parking_lot::Mutex<HashMap<(Cloud, String, String), Arc<CachedSizes>>>);

type CachedSizes = tokio::sync::Mutex<Option<(Instant, Arc<Vec<Sku>>)>>;

impl Sizes {
    async fn get(&self, client: &Client, subscription: &str, location: &str) -> Result<Arc<Vec<Sku>>, Error> {
        let key = (client.cloud().clone(), subscription.to_owned(), location.to_lowercase());
        let entry = Arc::clone(self.0.lock().entry(key).or_default());
        let mut kept = entry.lock().await;
        if let Some((_, sizes)) = kept.as_ref().filter(|(at, _)| at.elapsed() < SIZES_LAST) {
            return Ok(Arc::clone(sizes));
        }
        let sizes = Arc::new(client.vm_sizes(subscription, location).await?);
        *kept = Some((Instant::now(), Arc::clone(&sizes)));
        Ok(sizes)
    }
}

/// The reads of a [`census`].
pub trait Source {
    async fn get<R: Resource>(&self, id: &ResourceId) -> Result<Option<R>, Error>;
    async fn members(&self, set: &ScaleSet) -> Result<Vec<VirtualMachine>, Error>;
}

impl Source for Client {
    async fn get<R: Resource>(&self, id: &ResourceId) -> Result<Option<R>, Error> {
        self.get(id).await
    }

    async fn members(&self, set: &ScaleSet) -> Result<Vec<VirtualMachine>, Error> {
        self.members(set).await
    }
}

/// `last` spares the requests whose answers do not change.
pub async fn survey(
    client: &Client,
    poll_spec: &PollSpec,
    sizes: &Sizes,
    last: Option<&Survey>,
) -> Result<Survey, Error> {
    let census = census(client, poll_spec, last).await?;
    let role = look_up(poll_spec.role.as_ref(), last.and_then(|last| last.role.as_ref()), async |id| {
        Ok(client.get::<RoleAssignment>(id).await?.map(|role| role.properties))
    });
    let client_id = look_up(
        poll_spec.node_identity.as_ref(),
        last.and_then(|last| last.client_id.as_ref()),
        async |id| {
            Ok(client.get::<UserAssignedIdentity>(id).await?.map(|identity| identity.properties.client_id))
        },
    );
    let sizes = sizes.get(client, poll_spec.target.set.subscription(), &poll_spec.target.location).await;
    let sizes = sizes.map_err(|error| unread("the VM sizes", &error));
    Ok(Survey { sizes, role: role.await, client_id: client_id.await, ..census })
}

/// The scale set and its members, from one GET and one listing.
pub async fn census(
    client: &impl Source,
    poll_spec: &PollSpec,
    last: Option<&Survey>,
) -> Result<Survey, Error> {
    let id = &poll_spec.target.set;
    let set = client.get::<ScaleSet>(id).await?;
    let mut vms = match &set {
        Some(set) => client.members(set).await?,
        None => Vec::new(),
    };
    let listed: BTreeSet<_> = vms.iter().map(|vm| vm.id.clone()).collect();
    let unlisted = poll_spec.expected.difference(&listed).map(|expected| async move {
        match last.and_then(|last| last.missing.get(expected)) {
            Some(missing) => Ok((expected, Err(*missing))),
            None => look_for(client, id, expected).await.map(|found| (expected, found)),
        }
    });
    let mut missing = BTreeMap::new();
    for (expected, found) in try_join_all(unlisted).await? {
        match found {
            Ok(vm) => vms.push(vm),
            Err(how) => drop(missing.insert(expected.clone(), how)),
        }
    }
    let members = vms.iter().map(|vm| Ok((slug(&vm.id), Member::new(respelled(id, &vm.id)?, vm))));
    let members = members.collect::<Result<_, Error>>()?;
    Ok(Survey { set, members, missing, sizes: Err(Unknown::NotYet), role: None, client_id: None })
}

async fn look_for(
    client: &impl Source,
    set: &ResourceId,
    id: &ResourceId,
) -> Result<Result<VirtualMachine, Missing>, Error> {
    let found = match id.kind() {
        Some(Kind::ScaleSetInstance) if id.parent().as_ref() == Some(set) => {
            client.get::<ScaleSetInstance>(id).await?.map(|instance| instance.0)
        }
        Some(Kind::VirtualMachine) if id.parent() == set.parent() => match client
            .get::<VirtualMachine>(id)
            .await?
        {
            Some(vm) if vm.properties.virtual_machine_scale_set.as_ref().is_none_or(|its| its.id != *set) => {
                return Ok(Err(Missing::Stranger));
            }
            found => found,
        },
        _ => return Ok(Err(Missing::Stranger)),
    };
    Ok(found.ok_or(Missing::Gone))
}

async fn look_up<T: Clone>(
    id: Option<&ResourceId>,
    last: Option<&Lookup<T>>,
    get: impl AsyncFnOnce(&ResourceId) -> Result<Option<T>, Error>,
) -> Option<Lookup<T>> {
    let id = id?;
    match last {
        Some(found @ (asked, Ok(Some(_)))) if asked == id => Some(found.clone()),
        _ => Some((id.clone(), get(id).await.map_err(|error| unread(id.name(), &error)))),
    }
}

/// Azure's listings change the case of IDs, so only the member's own name is taken from them.
fn respelled(set: &ResourceId, member: &ResourceId) -> Result<ResourceId, Error> {
    Ok(match (member.kind(), set.parent()) {
        (Some(Kind::VirtualMachine), Some(group)) => group.child(Kind::VirtualMachine, member.name())?,
        _ => set.child(Kind::ScaleSetInstance, member.name())?,
    })
}

pub fn unread(what: &str, error: &Error) -> Unknown {
    Unknown::Failed(format!("cannot read {what}: {error}"))
}
