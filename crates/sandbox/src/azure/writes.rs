//! PUT, PATCH and DELETE.

use serde_json::{Value, json};

use super::cloud::{Cloud, unsupported};
use super::faults::{Effect, Hit};
use super::message::{Outcome, Reply, Request};
use super::operations::{Links, Work};
use super::patch::{checked_tags, edited_tags, patched};
use super::scale_sets;
use super::store::{Resource, items};
use super::types::Type;

/// A PUT that names one of these restates all of it.
const REPLACED_BY_PUT: [&str; 3] = [
    "/identity/userAssignedIdentities",
    "/properties/storageProfile/imageReference",
    "/properties/virtualMachineProfile/storageProfile/imageReference",
];

impl Cloud {
    pub fn write(&mut self, request: &Request, kind: Type, fault: Option<&Hit>) -> Outcome {
        let id = request.path.as_str();
        self.check_instance_id(id, kind)?;
        self.store.require_ancestors(id)?;
        if request.method == "PATCH" || kind == Type::Instance {
            self.store.find(id, kind)?;
        }
        let old = self.store.get(id).cloned();
        if kind.checks_etags() {
            check_preconditions(request, old.as_ref())?;
        }
        if let Some(old) = &old {
            self.check_not_busy(old)?;
        }
        let mut body = self.written_body(request, kind, old.as_ref())?;
        let status = if old.is_some() { 200 } else { 201 };

        if matches!(kind, Type::Group | Type::Nic | Type::RoleAssignment) {
            refuse_if_failing(fault)?;
            let resource = self.store.save(id, kind, body).clone();
            return Ok(self.reply_with(status, &resource));
        }
        if let Some(old) = old.as_ref().filter(|_| fault.is_some_and(Hit::loses_the_change)) {
            body = old.body.clone();
        }
        let mut work = self.store_with_dependents(id, kind, body);
        work.provisions.push(id.to_owned());
        let started = self.start((id, kind), work, fault);

        let resource = self.store.get_mut(id).ok_or_else(|| unsupported(request))?;
        let is_unchanged = old.as_ref().is_some_and(|old| old.body == resource.body);
        // As recorded: these writes do not move the etag.
        if kind == Type::Instance || kind == Type::ScaleSet && is_unchanged {
            resource.version -= 1;
        }
        resource.set_state(match kind.provider() {
            "Microsoft.Network" if is_unchanged => "Succeeded",
            "Microsoft.Network" => "Updating",
            _ if old.is_some() => "Updating",
            _ => "Creating",
        });
        let resource = resource.clone();
        let (status, links) = match kind {
            Type::Disk => (202, Links::Both),
            Type::Vm if old.is_some() && !self.options.vm_updates_have_links => (status, Links::None),
            _ => (status, Links::Status),
        };
        Ok(started.announce(self.reply_with(status, &resource), links))
    }

    /// What the resource would be after the request.
    fn written_body(&mut self, request: &Request, kind: Type, old: Option<&Resource>) -> Outcome<Value> {
        let invalid = |message| Err(Reply::error(400, "InvalidRequestContent", message));
        let is_patch = request.method == "PATCH";
        if is_patch
            && kind == Type::Nic
            && request.body.as_object().is_some_and(|body| body.keys().any(|key| key != "tags"))
        {
            return invalid("Only the tags of a network interface can be patched.");
        }
        // Compute keeps what a PUT leaves out. The other providers drop it.
        let merges = is_patch || kind.provider() == "Microsoft.Compute";
        let mut base = old.filter(|_| merges).map_or_else(|| json!({}), |old| old.body.clone());
        for field in REPLACED_BY_PUT.iter().filter(|field| !is_patch && request.body.pointer(field).is_some())
        {
            base.pointer_mut(field).map(Value::take);
        }
        let mut body = patched(&mut self.store, &base, &request.body)?;
        if !body["properties"].is_object() && !body["properties"].is_null() {
            return invalid("properties must be an object.");
        }
        match kind {
            Type::Group | Type::Vm | Type::ScaleSet | Type::Nic if !body["location"].is_string() => {
                return Err(Reply::error(400, "LocationRequired", "The resource needs a location."));
            }
            // Reported for real scale sets, although the API definition calls it optional.
            Type::ScaleSet
                if !is_patch && request.body.get("sku").is_some_and(|sku| sku["capacity"].is_null()) =>
            {
                return Err(Reply::error(
                    400,
                    "InvalidParameter",
                    "Required parameter 'sku.capacity' is missing.",
                ));
            }
            Type::ScaleSet => {
                scale_sets::validate(&body, old)?;
                self.check_model_limit(&body, old)?;
            }
            Type::RoleAssignment => self.check_role_assignment(&request.path, &body)?,
            Type::Machine => {
                if let Some(tags) = body.pointer("/properties/tags") {
                    checked_tags(tags)?;
                }
                if let Some(vm) = old.and_then(|old| old.body.pointer("/properties/resourceId")) {
                    body["properties"]["resourceId"] = vm.clone();
                }
            }
            _ => {}
        }
        Ok(body)
    }

    /// Stores a resource, and makes or changes those that follow from it.
    pub fn store_with_dependents(&mut self, id: &str, kind: Type, body: Value) -> Work {
        let resource = self.store.save(id, kind, body).clone();
        let (id, properties) = (&resource.id, &resource.body["properties"]);
        match kind {
            Type::ScaleSet => return self.fit_to_capacity(id),
            Type::Network => {
                for subnet in items(&properties["subnets"]) {
                    if let Some(name) = subnet["name"].as_str() {
                        self.store.save(&format!("{id}/subnets/{name}"), Type::Subnet, subnet.clone());
                    }
                }
            }
            Type::Machine => {
                if let Some(vm) = properties["resourceId"].as_str().and_then(|vm| self.store.get_mut(vm)) {
                    vm.body["tags"] = properties["tags"].clone();
                    vm.version += 1;
                }
            }
            _ => {}
        }
        Work::default()
    }

    pub fn edit_tags(&mut self, id: &str, request: &Request, fault: Option<&Hit>) -> Outcome {
        let kind = Type::at(id).filter(|kind| kind.answers("PATCH")).ok_or_else(|| unsupported(request))?;
        let resource = self.store.find(id, kind)?;
        self.check_not_busy(resource)?;
        let mut body = resource.body.clone();
        let tags = edited_tags(&body["tags"], &request.body)?;
        refuse_if_failing(fault)?;
        body["tags"] = tags;
        self.store.save(id, kind, body).set_state("Succeeded");
        self.read_tags(id, request)
    }

    pub fn delete(&mut self, id: &str, kind: Type, fault: Option<&Hit>) -> Outcome {
        self.check_instance_id(id, kind)?;
        self.store.require_ancestors(id)?;
        let Some(resource) = self.store.get(id) else { return Ok(Reply::empty(204)) };
        if kind == Type::Instance && resource.state() == "Deleting" {
            return Err(scale_sets::inactive_instance(id));
        }
        let mut deletes = vec![resource.id.clone()];
        if kind == Type::ScaleSet {
            deletes.extend(self.members(resource).iter().map(|member| member.id.clone()));
        }
        self.mark_deleting(&deletes);
        let started = self.start((id, kind), Work { deletes, ..Work::default() }, fault);
        Ok(started
            .announce(Reply::empty(202), if kind == Type::Group { Links::Location } else { Links::Both }))
    }

    pub fn mark_deleting(&mut self, ids: &[String]) {
        for id in ids {
            if let Some(resource) = self.store.get_mut(id) {
                resource.set_state("Deleting");
            }
            self.recount_set_of(id);
        }
    }

    /// Removes a resource, with the members of a scale set and what a VM was told to take along.
    pub fn destroy(&mut self, id: &str) {
        self.mark_deleting(&[id.to_owned()]);
        let Some(resource) = self.store.get(id) else { return };
        let properties = &resource.body["properties"];
        let disk = &properties["storageProfile"]["osDisk"];
        let nics = items(&properties["networkProfile"]["networkInterfaces"]);
        let attached =
            nics.map(|nic| (&nic["id"], &nic["properties"])).chain([(&disk["managedDisk"]["id"], disk)]);
        let mut gone: Vec<_> = attached
            .filter(|(_, settings)| settings["deleteOption"] == "Delete")
            .filter_map(|(id, _)| id.as_str().map(str::to_owned))
            .collect();
        if resource.kind == Type::ScaleSet {
            gone.extend(self.members(resource).iter().map(|member| member.id.clone()));
        }
        for id in gone.iter().map(String::as_str).chain([id]) {
            self.store.remove(id);
        }
    }

    pub fn check_not_busy(&self, resource: &Resource) -> Outcome<()> {
        let problem = if resource.state() == "Deleting" {
            "is marked for deletion"
        } else if resource.kind == Type::Machine && self.operations.is_running_on(&resource.id) {
            "has an operation in progress"
        } else {
            return Ok(());
        };
        Err(Reply::error(409, "OperationNotAllowed", format!("{} {problem}.", resource.id)))
    }

    fn check_role_assignment(&self, id: &str, body: &Value) -> Outcome<()> {
        let grant = |body: &Value| {
            let field = |name: &str| body["properties"][name].as_str().map(str::to_lowercase);
            field("principalId").zip(field("roleDefinitionId"))
        };
        let (collection, name) = id.rsplit_once('/').unwrap_or_default();
        if name.split('-').map(str::len).ne([8, 4, 4, 4, 12]) || grant(body).is_none() {
            let message =
                "A role assignment needs a GUID for its name, a principalId and a roleDefinitionId.";
            return Err(Reply::error(400, "InvalidRoleAssignment", message));
        }
        for other in self.store.children(collection) {
            match (other.id.eq_ignore_ascii_case(id), grant(&other.body) == grant(body)) {
                (false, true) => return Err(Reply::error(409, "RoleAssignmentExists", "It already exists.")),
                (true, false) => {
                    return Err(Reply::error(
                        400,
                        "RoleAssignmentUpdateNotPermitted",
                        "It cannot be changed.",
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn check_preconditions(request: &Request, old: Option<&Resource>) -> Outcome<()> {
    let etag = old.and_then(Resource::etag);
    // Microsoft's Python SDK puts quotes around an etag that came without.
    let matches = |wanted: &String| {
        etag.as_ref().is_some_and(|etag| wanted == "*" || wanted.trim_matches('"') == etag.trim_matches('"'))
    };
    if request.if_match.as_ref().is_none_or(matches) && !request.if_none_match.as_ref().is_some_and(matches) {
        return Ok(());
    }
    let etag = etag.as_deref().unwrap_or("absent");
    Err(Reply::error(412, "PreconditionFailed", format!("The resource's etag is {etag}.")))
}

/// A write that has no operation to fail in fails at once.
fn refuse_if_failing(fault: Option<&Hit>) -> Outcome<()> {
    match fault.map(|hit| &hit.effect) {
        Some(Effect::FailOperation { code, message, .. }) => Err(Reply::error(500, code, message)),
        _ => Ok(()),
    }
}
