//! Decides who runs the controllers for a command: an operator, or the command itself.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::{Result, bail};
use refit_api::{Procedure, Trigger, names};
use refit_cluster_api::{Cluster, kinds};
use refit_runtime::{Key, Scope, Shard};
use refit_upgrade::delivery::Delivery;
use refit_upgrade::history::Notifier;
use refit_upgrade::{Family, Prometheus, Settings};

use crate::args::{Agent, Controllers, Queries};
use crate::connection::Connection;
use crate::families::Member;
use crate::leases::{Leader, LeaseScope, Role, leader, leaders};
use crate::operator::Operator;
use crate::show::{self, Handover};
use crate::{agent, install};

pub struct Driver {
    /// The holder of the Lease, if the command begins by following it.
    pub other: Option<String>,
    pub lease: String,
    trigger: Trigger,
    cluster: String,
    delivery: Option<Delivery>,
    /// Those that name the agent.
    agent_flags: String,
    notifier: Option<Arc<Notifier>>,
    prometheus: Option<Arc<Prometheus>>,
    /// The gates will ask queries, and no flag names a server.
    lacks_prometheus: bool,
    took_over: Cell<bool>,
}

impl Driver {
    fn new(connection: &Connection, trigger: Trigger, other: Option<String>) -> Self {
        Self {
            other,
            lease: names::LEASE.into(),
            trigger,
            cluster: connection.cluster.clone(),
            delivery: None,
            agent_flags: String::new(),
            notifier: None,
            prometheus: None,
            lacks_prometheus: false,
            took_over: Cell::new(false),
        }
    }

    /// `needs_agent` is false for a command that starts no node.
    pub async fn find(
        connection: &Connection,
        trigger: Trigger,
        agent: &Agent,
        needs_agent: bool,
    ) -> Result<Self> {
        let delivery = agent.delivery()?;
        let can_drive = delivery.is_some() || !needs_agent;
        let driver =
            |other| Self { delivery, agent_flags: agent.flags(), ..Self::new(connection, trigger, other) };
        // Another command may be dead already, so one that can drive stands by for its Lease.
        match leader(connection, names::LEASE).await? {
            Some(leader) if can_drive && leader.role == Some(Role::Command) => Ok(driver(None)),
            Some(leader) => Ok(driver(Some(serving(leader, trigger)?))),
            None if can_drive => Ok(driver(None)),
            None => bail!("no Refit operator runs in this cluster, and {}", agent::MISSING),
        }
    }

    /// For a workload cluster. In a sharded fleet the command only follows: it would act on the other
    /// shards' clusters too, and so add a budget to theirs.
    pub async fn for_cluster(
        connection: &Connection,
        cluster: &Key,
        agent: &Agent,
        needs_agent: bool,
    ) -> Result<Self> {
        let trigger = Trigger::EksAnywhere;
        let mut shard_leaders = leaders(connection, Some(&connection.namespace)).await?;
        shard_leaders.retain(|it| it.scope.family == names::LEASE && !it.scope.shard.is_everything());
        if shard_leaders.is_empty() {
            return Self::find(connection, trigger, agent, needs_agent).await;
        }
        let clusters =
            kinds::CLUSTER.index::<Cluster>(&connection.client, Scope::namespace(&cluster.namespace));
        let clusters = clusters.list().await.map_err(|error| connection.failure("list Clusters", &error))?;
        let labels = clusters.get(cluster).map(|it| it.meta.labels.clone()).unwrap_or_default();
        match shard_leaders.iter().find(|it| it.scope.shard.holds(&cluster.namespace, &labels)) {
            Some(it) => Ok(Self {
                lease: it.lease.clone(),
                ..Self::new(connection, trigger, Some(serving(it.clone(), trigger)?))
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
        let notifier = flags.notifier(&self.cluster, show::warning)?;
        if let (Some(holder), Some(_)) = (&self.other, &notifier) {
            show::warning(&format!(
                "{holder} runs the controllers, so only its own --notify-url gets the news"
            ));
        }
        Ok(Self { notifier, prometheus, lacks_prometheus, ..self })
    }

    /// For when the other has died. The error says what the command lacks to carry on by itself.
    pub async fn take_over(&self, connection: &Connection) -> Result<()> {
        match (self.delivery.is_none(), self.lacks_prometheus) {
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
            delivery: self.delivery.clone(),
            triggers: triggers.clone(),
            shard: Shard::default(),
        };
        let family = Family::new(&connection.client, settings).with_prometheus(self.prometheus.clone());
        let family = Arc::new(family.with_notifier(self.notifier.clone()));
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
        let news = if self.notifier.is_some() { " --notify-url URL" } else { "" };
        let agent = if self.delivery.is_some() { &self.agent_flags } else { " --agent-image IMAGE" };
        format!("refit resume{agent}{queries}{news}")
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
