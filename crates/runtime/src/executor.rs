use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use crate::clock::{self, Epoch};
use crate::events::Events;
use crate::{Controller, Error, Event, Leadership, Metrics, Reconcile, Writer};

/// A key of a large cluster may be woken all the time, and must leave the thread to the others.
/// So its reconciles are this many times as far apart as its planning takes.
const PLANNING_SHARE: u32 = 20;
const BRIEF_PLANNING: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_secs(1);

const LAST_RECONCILES: Duration = Duration::from_secs(3);

/// Performs plans, so that no planner knows about dry runs, leadership, events or metrics.
#[derive(Clone)]
pub struct Executor {
    leadership: Leadership,
    metrics: Metrics,
    events: Events,
    dry_run: bool,
    /// In a dry run, the last plan of each controller and key. Nothing changes, so most reconciles repeat it.
    rehearsed: Arc<Mutex<HashMap<String, Vec<String>>>>,
}

impl Executor {
    /// Events go to the cluster of `client`.
    pub fn new(client: Client, leadership: Leadership, metrics: Metrics) -> Self {
        let events = Events::start(client, leadership.clone());
        Self { leadership, metrics, events, dry_run: false, rehearsed: Arc::default() }
    }

    /// Logs effects instead of performing them.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub(crate) fn leadership(&self) -> &Leadership {
        &self.leadership
    }

    /// Queues an event that marks no effect.
    pub fn publish(&self, event: Event) {
        if !self.dry_run {
            self.events.publish(event);
        }
    }

    /// Waits a moment for events that are still queued.
    pub async fn flush_events(&self) {
        self.events.flush().await;
    }

    /// One more reconcile of each key after its queue has stopped, for a controller that records what others did.
    pub async fn reconcile_last<C: Controller>(&self, controller: C) {
        let controller = Arc::new(controller);
        let all = async {
            for key in controller.keys().into_iter().filter(|_| self.leadership.is_held()) {
                if let Err(error) = self.clone().reconcile(Arc::clone(&controller), key.clone(), None).await {
                    self.report_failure(&*controller, &key, &error);
                }
            }
        };
        let _ = tokio::time::timeout(LAST_RECONCILES, all).await;
    }

    /// Plans once and performs the plan. Returns the planner's next wake-up.
    pub(crate) async fn reconcile<C: Controller>(
        self,
        controller: Arc<C>,
        key: C::Key,
        last_error: Option<String>,
    ) -> Result<Option<Timestamp>, Error> {
        let started = Instant::now();
        let epoch = Epoch::current();
        let span = tracing::info_span!("reconcile", controller = C::NAME, %key);
        let plan = span.in_scope(|| {
            controller.plan(&key, Reconcile { now: clock::now(), last_error: last_error.as_deref() })
        });
        let planning = started.elapsed();
        let outcome = if self.dry_run {
            span.in_scope(|| self.rehearse(format!("{} {key}", C::NAME), &plan.effects));
            Ok(())
        } else {
            self.perform(&*controller, &plan.effects, epoch).instrument(span).await
        };
        self.metrics.reconcile_ended(C::NAME, outcome.as_ref().err(), started.elapsed());
        if planning > BRIEF_PLANNING {
            tokio::time::sleep_until(started + (planning * PLANNING_SHARE).min(LONGEST_REST)).await;
        }
        // A dry run changes nothing, so planning again for its effects' sake would go on for ever.
        outcome.map(|()| plan.wake_at.filter(|_| !self.dry_run || plan.effects.is_empty()))
    }

    fn rehearse(&self, work: String, effects: &[impl ToString]) {
        let orders: Vec<_> = effects.iter().map(ToString::to_string).collect();
        let mut rehearsed = self.rehearsed.lock();
        let before = rehearsed.remove(&work).unwrap_or_default();
        for order in orders.iter().filter(|order| !before.contains(order)) {
            tracing::info!("would {order}");
        }
        if !orders.is_empty() {
            rehearsed.insert(work, orders);
        }
    }

    async fn perform<C: Controller>(
        &self,
        controller: &C,
        effects: &[C::Effect],
        epoch: Epoch,
    ) -> Result<(), Error> {
        let writer = Writer::new(self.leadership.within(epoch), self.metrics.clone());
        let performed = async {
            for effect in effects {
                controller.perform(effect, &writer).await.map_err(|error| error.during(effect))?;
                tracing::info!("{effect}");
                if let Some(event) = controller.event(effect) {
                    self.events.publish(event);
                }
            }
            Ok(())
        }
        .await;
        // The next reconcile for this key must not plan on a table that lacks these writes.
        performed.and(writer.settle().await)
    }

    pub(crate) fn report_failure<C: Controller>(&self, controller: &C, key: &C::Key, error: &Error) {
        tracing::warn!(controller = C::NAME, %key, "{error}");
        if let Some(regarding) = controller.subject(key) {
            self.events.publish(Event::warning(regarding, "WriteFailed", error.to_string()));
        }
    }
}
