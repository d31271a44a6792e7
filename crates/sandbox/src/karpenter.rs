//! Plays the part of Karpenter that Refit leaves out: it launches instances in the simulated Azure.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use refit_api::names::DEFAULT_NAMESPACE;
use serde_json::{Value, json};

use crate::azure::{Azure, LOCATION, group_id};
use crate::fixtures::store_deployment;
use crate::{ControlPlane, Controllers, ForeignKind, create_namespace};

pub const NODE_CLASS: ForeignKind = ForeignKind {
    release: "karpenter-azure-v1.14",
    group: "karpenter.azure.com",
    version: "v1beta1",
    kind: "AKSNodeClass",
    plural: "aksnodeclasses",
    namespaced: false,
};
pub const NODE_CLAIM: ForeignKind = ForeignKind {
    group: "karpenter.sh",
    version: "v1",
    kind: "NodeClaim",
    plural: "nodeclaims",
    ..NODE_CLASS
};

pub const UPDATE_HASH: &str = "karpenter.azure.com/in-place-update-hash";
pub const CLASS_HASH_VERSION: &str = "karpenter.azure.com/aksnodeclass-hash-version";
pub const CLUSTER: &str = "sandbox";
pub const NODE_GROUP: &str = "nodes";
pub const POOL: &str = "general";
pub const UBUNTU_GALLERY: &str = "AKSUbuntu-38d80f77-467a-481f-a8d4-09b6d4220bd2";

pub fn identity(name: &str) -> String {
    format!("{}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/{name}", group_id("identities"))
}

pub fn subnet(name: &str) -> String {
    format!("{}/providers/Microsoft.Network/virtualNetworks/cluster/subnets/{name}", group_id("network"))
}

/// The resources of one claim's instance.
#[derive(Clone, Debug)]
pub struct Instance {
    pub vm: String,
    pub nic: String,
    pub disk: String,
    pub billing_extension: String,
}

impl Instance {
    pub fn of(claim: &str) -> Self {
        let id = |kind: &str| format!("{}/providers/{kind}/aks-{claim}", group_id(NODE_GROUP));
        let vm = id("Microsoft.Compute/virtualMachines");
        Self {
            nic: id("Microsoft.Network/networkInterfaces"),
            disk: id("Microsoft.Compute/disks"),
            billing_extension: format!("{vm}/extensions/computeAksLinuxBilling"),
            vm,
        }
    }
}

/// What Karpenter wants on an instance when it launches one.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// By name; see [`identity`].
    pub identities: Vec<&'static str>,
    /// The user's.
    pub tags: Vec<(&'static str, &'static str)>,
}

impl Launch {
    /// The value of `NODE_IDENTITIES`.
    pub fn node_identities(&self) -> String {
        self.identities.iter().map(|name| identity(name)).collect::<Vec<_>>().join(",")
    }

    pub fn class_spec(&self) -> Value {
        json!({"tags": self.tags.iter().copied().collect::<BTreeMap<_, _>>()})
    }

    pub fn all_tags(&self) -> Value {
        let fixed = [
            ("karpenter.azure.com_cluster", CLUSTER),
            ("compute.aks.billing", "linux"),
            ("karpenter.sh_nodepool", POOL),
        ];
        json!(self.tags.iter().copied().chain(fixed).collect::<BTreeMap<_, _>>())
    }

    /// Karpenter's, for text that JSON leaves unescaped.
    pub fn hash(&self) -> String {
        let goal = match self.assigned() {
            Some(identities) => json!({"identities": identities, "tags": self.all_tags()}),
            None => json!({"tags": self.all_tags()}),
        };
        let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        goal.to_string().bytes().fold(0x811c_9dc5, step).to_string()
    }

    fn assigned(&self) -> Option<BTreeMap<String, Value>> {
        (!self.identities.is_empty())
            .then(|| self.identities.iter().map(|name| (identity(name), json!({}))).collect())
    }
}

pub struct Karpenter {
    pub azure: Azure,
    pub classes: Api<DynamicObject>,
    pub claims: Api<DynamicObject>,
}

impl Karpenter {
    /// Gives `azure` the cluster's subnet and one version of Ubuntu's images. It installs no CRD.
    pub fn new(client: &Client, azure: Azure) -> Result<Self> {
        azure.put(&group_id(NODE_GROUP), json!({}))?;
        azure.put(&subnet("nodes"), json!({}))?;
        let karpenter =
            Self { azure, classes: NODE_CLASS.api(client, ""), claims: NODE_CLAIM.api(client, "") };
        karpenter.publish_images("202601.05.0", "2026-01-05T00:00:00Z")?;
        Ok(karpenter)
    }

    /// Starts a cluster that has Karpenter's CRDs, Refit's namespace, and the class `default` for `launch`.
    pub async fn in_new_cluster(azure: Azure, launch: &Launch) -> Result<(ControlPlane, Self)> {
        let plane = ControlPlane::start(Controllers::None).await?;
        create_namespace(&plane.client(), DEFAULT_NAMESPACE).await?;
        ForeignKind::install(&plane.client(), &[NODE_CLASS, NODE_CLAIM]).await?;
        let karpenter = Self::new(&plane.client(), azure)?;
        karpenter.create_class("default", launch.class_spec()).await?;
        Ok((plane, karpenter))
    }

    pub fn publish_images(&self, version: &str, published: &str) -> Result<()> {
        for release in ["2204", "2404"] {
            for hardware in ["gen2", "", "gen2arm64"] {
                let image = format!("{release}{hardware}containerd");
                self.azure.add_community_image(UBUNTU_GALLERY, &image, version, Some(published))?;
            }
        }
        Ok(())
    }

    /// The environment of a Karpenter that launches `launch`.
    pub fn variables(&self, launch: &Launch) -> Vec<(String, String)> {
        let own = [
            ("CLUSTER_NAME", CLUSTER.to_owned()),
            ("LOCATION", LOCATION.to_owned()),
            ("AZURE_NODE_RESOURCE_GROUP", NODE_GROUP.to_owned()),
            ("VNET_SUBNET_ID", subnet("nodes")),
            ("NODE_IDENTITIES", launch.node_identities()),
        ];
        self.azure.variables().into_iter().chain(own.map(|(name, value)| (name.to_owned(), value))).collect()
    }

    /// Writes the Deployment of a Karpenter that launches `launch`, as its chart does. No pod comes of it.
    pub async fn deploy(&self, launch: &Launch) -> Result<()> {
        let is_setting = |name: &str| {
            !name.starts_with("AZURE_") || name.contains("SUBSCRIPTION") || name.contains("GROUP")
        };
        let settings = self.variables(launch).into_iter().filter(|(name, _)| is_setting(name));
        let own = json!({"name": "SYSTEM_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}});
        let env: Vec<_> =
            settings.map(|(name, value)| json!({"name": name, "value": value})).chain([own]).collect();
        let container = json!({"name": "controller", "env": env});
        let client = self.classes.clone().into_client();
        store_deployment(
            &client,
            "kube-system",
            "karpenter",
            ("app.kubernetes.io/name", "karpenter"),
            container,
        )
        .await
    }

    pub async fn create_class(&self, name: &str, spec: impl Into<Value>) -> Result<()> {
        create(&self.classes, NODE_CLASS, &json!({"name": name}), &spec.into()).await
    }

    /// A claim of the class `default`, with its instance and a registered node.
    pub async fn launch(&self, claim: &str, launch: &Launch) -> Result<Instance> {
        let instance = self.create_instance(claim, launch)?;
        self.create_claim(claim, json!({UPDATE_HASH: launch.hash(), CLASS_HASH_VERSION: "v3"})).await?;
        self.report(claim, &instance.vm, true).await?;
        Ok(instance)
    }

    pub fn create_instance(&self, claim: &str, launch: &Launch) -> Result<Instance> {
        let (instance, tagged) = (Instance::of(claim), json!({"tags": launch.all_tags()}));
        let mut fields = tagged.clone();
        if let Some(identities) = launch.assigned() {
            fields["identity"] = json!({"type": "UserAssigned", "userAssignedIdentities": identities});
        }
        self.azure.add_virtual_machine(NODE_GROUP, &format!("aks-{claim}"), fields)?;
        self.azure.put(&instance.billing_extension, tagged)?;
        Ok(instance)
    }

    /// A claim of the class `default`, with no instance yet.
    pub async fn create_claim(&self, name: &str, annotations: impl Into<Value>) -> Result<()> {
        let metadata = json!({"name": name, "labels": {"karpenter.sh/nodepool": POOL}, "annotations": annotations.into()});
        let spec = json!({
            "nodeClassRef": {"group": NODE_CLASS.group, "kind": NODE_CLASS.kind, "name": "default"},
            "requirements": [{"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64"]}],
        });
        create(&self.claims, NODE_CLAIM, &metadata, &spec).await
    }

    /// Says in a claim's status which VM it has, and whether its node has joined.
    pub async fn report(&self, claim: &str, vm: &str, registered: bool) -> Result<()> {
        let status = json!({"status": {"providerID": format!("azure://{vm}"), "nodeName": format!("aks-{claim}"), "conditions": [{
            "type": "Registered",
            "status": if registered { "True" } else { "Unknown" },
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }]}});
        self.claims.patch_status(claim, &PatchParams::default(), &Patch::Merge(status)).await?;
        Ok(())
    }

    /// The names of a VM's user-assigned identities, in order.
    pub fn identities_of(&self, vm: &str) -> Vec<String> {
        let vm = self.azure.get(vm).unwrap_or_default();
        let ids = vm["identity"]["userAssignedIdentities"].as_object().into_iter().flat_map(|ids| ids.keys());
        let mut names: Vec<_> = ids.filter_map(|id| id.rsplit('/').next()).map(str::to_lowercase).collect();
        names.sort();
        names
    }

    pub fn tags_of(&self, resource: &str) -> Value {
        self.azure.get(resource).unwrap_or_default()["tags"].take()
    }
}

async fn create(api: &Api<DynamicObject>, kind: ForeignKind, metadata: &Value, spec: &Value) -> Result<()> {
    kind.create(&api.clone().into_client(), "", json!({"metadata": metadata, "spec": spec})).await?;
    Ok(())
}
