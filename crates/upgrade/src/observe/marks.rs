//! What Refit puts on a Node while it works on it. Each mark comes with an annotation that names its
//! NodeUpdate, in the same write, so that it can be told from a user's.

use refit_api::names::{
    CORDONED_BY, EXCLUDE_FROM_LOAD_BALANCERS, EXCLUDED_BY, KUBEADM_UNFINISHED, KUBEADM_UNFINISHED_BY,
    SCALE_DOWN_DISABLED, SCALE_DOWN_DISABLED_BY,
};
use refit_protocol::Version;
use refit_runtime::{Cached, Kind as _};
use serde_json::{Value, json};

use super::{Kind, Node, Write};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    Absent,
    /// Whatever its value, Refit leaves it.
    Users,
    /// With the UID of the NodeUpdate.
    Refits(String),
}

impl Mark {
    pub(super) fn of(value: Option<&String>, by: Option<&String>) -> Self {
        match (value, by) {
            (_, Some(uid)) => Self::Refits(uid.clone()),
            (Some(_), None) => Self::Users,
            (None, None) => Self::Absent,
        }
    }

    pub fn by(&self) -> Option<&str> {
        if let Self::Refits(uid) = self { Some(uid) } else { None }
    }

    /// An earlier update's mark is taken over.
    fn is_due(&self, update_uid: &str) -> bool {
        *self != Self::Users && self.by() != Some(update_uid)
    }
}

/// An autoscaler would find the emptied node unneeded, so the same write keeps it away.
pub fn cordon(node: &Cached<Node>, update_uid: &str) -> Write {
    let mut patch =
        json!({"metadata": {"annotations": {CORDONED_BY: update_uid}}, "spec": {"unschedulable": true}});
    disable_scale_down(node, update_uid, &mut patch);
    Kind::Node.patch(&node.id, "cordon", patch).ordering(format!("cordon {}", node.name()))
}

/// The marks that a node still lacks, just before its pods may stop.
pub fn protect(node: &Cached<Node>, update_uid: &str, reboots: bool) -> Option<Write> {
    let mut patch = Value::Null;
    if node.has_provider_id {
        disable_scale_down(node, update_uid, &mut patch);
    }
    if reboots && node.excluded_from_load_balancers.is_due(update_uid) {
        patch["metadata"]["labels"][EXCLUDE_FROM_LOAD_BALANCERS] = json!("true");
        patch["metadata"]["annotations"][EXCLUDED_BY] = json!(update_uid);
    }
    (!patch.is_null()).then(|| Kind::Node.patch(&node.id, "mark as under maintenance", patch))
}

fn disable_scale_down(node: &Node, update_uid: &str, patch: &mut Value) {
    if !node.is_control_plane() && node.scale_down_disabled.is_due(update_uid) {
        patch["metadata"]["annotations"][SCALE_DOWN_DISABLED] = json!("true");
        patch["metadata"]["annotations"][SCALE_DOWN_DISABLED_BY] = json!(update_uid);
    }
}

/// For a cordon that someone has lifted, so that a later one of theirs is not taken for Refit's.
pub fn forget_cordon(node: &Cached<Node>) -> Write {
    Kind::Node.annotate(&node.id, "forget the lifted cordon of", &json!({CORDONED_BY: null}))
}

/// Static pods have their new version before kubeadm has stored the configuration or moved the add-ons. An earlier
/// update's mark stays that update's, since undoing this one would not finish what that one began.
pub fn begin_kubeadm(node: &Cached<Node>, update_uid: &str, version: &Version) -> Option<Write> {
    let mark = match &node.unfinished {
        None => json!({KUBEADM_UNFINISHED: version, KUBEADM_UNFINISHED_BY: update_uid}),
        Some(mark) if mark.version.as_ref() != Some(version) => json!({KUBEADM_UNFINISHED: version}),
        Some(_) => return None,
    };
    Some(Kind::Node.annotate(&node.id, "mark kubeadm as unfinished on", &mark))
}

pub fn end_kubeadm(node: &Cached<Node>) -> Write {
    let marks = json!({KUBEADM_UNFINISHED: null, KUBEADM_UNFINISHED_BY: null});
    Kind::Node.annotate(&node.id, "mark kubeadm as finished on", &marks)
}

/// Undoes every mark that keeps pods or traffic away. A cordon that someone else has set since stays.
pub fn release(node: &Cached<Node>) -> Write {
    let mut patch = json!({"metadata": {"annotations": {CORDONED_BY: null}}});
    if node.scale_down_disabled.by().is_some() {
        patch["metadata"]["annotations"][SCALE_DOWN_DISABLED] = Value::Null;
        patch["metadata"]["annotations"][SCALE_DOWN_DISABLED_BY] = Value::Null;
    }
    if node.excluded_from_load_balancers.by().is_some() {
        patch["metadata"]["labels"][EXCLUDE_FROM_LOAD_BALANCERS] = Value::Null;
        patch["metadata"]["annotations"][EXCLUDED_BY] = Value::Null;
    }
    if node.cordoned_by.is_none() || node.is_cordoned_anew {
        return Kind::Node.patch(&node.id, "remove Refit's marks from", patch);
    }
    patch["spec"] = json!({"unschedulable": null});
    Kind::Node.patch(&node.id, "uncordon", patch).ordering(format!("uncordon {}", node.name()))
}
