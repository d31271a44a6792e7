//! Fills an index from the API server.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use kube::api::ListParams;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::wire::Wire;
use super::{Change, Index, Table, Unknown, View, revision};
use crate::client::WATCH_SECONDS;
use crate::clock::Epoch;
use crate::{Metrics, describe, task};

/// A page is held whole, so its size sets peak memory.
const PAGE_SIZE: u32 = 100;

/// An outage ends soon and someone is waiting; a missing CRD or right may never come.
const OUTAGE_RETRY: Duration = Duration::from_secs(3);
const REFUSAL_RETRY: Duration = Duration::from_secs(30);

/// A control plane's upgrade takes the API server away for seconds, and waits for Refit afterwards.
const RESTART: Duration = Duration::from_secs(30);
const RESTART_RETRY: Duration = Duration::from_millis(400);

/// Longer than any restart of an API server. From then on an outage is treated like a refusal.
const LONG_OUTAGE: Duration = Duration::from_mins(3);

/// An API server that has just started refuses everyone until it has read its roles.
const WARM_UP: Duration = Duration::from_secs(10);

/// Spares a new list when work comes in bursts, such as one machine after another.
const LINGER: Duration = Duration::from_secs(15);

/// A watch that lasted this long was healthy, and the backoff starts over.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);

/// Any that came before count as time with a fresh view.
const REMEMBERED_OUTAGES: usize = 32;

/// The server keeps only recent history, so it ends a quiet watch like this now and then.
const GONE: u16 = 410;

/// Also the answer to a watch while the server fills its cache, as for a CRD that was just installed.
const TOO_MANY_REQUESTS: u16 = 429;

impl<T: View> Index<T> {
    /// Lists once, for a caller that needs no watch.
    pub async fn list(&self) -> Result<Table<T>, kube::Error> {
        self.0.versions.discover(self.client()).await?;
        let mut table = Table::default();
        let mut page = ListParams::default().limit(PAGE_SIZE);
        page.label_selector.clone_from(&self.0.scope.labels);
        page.field_selector.clone_from(&self.0.scope.fields);
        loop {
            let list = self.api().list(&page).await?;
            for object in list.items {
                object.store_in(&mut table);
            }
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(table);
            }
        }
    }

    /// Empty for a kind that the cluster does not serve.
    pub async fn list_if_served(&self) -> Result<Table<T>, kube::Error> {
        match self.list().await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Table::default()),
            listed => listed,
        }
    }

    /// Keeps the table current until dropped.
    pub async fn watch(self, metrics: Metrics) -> Infallible {
        // Boxed, so that a watch which is never started takes no room.
        task::apart(async move { self.follow_server(&metrics).await }.boxed()).await
    }

    async fn follow_server(&self, metrics: &Metrics) -> Infallible {
        let mut config = watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
        config.label_selector.clone_from(&self.0.scope.labels);
        config.field_selector.clone_from(&self.0.scope.fields);
        let open = async || {
            self.0.versions.discover(self.client()).await.map_err(watcher::Error::InitialListFailed)?;
            Ok::<_, watcher::Error>(watcher::watcher(self.api(), config.clone()))
        };
        let _unwatched = Unwatched(self);
        self.follow(|| open().try_flatten_stream().boxed(), metrics).await
    }

    /// Like [`Index::watch`], but holds no table and no connection while `wanted` is false.
    pub async fn watch_while(self, mut wanted: watch::Receiver<bool>, metrics: Metrics) -> Infallible {
        while wanted.wait_for(|wanted| *wanted).await.is_ok() {
            let unwanted = async {
                while wanted.wait_for(|wanted| !*wanted).await.is_ok()
                    && timeout(LINGER, wanted.wait_for(|wanted| *wanted))
                        .await
                        .is_ok_and(|again| again.is_ok())
                {}
            };
            tokio::select! {
                never = self.clone().watch(metrics.clone()) => match never {},
                () = unwanted => {}
            }
        }
        std::future::pending().await
    }

    fn api(&self) -> Api<Wire<T>> {
        match &self.0.scope.namespace {
            Some(namespace) => Api::namespaced_with(self.client().clone(), namespace, self.resource()),
            None => Api::all_with(self.client().clone(), self.resource()),
        }
    }

    /// kube's watcher recovers from an error without saying so. Starting a new
    /// one costs a list, whose end is the proof that the table is fresh again.
    pub(super) async fn follow<S>(&self, open: impl Fn() -> S, metrics: &Metrics) -> Infallible
    where
        S: Stream<Item = watcher::Result<Event<Wire<T>>>>,
    {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(REFUSAL_RETRY)
            .without_max_times();
        let (mut delays, mut failing_since) = (backoff.build(), Instant::now());
        let mut outage = None;
        let mut epoch = Epoch::current();
        loop {
            let opened = Instant::now();
            let error = tokio::select! {
                biased;
                () = epoch.over() => {
                    epoch = Epoch::current();
                    (delays, failing_since) = (backoff.build(), Instant::now());
                    self.go_stale(Unknown::NotYet);
                    continue;
                }
                error = self.consume(open(), epoch) => error,
            };
            if self.snapshot().is_ok() && opened.elapsed() >= HEALTHY_AFTER {
                (delays, failing_since) = (backoff.build(), Instant::now());
            }
            let has_expired = self.snapshot().is_ok() && watch_status(&error) == Some(GONE);
            let is_warming_up = watch_status(&error) == Some(TOO_MANY_REQUESTS)
                && failing_since.elapsed() < RESTART
                && self.snapshot().is_ok();
            if has_expired || is_warming_up {
                let longest = if is_warming_up { RESTART_RETRY } else { OUTAGE_RETRY };
                self.go_stale(Unknown::NotYet);
                tokio::time::sleep(delays.next().unwrap_or(longest).min(longest)).await;
                continue;
            }
            let (mut reason, mut longest) = explain(&error, &self.resource().plural);
            if longest == OUTAGE_RETRY {
                outage = Some((reason.clone(), Instant::now()));
            } else if let Some((still, _)) = outage.as_ref().filter(|(_, seen)| seen.elapsed() < WARM_UP) {
                (reason, longest) = (still.clone(), OUTAGE_RETRY);
            }
            let absent = matches!(reason, Unknown::Absent(_));
            if !absent {
                metrics.watch_failed(&self.resource().kind);
            }
            match self.go_stale(reason.clone()) {
                true if absent => tracing::info!("{reason}"),
                true => tracing::warn!("{reason}"),
                false => {}
            }
            let longest = match failing_since.elapsed() {
                lasted if lasted < RESTART && longest == OUTAGE_RETRY => RESTART_RETRY,
                lasted if lasted < LONG_OUTAGE => longest,
                _ => REFUSAL_RETRY,
            };
            tokio::time::sleep(delays.next().unwrap_or(longest).min(longest)).await;
        }
    }

    async fn consume(
        &self,
        events: impl Stream<Item = watcher::Result<Event<Wire<T>>>>,
        epoch: Epoch,
    ) -> watcher::Error {
        let mut events = pin!(events);
        let mut listing = Table::default();
        let mut listed_revision = 0;
        loop {
            match events.next().await {
                Some(Ok(Event::Init)) => listing = Table::default(),
                Some(Ok(Event::InitApply(object))) => {
                    listed_revision = listed_revision.max(revision_of(&object));
                    object.store_in(&mut listing);
                }
                Some(Ok(Event::InitDone)) => {
                    self.0.state.send_modify(|state| {
                        state.table = Ok(Arc::new(std::mem::take(&mut listing)));
                        state.revision = listed_revision;
                        match state.stale_since.take() {
                            Some(since) if state.epoch == epoch => {
                                if state.outages.len() == REMEMBERED_OUTAGES {
                                    state.outages.pop_front();
                                }
                                state.outages.push_back(since..Instant::now());
                            }
                            _ => {
                                state.outages.clear();
                                state.watched_since = Instant::now();
                            }
                        }
                        state.epoch = epoch;
                    });
                    self.tell(&Change::Everything);
                }
                Some(Ok(Event::Apply(object))) => self.record(object, false),
                Some(Ok(Event::Delete(object))) => self.record(object, true),
                Some(Err(error)) => return error,
                None => return std::future::pending().await,
            }
        }
    }

    fn record(&self, object: Wire<T>, deleted: bool) {
        let (mut old, mut new, mut is_repeat) = (None, None, false);
        self.0.state.send_modify(|state| {
            state.revision = state.revision.max(revision_of(&object));
            if let Ok(table) = &mut state.table {
                is_repeat = !deleted && object.is_unreadable_as_in(table);
                if is_repeat {
                    return;
                }
                let table = Arc::make_mut(table);
                let key = object.key.clone();
                old = if deleted { table.remove(&key) } else { object.store_in(table) };
                new = table.shared(&key);
            }
        });
        match (old.as_deref(), new.as_deref()) {
            (Some(old), Some(new)) if old.id.uid == new.id.uid && old.view == new.view => {}
            (None, None) if is_repeat => {}
            (None, None) => self.tell(&Change::Everything),
            (old, new) => self.tell(&Change::Object { old, new }),
        }
    }

    /// Returns whether that is news.
    fn go_stale(&self, reason: Unknown) -> bool {
        let news = self.0.state.send_if_modified(|state| {
            let news = state.table.as_ref().err() != Some(&reason);
            if state.table.is_ok() {
                state.stale_since = Some(Instant::now());
            }
            state.table = Err(reason);
            news
        });
        if news {
            self.tell(&Change::Everything);
        }
        news
    }
}

/// A table that no watch keeps current must not be read, nor waited for.
struct Unwatched<'a, T: View>(&'a Index<T>);

impl<T: View> Drop for Unwatched<'_, T> {
    fn drop(&mut self) {
        self.0.go_stale(Unknown::NotYet);
    }
}

fn revision_of<T>(object: &Wire<T>) -> u64 {
    object.resource_version().map_or(0, |version| revision(&version))
}

/// The code with which the server refused or ended a watch.
fn watch_status(error: &watcher::Error) -> Option<u16> {
    match error {
        watcher::Error::WatchError(status) | watcher::Error::WatchStartFailed(kube::Error::Api(status)) => {
            Some(status.code)
        }
        _ => None,
    }
}

/// What readers are told, and the longest wait that suits it.
fn explain(error: &watcher::Error, plural: &str) -> (Unknown, Duration) {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    let (cause, longest) = match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => match error {
            kube::Error::Api(status) if status.code == 404 => {
                return (Unknown::Absent(plural.to_owned()), REFUSAL_RETRY);
            }
            kube::Error::Api(status) if status.code == 403 => (describe(error), REFUSAL_RETRY),
            _ => (describe(error), OUTAGE_RETRY),
        },
        WatchError(status) => (status.message.clone(), OUTAGE_RETRY),
        NoResourceVersion => (error.to_string(), REFUSAL_RETRY),
    };
    (Unknown::Failed(format!("cannot watch {plural}: {cause}")), longest)
}
