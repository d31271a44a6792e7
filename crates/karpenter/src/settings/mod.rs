//! Refit's own choices, and what it takes from Karpenter's variables.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use refit_azure::{InvalidId, Kind, ResourceId, Tags, Variables};
use refit_protocol::{printable, shortened};

/// Whether Karpenter's own controllers run too. It is never guessed: their Lease lapses at each restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Repairs instances, and only reports on classes.
    #[default]
    Beside,
    Own,
}

/// What goes into a claim's goal and its hash, which has changed with Karpenter's releases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recipe {
    /// Before v1.6.2: no tags.
    Identities,
    /// v1.6.2 to v1.6.8: the user's tags are hashed as written, and there is no billing tag.
    V1_6,
    #[default]
    Current,
}

impl Recipe {
    pub const ALL: [Self; 3] = [Self::Identities, Self::V1_6, Self::Current];

    pub fn name(self) -> &'static str {
        match self {
            Self::Identities => "identities",
            Self::V1_6 => "v1.6",
            Self::Current => "current",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub mode: Mode,
    pub recipe: Recipe,
    /// From the end of one audit to the start of the next.
    pub audit_interval: Duration,
    /// Whether an identity that Refit added is removed once it leaves the goal.
    pub remove_identities: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            recipe: Recipe::default(),
            audit_interval: Duration::from_mins(5),
            remove_identities: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub(crate) options: Options,
    pub(crate) cluster: String,
    pub(crate) node_group: ResourceId,
    /// As written, spaces and letter case included, because that is what Karpenter hashes.
    pub(crate) hashed_identities: BTreeSet<String>,
    pub(crate) identities: BTreeSet<ResourceId>,
    pub(crate) additional_tags: BTreeMap<String, String>,
    /// Whether VMs have the extension that runs their bootstrap script.
    pub(crate) script_extension: bool,
    pub(crate) machine_pool: Option<ResourceId>,
    /// `None` beside Karpenter if their variables are not set: classes are then not compared.
    pub(crate) classes: Option<ClassSettings>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClassSettings {
    pub node_group: ResourceId,
    pub location: String,
    pub subnet: ResourceId,
    /// The subscription of AKS's shared galleries; `None` for the community ones.
    pub shared_galleries: Option<String>,
    pub encryption_set: Option<ResourceId>,
    /// Where the maintenance window's ConfigMap is.
    pub window_namespace: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    #[error("{} must be set, as for Karpenter", .0.join(", "))]
    Missing(Vec<&'static str>),
    #[error("{variable} is not valid: {problem}")]
    Invalid { variable: &'static str, problem: String },
}

const SUBSCRIPTION: &str = "AZURE_SUBSCRIPTION_ID";
const NODE_GROUP: &str = "AZURE_NODE_RESOURCE_GROUP";
const CLASS_VARIABLES: [&str; 2] = ["LOCATION", "VNET_SUBNET_ID"];

impl Settings {
    /// The resource group that holds the VMs.
    pub fn node_group(&self) -> &ResourceId {
        &self.node_group
    }

    pub fn from_variables(options: Options, variables: &Variables) -> Result<Self, SettingsError> {
        let get = |name: &str| trimmed(variables, name);
        let get = |name: &str| {
            get(name).or_else(|| if name == SUBSCRIPTION { get("ARM_SUBSCRIPTION_ID") } else { None })
        };
        let with_classes =
            options.mode == Mode::Own || CLASS_VARIABLES.iter().all(|name| get(name).is_some());

        let mut missing = vec!["CLUSTER_NAME", SUBSCRIPTION, NODE_GROUP];
        if with_classes {
            missing.extend(CLASS_VARIABLES);
        }
        missing.retain(|name| get(name).is_none());
        if !missing.is_empty() {
            return Err(SettingsError::Missing(missing));
        }

        let required = |name| get(name).unwrap_or_default();
        let (cluster, subscription) = (required("CLUSTER_NAME"), required(SUBSCRIPTION));
        ResourceId::of_subscription(subscription).map_err(invalid(SUBSCRIPTION))?;
        let node_group =
            ResourceId::of_group(subscription, required(NODE_GROUP)).map_err(invalid(NODE_GROUP))?;
        let machine_pool =
            get("ARM_RESOURCE_GROUP").zip(get("AKS_MACHINES_POOL_NAME")).map(|(group, pool)| {
                let cluster =
                    ResourceId::of_group(subscription, group)?.child(Kind::ManagedCluster, cluster)?;
                cluster.child(Kind::AgentPool, pool)
            });
        let listed = variables.get("NODE_IDENTITIES").into_iter().flat_map(|list| list.split(','));
        let hashed_identities: BTreeSet<_> = listed.map(str::to_owned).collect();
        Ok(Self {
            options,
            cluster: cluster.to_owned(),
            identities: identities(&hashed_identities).map_err(invalid("NODE_IDENTITIES"))?,
            hashed_identities,
            additional_tags: tags(required("ADDITIONAL_TAGS")).map_err(invalid("ADDITIONAL_TAGS"))?,
            script_extension: get("PROVISION_MODE") == Some("bootstrappingclient"),
            machine_pool: machine_pool
                .transpose()
                .map_err(invalid("ARM_RESOURCE_GROUP or AKS_MACHINES_POOL_NAME"))?,
            classes: with_classes.then(|| ClassSettings::new(&node_group, variables)).transpose()?,
            node_group,
        })
    }
}

impl ClassSettings {
    fn new(node_group: &ResourceId, variables: &Variables) -> Result<Self, SettingsError> {
        const ENCRYPTION_SET: &str = "NODE_OSDISK_DISKENCRYPTIONSET_ID";
        let get = |name: &str| trimmed(variables, name);
        let id =
            |name, kind: Kind| id_of(kind.type_name(), get(name).unwrap_or_default()).map_err(invalid(name));
        let shared_galleries = match get("USE_SIG").map(str::to_ascii_lowercase).as_deref() {
            None | Some("false" | "f" | "0") => None,
            Some("true" | "t" | "1") => {
                Some(get("SIG_SUBSCRIPTION_ID").ok_or(SettingsError::Missing(vec!["SIG_SUBSCRIPTION_ID"]))?)
            }
            Some(_) => return Err(invalid("USE_SIG")("give true or false")),
        };
        Ok(Self {
            node_group: node_group.clone(),
            location: get("LOCATION").unwrap_or_default().to_owned(),
            subnet: id("VNET_SUBNET_ID", Kind::Subnet)?,
            shared_galleries: shared_galleries.map(str::to_owned),
            encryption_set: get(ENCRYPTION_SET)
                .map(|_| id(ENCRYPTION_SET, Kind::DiskEncryptionSet))
                .transpose()?,
            window_namespace: get("SYSTEM_NAMESPACE").map(str::to_owned),
        })
    }
}

fn trimmed<'a>(variables: &'a Variables, name: &str) -> Option<&'a str> {
    variables.get(name).map(str::trim).filter(|value| !value.is_empty())
}

fn invalid<E: ToString>(variable: &'static str) -> impl FnOnce(E) -> SettingsError {
    move |problem| SettingsError::Invalid {
        variable,
        problem: printable(&shortened(&problem.to_string(), 1000)),
    }
}

pub(crate) fn id_of(type_name: &str, text: &str) -> Result<ResourceId, String> {
    let id: ResourceId = text.parse().map_err(|error: InvalidId| error.to_string())?;
    if id.resource_group().is_none() || !id.type_name().eq_ignore_ascii_case(type_name) {
        return Err(format!("{id} is not a {type_name} in a resource group"));
    }
    Ok(id)
}

fn identities(listed: &BTreeSet<String>) -> Result<BTreeSet<ResourceId>, String> {
    let ids = listed.iter().map(|id| id.trim()).filter(|id| !id.is_empty());
    ids.map(|id| id_of("Microsoft.ManagedIdentity/userAssignedIdentities", id)).collect()
}

fn tags(list: &str) -> Result<BTreeMap<String, String>, String> {
    let pairs = list.split(',').filter(|pair| !pair.is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=').ok_or_else(|| format!("write {pair:?} as name=value"))?;
        Ok((name.trim().to_owned(), value.trim().to_owned()))
    });
    let tags: BTreeMap<_, _> = pairs.collect::<Result<_, String>>()?;
    let in_azure: Tags = tags.iter().map(|(name, value)| (name.replace('/', "_"), value)).collect();
    in_azure.validate().map_err(|error| error.to_string())?;
    if in_azure.len() < tags.len() {
        return Err("two names are the same to Azure, which ignores letter case".to_owned());
    }
    Ok(tags)
}

#[cfg(test)]
mod tests;
