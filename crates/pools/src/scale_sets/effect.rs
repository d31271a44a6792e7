//! What the planners ask for.

use std::fmt;

use refit_azure::{Secret, Write};
use refit_cluster_api::Meta;
use refit_runtime::{Identity, Key};
use serde::Serialize;
use serde_json::{Map, Value, json};

/// The order for a status in which no condition changed.
pub const RECORD_OPERATION: &str = "record where Azure's operation stands";

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    SavePool(Edit),
    SaveChild(Edit),
    CreateChild {
        key: Key,
        object: Value,
    },
    DeleteChild(Identity),
    /// Cluster API then drains the node and deletes the child.
    DeleteMachine {
        pool: Identity,
        machine: Identity,
        why: &'static str,
    },
    FollowCapacity {
        machine_pool: Identity,
        replicas: u32,
    },
    /// Creates the Secret, unless `existing` is given.
    StoreCloudConfig {
        key: Key,
        existing: Option<Identity>,
        metadata: Value,
        text: Secret,
    },
    Send {
        pool: Identity,
        write: Write,
        why: String,
    },
}

/// One pass's changes to one object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub id: Identity,
    /// Merge patches, which are null if there is nothing to change.
    pub patch: Value,
    pub status: Value,
    /// The reason and the text of an event.
    pub warning: Option<(String, String)>,
    orders: Vec<String>,
}

impl Edit {
    pub fn of(id: &Identity) -> Self {
        Self { id: id.clone(), ..Self::default() }
    }

    pub fn set(&mut self, path: &[&str], value: impl Serialize, order: &str) {
        *path.iter().fold(&mut self.patch, |field, name| &mut field[*name]) = json!(value);
        if self.orders.iter().all(|given| given != order) {
            self.orders.push(order.to_owned());
        }
    }

    pub fn hold_finalizer(&mut self, meta: &Meta, finalizer: &str, held: bool) {
        // Nothing can be added to an object that is being deleted.
        if meta.has_finalizer(finalizer) != held && !(held && meta.is_deleting()) {
            let order = if held { "add the finalizer" } else { "remove the finalizer" };
            self.set(&["metadata", "finalizers"], meta.finalizers_with(finalizer, held), order);
        }
    }

    pub fn annotate(&mut self, meta: &Meta, key: &str, value: Option<&str>, order: &str) {
        if meta.annotation(key) != value {
            self.set(&["metadata", "annotations", key], value, order);
        }
    }

    /// Writes only the fields that differ.
    pub fn report<S: Serialize + PartialEq>(&mut self, old: &S, new: &S, order: impl FnOnce() -> String) {
        if old != new
            && let Value::Object(new) = json!(new)
        {
            let old = json!(old);
            self.status =
                new.into_iter().filter(|(name, value)| old[name] != *value).collect::<Map<_, _>>().into();
            self.orders.push(order());
        }
    }

    pub fn unless_empty(self) -> Option<Self> {
        (!self.orders.is_empty()).then_some(self)
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SavePool(edit) | Self::SaveChild(edit) => f.write_str(&edit.orders.join(", ")),
            Self::CreateChild { key, .. } => write!(f, "create AzureMachinePoolMachine {}", key.name),
            Self::DeleteChild(child) => write!(f, "delete AzureMachinePoolMachine {}", child.key.name),
            Self::DeleteMachine { machine, why, .. } => {
                write!(f, "delete Machine {}: {why}", machine.key.name)
            }
            Self::FollowCapacity { machine_pool, replicas } => {
                write!(
                    f,
                    "record the autoscaler's {replicas} replicas on MachinePool {}",
                    machine_pool.key.name
                )
            }
            Self::StoreCloudConfig { key, .. } => write!(f, "store the Secret {}", key.name),
            Self::Send { write, why, .. } => write!(f, "{why}: {write}"),
        }
    }
}
