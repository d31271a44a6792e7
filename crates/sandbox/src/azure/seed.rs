//! Reads and changes resources out of band: at once, with no token, no limits and no entry in the log.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::patch::patched;
use super::types::{Type, ancestors};
use super::{Azure, LOCATION, SUBSCRIPTION};

/// The ID of a resource group in [`SUBSCRIPTION`].
pub fn group_id(name: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{name}")
}

impl Azure {
    /// Creates or replaces a resource, and creates its missing parents. A scale set gets its members.
    pub fn put(&self, id: &str, body: Value) -> Result<()> {
        let kind = Type::at(id).filter(|_| id.matches('/').count().is_multiple_of(2));
        let kind = kind.with_context(|| format!("the simulator knows no resource like {id}"))?;
        ensure!(body.is_object(), "the body of {id} must be an object");
        let cloud = &mut *self.shared.cloud();
        for (ancestor, kind) in ancestors(id) {
            if cloud.store.get(ancestor).is_none() {
                cloud.store.save(ancestor, kind, json!({}));
            }
        }
        let work = cloud.store_with_dependents(id, kind, body);
        cloud.finish("Succeeded", &work);
        Ok(())
    }

    /// As stored: in its first spelling, and with what Azure never shows, such as `customData`.
    pub fn get(&self, id: &str) -> Option<Value> {
        let cloud = self.shared.cloud();
        cloud.store.get(id).map(|resource| cloud.whole(resource))
    }

    /// What is directly in a collection, such as `{group}/providers/Microsoft.Compute/disks`.
    pub fn list(&self, collection: &str) -> Vec<Value> {
        let cloud = self.shared.cloud();
        cloud.store.children(collection).map(|resource| cloud.whole(resource)).collect()
    }

    /// A scale set's instances, or its VMs if it is Flexible.
    pub fn members(&self, scale_set: &str) -> Vec<Value> {
        let cloud = self.shared.cloud();
        let members = cloud.store.get(scale_set).into_iter().flat_map(|set| cloud.members(set));
        members.map(|member| cloud.whole(member)).collect()
    }

    /// Changes a resource as someone else might, which moves its etag.
    pub fn edit(&self, id: &str, change: impl FnOnce(&mut Value)) -> Result<()> {
        let cloud = &mut *self.shared.cloud();
        let resource = cloud.store.get(id).with_context(|| format!("{id} does not exist"))?;
        let (kind, mut body) = (resource.kind, resource.body.clone());
        change(&mut body);
        ensure!(body.is_object(), "the body of {id} must stay an object");
        let work = cloud.store_with_dependents(id, kind, body);
        cloud.finish("Succeeded", &work);
        Ok(())
    }

    pub fn remove(&self, id: &str) {
        self.shared.cloud().destroy(id);
    }

    /// A VM with a NIC and an OS disk, all with one name and the same tags, as Karpenter launches them.
    /// `fields`, such as `tags` and `identity`, are patched onto the VM. Returns its ID.
    pub fn add_virtual_machine(&self, group: &str, name: &str, fields: impl Into<Value>) -> Result<String> {
        let [vm, nic, disk] = [Type::Vm, Type::Nic, Type::Disk]
            .map(|kind| format!("{}/providers/{}/{name}", group_id(group), kind.name()));
        let plain = json!({"tags": {}, "properties": {
            "hardwareProfile": {"vmSize": "Standard_D2s_v3"},
            "networkProfile": {"networkInterfaces": [{"id": nic, "properties": {"deleteOption": "Delete"}}]},
            "storageProfile": {"osDisk": {"name": name, "managedDisk": {"id": disk}, "deleteOption": "Delete"}},
        }});
        let body = patched(&mut self.shared.cloud().store, &plain, &fields.into());
        let body = body.map_err(|refusal| anyhow!("Azure would refuse the VM {name}: {}", refusal.body))?;
        self.put(&nic, json!({"tags": body["tags"], "properties": {"virtualMachine": {"id": vm}}}))?;
        self.put(&disk, json!({"tags": body["tags"], "managedBy": vm}))?;
        self.put(&vm, body)?;
        Ok(vm)
    }

    /// A version of an image in a community gallery. `published` is an RFC 3339 time.
    pub fn add_community_image(
        &self,
        gallery: &str,
        image: &str,
        version: &str,
        published: Option<&str>,
    ) -> Result<()> {
        let unique_id = format!("/CommunityGalleries/{gallery}/Images/{image}/Versions/{version}");
        let properties = published.map_or_else(|| json!({}), |published| json!({"publishedDate": published}));
        self.put(
            &regional("Microsoft.Compute", &format!("communityGalleries/{gallery}/images/{image}/versions/{version}")),
            json!({"name": version, "location": LOCATION, "identifier": {"uniqueId": unique_id}, "properties": properties}),
        )
    }

    /// An image in one of AKS's shared galleries.
    pub fn add_node_image(&self, os: &str, sku: &str, version: &str) -> Result<()> {
        let full_name = format!("{os}-{sku}-{version}");
        self.put(
            &regional("Microsoft.ContainerService", &format!("nodeImageVersions/{full_name}")),
            json!({"fullName": full_name, "os": os, "sku": sku, "version": version}),
        )
    }

    /// A VM size, offered in zones 1 to 3, with capabilities such as `("vCPUs", "2")`.
    pub fn add_vm_size(&self, name: &str, capabilities: &[(&str, &str)]) -> Result<()> {
        let capabilities: Vec<_> =
            capabilities.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let sku = json!({
            "resourceType": "virtualMachines",
            "name": name,
            "size": name.trim_start_matches("Standard_"),
            "family": "standardDSv5Family",
            "locations": [LOCATION],
            "locationInfo": [{"location": LOCATION, "zones": ["1", "2", "3"]}],
            "capabilities": capabilities,
            "restrictions": [],
        });
        self.put(&format!("/subscriptions/{SUBSCRIPTION}/providers/{}/{name}", Type::Sku.name()), sku)
    }
}

fn regional(provider: &str, rest: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/providers/{provider}/locations/{LOCATION}/{rest}")
}
