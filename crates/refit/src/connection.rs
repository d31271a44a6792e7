//! Reaching the cluster, and saying plainly why that failed.

use std::fmt::{self, Debug, Display};

use anyhow::{Result, anyhow};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use refit_api::{ClusterUpgrade, NodeUpdate, names};
use refit_protocol::Version;
use refit_runtime::client::{Peer, connect_counted};
use refit_runtime::{Metrics, Scope, describe};
use serde::de::DeserializeOwned;

use crate::args::Global;
use crate::kubeconfig::{self, tls_advice};

pub struct Connection {
    pub client: Client,
    /// Those of the whole process. They count the client's requests.
    pub metrics: Metrics,
    /// The context and its server, so that a person can tell which cluster this is.
    pub cluster: String,
    /// Refit's own.
    pub namespace: String,
    /// From `-n`.
    pub asked_namespace: Option<String>,
    /// From `-n`, or else from the context, as kubectl would choose.
    pub chosen_namespace: String,
}

/// No API server took the request.
#[derive(Debug)]
pub struct Unreachable {
    cluster: String,
    pub cause: String,
}

impl Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cluster, cause } = self;
        write!(
            f,
            "cannot reach {cluster}: {cause}; check that it is running and that this is the right --context"
        )
    }
}

impl Connection {
    /// Sends nothing yet.
    pub async fn open(global: &Global) -> Result<Self> {
        let (context, config) = kubeconfig::load(global).await?;
        let url = &config.cluster_url;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let cluster = format!("{context} ({}{port})", url.host().unwrap_or_default());
        let chosen_namespace = global.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let metrics = Metrics::default();
        let client = connect_counted(config, &metrics, Peer::Home).map_err(|error| {
            let cause = describe(&error);
            anyhow!("cannot use the context {context}: {}", tls_advice(&cause).unwrap_or(&cause))
        })?;
        let namespace = global.namespace.clone().unwrap_or_else(|| names::DEFAULT_NAMESPACE.into());
        Ok(Self {
            client,
            metrics,
            cluster,
            namespace,
            asked_namespace: global.namespace.clone(),
            chosen_namespace,
        })
    }

    /// For a command about Cluster API's objects, where `-n` names their namespace and not Refit's.
    pub async fn for_machines(global: &Global) -> Result<Self> {
        let own = std::env::var("REFIT_NAMESPACE").unwrap_or_else(|_| names::DEFAULT_NAMESPACE.into());
        Ok(Self { namespace: own, ..Self::open(global).await? })
    }

    pub async fn server_version(&self) -> Result<Version> {
        let info = self
            .client
            .apiserver_version()
            .await
            .map_err(|e| self.failure("read the API server's version", &e))?;
        info.git_version.parse().map_err(|error| anyhow!("the API server's version {error}"))
    }

    /// Who runs this command. A login such as `kubernetes-admin` is often shared, so the local account is named too.
    pub async fn requester(&self) -> String {
        let reviews = Api::<SelfSubjectReview>::all(self.client.clone());
        let review = reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await;
        let login = review.ok().and_then(|it| it.status?.user_info?.username);
        let account = ["SUDO_USER", "USER", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        match (login, account) {
            (Some(login), Some(account)) if login != account => format!("{login} ({account})"),
            (login, account) => login.or(account).unwrap_or_else(|| "a command".into()),
        }
    }

    /// The namespace that `-n` names, or else all.
    pub fn asked_scope(&self) -> Scope {
        Scope { namespace: self.asked_namespace.clone(), ..Scope::default() }
    }

    /// Leaves one that has changed or gone since it was read.
    pub async fn delete_as_seen(&self, update: &NodeUpdate) -> Result<()> {
        let api = Api::<NodeUpdate>::namespaced(self.client.clone(), &update.namespace().unwrap_or_default());
        let seen = Preconditions { uid: update.uid(), resource_version: update.resource_version() };
        match api.delete(&update.name_any(), &DeleteParams::default().preconditions(seen)).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            deleted => deleted.map(drop).map_err(|error| self.failure("delete a NodeUpdate", &error)),
        }
    }

    pub fn upgrades(&self) -> Api<ClusterUpgrade> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Words a failed request, with the fix that suits its kind.
    pub fn failure(&self, doing: &str, error: &kube::Error) -> anyhow::Error {
        let (cluster, cause) = (&self.cluster, describe(error));
        match error {
            kube::Error::Api(status) if status.code == 401 => {
                anyhow!(
                    "{cluster} does not accept your credentials; log in again, or choose another --context"
                )
            }
            kube::Error::Api(status) if status.code == 403 => {
                anyhow!(
                    "you may not {doing} in {cluster}: {cause}; use a --context with cluster-admin rights"
                )
            }
            kube::Error::Api(_) | kube::Error::Auth(_) => anyhow!("cannot {doing} in {cluster}: {cause}"),
            kube::Error::SerdeError(_) => {
                anyhow!("cannot {doing}: the answer from {cluster} cannot be read ({cause})")
            }
            _ if let Some(fix) = tls_advice(&cause) => anyhow!("cannot reach {cluster}: {cause}; {fix}"),
            _ => anyhow!(Unreachable { cluster: cluster.clone(), cause }),
        }
    }
}

/// One that is gone already counts as deleted.
pub async fn delete<K: Clone + Debug + DeserializeOwned>(api: &Api<K>, name: &str) -> kube::Result<()> {
    match api.delete(name, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => deleted.map(drop),
    }
}

/// `None` if someone else created or changed the object first.
pub fn unless_overtaken<K>(written: kube::Result<K>) -> kube::Result<Option<K>> {
    match written {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
        written => written.map(Some),
    }
}
