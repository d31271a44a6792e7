use std::fmt;

use refit_protocol::printable;
use serde_json::{Value, json};

use crate::model::{Identity, IdentityChange, Machine, RoleGrant, ScaleSetSpec, drop_nulls};
use crate::secret::HIDDEN;
use crate::{Error, Kind, Method, ResourceId, Secret, Tags};

/// Fields whose values are never printed, at any depth.
const SECRET_FIELDS: [&str; 4] = ["adminPassword", "customData", "protectedSettings", "userData"];

/// One request that changes something. It prints as what it would send, less any secrets.
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct Write {
    method: Method,
    resource: ResourceId,
    pub(crate) precondition: Option<(&'static str, String)>,
    pub(crate) forced: bool,
    /// Whether it goes to ARM's tags API, and not to the resource's provider.
    pub(crate) edits_tags: bool,
    pub(crate) body: Option<Value>,
}

impl Write {
    fn new(method: Method, resource: &ResourceId, body: Option<Value>) -> Self {
        Self {
            method,
            resource: resource.clone(),
            precondition: None,
            forced: false,
            edits_tags: false,
            body,
        }
    }

    /// Patches a VM, scale set, NIC, disk or extension. `tags` replaces **all** of its tags.
    pub fn update(resource: &ResourceId, tags: Option<&Tags>, identity: Option<&IdentityChange>) -> Self {
        let mut body = json!({});
        if let Some(tags) = tags {
            body["tags"] = json!(tags);
        }
        if let Some(identity) = identity {
            body["identity"] = json!(identity);
        }
        Self::new(Method::Patch, resource, Some(body))
    }

    /// Sets these tags and leaves the rest, which suits what takes no `If-Match`: NICs, disks and extensions.
    pub fn merge_tags(resource: &ResourceId, tags: &Tags) -> Self {
        Self::edit_tags(resource, "Merge", tags)
    }

    /// Removes the tags that have these names and values, and leaves the rest.
    pub fn delete_tags(resource: &ResourceId, tags: &Tags) -> Self {
        Self::edit_tags(resource, "Delete", tags)
    }

    fn edit_tags(resource: &ResourceId, operation: &str, tags: &Tags) -> Self {
        let body = json!({"operation": operation, "properties": {"tags": tags}});
        Self { edits_tags: true, ..Self::new(Method::Patch, resource, Some(body)) }
    }

    /// AKS machines have no PATCH, so this puts back all that was read, on condition that it is unchanged.
    pub fn replace_machine_tags(machine: &Machine, tags: &Tags) -> Self {
        let mut body = json!(machine);
        body["properties"]["tags"] = json!(tags);
        Self::new(Method::Put, &machine.id, Some(body)).if_match(machine.properties.etag.as_deref())
    }

    /// Creates a scale set, or restates one. Members that exist keep the model that they were made from.
    pub fn put_scale_set(scale_set: &ResourceId, spec: &ScaleSetSpec, identity: &Identity) -> Self {
        let whole = Identity::default().change_to(identity);
        Self { method: Method::Put, ..Self::update_scale_set(scale_set, spec, whole.as_ref()) }
    }

    /// Changes only what `change` sets, so a model can be changed without naming a capacity.
    pub fn update_scale_set(
        scale_set: &ResourceId,
        change: &ScaleSetSpec,
        identity: Option<&IdentityChange>,
    ) -> Self {
        let mut body = json!(change);
        drop_nulls(&mut body);
        if let Some(identity) = identity {
            body["identity"] = json!(identity);
        }
        Self::new(Method::Patch, scale_set, Some(body))
    }

    /// Gives a role to a managed identity. `assignment` is a child of the scope, named by a GUID.
    pub fn assign_role(assignment: &ResourceId, grant: &RoleGrant) -> Self {
        let mut properties = json!(grant);
        // Without the type, Azure looks the principal up, and a new one may not have reached it yet.
        properties["principalType"] = "ServicePrincipal".into();
        Self::new(Method::Put, assignment, Some(json!({"properties": properties})))
    }

    /// Deleting what is already gone succeeds.
    pub fn delete(resource: &ResourceId) -> Self {
        Self::new(Method::Delete, resource, None)
    }

    /// Deletes a VM, scale set or instance without shutting it down first.
    pub fn forced(self) -> Self {
        Self { forced: true, ..self }
    }

    /// Fails as [`Outdated`](crate::Reason::Outdated) if the resource no longer has this `etag`.
    /// Only the PUT and PATCH of VMs, scale sets, instances and machines promise to check it.
    pub fn if_match(self, etag: Option<&str>) -> Self {
        Self { precondition: etag.map(|etag| ("If-Match", etag.to_owned())), ..self }
    }

    /// Fails as [`Outdated`](crate::Reason::Outdated) if the resource exists.
    pub fn if_absent(self) -> Self {
        Self { precondition: Some(("If-None-Match", "*".to_owned())), ..self }
    }

    pub fn method(&self) -> Method {
        self.method
    }

    pub fn resource(&self) -> &ResourceId {
        &self.resource
    }

    /// With any secrets in it, so print the write itself instead.
    pub fn body(&self) -> Option<&Value> {
        self.body.as_ref()
    }

    pub(crate) fn path(&self) -> String {
        let suffix = if self.edits_tags { "/providers/Microsoft.Resources/tags/default" } else { "" };
        format!("{}{suffix}", self.resource)
    }

    /// The API that serves it.
    pub(crate) fn kind(&self) -> Result<Kind, Error> {
        self.resource
            .kind()
            .ok_or_else(|| Error::Invalid(format!("Refit does not write resources like {}", self.resource)))
    }

    /// The body as it may be shown, and the secrets taken out of it.
    pub(crate) fn redacted(&self) -> (Option<Value>, Vec<Secret>) {
        let (mut body, mut secrets) = (self.body.clone(), Vec::new());
        if let Some(body) = &mut body {
            redact(body, false, &mut secrets);
        }
        (body, secrets)
    }
}

fn redact(value: &mut Value, is_secret: bool, secrets: &mut Vec<Secret>) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| {
            redact(field, is_secret || SECRET_FIELDS.contains(&name.as_str()), secrets)
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, is_secret, secrets)),
        Value::String(text) if is_secret => secrets.push(Secret::new(text.as_str())),
        _ => {}
    }
    if is_secret {
        *value = HIDDEN.into();
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path())?;
        if self.forced {
            write!(f, "?forceDeletion=true")?;
        }
        if let Some((header, value)) = &self.precondition {
            write!(f, " ({header}: {})", printable(value))?;
        }
        self.redacted().0.map_or(Ok(()), |body| write!(f, " {}", printable(&body.to_string())))
    }
}

impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
