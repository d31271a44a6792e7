//! The resources that exist, found without regard to case.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::LOCATION;
use super::message::{Outcome, Reply};
use super::types::{Type, ancestors, group, last_segment};

#[derive(Clone, Debug)]
pub(super) struct Resource {
    pub id: String,
    pub kind: Type,
    /// Always an object, and so is its `properties`.
    pub body: Value,
    pub version: u64,
    /// The scale set's model that a member was made from.
    pub model: Value,
    /// How many members a scale set has ever had.
    pub members_made: usize,
}

impl Resource {
    pub fn state(&self) -> &str {
        self.body["properties"]["provisioningState"].as_str().unwrap_or_default()
    }

    pub fn set_state(&mut self, state: &str) {
        if !self.kind.is_catalogue() && self.kind != Type::RoleAssignment {
            self.body["properties"]["provisioningState"] = state.into();
        }
    }

    /// Each provider has its own form.
    pub fn etag(&self) -> Option<String> {
        match self.kind {
            Type::Vm | Type::ScaleSet | Type::Instance => Some(format!("\"{}\"", self.version)),
            Type::Nic | Type::Network | Type::Subnet => Some(format!("W/\"{}\"", guid(self.version))),
            Type::Machine => Some(guid(self.version)),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Store {
    resources: BTreeMap<String, Resource>,
    guids: u64,
}

impl Store {
    pub fn get(&self, id: &str) -> Option<&Resource> {
        self.resources.get(&id.to_lowercase())
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Resource> {
        self.resources.get_mut(&id.to_lowercase())
    }

    /// What is directly in a collection, in order.
    pub fn children(&self, collection: &str) -> impl Iterator<Item = &Resource> + use<'_> {
        let prefix = format!("{}/", collection.to_lowercase());
        let length = prefix.len();
        let below =
            self.resources.range(prefix.clone()..).take_while(move |(key, _)| key.starts_with(&prefix));
        below.filter(move |(key, _)| !key[length..].contains('/')).map(|(_, resource)| resource)
    }

    /// Stores `body`, which must be an object, with the fields that Azure adds. The first spelling stays.
    pub fn save(&mut self, id: &str, kind: Type, mut body: Value) -> &mut Resource {
        let resource = self.resources.entry(id.to_lowercase()).or_insert_with(|| {
            let id = id.replacen("/resourcegroups/", "/resourceGroups/", 1);
            Resource { id, kind, body: Value::Null, version: 0, model: Value::Null, members_made: 0 }
        });
        if !kind.is_catalogue() {
            body["id"] = resource.id.as_str().into();
            body["type"] = kind.name().into();
            if kind != Type::Instance {
                body["name"] = last_segment(&resource.id).into();
            }
            if !matches!(kind, Type::Subnet | Type::Pool | Type::Machine | Type::RoleAssignment) {
                default(&mut body["location"], LOCATION);
            }
            if !body["properties"].is_object() {
                body["properties"] = json!({});
            }
        }
        resource.body = body;
        resource.version += 1;
        if resource.state().is_empty() {
            resource.set_state("Succeeded");
        }
        resource
    }

    /// Takes everything below it too.
    pub fn remove(&mut self, id: &str) -> Option<Resource> {
        let key = id.to_lowercase();
        self.resources.extract_if(format!("{key}/")..format!("{key}0"), |_, _| true).for_each(drop);
        self.resources.remove(&key)
    }

    /// The resource, or the 404 that Azure gives for it.
    pub fn find(&self, id: &str, kind: Type) -> Outcome<&Resource> {
        self.require_ancestors(id)?;
        self.get(id).ok_or_else(|| match (kind, ancestors(id).count()) {
            (Type::Group, _) => group_not_found(id),
            (Type::RoleAssignment, _) => {
                Reply::error(404, "RoleAssignmentNotFound", "No such role assignment.")
            }
            // ARM answers for what is directly in a group, and the provider for the rest.
            (_, 1) => {
                let (name, group) = (last_segment(id), last_segment(group(id)));
                let message = format!("No resource '{}/{name}' is in the group '{group}'.", kind.name());
                Reply::error(404, "ResourceNotFound", message)
            }
            _ => Reply::error(404, "NotFound", format!("{id} does not exist.")),
        })
    }

    pub fn require_ancestors(&self, path: &str) -> Outcome<()> {
        match ancestors(path).find(|(ancestor, _)| self.get(ancestor).is_none()) {
            Some((group, Type::Group)) => Err(group_not_found(group)),
            Some((parent, _)) => Err(Reply::error(
                404,
                "ParentResourceNotFound",
                format!("The parent {parent} does not exist."),
            )),
            None => Ok(()),
        }
    }

    pub fn new_guid(&mut self) -> String {
        self.guids += 1;
        guid(self.guids)
    }
}

fn group_not_found(id: &str) -> Reply {
    Reply::error(404, "ResourceGroupNotFound", format!("There is no resource group '{}'.", last_segment(id)))
}

fn guid(number: u64) -> String {
    format!("5a0db0c5-0000-4000-8000-{number:012x}")
}

/// Fills a field that was left out.
pub(super) fn default(field: &mut Value, value: impl Into<Value>) {
    if field.is_null() {
        *field = value.into();
    }
}

/// The items of a field that should be an array.
pub(super) fn items(field: &Value) -> impl Iterator<Item = &Value> {
    field.as_array().into_iter().flatten()
}
