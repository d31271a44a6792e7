//! Collects what a pass wants, and turns it into the fewest writes.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use refit_cluster_api::names::BLOCK_MOVE;
use refit_protocol::{printable, shortened};
use refit_runtime::{Cached, Plan, Reconcile, Unknown};
use serde_json::{Value, json};

use super::{Decision, Halt, Memory, Snapshot};
use crate::aso::effect::Effect;
use crate::aso::kinds::{AsoKind, Role};
use crate::aso::names::{OWNED_KINDS, PROBLEM};
use crate::aso::view::{Managed, Status};

/// Watches drop and return all the time. Saying so on each pool would be most of Refit's writes.
const BLIND_PATIENCE: SignedDuration = SignedDuration::from_secs(15);

const PROBLEM_BYTES: usize = 1000;

pub struct Draft<'a> {
    pub snapshot: &'a Snapshot,
    pub memory: &'a Memory,
    pub reconcile: Reconcile<'a>,
    pub role: Role,
    pub object: &'a Cached<Managed>,
    /// Starts as it is stored.
    pub status: Status,
    /// Whether the status is about to change again, and so not worth a write.
    pub status_may_wait: bool,
    /// Writes to other objects. They follow the subject's own, which records the intent.
    pub effects: Vec<Effect>,
    patch: Value,
    changes: Vec<String>,
    halts: Vec<Halt>,
    wake_at: Option<Timestamp>,
}

impl<'a> Draft<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        memory: &'a Memory,
        reconcile: Reconcile<'a>,
        role: Role,
        object: &'a Cached<Managed>,
    ) -> Self {
        Self {
            snapshot,
            memory,
            reconcile,
            role,
            object,
            status: object.status.clone(),
            status_may_wait: false,
            effects: Vec::new(),
            patch: json!({}),
            changes: Vec::new(),
            halts: Vec::new(),
            wake_at: None,
        }
    }

    pub fn halt(&mut self, halt: impl Into<Halt>) {
        self.halts.push(halt.into());
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn set_finalizer(&mut self, held: bool) {
        let (meta, finalizer) = (&self.object.meta, self.role.finalizer());
        if meta.has_finalizer(finalizer) != held {
            self.patch["metadata"]["finalizers"] = json!(meta.finalizers_with(finalizer, held));
            self.changes.push(if held { "add the finalizer" } else { "remove the finalizer" }.into());
            self.status_may_wait = true;
        }
    }

    pub fn block_move(&mut self, blocked: bool) {
        if self.object.meta.annotation(BLOCK_MOVE).is_some() != blocked {
            let change = if blocked { "block clusterctl move" } else { "allow clusterctl move" };
            self.annotate(BLOCK_MOVE, blocked.then_some("true"), change.into());
        }
    }

    pub fn record_kinds(&mut self, kinds: &BTreeSet<&AsoKind>) {
        let stored = self.object.meta.annotation(OWNED_KINDS).unwrap_or_default();
        let stored: BTreeSet<_> = stored.split(';').filter_map(AsoKind::parse).collect();
        if !stored.iter().eq(kinds.iter().copied()) {
            let text = kinds.iter().map(ToString::to_string).collect::<Vec<_>>().join(";");
            self.annotate(OWNED_KINDS, (!text.is_empty()).then_some(&text), "record the kinds owned".into());
        }
    }

    pub fn set_spec(&mut self, field: &str, value: Value, change: String) {
        self.patch["spec"][field] = value;
        self.changes.push(change);
    }

    fn annotate(&mut self, key: &str, value: Option<&str>, change: String) {
        self.patch["metadata"]["annotations"][key] = json!(value);
        self.changes.push(change);
    }

    /// What makes an object the subject's.
    pub fn owner_reference(&self) -> Value {
        json!({
            "apiVersion": self.object.api_version,
            "kind": self.role.kind(),
            "name": self.object.name(),
            "uid": self.object.id.uid,
            "controller": true,
            "blockOwnerDeletion": true,
        })
    }

    pub fn finish(mut self) -> Decision {
        // A list is on its way, and one write after it does the work of two.
        if self.halts.contains(&Halt::Unknown(Unknown::NotYet)) {
            return Decision { plan: Plan::default(), blind_since: self.memory.blind_since };
        }
        let is_blind = self.halts.iter().any(|halt| matches!(halt, Halt::Unknown(_)));
        let blind_since = is_blind.then(|| self.memory.blind_since.unwrap_or(self.reconcile.now));
        self.report_problems(blind_since);

        // Each write needs the resource version that the last one made, so a pass has one. Cluster API
        // acts on the spec while the status says ready: the spec comes before that starts and after it ends.
        let (role, id, stored) = (self.role, self.object.id.clone(), &self.object.status);
        let patch_is_urgent = !self.patch["metadata"].is_null() || (self.status.ready && !stored.ready);
        let status_is_due = self.status != *stored && !self.status_may_wait;
        let own = if !self.changes.is_empty() && (patch_is_urgent || !status_is_due) {
            Some(Effect::Patch { role, id, patch: self.patch, changes: self.changes })
        } else {
            status_is_due.then(|| Effect::SetStatus { role, id, status: status_of(role, &self.status) })
        };
        let effects = own.into_iter().chain(self.effects).collect();
        Decision { plan: Plan { effects, wake_at: self.wake_at }, blind_since }
    }

    fn report_problems(&mut self, blind_since: Option<Timestamp>) {
        let patient_until =
            blind_since.map(|since| since + BLIND_PATIENCE).filter(|end| *end > self.reconcile.now);
        if let Some(end) = patient_until {
            self.wake_at(end);
        }
        let said = self.halts.iter().filter_map(|halt| match halt {
            Halt::Problem(problem) => Some(problem.clone()),
            Halt::Unknown(why) => patient_until.is_none().then(|| why.to_string()),
        });
        let mut problems: Vec<_> = said.collect();
        problems.dedup();
        if problems.is_empty() {
            problems.extend(self.reconcile.last_error.map(str::to_owned));
        }
        let problem = shortened(&printable(&problems.join("; ")), PROBLEM_BYTES);
        match self.object.problem() {
            stored if stored.unwrap_or_default() == problem => {}
            _ if !problem.is_empty() => {
                self.annotate(PROBLEM, Some(&problem), format!("report a problem: {problem}"))
            }
            // It may be a write or a watch that is about to fail again.
            _ if !self.effects.is_empty() || patient_until.is_some() => {}
            _ => self.annotate(PROBLEM, None, "report that the problem is over".into()),
        }
    }
}

fn status_of(role: Role, status: &Status) -> Value {
    let mut fields = json!({"ready": status.ready, "resources": status.resources});
    match role {
        Role::Cluster => {}
        Role::Pool => fields["replicas"] = json!(status.replicas),
        Role::ControlPlane => {
            fields["initialized"] = json!(status.initialized);
            fields["version"] = json!(status.version);
            fields["controlPlaneEndpoint"] = json!(status.control_plane_endpoint);
        }
    }
    fields
}
