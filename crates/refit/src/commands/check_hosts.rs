//! `refit plan --check-hosts`: adds what the hosts themselves say to a plan.

use anyhow::{Context, Result, anyhow};
use refit_api::{ClusterUpgradeSpec, NodeRole};
use refit_protocol::printable;
use refit_runtime::{Index, Key, Scope};
use refit_upgrade::delivery::check::{Candidate, HostCheck};
use refit_upgrade::delivery::{Delivery, Host, RunError};
use refit_upgrade::observe::Node;
use refit_upgrade::plan::preview::Preview;
use refit_upgrade::words::count;

use crate::connection::Connection;
use crate::{show, signals};

pub async fn add_findings(
    connection: &Connection,
    spec: &ClusterUpgradeSpec,
    image: Option<&str>,
    preview: &mut Preview,
) -> Result<()> {
    let image =
        image.context("--check-hosts runs the agent on each node; name its image with --agent-image")?;

    // The plan names a node that is not Ready as a blocker already, and no pod would start there.
    let nodes = Index::<Node>::of::<k8s_openapi::api::core::v1::Node>(&connection.client, Scope::default());
    let nodes = nodes.list().await.map_err(|error| connection.failure("read the nodes", &error))?;
    let is_ready = |name: &str| nodes.get(&Key::unscoped(name)).is_some_and(|node| node.ready);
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
        return Ok(());
    }

    let interrupted = signals::interrupted()?;
    show::aside(format_args!("Checking {}…", count(planned.len(), "host")));
    let check =
        async |hosts: &HostCheck| hosts.run(&planned, &spec.version, &spec.procedure, interrupted).await;
    let verdicts = with_pods(connection, image, check).await?;
    let slow_way = verdicts.slow_way.map(|note| note.to_string());
    preview.learn_from_hosts(spec, image, verdicts.images, slow_way.as_deref());
    preview.hosts_passed = Some(verdicts.passed);
    preview.blockers.extend(verdicts.blockers);
    preview.warnings.extend(verdicts.warnings);
    Ok(())
}

/// Removes the agent's pods again, however `ask` ends.
pub async fn with_pods<T>(
    connection: &Connection,
    image: &str,
    ask: impl AsyncFnOnce(&HostCheck) -> Result<T, RunError>,
) -> Result<T> {
    let failed = |error| connection.failure("start the agent's pods", &error);
    let hosts = HostCheck::new(&connection.client, &connection.namespace, Delivery { image: image.into() })
        .await
        .map_err(failed)?;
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
        RunError::Refused(error) => failed(error),
        RunError::Interrupted => anyhow!("{error}; no host was changed"),
    })
}
