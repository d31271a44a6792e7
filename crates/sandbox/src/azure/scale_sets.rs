//! Scale sets and their members: instances under a Uniform set, and plain VMs beside a Flexible one.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::cloud::{Cloud, unsupported};
use super::faults::Hit;
use super::message::{Outcome, Reply, Request};
use super::operations::{Links, Work};
use super::store::{Resource, default, items};
use super::types::{Type, group, last_segment, parent};

const MOST_MEMBERS: u64 = 1000;
const MOST_MODELS: usize = 10;

fn is_flexible(set: &Value) -> bool {
    set["properties"]["orchestrationMode"] == "Flexible"
}

/// What a new member is made from. Capacity, tags and identity are no part of it.
fn model(set: &Value) -> Value {
    json!({"size": set["sku"]["name"], "plan": set["plan"], "profile": set["properties"]["virtualMachineProfile"]})
}

pub(super) fn validate(set: &Value, old: Option<&Resource>) -> Outcome<()> {
    let profile = &set["properties"]["virtualMachineProfile"];
    let interfaces = &profile["networkProfile"]["networkInterfaceConfigurations"];
    let has_zone = |zone| items(&set["zones"]).any(|kept| kept == zone);
    let (status, code, problem) = if !set["sku"]["name"].is_string() {
        (400, "InvalidParameter", "sku.name is missing.")
    } else if set["sku"]["capacity"].as_u64().is_none_or(|capacity| capacity > MOST_MEMBERS) {
        (400, "InvalidParameter", "sku.capacity must be between 0 and 1000.")
    } else if !profile["storageProfile"]["imageReference"].is_object() || items(interfaces).next().is_none() {
        (400, "InvalidParameter", "The profile needs an image and a network interface.")
    } else if sources(&profile["storageProfile"]["imageReference"]) != 1 {
        (400, "InvalidParameter", "An image has exactly one source.")
    } else if is_flexible(set) && !profile["networkProfile"]["networkApiVersion"].is_string() {
        (400, "InvalidParameter", "A Flexible scale set needs networkApiVersion.")
    } else if is_flexible(set) && !set["properties"]["platformFaultDomainCount"].is_number() {
        (400, "InvalidParameter", "A Flexible scale set needs platformFaultDomainCount.")
    } else if old.is_some_and(|old| is_flexible(&old.body) != is_flexible(set)) {
        (409, "PropertyChangeNotAllowed", "orchestrationMode cannot be changed.")
    } else if old.is_some_and(|old| !items(&old.body["zones"]).all(has_zone)) {
        (409, "PropertyChangeNotAllowed", "A zone cannot be removed.")
    } else {
        return Ok(());
    };
    Err(Reply::error(status, code, problem))
}

fn sources(image: &Value) -> usize {
    let fields = ["id", "communityGalleryImageId", "sharedGalleryImageId", "publisher"];
    fields.iter().filter(|field| image[field].is_string()).count()
}

pub(super) fn inactive_instance(id: &str) -> Reply {
    let message = format!("{} is not an active Virtual Machine Scale Set VM instanceId.", last_segment(id));
    Reply::error(400, "InvalidParameter", message)
}

impl Cloud {
    pub fn members(&self, set: &Resource) -> Vec<&Resource> {
        if !is_flexible(&set.body) {
            return self.store.children(&format!("{}/virtualMachines", set.id)).collect();
        }
        let vms = self.store.children(&format!("{}/providers/{}", group(&set.id), Type::Vm.name()));
        vms.filter(|vm| set_of(vm).is_some_and(|id| id.eq_ignore_ascii_case(&set.id))).collect()
    }

    fn active_members(&self, set: &Resource) -> Vec<String> {
        let active = self.members(set).into_iter().filter(|member| member.state() != "Deleting");
        active.map(|member| member.id.clone()).collect()
    }

    pub fn has_latest_model(&self, member: &Resource) -> bool {
        let set = set_of(member).and_then(|set| self.store.get(set));
        set.is_some_and(|set| model(&set.body) == member.model)
    }

    /// The members of a Uniform set keep the models that they were made from, and the set's own counts too.
    pub fn check_model_limit(&self, set: &Value, old: Option<&Resource>) -> Outcome<()> {
        let new = model(set);
        let Some(old) = old.filter(|old| !is_flexible(set) && model(&old.body) != new) else { return Ok(()) };
        let in_use = self.members(old).into_iter().map(|member| &member.model).chain([&new]);
        if in_use.collect::<HashSet<_>>().len() <= MOST_MODELS {
            return Ok(());
        }
        let message =
            format!("'{}' has reached its limit of {MOST_MODELS} models in use.", last_segment(&old.id));
        Err(Reply::error(409, "OperationNotAllowed", message))
    }

    pub fn check_instance_id(&self, id: &str, kind: Type) -> Outcome<()> {
        if kind != Type::Instance {
            return Ok(());
        }
        let problem = if self.store.get(parent(id)).is_some_and(|set| is_flexible(&set.body)) {
            "The members of a Flexible scale set are addressed as virtual machines."
        } else if last_segment(id).parse::<u64>().is_err() {
            "An instanceId is a number."
        } else {
            return Ok(());
        };
        Err(Reply::error(400, "InvalidParameter", problem))
    }

    /// Adds members from today's model, or takes away the newest, until they match the capacity.
    pub fn fit_to_capacity(&mut self, id: &str) -> Work {
        let unique_id = self.store.new_guid();
        let Some(set) = self.store.get_mut(id) else { return Work::default() };
        default(&mut set.body["properties"]["orchestrationMode"], "Uniform");
        default(&mut set.body["properties"]["uniqueId"], unique_id);
        if let Some(sku) = set.body["sku"].as_object_mut() {
            sku.insert("tier".to_owned(), "Standard".into());
        }
        let mut set = set.clone();
        let capacity = set.body["sku"]["capacity"].as_u64().unwrap_or_default().min(MOST_MEMBERS);
        let capacity = usize::try_from(capacity).unwrap_or_default();

        let mut active = self.active_members(&set);
        active.sort_by_key(String::len);
        let work = Work {
            provisions: (active.len()..capacity).map(|_| self.add_member(&mut set)).collect(),
            deletes: active.into_iter().skip(capacity).collect(),
        };
        if let Some(stored) = self.store.get_mut(id) {
            stored.members_made = set.members_made;
        }
        self.mark_deleting(&work.deletes);
        work
    }

    fn add_member(&mut self, set: &mut Resource) -> String {
        let number = set.members_made;
        set.members_made += 1;
        let name = last_segment(&set.id);
        let prefix = set.body.pointer("/properties/virtualMachineProfile/osProfile/computerNamePrefix");
        let computer_name = format!("{}{number:06x}", prefix.and_then(Value::as_str).unwrap_or(name));
        let mut body = json!({
            "location": set.body["location"],
            "properties": {
                "provisioningState": "Creating",
                "vmId": self.store.new_guid(),
                "osProfile": {"computerName": computer_name},
            },
        });
        if let Some(tags) = set.body.get("tags") {
            body["tags"] = tags.clone();
        }
        if let Some(zones) = set.body["zones"].as_array().filter(|zones| !zones.is_empty()) {
            body["zones"] = json!([zones[number % zones.len()]]);
        }
        let (id, kind) = if is_flexible(&set.body) {
            body["properties"]["virtualMachineScaleSet"] = json!({"id": set.id});
            (format!("{}/providers/{}/{name}_{number:08x}", group(&set.id), Type::Vm.name()), Type::Vm)
        } else {
            (body["name"], body["instanceId"]) =
                (format!("{name}_{number}").into(), number.to_string().into());
            (format!("{}/virtualMachines/{number}", set.id), Type::Instance)
        };
        apply_model(self.store.save(&id, kind, body), &set.body);
        id
    }

    /// Deleting a member lowers its set's capacity, so nothing takes its place.
    pub fn recount_set_of(&mut self, member: &str) {
        let set = self.store.get(member).and_then(set_of).and_then(|set| self.store.get(set));
        let Some(set) = set.filter(|set| set.state() != "Deleting") else { return };
        let (id, count) = (set.id.clone(), self.active_members(set).len());
        if let Some(set) = self.store.get_mut(&id)
            && let Some(capacity) =
                set.body.pointer_mut("/sku/capacity").filter(|capacity| **capacity != count)
        {
            *capacity = count.into();
            set.version += 1;
        }
    }

    /// `POST …/delete` and `POST …/manualupgrade`.
    pub fn act_on_scale_set(&mut self, request: &Request, fault: Option<&Hit>) -> Outcome {
        let (id, action) = request.path.rsplit_once('/').unwrap_or_default();
        if Type::at(id) != Some(Type::ScaleSet) || !["delete", "manualupgrade"].contains(&action) {
            return Err(unsupported(request));
        }
        let set = self.store.find(id, Type::ScaleSet)?.clone();
        self.check_not_busy(&set)?;
        let active = self.active_members(&set);
        let named = items(&request.body["instanceIds"]).map(|name| {
            let name = name.as_str().unwrap_or_default();
            let member = active.iter().find(|member| last_segment(member).eq_ignore_ascii_case(name));
            member.cloned().ok_or_else(|| inactive_instance(name))
        });
        let named = named.collect::<Outcome<Vec<_>>>()?;

        let mut work = Work::default();
        if action == "delete" {
            self.mark_deleting(&named);
            work.deletes = named;
        } else {
            for id in &named {
                if let Some(member) = self.store.get_mut(id) {
                    if !fault.is_some_and(Hit::loses_the_change) {
                        apply_model(member, &set.body);
                    }
                    member.set_state("Updating");
                }
            }
            work.provisions = named;
        }
        Ok(self.start((id, Type::ScaleSet), work, fault).announce(Reply::empty(202), Links::Both))
    }
}

fn set_of(member: &Resource) -> Option<&str> {
    match member.kind {
        Type::Instance => Some(parent(&member.id)),
        _ => member.body["properties"]["virtualMachineScaleSet"]["id"].as_str(),
    }
}

fn apply_model(member: &mut Resource, set: &Value) {
    let profile = &set["properties"]["virtualMachineProfile"];
    let extensions: Vec<_> = items(&profile["extensionProfile"]["extensions"])
        .filter_map(|extension| {
            let name = extension["name"].as_str()?;
            let mut properties = extension["properties"].as_object()?.clone();
            properties.insert("provisioningState".to_owned(), "Creating".into());
            let id = format!("{}/extensions/{name}", member.id);
            Some(json!({"id": id, "name": name, "type": Type::Extension.name(), "properties": properties}))
        })
        .collect();
    let custom_data = profile["osProfile"].get("customData").cloned();
    let mut change = json!({
        "plan": set["plan"],
        "resources": (!extensions.is_empty()).then_some(extensions),
        "properties": {"hardwareProfile": {"vmSize": set["sku"]["name"]}, "osProfile": {"customData": custom_data}},
    });
    if member.kind == Type::Instance {
        change["sku"] = json!({"name": set["sku"]["name"], "tier": "Standard"});
    }
    json_patch::merge(&mut member.body, &change);
    member.body["properties"]["storageProfile"] = profile["storageProfile"].clone();
    member.model = model(set);
}
