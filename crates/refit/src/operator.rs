//! Runs the controllers: for good as `refit run`, or for the length of one command.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use futures::future::join_all;
use kube::Client;
use refit_runtime::{Election, Executor, Leadership, Metrics, Unknown, probes};
use tokio_util::sync::CancellationToken;

use crate::args::{Global, Run};
use crate::connection::Connection;
use crate::families::{self, Member};
use crate::leases::Role;
use crate::listener::listen;
use crate::{logs, signals};

pub struct Operator {
    client: Client,
    namespace: String,
    members: Vec<Member>,
    /// `None` to act without Leases.
    role: Option<Role>,
    metrics: Metrics,
    dry_run: bool,
}

impl Operator {
    pub fn new(connection: &Connection, members: Vec<Member>, role: Role) -> Self {
        Self {
            client: connection.client.clone(),
            namespace: connection.namespace.clone(),
            members,
            role: Some(role),
            metrics: connection.metrics.clone(),
            dry_run: false,
        }
    }

    pub async fn run(self, shutdown: CancellationToken) {
        join_all(self.members.iter().map(|member| self.run_member(member, shutdown.clone()))).await;
    }

    async fn run_member(&self, Member { scope, triggers, family }: &Member, shutdown: CancellationToken) {
        let lease = &scope.lease();
        let election = self.role.map(|role| {
            let host = std::env::var("HOSTNAME").unwrap_or_else(|_| format!("pid-{}", std::process::id()));
            let mut annotations = scope.annotations();
            annotations.extend(role.annotations(triggers));
            Election::new(&self.client, &self.namespace, lease, &role.identity(triggers, &host))
                .annotated(annotations)
        });
        let leadership = election.as_ref().map_or_else(Leadership::unopposed, Election::leadership);
        self.metrics.set_leading(lease, leadership.is_held() && !self.dry_run);
        let executor =
            Executor::new(self.client.clone(), leadership, self.metrics.clone()).dry_run(self.dry_run);
        // The Lease goes back only after the last write.
        let finished = CancellationToken::new();
        let controllers = async {
            Arc::clone(family).run(executor.clone(), shutdown).await;
            executor.flush_events().await;
            finished.cancel();
        };
        let election = async {
            if let Some(election) = election {
                election.run(self.metrics.clone(), finished.clone()).await;
            }
        };
        tokio::join!(controllers, election);
    }

    fn readiness(&self) -> impl Fn() -> Result<(), String> + Clone + use<> {
        let families: Vec<_> = self.members.iter().map(|member| Arc::clone(&member.family)).collect();
        move || {
            families.iter().try_for_each(|family| match family.readiness() {
                Ok(()) | Err(Unknown::Absent(_)) => Ok(()),
                Err(why) => Err(why.to_string()),
            })
        }
    }
}

pub async fn run(global: &Global, args: &Run) -> Result<ExitCode> {
    logs::start(args.log_format, "info");
    let interrupted = signals::interrupted()?;
    let connection = Connection::open(global).await?;
    let members = families::start(&connection, args).await?;
    let mut operator =
        Operator { dry_run: args.dry_run, ..Operator::new(&connection, members, Role::Operator) };
    if args.dry_run || !args.leader_elect {
        operator.role = None;
    }

    if let Some(listener) = listen(args.metrics_bind_address, "--metrics-bind-address").await? {
        tokio::spawn(probes::serve_metrics(listener, operator.metrics.clone()));
    }
    if let Some(listener) = listen(args.health_probe_bind_address, "--health-probe-bind-address").await? {
        tokio::spawn(probes::serve_health(listener, operator.readiness()));
    }

    tracing::info!(version = env!("CARGO_PKG_VERSION"), cluster = connection.cluster, controllers = ?args.controllers, "starting");
    let shutdown = CancellationToken::new();
    let stop = shutdown.clone();
    tokio::spawn(async move {
        interrupted.await;
        stop.cancel();
    });
    operator.run(shutdown).await;
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}
