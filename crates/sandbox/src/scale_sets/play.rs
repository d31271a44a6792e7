//! One turn of Cluster API and of the kubelets.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{BOOTSTRAP_SECRET, CHILD, FIRST_VERSION, MACHINE, MACHINE_POOL, POOL, Pool};
use crate::owned_by;
use crate::watch::is_ready;

const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";

/// A pool as the stand-ins found it, by their own count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub vms: usize,
    /// The VMs that have the pool's size and the MachinePool's version.
    pub up_to_date: usize,
    pub machines: usize,
    /// The Ready Nodes whose VM is there and whose Machine is not being deleted.
    pub available: usize,
}

impl Pool<'_> {
    /// Counts first. Nodes join only here, so no dip in what is available goes uncounted.
    pub async fn play(&mut self) -> Result<Census> {
        let (machines, children) = (self.by_name(MACHINE).await?, self.by_name(CHILD).await?);
        let own = ListParams::default().labels(&format!("{CLUSTER_LABEL}={}", self.namespace));
        let nodes: BTreeMap<_, _> =
            self.nodes().list(&own).await?.into_iter().map(|it| (it.name_any(), it)).collect();
        let vms = self.fleet.azure.members(&self.scale_set());

        let size = self.get(POOL, self.name).await?["spec"]["template"]["vmSize"].take();
        let version = self.get(MACHINE_POOL, self.name).await?["spec"]["template"]["spec"]["version"].take();
        let is_current =
            |vm: &&Value| vm["properties"]["hardwareProfile"]["vmSize"] == size && version == version_of(vm);
        let is_available = |name: &String| {
            nodes.get(&self.node_name(name)).is_some_and(is_ready)
                && !machines.get(name).is_some_and(is_deleting)
        };
        let census = Census {
            vms: vms.len(),
            up_to_date: vms.iter().filter(is_current).count(),
            machines: machines.len(),
            available: vms.iter().map(|vm| self.child_name(vm)).filter(is_available).count(),
        };
        self.most_vms = self.most_vms.max(census.vms);
        self.fewest_available = self.fewest_available.min(census.available);

        for (name, child) in &children {
            if child.owner_references().iter().all(|owner| owner.kind != MACHINE) && !is_deleting(child) {
                self.adopt(child, machines.get(name)).await?;
            }
        }
        for (name, _) in machines.iter().filter(|(_, machine)| is_deleting(machine)) {
            self.finish_deleting(name, children.get(name), nodes.contains_key(&self.node_name(name))).await?;
        }
        for vm in vms.iter().filter(|vm| vm["properties"]["provisioningState"] == "Succeeded") {
            if !nodes.contains_key(&self.node_name(&self.child_name(vm))) {
                self.join(vm).await?;
            }
        }
        Ok(census)
    }

    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.fleet.client.clone())
    }

    /// A child and its Machine have one name.
    pub fn node_name(&self, child: &str) -> String {
        format!("{}-{child}", self.namespace)
    }

    fn child_name(&self, vm: &Value) -> String {
        let member = vm["id"].as_str().and_then(|id| id.rsplit('/').next()).unwrap_or_default();
        format!("{}-{}", self.name, member.replace('_', "-"))
    }

    async fn by_name(&self, kind: &str) -> Result<BTreeMap<String, DynamicObject>> {
        Ok(self.list(kind).await?.into_iter().map(|object| (object.name_any(), object)).collect())
    }

    async fn adopt(&self, child: &DynamicObject, machine: Option<&DynamicObject>) -> Result<()> {
        let name = child.name_any();
        let machine = if let Some(machine) = machine {
            json!(machine)
        } else {
            let metadata =
                json!({"name": name, "labels": child.labels(), "finalizers": ["machine.cluster.x-k8s.io"]});
            let spec = json!({
                "clusterName": self.namespace,
                "bootstrap": {"dataSecretName": BOOTSTRAP_SECRET},
                "infrastructureRef": self.fleet.reference(CHILD, &name)?,
            });
            self.create(MACHINE, json!({"metadata": metadata, "spec": spec})).await?
        };
        let mut owners: Vec<_> = child.owner_references().iter().map(|owner| json!(owner)).collect();
        owners.push(owned_by(&machine)[0].take());
        self.patch(CHILD, &name, json!({"metadata": {"ownerReferences": owners}})).await
    }

    /// The drain takes no time.
    async fn finish_deleting(&self, name: &str, child: Option<&DynamicObject>, has_node: bool) -> Result<()> {
        match child {
            Some(child) if is_deleting(child) => Ok(()),
            Some(_) => self.delete(CHILD, name).await,
            None => {
                if has_node {
                    self.nodes().delete(&self.node_name(name), &DeleteParams::default()).await?;
                }
                self.patch(MACHINE, name, json!({"metadata": {"finalizers": []}})).await
            }
        }
    }

    async fn join(&self, vm: &Value) -> Result<()> {
        let group = format!("/resourceGroups/{}/", self.namespace);
        let spelled = if self.nodes_shout { group.to_uppercase() } else { group.clone() };
        let node = json!({
            "metadata": {"name": self.node_name(&self.child_name(vm)), "labels": {CLUSTER_LABEL: self.namespace}},
            "spec": {"providerID": format!("azure://{}", vm["id"].as_str().unwrap_or_default().replace(&group, &spelled))},
            "status": {
                "conditions": [{"type": "Ready", "status": if self.nodes_work { "True" } else { "False" }}],
                "nodeInfo": {"kubeletVersion": version_of(vm)},
            },
        });
        self.nodes().create(&PostParams::default(), &serde_json::from_value(node)?).await?;
        Ok(())
    }
}

fn is_deleting(object: &DynamicObject) -> bool {
    object.metadata.deletion_timestamp.is_some()
}

/// CAPZ's images have the version of their kubelet.
fn version_of(vm: &Value) -> String {
    let image = vm["properties"]["storageProfile"]["imageReference"]["communityGalleryImageId"].as_str();
    image
        .and_then(|id| id.rsplit('/').next())
        .map_or_else(|| FIRST_VERSION.to_owned(), |version| format!("v{version}"))
}
