use refit_azure::model::{Resource, VirtualMachine};
use refit_azure::{Client, Connector, Error, Kind, Operation, Progress, ResourceId, Tags, Variables, Write};
use refit_sandbox::azure::{Azure, Effect, Fault, Options, group_id};
use serde_json::{Value, json};

pub const GROUP: &str = "Nodes";

/// A simulator with one resource group, and a client of it.
pub struct World {
    pub azure: Azure,
    pub client: Client,
    pub group: ResourceId,
}

impl World {
    pub async fn new() -> Self {
        Self::with(Options::default()).await
    }

    pub async fn with(options: Options) -> Self {
        let azure = Azure::start_with(options).await.unwrap();
        azure.put(&group_id(GROUP), json!({})).unwrap();
        Self { client: connect(&azure, &[]).unwrap(), azure, group: group_id(GROUP).parse().unwrap() }
    }

    pub fn id(&self, kind: Kind, name: &str) -> ResourceId {
        self.group.child(kind, name).unwrap()
    }

    pub fn add_vm(&self, name: &str) -> ResourceId {
        self.azure
            .add_virtual_machine(GROUP, name, json!({"tags": {"Theirs": "x"}}))
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn identity(&self, name: &str) -> ResourceId {
        format!("{}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/{name}", self.group)
            .parse()
            .unwrap()
    }

    pub async fn read<R: Resource>(&self, id: &ResourceId) -> R {
        self.client.get(id).await.unwrap().unwrap()
    }

    pub async fn vms(&self) -> Result<Vec<VirtualMachine>, Error> {
        self.client.list(&self.group).await
    }

    pub fn stored(&self, id: &ResourceId) -> Value {
        self.azure.get(id.as_str()).unwrap()
    }

    pub fn once(&self, method: &str, target: &str, effect: Effect) {
        self.azure.inject(Fault::new(method, target, effect).times(1));
    }

    pub async fn begin(&self, write: &Write) -> Operation {
        match self.client.begin(write).await.unwrap() {
            Progress::Running { operation, .. } => operation,
            ended => panic!("it ended at once: {ended:?}"),
        }
    }

    pub fn statuses(&self) -> Vec<u16> {
        self.azure.requests().iter().map(|request| request.status).collect()
    }
}

pub fn variables(azure: &Azure, changes: &[(&str, &str)]) -> Variables {
    let changes = changes.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
    azure.variables().into_iter().chain(changes).collect()
}

pub fn connect(azure: &Azure, changes: &[(&str, &str)]) -> Result<Client, Error> {
    let variables = variables(azure, changes);
    Connector::new(&variables)?.connect_from(&variables)
}

pub fn tags(pairs: &[(&str, &str)]) -> Tags {
    pairs.iter().copied().collect()
}

/// A PATCH that leaves one tag, `team`.
pub fn retag(id: &ResourceId, team: &str) -> Write {
    Write::update(id, Some(&tags(&[("team", team)])), None)
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl std::fmt::Display) -> Effect {
    let headers = headers.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    Effect::Reply { status, headers, body: body.to_string() }
}
