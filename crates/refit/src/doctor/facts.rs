//! All that the checks know.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::SignedDuration;
use refit_cluster_api::Meta;
use refit_protocol::Version;
use refit_runtime::{Cached, Table, View};
use refit_upgrade::delivery::Delivery;
use refit_upgrade::observe::Node;
use serde::Deserialize;
use serde_json::Value;

use super::manager::Manager;
use crate::args::Controllers;
use crate::leases::Leader;

/// Something that was read, or why it could not be: a check never passes on what it did not see.
pub struct Read<T>(pub Result<T, String>);

impl<T> Read<T> {
    pub fn get(&self) -> Result<&T, &str> {
        self.0.as_ref().map_err(String::as_str)
    }
}

impl<T: Default> Default for Read<T> {
    fn default() -> Self {
        Self(Ok(T::default()))
    }
}

/// Any object, with the parts that checks look into.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Meta,
    pub spec: Value,
    pub status: Value,
}

impl View for Object {}

/// Empty for a kind that the cluster does not serve.
pub type Objects = Read<Vec<Cached<Object>>>;

/// What no controller in question needs is left empty.
#[derive(Default)]
pub struct Facts {
    /// Refit's own.
    pub namespace: String,
    pub controllers: Vec<Controllers>,
    /// From the command line, or else from an operator.
    pub agent_image: Option<String>,
    /// What a command would bring to the nodes without that image.
    pub carried: Option<Delivery>,
    pub server: Option<Version>,
    pub nodes: Read<Arc<Table<Node>>>,
    /// How far this machine's clock is ahead of the API server's.
    pub clock_lead: Option<SignedDuration>,
    /// For each node, how far ahead of the API server's time its kubelet has dated its last sign of life.
    pub renewals: Read<Vec<(String, SignedDuration)>>,
    pub managers: Read<Vec<Manager>>,
    /// Each operator's service account, or else the caller.
    pub accounts: Read<Vec<Account>>,
    /// By name. One that is not installed is not here.
    pub crds: Read<BTreeMap<String, Definition>>,
    pub namespaces: Objects,
    pub leaders: Read<Vec<Leader>>,
    /// Why the API server would refuse a pod like the agent's, if it would.
    pub agent_refusal: Read<Option<String>>,
    pub image: Read<ImageTraces>,
    pub clusters: Objects,
    pub machine_deployments: Objects,
    pub control_planes: Objects,
    pub extensions: Objects,
    /// The Services in Refit's namespace that have a ready endpoint.
    pub served: Read<Vec<String>>,
    /// By kind: the objects that CAPZ's gates concern.
    pub capz_objects: Read<BTreeMap<&'static str, usize>>,
    pub flexible_pools: usize,
    /// The names of all admission webhooks.
    pub webhooks: Read<Vec<String>>,
    pub karpenter_is_leading: Read<bool>,
    pub karpenter_owns_classes: bool,
    pub azure: AzureTrial,
    pub identities: Objects,
    /// Of the Secrets that the identities name, as NAMESPACE/NAME.
    pub missing_secrets: Read<Vec<String>>,
}

impl Facts {
    pub fn runs(&self, controllers: Controllers) -> bool {
        self.controllers.contains(&controllers)
    }

    pub fn upgrades_nodes(&self) -> bool {
        self.controllers.iter().any(|it| it.trigger().is_some())
    }

    /// Those in Refit's namespace. There seem to be none if Deployments cannot be listed.
    pub fn operators(&self) -> impl Iterator<Item = &Manager> {
        self.managers.0.iter().flatten().filter(|it| it.is_refit && it.key.namespace == self.namespace)
    }

    pub fn has_operator(&self) -> bool {
        self.operators().next().is_some()
    }

    pub fn provider<'a>(&'a self, name: &'a str) -> Result<Vec<&'a Manager>, &'a str> {
        Ok(self.managers.get()?.iter().filter(|it| it.provider.as_deref() == Some(name)).collect())
    }
}

pub struct Account {
    /// `None` for the caller.
    pub service_account: Option<String>,
    /// Such as "patch nodes".
    pub lacks: Vec<String>,
}

#[derive(Default)]
pub struct Definition {
    pub served: Vec<String>,
    /// Of Refit's own kinds.
    pub revision: u32,
    pub established: bool,
}

/// What the cluster shows of the agent's image.
#[derive(Default)]
pub struct ImageTraces {
    pub nodes_that_have_it: usize,
    /// A kubelet's words, if it fails to pull the image now.
    pub pull_failure: Option<String>,
}

/// One read of Karpenter's node group, with the variables of this process.
#[derive(Default)]
pub enum AzureTrial {
    #[default]
    NotNeeded,
    Unconfigured(String),
    Failed(String),
    Read {
        group: String,
    },
}
