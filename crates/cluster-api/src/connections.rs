//! One client for each workload cluster, from its `<cluster>-kubeconfig` Secret.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use refit_runtime::{Index, Key, Metrics, Scope, Table, Unknown, View, describe};
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::kubeconfig::Credentials;

/// What a family keeps for one workload cluster.
pub trait Observer: Send + Sync + 'static {
    /// Runs its watches. It is dropped when the cluster goes or its credentials change.
    fn watch(self: Arc<Self>, metrics: Metrics) -> BoxFuture<'static, Infallible>;
}

/// The workload clusters that a family wants, each by the key of its Cluster.
pub struct Connections<T> {
    management: Client,
    wanted: watch::Sender<BTreeSet<Key>>,
    states: Mutex<BTreeMap<Key, Result<Arc<T>, Unknown>>>,
}

impl<T: Observer> Connections<T> {
    pub fn new(management: &Client) -> Arc<Self> {
        Arc::new(Self {
            management: management.clone(),
            wanted: watch::Sender::default(),
            states: Mutex::default(),
        })
    }

    /// Connects to these clusters, and to no other.
    pub fn want(&self, clusters: BTreeSet<Key>) {
        self.wanted.send_if_modified(|wanted| {
            let changed = *wanted != clusters;
            *wanted = clusters;
            changed
        });
    }

    /// An observer says only that the kubeconfig is usable. Its own indexes say whether the cluster answers.
    pub fn get(&self, cluster: &Key) -> Result<Arc<T>, Unknown> {
        self.states().get(cluster).cloned().unwrap_or(Err(Unknown::NotYet))
    }

    /// Gives each cluster a task, so that none waits for another.
    ///
    /// `open` makes an observer and adds its listeners. `changed` is told when [`Self::get`] has a new answer.
    pub async fn run(
        self: Arc<Self>,
        open: impl Fn(&Key, Client) -> Arc<T> + Send + Sync + 'static,
        changed: impl Fn(&Key) + Send + Sync + 'static,
        metrics: Metrics,
    ) -> Infallible {
        let mut wanted = self.wanted.subscribe();
        let keeper =
            Arc::new(Keeper { all: self, open: Box::new(open), changed: Box::new(changed), metrics });
        let mut tasks: BTreeMap<Key, AbortOnDropHandle<Infallible>> = BTreeMap::new();
        loop {
            let clusters = wanted.borrow_and_update().clone();
            tasks.retain(|cluster, _| clusters.contains(cluster));
            keeper.all.states().retain(|cluster, _| clusters.contains(cluster));
            for cluster in clusters {
                tasks.entry(cluster.clone()).or_insert_with(|| {
                    let span = tracing::info_span!("workload", %cluster);
                    AbortOnDropHandle::new(tokio::spawn(Arc::clone(&keeper).keep(cluster).instrument(span)))
                });
            }
            // `keeper` holds the sender, so this cannot fail.
            let _ = wanted.changed().await;
        }
    }

    fn states(&self) -> MutexGuard<'_, BTreeMap<Key, Result<Arc<T>, Unknown>>> {
        self.states.lock()
    }
}

type Opener<T> = Box<dyn Fn(&Key, Client) -> Arc<T> + Send + Sync>;

struct Keeper<T> {
    all: Arc<Connections<T>>,
    open: Opener<T>,
    changed: Box<dyn Fn(&Key) + Send + Sync>,
    metrics: Metrics,
}

impl<T: Observer> Keeper<T> {
    async fn keep(self: Arc<Self>, cluster: Key) -> Infallible {
        let secrets = secret_of(&self.all.management, &cluster);
        let edited = Arc::new(Notify::new());
        let notify = Arc::clone(&edited);
        secrets.on_change(move |_| notify.notify_one());

        let follow = async {
            let (mut in_use, mut watching) = (None, None);
            loop {
                edited.notified().await;
                let credentials = match secrets.snapshot() {
                    Ok(table) => credentials_in(&table),
                    // Trouble with the management cluster is no reason to give up a good connection.
                    Err(_) if watching.is_some() => continue,
                    Err(reason) => Err(reason.to_string()),
                };
                if in_use.replace(credentials.clone()).as_ref() == Some(&credentials) {
                    continue;
                }
                let observer = client(&cluster, credentials, &self.metrics)
                    .await
                    .map(|client| (self.open)(&cluster, client));
                watching = observer.as_ref().ok().map(|observer| {
                    let watch = Arc::clone(observer).watch(self.metrics.clone());
                    AbortOnDropHandle::new(tokio::spawn(watch.in_current_span()))
                });
                self.all.states().insert(cluster.clone(), observer.map_err(Unknown::Failed));
                (self.changed)(&cluster);
            }
        };
        tokio::select! {
            never = follow => never,
            never = secrets.clone().watch(self.metrics.clone()) => never,
        }
    }
}

/// A client for a command, which does not follow the Secret.
pub async fn connect_once(management: &Client, cluster: &Key) -> Result<Client, String> {
    let table = secret_of(management, cluster).list().await.map_err(|error| describe(&error));
    client(cluster, table.and_then(|table| credentials_in(&table)), &Metrics::default()).await
}

/// Selected by name, so that no other Secret is ever sent to Refit.
fn secret_of(management: &Client, cluster: &Key) -> Index<KubeconfigSecret> {
    let fields = Some(format!("metadata.name={}-kubeconfig", cluster.name));
    Index::of::<Secret>(management, Scope { fields, ..Scope::namespace(&cluster.namespace) })
}

fn credentials_in(secrets: &Table<KubeconfigSecret>) -> Result<Credentials, String> {
    secrets.iter().next().ok_or("it does not exist")?.view.0.clone()
}

async fn client(
    cluster: &Key,
    credentials: Result<Credentials, String>,
    metrics: &Metrics,
) -> Result<Client, String> {
    let client = async { credentials?.client(metrics).await }.await;
    client.map_err(|cause| format!("cannot use the Secret {cluster}-kubeconfig: {cause}"))
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
struct KubeconfigSecret(Result<Credentials, String>);

impl View for KubeconfigSecret {}

#[derive(Deserialize)]
struct Wire {
    data: Option<Data>,
}

#[derive(Deserialize)]
struct Data {
    value: Option<ByteString>,
}

impl From<Wire> for KubeconfigSecret {
    fn from(Wire { data }: Wire) -> Self {
        let value = data.and_then(|data| data.value).ok_or_else(|| "it has no key `value`".to_owned());
        Self(value.and_then(|text| Credentials::parse(&text.0)))
    }
}
