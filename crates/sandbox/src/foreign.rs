//! Other projects' kinds: small stand-ins, or the real definitions when `REFIT_UPSTREAM` names them.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::wait_until;

/// The folder of other projects' schemas and recordings, if there is one.
pub fn upstream() -> Option<PathBuf> {
    let folder = env::var_os("REFIT_UPSTREAM").filter(|folder| !folder.is_empty())?;
    // Cargo runs each test in its own crate, but people name the folder from the workspace.
    Some(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder))
}

/// One kind of another project, at the version that its release stores.
#[derive(Clone, Copy, Debug)]
pub struct ForeignKind {
    /// Its folder below `$REFIT_UPSTREAM/crds`, such as `cluster-api-v1.14`. Empty for a made-up kind.
    pub release: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

impl ForeignKind {
    /// Installs the kinds, and returns once they are served.
    pub async fn install(client: &Client, kinds: &[Self]) -> Result<()> {
        let definitions = Api::<CustomResourceDefinition>::all(client.clone());
        for kind in kinds {
            let (name, definition) = (kind.name(), Patch::Apply(kind.definition()?));
            let applied = definitions.patch(&name, &PatchParams::apply("sandbox"), &definition).await;
            applied.with_context(|| format!("cannot install {name}"))?;
        }
        for kind in kinds {
            let api = kind.api(client, "");
            let lists = async || api.list_metadata(&ListParams::default()).await;
            wait_until(&format!("{} are served", kind.plural), lists).await?;
        }
        Ok(())
    }

    /// Creates an object, and then its status if it has one. Returns it as stored.
    pub async fn create(&self, client: &Client, namespace: &str, mut object: Value) -> Result<Value> {
        object["apiVersion"] = json!(self.api_version());
        object["kind"] = json!(self.kind);
        let status = object.as_object_mut().and_then(|fields| fields.remove("status"));
        let object: DynamicObject = serde_json::from_value(object)?;
        let name = object.metadata.name.clone().unwrap_or_default();
        let api = self.api(client, namespace);
        let created = api.create(&PostParams::default(), &object).await;
        let mut stored = created.with_context(|| format!("cannot create the {} {name}", self.kind))?;
        if let Some(status) = status {
            let patch = Patch::Merge(json!({"status": status}));
            stored = api.patch_status(&name, &PatchParams::default(), &patch).await?;
        }
        Ok(json!(stored))
    }

    /// Merges `patch` into an object. One that has a status goes to the status.
    pub async fn patch(&self, client: &Client, namespace: &str, name: &str, patch: Value) -> Result<()> {
        let (api, params) = (self.api(client, namespace), PatchParams::default());
        match patch.get("status") {
            Some(_) => api.patch_status(name, &params, &Patch::Merge(patch)).await?,
            None => api.patch(name, &params, &Patch::Merge(patch)).await?,
        };
        Ok(())
    }

    /// An empty namespace means all, or none.
    pub fn api(&self, client: &Client, namespace: &str) -> Api<DynamicObject> {
        let resource = self.resource();
        match namespace {
            "" => Api::all_with(client.clone(), &resource),
            _ => Api::namespaced_with(client.clone(), namespace, &resource),
        }
    }

    pub fn resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(self.group, self.version, self.kind),
            self.plural,
        )
    }

    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    fn name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    fn definition(&self) -> Result<Value> {
        let Some(upstream) = upstream().filter(|_| !self.release.is_empty()) else {
            return Ok(self.stand_in());
        };
        let folder = upstream.join("crds").join(self.release);
        let names = [format!("{}_{}.yaml", self.group, self.plural), format!("{}.yaml", self.name())];
        let text = names.iter().find_map(|name| fs::read_to_string(folder.join(name)).ok());
        let text = text.with_context(|| format!("{} has no {}", folder.display(), names[0]))?;
        serde_saphyr::from_str(&text).with_context(|| format!("cannot read the CRD {}", self.name()))
    }

    /// Keeps every field.
    fn stand_in(&self) -> Value {
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": self.name()},
            "spec": {
                "group": self.group,
                "scope": if self.namespaced { "Namespaced" } else { "Cluster" },
                "names": {"kind": self.kind, "plural": self.plural},
                "versions": [{
                    "name": self.version,
                    "served": true,
                    "storage": true,
                    "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }],
            },
        })
    }
}
