//! A claim's planner and notes under seeded faults, with people changing its goal and its resources.

mod azure;
mod checker;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use refit_azure::{Error as AzureError, ResourceId};
use refit_model::{Delivery, Named, Recent, Run, Scenario, Store, Watches, simulate};
use refit_runtime::{Error, Identity, Key, Kind as _, Plan, Reconcile};
use serde_json::json;

use self::azure::Azure;
use self::checker::Fact;
use super::*;
use crate::claim::Update;
use crate::claim::effect::changes_a_record;

const CLAIM: &str = "NodeClaim";
const CLASS: &str = "AKSNodeClass";
const TAGS: [&str; 3] = ["team", "a", "b"];
const IDENTITIES: [&str; 2] = ["x", "y"];

#[test]
fn claims_keep_their_promises() {
    simulate::<Simulation>(0..80, &["tag removed", "identity removed", "claim made again", "etag differs"]);
}

struct Simulation {
    /// Its settings, and the resources that each new instance starts with.
    world: World,
    store: Store,
    azure: Azure,
    identities: BTreeSet<&'static str>,
    facts: Recent<Fact>,
}

#[derive(Default)]
struct Memory {
    audit: Option<Audit>,
    auditing: Option<Audit>,
    audited_at: jiff::Timestamp,
    /// A standby sends Azure nothing.
    wants_audit: bool,
    notes: Notes,
    questions: BTreeSet<ResourceId>,
}

/// The requests of an effect, in the order of `claim::apply`.
#[derive(Clone)]
enum Request {
    Annotate(Identity, Annotations, Option<Box<Request>>),
    Check(Identity, Update, Annotations),
    Begin(Update, Arc<State>),
    Poll(Update),
}

impl Scenario for Simulation {
    type Key = &'static str;
    type Request = Request;
    type Memory = Memory;

    const KINDS: &[&str] = &[CLAIM, CLASS];

    fn begin(run: &mut Run) -> Self {
        let (store, azure, identities, facts) =
            (Store::new("", at(0)), Azure::default(), [].into(), Recent::default());
        let mut this = Self { world: World::new(), store, azure, identities, facts };
        this.store.edit(CLASS, "default", &json!({"spec": {"tags": {"team": "red"}}}));
        this.launch();
        this.check(run);
        this
    }

    fn store(&mut self) -> &mut Store {
        &mut self.store
    }

    fn keys(&self, _: &Watches) -> Vec<&'static str> {
        vec!["a"]
    }

    fn plan(
        &self,
        memory: &mut Memory,
        watches: &Watches,
        name: &&str,
        reconcile: Reconcile<'_>,
    ) -> Plan<Request> {
        let (Ok(claims), Ok(classes)) =
            (watches.table::<NodeClaim>(&self.store, CLAIM), watches.table(&self.store, CLASS))
        else {
            return Plan::default();
        };
        let Some(claim) = claims.get(&Key::unscoped(*name)) else { return Plan::default() };
        memory.wants_audit = true;
        let Some(audit) = &memory.audit else { return Plan::default() };
        if memory.notes.uid != claim.id.uid {
            memory.notes = Notes { uid: claim.id.uid.clone(), ..Notes::default() };
        }
        (memory.notes.created, memory.notes.written) = (claim.view.created, None);
        let (settings, inventory) = (&self.world.settings, Inventory { audit, notes: &memory.notes });
        let Decision { effects, agenda, .. } = plan(
            &Snapshot { settings, claim, classes: &classes, inventory, disagreement: false },
            reconcile.now,
        );
        memory.questions.extend(agenda.questions);
        let first_request = |effect| match effect {
            Effect::Annotate { claim, annotations } => Request::Annotate(claim, annotations, None),
            Effect::Update { claim, update, intent } => Request::Check(claim, update, intent),
        };
        Plan { effects: effects.into_iter().map(first_request).collect(), wake_at: agenda.wake_at }
    }

    fn perform(
        &mut self,
        memory: &mut Memory,
        request: Request,
        delivery: Delivery,
        run: &mut Run,
    ) -> Result<Option<Request>, Error> {
        let (now, fate) = (self.store.now, delivery.fate);
        let (update, outcome) = match request {
            Request::Annotate(claim, annotations, next) => {
                let claim = memory.notes.written.clone().unwrap_or(claim);
                memory.notes.written = fate.send(|| self.annotate(&claim, &annotations))?;
                return Ok(next.map(|next| *next));
            }
            Request::Check(claim, update, intent) => {
                let read = fate.send(|| self.azure.read(&update.resource, now, run)).and_then(|current| {
                    memory.notes.record(&update.resource, Ok(current.clone()), now);
                    let current = current.filter(|current| update.applies_to(current));
                    current.ok_or_else(|| Error::Outdated("it changed since it was read".into()))
                });
                let begin = read.map(|current| Request::Begin(update.clone(), current));
                let record = |begin| Request::Annotate(claim, intent.clone(), Some(Box::new(begin)));
                (update, if intent.is_empty() { begin } else { begin.map(record) })
            }
            Request::Begin(update, current) => {
                let begun = fate.send(|| {
                    update.requests(&current).iter().try_for_each(|it| self.serve_arm(it, delivery, run))
                });
                (update.clone(), begun.map(|()| Request::Poll(update)))
            }
            Request::Poll(update) => match fate.send(|| self.azure.wait(&update.resource, run)) {
                Ok(()) => {
                    memory.notes.record_success(&update, now);
                    return Ok(None);
                }
                Err(error) => (update, Err(error)),
            },
        };
        if let Err(Error::Failed(cause)) = &outcome {
            memory.notes.record_refusal(&update, &AzureError::Unreachable(cause.clone()), now);
        }
        outcome.map(Some)
    }

    fn forget(memory: &mut Memory) {
        memory.audit.iter_mut().for_each(|audit| *audit = Audit::default());
        memory.notes.readings.clear();
    }

    fn observe(&self, memory: &mut Memory, run: &mut Run) -> bool {
        let now = self.store.now;
        let asked: Vec<_> = memory.questions.extract_if(.., |_| run.soon(70)).collect();
        for id in &asked {
            let answer = self.azure.read(id, now, run).map_err(|_| failure(Reason::Other));
            memory.notes.record(id, answer, now);
        }
        let is_due = memory.audit.is_none() || memory.audited_at.duration_until(now).as_secs() >= 60;
        if memory.auditing.is_none() && is_due && std::mem::take(&mut memory.wants_audit) {
            (memory.auditing, memory.audited_at) = (Some(self.azure.audit(now, run)), now);
        }
        let audit = memory.auditing.take_if(|_| run.soon(50));
        let is_news = audit.is_some() || !asked.is_empty();
        memory.audit = audit.or(memory.audit.take());
        is_news
    }

    fn disturb(&mut self, run: &mut Run) {
        match run.below(200) {
            0..16 => {
                let patch = json!({"spec": {"tags": {run.pick(&TAGS): run.pick(&[None, Some("red"), Some("blue")])}}});
                run.note("edit", &patch);
                self.store.edit(CLASS, "default", &patch);
            }
            16..24 => {
                self.identities = IDENTITIES.into_iter().filter(|_| run.chance(50)).collect();
                run.note("new settings", format_args!("{:?}", self.identities));
                self.configure();
            }
            24 => {
                run.note("claim made again", "a");
                self.store.remove(CLAIM, "a");
                self.launch();
            }
            25..45 => {
                let patch = json!({"status": {"lastPodEventTime": self.store.now}});
                self.store.edit(CLAIM, "a", &patch);
            }
            _ => self.azure.meddle(run),
        }
    }

    fn evolve(&mut self, run: &mut Run) {
        self.azure.finish_operations(run);
        if self.store.get(CLAIM, "a")["status"]["conditions"].is_null() && run.soon(30) {
            run.note("registered", "a");
            let conditions = json!([{"type": "Registered", "status": "True"}]);
            self.store.edit(CLAIM, "a", &json!({"status": {"conditions": conditions}}));
        }
    }

    fn check(&mut self, run: &mut Run) {
        self.check_state(run);
    }

    fn check_goal(&self, run: &mut Run) {
        self.check_end(run);
    }
}

impl Simulation {
    /// `logs` is always wanted, and every VM has it from the start.
    fn configure(&mut self) {
        let list: Vec<_> = self.identities.iter().chain(&["logs"]).map(|name| identity(name)).collect();
        self.world.settings = settings(&[("NODE_IDENTITIES", &list.join(","))]);
        self.world.settings.options.remove_identities = true;
    }

    fn launch(&mut self) {
        self.configure();
        self.azure.launch(&self.world.audit, self.store.now);
        let claim = json!({
            "metadata": {"labels": {"karpenter.sh/nodepool": "p"}, "annotations": {annotation::MANAGED_TAGS: r#"["team"]"#}},
            "spec": {"nodeClassRef": {"kind": CLASS, "name": "default"}},
            "status": {"providerID": vm("a").provider_id()},
        });
        self.store.edit(CLAIM, "a", &claim);
    }

    fn annotate(&mut self, claim: &Identity, annotations: &Annotations) -> Result<Option<Identity>, Error> {
        let patch = json!({"metadata": {"annotations": annotations}});
        if changes_a_record(annotations) {
            self.store.apply(&Named(CLAIM).patch(claim, "annotate", patch))?;
            return Ok(self.store.identity(CLAIM, &claim.key.name));
        }
        if self.store.get(CLAIM, "a")["metadata"]["uid"] != *claim.uid {
            return Err(Error::Outdated("it is another claim".into()));
        }
        self.store.edit(CLAIM, "a", &patch);
        Ok(None)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Annotate(_, annotations, _) => write!(f, "annotate {annotations:?}"),
            Self::Check(_, update, _) => write!(f, "read {}", instance::label(&update.resource)),
            Self::Begin(update, _) => write!(f, "correct: {}", update.difference()),
            Self::Poll(update) => write!(f, "await {}", instance::label(&update.resource)),
        }
    }
}
