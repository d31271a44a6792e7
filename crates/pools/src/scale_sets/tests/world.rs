//! One cluster with one pool, both called by a letter, and the scale set as a survey would show it.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use refit_azure::model::Sku;
use refit_azure::{Method, ResourceId, Secret, Throwaway, Write};
use refit_model::{Store, Watches};
use refit_runtime::{EventKind, Key, Plan, Reconcile, Shard, Unknown, Verb};
use serde_json::{Value, from_value, json};

use crate::scale_sets::azure::{Attempt, Member, Missing, Outcome, ScaleSetCache, Survey, slug};
use crate::scale_sets::effect::{Effect, Target};
use crate::scale_sets::names::{CHILD_KIND, POOL_KIND};
use crate::scale_sets::snapshot::Snapshot;
use crate::scale_sets::{child, pool};

pub const SET: &str =
    "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/p";
pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const UID: &str = "00000000-0000-4000-8000-000000000000";

pub struct World {
    pub store: Store,
    /// Null if there is none.
    pub set: Value,
    pub vms: BTreeMap<usize, Value>,
    pub missing: BTreeMap<ResourceId, Missing>,
    pub size: Value,
    pub attempts: BTreeMap<ResourceId, Attempt>,
    /// Has the last word on each snapshot.
    pub distort: fn(&mut Snapshot),
}

pub fn vm(number: usize) -> ResourceId {
    format!("{SET}/virtualMachines/{number}").parse().unwrap()
}

pub fn throwaway() -> Throwaway {
    let ssh_public_key = BASE64_STANDARD.encode("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAAA==");
    Throwaway { ssh_public_key, password: Secret::new("throwaway") }
}

/// The patch of a pool or of a child that `effect` is, if it is one.
pub fn patch_of(kind: Target, effect: &Effect) -> Option<&refit_runtime::Write<Target>> {
    match effect {
        Effect::Write(write) if write.kind == kind && write.purpose == "patch" => Some(write),
        _ => None,
    }
}

pub fn warns(reason: &str, write: &refit_runtime::Write<Target>) -> bool {
    write.note.as_ref().is_some_and(|note| note.event == Some(EventKind::Warning(reason.into())))
}

impl World {
    /// Before Refit has seen it.
    pub fn new(replicas: usize) -> Self {
        let capabilities = json!([{"name": "vCPUs", "value": "2"}, {"name": "MemoryGB", "value": "3.5"}]);
        let mut world = Self {
            store: Store::new("ns", NOW),
            set: Value::Null,
            vms: BTreeMap::new(),
            missing: BTreeMap::new(),
            size: json!({"capabilities": capabilities, "locationInfo": [{"location": "west", "zones": ["1", "2"]}]}),
            attempts: BTreeMap::new(),
            distort: |_| {},
        };
        let reference = json!({"kind": "AzureCluster", "name": "c"});
        world.edit(
            "Cluster",
            "c",
            json!({"spec": {"infrastructureRef": reference}, "status": {"infrastructureReady": true}}),
        );
        world.edit(
            "AzureCluster",
            "c",
            json!({"spec": {
                "subscriptionID": "s", "resourceGroup": "g", "location": "west", "identityRef": {"name": "i"},
                "networkSpec": {"vnet": {"name": "net"}, "subnets": [{"name": "nodes", "role": "node"}]},
            }}),
        );
        let identity =
            json!({"type": "WorkloadIdentity", "tenantID": "t", "clientID": "app", "allowedNamespaces": {}});
        world.edit("Identity", "i", json!({"spec": identity}));
        world.edit(
            "MachinePool",
            "p",
            json!({"spec": {"clusterName": "c", "replicas": replicas, "template": {"spec": {
                "version": "v1.33.4", "bootstrap": {"dataSecretName": "boot"},
            }}}}),
        );
        world.edit("Secret", "boot", json!({"data": {"value": "b2xk"}}));
        world.add_pool(UID);
        world
    }

    pub fn add_pool(&mut self, uid: &str) {
        self.edit_pool(json!({
            "metadata": {
                "uid": uid,
                "ownerReferences": [{"kind": "MachinePool", "name": "p"}],
                "labels": {"cluster.x-k8s.io/cluster-name": "c"},
            },
            "spec": {"location": "west", "template": {"vmSize": "small", "image": {"id": "old"}}},
        }));
    }

    /// With every machine ready, and nothing left to do.
    pub fn running(replicas: usize) -> Self {
        let mut world = Self::new(replicas);
        world.run();
        world
    }

    /// A merge patch, which makes the object if there is none.
    #[expect(clippy::needless_pass_by_value, reason = "tests read better without the borrow")]
    pub fn edit(&mut self, kind: &str, name: &str, patch: Value) {
        self.store.edit(kind, name, &patch);
    }

    pub fn edit_pool(&mut self, patch: Value) {
        self.edit(POOL_KIND, "p", patch);
    }

    #[expect(clippy::needless_pass_by_value, reason = "tests read better without the borrow")]
    pub fn edit_template(&mut self, patch: Value) {
        self.edit_pool(json!({"spec": {"template": patch}}));
    }

    pub fn mark_deleted(&mut self, kind: &str, name: &str) {
        self.edit(kind, name, json!({"metadata": {"deletionTimestamp": NOW}}));
    }

    pub fn remove(&mut self, kind: &str, name: &str) {
        self.store.remove(kind, name);
    }

    pub fn get(&self, kind: &str, name: &str) -> &Value {
        self.store.get(kind, name)
    }

    pub fn pool(&self) -> &Value {
        self.get(POOL_KIND, "p")
    }

    /// Such as `False/Info/Creating`, `True//`, or `//` if there is none.
    pub fn condition(&self, kind: &str, name: &str, r#type: &str) -> String {
        let mut conditions = self.get(kind, name)["status"]["conditions"].as_array().into_iter().flatten();
        let condition = conditions.find(|it| it["type"] == r#type).unwrap_or(&Value::Null);
        ["status", "severity", "reason"].map(|field| condition[field].as_str().unwrap_or_default()).join("/")
    }

    /// The message of the pool's `Ready`.
    pub fn complaint(&self) -> &str {
        self.pool()["status"]["conditions"][0]["message"].as_str().unwrap_or_default()
    }

    pub fn record(
        &mut self,
        resource: ResourceId,
        method: Method,
        why: &str,
        outcome: Outcome,
    ) -> &mut Attempt {
        let repeat_at = NOW + jiff::SignedDuration::from_secs(10);
        let attempt =
            Attempt { method, why: why.to_owned(), operation: None, outcome, repeat_at, repeats: 0 };
        self.attempts.entry(resource).insert_entry(attempt).into_mut()
    }

    pub fn snapshot(&self) -> Snapshot {
        let members = self
            .vms
            .iter()
            .map(|(&n, body)| (slug(&vm(n)), Member::new(vm(n), &from_value(body.clone()).unwrap())));
        let survey = Survey {
            set: from_value(self.set.clone()).unwrap(),
            members: members.collect(),
            missing: self.missing.clone(),
            sizes: Ok(self.sizes()),
            role: None,
            client_id: None,
        };
        let mut snapshot = self.snapshot_through(&Watches::default());
        let poll_spec = pool::Needs::of(&snapshot, &Key::new("ns", "p")).and_then(|needs| needs.poll_spec);
        snapshot.azure = ScaleSetCache {
            target: poll_spec.map(|poll_spec| Arc::new(poll_spec.target)),
            survey: Ok(Arc::new(survey)),
            surveyed_at: NOW,
            attempts: Arc::new(self.attempts.clone()),
            considered: Arc::default(),
        };
        (self.distort)(&mut snapshot);
        snapshot
    }

    /// With nothing of Azure.
    pub fn snapshot_through(&self, watches: &Watches) -> Snapshot {
        let store = &self.store;
        let secret = |name| (Key::new("ns", name), watches.table(store, "Secret"));
        Snapshot {
            shard: Shard::default(),
            pools: watches.table(store, POOL_KIND),
            children: watches.table(store, CHILD_KIND),
            clusters: watches.table(store, "Cluster"),
            machine_pools: watches.table(store, "MachinePool"),
            machines: watches.table(store, "Machine"),
            azure_clusters: watches.table(store, "AzureCluster"),
            control_planes: Err(Unknown::Absent("azuremanagedcontrolplanes".into())),
            identities: watches.table(store, "Identity"),
            namespaces: watches.table(store, "Namespace"),
            secrets: ["boot", "credential", "p-azure-json"].map(secret).into(),
            nodes: watches.table(store, "Node"),
            azure: ScaleSetCache::default(),
        }
    }

    pub fn sizes(&self) -> Arc<Vec<Sku>> {
        let named = |name: &str| {
            let mut size = self.size.clone();
            size["name"] = name.into();
            from_value(size).unwrap()
        };
        Arc::new(vec![named("small"), named("large")])
    }

    pub fn plan(&self) -> Plan<Effect> {
        pool::plan(
            &self.snapshot(),
            &Key::new("ns", "p"),
            Reconcile { now: NOW, last_error: None },
            &throwaway(),
        )
    }

    /// One reconcile for the pool and one for each child. Kubernetes takes its writes, and Azure's are only returned.
    /// Returns every effect but the saving of pools and children, as the log would have it.
    pub fn step(&mut self) -> Vec<String> {
        let effects = self.reconcile();
        let told =
            effects.iter().filter(|it| patch_of(Target::Pool, it).or(patch_of(Target::Child, it)).is_none());
        told.map(
            |effect| if let Effect::Send { why, .. } = effect { why.clone() } else { effect.to_string() },
        )
        .collect()
    }

    /// The write to Azure in one step.
    pub fn write(&mut self) -> Option<Write> {
        self.reconcile()
            .into_iter()
            .find_map(|effect| if let Effect::Send { write, .. } = effect { Some(write) } else { None })
    }

    pub fn reconcile(&mut self) -> Vec<Effect> {
        let (mut effects, snapshot) = (self.plan().effects, self.snapshot());
        for child in snapshot.children.iter().flat_map(|children| children.iter()) {
            effects.extend(child::plan(&snapshot, &child.id.key, NOW).effects);
        }
        for effect in &effects {
            self.apply(effect);
        }
        effects
    }

    /// Also plays Cluster API, which gives each child a Machine and holds on to what is deleted.
    fn apply(&mut self, effect: &Effect) {
        let (Effect::Write(write) | Effect::DeleteMachine { write, .. }) = effect else { return };
        let kind = &write.kind.to_string();
        let name = &write.key.name;
        match &write.verb {
            Verb::Delete(_) => self.mark_deleted(kind, name),
            Verb::Create { body, .. } => {
                self.store.apply(write).unwrap();
                if write.kind == Target::Child {
                    let owners =
                        [&body["metadata"]["ownerReferences"][0], &json!({"kind": "Machine", "name": name})];
                    self.edit(kind, name, json!({"metadata": {"ownerReferences": owners}}));
                    self.edit("Machine", name, json!({}));
                }
            }
            // A released object stays, so that tests can read its last state.
            _ => {
                let status = json!({"status": write.status_patch()});
                if !write.status_patch().is_null() {
                    self.edit(kind, name, status);
                }
                if !write.object_patch().is_null() {
                    self.edit(kind, name, write.object_patch().clone());
                }
            }
        }
    }

    /// Steps until nothing is planned, with an Azure and a Cluster API that answer at once.
    /// Returns the most VMs and the fewest ready machines on the way.
    pub fn run(&mut self) -> (usize, usize) {
        let (mut most, mut fewest) = (0, usize::MAX);
        for _ in 0..200 {
            let effects = self.reconcile();
            let staying = self.vms.keys().filter(|n| {
                self.get("Machine", &format!("p-{n}"))["metadata"]["deletionTimestamp"].is_null()
            });
            (most, fewest) = (most.max(self.vms.len()), fewest.min(staying.count()));
            if effects.is_empty() {
                return (most, fewest);
            }
            for effect in effects {
                match effect {
                    Effect::Send { write, .. } => self.serve(&write),
                    Effect::DeleteMachine { write, .. } => self.mark_deleted(CHILD_KIND, &write.key.name),
                    Effect::Write(write)
                        if write.kind == Target::Child
                            && write.object_patch()["metadata"]["finalizers"] == json!([]) =>
                    {
                        for kind in [CHILD_KIND, "Machine", "Node"] {
                            self.remove(kind, &write.key.name);
                        }
                    }
                    Effect::Write(_) => {}
                }
            }
        }
        panic!("it never rests: {:?}", self.reconcile())
    }

    pub fn serve(&mut self, write: &Write) {
        if write.method() == Method::Delete {
            self.vms.remove(&write.resource().name().parse().unwrap());
            self.missing.insert(write.resource().clone(), Missing::Gone);
            self.set["sku"]["capacity"] = self.vms.len().into();
            return;
        }
        json_patch::merge(&mut self.set, write.body().unwrap());
        json_patch::merge(
            &mut self.set,
            &json!({"id": SET, "properties": {"provisioningState": "Succeeded"}}),
        );
        while self.set["sku"]["capacity"] != self.vms.len() {
            let number = self.vms.len() + self.missing.len();
            self.add_vm(number, "Succeeded");
            self.add_node(number, true);
        }
    }

    /// From the scale set's model.
    pub fn add_vm(&mut self, number: usize, state: &str) {
        let storage = &self.set["properties"]["virtualMachineProfile"]["storageProfile"];
        let properties = json!({"provisioningState": state, "storageProfile": storage});
        self.vms.insert(number, json!({"id": vm(number), "sku": self.set["sku"], "properties": properties}));
    }

    pub fn add_node(&mut self, number: usize, is_ready: bool) {
        self.edit("Node", &format!("p-{number}"), json!({"spec": {"providerID": vm(number).provider_id()}}));
        self.set_ready(number, is_ready);
    }

    pub fn set_ready(&mut self, number: usize, is_ready: bool) {
        let conditions = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
        self.edit("Node", &format!("p-{number}"), json!({"status": {"conditions": conditions}}));
    }

    pub fn set_state(&mut self, number: usize, state: &str) {
        self.vms.get_mut(&number).unwrap()["properties"]["provisioningState"] = state.into();
    }
}
