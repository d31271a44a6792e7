//! What would stop the command rather than a node. It goes into the plan, so that `plan` refuses what `upgrade` would.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, CustomResourceExt};
use refit_api::{ClusterUpgrade, ClusterUpgradeSpec, NodeNote, Procedure, names};
use refit_upgrade::Prometheus;
use refit_upgrade::plan::preview::Preview;
use refit_upgrade::words::some_of;
use serde_json::{Value, json};

use super::other_namespace;
use crate::args::Goal;
use crate::connection::Connection;
use crate::leases::{Role, leaders};
use crate::{agent, install, show};

/// `may_drive` is false for a command that only stores its request.
pub async fn for_cluster(
    connection: &Connection,
    goal: &Goal,
    spec: &ClusterUpgradeSpec,
    preview: &mut Preview,
    may_drive: bool,
) -> Result<()> {
    let schema = json!(ClusterUpgrade::crd().spec.versions[0].schema);
    check_sizes("spec", &json!(spec), &schema["openAPIV3Schema"]["properties"]["spec"])?;
    if preview.nodes.is_empty() || !may_drive || has_operator(connection).await {
        return Ok(());
    }
    own_controllers(connection, goal, &spec.procedure, preview).await?;
    // Whoever may not read these may still want a plan.
    let namespaces = Api::<Namespace>::all(connection.client.clone());
    let (namespace, other) =
        tokio::join!(namespaces.get_opt(&connection.namespace), other_namespace(connection));
    let level = namespace.ok().flatten().as_ref().and_then(install::pod_security_refusal);
    for refusal in level.into_iter().chain(other.ok().flatten()) {
        stop(preview, String::new(), refusal);
    }
    Ok(())
}

pub async fn for_machines(
    connection: &Connection,
    goal: &Goal,
    procedure: &Procedure,
    preview: &mut Preview,
) -> Result<()> {
    if preview.nodes.is_empty() || has_operator(connection).await {
        return Ok(());
    }
    own_controllers(connection, goal, procedure, preview).await
}

/// True too if that cannot be told.
async fn has_operator(connection: &Connection) -> bool {
    let leaders = leaders(connection, Some(&connection.namespace)).await;
    leaders.map_or(true, |all| {
        all.iter().any(|it| it.scope.family == names::LEASE && it.role != Some(Role::Command))
    })
}

/// What the controllers lack that the command would run itself.
async fn own_controllers(
    connection: &Connection,
    goal: &Goal,
    procedure: &Procedure,
    preview: &mut Preview,
) -> Result<()> {
    goal.agent.queries.notifier(&connection.cluster, show::warning)?;
    let delivery = goal.agent.delivery()?;
    let mut unreached = BTreeMap::<String, Vec<String>>::new();
    for (node, _) in preview.hosts() {
        if let Some(refusal) = delivery.as_ref().and_then(|it| it.refusal(&node.architecture)) {
            unreached.entry(refusal).or_default().push(node.name.clone());
        }
    }
    for (refusal, nodes) in unreached {
        stop(preview, some_of(nodes), refusal);
    }
    if delivery.is_none() {
        let message = format!("no operator runs here, and {}", agent::MISSING);
        preview.warnings.push(NodeNote { node: String::new(), message });
    }

    let queries = &procedure.gates.queries;
    let refusal = match goal.agent.queries.prometheus()? {
        _ if queries.is_empty() => None,
        None => Some(
            "the gates have queries and no operator runs here, so name a server with --prometheus-url".into(),
        ),
        Some(prometheus) => unanswered(&prometheus, queries).await,
    };
    if let Some(refusal) = refusal {
        stop(preview, String::new(), refusal);
    }
    Ok(())
}

/// Why the gates would get no verdict, whatever the node.
pub async fn unanswered(prometheus: &Prometheus, queries: &[String]) -> Option<String> {
    let asked: Vec<_> =
        queries.iter().map(|it| it.replace("$node", "any").replace("$cluster", "any")).collect();
    let why = prometheus.read(&asked).await.unanswered?;
    Some(format!("{why}; check --prometheus-url and the query"))
}

fn stop(preview: &mut Preview, node: String, message: String) {
    let blocker = NodeNote { node, message };
    preview.stopped_by.get_or_insert_with(|| blocker.to_string());
    preview.blockers.push(blocker);
}

/// The flags check each value's form. Only the schema knows how many and how long they may be.
fn check_sizes(path: &str, value: &Value, schema: &Value) -> Result<()> {
    let (size, limit, unit) = match value {
        Value::Object(fields) => {
            let check =
                |(name, field)| check_sizes(&format!("{path}.{name}"), field, &schema["properties"][name]);
            return fields.iter().try_for_each(check);
        }
        Value::Array(items) => {
            items.iter().try_for_each(|item| check_sizes(path, item, &schema["items"]))?;
            (items.len(), &schema["maxItems"], "entries")
        }
        Value::String(text) => (text.chars().count(), &schema["maxLength"], "characters"),
        Value::Null | Value::Bool(_) | Value::Number(_) => return Ok(()),
    };
    match limit.as_u64() {
        Some(limit) if size as u64 > limit => {
            bail!("the flags give {path} {size} {unit}, and it takes at most {limit}")
        }
        _ => Ok(()),
    }
}
