//! What a poller knows, and how each answer from Azure changes that. It has no client and no clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use refit_azure::model::ProvisioningState;
use refit_azure::{Error, Kind, Method, Operation, Progress, Reason, ResourceId, Write};
use refit_runtime::{Unknown, backoff};

use super::cache::{Attempt, Outcome, ScaleSetCache, Survey};
use super::{PollSpec, reader};

const LONGEST_BACKOFF: Duration = Duration::from_mins(5);

pub struct Ledger {
    pub cache: ScaleSetCache,
    poll_spec: PollSpec,
    /// Between surveys while something is under way.
    interval: Duration,
    /// Counts the writes that outdate a survey, even one that is under way.
    epoch: u64,
    poll_at: BTreeMap<ResourceId, Timestamp>,
    last: Option<Arc<Survey>>,
}

/// Polls first and surveys after, so that an ending is never seen without its result.
pub struct Round {
    pub poll_spec: PollSpec,
    pub due: Vec<Operation>,
    /// One answer for each of `due`.
    pub polled: Vec<Result<Progress, Error>>,
    /// When the survey began.
    pub began: Timestamp,
    pub last: Option<Arc<Survey>>,
    epoch: u64,
}

impl Ledger {
    pub fn new(poll_spec: PollSpec, interval: Duration) -> Self {
        let cache =
            ScaleSetCache { target: Some(Arc::new(poll_spec.target.clone())), ..ScaleSetCache::default() };
        let mut ledger = Self { cache, poll_spec, interval, epoch: 0, poll_at: BTreeMap::new(), last: None };
        ledger.adopt();
        ledger
    }

    pub fn poll_spec(&self) -> &PollSpec {
        &self.poll_spec
    }

    /// Returns whether the cache has news.
    pub fn steer(&mut self, poll_spec: PollSpec) -> bool {
        let is_news = self.poll_spec.stored != poll_spec.stored;
        self.poll_spec = poll_spec;
        self.adopt();
        is_news
    }

    pub fn begin_round(&self, now: Timestamp) -> Round {
        let is_due = |it: &&Operation| self.poll_at.get(&it.resource).is_none_or(|at| *at <= now);
        Round {
            poll_spec: self.poll_spec.clone(),
            due: self.running().filter(is_due).cloned().collect(),
            polled: Vec::new(),
            began: now,
            last: self.last.clone(),
            epoch: self.epoch,
        }
    }

    /// Returns whether the cache has news.
    pub fn end_round(&mut self, round: Round, survey: Result<Survey, Error>, now: Timestamp) -> bool {
        let (before, survey) = (self.cache.clone(), survey.map(Arc::new));
        for (operation, progress) in round.due.iter().zip(round.polled) {
            self.record_poll(operation, progress, now);
        }
        if let Ok(survey) = &survey {
            self.forget_all_but(survey);
            self.last = Some(Arc::clone(survey));
        }
        if self.epoch == round.epoch {
            self.cache.survey = survey.map_err(|error| reader::unread("the scale set", &error));
            self.cache.surveyed_at = round.began;
        }
        before.fresh(now).is_err()
            || (&before.survey, &before.attempts) != (&self.cache.survey, &self.cache.attempts)
    }

    /// Whether anything is still under way.
    pub fn is_busy(&self) -> bool {
        self.running().next().is_some() || !self.cache.survey.as_ref().is_ok_and(|it| !it.is_changing())
    }

    /// The outer error says that the Lease ran out. The write may still have gone.
    pub fn record_write(
        &mut self,
        write: &Write,
        why: &str,
        answer: Result<Result<Progress, Error>, refit_runtime::Error>,
        now: Timestamp,
    ) -> Result<(), refit_runtime::Error> {
        let resource = write.resource();
        if matches!(resource.kind(), Some(Kind::ScaleSet | Kind::RoleAssignment)) {
            self.epoch += 1;
            self.cache.survey = Err(Unknown::NotYet);
        }
        let progress = match answer? {
            Ok(progress) => progress,
            Err(error) if error.reason() == Reason::AlreadyExists => Progress::Succeeded,
            Err(error) if error.reason() == Reason::Outdated => {
                return Err(refit_runtime::Error::Outdated(error.to_string()));
            }
            Err(error) => Progress::Failed(error),
        };
        let recent = now - LONGEST_BACKOFF;
        let earlier = self.cache.attempts.get(resource).filter(|it| it.why == why && it.repeat_at > recent);
        let repeats = earlier.map_or(0, |earlier| earlier.repeats.saturating_add(1));
        let attempt = Attempt { why: why.to_owned(), repeats, ..started(write.method(), None) };
        self.record(resource, attempt, progress, now);
        if write.method() == Method::Delete {
            self.note_scale_in(resource);
        }
        Ok(())
    }

    /// Growing again after a sound VM has gone is new work. After a failed one it is a repeat, and must slow down.
    fn note_scale_in(&mut self, vm: &ResourceId) {
        let was_sound = self.last.as_ref().and_then(|survey| survey.member(vm)).is_some_and(|member| {
            member.state == ProvisioningState::Succeeded
                && member.bootstrap != Some(ProvisioningState::Failed)
        });
        let last_write = Arc::make_mut(&mut self.cache.attempts).get_mut(&self.poll_spec.target.set);
        if let Some(attempt) = last_write.filter(|it| was_sound && it.outcome == Outcome::Succeeded) {
            attempt.why.clear();
        }
    }

    fn record_poll(&mut self, operation: &Operation, progress: Result<Progress, Error>, now: Timestamp) {
        let attempt = self.cache.attempts.get(&operation.resource);
        let Some(attempt) = attempt.filter(|it| it.operation.as_ref() == Some(operation)).cloned() else {
            return;
        };
        // A poll that fails says nothing of the operation.
        let progress = progress.unwrap_or_else(|error| {
            tracing::warn!("cannot poll the {} of {}: {error}", operation.method, operation.resource.name());
            let retry_after = error.retry_after().unwrap_or(self.interval);
            Progress::Running { operation: operation.clone(), retry_after }
        });
        self.record(&operation.resource, attempt, progress, now);
    }

    fn record(&mut self, resource: &ResourceId, mut attempt: Attempt, progress: Progress, now: Timestamp) {
        let backoff = backoff(self.interval, attempt.repeats.saturating_add(1), LONGEST_BACKOFF);
        match progress {
            Progress::Running { operation, retry_after } => {
                attempt.operation = Some(operation);
                self.poll_at.insert(resource.clone(), now + retry_after.min(LONGEST_BACKOFF));
            }
            Progress::Succeeded => (attempt.outcome, attempt.repeat_at) = (Outcome::Succeeded, now + backoff),
            Progress::Failed(error) => {
                tracing::warn!("the {} of {} failed: {error}", attempt.method, resource.name());
                let asked = error.retry_after().unwrap_or_default().min(Duration::from_hours(1));
                attempt.repeat_at = now + backoff.max(asked);
                attempt.outcome = Outcome::Failed(error.to_string());
            }
        }
        self.attempts().insert(resource.clone(), attempt);
    }

    /// Follows the stored operations that CAPZ or an earlier Refit began.
    fn adopt(&mut self) {
        let considered =
            std::mem::replace(&mut self.cache.considered, self.poll_spec.stored.as_slice().into());
        for operation in self.poll_spec.stored.clone().into_iter().filter(|it| !considered.contains(it)) {
            let known = self.cache.attempts.get(&operation.resource);
            if known
                .is_none_or(|it| it.outcome != Outcome::Running && it.operation.as_ref() != Some(&operation))
            {
                self.attempts()
                    .insert(operation.resource.clone(), started(operation.method, Some(operation)));
            }
        }
    }

    fn running(&self) -> impl Iterator<Item = &Operation> {
        let running = self.cache.attempts.values().filter(|attempt| attempt.outcome == Outcome::Running);
        running.filter_map(|attempt| attempt.operation.as_ref())
    }

    /// Drops the attempts on members that neither Azure nor Kubernetes still names, and on those of a scale set that
    /// has gone: the next one uses their IDs again.
    fn forget_all_but(&mut self, survey: &Survey) {
        let Self { poll_spec, cache, poll_at, .. } = self;
        Arc::make_mut(&mut cache.attempts).retain(|id, _| {
            *id == poll_spec.target.set
                || poll_spec.role.as_ref() == Some(id)
                || survey.set.is_some() && (poll_spec.expected.contains(id) || survey.member(id).is_some())
        });
        poll_at.retain(|id, _| cache.attempts.contains_key(id));
    }

    fn attempts(&mut self) -> &mut BTreeMap<ResourceId, Attempt> {
        Arc::make_mut(&mut self.cache.attempts)
    }
}

fn started(method: Method, operation: Option<Operation>) -> Attempt {
    let (why, repeat_at) = (String::new(), Timestamp::UNIX_EPOCH);
    Attempt { method, why, operation, outcome: Outcome::Running, repeat_at, repeats: 0 }
}
