//! Reads objects as the manual describes them.

use serde_json::Value;

use crate::fixtures::Shelves;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn has(object: &Value, annotation: &str) -> bool {
    object["metadata"]["annotations"][annotation].is_string()
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// `null` if there is none.
pub fn by_uid<'a>(objects: &'a Shelves, kind: &str, wanted: &str) -> &'a Value {
    objects.all(kind).find(|it| uid(it) == wanted).unwrap_or(&Value::Null)
}

pub fn phase(object: &Value) -> &str {
    text(&object["status"]["phase"])
}

pub fn message(object: &Value) -> &str {
    text(&object["status"]["conditions"][0]["message"])
}

pub fn kubelet(node: &Value) -> &str {
    text(&node["status"]["nodeInfo"]["kubeletVersion"])
}

pub fn minor(version: &str) -> u32 {
    version.split('.').nth(1).unwrap().parse().unwrap()
}

pub fn is_control_plane(node: &Value) -> bool {
    node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"].is_string()
}

pub fn is_ready(node: &Value) -> bool {
    node["status"]["conditions"][0]["status"] == "True"
}

pub fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

pub fn is_down(node: &Value) -> bool {
    !node.is_null() && (is_cordoned(node) || !is_ready(node))
}

pub fn node_name(update: &Value) -> &str {
    text(&update["spec"]["nodeName"])
}

pub fn node_uid(update: &Value) -> &str {
    text(&update["spec"]["nodeUID"])
}

pub fn needs_repair(update: &Value) -> bool {
    update["status"]["needsRepair"] == true
}

fn is_asked_back(update: &Value) -> bool {
    update["spec"]["rollback"] != update["status"]["lastHandledRollback"]
}

pub fn has_ended(update: &Value) -> bool {
    ["Succeeded", "Restored", "RolledBack", "Blocked", "Failed", "Cancelled"].contains(&phase(update))
        && !is_asked_back(update)
}

/// It has been let go, and its node may be down or about to go down.
pub fn is_at_work(update: &Value) -> bool {
    let serves = ["Soaking", "Unhealthy"].contains(&phase(update)) && !is_asked_back(update);
    update["spec"]["hold"] == false && !has_ended(update) && !serves
}

pub fn slots(admission: &Value) -> impl Iterator<Item = &Value> {
    admission["spec"]["slots"].as_array().into_iter().flatten()
}

/// Whether the slot lets the update start or go back, and it has yet to.
pub fn is_open(slot: &Value, update: &Value) -> bool {
    let is_new = slot["number"].as_u64() > update["status"]["slotsTaken"].as_u64().or(Some(0));
    slot["uid"] == uid(update) && is_new && (slot["rollback"].is_string() || !has_ended(update))
}

pub fn may_start(update: &Value, objects: &Shelves) -> bool {
    objects.all("Admission").flat_map(slots).any(|slot| is_open(slot, update))
}
