//! Decides when each key of a controller gets a reconcile.

mod line;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use jiff::Timestamp;
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use tokio::task::{self, JoinSet};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::line::Line;
pub(crate) use self::line::Load;
use crate::clock::{self, Epoch};
use crate::{Controller, Error, Executor};

const CONCURRENCY: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Losing a race now and then is normal, and worth no mention.
const QUIET_CONFLICTS: u32 = 5;

/// How long reconciles under way get to finish at shutdown. Cutting one short is safe.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Work<K> {
    One(K),
    All,
}

/// Asks for reconciles. Requests for a key that is already waiting are merged.
#[derive(Clone, Debug)]
pub struct Waker<K>(mpsc::UnboundedSender<ScheduleRequest<Work<K>>>);

impl<K> Waker<K> {
    pub fn wake(&self, key: K) {
        self.schedule(Work::One(key), Instant::now());
    }

    pub fn wake_all(&self) {
        self.schedule(Work::All, Instant::now());
    }

    fn schedule(&self, message: Work<K>, run_at: Instant) {
        // The queue is gone only after shutdown.
        let _ = self.0.unbounded_send(ScheduleRequest { message, run_at });
    }
}

pub struct Queue<K> {
    waker: Waker<K>,
    concurrency: usize,
    requests: mpsc::UnboundedReceiver<ScheduleRequest<Work<K>>>,
}

/// A key whose last reconcile failed. No event cuts its wait short.
struct Failing {
    attempts: u32,
    not_before: Instant,
    error: Option<String>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let (sender, requests) = mpsc::unbounded();
        Self { waker: Waker(sender), concurrency: CONCURRENCY, requests }
    }
}

impl<K: Clone + Eq + std::hash::Hash + std::fmt::Display + Send + Sync + Unpin + 'static> Queue<K> {
    /// How many keys may be in a reconcile at once.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    pub fn waker(&self) -> Waker<K> {
        self.waker.clone()
    }

    /// Runs reconciles while this replica leads, until `shutdown`.
    pub async fn run<C: Controller<Key = K>>(
        self,
        controller: C,
        executor: Executor,
        shutdown: CancellationToken,
    ) {
        crate::task::apart(self.serve(controller, executor, shutdown)).await;
    }

    async fn serve<C: Controller<Key = K>>(
        self,
        controller: C,
        executor: Executor,
        shutdown: CancellationToken,
    ) {
        let Self { waker, concurrency, requests } = self;
        let controller = Arc::new(controller);
        let mut leadership = executor.leadership().clone();
        let mut due = pin!(scheduler(requests));
        let mut stopped = pin!(shutdown.cancelled());
        let mut reconciles = JoinSet::new();
        let mut running: HashMap<task::Id, K> = HashMap::new();
        let mut failing: HashMap<K, Failing> = HashMap::new();
        let (mut line, mut reported) = (Line::new(), Load::default());
        executor.metrics().load_changed(C::NAME, reported, reported);
        let mut leads = None;
        let mut epoch = Epoch::current();
        waker.wake_all();
        loop {
            let is_held = leadership.is_held();
            let has_changed = (is_held || leads.is_some()) && leads.replace(is_held) == Some(!is_held);
            // After a suspend every wake-up is late.
            if has_changed || epoch.is_over() {
                epoch = Epoch::current();
                controller.forget();
                waker.wake_all();
            }
            while is_held
                && running.len() < concurrency
                && let Some(key) = line.start_next()
            {
                match failing.get(&key) {
                    Some(failing) if failing.not_before > Instant::now() => {
                        line.finish(&key);
                        waker.schedule(Work::One(key), failing.not_before);
                    }
                    failing => {
                        let last_error = failing.and_then(|failing| failing.error.clone());
                        let reconcile =
                            executor.clone().reconcile(Arc::clone(&controller), key.clone(), last_error);
                        running.insert(reconciles.spawn(reconcile).id(), key);
                    }
                }
            }
            // On a standby every key waits, and none is late.
            let load = Load { waiting: line.waiting(), running: running.len(), failing: failing.len() };
            let load = if leadership.is_held() { load } else { Load::default() };
            if load != reported {
                executor.metrics().load_changed(C::NAME, std::mem::replace(&mut reported, load), load);
            }
            tokio::select! {
                () = &mut stopped => break,
                () = leadership.changed() => {}
                () = epoch.over() => {}
                Some(work) = due.next() => match work {
                    Work::All => controller.keys().into_iter().for_each(|key| waker.wake(key)),
                    Work::One(key) => line.join(key),
                },
                Some(joined) = reconciles.join_next_with_id() => {
                    let (id, outcome) = joined.unwrap_or_else(|panic| {
                        (panic.id(), Err(Error::Failed(format!("a bug in Refit: {panic}"))))
                    });
                    let Some(key) = running.remove(&id) else { continue };
                    line.finish(&key);
                    if let Some(next) = after_reconcile(&key, outcome, &mut failing, &*controller, &executor) {
                        waker.schedule(Work::One(key), next);
                    }
                }
            }
        }
        let _ =
            tokio::time::timeout(SHUTDOWN_GRACE, async { while reconciles.join_next().await.is_some() {} })
                .await;
        reconciles.shutdown().await;
    }
}

/// Keeps the key's record of failures, and returns when its next reconcile is due.
fn after_reconcile<C: Controller>(
    key: &C::Key,
    outcome: Result<Option<Timestamp>, Error>,
    failing: &mut HashMap<C::Key, Failing>,
    controller: &C,
    executor: &Executor,
) -> Option<Instant> {
    let now = Instant::now();
    let before = failing.remove(key);
    match outcome {
        // The status may still tell of the error that is now over.
        Ok(_) if before.as_ref().is_some_and(|before| before.error.is_some()) => Some(now),
        Ok(wake_at) => now.checked_add(clock::now().duration_until(wake_at?).try_into().unwrap_or_default()),
        Err(Error::NotLeader) => Some(now),
        Err(error) => {
            let (attempts, earlier) = before.map_or((0, None), |before| (before.attempts, before.error));
            let error = match error {
                Error::Outdated(_) if attempts < QUIET_CONFLICTS => earlier,
                error => {
                    executor.report_failure(controller, key, &error);
                    // A first failure stays out of the status, or a failure to clear it would put it back for ever.
                    (attempts > 0).then(|| error.to_string())
                }
            };
            let not_before = now + crate::backoff(FIRST_RETRY, attempts, LONGEST_RETRY);
            failing.insert(key.clone(), Failing { attempts: attempts.saturating_add(1), not_before, error });
            Some(not_before)
        }
    }
}

#[cfg(test)]
mod tests;
