//! Image control: classes that opt in get the versions that their annotations ask for, beside an unmodified Karpenter.

pub mod gallery;
pub mod hold;
pub mod plan;
pub mod state;

mod policy;
mod trial;

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams};
use parking_lot::Mutex;
use refit_runtime::{
    AnyIndex, Change, Controller, Error, Event, Executor, FIELD_MANAGER, Index, Key, Plan, Queue, Reconcile,
    Shard, Table, Verb, Waker, Write, Writer, clock,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::gallery::{Galleries, Releases};
pub use self::hold::release_window;
use self::plan::{Hold, Snapshot};
pub use self::policy::is_opted_in;
use self::state::State;
use crate::agenda::{Agenda, Reading};
use crate::class::window::{CONFIG_MAP, Schedule};
use crate::family::holds_class;
use crate::kinds::{self, Node, NodeClaim, NodeClass};
use crate::reader::Reader;
use crate::reporter::Reporter;
use crate::{Family, Mode};

const NEEDS_SETTINGS: &str =
    "Refit cannot choose its images without Karpenter's LOCATION, VNET_SUBNET_ID and SYSTEM_NAMESPACE";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Class,
    Window,
}

impl refit_runtime::Kind for Target {}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Class => "AKSNodeClass",
            Self::Window => "ConfigMap",
        })
    }
}

/// Its keys are the classes and, with a namespace, the window's ConfigMap.
struct ImageController {
    mode: Mode,
    shard: Shard,
    max_age: Duration,
    /// Whether the settings are enough to read galleries and keep Karpenter from undoing a choice.
    is_able: bool,
    classes: Index<NodeClass>,
    claims: Index<NodeClaim>,
    nodes: Index<Node>,
    window: Option<(Key, Index<Schedule>)>,
    galleries: Arc<Mutex<Galleries>>,
    reader: Arc<Reader<String>>,
    reporter: Reporter,
}

pub async fn run(family: &Family, executor: Executor, shutdown: CancellationToken) {
    let (options, settings) = (family.settings.options, family.settings.classes.as_ref());
    let window = settings.and_then(|it| it.window_namespace.as_ref()).map(|it| Key::new(it, CONFIG_MAP));
    let controller = ImageController {
        mode: options.mode,
        shard: family.shard.clone(),
        max_age: options.audit_interval,
        is_able: options.mode == Mode::Own || window.is_some(),
        classes: family.classes.clone(),
        claims: family.claims.clone(),
        nodes: kinds::nodes(family.classes.client()),
        window: window.zip(family.schedules.clone()),
        galleries: Arc::default(),
        reader: Arc::default(),
        reporter: Reporter::new(executor.clone()),
    };
    let queue = Queue::default();
    let waker = queue.waker();
    let nodes =
        controller.nodes.clone().watch_while(controller.wake_on_changes(&waker), executor.metrics().clone());
    let (galleries, reader) = (&Arc::clone(&controller.galleries), Arc::clone(&controller.reader));
    let read = |definition: String| async move {
        let Some(settings) = settings else { return };
        let releases = Releases::read(&family.azure, settings, &definition).await;
        let mut galleries = galleries.lock();
        let reading = Reading::after(galleries.get(&definition), releases, clock::now());
        galleries.insert(definition, reading);
    };
    tokio::select! {
        () = queue.run(controller, executor, shutdown) => {}
        never = reader.serve(read, |_| waker.wake_all()) => match never {},
        never = nodes => match never {},
    }
}

/// Whether a change to one class can bear on another: as its canary, or by the window that all share.
pub fn concerns_others(change: &Change<'_, NodeClass>) -> bool {
    let Change::Object { old, new } = change else { return true };
    old.map(|it| &it.image_annotations) != new.map(|it| &it.image_annotations)
}

/// The classes whose images Refit chooses.
pub async fn held_classes(client: &kube::Client) -> Result<Vec<String>, kube::Error> {
    let classes = kinds::classes(client).list_if_served().await?;
    Ok(classes.iter().filter(|class| State::of(class).is_some()).map(|it| it.name().to_owned()).collect())
}

impl Hold {
    pub fn of(mode: Mode, schedules: &Table<Schedule>) -> Self {
        match mode {
            Mode::Own => Self::Needless,
            Mode::Beside if hold::is_held(schedules) => Self::Closed,
            Mode::Beside => Self::Open,
        }
    }
}

fn is_on_trial(class: &NodeClass) -> bool {
    State::of(class).is_some_and(|state| state.is_on_trial())
}

impl ImageController {
    /// Returns whether Nodes are needed, which is only while a version is on trial.
    fn wake_on_changes(&self, waker: &Waker<Key>) -> watch::Receiver<bool> {
        let (needs_nodes, receiver) = watch::channel(false);
        let (classes, wake) = (self.classes.clone(), waker.clone());
        self.classes.on_change(move |change| {
            if let Ok(classes) = classes.snapshot() {
                needs_nodes.send_replace(classes.iter().any(|class| is_on_trial(class)));
            }
            match change.object() {
                Some(class) if !concerns_others(change) => wake.wake(class.id.key.clone()),
                _ => wake.wake_all(),
            }
        });
        let (wake, is_needed) = (waker.clone(), receiver.clone());
        self.claims.on_change(move |change| match change.object().map(|claim| &claim.class) {
            Some(Some(class)) if *is_needed.borrow() => wake.wake(Key::unscoped(class)),
            Some(_) => {}
            None => wake.wake_all(),
        });
        let wake = waker.clone();
        self.nodes.on_change(move |_| wake.wake_all());
        if let Some((_, schedules)) = &self.window {
            let wake = waker.clone();
            schedules.on_change(move |_| wake.wake_all());
        }
        receiver
    }

    fn index_of(&self, kind: Target) -> Option<&dyn AnyIndex> {
        match kind {
            Target::Class => Some(&self.classes),
            Target::Window => Some(&self.window.as_ref()?.1),
        }
    }
}

impl Controller for ImageController {
    const NAME: &'static str = "node-image";
    type Key = Key;
    type Effect = Write<Target>;

    fn keys(&self) -> Vec<Key> {
        let classes = self.classes.snapshot();
        let classes = classes.iter().flat_map(|classes| classes.iter()).map(|class| class.id.key.clone());
        classes.chain(self.window.as_ref().map(|(key, _)| key.clone())).collect()
    }

    fn plan(&self, key: &Key, reconcile: Reconcile<'_>) -> Plan<Write<Target>> {
        let schedules =
            self.window.as_ref().map_or_else(|| Ok(Arc::default()), |(_, index)| index.snapshot());
        let (Ok(classes), Ok(claims), Ok(schedules)) =
            (self.classes.snapshot(), self.claims.snapshot(), schedules)
        else {
            return Plan::default();
        };
        if !key.namespace.is_empty() {
            // A class that cannot be read may be pinned.
            let is_wanted = classes.iter().any(|class| is_opted_in(class, &classes))
                || (hold::is_held(&schedules) && !classes.unreadable().is_empty());
            let write = hold::plan(&key.namespace, &schedules, is_wanted && self.mode == Mode::Beside);
            return Vec::from_iter(write).into();
        }
        let Some(class) = classes.get(key).filter(|class| holds_class(&self.shard, &classes, class.name()))
        else {
            self.reporter.forget(key);
            return Plan::default();
        };
        let (write, agenda) = if self.is_able {
            let nodes = self.nodes.snapshot();
            let snapshot = Snapshot {
                class,
                classes: &classes,
                claims: &claims,
                nodes: nodes.as_deref().ok(),
                galleries: &self.galleries.lock(),
                max_age: self.max_age,
                hold: Hold::of(self.mode, &schedules),
                users_window: &hold::users_window(&schedules),
            };
            plan::plan(&snapshot, reconcile.now)
        } else {
            let mut agenda = Agenda::new(reconcile.now, plan::LONGEST_RETRY);
            if is_opted_in(class, &classes) {
                agenda.problem("ImagePolicyInvalid", NEEDS_SETTINGS);
            }
            (None, agenda)
        };
        self.reporter.tell(key, &agenda, Some(&self.classes.reference(&class.id)));
        agenda.questions.into_iter().for_each(|definition| self.reader.ask(definition));
        Plan { effects: Vec::from_iter(write), wake_at: agenda.wake_at }
    }

    async fn perform(&self, write: &Write<Target>, writer: &Writer) -> Result<(), Error> {
        let (Verb::Create { .. }, Some((key, schedules))) = (&write.verb, &self.window) else {
            return write.apply(|kind| self.index_of(kind), writer).await;
        };
        // A role can grant this for one name, which it cannot for a plain create.
        let object = write.new_object(|_| Ok::<_, Error>(("v1".into(), "ConfigMap".into())))?;
        let params = PatchParams::apply(FIELD_MANAGER);
        let request = schedules.requests(&key.namespace).patch(&key.name, &params, &Patch::Apply(object));
        writer.update(schedules, "apply", request).await
    }

    fn event(&self, write: &Write<Target>) -> Option<Event> {
        write.event(|kind| self.index_of(kind))
    }

    fn subject(&self, key: &Key) -> Option<ObjectReference> {
        self.classes.reference_by_key(key)
    }
}
