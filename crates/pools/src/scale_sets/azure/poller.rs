//! Keeps the cache of one scale set current.

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use refit_azure::{Client, Cloud, Credential, Error, Write};
use refit_runtime::{Writer, backoff, clock};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::cache::ScaleSetCache;
use super::ledger::Ledger;
use super::{Access, PollSpec, Target, reader};

pub struct Poller {
    pub target: Target,
    access: Arc<Access>,
    ledger: Mutex<Ledger>,
    client: Mutex<Option<(Credential, Client)>>,
    hurry: Notify,
    changed: Box<dyn Fn() + Send + Sync>,
}

impl Poller {
    pub fn new(access: Arc<Access>, poll_spec: PollSpec, changed: Box<dyn Fn() + Send + Sync>) -> Self {
        let target = poll_spec.target.clone();
        let ledger = Mutex::new(Ledger::new(poll_spec, access.busy_interval));
        Self { target, access, ledger, client: Mutex::default(), hurry: Notify::new(), changed }
    }

    pub fn cache(&self) -> ScaleSetCache {
        self.ledger.lock().cache.clone()
    }

    pub fn steer(&self, poll_spec: PollSpec) {
        let mut ledger = self.ledger.lock();
        if *ledger.poll_spec() != poll_spec {
            let is_news = ledger.steer(poll_spec);
            drop(ledger);
            self.hurry.notify_one();
            if is_news {
                (self.changed)();
            }
        }
    }

    pub async fn run(self: Arc<Self>) -> Infallible {
        let Access { busy_interval, idle_interval, .. } = *self.access;
        let mut failures = 0;
        loop {
            match self.round().await {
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
                    let pause = backoff(busy_interval, failures, idle_interval);
                    sleep(pause.max(error.retry_after().unwrap_or_default())).await;
                    failures = failures.saturating_add(1);
                }
            }
        }
    }

    /// Returns whether anything is still under way.
    async fn round(&self) -> Result<bool, Error> {
        let mut round = self.ledger.lock().begin_round(clock::now());
        let survey = async {
            let client = self.connect().await?;
            round.polled = join_all(round.due.iter().map(|operation| client.poll(operation))).await;
            round.began = clock::now();
            reader::survey(&client, &round.poll_spec, &self.access.sizes, round.last.as_deref()).await
        }
        .await;

        let failure = survey.as_ref().err().cloned();
        let mut ledger = self.ledger.lock();
        let (is_news, is_busy) = (ledger.end_round(round, survey, clock::now()), ledger.is_busy());
        drop(ledger);
        if is_news {
            (self.changed)();
        }
        failure.map_or(Ok(is_busy), Err)
    }

    async fn connect(&self) -> Result<Client, Error> {
        let Access { connector, variables, .. } = &*self.access;
        let credential = self.target.login.credential(variables).await?;
        let mut kept = self.client.lock();
        if let Some((_, client)) = kept.as_ref().filter(|(used, _)| *used == credential) {
            return Ok(client.clone());
        }
        let client = connector.connect(&Cloud::resolve(&self.target.environment, variables)?, &credential)?;
        *kept = Some((credential, client.clone()));
        Ok(client)
    }

    pub async fn send(&self, write: &Write, why: &str, writer: &Writer) -> Result<(), refit_runtime::Error> {
        let answer = writer.elsewhere(async { self.connect().await?.begin(write).await }).await;
        let outcome = self.ledger.lock().record_write(write, why, answer, clock::now());
        self.hurry.notify_one();
        outcome.inspect(|()| (self.changed)())
    }
}
