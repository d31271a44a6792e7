use std::sync::Arc;

use jiff::Timestamp;
use kube::Client;
use tokio::time::Instant;
use tracing::Instrument;

use crate::events::Events;
use crate::{Controller, Error, Leadership, Metrics, Notice, Pass, Writer};

/// Performs plans. It alone knows about dry runs, leadership, events and metrics.
#[derive(Clone)]
pub struct Executor {
    leadership: Leadership,
    metrics: Metrics,
    events: Events,
    dry_run: bool,
}

impl Executor {
    /// Events go to the cluster of `client`.
    pub fn new(client: Client, leadership: Leadership, metrics: Metrics) -> Self {
        let events = Events::start(client, leadership.clone());
        Self { leadership, metrics, events, dry_run: false }
    }

    /// Logs effects instead of performing them.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub(crate) fn leadership(&self) -> &Leadership {
        &self.leadership
    }

    /// Queues an event that marks no effect.
    pub fn publish(&self, notice: Notice) {
        if !self.dry_run {
            self.events.publish(notice);
        }
    }

    /// Waits a moment for events that are still queued.
    pub async fn flush_events(&self) {
        self.events.flush().await;
    }

    /// Plans once and performs the plan. Returns the planner's next wake-up.
    pub(crate) async fn pass<C: Controller>(
        self,
        controller: Arc<C>,
        key: C::Key,
        last_error: Option<String>,
    ) -> Result<Option<Timestamp>, Error> {
        let started = Instant::now();
        let span = tracing::info_span!("pass", controller = C::NAME, %key);
        let plan = span.in_scope(|| {
            controller.plan(&key, Pass { now: Timestamp::now(), last_error: last_error.as_deref() })
        });
        let outcome = self.perform(&*controller, &plan.effects).instrument(span).await;
        self.metrics.pass_ended(C::NAME, outcome.as_ref().err(), started.elapsed());
        // A dry run changes nothing, so planning again for its effects' sake would go on for ever.
        outcome.map(|()| plan.wake_at.filter(|_| !self.dry_run || plan.effects.is_empty()))
    }

    async fn perform<C: Controller>(&self, controller: &C, effects: &[C::Effect]) -> Result<(), Error> {
        if self.dry_run {
            for effect in effects {
                tracing::info!("would {effect}");
            }
            return Ok(());
        }
        let writer = Writer::new(self.leadership.clone(), self.metrics.clone());
        let performed = async {
            for effect in effects {
                controller.perform(effect, &writer).await.map_err(|error| error.during(effect))?;
                tracing::info!("{effect}");
                if let Some(notice) = controller.notice(effect) {
                    self.events.publish(notice);
                }
            }
            Ok(())
        }
        .await;
        // The next pass for this key must not plan on a table that lacks these writes.
        performed.and(writer.settle().await)
    }

    pub(crate) fn report_failure<C: Controller>(&self, controller: &C, key: &C::Key, error: &Error) {
        tracing::warn!(controller = C::NAME, %key, "{error}");
        if let Some(regarding) = controller.subject(key) {
            self.events.publish(Notice::warning(regarding, "WriteFailed", error.to_string()));
        }
    }
}
