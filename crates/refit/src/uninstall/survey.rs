//! What there is to uninstall, and the reasons not to begin.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use kube::ResourceExt;
use refit_api::{ClusterUpgrade, NodeUpdate, UpgradePolicy, names};
use refit_cluster_api::connect_once;
use refit_runtime::{Key, Scope, describe};
use refit_upgrade::delivery::Delivery;
use refit_upgrade::words::{count, some_of};

use super::hosts::Sites;
use super::operators::{self, Operator};
use super::ownership::holds_users_objects;
use super::{Flags, extensions, wind_down};
use crate::agent::MISSING;
use crate::args::Agent;
use crate::connection::Connection;
use crate::objects::list_in;
use crate::{fate, leases};

pub struct Survey {
    pub extensions: Vec<String>,
    pub operators: Vec<Operator>,
    /// The flags, with the operator's image where they name no agent.
    pub agent: Agent,
    pub delivery: Option<Delivery>,
    pub sites: Sites,
    updates: Vec<NodeUpdate>,
    upgrades: usize,
    policies: usize,
    held_classes: Vec<String>,
    shares_namespace: bool,
}

impl Survey {
    pub async fn take(connection: &Connection, flags: &Flags) -> Result<Self> {
        let updates = wind_down::node_updates(connection).await?;
        refuse_to_strand_another_refit(connection, &updates).await?;
        wind_down::refuse_broken_hosts(&updates)?;
        refuse_to_wait_in_vain(connection, &updates, flags).await?;

        let operators = operators::find(connection).await?;
        let upgrades = list_in::<ClusterUpgrade>(connection, Scope::default()).await?.len();
        let own_cluster_too = operators.is_empty()
            || operators.iter().any(|operator| operator.upgrades_own_cluster)
            || upgrades > 0;
        let sites = if flags.skip_hosts {
            Sites::default()
        } else {
            Sites::find(connection, own_cluster_too).await?
        };

        let mut agent = flags.agent.clone();
        if agent.agent_image.is_none() && agent.agent_file.is_empty() {
            agent.agent_image = operators.iter().find_map(|operator| operator.agent_image.clone());
        }
        let delivery = agent.delivery()?;
        if delivery.is_none() && updates.iter().any(fate::is_finished_first) {
            bail!("a host is being changed, finishing that needs the agent, and {MISSING}");
        }
        if delivery.is_none() && sites.hosts() > 0 {
            bail!(
                "cleaning the hosts needs the agent, and {MISSING}. --skip-hosts leaves Refit's files on them"
            );
        }
        Ok(Self {
            extensions: extensions::find(connection).await?,
            policies: list_in::<UpgradePolicy>(connection, Scope::default()).await?.len(),
            shares_namespace: shares_namespace(connection).await?,
            held_classes: (refit_karpenter::held_classes(&connection.client).await)
                .map_err(|error| connection.failure("list Karpenter's classes", &error))?,
            operators,
            agent,
            delivery,
            sites,
            updates,
            upgrades,
        })
    }

    /// What will happen, in order.
    pub fn steps(&self, flags: &Flags) -> Vec<String> {
        let nodes = |wanted: fn(&NodeUpdate) -> bool| {
            some_of(self.updates.iter().filter(|it| wanted(it)).map(|it| &it.spec.node_name))
        };
        let mut steps: Vec<String> = [
            ("Delete the ExtensionConfig", some_of(&self.extensions)),
            ("Stop the operator", some_of(self.operators.iter().map(|operator| &operator.name))),
            ("Call off the upgrade of", nodes(|it| !fate::is_finished_first(it) && !it.phase().is_final())),
            ("Finish the upgrade of", nodes(fate::is_finished_first)),
            (
                "Let Karpenter move to the latest image, and so replace, the nodes of",
                some_of(&self.held_classes),
            ),
        ]
        .into_iter()
        .filter(|(_, objects)| !objects.is_empty())
        .map(|(action, objects)| format!("{action} {objects}."))
        .collect();

        steps.push("Undo Refit's cordons, pauses, annotations and finalizers.".into());
        if let Some(delivery) = self.delivery.as_ref().filter(|_| self.sites.hosts() > 0) {
            let image = delivery.image().map(|image| format!(", with {image}")).unwrap_or_default();
            let snapshots = if flags.delete_etcd_snapshots { "go too" } else { "stay" };
            steps.push(format!(
                "Remove the agent and its backups from {}{image}. etcd's snapshots and copies {snapshots}.",
                count(self.sites.hosts(), "host"),
            ));
        }
        if self.sites.has_workload_clusters() {
            steps.push(
                "Delete the namespace that Refit made in each workload cluster, unless you use it.".into(),
            );
        }
        let policies = if self.policies == 1 { "UpgradePolicy" } else { "UpgradePolicies" };
        steps.push(format!(
            "Delete Refit's Leases and CRDs, with its history, {} and {} {policies}.",
            count(self.upgrades, "ClusterUpgrade"),
            self.policies,
        ));
        steps
    }

    pub fn last_commands(&self, namespace: &str) -> Vec<String> {
        let removal = |operator: &Operator| match &operator.helm_release {
            Some(release) => format!("helm uninstall {release} --namespace {namespace}"),
            None => "kubectl delete --ignore-not-found --filename MANIFEST".to_owned(),
        };
        let namespace = format!("kubectl delete --ignore-not-found namespace {namespace}");
        self.operators.iter().map(removal).chain((!self.shares_namespace).then_some(namespace)).collect()
    }
}

/// All instances share the CRDs and the hosts.
async fn refuse_to_strand_another_refit(connection: &Connection, updates: &[NodeUpdate]) -> Result<()> {
    let leading = leases::leaders(connection, None).await?.into_iter().map(|leader| leader.namespace);
    let holding = updates.iter().filter(|update| update.cluster().is_none() && update.has_finalizer());
    let mut namespaces = leading.chain(holding.filter_map(ResourceExt::namespace));
    if let Some(other) = namespaces.find(|namespace| *namespace != connection.namespace) {
        bail!(
            "a Refit is at work in the namespace {other}, and this would take its CRDs; if that is the one to \
             uninstall, add `-n {other}`. To remove one of several, delete only its Helm release or manifest"
        );
    }
    Ok(())
}

/// With the operator stopped, these updates could never end.
async fn refuse_to_wait_in_vain(
    connection: &Connection,
    updates: &[NodeUpdate],
    flags: &Flags,
) -> Result<()> {
    let has_prometheus = flags.agent.queries.prometheus()?.is_some();
    let mut reached = BTreeSet::new();
    for update in updates.iter().filter(|update| update.has_finalizer() && !update.spec.hold) {
        let node = &update.spec.node_name;
        // A drain may end, and so commit its node, before the operator has stopped.
        if !has_prometheus && !update.phase().is_final() && !update.spec.procedure.gates.queries.is_empty() {
            bail!(
                "finishing {node} needs --prometheus-url for its gates; or run `refit abort`, and then this"
            );
        }
        let cluster = update.cluster().map(|name| Key::new(update.namespace().unwrap_or_default(), name));
        let Some(cluster) = cluster.filter(|cluster| reached.insert(cluster.clone())) else { continue };
        let answer = async {
            let client = connect_once(&connection.client, &cluster).await?;
            client.apiserver_version().await.map_err(|error| describe(&error))
        };
        if let Err(cause) = answer.await {
            bail!(
                "{node} may be cordoned, and its Cluster {cluster} is out of reach: {cause}; run this again \
                 when it is back. If it is gone for good, remove the finalizers of its NodeUpdates"
            );
        }
    }
    Ok(())
}

/// Whether the namespace is more than Refit's, so that nobody should be told to delete it.
async fn shares_namespace(connection: &Connection) -> Result<bool> {
    // Helm keeps its record of a release in Secrets.
    let others = format!(
        "app.kubernetes.io/name!=refit,app.kubernetes.io/part-of!=refit,!{},owner!=helm",
        names::AGENT_FOR
    );
    let is_used = holds_users_objects(&connection.client, &connection.namespace, &others).await;
    let is_used = is_used.map_err(|error| connection.failure("list pods, CronJobs and Secrets", &error))?;
    Ok(connection.namespace == "default" || is_used)
}
