//! Follows one kind by watch, so that a benchmark's clock stops on time and no polling loads the server.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Resource};
use refit_sandbox::events;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// For a debug build on a busy machine.
pub const PATIENCE: Duration = Duration::from_mins(30);

pub struct Witness<T> {
    tally: watch::Receiver<T>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Default + Send + Sync + 'static> Witness<T> {
    /// Shows `note` each object as it is now, and then, after this returns, each change but deletions.
    pub async fn start<K>(api: Api<K>, note: impl Fn(&mut T, &K) + Send + 'static) -> Self
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let (mut events, (sender, tally)) = (events(api, Config::default()), watch::channel(T::default()));
        while let Some(event) = events.next().await {
            match event {
                Event::InitApply(object) => sender.send_modify(|tally| note(tally, &object)),
                Event::InitDone => break,
                _ => {}
            }
        }
        let task = tokio::spawn(async move {
            while let Some(event) = events.next().await {
                if let Event::Apply(object) | Event::InitApply(object) = event {
                    sender.send_modify(|tally| note(tally, &object));
                }
            }
        });
        Self { tally, _task: AbortOnDropHandle::new(task) }
    }

    pub async fn until(&self, what: &str, holds: impl FnMut(&T) -> bool) -> Result<()> {
        let mut tally = self.tally.clone();
        let held = tokio::time::timeout(PATIENCE, tally.wait_for(holds)).await;
        held.with_context(|| format!("waited {PATIENCE:?} until {what}"))??;
        Ok(())
    }

    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&self.tally.borrow())
    }
}
