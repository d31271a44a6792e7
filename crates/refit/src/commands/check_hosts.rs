//! `refit plan --check-hosts`: adds what the hosts themselves say to a plan.

use anyhow::{Context, Result, anyhow};
use refit_api::NodeRole;
use refit_protocol::printable;
use refit_runtime::{Index, Key, Scope};
use refit_upgrade::delivery::check::HostCheck;
use refit_upgrade::delivery::{Delivery, Host, RunError};
use refit_upgrade::observe::Node;
use refit_upgrade::plan::downloads::ControlPlane;
use refit_upgrade::plan::preview::Preview;
use refit_upgrade::words::count;

use crate::args::Goal;
use crate::connection::Connection;
use crate::{show, signals};

pub async fn add_findings(connection: &Connection, goal: &Goal, preview: &mut Preview) -> Result<()> {
    let image = goal.agent.agent_image.as_deref();
    let image =
        image.context("--check-hosts runs the agent on each node; name its image with --agent-image")?;
    let failed = |error| connection.failure("start the agent's pods", &error);

    // The plan names a node that is not Ready as a blocker already, and no pod would start there.
    let nodes = Index::<Node>::of::<k8s_openapi::api::core::v1::Node>(&connection.client, Scope::default());
    let nodes = nodes.list().await.map_err(|error| connection.failure("read the nodes", &error))?;
    let is_ready = |name: &str| nodes.get(&Key::unscoped(name)).is_some_and(|node| node.ready);
    let planned: Vec<_> = preview
        .nodes
        .iter()
        .filter(|node| is_ready(&node.name))
        .map(|node| Host {
            name: node.name.clone(),
            role: if node.control_plane { NodeRole::ControlPlane } else { NodeRole::Worker },
            version: node.from.clone(),
        })
        .collect();
    if planned.is_empty() {
        return Ok(());
    }

    let (spec, interrupted) = (goal.spec(), signals::interrupted()?);
    let check = HostCheck::new(&connection.client, &connection.namespace, Delivery { image: image.into() })
        .await
        .map_err(failed)?;
    show::aside(format_args!("Checking {}…", count(planned.len(), "host")));
    let verdicts = check.run(&planned, &spec.version, &spec.procedure, interrupted).await;
    if let Err(error) = check.clean_up().await {
        show::warning(&format!(
            "{}; to do it yourself, run `kubectl delete pods -n {} -l {}`",
            connection.failure("remove the agent's pods", &error),
            printable(check.namespace()),
            check.selector()
        ));
    }

    let verdicts = verdicts.map_err(|error| match error {
        RunError::Refused(error) => failed(error),
        RunError::Interrupted => anyhow!("{error}; no host was changed"),
    })?;
    if !verdicts.images.is_empty() {
        preview.list_downloads(&spec.procedure, Some(image), ControlPlane::Checked(&verdicts.images));
    }
    preview.hosts_passed = Some(verdicts.passed);
    preview.blockers.extend(verdicts.blockers);
    preview.warnings.extend(verdicts.warnings);
    Ok(())
}
