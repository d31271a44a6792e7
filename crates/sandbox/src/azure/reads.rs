//! GETs and listings, and how a stored resource looks from outside.

use serde_json::{Value, json};
use url::Url;

use super::cloud::{Cloud, unsupported};
use super::message::{Outcome, Reply, Request};
use super::store::{Resource, items};
use super::types::{Type, last_segment, parent};

/// Azure accepts these and never shows them again.
const WRITE_ONLY: [&str; 3] = ["adminPassword", "customData", "protectedSettings"];

impl Cloud {
    pub fn read(&self, id: &str, kind: Type) -> Outcome {
        self.check_instance_id(id, kind)?;
        Ok(self.reply_with(200, self.store.find(id, kind)?))
    }

    pub fn read_older_machine(&self, id: &str) -> Outcome {
        let mut machine = self.store.find(id, Type::Machine)?.clone();
        json_patch::merge(&mut machine.body, &json!({"properties": {"localDNSProfile": null}}));
        Ok(self.reply_with(200, &machine))
    }

    pub fn read_tags(&self, id: &str, request: &Request) -> Outcome {
        let resource = self.store.find(id, Type::at(id).ok_or_else(|| unsupported(request))?)?;
        let properties = json!({"tags": resource.body["tags"]});
        let kind = "Microsoft.Resources/tags";
        Ok(Reply::json(
            200,
            &json!({"id": request.path, "name": "default", "type": kind, "properties": properties}),
        ))
    }

    pub fn reply_with(&self, status: u16, resource: &Resource) -> Reply {
        let reply = Reply::json(status, &self.outside_view(self.whole(resource), false));
        match resource.etag() {
            Some(etag) if resource.kind != Type::Machine => reply.header("etag", etag),
            _ => reply,
        }
    }

    pub fn list(&self, request: &Request, kind: Type) -> Outcome {
        let path = request.path.as_str();
        self.store.require_ancestors(path)?;
        let mut found: Vec<_> = match self.store.get(parent(path)) {
            Some(set) if kind == Type::Instance => self.members(set),
            _ => self.store.children(path).collect(),
        };
        if let Some(filter) = request.parameter("$filter") {
            let keep = parse_filter(filter, kind)?;
            found.retain(|resource| keep(&resource.body));
        }
        // The token is a position, so a listing stays right while resources come and go.
        let after = request.parameter("$skiptoken").unwrap_or_default();
        found.retain(|resource| position(resource).as_str() > after);

        let page_size = if kind == Type::Extension { usize::MAX } else { self.options.page_size.max(1) };
        let page = &found[..found.len().min(page_size)];
        let listed = page.iter().map(|resource| self.outside_view(self.listed(resource, kind, path), true));
        let mut body = json!({"value": listed.collect::<Vec<_>>()});
        if let Some(last) = page.last().filter(|_| page.len() < found.len()) {
            body["nextLink"] = self.next_link(request, &position(last)).into();
        }
        Ok(Reply::json(200, &body))
    }

    fn next_link(&self, request: &Request, after: &str) -> Option<String> {
        let mut url = Url::parse(&self.origin).ok()?;
        url.path_segments_mut().ok()?.clear().extend(request.path.split('/').skip(1));
        let kept = request.query.iter().filter(|(name, _)| *name != "$skiptoken");
        url.query_pairs_mut().extend_pairs(kept).append_pair("$skiptoken", after);
        Some(url.into())
    }

    /// The stored body with what is derived from elsewhere.
    pub fn whole(&self, resource: &Resource) -> Value {
        let mut body = resource.body.clone();
        let children = |name| -> Vec<_> {
            self.store.children(&format!("{}/{name}", resource.id)).map(|child| self.whole(child)).collect()
        };
        match resource.kind {
            Type::Vm => match children("extensions") {
                extensions if extensions.is_empty() => {}
                extensions => body["resources"] = extensions.into(),
            },
            Type::Network => body["properties"]["subnets"] = children("subnets").into(),
            Type::Instance => {
                body["properties"]["latestModelApplied"] = self.has_latest_model(resource).into()
            }
            _ => {}
        }
        match resource.etag() {
            Some(etag) if resource.kind == Type::Machine => body["properties"]["eTag"] = etag.into(),
            Some(etag) => body["etag"] = etag.into(),
            None => {}
        }
        body
    }

    /// A listing shows less than a GET.
    fn listed(&self, resource: &Resource, kind: Type, collection: &str) -> Value {
        let mut body = self.whole(resource);
        if kind == Type::Instance && resource.kind == Type::Vm {
            // A Flexible set lists its members under IDs that cannot be read, and says little about them.
            let name = last_segment(&resource.id);
            let id = format!("{collection}/{name}");
            return json!({"id": id, "name": name, "instanceId": name, "type": kind.name(), "location": body["location"]});
        }
        if let Some(extensions) = body.get_mut("resources").filter(|_| kind == Type::Vm) {
            *extensions = items(extensions).map(|extension| json!({"id": extension["id"]})).collect();
        }
        body
    }

    fn outside_view(&self, mut body: Value, in_listing: bool) -> Value {
        hide_write_only(&mut body);
        if self.options.change_case {
            change_case(&mut body, in_listing);
        }
        body
    }
}

fn position(resource: &Resource) -> String {
    last_segment(&resource.id).to_lowercase()
}

/// The one filter that each listing takes.
fn parse_filter(filter: &str, kind: Type) -> Outcome<impl Fn(&Value) -> bool> {
    let field = if kind == Type::Sku { "location" } else { "'virtualMachineScaleSet/id'" };
    let wanted = filter.strip_prefix(field).and_then(|rest| rest.strip_prefix(" eq '")?.strip_suffix('\''));
    let Some(wanted) = wanted.filter(|_| matches!(kind, Type::Sku | Type::Vm)) else {
        return Err(Reply::error(400, "InvalidParameter", "This $filter is not supported."));
    };
    let wanted = wanted.replace("''", "'").to_lowercase();
    Ok(move |body: &Value| {
        let mut values =
            items(&body["locations"]).chain([&body["properties"]["virtualMachineScaleSet"]["id"]]);
        values.any(|value| value.as_str().is_some_and(|value| value.to_lowercase() == wanted))
    })
}

fn hide_write_only(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !WRITE_ONLY.contains(&name.as_str()));
            fields.values_mut().for_each(hide_write_only);
        }
        Value::Array(items) => items.iter_mut().for_each(hide_write_only),
        _ => {}
    }
}

/// Identities come back in lower case, and listings shout the group's name, as Azure's can.
fn change_case(value: &mut Value, in_listing: bool) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                match (name.as_str(), field) {
                    ("userAssignedIdentities", Value::Object(ids)) => {
                        *ids = std::mem::take(ids)
                            .into_iter()
                            .map(|(id, entry)| (id.to_lowercase(), entry))
                            .collect();
                    }
                    ("id" | "managedBy" | "resourceId", Value::String(id)) if in_listing => {
                        *id = shout_group(id)
                    }
                    ("tags", _) => {}
                    (_, field) => change_case(field, in_listing),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| change_case(item, in_listing)),
        _ => {}
    }
}

fn shout_group(id: &str) -> String {
    let mut segments: Vec<_> = id.split('/').map(str::to_owned).collect();
    if let Some([key, group]) = segments.get_mut(3..5).filter(|pair| pair[0] == "resourceGroups") {
        (*key, *group) = (key.to_lowercase(), group.to_ascii_uppercase());
    }
    segments.join("/")
}
