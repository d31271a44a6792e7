//! Collects what a reconcile wants, and turns it into the fewest writes.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use refit_cluster_api::names::BLOCK_MOVE;
use refit_protocol::{printable, shortened};
use refit_runtime::{Cached, Edit, Plan, Reconcile, Wait};
use serde_json::{Value, json};

use super::{Decision, Memory, Snapshot};
use crate::aso::effect::{Effect, Target};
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
    pub plan: Plan<Effect>,
    edit: Edit,
    waits: Vec<Wait>,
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
            plan: Plan::default(),
            edit: Edit::of(&object.id),
            waits: Vec::new(),
        }
    }

    pub fn halt(&mut self, wait: Wait) {
        self.waits.push(wait);
    }

    pub fn wake_by(&mut self, time: Timestamp) {
        self.plan.wake_by(time);
    }

    pub fn set_finalizer(&mut self, held: bool) {
        self.status_may_wait |= self.edit.hold_finalizer(&self.object.meta, self.role.finalizer(), held);
    }

    pub fn block_move(&mut self, blocked: bool) {
        if self.object.meta.annotation(BLOCK_MOVE).is_some() != blocked {
            let change = if blocked { "block clusterctl move" } else { "allow clusterctl move" };
            self.annotate(BLOCK_MOVE, blocked.then_some("true"), change);
        }
    }

    pub fn record_kinds(&mut self, kinds: &BTreeSet<&AsoKind>) {
        let stored = self.object.meta.annotation(OWNED_KINDS).unwrap_or_default();
        let stored: BTreeSet<_> = stored.split(';').filter_map(AsoKind::parse).collect();
        if !stored.iter().eq(kinds.iter().copied()) {
            let text = kinds.iter().map(ToString::to_string).collect::<Vec<_>>().join(";");
            self.annotate(OWNED_KINDS, (!text.is_empty()).then_some(&text), "record the kinds owned");
        }
    }

    pub fn set_spec(&mut self, field: &str, value: Value, change: &str) {
        self.edit.set(&["spec", field], value, change);
    }

    fn annotate(&mut self, key: &str, value: Option<&str>, change: &str) {
        self.edit.annotate(key, self.object.meta.annotation(key), value, change);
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
        if self.waits.iter().any(Wait::is_not_read) {
            return Decision { plan: Plan::default(), blind_since: self.memory.blind_since };
        }
        let is_blind = self.waits.iter().any(|wait| !wait.is_blocked());
        let blind_since = is_blind.then(|| self.memory.blind_since.unwrap_or(self.reconcile.now));
        self.report_problems(blind_since);

        // Each write needs the resource version that the last one made, so a reconcile has one. Cluster API
        // acts on the spec while the status says ready: the spec comes before that starts and after it ends.
        let stored = &self.object.status;
        let patch_is_urgent = self.edit.changes_metadata() || (self.status.ready && !stored.ready);
        let status_is_due = self.status != *stored && !self.status_may_wait;
        if status_is_due && (self.edit.is_empty() || !patch_is_urgent) {
            self.edit = Edit::of(&self.object.id);
            self.edit.patch_status(status_of(self.role, &self.status), describe(&self.status));
        }
        self.plan.effects.splice(..0, self.edit.into_write(Target::Managed(self.role)).map(Effect::Write));
        Decision { plan: self.plan, blind_since }
    }

    fn report_problems(&mut self, blind_since: Option<Timestamp>) {
        let patient_until =
            blind_since.map(|since| since + BLIND_PATIENCE).filter(|end| *end > self.reconcile.now);
        if let Some(end) = patient_until {
            self.wake_by(end);
        }
        let said = self.waits.iter().filter(|wait| wait.is_blocked() || patient_until.is_none());
        let mut problems: Vec<_> = said.map(|wait| wait.message.clone()).collect();
        problems.dedup();
        if problems.is_empty() {
            problems.extend(self.reconcile.last_error.map(str::to_owned));
        }
        let problem = shortened(&printable(&problems.join("; ")), PROBLEM_BYTES);
        match self.object.problem() {
            stored if stored.unwrap_or_default() == problem => {}
            _ if !problem.is_empty() => {
                self.annotate(PROBLEM, Some(&problem), &format!("report a problem: {problem}"));
                self.edit.warn("Blocked", problem);
            }
            // It may be a write or a watch that is about to fail again.
            _ if !self.plan.effects.is_empty() || patient_until.is_some() => {}
            _ => self.annotate(PROBLEM, None, "report that the problem is over"),
        }
    }
}

fn describe(status: &Status) -> &'static str {
    if !status.ready {
        "report not ready"
    } else if status.resources.iter().all(|resource| resource.ready) {
        "report ready"
    } else {
        "report an update under way"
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
