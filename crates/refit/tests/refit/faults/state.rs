//! All that a scenario's servers hold, without what differs from run to run by nature.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use refit_sandbox::{ControlPlane, ForeignKind, wait_until};
use serde_json::{Value, json};

const VERSIONS: [&str; 6] =
    ["resourceVersion", "generation", "observedGeneration", "managedFields", "etag", "uid"];

/// Refit makes up a key for a pool that has none.
const RANDOM: [&str; 2] = ["sshPublicKey", "keyData"];

/// The objects of one kind in one cluster.
pub struct Objects {
    client: Client,
    resource: ApiResource,
    selection: ListParams,
}

impl Objects {
    pub fn of<K: Resource<DynamicType = ()>>(plane: &ControlPlane) -> Self {
        Self {
            client: plane.client(),
            resource: ApiResource::erase::<K>(&()),
            selection: ListParams::default(),
        }
    }

    pub fn foreign(plane: &ControlPlane, kind: &ForeignKind) -> Self {
        Self { client: plane.client(), resource: kind.resource(), selection: ListParams::default() }
    }

    pub fn with(self, fields: &str) -> Self {
        Self { selection: self.selection.fields(fields), ..self }
    }

    pub async fn list(&self) -> Result<Vec<DynamicObject>> {
        Ok(Api::<DynamicObject>::all_with(self.client.clone(), &self.resource)
            .list(&self.selection)
            .await?
            .items)
    }

    /// Whatever their finalizers.
    pub async fn remove(&self) -> Result<()> {
        wait_until(&format!("all {} are gone", self.resource.plural), async || {
            for object in self.list().await? {
                let (name, params) = (object.name_any(), PatchParams::default());
                let api: Api<DynamicObject> = match object.namespace() {
                    Some(namespace) => Api::namespaced_with(self.client.clone(), &namespace, &self.resource),
                    None => Api::all_with(self.client.clone(), &self.resource),
                };
                api.patch(&name, &params, &Patch::Merge(json!({"metadata": {"finalizers": null}}))).await?;
                api.delete(&name, &DeleteParams::background().grace_period(0)).await?;
                if self.resource.kind == "Namespace" {
                    let emptied =
                        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
                    let path = format!("/api/v1/namespaces/{name}/finalize");
                    self.client
                        .request_text(http::Request::put(path).body(emptied.to_string().into())?)
                        .await?;
                }
            }
            ensure!(self.list().await?.is_empty(), "some remain");
            Ok(())
        })
        .await
    }
}

/// Each field by its object and path.
#[derive(Debug, Default, PartialEq)]
pub struct State(BTreeMap<String, Value>);

impl State {
    pub async fn read(kinds: &[Objects], in_azure: Vec<Value>) -> Result<Self> {
        let mut state = Self::default();
        for (kind, objects) in kinds.iter().zip(try_join_all(kinds.iter().map(Objects::list)).await?) {
            for object in objects {
                state.add(format!("{} {} ", kind.resource.kind, object.name_any()), json!(object));
            }
        }
        for resource in in_azure {
            state.add(format!("{} ", resource["id"]), resource);
        }
        Ok(state)
    }

    pub fn fields(&self) -> usize {
        self.0.len()
    }

    pub fn must_equal(&self, expected: &Self) -> Result<()> {
        let paths: BTreeSet<_> = self.0.keys().chain(expected.0.keys()).collect();
        let differences = paths.into_iter().filter_map(|path| {
            let [found, expected] = [self, expected].map(|state| state.0.get(path).unwrap_or(&Value::Null));
            (found != expected).then(|| format!("\n  {path} is {found}, and without faults {expected}"))
        });
        let differences: String = differences.collect();
        ensure!(differences.is_empty(), "{differences}");
        Ok(())
    }

    /// A field that is empty counts as absent.
    fn add(&mut self, path: String, value: Value) {
        match value {
            Value::Object(fields) => {
                for (name, field) in fields.into_iter().filter(|(name, _)| !VERSIONS.contains(&&**name)) {
                    let field = if RANDOM.contains(&&*name) { "a key".into() } else { field };
                    self.add(format!("{path}/{name}"), field);
                }
            }
            Value::Array(mut items) => {
                // Conditions are keyed by type, and their order means nothing.
                if path.ends_with("/conditions") {
                    items.sort_by_key(|condition| condition["type"].to_string());
                }
                for (place, item) in items.into_iter().enumerate() {
                    self.add(format!("{path}/{place}"), item);
                }
            }
            Value::Null => {}
            Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => {
                drop(self.0.insert(path, "a time".into()))
            }
            // A run's ID is the start of a UID, and a number.
            Value::String(text) if path.ends_with("/run") || path.ends_with("/run/id") => {
                self.0.insert(path, text.rsplit('-').next().into());
            }
            Value::String(text) if is_uid(&text) => drop(self.0.insert(path, "a UID".into())),
            value => drop(self.0.insert(path, value)),
        }
    }
}

fn is_uid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

#[test]
fn only_times_uids_and_versions_are_ignored() {
    let state = |uid: &str, time: &str, cordoned: bool| {
        let mut state = State::default();
        let owner = format!("{uid}-0000-0000-0000-000000000000");
        state.add(
            "Node ".into(),
            json!({"resourceVersion": uid, "by": owner, "at": [time], "cordoned": cordoned}),
        );
        state
    };
    let first = state("aaaaaaaa", "2026-01-01T00:00:00Z", false);
    state("bbbbbbbb", "2026-02-02T00:00:00Z", false).must_equal(&first).unwrap();
    let error = state("aaaaaaaa", "2026-01-01T00:00:00Z", true).must_equal(&first).unwrap_err();
    assert_eq!(error.to_string(), "\n  Node /cordoned is true, and without faults false");
    assert!(State::default().must_equal(&first).is_err());
}
