//! One entry of `spec.resources`.

use std::collections::BTreeSet;

use refit_runtime::Cached;
use serde_json::{Map, Value, json};

use super::{Resource, without_nulls};
use crate::aso::kinds::AsoKind;

/// The rest of the metadata is the server's, or Refit's to choose.
const USERS_METADATA: [&str; 4] = ["labels", "annotations", "finalizers", "ownerReferences"];

const MOST_ENTRIES: usize = 1000;
/// Each kind costs a watch.
pub const MOST_KINDS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    /// Its place in `spec.resources`.
    pub place: usize,
    pub kind: AsoKind,
    pub name: String,
    /// Without its kind, name, namespace and status. `metadata` and `spec` are objects.
    pub body: Value,
}

impl Manifest {
    /// All of them or none, because a missing entry would be pruned.
    pub fn parse_all(entries: Vec<Value>) -> Result<Vec<Self>, String> {
        if entries.len() > MOST_ENTRIES {
            return Err(format!("spec.resources has over {MOST_ENTRIES} entries; create some by themselves"));
        }
        let mut all: Vec<Self> = Vec::with_capacity(entries.len());
        for (place, entry) in entries.into_iter().enumerate() {
            let new =
                Self::parse(place, entry).map_err(|fault| format!("spec.resources[{place}] {fault}"))?;
            if let Some(first) = all.iter().find(|old| old.is(&new.kind, &new.name)) {
                return Err(format!(
                    "spec.resources[{place}] repeats spec.resources[{}]; remove one",
                    first.place
                ));
            }
            all.push(new);
        }
        if all.iter().map(|manifest| &manifest.kind).collect::<BTreeSet<_>>().len() > MOST_KINDS {
            return Err(format!(
                "spec.resources has over {MOST_KINDS} kinds; create some objects by themselves"
            ));
        }
        Ok(all)
    }

    fn parse(place: usize, entry: Value) -> Result<Self, String> {
        let Value::Object(mut body) = without_nulls(entry) else { return Err("is not an object".into()) };
        let (Some(Value::String(api_version)), Some(Value::String(kind))) =
            (body.remove("apiVersion"), body.remove("kind"))
        else {
            return Err("needs an apiVersion and a kind".into());
        };
        let kind = api_version.split_once('/').and_then(|(group, version)| AsoKind::new(group, version, &kind)).ok_or_else(|| {
            format!("is a {kind} of {api_version}, but only Azure Service Operator's kinds may be embedded; create it by itself")
        })?;
        let mut metadata =
            if let Some(Value::Object(given)) = body.remove("metadata") { given } else { Map::new() };
        let Some(Value::String(name)) = metadata.remove("name").filter(|name| name != "") else {
            return Err("needs a metadata.name".into());
        };
        // It becomes part of a URL. The API server judges the rest.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if name.starts_with('.') || !name.chars().all(is_plain) {
            return Err(format!("cannot be named {name:?}; use lower-case letters, digits, - and ."));
        }
        let is_empty = |value: &Value| *value == json!({}) || *value == json!([]);
        metadata.retain(|field, value| USERS_METADATA.contains(&field.as_str()) && !is_empty(value));
        body.insert("metadata".into(), metadata.into());
        body.remove("status");
        if !body.entry("spec").or_insert_with(|| json!({})).is_object() {
            return Err("has a spec that is not an object".into());
        }
        Ok(Self { place, kind, name, body: body.into() })
    }

    /// An object is the same one in every version of its kind.
    pub fn is(&self, kind: &AsoKind, name: &str) -> bool {
        self.name == name && self.kind.overlaps(kind)
    }

    pub fn spec(&self) -> &Value {
        &self.body["spec"]
    }

    /// The live object's, which cannot change. ASO's default is the object's name.
    pub fn azure_name<'a>(&'a self, live: Option<&'a Cached<Resource>>) -> &'a str {
        let embedded = self.spec()["azureName"].as_str().filter(|name| !name.is_empty());
        live.and_then(|live| live.azure_name.as_deref()).or(embedded).unwrap_or(&self.name)
    }

    /// Sets a field of the spec that Cluster API decides, unless the user has set it to something else.
    pub fn require(&mut self, path: &[&str], value: Value, because: &str) -> Result<(), String> {
        let place = self.place;
        let named = |path: &[&str]| format!("spec.resources[{place}].spec.{}", path.join("."));
        let mut field = &mut self.body["spec"];
        for (depth, name) in path.iter().enumerate() {
            if !(field.is_object() || field.is_null()) {
                return Err(format!("{} must be an object", named(&path[..depth])));
            }
            field = &mut field[name];
        }
        if !field.is_null() && *field != value {
            return Err(format!(
                "{} is {field} but must be {value}, because {because}; remove it or make it match",
                named(path)
            ));
        }
        *field = value;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(extra: &Value) -> Value {
        let mut entry = json!({
            "apiVersion": "resources.azure.com/v1api20200601", "kind": "ResourceGroup", "metadata": {"name": "a"},
        });
        entry.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        entry
    }

    #[test]
    fn what_is_not_the_users_to_say_is_left_out() {
        let entry = group(&json!({
            "metadata": {"name": "a", "namespace": "other", "uid": "1", "labels": {"a": "b"}, "annotations": {}},
            "spec": {"location": "westus", "tags": null},
            "status": {},
        }));
        assert_eq!(
            Manifest::parse_all(vec![entry]).unwrap()[0].body,
            json!({"metadata": {"labels": {"a": "b"}}, "spec": {"location": "westus"}})
        );
    }

    #[test]
    fn a_bad_entry_is_named_by_its_place() {
        for (entry, fault) in [
            (json!(3), "is not an object"),
            (json!({}), "needs an apiVersion and a kind"),
            (group(&json!({"apiVersion": "v1", "kind": "Secret"})), "is a Secret of v1, but only"),
            (group(&json!({"metadata": []})), "needs a metadata.name"),
            (group(&json!({"metadata": {"name": "b/status"}})), r#"cannot be named "b/status""#),
            (group(&json!({"metadata": {"name": "b?dryRun=All"}})), "cannot be named"),
            (group(&json!({"metadata": {"name": ".."}})), "cannot be named"),
            (group(&json!({"spec": "x"})), "has a spec that is not an object"),
            (group(&json!({"apiVersion": "resources.azure.com/v1api20990101"})), "repeats spec.resources[0]"),
        ] {
            let error = Manifest::parse_all(vec![group(&json!({})), entry]).unwrap_err();
            assert!(error.starts_with(&format!("spec.resources[1] {fault}")), "{error}");
        }
    }

    #[test]
    fn a_field_cannot_be_set_below_a_scalar() {
        let mut all = Manifest::parse_all(vec![group(&json!({"spec": {"network": 1}}))]).unwrap();
        let error = all[0].require(&["network", "cidr"], json!("x"), "").unwrap_err();
        assert_eq!(error, "spec.resources[0].spec.network must be an object");
    }
}
