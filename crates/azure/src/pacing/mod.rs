//! Keeps requests inside Azure's token buckets, so that they wait here instead of being refused there.

mod bucket;
mod limits;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use reqwest::header::HeaderMap;
use tokio::time::Instant;

use self::bucket::Level;
use self::limits::Limit;
pub(crate) use self::limits::Target;
use crate::{Error, Kind, Method, ResourceId};

/// A request sits out a `Retry-After` this long. A longer one fails it, which frees its worker.
const PATIENCE: Duration = Duration::from_secs(5);
const SWEEP_EVERY: Duration = Duration::from_mins(1);

/// Everything that decides which buckets a request draws on.
#[derive(Clone, Copy)]
pub(crate) struct Demand<'a> {
    pub principal: &'a str,
    pub method: Method,
    pub target: Target,
    /// The resource, or the parent of a listing.
    pub about: &'a ResourceId,
}

/// Whose bucket it is. A request passes them in this order, narrowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Scope {
    Resource,
    Provider,
    Principal,
    AllPrincipals,
}

#[derive(Debug)]
struct Bucket {
    scope: Scope,
    policy: &'static str,
    /// Tokio's lock is fair, so requests are served in the order they came.
    line: tokio::sync::Mutex<()>,
    level: Mutex<Level>,
}

impl Bucket {
    fn level(&self) -> MutexGuard<'_, Level> {
        self.level.lock()
    }

    /// What a reply says is left in it.
    fn remaining(&self, headers: &HeaderMap) -> Option<u32> {
        let values = |name: String| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        let arm = |infix| {
            values(format!("x-ms-ratelimit-remaining-subscription-{infix}{}", self.policy))
                .next()?
                .parse()
                .ok()
        };
        // Policies are told apart by suffix, since not all of their names are published.
        let compute = |suffix| {
            values("x-ms-ratelimit-remaining-resource".to_owned())
                .flat_map(|value| value.split(','))
                .filter_map(|entry| entry.split_once(';'))
                .filter(|(policy, _)| policy.ends_with(suffix))
                .filter_map(|(_, remaining)| remaining.trim().parse().ok())
                .min()
        };
        match self.scope {
            Scope::Resource => compute("Resource"),
            Scope::Provider => compute("SubscriptionMaximum"),
            Scope::Principal => arm(""),
            Scope::AllPrincipals => arm("global-"),
        }
    }
}

pub(crate) struct Pacer {
    /// Unpaced requests still honour `Retry-After`.
    paced: bool,
    state: Mutex<State>,
}

struct State {
    buckets: HashMap<(Scope, &'static str, String), Arc<Bucket>>,
    writers: HashMap<ResourceId, Weak<tokio::sync::Mutex<()>>>,
    swept_at: Instant,
}

/// Leave to send one request. Keep it until the reply.
#[derive(Debug)]
pub(crate) struct Ticket(Vec<Arc<Bucket>>);

impl Pacer {
    pub fn new(paced: bool) -> Self {
        let state = State { buckets: HashMap::new(), writers: HashMap::new(), swept_at: Instant::now() };
        Self { paced, state: Mutex::new(state) }
    }

    /// Waits until every bucket has a token, then takes them all at once. Giving up costs none.
    pub async fn admit(&self, demand: Demand<'_>) -> Result<Ticket, Error> {
        let buckets = self.buckets(demand);
        // Its place at the head of a narrow line is kept while it waits in a wider one.
        let mut places = Vec::new();
        for (position, bucket) in buckets.iter().enumerate() {
            places.push(bucket.line.lock().await);
            while let Some(wait) = self.wait_for(&buckets[..=position])? {
                tokio::time::sleep(wait).await;
            }
        }
        for bucket in &buckets {
            bucket.level().take(Instant::now());
        }
        drop(places);
        Ok(Ticket(buckets))
    }

    fn wait_for(&self, buckets: &[Arc<Bucket>]) -> Result<Option<Duration>, Error> {
        let now = Instant::now();
        let paused = buckets.iter().map(|bucket| bucket.level().until_resumed(now)).max().unwrap_or_default();
        if paused > PATIENCE {
            return Err(Error::Throttled { retry_after: paused });
        }
        let refills = buckets.iter().filter(|_| self.paced).map(|bucket| bucket.level().until_token(now));
        Ok(refills.chain([paused]).max().filter(|wait| !wait.is_zero()))
    }

    /// Makes writers of one resource take turns, since a second operation can displace the first.
    pub async fn turn_to_write(&self, id: &ResourceId) -> tokio::sync::OwnedMutexGuard<()> {
        let lock = {
            let mut state = self.state();
            let slot = state.writers.entry(owner(id)).or_default();
            let lock = slot.upgrade().unwrap_or_default();
            *slot = Arc::downgrade(&lock);
            lock
        };
        lock.lock_owned().await
    }

    fn buckets(&self, demand: Demand<'_>) -> Vec<Arc<Bucket>> {
        let Demand { principal, method, target, about } = demand;
        let subscription = about.subscription();
        let mut state = self.state();
        let mut buckets = Vec::new();
        let mut draw_on = |scope, policy, limit: Option<Limit>, whose: &str| {
            let Some(limit) = limit else { return };
            let bucket = state.buckets.entry((scope, policy, whose.to_lowercase())).or_insert_with(|| {
                let level = Mutex::new(Level::full(limit, Instant::now()));
                Arc::new(Bucket { scope, policy, line: tokio::sync::Mutex::default(), level })
            });
            buckets.push(bucket.clone());
        };
        if let Some(policy) = limits::provider(method, target) {
            draw_on(Scope::Resource, policy.name, policy.each, owner(about).as_str());
            draw_on(Scope::Provider, policy.name, Some(policy.all), subscription);
        }
        let policy = limits::front_door(method);
        draw_on(Scope::Principal, policy.name, policy.each, &format!("{subscription}/{principal}"));
        draw_on(Scope::AllPrincipals, policy.name, Some(policy.all), subscription);
        buckets
    }

    /// Also forgets, now and then, what no longer needs remembering.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let now = Instant::now();
        if now.duration_since(state.swept_at) >= SWEEP_EVERY {
            state
                .buckets
                .retain(|_, bucket| Arc::strong_count(bucket) > 1 || !bucket.level().is_at_rest(now));
            state.writers.retain(|_, lock| lock.strong_count() > 0);
            state.swept_at = now;
        }
        state
    }
}

/// Compute counts and orders the requests for an extension as those of its VM.
fn owner(id: &ResourceId) -> ResourceId {
    match id.parent() {
        Some(vm) if id.kind() == Some(Kind::VmExtension) => vm,
        _ => id.clone(),
    }
}

impl Ticket {
    /// Learns from a reply's headers what others have spent.
    pub fn answered(&self, headers: &HeaderMap) {
        for bucket in &self.0 {
            if let Some(remaining) = bucket.remaining(headers) {
                bucket.level().lower_to(remaining, Instant::now());
            }
        }
    }

    /// Pauses the buckets that the reply shows empty. If it shows none, the refusal's author is blamed.
    pub fn throttled(&self, headers: &HeaderMap, by_arm: bool, retry_after: Duration) {
        let mut empty: Vec<_> = self.0.iter().filter(|bucket| bucket.remaining(headers) == Some(0)).collect();
        if empty.is_empty() {
            let author = |bucket: &&Arc<Bucket>| match bucket.scope {
                Scope::Provider => !by_arm,
                scope => scope == Scope::Principal,
            };
            empty.extend(self.0.iter().find(author));
        }
        for bucket in empty {
            bucket.level().pause(retry_after, Instant::now());
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        for bucket in &self.0 {
            bucket.level().settle(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests;
