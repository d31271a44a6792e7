//! The writes to the management cluster that planners ask for.

use std::fmt;

use refit_api::names;
use refit_cluster_api::{Meta, Reference};
use refit_protocol::{printable, shortened};
use refit_runtime::{Identity, Key};
use serde_json::{Value, json};

const PROBLEM_LENGTH: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Cluster,
    Machine,
    MachineSet,
    MachineDeployment,
    MachineHealthCheck,
    KubeadmConfig,
    KubeadmControlPlane,
    MachineDeploymentUpgrade,
    ControlPlaneUpgrade,
    NodeUpgrade,
    NodeUpdate,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    pub kind: Kind,
    pub key: Key,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Effect {
    pub target: Object,
    pub action: Action,
    /// What the write is for, as the start of an order. Bodies may hold secrets and are never shown.
    pub purpose: &'static str,
    pub news: Option<News>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Create {
        body: Value,
        owner: (Kind, Identity),
    },
    Patch(Identity, Value),
    SetStatus(Identity, Value),
    Delete(Identity),
    /// Merges annotations into an object of any kind that the target refers to.
    AnnotateReferenced(Reference, Value),
}

/// An event on the target, or on the owner of a new object.
#[derive(Clone, Debug, PartialEq)]
pub struct News {
    pub warning: bool,
    pub reason: &'static str,
    pub note: String,
}

impl Kind {
    pub fn at(self, key: Key) -> Object {
        Object { kind: self, key }
    }

    pub fn create(self, key: &Key, body: Value, owner: (Kind, &Identity)) -> Effect {
        self.effect(key, "create", Action::Create { body, owner: (owner.0, owner.1.clone()) })
    }

    pub fn patch(self, id: &Identity, purpose: &'static str, patch: Value) -> Effect {
        self.effect(&id.key, purpose, Action::Patch(id.clone(), patch))
    }

    /// `null` removes an annotation.
    pub fn annotate(self, id: &Identity, purpose: &'static str, annotations: &Value) -> Effect {
        self.patch(id, purpose, json!({"metadata": {"annotations": annotations}}))
    }

    pub fn set_status(self, id: &Identity, status: Value) -> Effect {
        self.effect(&id.key, "record the status of", Action::SetStatus(id.clone(), status))
    }

    pub fn delete(self, id: &Identity) -> Effect {
        self.effect(&id.key, "delete", Action::Delete(id.clone()))
    }

    /// `None` if the finalizer is held or released already.
    pub fn hold(self, id: &Identity, meta: &Meta, finalizer: &str, held: bool) -> Option<Effect> {
        let patch = json!({"metadata": {"finalizers": meta.finalizers_with(finalizer, held)}});
        (meta.has_finalizer(finalizer) != held).then(|| self.patch(id, "set the finalizers of", patch))
    }

    /// Shows or clears a problem on an object whose status has no place for it. `None` if nothing is new.
    pub fn report(self, id: &Identity, meta: &Meta, problem: Option<&str>) -> Option<Effect> {
        let problem = problem.map(|text| shortened(&printable(text), PROBLEM_LENGTH));
        if meta.annotation(names::PROBLEM) == problem.as_deref() {
            return None;
        }
        let purpose = if problem.is_some() { "report a problem on" } else { "clear the problem on" };
        let effect = self.annotate(id, purpose, &json!({names::PROBLEM: problem}));
        Some(Effect {
            news: problem.map(|note| News { warning: true, reason: "UpgradeProblem", note }),
            ..effect
        })
    }

    pub fn effect(self, key: &Key, purpose: &'static str, action: Action) -> Effect {
        Effect { target: self.at(key.clone()), action, purpose, news: None }
    }
}

impl Effect {
    pub fn announcing(self, reason: &'static str, note: String) -> Self {
        Self { news: Some(News { warning: false, reason, note }), ..self }
    }

    pub fn news(&self) -> Option<(Object, &News)> {
        let regarding = match &self.action {
            Action::Create { owner: (kind, id), .. } => kind.at(id.key.clone()),
            _ => self.target.clone(),
        };
        Some((regarding, self.news.as_ref()?))
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.key)
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.purpose, self.target)?;
        self.news.iter().try_for_each(|news| write!(f, ": {}", news.note))
    }
}
