//! Reaching the cluster, and saying plainly why that failed.

use std::ffi::OsStr;
use std::fmt::Debug;

use anyhow::{Result, anyhow, bail};
use kube::api::{DeleteParams, Preconditions};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config, ResourceExt};
use refit_api::{ClusterUpgrade, NodeUpdate, names};
use refit_protocol::Version;
use refit_runtime::client::{Peer, connect_counted};
use refit_runtime::{Metrics, Scope, describe};
use refit_upgrade::words;
use serde::de::DeserializeOwned;

use crate::args::Global;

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

impl Connection {
    /// Sends nothing yet.
    pub async fn open(global: &Global) -> Result<Self> {
        let loaded = global.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let variable = std::env::var_os("KUBECONFIG");
        let (context, config) = match (loaded, Config::incluster()) {
            (Ok(kubeconfig), _) => choose_context(kubeconfig, global.context.as_deref()).await?,
            (Err(error), Ok(config)) if names_no_cluster(global, variable.as_deref(), &error) => {
                ("this cluster".into(), config)
            }
            (Err(error), _) => return Err(explain(error)),
        };
        let url = &config.cluster_url;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let cluster = format!("{context} ({}{port})", url.host().unwrap_or_default());
        let chosen_namespace = global.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let metrics = Metrics::default();
        let client = connect_counted(config, &metrics, Peer::Home)
            .map_err(|error| anyhow!("cannot use the context {context}: {}", describe(&error)))?;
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
            _ => anyhow!(
                "cannot reach {cluster}: {cause}; check that it is running and that this is the right --context"
            ),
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

/// Only then may a pod take its own cluster: a kubeconfig that is broken was meant for another.
fn names_no_cluster(global: &Global, variable: Option<&OsStr>, error: &KubeconfigError) -> bool {
    let has_no_file = match error {
        KubeconfigError::FindPath => true,
        KubeconfigError::ReadConfig(_, path) => !path.exists(),
        _ => false,
    };
    has_no_file
        && global.kubeconfig.is_none()
        && global.context.is_none()
        && variable.is_none_or(OsStr::is_empty)
}

fn explain(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::ReadConfig(cause, path) => {
            anyhow!(
                "cannot read the kubeconfig {}: {cause}; name one with --kubeconfig or $KUBECONFIG",
                path.display()
            )
        }
        // The parser's message quotes the file, and so may quote a token.
        KubeconfigError::Parse(_) => {
            anyhow!("the kubeconfig is not valid; `kubectl config view` shows where")
        }
        error => anyhow!("cannot read the kubeconfig: {error}"),
    }
}

async fn choose_context(kubeconfig: Kubeconfig, asked: Option<&str>) -> Result<(String, Config)> {
    let known: Vec<&str> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
    let context = match asked.or(kubeconfig.current_context.as_deref()).filter(|name| !name.is_empty()) {
        _ if known.is_empty() => {
            bail!("the kubeconfig has no contexts; name another with --kubeconfig or $KUBECONFIG")
        }
        Some(name) if known.contains(&name) => name.to_owned(),
        Some(name) => bail!("the kubeconfig has no context {name:?}; it has {}", words::some_of(known)),
        None => bail!(
            "the kubeconfig has no current context; pass --context with one of {}",
            words::some_of(known)
        ),
    };
    let options = KubeConfigOptions { context: Some(context.clone()), ..KubeConfigOptions::default() };
    match Config::from_custom_kubeconfig(kubeconfig, &options).await {
        Ok(config) => Ok((context, config)),
        Err(error) => Err(anyhow!(error).context(format!("cannot use the context {context}"))),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::args::Cli;

    #[test]
    fn a_pod_takes_its_own_cluster_only_if_nothing_names_another() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("garbled"), "users: [").unwrap();
        std::fs::create_dir(folder.path().join("unreadable")).unwrap();
        for (arguments, variable, file, expected) in [
            ("refit status", None, "absent", true),
            ("refit status", Some(""), "absent", true),
            ("refit status", Some("/secrets/prod"), "absent", false),
            ("refit status", None, "garbled", false),
            ("refit status", None, "unreadable", false),
            ("refit status --kubeconfig prod", None, "absent", false),
            ("refit status --context prod", None, "absent", false),
        ] {
            let global = Cli::parse_from(arguments.split(' ')).global;
            let error = Kubeconfig::read_from(folder.path().join(file)).unwrap_err();
            let found = names_no_cluster(&global, variable.map(OsStr::new), &error);
            assert_eq!(found, expected, "{arguments}, with {variable:?} and a file that is {file}");
        }
    }
}
