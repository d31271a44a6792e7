//! Compares what upstream did with what Refit did. A difference passes only if docs/differences.md gives its reason.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use refit_sandbox::azure::Request;
use serde_json::{Map, Value, json};

const DOCUMENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/differences.md");

/// What is made anew for each object, or at each run.
const INCIDENTAL: [&str; 14] = [
    "creationTimestamp",
    "lastTransitionTime",
    "managedFields",
    "resourceVersion",
    "generation",
    "observedGeneration",
    "uid",
    "etag",
    "uniqueId",
    "vmId",
    "principalId",
    "clientId",
    "keyData",
    "sshPublicKey",
];

/// A part of the path of a difference, with `$` for its end, and the first column of the row that explains it.
pub type Known = [(&'static str, &'static str)];

/// By `METHOD type`, so that the same kind of write is compared whatever else was sent.
pub fn writes(requests: &[Request]) -> Value {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for request in requests.iter().filter(|request| request.is_write()) {
        let kind = request.path.rsplit('/').nth(1).unwrap_or_default();
        let mut query = request.query.clone();
        query.remove("api-version");
        by_kind.entry(format!("{} {kind}", request.method)).or_default().push(json!({
            "path": request.path.to_lowercase(),
            "query": query,
            "isConditional": request.if_match.is_some() || request.if_none_match.is_some(),
            "body": request.body,
            "status": request.status,
        }));
    }
    for same_kind in by_kind.values_mut() {
        same_kind.sort_by_key(|write| write["path"].to_string());
    }
    json!(by_kind)
}

/// With `own` in the place of each side's name.
pub fn anonymous(value: &Value, name: &str) -> Result<Value> {
    Ok(serde_json::from_str(&value.to_string().replace(name, "own"))?)
}

pub fn verify(upstream: &Value, refit: &Value, known: &Known) -> Result<()> {
    let mut found = Vec::new();
    differences("", upstream, refit, &mut found);
    let (mut rows, mut unexplained) = (BTreeSet::new(), Vec::new());
    for (path, text) in found {
        match known.iter().find(|(part, _)| format!("{path}$").contains(part)) {
            Some((_, row)) => drop(rows.insert(row)),
            None => unexplained.push(format!("    {path}: {text}")),
        }
    }
    let document = std::fs::read_to_string(DOCUMENT)?;
    for row in rows {
        ensure!(document.contains(&format!("| {row} |")), "docs/differences.md has no row \"{row}\"");
        println!("  differs, as documented: {row}");
    }
    ensure!(unexplained.is_empty(), "differences without a reason:\n{}", unexplained.join("\n"));
    Ok(())
}

fn differences(path: &str, upstream: &Value, refit: &Value, found: &mut Vec<(String, String)>) {
    match (fields(upstream), fields(refit)) {
        // What only one side has is one difference.
        (Some(theirs), Some(ours)) if theirs.is_empty() == ours.is_empty() => {
            let names: BTreeSet<_> = theirs.keys().chain(ours.keys()).collect();
            for name in names.into_iter().filter(|name| !INCIDENTAL.contains(&name.as_str())) {
                let [theirs, ours] = [&theirs, &ours].map(|side| side.get(name).unwrap_or(&Value::Null));
                differences(&format!("{path}/{name}"), theirs, ours, found);
            }
        }
        _ if upstream != refit => {
            let [theirs, ours] = [upstream, refit].map(|it| refit_protocol::shortened(&it.to_string(), 200));
            found.push((path.to_owned(), format!("upstream has {theirs}, Refit {ours}")));
        }
        _ => {}
    }
}

/// Absent and empty are the same. Conditions are found by their type, and other items by their place.
fn fields(value: &Value) -> Option<Map<String, Value>> {
    match value {
        Value::Null => Some(Map::new()),
        Value::Object(fields) => Some(fields.clone()),
        Value::Array(items) => {
            let name = |place: usize, item: &Value| match (item["type"].as_str(), item["status"].is_string())
            {
                (Some(condition), true) => condition.to_owned(),
                _ => place.to_string(),
            };
            Some(items.iter().enumerate().map(|(place, item)| (name(place, item), item.clone())).collect())
        }
        _ => None,
    }
}
