//! Keeps the sight of one scale set current.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use refit_azure::{
    Client, Cloud, Credential, Error, Kind, Method, Operation, Progress, Reason, ResourceId, Write,
};
use refit_runtime::{Unknown, Writer};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::sight::{Attempt, Outcome, Sight, Survey};
use super::{Access, Target, Wish, locked, reader};

const LONGEST_BACKOFF: Duration = Duration::from_mins(5);

pub struct Follower {
    pub target: Target,
    access: Arc<Access>,
    state: Mutex<State>,
    hurry: Notify,
    changed: Box<dyn Fn() + Send + Sync>,
}

struct State {
    wish: Wish,
    sight: Sight,
    client: Option<(Credential, Client)>,
    /// Counts the writes that outdate a survey, even one that is under way.
    epoch: u64,
    poll_at: HashMap<ResourceId, Instant>,
}

impl Follower {
    pub fn new(access: Arc<Access>, wish: Wish, changed: Box<dyn Fn() + Send + Sync>) -> Self {
        let target = wish.target.clone();
        let mut state =
            State { wish, sight: Sight::default(), client: None, epoch: 0, poll_at: HashMap::new() };
        state.adopt();
        Self { target, access, state: Mutex::new(state), hurry: Notify::new(), changed }
    }

    pub fn sight(&self) -> Sight {
        locked(&self.state).sight.clone()
    }

    pub fn steer(&self, wish: Wish) {
        let mut state = locked(&self.state);
        if state.wish != wish {
            let is_news = state.wish.stored != wish.stored;
            state.wish = wish;
            state.adopt();
            drop(state);
            self.hurry.notify_one();
            if is_news {
                (self.changed)();
            }
        }
    }

    pub async fn run(self: Arc<Self>) -> Infallible {
        let Access { busy_interval, idle_interval, .. } = *self.access;
        let (mut last, mut failures) = (None, 0);
        loop {
            match self.round(&mut last).await {
                Ok(is_busy) => {
                    failures = 0;
                    sleep(busy_interval).await;
                    if !is_busy {
                        let _ =
                            timeout(idle_interval.saturating_sub(busy_interval), self.hurry.notified()).await;
                    }
                }
                Err(error) => {
                    if failures == 0 {
                        tracing::warn!("cannot read the scale set: {error}");
                    }
                    sleep(
                        self.backoff(failures)
                            .min(idle_interval)
                            .max(error.retry_after().unwrap_or_default()),
                    )
                    .await;
                    failures = failures.saturating_add(1);
                }
            }
        }
    }

    /// Polls first and surveys after, so that an ending is never seen without its result.
    /// Returns whether anything is still under way.
    async fn round(&self, last: &mut Option<Arc<Survey>>) -> Result<bool, Error> {
        let (wish, epoch, due) = {
            let state = locked(&self.state);
            (state.wish.clone(), state.epoch, state.due())
        };
        let (mut polled, mut began) = (Vec::new(), Timestamp::now());
        let survey = async {
            let client = self.connect().await?;
            polled = join_all(due.iter().map(|operation| client.poll(operation))).await;
            began = Timestamp::now();
            reader::survey(&client, &wish, &self.access.sizes, last.as_deref()).await.map(Arc::new)
        }
        .await;

        let mut state = locked(&self.state);
        let before = state.sight.clone();
        for (operation, progress) in due.iter().zip(polled) {
            self.record_poll(&mut state, operation, progress);
        }
        if let Ok(survey) = &survey {
            state.forget_all_but(survey);
            *last = Some(Arc::clone(survey));
        }
        if state.epoch == epoch {
            state.sight.survey = survey.clone().map_err(|error| reader::unread("the scale set", &error));
            state.sight.surveyed_at = began;
        }
        let is_news = before.fresh(Timestamp::now()).is_err()
            || (&before.survey, &before.attempts) != (&state.sight.survey, &state.sight.attempts);
        let is_busy = state.epoch != epoch || state.running().next().is_some();
        drop(state);
        if is_news {
            (self.changed)();
        }
        Ok(survey?.is_changing() || is_busy)
    }

    async fn connect(&self) -> Result<Client, Error> {
        let Access { connector, variables, .. } = &*self.access;
        let credential = self.target.login.credential(variables).await?;
        let mut state = locked(&self.state);
        if let Some((_, client)) = state.client.as_ref().filter(|(used, _)| *used == credential) {
            return Ok(client.clone());
        }
        let client = connector.connect(&Cloud::resolve(&self.target.environment, variables)?, &credential)?;
        state.client = Some((credential, client.clone()));
        Ok(client)
    }

    pub async fn send(&self, write: &Write, why: &str, writer: &Writer) -> Result<(), refit_runtime::Error> {
        let answer = writer.elsewhere(async { self.connect().await?.begin(write).await }).await;
        let resource = write.resource();
        let mut state = locked(&self.state);
        if matches!(resource.kind(), Some(Kind::ScaleSet | Kind::RoleAssignment)) {
            state.epoch += 1;
            state.sight.survey = Err(Unknown::NotYet);
        }
        self.hurry.notify_one();
        let progress = match answer? {
            Ok(progress) => progress,
            Err(error) if error.reason() == Reason::AlreadyExists => Progress::Succeeded,
            Err(error) if error.reason() == Reason::Outdated => {
                return Err(refit_runtime::Error::Outdated(error.to_string()));
            }
            Err(error) => Progress::Failed(error),
        };
        let recent = Timestamp::now() - LONGEST_BACKOFF;
        let earlier = state.sight.attempts.get(resource).filter(|it| it.why == why && it.repeat_at > recent);
        let repeats = earlier.map_or(0, |earlier| earlier.repeats.saturating_add(1));
        let attempt = Attempt { why: why.to_owned(), repeats, ..started(write.method(), None) };
        self.record(&mut state, resource, attempt, progress);
        drop(state);
        (self.changed)();
        Ok(())
    }

    fn record_poll(&self, state: &mut State, operation: &Operation, progress: Result<Progress, Error>) {
        let attempt = state.sight.attempts.get(&operation.resource);
        let Some(attempt) = attempt.filter(|it| it.operation.as_ref() == Some(operation)).cloned() else {
            return;
        };
        // A poll that fails says nothing of the operation.
        let progress = progress.unwrap_or_else(|error| {
            tracing::warn!("cannot poll the {} of {}: {error}", operation.method, operation.resource.name());
            let retry_after = error.retry_after().unwrap_or(self.access.busy_interval);
            Progress::Running { operation: operation.clone(), retry_after }
        });
        self.record(state, &operation.resource, attempt, progress);
    }

    fn record(&self, state: &mut State, resource: &ResourceId, mut attempt: Attempt, progress: Progress) {
        let backoff = self.backoff(attempt.repeats.saturating_add(1));
        match progress {
            Progress::Running { operation, retry_after } => {
                attempt.operation = Some(operation);
                state.poll_at.insert(resource.clone(), Instant::now() + retry_after.min(LONGEST_BACKOFF));
            }
            Progress::Succeeded => {
                (attempt.outcome, attempt.repeat_at) = (Outcome::Succeeded, Timestamp::now() + backoff);
            }
            Progress::Failed(error) => {
                tracing::warn!("the {} of {} failed: {error}", attempt.method, resource.name());
                let asked = error.retry_after().unwrap_or_default().min(Duration::from_hours(1));
                attempt.repeat_at = Timestamp::now() + backoff.max(asked);
                attempt.outcome = Outcome::Failed(reader::steady(&error));
            }
        }
        state.attempts().insert(resource.clone(), attempt);
    }

    fn backoff(&self, failures: u32) -> Duration {
        self.access.busy_interval.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_BACKOFF)
    }
}

impl State {
    /// Follows the stored operations that CAPZ or an earlier Refit began.
    fn adopt(&mut self) {
        let considered = std::mem::replace(&mut self.sight.considered, self.wish.stored.as_slice().into());
        for operation in self.wish.stored.clone().into_iter().filter(|it| !considered.contains(it)) {
            let known = self.sight.attempts.get(&operation.resource);
            if known
                .is_none_or(|it| it.outcome != Outcome::Running && it.operation.as_ref() != Some(&operation))
            {
                self.attempts()
                    .insert(operation.resource.clone(), started(operation.method, Some(operation)));
            }
        }
    }

    fn running(&self) -> impl Iterator<Item = &Operation> {
        let running = self.sight.attempts.values().filter(|attempt| attempt.outcome == Outcome::Running);
        running.filter_map(|attempt| attempt.operation.as_ref())
    }

    fn due(&self) -> Vec<Operation> {
        let is_due = |it: &&Operation| self.poll_at.get(&it.resource).is_none_or(|at| *at <= Instant::now());
        self.running().filter(is_due).cloned().collect()
    }

    /// Drops the attempts on members that neither Azure nor Kubernetes still names.
    fn forget_all_but(&mut self, survey: &Survey) {
        let Self { wish, sight, poll_at, .. } = self;
        Arc::make_mut(&mut sight.attempts).retain(|id, _| {
            *id == wish.target.set
                || wish.role.as_ref() == Some(id)
                || wish.expected.contains(id)
                || survey.member(id).is_some()
        });
        poll_at.retain(|id, _| sight.attempts.contains_key(id));
    }

    fn attempts(&mut self) -> &mut BTreeMap<ResourceId, Attempt> {
        Arc::make_mut(&mut self.sight.attempts)
    }
}

fn started(method: Method, operation: Option<Operation>) -> Attempt {
    let (why, repeat_at) = (String::new(), Timestamp::UNIX_EPOCH);
    Attempt { method, why, operation, outcome: Outcome::Running, repeat_at, repeats: 0 }
}
