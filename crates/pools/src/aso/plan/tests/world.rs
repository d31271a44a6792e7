//! Objects as JSON, which plans are made from and carried out on.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use refit_model::{Store, Watches};
use refit_runtime::{Key, Plan, Reconcile, Shard, Unknown, View};
pub use serde_json::{Value, json};

use crate::Known;
pub use crate::aso::effect::Effect;
use crate::aso::effect::Target;
use crate::aso::kinds::AsoKind;
pub use crate::aso::kinds::{AGENT_POOL, MANAGED_CLUSTER, Role};
pub use crate::aso::names::*;
use crate::aso::plan::{Answer, Memory, Snapshot, plan};

pub const POOL: &str = "AzureASOManagedMachinePool";
pub const CONTROL_PLANE: &str = "AzureASOManagedControlPlane";
pub const AKS_VERSION: &str = "containerservice.azure.com/v1api20240901";
pub const NOTHING: [&str; 0] = [];

/// The cluster `c`, with the pool `p` of two replicas. Every object is in the namespace `ns`.
pub struct World {
    pub store: Store,
    /// By kind, or by the version of one of ASO's.
    pub unknown: BTreeMap<&'static str, Unknown>,
    pub shard: Shard,
    pub memory: Memory,
    pub last_error: Option<&'static str>,
}

pub fn agent_pool(name: &str) -> Value {
    json!({
        "apiVersion": AKS_VERSION, "kind": AGENT_POOL, "metadata": {"name": name},
        "spec": {"azureName": name, "owner": {"name": "c"}},
    })
}

pub fn resource_group(name: &str) -> Value {
    json!({
        "apiVersion": "resources.azure.com/v1api20200601", "kind": "ResourceGroup",
        "metadata": {"name": name}, "spec": {"location": "westus"},
    })
}

pub fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

pub fn deleted() -> Value {
    json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
}

impl World {
    pub fn new() -> Self {
        let mut world = Self {
            store: Store::new("ns", Timestamp::UNIX_EPOCH),
            unknown: BTreeMap::new(),
            shard: Shard::default(),
            memory: Memory::default(),
            last_error: None,
        };
        let reference = |role: Role| json!({"apiGroup": crate::GROUP, "kind": role.kind(), "name": "c"});
        let spec = json!({"controlPlaneRef": reference(Role::ControlPlane), "infrastructureRef": reference(Role::Cluster)});
        world.set("Cluster", "c", &json!({"spec": spec}));
        let managed_cluster = json!({"apiVersion": AKS_VERSION, "kind": MANAGED_CLUSTER, "metadata": {"name": "c"}, "spec": {"location": "westus"}});
        world.add(Role::Cluster, "c", &resource_group("c"));
        world.add(Role::ControlPlane, "c", &managed_cluster);
        world.add_pool("p");
        world
    }

    /// The AKS cluster is up, and the pool has its two Nodes but is yet to be seen.
    pub fn with_nodes() -> Self {
        let mut world = Self::new();
        world.set(MANAGED_CLUSTER, "c", &json!({"status": {"nodeResourceGroup": "MC_c"}}));
        world.join("p", "b");
        world.join("p", "a");
        world
    }

    pub fn with_ready_pool() -> Self {
        let mut world = Self::with_nodes();
        world.settle(Role::Pool);
        world.succeed(AGENT_POOL, "p", &json!({"count": 2}));
        world.settle(Role::Pool);
        assert_eq!(world.pool()["status"]["ready"], true);
        world
    }

    pub fn add_pool(&mut self, name: &str) {
        let spec = json!({"clusterName": "c", "replicas": 2, "template": {"spec": {"version": "v1.33.4"}}});
        self.set("MachinePool", name, &json!({"spec": spec}));
        self.add(Role::Pool, name, &agent_pool(name));
    }

    fn add(&mut self, role: Role, name: &str, resource: &Value) {
        let owner = if role == Role::Pool { "MachinePool" } else { "Cluster" };
        let metadata = json!({"labels": {"cluster.x-k8s.io/cluster-name": "c"}, "ownerReferences": [{"kind": owner, "name": name}]});
        let object = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "metadata": metadata, "spec": {"resources": [resource]}});
        self.set(role.kind(), name, &object);
    }

    /// Merges `patch` into an object, which it makes if need be.
    pub fn set(&mut self, kind: &str, name: &str, patch: &Value) {
        self.store.edit(kind, name, patch);
    }

    pub fn remove(&mut self, kind: &str, name: &str) {
        self.store.remove(kind, name);
    }

    pub fn get(&self, kind: &str, name: &str) -> &Value {
        self.store.get(kind, name)
    }

    pub fn pool(&self) -> &Value {
        self.get(POOL, "p")
    }

    pub fn problem(&self, role: Role) -> &str {
        self.get(role.kind(), name_of(role))["metadata"]["annotations"][PROBLEM].as_str().unwrap_or_default()
    }

    /// Merges `patch` into the first entry of `spec.resources`.
    pub fn embed(&mut self, role: Role, patch: &Value) {
        let mut resources = self.get(role.kind(), name_of(role))["spec"]["resources"].clone();
        json_patch::merge(&mut resources[0], patch);
        self.embed_all(role, &resources);
    }

    pub fn embed_all(&mut self, role: Role, resources: &Value) {
        self.set(role.kind(), name_of(role), &json!({"spec": {"resources": resources}}));
    }

    pub fn join(&mut self, pool: &str, node: &str) {
        let labels = json!({AGENT_POOL_LABEL: pool, "kubernetes.azure.com/cluster": "MC_c"});
        self.set(
            "Node",
            node,
            &json!({"metadata": {"labels": labels}, "spec": {"providerID": format!("azure:///{node}")}}),
        );
    }

    pub fn store_secret(&mut self, name: &str, key: &str, text: &str) {
        self.set("Secret", name, &json!({"data": {key: ByteString(text.into())}}));
    }

    /// Plays ASO.
    pub fn succeed(&mut self, kind: &str, name: &str, status: &Value) {
        self.report(kind, name, json!({"status": "True"}));
        self.set(kind, name, &json!({"status": status}));
    }

    pub fn report(&mut self, kind: &str, name: &str, mut condition: Value) {
        condition["type"] = json!("Ready");
        condition["observedGeneration"] = self.get(kind, name)["metadata"]["generation"].clone();
        self.set(kind, name, &json!({"status": {"conditions": [condition]}}));
    }

    pub fn wait(&mut self, seconds: i64) {
        self.store.now += SignedDuration::from_secs(seconds);
    }

    fn known<T: View>(&self, watches: &Watches, kind: &str) -> Known<T> {
        self.unknown.get(kind).map_or_else(|| watches.table(&self.store, kind), |why| Err(why.clone()))
    }

    /// Holds what the planner says it needs, and no more.
    pub fn snapshot(&self, watches: &Watches) -> Snapshot {
        let mut snapshot = Snapshot {
            shard: self.shard.clone(),
            managed: Role::ALL.map(|role| self.known(watches, role.kind())),
            clusters: self.known(watches, "Cluster"),
            machine_pools: self.known(watches, "MachinePool"),
            resources: BTreeMap::new(),
            secrets: BTreeMap::new(),
            nodes: self.known(watches, "Node"),
        };
        let kinds = snapshot.needs().unwrap_or_default().kinds.into_iter();
        let known = |kind: &AsoKind| match self.unknown.get(kind.version()) {
            Some(why) => Err(why.clone()),
            None => self.known(watches, kind.name()),
        };
        snapshot.resources = kinds.map(|kind| (kind.clone(), known(&kind))).collect();
        let secrets = snapshot.needs().unwrap_or_default().secrets.into_iter();
        snapshot.secrets = secrets.map(|key| (key, self.known(watches, "Secret"))).collect();
        snapshot
    }

    pub fn plan(&mut self, role: Role) -> Plan<Effect> {
        let snapshot = self.snapshot(&Watches::default());
        let object = snapshot.managed(role).as_ref().unwrap().get(&Key::new("ns", name_of(role))).unwrap();
        let decision = plan(
            &snapshot,
            &self.memory,
            Reconcile { now: self.store.now, last_error: self.last_error },
            role,
            object,
        );
        self.memory.blind_since = decision.blind_since;
        decision.plan
    }

    /// Has the API server answer the pool's next apply, and change nothing.
    pub fn answer_next_apply(&mut self, answer: Answer) {
        let mut effects = self.plan(Role::Pool).effects.into_iter();
        let apply =
            effects.find_map(|effect| if let Effect::Apply(apply) = effect { Some(apply) } else { None });
        self.memory.record(&apply.unwrap(), answer);
    }

    /// One reconcile. Returns its effects in words.
    pub fn step(&mut self, role: Role) -> Vec<String> {
        let effects = self.plan(role).effects;
        for effect in &effects {
            self.perform(effect);
        }
        let in_words = |effect: &Effect| match effect {
            Effect::Write(write) if write.kind == Target::Managed(role) => write.note.clone().unwrap().text,
            other => other.to_string(),
        };
        effects.iter().map(in_words).collect()
    }

    /// Reconciles until nothing is left to do.
    pub fn settle(&mut self, role: Role) -> Vec<String> {
        let mut all = Vec::new();
        while let effects @ [_, ..] = self.step(role).as_slice() {
            all.extend_from_slice(effects);
            assert!(all.len() < 20, "it never comes to rest: {all:?}");
        }
        all
    }

    pub fn perform(&mut self, effect: &Effect) {
        match effect {
            // A deleted object stays without finalizers too, so that tests can read its last state.
            Effect::Write(write)
                if self.store.is_deleting(&write.kind.to_string(), &write.key.name)
                    && write.status_patch().is_null() =>
            {
                self.set(&write.kind.to_string(), &write.key.name, write.object_patch());
            }
            Effect::Write(write) => self.store.apply(write).unwrap(),
            Effect::Apply(apply) => self.apply(apply.kind.name(), &apply.key.name, apply.object.clone()),
            Effect::Delete { kind, id } => self.set(kind.name(), &id.key.name, &deleted()),
            Effect::StoreKubeconfig(it) => {
                let labels = json!({"cluster.x-k8s.io/cluster-name": it.cluster});
                let mut metadata = json!({"labels": labels, "ownerReferences": [it.owner_reference]});
                if it.sign_in.is_some() {
                    metadata["annotations"][RENEW_AT] = json!(self.store.now + SignedDuration::from_mins(45));
                }
                self.set("Secret", &it.key.name, &json!({"metadata": metadata}));
                self.store_secret(&it.key.name, "value", it.text.expose());
            }
        }
    }

    /// Server-side apply, for an object that has no other manager.
    fn apply(&mut self, kind: &str, name: &str, mut object: Value) {
        let api_version = object.as_object_mut().unwrap().remove("apiVersion");
        json_patch::merge(
            &mut object,
            &json!({"kind": null, "metadata": {"name": null, "namespace": null, "uid": null, "resourceVersion": null}}),
        );
        let entry = json!({"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": api_version, "fieldsV1": fields(&object)});
        self.store.change(kind, name, |live| {
            json_patch::merge(&mut live["metadata"], &object["metadata"]);
            live["spec"] = object["spec"].take();
            live["metadata"]["annotations"] = object["metadata"]["annotations"].take();
            live["metadata"]["managedFields"] = json!([entry]);
            if live["metadata"]["annotations"].is_null() {
                json_patch::merge(live, &json!({"metadata": {"annotations": null}}));
            }
        });
    }
}

fn name_of(role: Role) -> &'static str {
    if role == Role::Pool { "p" } else { "c" }
}

fn fields(value: &Value) -> Value {
    let members = value.as_object().into_iter().flatten();
    Value::Object(members.map(|(name, value)| (format!("f:{name}"), fields(value))).collect())
}
