//! Leader election by Lease.
//!
//! A leader may write until a deadline on its own monotonic clock, two thirds
//! of the Lease's duration after it last *asked* to renew. A rival waits the
//! whole duration on its own clock. So no two clocks are ever compared, and a
//! leader that is cut off has stopped before another starts. A suspend, which
//! stops that clock, ends the term at once.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::clock::{self, Epoch};
use crate::{Error, Metrics, describe};

const LEASE_SECONDS: u16 = 15;

/// Tells whether this replica may write.
#[derive(Clone, Debug)]
pub struct Leadership {
    /// `None` without a rival.
    term: Option<watch::Receiver<Option<Term>>>,
    /// When the plan that is being performed was made.
    planned_in: Option<Epoch>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Term {
    end: Instant,
    /// A suspend stops the monotonic clock, so `end` holds only within this.
    epoch: Epoch,
}

impl Term {
    pub fn until(end: Instant) -> Self {
        Self { end, epoch: Epoch::current() }
    }

    fn is_over(self) -> bool {
        Instant::now() >= self.end || self.epoch.is_over()
    }
}

impl Leadership {
    /// For a replica that has no rival.
    pub fn unopposed() -> Self {
        Self { term: None, planned_in: None }
    }

    pub(crate) fn channel() -> (watch::Sender<Option<Term>>, Self) {
        let (term, receiver) = watch::channel(None);
        (term, Self { term: Some(receiver), planned_in: None })
    }

    /// Ends with `epoch`, so that no later term carries out a plan from before a suspend.
    pub(crate) fn within(&self, epoch: Epoch) -> Self {
        Self { planned_in: Some(epoch), ..self.clone() }
    }

    pub fn is_held(&self) -> bool {
        self.current_term().is_some()
    }

    fn current_term(&self) -> Option<Term> {
        let term = match &self.term {
            Some(term) => (*term.borrow())?,
            None => Term::until(Instant::now() + Duration::from_secs(LEASE_SECONDS.into())),
        };
        (!term.is_over() && self.planned_in.is_none_or(|epoch| epoch == term.epoch)).then_some(term)
    }

    /// Returns after the next renewal or loss.
    pub async fn changed(&mut self) {
        if let Some(term) = &mut self.term
            && term.changed().await.is_ok()
        {
            return;
        }
        std::future::pending::<()>().await;
    }

    /// Starts `write` only as the leader, and abandons it when the term runs out.
    pub async fn during_term<T>(&self, write: impl Future<Output = T>) -> Result<T, Error> {
        let mut write = std::pin::pin!(write);
        while let Some(term) = self.current_term() {
            tokio::select! {
                biased;
                () = term.epoch.over() => {}
                () = tokio::time::sleep_until(term.end) => {}
                written = &mut write => return Ok(written),
            }
        }
        Err(Error::NotLeader)
    }
}

/// One replica's bid for a Lease.
pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    seconds: u16,
    annotations: BTreeMap<String, String>,
    term: watch::Sender<Option<Term>>,
    leadership: Leadership,
    /// The Lease as last read or written, and when it was first seen that way.
    last: Option<(Lease, Instant)>,
}

impl Election {
    /// `who` starts the identity, and a random number makes it unique.
    pub fn new(client: &Client, namespace: &str, name: &str, who: &str) -> Self {
        let (term, leadership) = Leadership::channel();
        Self {
            leases: Api::namespaced(client.clone(), namespace),
            name: name.to_owned(),
            identity: format!("{who}_{:016x}", RandomState::new().hash_one(who)),
            seconds: LEASE_SECONDS,
            annotations: BTreeMap::new(),
            term,
            leadership,
            last: None,
        }
    }

    pub fn lasting(self, seconds: u16) -> Self {
        Self { seconds, ..self }
    }

    /// Tells whoever reads the Lease what it is for.
    pub fn annotated(self, annotations: BTreeMap<String, String>) -> Self {
        Self { annotations, ..self }
    }

    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// Bids and renews until `shutdown`, then hands the Lease back.
    pub async fn run(mut self, metrics: Metrics, shutdown: CancellationToken) {
        let duration = Duration::from_secs(self.seconds.into());
        let (mut leading, mut last_failure) = (false, None);
        while !shutdown.is_cancelled() {
            let next = Term::until(Instant::now() + duration * 2 / 3);
            // Another replica may have led since a term ran out, so the queues must see it end.
            self.term.send_if_modified(|term| term.take_if(|term| term.is_over()).is_some());
            let failure = match timeout(duration / 3, self.bid()).await {
                Ok(Ok(won)) => {
                    self.term.send_replace(won.then_some(next));
                    None
                }
                Ok(Err(error)) => Some(describe(&error)),
                Err(_) => Some("the API server did not answer".to_owned()),
            };
            if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!(lease = self.name, "cannot take or renew the Lease: {failure}");
            }
            if leading != self.leadership.is_held() {
                leading = !leading;
                metrics.set_leading(&self.name, leading);
                tracing::info!(
                    lease = self.name,
                    identity = self.identity,
                    "{}",
                    if leading { "leading" } else { "no longer leading" }
                );
            }
            let pause = match (leading, &failure) {
                (true, None) => duration / 5,
                (false, None) => duration / 15,
                // An API server that restarts is back in seconds, and nothing is written until this is renewed.
                (_, Some(_)) => duration / 30,
            };
            last_failure = failure;
            let _ = timeout(pause, shutdown.cancelled()).await;
        }
        self.term.send_replace(None);
        let _ = timeout(duration / 5, self.release()).await;
    }

    /// Returns whether this replica now holds the Lease.
    async fn bid(&mut self) -> Result<bool, kube::Error> {
        if self.own_lease().is_none() {
            let read = self.leases.get_opt(&self.name).await?;
            match (read, &self.last) {
                (Some(lease), Some((last, _))) if lease.spec == last.spec => {
                    self.last = self.last.take().map(|(_, since)| (lease, since));
                }
                (Some(lease), _) => self.last = Some((lease, Instant::now())),
                // Its holder may still be writing, so a deleted Lease has to run out too.
                (None, _) => {
                    if let Some((lease, _)) = &mut self.last {
                        lease.metadata = ObjectMeta::default();
                    }
                }
            }
        }
        let taken = self.last.as_ref().is_some_and(|(lease, since)| {
            holder(lease).is_some_and(|holder| holder != self.identity)
                && since.elapsed() < duration_of(lease)
        });
        if taken {
            return Ok(false);
        }
        // After a failure the Lease may be anyone's, so the next bid reads it first.
        let mut lease = self.last.take().map(|(lease, _)| lease).unwrap_or_default();
        self.claim(&mut lease);
        let written = match lease.metadata.resource_version {
            Some(_) => self.leases.replace(&self.name, &PostParams::default(), &lease).await,
            None => self.leases.create(&PostParams::default(), &lease).await,
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => return Ok(false),
            written => self.last = Some((written?, Instant::now())),
        }
        Ok(true)
    }

    fn claim(&self, lease: &mut Lease) {
        let now = MicroTime(clock::now());
        let renewing = holder(lease) == Some(&self.identity);
        lease.metadata.name = Some(self.name.clone());
        lease.metadata.annotations.get_or_insert_default().extend(self.annotations.clone());
        let spec = lease.spec.get_or_insert_default();
        if !renewing {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(self.seconds.into());
    }

    fn own_lease(&self) -> Option<&Lease> {
        self.last.as_ref().map(|(lease, _)| lease).filter(|lease| holder(lease) == Some(&self.identity))
    }

    async fn release(&self) {
        if let Some(mut lease) = self.own_lease().cloned() {
            lease.spec = lease.spec.map(|spec| LeaseSpec { holder_identity: None, ..spec });
            // If this fails, the Lease runs out by itself.
            let _ = self.leases.replace(&self.name, &PostParams::default(), &lease).await;
        }
    }
}

/// Who seems to hold a Lease at [`clock::now`]. Its holder's time may differ, so this informs but never excludes.
pub fn live_holder(lease: &Lease, now: Timestamp) -> Option<&str> {
    let renewed = lease.spec.as_ref()?.renew_time.as_ref()?.0;
    holder(lease).filter(|_| {
        renewed.duration_until(now) < SignedDuration::try_from(duration_of(lease)).unwrap_or_default()
    })
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn duration_of(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
    Duration::from_secs(seconds.unwrap_or(LEASE_SECONDS.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_write_ends_with_the_term_unless_it_is_renewed() {
        let (term, leadership) = Leadership::channel();
        let write = || leadership.during_term(tokio::time::sleep(2 * SECOND));
        assert_eq!(write().await, Err(Error::NotLeader));

        term.send_replace(Some(Term::until(Instant::now() + SECOND)));
        assert_eq!(write().await, Err(Error::NotLeader));

        term.send_replace(Some(Term::until(Instant::now() + SECOND)));
        let renew = async {
            tokio::time::sleep(SECOND / 2).await;
            term.send_replace(Some(Term::until(Instant::now() + 10 * SECOND)));
        };
        assert_eq!(tokio::join!(write(), renew).0, Ok(()));
    }
}
