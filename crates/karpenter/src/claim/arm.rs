//! Reads instances from Azure.

use std::sync::Arc;

use refit_azure::model::{
    Disk, Machine, NetworkInterface, ProvisioningState, Resource, VirtualMachine, VmExtension,
};
use refit_azure::{Client, Error, Kind, ResourceId, Tags};
use refit_runtime::clock;

use super::inventory::{Audit, State};
use crate::agenda::Reading;
use crate::kinds::NodeClaim;
use crate::{Recipe, Settings};

/// A resource's state, then the states of any others that its reply showed.
pub type States = Vec<(ResourceId, Arc<State>)>;

/// Empty if Azure says that it does not exist.
pub async fn read(azure: &Client, id: &ResourceId) -> Result<States, Error> {
    async fn get<R: Tagged>(azure: &Client, id: &ResourceId) -> Result<States, Error> {
        Ok(azure.get::<R>(id).await?.map(R::states).unwrap_or_default())
    }
    match id.kind() {
        Some(Kind::NetworkInterface) => get::<NetworkInterface>(azure, id).await,
        Some(Kind::Disk) => get::<Disk>(azure, id).await,
        Some(Kind::VmExtension) => get::<VmExtension>(azure, id).await,
        Some(Kind::Machine) => get::<Machine>(azure, id).await,
        _ => get::<VirtualMachine>(azure, id).await,
    }
}

/// Which listings an audit needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scopes {
    vms: bool,
    machines: bool,
}

impl Scopes {
    pub fn of<'a>(claims: impl Iterator<Item = &'a NodeClaim>) -> Self {
        claims.filter(|claim| claim.class.is_some()).fold(Self::default(), |scopes, claim| {
            match claim.machine_id {
                Some(_) => Self { machines: true, ..scopes },
                None => Self { vms: true, ..scopes },
            }
        })
    }
}

pub async fn audit(azure: &Client, settings: &Settings, scopes: Scopes) -> Audit {
    async fn list<R: Tagged>(
        azure: &Client,
        parent: Option<&ResourceId>,
        plural: &str,
    ) -> Result<States, String> {
        let Some(parent) = parent else { return Ok(States::new()) };
        let listed = azure.list::<R>(parent).await;
        let listed =
            listed.map_err(|error| format!("cannot list the {plural} in {}: {error}", parent.name()))?;
        Ok(listed.into_iter().flat_map(R::states).collect())
    }

    let began = clock::now();
    let has_tags = settings.options.recipe != Recipe::Identities;
    let group = scopes.vms.then_some(&settings.node_group);
    let listings = tokio::join!(
        list::<VirtualMachine>(azure, group, "VMs"),
        list::<NetworkInterface>(azure, if has_tags { group } else { None }, "NICs"),
        list::<Disk>(azure, if has_tags { group } else { None }, "disks"),
        list::<Machine>(
            azure,
            if scopes.machines { settings.machine_pool.as_ref() } else { None },
            "machines"
        ),
    );
    let mut audit = Audit::default();
    for listing in <[_; 4]>::from(listings) {
        match listing {
            Ok(states) => {
                audit
                    .resources
                    .extend(states.into_iter().map(|(id, state)| (id, Reading::new(Some(state), began))));
            }
            Err(failure) => audit.failures.push(failure),
        }
    }
    audit
}

trait Tagged: Resource {
    fn states(self) -> States;
}

fn state(tags: Tags, provisioning: Option<&ProvisioningState>) -> State {
    use ProvisioningState::{Creating, Deleting, Failed, Updating};
    let busy = matches!(provisioning, Some(Creating | Updating | Deleting));
    State { tags, busy, failed: provisioning == Some(&Failed), ..State::default() }
}

impl Tagged for VirtualMachine {
    fn states(self) -> States {
        let basics = state(self.tags, self.properties.provisioning_state.as_ref());
        let vm = (self.id, Arc::new(State { identity: self.identity, etag: self.etag, ..basics }));
        // An extension that is only named says nothing of its tags.
        let shown = self.extensions.into_iter().filter(|it| it.properties.provisioning_state.is_some());
        std::iter::once(vm).chain(shown.flat_map(Tagged::states)).collect()
    }
}

impl Tagged for NetworkInterface {
    fn states(self) -> States {
        vec![(self.id, state(self.tags, self.properties.provisioning_state.as_ref()).into())]
    }
}

impl Tagged for Disk {
    fn states(self) -> States {
        vec![(self.id, state(self.tags, self.properties.provisioning_state.as_ref()).into())]
    }
}

impl Tagged for VmExtension {
    fn states(self) -> States {
        vec![(self.id, state(self.tags, self.properties.provisioning_state.as_ref()).into())]
    }
}

impl Tagged for Machine {
    fn states(self) -> States {
        let basics = state(self.properties.tags.clone(), self.properties.provisioning_state.as_ref());
        vec![(self.id.clone(), State { machine: Some(Box::new(self)), ..basics }.into())]
    }
}
