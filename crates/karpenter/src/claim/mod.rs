//! The NodeClaim controller: keeps the identities and tags of each claim's instance at their goal.

pub mod arm;
pub mod instance;
pub mod inventory;

mod agreement;
mod apply;
mod effect;
mod goal;
mod observer;
mod plan;
mod update;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use refit_protocol::printable;
use refit_runtime::{
    Change, Controller, Error, Event, Executor, Index, Key, Plan, Queue, Reconcile, Shard, Waker, Writer,
};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use agreement::disagreement;
pub use plan::Subject;
pub use update::Update;

use self::effect::Effect;
use self::inventory::Inventory;
use self::observer::Observer;
use self::plan::{Decision, Snapshot};
use crate::family::holds_class;
use crate::kinds::{NodeClaim, NodeClass};
use crate::reporter::Reporter;
use crate::{Family, Settings};

/// A reconcile waits for its operations, and Azure starts ten a second that each take many.
const CONCURRENT_PASSES: usize = 256;

struct ClaimController {
    settings: Arc<Settings>,
    shard: Shard,
    claims: Index<NodeClaim>,
    classes: Index<NodeClass>,
    observer: Arc<Observer>,
    reporter: Reporter,
    checks: Semaphore,
    disagreement: Arc<Mutex<Option<String>>>,
}

pub async fn run(family: &Family, executor: Executor, shutdown: CancellationToken) {
    let observer = Arc::new(Observer::new(family.azure.clone()));
    let controller = ClaimController {
        settings: Arc::clone(&family.settings),
        shard: family.shard.clone(),
        claims: family.claims.clone(),
        classes: family.classes.clone(),
        observer: Arc::clone(&observer),
        reporter: Reporter::new(executor.clone()),
        checks: Semaphore::new(apply::CONCURRENT_CHECKS),
        disagreement: Arc::default(),
    };
    let queue = Queue::default().concurrency(CONCURRENT_PASSES);
    let waker = queue.waker();
    controller.wake_on_changes(&waker);
    tokio::select! {
        () = queue.run(controller, executor, shutdown) => {}
        never = observer.run(&family.settings, &family.claims, &waker) => match never {},
    }
}

impl ClaimController {
    fn wake_on_changes(&self, waker: &Waker<Key>) {
        let (reconsider, wake) = (self.reconsider_agreement(waker), waker.clone());
        self.claims.on_change(move |change| {
            reconsider();
            change.object().map_or_else(|| wake.wake_all(), |claim| wake.wake(claim.id.key.clone()));
        });
        let (reconsider, wake) = (self.reconsider_agreement(waker), waker.clone());
        self.classes.on_change(move |change| match change {
            Change::Object { old: Some(old), new: Some(new) }
                if (&old.spec.tags, &old.labels, old.deleting)
                    == (&new.spec.tags, &new.labels, new.deleting) => {}
            _ => {
                reconsider();
                wake.wake_all();
            }
        });
    }

    /// It depends on every claim, so it is worked out once for each change and not in each reconcile.
    fn reconsider_agreement(&self, waker: &Waker<Key>) -> impl Fn() + Send + Sync + use<> {
        let (settings, known) = (Arc::clone(&self.settings), Arc::clone(&self.disagreement));
        let (claims, classes, waker) = (self.claims.clone(), self.classes.clone(), waker.clone());
        move || {
            let (Ok(claims), Ok(classes)) = (claims.snapshot(), classes.snapshot()) else { return };
            let found = disagreement(&settings, &claims, &classes);
            if std::mem::replace(&mut *known.lock(), found.clone()) != found {
                if let Some(text) = found {
                    tracing::warn!("{text}");
                } else {
                    tracing::info!("the NodeClaims' hashes no longer contradict Refit's settings");
                }
                waker.wake_all();
            }
        }
    }
}

impl Controller for ClaimController {
    const NAME: &'static str = "node-claim";
    type Key = Key;
    type Effect = Effect;

    fn keys(&self) -> Vec<Key> {
        let claims = self.claims.snapshot();
        claims.iter().flat_map(|claims| claims.iter()).map(|claim| claim.id.key.clone()).collect()
    }

    fn plan(&self, key: &Key, reconcile: Reconcile<'_>) -> Plan<Effect> {
        let (Ok(claims), Ok(classes)) = (self.claims.snapshot(), self.classes.snapshot()) else {
            return Plan::default();
        };
        let is_ours = |class: &str| holds_class(&self.shard, &classes, class);
        let Some(claim) = claims.get(key).filter(|claim| claim.class.as_deref().is_some_and(is_ours)) else {
            self.observer.forget(key);
            self.reporter.forget(key);
            return Plan::default();
        };
        let Some(audit) = self.observer.audit() else { return Plan::default() };
        let (settings, disagreement) = (&*self.settings, self.disagreement.lock().is_some());
        let (effects, agenda) = self.observer.with_notes(&claim.id, |notes| {
            (notes.created, notes.written) = (claim.created, None);
            let inventory = Inventory { audit: &audit, notes };
            let snapshot = Snapshot { settings, claim, classes: &classes, inventory, disagreement };
            let Decision { effects, agenda, matched_hash } = plan::plan(&snapshot, reconcile.now);
            notes.matched_hash = matched_hash.or(notes.matched_hash.take());
            (effects, agenda)
        });
        self.reporter.tell(key, &agenda, Some(&self.claims.reference(&claim.id)));
        agenda.questions.into_iter().for_each(|id| self.observer.ask(key, id));
        Plan { effects, wake_at: agenda.wake_at }
    }

    async fn perform(&self, effect: &Effect, writer: &Writer) -> Result<(), Error> {
        match effect {
            Effect::Annotate { claim, annotations } => self.annotate(claim, annotations, writer).await,
            Effect::Update { claim, update, intent } => self.update(claim, update, intent, writer).await,
        }
    }

    fn forget(&self) {
        self.observer.forget_readings();
    }

    fn event(&self, effect: &Effect) -> Option<Event> {
        let Effect::Update { claim, update, .. } = effect else { return None };
        let note = printable(&format!("corrected: {}", update.difference()));
        Some(Event::normal(self.claims.reference(claim), "UpdatedInPlace", note))
    }

    fn subject(&self, key: &Key) -> Option<ObjectReference> {
        Some(self.claims.reference(&self.claims.snapshot().ok()?.get(key)?.id))
    }
}
