//! The `AKSNodeClass` controller. Beside Karpenter it only compares.

pub mod facts;
pub mod hash;
pub mod images;
pub mod window;

pub mod conditions;
mod difference;
mod effect;
mod plan;
mod status;
mod subnet;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use refit_runtime::{
    AnyIndex, Controller, Error, Event, Executor, Index, Key, Plan, Queue, Reconcile, Shard, Unknown, Waker,
    Writer, clock,
};
use tokio_util::sync::CancellationToken;

pub use plan::{Snapshot, plan};
pub use status::Surroundings;

use self::effect::{Effect, Target};
use self::facts::{Facts, Question, Sources};
use self::window::{Schedule, Window};
use crate::family::holds_class;
use crate::kinds::{NodeClaim, NodeClass};
use crate::reader::Reader;
use crate::reporter::Reporter;
use crate::settings::ClassSettings;
use crate::{Family, Mode, control};

struct ClassController {
    mode: Mode,
    shard: Shard,
    settings: ClassSettings,
    classes: Index<NodeClass>,
    claims: Index<NodeClaim>,
    schedules: Option<Index<Schedule>>,
    facts: Arc<Mutex<Facts>>,
    reader: Arc<Reader<Question>>,
    reporter: Reporter,
}

pub async fn run(family: &Family, executor: Executor, shutdown: CancellationToken) {
    let Some(settings) = &family.settings.classes else {
        return tracing::info!("AKSNodeClasses are not compared: that needs LOCATION and VNET_SUBNET_ID");
    };
    let cluster = family.classes.client();
    let controller = ClassController {
        mode: family.settings.options.mode,
        shard: family.shard.clone(),
        settings: settings.clone(),
        classes: family.classes.clone(),
        claims: family.claims.clone(),
        schedules: family.schedules.clone(),
        facts: Arc::default(),
        reader: Arc::default(),
        reporter: Reporter::new(executor.clone()),
    };
    let queue = Queue::default();
    let waker = queue.waker();
    controller.wake_on_changes(&waker);

    let (facts, reader) = (&Arc::clone(&controller.facts), Arc::clone(&controller.reader));
    let sources = &Sources { cluster, azure: &family.azure, settings };
    let read = |question| async move {
        let answer = sources.answer(&question).await;
        facts.lock().record(question, answer, clock::now());
    };
    tokio::select! {
        () = queue.run(controller, executor, shutdown) => {}
        never = reader.serve(read, |_| waker.wake_all()) => match never {},
    }
}

impl ClassController {
    fn wake_on_changes(&self, waker: &Waker<Key>) {
        let wake = waker.clone();
        self.classes.on_change(move |change| {
            change.object().map_or_else(|| wake.wake_all(), |class| wake.wake(class.id.key.clone()));
            if control::concerns_others(change) {
                wake.wake_all();
            }
        });
        if let Some(schedules) = &self.schedules {
            let wake = waker.clone();
            schedules.on_change(move |_| wake.wake_all());
        }
        let (classes, wake) = (self.classes.clone(), waker.clone());
        self.claims.on_change(move |change| {
            let Ok(classes) = classes.snapshot() else { return };
            let waits_for_claims = |class: &NodeClass| {
                class.deleting || class.stamped_hash_version.as_deref() != Some(hash::VERSION)
            };
            let woken = classes.iter().filter(|class| change.object().is_none() || waits_for_claims(class));
            woken.for_each(|class| wake.wake(class.id.key.clone()));
        });
    }

    /// `None` until the first list.
    fn window(&self) -> Option<Window> {
        match self.schedules.as_ref().map(Index::snapshot) {
            None => Some(Window::Always),
            Some(Ok(schedules)) => Some(Window::of(&schedules)),
            Some(Err(Unknown::NotYet)) => None,
            Some(Err(cause)) => Some(Window::Unknown(cause.to_string())),
        }
    }
}

impl Controller for ClassController {
    const NAME: &'static str = "node-class";
    type Key = Key;
    type Effect = Effect;

    fn keys(&self) -> Vec<Key> {
        let classes = self.classes.snapshot();
        classes.iter().flat_map(|classes| classes.iter()).map(|class| class.id.key.clone()).collect()
    }

    fn plan(&self, key: &Key, reconcile: Reconcile<'_>) -> Plan<Effect> {
        let (Ok(classes), Ok(claims), Some(window)) =
            (self.classes.snapshot(), self.claims.snapshot(), self.window())
        else {
            return Plan::default();
        };
        let Some(class) = classes.get(key).filter(|class| holds_class(&self.shard, &classes, class.name()))
        else {
            self.reporter.forget(key);
            return Plan::default();
        };
        let window = if control::is_opted_in(class, &classes) { Window::CLOSED } else { window };
        let around = Surroundings { settings: &self.settings, facts: &self.facts.lock(), window: &window };
        let (effects, agenda) =
            plan(&Snapshot { mode: self.mode, class, claims: &claims, around }, reconcile.now);
        let regarding = (self.mode == Mode::Own).then(|| self.classes.reference(&class.id));
        self.reporter.tell(key, &agenda, regarding.as_ref());
        agenda.questions.into_iter().for_each(|question| self.reader.ask(question));
        Plan { effects, wake_at: agenda.wake_at }
    }

    async fn perform(&self, effect: &Effect, writer: &Writer) -> Result<(), Error> {
        let index_of = |kind| -> Option<&dyn AnyIndex> {
            match kind {
                Target::Class => Some(&self.classes),
                Target::Claim => Some(&self.claims),
            }
        };
        effect.apply(index_of, writer).await
    }

    fn forget(&self) {
        *self.facts.lock() = Facts::default();
    }

    fn event(&self, _: &Effect) -> Option<Event> {
        None
    }

    fn subject(&self, key: &Key) -> Option<ObjectReference> {
        self.classes.reference_by_key(key)
    }
}
