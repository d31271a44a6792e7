//! `refit plan --check-hosts`: adds what the hosts themselves say to a plan.

use anyhow::{Context, Result, anyhow};
use refit_api::{ClusterUpgradeSpec, NodeRole};
use refit_protocol::printable;
use refit_runtime::{Index, Key, Scope};
use refit_upgrade::delivery::check::{Candidate, HostCheck, Verdicts};
use refit_upgrade::delivery::{Delivery, Host, RunError};
use refit_upgrade::observe::Node;
use refit_upgrade::plan::preview::Preview;
use refit_upgrade::words::count;

use crate::agent::MISSING;
use crate::args::Agent;
use crate::connection::Connection;
use crate::{show, signals};

/// `None` if the plan has no host to ask.
pub async fn ask(
    connection: &Connection,
    spec: &ClusterUpgradeSpec,
    agent: &Agent,
    preview: &Preview,
) -> Result<Option<(Verdicts, Delivery)>> {
    let delivery = agent.delivery_beside_operator(connection).await?;
    let delivery =
        delivery.with_context(|| format!("checking the hosts runs the agent on each, and {MISSING}"))?;

    // The plan names a node that is not Ready, or that no agent suits, as a blocker already, and no pod would start there.
    let nodes = Index::<Node>::of::<k8s_openapi::api::core::v1::Node>(&connection.client, Scope::default());
    let nodes = nodes.list().await.map_err(|error| connection.failure("read the nodes", &error))?;
    let is_ready = |name: &str| {
        nodes
            .get(&Key::unscoped(name))
            .is_some_and(|node| node.ready && delivery.refusal(&node.architecture).is_none())
    };
    let planned: Vec<_> = preview
        .hosts()
        .filter(|(node, _)| is_ready(&node.name))
        .map(|(node, start)| {
            let role = if node.control_plane { NodeRole::ControlPlane } else { NodeRole::Worker };
            let host = Host { name: node.name.clone(), role, version: start.kubelet.clone() };
            Candidate { host, version: &start.version, leg: &start.leg }
        })
        .collect();
    if planned.is_empty() {
        return Ok(None);
    }

    let interrupted = signals::interrupted()?;
    show::aside(format_args!("Checking {}…", count(planned.len(), "host")));
    let check = async |hosts: &HostCheck| {
        hosts.run(&planned, spec.exact_version(), &spec.procedure, interrupted).await
    };
    let verdicts = with_pods(connection, &delivery, check).await?;
    Ok(Some((verdicts, delivery)))
}

pub fn add_findings(
    spec: &ClusterUpgradeSpec,
    delivery: &Delivery,
    verdicts: Verdicts,
    preview: &mut Preview,
) {
    let slow_way = verdicts.slow_way.map(|note| note.to_string());
    preview.learn_from_hosts(spec, delivery.image(), verdicts.images, slow_way.as_deref());
    preview.hosts_passed = Some(verdicts.passed);
    preview.blockers.extend(verdicts.blockers);
    preview.warnings.extend(verdicts.warnings);
    preview.hosts_checked = verdicts.checked;
}

/// The user may not start the agent's pods, or the cluster does not admit them.
#[derive(Debug)]
pub struct NotAllowed(String);

impl std::fmt::Display for NotAllowed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Removes the agent's pods again, however `ask` ends.
pub async fn with_pods<T>(
    connection: &Connection,
    delivery: &Delivery,
    ask: impl AsyncFnOnce(&HostCheck) -> Result<T, RunError>,
) -> Result<T> {
    let failed = |error| connection.failure("start the agent's pods", &error);
    let hosts =
        HostCheck::new(&connection.client, &connection.namespace, delivery.clone()).await.map_err(failed)?;
    let answer = ask(&hosts).await;
    if let Err(error) = hosts.clean_up().await {
        show::warning(&format!(
            "{}; to do it yourself, run `kubectl delete pods -n {} -l {}`",
            connection.failure("remove the agent's pods", &error),
            printable(hosts.namespace()),
            hosts.selector()
        ));
    }
    answer.map_err(|error| match error {
        RunError::Refused(error) => anyhow!(NotAllowed(failed(error).to_string())),
        RunError::Interrupted => anyhow!("{error}; no host was changed"),
    })
}
