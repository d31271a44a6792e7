//! Decides who runs the controllers for a command: an operator, or the command itself.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::{Result, bail};
use refit_api::{Procedure, Trigger, names};
use refit_cluster_api::{Cluster, kinds};
use refit_runtime::{Key, Scope, Shard};
use refit_upgrade::{Family, Prometheus, Settings};

use crate::args::{Controllers, Queries};
use crate::connection::Connection;
use crate::families::Member;
use crate::install;
use crate::leases::{Leader, LeaseScope, Role, leader, leaders};
use crate::operator::Operator;
use crate::show::Handover;

pub struct Driver {
    /// The holder of the Lease, if the command begins by following it.
    pub other: Option<String>,
    pub lease: String,
    trigger: Trigger,
    agent_image: Option<String>,
    prometheus: Option<Arc<Prometheus>>,
    /// The gates will ask queries, and no flag names a server.
    lacks_prometheus: bool,
    took_over: Cell<bool>,
}

impl Driver {
    /// `needs_agent` is false for a command that starts no node.
    pub async fn find(
        connection: &Connection,
        trigger: Trigger,
        agent_image: Option<&str>,
        needs_agent: bool,
    ) -> Result<Self> {
        let driver = |other| Self {
            other,
            lease: names::LEASE.into(),
            trigger,
            agent_image: agent_image.map(str::to_owned),
            prometheus: None,
            lacks_prometheus: false,
            took_over: Cell::new(false),
        };
        let can_drive = agent_image.is_some() || !needs_agent;
        // Another command may be dead already, so one that can drive stands by for its Lease.
        match leader(connection, names::LEASE).await? {
            Some(leader) if can_drive && leader.role == Some(Role::Command) => Ok(driver(None)),
            Some(leader) => Ok(driver(Some(serving(leader, trigger)?))),
            None if can_drive => Ok(driver(None)),
            None => bail!(
                "no Refit operator runs in this cluster, so this command needs an image for the agent.\n\
                 Build one in Refit's source folder and push it where your nodes can pull it:\n\n  \
                 make image IMAGE=registry.example.com/refit:{version}\n  \
                 skopeo copy oci-archive:target/refit-image.tar docker://registry.example.com/refit:{version}\n\n\
                 Then add: --agent-image registry.example.com/refit:{version}",
                version = env!("CARGO_PKG_VERSION")
            ),
        }
    }

    /// For a workload cluster. In a sharded fleet the command only follows: it would act on the other
    /// shards' clusters too, and so add a budget to theirs.
    pub async fn for_cluster(
        connection: &Connection,
        cluster: &Key,
        agent_image: Option<&str>,
        needs_agent: bool,
    ) -> Result<Self> {
        let trigger = Trigger::EksAnywhere;
        let mut shard_leaders = leaders(connection, Some(&connection.namespace)).await?;
        shard_leaders.retain(|it| it.scope.family == names::LEASE && !it.scope.shard.is_everything());
        if shard_leaders.is_empty() {
            return Self::find(connection, trigger, agent_image, needs_agent).await;
        }
        let clusters =
            kinds::CLUSTER.index::<Cluster>(&connection.client, Scope::namespace(&cluster.namespace));
        let clusters = clusters.list().await.map_err(|error| connection.failure("list Clusters", &error))?;
        let labels = clusters.get(cluster).map(|it| it.meta.labels.clone()).unwrap_or_default();
        match shard_leaders.iter().find(|it| it.scope.shard.holds(&cluster.namespace, &labels)) {
            Some(it) => Ok(Self {
                other: Some(serving(it.clone(), trigger)?),
                lease: it.lease.clone(),
                trigger,
                agent_image: None,
                prometheus: None,
                lacks_prometheus: false,
                took_over: Cell::new(false),
            }),
            None => bail!(
                "the Cluster {cluster} is in none of Refit's shards; label it for one of them: {}",
                shard_leaders.iter().map(|it| it.scope.flags()).collect::<Vec<_>>().join("; ")
            ),
        }
    }

    /// Refuses at once what the command's own controllers could only wait for.
    pub fn with_queries(self, flags: &Queries, procedure: &Procedure, idle: bool) -> Result<Self> {
        let prometheus = flags.prometheus()?;
        let lacks_prometheus = prometheus.is_none() && !idle && !procedure.gates.queries.is_empty();
        if lacks_prometheus && self.other.is_none() {
            bail!("the gates have queries and no operator runs here, so name a server with --prometheus-url");
        }
        Ok(Self { prometheus, lacks_prometheus, ..self })
    }

    /// For when the other has died. The error says what the command lacks to carry on by itself.
    pub async fn take_over(&self, connection: &Connection) -> Result<()> {
        match (self.agent_image.is_none(), self.lacks_prometheus) {
            (true, true) => bail!("run this again with --agent-image and --prometheus-url"),
            (true, false) => bail!("run this again with --agent-image"),
            (false, true) => bail!("run this again with --prometheus-url"),
            (false, false) => {}
        }
        if self.trigger == Trigger::Upgrade {
            install::check_rights(connection).await?;
        }
        self.took_over.set(true);
        Ok(())
    }

    /// Whether the upgrade goes on without this command.
    pub fn only_follows(&self) -> bool {
        self.other.is_some() && !self.took_over.get()
    }

    pub fn operator(&self, connection: &Connection) -> Operator {
        let (namespace, triggers) = (connection.namespace.clone(), vec![self.trigger]);
        let settings = Settings {
            namespace,
            agent_image: self.agent_image.clone(),
            triggers: triggers.clone(),
            shard: Shard::default(),
        };
        let family =
            Arc::new(Family::new(&connection.client, settings).with_prometheus(self.prometheus.clone()));
        let scope = LeaseScope::new(Controllers::Upgrade, Shard::default());
        Operator::new(connection, vec![Member { scope, triggers, family }], Role::Command)
    }

    pub fn handover(&self) -> Handover {
        Handover { goes_on: self.only_follows(), resume: self.resume_command() }
    }

    fn resume_command(&self) -> String {
        if self.only_follows() {
            return "refit resume".into();
        }
        let queries = if self.prometheus.is_some() { " --prometheus-url URL" } else { "" };
        format!("refit resume --agent-image {}{queries}", self.agent_image.as_deref().unwrap_or("IMAGE"))
    }
}

/// The holder's name, if it will act on a request for `trigger`.
fn serving(Leader { holder, lease, role, triggers, .. }: Leader, trigger: Trigger) -> Result<String> {
    if role.is_none() {
        bail!(
            "{holder} holds the Lease {lease} and is an earlier release of Refit; upgrade or stop it first"
        );
    }
    if !triggers.contains(&trigger) {
        bail!("{holder} holds the Lease {lease} and would ignore this; add {trigger} to its --controllers");
    }
    Ok(holder)
}
